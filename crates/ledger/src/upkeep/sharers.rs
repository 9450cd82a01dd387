//! Keeps the list of those who share a claim true. This is pure, and goes before every other decision about the claim.
//!
//! A share is judged as a whole claim is: it shrinks or goes only once its requests are over, and after a live read of
//! its owner. Its grace runs from its own last change. The claim is held or freed as usual once the list is empty.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use cadastre_core::{Claim, Handout, Live, MOST_SHARERS, Owner, Policy, Share, Sharing, Tenure, Transition};

use super::decide::{Decider, Step};
use crate::{index::Requests, settings::Safeguard, uses::Uses};

impl<'a, U: Uses> Decider<'a, U> {
    /// `None` if the list is true, and no request for a share is outstanding.
    pub fn tend_sharers(&self, claim: &Claim) -> Option<Step> {
        let Some(sharing) = &claim.sharing else { return self.begin_sharing(claim) };
        let mut shares: Vec<Share> = sharing.shares.iter().filter_map(|share| self.settled(share)).collect();
        let newcomers = self.snapshot.slot.holders().iter().filter(|holder| sharing.share_of(&holder.owner).is_none());
        let newcomers = newcomers.filter_map(|holder| self.holding(&holder.owner)).filter(|live| {
            live.shares_under(&sharing.key, claim.namespace()) || claim.owner.as_ref() == Some(&live.owner)
        });
        shares.extend(newcomers.map(Share::at_rest).take(MOST_SHARERS.saturating_sub(shares.len())));

        let outstanding = shares.iter().filter(|share| share.handout != Handout::AtRest);
        let next_due = outstanding.map(|share| self.grace_left(share)).min();
        let is_at_rest = next_due.is_none();
        let owner = self.first_among(claim, &shares);
        // One who has the address to itself may change its key, or give it up.
        let key = match &shares[..] {
            [only] if is_at_rest && owner == Some(&only.owner) => self.holding(&only.owner)?.sharing_key(),
            _ => Some(sharing.key.as_str()),
        };
        let (policy, tenure) = self.earned(claim, &shares);
        let transition = Transition::Reshare {
            owner: owner.cloned(),
            policy,
            tenure,
            handout: if is_at_rest && !sharing.shares.is_empty() { Handout::AtRest } else { claim.handout.clone() },
            sharing: key.map(|key| Sharing { key: key.into(), shares: shares.clone() }.into()),
        };
        if (Claim { owner_uid: claim.owner_uid.clone(), ..transition.applied_to(claim) }) == *claim {
            return next_due.map(Step::Wait);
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
            policy: claim.policy,
            tenure: claim.tenure,
            handout: Handout::AtRest,
        };
        Some(self.after_reading([&live.owner].into_iter(), transition))
    }

    /// The policy and the tenure, given who is now known to have had the address.
    fn earned(&self, claim: &Claim, shares: &[Share]) -> (Policy, Tenure) {
        let present: Vec<&Live> = shares.iter().filter_map(|share| self.holding(&share.owner)).collect();
        let users = || present.iter().copied().chain(claim.shares().iter().filter_map(|share| self.landed(share)));
        let has_owner_come = users().any(|user| claim.owner.as_ref() == Some(&user.owner));
        let Some(user) = users().next() else { return (claim.policy, claim.tenure) };
        match claim.tenure {
            // As with one owner, a claim that is not kept needs no proof of use.
            Tenure::Unconfirmed if !self.index.is_kept(claim) => (claim.policy, Tenure::Unconfirmed),
            Tenure::Unconfirmed if has_owner_come || claim.is_granted() => (claim.policy, Tenure::Confirmed),
            // The policy is that of a request which may have been rejected, and another's use must not earn it.
            Tenure::Unconfirmed => {
                let pool = self.index.named_pool(claim);
                let asked = pool.map(|pool| self.index.layout().policy_for(user.kind(), Some(pool), user.policy));
                (asked.map_or(claim.policy, |asked| asked.min(claim.policy)), Tenure::Confirmed)
            }
            // A hold and an import end in the usual way while the owner is seen, which takes up its policy.
            tenure if !present.is_empty() || (tenure.is_imported() && !has_owner_come) => (claim.policy, tenure),
            _ => (claim.policy, Tenure::Confirmed),
        }
    }

    fn after_reading<'o>(&self, mut owners: impl Iterator<Item = &'o Owner>, transition: Transition) -> Step {
        let unread =
            owners.find(|owner| !self.snapshot.reads.contains_key(owner) && self.settings.keeps(Safeguard::ShareRead));
        unread.map_or(Step::Commit(transition), |owner| Step::Read(owner.clone()))
    }

    fn grace_left(&self, share: &Share) -> Duration {
        self.settings.grace.saturating_sub(self.snapshot.age + self.snapshot.slot.head_start(share))
    }

    /// Whether its requests are over only by their age, so that the watch may not have shown what they did.
    fn may_be_overtaken(&self, share: &Share) -> bool {
        share.handout != Handout::AtRest && self.grace_left(share).is_zero()
    }

    fn holding(&self, owner: &Owner) -> Option<&'a Live> {
        self.latest(owner).filter(|live| live.holds(self.snapshot.address))
    }

    /// The object that the share's last request landed on. Only a witness from before our reads may end a request.
    fn landed(&self, share: &Share) -> Option<&'a Live> {
        let token = share.handout.token()?;
        let mut witnesses = self.snapshot.slot.holders().iter().chain(&self.snapshot.departed_sharers);
        witnesses.find(|witness| witness.owner == share.owner && witness.carries(token)).map(Arc::as_ref)
    }

    /// The share as it should be, or `None` if it should go.
    fn settled(&self, share: &Share) -> Option<Share> {
        let is_over = share.handout == Handout::AtRest
            || (matches!(share.handout, Handout::Once(_)) && self.landed(share).is_some())
            || self.grace_left(share).is_zero()
            || !self.settings.keeps(Safeguard::ShareGrace);
        if is_over { self.holding(&share.owner).map(Share::at_rest) } else { Some(share.clone()) }
    }

    /// The owner that the claim names. Its policy decides what becomes of the address, so it is one that has the
    /// address and asks for the longest hold, unless an operator has named one.
    fn first_among<'c>(&self, claim: &'c Claim, shares: &'c [Share]) -> Option<&'c Owner> {
        let present = claim.owner.as_ref();
        if claim.is_granted() {
            return present;
        }
        let ranked = shares.iter().map(|share| &share.owner).filter_map(|owner| {
            Some((self.holding(owner)?.policy.unwrap_or_default(), Some(owner) == present, Reverse(owner)))
        });
        ranked.max().map(|(_, _, owner)| owner.0).or(present)
    }
}
