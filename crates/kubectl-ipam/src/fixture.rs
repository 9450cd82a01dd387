//! Small clusters for unit tests.

use cadastre_api::PoolRecord;
use cadastre_core::{Claim, Kind, PoolKind};
use cadastre_ledger::Stored;
use cadastre_uses::{
    Index,
    feed::{Change, Record, read_uses},
};
use serde_json::{Value, json};

pub fn index_of(records: impl IntoIterator<Item = Record>) -> Index {
    let mut index = Index::default();
    for record in records {
        Change::Put(record).apply_to(&mut index);
    }
    index
}

pub fn balancer_pool(range: &str) -> Record {
    let object = json!({"metadata": {"name": "edge"}, "spec": {"ranges": [range]}});
    Record::Pool(PoolRecord::read(PoolKind::LoadBalancer, &object).into())
}

fn object(kind: Kind, object: &Value) -> Record {
    Record::Object(read_uses(kind, &object.to_string()).unwrap())
}

/// Its name is also its UID, and its namespace is `a`.
pub fn service(name: &str, spec: &Value) -> Record {
    object(Kind::Service, &json!({"metadata": {"namespace": "a", "name": name, "uid": name}, "spec": spec}))
}

pub fn exposed(name: &str, external_ips: &[&str], port: u16) -> Record {
    service(name, &json!({"externalIPs": external_ips, "ports": [{"port": port}]}))
}

pub fn node(name: &str, block: &str, address: &str) -> Record {
    let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
    object(Kind::Node, &json!({"metadata": {"name": name}, "spec": {"podCIDRs": [block]}, "status": status}))
}

pub fn claimed(claim: Claim) -> Record {
    Record::Claim(Stored { claim, created: 1, uid: cadastre_ledger::Uid::None, revision: 1 }.into())
}
