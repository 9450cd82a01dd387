//! What holds for the sources of every kind of pool.

use std::collections::BTreeMap;

use cadastre_api::PoolRecord;
use cadastre_core::{Family, Layout, PoolId, PoolKind, Range, RangeSet, SPECIAL_RANGES};
use cadastre_fuzzing::{damaged, pool_spec};
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use crate::{
    Index, Watched, all,
    feed::{Change, Record},
    fixture::{cidr, world},
};

fn spec_over(kind: PoolKind, range: Range) -> Value {
    let (text, family) = (range.to_string(), range.family());
    let field = if family == Family::V4 { "ipv4" } else { "ipv6" };
    match kind {
        PoolKind::Node => json!({field: {"cidrs": [text], "blockSize": family.bits()}}),
        PoolKind::Service | PoolKind::LoadBalancer => json!({"ranges": [text]}),
        PoolKind::Pod => json!({"subnet": text}),
    }
}

#[test]
fn no_kind_of_pool_gives_a_special_address() {
    for kind in PoolKind::ALL {
        for (special, what) in SPECIAL_RANGES {
            let around = special.widened_to(special.enclosing_prefix_len() - 3);
            let mut world = world().pool(kind, "p", &spec_over(kind, around));
            if kind == PoolKind::Service {
                world = world.cidr(cidr("kubernetes", "10.96.0.0/23")).cidr(cidr("wide", &around.to_string()));
            }
            let (layout, label) = (world.layout(), format!("a {kind} pool around {special}"));
            let usable = &layout.sources[0].usable;
            assert!(!usable.is_empty() && !usable.overlaps(special), "{label} gives {usable}");
            let remarks = layout.remarks(&layout.pools()[0]);
            assert!(remarks.contains(&format!("{special} is {what}, and is never given")), "{label}: {remarks:?}");
        }
    }
}

/// The pool as it is read, what its sources could give, and whether any of them is open.
fn laid_out(kind: PoolKind, spec: &Value) -> (PoolRecord, RangeSet, bool) {
    let record = PoolRecord::read(kind, &json!({"metadata": {"name": "p"}, "spec": spec}));
    let layout = world().cidr(cidr("kubernetes", "10.96.0.0/16 fd00:96::/112")).record(record.clone()).layout();
    let usable = layout.sources_of(Some(&record.pool.id)).flat_map(|source| source.usable.iter()).collect();
    let is_open = layout.sources_of(Some(&record.pool.id)).any(|source| source.closed_because().is_none());
    (record, usable, is_open)
}

#[test]
fn the_sample_pools_give_addresses_until_they_are_damaged() {
    for kind in PoolKind::ALL {
        let (_, usable, is_open) = laid_out(kind, &pool_spec(kind.crd_kind()));
        assert!(is_open && !usable.is_empty(), "{kind}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn a_damaged_pool_gives_nothing_that_it_does_not_list(
        (kind, spec) in select(&PoolKind::ALL[..]).prop_flat_map(|kind| (Just(kind), damaged(Just(pool_spec(kind.crd_kind()))))),
    ) {
        let (record, usable, is_open) = laid_out(kind, &spec);
        prop_assert!(usable.without(&record.pool.ranges).is_empty());
        prop_assert!(record.pool.fault.is_none() || !is_open);
    }
}

/// All that the layout says of each pool and source, in words.
fn described(layout: &Layout, watched: &Watched) -> BTreeMap<Option<PoolId>, String> {
    let of = |id: Option<&PoolId>| {
        let sources = layout
            .sources_of(id)
            .map(|it| format!("{} {} {} {} {}", it.family, it.usable, it.open(), it.why_empty, it.taken_by_pools));
        sources.collect::<Vec<_>>().join("; ")
    };
    let pools = layout.pools().iter().map(|pool| {
        (
            Some(pool.id.clone()),
            format!("{:?} {:?} {}", pool.fault, all::remarks(layout, watched, pool), of(Some(&pool.id))),
        )
    });
    pools.chain([(None, format!("{} {} {}", of(None), layout.confines, layout.sources.len()))]).collect()
}

fn small_range() -> impl Strategy<Value = String> {
    (0..3u8, 0..16u8, 26..29u8).prop_map(|(net, part, length)| {
        let first: Range = format!("10.{}.0.{}", 95 + net, part * 16).parse().unwrap();
        first.widened_to(length).to_string()
    })
}

proptest! {
    #[test]
    fn laying_out_one_pool_gives_what_laying_out_all_would(
        edits in prop::collection::vec((select(PoolKind::ALL.to_vec()), 0..3u8, small_range(), prop::option::weighted(0.1, small_range()), 0..8u8), 1..12),
    ) {
        let mut index = Index::default();
        Change::Put(Record::ServiceCidr(cidr("kubernetes", "10.96.0.0/24").into())).apply_to(&mut index);
        for (kind, name, range, exclude, variant) in edits {
            let (mut spec, mut status) = (spec_over(kind, range.parse().unwrap()), json!({}));
            spec["exclude"] = json!(Vec::from_iter(exclude));
            match variant {
                0 => spec["holdFor"] = "never".into(),
                1 => spec["growFrom"] = json!([{"netboxPrefix": "10.97.0.0/28", "prefixLength": 30}]),
                2 => status = json!({"conditions": [{"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}]}),
                _ => {}
            }
            let record = PoolRecord::read(kind, &json!({"metadata": {"name": format!("p{name}")}, "spec": spec, "status": status}));
            let before = index.layout().clone();
            let said_before = described(&before, &index.uses);
            Change::Put(Record::Pool(record.into())).apply_to(&mut index);
            let said = described(index.layout(), &index.uses);
            prop_assert_eq!(&said, &described(&all::layout(&index.uses), &index.uses));
            let renewed: Vec<&PoolId> = index.layout().renewed_since(&before).map(|pool| &pool.id).collect();
            for id in said.keys().flatten().filter(|id| !renewed.contains(id)).cloned().map(Some) {
                prop_assert_eq!(said.get(&id), said_before.get(&id), "{:?} has changed unnoticed", id);
            }
        }
    }
}

#[test]
fn an_edit_renews_only_the_pools_near_it() {
    let over = |range: &str| json!({"ranges": [range]});
    let nodes = spec_over(PoolKind::Node, "10.2.0.0/16".parse().unwrap());
    let world = world().pool(PoolKind::Node, "near", &nodes).pool(PoolKind::LoadBalancer, "far", &over("10.1.0.0/24"));
    let world = world.pool(PoolKind::LoadBalancer, "edited", &over("10.2.0.0/24"));
    let before = world.layout();
    let after = world.pool(PoolKind::LoadBalancer, "edited", &over("10.3.0.0/24")).layout();
    assert_eq!(after.renewed_since(&before).map(|pool| pool.id.name.as_str()).collect::<Vec<_>>(), ["near", "edited"]);
}
