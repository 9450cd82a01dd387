//! The next step for one address. This is pure: it asks for the reads that it needs.
//!
//! Every write is decided twice: first from the index, which costs nothing and usually says to rest, and then again
//! from a live read of the owner.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cadastre_core::{
    Address, Claim, Controller, Handout, Lineage, Live, Origin, Owner, Placement, Policy, Pool, Scale, Tenure,
    Transition, UnixTime, Workload,
    retention::{Circumstances, Retention, retention},
};

use super::{adoption::adoption, follow::Unread, peers};
use crate::{
    index::{Departure, Index, Requests, ShownBy, Slot},
    settings::{Safeguard, Settings},
    tenancy::may_take_up,
    uses::{Landing, Uses, may_linger},
};

/// The time for a claim's watch to catch up with its object's, before concluding that the object has no claim.
const ADOPTION_DELAY: Duration = Duration::from_secs(1);
/// How often to ask again about what no watch reports. It is far below the 30 s that are promised for a release.
pub(super) const RECHECK: Duration = Duration::from_secs(5);
/// This is slower, since a whole cluster's owners may have been imported at once.
const FOREIGN_RECHECK: Duration = Duration::from_secs(25);
/// The wall clock may be set while a timed hold runs, so it is read at least this often.
const LONGEST_TIMED_WAIT: Duration = Duration::from_mins(1);

/// One address as it was when we began to look at it, and what we have read since.
///
/// The version and its age are fixed before any read. Only then does a read that finds no owner show that none can
/// come: every request older than the grace was over before the read began.
pub(super) struct Snapshot {
    pub address: Address,
    pub slot: Slot,
    pub age: Duration,
    /// An object of the claim's owner that has lately given up the address.
    pub departure: Option<Departure>,
    /// The same for those who share the claim.
    pub departed_sharers: Vec<Arc<Live>>,
    pub now: UnixTime,
    pub reads: BTreeMap<Owner, Option<Arc<Live>>>,
    pub is_fenced: bool,
    /// The size of each workload that was read, or `None` if it is gone.
    pub scales: BTreeMap<Workload, Option<Scale>>,
    pub lineages: BTreeMap<Controller, Lineage>,
}

impl Snapshot {
    pub fn take<U>(index: &Index<U>, address: Address, now: UnixTime) -> Option<Self> {
        let slot = index.space().get(address)?.clone();
        let departure = slot.claim().and_then(|claim| index.departure(claim)).cloned();
        let shares = slot.claim().into_iter().flat_map(Claim::shares);
        let departed_sharers = shares.filter_map(|share| index.departure_of(address, share)).cloned().collect();
        let (reads, scales, lineages) = Default::default();
        Some(Self {
            address,
            age: slot.age(),
            slot,
            departure,
            departed_sharers,
            now,
            reads,
            is_fenced: false,
            scales,
            lineages,
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Nothing is to be done until something changes.
    Rest,
    /// Something falls due after this long.
    Wait(Duration),
    /// Something may change that no watch reports.
    Poll(Duration),
    Read(Owner),
    ReadScale(Workload),
    Trace(Controller),
    Fence(Owner),
    Commit(Transition),
}

/// Whether an operator has turned one of our claims into a reservation, and no replica has written it since. Until one
/// does, an older version may not read it as a reservation. An unconfirmed claim is about to be written in any case.
fn is_newly_reserved(claim: &Claim) -> bool {
    claim.origin == Origin::Reserved && claim.updated.is_none() && claim.tenure != Tenure::Unconfirmed
}

pub(super) struct Decider<'a, U> {
    pub index: &'a Index<U>,
    pub settings: &'a Settings,
    pub snapshot: &'a Snapshot,
}

impl<'a, U: Uses> Decider<'a, U> {
    pub fn next_step(&self) -> Step {
        let Snapshot { slot, age, .. } = self.snapshot;
        let Some(claim) = slot.claim() else {
            return match slot.first_to_adopt(self.snapshot.address) {
                None => Step::Rest,
                Some(_) if *age < ADOPTION_DELAY => Step::Wait(ADOPTION_DELAY.saturating_sub(*age)),
                Some(holder) => self.adopt(holder),
            };
        };
        if is_newly_reserved(claim) {
            return Step::Commit(Transition::Place(claim.clone().into()));
        }
        if let Some(step) = self.tend_sharers(claim) {
            return step;
        }
        match self.owner_of(claim).filter(|owner| owner.holds(claim.address)) {
            // Someone else gave it the address, so the claim stays as it is until the owner has gone.
            Some(owner) if !owner.was_given(claim.address) => {
                if slot.holder(&owner.owner).is_some() {
                    Step::Rest
                } else {
                    Step::Poll(FOREIGN_RECHECK)
                }
            }
            Some(owner) => self.in_use(claim, owner),
            // It is reserved for one owner, and others with that owner's key have it.
            None if !claim.shares().is_empty() => Step::Rest,
            None if claim.tenure == Tenure::Foreign => self.await_foreign_owner(claim),
            None => self.unused(claim),
        }
    }

    /// The claim's owner as it was read, or else as the index has it.
    fn owner_of(&self, claim: &Claim) -> Option<&'a Live> {
        self.latest(claim.owner.as_ref()?)
    }

    pub fn latest(&self, owner: &Owner) -> Option<&'a Live> {
        self.snapshot.reads.get(owner).map_or_else(|| self.index.live(owner), Option::as_ref).map(Arc::as_ref)
    }

    fn requests<'c>(&self, claim: &'c Claim, witness: Option<&'c Live>) -> Requests<'c> {
        Requests { claim, age: self.snapshot.age, witness }
    }

    pub fn until_grace(&self) -> Step {
        Step::Wait(self.settings.grace.saturating_sub(self.snapshot.age))
    }

    /// `step`, once a live read has confirmed what it rests on.
    fn confirmed(&self, claim: &Claim, step: Step) -> Step {
        let Some(owner) = &claim.owner else { return step };
        if !self.snapshot.reads.contains_key(owner) && self.settings.keeps(Safeguard::LiveRead) {
            return Step::Read(owner.clone());
        }
        let needs_fence = |live: &Live| live.can_gain && U::of(live.kind()).landing() == Landing::UntilFenced;
        let may_still_land = !claim.is_at_rest() && self.owner_of(claim).is_some_and(needs_fence);
        if may_still_land && !self.snapshot.is_fenced && self.settings.keeps(Safeguard::Fence) {
            return Step::Fence(owner.clone());
        }
        step
    }

    fn adopt(&self, holder: &Live) -> Step {
        let address = self.snapshot.address;
        match self.snapshot.reads.get(&holder.owner) {
            None => Step::Read(holder.owner.clone()),
            Some(Some(live)) if live.holds(address) => {
                Step::Commit(Transition::Adopt(adoption(self.index, address, live).into()))
            }
            Some(_) => Step::Wait(RECHECK),
        }
    }

    /// An owner that another IPAM started need not show its address, so it is read until it is gone.
    fn await_foreign_owner(&self, claim: &Claim) -> Step {
        match claim.owner.as_ref().map(|owner| (owner, self.snapshot.reads.get(owner))) {
            Some((owner, None)) => Step::Read(owner.clone()),
            Some((_, Some(Some(live)))) if claim.is_on_foreign_owner(live) => Step::Poll(FOREIGN_RECHECK),
            _ => Step::Commit(Transition::Confirm),
        }
    }

    /// The claim's policy, now that `owner` has, or has just had, the address.
    fn policy_under(&self, claim: &Claim, owner: &Live, refiled: Option<&Arc<Pool>>) -> Policy {
        let pool = refiled.or(self.index.named_pool(claim));
        if claim.origin == Origin::Reserved || (pool.is_none() && claim.pool.is_some()) {
            return claim.policy;
        }
        let pool = pool.filter(|pool| !self.index.is_bystander(pool, owner, Some(claim)));
        let is_new_tenure = match claim.tenure {
            Tenure::Unconfirmed => false,
            // A claim that is given out again keeps the last owner's policy until now.
            Tenure::Confirmed => !claim.is_at_rest(),
            Tenure::Held { .. } | Tenure::Quarantined { .. } | Tenure::AwaitingOwner | Tenure::Foreign => true,
        };
        let default = pool.filter(|_| is_new_tenure || refiled.is_some()).map_or(claim.policy, |pool| pool.policy);
        let is_locked = self.index.layout().locks_policy(owner.kind(), pool.map(Arc::as_ref));
        owner.policy.filter(|wanted| !is_locked && may_take_up(self.index, claim, *wanted)).unwrap_or(default)
    }

    /// This usually rests: a claim in use needs a write only if something must outlive its owner.
    fn in_use(&self, claim: &Claim, owner: &Live) -> Step {
        let index = self.index;
        let is_over = self.requests(claim, Some(owner)).are_over(self.settings);
        let around = || index.layout().pool_around(claim.address, Some(owner));
        let unfiled =
            index.named_pool(claim).map_or_else(around, |_| None).filter(|pool| !index.is_bystander(pool, owner, None));
        // A pool that we do not know may only be newer than our watch.
        let refiled = unfiled.filter(|_| claim.pool.is_none() || self.snapshot.age >= self.settings.grace);
        // While a request is outstanding, the UID and the host speak for that request.
        let is_misdescribed = U::of(owner.kind()).landing() == Landing::OnOneObject
            && (claim.owner_uid.as_ref() != Some(&owner.uid) || claim.placement.host != owner.placement.host);
        let (uid, host) = if is_misdescribed && is_over {
            (Some(owner.uid.clone()), owner.placement.host.clone())
        } else {
            (claim.owner_uid.clone(), claim.placement.host.clone())
        };
        let placement = match self.placement_in_use(claim, owner) {
            Ok(placement) if is_over => Placement { host, ..placement },
            Err(unread) if is_over => return Step::Trace(*unread),
            Ok(_) | Err(_) => claim.placement.clone(),
        };
        // The policy must be judged with the workload that it will apply to.
        let policy = self.policy_under(&Claim { placement: placement.clone(), ..claim.clone() }, owner, refiled);
        let transition = Transition::Use {
            pool: refiled.map(|pool| pool.id.name.as_str().into()).or_else(|| claim.pool.clone()),
            policy,
            uid,
            placement,
            handout: if is_over { Handout::AtRest } else { claim.handout.clone() },
        };

        // Neither the end of its requests, nor the proof of use on a claim that is not kept, is worth a write.
        let mut next = Claim { handout: claim.handout.clone(), ..transition.applied_to(claim) };
        if claim.tenure == Tenure::Unconfirmed && !index.is_kept(&next) {
            next.tenure = Tenure::Unconfirmed;
        }
        if next != *claim {
            self.confirmed(claim, Step::Commit(transition))
        } else if is_misdescribed || unfiled.is_some() {
            self.until_grace()
        } else {
            Step::Rest
        }
    }

    /// The object that the claim's last request landed on, if the watch has shown one with the address.
    fn last_user(&self, claim: &Claim) -> Option<&'a Live> {
        let (index, snapshot) = (self.index, self.snapshot);
        let holder = index.space().get(claim.address).and_then(Slot::rightful_holder);
        let [gone, was_gone] =
            [index.departure(claim), snapshot.departure.as_ref()].map(|departure| Some(&departure?.live));
        let witnesses = [holder, gone, snapshot.slot.rightful_holder(), was_gone];
        witnesses.into_iter().flatten().map(Arc::as_ref).find(|witness| {
            let is_tied = !claim.is_at_rest()
                && claim.owner_uid.as_ref() == Some(&witness.uid)
                && U::of(witness.kind()).landing().lands_once();
            is_tied || self.requests(claim, Some(witness)).last_has_landed()
        })
    }

    /// The object that the claim was last written for, as we last saw it. A create leaves no UID on a claim.
    pub fn departed(&self, claim: &Claim) -> Option<&'a Live> {
        let is_the_one = |owner: &&Live| claim.owner_uid.as_ref().map_or(claim.is_at_rest(), |uid| *uid == owner.uid);
        self.snapshot.departure.as_ref().map(|departure| &*departure.live).filter(is_the_one)
    }

    /// Whether a list has hidden the last changes of `owner`, which another replica may have put on the claim.
    pub fn may_be_outdated(&self, claim: &Claim, owner: &Live) -> bool {
        let mut departures = self.index.departure(claim).into_iter().chain(&self.snapshot.departure);
        claim.tenure == Tenure::Confirmed
            && departures.any(|departure| departure.shown_by == ShownBy::List && departure.live.uid == owner.uid)
    }

    /// Whether a request for the address could still be stored, or could turn out to have been.
    fn must_wait(&self, claim: &Claim, last_user: Option<&Live>) -> bool {
        // Only a witness from before our reads may end a request: a later one could be alive now.
        let requests = self.requests(claim, self.snapshot.departure.as_ref().map(|departure| &*departure.live));
        // Requests that are tied to a stored object end when no object of that name can take them.
        let has_no_target = requests.is_single(self.settings)
            && claim.owner_uid.is_some()
            && !self.owner_of(claim).is_some_and(|owner| owner.can_gain);
        // An owner may have come and gone ahead of our watch, and earned a hold that is not on the claim yet.
        let is_held_anyway = claim.tenure.was_used() && claim.policy != Policy::OnDelete;
        let awaits_witness = last_user.is_none()
            && !is_held_anyway
            && self.index.is_kept(claim)
            && self.settings.keeps(Safeguard::WaitForWitness);
        !requests.are_over(self.settings) && (!has_no_target || awaits_witness)
    }

    fn unused(&self, claim: &Claim) -> Step {
        let last_user = self.last_user(claim);
        let has_earned_hold = last_user.is_some() && !claim.tenure.was_used() && self.index.is_kept(claim);
        let meanwhile = |step| if has_earned_hold { Step::Commit(Transition::Confirm) } else { step };
        // A read has overtaken the watch. What keeps the address depends on the owner's last policy and controller,
        // and only the watch can still show those.
        let then_and_now = [Some(&self.snapshot.slot), self.index.space().get(claim.address)];
        if then_and_now.into_iter().flatten().any(|slot| slot.rightful_holder().is_some()) {
            return meanwhile(Step::Rest);
        }
        if self.must_wait(claim, last_user) {
            return meanwhile(self.until_grace());
        }
        // One that was only found on the address keeps everyone off it, and takes no hold away.
        let mut holders = self.snapshot.slot.holders().iter().filter(|holder| holder.was_given(claim.address));
        if let Some(intruder) = holders.find(|holder| Some(&holder.owner) != claim.owner.as_ref()) {
            // A live object wins over a hold. A reservation is an operator's word, so the intruder is only reported.
            let stands = claim.origin == Origin::Reserved && !claim.release_requested;
            return if stands { Step::Rest } else { self.confirmed(claim, self.adopt(intruder)) };
        }

        let hold = match self.hold(claim, last_user) {
            Ok(hold) => hold,
            Err(unread) => return Step::Trace(*unread),
        };
        let next = hold.applied_to(claim);
        let depends_on_workload = next.policy == Policy::WithWorkload && next.tenure.was_used() && !next.is_granted();
        let workload = next.placement.workload.as_deref();
        let is_gone = |workload: &Workload| self.snapshot.scales.get(workload) == Some(&None);
        let mut keepers =
            workload.into_iter().chain(next.placement.top.as_deref().filter(|_| workload.is_some_and(is_gone)));
        if let Some(unread) = keepers.find(|keeper| depends_on_workload && !self.snapshot.scales.contains_key(keeper)) {
            return Step::ReadScale(unread.clone());
        }
        match retention(&next, &self.circumstances(&next)) {
            Retention::Free => self.confirmed(claim, Step::Commit(Transition::Release)),
            _ if next != *claim => self.confirmed(claim, Step::Commit(hold)),
            _ if next.tenure.is_quarantined() => Step::Wait(RECHECK),
            Retention::Until(end) => {
                Step::Wait(Duration::from_secs(end.abs_diff(self.snapshot.now)).min(LONGEST_TIMED_WAIT))
            }
            Retention::Indefinitely if workload.is_none() => Step::Rest,
            Retention::Indefinitely | Retention::WithWorkload => Step::Poll(RECHECK),
        }
    }

    /// The transition that puts the claim to rest, whether or not anything then keeps it.
    fn hold(&self, claim: &Claim, last_user: Option<&Live>) -> Result<Transition, Unread> {
        let now = self.snapshot.now;
        let departed = self.departed(claim).filter(|owner| !self.may_be_outdated(claim, owner));
        let policy = match (last_user, departed) {
            // The claim may also still have the policy of the owner before, so in doubt the longer hold wins.
            (Some(owner), _) if self.may_be_outdated(claim, owner) => {
                self.policy_under(claim, owner, None).max(claim.policy)
            }
            (Some(owner), _) => self.policy_under(claim, owner, None),
            // It may have been annotated just before it went. It may also be an earlier namesake, though, so it never
            // shortens a hold. One that was only found on the address has no say, since no admission judged it.
            (None, Some(owner)) if claim.tenure == Tenure::Confirmed && owner.was_given(claim.address) => {
                self.policy_under(claim, owner, None).max(claim.policy)
            }
            (None, _) => claim.policy,
        };
        let host = claim.placement.host.clone().or_else(|| last_user?.placement.host.clone());
        let may_linger = may_linger(self.index, claim, host.as_deref());
        let has_served = |since: UnixTime| now.abs_diff(since) > self.settings.quarantine.as_secs();
        let tenure = match last_user.map_or(claim.tenure, |_| Tenure::Confirmed) {
            // Only the stored claim can tell the API server that a reservation is idle, and may be given another owner.
            tenure if claim.origin == Origin::Reserved && tenure.was_used() && !may_linger => Tenure::Unconfirmed,
            tenure if claim.origin == Origin::Reserved => tenure,
            // Under OnDelete nothing records that the owner ran, and in doubt the address waits.
            Tenure::Unconfirmed if may_linger && policy == Policy::OnDelete => Tenure::Quarantined { since: now },
            Tenure::Confirmed if may_linger => Tenure::Quarantined { since: now },
            Tenure::Confirmed => Tenure::Held { since: now },
            Tenure::Quarantined { since } if !may_linger || has_served(since) => Tenure::Held { since },
            tenure => tenure,
        };
        let placement = Placement { host, ..self.placement_at_rest(claim, policy, last_user)? };
        Ok(Transition::Hold { policy, tenure, placement })
    }

    fn circumstances(&self, claim: &Claim) -> Circumstances {
        let (index, pool) = (self.index, self.index.named_pool(claim));
        let scale_of = |workload: Option<&Workload>| self.snapshot.scales.get(workload?)?.clone();
        // The top keeps what a workload of its own leaves, for the next one. Its size is not that workload's.
        let of_top = || scale_of(claim.placement.top.as_deref()).map(|_| Scale::default());
        let scale = scale_of(claim.placement.workload.as_deref()).or_else(of_top);
        let entitlement = scale.as_ref().and_then(Scale::entitlement);
        let host = claim.kind().zip(claim.placement.host.as_deref());
        let has_moved_away = |pool: &Arc<Pool>| peers::has_moved_away(index, claim, self.owner_of(claim), pool);
        Circumstances {
            now: self.snapshot.now,
            quarantine: may_linger(index, claim, claim.placement.host.as_deref()).then_some(self.settings.quarantine),
            moved_away: index.is_kept(claim) && pool.is_some_and(has_moved_away),
            scale,
            running_peers: index.running_peers(claim),
            host_is_gone: host.is_some_and(|(kind, host)| U::of(kind).is_host_gone(index, host)),
            is_surplus: entitlement.is_some_and(|most| peers::is_surplus(index, claim, most)),
            group_is_running: peers::group_is_running(index, claim),
            ..index.timed_holds(claim)
        }
    }
}
