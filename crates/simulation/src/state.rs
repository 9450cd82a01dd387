//! What the simulated API server has stored.

use std::{collections::BTreeMap, sync::Arc};

use cadastre_api::{PoolRecord, keys};
use cadastre_core::{Address, Claim, Kind, Live, Owner, Policy, PoolId, Scale, Workload};
use cadastre_ledger::Stored;
use cadastre_uses::{feed::read_live, pod_ip::read_scale};
use serde_json::Value;

#[derive(Clone)]
pub struct Object {
    pub json: Arc<Value>,
    /// In its main use.
    pub live: Arc<Live>,
    /// In each use that it has a part in.
    pub uses: Vec<Arc<Live>>,
}

impl Object {
    /// Without a pod pool the watch on pods selects by label. Here it always does, unless a CNI has given the address.
    pub fn is_watched(&self) -> bool {
        self.live.owner.kind() != Kind::Pod
            || self.json["metadata"]["labels"][keys::FLOATING_IP] == "true"
            || self.json["status"]["podIPs"].is_array()
    }

    pub fn read_as(&self, owner: &Owner) -> Live {
        let kept = self.uses.iter().find(|live| live.owner == *owner);
        kept.map_or_else(|| read_live(owner.its_use(), &self.json.to_string()).unwrap(), |live| Live::clone(live))
    }

    pub fn version(&self) -> &Value {
        &self.json["metadata"]["resourceVersion"]
    }
}

#[derive(Default)]
pub struct State {
    pub claims: BTreeMap<Address, Arc<Stored>>,
    pub objects: BTreeMap<Owner, Object>,
    pub pools: BTreeMap<PoolId, Arc<PoolRecord>>,
    /// The objects that own pods, or one another, by kind and name.
    pub workloads: BTreeMap<(String, String), Value>,
    pub ip_addresses: Vec<Address>,
}

impl State {
    pub fn live_of(&self, kind: Kind) -> impl Iterator<Item = &Arc<Live>> {
        self.objects.values().map(|object| &object.live).filter(move |live| live.owner.kind() == kind)
    }

    pub fn object(&self, owner: &Owner) -> Option<&Object> {
        self.objects.get(&owner.in_use(owner.kind().main_use()))
    }

    pub fn workload(&self, kind: &str, name: &str) -> Option<&Value> {
        self.workloads.get(&(kind.into(), name.into()))
    }

    pub fn put_workload(&mut self, object: Value) {
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap().into());
        self.workloads.insert((kind, name), object);
    }

    pub fn scale(&self, workload: &Workload) -> Option<Scale> {
        self.workload(&workload.kind, &workload.name).map(read_scale)
    }

    pub fn has(&self, owner: &Owner, address: Address) -> bool {
        self.object(owner).is_some_and(|object| object.uses.iter().any(|live| live.holds(address)))
    }

    pub fn is_in_use(&self, claim: &Claim) -> bool {
        claim.owners().any(|owner| self.has(owner, claim.address))
    }

    pub fn policy_holds(&self, claim: &Claim) -> bool {
        if claim.policy != Policy::WithWorkload {
            return claim.policy == Policy::Never;
        }
        let scale = claim.placement.workload.as_deref().and_then(|workload| self.scale(workload));
        let claims = || self.claims.values().map(|stored| &stored.claim);
        if claim.placement.group.is_some() {
            let runs = |other: &Claim| self.live_of(Kind::Pod).any(|pod| pod.holds(other.address));
            return scale.is_some()
                || claims().any(|other| other.placement.group == claim.placement.group && runs(other));
        }
        if scale.is_none() && claim.placement.top.as_deref().is_some_and(|top| self.scale(top).is_some()) {
            return true;
        }
        let (Some(workload), Some(scale), Some(pod)) = (&claim.placement.workload, scale, &claim.owner) else {
            return false;
        };
        let Some(replicas) = scale.replicas else { return true };
        if workload.stable_names {
            return (0..replicas).any(|ordinal| pod.name() == format!("{}-{ordinal}", workload.name));
        }
        let alike = claims().filter(|other| {
            let is_same_place = other.address.family() == claim.address.family() && other.position == claim.position;
            // One that is kept for another reason, and comes later, does not push this one out.
            let comes_first = other.address <= claim.address && other.tenure.was_used();
            other.placement.workload == claim.placement.workload
                && is_same_place
                && (comes_first || self.is_in_use(other))
        });
        replicas > 0 && alike.count() <= (replicas + scale.surge) as usize
    }
}
