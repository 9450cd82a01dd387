//! What is reported about a live object.

use cadastre_api::keys;
use cadastre_core::{Claim, Origin, PoolKind, list};
use serde_json::json;

use crate::{
    Anomaly,
    fixture::{Object, World, claim, object, world},
    survey::anomalies_of,
};

/// The reasons of the events that `subject` gets, once it has joined the world.
fn reasons(world: World, subject: &Object) -> String {
    let (world, live) = (world.object(subject), subject.live());
    let found = world.ledger.read(|index| anomalies_of(index, &live));
    assert!(found.iter().all(|anomaly| *anomaly.subject() == live.owner), "{found:?}");
    list(found.iter().map(Anomaly::reason))
}

#[test]
fn the_second_holder_of_an_address_and_a_trespasser_are_reported() {
    let (it, service) = ("10.96.0.5", object("service/a/s").having("10.96.0.5"));
    let reserved = |address, owner| claim(address, owner, Origin::Reserved);
    let twin = object("service/a/twin").having(it);
    for (label, world, expected) in [
        ("alone", world(), ""),
        ("the second holder", world().object(&twin), "DuplicateAddress"),
        ("the first holder", world().object(&service).object(&twin), ""),
        ("inside a node's block", world().object(&object("node/n").having("10.96.0.0/24")), "DuplicateAddress"),
        ("reserved for itself", world().claim(reserved(it, "service/a/s")), ""),
        ("reserved for another", world().claim(reserved(it, "service/a/other")), "ReservedAddressInUse"),
        ("reserved for no one", world().claim(Claim { owner: None, ..reserved(it, "node/n") }), "ReservedAddressInUse"),
        ("inside a reserved block", world().claim(reserved("10.96.0.0/24", "node/n")), "ReservedAddressInUse"),
        ("claimed for another, which upkeep mends", world().claim(claim(it, "service/a/other", Origin::Assigned)), ""),
    ] {
        assert_eq!(reasons(world, &service), expected, "{label}");
    }
}

#[test]
fn a_node_is_told_what_is_wrong_with_its_block_or_its_address() {
    let node = object("node/n").having("10.1.0.0/24").at("10.8.0.1");
    let pool = |cidr| world().pool(PoolKind::Node, "p", &json!({"ipv4": {"cidrs": [cidr], "blockSize": 24}}));
    let other = |block| world().object(&object("node/other").having(block));
    for (label, world, expected) in [
        ("there are no pools", world(), ""),
        ("inside a pool", pool("10.1.0.0/16"), ""),
        ("outside every pool", pool("10.2.0.0/16"), "BlockOutsidePools"),
        (
            "from another allocator",
            world().claim(claim("10.1.0.0/24", "node/n", Origin::OtherAllocator)),
            "OtherAllocator",
        ),
        ("inside a larger block", other("10.1.0.0/16"), "DuplicateAddress"),
        ("around a smaller block, whose node is told", other("10.1.0.0/25"), ""),
        ("its address is in a block", other("10.8.0.0/24"), "NodeAddressInBlock"),
    ] {
        assert_eq!(reasons(world, &node), expected, "{label}");
    }
}

#[test]
fn a_pod_is_told_if_it_does_not_run_on_its_address() {
    let given = || object("pod/a/p").having("10.9.0.5");
    let running_on = |ip| given().with("status.podIPs", json!([{"ip": ip}]));
    let with_secondary =
        |ip| running_on("10.1.0.9").annotated(keys::MULTUS_NETWORK_STATUS, json!([{"ips": [ip]}]).to_string());
    let unserved = || object("pod/a/p").floating().with("spec.nodeName", "n");
    for (label, delivery, pod, expected) in [
        ("waiting for a node", "Native", object("pod/a/p"), ""),
        ("not started", "Native", given(), ""),
        ("on its address", "Native", running_on("10.9.0.5"), ""),
        ("on another", "Native", running_on("10.1.0.9"), "AddressMismatch"),
        ("Multus has not reported", "Multus", running_on("10.1.0.9"), ""),
        ("Multus reports its address", "Multus", with_secondary("10.9.0.5"), ""),
        ("Multus reports another", "Multus", with_secondary("10.9.0.6"), "AddressMismatch"),
        ("bound without an address", "Native", unserved(), "NoFloatingIP"),
        ("finished", "Native", unserved().with("status.phase", "Succeeded"), ""),
    ] {
        let world = world().pool(PoolKind::Pod, "net", &json!({"subnet": "10.9.0.0/24", "delivery": delivery}));
        assert_eq!(reasons(world, &pod), expected, "{label}");
    }
}
