//! What the watches have shown: claims, live objects and pools, in one address space.

mod apply;
mod slot;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use apply::{Change, Feed, Record};
use cadastre_api::PoolRecord;
use cadastre_core::{
    Address, Claim, Demand, Family, Kind, Labels, Layout, Live, Origin, Owner, PodDemand, Pool, PoolId, Range,
    RangeSet, Request, ServiceCidr, Space, Workload, choice,
};
pub(crate) use slot::Handout;
pub use slot::Slot;
use tokio::time::Instant;

use crate::Revision;

/// Counters that rise with each change, so that a controller can tell when it has work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generations {
    pub anything: u64,
    pub layout: u64,
    pub nodes: u64,
    pub freed_blocks: u64,
    /// Blocks that an operator has set aside for a node which is waiting.
    pub granted_blocks: u64,
}

/// The keys by which claims are found, other than their address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Owner(Owner),
    Workload(String),
    /// A workload's addresses that can stand in for one another: of one family, and at one position.
    Alike(String, Family, u8),
    Group(String),
}

impl Key {
    fn of(claim: &Claim) -> impl Iterator<Item = Self> {
        claim.owner.clone().map(Self::Owner).into_iter().chain(Self::alike(claim)).chain(Self::shared(claim))
    }

    fn alike(claim: &Claim) -> Option<Self> {
        let workload = claim.workload.as_ref()?;
        Some(Self::Alike(workload.to_string(), claim.address.family(), claim.position))
    }

    /// The keys that it has in common with other pods' claims.
    fn shared(claim: &Claim) -> impl Iterator<Item = Self> {
        let workload = claim.workload.as_ref().map(|workload| Self::Workload(workload.to_string()));
        workload.into_iter().chain(claim.group.clone().map(Self::Group))
    }
}

#[derive(Debug, Default)]
pub struct Index {
    layout: Arc<Layout>,
    pools: BTreeMap<PoolId, Arc<PoolRecord>>,
    service_cidrs: BTreeMap<String, ServiceCidr>,
    namespaces: BTreeMap<String, Labels>,
    space: Space<Slot>,
    live: BTreeMap<Owner, Arc<Live>>,
    claims_by: BTreeMap<Key, Vec<Address>>,
    /// By workload and by group: claims whose address a live object has. Upkeep asks for these once
    /// for every held address, and must not go through all the others that are held.
    occupied: BTreeMap<Key, BTreeSet<Address>>,
    /// By requester: claims that no stored object has backed yet.
    pending: BTreeMap<String, BTreeSet<Address>>,
    /// The object that last gave up each address, and when. It outlives the slot, because the
    /// owner's watch can run ahead of the claims'.
    departures: BTreeMap<Address, (Arc<Live>, Instant)>,
    /// ClusterIPs that the API server's own allocator has on its books.
    ip_addresses: RangeSet,
    /// How many nodes have each address as their own.
    node_ips: BTreeMap<Address, usize>,
    blockless: BTreeSet<Owner>,
    /// Nodes that were seen without a block, and then with one.
    served_late: BTreeSet<Owner>,
    /// The claims' watch has delivered every write up to here.
    claims_revision: Revision,
    synced: BTreeSet<Feed>,
    /// Addresses that upkeep has not looked at since they changed.
    changed: BTreeSet<Address>,
    generations: Generations,
}

impl Index {
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub fn space(&self) -> &Space<Slot> {
        &self.space
    }

    pub fn pool_records(&self) -> impl Iterator<Item = &Arc<PoolRecord>> {
        self.pools.values()
    }

    pub fn live(&self, owner: &Owner) -> Option<&Arc<Live>> {
        self.live.get(owner)
    }

    pub fn live_of(&self, kind: Kind) -> impl Iterator<Item = &Arc<Live>> {
        self.live
            .range(Owner::first_of(kind, "")..)
            .take_while(move |(owner, _)| owner.kind() == kind)
            .map(|(_, live)| live)
    }

    pub(crate) fn pods_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Arc<Live>> {
        let from_there = self.live.range(Owner::first_of(Kind::Pod, &format!("{namespace}/"))..);
        from_there.take_while(move |(owner, _)| owner.namespace() == Some(namespace)).map(|(_, live)| live)
    }

    pub fn blockless_nodes(&self) -> &BTreeSet<Owner> {
        &self.blockless
    }

    /// The nodes that have this address as their own.
    pub fn nodes_at(&self, address: impl Into<Range>) -> impl Iterator<Item = (&Arc<Live>, Address)> {
        let range = address.into();
        // An import asks this for each of its claims, and the answer is nearly always none.
        let is_any =
            self.node_ips.range(Address::from(range.first_ip())..).next().is_some_and(|(ip, _)| range.contains(*ip));
        self.live_of(Kind::Node).take_while(move |_| is_any).flat_map(move |node| {
            let own = node.node().into_iter().flat_map(|facts| &facts.own_ips);
            own.filter(move |ip| range.contains(**ip)).map(move |ip| (node, *ip))
        })
    }

    pub fn namespace_labels(&self, name: &str) -> Option<&Labels> {
        self.namespaces.get(name)
    }

    pub fn generations(&self) -> Generations {
        self.generations
    }

    pub fn has_listed(&self, feed: Feed) -> bool {
        self.synced.contains(&feed)
    }

    /// The pool that an address is filed under: its claim's, or else the one around it.
    pub fn pool_of(&self, address: Address) -> Option<&Arc<Pool>> {
        let slot = self.space.get(address);
        let named = slot.and_then(Slot::claim).and_then(|claim| self.named_pool(claim));
        named
            .or_else(|| self.layout.pool_around(address, slot.and_then(|slot| slot.holders().first()).map(Arc::as_ref)))
    }

    /// Why the pool's selectors do not match a live object. `None` until the watch has shown its namespace.
    pub fn mismatch(&self, pool: &Pool, live: &Live) -> Option<String> {
        let namespace_labels = match live.owner.namespace() {
            Some(namespace) => self.namespace_labels(namespace)?.clone(),
            None => Labels::new(),
        };
        // Selectors look at labels only, whatever the demand.
        let request = Request::new(live.owner.clone(), Demand::Pod(PodDemand::default()));
        choice::mismatch(pool, &Request { labels: live.labels(), namespace_labels, ..request })
    }

    /// Whether the object, if it were made again, is known not to draw on the pool.
    pub(crate) fn would_not_draw_on(&self, pool: &Pool, live: &Live) -> bool {
        let names_others = live.pod().is_some_and(|pod| !pod.pools.is_empty() && !pod.pools.contains(&pool.id.name));
        names_others || self.mismatch(pool, live).is_some()
    }

    /// Whether `live` merely lies in the pool's range, as many Services do when a pool is made on a
    /// live cluster. Such an object takes no policy from the pool, and does not keep it from going.
    pub(crate) fn is_bystander(&self, pool: &Pool, live: &Live, claim: Option<&Claim>) -> bool {
        let was_given =
            claim.is_some_and(|claim| claim.origin == Origin::Assigned && claim.pool.as_ref() == Some(&pool.id.name));
        !was_given && self.would_not_draw_on(pool, live)
    }

    pub(crate) fn named_pool(&self, claim: &Claim) -> Option<&Arc<Pool>> {
        self.layout.pool(claim.kind()?, claim.pool.as_ref()?).filter(|pool| pool.ranges.contains(claim.address))
    }

    fn claims_at<'a>(
        &'a self,
        addresses: impl Iterator<Item = &'a Address>,
    ) -> impl Iterator<Item = (&'a Slot, &'a Claim)> {
        addresses.filter_map(|address| self.space.get(*address)).filter_map(|slot| Some((slot, slot.claim()?)))
    }

    fn slots_by(&self, key: &Key) -> impl Iterator<Item = (&Slot, &Claim)> + use<'_> {
        self.claims_at(self.claims_by.get(key).into_iter().flatten())
    }

    fn occupied_by(&self, key: &Key) -> impl Iterator<Item = (&Slot, &Claim)> + use<'_> {
        self.claims_at(self.occupied.get(key).into_iter().flatten())
    }

    /// In numerical order, as are the next two.
    pub fn claims_of(&self, owner: &Owner) -> impl Iterator<Item = (&Slot, &Claim)> + use<'_> {
        self.slots_by(&Key::Owner(owner.clone()))
    }

    pub(crate) fn claims_of_workload(&self, workload: &Workload) -> impl Iterator<Item = (&Slot, &Claim)> + use<'_> {
        self.slots_by(&Key::Workload(workload.to_string()))
    }

    pub(crate) fn claims_of_group(&self, group: &str) -> impl Iterator<Item = (&Slot, &Claim)> + use<'_> {
        self.slots_by(&Key::Group(group.into()))
    }

    /// The workload's claims that can stand in for one of this family and position.
    pub(crate) fn claims_alike(
        &self,
        workload: &Workload,
        family: Family,
        position: u8,
    ) -> impl Iterator<Item = (&Slot, &Claim)> + use<'_> {
        self.slots_by(&Key::Alike(workload.to_string(), family, position))
    }

    /// Whether `most` of the workload's like claims rank before this one: those in use, then lower addresses.
    pub(crate) fn is_surplus(&self, claim: &Claim, most: usize) -> bool {
        let alike = Key::alike(claim).and_then(|key| self.claims_by.get(&key)).map_or(&[][..], Vec::as_slice);
        let ranks_before = |(slot, other): &(&Slot, &Claim)| {
            let owner = other.owner.as_ref().and_then(|owner| self.live(owner));
            let is_busy = !slot.holders().is_empty() || owner.is_some_and(|pod| pod.can_still_gain());
            other.address != claim.address && (is_busy || (other.owner_seen && other.address < claim.address))
        };
        // Counting is only for the moment after a scale-down. Otherwise there are not that many.
        let others = alike.len() - usize::from(alike.binary_search(&claim.address).is_ok());
        others >= most && self.claims_at(alike.iter()).filter(ranks_before).take(most).count() == most
    }

    pub(crate) fn running_in_workload(&self, workload: &Workload) -> impl Iterator<Item = &Arc<Live>> + use<'_> {
        self.occupied_by(&Key::Workload(workload.to_string())).filter_map(|(slot, _)| slot.rightful_holder())
    }

    pub(crate) fn occupied_in_group(&self, group: &str) -> impl Iterator<Item = &Claim> + use<'_> {
        self.occupied_by(&Key::Group(group.into())).map(|(_, claim)| claim)
    }

    /// Whatever stands in the way of `owner` having `address`, other than a claim on exactly it.
    /// An object of the owner's own name does not: it is either the owner or its predecessor.
    pub(crate) fn rival(&self, address: Address, owner: Option<&Owner>) -> Option<(Address, &Slot)> {
        self.space.overlapping(address).find(|(other, slot)| {
            (*other != address && slot.claim().is_some())
                || slot.holders().iter().any(|holder| Some(&holder.owner) != owner)
        })
    }

    pub(crate) fn departure(&self, address: Address) -> Option<&Arc<Live>> {
        self.departures.get(&address).map(|(live, _)| live)
    }

    pub(crate) fn pending_of(&self, requester: &str) -> Option<&BTreeSet<Address>> {
        self.pending.get(requester)
    }

    pub(crate) fn ip_addresses(&self) -> &RangeSet {
        &self.ip_addresses
    }

    pub(crate) fn node_ips(&self) -> impl Iterator<Item = Address> + '_ {
        self.node_ips.keys().copied()
    }

    pub(crate) fn was_served_late(&self, node: &Owner) -> bool {
        self.served_late.contains(node)
    }

    pub(crate) fn claims_revision(&self) -> Revision {
        self.claims_revision
    }

    pub(crate) fn take_changed(&mut self) -> BTreeSet<Address> {
        std::mem::take(&mut self.changed)
    }

    pub(crate) fn forget_departures_older_than(&mut self, age: std::time::Duration) {
        self.departures.retain(|_, (_, at)| at.elapsed() < age);
    }
}
