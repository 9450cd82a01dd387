//! A pod takes one address for each list that it requests, or else for each family that has a pool.

use std::{cmp::Reverse, collections::BTreeSet};

use async_trait::async_trait;
use cadastre_core::{
    ChainEnd, Claim, Family, Layout, NodeSelector, Policy, RangeSet, Reason, Refusal, Request, Source, list,
};
use cadastre_ledger::{
    Slot,
    lineage::trace,
    plan::{Attachment, Choice, Demand, Limit, Need, Situation},
};

use super::{
    delivery::{self, OwnSettings},
    found,
    hosts::{self, Host},
    migration::{self, Migration},
    siblings::{self, Siblings},
};
use crate::{
    choice,
    watched::{Ledger, Watched},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodDemand {
    /// It takes one address from each.
    pub lists: Vec<RangeSet>,
    pub host: Option<Host>,
    /// The pod's own node selector and required affinity. A node must match each.
    pub(super) constraints: Vec<NodeSelector>,
    pub(super) siblings: Siblings,
    pub(super) own_settings: OwnSettings,
    /// Once the request is complete, this is there only if the pod will share its machine's addresses.
    pub(super) migration: Option<Migration>,
}

impl PodDemand {
    /// Whether the pod is to have the addresses of another that still runs.
    pub fn is_migration_target(&self) -> bool {
        self.migration.is_some()
    }

    /// What the pod needs, whichever node it runs on, and warnings.
    pub(super) fn needs<'a>(
        &'a self,
        layout: &'a Layout,
        request: &Request,
    ) -> Result<(Vec<Need<'a>>, Vec<String>), Refusal> {
        let (mut needs, warnings) = self.each_need(layout, request)?;
        let ways = delivery::ways(&needs, &self.own_settings)?;
        for (place, need) in needs.iter_mut().enumerate() {
            let possible: BTreeSet<_> =
                ways.iter().flat_map(|way| &way[place].sources).map(|it| it.pool_id()).collect();
            need.sources.retain(|source| possible.contains(&source.pool_id()));
        }
        Ok((needs, warnings))
    }

    /// The same, with every source that could fill each need if it were the only one.
    fn each_need<'a>(&'a self, layout: &'a Layout, request: &Request) -> Result<(Vec<Need<'a>>, Vec<String>), Refusal> {
        let pools = choice::candidates(layout, request, choice::by_priority)?;
        let (sources, mut needs) = (choice::sources_of(layout, &pools), Vec::new());
        for ranges in &self.lists {
            let inside: Vec<&Source> =
                sources.iter().copied().filter(|source| !ranges.intersection(&source.usable).is_empty()).collect();
            if inside.is_empty() {
                return Err(unservable(layout, request, ranges));
            }
            let single = ranges.iter().next().filter(|range| range.size() == 1 && ranges.iter().count() == 1);
            let exact = single.map(|range| range.first_ip().into());
            needs.push(Need { sources: inside, within: Some(ranges), exact, ..Need::default() });
        }
        if self.lists.is_empty() {
            needs.extend(Family::BOTH.map(|family| Need::of(family, sources.iter().copied())));
            needs.retain(|need| !need.sources.is_empty());
        }
        if needs.is_empty() {
            return Err(Reason::NoPool.because(format!(
                "no PodIPPool selects {}; create one with `kubectl ipam create pod-pool`, or remove the floating-ip label",
                request.owner
            )));
        }
        let mut warnings = self.own_settings.drop_unfit(&mut needs)?;
        if self.is_migration_target() {
            warnings.extend(delivery::check_migration(&delivery::ways(&needs, &self.own_settings)?)?);
        }
        let keeps_nothing = pools.iter().all(|pool| pool.policy_for(request.policy) == Policy::OnDelete);
        let idle_group = request.placement.group.iter().filter(|_| keeps_nothing);
        let warning = |group| {
            format!("group {group} has nothing to pass on under the OnDelete policy; use WithWorkload or Never")
        };
        warnings.extend(idle_group.map(warning));
        Ok((needs, warnings))
    }

    /// The ways to fill the needs that the CNIs can deliver. A better pool never costs the pod what is held for it.
    fn ways<'a>(&self, situation: &Situation<'a, Watched>, needs: &[Need<'a>]) -> Result<Vec<Vec<Need<'a>>>, Refusal> {
        let mut ways = delivery::ways(needs, &self.own_settings)?;
        if ways.len() > 1 {
            let none = RangeSet::default();
            let is_held = |need: &&Need| situation.own_claims(need, &none).iter().any(|it| it.0 <= Attachment::Held);
            let has_a_spare = |need: &&Need<'a>| !self.siblings.spare(situation, need, &none).is_empty();
            let most_held = ways.iter().map(|way| way.iter().filter(is_held).count()).max();
            ways.retain(|way| Some(way.iter().filter(is_held).count()) == most_held);
            ways.sort_by_cached_key(|way| Reverse(way.iter().filter(has_a_spare).count()));
        }
        Ok(ways)
    }
}

#[async_trait]
impl Demand<Watched> for PodDemand {
    async fn complete(&mut self, ledger: &Ledger, request: &mut Request) -> Result<(), Refusal> {
        found::until_listed(ledger, request).await;
        let migration = self.migration.take();
        let Some(controller) = &request.placement.controller else { return Ok(()) };
        let lineage = trace(ledger.store(), controller).await;
        // Where nothing is held or shared, an owner whose API is down is no reason to keep a pod from starting.
        if let Some(why) = lineage.failure()
            && (migration.is_some() || ledger.read(|index| may_be_held(index.layout(), request)))
        {
            return Err(Reason::Unavailable.because(format!(
                "{why}; the addresses that are held for this pod are not known without it, so try again when it can be read"
            )));
        }
        // If the Deployment that a ReplicaSet's name suggests is missing too, there is nothing to impersonate, and the
        // pod may have what was imported for it.
        let suggested = request.placement.workload.clone().filter(|it| **it != controller.workload);
        request.placement = lineage.place(&request.placement);
        if let Some(suggested) = suggested.filter(|_| lineage.confirmed.is_empty() && lineage.end == ChainEnd::Gone)
            && ledger.store().read_link(&suggested).await?.is_none()
        {
            request.placement.workload = Some(suggested);
        }
        if let Some(migration) = migration {
            request.sharing = migration.terms(ledger, &request.owner, &lineage).await?;
            self.migration = request.sharing.is_some().then_some(migration);
        }
        Ok(())
    }

    async fn prepare(&mut self, ledger: &Ledger, request: &Request) {
        self.siblings.read(ledger, request).await;
    }

    fn choose<'a>(&'a self, situation: &Situation<'a, Watched>) -> Result<Choice<'a>, Refusal> {
        found::check_listed(situation.index, situation.request)?;
        let (mut needs, warnings) = self.each_need(situation.index.layout(), situation.request)?;
        let Some(Host { name, internal_ips }) = &self.host else {
            let anywhere = self.ways(situation, &needs)?;
            let kinds = hosts::for_each_kind_of_node(situation.index, &self.constraints, needs);
            let on_a_node: Vec<_> = kinds.iter().flat_map(|needs| self.ways(situation, needs)).flatten().collect();
            let alternatives = if on_a_node.is_empty() { anywhere } else { on_a_node };
            return Ok(Choice { alternatives, warnings, ..Choice::default() });
        };
        for need in &mut needs {
            hosts::narrow(need, internal_ips);
            if need.sources.is_empty() {
                return Err(Reason::Unreachable.because(format!(
                    "node {name} (InternalIP {}) is outside the nodeSubnets of {}; run the pod on a node inside them",
                    if internal_ips.is_empty() { "unknown".into() } else { list(internal_ips) },
                    list(&need.out_of_reach)
                )));
            }
        }
        Ok(Choice { alternatives: self.ways(situation, &needs)?, warnings, ..Choice::default() })
    }

    /// A pod with a name of its own gets its address back or nothing, and never a second one.
    fn check_need(&self, situation: &Situation<'_, Watched>, need: &Need) -> Result<(), Refusal> {
        migration::check_need(situation, need)?;
        let Request { owner, placement, .. } = situation.request;
        if placement.interchangeable_workload().is_none() {
            found::check_own(situation, need)?;
        }
        let claims = situation
            .index
            .claims_of(owner)
            .filter(|(slot, claim)| situation.attachment(slot, claim) <= Attachment::Held);
        let held: Vec<_> = claims.map(|(_, claim)| claim.address).filter(|address| need.suits(*address)).collect();
        if placement.interchangeable_workload().is_some()
            || held.iter().any(|address| need.source_of(*address).is_some())
        {
            return Ok(());
        }
        let stranded =
            |address| Some((address, need.out_of_reach.iter().find(|source| source.usable.contains(address))?));
        held.into_iter().find_map(stranded).map_or(Ok(()), |(address, source)| {
            Err(Reason::Unreachable.because(format!(
                "{owner} holds {address} from {source}, which cannot work on this node; run it on a node in that pool's nodeSubnets, or free the address with `kubectl ipam release {address}`"
            )))
        })
    }

    fn spare<'a>(
        &self,
        situation: &Situation<'a, Watched>,
        need: &Need<'a>,
        spoken_for: &RangeSet,
    ) -> Result<Option<&'a Slot>, Refusal> {
        match self.siblings.spare(situation, need, spoken_for).first() {
            Some((slot, _)) => Ok(Some(slot)),
            None => siblings::wait_for_departing(situation).map(|()| None),
        }
    }

    fn may_take_over(&self, situation: &Situation<'_, Watched>, slot: &Slot, claim: &Claim) -> bool {
        self.siblings.may_take_over(situation, slot, claim)
    }

    fn check_sharing(&self, situation: &Situation<'_, Watched>, slot: &Slot) -> Result<(), Refusal> {
        migration::check_sharers(situation.index, situation.request, slot)
    }

    fn limits(&self) -> Vec<&dyn Limit<Watched>> {
        vec![&self.siblings]
    }
}

fn may_be_held(layout: &Layout, request: &Request) -> bool {
    let pools = choice::candidates(layout, request, choice::by_priority).unwrap_or_default();
    pools.iter().any(|pool| pool.policy_for(request.policy) != Policy::OnDelete)
}

fn unservable(layout: &Layout, request: &Request, ranges: &RangeSet) -> Refusal {
    let Some(pool) = layout.pools_of(request.kind).find(|pool| !ranges.intersection(&pool.ranges).is_empty()) else {
        return Reason::OutOfRange.because(format!(
            "the requested {ranges} is outside every PodIPPool; ask for a range that `kubectl ipam pools` lists"
        ));
    };
    let id = &pool.id;
    match choice::mismatch(pool, request) {
        Some(mismatch) => Reason::OtherTenant.because(format!("the requested {ranges} belongs to {id}, but {mismatch}; ask for another range")),
        None => Reason::Excluded.because(format!(
            "the requested {ranges} is excluded from {id}, or is its gateway, network, broadcast, a node's own or a special address; ask for another range"
        )),
    }
}
