//! Storing a reservation or an imported claim.

use std::sync::Arc;

use cadastre_core::{Claim, Origin, Reason, Refusal, Transition};

use super::retry::{Failure, retrying};
use crate::{
    assign::Mode,
    index::Index,
    ledger::Ledger,
    plan::taken,
    store::{Revision, StoreError, Stored},
    uses::Uses,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placed {
    Created(Claim),
    Changed(Claim),
    Unchanged(Claim),
}

/// What placing `claim` would do, as far as the index knows.
pub fn check_placing<U: Uses>(index: &Index<U>, claim: &Claim) -> Result<Placed, Refusal> {
    let refiled = index.layout().refiled(claim);
    let claim = refiled.as_ref().unwrap_or(claim);
    let (address, holder) = (claim.address, claim.holder());
    if let Some(kind) = claim.kind().filter(|kind| kind.takes_blocks() != address.is_block()) {
        let (kind, takes_blocks) = (kind.owner_kind(), kind.takes_blocks());
        let holds = if takes_blocks { "a block, such as 10.244.3.0/24" } else { "one address, not a block" };
        return Err(Reason::Invalid.because(format!("{address} cannot be for {holder}: a {kind} holds {holds}")));
    }
    if let Some((slot, old)) = index.space().get(address).and_then(|slot| Some((slot, slot.claim()?))) {
        if !has_same_holder(old, claim) {
            return Err(taken(address, address, slot));
        }
        // An earlier run may have been stopped between its write and its check. An address in use is its owner's anyway.
        let mut overlapping = index.space().overlapping(address).filter(|_| slot.rightful_holder().is_none());
        if let Some((other, slot)) = overlapping.find(|(other, slot)| *other != address && slot.claim().is_some()) {
            return Err(taken(address, other, slot));
        }
        // A replica may have found the owner on it as soon as its pool was imported, and knows less than the import.
        if old.is_found() && claim.origin == Origin::Imported && old.owner == claim.owner {
            return Ok(Placed::Changed(Claim { pool: old.pool.clone(), ..claim.clone() }));
        }
        let is_as_asked = old.origin == Origin::Reserved
            && !old.release_requested
            && (claim.note.is_none() || claim.note == old.note);
        return Ok(if claim.origin == Origin::Reserved && !is_as_asked {
            Placed::Changed(Transition::Place(claim.clone().into()).applied_to(old))
        } else {
            Placed::Unchanged(old.clone())
        });
    }
    if let Some((other, slot)) = index.rival(address, claim.owner.as_ref()) {
        return Err(taken(address, other, slot));
    }
    // What its owner has already is recorded, wherever it lies.
    let obstacle =
        |kind| index.layout().foreign_territory(kind, address).or_else(|| index.uses.occupant(address.range()));
    if let Some(other) = claim.kind().filter(|_| index.space().get(address).is_none()).and_then(obstacle) {
        return Err(Reason::OutOfRange
            .because(format!("{address} cannot be for {holder}: it overlaps {other}; choose another")));
    }
    let around =
        index.layout().pool_around(address, None).filter(|pool| claim.kind().is_none_or(|kind| kind == pool.id.kind));
    Ok(Placed::Created(Claim {
        pool: claim.pool.clone().or(around.map(|pool| pool.id.name.as_str().into())),
        ..claim.clone()
    }))
}

/// An address that was imported for a workload or group may have passed to one of its members since.
fn has_same_holder(old: &Claim, new: &Claim) -> bool {
    let (was, is) = (&old.placement, &new.placement);
    (old.owner == new.owner && old.holder() == new.holder())
        || (is.interchangeable_workload().is_some() && was.workload == is.workload)
        || (is.group.is_some() && was.group == is.group)
}

/// Stores a reservation or an imported claim, whole or not at all. The claims' watch must be followed meanwhile.
///
/// A new claim passes the watch barrier like any other. If it turns out to overlap, or that cannot be told, it is
/// deleted again. Only if that fails too does a refusal leave something behind, and then it says so.
pub async fn place<U: Uses>(ledger: &Ledger<U>, claim: &Claim, mode: Mode) -> Result<Placed, Refusal> {
    retrying(|| async {
        let address = claim.address;
        let (placed, old, seen_before) =
            ledger.read(|index| (check_placing(index, claim), index.stored(address).cloned(), index.claims_revision()));
        let placed = placed?;
        let (Placed::Created(new) | Placed::Changed(new), Mode::Write) = (&placed, mode) else { return Ok(placed) };
        let replaces = old.is_some() && new.origin == Origin::Imported;
        let transition = if replaces { Transition::Adopt } else { Transition::Place }(new.clone().into());
        let stored = match ledger.commit(old.as_ref(), &transition).await {
            Ok(stored) => stored,
            Err(error @ StoreError::Refused(_)) => return Err(error.into()),
            Err(error) => match ledger.refresh(address).await {
                // Only the reply was lost.
                Ok(Some(stored))
                    if error != StoreError::Changed
                        && Claim { updated: new.updated, ..stored.claim.clone() } == *new =>
                {
                    stored
                }
                _ if error == StoreError::Changed => return Err(error.into()),
                _ => return Err(may_remain(new, &error.to_string())),
            },
        };
        if old.is_none() {
            confirm_or_undo(ledger, &stored, seen_before).await?;
        }
        Ok(placed)
    })
    .await
}

async fn confirm_or_undo<U: Uses>(
    ledger: &Ledger<U>,
    stored: &Arc<Stored>,
    seen_before: Revision,
) -> Result<(), Failure> {
    let failure = match ledger.stands_alone(stored, seen_before).await {
        Ok(true) => return Ok(()),
        // An overlapping block was claimed just before ours. The next try names it.
        Ok(false) => Failure::Store(StoreError::Changed),
        Err(refusal) => refusal.into(),
    };
    // An owner that has the address occupies it in any case, and must not be left without its claim.
    if ledger.read(|index| index.space().get(stored.claim.address).is_some_and(|slot| slot.rightful_holder().is_some()))
    {
        return Ok(());
    }
    match ledger.commit(Some(stored), &Transition::Release).await {
        Ok(_) => Err(failure),
        Err(error) => {
            let why = format!("it could be neither confirmed nor undone, and may yet go within a minute: {error}");
            Err(may_remain(&stored.claim, &why))
        }
    }
}

fn may_remain(claim: &Claim, why: &str) -> Failure {
    let message =
        format!("the claim on {} may have been written, but {why}; run the command again to check it", claim.address);
    Reason::Unavailable.because(message).into()
}
