//! `kubectl ipam explain`

mod answer;
mod balancer;
mod subject;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use cadastre_api::keys;
use cadastre_core::{Family, Kind, Owner, Pool, PoolKind, RangeSet, Reason, Refusal, Request};
use cadastre_ledger::assign::Mode;
use cadastre_ledger::plan::Demand;
use cadastre_uses::Feed;
use cadastre_uses::Index;
use cadastre_uses::Watched;
use cadastre_uses::cluster_ip::ServiceObject;
use cadastre_uses::explain::explain;
use cadastre_uses::node_block::NodeObject;
use cadastre_uses::pod_ip::Host;
use cadastre_uses::pod_ip::PodDemand;
use cadastre_uses::pod_ip::PodObject;
use cadastre_uses::pod_ip::steering::Steered;
use serde::de::DeserializeOwned;

use self::{
    answer::{Answer, Prospect, Reach},
    subject::Subject,
};
use super::Outcome;
use crate::{
    connection::Connection,
    events,
    files::{self, Document, Problems},
    hooks::Hooks,
    names::{self, OwnerName},
    output::{self, Encoding, Line},
    session::{ADDRESS_SPACE, Session, Sight},
};

/// Say which pool would serve a Node, Service or pod, and why
///
/// Runs the code that admission runs, and writes nothing. For a workload it explains the first pod,
/// and for a pod it also says which node subnets could serve it. For a Service of type `LoadBalancer` it
/// explains the ClusterIPs and then the load-balancer addresses. Fails if either would be refused.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true), after_help = "Examples:
  kubectl ipam explain node/worker-3
  kubectl ipam explain -f service.yaml -n shop
  kubectl ipam explain -f statefulset.yaml --node worker-3")]
pub struct Args {
    /// A live object: node/NAME, service/NAMESPACE/NAME or pod/NAMESPACE/NAME
    #[arg(group = "subject")]
    owner: Option<OwnerName>,
    /// Manifests in YAML or JSON, or - for standard input; may be repeated
    #[arg(short, long, value_name = "FILE", group = "subject")]
    filename: Vec<PathBuf>,
    /// Explain pods as if they were bound to this node
    #[arg(long, value_parser = names::object_name)]
    node: Option<String>,
    /// Output format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let mut problems = Problems::default();
        let documents = files::read(&self.filename, &mut problems)?;
        std::mem::take(&mut problems).stop("nothing was explained")?;
        let session = Session::open_for_anyone(
            connection,
            &[&ADDRESS_SPACE[..], &[Feed::IpAddresses, Feed::Namespaces]].concat(),
        )
        .await?;
        let explainer =
            Explainer { hooks: Hooks::read(&session.api).await.ok(), session: &session, node: self.node.as_deref() };
        let mut answers = Vec::new();
        if let Some(owner) = &self.owner {
            answers.push(explainer.of_live(owner.in_namespace(&session.namespace)).await?);
        }
        for manifest in documents.iter().flat_map(Document::objects) {
            if !manifest.value["kind"].is_string() {
                manifest.blame(&mut problems, "this has no kind, so it is not a manifest");
            } else if let Some(subject) = Subject::of_manifest(manifest.value, &session.namespace) {
                let answer = explainer.of_manifest(&subject).await.map_err(|error| format!("{error:#}"));
                answers.extend(manifest.checked(&mut problems, answer));
            } else {
                output::note(format!(
                    "{}: passed over kind {}, which gets no address.",
                    manifest.place(),
                    manifest.value["kind"]
                ));
            }
        }
        problems.stop("nothing was explained")?;
        ensure!(!answers.is_empty(), "the input has no Node, Service, pod or workload to explain");
        if let Some(encoding) = self.output {
            output::print_object(encoding, &output::list_object(answers.iter().map(Answer::to_json)))?;
        } else {
            output::print(answers.iter().map(Answer::lines).collect::<Vec<_>>().join(&Line::default()))?;
        }
        Ok(Outcome::done_if(answers.iter().all(Answer::is_served)))
    }
}

struct Explainer<'a> {
    session: &'a Session,
    /// `None` if the user may not read them.
    hooks: Option<Hooks>,
    node: Option<&'a str>,
}

fn decode<T: DeserializeOwned>(subject: &Subject) -> Result<T> {
    serde_path_to_error::deserialize(&subject.object).with_context(|| format!("cannot read {}", subject.owner))
}

/// What an object asks for, or why it asks for nothing.
type Asked<D = Box<dyn Demand<Watched>>> = Result<(Request, D), Prospect>;

fn boxed((request, demand): (Request, impl Demand<Watched> + 'static)) -> (Request, Box<dyn Demand<Watched>>) {
    (request, Box::new(demand))
}

fn nothing<D>(why: impl Into<String>) -> Asked<D> {
    Err(Prospect::Nothing(why.into()))
}

impl Explainer<'_> {
    async fn of_live(&self, owner: Owner) -> Result<Answer> {
        let (api, kind) = (&self.session.api, owner.kind());
        let object = api.get(&cadastre_cluster::collection_of(&owner), owner.name()).await?;
        let object = object.with_context(|| {
            format!("there is no {owner}; to explain one before it exists, pass its manifest with -f")
        })?;
        let fields =
            format!("type=Warning,involvedObject.uid={}", object["metadata"]["uid"].as_str().unwrap_or_default());
        let mut answer = self.of_subject(&Subject::of_stored(owner, object.clone())).await?;
        if self.may_have_a_balancer(&answer.owner) {
            answer.balancer = balancer::of_stored(self.session, &answer.owner, &object).await?.map(Box::new);
        }
        {
            let index = self.session.index();
            let addresses = index.live(&answer.owner).into_iter().flat_map(|live| &live.addresses);
            answer.has =
                addresses.map(|address| (*address, index.pool_of(*address).map(|pool| pool.id.clone()))).collect();
        }
        if answer.has.is_empty() {
            answer.events = events::latest(api, answer.owner.namespace(), &[(&fields, &|_| true)]).await;
            if kind == Kind::Node && answer.is_served() && self.hooks.as_ref().is_none_or(|hooks| hooks.enforces(kind))
            {
                let why =
                    "it has no block yet, so the webhook is down or is waiting for labels; see `kubectl ipam check`";
                answer.notes.push(why.into());
            }
        }
        Ok(answer)
    }

    /// Where the load-balancer pools cannot be listed, any answer about them would be a guess.
    fn may_have_a_balancer(&self, owner: &Owner) -> bool {
        owner.kind() == Kind::Service && self.session.require_pools_of(PoolKind::LoadBalancer).is_ok()
    }

    async fn of_manifest(&self, subject: &Subject) -> Result<Answer> {
        let mut answer = self.of_subject(subject).await?;
        if self.may_have_a_balancer(&subject.owner) {
            answer.balancer = balancer::of_manifest(self.session, subject).await?.map(Box::new);
        }
        Ok(answer)
    }

    async fn of_subject(&self, subject: &Subject) -> Result<Answer> {
        let (owner, ledger) = (subject.owner.clone(), &self.session.ledger);
        let kind = owner.kind();
        let is_tenant = self.session.sight == Sight::OneNamespace;
        ensure!(
            !is_tenant || (owner.namespace() == Some(&self.session.namespace) && self.node.is_none()),
            "with rights in namespace {} alone, only its own Services and pods can be explained, and without --node; \
             name another namespace with -n, or ask for the ClusterRole cadastre-viewer",
            self.session.namespace
        );
        let mut unbound_pod = None;
        let asked: Asked = match kind {
            Kind::Node => decode::<NodeObject>(subject)?.request().map(boxed).map_err(Prospect::Refused),
            Kind::Service if owner.to_string() == "service/default/kubernetes" => {
                nothing("the API server numbers it itself")
            }
            Kind::Service => match decode::<ServiceObject>(subject)?.request(None).transpose() {
                Some(request) => request.map(boxed).map_err(Prospect::Refused),
                None => nothing("it is headless, or of type ExternalName"),
            },
            Kind::Pod => {
                let asked = self.pod_request(&owner, decode(subject)?).await?;
                unbound_pod = asked.as_ref().ok().filter(|(_, demand)| demand.host.is_none()).cloned();
                asked.map(boxed)
            }
        };
        let (request, mut demand) = match asked {
            Ok(asked) => asked,
            Err(prospect) => return Ok(Answer::new(owner, prospect)),
        };
        let explanation = explain(ledger, request, demand.as_mut()).await?;
        let (mut prospect, mut notes) = Prospect::of(explanation.outcome);
        if self.hooks.as_ref().is_some_and(|hooks| !hooks.enforces(kind)) {
            notes.push(format!("Cadastre only observes {kind}s here, so this holds once {kind}s.mode is enforce"));
        }
        if kind == Kind::Service
            && matches!(&prospect, Prospect::Gets(given) if given.iter().all(|(_, pool)| pool.is_none()))
        {
            notes.push(
                "an address from no pool is from the default Service range: the ServiceCIDRs, less every pool".into(),
            );
        }
        let placement = match unbound_pod.filter(|_| matches!(prospect, Prospect::Gets(_))) {
            Some((request, demand)) => Steered::default().steer(ledger, request, demand, Mode::DryRun).await.ok(),
            None => None,
        };
        let mut reach = placement.map(|placement| reach(&self.session.index(), &placement));
        let mut verdicts = explanation.verdicts;
        // Admission lets such a pod in, and then no binding can succeed.
        if let Some(why) = reach.as_ref().and_then(Reach::obstacle) {
            prospect = Prospect::Refused(Reason::Unreachable.because(why));
            for verdict in verdicts.iter_mut().filter(|verdict| verdict.chosen) {
                (verdict.chosen, verdict.why) = (false, "it matches and has room, but no node can host the pod".into());
            }
        }
        if is_tenant {
            notes.extend(reach.take().and_then(|reach| Some(format!("its node must be in {}", reach.node_subnets?))));
        }
        Ok(Answer { verdicts, reach, notes, ..Answer::new(owner, prospect) })
    }

    async fn pod_request(&self, owner: &Owner, mut pod: PodObject) -> Result<Asked<PodDemand>> {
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
        let namespace = names::object_name(owner.namespace().unwrap_or_default()).map_err(anyhow::Error::msg)?;
        let labels = self.session.ledger.store().read_namespace(&namespace).await?.unwrap_or_default();
        let is_exempt = self.hooks.as_ref().is_some_and(|hooks| hooks.exempts_pods_in(&namespace));
        if is_exempt || labels.get(keys::POD_IPS).is_none_or(|value| value != "enabled") {
            let why = if is_exempt {
                "never gets floating IPs".into()
            } else {
                format!("lacks the label {}=enabled", keys::POD_IPS)
            };
            return Ok(refused(
                Reason::NoPool
                    .because(format!("namespace {namespace} {why}, so the pod would run on an ordinary address")),
            ));
        }
        // A tenant cannot read nodes.
        let host = self.node.or(pod.node_name()).filter(|_| self.session.sight == Sight::Whole).map(|name| {
            let node = self.session.index().live(&Owner::node(name)).cloned();
            node.map(|node| Host::new(name, Some(&node))).with_context(|| format!("there is no node/{name}"))
        });
        Ok(pod.request(host.transpose()?).or_else(refused))
    }
}

/// `placement` has, for each address, the pools of which the node must reach one.
fn reach(index: &Index, placement: &[Vec<Arc<Pool>>]) -> Reach {
    let rules = placement.iter().map(|pools| pools.iter().filter_map(|pool| pool.pod_rules()).collect::<Vec<_>>());
    let limiting: Vec<_> = rules.filter(|rules| rules.iter().all(|rules| !rules.node_subnets.is_empty())).collect();
    let subnets =
        limiting.iter().map(|rules| rules.iter().flat_map(|rules| rules.node_subnets.iter()).collect::<RangeSet>());
    // A dual-stack node can meet one limit with each of its addresses.
    let both = |a: RangeSet, b: RangeSet| {
        let share_a_family = Family::BOTH.into_iter().any(|family| a.has_family(family) && b.has_family(family));
        if share_a_family { a.intersection(&b) } else { a.iter().chain(b.iter()).collect() }
    };
    let can_host = |ips: &[_]| limiting.iter().all(|rules| rules.iter().any(|rules| rules.reaches(ips)));
    let nodes =
        index.live_of(PoolKind::Node).filter(|node| node.node().is_some_and(|facts| can_host(&facts.internal_ips)));
    Reach { node_subnets: subnets.reduce(both), nodes: nodes.map(|node| node.owner.name().into()).collect() }
}
