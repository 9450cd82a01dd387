//! Keeps a claim's workload that of its owner. This is pure.
//!
//! The watch shows when an owner names another controller. Nothing shows a change higher up, so the chain is read once
//! more as a hold begins, which is when it comes to matter.

use cadastre_core::{ChainEnd, Claim, Controller, Live, Placement, Policy, Tenure};

use super::decide::Decider;
use crate::{tenancy::may_follow, uses::Uses};

/// A chain that must be read first.
pub(super) type Unread = Box<Controller>;

impl<U: Uses> Decider<'_, U> {
    /// The claim's placement while `owner` has the address.
    pub fn placement_in_use(&self, claim: &Claim, owner: &Live) -> Result<Placement, Unread> {
        let (recorded, named) = (&claim.placement.controller, &owner.placement.controller);
        // An adopted claim has what its owner's metadata suggested. That is worth reads only if it will be held.
        let can_wait = recorded.is_none() && claim.placement.workload.is_some() && claim.policy == Policy::OnDelete;
        // Once the controller is on the claim, its chain is not read again while the owner runs.
        let lineage = named.as_deref().and_then(|named| self.snapshot.lineages.get(named));
        let has_failed = lineage.is_some_and(|lineage| matches!(lineage.end, ChainEnd::Failed(_)));
        if recorded == named || can_wait || has_failed {
            return Ok(claim.placement.clone());
        }
        self.traced(claim, named.as_deref())
    }

    /// The same for a claim that is being put to rest under `policy`.
    pub fn placement_at_rest(
        &self,
        claim: &Claim,
        policy: Policy,
        last_user: Option<&Live>,
    ) -> Result<Placement, Unread> {
        let hold_begins = policy != Policy::OnDelete && (last_user.is_some() || claim.tenure == Tenure::Confirmed);
        // A copy that may be older than the claim can add a controller, and never takes one away.
        let has_a_say = |owner: &&Live| claim.placement.controller.is_none() || !self.may_be_outdated(claim, owner);
        let owner = last_user.or(self.departed(claim)).filter(has_a_say);
        let named = &owner.map_or(&claim.placement, |owner| &owner.placement).controller;
        if !hold_begins || (named.is_none() && claim.placement.controller.is_none()) {
            return Ok(claim.placement.clone());
        }
        self.traced(&Claim { policy, ..claim.clone() }, named.as_deref())
    }

    fn traced(&self, claim: &Claim, named: Option<&Controller>) -> Result<Placement, Unread> {
        let old = &claim.placement;
        let new = match named {
            None => Placement { workload: None, top: None, controller: None, ..old.clone() },
            Some(named) => {
                let lineage = self.snapshot.lineages.get(named).ok_or_else(|| Box::new(named.clone()))?;
                let is_another = old.controller.as_ref().map_or(old.workload.is_none(), |known| **known != *named);
                // While a workload is being deleted, its chain is broken, and the address is still that workload's.
                if !lineage.is_whole() && !is_another {
                    return Ok(Placement { controller: Some(named.clone().into()), ..old.clone() });
                }
                lineage.place(old)
            }
        };
        Ok(if may_follow(self.index, claim, &new) {
            new
        } else {
            Placement { controller: new.controller, ..old.clone() }
        })
    }
}
