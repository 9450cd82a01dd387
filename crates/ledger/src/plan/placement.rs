//! Where a pod may be scheduled, given the addresses that it holds or could get.

use std::sync::Arc;

use cadastre_core::{Need, Policy, Pool, RangeSet, Refusal, Source};

use super::{Planner, fill::Attachment};
use crate::Slot;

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
        let spare = self.spare_claims(need, spoken_for);
        if spare.len() > self.unscheduled_siblings(&spare) {
            return those(&|source| {
                spare.iter().filter_map(|slot| slot.claim()).any(|claim| source.usable.contains(claim.address))
            });
        }
        let may_come_back = |source: &Source| {
            self.sibling_claims()
                .any(|(_, claim)| claim.policy != Policy::OnDelete && source.usable.contains(claim.address))
        };
        let with_room = those(&|source| self.free_in(source, need, spoken_for).is_some() || may_come_back(source));
        // Affinity cannot be changed later, so with no room anywhere every pool stays possible.
        if with_room.is_empty() { need.sources.clone() } else { with_room }
    }

    /// The pods that are ahead of this one in the queue for `spare`.
    fn unscheduled_siblings(&self, spare: &[&Slot]) -> usize {
        let Some((demand, namespace)) =
            self.request.pod().zip(self.request.owner.namespace()).filter(|_| !spare.is_empty())
        else {
            return 0;
        };
        let waiting = self
            .index
            .pods_in(namespace)
            .filter(|pod| pod.can_still_gain() && pod.deleted.is_none())
            .filter_map(|pod| pod.pod());
        waiting
            .filter(|pod| {
                (pod.workload.is_some() && pod.workload == demand.workload)
                    || (pod.group.is_some() && pod.group == demand.group)
            })
            .count()
    }
}
