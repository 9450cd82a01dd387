//! Whether a pod is known to fit a node that a pool's addresses work on.

use cadastre_core::{PoolKind, list};
use cadastre_ledger::plan::{consider, plan};
use serde_json::{Value, from_value, json};

use super::{PodObject, hosts::has_a_node_for};
use crate::fixture::{Object, World, object, world};

const HOSTNAME: &str = "kubernetes.io/hostname";

fn node(name: &str, ip: &str) -> Object {
    object(&format!("node/{name}")).labelled(HOSTNAME, name).at(ip)
}

fn pod() -> Object {
    object("pod/a/p")
}

fn pinned_to(name: &str) -> Object {
    pod().with("spec.nodeSelector", json!({HOSTNAME: name}))
}

fn requiring(field: &str, key: &str, name: &str) -> Object {
    let terms = json!([{field: [{"key": key, "operator": "In", "values": [name]}]}]);
    pod().with("spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms", terms)
}

fn spec(subnet: &str, node_subnet: &str) -> Value {
    json!({"subnet": subnet, "nodeSubnets": [node_subnet]})
}

/// The node `n999` comes last both by name and by address, far beyond any sample.
#[test]
fn a_pod_that_is_pinned_to_one_of_a_thousand_nodes_finds_it() {
    let nodes =
        (0..1000).map(|number| node(&format!("n{number:03}"), &format!("10.8.{}.{}", number / 250, number % 250)));
    let world = nodes
        .fold(world(), |world, node| world.object(&node))
        .object(&node("outside", "10.7.0.1"))
        .object(&node("tired", "10.8.9.1").with("spec.unschedulable", true))
        .object(&node("unwell", "10.8.9.2").with("status.conditions", json!([{"type": "Ready", "status": "Unknown"}])))
        .pool(PoolKind::Pod, "net", &spec("10.9.0.0/24", "10.8.0.0/16"));
    for (label, pod, expected) in [
        ("not pinned", pod(), true),
        ("by nodeSelector", pinned_to("n999"), true),
        ("by affinity", requiring("matchExpressions", HOSTNAME, "n999"), true),
        ("by name, as a DaemonSet does", requiring("matchFields", "metadata.name", "n999"), true),
        (
            "to two nodes at once",
            requiring("matchFields", "metadata.name", "n998").with("spec.nodeSelector", json!({HOSTNAME: "n999"})),
            false,
        ),
        ("to no node", pinned_to("missing"), false),
        ("to a node outside the subnets", pinned_to("outside"), false),
        ("to a cordoned node", pinned_to("tired"), false),
        ("to a node that is not ready", pinned_to("unwell"), false),
    ] {
        let (_, demand) = from_value::<PodObject>(pod.json).unwrap().request(None).unwrap();
        let found = world.ledger.read(|index| has_a_node_for(index, &demand.constraints, &index.layout().sources[0]));
        assert_eq!(found, expected, "{label}");
    }
}

fn planned(world: &World, pod: Object) -> String {
    let (request, demand) = from_value::<PodObject>(pod.json).unwrap().request(None).unwrap();
    let plan = consider(&world.ledger, &request, |situation| plan(situation, &demand)).unwrap();
    list(plan.picks.iter().map(|pick| pick.address))
}

#[test]
fn a_pod_without_a_node_gets_addresses_that_all_work_on_one_that_it_fits() {
    let single = || {
        world()
            .object(&node("east", "10.8.1.1"))
            .object(&node("west", "10.8.2.1"))
            .pool(PoolKind::Pod, "a-east", &spec("10.9.1.0/24", "10.8.1.0/24"))
            .pool(PoolKind::Pod, "b-west", &spec("10.9.2.0/24", "10.8.2.0/24"))
    };
    let dual = single().pool(PoolKind::Pod, "c-west", &spec("fd00:2::/64", "10.8.2.0/24"));
    for (label, world, pod, expected) in [
        ("any node", single(), pod(), "10.9.1.1"),
        ("pinned to the second pool's node", single(), pinned_to("west"), "10.9.2.1"),
        ("no node fits yet", single(), pinned_to("missing"), "10.9.1.1"),
        ("only one node has both families", dual, pod(), "10.9.2.1, fd00:2::1"),
    ] {
        assert_eq!(planned(&world, pod), expected, "{label}");
    }
}
