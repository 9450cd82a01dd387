//! Checks on a finished plan.

use std::collections::BTreeMap;

use cadastre_core::{Address, Claim, ClaimState, Reason, Refusal};

use super::{
    need::{Need, Pick},
    situation::{Attachment, Situation},
};
use crate::uses::Uses;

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

/// Refuses to renew pending claims beyond a namespace's share. A hold is never refused.
pub(super) fn check_renewals<U: Uses>(situation: &Situation<'_, U>, picks: &[(&Need, &Pick)]) -> Result<(), Refusal> {
    let Situation { index, request, .. } = situation;
    for (need, pick) in picks {
        let (Some(slot), Some(stored)) = (index.space().get(pick.address), pick.reused()) else { continue };
        let is_renewal = match &stored.claim.sharing {
            Some(_) => slot.holders().is_empty(),
            None => stored.claim.owner.as_ref() == Some(&request.owner),
        };
        if !is_renewal || situation.attachment(slot, &stored.claim) <= Attachment::Held {
            continue;
        }
        let Some(footprint) = need.source_of(pick.address).and_then(|source| situation.footprint(source)) else {
            continue;
        };
        let own = index.claims_of(&request.owner).filter(|(slot, claim)| {
            slot.state() != ClaimState::InUse && footprint.source.usable.contains(claim.address)
        });
        footprint.check_renewal(own.count())?;
    }
    Ok(())
}

/// Refuses holds without end beyond a namespace's share, judging those in one source together.
///
/// It must refuse whatever the recount would, or the request would write and give way until its deadline.
pub(super) fn check_promises<U: Uses>(situation: &Situation<'_, U>, picks: &[(&Need, &Pick)]) -> Result<(), Refusal> {
    let Situation { index, request, .. } = situation;
    let mut by_source = BTreeMap::new();
    for (need, pick) in picks.iter().filter(|(_, pick)| pick.is_new_promise(index, request)) {
        if let Some(source) = need.source_of(pick.address) {
            by_source.entry(source.id()).or_insert((source, Vec::new())).1.push(pick.address);
        }
    }
    for (source, addresses) in by_source.into_values() {
        let Some(mut footprint) = situation.footprint(source) else { continue };
        // An earlier try may have written the policy already, and must not count twice.
        for slot in addresses.iter().filter_map(|address| index.space().get(*address)) {
            let is_ours = |claim: &&Claim| claim.namespace() == request.owner.namespace();
            if let Some(claim) = slot.claim().filter(is_ours).filter(|_| slot.state() != ClaimState::Held) {
                footprint.leave_out(claim, slot.state());
            }
        }
        footprint.check_promises(index, addresses.len())?;
    }
    Ok(())
}
