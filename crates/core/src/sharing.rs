//! Several owners on one address, each with ports of its own.
//!
//! The claim lists them all, so its version puts their requests in order. Each has a [`Handout`] of its own, so that
//! one rejected request does not keep the others' from being known to be over.

use crate::{Handout, Live, Owner, Ports};

/// This bounds the size of a claim.
pub const MOST_SHARERS: usize = 64;

/// On what terms an owner shares its addresses. The key counts within the owner's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub key: String,
    pub ports: Ports,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub owner: Owner,
    /// What the owner has, and what any of its outstanding requests would give it.
    pub ports: Ports,
    pub handout: Handout,
}

impl Share {
    /// The share of an object that has the address, once its requests are over.
    pub fn at_rest(live: &Live) -> Self {
        Self { owner: live.owner.clone(), ports: live.ports(), handout: Handout::AtRest }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharing {
    pub key: String,
    /// Every owner that has the address or may yet get it. With none, the address is held for the key.
    pub shares: Vec<Share>,
}

impl Sharing {
    pub fn of_one(owner: Owner, Terms { key, ports }: Terms, handout: Handout) -> Self {
        Self { key, shares: vec![Share { owner, ports, handout }] }
    }

    pub fn share_of(&self, owner: &Owner) -> Option<&Share> {
        self.shares.iter().find(|share| share.owner == *owner)
    }

    pub fn others<'a>(&'a self, owner: &'a Owner) -> impl Iterator<Item = &'a Share> {
        self.shares.iter().filter(move |share| share.owner != *owner)
    }

    /// Adds a request's share. The request may yet be rejected, so its owner keeps the ports that it has.
    pub(crate) fn add(&mut self, new: Share) {
        let Some(old) = self.shares.iter_mut().find(|old| old.owner == new.owner) else { return self.shares.push(new) };
        old.ports = old.ports.with(&new.ports);
        old.handout = match &old.handout {
            Handout::AtRest => new.handout,
            same if same.token() == new.handout.token() => same.clone(),
            Handout::Once(_) | Handout::Again(_) => Handout::Again(new.handout.token().unwrap_or_default().into()),
        };
    }
}
