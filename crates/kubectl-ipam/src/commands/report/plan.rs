//! The cluster's ranges as a tree, in which each lies under the narrowest one that contains it. This is pure.

use std::cmp::Reverse;

use cadastre_core::{Address, Family, Owner, PoolId, Range, RangeSet};
use cadastre_uses::Index;
use serde_json::{Value, json};

/// The ranges that an address plan usually starts from.
const SPACES: [(&str, &str); 5] = [
    ("10.0.0.0/8", "Private"),
    ("172.16.0.0/12", "Private"),
    ("192.168.0.0/16", "Private"),
    ("100.64.0.0/10", "Shared address space"),
    ("fc00::/7", "Unique local"),
];

/// Of two parts with one range, the earlier kind contains the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Space,
    Network,
    Pool,
    Nodes,
    Excluded,
}

struct Part {
    range: Range,
    kind: Kind,
    label: String,
    /// The place of its source in the layout.
    source: Option<usize>,
}

pub fn node_addresses(index: &Index) -> impl Iterator<Item = (&Address, &Owner)> {
    let everything = ["0.0.0.0/0", "::/0"].into_iter().filter_map(|range| range.parse::<Range>().ok());
    everything.flat_map(|range| index.uses.nodes.at(range)).map(|(address, node)| (address, node))
}

fn parts(index: &Index) -> Vec<Part> {
    let (layout, mut parts) = (index.layout(), Vec::new());
    let source = |pool: Option<&PoolId>, family: Family| {
        layout.all_sources().position(|source| source.pool_id() == pool && source.family == family)
    };
    let mut add = |range: Range, kind, label: String, source| parts.push(Part { range, kind, label, source });
    for cidr in index.uses.services.cidrs() {
        for range in &cidr.cidrs {
            let of_default_range = source(None, range.family()).filter(|_| cidr.made_for.is_none());
            add(*range, Kind::Network, format!("ServiceCIDR {}", cidr.name), of_default_range);
        }
    }
    for pool in layout.pools() {
        if let Some(subnet) = pool.pod_rules().and_then(|rules| rules.subnet) {
            add(subnet, Kind::Network, "Pod subnet".into(), None);
        }
        for range in pool.ranges.iter() {
            add(range, Kind::Pool, pool.id.to_string(), source(Some(&pool.id), range.family()));
        }
        for range in pool.exclude.intersection(&pool.ranges).iter() {
            add(range, Kind::Excluded, format!("Excluded by {}", pool.id), None);
        }
    }
    // Their subnets are not known, but whoever plans a new range must keep clear of them.
    let around = |address: &Address| address.range().widened_to(if address.family() == Family::V4 { 24 } else { 64 });
    let near_nodes: RangeSet = node_addresses(index).map(|(address, _)| around(address)).collect();
    for range in near_nodes.iter() {
        add(range, Kind::Nodes, "Nodes have their own addresses here".into(), None);
    }
    for (space, label) in SPACES {
        let range = space.parse::<Range>().ok().filter(|space| parts.iter().any(|part| space.contains(part.range)));
        parts.extend(range.map(|range| Part { range, kind: Kind::Space, label: label.into(), source: None }));
    }
    parts.sort_by_key(|part| (part.range.first_ip(), Reverse(part.range.last_ip()), part.kind));
    parts.dedup_by(|next, part| (next.range, &next.label) == (part.range, &part.label));
    parts
}

/// `parts` are in order, so those inside one follow it. One that only overlaps it ends the run, and stands beside it.
fn nest(mut parts: &[Part]) -> Vec<Value> {
    let mut nodes = Vec::new();
    while let Some((part, rest)) = parts.split_first() {
        let (inside, after) = rest.split_at(rest.iter().take_while(|it| part.range.contains(it.range)).count());
        // What a pool or the default range has left is free, and is shown with that.
        let is_divided = part.source.is_none() && part.kind <= Kind::Network;
        let unplanned = RangeSet::from_iter([part.range]).without(&inside.iter().map(|it| it.range).collect());
        nodes.push(json!({
            "range": part.range.to_string(),
            "kind": format!("{:?}", part.kind).to_lowercase(),
            "label": part.label,
            "pool": part.source,
            "children": nest(inside),
            "unplanned": unplanned.iter().filter(|_| is_divided).map(|range| range.to_string()).collect::<Value>(),
        }));
        parts = after;
    }
    nodes
}

pub fn tree(index: &Index) -> Vec<Value> {
    nest(&parts(index))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::*;

    #[test]
    fn a_pool_lies_under_its_space_beside_what_is_left_of_that() {
        let tree = tree(&index_of([balancer_pool("172.16.0.0/13")]));
        let private = tree.iter().find(|node| node["range"] == "172.16.0.0/12").unwrap();
        assert_eq!(private["children"][0]["range"], "172.16.0.0/13");
        assert_eq!(private["unplanned"], json!(["172.24.0.0/13"]));
    }
}
