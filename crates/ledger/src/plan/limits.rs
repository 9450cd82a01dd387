//! Limits on taking a new address: a workload's entitlement, and a requester's allowance.

use cadastre_core::{Address, Need, Policy, Reason, Refusal, UnixTime};

use super::{Pick, Planner};

/// A pod this far past its deletion time is stuck, and its replacement waits for it no longer.
const STUCK_AFTER_SECONDS: UnixTime = 30;

/// However small the pool, one requester may have this many pending claims in it.
const LEAST_ALLOWANCE: usize = 16;

impl<'a> Planner<'a> {
    /// A Deployment starts a new pod as soon as an old one is terminating. If it has all the
    /// addresses that it is entitled to, the new pod waits for the old one's. It waits only while
    /// one is really coming back, so a rolling update cannot deadlock.
    pub(super) fn check_entitlement(&self, needs: &[Need<'a>], picks: &[Pick]) -> Result<(), Refusal> {
        let Some(workload) = self.interchangeable_workload() else { return Ok(()) };
        let Some(most) =
            self.attempt.scales.get(workload).copied().flatten().and_then(cadastre_core::Scale::entitlement)
        else {
            return Ok(());
        };
        for (need, pick) in needs.iter().zip(picks).filter(|(_, pick)| pick.reused().is_none()) {
            let offered = |address: Address| {
                need.sources.iter().chain(&need.out_of_reach).any(|source| source.usable.contains(address))
            };
            let alike = self.index.claims_alike(workload, pick.address.family(), pick.position);
            let alike: Vec<_> =
                alike.filter(|(_, claim)| claim.policy != Policy::OnDelete && offered(claim.address)).collect();
            let coming_back = alike.iter().find(|(slot, claim)| match self.pod_on(slot, claim) {
                Some(pod) => pod.deleted.is_some_and(|due| self.now < due.saturating_add(STUCK_AFTER_SECONDS)),
                None => !claim.is_at_rest() || self.scratch.in_flight.contains_key(&claim.address),
            });
            if let Some((_, claim)) = coming_back.filter(|_| alike.len() >= most) {
                return Err(Reason::WaitingForPredecessor.because(format!(
                    "{workload} has all {most} addresses that its replicas and surge entitle it to; this pod waits for {} from {}, and the scheduler will try again",
                    claim.address,
                    claim.holder()
                )));
            }
        }
        Ok(())
    }

    /// Creates that the API server goes on to reject leave claims behind for the grace. No
    /// requester may tie up more than a set number that way, or more than half of a pool.
    pub(super) fn check_allowance(&self, picks: &[Pick]) -> Result<(), Refusal> {
        let Some(requester) = &self.request.requester else { return Ok(()) };
        let stored = self.index.pending_of(requester);
        let unstored = self
            .scratch
            .in_flight
            .iter()
            .filter(|(address, by)| by.as_ref() == Some(requester) && self.index.space().get(**address).is_none());
        let pending: Vec<Address> =
            stored.into_iter().flatten().chain(unstored.map(|(address, _)| address)).copied().collect();
        let refuse = |count: usize, place: String| {
            Err(Reason::TooManyPending.because(format!(
                "{requester} has {count} addresses{place} claimed for objects that were never stored, which is the limit; \
                 mend the rejected manifests and try again in {:?}, when those claims lapse",
                self.settings.grace
            )))
        };
        for pick in picks.iter().filter(|pick| pick.reused().is_none()) {
            if pending.len() >= self.settings.most_pending_per_requester {
                return refuse(pending.len(), String::new());
            }
            let (pool, family) = pick.cursor_key();
            let Some(source) = self.index.layout().sources_of(pool.as_ref()).find(|source| source.family == family)
            else {
                continue;
            };
            let allowance = usize::try_from(source.capacity / 2).unwrap_or(usize::MAX).max(LEAST_ALLOWANCE);
            let inside = || pending.iter().filter(|address| source.usable.contains(**address)).count();
            if pending.len() >= allowance && inside() >= allowance {
                return refuse(inside(), format!(" in {source}"));
            }
        }
        Ok(())
    }
}
