//! Which pool serves a node, and which blocks it has to give.

use cadastre_api::PoolRecord;
use cadastre_core::{Owner, PoolKind, Request, Space, list};
use serde_json::{Value, json};

use super::{NodeBlock, rank};
use crate::{
    address_use::AddressUse,
    choice,
    fixture::{cidr, labels, object, world},
};

/// A pool for the nodes that have all of `keys` as labels.
fn spec(cidr: &str, block_size: u8, keys: &[&str]) -> Value {
    let expressions: Value = keys.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect();
    let selector = (!keys.is_empty()).then(|| json!({"nodeSelectorTerms": [{"matchExpressions": expressions}]}));
    json!({"ipv4": {"cidrs": [cidr], "blockSize": block_size}, "nodeSelector": selector})
}

#[test]
fn node_pools_rank_by_the_five_steps_in_order() {
    let pools = [
        ("a-no-selector", spec("10.0.0.0/24", 24, &[])),
        ("b-higher-address", spec("10.2.0.0/22", 24, &["y"])),
        ("c-later-selector", spec("10.1.0.0/22", 24, &["y"])),
        ("d-bigger-blocks", spec("10.3.0.0/22", 24, &["x"])),
        ("e-more-blocks", spec("10.4.0.0/23", 25, &["y"])),
        ("f-fewer-requirements", spec("10.5.0.0/23", 24, &["y"])),
        ("g-best", spec("10.6.0.0/16", 24, &["y", "x"])),
        ("h-unmatched", spec("10.7.0.0/24", 24, &["x", "y", "z"])),
    ];
    let layout = pools.iter().fold(world(), |world, (name, spec)| world.pool(PoolKind::Node, name, spec)).layout();
    let request = Request { labels: labels(&["x", "y"]), ..Request::new(PoolKind::Node, &Owner::node("n")) };
    let ranked = choice::candidates(&layout, &request, rank::sort).unwrap();
    assert_eq!(ranked.iter().map(|pool| &pool.id.name[..1]).collect::<String>(), "gfedcba");
    let reasons: Vec<_> =
        ranked.windows(2).take(5).map(|pair| NodeBlock.why_outranked(pair[0], pair[1], &request)).collect();
    let expected = [
        "it matches more selector requirements",
        "it has fewer blocks in total",
        "its blocks are smaller",
        "its selector sorts first",
        "its first address is lower",
    ];
    assert_eq!(reasons, expected);
}

#[test]
fn the_order_of_requirements_does_not_change_a_selector() {
    let read = |keys| PoolRecord::read(PoolKind::Node, &json!({"metadata": {}, "spec": spec("10.0.0.0/16", 24, keys)}));
    let [one, other] = [&["x", "y"], &["y", "x"]].map(|keys| read(keys).pool);
    assert_eq!((&one, &one.fault), (&other, &None));
}

#[test]
fn blocks_skip_service_ranges_other_pools_exclusions_and_node_addresses() {
    let nodes = json!({"ipv4": {"cidrs": ["10.96.0.0/21"], "blockSize": 24}, "exclude": ["10.96.3.9"]});
    let layout = world()
        .pool(PoolKind::Node, "nodes", &nodes)
        .pool(PoolKind::Service, "svc", &json!({"ranges": ["10.96.4.0/28"]}))
        .cidr(cidr("kubernetes", "10.96.0.0/23"))
        .object(&object("node/n").at("10.96.5.1"))
        .layout();
    let (source, mut space) = (&layout.sources[0], Space::<()>::default());
    let blocks =
        std::iter::from_fn(|| source.next_free(&space, None, None, &[]).inspect(|block| *space.occupy(*block)));
    assert_eq!(list(blocks), "10.96.2.0/24, 10.96.6.0/24, 10.96.7.0/24");
}

#[test]
fn a_nodes_singular_field_wins_as_it_does_in_the_api_server() {
    let node = object("node/n").with("spec", json!({"podCIDR": "10.1.0.0/24", "podCIDRs": ["10.2.0.0/24"]}));
    assert_eq!(list(node.live().addresses), "10.1.0.0/24");
}
