//! The hook, in dry runs, on a ledger that has one pool.

use cadastre_api::keys;
use cadastre_core::{Origin, PoolKind, Reason, Refusal};
use cadastre_fuzzing::damaged;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    delivery, guard,
    serve::{IfUnserved, serve},
};
use crate::{
    admission::Call,
    document::text,
    feed::read_live,
    fixture::{Object, World, cidr, claim, object, world},
    survey::anomalies_of,
};

const PIN: &str = "metallb.io/loadBalancerIPs";
const THEIR_KEY: &str = "metallb.io/allow-shared-ip";
const CILIUMS_KEY: &str = "lbipam.cilium.io/sharing-key";

fn with_a_pool() -> World {
    let pool = json!({"ranges": ["192.0.2.0/29"], "delivery": "MetalLB"});
    world().namespace("a", &[]).cidr(cidr("kubernetes", "10.96.0.0/16")).pool(PoolKind::LoadBalancer, "edge", &pool)
}

fn balancer(name: &str) -> Object {
    let service = object(&format!("service/a/{name}")).having("10.96.0.9").with("spec.type", "LoadBalancer");
    service.with("spec.ports", json!([{"port": 80}]))
}

fn served(name: &str, address: &str) -> Object {
    let marks = [(keys::LOAD_BALANCER_IPS, address), (PIN, address), (keys::LOAD_BALANCER_TOKENS, "1")];
    marks.into_iter().fold(balancer(name), |service, (key, value)| service.annotated(key, value))
}

fn managing(service: Object, key: &str) -> Object {
    service.with(
        "metadata.managedFields",
        json!([{"fieldsV1": {"f:metadata": {"f:annotations": {format!("f:{key}"): {}}}}}]),
    )
}

fn update(world: &World, old: &Value, new: &Value) -> Result<Value, Refusal> {
    let mut call = Call::dry_update_of(old.clone());
    call.object = new.clone();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(serve(&world.ledger, &mut call, IfUnserved::Warn)).map(|()| call.object)
}

fn annotation<'a>(service: &'a Value, key: &str) -> &'a str {
    text(service, &["metadata", "annotations", key])
}

#[test]
fn in_an_update_it_is_what_has_changed_that_asks() {
    let (old, new) = ("192.0.2.1", "192.0.2.2");
    let stored = || served("web", old);
    let by_field = || stored().with("spec.loadBalancerIP", old);
    for (label, before, after, expected) in [
        ("all is dropped", stored(), balancer("web"), Ok(old)),
        ("ours changes", stored(), stored().annotated(keys::LOAD_BALANCER_IPS, new), Ok(new)),
        ("theirs changes", stored(), stored().annotated(PIN, new), Ok(new)),
        ("their old key comes", stored(), stored().annotated("metallb.universe.tf/loadBalancerIPs", new), Ok(new)),
        ("the field comes", stored(), stored().with("spec.loadBalancerIP", new), Ok(new)),
        ("the field stays", by_field(), by_field().annotated(keys::LOAD_BALANCER_IPS, new), Err(Reason::Invalid)),
        (
            "a user's stays",
            managing(stored(), PIN),
            stored().annotated(keys::LOAD_BALANCER_IPS, new),
            Err(Reason::Invalid),
        ),
        ("a bad policy asks nothing", stored(), stored().annotated(keys::RELEASE_POLICY, "?"), Ok(old)),
    ] {
        let outcome = update(&with_a_pool().object(&before), &before.json, &after.json);
        let given = outcome.as_ref().map(|service| annotation(service, keys::LOAD_BALANCER_IPS));
        assert_eq!(given.map_err(|refusal| refusal.reason), expected, "{label}");
    }
}

/// A Service with an address of each family, and a pool with these ranges.
fn dual_stack(ranges: &[&str], delivery: &str) -> (World, Object) {
    let service = served("web", "192.0.2.1,2001:db8::1").with("spec.ipFamilyPolicy", "PreferDualStack");
    let service = service.with("spec.clusterIPs", json!(["10.96.0.9", "fd00:96::9"]));
    let service = service.with("spec.ipFamilies", json!(["IPv4", "IPv6"]));
    let world = world().namespace("a", &[]).cidr(cidr("kubernetes", "10.96.0.0/16 fd00:96::/112"));
    let world = world.pool(PoolKind::LoadBalancer, "edge", &json!({"ranges": ranges, "delivery": delivery}));
    (world.object(&service), service)
}

#[test]
fn a_dual_stack_service_of_metallbs_cannot_gain_the_field_even_for_its_own_address() {
    for (delivery, expected) in [("MetalLB", Err(Reason::Invalid)), ("Status", Ok(()))] {
        let (world, before) = dual_stack(&["192.0.2.0/29", "2001:db8::/125"], delivery);
        let outcome = update(&world, &before.json, &before.clone().with("spec.loadBalancerIP", "192.0.2.1").json);
        assert_eq!(outcome.map(drop).map_err(|refusal| refusal.reason), expected, "{delivery}");
    }
}

#[test]
fn naming_a_pool_that_lacks_one_family_does_not_cost_a_service_its_address_of_that_family() {
    let (world, before) = dual_stack(&["192.0.2.0/29"], "MetalLB");
    let outcome = update(&world, &before.json, &before.clone().annotated(keys::LOAD_BALANCER_POOL, "edge").json);
    assert_eq!(outcome.map_err(|refusal| refusal.reason), Err(Reason::NoPool));
}

#[test]
fn a_move_leaves_no_annotation_that_names_the_old_address() {
    let before = delivery::all_address_keys().fold(served("web", "192.0.2.1"), |service, key| {
        service.annotated(key, delivery::written(key, &["192.0.2.1".parse().unwrap()]))
    });
    let after = before.clone().annotated(keys::LOAD_BALANCER_IPS, "192.0.2.2");
    let service = update(&with_a_pool().object(&before), &before.json, &after.json).unwrap();
    assert!(annotation(&service, PIN) == "192.0.2.2" && !service.to_string().contains("192.0.2.1"), "{service}");
}

#[test]
fn a_service_whose_pool_is_gone_can_ask_its_load_balancer_for_another_address() {
    let before = served("web", "198.51.100.1");
    let world = world().namespace("a", &[]).object(&before);
    assert_eq!(
        annotation(&update(&world, &before.json, &balancer("web").json).unwrap(), keys::LOAD_BALANCER_IPS),
        "198.51.100.1"
    );
    let dual = before.clone().with("spec.ipFamilyPolicy", "RequireDualStack");
    let world = world.cidr(cidr("kubernetes", "10.96.0.0/16 fd00:96::/112"));
    assert_eq!(update(&world, &before.json, &dual.json).unwrap_err().reason, Reason::NoPool);
    let service = update(&world, &before.json, &before.clone().annotated(PIN, "198.51.100.2").json).unwrap();
    assert_eq!(service["metadata"]["annotations"], json!({PIN: "198.51.100.2"}));
}

#[test]
fn a_sharer_cannot_stay_on_an_address_through_external_ips_alone() {
    let before =
        served("web", "192.0.2.1").annotated(keys::SHARING_KEY, "k").with("spec.externalIPs", json!(["192.0.2.1"]));
    for after in [before.clone().with("spec.type", "ClusterIP"), before.clone().annotated(PIN, "192.0.2.2")] {
        let refusal = update(&with_a_pool().object(&before), &before.json, &after.json).unwrap_err();
        assert!(refusal.reason == Reason::CannotShare && refusal.message.contains("externalIPs"), "{refusal}");
    }
}

#[test]
fn a_waiting_service_whose_fields_disagree_gets_neither_address() {
    let torn = balancer("web").annotated(keys::LOAD_BALANCER_IPS, "192.0.2.3").with("spec.loadBalancerIP", "192.0.2.4");
    assert_eq!(update(&with_a_pool().object(&torn), &torn.json, &torn.json).unwrap(), torn.json);
}

#[test]
fn our_copy_of_a_sharing_key_follows_the_users_and_theirs_stays() {
    let keyed = || served("web", "192.0.2.1").annotated(THEIR_KEY, "old");
    let copied = || keyed().annotated(keys::SHARING_KEY, "old");
    let from_cilium = || managing(keyed().annotated(CILIUMS_KEY, "old"), CILIUMS_KEY);
    for (label, before, after, expected) in [
        ("another balancer's changed", from_cilium(), keyed().annotated(CILIUMS_KEY, "new"), "new"),
        ("another balancer's removed", from_cilium(), keyed(), ""),
        ("changed", copied(), keyed().annotated(keys::SHARING_KEY, "new"), "new"),
        ("removed", copied(), keyed(), ""),
        ("the user's own", managing(keyed(), THEIR_KEY), keyed(), "old"),
        ("the user's own, with no field managers", keyed(), keyed(), "old"),
    ] {
        let service = update(&with_a_pool().object(&before), &before.json, &after.json).unwrap();
        assert_eq!(annotation(&service, THEIR_KEY), expected, "{label}");
    }
}

#[test]
fn a_delivery_that_reads_no_key_removes_our_copy_and_never_the_only_one() {
    let keyed = || served("web", "192.0.2.1").annotated(THEIR_KEY, "k");
    for (label, before, expected) in [
        ("our copy", keyed().annotated(keys::SHARING_KEY, "k"), ""),
        ("our copy of another balancer's", managing(keyed().annotated(CILIUMS_KEY, "k"), CILIUMS_KEY), ""),
        ("the only one, with no field manager", keyed(), "k"),
    ] {
        let pool = json!({"ranges": ["192.0.2.0/29"], "delivery": "Status"});
        let world = world().namespace("a", &[]).cidr(cidr("kubernetes", "10.96.0.0/16"));
        let world = world.pool(PoolKind::LoadBalancer, "edge", &pool).object(&before);
        let service = update(&world, &before.json, &before.json).unwrap();
        assert_eq!(annotation(&service, THEIR_KEY), expected, "{label}");
    }
}

#[test]
fn only_addresses_in_a_pool_or_with_a_claim_are_taken() {
    let service = object("service/a/web").with("spec.externalIPs", json!(["192.0.2.1", "198.51.100.1", "10.96.0.5"]));
    let taken = |world: &World| world.ledger.read(|index| index.space().taken().to_string());
    assert_eq!(taken(&world().object(&service)), "");
    assert_eq!(taken(&with_a_pool().object(&service)), "192.0.2.1");
    let late = world().object(&service).pool(PoolKind::LoadBalancer, "late", &json!({"ranges": ["198.51.100.0/24"]}));
    assert_eq!(taken(&late), "198.51.100.1");
    assert_eq!(taken(&late.pool(PoolKind::LoadBalancer, "late", &json!({"ranges": ["203.0.113.0/24"]}))), "");
}

#[test]
fn a_reservation_is_for_the_use_of_the_pool_around_it() {
    let reserved = || claim("192.0.2.5", "service/a/web", Origin::Reserved);
    let pool = json!({"ranges": ["192.0.2.0/29"]});
    for world in
        [with_a_pool().claim(reserved()), world().claim(reserved()).pool(PoolKind::LoadBalancer, "late", &pool)]
    {
        assert_eq!(
            world.ledger.read(|index| index.claim(reserved().address).unwrap().kind()),
            Some(PoolKind::LoadBalancer)
        );
    }
}

#[test]
fn faults_are_found_with_no_pool() {
    let capturing = |name: &str, address: &str, port: u16| {
        object(&format!("service/a/{name}"))
            .with("spec.externalIPs", json!([address]))
            .with("spec.ports", json!([{"port": port}]))
    };
    let others = [
        object("node/n").having("10.244.1.0/24").at("172.16.0.1"),
        object("service/b/db").having("10.96.0.5"),
        object("pod/b/db-0").having("10.9.0.5"),
        capturing("first", "172.16.0.1", 80),
    ];
    for (address, port, expected) in [
        ("172.16.0.1", 81, ""),
        ("172.16.0.1", 80, "service/a/web and service/a/first both take port TCP/80 on 172.16.0.1"),
        ("10.244.1.7", 80, "inside 10.244.1.0/24, the block of node/n"),
        ("10.96.0.5", 80, "the ClusterIP of service/b/db"),
        ("10.9.0.5", 80, "the address of pod/b/db-0"),
    ] {
        let service = capturing("web", address, port);
        let world = others.iter().chain([&service]).fold(world(), World::object);
        let found =
            world.ledger.read(|index| index.all_live().flat_map(|live| anomalies_of(index, live)).collect::<Vec<_>>());
        let about_it: String =
            found.iter().filter(|it| it.subject().name() == "web").map(ToString::to_string).collect();
        assert!(about_it.ends_with(expected) && found.is_empty() == expected.is_empty(), "{address}: {found:?}");
    }
}

#[test]
fn ranges_that_do_not_fit_in_the_guard_close_more_and_never_less() {
    let scattered: Vec<String> = (0..1000).map(|number| format!("10.{}.{}.7", number / 250, number % 250)).collect();
    for (spec, expected) in [
        (json!({"ranges": ["10.0.0.0/30"], "exclude": ["10.0.0.0"]}), "10.0.0.1/32 10.0.0.2/31"),
        (json!({"ranges": ["10.0.0.0/8"], "exclude": scattered}), "10.0.0.0/8"),
        (json!({"ranges": scattered}), "0.0.0.0/0 ::/0"),
    ] {
        let [(_, ranges), _] = world().pool(PoolKind::LoadBalancer, "edge", &spec).ledger.read(guard::annotations);
        assert_eq!(ranges, expected);
    }
}

#[test]
fn the_charts_policies_know_every_annotation() {
    let chart = [
        include_str!("../../../../charts/cadastre/templates/_helpers.tpl"),
        include_str!("../../../../charts/cadastre/templates/_load-balancer-guard.tpl"),
    ];
    for key in delivery::all_address_keys()
        .chain(delivery::all_sharing_keys())
        .chain(delivery::METALLB_POOL)
        .chain(delivery::CALICO_POOLS)
    {
        assert!(chart.concat().contains(key), "{key}");
    }
}

fn a_full_service() -> Value {
    let service =
        served("web", "192.0.2.1").annotated(keys::SHARING_KEY, "k").annotated(keys::LOAD_BALANCER_POOL, "edge");
    let service = service.annotated("projectcalico.org/loadBalancerIPs", r#"["192.0.2.1"]"#);
    let service = service.with("spec.externalIPs", json!(["192.0.2.1"])).with("spec.externalTrafficPolicy", "Local");
    managing(service, PIN).with("status.loadBalancer.ingress", json!([{"ip": "192.0.2.1"}])).json
}

proptest! {
    #[test]
    fn a_damaged_update_is_refused_or_leaves_only_a_pools_addresses(new in damaged(Just(a_full_service()))) {
        let world = with_a_pool();
        if let Ok(admitted) = update(&world, &a_full_service(), &new) {
            let live = read_live(PoolKind::LoadBalancer, &admitted.to_string()).unwrap();
            let assigned = &live.balancer().unwrap().assigned;
            prop_assert!(assigned.iter().all(|address| world.layout().confines.contains(*address)), "{admitted}");
        }
    }
}

#[test]
fn a_service_may_be_waiting_if_a_pool_selects_it_or_it_names_one() {
    let elsewhere = || balancer("web").with("spec.loadBalancerClass", "example.com/other");
    let shown = json!([{"ip": "203.0.113.1"}]);
    for (label, service, expected) in [
        ("a pool selects it", balancer("web"), true),
        ("no pool selects it", elsewhere(), false),
        ("it names a pool that is missing", elsewhere().annotated(keys::LOAD_BALANCER_POOL, "missing"), true),
        ("it was served", served("web", "192.0.2.1"), false),
        ("another allocator served it", balancer("web").with("status.loadBalancer.ingress", shown), false),
    ] {
        let service = service.with("spec.ipFamilies", json!(["IPv4"]));
        let live = read_live(PoolKind::LoadBalancer, &service.json.to_string()).unwrap();
        let found = with_a_pool().ledger.read(|index| super::controller::may_be_waiting(index, &live));
        assert_eq!(found, expected, "{label}");
    }
}
