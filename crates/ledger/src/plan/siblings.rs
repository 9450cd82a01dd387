//! Addresses that pass from one pod to another, within a workload or a group.

use cadastre_core::{Claim, Live, Need, Origin, Owner, Policy, RangeSet, Reason, Refusal, Workload};

use super::Planner;
use crate::Slot;

impl<'a> Planner<'a> {
    pub(super) fn interchangeable_workload(&self) -> Option<&'a Workload> {
        self.request.pod()?.workload.as_ref().filter(|workload| !workload.stable_names)
    }

    pub(super) fn sibling_claims(&self) -> impl Iterator<Item = (&'a Slot, &'a Claim)> + use<'a> {
        let index = self.index;
        let of_workload = self.interchangeable_workload().map(|workload| index.claims_of_workload(workload));
        let of_group =
            self.request.pod().and_then(|pod| pod.group.as_deref()).map(|group| index.claims_of_group(group));
        of_workload.into_iter().flatten().chain(of_group.into_iter().flatten())
    }

    /// The workloads whose size the plan depends on.
    pub fn workloads_to_read(&self) -> Vec<Workload> {
        let mut workloads: Vec<Workload> = self
            .sibling_claims()
            .filter(|(_, claim)| claim.policy != Policy::OnDelete)
            .filter_map(|(slot, claim)| {
                let workload = claim.workload.as_ref()?;
                let matters = Some(workload) == self.interchangeable_workload()
                    || (workload.stable_names && slot.holders().is_empty());
                (matters && !self.attempt.scales.contains_key(workload)).then(|| workload.clone())
            })
            .collect();
        workloads.sort();
        workloads.dedup();
        workloads
    }

    /// The siblings that ran under another IPAM when their addresses were imported.
    pub fn foreign_pods_to_read(&self) -> Vec<(Claim, Owner)> {
        let unread = self
            .sibling_claims()
            .filter(|(_, claim)| claim.foreign_pod && !self.attempt.foreign_pods.contains_key(&claim.address));
        unread.filter_map(|(_, claim)| Some((claim.clone(), claim.owner.clone()?))).collect()
    }

    /// The pod that has the claim's address: one of ours, or one that was read because it is not.
    pub(super) fn pod_on(&self, slot: &'a Slot, claim: &Claim) -> Option<&'a Live> {
        let foreign = || self.attempt.foreign_pods.get(&claim.address)?.as_ref().filter(|_| claim.foreign_pod);
        slot.rightful_holder().map(AsRef::as_ref).or_else(foreign)
    }

    /// Whether this pod may have an address that is held for another name.
    pub(super) fn may_take_over(&self, slot: &Slot, claim: &Claim) -> bool {
        let Some(pod) = self.request.pod() else { return false };
        // Only a claim at rest may change owner, and a live read must still show the old one gone.
        let is_spare = claim.is_at_rest()
            && !self.attempt.lost.overlaps(claim.address)
            && slot.holders().is_empty()
            && (!claim.foreign_pod || self.attempt.foreign_pods.get(&claim.address) == Some(&None))
            && !claim.release_requested
            && claim.origin != Origin::Reserved;
        let is_transferred = claim.awaiting_owner && claim.owner.is_some() && claim.workload.is_none();
        let passes_on = claim.awaiting_owner || (claim.owner_seen && claim.policy != Policy::OnDelete);
        if !is_spare || is_transferred || !passes_on {
            return false;
        }
        if claim.workload.is_some() && claim.workload.as_ref() == self.interchangeable_workload() {
            return true;
        }
        let shared = self
            .index
            .pool_of(claim.address)
            .and_then(|pool| pool.pod_rules())
            .is_some_and(|rules| rules.shared_groups);
        let same_group = claim.group.is_some()
            && claim.group == pod.group
            && (shared || claim.namespace().is_none_or(|namespace| Some(namespace) == self.request.owner.namespace()));
        // A restarting db-0 must not lose its address to another member of the group.
        let is_awaited = |workload: &Workload| match (self.attempt.scales.get(workload), &claim.owner) {
            (Some(scale), Some(owner)) => scale.is_some_and(|scale| scale.includes(owner.name())),
            (None, Some(_)) => true,
            (_, None) => false,
        };
        same_group
            && !claim.quarantined
            && !claim.workload.as_ref().is_some_and(|workload| workload.stable_names && is_awaited(workload))
    }

    /// The held addresses that this pod may take for `need`, best first.
    pub(super) fn spare_claims(&self, need: &Need<'a>, spoken_for: &RangeSet) -> Vec<&'a Slot> {
        let mut spare: Vec<_> = self
            .sibling_claims()
            .filter(|(slot, claim)| {
                let address = claim.address;
                let is_clear = ![spoken_for, &self.scratch.in_flight_runs].iter().any(|set| set.overlaps(address));
                is_clear && need.suits(address) && need.source_of(address).is_some() && self.may_take_over(slot, claim)
            })
            .collect();
        spare.sort_by_key(|(_, claim)| (claim.quarantined, claim.address));
        spare.dedup_by_key(|(_, claim)| claim.address);
        spare.into_iter().map(|(slot, _)| slot).collect()
    }

    /// A sibling's address is put to rest within moments of its deletion, and is worth that wait.
    pub(super) fn wait_for_departing_sibling(&self) -> Result<(), Refusal> {
        let departing = self.sibling_claims().filter(|_| self.attempt.patient).find(|(slot, claim)| {
            let owner_is_gone =
                claim.owner.as_ref().and_then(|owner| self.index.live(owner)).is_none_or(|pod| !pod.can_still_gain());
            claim.policy != Policy::OnDelete && slot.holders().is_empty() && !claim.is_at_rest() && owner_is_gone
        });
        departing.map_or(Ok(()), |(_, claim)| {
            Err(Reason::WaitingForPredecessor.because(format!(
                "{} is about to come back from {}; try again",
                claim.address,
                claim.holder()
            )))
        })
    }
}
