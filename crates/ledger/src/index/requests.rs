//! Whether a request that was given a claim's address can still be stored.

use std::time::Duration;

use cadastre_core::{Claim, Handout, Live};

use crate::settings::{Safeguard, Settings};

/// What this process knows of the requests for one version of a claim.
#[derive(Clone, Copy)]
pub(crate) struct Requests<'a> {
    pub claim: &'a Claim,
    /// How long this version has stood, on our own monotonic clock.
    pub age: Duration,
    /// An object that has, or had, the address.
    pub witness: Option<&'a Live>,
}

impl Requests<'_> {
    /// Whether the request that the token marks was stored.
    pub fn last_has_landed(self) -> bool {
        self.witness
            .filter(|witness| witness.evidence(self.claim.address).is_none())
            .zip(self.claim.handout.token())
            .is_some_and(|(witness, token)| witness.carries(token) && self.claim.owner.as_ref() == Some(&witness.owner))
    }

    /// Whether no request but the last can be outstanding.
    pub fn is_single(self, settings: &Settings) -> bool {
        !matches!(self.claim.handout, Handout::Again(_)) || !settings.keeps(Safeguard::HandedOutOnce)
    }

    pub fn are_over(self, settings: &Settings) -> bool {
        self.claim.is_at_rest()
            || self.age >= settings.grace
            || !settings.keeps(Safeguard::Grace)
            || (self.is_single(settings) && self.last_has_landed())
    }
}
