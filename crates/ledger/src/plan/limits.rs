//! Checks on a finished plan.

use cadastre_core::{Address, Reason, Refusal};

use super::{
    need::{Need, Pick},
    situation::Situation,
};

/// However small the pool, one requester may have this many pending claims in it.
const LEAST_ALLOWANCE: usize = 16;

/// A bound on what may be taken. It is judged from the index, so several replicas together can overshoot it a little.
pub trait Limit<U> {
    /// `new` are the picks of addresses that have no claim yet, each with the need that it fills.
    fn check(&self, situation: &Situation<'_, U>, new: &[(&Need, &Pick)]) -> Result<(), Refusal>;
}

/// Creates that the API server goes on to reject leave claims behind for the grace. No requester may tie up more than
/// a set number that way, or more than half of a pool.
pub(super) struct PendingAllowance;

impl<U> Limit<U> for PendingAllowance {
    fn check(&self, situation: &Situation<'_, U>, new: &[(&Need, &Pick)]) -> Result<(), Refusal> {
        let Situation { index, local, settings, request, .. } = situation;
        let Some(requester) = &request.requester else { return Ok(()) };
        let in_flight = local.in_flight.iter().filter(|(_, by)| by.as_ref() == Some(requester));
        let unstored = in_flight.map(|(address, _)| address).filter(|address| index.space().get(**address).is_none());
        let pending: Vec<Address> = index.pending_of(requester).chain(unstored).copied().collect();
        let refuse = |count: usize, place: String| {
            Err(Reason::TooManyPending.because(format!(
                "{requester} has {count} addresses{place} claimed for objects that were never stored, which is the limit; \
                 mend the rejected manifests and try again in {:?}, when those claims lapse",
                settings.grace
            )))
        };
        for (_, pick) in new {
            if pending.len() >= settings.most_pending_per_requester {
                return refuse(pending.len(), String::new());
            }
            let mut sources = index.layout().sources_of(pick.pool_id());
            let Some(source) = sources.find(|source| source.family == pick.address.family()) else { continue };
            let allowance = usize::try_from(source.capacity / 2).unwrap_or(usize::MAX).max(LEAST_ALLOWANCE);
            let inside = || pending.iter().filter(|address| source.usable.contains(**address)).count();
            if pending.len() >= allowance && inside() >= allowance {
                return refuse(inside(), format!(" in {source}"));
            }
        }
        Ok(())
    }
}
