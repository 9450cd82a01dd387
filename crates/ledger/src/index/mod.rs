//! What the watches have shown: claims and live objects of every use, in one address space.
//!
//! Each watch keeps its own order, and there is none between two watches. Taking in one event costs a few look-ups,
//! however large the cluster is.

mod circles;
mod departures;
mod holders;
mod requests;
mod slot;
mod tallies;

#[cfg(test)]
mod holders_tests;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use cadastre_core::{
    Address, Claim, ClaimState, Labels, Layout, Live, Origin, Owner, Pool, PoolKind, RangeSet, Share, Space, Text,
    retention::Circumstances,
};
use circles::Circles;
pub use circles::{Circle, Standing};
use departures::Departures;
pub(crate) use departures::{Departure, ShownBy};
pub(crate) use requests::Requests;
pub use slot::Slot;
use tallies::Step;
pub use tallies::{Tallies, Tally};

use crate::store::{Revision, Stored, Uid};

/// What a controller may have to look at again.
#[derive(Clone, Debug)]
pub enum Changed {
    /// This comes first, since a listener has missed all that came before, and again after each list of the claims.
    Everything,
    Address(Address),
    Owner(Owner),
    /// Its labels, or a claim of its own that its live objects do not show.
    Namespace(String),
    /// A pool as it was before an edit, or as it is after one.
    Pool(Arc<Pool>),
    /// What the pools can give.
    Layout,
    /// The settings of the default range.
    DefaultRange,
}

/// How a version of a claim has reached the index.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    /// It is the claim's first version, or follows directly on the one that the index has.
    InOrder,
    AfterAGap,
}

/// A requester and a namespace. One tenant's failures must not count against another that the same user acts for.
type Allowance = (Text, Option<Text>);

fn allowance(claim: &Claim) -> Option<Allowance> {
    Some((claim.requester.clone()?, claim.namespace().map(Into::into)))
}

fn idle_namespace(slot: &Slot, claim: &Claim) -> Option<Changed> {
    let is_shown = slot.state() == ClaimState::InUse && claim.origin != Origin::Reserved;
    claim.namespace().filter(|_| !is_shown).map(|namespace| Changed::Namespace(namespace.into()))
}

#[derive(Clone, Debug, Default)]
pub struct Index<U> {
    /// What the uses keep of the cluster for themselves.
    pub uses: U,
    /// The labels of each namespace, or `None` if they are too many to keep.
    pub namespaces: BTreeMap<String, Option<Labels>>,
    layout: Arc<Layout>,
    space: Space<Slot>,
    live: BTreeMap<Owner, Arc<Live>>,
    claims_by_owner: BTreeSet<(Owner, Address)>,
    /// The owners that have each address only by an annotation's word.
    hearsay: BTreeMap<Address, BTreeSet<Owner>>,
    circles: Circles,
    tallies: Tallies,
    /// The claims that no stored object has backed yet.
    pending: BTreeMap<Allowance, BTreeSet<Address>>,
    counts: [usize; ClaimState::ALL.len()],
    departures: Departures,
    /// The claims' watch has delivered every write up to here.
    claims_revision: Revision,
    /// The store is known to have gone back, and the claims have not been listed since.
    pub(crate) is_rewound: bool,
    changes: Vec<Changed>,
}

impl<U> Index<U> {
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub fn space(&self) -> &Space<Slot> {
        &self.space
    }

    pub fn stored(&self, address: Address) -> Option<&Arc<Stored>> {
        self.space.get(address)?.stored()
    }

    pub fn claim(&self, address: Address) -> Option<&Claim> {
        self.space.get(address)?.claim()
    }

    pub fn slots_in<'a>(&'a self, ranges: &'a RangeSet) -> impl Iterator<Item = (Address, &'a Slot)> {
        ranges.iter().flat_map(|range| self.space.overlapping(range))
    }

    pub fn count(&self, state: ClaimState) -> usize {
        self.counts[state as usize]
    }

    pub fn tallies(&self) -> &Tallies {
        &self.tallies
    }

    pub fn live(&self, owner: &Owner) -> Option<&Arc<Live>> {
        self.live.get(owner)
    }

    pub fn all_live(&self) -> impl Iterator<Item = &Arc<Live>> {
        self.live.values()
    }

    pub fn live_of(&self, kind: PoolKind) -> impl Iterator<Item = &Arc<Live>> {
        let from_there = self.live.range(Owner::first_of(kind)..).map(|(_, live)| live);
        from_there.take_while(move |live| live.kind() == kind)
    }

    pub fn live_in<'a>(&'a self, kind: PoolKind, namespace: &'a str) -> impl Iterator<Item = &'a Arc<Live>> {
        let first = Owner::new(kind.owner_kind(), namespace, "").in_use(kind);
        let from_there = self.live.range(first..).map(|(_, live)| live);
        from_there.take_while(move |live| live.kind() == kind && live.owner.namespace() == Some(namespace))
    }

    /// The pool that an address is filed under: its claim's, or else the one around it.
    pub fn pool_of(&self, address: Address) -> Option<&Arc<Pool>> {
        let holder = || self.space.get(address)?.holders().first().map(Arc::as_ref);
        let named = self.claim(address).and_then(|claim| self.named_pool(claim));
        named.or_else(|| self.layout.pool_around(address, holder()))
    }

    pub fn named_pool(&self, claim: &Claim) -> Option<&Arc<Pool>> {
        self.layout.pool(claim.kind()?, claim.pool.as_ref()?).filter(|pool| pool.ranges.contains(claim.address))
    }

    /// Whether the claim outlives an owner that had the address.
    pub fn is_kept(&self, claim: &Claim) -> bool {
        claim.is_kept(self.named_pool(claim).and_then(|pool| pool.hold()))
    }

    /// The timed holds that apply to the claim, with every other circumstance left empty.
    pub fn timed_holds(&self, claim: &Claim) -> Circumstances {
        let pool = self.named_pool(claim).map(Arc::as_ref);
        let is_in_default_range = claim.pool.is_none() && claim.kind().is_some_and(PoolKind::has_default_range);
        Circumstances {
            hold_for: pool.and_then(Pool::hold),
            max_hold: self.layout.limits_of(pool).max_hold.filter(|_| pool.is_some() || is_in_default_range),
            ..Circumstances::default()
        }
    }

    /// Why the pool's selectors do not match a live object, as far as we know the labels.
    pub fn mismatch(&self, pool: &Pool, live: &Live) -> Option<String> {
        let namespace = live.owner.namespace().and_then(|name| self.namespaces.get(name)?.as_ref());
        let by_namespace = namespace.and_then(|labels| pool.namespace_mismatch(&live.owner, labels));
        let by_labels = by_namespace.or_else(|| pool.object_mismatch(&live.owner, &live.labels()?));
        by_labels.or_else(|| pool.class_mismatch(&live.owner, live.class()))
    }

    /// Whether the object, if it were made again, is known not to draw on the pool.
    pub fn would_not_draw_on(&self, pool: &Pool, live: &Live) -> bool {
        live.names_other_pools(&pool.id.name) || self.mismatch(pool, live).is_some()
    }

    /// Whether `live` merely lies in the pool's range, as many objects do when a pool is made on a live cluster.
    /// Such an object takes no policy from the pool, and does not keep it from going.
    pub fn is_bystander(&self, pool: &Pool, live: &Live, claim: Option<&Claim>) -> bool {
        let was_given =
            claim.is_some_and(|claim| claim.origin == Origin::Assigned && claim.pool.as_deref() == Some(&pool.id.name));
        // No one may gain a pool's policy by having more labels than we can judge.
        let is_unknown = live.packed_labels.is_none()
            || live.owner.namespace().is_some_and(|name| self.namespaces.get(name) == Some(&None));
        !was_given && (is_unknown || live.asks_no_one() || self.would_not_draw_on(pool, live))
    }

    fn claims_at<'a>(
        &'a self,
        addresses: impl Iterator<Item = &'a Address>,
    ) -> impl Iterator<Item = (&'a Slot, &'a Claim)> {
        addresses.filter_map(|address| self.space.get(*address)).filter_map(|slot| Some((slot, slot.claim()?)))
    }

    /// In numerical order.
    pub fn claims_of(&self, owner: &Owner) -> impl Iterator<Item = (&Slot, &Claim)> + use<'_, U> {
        let owner = owner.clone();
        let from_there = self.claims_by_owner.range((owner.clone(), Address::FIRST)..);
        self.claims_at(from_there.take_while(move |(other, _)| *other == owner).map(|(_, address)| address))
    }

    /// The circle's claims that have one of these standings. Each standing's come in numerical order.
    pub fn members(
        &self,
        circle: &Circle,
        standings: &'static [Standing],
    ) -> impl Iterator<Item = (&Slot, &Claim)> + use<'_, U> {
        self.claims_at(self.circles.sets(circle, standings).flatten())
    }

    /// Those of [`Self::members`] that lie in `ranges`. The others cost nothing.
    pub fn members_in<'a>(
        &'a self,
        circle: &Circle,
        standings: &'static [Standing],
        ranges: &RangeSet,
    ) -> impl Iterator<Item = (&'a Slot, &'a Claim)> + use<'a, U> {
        let runs: Vec<_> =
            ranges.iter().map(|run| Address::from(run.first_ip())..=Address::from(run.last_ip())).collect();
        let sets = self.circles.sets(circle, standings);
        self.claims_at(sets.flat_map(move |set| runs.clone().into_iter().flat_map(|run| set.range(run))))
    }

    pub fn count_members(&self, circle: &Circle, standings: &'static [Standing]) -> usize {
        self.circles.sets(circle, standings).map(BTreeSet::len).sum()
    }

    /// How many members of the claim's workload have an address that could stand in for this one.
    pub fn running_peers(&self, claim: &Claim) -> usize {
        let alike = |workload| Circle::alike(workload, claim.address.family(), claim.position);
        claim
            .placement
            .workload
            .as_ref()
            .map_or(0, |workload| self.count_members(&alike(workload), &[Standing::Running]))
    }

    /// Whatever stands in the way of `owner` having `address`, other than a claim on exactly that. An object of the
    /// owner's own name does not: it is either the owner or its predecessor. Nor does one that shares the claim with it.
    pub(crate) fn rival(&self, address: Address, owner: Option<&Owner>) -> Option<(Address, &Slot)> {
        self.space.overlapping(address).find(|(other, slot)| {
            let shared = slot.claim().filter(|claim| owner.is_some_and(|owner| claim.is_for(owner)));
            let is_rival = |holder: &Owner| Some(holder) != owner && !shared.is_some_and(|claim| claim.is_for(holder));
            (*other != address && slot.claim().is_some()) || slot.holders().iter().any(|holder| is_rival(&holder.owner))
        })
    }

    /// An object of the claim's owner that has lately given up the address.
    pub(crate) fn departure(&self, claim: &Claim) -> Option<&Departure> {
        self.departures.witness_for(claim)
    }

    /// The same for one who shares the address.
    pub(crate) fn departure_of(&self, address: Address, share: &Share) -> Option<&Arc<Live>> {
        self.departures.witness(address, &share.owner, &share.handout).map(|departure| &departure.live)
    }

    /// The requests for a claim whose owner does not have the address.
    pub(crate) fn requests<'a>(&'a self, slot: &Slot, claim: &'a Claim) -> Requests<'a> {
        Requests { claim, age: slot.age(), witness: self.departure(claim).map(|departure| &*departure.live) }
    }

    /// Whether an object was stored by the claim's last request. It may be gone, and upkeep may not have noted it yet.
    pub(crate) fn has_seen_it_land(&self, claim: &Claim) -> bool {
        let holders = self.space.get(claim.address).into_iter().flat_map(Slot::holders);
        let mut witnesses = holders.chain(self.departure(claim).map(|departure| &departure.live));
        witnesses.any(|witness| Requests { claim, age: Duration::ZERO, witness: Some(witness) }.last_has_landed())
    }

    pub(crate) fn pending_of(
        &self,
        requester: &str,
        namespace: Option<&str>,
    ) -> impl Iterator<Item = &Address> + use<'_, U> {
        self.pending.get(&(requester.into(), namespace.map(Into::into))).into_iter().flatten()
    }

    pub(crate) fn claims_revision(&self) -> Revision {
        self.claims_revision
    }

    /// Takes in an event of the claims' watch. `None` is a deletion, and `revision` is that of the event.
    pub fn watch_claim(&mut self, address: Address, revision: Revision, new: Option<&Arc<Stored>>) {
        self.claims_revision = self.claims_revision.max(revision);
        // Our own writes may be ahead of the watch.
        if self.revision_at(address) <= revision {
            self.set_claim(address, new, Arrival::InOrder);
        }
    }

    /// Takes in a list of all claims. Its revision may be lower than the last, if etcd was restored from a backup.
    pub fn list_claims(&mut self, listed: &[Arc<Stored>], revision: Revision) {
        let kept: BTreeSet<Address> = listed.iter().map(|stored| stored.claim.address).collect();
        let known = self.space.iter().filter(|(_, slot)| slot.stored.is_some()).map(|(address, _)| address);
        for gone in known.filter(|address| !kept.contains(address)).collect::<Vec<_>>() {
            self.set_claim(gone, None, Arrival::AfterAGap);
        }
        for stored in listed {
            self.set_claim(stored.claim.address, Some(stored), Arrival::AfterAGap);
        }
        (self.claims_revision, self.is_rewound) = (revision, false);
        // What failed while the claims could not be listed is worth another try, though its slot has not changed.
        self.changes.push(Changed::Everything);
    }

    /// Takes in a claim that we read, unless the watch has been there already.
    pub(crate) fn learn(&mut self, stored: &Arc<Stored>) {
        self.learn_as(stored, Arrival::AfterAGap);
    }

    /// The same for a claim that we wrote in place of `old`.
    pub(crate) fn learn_written(&mut self, old: Option<&Arc<Stored>>, new: &Arc<Stored>) {
        let follows = old.is_none() || old == self.stored(new.claim.address);
        self.learn_as(new, if follows { Arrival::InOrder } else { Arrival::AfterAGap });
    }

    fn learn_as(&mut self, stored: &Arc<Stored>, arrival: Arrival) {
        if stored.revision > self.claims_revision.max(self.revision_at(stored.claim.address)) {
            self.set_claim(stored.claim.address, Some(stored), arrival);
        }
    }

    /// Drops a version that we know to be deleted.
    pub(crate) fn unlearn(&mut self, stored: &Stored) {
        if self.revision_at(stored.claim.address) == stored.revision {
            self.set_claim(stored.claim.address, None, Arrival::AfterAGap);
        }
    }

    fn revision_at(&self, address: Address) -> Revision {
        self.stored(address).map_or(0, |stored| stored.revision)
    }

    fn set_claim(&mut self, address: Address, new: Option<&Arc<Stored>>, arrival: Arrival) {
        let refiled = new
            .and_then(|new| Some(Arc::new(Stored { claim: self.layout.refiled(&new.claim)?, ..Stored::clone(new) })));
        let new = refiled.as_ref().or(new);
        // The same version again must not restart its grace.
        if self.stored(address) == new {
            return;
        }
        if let Some(owner) = self.claim(address).and_then(|old| old.owner.clone()) {
            self.claims_by_owner.remove(&(owner, address));
        }
        self.claims_by_owner.extend(new.and_then(|new| Some((new.claim.owner.clone()?, address))));
        let concerned = self.confined_owners(address, new);
        self.change_slot(address, |slot| {
            let counts_as_before = slot.stored.as_ref().zip(new).is_some_and(|(old, new)| {
                old.uid == new.uid && old.claim.pool == new.claim.pool && old.claim.namespace() == new.claim.namespace()
            });
            if !counts_as_before {
                slot.counted_since = new.filter(|_| arrival == Arrival::InOrder).map(|new| new.revision);
            }
            slot.set_stored(new, arrival == Arrival::InOrder);
        });
        for owner in concerned {
            self.reseat(&owner, address);
        }
        self.reseat_hearsay(address);
    }

    /// Takes in a claim that was never written, and an object on its address that does not exist.
    pub(crate) fn suppose(&mut self, claim: Claim, holder: &Arc<Live>, created: cadastre_core::UnixTime) {
        let address = claim.address;
        let stored = Stored { claim, uid: Uid::None, revision: self.claims_revision, created };
        self.set_claim(address, Some(&Arc::new(stored)), Arrival::AfterAGap);
        self.change_slot(address, |slot| slot.set_holder(&holder.owner, Some(holder)));
    }

    /// Marks addresses as taken, for a reader who is not told by whom.
    pub fn occupy_anonymously(&mut self, ranges: &RangeSet) {
        self.space.occupy_anonymously(ranges);
    }

    /// Says that a namespace has come, gone or changed its labels.
    pub fn note_namespace(&mut self, name: String) {
        self.reconsider_hearsay(Some(&name));
        self.changes.push(Changed::Namespace(name));
    }

    pub fn set_layout(&mut self, layout: Layout) {
        let old = std::mem::replace(&mut self.layout, Arc::new(layout));
        for (these, those) in [(&old, &self.layout), (&self.layout, &old)] {
            // A pool's seniority follows its status, and by itself changes nothing for its claims.
            let is_changed = |pool: &&Arc<Pool>| {
                those.pool(pool.id.kind, &pool.id.name).is_none_or(|other| {
                    other != *pool && Pool { seniority: pool.seniority, ..Pool::clone(other) } != ***pool
                })
            };
            self.changes.extend(these.renewed_since(those).filter(is_changed).cloned().map(Changed::Pool));
        }
        if old.confines != self.layout.confines {
            self.follow_confines(&old.confines);
        }
        self.reconsider_hearsay(None);
        if old.default_range != self.layout.default_range {
            self.changes.push(Changed::DefaultRange);
        }
        self.changes.push(Changed::Layout);
    }

    /// Every change to a slot is made here, so that the other ways of finding it stay true.
    fn change_slot(&mut self, address: Address, change: impl FnOnce(&mut Slot)) {
        let slot = self.space.occupy(address);
        if let Some(claim) = slot.claim() {
            self.counts[slot.state() as usize] -= 1;
            self.circles.remove(slot, claim);
            self.tallies.change(Step::Remove, slot, claim);
            self.changes.extend(idle_namespace(slot, claim));
            if let Some(allowance) = allowance(claim).filter(|_| slot.state() == ClaimState::Pending)
                && self.pending.get_mut(&allowance).is_some_and(|set| set.remove(&address) && set.is_empty())
            {
                self.pending.remove(&allowance);
            }
        }
        change(slot);
        if let Some(claim) = slot.claim() {
            self.counts[slot.state() as usize] += 1;
            self.circles.insert(slot, claim);
            self.tallies.change(Step::Add, slot, claim);
            self.changes.extend(idle_namespace(slot, claim));
            let has_landed = || {
                let witness = self.departures.witness_for(claim).map(|departure| &*departure.live);
                Requests { claim, age: slot.age(), witness }.last_has_landed()
            };
            if slot.state() == ClaimState::Pending
                && !has_landed()
                && let Some(allowance) = allowance(claim)
            {
                self.pending.entry(allowance).or_default().insert(address);
            }
        } else if slot.holders.is_empty() {
            self.space.release(address);
        }
        self.changes.push(Changed::Address(address));
    }

    pub(crate) fn take_changes(&mut self) -> Vec<Changed> {
        std::mem::take(&mut self.changes)
    }

    pub(crate) fn forget_departures_older_than(&mut self, age: Duration) {
        self.departures.forget_older_than(age);
    }
}
