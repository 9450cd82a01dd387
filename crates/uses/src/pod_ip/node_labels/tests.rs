//! Which labels a node is given, and which nodes are looked at again.

use cadastre_api::PoolRecord;
use cadastre_core::{Origin, PoolKind, list};
use cadastre_ledger::{Changed, queue::Reconciler};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{NodeLabels, Shortage, at_birth, label_changes};
use crate::fixture::{Object, World, claim, object, world};

const REACHES: &str = "pod-pool.ipam.cadastre.dev/east";
const FULL: &str = "pod-pool-full.ipam.cadastre.dev/east";

/// Two pools of one address each, for different nodes.
fn pools() -> World {
    let spec = |subnet, node_subnet| json!({"subnet": subnet, "nodeSubnets": [node_subnet]});
    world().pool(PoolKind::Pod, "east", &spec("10.9.1.1/32", "10.8.1.0/24")).pool(
        PoolKind::Pod,
        "west",
        &spec("10.9.2.1/32", "10.8.2.0/24"),
    )
}

fn taking(address: &str, world: World) -> World {
    world.claim(claim(address, "pod/a/old", Origin::Assigned))
}

fn east_is_full() -> World {
    taking("10.9.1.1", pools())
}

fn with_a_waiting_pod(world: World) -> World {
    world.object(&object("pod/a/new").floating())
}

fn node() -> Object {
    object("node/n").at("10.8.1.1")
}

fn labelled() -> Object {
    node().labelled(REACHES, "true")
}

fn patch(world: &World, node: &Object) -> Value {
    let shortage = world.ledger.read(|index| Shortage::default().after(index));
    label_changes(&world.layout(), &shortage, node.live().node().unwrap()).into()
}

#[test]
fn a_node_is_labelled_with_the_pools_that_it_reaches() {
    let everywhere = world().pool(PoolKind::Pod, "east", &json!({"subnet": "10.9.1.0/24"}));
    let typo = json!({"metadata": {"name": "east"}, "spec": {"subnet": "typo", "nodeSubnets": ["10.7.0.0/24"]}});
    for (label, world, node, expected) in [
        ("inside the subnets", pools(), node(), json!({REACHES: "true"})),
        ("labelled already", pools(), labelled().labelled("zone", "a"), json!({})),
        ("labelled wrongly", pools(), node().labelled(REACHES, "no"), json!({REACHES: "true"})),
        ("moved out of the subnets", pools(), labelled().at("10.7.0.1"), json!({REACHES: null})),
        ("a pool without subnets", everywhere, object("node/n"), json!({REACHES: "true"})),
        ("the pool is gone", world(), labelled().labelled(FULL, "true"), json!({REACHES: null, FULL: null})),
        ("the pool is faulty", world().record(PoolRecord::read(PoolKind::Pod, &typo)), labelled(), json!({})),
    ] {
        assert_eq!(patch(&world, &node), expected, "{label}");
    }
}

#[test]
fn a_full_pool_is_announced_only_when_a_pod_may_gain_by_that() {
    let marked = || labelled().labelled(FULL, "true");
    for (label, world, node, expected) in [
        (
            "a pod waits, and another pool has room",
            with_a_waiting_pod(east_is_full()),
            labelled(),
            json!({FULL: "true"}),
        ),
        ("no pod waits", east_is_full(), labelled(), json!({})),
        ("no pool has room", with_a_waiting_pod(taking("10.9.2.1", east_is_full())), labelled(), json!({})),
        ("the node does not reach it", with_a_waiting_pod(east_is_full()), node().at("10.7.0.1"), json!({})),
        ("another replica has announced it", east_is_full(), marked(), json!({})),
        ("it has room again", with_a_waiting_pod(pools()), marked(), json!({FULL: null})),
    ] {
        assert_eq!(patch(&world, &node), expected, "{label}");
    }
}

#[test]
fn a_new_node_is_only_given_labels() {
    let node = node().labelled("pod-pool.ipam.cadastre.dev/gone", "true").live();
    assert_eq!(Value::from(at_birth(&pools().layout(), node.node().unwrap())), json!({REACHES: "true"}));
}

#[test]
fn only_the_nodes_that_a_change_concerns_are_looked_at() {
    let address = || Changed::Address("10.9.1.1".parse().unwrap());
    for (label, world, change, expected) in [
        ("the start", pools(), Changed::Everything, "node/n, node/other"),
        ("a pool", pools(), Changed::Pool(pools().layout().pools()[0].clone()), "node/n, node/other"),
        ("a node", pools(), Changed::Owner(node().live().owner), "node/n"),
        ("a claim", pools(), address(), ""),
        ("a claim that fills a pool", with_a_waiting_pod(east_is_full()), address(), "node/n"),
    ] {
        let world = world.object(&labelled()).object(&object("node/other").at("10.8.2.1"));
        let nodes = NodeLabels { ledger: &world.ledger, shortage: Mutex::default() }.affected(&[change]);
        assert_eq!(list(nodes.iter().map(|(node, _)| node)), expected, "{label}");
    }
}
