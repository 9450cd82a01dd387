//! How much of a source one namespace may have. This is pure.
//!
//! There are three bounds. Each stops only further addresses: none takes one away.
//!
//! - The *quota*, if the operator has set one, bounds what is in use, pending and held.
//! - In a source that other namespaces use too, what a namespace ties up without live objects is its *share*. That may
//!   be half of what would be free without it.
//! - There, a namespace could also fill the source with live objects that ask to be held for ever, and then delete
//!   them all. So these *promises* are bounded in the same way, while they are still in use.

use cadastre_core::{Claim, ClaimState, Placement, Policy, Pool, Reason, Refusal, Request, Source};

use crate::{
    index::{Index, Slot, Tally},
    local::LocalState,
    store::{Revision, Stored},
    uses::Uses,
};

/// While this many times a namespace's share is free, the replicas cannot overshoot it even if none sees the others.
const AMPLE: usize = 16;

/// What one namespace has in one source.
pub struct Footprint<'a> {
    pub source: &'a Source,
    pub namespace: &'a str,
    pub quota: Option<usize>,
    /// In use, pending and held.
    pub total: usize,
    pub pending: usize,
    pub held: usize,
    /// Of `held`, those that neither the pool's own policy nor an operator keeps.
    held_by_choice: usize,
    /// In use or pending, and to be held for ever at the namespace's own wish.
    promised: usize,
    /// The operator has given this very namespace a quota, or lets the namespaces share their holds.
    is_trusted: bool,
    is_policy_locked: bool,
    room: Room,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    /// No other namespace may use the source.
    Own,
    Ample,
    /// Only this many addresses are free.
    Tight(usize),
}

impl<'a> Footprint<'a> {
    pub fn of<U: Uses>(index: &Index<U>, source: &'a Source, namespace: &'a str) -> Self {
        Self::while_writing(index, source, namespace, None)
    }

    /// It also counts what this process is writing now.
    pub(crate) fn while_writing<U: Uses>(
        index: &Index<U>,
        source: &'a Source,
        namespace: &'a str,
        local: Option<&LocalState>,
    ) -> Self {
        let (id, nothing) = (source.id(), Tally::default());
        let tally = index.tallies().of(namespace, &id).unwrap_or(&nothing);
        let quota = &index.layout().limits_of(source.pool.as_deref()).quota;
        let mut this = Self {
            source,
            namespace,
            quota: quota.of(namespace),
            total: tally.total,
            pending: tally.pending.len(),
            held: tally.held.len(),
            held_by_choice: tally.held_beyond(pool_policy(source.pool.as_deref())),
            promised: tally.promised_beyond(pool_policy(source.pool.as_deref())),
            is_trusted: quota.namespaces.contains_key(namespace)
                || source.pool.as_ref().is_some_and(|pool| pool.shares_groups()),
            is_policy_locked: index.layout().locks_policy(id.kind, source.pool.as_deref()),
            room: Room::Own,
        };
        let mut spoken_for = 0;
        let in_flight = local.into_iter().flat_map(|local| &local.in_flight);
        for (address, writer) in in_flight.filter(|(address, _)| source.usable.contains(**address)) {
            let claim = index.claim(*address);
            spoken_for += usize::from(claim.is_none());
            if writer.namespace.as_deref() == Some(namespace) {
                this.total += usize::from(claim.is_none());
                this.pending += usize::from(claim.is_none());
                let is_counted = claim.is_some_and(|claim| this.is_promise(claim));
                this.promised += usize::from(writer.is_promise && !is_counted);
            }
        }
        if source.pool_id().is_none_or(|pool| index.uses.is_shared(pool)) {
            let ample = AMPLE * (this.held_by_choice + this.pending + this.promised + 1);
            let free = source.free_up_to(index.space(), ample + spoken_for).saturating_sub(spoken_for);
            this.room = if free < ample { Room::Tight(free) } else { Room::Ample };
        }
        this
    }

    /// Counts as if this claim of the namespace had not been made.
    pub(crate) fn leave_out(&mut self, claim: &Claim, state: ClaimState) {
        self.total = self.total.saturating_sub(1);
        match state {
            ClaimState::Pending => self.pending = self.pending.saturating_sub(1),
            ClaimState::Held => self.held = self.held.saturating_sub(1),
            ClaimState::InUse | ClaimState::Reserved => {}
        }
        self.promised = self.promised.saturating_sub(self.is_promise(claim).into());
        if let Room::Tight(free) = &mut self.room {
            *free += 1;
        }
    }

    /// A request's own addresses do not count as tied up, or one that needs all of a small pool could never be served.
    pub(crate) fn excuse(&mut self, own_picks: usize) {
        self.pending = self.pending.saturating_sub(own_picks);
    }

    /// Whether claims that other processes have just written could decide the matter.
    pub(crate) fn needs_recount(&self) -> bool {
        self.quota.is_some() || matches!(self.room, Room::Tight(_))
    }

    pub(crate) fn is_promise(&self, claim: &Claim) -> bool {
        is_promise(self.source.pool.as_deref(), &claim.placement, claim.policy)
    }

    /// Refuses one more address, if that would pass the quota.
    pub fn check_quota(&self) -> Result<(), Refusal> {
        let Some(quota) = self.quota.filter(|quota| self.total >= *quota) else { return Ok(()) };
        let Self { source, namespace, total, pending, held, .. } = self;
        let in_use = total.saturating_sub(pending + held);
        let parts = [(in_use, "in use"), (*pending, "pending"), (*held, "held")];
        let parts = cadastre_core::list(
            parts.iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!("{count} {how}")),
        );
        let steps = [
            (*held > 0).then(|| self.how_to_let_go()),
            (*pending > 0).then(|| "wait for the pending claims to lapse".into()),
            (in_use > 0).then(|| format!("delete a {}", source.id().kind.owner_kind())),
            Some("ask an operator to raise the quota".into()),
        ];
        Err(self.refusal(
            Reason::QuotaExceeded,
            format!(
                "of the {} addresses in {source}, namespace {namespace} has {total}{}, and its quota is {quota}; {}",
                source.family,
                if parts.is_empty() { parts } else { format!(" ({parts})") },
                steps.into_iter().flatten().collect::<Vec<String>>().join(", or ")
            ),
        ))
    }

    /// Refuses one more address, if the namespace has its share. One that ties up nothing may take the last address.
    pub fn check_share(&self) -> Result<(), Refusal> {
        match self.room {
            // A source that is full has a refusal of its own.
            Room::Own | Room::Ample | Room::Tight(0) => Ok(()),
            Room::Tight(free) if self.held_by_choice >= free => Err(self.over_its_share(Reason::TooManyHeld, free)),
            Room::Tight(free) if self.held_by_choice + self.pending >= free => {
                Err(self.over_its_share(Reason::TooManyPending, free))
            }
            Room::Tight(_) => Ok(()),
        }
    }

    /// Refuses to renew an owner's claims, `own` of which are tied up, unless it could take them if they were free.
    /// Each renewal starts the grace again, so rejected creates could otherwise keep any number of claims for ever.
    pub(crate) fn check_renewal(&self, own: usize) -> Result<(), Refusal> {
        match self.room {
            Room::Tight(free) if (self.held_by_choice + self.pending).saturating_sub(own) >= free + own.max(1) => {
                Err(self.over_its_share(
                    if self.pending > own { Reason::TooManyPending } else { Reason::TooManyHeld },
                    free,
                ))
            }
            Room::Own | Room::Ample | Room::Tight(_) => Ok(()),
        }
    }

    fn over_its_share(&self, reason: Reason, free: usize) -> Refusal {
        let Self { source, namespace, pending, held_by_choice: held, .. } = self;
        let (tied_up, step) = if reason == Reason::TooManyHeld {
            (format!("{held} held"), self.how_to_let_go())
        } else {
            let and_held = if *held > 0 { format!(", and {held} held") } else { String::new() };
            let step = "mend the rejected manifests, and try again when those claims lapse after the claim grace";
            (format!("{pending} claimed for objects that were never stored or are gone{and_held}"), step.into())
        };
        self.refusal(
            reason,
            format!(
                "of the addresses in {source}, namespace {namespace} has {tied_up}, with {free} free; in a range that \
                 others use, a namespace may tie up at most half of what is free without live objects; {step}"
            ),
        )
    }

    /// Refuses `count` more promises, unless each could be granted in its turn.
    pub(crate) fn check_promises<U>(&self, index: &Index<U>, count: usize) -> Result<(), Refusal> {
        let Self { source, namespace, .. } = self;
        let kept = self.held_by_choice + self.promised;
        let free = match self.room {
            Room::Own => return Ok(()),
            Room::Ample => source.free_up_to(index.space(), 2 * (kept + count)),
            Room::Tight(free) => free,
        };
        let would_be_free = free + self.total.saturating_sub(self.held + self.promised);
        let before_the_last = count.saturating_sub(1);
        let kept_by_then = kept + before_the_last;
        if kept_by_then == 0 || kept_by_then < would_be_free.saturating_sub(before_the_last) || self.is_trusted {
            return Ok(());
        }
        let and_asks = if count > 1 { format!(", and this request asks for {count} more") } else { String::new() };
        let or_let_go = if self.held_by_choice > 0 { format!(", or {}", self.how_to_let_go()) } else { String::new() };
        Err(self.refusal(
            Reason::TooManyHeld,
            format!(
                "of the addresses in {source}, namespace {namespace} has {kept} held or to be held, which leaves \
                 {would_be_free} free{and_asks}; in a range that others use, a namespace may keep at most half; do \
                 without the release-policy annotation, or ask an operator for a reservation or a quota of its own{or_let_go}"
            ),
        ))
    }

    fn how_to_let_go(&self) -> String {
        let by_itself = if self.source.pool.as_ref().is_some_and(|pool| pool.hold().is_some()) {
            "wait until the pool's holdFor has passed, or "
        } else if self.is_policy_locked {
            ""
        } else {
            "create each owner again with the release policy OnDelete and delete it, or "
        };
        format!(
            "let go of what `kubectl ipam list -n {0} --state held` shows: {by_itself}have an operator run \
             `kubectl ipam release --held -n {0}`",
            self.namespace
        )
    }

    fn refusal(&self, reason: Reason, message: String) -> Refusal {
        reason.because(message).from_source(self.source.id())
    }
}

fn pool_policy(pool: Option<&Pool>) -> Policy {
    pool.map_or(Policy::OnDelete, |pool| pool.policy)
}

/// Whether a claim under `policy` may be held for ever, though the pool's own policy would not hold it so.
pub(crate) fn is_promise(pool: Option<&Pool>, placement: &Placement, policy: Policy) -> bool {
    policy > pool_policy(pool) && placement.may_hold_for_ever(policy)
}

fn footprint_around<'a, U: Uses>(index: &'a Index<U>, claim: &'a Claim) -> Option<Footprint<'a>> {
    Some(Footprint::of(index, index.layout().source(&claim.source_id()?)?, claim.namespace()?))
}

/// Whether an operator has granted the claim, or an object has had its address.
pub(crate) fn is_earned<U: Uses>(index: &Index<U>, claim: &Claim, request: &Request) -> bool {
    claim.is_granted()
        || claim.tenure.was_used()
        || index.space().get(claim.address).is_some_and(|slot| slot.is_in_use_for(request))
}

/// Whether its namespace has room for a claim that no admission has judged.
pub(crate) fn is_within_quota<U: Uses>(index: &Index<U>, claim: &Claim) -> bool {
    footprint_around(index, claim).is_none_or(|footprint| footprint.quota.is_none_or(|quota| footprint.total < quota))
}

/// Whether the claim may take up the policy that its owner asks for, after admission has passed.
pub fn may_take_up<U: Uses>(index: &Index<U>, claim: &Claim, wanted: Policy) -> bool {
    let is_new = wanted > claim.policy && claim.placement.may_hold_for_ever(wanted);
    is_new.then(|| footprint_around(index, claim)).flatten().is_none_or(|footprint| {
        !is_promise(footprint.source.pool.as_deref(), &claim.placement, wanted)
            || footprint.is_promise(claim)
            || footprint.check_promises(index, 1).is_ok()
    })
}

/// The same for the workload that its owner has come to belong to.
pub(crate) fn may_follow<U: Uses>(index: &Index<U>, claim: &Claim, placement: &Placement) -> bool {
    let is_new = !claim.may_be_held_for_ever() && placement.may_hold_for_ever(claim.policy);
    is_new.then(|| footprint_around(index, claim)).flatten().is_none_or(|footprint| {
        !is_promise(footprint.source.pool.as_deref(), placement, claim.policy)
            || footprint.check_promises(index, 1).is_ok()
    })
}

/// What its namespace had before the claim that we have just written. The watch must have delivered that write.
///
/// The store orders all writes, so of two claims that race for the last place, the later one counts the earlier, and
/// the earlier leaves out the later. A claim whose place in that order is unknown is counted, which can only refuse too
/// much.
pub(crate) fn footprint_before<'a, U: Uses>(index: &'a Index<U>, ours: &'a Stored) -> Option<Footprint<'a>> {
    footprint_at(index, ours, slot_of(index, ours).and_then(|slot| slot.counted_since).unwrap_or(ours.revision))
}

/// The same for what a renewal adds to a claim, which takes its place in the order by that write and not by the first.
pub(crate) fn footprint_before_its_last_write<'a, U: Uses>(
    index: &'a Index<U>,
    ours: &'a Stored,
) -> Option<Footprint<'a>> {
    footprint_at(index, ours, ours.revision)
}

fn slot_of<'a, U: Uses>(index: &'a Index<U>, ours: &Stored) -> Option<&'a Slot> {
    index.space().get(ours.claim.address).filter(|slot| slot.stored().is_some_and(|now| now.uid == ours.uid))
}

fn footprint_at<'a, U: Uses>(index: &'a Index<U>, ours: &'a Stored, our_place: Revision) -> Option<Footprint<'a>> {
    let claim = &ours.claim;
    let mut footprint = footprint_around(index, claim)?;
    if let Some(slot) = slot_of(index, ours) {
        footprint.leave_out(claim, slot.state());
    }
    let pending =
        index.tallies().of(footprint.namespace, &footprint.source.id()).into_iter().flat_map(|tally| &tally.pending);
    let others = pending.filter(|address| **address != claim.address).filter_map(|address| index.space().get(*address));
    for later in others.filter(|slot| slot.counted_since.is_some_and(|place| place > our_place)) {
        footprint.leave_out(later.claim()?, ClaimState::Pending);
    }
    Some(footprint)
}
