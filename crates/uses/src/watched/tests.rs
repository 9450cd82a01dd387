//! Finding a node by its own address.

use cadastre_core::Address;

use crate::{
    feed::{Change, Record},
    fixture::{World, object, ranges, world},
};

fn names_at(world: &World, block: &str) -> String {
    let block: Address = block.parse().unwrap();
    world.ledger.read(|index| index.uses.nodes.at(block).map(|(_, node)| node.name()).collect())
}

#[test]
fn a_node_is_found_at_either_end_of_a_block_and_not_beside_it() {
    let nodes = [("node/a", "10.0.1.0"), ("node/b", "10.0.3.255"), ("node/c", "fd00::1")];
    let world = nodes.iter().fold(world(), |world, (name, ip)| world.object(&object(name).at(ip)));
    for (block, names) in [
        ("10.0.0.0/24", ""),
        ("10.0.1.0/24", "a"),
        ("10.0.1.0/32", "a"),
        ("10.0.2.0/24", ""),
        ("10.0.3.0/24", "b"),
        ("10.0.0.0/16", "ab"),
        ("10.0.4.0/24", ""),
        ("fd00::/64", "c"),
    ] {
        assert_eq!(names_at(&world, block), names, "{block}");
    }
}

#[test]
fn an_address_that_two_nodes_have_stays_until_both_have_lost_it() {
    let [a, b] = ["node/a", "node/b"].map(|name| object(name).at("10.0.1.1"));
    let ips = |world: &World| world.ledger.read(|index| index.uses.nodes.ips().clone());
    let world = world().object(&a).object(&b).change(Change::Remove(Record::Object(vec![a.live().into()])));
    assert_eq!((names_at(&world, "10.0.1.0/24").as_str(), ips(&world)), ("b", ranges("10.0.1.1")));
    let world = world.object(&b.at("10.0.2.1"));
    assert_eq!((names_at(&world, "10.0.1.0/24").as_str(), ips(&world)), ("", ranges("10.0.2.1")));
}
