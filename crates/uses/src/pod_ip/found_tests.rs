//! Which addresses that we did not give count as taken.

use cadastre_api::keys;
use cadastre_core::{Address, Claim, Origin, Policy, PoolKind, Request, Tenure, list};
use cadastre_ledger::{
    plan::{consider, plan},
    upkeep::adoption,
};
use serde_json::{Value, json};

use super::PodDemand;
use crate::{
    feed::{Change, Record, read_uses},
    fixture::{NOW, Object, World, claim, object, world},
};

const IT: &str = "10.9.0.10";

fn address() -> Address {
    IT.parse().unwrap()
}

fn with_pool(world: World, name: &str, range: &str, more: &Value) -> World {
    let mut spec = json!({"subnet": "10.9.0.0/24", "ranges": [range]});
    spec.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    world.pool(PoolKind::Pod, name, &spec)
}

fn pool(more: &Value) -> World {
    with_pool(world(), "net", "10.9.0.10-10.9.0.19", more)
}

fn bound() -> Object {
    object("pod/a/other").with("spec.nodeName", "n")
}

fn by_status(ip: &str) -> Object {
    bound().with("status.podIPs", json!([{"ip": ip}]))
}

fn by_multus() -> Object {
    bound().annotated(keys::MULTUS_NETWORK_STATUS, json!([{"ips": ["10.244.0.7"]}, {"ips": [IT]}]).to_string())
}

fn by_galaxy() -> Object {
    bound().annotated(keys::GALAXY_ARGS, json!({"common": {"ipinfos": [{"ip": format!("{IT}/24")}]}}).to_string())
}

fn held_in(namespace: &str) -> Claim {
    let claim = claim(IT, &format!("pod/{namespace}/db-0"), Origin::Assigned);
    Claim { pool: Some("net".into()), policy: Policy::Never, tenure: Tenure::Held { since: NOW }, ..claim }
}

fn is_taken(world: &World) -> bool {
    world.ledger.read(|index| index.space().get(address()).is_some_and(|slot| !slot.holders().is_empty()))
}

/// The addresses that the pod is planned, or the reason for the refusal.
fn outcome(world: &World, pod: &str) -> String {
    let (request, demand) = (Request::new(PoolKind::Pod, &pod.parse().unwrap()), PodDemand::default());
    consider(&world.ledger, &request, |situation| plan(situation, &demand))
        .map_or_else(|refusal| refusal.reason.to_string(), |plan| list(plan.picks.iter().map(|pick| pick.address)))
}

#[tokio::test]
async fn a_pod_has_what_its_status_or_its_cni_shows_while_it_is_on_the_network() {
    for (label, pod, expected) in [
        ("its status", by_status(IT), true),
        ("Multus", by_multus(), true),
        ("Galaxy", by_galaxy(), true),
        ("it was given another", by_status(IT).floating().having("10.9.0.19"), true),
        ("it is terminating", by_status(IT).with("metadata.deletionTimestamp", "2026-01-01T00:00:00Z"), true),
        ("it has finished", by_status(IT).with("status.phase", "Failed"), false),
        ("it has its node's address", by_status(IT).with("spec.hostNetwork", true), false),
        ("it has no node", by_galaxy().with("spec.nodeName", ""), false),
        (
            "a list stands for an object",
            bound().annotated(keys::MULTUS_NETWORK_STATUS, json!([[[IT]]]).to_string()),
            false,
        ),
        ("the same for Galaxy", bound().annotated(keys::GALAXY_ARGS, json!([[[[IT]]]]).to_string()), false),
        ("the annotation is broken", bound().annotated(keys::GALAXY_ARGS, "{"), false),
    ] {
        let world = pool(&Value::Null).object(&pod);
        assert_eq!(outcome(&world, "pod/b/new"), if expected { "10.9.0.11" } else { IT }, "{label}");
    }
}

#[tokio::test]
async fn the_index_keeps_no_ordinary_pod_outside_the_pools() {
    let count = |world: World| world.ledger.read(|index| index.live_of(PoolKind::Pod).count());
    assert_eq!(count(pool(&Value::Null).object(&by_status(IT))), 1);
    assert_eq!(count(pool(&Value::Null).object(&by_status(IT)).object(&by_status("10.244.0.7"))), 0);
    assert_eq!(count(pool(&json!({"exclude": [IT]})).object(&by_status(IT))), 0);
}

#[tokio::test]
async fn an_annotation_is_no_way_around_a_pools_selector_or_quota() {
    let (selector, quota) = (json!({"matchLabels": {"team": "b"}}), json!({"perNamespace": 2}));
    for (spec, expected) in [
        (json!({"namespaceSelector": selector}), false),
        (json!({"quota": quota}), false),
        (json!({"quota": quota, "delivery": "Multus"}), true),
    ] {
        assert_eq!(is_taken(&pool(&spec).object(&by_multus())), expected, "{spec}");
        assert!(is_taken(&pool(&spec).object(&by_status(IT))), "{spec}");
    }
}

#[tokio::test]
async fn an_annotation_does_not_count_against_another_namespaces_claim() {
    for (pod, namespace, expected) in
        [(by_multus(), "b", IT), (by_multus(), "a", "Taken"), (by_status(IT), "b", "Taken")]
    {
        let claim_first = pool(&Value::Null).claim(held_in(namespace)).object(&pod);
        let pod_first = pool(&Value::Null).object(&pod).claim(held_in(namespace));
        for world in [claim_first, pod_first] {
            assert_eq!(outcome(&world, &format!("pod/{namespace}/db-0")), expected);
            let stored = world.ledger.read(|index| index.stored(address()).cloned()).unwrap();
            let world = world.change(Change::Remove(Record::Claim(stored)));
            assert!(is_taken(&world));
            let gone = read_uses(cadastre_core::Kind::Pod, &pod.json.to_string()).unwrap();
            assert!(!is_taken(&world.change(Change::Remove(Record::Object(gone)))));
        }
    }
}

#[tokio::test]
async fn only_a_pod_that_asked_galaxy_earns_a_hold() {
    let containers = json!([{"resources": {"limits": {keys::GALAXY_RESOURCE: "1"}}}]);
    let saying = || by_galaxy().with("spec.containers", containers.clone());
    let asking = || saying().with("status.podIPs", json!([{"ip": IT}]));
    for (label, pod, expected) in [
        ("an ordinary pod", by_status(IT).annotated(keys::RELEASE_POLICY, "Never"), Policy::OnDelete),
        ("one that only says so", saying().annotated(keys::GALAXY_RELEASE_POLICY, "never"), Policy::OnDelete),
        ("Galaxy's", asking(), Policy::WithWorkload),
        ("Galaxy's, with a policy", asking().annotated(keys::GALAXY_RELEASE_POLICY, "never"), Policy::Never),
    ] {
        let world = pool(&json!({"releasePolicy": "WithWorkload"})).object(&pod);
        let claim = world.ledger.read(|index| adoption(index, address(), &pod.live()));
        assert_eq!((claim.policy, claim.is_found()), (expected, true), "{label}");
    }
    let over_quota = pool(&json!({"releasePolicy": "Never", "quota": {"perNamespace": 0}})).object(&asking());
    assert_eq!(over_quota.ledger.read(|index| adoption(index, address(), &asking().live())).policy, Policy::OnDelete);
}

#[tokio::test]
async fn an_annotation_counts_only_while_the_pool_is_open_to_its_namespace() {
    let of_team = |team: &str| Change::Put(Record::Namespace("a".into(), Some([("team".into(), team.into())].into())));
    let for_team = |team: &str| json!({"delivery": "Multus", "namespaceSelector": {"matchLabels": {"team": team}}});
    let world = pool(&for_team("red")).object(&by_multus()).change(of_team("blue"));
    assert!(!is_taken(&world));
    let world = world.change(of_team("red"));
    assert!(is_taken(&world));
    assert!(!is_taken(&with_pool(world, "net", "10.9.0.10-10.9.0.19", &for_team("green"))));
}

#[tokio::test]
async fn new_ranges_give_nothing_until_the_pods_have_been_listed_for_them() {
    let list_pods = |world: &World| {
        world.ledger.update(|index| index.uses.coverage.note_listed(index.uses.coverage.wanted().clone()));
    };
    let world = pool(&Value::Null);
    list_pods(&world);
    let theirs = json!({"podSelector": {"matchLabels": {"app": "other"}}});
    let world = with_pool(world, "theirs", "10.9.0.30", &theirs);
    assert_eq!(outcome(&world, "pod/a/new"), IT, "a pool that does not select the pod");
    let world = with_pool(world, "first", "10.9.0.20", &json!({"priority": 1}));
    assert_eq!(outcome(&world, "pod/a/new"), "PoolClosed");
    list_pods(&world);
    assert_eq!(outcome(&world, "pod/a/new"), "10.9.0.20");
}

#[test]
fn a_wish_for_every_pod_calls_for_a_list_only_where_there_is_no_pod_pool() {
    for (world, is_behind) in [(world(), true), (pool(&json!({})), false)] {
        world.ledger.update(|index| {
            let coverage = &mut index.uses.coverage;
            coverage.note_listed(coverage.wanted().clone());
            coverage.watch_every_pod(true);
            assert_eq!((coverage.wanted().is_narrow(), coverage.is_behind()), (false, is_behind));
        });
    }
}
