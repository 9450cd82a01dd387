//! Pools that fit what a live cluster uses.

use std::collections::BTreeMap;

use anyhow::Result;
use cadastre_core::{Address, Family, PoolId, PoolKind, Range, RangeSet};
use cadastre_uses::Index;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::{
    balancers::Keeper,
    files::Document,
    manifest::{self, family_field},
    output,
    session::Session,
    surroundings::Surroundings,
};

/// Blocks further apart than this many bits are taken to be in separate ranges.
const NEARBY_BITS: u8 = 8;

/// The family and prefix length of each of a node's blocks, in its order.
type Shape = Vec<(Family, u8)>;

pub async fn documents(session: &Session) -> Result<Vec<Document>> {
    let surroundings = Surroundings::read(&session.api).await;
    surroundings.unread.iter().for_each(|what| output::warn(format!("did not read {what}")));
    let networks: Vec<Range> = surroundings.networks.iter().flat_map(|network| network.ranges.clone()).collect();
    let pools = node_pools(&session.index(), &networks);
    if !pools.is_empty() && networks.is_empty() {
        output::warn(
            "no pod network is configured where it could be read, so the ranges are a guess from the nodes' blocks; check that all of each is yours",
        );
    }
    output::note(
        "No Service pool is proposed: a Service that matches none draws from the cluster's ServiceCIDRs, as now.",
    );
    let mut documents: Vec<_> = pools.into_iter().map(|pool| Document::named("the proposed pools", pool)).collect();

    match session.api.get("/api/v1/namespaces/kube-system/configmaps", "floatingip-config").await {
        Ok(None) => {}
        Ok(Some(pools)) => {
            documents.push(Document::named("ConfigMap floatingip-config", pools));
            let claims = session.api.list("/apis/galaxy.k8s.io/v1alpha1/floatingips", ListParams::default()).await;
            let claims = claims.or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) })?;
            let source =
                |claim: &Value| format!("FloatingIP {}", claim["metadata"]["name"].as_str().unwrap_or_default());
            documents.extend(claims.into_iter().map(|claim| Document::named(&source(&claim), claim)));
        }
        Err(error) => output::warn(format!("did not look for Galaxy: {error}")),
    }
    Ok(documents)
}

/// The pools of MetalLB and Cilium, where those are installed.
pub async fn their_pools(session: &Session) -> Vec<Document> {
    let mut documents = Vec::new();
    for keeper in [Keeper::MetalLb, Keeper::Cilium] {
        match keeper.list(&session.api).await {
            Ok(pools) => documents.extend(pools.into_iter().flatten()),
            Err(error) => output::warn(format!("did not look for {keeper}'s pools: {error}")),
        }
    }
    documents
}

/// One pool for each shape of node that no pool covers. Only the commonest is open to new nodes.
fn node_pools(index: &Index, networks: &[Range]) -> Vec<Value> {
    let layout = index.layout();
    let mut shapes = BTreeMap::<Shape, Vec<Address>>::new();
    let is_covered = |block: &Address| layout.pool_around(*block, None).is_some();
    for node in index.live_of(PoolKind::Node).filter(|node| !node.addresses.iter().all(is_covered)) {
        let shape = node.addresses.iter().map(|block| (block.family(), block.prefix_len())).collect();
        shapes.entry(shape).or_default().extend(&node.addresses);
    }
    let is_first = layout.pools_of(PoolKind::Node).next().is_none();
    if shapes.is_empty() && is_first && !networks.is_empty() {
        let usual = |range: &Range| if range.family() == Family::V4 { 24 } else { 64 };
        let mut shape: Shape = Vec::new();
        for range in networks {
            if shape.iter().all(|(family, _)| *family != range.family()) {
                shape.push((range.family(), range.enclosing_prefix_len().max(usual(range))));
            }
        }
        shapes.insert(shape, Vec::new());
    }
    let mut shapes: Vec<_> = shapes.into_iter().collect();
    shapes.sort_by_key(|(shape, blocks)| std::cmp::Reverse(blocks.len() / shape.len()));

    let names = (1..u32::MAX).map(|number| if number == 1 { "nodes".into() } else { format!("nodes-{number}") });
    let names = names.filter(|name: &String| layout.pool(PoolKind::Node, name).is_none());
    let pool = |(place, ((shape, blocks), name)): (usize, ((Shape, Vec<Address>), String))| {
        let mut spec = json!({"disabled": place > 0 || !is_first});
        if let [(Family::V6, _), _] = shape[..] {
            spec["primaryFamily"] = "IPv6".into();
        }
        for (family, size) in shape {
            let blocks: Vec<_> = blocks.iter().copied().filter(|block| block.family() == family).collect();
            let networks: Vec<_> = networks.iter().copied().filter(|network| network.family() == family).collect();
            let cidrs: Vec<_> = ranges(&blocks, &networks).iter().map(|range| range.to_string()).collect();
            spec[family_field(family)] = json!({"cidrs": cidrs, "blockSize": size});
        }
        manifest::pool(&PoolId { kind: PoolKind::Node, name }, spec)
    };
    shapes.into_iter().zip(names).enumerate().map(pool).collect()
}

/// The configured networks that have these blocks, and a prefix around each cluster of the others.
fn ranges(blocks: &[Address], networks: &[Range]) -> RangeSet {
    let is_used = |network: &Range| blocks.is_empty() || blocks.iter().any(|block| network.contains(*block));
    let mut ranges: RangeSet = networks.iter().copied().filter(is_used).collect();
    let mut clusters = BTreeMap::<Range, Vec<Range>>::new();
    for block in blocks.iter().filter(|block| !ranges.contains(**block)) {
        let neighbourhood = block.range().widened_to(block.prefix_len().saturating_sub(NEARBY_BITS));
        clusters.entry(neighbourhood).or_default().push(block.range());
    }
    for blocks in clusters.into_values() {
        let ends = blocks.iter().min().zip(blocks.iter().max());
        let Some(span) = ends.and_then(|(low, high)| Range::between(low.first_ip(), high.last_ip()).ok()) else {
            continue;
        };
        // With room for as many nodes again.
        let doublings = u8::try_from((2 * blocks.len()).next_power_of_two().ilog2()).unwrap_or(u8::MAX);
        ranges.insert(span.widened_to(blocks[0].enclosing_prefix_len().saturating_sub(doublings)));
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proposed(blocks: &[&str], networks: &[&str]) -> String {
        let blocks: Vec<Address> = blocks.iter().map(|block| block.parse().unwrap()).collect();
        ranges(&blocks, &networks.iter().map(|network| network.parse().unwrap()).collect::<Vec<_>>()).to_string()
    }

    #[test]
    fn a_configured_network_is_taken_whole_and_a_guess_leaves_room_to_double() {
        let three = ["10.244.0.0/24", "10.244.1.0/24", "10.244.2.0/24"];
        assert_eq!(proposed(&three, &["10.244.0.0/16", "10.1.0.0/16"]), "10.244.0.0/16");
        assert_eq!(proposed(&three, &[]), "10.244.0.0/21");
        assert_eq!(proposed(&["10.244.0.0/24", "192.168.5.0/24"], &["10.244.0.0/16"]), "10.244.0.0/16, 192.168.4.0/23");
        assert_eq!(proposed(&["10.0.0.0/24", "10.0.100.0/24"], &[]), "10.0.0.0/17");
    }
}
