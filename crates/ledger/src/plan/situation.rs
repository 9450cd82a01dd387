//! All that a plan may look at, and the questions that every use asks of it.

use cadastre_core::{
    Address, Claim, ClaimState, Policy, RangeSet, Refusal, Request, Source, Tenure, UnixTime,
    retention::{Circumstances, Retention, expiry, retention},
};

use super::need::Need;
use crate::{
    index::{Index, Slot},
    ledger::Ledger,
    local::LocalState,
    settings::{Safeguard, Settings},
    store::Store,
    tenancy::{Footprint, footprint_before, is_earned},
    uses::Uses,
};

/// Where each try of an update needs a fresh address, an owner gets up to this many.
const FRESH_TRIES_OF_AN_UPDATE: usize = 32;

/// What one request has been through so far.
#[derive(Debug, Default)]
pub struct Attempt {
    pub(crate) token: String,
    /// The addresses that it tried and lost.
    pub lost: RangeSet,
    /// It can afford to wait for an address that is about to come back.
    pub is_patient: bool,
    /// It can afford to wait while its namespace's earlier requests land, rather than go on to a worse pool.
    pub(crate) may_queue: bool,
}

/// How strongly an owner's existing claim should be given to it again. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attachment {
    /// This very request wrote it, in an earlier round.
    Won,
    Granted,
    Held,
    /// An earlier try at the same object left it. Reusing it keeps retries from draining a pool.
    Leftover,
    /// It is better left alone while anything else is free.
    Spent,
}

pub struct Situation<'a, U> {
    pub index: &'a Index<U>,
    pub request: &'a Request,
    pub attempt: &'a Attempt,
    pub now: UnixTime,
    pub(crate) local: &'a LocalState,
    pub(crate) settings: &'a Settings,
}

/// Answers a question about a request that has tried nothing yet. The ledger is locked meanwhile.
pub fn consider<U: Uses, T>(ledger: &Ledger<U>, request: &Request, question: impl FnOnce(&Situation<'_, U>) -> T) -> T {
    let (attempt, now, settings) = (&Attempt::default(), ledger.store().now(), &ledger.settings);
    ledger.read(|index| question(&Situation { index, request, attempt, now, local: &ledger.local.lock(), settings }))
}

impl<'a, U: Uses> Situation<'a, U> {
    pub fn attachment(&self, slot: &Slot, claim: &Claim) -> Attachment {
        // A predecessor of the same name that the index still shows is gone by now.
        let had_owner = claim.tenure.was_used()
            || slot.rightful_holder().is_some()
            || self.index.requests(slot, claim).last_has_landed();
        let wants_a_fresh_one = self.uses_up_an_address_with_each_try()
            && self.index.claims_of(&self.request.owner).count() < FRESH_TRIES_OF_AN_UPDATE;
        match claim.handout.token() {
            Some(token) if token == self.attempt.token => Attachment::Won,
            _ if claim.release_requested => Attachment::Spent,
            _ if claim.is_granted() => Attachment::Granted,
            _ if had_owner && self.index.is_kept(claim) && !self.has_lapsed(claim) => Attachment::Held,
            _ if had_owner || wants_a_fresh_one => Attachment::Spent,
            _ => Attachment::Leftover,
        }
    }

    pub(super) fn uses_up_an_address_with_each_try(&self) -> bool {
        self.request.uid.is_some() && U::of(self.request.kind).needs_a_fresh_address_for_each_try()
    }

    fn timed_holds(&self, claim: &Claim) -> Option<Circumstances> {
        matches!(claim.tenure, Tenure::Held { .. })
            .then(|| Circumstances { now: self.now, ..self.index.timed_holds(claim) })
    }

    /// Whether `holdFor` has passed, and the claim still stands only because requests keep renewing it.
    fn has_lapsed(&self, claim: &Claim) -> bool {
        claim.policy == Policy::OnDelete
            && self.timed_holds(claim).is_some_and(|holds| retention(claim, &holds) == Retention::Free)
    }

    /// Whether `maxHold` has passed. Such a claim is not renewed at all, or rejected creates could keep it for ever.
    pub(crate) fn has_expired(&self, claim: &Claim) -> bool {
        self.timed_holds(claim).and_then(|holds| expiry(claim, &holds)).is_some_and(|end| self.now >= end)
    }

    /// Refuses a pending claim that is over its namespace's quota, as the recount would after renewing it. Otherwise a
    /// dry run would promise it, and each try would keep it for another grace.
    pub(crate) fn check_renewal(&self, slot: &Slot) -> Result<(), Refusal> {
        let pending = slot.stored().filter(|stored| {
            slot.state() == ClaimState::Pending || !is_earned(self.index, &stored.claim, self.request)
        });
        pending.and_then(|stored| footprint_before(self.index, stored)).map_or(Ok(()), |it| it.check_quota())
    }

    /// The owner's claims that could fill the need, best first.
    pub fn own_claims(&self, need: &Need, spoken_for: &RangeSet) -> Vec<(Attachment, &'a Slot, &'a Claim)> {
        let owner = &self.request.owner;
        let unexpired = self.index.claims_of(owner).filter(|(_, claim)| !self.has_expired(claim));
        let usable = unexpired.filter_map(|(slot, claim)| {
            let (address, attachment) = (claim.address, self.attachment(slot, claim));
            let is_allowed = match need.source_of(address) {
                Some(_) if attachment <= Attachment::Held => true,
                Some(source) => {
                    source.closed_because().is_none()
                        && source.prefix_len() == address.prefix_len()
                        && !source.is_recorded_elsewhere(address)
                }
                None => need.granted.contains(&address),
            };
            // What it lost as a free address may have been won by another try at the same object.
            let is_lost =
                self.attempt.lost.overlaps(address) && !matches!(attachment, Attachment::Held | Attachment::Granted);
            let is_shared = claim.owners().any(|other| other != owner);
            let is_clear = !is_lost
                && !is_shared
                && !spoken_for.overlaps(address)
                && self.index.rival(address, Some(owner)).is_none();
            (is_allowed && is_clear && need.suits(address) && self.check_renewal(slot).is_ok())
                .then_some((attachment, slot, claim))
        });
        let mut usable: Vec<_> = usable.collect();
        usable
            .sort_by_key(|(attachment, _, claim)| (*attachment, Some(claim.address) != need.preferred, claim.position));
        usable
    }

    /// The next free address that the source could give for the need.
    pub fn free_in(&self, source: &Source, need: &Need, spoken_for: &RangeSet) -> Option<Address> {
        let avoid = [self.in_flight(), &self.attempt.lost, spoken_for, need.avoid.unwrap_or(spoken_for)];
        let is_open = source.closed_because().is_none() && self.check_room(source, spoken_for).is_ok();
        is_open.then(|| source.next_free(self.index.space(), self.local.cursor(source).after, need.within, &avoid))?
    }

    /// What the request's namespace has in the source, if it has a namespace.
    pub(crate) fn footprint<'s>(&'s self, source: &'s Source) -> Option<Footprint<'s>> {
        Some(Footprint::while_writing(self.index, source, self.request.owner.namespace()?, Some(self.local)))
    }

    /// Refuses one more address from the source, beside those in `spoken_for`, if the namespace has all that it may.
    pub(crate) fn check_room(&self, source: &Source, spoken_for: &RangeSet) -> Result<(), Refusal> {
        let Some(mut footprint) = self.footprint(source) else { return Ok(()) };
        let picked = spoken_for.intersection(&source.usable).without(self.index.space().taken());
        let picked = usize::try_from(picked.count_blocks(source.family, source.prefix_len())).unwrap_or(usize::MAX);
        footprint.total = footprint.total.saturating_add(picked);
        footprint.pending = footprint.pending.saturating_add(picked);
        footprint.check_quota()?;
        let won = self.index.claims_of(&self.request.owner).filter(|(_, claim)| {
            claim.handout.token() == Some(&self.attempt.token) && source.usable.contains(claim.address)
        });
        footprint.excuse(picked.saturating_add(won.count()));
        if self.settings.keeps(Safeguard::FairShare) { footprint.check_share() } else { Ok(()) }
    }

    /// The addresses that the request's namespace has under its sharing key.
    pub fn shared_under_its_key(&self) -> impl Iterator<Item = Address> + use<'a, U> {
        super::sharing::candidates(self.index, self.request).map(|(_, claim)| claim.address)
    }

    /// The addresses that other requests in this process are writing now.
    pub fn in_flight(&self) -> &'a RangeSet {
        &self.local.in_flight_runs
    }
}
