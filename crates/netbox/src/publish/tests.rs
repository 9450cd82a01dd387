use cadastre_core::{Claim, Origin, PoolKind, Tenure};
use serde_json::json;

use super::{
    mirror::{Batch, Mirror},
    wanted::{self, Wanted},
};
use crate::{
    fixture::*,
    record::{Key, Table},
};

/// Each description is without its seal.
fn in_words(wanted: &Wanted) -> Vec<String> {
    let line = |(key, entry): (&Key, &wanted::Entry)| {
        format!("{:?} {} {} {}", key.table, key.range, entry.status, entry.description.rsplit_once(" [").unwrap().0)
    };
    wanted.iter().map(line).collect()
}

#[test]
fn a_range_inside_a_parent_is_recorded_as_prefixes_even_if_nothing_is_published() {
    let spec = json!({
        "ranges": ["10.0.0.2-10.0.0.4", "192.0.2.0/28", "192.0.2.50-192.0.2.60"],
        "growFrom": [{"netboxPrefix": "10.0.0.0/16", "prefixLength": 24}],
    });
    let index =
        index(vec![pool(PoolKind::LoadBalancer, &spec, &json!({"ranges": [{"prefix": "10.0.1.0/24"}]}))], vec![]);
    let all = ["Prefixes 10.0.0.2/31", "Prefixes 10.0.0.4", "Prefixes 192.0.2.0/28", "Ranges 192.0.2.50-192.0.2.60"]
        .map(|start| format!("{start} active [cadastre east] range lb/edge"));
    assert_eq!(in_words(&wanted::of_ranges(&index, &east(), &survey(vec![]), true)), all);
    assert_eq!(in_words(&wanted::of_ranges(&index, &east(), &survey(vec![]), false)), all[..2]);
}

#[test]
fn pending_claims_and_cluster_ips_are_not_published() {
    let claim = |address: &str, owner: &str, origin, tenure| Claim {
        tenure,
        ..Claim::new(address.parse().unwrap(), owner.parse().ok(), origin)
    };
    let held = Tenure::Held { since: 0 };
    let claims = vec![
        claim("10.1.0.0/24", "node/a", Origin::Assigned, held),
        claim("10.2.0.1", "pod/a/b", Origin::Assigned, Tenure::Unconfirmed),
        claim("10.2.0.2", "pod/a/c", Origin::Assigned, held),
        claim("10.96.0.9", "service/a/b", Origin::Assigned, held),
        claim("10.96.0.10", "service/a/dns", Origin::Reserved, Tenure::Unconfirmed),
        reservation("10.96.0.11"),
    ];
    let index = index(vec![pool(PoolKind::Pod, &json!({"subnet": "10.2.0.0/24"}), &json!({}))], claims);
    let wanted = wanted::of_claims(&index, &east(), &survey(vec![]));
    assert_eq!(
        in_words(&wanted),
        [
            "Prefixes 10.1.0.0/24 reserved [cadastre east] held node/a",
            "Addresses 10.2.0.2 reserved [cadastre east] held pod/a/c (pod/edge)",
            "Addresses 10.96.0.10 reserved [cadastre east] reserved service/a/dns",
            "Addresses 10.96.0.11 reserved [cadastre east] reserved for no one",
        ]
    );
    let addresses: Vec<_> = wanted.iter().map(|(key, entry)| entry.to_json(*key)["address"].clone()).collect();
    assert_eq!(addresses[1..3], ["10.2.0.2/24", "10.96.0.10/32"]);
}

#[test]
fn only_what_differs_is_written_and_in_batches() {
    let claims = (0..600).map(|n| reservation(&format!("10.0.{}.{}", n / 200, n % 200))).collect();
    let wanted = wanted::of_claims(&index(vec![], claims), &east(), &survey(vec![]));
    let as_wanted = wanted.iter().zip(1..).map(|((key, entry), id)| crate::record::Record {
        status: entry.status.into(),
        ..record(id, Table::Addresses, &key.range.to_string(), &entry.description)
    });
    let as_wanted: Vec<_> = as_wanted.collect();
    let next = |records: Vec<_>, is_occupied: bool| {
        let mut mirror = Mirror::default();
        mirror.reset(records);
        mirror.next_batch(&wanted, |_| is_occupied)
    };
    assert_eq!(next(as_wanted.clone(), false), None);
    assert_eq!(next(vec![], true), None);
    assert!(matches!(next(vec![], false), Some(Batch::Create(entries)) if entries.len() == 250));
    for surplus in [record(999, Table::Addresses, "10.0.0.0", ""), record(999, Table::Addresses, "10.9.0.0", "")] {
        assert_eq!(
            next([&as_wanted[..], std::slice::from_ref(&surplus)].concat(), false),
            Some(Batch::Delete(vec![surplus]))
        );
    }
    let mut edited = as_wanted;
    edited[7].status = "active".into();
    assert!(matches!(next(edited, true), Some(Batch::Update(pairs)) if pairs.len() == 1 && pairs[0].0.id == 8));
}
