//! How the index takes in what the watches deliver.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cadastre_api::PoolRecord;
use cadastre_core::{Address, Claim, ClaimState, Kind, Labels, Layout, Live, Owner, RangeSet, ServiceCidr};
use tokio::time::Instant;

use super::{Handout, Index, Key, Slot};
use crate::{Revision, Stored};

/// One watched resource. Events are ordered within a feed, and never between feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Feed {
    Claims,
    Pools(Kind),
    Owners(Kind),
    Namespaces,
    ServiceCidrs,
    IpAddresses,
}

impl Feed {
    pub const ALL: [Self; 10] = [
        Self::Claims,
        Self::Pools(Kind::Node),
        Self::Pools(Kind::Service),
        Self::Pools(Kind::Pod),
        Self::Owners(Kind::Node),
        Self::Owners(Kind::Service),
        Self::Owners(Kind::Pod),
        Self::Namespaces,
        Self::ServiceCidrs,
        Self::IpAddresses,
    ];
}

#[derive(Clone, Debug)]
pub enum Record {
    Claim(Arc<Stored>),
    Pool(Arc<PoolRecord>),
    Live(Arc<Live>),
    Namespace(String, Labels),
    ServiceCidr(ServiceCidr),
    IpAddress(Address),
}

#[derive(Clone, Debug)]
pub enum Change {
    Put(Record),
    /// The record as it last was. A claim's revision is that of its deletion.
    Remove(Record),
    /// A whole list, as of `revision`. Whatever it lacks is gone.
    Replace {
        feed: Feed,
        records: Vec<Record>,
        revision: Revision,
    },
}

/// Whether a change alters what the pools can give.
type Reshaped = bool;

impl Index {
    pub fn apply(&mut self, change: Change) {
        let reshaped = match change {
            Change::Put(record) => self.is_news(&record) && self.put(record),
            Change::Remove(record) => self.is_news(&record) && self.remove(&record),
            Change::Replace { feed, records, revision } => self.replace(feed, records, revision),
        };
        if reshaped {
            self.reshape();
        }
    }

    /// Notes how far the claims' watch has come. Our own writes may be ahead of it.
    fn is_news(&mut self, record: &Record) -> bool {
        let Record::Claim(stored) = record else { return true };
        self.claims_revision = self.claims_revision.max(stored.revision);
        self.revision_at(stored.claim.address) <= stored.revision
    }

    fn revision_at(&self, address: Address) -> Revision {
        self.space.get(address).and_then(Slot::stored).map_or(0, |stored| stored.revision)
    }

    /// Takes in a claim that we wrote or read, unless the watch has been there already.
    pub(crate) fn learn(&mut self, stored: &Arc<Stored>) {
        if stored.revision > self.claims_revision.max(self.revision_at(stored.claim.address)) {
            self.set_claim(stored.claim.address, Some(stored));
        }
    }

    /// The index's own copy of `record` if it has an equal one, so that a relist does not double memory.
    pub(crate) fn shared(&self, record: Record) -> Record {
        let known = match &record {
            Record::Claim(new) => self
                .space
                .get(new.claim.address)
                .and_then(Slot::stored)
                .filter(|old| *old == new)
                .cloned()
                .map(Record::Claim),
            Record::Live(new) => self.live.get(&new.owner).filter(|old| *old == new).cloned().map(Record::Live),
            _ => None,
        };
        known.unwrap_or(record)
    }

    /// Drops a version that we know to be deleted.
    pub(crate) fn unlearn(&mut self, stored: &Stored) {
        if self.revision_at(stored.claim.address) == stored.revision {
            self.set_claim(stored.claim.address, None);
        }
    }

    fn put(&mut self, record: Record) -> Reshaped {
        match record {
            Record::Claim(stored) => self.set_claim(stored.claim.address, Some(&stored)),
            Record::Live(live) => return self.set_live(&live.owner, Some(&live)),
            Record::Pool(record) => {
                self.generations.anything += 1;
                let old = self.pools.insert(record.pool.id.clone(), record.clone());
                return old.is_none_or(|old| old.pool != record.pool);
            }
            Record::ServiceCidr(cidr) => {
                return self.service_cidrs.insert(cidr.name.clone(), cidr.clone()) != Some(cidr);
            }
            Record::Namespace(name, labels) => drop(self.namespaces.insert(name, labels)),
            Record::IpAddress(address) => self.ip_addresses.insert(address),
        }
        false
    }

    fn remove(&mut self, record: &Record) -> Reshaped {
        match record {
            Record::Claim(stored) => self.set_claim(stored.claim.address, None),
            Record::Live(live) => return self.set_live(&live.owner, None),
            Record::Pool(record) => return self.pools.remove(&record.pool.id).is_some(),
            Record::ServiceCidr(cidr) => return self.service_cidrs.remove(&cidr.name).is_some(),
            Record::Namespace(name, _) => drop(self.namespaces.remove(name)),
            Record::IpAddress(address) => self.ip_addresses.remove(*address),
        }
        false
    }

    fn replace(&mut self, feed: Feed, records: Vec<Record>, revision: Revision) -> Reshaped {
        let mut reshaped = matches!(feed, Feed::Pools(_) | Feed::ServiceCidrs);
        match feed {
            Feed::Claims => {
                let listed = records.iter().filter_map(|record| {
                    if let Record::Claim(stored) = record { Some(stored.claim.address) } else { None }
                });
                let listed: BTreeSet<Address> = listed.collect();
                let claimed = self.space.iter().filter(|(_, slot)| slot.stored.is_some()).map(|(address, _)| address);
                for gone in claimed.filter(|address| !listed.contains(address)).collect::<Vec<_>>() {
                    self.set_claim(gone, None);
                }
                // Even if it is lower than before: etcd may have been restored from a backup.
                self.claims_revision = revision;
            }
            Feed::Owners(kind) => {
                let listed = records
                    .iter()
                    .filter_map(|record| if let Record::Live(live) = record { Some(&live.owner) } else { None });
                let listed: BTreeSet<&Owner> = listed.collect();
                let known = self.live_of(kind).map(|live| &live.owner);
                for gone in known.filter(|owner| !listed.contains(owner)).cloned().collect::<Vec<_>>() {
                    reshaped |= self.set_live(&gone, None);
                }
            }
            Feed::Pools(kind) => self.pools.retain(|id, _| id.kind != kind),
            Feed::Namespaces => self.namespaces.clear(),
            Feed::ServiceCidrs => self.service_cidrs.clear(),
            Feed::IpAddresses => self.ip_addresses = RangeSet::default(),
        }
        for record in records {
            reshaped |= self.put(record);
        }
        self.synced.insert(feed);
        reshaped
    }

    fn reshape(&mut self) {
        let pools = self.pools.values().map(|record| record.pool.clone()).collect();
        let layout = Layout::new(pools, self.service_cidrs.values().cloned().collect(), &self.node_ips().collect());
        // Holds, policies and filing depend on the pools, and not on the rest of the layout.
        if layout.pools() != self.layout.pools() {
            self.changed.extend(self.space.iter().map(|(address, _)| address));
        }
        self.layout = Arc::new(layout);
        self.generations.layout += 1;
        self.generations.anything += 1;
    }

    fn set_claim(&mut self, address: Address, new: Option<&Arc<Stored>>) {
        // The same version again must not restart its grace.
        if self.space.get(address).and_then(Slot::stored) == new {
            return;
        }
        // Only a new grant counts: the controller renews the claim at each try, and would wake itself.
        let grantee = |stored: &Arc<Stored>| stored.claim.owner.clone().filter(|_| stored.claim.is_granted());
        if let Some(node) = new.and_then(grantee).filter(|owner| self.blockless.contains(owner))
            && self.space.get(address).and_then(Slot::stored).and_then(grantee) != Some(node)
        {
            self.generations.granted_blocks += 1;
        }
        let slot = self.space.occupy(address);
        slot.since = Instant::now();
        if let Some(old) = std::mem::replace(&mut slot.stored, new.cloned()) {
            self.file(&old.claim, Standing::default());
            for key in Key::of(&old.claim) {
                if let Some(addresses) = self.claims_by.get_mut(&key) {
                    addresses.retain(|other| *other != address);
                    if addresses.is_empty() {
                        self.claims_by.remove(&key);
                    }
                }
            }
        }
        for key in new.iter().flat_map(|new| Key::of(&new.claim)) {
            let addresses = self.claims_by.entry(key).or_insert_with(|| Vec::with_capacity(1));
            addresses.insert(addresses.partition_point(|other| *other < address), address);
        }
        self.touched(address);
    }

    fn set_live(&mut self, owner: &Owner, new: Option<&Arc<Live>>) -> Reshaped {
        // A heartbeat changes nothing that we keep, and ends here.
        if self.live.get(owner) == new {
            return false;
        }
        let old = match new {
            Some(new) => self.live.insert(owner.clone(), new.clone()),
            None => self.live.remove(owner),
        };
        let mut touched: Vec<Address> = self.claims_of(owner).map(|(_, claim)| claim.address).collect();
        for (old, address) in old.iter().flat_map(|old| old.addresses.iter().map(move |address| (old, *address))) {
            self.space.occupy(address).holders.retain(|holder| holder.owner != *owner);
            if !new.is_some_and(|new| new.uid == old.uid && new.holds(address)) {
                self.departures.insert(address, (old.clone(), Instant::now()));
            }
            touched.push(address);
        }
        for (new, address) in new.into_iter().flat_map(|new| new.addresses.iter().map(move |address| (new, *address))) {
            let holders = &mut self.space.occupy(address).holders;
            if !holders.iter().any(|holder| holder.owner == *owner) {
                holders.reserve_exact(1);
                holders.push(new.clone());
            }
            touched.push(address);
        }
        for address in touched {
            self.touched(address);
        }
        self.generations.anything += 1;
        owner.kind() == Kind::Node && self.note_node(owner, old.as_deref(), new.map(Arc::as_ref))
    }

    fn note_node(&mut self, node: &Owner, old: Option<&Live>, new: Option<&Live>) -> Reshaped {
        self.generations.nodes += 1;
        let is_same_node = old.zip(new).is_some_and(|(old, new)| old.uid == new.uid);
        if !is_same_node {
            self.served_late.remove(node);
        }
        if new.is_some_and(|new| new.addresses.is_empty()) {
            self.blockless.insert(node.clone());
        } else if self.blockless.remove(node) && is_same_node {
            self.served_late.insert(node.clone());
        }

        let [old_ips, new_ips] =
            [old, new].map(|live| live.and_then(Live::node).map_or(&[][..], |facts| &facts.own_ips));
        if old_ips == new_ips {
            return false;
        }
        for ip in new_ips {
            *self.node_ips.entry(*ip).or_default() += 1;
        }
        for ip in old_ips {
            if let Some(count) = self.node_ips.remove(ip).filter(|count| *count > 1) {
                self.node_ips.insert(*ip, count - 1);
            }
        }
        old_ips.iter().chain(new_ips).any(|ip| self.pools.values().any(|record| record.pool.ranges.contains(*ip)))
    }

    fn touched(&mut self, address: Address) {
        let Some(slot) = self.space.get(address) else { return };
        if let Some(stored) = slot.stored.clone() {
            let handout = Handout {
                claim: &stored.claim,
                stood: slot.stood(),
                witness: self.departure(address).map(Arc::as_ref),
            };
            let is_pending = slot.state() == ClaimState::Pending && !handout.landed();
            self.file(&stored.claim, Standing { is_pending, is_occupied: !slot.holders.is_empty() });
        } else if slot.holders.is_empty() {
            self.space.release(address);
            self.generations.freed_blocks += u64::from(address.is_block());
        }
        self.changed.insert(address);
        self.generations.anything += 1;
    }

    fn file(&mut self, claim: &Claim, Standing { is_pending, is_occupied }: Standing) {
        if let Some(requester) = &claim.requester {
            set_member(&mut self.pending, requester, claim.address, is_pending);
        }
        for key in Key::shared(claim) {
            set_member(&mut self.occupied, &key, claim.address, is_occupied);
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Standing {
    is_pending: bool,
    is_occupied: bool,
}

/// Leaves no empty set behind.
fn set_member<K: Ord + Clone>(sets: &mut BTreeMap<K, BTreeSet<Address>>, key: &K, address: Address, is_member: bool) {
    if is_member {
        sets.entry(key.clone()).or_default().insert(address);
    } else if let Some(addresses) = sets.get_mut(key) {
        addresses.remove(&address);
        if addresses.is_empty() {
            sets.remove(key);
        }
    }
}
