//! What a request must learn before it is planned, where the index cannot be relied on for it.

use std::time::Duration;

use cadastre_core::{Address, Owner, Reason, Refusal, Request};
use tokio::time::timeout;

use crate::{
    index::Index,
    ledger::Ledger,
    store::{Store, StoreError},
    uses::{Landing, Uses},
};

/// How long the rest of a create takes, once we have answered it.
const TIME_TO_LAND: Duration = Duration::from_millis(500);

/// How long a request waits for the watch to show that someone has left its address.
const TIME_TO_SEE_A_DEPARTURE: Duration = Duration::from_secs(2);
/// As many addresses as one object can ask for.
const MOST_OCCUPANTS_READ: usize = 8;

/// Adds the labels of the request's namespace.
pub async fn add_namespace_labels<U: Uses>(ledger: &Ledger<U>, request: &mut Request) -> Result<(), StoreError> {
    let Some(namespace) = request.owner.namespace() else { return Ok(()) };
    request.namespace_labels = match ledger.read(|index| index.namespaces.get(namespace).cloned().flatten()) {
        Some(labels) => labels,
        None => ledger.store().read_namespace(namespace).await?.unwrap_or_default(),
    };
    Ok(())
}

/// The API server may check an object's address before its name. Giving a second create the first one's address would
/// then turn the 409 that clients rely on into a 422.
pub async fn refuse_if_it_exists<U: Uses>(ledger: &Ledger<U>, request: &Request) -> Result<(), Refusal> {
    let owner = &request.owner;
    if request.uid.is_some() || ledger.store().read_owner(owner).await?.is_none() {
        return Ok(());
    }
    Err(Reason::AlreadyExists.because(format!("{}s {:?} already exists", owner.kind(), owner.name())))
}

/// Lets the index see what this request could collide with, where that is known to be close.
pub(super) async fn catch_up<U: Uses>(ledger: &Ledger<U>, request: &Request) {
    let Request { owner, uid, .. } = request;
    let wait = match (U::of(request.kind).landing(), uid) {
        // Once the watch has shown this object, it has shown the earlier deletions of its siblings.
        (Landing::OnOneObject, Some(_)) => TIME_TO_LAND,
        // A twin create that is about to be stored should end in 409 for this one.
        (Landing::UntilDeadline, None) => ledger.read(|index| {
            let claims = index.claims_of(owner);
            let unanswered = claims.filter(|(_, claim)| !claim.is_at_rest() && index.departure(claim).is_none());
            unanswered.map(|(slot, _)| TIME_TO_LAND.saturating_sub(slot.age())).max().unwrap_or_default()
        }),
        _ => Duration::ZERO,
    };
    if !wait.is_zero() {
        let is_this_one = |shown: &str| uid.as_deref().is_none_or(|uid| uid == shown);
        timeout(wait, ledger.until(|index| index.live(owner).is_some_and(|live| is_this_one(&live.uid)))).await.ok();
    }
}

/// The other objects that the index shows on addresses that are reserved or held for `owner`.
fn occupants<U>(index: &Index<U>, owner: &Owner) -> Vec<(Address, Owner)> {
    let claims = index.claims_of(owner).map(|(_, claim)| claim);
    let kept = claims.filter(|claim| claim.is_granted() || (claim.tenure.was_used() && index.is_kept(claim)));
    let occupied = kept.filter_map(|claim| {
        let (address, slot) = index.rival(claim.address, Some(owner))?;
        let others = slot.holders().iter().filter(|holder| !claim.is_for(&holder.owner));
        Some(others.map(move |occupant| (address, occupant.owner.clone())))
    });
    occupied.flatten().take(MOST_OCCUPANTS_READ).collect()
}

/// A plan passes over the owner's own address if another object has it, and the owner then keeps a different one for life. So
/// that must not rest on a watch that has yet to show the other's deletion, as just after a transfer.
pub(super) async fn see_departures<U: Uses>(ledger: &Ledger<U>, request: &Request) -> Result<(), Refusal> {
    let owner = &request.owner;
    for occupied in ledger.read(|index| occupants(index, owner)) {
        let (address, occupant) = &occupied;
        if ledger.store().read_owner(occupant).await?.is_some_and(|live| live.holds(*address)) {
            continue;
        }
        let is_seen = ledger.until(|index| !occupants(index, owner).contains(&occupied));
        if timeout(TIME_TO_SEE_A_DEPARTURE, is_seen).await.is_err() {
            return Err(Reason::Unavailable.because(format!(
                "{address} is kept for {owner}, and this replica's watch has yet to show that its last holder is gone; try again"
            )));
        }
    }
    Ok(())
}
