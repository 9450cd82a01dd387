//! What holds for the sources of every kind of pool.

use cadastre_api::PoolRecord;
use cadastre_core::{Family, PoolKind, Range, RangeSet, SPECIAL_RANGES};
use cadastre_fuzzing::{damaged, pool_spec};
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use crate::fixture::{cidr, world};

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
