//! Finds the address for one need: the owner's own, a sibling's, its last, or the next free.

use std::sync::Arc;

use cadastre_core::{Address, Claim, ClaimState, Kind, Need, Policy, RangeSet, Reason, Refusal, Source};

use super::{How, Pick, Planner};
use crate::{Slot, index::Handout};

/// How strongly an owner's existing claim should be given to it again. Lower goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Attachment {
    /// Written by this very request, on an earlier try.
    Won,
    Granted,
    Held,
    /// Left by an earlier try at the same object. Reusing it keeps retries from draining a pool.
    Leftover,
    /// Better left alone while anything else is free.
    Spent,
}

/// An update that conflicts is retried inside the API server, which then refuses the address of
/// the earlier try. So each try gets a fresh one, up to this many.
const FRESH_TRIES_OF_AN_UPDATE: usize = 32;

impl<'a> Planner<'a> {
    pub(super) fn fill(&self, need: &Need<'a>, spoken_for: &RangeSet) -> Result<Pick, Refusal> {
        if let Some(address) = need.exact {
            return self.exactly(need, address, spoken_for);
        }
        self.refuse_if_held_elsewhere(need)?;
        let mut own = self.own_claims(need, spoken_for);
        // What an earlier try left behind must not win over a better pool that has room.
        for (attachment, slot) in own.iter_mut().filter(|(attachment, _)| *attachment == Attachment::Leftover) {
            let is_elsewhere =
                |source: &&&Source| slot.claim().is_some_and(|claim| !source.usable.contains(claim.address));
            if need
                .sources
                .iter()
                .take_while(is_elsewhere)
                .any(|better| self.free_in(better, need, spoken_for).is_some())
            {
                *attachment = Attachment::Spent;
            }
        }
        let own_down_to = |weakest| {
            let mut strong_enough = own.iter().filter(|(attachment, _)| *attachment <= weakest);
            strong_enough.find_map(|(attachment, slot)| self.reuse(need, slot, *attachment <= Attachment::Held))
        };
        let last =
            || need.preferred.filter(|last| !self.attempt.lost.overlaps(*last) && need.source_of(*last).is_some());
        let pick = own_down_to(Attachment::Held)
            .or_else(|| self.exactly(need, last()?, spoken_for).ok())
            .or_else(|| own_down_to(Attachment::Leftover))
            .or_else(|| self.spare_claims(need, spoken_for).first().and_then(|slot| self.reuse(need, slot, false)));
        if let Some(pick) = pick {
            return Ok(pick);
        }
        self.wait_for_departing_sibling()?;
        self.next_free(need, spoken_for).or_else(|| own_down_to(Attachment::Spent)).ok_or_else(|| self.no_room(need))
    }

    pub(super) fn handout(&self, slot: &Slot, claim: &'a Claim) -> Handout<'a> {
        Handout { claim, stood: slot.stood(), witness: self.index.departure(claim.address).map(Arc::as_ref) }
    }

    pub(super) fn attachment(&self, slot: &Slot, claim: &'a Claim) -> Attachment {
        let kept = claim.policy != Policy::OnDelete
            || claim.quarantined
            || self.index.named_pool(claim).is_some_and(|pool| pool.hold_for.is_some());
        // A predecessor of the same name that the index still shows is gone by now.
        let had_owner = claim.owner_seen || slot.rightful_holder().is_some() || self.handout(slot, claim).landed();
        let is_update = self.request.owner.kind() == Kind::Service && self.request.uid.is_some();
        match claim.token.as_ref() {
            Some(token) if *token == self.attempt.token => Attachment::Won,
            _ if claim.release_requested => Attachment::Spent,
            _ if claim.is_granted() => Attachment::Granted,
            _ if had_owner && kept => Attachment::Held,
            _ if had_owner
                || (is_update && self.index.claims_of(&self.request.owner).count() < FRESH_TRIES_OF_AN_UPDATE) =>
            {
                Attachment::Spent
            }
            _ => Attachment::Leftover,
        }
    }

    pub(super) fn own_claims(&self, need: &Need<'a>, spoken_for: &RangeSet) -> Vec<(Attachment, &'a Slot)> {
        let owner = &self.request.owner;
        let usable = self.index.claims_of(owner).filter_map(|(slot, claim)| {
            let (address, attachment) = (claim.address, self.attachment(slot, claim));
            let allowed = match (need.source_of(address), owner.kind()) {
                (Some(_), _) if attachment <= Attachment::Held => true,
                (Some(source), _) => source.closed_because().is_none() && source.prefix_len() == address.prefix_len(),
                (None, Kind::Node) => {
                    claim.is_granted()
                        && self.index.layout().foreign_territory(Kind::Node, address).is_none()
                        && !self.covers_a_node(address)
                }
                (None, Kind::Service) => claim.is_granted() && self.index.layout().service_space().contains(address),
                (None, Kind::Pod) => false,
            };
            // What it lost as a free address may have been won by another try at the same object.
            let lost = self.attempt.lost.overlaps(address)
                && attachment != Attachment::Held
                && attachment != Attachment::Granted;
            let clear = !lost && !spoken_for.overlaps(address) && self.index.rival(address, Some(owner)).is_none();
            (allowed && clear && need.suits(address)).then_some((attachment, slot))
        });
        let mut usable: Vec<_> = usable.collect();
        usable.sort_by_key(|(attachment, slot)| {
            (*attachment, slot.claim().map(|claim| (Some(claim.address) != need.preferred, claim.position)))
        });
        usable
    }

    /// A pod with a name of its own gets its address back or nothing: never a second one.
    fn refuse_if_held_elsewhere(&self, need: &Need<'a>) -> Result<(), Refusal> {
        if self.interchangeable_workload().is_some() {
            return Ok(());
        }
        let held = self
            .index
            .claims_of(&self.request.owner)
            .filter(|(slot, claim)| self.attachment(slot, claim) <= Attachment::Held && need.suits(claim.address));
        let mut stranded = None;
        for (_, claim) in held {
            if need.source_of(claim.address).is_some() {
                return Ok(());
            }
            stranded = stranded.or(need
                .out_of_reach
                .iter()
                .find(|source| source.usable.contains(claim.address))
                .map(|source| (claim, source)));
        }
        stranded.map_or(Ok(()), |(claim, source)| {
            Err(Reason::Unreachable.because(format!(
                "{} holds {} from {source}, which cannot work on this node; run it on a node in that pool's nodeSubnets, or free the address with `kubectl ipam release {}`",
                self.request.owner, claim.address, claim.address
            )))
        })
    }

    fn pool_for(&self, need: &Need<'a>, address: Address) -> Option<&'a Arc<cadastre_core::Pool>> {
        need.source_of(address).map_or_else(|| self.index.pool_of(address), |source| source.pool.as_ref())
    }

    fn reuse(&self, need: &Need<'a>, slot: &'a Slot, matters: bool) -> Option<Pick> {
        let stored = slot.stored()?;
        let is_over = self.handout(slot, &stored.claim).is_over(self.settings);
        let address = stored.claim.address;
        Some(Pick::new(address, self.pool_for(need, address), How::Reuse { stored: stored.clone(), is_over, matters }))
    }

    fn exactly(&self, need: &Need<'a>, address: Address, spoken_for: &RangeSet) -> Result<Pick, Refusal> {
        if spoken_for.overlaps(address) {
            return Err(Reason::Invalid.because(format!("{address} is asked for twice; ask for it once")));
        }
        if let Some((other, slot)) = self.index.rival(address, Some(&self.request.owner)) {
            return Err(taken(address, other, slot));
        }
        // A block that a Node brings is occupied as it stands.
        let source = need.source_of(address).filter(|_| !address.is_block());
        let refuse_if_closed =
            || match source.and_then(|source| Some((source, source.closed_because()?))) {
                Some((source, why)) => Err(Reason::PoolClosed
                    .because(format!("{address} is in {source}, which {why}; see `kubectl ipam pools`"))),
                None => Ok(()),
            };
        let Some((slot, claim)) = self.index.space().get(address).and_then(|slot| Some((slot, slot.claim()?))) else {
            return refuse_if_closed().map(|()| Pick::new(address, self.pool_for(need, address), How::Named));
        };
        let is_own = claim.owner.as_ref() == Some(&self.request.owner);
        if is_own && self.attachment(slot, claim) > Attachment::Held {
            refuse_if_closed()?;
        }
        let may_have = is_own || self.may_take_over(slot, claim);
        self.reuse(need, slot, true).filter(|_| may_have).ok_or_else(|| taken(address, address, slot))
    }

    pub(super) fn free_in(&self, source: &Source, need: &Need<'a>, spoken_for: &RangeSet) -> Option<Address> {
        let avoid = [&self.scratch.in_flight_runs, self.index.ip_addresses(), &self.attempt.lost, spoken_for];
        let is_open = source.closed_because().is_none();
        is_open.then(|| source.next_free(self.index.space(), self.scratch.cursor(source).after, need.within, &avoid))?
    }

    fn next_free(&self, need: &Need<'a>, spoken_for: &RangeSet) -> Option<Pick> {
        need.sources.iter().find_map(|source| {
            let address = self.free_in(source, need, spoken_for)?;
            Some(Pick::new(address, source.pool.as_ref(), How::Next { jumps: self.scratch.cursor(source).jumps }))
        })
    }

    fn no_room(&self, need: &Need<'a>) -> Refusal {
        let within = need.within.map(|within| format!(" in {within}")).unwrap_or_default();
        let why_not = |source: &&Source| {
            if let Some(why) = source.closed_because() {
                return format!("{source} {why}");
            }
            let (usage, unit) =
                (source.usage(self.index.space()), if source.block_size.is_some() { "block" } else { "address" });
            let counts = format!(
                "{source} has no free {} {unit}{within} ({} of {} used)",
                source.family, usage.used, usage.capacity
            );
            match usage {
                _ if usage.capacity == 0 => format!("{counts}: {}", self.index.layout().why_empty(source)),
                _ if usage.free > 0 && need.within.is_none() => {
                    format!("{counts}: the rest are being claimed or released")
                }
                _ => counts,
            }
        };
        let whys: Vec<String> = need.sources.iter().map(why_not).collect();
        let whys = if whys.is_empty() {
            format!("nothing can give {} an address", self.request.owner)
        } else {
            whys.join("; ")
        };
        if need.sources.iter().all(|source| source.closed_because().is_some()) {
            Reason::PoolClosed.because(format!(
                "{whys}; add a pool, or enable or mend one that is not being deleted (see `kubectl ipam pools`)"
            ))
        } else if need.sources.iter().all(|source| source.capacity == 0) {
            Reason::Exhausted
                .because(format!("{whys}; change that, or add a pool or a range (see `kubectl ipam pools`)"))
        } else if need.sources.iter().all(|source| source.pool.is_none()) {
            Reason::Exhausted.because(format!("{whys}; add a ServiceCIDR, or delete Services"))
        } else {
            Reason::Exhausted.because(format!(
                "{whys}; add a range with `kubectl ipam add-range`, or free what `kubectl ipam list` shows as held"
            ))
        }
    }
}

/// The refusal of `wanted`, because `slot` is at or around it.
pub(crate) fn taken(wanted: Address, at: Address, slot: &Slot) -> Refusal {
    let is_reserved = slot.holders().is_empty() && slot.state() == ClaimState::Reserved;
    let (reason, taken) = if is_reserved { (Reason::Reserved, "") } else { (Reason::Taken, "taken: it is ") };
    let what = if wanted == at { format!("{wanted} is {taken}") } else { format!("{wanted} overlaps {at}, which is ") };
    let or_release = if slot.holders().is_empty() {
        format!(", or free it with `kubectl ipam release {at}`")
    } else {
        String::new()
    };
    reason.because(format!("{what}{}; choose another address{or_release}", slot.describe()))
}
