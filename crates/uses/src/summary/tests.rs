//! What is published, and what a tenant can tell from it.

use cadastre_core::{Claim, Origin, Policy, PoolKind, Range, RangeSet, Tenure, list};
use cadastre_fuzzing::damaged;
use cadastre_ledger::tenancy::Footprint;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{publish, view::View};
use crate::fixture::{NOW, World, cidr, claim, object, world};

fn held(address: &str, owner: &str, pool: Option<&str>) -> Claim {
    let (policy, tenure) = (Policy::Never, Tenure::Held { since: NOW });
    Claim { pool: pool.map(Into::into), policy, tenure, ..claim(address, owner, Origin::Assigned) }
}

/// `ours` and `rival` have a pool each and share a third, and `plain` has none.
fn cluster() -> World {
    let only = |key: &str, range: &str| -> Value {
        json!({"ranges": [range], "namespaceSelector": {"matchLabels": {key: ""}}, "description": "not for rival"})
    };
    let mut shared = only("tenant", "10.96.3.0/29");
    shared["quota"] = json!({"perNamespace": 2, "namespaces": {"ours": 3, "rival": 4}});
    world()
        .cidr(cidr("kubernetes", "10.96.0.0/16"))
        .namespace("ours", &["ours", "tenant"])
        .namespace("rival", &["rival", "tenant"])
        .namespace("plain", &[])
        .pool(PoolKind::Service, "first", &only("ours", "10.96.1.0/24"))
        .pool(PoolKind::Service, "of-rival", &only("rival", "10.96.2.0/24"))
        .pool(PoolKind::Service, "shared", &shared)
        .pool(PoolKind::Service, "for-all", &json!({"ranges": ["10.96.4.0/24"]}))
        .claim(held("10.96.3.0", "service/rival/db", Some("shared")))
        .claim(Claim { requester: Some("rival".into()), ..held("10.96.3.1", "service/ours/db", Some("shared")) })
        .object(&object("service/ours/web").having("10.96.3.2"))
}

#[test]
fn a_view_has_the_tenants_own_pools_and_claims_with_exact_room_and_no_other_name() {
    let view = cluster().ledger.read(|index| View::from_whole(index, "ours", NOW));
    assert!(!format!("{view:?}").contains("rival"), "{view:#?}");

    let index = view.to_index();
    assert_eq!(list(index.layout().pools().iter().map(|pool| &pool.id.name)), "first, for-all, shared");
    assert_eq!(
        list(index.space().iter().map(|(address, slot)| format!("{address} {}", slot.state()))),
        "10.96.3.1 held, 10.96.3.2 in-use"
    );
    assert!(index.space().is_taken_anonymously("10.96.3.0".parse().unwrap()));
    let source = index.layout().all_sources().find(|source| source.id().pool.as_deref() == Some("shared")).unwrap();
    let footprint = Footprint::of(&index, source, "ours");
    assert_eq!((source.usage(index.space()).free, footprint.total, footprint.quota), (5, 2, Some(3)));
    let default_range = index.layout().sources_of(None).next().unwrap();
    assert_eq!(default_range.usage(index.space()).capacity, 65_533 - 3 * 256 - 8);
}

#[test]
fn a_namespace_has_a_summary_only_while_a_pool_of_its_own_or_a_lasting_claim_concerns_it() {
    let pending =
        |age: i64| Claim { updated: Some(NOW - age), ..claim("10.96.9.1", "service/plain/a", Origin::Assigned) };
    for (label, world, expected) in [
        ("nothing", cluster(), (false, false)),
        (
            "a live Service",
            cluster().claim(pending(60)).object(&object("service/plain/a").having("10.96.9.1")),
            (false, false),
        ),
        ("a create under way", cluster().claim(pending(0)), (false, true)),
        ("a rejected create", cluster().claim(pending(5)), (true, false)),
        ("a hold", cluster().claim(held("10.96.9.1", "service/plain/a", None)), (true, false)),
        ("a pool", cluster().namespace("plain", &["tenant"]), (true, false)),
    ] {
        let wanted = world.ledger.read(|index| publish::of_namespace(index, "plain", NOW));
        assert_eq!((wanted.spec.is_some(), wanted.is_provisional), expected, "{label}");
    }
}

#[test]
fn a_pool_is_shared_while_it_serves_two_namespaces() {
    let shared = |world: &World| {
        world.ledger.read(|index| {
            list(index.uses.pools.keys().filter(|id| index.uses.audiences.is_shared(id)).map(|id| &id.name))
        })
    };
    assert_eq!(shared(&cluster()), "for-all, shared");
    assert_eq!(shared(&cluster().namespace("rival", &["ours"])), "first, for-all");

    let opt_in = |world: World, name: &str| {
        let labels = [(cadastre_api::keys::POD_IPS.into(), "enabled".into())].into();
        world.change(crate::feed::Change::Put(crate::feed::Record::Namespace(name.into(), Some(labels))))
    };
    let pods =
        opt_in(world().namespace("plain", &[]).pool(PoolKind::Pod, "pods", &json!({"subnet": "10.9.0.0/24"})), "one");
    assert_eq!(shared(&pods), "");
    assert_eq!(shared(&opt_in(pods, "two")), "pods");
}

fn published() -> Value {
    let view = cluster().ledger.read(|index| View::from_whole(index, "ours", NOW));
    json!([view.summary, view.pools])
}

proptest! {
    #[test]
    fn fuzzed_summaries_show_as_free_only_what_they_list_as_free(json in damaged(Just(published()))) {
        let Ok((summary, pools)) = serde_json::from_value(json) else { return Ok(()) };
        let view = View { namespace: "ours".into(), summary, pools, ..View::default() };
        let listed = view.pools.values().flat_map(|pool| &pool.free_ranges);
        let listed: RangeSet = listed.filter_map(|range| range.parse::<Range>().ok()).collect();
        let index = view.to_index();
        for source in index.layout().all_sources() {
            prop_assert!(source.free(index.space()).without(&listed).is_empty());
            prop_assert!(source.published_usage.is_none_or(|usage| usage == source.usage(index.space())));
        }
    }
}
