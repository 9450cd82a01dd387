//! Where a Service draws its addresses from, and when it needs one.

use cadastre_api::PoolRecord;
use cadastre_core::{Kind, Owner, Pool, PoolKind, Reason, Request, Space, list};
use cadastre_ledger::plan::{Demand, consider};
use serde_json::{Value, from_value, json};

use super::{ServiceDemand, ServiceObject, families::FamilyPolicy, service_cidrs};
use crate::{
    ServiceCidr,
    fixture::{World, cidr, labels, ranges, world},
};

fn cluster() -> World {
    world().cidr(cidr("kubernetes", "10.96.0.0/23 fd00:96::/112"))
}

fn pool(name: &str, ranges: &str) -> PoolRecord {
    let ranges: Vec<_> = ranges.split(' ').collect();
    PoolRecord::read(PoolKind::Service, &json!({"metadata": {"name": name}, "spec": {"ranges": ranges}}))
}

/// The sources that a Service would draw on. Each namespace has its own name as a label.
fn sources(world: &World, namespace: &str, demand: &ServiceDemand) -> Result<String, Reason> {
    let request = Request::new(PoolKind::Service, &Owner::new(Kind::Service, namespace, "s"));
    consider(&world.ledger, &Request { namespace_labels: labels(&[namespace]), ..request }, |situation| {
        let choice = demand.choose(situation).map_err(|refusal| refusal.reason)?;
        Ok(list(choice.alternatives[0].iter().flat_map(|need| &need.sources)))
    })
}

#[test]
fn the_default_range_counts_overlaps_once_and_gives_the_static_band_last() {
    let layout = world()
        .cidr(cidr("kubernetes", "10.43.0.0/27"))
        .cidr(cidr("same", "10.43.0.0/27"))
        .cidr(ServiceCidr { ready: false, ..cidr("old", "10.44.0.0/24") })
        .record(pool("svc", "10.43.0.19-10.43.0.30"))
        .layout();
    let (source, mut space) = (layout.sources_of(None).next().unwrap(), Space::<()>::default());
    assert_eq!(source.capacity, 17);
    let first =
        std::iter::from_fn(|| source.next_free(&space, None, None, &[]).inspect(|address| *space.occupy(*address)));
    assert_eq!(list(first.take(3)), "10.43.0.17, 10.43.0.18, 10.43.0.2");
}

#[test]
fn of_two_overlapping_service_pools_only_the_younger_is_closed() {
    let made = |created, record: PoolRecord| PoolRecord { pool: Pool { created, ..record.pool }, ..record };
    let world = cluster().record(made(2, pool("a", "10.96.1.0/25"))).record(made(1, pool("b", "10.96.1.0/28")));
    let layout = world.layout();
    assert!(layout.pools()[0].fault.as_ref().unwrap().starts_with("10.96.1.0/28 overlaps ServiceIPPool b"));
    assert_eq!(layout.pools()[1].fault, None);
}

#[test]
fn a_pool_outside_the_service_cidrs_needs_ones_in_which_it_is_usable() {
    let pool = pool("svc", "10.96.1.0/28 10.97.0.0/24 10.98.0.4 10.99.0.10-10.99.0.20").pool;
    let needed = cluster().ledger.read(|index| service_cidrs::needed(&index.uses.services, &pool));
    assert_eq!(list(needed), "10.97.0.0/24, 10.98.0.0/29, 10.99.0.0/27");
}

#[test]
fn drawn_ranges_get_no_service_cidr_that_is_wider_than_they_are() {
    let mut pool = pool("svc", "10.97.0.0/24 10.97.1.0/24 10.97.2.0/24").pool;
    pool.drawn = ["10.97.1.0/24", "10.97.2.0/24"].map(|range| range.parse().unwrap()).into();
    let needed = cluster().ledger.read(|index| service_cidrs::needed(&index.uses.services, &pool));
    assert_eq!(list(needed), "10.97.0.0/24, 10.97.1.0/24, 10.97.2.0/24");
}

#[test]
fn each_way_of_asking_for_a_wrong_number_has_its_own_reason() {
    let spec = |range: &str, namespace: &str, exclude: &[&str]| json!({"ranges": [range], "exclude": exclude, "namespaceSelector": {"matchLabels": {namespace: ""}}});
    let world = cluster()
        .pool(PoolKind::Service, "a", &spec("10.96.1.0/28", "a", &["10.96.1.3"]))
        .pool(PoolKind::Service, "b", &spec("10.96.1.16/28", "b", &[]))
        .pool(PoolKind::Service, "sys", &spec("10.96.1.32/28", "kube-system", &[]));
    for (namespace, number, expected) in [
        ("a", "10.96.1.2", None),
        ("a", "10.96.1.3", Some(Reason::Excluded)),
        ("a", "10.96.1.17", Some(Reason::OtherTenant)),
        ("a", "10.96.0.10", Some(Reason::OutOfRange)),
        ("c", "10.96.1.2", Some(Reason::OtherTenant)),
        ("c", "10.96.0.0", Some(Reason::OutOfRange)),
        ("c", "10.96.0.1", Some(Reason::Taken)),
        ("kube-system", "10.96.0.10", None),
    ] {
        let demand = ServiceDemand { numbers: vec![number.parse().unwrap()], ..ServiceDemand::default() };
        assert_eq!(sources(&world, namespace, &demand).err(), expected, "{namespace} asks for {number}");
    }
}

#[test]
fn a_special_address_in_a_pool_is_refused_as_excluded() {
    let world = cluster().cidr(cidr("odd", "169.254.0.0/15")).record(pool("odd", "169.254.0.0/15"));
    assert_eq!(world.layout().sources[0].usable, ranges("169.255.0.0-169.255.255.254"));
    let demand = ServiceDemand { numbers: vec!["169.254.7.7".parse().unwrap()], ..ServiceDemand::default() };
    assert_eq!(sources(&world, "a", &demand), Err(Reason::Excluded));
}

#[test]
fn a_one_family_pool_serves_prefer_dual_stack_but_not_require() {
    let world = cluster().record(pool("six", "fd00:96::100/120"));
    let sources = |family_policy| sources(&world, "a", &ServiceDemand { family_policy, ..ServiceDemand::default() });
    assert_eq!(sources(FamilyPolicy::SingleStack), Ok("ServiceIPPool six".into()));
    assert_eq!(sources(FamilyPolicy::PreferDualStack), Ok("ServiceIPPool six, the default Service range".into()));
    assert_eq!(sources(FamilyPolicy::RequireDualStack), Err(Reason::NoPool));
}

fn service(spec: &Value) -> ServiceObject {
    from_value(json!({"metadata": {"name": "s", "namespace": "a", "labels": null}, "spec": spec})).unwrap()
}

#[test]
fn a_fault_that_the_api_server_would_find_names_its_field() {
    let stored = service(&json!({"clusterIP": "10.0.0.5", "clusterIPs": ["10.0.0.5"]}));
    for (stored, spec, field) in [
        (None, json!({"clusterIPs": [""]}), "spec.clusterIPs"),
        (None, json!({"clusterIP": "10.0.0.5", "clusterIPs": ["10.0.0.5", ""]}), "spec.clusterIPs"),
        (None, json!({"clusterIP": "10.0.0.5", "clusterIPs": ["10.0.0.05"]}), "spec.clusterIPs"),
        (None, json!({"ipFamilies": ["IPv5"]}), "spec.ipFamilies"),
        (None, json!({"ipFamilyPolicy": ""}), "spec.ipFamilyPolicy"),
        (Some(&stored), json!({"clusterIP": "10.0.0.6", "ipFamilyPolicy": "PreferDualStack"}), "spec.clusterIPs"),
    ] {
        assert_eq!(service(&spec).request(stored).unwrap_err().field, Some(field), "{spec}");
    }
    for name in ["a.b", "A", "a-", "", &"a".repeat(64)] {
        let named: ServiceObject = from_value(json!({"metadata": {"name": name, "namespace": "a"}})).unwrap();
        assert_eq!(named.request(None).unwrap_err().field, Some("metadata.name"), "{name}");
    }
}

#[test]
fn only_updates_that_gain_an_address_make_a_request() {
    let single = json!({"clusterIP": "10.0.0.5", "clusterIPs": ["10.0.0.5"], "ipFamilyPolicy": "SingleStack"});
    let prefers = json!({"clusterIP": "10.0.0.5", "clusterIPs": ["10.0.0.5"], "ipFamilyPolicy": "PreferDualStack"});
    let external = json!({"type": "ExternalName"});
    for (stored, new, asks) in [
        (&single, &single, false),
        (&single, &json!({}), false),
        (&single, &external, false),
        (&single, &prefers, true),
        (&prefers, &prefers, false),
        (&prefers, &json!({"type": "NodePort"}), true),
        (&single, &json!({"type": "NodePort"}), false),
        (&prefers, &json!({"ipFamilies": ["IPv4", "IPv6"]}), true),
        (&external, &json!({"type": "ClusterIP"}), true),
        (&external, &json!({"clusterIP": "None"}), false),
        (&json!({"clusterIP": "None"}), &json!({"ipFamilyPolicy": "RequireDualStack"}), false),
    ] {
        assert_eq!(service(new).request(Some(&service(stored))).unwrap().is_some(), asks, "{stored} to {new}");
    }
}
