//! Where a pod may be scheduled, given the addresses that it holds or could get.

use std::{sync::Arc, time::Duration};

use cadastre_core::{Kind, Need, Owner, Policy, Pool, RangeSet, Refusal, Request, Source, Workload};
use tokio::time::Instant;

use super::{Planner, Scratch, fill::Attachment};
use crate::Slot;

/// A pod that the watch has not shown this long after its admission was rejected, or is gone again.
const TIME_TO_APPEAR: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Steered {
    at: Instant,
    pod: Owner,
    workload: Option<Workload>,
    group: Option<String>,
}

impl Scratch {
    pub fn note_steered(&mut self, request: &Request) {
        while self.steered.pop_front_if(|steered| steered.at.elapsed() > TIME_TO_APPEAR).is_some() {}
        self.steered.extend(request.pod().map(|pod| Steered {
            at: Instant::now(),
            pod: request.owner.clone(),
            workload: pod.workload.clone(),
            group: pod.group.clone(),
        }));
    }
}

impl<'a> Planner<'a> {
    /// For each address that the pod needs, the pools of which its node must reach one.
    pub fn placement(&self) -> Result<Vec<Vec<Arc<Pool>>>, Refusal> {
        let needs = self.choose()?.alternatives.into_iter().flatten();
        let mut spoken_for = RangeSet::default();
        Ok(needs
            .map(|need| {
                self.likely_sources(&need, &mut spoken_for).iter().filter_map(|source| source.pool.clone()).collect()
            })
            .collect())
    }

    fn likely_sources(&self, need: &Need<'a>, spoken_for: &mut RangeSet) -> Vec<&'a Source> {
        let those = |wanted: &dyn Fn(&Source) -> bool| {
            need.sources.iter().copied().filter(|source| wanted(source)).collect::<Vec<_>>()
        };
        let own = self.own_claims(need, spoken_for).into_iter().find(|(attachment, _)| *attachment <= Attachment::Held);
        if let Some(held) = own.and_then(|(_, slot)| slot.claim()) {
            spoken_for.insert(held.address);
            return those(&|source| source.usable.contains(held.address));
        }
        // Any address will do for this pod, so a spare one must not tie it to nodes that it cannot run on.
        let usable = those(&|source| self.has_a_node_for(source));
        let is_in =
            |slot: &Slot, source: &Source| slot.claim().is_some_and(|claim| source.usable.contains(claim.address));
        let mut spare = self.spare_claims(need, spoken_for);
        spare.retain(|slot| usable.iter().any(|source| is_in(slot, source)));
        if !spare.is_empty() && spare.len() > self.unscheduled_siblings() {
            return those(&|source| spare.iter().any(|slot| is_in(slot, source)));
        }
        let may_come_back = |source: &Source| {
            self.sibling_claims().any(|(slot, claim)| {
                let is_leaving = self.pod_on(slot, claim).is_none_or(|pod| pod.deleted.is_some());
                claim.policy != Policy::OnDelete && is_leaving && is_in(slot, source)
            })
        };
        let has_room = |source: &Source| self.free_in(source, need, spoken_for).is_some() || may_come_back(source);
        // Affinity cannot be changed later, so with no room where it can run every pool stays possible.
        if usable.iter().any(|source| has_room(source)) { those(&has_room) } else { need.sources.clone() }
    }

    /// Whether the pod could be scheduled on a node that the source's addresses work on.
    pub(super) fn has_a_node_for(&self, source: &Source) -> bool {
        let rules = source.pool.as_ref().and_then(|pool| pool.pod_rules());
        let Some((rules, pod)) = rules.filter(|rules| !rules.node_subnets.is_empty()).zip(self.request.pod()) else {
            return true;
        };
        self.index
            .live_of(Kind::Node)
            .any(|node| node.node().is_some_and(|facts| rules.reaches(&facts.internal_ips)) && pod.could_run_on(node))
    }

    /// The pods that are ahead of this one in the queue for a spare address.
    fn unscheduled_siblings(&self) -> usize {
        let Some((demand, namespace)) = self.request.pod().zip(self.request.owner.namespace()) else { return 0 };
        let shown = self.index.pods_in(namespace).filter(|pod| pod.can_still_gain() && pod.deleted.is_none());
        let shown = shown.filter_map(|pod| pod.pod()).map(|pod| (&pod.workload, &pod.group));
        let unshown = self.scratch.steered.iter().filter(|steered| {
            steered.at.elapsed() <= TIME_TO_APPEAR
                && steered.pod.namespace() == Some(namespace)
                && steered.pod != self.request.owner
                && self.index.live(&steered.pod).is_none()
        });
        let is_sibling = |(workload, group): &(&Option<Workload>, &Option<String>)| {
            (workload.is_some() && **workload == demand.workload) || (group.is_some() && **group == demand.group)
        };
        shown.chain(unshown.map(|steered| (&steered.workload, &steered.group))).filter(is_sibling).count()
    }
}
