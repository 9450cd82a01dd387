//! One use of an address: a claim, or a live object that has the address without one.

mod rows;

use std::sync::Arc;

use cadastre_api::{IPAllocation, keys};
use cadastre_core::retention::{Circumstances, Retention, expiry, retention};
use cadastre_core::{Address, Claim, ClaimState, Live, Origin, Policy, PoolId, PoolKind, Tenure, UnixTime};
use cadastre_ledger::Slot;
use cadastre_ledger::Stored;
use cadastre_ledger::upkeep::adoption;
use cadastre_uses::Index;
use serde_json::{Value, json};

use crate::{
    exposure::Exposure,
    output::{self, Line, Tone},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub claim: Claim,
    pub state: ClaimState,
    pub pool: Option<PoolId>,
    /// When it came to be in this state for this owner. `None` if there is no claim, and `claim` only describes the holder.
    pub claimed: Option<UnixTime>,
    /// When `holdFor` or `maxHold` ends its hold, at the latest.
    pub expires: Option<UnixTime>,
    /// How its owner has the address, if that is an external one.
    pub exposure: Option<Exposure>,
    /// It is an external address that no load-balancer pool gives, so it is not meant to have a claim.
    pub is_unmanaged: bool,
}

impl Entry {
    /// What the ledger knows, in numerical order. A shared claim is one entry, and [`Self::rows`] shows more.
    pub fn all(index: &Index) -> impl Iterator<Item = Self> {
        index.space().iter().flat_map(|(address, slot)| Self::at(index, address, slot))
    }

    pub fn at<'a>(index: &'a Index, address: Address, slot: &'a Slot) -> impl Iterator<Item = Self> + 'a {
        let pool = index.pool_of(address);
        let entry = move |claim: Claim, state, claimed| {
            let expires = (state == ClaimState::Held).then(|| end_of_hold(index, &claim)).flatten();
            let exposure = claim.owner.as_ref().and_then(|owner| Exposure::of(slot.holder(owner)?, address));
            Self {
                claim,
                state,
                claimed,
                expires,
                exposure,
                is_unmanaged: false,
                pool: pool.map(|pool| pool.id.clone()),
            }
        };
        let claimed = slot.stored().map(|stored| entry(stored.claim.clone(), slot.state(), Some(since(slot, stored))));
        let is_unclaimed = |live: &&Arc<Live>| slot.claim().is_none_or(|claim| !claim.is_for(&live.owner));
        let unclaimed = slot.holders().iter().filter(is_unclaimed);
        claimed
            .into_iter()
            .chain(unclaimed.map(move |live| entry(adoption(index, address, live), ClaimState::InUse, None)))
    }

    /// Whether it is in this pool, or with `None` in the default Service range.
    pub fn is_in(&self, index: &Index, pool: Option<&PoolId>) -> bool {
        let is_in_a_service_cidr = || index.uses.services.unmanaged().any(|cidr| cidr.overlaps(self.claim.address));
        let is_for_services = self.claim.kind().is_none_or(PoolKind::has_default_range);
        self.pool.as_ref() == pool && (pool.is_some() || (is_for_services && is_in_a_service_cidr()))
    }

    /// The node that has the block, or that the pod runs or last ran on.
    pub fn node(&self) -> Option<&str> {
        let owner = self.claim.owner.as_ref().filter(|owner| owner.namespace().is_none());
        owner.map(cadastre_core::Owner::name).or(self.claim.placement.host.as_deref())
    }

    /// Whom it is for, in one word.
    pub fn holder(&self) -> Option<String> {
        self.claim.holder_in_one_word()
    }

    /// A reservation has none: it stays until it is released.
    pub fn policy(&self) -> Option<String> {
        (self.claim.origin != Origin::Reserved && !self.is_unmanaged).then(|| self.claim.policy.to_string())
    }

    pub fn styled_state(&self) -> Line {
        let tone = match self.state {
            ClaimState::InUse => Tone::Good,
            ClaimState::Pending => Tone::Warning,
            ClaimState::Held | ClaimState::Reserved => Tone::Accent,
        };
        Line::styled(tone, self.state)
    }

    /// The IPAllocation, with a status that the API server does not store.
    pub fn to_json(&self) -> Value {
        let mut object =
            claim_json(&Claim { pool: self.pool.as_ref().map(|id| id.name.as_str().into()), ..self.claim.clone() });
        if let Some(claimed) = self.claimed {
            object["metadata"]["creationTimestamp"] = output::timestamp(claimed).into();
        }
        object["status"] = json!({"state": self.state.as_str(), "claimed": self.claimed.is_some()});
        if let Some(expires) = self.expires {
            object["status"]["expiresAt"] = output::timestamp(expires).into();
        }
        if let Some(exposure) = &self.exposure {
            object["status"]["external"] = exposure.to_json();
        }
        object
    }
}

/// A claim outlives its owners, and is also written when nothing changes for them, as when a pool is made around it.
fn since(slot: &Slot, Stored { claim, created, .. }: &Stored) -> UnixTime {
    match (slot.rightful_holder(), claim.origin) {
        // The owner may be older than its address, as a node is that had to wait for a block.
        (Some(owner), Origin::Assigned | Origin::OtherAllocator) => owner.created.max(*created),
        (Some(owner), Origin::Adopted | Origin::Imported | Origin::Reserved) => owner.created,
        (None, _) => claim.tenure.held_since().filter(|_| claim.is_at_rest()).or(claim.updated).unwrap_or(*created),
    }
}

fn end_of_hold(index: &Index, claim: &Claim) -> Option<UnixTime> {
    // As of the hold's start, so that one which is overdue still shows its end.
    let since = claim.tenure.held_since().or(claim.updated)?;
    let circumstances = Circumstances { now: since, ..index.timed_holds(claim) };
    match retention(claim, &circumstances) {
        Retention::Until(end) if claim.policy != Policy::WithWorkload && claim.tenure != Tenure::Confirmed => Some(end),
        _ => expiry(claim, &circumstances),
    }
}

pub fn claim_json(claim: &Claim) -> Value {
    json!(IPAllocation::from(claim))
}

/// The claims of these entries as `-o name` prints them, each once.
pub fn claim_references<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<String> {
    let claimed = entries.into_iter().filter(|entry| entry.claimed.is_some());
    crate::manifest::distinct(claimed.map(|entry| claim_reference(entry.claim.address)))
}

/// A claim as `kubectl get -o name` writes it.
pub fn claim_reference(address: Address) -> String {
    format!("ipallocation.{}/{}", keys::GROUP, address.object_name())
}
