//! What a pod would get, and on which nodes.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use cadastre_api::keys;
use cadastre_core::{Family, Owner, Pool, PoolId, PoolKind, RangeSet, Reason, Refusal, Request};
use cadastre_ledger::assign::Mode;
use cadastre_uses::{
    document::{remove, text},
    pod_ip::{Host, PodDemand, PodObject, check_placement, steering::Steered, take_off_ours},
};
use serde_json::Value;

use super::{
    Asked, Explainer,
    answer::{Answer, Prospect, Reach},
    boxed, decode,
    nodes::{self, Wishes},
    nothing,
    subject::{Origin, Subject},
};
use crate::{hooks::Hooks, names, probe, session::Sight};

impl Explainer<'_> {
    pub(super) async fn of_pod(&self, subject: &Subject) -> Result<Answer> {
        let mut pod: PodObject = decode(subject)?;
        let is_waiting = subject.origin == Origin::Stored && pod.node_name().is_none();
        let mut subject = subject.clone();
        if !is_waiting {
            let copy = take_off_ours(&mut subject.object)?;
            pod = decode(&subject)?;
            if copy.has_the_originals_node
                && subject.origin != Origin::Stored
                && self.is_out_of_reach(&subject, &pod).await
            {
                remove(&mut subject.object, "/spec", "nodeName");
                pod = decode(&subject)?;
            }
        }
        let asked = self.pod_request(&subject.owner, &mut pod).await?;
        let unbound = asked.as_ref().ok().filter(|(_, demand)| demand.host.is_none()).cloned();
        let asks_cadastre = asked.is_ok();
        let mut answer = self.of_request(&subject.owner, asked.map(boxed)).await?;
        match unbound {
            Some((request, demand)) if is_waiting => {
                self.place_waiting(&subject, &pod, request, demand, &mut answer).await?;
            }
            Some((request, demand)) => self.place_new(&subject, &pod, request, demand, &mut answer).await?,
            None if asks_cadastre => answer.notes.extend(self.why_not_on_the_named_node(&subject).await?),
            None => {}
        }
        if self.session.sight == Sight::OneNamespace {
            let subnets = answer.reach.take().and_then(|reach| reach.node_subnets).filter(|all| !all.is_empty());
            answer.notes.extend(subnets.map(|subnets| format!("its node must be in {subnets}")));
        }

        answer.is_as_it_stands = is_waiting;
        let needs_a_binding = is_waiting && self.why_not_opted_in(&subject.owner).await?.is_none();
        if (asks_cadastre || needs_a_binding)
            && let Some(outage) = self.outage().await
        {
            let advice = "see `kubectl ipam check`";
            if !is_waiting {
                answer.notes.push(format!("{outage}, so its create would be refused for now; {advice}"));
            } else if matches!(answer.prospect, Prospect::Refused(_)) {
                answer.notes.push(format!("besides, {outage}, so its binding would fail; {advice}"));
            } else {
                answer.notes.push(format!("once a replica is up, it {}", answer.prospect.in_words("address")));
                let why = format!("{outage}, so its binding would fail; {advice}");
                answer.prospect = Prospect::Refused(Reason::Unavailable.because(why));
            }
        }
        Ok(answer)
    }

    /// Whether its addresses cannot work on the node that it names.
    async fn is_out_of_reach(&self, subject: &Subject, pod: &PodObject) -> bool {
        let name = pod.node_name().unwrap_or_default();
        let host = Host::new(name, self.session.index().live(&Owner::node(name)).map(Arc::as_ref));
        let outcome = self.bind_to_each(subject, pod, vec![host]).await;
        matches!(outcome, Ok((_, Some(Answer { prospect: Prospect::Refused(refusal), .. }))) if refusal.reason == Reason::Unreachable)
    }

    /// For a pod that is yet to be created, and would be steered then.
    async fn place_new(
        &self,
        subject: &Subject,
        pod: &PodObject,
        request: Request,
        demand: PodDemand,
        answer: &mut Answer,
    ) -> Result<()> {
        if !matches!(answer.prospect, Prospect::Gets(_)) {
            return Ok(());
        }
        let steering = Steered::default().steer(&self.session.ledger, request, demand.clone(), Mode::DryRun).await?;
        let (index, wishes) = (self.session.index(), Wishes::of(subject)?);
        let is_steered_to = |host: &Host| steering.iter().all(|pools| pools.iter().any(|pool| reaches(pool, host)));
        let hosts = wishes.hosts(&index, self.nodes().await?).filter(is_steered_to).collect();
        let (nodes, _) = self.bind_to_each(subject, pod, hosts).await?;
        match check_placement(&index, &subject.object, &demand, &steering) {
            Err(refusal) => answer.find_no_node(refusal),
            Ok(_) if nodes.is_empty() && self.session.sight == Sight::Whole => {
                answer.notes.push("no node can take it yet, so it would stay Pending until one can".into());
            }
            Ok(_) => {}
        }
        answer.reach = Some(Reach { node_subnets: node_subnets(&steering), nodes });
        Ok(())
    }

    /// For a stored pod without a node. It keeps the affinity that it was given, whatever has changed since.
    async fn place_waiting(
        &self,
        subject: &Subject,
        pod: &PodObject,
        request: Request,
        demand: PodDemand,
        answer: &mut Answer,
    ) -> Result<()> {
        let (index, wishes) = (self.session.index(), Wishes::of(subject)?);
        let (ways, sees_nodes) = (wishes.ways(&index), self.session.sight == Sight::Whole);
        let given: Vec<_> = pod.assigned().into_iter().map(|address| (address, index.pool_of(address))).collect();
        let works_on = |host: &Host| given.iter().filter_map(|(_, pool)| *pool).all(|pool| reaches(pool, host));
        let hosts: Vec<Host> = if sees_nodes {
            wishes.hosts(&index, self.nodes().await?).filter(works_on).collect()
        } else {
            ways.iter().map(|pools| imagined_host(pools)).collect()
        };
        let has_no_host = hosts.is_empty() && sees_nodes;
        let mut nodes = hosts.iter().map(|host| host.name.clone()).collect();
        if !given.is_empty() {
            let filed = given.iter().map(|(address, pool)| (*address, pool.map(|pool| pool.id.clone())));
            (answer.prospect, answer.verdicts) = (Prospect::Gets(filed.collect()), Vec::new());
        } else if let (served, Some(mut at_a_node)) = self.bind_to_each(subject, pod, hosts).await? {
            if answer.is_served() && !at_a_node.is_served() {
                at_a_node.notes.push(TIED_ELSEWHERE.into());
            }
            (nodes, *answer) = (served, at_a_node);
        }

        let is_refused = matches!(answer.prospect, Prospect::Refused(_));
        let obstacle = if has_no_host {
            Some(format!(
                "no node that is ready for it matches its {wishes}; add or mend such a node, or delete the pod so that its replacement is steered afresh"
            ))
        } else {
            // It knows of resources, volumes and other pods, as we do not.
            schedulers_verdict(&subject.object).map(|verdict| format!("the scheduler finds no node for it: {verdict}"))
        };
        if let Some(why) = obstacle.filter(|_| !is_refused) {
            nodes.clear();
            answer.find_no_node(Reason::Unreachable.because(why));
        }
        let steering = if ways.is_empty() {
            Steered::default().steer(&self.session.ledger, request, demand, Mode::DryRun).await.unwrap_or_default()
        } else {
            vec![ways.concat()]
        };
        if subject.object["spec"]["schedulingGates"][0].is_object() {
            answer.notes.push("it has scheduling gates, so it gets no node until those are removed".into());
        }
        answer.reach = Some(Reach { node_subnets: node_subnets(&steering), nodes });
        Ok(())
    }

    /// The nodes on which its binding would succeed, and the answer for the first of them, or else for the first host.
    async fn bind_to_each(
        &self,
        subject: &Subject,
        pod: &PodObject,
        hosts: Vec<Host>,
    ) -> Result<(Vec<String>, Option<Answer>)> {
        let layout = self.session.index().layout().clone();
        let uid = (subject.origin == Origin::Stored).then(|| pod.metadata.uid.clone());
        let (mut nodes, mut best) = (Vec::new(), None::<Answer>);
        // Nodes that reach the same pools fare alike.
        let mut outcomes = BTreeMap::<Vec<&PoolId>, bool>::new();
        for host in hosts {
            let pools: Vec<_> =
                layout.pools_of(PoolKind::Pod).filter(|pool| reaches(pool, &host)).map(|pool| &pool.id).collect();
            if !outcomes.contains_key(&pools) {
                let (request, demand) = pod.request(Some(host.clone()))?;
                let asked = Ok(boxed((Request { uid: uid.clone().map(Into::into), ..request }, demand)));
                let answer = self.of_request(&subject.owner, asked).await?;
                outcomes.insert(pools.clone(), answer.is_served());
                if best.as_ref().is_none_or(|best| answer.is_served() && !best.is_served()) {
                    best = Some(answer);
                }
            }
            nodes.extend((outcomes.get(&pools) == Some(&true)).then_some(host.name));
        }
        Ok((nodes, best))
    }

    async fn why_not_on_the_named_node(&self, subject: &Subject) -> Result<Option<String>> {
        let Some(node) = self.node else { return Ok(None) };
        let wishes = Wishes::of(subject)?;
        let is_allowed = wishes.hosts(&self.session.index(), self.nodes().await?).any(|host| host.name == node);
        Ok((!is_allowed).then(|| {
            format!(
                "the scheduler would not choose node {node}, which is not ready for it or does not match its {wishes}"
            )
        }))
    }

    /// A tenant cannot read nodes, and gets none.
    async fn nodes(&self) -> Result<&[nodes::Node]> {
        if self.session.sight == Sight::OneNamespace {
            return Ok(&[]);
        }
        Ok(self.nodes.get_or_try_init(|| nodes::list(&self.session.api)).await?)
    }

    async fn outage(&self) -> Option<&str> {
        let probe = async || match probe::send(&self.session.api).await {
            probe::Answer::Failed(_) => Some("no replica of Cadastre answers the API server".into()),
            probe::Answer::Unready(why) => Some(format!("the replica of Cadastre that answers is not ready ({why})")),
            probe::Answer::Ready | probe::Answer::GuardIsStale | probe::Answer::Unknown => None,
        };
        self.outage.get_or_init(probe).await.as_deref()
    }

    async fn why_not_opted_in(&self, pod: &Owner) -> Result<Option<String>> {
        let namespace = names::object_name(pod.namespace().unwrap_or_default()).map_err(anyhow::Error::msg)?;
        if self.hooks.as_ref().is_some_and(|hooks| hooks.exempts_pods_in(&namespace)) {
            return Ok(Some(format!("namespace {namespace} never gets floating IPs")));
        }
        let labels = self.session.ledger.store().read_namespace(&namespace).await?.unwrap_or_default();
        let is_out = labels.get(keys::POD_IPS).is_none_or(|value| value != "enabled");
        Ok(is_out.then(|| format!("namespace {namespace} lacks the label {}=enabled", keys::POD_IPS)))
    }

    async fn pod_request(&self, owner: &Owner, pod: &mut PodObject) -> Result<Asked<PodDemand>> {
        let refused = |refusal: Refusal| Err(Prospect::Refused(refusal));
        let asks_galaxy = !pod.galaxy_resources().is_empty();
        if asks_galaxy
            && self.hooks.as_ref().is_none_or(Hooks::serves_galaxy_pods)
            && let Err(refusal) = pod.translate_galaxy()
        {
            return Ok(refused(refusal));
        }
        if !pod.is_floating() && asks_galaxy {
            return Ok(nothing("it asks as Galaxy's pods do, and the chart's pods.galaxyCompat is off"));
        } else if !pod.is_floating() {
            return Ok(nothing(format!("it lacks the label {}=true", keys::FLOATING_IP)));
        }
        if let Some(why) = self.why_not_opted_in(owner).await? {
            return Ok(refused(Reason::NoPool.because(format!("{why}, so the pod would run on an ordinary address"))));
        }
        // A tenant cannot read nodes.
        let host = self.node.or(pod.node_name()).filter(|_| self.session.sight == Sight::Whole).map(|name| {
            let node = self.session.index().live(&Owner::node(name)).cloned();
            node.map(|node| Host::new(name, Some(&node))).with_context(|| format!("there is no node/{name}"))
        });
        Ok(pod.request(host.transpose()?).or_else(refused))
    }
}

const TIED_ELSEWHERE: &str = "another pool could serve it now, but it cannot get to that pool's nodes; if that is \
    for the node affinity that Cadastre gave it, delete the pod so that its replacement is steered afresh";

fn reaches(pool: &Pool, host: &Host) -> bool {
    pool.pod_rules().is_some_and(|rules| rules.reaches(&host.internal_ips))
}

/// A tenant cannot read nodes, so this stands for one that reaches these pools.
fn imagined_host(pools: &[Arc<Pool>]) -> Host {
    let first_ip = |pool: &Arc<Pool>| Some(pool.pod_rules()?.node_subnets.iter().next()?.first_ip().into());
    Host { name: "as its affinity allows".into(), internal_ips: pools.iter().filter_map(first_ip).collect() }
}

/// What the scheduler said, if it found no node at its last try. A failed binding has another reason.
fn schedulers_verdict(pod: &Value) -> Option<&str> {
    let mut conditions = pod["status"]["conditions"].as_array()?.iter();
    let verdict = conditions.find(|each| each["type"] == "PodScheduled" && each["reason"] == "Unschedulable")?;
    Some(text(verdict, &["message"]))
}

/// `steering` has, for each address, the pools of which the node must reach one. `None` means any subnet.
fn node_subnets(steering: &[Vec<Arc<Pool>>]) -> Option<RangeSet> {
    let rules = steering.iter().map(|pools| pools.iter().filter_map(|pool| pool.pod_rules()).collect::<Vec<_>>());
    let limiting = rules.filter(|rules| rules.iter().all(|rules| !rules.node_subnets.is_empty()));
    let subnets = limiting.map(|rules| rules.iter().flat_map(|rules| rules.node_subnets.iter()).collect::<RangeSet>());
    // A dual-stack node can meet one limit with each of its addresses.
    let both = |a: RangeSet, b: RangeSet| {
        let share_a_family = Family::BOTH.into_iter().any(|family| a.has_family(family) && b.has_family(family));
        if share_a_family { a.intersection(&b) } else { a.iter().chain(b.iter()).collect() }
    };
    subnets.reduce(both)
}
