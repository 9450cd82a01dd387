//! The promises, judged from the API server's own state. None of the ledger's code takes part.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cadastre_api::PoolRecord;
use cadastre_core::{Address, Claim, Kind, Origin, Owner, Policy, PoolId};

use super::{
    api_server::{ApiServer, Object},
    history::describe,
    holds::Holds,
};
use crate::Stored;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    NoDuplicate,
    NoLeak,
    NothingTakenFromTheLiving,
    Rebuilt,
    /// Not one of the six, but what a reservation or the policy `Never` is for.
    HoldsAreKept,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub promise: Promise,
    pub how: String,
    /// The addresses and owners whose history explains it.
    pub subjects: Vec<String>,
}

#[derive(Default)]
pub struct Checker {
    pub violation: Option<Violation>,
    /// Live addresses that Cadastre did not give, and has not adopted yet.
    pub unadopted: BTreeSet<(Owner, Address)>,
    /// Live addresses that the API server gave behind Cadastre's back. They need a claim only at rest.
    pub bypassed: BTreeSet<(Owner, Address)>,
    pub holds: Holds,
    /// No pool is edited and no pod names one, so a hold has no reason to end.
    pub pools_stand_still: bool,
}

impl Checker {
    fn broken(&mut self, promise: Promise, how: String, involved: &[(Option<&Owner>, Address)]) {
        let owners = involved.iter().filter_map(|(owner, _)| owner.map(Owner::to_string));
        let subjects = owners.chain(involved.iter().map(|(_, address)| address.to_string())).collect();
        self.violation.get_or_insert(Violation { promise, how, subjects });
    }

    pub fn after_a_write(
        &mut self,
        claims: &BTreeMap<Address, Arc<Stored>>,
        objects: &BTreeMap<Owner, Object>,
        pools: &BTreeMap<PoolId, Arc<PoolRecord>>,
    ) {
        let live: Vec<(&Owner, Address)> = objects
            .iter()
            .flat_map(|(owner, object)| object.live.addresses.iter().map(move |address| (owner, *address)))
            .collect();
        for (place, &(owner, address)) in live.iter().enumerate() {
            if let Some(&(other, theirs)) = live[..place].iter().find(|(_, theirs)| theirs.range().overlaps(address)) {
                let how = format!("{owner} has {address} and {other} has {theirs}");
                self.broken(Promise::NoDuplicate, how, &[(Some(owner), address), (Some(other), theirs)]);
            }
        }
        for excused in [&mut self.unadopted, &mut self.bypassed] {
            excused.retain(|(owner, address)| live.contains(&(owner, *address)));
        }
        // Stricter than waiting for the duplicate: without its claim, the address is anyone's.
        for (owner, address) in live {
            let pair = (owner.clone(), address);
            if let Some(stored) = claims.get(&address).filter(|stored| stored.claim.owner.as_ref() == Some(owner)) {
                self.unadopted.remove(&pair);
                let (claim, live) = (&stored.claim, &objects[owner].live);
                let is_its_pool = |id: &PoolId| id.kind == owner.kind() && claim.pool.as_ref() == Some(&id.name);
                let of_pool = pools.iter().find(|(id, _)| is_its_pool(id)).map(|(_, record)| record.pool.policy);
                let is_for_ever = claim.policy == Policy::Never && live.policy.or(of_pool) == Some(Policy::Never);
                self.holds.in_use(address, live, is_for_ever && self.pools_stand_still);
            } else if !self.unadopted.contains(&pair) && !self.bypassed.contains(&pair) {
                let how = format!("{owner} has {address}, and the ledger does not say so");
                self.broken(Promise::NothingTakenFromTheLiving, how, &[(Some(owner), address)]);
            }
        }
    }

    pub fn before_serving(&mut self, replica: &str) {
        if let Some((owner, address)) = self.unadopted.first().cloned() {
            let how = format!("{replica} serves, and {address} of {owner} has no claim");
            self.broken(Promise::Rebuilt, how, &[(Some(&owner), address)]);
        }
    }
}

impl ApiServer {
    /// Judged as the request is sent, since that is when the replica decides.
    pub fn check_freeing(&mut self, replica: &str, stored: &Stored) {
        let claim = &stored.claim;
        let is_current = self.claims.get(&claim.address).is_some_and(|current| current.revision == stored.revision);
        if is_current && self.checker.holds.forbids_freeing(replica, claim) {
            let how = format!("{replica} frees {}", describe(claim));
            self.checker.broken(Promise::HoldsAreKept, how, &[(claim.owner.as_ref(), claim.address)]);
        }
    }

    /// Every live address must have its claim, unless it trespasses on a reservation.
    pub fn check_that_all_is_adopted(&mut self) {
        let is_adopted = |(owner, address): &&(Owner, Address)| {
            let claim = self.claims.get(address).map(|stored| &stored.claim);
            claim.is_some_and(|claim| claim.owner.as_ref() == Some(owner) || claim.origin == Origin::Reserved)
        };
        let missing = self.checker.unadopted.iter().chain(&self.checker.bypassed).find(|pair| !is_adopted(pair));
        if let Some((owner, address)) = missing.cloned() {
            let how = format!("{address} of {owner} is never adopted");
            self.checker.broken(Promise::Rebuilt, how, &[(Some(&owner), address)]);
        }
    }

    /// Every claim must be in use, or have a reason to stay.
    pub fn check_for_leaks(&mut self, timed_holds_may_remain: bool) {
        let may_stay = |stored: &&Arc<Stored>| {
            let claim = &stored.claim;
            let is_timed = claim.quarantined
                || self
                    .pools
                    .values()
                    .any(|record| record.pool.hold_for.is_some() && record.pool.ranges.contains(claim.address));
            let is_held = self.policy_holds(claim) || (is_timed && timed_holds_may_remain);
            let is_kept = claim.origin == Origin::Reserved
                || claim.awaiting_owner
                || (is_held && self.checker.holds.is_earned(claim));
            self.is_in_use(claim) || (is_kept && !claim.release_requested)
        };
        if let Some(leaked) = self.claims.values().find(|stored| !may_stay(stored)).cloned() {
            let how = format!("nothing uses or holds {}", describe(&leaked.claim));
            self.checker.broken(Promise::NoLeak, how, &[(leaked.claim.owner.as_ref(), leaked.claim.address)]);
        }
    }

    fn is_in_use(&self, claim: &Claim) -> bool {
        let owner = claim.owner.as_ref().and_then(|owner| self.objects.get(owner));
        owner.is_some_and(|object| object.live.holds(claim.address))
    }

    fn policy_holds(&self, claim: &Claim) -> bool {
        if claim.policy != Policy::WithWorkload {
            return claim.policy == Policy::Never;
        }
        let scale = claim.workload.as_ref().and_then(|workload| self.scales.get(workload));
        let claims = || self.claims.values().map(|stored| &stored.claim);
        if claim.group.is_some() {
            let runs = |other: &Claim| self.live_of(Kind::Pod).any(|pod| pod.holds(other.address));
            return scale.is_some() || claims().any(|other| other.group == claim.group && runs(other));
        }
        let (Some(workload), Some(scale), Some(pod)) = (&claim.workload, scale, &claim.owner) else { return false };
        let replicas = scale.replicas.unwrap();
        if workload.stable_names {
            return (0..replicas).any(|ordinal| pod.name() == format!("{}-{ordinal}", workload.name));
        }
        let alike = claims().filter(|other| {
            let is_same_place = other.address.family() == claim.address.family() && other.position == claim.position;
            // One that is kept for another reason, and comes later, does not push this one out.
            let comes_first = other.address <= claim.address && other.owner_seen;
            other.workload == claim.workload && is_same_place && (comes_first || self.is_in_use(other))
        });
        replicas > 0 && alike.count() <= (replicas + scale.surge) as usize
    }
}
