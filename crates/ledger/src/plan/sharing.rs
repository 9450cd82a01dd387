//! Whether a request may have an address together with others.
//!
//! The answer holds for one version of the claim, and the request's write carries that version. So of two requests that
//! want one port, the later one's write fails, and its next plan sees the earlier.

use cadastre_core::{Claim, MOST_SHARERS, Owner, Ports, RangeSet, Reason, Refusal, Request, Share, Terms};

use super::{
    demand::Demand,
    need::Need,
    situation::{Attachment, Attempt, Situation},
};
use crate::{
    index::{Circle, Index, Slot, Standing},
    settings::Safeguard,
    store::{Revision, Stored},
    uses::Uses,
};

/// A key has one address for each family, unless its owners asked for several by number. A request looks at this many.
const MOST_CANDIDATES: usize = 64;

pub(super) fn candidates<'a, U>(
    index: &'a Index<U>,
    request: &Request,
) -> impl Iterator<Item = (&'a Slot, &'a Claim)> + use<'a, U> {
    let circle = request.sharing.as_ref().map(|terms| Circle::sharers(&terms.key, request.owner.namespace()));
    circle.map(|circle| index.members(&circle, Standing::ANY)).into_iter().flatten().take(MOST_CANDIDATES)
}

/// The address that others with the request's key have, or have been given, or that is held for that key.
pub(super) fn to_join<'a, U: Uses>(
    situation: &Situation<'a, U>,
    demand: &dyn Demand<U>,
    need: &Need<'a>,
    spoken_for: &RangeSet,
) -> Result<Option<&'a Slot>, Refusal> {
    let Attempt { token, lost, .. } = situation.attempt;
    let has_given_up =
        |claim: &Claim, share: &Share| lost.overlaps(claim.address) && share.handout.token() == Some(token);
    let mut suitable: Vec<_> = candidates(situation.index, situation.request)
        .filter(|(_, claim)| need.suits(claim.address) && need.source_of(claim.address).is_some())
        .filter(|(_, claim)| !spoken_for.overlaps(claim.address))
        .filter(|(_, claim)| claim.shares().iter().all(|share| !has_given_up(claim, share)))
        // Until the watch has delivered a claim, its writer cannot know whether it must give way.
        .filter(|(slot, _)| slot.counted_since.is_none_or(|place| place <= situation.index.claims_revision()))
        .collect();
    suitable
        .sort_by_key(|(slot, claim)| (slot.holders().is_empty(), claim.position, slot.counted_since, claim.address));
    let mut first_refusal = None;
    for (slot, _) in suitable {
        // A later claim that no one has yet is about to give way to the earlier one.
        if first_refusal.is_some() && slot.holders().is_empty() {
            break;
        }
        match may_join(situation, demand, slot) {
            Ok(true) => return Ok(Some(slot)),
            Ok(false) => {}
            Err(refusal) => drop(first_refusal.get_or_insert(refusal)),
        }
    }
    first_refusal.map_or(Ok(None), Err)
}

/// Whether the request can be added to the claim's sharers. If it is false, the usual rules for one owner apply.
pub(super) fn may_join<U: Uses>(
    situation: &Situation<'_, U>,
    demand: &dyn Demand<U>,
    slot: &Slot,
) -> Result<bool, Refusal> {
    let Request { owner, sharing: terms, .. } = situation.request;
    let Some((claim, sharing)) = slot.claim().and_then(|claim| Some((claim, claim.sharing.as_ref()?))) else {
        return Ok(false);
    };
    let address = claim.address;
    if claim.namespace() != owner.namespace() || claim.kind() != Some(owner.its_use()) {
        return Ok(false);
    }
    let Some(terms) = terms.as_ref().filter(|terms| terms.key == sharing.key) else {
        return match claim.owners().find(|other| *other != owner).filter(|_| claim.is_for(owner)) {
            Some(other) => Err(Reason::CannotShare.because(format!(
                "{owner} shares {address} with {other} under the key {:?}; keep that key, or ask for another address by number",
                sharing.key
            ))),
            None => Ok(false),
        };
    };
    if slot.holders().iter().any(|holder| !claim.is_for(&holder.owner)) {
        return Ok(false);
    }
    let is_held = || situation.attachment(slot, claim) <= Attachment::Held;
    if slot.holders().is_empty() && (situation.has_expired(claim) || (sharing.shares.is_empty() && !is_held())) {
        return Ok(false);
    }
    situation.check_renewal(slot)?;
    if sharing.others(owner).count() >= MOST_SHARERS {
        return Err(Reason::CannotShare
            .because(format!("{MOST_SHARERS} owners share {address}, which is the most; use another sharing key")));
    }
    let recorded = sharing.others(owner).filter(|_| situation.settings.keeps(Safeguard::SharedPorts));
    recorded.into_iter().try_for_each(|share| check_ports(slot, terms, &share.owner, &share.ports))?;
    let mut running = slot.holders().iter().filter(|holder| holder.owner != *owner);
    running.try_for_each(|holder| check_ports(slot, terms, &holder.owner, &holder.ports()))?;
    demand.check_sharing(situation, slot).map(|()| true)
}

fn check_ports(slot: &Slot, terms: &Terms, other: &Owner, ports: &Ports) -> Result<(), Refusal> {
    let Some((port, claim)) = terms.ports.clash_with(ports).zip(slot.claim()) else { return Ok(()) };
    let (address, key) = (claim.address, &terms.key);
    let is_stored = slot.holder(other).is_some_and(|live| terms.ports.clash_with(&live.ports()).is_some());
    Err(Reason::CannotShare.because(if is_stored {
        format!("{other} has port {port} on {address}, which the key {key:?} shares; choose another port, or another sharing key")
    } else {
        format!(
            "a request for {other} may take port {port} on {address}, which the key {key:?} shares; choose another port or \
             sharing key, or try again after the claim grace, if that request was rejected"
        )
    }))
}

/// Whether the request's key, or its owner, got another address just before `ours`. The watch must have delivered our
/// write.
///
/// Two first requests each find no claim to use. The store orders their writes, so the later one sees the earlier here,
/// and uses that instead. Nothing unsafe follows if it does not: the two then have an address each.
pub(crate) fn comes_second<U>(index: &Index<U>, request: &Request, ours: &Stored, seen_before: Revision) -> bool {
    candidates(index, request).chain(index.claims_of(&request.owner)).any(|(slot, claim)| {
        claim.address.family() == ours.claim.address.family()
            && claim.pool == ours.claim.pool
            && claim.handout != ours.claim.handout
            && match slot.counted_since {
                Some(place) => seen_before < place && place < ours.revision,
                // A read showed it before the watch did, so it may be the earlier.
                None => slot.stored().is_some_and(|stored| stored.revision > seen_before),
            }
    })
}
