//! What a request must learn before it is planned, where the index cannot be relied on for it.

use std::time::Duration;

use cadastre_core::{Reason, Refusal, Request};
use tokio::time::timeout;

use crate::{
    ledger::Ledger,
    store::{Store, StoreError},
    uses::{Landing, Uses},
};

/// How long the rest of a create takes, once we have answered it.
const TIME_TO_LAND: Duration = Duration::from_millis(500);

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
        let is_this_one = |shown: &String| uid.as_ref().is_none_or(|uid| uid == shown);
        timeout(wait, ledger.until(|index| index.live(owner).is_some_and(|live| is_this_one(&live.uid)))).await.ok();
    }
}
