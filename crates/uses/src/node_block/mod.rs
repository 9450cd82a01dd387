//! podCIDRs for Nodes.
//!
//! A Node gets its blocks as it is created. One that cannot be served then still joins, and the [`controller`] serves
//! it later with a patch. That patch has no deadline, so its claim is freed only behind a fence.

pub mod controller;
mod demand;
mod hook;
mod object;
mod rank;
pub mod serve;
pub mod taint;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use cadastre_core::{Address, Layout, Live, Origin, Pool, PoolKind, Request, Source};
use cadastre_ledger::{Landing, Use};
pub use demand::NodeDemand;
pub use object::NodeObject;

use crate::{
    address_use::AddressUse,
    admission::{Hook, Options},
    anomaly::Anomaly,
    voucher::Vouching,
    watched::{Index, Watched},
};

pub(crate) struct NodeBlock;

impl Use<Watched> for NodeBlock {
    fn landing(&self) -> Landing {
        Landing::UntilFenced
    }

    fn origin_of_unclaimed(&self, index: &Index, node: &Live) -> Origin {
        let was_ours_to_serve = index.uses.assigns_node_blocks && index.uses.served_late.contains(&node.owner);
        if was_ours_to_serve && node.tokens.is_empty() { Origin::OtherAllocator } else { Origin::Adopted }
    }
}

impl AddressUse for NodeBlock {
    fn read_live(&self, json: &str) -> serde_json::Result<Live> {
        serde_json::from_str(json).map(|node: NodeObject| node.live())
    }

    fn sources(&self, pools: &[&Arc<Pool>], layout: &Layout, watched: &Watched) -> Vec<Source> {
        let off_limits = layout.off_limits_for(PoolKind::Node);
        let of_pool = |pool: &Arc<Pool>| {
            let usable = pool.ranges.without(&off_limits).without(watched.nodes.ips());
            let sizes = pool.node_rules().into_iter().flat_map(|rules| &rules.block_sizes);
            sizes
                .map(|(family, size)| Source::new(Some(pool.clone()), *family, Some(*size), &usable))
                .collect::<Vec<_>>()
        };
        pools.iter().copied().flat_map(of_pool).collect()
    }

    fn hooks(&self, options: &Options) -> Vec<Box<dyn Hook>> {
        vec![Box::new(Vouching {
            hook: hook::NodeHook(options.clone()),
            kind: PoolKind::Node,
            field: "podCIDR",
            shape: &[],
        })]
    }

    fn rank(&self, pools: &mut [&Arc<Pool>], request: &Request) {
        rank::sort(pools, request);
    }

    fn why_outranked(&self, winner: &Pool, loser: &Pool, request: &Request) -> &'static str {
        rank::Rank::of(winner, request).beats(&rank::Rank::of(loser, request))
    }

    /// A node needs every family of its pool.
    fn is_useless(&self, sources: &[&Source]) -> bool {
        sources.iter().any(|source| source.capacity == 0)
    }

    fn why_astray(&self, index: &Index, block: Address) -> Option<String> {
        let giver =
            index.layout().all_sources().find(|source| source.block_size.is_some() && source.usable.contains(block))?;
        let size = giver.prefix_len();
        (size != block.prefix_len()).then(|| format!("is not of the size that {giver} gives, which is /{size}"))
    }

    fn anomalies(&self, index: &Index, live: &Live) -> Vec<Anomaly> {
        let (mut found, node) = (Vec::new(), || live.owner.clone());
        let pools = || index.layout().pools_of(PoolKind::Node).filter(|pool| !pool.ranges.is_empty());
        for &block in &live.addresses {
            let claim = index.claim(block).filter(|claim| claim.owner.as_ref() == Some(&live.owner));
            if claim.is_some_and(|claim| claim.origin == Origin::OtherAllocator) {
                found.push(Anomaly::ForeignBlock { node: node(), block });
            }
            if pools().next().is_some() && !pools().any(|pool| pool.ranges.overlaps(block)) {
                found.push(Anomaly::BlockOutsidePools { node: node(), block });
            }
        }
        for &ip in live.node().into_iter().flat_map(|facts| &facts.own_ips) {
            let blocks = index.space().overlapping(ip).filter(|(block, _)| block.is_block());
            let held = blocks.filter_map(|(block, slot)| Some((slot.holders().first()?.owner.clone(), block)));
            found.extend(held.map(|block| Anomaly::NodeAddressInBlock { node: node(), ip, block }));
        }
        found
    }
}
