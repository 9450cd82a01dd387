//! Finds the address for one need: the owner's own, its last, a spare one, or the next free.

use std::sync::Arc;

use cadastre_core::{Address, Pool, RangeSet, Reason, Refusal};

use super::{
    demand::Demand,
    need::{Need, Pick, PickSource},
    refusals::{no_room, refuse_if_recorded, taken},
    sharing,
    situation::{Attachment, Situation},
};
use crate::{
    index::{Requests, Slot},
    uses::Uses,
};

pub(super) struct Filler<'s, 'a, U> {
    pub situation: &'s Situation<'a, U>,
    pub demand: &'a dyn Demand<U>,
}

impl<'a, U: Uses> Filler<'_, 'a, U> {
    pub fn fill(&self, need: &Need<'a>, spoken_for: &RangeSet) -> Result<Pick, Refusal> {
        let situation = self.situation;
        if let Some(address) = need.exact {
            return self.exactly(need, address, spoken_for);
        }
        self.demand.check_need(situation, need)?;
        let mut own = situation.own_claims(need, spoken_for);
        // What an earlier try left behind must not win over a better pool that has room.
        for (attachment, _, claim) in own.iter_mut().filter(|(attachment, ..)| *attachment == Attachment::Leftover) {
            let mut better = need.sources.iter().take_while(|source| !source.usable.contains(claim.address));
            if better.any(|source| situation.free_in(source, need, spoken_for).is_some()) {
                *attachment = Attachment::Spent;
            }
        }
        let own_down_to = |weakest| {
            let (attachment, slot, _) = own.iter().find(|(attachment, ..)| *attachment <= weakest)?;
            self.reuse(need, slot, *attachment <= Attachment::Held)
        };
        let last =
            need.preferred.filter(|last| !situation.attempt.lost.overlaps(*last) && need.source_of(*last).is_some());
        // An operator's word goes before a sharing key, and the key before the owner's own hold.
        if let Some(pick) = own_down_to(Attachment::Granted) {
            return Ok(pick);
        }
        if let Some(pick) =
            sharing::to_join(situation, self.demand, need, spoken_for)?.and_then(|slot| self.reuse(need, slot, true))
        {
            return Ok(pick);
        }
        let familiar = own_down_to(Attachment::Held)
            .or_else(|| self.last_again(need, last?, spoken_for))
            .or_else(|| own_down_to(Attachment::Leftover));
        if let Some(pick) = familiar {
            return Ok(pick);
        }
        let may_pass = |slot: &&Slot| slot.may_change_owner() && self.check_takeover(need, slot).is_ok();
        let spare = self.demand.spare(situation, need, spoken_for)?.filter(may_pass);
        if let Some(pick) = spare.and_then(|slot| self.reuse(need, slot, false)) {
            return Ok(pick);
        }
        self.next_free(need, spoken_for)?
            .or_else(|| own_down_to(Attachment::Spent))
            .ok_or_else(|| no_room(situation, need, spoken_for))
    }

    /// An update does not insist on the last address, since an earlier try of its own may have used that up.
    fn last_again(&self, need: &Need<'a>, last: Address, spoken_for: &RangeSet) -> Option<Pick> {
        let mut pick = self.exactly(need, last, spoken_for).ok()?;
        if let PickSource::Reuse { matters, .. } = &mut pick.source {
            *matters = !self.situation.uses_up_an_address_with_each_try();
        }
        Some(pick)
    }

    /// An address that passes from another namespace adds to this one's count.
    fn check_takeover(&self, need: &Need<'a>, slot: &Slot) -> Result<(), Refusal> {
        let foreign = slot.claim().filter(|claim| claim.namespace() != self.situation.request.owner.namespace());
        let footprint = foreign.and_then(|claim| self.situation.footprint(need.source_of(claim.address)?));
        footprint.map_or(Ok(()), |footprint| footprint.check_quota())
    }

    fn pool_for(&self, need: &Need<'a>, address: Address) -> Option<&'a Arc<Pool>> {
        need.source_of(address).map_or_else(|| self.situation.index.pool_of(address), |source| source.pool.as_ref())
    }

    fn reuse(&self, need: &Need<'a>, slot: &Slot, matters: bool) -> Option<Pick> {
        let stored = slot.stored()?.clone();
        let address = stored.claim.address;
        let requests = self.situation.index.requests(slot, &stored.claim);
        let by_its_holder = Requests { witness: slot.rightful_holder().map(Arc::as_ref), ..requests };
        let is_over = [requests, by_its_holder].iter().any(|requests| requests.are_over(self.situation.settings));
        Some(Pick::new(address, self.pool_for(need, address), PickSource::Reuse { stored, is_over, matters }))
    }

    fn exactly(&self, need: &Need<'a>, address: Address, spoken_for: &RangeSet) -> Result<Pick, Refusal> {
        let Situation { index, request, .. } = self.situation;
        if spoken_for.overlaps(address) {
            return Err(Reason::Invalid.because(format!("{address} is asked for twice; ask for it once")));
        }
        if let Some(slot) = index.space().get(address)
            && sharing::may_join(self.situation, self.demand, slot)?
            && let Some(pick) = self.reuse(need, slot, true)
        {
            return Ok(pick);
        }
        if let Some((other, slot)) = index.rival(address, Some(&request.owner)) {
            return Err(taken(address, other, slot));
        }
        if index.space().is_taken_anonymously(address) {
            return Err(Reason::Taken.because(format!("{address} is taken; choose another address")));
        }
        // A block that its owner brings is occupied as it stands.
        let source = need.source_of(address).filter(|_| !address.is_block());
        let refuse_if_closed = || {
            source.and_then(|source| Some((source, source.closed_because()?))).map_or(Ok(()), |(source, why)| {
                Err(Reason::PoolClosed
                    .because(format!("{address} is in {source}, which {why}; see `kubectl ipam pools`")))
            })
        };
        let Some((slot, claim)) = index.space().get(address).and_then(|slot| Some((slot, slot.claim()?))) else {
            refuse_if_closed()?;
            refuse_if_recorded(source, address)?;
            source.map_or(Ok(()), |source| self.situation.check_room(source, spoken_for))?;
            return Ok(Pick::new(address, self.pool_for(need, address), PickSource::Named));
        };
        if self.situation.has_expired(claim) && slot.holders().is_empty() {
            return Err(Reason::Taken.because(format!(
                "the hold on {address} has reached its maxHold; try again when it is freed, within the claim grace"
            )));
        }
        let is_own = claim.owner.as_ref() == Some(&request.owner);
        if is_own && self.situation.attachment(slot, claim) > Attachment::Held {
            refuse_if_closed()?;
            refuse_if_recorded(source, address)?;
        }
        let may_have = is_own || (slot.may_change_owner() && self.demand.may_take_over(self.situation, slot, claim));
        let pick = self.reuse(need, slot, true).filter(|_| may_have).ok_or_else(|| taken(address, address, slot))?;
        self.situation.check_renewal(slot)?;
        self.check_takeover(need, slot).map(|()| pick)
    }

    fn next_free(&self, need: &Need<'a>, spoken_for: &RangeSet) -> Result<Option<Pick>, Refusal> {
        let situation = self.situation;
        for source in &need.sources {
            if let Some(address) = situation.free_in(source, need, spoken_for) {
                let jumps = situation.local.cursor(source).jumps;
                return Ok(Some(Pick::new(address, source.pool.as_ref(), PickSource::Next { jumps })));
            }
            if situation.attempt.may_queue
                && source.closed_because().is_none()
                && let Err(refusal @ Refusal { reason: Reason::TooManyPending, .. }) =
                    situation.check_room(source, spoken_for)
            {
                return Err(refusal);
            }
        }
        Ok(None)
    }
}
