//! Claims for the addresses that live objects have without one.

use std::time::Duration;

use cadastre_core::{
    Address, Claim, Evidence, Live, MOST_SHARERS, Placement, Policy, Share, Sharing, Tenure, Transition,
};
use futures::{StreamExt, stream};

use crate::{
    index::{Index, Slot},
    ledger::Ledger,
    queue::CONCURRENCY,
    store::StoreError,
    tenancy::{is_within_quota, may_take_up},
    uses::Uses,
};

const RETRY: Duration = Duration::from_secs(1);

/// The claim that records an address which `live` has.
pub fn adoption<U: Uses>(index: &Index<U>, address: Address, live: &Live) -> Claim {
    let pool = index.layout().pool_around(address, Some(live));
    let ruling_pool = pool.filter(|pool| !index.is_bystander(pool, live, None));
    let earlier = live.addresses.iter().take_while(|other| **other != address);
    let claim = Claim {
        pool: pool.map(|pool| pool.id.name.as_str().into()),
        policy: index.layout().policy_for(live.kind(), ruling_pool.map(AsRef::as_ref), live.policy),
        owner_uid: Some(live.uid.clone()),
        tenure: Tenure::Confirmed,
        placement: live.placement.clone(),
        sharing: sharing(index, address, live).map(Into::into),
        position: u8::try_from(earlier.filter(|other| other.family() == address.family()).count()).unwrap_or(u8::MAX),
        ..Claim::new(address, Some(live.owner.clone()), U::of(live.kind()).origin_of_unclaimed(index, live))
    };
    // Its chain of owners has not been read, so it has no controller on record.
    let claim = Claim { placement: Placement { controller: None, ..claim.placement }, ..claim };
    if live.evidence(address).is_none() {
        return claim;
    }
    // No admission has judged this address, so it is held afterwards only for an owner that is seen to run on it, that another
    // IPAM would have kept it for, and whose namespace is within its quota and share. As a foreign claim it is safe beside a replica that does not watch
    // such owners.
    let wanted = claim.policy;
    let found = Claim { tenure: Tenure::Foreign, policy: Policy::OnDelete, sharing: None, ..claim };
    let is_earned = ruling_pool.is_some()
        && live.is_foreign()
        && live.evidence(address) == Some(Evidence::Status)
        && is_within_quota(index, &found)
        && may_take_up(index, &found, wanted);
    Claim { policy: if is_earned { wanted } else { Policy::OnDelete }, ..found }
}

/// It lists at once all who share with `live`, or the claim could be freed with `live` while they have the address.
fn sharing<U>(index: &Index<U>, address: Address, live: &Live) -> Option<Sharing> {
    let key = live.sharing_key()?;
    let holders = index.space().get(address).into_iter().flat_map(Slot::holders).map(AsRef::as_ref);
    let others =
        holders.filter(|other: &&Live| other.owner != live.owner && other.shares_under(key, live.owner.namespace()));
    let shares = [live].into_iter().chain(others).take(MOST_SHARERS).map(Share::at_rest).collect();
    Some(Sharing { key: key.into(), shares })
}

/// Rebuilds the ledger: gives a claim to every live address that has none. It never replaces a claim.
///
/// Call it once everything is listed, and before serving. It returns when the store has answered for every address.
/// One that the store refuses is logged and left, so that an odd object cannot keep a replica from serving; the index
/// still guards that address.
pub async fn adopt_all<U: Uses>(ledger: &Ledger<U>) {
    let mut missing: Vec<Address> = ledger.read(|index| {
        index.space().iter().filter(|(_, slot)| slot.claim().is_none()).map(|(address, _)| address).collect()
    });
    loop {
        let uncertain = stream::iter(missing).map(|address| async move {
            let claim = ledger.read(|index| {
                let holder =
                    index.space().get(address).filter(|slot| slot.claim().is_none())?.first_to_adopt(address)?;
                Some(adoption(index, address, holder))
            })?;
            let error = ledger.commit(None, &Transition::Adopt(claim.into())).await.err()?;
            if error != StoreError::Changed {
                tracing::warn!(%address, %error, "cannot adopt an address");
            }
            matches!(error, StoreError::Uncertain(_)).then_some(address)
        });
        missing = uncertain.buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await.into_iter().flatten().collect();
        if missing.is_empty() {
            return;
        }
        tokio::time::sleep(RETRY).await;
    }
}
