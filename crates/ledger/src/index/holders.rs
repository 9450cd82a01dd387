//! Which live objects count as holding which addresses.
//!
//! An object holds every address that it has, unless its use is confined to its pools. Then it holds those that lie in
//! such a pool, and those that a claim lists it for. Nor does hearsay count against another namespace's claim, or in a
//! pool that is closed to its namespace. One annotation would otherwise let a tenant keep anyone from their address. So
//! this changes with the objects, the claims, the pools and the namespaces.

use std::{collections::BTreeSet, sync::Arc};

use cadastre_core::{Address, Claim, Evidence, Labels, Live, Owner, PoolKind, RangeSet};

use super::{Arrival, Changed, Index, ShownBy};
use crate::store::Stored;

fn hearsay(live: &Live) -> impl Iterator<Item = Address> {
    live.addresses.iter().copied().filter(|address| live.evidence(*address) == Some(Evidence::Annotation))
}

impl<U> Index<U> {
    /// Takes in an owner, or with `None` its deletion.
    pub fn set_live(&mut self, owner: &Owner, new: Option<&Arc<Live>>) {
        let old = match new {
            Some(new) => self.live.insert(owner.clone(), new.clone()),
            None => self.live.remove(owner),
        };
        for address in old.iter().flat_map(|old| hearsay(old)) {
            if self.hearsay.get_mut(&address).is_some_and(|owners| owners.remove(owner) && owners.is_empty()) {
                self.hearsay.remove(&address);
            }
        }
        for address in new.iter().flat_map(|new| hearsay(new)) {
            self.hearsay.entry(address).or_default().insert(owner.clone());
        }
        let mut touched: BTreeSet<Address> = self.claims_of(owner).map(|(_, claim)| claim.address).collect();
        touched.extend(old.iter().chain(new).flat_map(|live| &live.addresses));
        for address in touched {
            if !self.counts(owner, address) {
                self.reseat(owner, address);
                self.changes.push(Changed::Address(address));
                continue;
            }
            let holder = new.filter(|new| new.holds(address));
            if let Some(old) =
                old.as_ref().filter(|old| old.holds(address) && holder.is_none_or(|new| new.uid != old.uid))
            {
                self.departures.record(address, old.clone());
            }
            self.change_slot(address, |slot| slot.set_holder(owner, holder));
        }
        self.changes.push(Changed::Owner(owner.clone()));
    }

    /// Runs `apply`, whose calls of [`Self::set_live`] come from a list, and not from a watch.
    pub fn take_in_list<T>(&mut self, apply: impl FnOnce(&mut Self) -> T) -> T {
        self.departures.source = ShownBy::List;
        let result = apply(self);
        self.departures.source = ShownBy::Watch;
        result
    }

    /// Whether the owner would hold the address by having it.
    pub fn counts(&self, owner: &Owner, address: Address) -> bool {
        let claim = self.claim(address);
        if self.hearsay.get(&address).is_some_and(|owners| owners.contains(owner)) {
            return claim.is_none_or(|claim| claim.namespace() == owner.namespace()) && self.is_open_to(owner, address);
        }
        self.layout.registers(owner.its_use(), address) || claim.is_some_and(|claim| claim.is_for(owner))
    }

    /// Whether the pool around the address selects the owner's namespace, as far as we have seen that.
    fn is_open_to(&self, owner: &Owner, address: Address) -> bool {
        let pool = self.layout.pool_around(address, self.live(owner).map(Arc::as_ref));
        let labels = owner.namespace().and_then(|name| self.namespaces.get(name));
        pool.zip(labels).is_none_or(|(pool, labels)| {
            pool.namespace_mismatch(owner, labels.as_ref().unwrap_or(&Labels::new())).is_none()
        })
    }

    /// Judges anew the hearsay of one namespace, or with `None` all of it.
    pub(super) fn reconsider_hearsay(&mut self, namespace: Option<&str>) {
        let addresses: BTreeSet<Address> = match namespace {
            Some(namespace) => PoolKind::ALL
                .into_iter()
                .flat_map(|kind| self.live_in(kind, namespace))
                .flat_map(|live| hearsay(live))
                .collect(),
            None => self.hearsay.keys().copied().collect(),
        };
        for address in addresses {
            self.reseat_hearsay(address);
        }
    }

    /// Judges anew all who have the address by hearsay, in one pass, since a tenant can make any number of them.
    pub(super) fn reseat_hearsay(&mut self, address: Address) {
        let Some(owners) = self.hearsay.get(&address) else { return };
        let believed = owners.iter().filter(|owner| self.counts(owner, address));
        let believed: Vec<Arc<Live>> = believed.filter_map(|owner| self.live(owner)).cloned().collect();
        self.change_slot(address, |slot| {
            slot.holders.retain(|holder| holder.evidence(address) != Some(Evidence::Annotation));
            slot.holders.extend(believed);
        });
    }

    /// Those who hold the address only by its claim, before or after `new` takes that claim's place.
    pub(super) fn confined_owners(&self, address: Address, new: Option<&Arc<Stored>>) -> Vec<Owner> {
        let listed = self.claim(address).into_iter().chain(new.map(|new| &new.claim)).flat_map(Claim::owners);
        listed.filter(|owner| !self.layout.registers(owner.its_use(), address)).cloned().collect()
    }

    /// Makes the owner a holder of the address, or no longer one, where its object has not changed.
    pub(super) fn reseat(&mut self, owner: &Owner, address: Address) {
        let holder = self.live(owner).filter(|live| live.holds(address) && self.counts(owner, address)).cloned();
        let is_seated = self.space.get(address).is_some_and(|slot| slot.holder(owner).is_some());
        if is_seated != holder.is_some() {
            self.change_slot(address, |slot| slot.set_holder(owner, holder.as_ref()));
        }
    }

    /// It goes through the owners of the confined uses, and the claims in what their pools have gained.
    pub(super) fn follow_confines(&mut self, before: &RangeSet) {
        let gained = self.layout.confines.without(before);
        let claims: Vec<Arc<Stored>> = self.slots_in(&gained).filter_map(|(_, slot)| slot.stored().cloned()).collect();
        for stored in claims {
            self.set_claim(stored.claim.address, Some(&stored), Arrival::InOrder);
        }
        let confined = PoolKind::ALL.into_iter().filter(|kind| kind.is_confined_to_pools());
        let owners: Vec<Arc<Live>> = confined.flat_map(|kind| self.live_of(kind)).cloned().collect();
        for live in owners {
            live.addresses.iter().for_each(|address| self.reseat(&live.owner, *address));
        }
    }
}
