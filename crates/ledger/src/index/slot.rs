//! All that is known about one address.

use std::{sync::Arc, time::Duration};

use cadastre_core::{Claim, ClaimState, Live};
use tokio::time::Instant;

use crate::{Settings, Stored, settings::Safeguard};

#[derive(Clone, Debug)]
pub struct Slot {
    pub(super) stored: Option<Arc<Stored>>,
    pub(super) holders: Vec<Arc<Live>>,
    /// When this process first saw this version of the claim, or that there is none.
    pub(super) since: Instant,
}

impl Default for Slot {
    fn default() -> Self {
        Self { stored: None, holders: Vec::new(), since: Instant::now() }
    }
}

impl Slot {
    pub fn stored(&self) -> Option<&Arc<Stored>> {
        self.stored.as_ref()
    }

    pub fn claim(&self) -> Option<&Claim> {
        self.stored.as_ref().map(|stored| &stored.claim)
    }

    /// The live objects that have the address. More than one is a duplicate.
    pub fn holders(&self) -> &[Arc<Live>] {
        &self.holders
    }

    /// The claim's owner, if it is live and has the address.
    pub fn rightful_holder(&self) -> Option<&Arc<Live>> {
        let owner = self.claim()?.owner.as_ref()?;
        self.holders.iter().find(|holder| holder.owner == *owner)
    }

    /// An address that a live object has without a claim is in use too.
    pub fn state(&self) -> ClaimState {
        self.claim().map_or(ClaimState::InUse, |claim| claim.state(self.rightful_holder().is_some()))
    }

    /// Who has it and how, worded to follow "is".
    pub fn describe(&self) -> String {
        match (self.holders.first(), self.claim()) {
            (Some(holder), _) => format!("in use by {}", holder.owner),
            (None, Some(claim)) => format!("{} for {}", claim.state(false), claim.holder()),
            (None, None) => "free".into(),
        }
    }

    pub(crate) fn stood(&self) -> Duration {
        self.since.elapsed()
    }
}

/// What this process knows of the requests that were given a claim's address.
#[derive(Clone, Copy)]
pub(crate) struct Handout<'a> {
    pub claim: &'a Claim,
    /// How long this version has stood, on our own monotonic clock.
    pub stood: Duration,
    /// An object that has, or had, the address.
    pub witness: Option<&'a Live>,
}

impl Handout<'_> {
    /// The request that the token marks was stored.
    pub fn landed(self) -> bool {
        let carried = self.witness.zip(self.claim.token.as_ref()).filter(|(witness, token)| witness.carries(token));
        carried.is_some_and(|(witness, _)| self.claim.owner.as_ref() == Some(&witness.owner))
    }

    /// The token, and the UID if there is one, speak for every request still outstanding.
    pub fn is_single(self, settings: &Settings) -> bool {
        !self.claim.reissued || !settings.keeps(Safeguard::HandedOutOnce)
    }

    /// No admitted request that was given the address can still be stored.
    pub fn is_over(self, settings: &Settings) -> bool {
        self.claim.is_at_rest()
            || self.stood >= settings.grace
            || !settings.keeps(Safeguard::Grace)
            || (self.is_single(settings) && self.landed())
    }
}
