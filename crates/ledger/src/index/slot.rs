//! All that is known about one address.

use std::{sync::Arc, time::Duration};

use cadastre_core::{Address, Claim, ClaimState, Live, Owner, Request, Share};
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::store::{Revision, Stored};

#[derive(Clone, Debug)]
pub struct Slot {
    pub(super) stored: Option<Arc<Stored>>,
    pub(super) holders: SmallVec<[Arc<Live>; 1]>,
    /// When this process first saw this version of the claim, or that there is none.
    pub(super) since: Instant,
    /// How long each of the claim's shares had stood unchanged by then.
    pub(super) share_ages: Box<[Duration]>,
    /// The write by which the claim came to count for its namespace and source, if this process saw that very write.
    pub(crate) counted_since: Option<Revision>,
}

impl Default for Slot {
    fn default() -> Self {
        Self {
            stored: None,
            holders: SmallVec::new(),
            since: Instant::now(),
            share_ages: Box::default(),
            counted_since: None,
        }
    }
}

impl Slot {
    pub fn stored(&self) -> Option<&Arc<Stored>> {
        self.stored.as_ref()
    }

    pub fn claim(&self) -> Option<&Claim> {
        self.stored.as_ref().map(|stored| &stored.claim)
    }

    /// The live objects that have the address. More than one is a duplicate, unless they share it.
    pub fn holders(&self) -> &[Arc<Live>] {
        &self.holders
    }

    pub fn holder(&self, owner: &Owner) -> Option<&Arc<Live>> {
        self.holders.iter().find(|holder| holder.owner == *owner)
    }

    /// The claim's owner, or else one who shares with it, if it is live and has the address.
    pub fn rightful_holder(&self) -> Option<&Arc<Live>> {
        self.claim()?.owners().find_map(|owner| self.holder(owner))
    }

    /// Whether one whom the claim lists has the address. A predecessor of the request's own name, which a lagging watch
    /// still shows, does not count.
    pub(crate) fn is_in_use_for(&self, request: &Request) -> bool {
        let mut holders = self.claim().into_iter().flat_map(Claim::owners).filter_map(|owner| self.holder(owner));
        holders.any(|holder| holder.owner != request.owner || request.uid.as_ref() == Some(&holder.uid))
    }

    /// Whom a new claim is for. One that we gave the address goes before one that merely has it.
    pub(crate) fn first_to_adopt(&self, address: Address) -> Option<&Arc<Live>> {
        let mut given = self.holders.iter().filter(|holder| holder.was_given(address));
        given.clone().find(|holder| !holder.tokens.is_empty()).or(given.next()).or(self.holders.first())
    }

    /// An address that a live object has without a claim is in use too.
    pub fn state(&self) -> ClaimState {
        self.claim().filter(|_| self.rightful_holder().is_none()).map_or(ClaimState::InUse, Claim::idle_state)
    }

    /// Who has it and how, worded to follow "is".
    pub fn describe(&self) -> String {
        match (self.holders.first(), self.claim()) {
            (Some(holder), _) => format!("in use by {}", holder.owner),
            (None, Some(claim)) => format!("{} for {}", claim.idle_state(), claim.holder()),
            (None, None) => "free".into(),
        }
    }

    /// Only a claim at rest may pass to another owner, and a live read must still show the old one gone.
    pub fn may_change_owner(&self) -> bool {
        self.holders.is_empty() && self.claim().is_some_and(|claim| claim.is_at_rest() && claim.shares().is_empty())
    }

    pub(crate) fn age(&self) -> Duration {
        self.since.elapsed()
    }

    /// How much older than this version of the claim one of its shares is known to be.
    pub(crate) fn head_start(&self, share: &Share) -> Duration {
        let mut known = self.claim().into_iter().flat_map(Claim::shares).zip(&self.share_ages);
        known.find(|(known, _)| *known == share).map_or(Duration::ZERO, |(_, age)| *age)
    }

    /// A share keeps its age while others come and go, or they could keep a rejected request's share for ever. That is
    /// sound only if no version was missed, since the share may have changed and changed back.
    pub(super) fn set_stored(&mut self, new: Option<&Arc<Stored>>, follows_directly: bool) {
        let same = self.stored.as_ref().filter(|old| follows_directly && new.is_some_and(|new| new.uid == old.uid));
        let has_stood = |share: &Share| same.is_some_and(|old| old.claim.shares().contains(share));
        let age = |share| if has_stood(share) { self.age() + self.head_start(share) } else { Duration::ZERO };
        self.share_ages = new.into_iter().flat_map(|new| new.claim.shares()).map(age).collect();
        (self.stored, self.since) = (new.cloned(), Instant::now());
    }

    pub(super) fn set_holder(&mut self, owner: &Owner, live: Option<&Arc<Live>>) {
        self.holders.retain(|holder| holder.owner != *owner);
        self.holders.extend(live.cloned());
    }
}
