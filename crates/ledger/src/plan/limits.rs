//! Checks on a finished plan.

use cadastre_core::{Address, Claim, ClaimState, Reason, Refusal};

use super::{
    need::{Need, Pick},
    situation::{Attachment, Situation},
};
use crate::{index::Slot, settings::Safeguard, uses::Uses};

/// However small the pool, one requester may have this many pending claims in it.
const LEAST_ALLOWANCE: usize = 16;

/// A bound on what may be taken. It is judged from the index, so several replicas together can overshoot it a little.
pub trait Limit<U> {
    /// `new` are the picks of addresses that have no claim yet, each with the need that it fills.
    fn check(&self, situation: &Situation<'_, U>, new: &[(&Need, &Pick)]) -> Result<(), Refusal>;
}

/// Creates that the API server goes on to reject leave claims behind for the grace. No requester may tie up more than
/// a set number that way in one namespace, or more than half of a pool.
pub(super) struct PendingAllowance;

impl<U> Limit<U> for PendingAllowance {
    fn check(&self, situation: &Situation<'_, U>, new: &[(&Need, &Pick)]) -> Result<(), Refusal> {
        let Situation { index, local, settings, request, .. } = situation;
        let Some(requester) = &request.requester else { return Ok(()) };
        let namespace = request.owner.namespace();
        let in_flight = local.in_flight.iter();
        let in_flight = in_flight
            .filter(|(_, by)| by.requester.as_ref() == Some(requester) && by.namespace.as_deref() == namespace);
        let unstored = in_flight.map(|(address, _)| address).filter(|address| index.space().get(**address).is_none());
        let pending: Vec<Address> = index.pending_of(requester, namespace).chain(unstored).copied().collect();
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

/// The rest of a namespace's share: what it may renew, and what it may ask to keep for ever. A hold is never refused.
pub(super) fn check_share<'p, U: Uses>(
    situation: &Situation<'_, U>,
    picks: impl Iterator<Item = (&'p Need<'p>, &'p Pick)>,
) -> Result<(), Refusal> {
    let Situation { index, request, settings, .. } = situation;
    for (need, pick) in picks.filter(|_| settings.keeps(Safeguard::FairShare)) {
        let old = pick.reused().and_then(|stored| Some((index.space().get(pick.address)?, &stored.claim)));
        let is_kept = old.is_some_and(|(slot, claim)| situation.attachment(slot, claim) <= Attachment::Held);
        let is_promise = pick.is_promise(index.layout(), request);
        let source = need.source_of(pick.address).filter(|_| !is_kept && (old.is_some() || is_promise));
        let Some(mut footprint) = source.and_then(|source| situation.footprint(source)) else { continue };
        let is_renewal = |(slot, claim): (&Slot, &Claim)| match &claim.sharing {
            Some(_) => slot.holders().is_empty(),
            None => claim.owner.as_ref() == Some(&request.owner),
        };
        if old.is_some_and(is_renewal) {
            let own = index.claims_of(&request.owner).filter(|(slot, claim)| {
                slot.state() != ClaimState::InUse && footprint.source.usable.contains(claim.address)
            });
            footprint.check_renewal(own.count())?;
        }
        match old.filter(|(_, claim)| footprint.is_promise(claim)) {
            _ if !is_promise => {}
            None => footprint.check_promise()?,
            // A pending claim keeps the policy that a refused request wrote, so that policy proves nothing.
            Some((slot, claim)) if slot.state() == ClaimState::Pending => {
                footprint.leave_out(claim, ClaimState::Pending);
                footprint.check_promise()?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}
