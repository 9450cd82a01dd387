//! The next step for one address. Pure: it asks for the reads that it needs.
//!
//! Every write is decided twice: first from the index, which costs nothing and usually says to
//! rest, and then again from a live read of the owner.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cadastre_core::{
    Address, Claim, Kind, Live, Origin, Owner, Policy, Pool, Scale, UnixTime, Workload,
    retention::{Circumstances, Retention, retention},
};

use crate::{Action, Index, Settings, Slot, index::Handout, settings::Safeguard};

/// Time for a claim's watch to catch up with its object's, before concluding that it has none.
const ADOPTION_DELAY: Duration = Duration::from_secs(1);
/// How often to ask again about what no watch reports. Far below the 30 s promised for a release.
pub(super) const RECHECK: Duration = Duration::from_secs(5);

/// Slower, since a whole cluster's pods may have been imported at once.
const FOREIGN_POD_RECHECK: Duration = Duration::from_secs(25);

/// One address, as it was when we began to look at it.
///
/// The version and its age are fixed before any read. Only then does a read that finds no owner
/// show that none can come: every request older than the grace was over before the read began.
pub(super) struct Case {
    pub address: Address,
    pub slot: Slot,
    pub stood: Duration,
    /// The object that last gave up the address.
    pub departure: Option<Arc<Live>>,
    pub now: UnixTime,
    pub reads: BTreeMap<Owner, Option<Arc<Live>>>,
    pub fenced: bool,
    /// Once read: the workload's size, or `None` if it is gone.
    pub scales: BTreeMap<Workload, Option<Scale>>,
}

#[derive(Debug)]
pub(super) enum Step {
    Rest,
    Wait(Duration),
    Read(Owner),
    ReadScale(Workload),
    Fence(Owner),
    Write(Box<Claim>, Option<Action>),
    Release,
}

pub(super) struct Decider<'a> {
    pub index: &'a Index,
    pub settings: &'a Settings,
    pub case: &'a Case,
}

impl<'a> Decider<'a> {
    pub fn next_step(&self) -> Step {
        let Some(claim) = self.case.slot.claim() else {
            return match self.case.slot.holders().first() {
                None => Step::Rest,
                Some(_) if self.case.stood < ADOPTION_DELAY => {
                    Step::Wait(ADOPTION_DELAY.saturating_sub(self.case.stood))
                }
                Some(holder) => self.adopt(holder),
            };
        };
        match claim.owner.as_ref().and_then(|owner| self.known(owner)).filter(|owner| owner.holds(claim.address)) {
            Some(owner) => self.in_use(claim, owner),
            None if claim.foreign_pod => self.await_foreign_pod(claim),
            None => self.unused(claim),
        }
    }

    /// No watch shows a pod that another IPAM started, so it is read until it is gone.
    fn await_foreign_pod(&self, claim: &Claim) -> Step {
        if let Some(owner) = &claim.owner {
            match self.case.reads.get(owner) {
                None => return Step::Read(owner.clone()),
                Some(Some(pod)) if claim.is_on_foreign_pod(pod) => return Step::Wait(FOREIGN_POD_RECHECK),
                Some(_) => {}
            }
        }
        Step::Write(Claim { foreign_pod: false, awaiting_owner: false, owner_seen: true, ..claim.clone() }.into(), None)
    }

    /// The owner as read, or else as the index has it.
    fn known(&self, owner: &Owner) -> Option<&'a Live> {
        self.case.reads.get(owner).map_or_else(|| self.index.live(owner), Option::as_ref).map(Arc::as_ref)
    }

    /// `step`, once a live read has confirmed what it rests on.
    fn confirmed(&self, claim: &Claim, step: Step) -> Step {
        let Some(owner) = &claim.owner else { return step };
        if !self.case.reads.contains_key(owner) && self.settings.keeps(Safeguard::LiveRead) {
            return Step::Read(owner.clone());
        }
        // The controller's patch has no time limit, but it does carry the Node's resourceVersion.
        let patch_may_land =
            owner.kind() == Kind::Node && !claim.is_at_rest() && self.known(owner).is_some_and(Live::can_still_gain);
        if patch_may_land && !self.case.fenced && self.settings.keeps(Safeguard::NodeFence) {
            return Step::Fence(owner.clone());
        }
        step
    }

    fn adopt(&self, holder: &Live) -> Step {
        match self.case.reads.get(&holder.owner) {
            None => Step::Read(holder.owner.clone()),
            Some(Some(live)) if live.holds(self.case.address) => {
                Step::Write(adoption(self.index, self.settings, self.case.address, live).into(), Some(Action::Adopt))
            }
            Some(_) => Step::Wait(RECHECK),
        }
    }

    fn keeps_after_deletion(&self, claim: &Claim) -> bool {
        claim.policy != Policy::OnDelete || claim.is_granted() || self.hold_for(claim).is_some()
    }

    fn hold_for(&self, claim: &Claim) -> Option<Duration> {
        self.index.named_pool(claim).filter(|pool| !pool.draining)?.hold_for
    }

    fn until_grace(&self) -> Step {
        Step::Wait(self.settings.grace.saturating_sub(self.case.stood))
    }

    /// The claim's policy, now that `owner` has, or has just had, the address.
    fn policy_under(&self, claim: &Claim, owner: &Live, refiled: Option<&Arc<Pool>>) -> Policy {
        let pool = refiled.or(self.index.named_pool(claim));
        if claim.origin == Origin::Reserved || (pool.is_none() && claim.pool.is_some()) {
            return claim.policy;
        }
        let pool = pool.filter(|pool| !self.index.is_bystander(pool, owner, Some(claim)));
        // A claim that is given out again keeps the last owner's policy until now.
        let is_given_again = claim.owner_seen && claim.token.is_some();
        let is_new_tenure = is_given_again || claim.held_since.is_some() || claim.awaiting_owner || refiled.is_some();
        let default = pool.filter(|_| is_new_tenure).map_or(claim.policy, |pool| pool.policy);
        owner.policy.filter(|_| !pool.is_some_and(|pool| pool.lock_policy)).unwrap_or(default)
    }

    /// Usually rests: a claim in use needs a write only if something must outlive its owner.
    fn in_use(&self, claim: &Claim, owner: &Live) -> Step {
        let is_over = Handout { claim, stood: self.case.stood, witness: Some(owner) }.is_over(self.settings);
        let mut next = Claim {
            awaiting_owner: false,
            foreign_pod: false,
            held_since: None,
            quarantined: false,
            release_requested: false,
            ..claim.clone()
        };

        // A pool that we do not know may only be newer than our watch.
        let unfiled = self
            .index
            .named_pool(claim)
            .is_none()
            .then(|| self.index.layout().pool_around(claim.address, Some(owner)))
            .flatten()
            .filter(|pool| !self.index.is_bystander(pool, owner, None));
        let refiled = unfiled.filter(|_| claim.pool.is_none() || self.case.stood >= self.settings.grace);
        if let Some(pool) = refiled {
            next.pool = Some(pool.id.name.clone());
        }
        next.policy = self.policy_under(claim, owner, refiled);
        let misdescribed =
            owner.pod().filter(|pod| claim.owner_uid.as_ref() != Some(&owner.uid) || claim.node != pod.node);
        if let Some(pod) = misdescribed.filter(|_| is_over) {
            (next.owner_uid, next.node) = (Some(owner.uid.clone()), pod.node.clone());
        }
        next.owner_seen |= self.keeps_after_deletion(&next);

        if next == *claim {
            return if misdescribed.is_some() || unfiled.is_some() { self.until_grace() } else { Step::Rest };
        }
        next.owner_seen = true;
        if is_over {
            (next.token, next.reissued) = (None, false);
        }
        self.confirmed(claim, Step::Write(next.into(), None))
    }

    /// The object that the claim's last request landed on, if the watch has shown one with the address.
    fn last_user(&self, claim: &Claim) -> Option<&'a Live> {
        let holder = self.index.space().get(claim.address).and_then(Slot::rightful_holder);
        let witnesses = [
            holder,
            self.index.departure(claim.address),
            self.case.slot.rightful_holder(),
            self.case.departure.as_ref(),
        ];
        witnesses.into_iter().flatten().map(Arc::as_ref).find(|witness| {
            // A Service can lose an address and ask for it again, so its UID proves nothing.
            let is_tied = claim.token.is_some()
                && claim.owner_uid.as_ref() == Some(&witness.uid)
                && witness.owner.kind() != Kind::Service;
            is_tied || Handout { claim, stood: self.case.stood, witness: Some(witness) }.landed()
        })
    }

    fn unused(&self, claim: &Claim) -> Step {
        // Only a witness from before our reads may end a request: a later one could be alive now.
        let witness = self.case.slot.rightful_holder().or(self.case.departure.as_ref()).map(Arc::as_ref);
        let handout = Handout { claim, stood: self.case.stood, witness };
        let (owner, last_user) = (claim.owner.as_ref().and_then(|owner| self.known(owner)), self.last_user(claim));
        // Requests that are tied to a stored object end when no object of that name can take them.
        let has_no_target =
            handout.is_single(self.settings) && claim.owner_uid.is_some() && !owner.is_some_and(Live::can_still_gain);
        // An owner may have come and gone ahead of our watch, and earned a hold that is not on the claim yet.
        let is_held_anyway = claim.owner_seen && claim.policy != Policy::OnDelete;
        let awaits_witness = last_user.is_none()
            && !is_held_anyway
            && (self.keeps_after_deletion(claim) || claim.quarantined)
            && self.settings.keeps(Safeguard::WaitForWitness);

        if !handout.is_over(self.settings) && (!has_no_target || awaits_witness) {
            if last_user.is_some() && !claim.owner_seen && self.keeps_after_deletion(claim) {
                return Step::Write(Claim { owner_seen: true, ..claim.clone() }.into(), None);
            }
            return self.until_grace();
        }
        if let Some(intruder) =
            self.case.slot.holders().iter().find(|holder| Some(&holder.owner) != claim.owner.as_ref())
        {
            // A live object wins over a hold. A reservation is an operator's word, and is reported.
            return if claim.origin == Origin::Reserved && !claim.release_requested {
                Step::Rest
            } else {
                self.confirmed(claim, self.adopt(intruder))
            };
        }

        let next = self.put_to_rest(claim, last_user);
        let workload = next
            .workload
            .as_ref()
            .filter(|_| next.policy == Policy::WithWorkload && next.owner_seen && !next.is_granted());
        if let Some(workload) = workload.filter(|workload| !self.case.scales.contains_key(workload)) {
            return Step::ReadScale(workload.clone());
        }
        match retention(&next, &self.circumstances(&next)) {
            Retention::Free => self.confirmed(claim, Step::Release),
            _ if next != *claim => self.confirmed(claim, Step::Write(next.into(), Some(Action::Hold))),
            Retention::Until(end) if !claim.quarantined => {
                Step::Wait(Duration::from_secs(end.abs_diff(self.case.now).min(60)))
            }
            Retention::Indefinitely if claim.workload.is_none() && !claim.quarantined => Step::Rest,
            _ => Step::Wait(RECHECK),
        }
    }

    fn put_to_rest(&self, claim: &Claim, last_user: Option<&Live>) -> Claim {
        let mut next = Claim { token: None, reissued: false, ..claim.clone() };
        if let Some(owner) = last_user {
            next.policy = self.policy_under(claim, owner, None);
            (next.owner_seen, next.awaiting_owner, next.held_since) = (true, false, None);
            next.node = next.node.or_else(|| owner.pod()?.node.clone());
        }
        if next.held_since.is_none() && !next.is_granted() {
            next.quarantined = self.is_on_lost_node(&next);
            // Under OnDelete nothing records that the pod ran, and in doubt the address waits.
            next.owner_seen |= next.quarantined && next.policy == Policy::OnDelete;
            next.held_since = Some(self.case.now);
        }
        let has_served =
            |since: UnixTime| self.case.now.saturating_sub(since).unsigned_abs() > self.settings.quarantine.as_secs();
        next.quarantined &= self.is_on_lost_node(&next) && !next.held_since.is_some_and(has_served);
        next
    }

    fn is_on_lost_node(&self, claim: &Claim) -> bool {
        let node = claim.node.as_ref().and_then(|name| self.index.live(&Owner::node(name)));
        node.and_then(|node| node.node()).is_some_and(|node| node.not_ready)
    }

    fn circumstances(&self, claim: &Claim) -> Circumstances {
        let mut group = claim.group.iter().flat_map(|group| self.index.occupied_in_group(group));
        let pool = self.index.named_pool(claim);
        let shared = pool.and_then(|pool| pool.pod_rules()).is_some_and(|rules| rules.shared_groups);
        let scale = claim.workload.as_ref().and_then(|workload| *self.case.scales.get(workload)?);
        let is_interchangeable = claim.workload.as_ref().is_some_and(|workload| !workload.stable_names);
        Circumstances {
            now: self.case.now,
            hold_for: self.hold_for(claim),
            quarantine: self.is_on_lost_node(claim).then_some(self.settings.quarantine),
            moved_away: self.keeps_after_deletion(claim) && pool.is_some_and(|pool| self.has_moved_away(claim, pool)),
            scale,
            is_surplus: is_interchangeable
                && scale.and_then(Scale::entitlement).is_some_and(|most| self.index.is_surplus(claim, most)),
            group_is_running: group.any(|other| shared || other.namespace() == claim.namespace()),
        }
    }

    /// Whether the claim's pod or workload runs, and only on addresses that rule this one out.
    fn has_moved_away(&self, claim: &Claim, pool: &Pool) -> bool {
        let has_left = |pod: &Live| self.has_left(pod, claim.address, pool);
        if let Some(workload) = claim.workload.as_ref().filter(|workload| !workload.stable_names) {
            let mut successors = self.index.running_in_workload(workload).peekable();
            return successors.peek().is_some() && successors.all(|pod| has_left(pod));
        }
        let successor = claim.owner.as_ref().and_then(|owner| self.known(owner));
        successor.is_some_and(|pod| !pod.addresses.is_empty() && has_left(pod))
    }

    /// Whether `live` is a pod that runs on other addresses, and could not be given this one.
    fn has_left(&self, live: &Live, address: Address, pool: &Pool) -> bool {
        let Some(pod) = live.pod() else { return false };
        let asks_elsewhere = !pod.requested.is_empty() && !pod.requested.contains(address);
        let is_in_another_pool = || {
            pool.fault.is_none()
                && self.index.would_not_draw_on(pool, live)
                && !live.addresses.iter().any(|address| pool.ranges.contains(*address))
        };
        asks_elsewhere || is_in_another_pool()
    }
}

/// The claim for an address that a live object has.
pub(super) fn adoption(index: &Index, settings: &Settings, address: Address, live: &Live) -> Claim {
    let pool = index.layout().pool_around(address, Some(live));
    let is_foreign = settings.assigns_node_blocks && index.was_served_late(&live.owner) && live.tokens.is_empty();
    let earlier =
        live.addresses.iter().take_while(|other| **other != address).filter(|other| other.family() == address.family());
    let pod = live.pod();
    Claim {
        pool: pool.map(|pool| pool.id.name.clone()),
        policy: pool
            .filter(|pool| !index.is_bystander(pool, live, None))
            .map_or(live.policy.unwrap_or_default(), |pool| pool.policy_for(live.policy)),
        owner_uid: Some(live.uid.clone()),
        owner_seen: true,
        node: pod.and_then(|pod| pod.node.clone()),
        workload: pod.and_then(|pod| pod.workload.clone()),
        group: pod.and_then(|pod| pod.group.clone()),
        position: u8::try_from(earlier.count()).unwrap_or(u8::MAX),
        ..Claim::new(
            address,
            Some(live.owner.clone()),
            if is_foreign { Origin::OtherAllocator } else { Origin::Adopted },
        )
    }
}
