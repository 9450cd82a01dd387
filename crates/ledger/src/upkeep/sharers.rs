//! Keeps the list of those who share a claim true. This is pure, and goes before every other decision about the claim.
//!
//! A share is judged as a whole claim is: it shrinks or goes only once its requests are over, and after a live read of
//! its owner. The claim is held or freed as usual once the list is empty.

use std::sync::Arc;

use cadastre_core::{Claim, Handout, Live, MOST_SHARERS, Origin, Owner, Share, Sharing, Tenure, Transition};

use super::decide::{Decider, Step};
use crate::{index::Requests, settings::Safeguard, uses::Uses};

impl<'a, U: Uses> Decider<'a, U> {
    /// `None` if the list is true, and no request for a share is outstanding.
    pub fn tend_sharers(&self, claim: &Claim) -> Option<Step> {
        let Some(sharing) = &claim.sharing else { return self.begin_sharing(claim) };
        let mut shares: Vec<Share> = sharing.shares.iter().filter_map(|share| self.settled(share)).collect();
        let newcomers = self.snapshot.slot.holders().iter().filter(|holder| sharing.share_of(&holder.owner).is_none());
        let newcomers = newcomers.filter_map(|holder| self.holding(&holder.owner)).filter(|live| {
            let has_the_key = live.owner.namespace() == claim.namespace() && live.sharing_key() == Some(&sharing.key);
            has_the_key || claim.owner.as_ref() == Some(&live.owner)
        });
        shares.extend(newcomers.map(at_rest).take(MOST_SHARERS.saturating_sub(shares.len())));

        let is_at_rest = shares.iter().all(|share| share.handout == Handout::AtRest);
        let owner = self.first_among(claim, &shares);
        // One who has the address to itself may change its key, or give it up.
        let key = match &shares[..] {
            [only] if is_at_rest && owner == Some(&only.owner) => self.holding(&only.owner)?.sharing_key(),
            _ => Some(sharing.key.as_str()),
        };
        let has_landed = sharing.shares.iter().any(|share| self.has_landed(share));
        let is_in_use = shares.iter().any(|share| self.holding(&share.owner).is_some());
        let transition = Transition::Reshare {
            owner: owner.cloned(),
            // A hold and an import end in the usual way once the owner is seen, which takes up its policy.
            tenure: match claim.tenure {
                Tenure::Unconfirmed if has_landed || is_in_use => Tenure::Confirmed,
                _ if has_landed && !is_in_use => Tenure::Confirmed,
                tenure => tenure,
            },
            handout: if is_at_rest && !sharing.shares.is_empty() { Handout::AtRest } else { claim.handout.clone() },
            sharing: key.map(|key| Sharing { key: key.into(), shares: shares.clone() }.into()),
        };
        if (Claim { owner_uid: claim.owner_uid.clone(), ..transition.applied_to(claim) }) == *claim {
            return (!is_at_rest).then(|| self.until_grace());
        }
        // Only the end of a request that the watch has shown needs no read.
        let is_in =
            |list: &[Share], share: &Share| list.iter().any(|it| it.owner == share.owner && it.ports == share.ports);
        let is_reordered = key != Some(&sharing.key) || owner != claim.owner.as_ref();
        let doubtful = sharing.shares.iter().chain(&shares).filter(|share| {
            is_reordered || !is_in(&shares, share) || !is_in(&sharing.shares, share) || self.may_be_overtaken(share)
        });
        Some(self.after_reading(doubtful.map(|share| &share.owner), transition))
    }

    /// For an owner that has a key and a claim without one, as after an import or a rejected update.
    fn begin_sharing(&self, claim: &Claim) -> Option<Step> {
        let live = self.holding(claim.owner.as_ref()?)?;
        let terms = live.terms()?;
        let witness = self.snapshot.slot.rightful_holder().map(Arc::as_ref);
        if !(Requests { claim, age: self.snapshot.age, witness }).are_over(self.settings) {
            return Some(self.until_grace());
        }
        let transition = Transition::Reshare {
            owner: claim.owner.clone(),
            sharing: Some(Sharing::of_one(live.owner.clone(), terms, Handout::AtRest).into()),
            tenure: claim.tenure,
            handout: Handout::AtRest,
        };
        Some(self.after_reading([&live.owner].into_iter(), transition))
    }

    fn after_reading<'o>(&self, mut owners: impl Iterator<Item = &'o Owner>, transition: Transition) -> Step {
        let unread =
            owners.find(|owner| !self.snapshot.reads.contains_key(owner) && self.settings.keeps(Safeguard::LiveRead));
        unread.map_or(Step::Commit(transition), |owner| Step::Read(owner.clone()))
    }

    /// Whether its requests are over only by their age, so that the watch may not have shown what they did.
    fn may_be_overtaken(&self, share: &Share) -> bool {
        share.handout != Handout::AtRest && self.snapshot.age >= self.settings.grace
    }

    fn holding(&self, owner: &Owner) -> Option<&'a Live> {
        self.latest(owner).filter(|live| live.holds(self.snapshot.address))
    }

    /// Only a witness from before our reads may end a request.
    fn has_landed(&self, share: &Share) -> bool {
        let witnesses = self.snapshot.slot.holders().iter().chain(&self.snapshot.departed_sharers);
        let mut of_its_owner = witnesses.filter(|witness| witness.owner == share.owner);
        share.handout.token().is_some_and(|token| of_its_owner.any(|witness| witness.carries(token)))
    }

    /// The share as it should be, or `None` if it should go.
    fn settled(&self, share: &Share) -> Option<Share> {
        let is_over = self.snapshot.age >= self.settings.grace
            || match share.handout {
                Handout::AtRest => true,
                Handout::Once(_) => self.has_landed(share),
                Handout::Again(_) => false,
            };
        if is_over { self.holding(&share.owner).map(at_rest) } else { Some(share.clone()) }
    }

    /// The owner that the claim names. Its policy decides what becomes of the address, so it is one that has the
    /// address and asks for the longest hold.
    fn first_among<'c>(&self, claim: &'c Claim, shares: &'c [Share]) -> Option<&'c Owner> {
        let present = claim.owner.as_ref();
        if claim.origin == Origin::Reserved {
            return present;
        }
        let ranked = shares.iter().map(|share| &share.owner).filter_map(|owner| {
            Some((self.holding(owner)?.policy.unwrap_or_default(), Some(owner) == present, std::cmp::Reverse(owner)))
        });
        ranked.max().map(|(_, _, owner)| owner.0).or(present)
    }
}

fn at_rest(live: &Live) -> Share {
    Share { owner: live.owner.clone(), ports: live.ports(), handout: Handout::AtRest }
}
