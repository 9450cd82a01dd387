//! Every change that can be made to a claim, and what each makes of it.

use std::time::Duration;

use crate::{Claim, Handout, Origin, Owner, Placement, Policy, Ports, Sharing, Tenure, Text, UnixTime};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transition {
    /// A request is given the address. `offer` is the claim that it would get on a free address, and `hold_for` is
    /// the pool's.
    Give {
        offer: Box<Claim>,
        hold_for: Option<Duration>,
        /// The present time, if a timed hold applies and the last owner is gone. The hold then begins, or else rejected
        /// requests could keep it from ever beginning.
        vacant_since: Option<UnixTime>,
    },
    /// A live object was found on the address. Its claim replaces any other.
    Adopt(Box<Claim>),
    /// An operator reserves or imports the address. On a claim that exists, it makes that a reservation.
    Place(Box<Claim>),
    /// The owner is known to have had the address, and no longer has it.
    Confirm,
    /// The owner has the address, and the claim is brought up to date with it.
    Use {
        pool: Option<Text>,
        policy: Policy,
        uid: Option<Text>,
        placement: Placement,
        handout: Handout,
    },
    /// The owner does not have the address, and every request for it is over.
    Hold {
        policy: Policy,
        tenure: Tenure,
        placement: Placement,
    },
    /// The list of sharers is brought up to date with the objects.
    Reshare {
        owner: Option<Owner>,
        sharing: Option<Box<Sharing>>,
        policy: Policy,
        tenure: Tenure,
        handout: Handout,
    },
    /// An operator, who is the requester, passes the claim on.
    Transfer {
        owner: Owner,
        requester: Option<Text>,
    },
    SetPolicy(Policy),
    RequestRelease,
    Release,
}

impl Transition {
    /// The claim that it creates on an address which has none, if it can.
    pub fn first_claim(&self) -> Option<&Claim> {
        match self {
            Self::Give { offer: claim, .. } | Self::Adopt(claim) | Self::Place(claim) => Some(claim),
            _ => None,
        }
    }

    /// What `old` becomes. A release changes nothing in it: the claim is deleted as it is.
    pub fn applied_to(&self, old: &Claim) -> Claim {
        let old = old.clone();
        match self.clone() {
            Self::Give { offer, hold_for, vacant_since } => {
                let begun = vacant_since.filter(|_| old.tenure == Tenure::Confirmed && !old.is_granted());
                let tenure = begun.map_or(old.tenure, |since| Tenure::Held { since });
                let old = Claim { tenure, ..old };
                if offer.sharing.is_some() {
                    give_share(old, *offer, hold_for)
                } else {
                    give_again(old, *offer, hold_for)
                }
            }
            Self::Adopt(claim) => *claim,
            Self::Place(wanted) => Claim {
                origin: Origin::Reserved,
                release_requested: false,
                tenure: if old.tenure.was_used() { Tenure::Confirmed } else { old.tenure },
                note: wanted.note.or(old.note),
                requester: wanted.requester,
                ..old
            },
            Self::Confirm => Claim { tenure: Tenure::Confirmed, ..old },
            Self::Use { pool, policy, uid, placement, handout } => Claim {
                pool,
                policy,
                handout,
                owner_uid: uid,
                tenure: Tenure::Confirmed,
                release_requested: false,
                placement,
                ..old
            },
            Self::Hold { policy, tenure, placement } => {
                Claim { policy, tenure, handout: Handout::AtRest, placement, ..old }
            }
            Self::Reshare { owner, sharing, policy, tenure, handout } => {
                Claim { owner, sharing, policy, tenure, handout, owner_uid: None, ..old }
            }
            Self::Transfer { owner, requester } => Claim {
                requester,
                owner: Some(old.kind().map_or(owner.clone(), |kind| owner.in_use(kind))),
                pool: old.pool,
                policy: old.policy,
                note: old.note,
                tenure: if old.origin == Origin::Reserved { Tenure::Unconfirmed } else { Tenure::AwaitingOwner },
                ..Claim::new(old.address, None, old.origin)
            },
            Self::SetPolicy(policy) => Claim { policy, ..old },
            Self::RequestRelease => Claim { release_requested: true, ..old },
            Self::Release => old,
        }
    }
}

/// The request may yet be rejected, so it must neither weaken a hold nor prolong one. Upkeep takes up the new owner's
/// policy, and drops an operator's wish to release, once the object is stored.
fn give_again(old: Claim, offer: Claim, hold_for: Option<Duration>) -> Claim {
    let (policy, tenure) = match old.tenure {
        // That owner is gone: it had the name of this one, or it has just been read.
        Tenure::Foreign => (old.policy, Tenure::Confirmed),
        tenure if old.is_granted() || (tenure.was_used() && old.is_kept(hold_for)) => (old.policy, tenure),
        _ => (offer.policy, Tenure::Unconfirmed),
    };
    let placement =
        if tenure.was_used() { keeping_its_workload(old.placement, offer.placement) } else { offer.placement };
    let Claim { origin, release_requested, note, .. } = old;
    Claim { policy, origin, tenure, release_requested, placement, note, ..offer }
}

/// A request that names no owner, or whose chain of owners has broken since, must not take a hold from its workload.
fn keeping_its_workload(old: Placement, offered: Placement) -> Placement {
    let says_less = match (&old.controller, &offered.controller) {
        (None, _) => false,
        (Some(_), None) => true,
        (Some(known), Some(named)) => {
            known == named && offered.workload.as_deref().is_none_or(|it| *it == named.workload)
        }
    };
    if says_less { Placement { host: offered.host, group: offered.group, ..old } } else { offered }
}

/// The same for a request that shares. The planner has made sure that no one else is listed under another key.
fn give_share(old: Claim, offer: Claim, hold_for: Option<Duration>) -> Claim {
    let Some(offered) = offer.sharing.clone() else { return old };
    let sharing = if let Some(mut sharing) = old.sharing.clone().filter(|sharing| sharing.key == offered.key) {
        offered.shares.into_iter().for_each(|share| sharing.add(share));
        sharing
    } else {
        // The owner may stay as it is, or an earlier request of its own may land, on terms that no one has recorded.
        // So no one can join until upkeep has seen how this request ends.
        let (mut sharing, is_only_request) = (offered, old.is_at_rest() || matches!(offer.handout, Handout::Once(_)));
        for share in &mut sharing.shares {
            share.ports = Ports::all();
            if !is_only_request {
                share.handout = offer.handout.clone();
            }
        }
        sharing
    };
    // One token cannot speak for several owners, so only upkeep can put such a claim to rest.
    let handout = Handout::Again(offer.handout.token().unwrap_or_default().into());
    if old.owner == offer.owner && sharing.shares.len() == 1 {
        Claim { handout, sharing: Some(sharing), ..give_again(old, offer, hold_for) }
    } else {
        // A claim that nothing keeps counts as pending again, or rejected requests could take turns to keep it for free.
        let tenure = if old.is_kept(hold_for) { old.tenure } else { Tenure::Unconfirmed };
        Claim { handout, tenure, sharing: Some(sharing), requester: offer.requester, owner_uid: None, ..old }
    }
}
