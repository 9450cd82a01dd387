//! What the unit tests are built from.

use std::sync::Arc;

use cadastre_api::PoolRecord;
use cadastre_core::{Claim, Origin, PoolId, PoolKind, Range, RangeSet};
use cadastre_ledger::Stored;
use cadastre_uses::{
    Index,
    feed::{self, Change},
};
use serde_json::{Value, json};

use crate::{
    mark::Author,
    ranges::survey::Survey,
    record::{Key, Record, Table},
};

pub fn east() -> Author {
    Author { name: "east".parse().unwrap(), stamp: "cccccccc".into() }
}

/// An earlier or a second cluster of that name.
pub fn namesake() -> Author {
    Author { stamp: "00000000".into(), ..east() }
}

pub fn key(table: Table, addresses: &str) -> Key {
    Key { table, range: range(addresses), vrf: None }
}

pub fn pool_id() -> PoolId {
    PoolId { kind: PoolKind::LoadBalancer, name: "edge".into() }
}

pub fn range(text: &str) -> Range {
    text.parse().unwrap()
}

pub fn ranges(texts: &str) -> RangeSet {
    texts.split_whitespace().map(range).collect()
}

/// A pool named `edge`, whose UID is `pppppppp`.
pub fn pool(kind: PoolKind, spec: &Value, netbox: &Value) -> PoolRecord {
    PoolRecord::read(
        kind,
        &json!({"metadata": {"name": "edge", "uid": "pppppppp"}, "spec": spec, "status": {"netbox": netbox}}),
    )
}

pub fn record(id: i64, table: Table, addresses: &str, description: &str) -> Record {
    let key = key(table, addresses);
    Record { id, key, status: "active".into(), description: description.into(), is_populated: false }
}

pub fn survey(records: Vec<Record>) -> Survey {
    Survey::new(&east(), None, [].into(), records)
}

pub fn reservation(address: &str) -> Claim {
    Claim::new(address.parse().unwrap(), None, Origin::Reserved)
}

pub fn index(pools: Vec<PoolRecord>, claims: Vec<Claim>) -> Index {
    let stored = |claim| {
        feed::Record::Claim(Arc::new(Stored { claim, uid: cadastre_ledger::Uid::None, revision: 1, created: 0 }))
    };
    let mut index = Index::default();
    for record in pools.into_iter().map(|pool| feed::Record::Pool(pool.into())).chain(claims.into_iter().map(stored)) {
        Change::Put(record).apply_to(&mut index);
    }
    index
}
