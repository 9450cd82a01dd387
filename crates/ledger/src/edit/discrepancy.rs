//! Where the ledger and the live objects disagree, and the two repairs that are always safe.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cadastre_core::{
    Address, Live, Origin, Refusal, Scale, Transition, UnixTime, Workload,
    retention::{Circumstances, Retention, retention},
};

use super::{
    held::{Released, release_version},
    retry::retrying,
};
use crate::{
    index::Index,
    ledger::Ledger,
    store::{Store, StoreError, Stored},
    upkeep::adoption,
    uses::{Uses, may_linger},
};

/// What the webhook is allowed, beyond the claim grace, to free a claim.
const LATENESS: UnixTime = 30;

/// The workloads that could be read, with `None` for one that is gone.
pub type Scales = BTreeMap<Workload, Option<Scale>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Discrepancy {
    /// No one has the address, and nothing keeps it.
    Leak(Arc<Stored>),
    /// This is a leak, unless the request that it was made for is yet to be stored.
    Young(Arc<Stored>),
    Unclaimed(Arc<Live>),
    /// The claim is for another than the object that has the address.
    Misclaimed(Arc<Live>, Arc<Stored>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    /// Only the webhook can mend it.
    NotTried,
    Released,
    Claimed,
    /// It is marked for the webhook to free.
    Marked,
}

impl Discrepancy {
    /// Wherever only the webhook can tell, this assumes what would keep the claim.
    pub fn of<U: Uses>(
        index: &Index<U>,
        address: Address,
        scales: &Scales,
        grace: Duration,
        now: UnixTime,
    ) -> Option<Self> {
        let slot = index.space().get(address)?;
        let Some(stored) = slot.stored() else { return slot.first_to_adopt(address).cloned().map(Self::Unclaimed) };
        let claim = &stored.claim;
        if let Some(holder) = slot.holders().first() {
            let is_wrong =
                slot.rightful_holder().is_none() && claim.origin != Origin::Reserved && holder.was_given(claim.address);
            return is_wrong.then(|| Self::Misclaimed(holder.clone(), stored.clone()));
        }
        let scale_of = |workload| scales.get(workload).cloned().unwrap_or(Some(Scale::default()));
        let circumstances = Circumstances {
            now: now - LATENESS,
            hold_for: index.pool_of(claim.address).and_then(|pool| pool.hold_for),
            scale: claim
                .placement
                .workload
                .as_deref()
                .and_then(scale_of)
                .or_else(|| claim.placement.top.as_deref().and_then(scale_of).map(|_| Scale::default())),
            group_is_running: true,
            ..index.timed_holds(claim)
        };
        let may_be_quarantined = may_linger(index, claim, claim.placement.host.as_deref()) && !claim.release_requested;
        if may_be_quarantined || retention(claim, &circumstances) != Retention::Free {
            return None;
        }
        let age = now - claim.updated.unwrap_or(stored.created) - LATENESS;
        let is_young = !claim.is_at_rest() && u64::try_from(age).ok().is_none_or(|age| age < grace.as_secs());
        Some(if is_young { Self::Young(stored.clone()) } else { Self::Leak(stored.clone()) })
    }

    /// This is safe even if the judgement was wrong, since it rests on live reads and on the version that was judged.
    pub async fn mend<U: Uses>(&self, ledger: &Ledger<U>, address: Address) -> Result<Repair, Refusal> {
        match self {
            Self::Leak(stored) => Ok(match retrying(|| release_version(ledger, stored)).await? {
                Released::Requested(_) => Repair::Marked,
                Released::Freed(_) | Released::NotClaimed => Repair::Released,
            }),
            Self::Unclaimed(seen) => {
                let live = ledger.store().read_owner(&seen.owner).await?.filter(|live| live.holds(address));
                let Some(claim) = live.map(|live| ledger.read(|index| adoption(index, address, &live))) else {
                    return Ok(Repair::Claimed);
                };
                match ledger.commit(None, &Transition::Adopt(claim.into())).await {
                    // If the claim has changed, a replica was quicker.
                    Ok(_) | Err(StoreError::Changed) => Ok(Repair::Claimed),
                    Err(error) => Err(error.into()),
                }
            }
            Self::Young(_) | Self::Misclaimed(..) => Ok(Repair::NotTried),
        }
    }
}
