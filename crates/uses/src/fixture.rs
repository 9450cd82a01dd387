//! A ledger that is fed objects as the watches would, for the tests of this crate. It can be read, and never written.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use cadastre_api::{PoolRecord, keys};
use cadastre_core::{
    Address, Claim, Kind, Labels, Layout, Link, Live, Origin, Owner, PoolKind, Range, RangeSet, Refusal, Scale,
    UnixTime, Workload,
};
use cadastre_ledger::{Settings, Store, StoreError, Stored};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    Cluster, Ledger, Lookup, ServiceCidr,
    document::{annotate, set},
    feed::{Change, Record, read_live, read_uses},
};

pub const NOW: UnixTime = 1_000_000;

pub fn ranges(text: &str) -> RangeSet {
    text.split(' ').map(|range| range.parse::<Range>().unwrap()).collect()
}

/// Each key has an empty value.
pub fn labels(keys: &[&str]) -> Labels {
    keys.iter().map(|key| ((*key).into(), String::new())).collect()
}

pub fn cidr(name: &str, text: &str) -> ServiceCidr {
    ServiceCidr { name: name.into(), cidrs: ranges(text).iter().collect(), ready: true, made_for: None }
}

pub fn claim(address: &str, owner: &str, origin: Origin) -> Claim {
    Claim::new(address.parse().unwrap(), Some(owner.parse().unwrap()), origin)
}

/// The JSON of a Node, Service or pod.
#[derive(Clone)]
pub struct Object {
    kind: Kind,
    pub json: Value,
}

/// It is written as an owner is, such as `pod/a/db-0`.
pub fn object(owner: &str) -> Object {
    let owner: Owner = owner.parse().unwrap();
    let metadata = json!({"name": owner.name(), "namespace": owner.namespace().unwrap_or_default(), "uid": "first"});
    Object { kind: owner.kind(), json: json!({"metadata": metadata}) }
}

impl Object {
    /// `path` has dots between its steps.
    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        set(&mut self.json, &path.split('.').collect::<Vec<_>>(), value);
        self
    }

    pub fn annotated(mut self, key: &str, text: impl Into<String>) -> Self {
        annotate(&mut self.json, key, text.into());
        self
    }

    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        set(&mut self.json, &["metadata", "labels", key], value);
        self
    }

    /// It has this podCIDR, ClusterIP or floating IP.
    pub fn having(self, address: &str) -> Self {
        match self.kind {
            Kind::Node => self.with("spec.podCIDR", address),
            Kind::Service => self.with("spec.clusterIP", address),
            Kind::Pod => {
                self.with("spec.nodeName", "n").annotated(keys::ADDRESSES, json!([{"address": address}]).to_string())
            }
        }
    }

    /// A pod asks for a floating IP.
    pub fn floating(self) -> Self {
        self.labelled(keys::FLOATING_IP, "true")
    }

    /// A Node has this address of its own.
    pub fn at(self, ip: &str) -> Self {
        self.with("status.addresses", json!([{"type": "InternalIP", "address": ip}]))
    }

    pub fn live(&self) -> Live {
        read_live(self.kind.main_use(), &self.json.to_string()).unwrap()
    }
}

pub struct World {
    pub ledger: Ledger,
    reads: Arc<Reads>,
}

pub fn world() -> World {
    let reads = Arc::new(Reads::default());
    World { ledger: Ledger::new(reads.clone(), Settings::default(), Vec::new()), reads }
}

impl World {
    pub fn change(self, change: Change) -> Self {
        self.ledger.update(|index| change.apply_to(index));
        self
    }

    pub fn pool(self, kind: PoolKind, name: &str, spec: &Value) -> Self {
        let record =
            PoolRecord::read(kind, &json!({"metadata": {"name": name, "uid": format!("uid-of-{name}")}, "spec": spec}));
        assert_eq!(record.pool.fault, None);
        self.record(record)
    }

    pub fn record(self, record: PoolRecord) -> Self {
        self.change(Change::Put(Record::Pool(record.into())))
    }

    pub fn namespace(self, name: &str, keys: &[&str]) -> Self {
        self.change(Change::Put(Record::Namespace(name.into(), Some(labels(keys)))))
    }

    pub fn cidr(self, cidr: ServiceCidr) -> Self {
        self.change(Change::Put(Record::ServiceCidr(cidr.into())))
    }

    pub fn claim(self, claim: Claim) -> Self {
        self.change(Change::Put(Record::Claim(
            Stored { claim, uid: cadastre_ledger::Uid::None, revision: 1, created: NOW }.into(),
        )))
    }

    pub fn live(self, live: Live) -> Self {
        self.change(Change::Put(Record::Object(vec![live.into()])))
    }

    pub fn object(self, object: &Object) -> Self {
        self.change(Change::Put(Record::Object(read_uses(object.kind, &object.json.to_string()).unwrap())))
    }

    /// Only a read finds the object.
    pub fn unwatched(self, object: &Object) -> Self {
        self.reads.owners.lock().insert(object.live().owner, object.live());
        self
    }

    /// With `None` the workload is gone. One that is never mentioned cannot be read.
    pub fn scale(self, workload: Workload, scale: Option<Scale>) -> Self {
        self.reads.scales.lock().insert(workload, scale);
        self
    }

    /// A read finds this owner, or with `None` finds it gone. One that is never mentioned cannot be read.
    pub fn link(self, workload: Workload, link: Option<Link>) -> Self {
        self.reads.links.lock().insert(workload, link);
        self
    }

    /// Every search by UID ends so. Otherwise it is refused.
    pub fn looked_up(self, lookup: Lookup) -> Self {
        *self.reads.lookup.lock() = Some(lookup);
        self
    }

    pub fn layout(&self) -> Arc<Layout> {
        self.ledger.read(|index| index.layout().clone())
    }
}

#[derive(Default)]
struct Reads {
    owners: Mutex<BTreeMap<Owner, Live>>,
    scales: Mutex<BTreeMap<Workload, Option<Scale>>>,
    links: Mutex<BTreeMap<Workload, Option<Link>>>,
    lookup: Mutex<Option<Lookup>>,
}

fn refused<T>() -> Result<T, StoreError> {
    Err(StoreError::Refused("the fixture does not answer this".into()))
}

#[async_trait]
impl Store for Reads {
    async fn read_owner(&self, owner: &Owner) -> Result<Option<Live>, StoreError> {
        Ok(self.owners.lock().get(owner).cloned())
    }

    async fn read_scale(&self, workload: &Workload) -> Result<Option<Scale>, StoreError> {
        self.scales.lock().get(workload).cloned().map_or_else(refused, Ok)
    }

    async fn read_link(&self, workload: &Workload) -> Result<Option<Link>, StoreError> {
        self.links.lock().get(workload).cloned().map_or_else(refused, Ok)
    }

    fn now(&self) -> UnixTime {
        NOW
    }

    async fn create(&self, _: &Claim) -> Result<Stored, StoreError> {
        refused()
    }

    async fn update(&self, _: &Stored, _: &Claim) -> Result<Stored, StoreError> {
        refused()
    }

    async fn delete(&self, _: &Stored) -> Result<(), StoreError> {
        refused()
    }

    async fn read_claim(&self, _: Address) -> Result<Option<Stored>, StoreError> {
        refused()
    }

    async fn fence(&self, _: &Owner, _: &str) -> Result<Option<Live>, StoreError> {
        refused()
    }

    async fn read_namespace(&self, _: &str) -> Result<Option<Labels>, StoreError> {
        refused()
    }
}

#[async_trait]
impl Cluster for Reads {
    async fn read_json(&self, _: &Owner) -> Result<Option<String>, StoreError> {
        refused()
    }

    async fn look_up(&self, _: &Workload, _: &str) -> Result<Lookup, StoreError> {
        self.lookup.lock().clone().map_or_else(refused, Ok)
    }

    async fn patch(&self, _: &Owner, _: &Value) -> Result<Option<Live>, StoreError> {
        refused()
    }

    async fn patch_status(&self, _: &Owner, _: &Value) -> Result<(), StoreError> {
        refused()
    }

    async fn has_ip_address(&self, _: Address) -> Result<bool, StoreError> {
        refused()
    }

    async fn warn(&self, _: &Live, _: &'static str, _: &str) -> bool {
        false
    }

    async fn report_refusal(&self, _: Option<&PoolRecord>, _: &Owner, _: &Refusal) {}
}
