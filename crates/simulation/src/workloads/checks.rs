//! Who may share an address, and whose address must outlast its pod. Both are judged from the stored objects.

use std::collections::{BTreeMap, BTreeSet};

use cadastre_core::{Address, Claim, Policy};
use serde_json::Value;

use super::{machines::TARGET, pods::KEEPER};
use crate::{
    checker::{Checker, Promise},
    state::{Object, State},
};

/// Whether these are pods of one running machine, and a real migration has made one of them.
pub fn may_share(first: &Object, second: &Object) -> bool {
    let owners = [first, second].map(|pod| &pod.json["metadata"]["ownerReferences"]);
    owners[0] == owners[1] && [first, second].iter().any(|pod| pod.live.owner.name().starts_with(TARGET))
}

/// The addresses that must stay with a CronJob or a machine.
#[derive(Default)]
pub struct Kept {
    /// The metadata of each one's keeper.
    keepers: BTreeMap<Address, Value>,
    /// The names of the keepers that have had several claims at once. Any of those may be freed as surplus.
    crowded: BTreeSet<String>,
}

impl Kept {
    pub fn has(&self, state: &State, address: Address) -> bool {
        self.keepers.get(&address).is_some_and(|keeper| exists(state, keeper))
    }

    /// After a step that may rightly end a hold. An address is kept again once a pod is seen on it.
    pub fn excuse_all(&mut self) {
        self.keepers.clear();
    }
}

fn exists(state: &State, keeper: &Value) -> bool {
    state.workloads.values().any(|workload| workload["metadata"] == *keeper)
}

/// The stored owner of an object.
fn owner_of<'a>(state: &'a State, object: &Value) -> Option<&'a Value> {
    let named = &object["metadata"]["ownerReferences"][0];
    state.workload(named["kind"].as_str()?, named["name"].as_str()?).filter(|it| it["metadata"]["uid"] == named["uid"])
}

/// The keeper that the claim's pod has now, if a replica has seen that pod with its present owner.
fn earned_by<'a>(state: &'a State, claim: &Claim) -> Option<&'a Value> {
    let pod = state.object(claim.owner.as_ref()?).filter(|pod| pod.live.holds(claim.address))?;
    // The pods of the other kinds of run have none, and their workloads may shrink.
    pod.json["metadata"]["annotations"][KEEPER].as_str()?;
    let is_seen = claim.tenure.was_used() && claim.placement.controller == pod.live.placement.controller;
    // A claim that has just passed to the pod still has the policy that an operator set for its last owner.
    let pool = state.pools.values().map(|record| &record.pool).find(|pool| pool.ranges.contains(claim.address));
    let is_wanted = pod.live.policy.or(pool.map(|pool| pool.policy)) != Some(Policy::OnDelete);
    let is_held = is_wanted && claim.policy != Policy::OnDelete && !claim.release_requested;
    owner_of(state, owner_of(state, &pod.json)?).filter(|_| is_seen && is_held)
}

pub fn after_a_write(checker: &mut Checker, state: &State) {
    let Kept { keepers, crowded } = &mut checker.kept;
    let claims = || state.claims.values().map(|stored| &stored.claim);
    let mut named = BTreeSet::new();
    for workload in claims().filter_map(|claim| claim.placement.workload.as_deref()) {
        if !named.insert(&workload.name) {
            crowded.insert(workload.name.clone());
        }
    }
    keepers.extend(claims().filter_map(|claim| Some((claim.address, earned_by(state, claim)?["metadata"].clone()))));
    keepers.retain(|address, keeper| {
        // A pod that was orphaned in the middle of its binding takes the address with it.
        let is_an_orphan = |pod: &Object| pod.live.holds(*address) && pod.live.placement.controller.is_none();
        state.claims.contains_key(address)
            && !state.objects.values().any(is_an_orphan)
            && exists(state, keeper)
            && !crowded.contains(keeper["name"].as_str().unwrap())
    });

    let taken = keepers.iter().find_map(|(address, keeper)| {
        let is_a_thief =
            |pod: &&Object| pod.live.holds(*address) && pod.json["metadata"]["annotations"][KEEPER] != keeper["name"];
        Some((*address, keeper["name"].clone(), &state.objects.values().find(is_a_thief)?.live.owner))
    });
    if let Some((address, keeper, pod)) = taken {
        let how = format!("{pod} has {address}, which is kept for {keeper}");
        checker.broken(Promise::HoldsAreKept, how, &[(Some(pod), address)]);
    }
}
