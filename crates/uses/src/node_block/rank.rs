//! The order of the pools that select a node.

use std::{cmp::Reverse, sync::Arc};

use cadastre_core::{NodeRules, Pool, Range, Request};

pub fn sort(pools: &mut [&Arc<Pool>], request: &Request) {
    pools.sort_by_cached_key(|pool| Rank::of(pool, request));
}

/// Leaves out the pools that fit the node less well than one that is waiting for its first range. A block cannot be
/// changed later, so the node had better wait too.
pub fn wait_for_the_best(pools: &mut Vec<&Arc<Pool>>, request: &Request) {
    let is_waiting = |pool: &&&Arc<Pool>| {
        pool.closed_because().is_none() && pool.families().any(|family| pool.awaited_range(family).is_some())
    };
    if let Some(best) = pools.iter().find(is_waiting).map(|pool| Rank::of(pool, request).requirements) {
        pools.retain(|pool| Rank::of(pool, request).requirements <= best);
    }
}

/// The fields are in order of precedence, and lower wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    requirements: Reverse<usize>,
    blocks: u128,
    host_bits: u8,
    selector: String,
    first: Option<Range>,
}

impl Rank {
    pub fn of(pool: &Pool, request: &Request) -> Self {
        let none = NodeRules::default();
        let rules = pool.node_rules().unwrap_or(&none);
        let specificity =
            rules.selector.as_ref().and_then(|selector| selector.specificity(request.owner.name(), &request.labels));
        Self {
            requirements: Reverse(specificity.unwrap_or(0)),
            // A dual-stack pool serves only as many nodes as its scarcer family.
            blocks: rules
                .block_sizes
                .iter()
                .map(|(family, size)| pool.ranges.count_blocks(*family, *size))
                .min()
                .unwrap_or(0),
            host_bits: rules.block_sizes.iter().min().map_or(0, |(family, size)| family.bits().saturating_sub(*size)),
            selector: rules.selector.as_ref().map(ToString::to_string).unwrap_or_default(),
            first: pool.ranges.iter().next(),
        }
    }

    pub fn beats(&self, other: &Self) -> &'static str {
        let steps = [
            (self.requirements != other.requirements, "it matches more selector requirements"),
            (self.blocks != other.blocks, "it has fewer blocks in total"),
            (self.host_bits != other.host_bits, "its blocks are smaller"),
            (self.selector != other.selector, "its selector sorts first"),
            (self.first != other.first, "its first address is lower"),
        ];
        steps.into_iter().find(|(differs, _)| *differs).map_or("its name comes first", |(_, why)| why)
    }
}
