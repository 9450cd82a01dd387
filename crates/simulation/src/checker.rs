//! The promises, judged from the API server's own state. None of the ledger's code takes part.

use std::{collections::BTreeSet, sync::Arc};

use cadastre_core::{Address, Origin, Owner, Policy, PoolId};
use cadastre_ledger::{Stored, Uid};

use crate::{
    balancers,
    history::describe,
    holds::Holds,
    state::State,
    workloads::{self, Kept},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    NoDuplicate,
    NoLeak,
    NothingTakenFromTheLiving,
    Rebuilt,
    /// A tenant keeps to its quota and its share, and others are served.
    FairToOthers,
    NoPortTwice,
    /// A Service gets its load-balancer addresses and its status if there is room, and then the writes stop.
    ServedInTheEnd,
    /// Not one of the promises, but what a reservation or the policy `Never` is for.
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
    /// Load-balancer addresses that Services had before their pool came, and that no replica has confirmed.
    pub brought: BTreeSet<(Owner, Address)>,
    /// Those that a Service only showed in its status when the ledger was lost, and whose new claim is another's.
    pub crowded_out: BTreeSet<(Owner, Address)>,
    /// Every replica knows every load-balancer pool from its start.
    pub pools_are_known: bool,
    /// The claims of adoptions that landed only once their objects had gone. No precondition can stop such a create.
    pub adopted_late: Vec<Uid>,
    pub holds: Holds,
    pub kept: Kept,
    /// No pool is edited and no pod names one or asks for a range, so a hold has no reason to end.
    pub pools_stand_still: bool,
}

/// Every live address must have its claim, unless it trespasses on a reservation.
fn is_adopted(state: &State, (owner, address): &(Owner, Address)) -> bool {
    let claim = state.claims.get(address).map(|stored| &stored.claim);
    claim.is_some_and(|claim| claim.is_for(owner) || claim.origin == Origin::Reserved)
}

impl Checker {
    pub fn broken(&mut self, promise: Promise, how: String, involved: &[(Option<&Owner>, Address)]) {
        let owners = involved.iter().filter_map(|(owner, _)| owner.map(Owner::to_string));
        let subjects = owners.chain(involved.iter().map(|(_, address)| address.to_string())).collect();
        self.violation.get_or_insert(Violation { promise, how, subjects });
    }

    pub fn after_a_write(&mut self, state: &State) {
        balancers::check_after_a_write(self, state);
        workloads::check_after_a_write(self, state);
        let State { claims, objects, pools, .. } = state;
        let live: Vec<(&Owner, Address)> = objects
            .iter()
            .flat_map(|(owner, object)| object.live.addresses.iter().map(move |address| (owner, *address)))
            .collect();
        for (place, &(owner, address)) in live.iter().enumerate() {
            let collides = |(other, theirs): &&(&Owner, Address)| {
                theirs.range().overlaps(address) && !workloads::may_share(&objects[owner], &objects[*other])
            };
            if let Some(&(other, theirs)) = live[..place].iter().find(collides) {
                let how = format!("{owner} has {address} and {other} has {theirs}");
                self.broken(Promise::NoDuplicate, how, &[(Some(owner), address), (Some(other), theirs)]);
            }
        }
        for excused in [&mut self.unadopted, &mut self.bypassed, &mut self.brought, &mut self.crowded_out] {
            excused.retain(|(owner, address)| state.has(owner, *address));
        }
        // Stricter than waiting for the duplicate: without its claim, the address is anyone's.
        for (owner, address) in live {
            let pair = (owner.clone(), address);
            if let Some(stored) = claims.get(&address).filter(|stored| stored.claim.is_for(owner)) {
                self.unadopted.remove(&pair);
                let (claim, live) = (&stored.claim, &objects[owner].live);
                let is_its_pool =
                    |id: &PoolId| id.kind.owner_kind() == owner.kind() && claim.pool.as_deref() == Some(&id.name);
                let of_pool = pools.iter().find(|(id, _)| is_its_pool(id)).map(|(_, record)| record.pool.policy);
                let is_for_ever = claim.policy == Policy::Never && live.policy.or(of_pool) == Some(Policy::Never);
                self.holds.in_use(address, live, is_for_ever && self.pools_stand_still);
            } else if !self.unadopted.contains(&pair) && !self.bypassed.contains(&pair) {
                let how = format!("{owner} has {address}, and the ledger does not say so");
                self.broken(Promise::NothingTakenFromTheLiving, how, &[(Some(owner), address)]);
            }
        }
    }

    pub fn before_serving(&mut self, state: &State, replica: &str) {
        if let Some((owner, address)) = self.unadopted.iter().find(|pair| !is_adopted(state, pair)).cloned() {
            let how = format!("{replica} serves, and {address} of {owner} has no claim");
            self.broken(Promise::Rebuilt, how, &[(Some(&owner), address)]);
        }
    }

    /// Judged as the request is sent, since that is when the replica decides.
    pub fn check_freeing(&mut self, state: &State, replica: &str, stored: &Stored) {
        let claim = &stored.claim;
        let is_current = state.claims.get(&claim.address).is_some_and(|current| current.revision == stored.revision);
        if is_current && (self.holds.forbids_freeing(replica, claim) || self.kept.has(state, claim.address)) {
            let how = format!("{replica} frees {}", describe(claim));
            self.broken(Promise::HoldsAreKept, how, &[(claim.owner.as_ref(), claim.address)]);
        }
    }

    pub fn check_that_all_is_adopted(&mut self, state: &State) {
        let missing = self.unadopted.iter().chain(&self.bypassed).find(|pair| !is_adopted(state, pair));
        if let Some((owner, address)) = missing.cloned() {
            let how = format!("{address} of {owner} is never adopted");
            self.broken(Promise::Rebuilt, how, &[(Some(&owner), address)]);
        }
    }

    /// Every claim must be in use, or have a reason to stay.
    pub fn check_for_leaks(&mut self, state: &State, timed_holds_may_remain: bool) {
        let may_stay = |stored: &&Arc<Stored>| {
            let claim = &stored.claim;
            let is_timed = claim.tenure.is_quarantined()
                || state
                    .pools
                    .values()
                    .any(|record| record.pool.hold_for.is_some() && record.pool.ranges.contains(claim.address));
            let is_held = state.policy_holds(claim) || (is_timed && timed_holds_may_remain);
            let is_kept = claim.origin == Origin::Reserved
                || claim.tenure.is_imported()
                || (is_held && self.holds.is_earned(claim));
            state.is_in_use(claim) || (is_kept && !claim.release_requested)
        };
        if let Some(leaked) = state.claims.values().find(|stored| !may_stay(stored)).cloned() {
            let how = format!("nothing uses or holds {}", describe(&leaked.claim));
            self.broken(Promise::NoLeak, how, &[(leaked.claim.owner.as_ref(), leaked.claim.address)]);
        }
    }
}
