use cadastre_core::{Claim, Origin, Policy, Tenure};
use serde_json::{Value, json};

use super::*;
use crate::fixture::{NOW, World, cidr, claim, world};

fn cluster() -> World {
    world().cidr(cidr("kubernetes", "10.96.0.0/16"))
}

fn rules_of(world: &World) -> GuardRules {
    world.ledger.read(|index| Guard::of(index, None).rules(index, NOW))
}

fn kept(address: &str, owner: &str) -> Claim {
    Claim { policy: Policy::Never, tenure: Tenure::Confirmed, ..claim(address, owner, Origin::Assigned) }
}

fn selecting(key: &str, operator: &str, values: &[&str]) -> Value {
    let selector = json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    json!({"ranges": ["10.96.1.0/24"], "serviceSelector": selector})
}

#[test]
fn it_closes_pools_exclusions_and_what_is_kept_and_nothing_else() {
    let spec = json!({"ranges": ["10.96.1.0-10.96.1.5"], "exclude": ["10.96.2.0/24"], "releasePolicy": "Never"});
    let made = crate::ServiceCidr { made_for: Some("far".into()), ..cidr("cadastre-far", "10.200.0.0/24") };
    let world = cluster()
        .cidr(made)
        .pool(PoolKind::Service, "near", &spec)
        .claim(Claim { pool: Some("near".into()), ..kept("10.96.1.1", "service/a/pooled") })
        .claim(claim("10.96.1.2", "service/b/bystander", Origin::Reserved))
        .claim(claim("10.96.3.1", "service/b/ordinary", Origin::Assigned))
        .claim(kept("10.96.3.2", "service/b/sticky"))
        .claim(Claim::new("10.96.4.0/24".parse().unwrap(), None, Origin::Reserved))
        .claim(claim("10.9.0.1", "pod/b/elsewhere", Origin::Reserved));
    let rules = rules_of(&world).annotations;
    assert_eq!(rules[RANGES], "10.96.0.1/32 10.96.1.0/30 10.96.1.4/31 10.96.2.0/24 10.96.4.0/24 10.200.0.0/24");
    assert_eq!(rules[ADDRESSES], " 10.96.1.2=b/bystander 10.96.3.2=b/sticky ");
    assert_eq!([&rules[STATE], &rules[POOLS]], ["guarding", "near;"]);
}

#[test]
fn text_that_no_label_can_have_does_not_break_up_a_line() {
    for (spec, expected) in [
        (selecting("a", "In", &["x", "", "y;z", "u,v"]), "p;;service a is ,,x,"),
        (selecting("a", "NotIn", &["*"]), "p;;service a not ,"),
        (selecting("a b\n", "Exists", &[]), "p;;service ? is *"),
        (selecting("example.com/a", "DoesNotExist", &[]), "p;;service example.com/a not *"),
    ] {
        assert_eq!(rules_of(&cluster().pool(PoolKind::Service, "p", &spec)).annotations[POOLS], expected);
    }
}

#[test]
fn a_change_to_an_ordinary_claim_asks_for_no_new_rules() {
    let world = cluster();
    let mut guard = world.ledger.read(|index| Guard::of(index, None));
    let world =
        world.claim(claim("10.96.3.1", "service/a/plain", Origin::Assigned)).claim(kept("10.96.3.2", "service/a/b"));
    let mut follow =
        |address: &str| world.ledger.read(|index| guard.follow(index, &[Changed::Address(address.parse().unwrap())]));
    assert_eq!(["10.96.3.1", "10.96.3.2", "10.96.3.2"].map(&mut follow), [false, true, false]);
}

#[test]
fn owners_are_left_out_before_the_guard_gives_up() {
    let with_kept = |count: u32, step: u32| {
        let addresses = (1..=count).map(|number| std::net::Ipv4Addr::from(0x0a60_0100 + number * step).to_string());
        rules_of(&addresses.fold(cluster(), |world, address| world.claim(kept(&address, "service/tenant/name"))))
    };
    let (dense, scattered) = (with_kept(20_000, 1), with_kept(20_000, 2));
    assert!(dense.fallback.is_none() && dense.annotations[ADDRESSES].is_empty(), "{:?}", dense.fallback);
    assert!(dense.annotations[RANGES].contains(" 10.96.32.0/19 "), "{}", dense.annotations[RANGES]);
    assert_eq!(scattered.annotations[STATE], "refusing");
    assert!(scattered.fallback.unwrap().contains("20000 reserved or held addresses"));
}

#[test]
fn pools_list_their_ranges_only_for_a_while_after_an_upgrade() {
    let world = cluster().pool(PoolKind::Service, "p", &json!({"ranges": ["10.96.1.0/24"]}));
    let world = world.claim(claim("10.96.0.1", "service/default/kubernetes", Origin::Adopted));
    for (installed, now, expected) in [
        (None, NOW, "p;"),
        (Some(NOW), NOW, "p;"),
        (Some(NOW + 1), NOW + 60, "p;10.96.1.0/24"),
        (Some(NOW + 1), NOW + 1 + LONGEST_ROLLOUT, "p;"),
    ] {
        assert_eq!(
            world.ledger.read(|index| Guard::of(index, installed).rules(index, now)).annotations[POOLS],
            expected
        );
    }
}

#[test]
fn no_claim_is_older_than_a_guard_that_the_chart_installed_beside_no_earlier_version() {
    for (at_first, expected) in [("trusting", Some(60)), ("open", Some(60)), ("refusing", None)] {
        let metadata =
            json!({"creationTimestamp": "1970-01-01T00:01:00Z", "annotations": {BEFORE_FIRST_START: at_first}});
        assert_eq!(installed_at(&serde_json::from_value(metadata).unwrap()), expected, "{at_first}");
    }
}
