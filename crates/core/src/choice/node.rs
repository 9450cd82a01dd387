//! A node takes all its blocks from one pool.

use std::{cmp::Reverse, sync::Arc};

use super::{Choice, Need};
use crate::{
    Address, Claim, Kind, Layout, NodeDemand, NodeRules, Policy, Pool, Range, Reason, Refusal, Request, Rules,
};

/// The fields are in order of precedence, and lower wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    requirements: Reverse<usize>,
    blocks: u128,
    host_bits: u8,
    selector: String,
    first: Option<Range>,
}

impl Rank {
    pub(super) fn beats(&self, other: &Self) -> &'static str {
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

pub(super) fn rank(pool: &Pool, request: &Request) -> Rank {
    let none = NodeRules::default();
    let rules = if let Rules::Node(rules) = &pool.rules { rules } else { &none };
    let specificity =
        rules.selector.as_ref().and_then(|selector| selector.specificity(request.owner.name(), &request.labels));
    Rank {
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

pub(super) fn choose<'a>(
    layout: &'a Layout,
    request: &Request,
    demand: &NodeDemand,
    mut pools: Vec<&'a Arc<Pool>>,
    own: &[&Claim],
) -> Result<Choice<'a>, Refusal> {
    let exactly =
        |block: Address| Need { exact: Some(block), ..Need::of(block.family(), super::sources_of(layout, &pools)) };
    if !demand.brought.is_empty() {
        for block in &demand.brought {
            refuse_if_misplaced(layout, *block)?;
        }
        // It may be a node that had the block before, and must be able to come back as it was.
        let excluded = demand.brought.iter().filter_map(|block| {
            Some(format!("podCIDR {block} is excluded by {}, and is kept as it stands", layout.excluded_by(*block)?.id))
        });
        return Ok(Choice {
            alternatives: vec![demand.brought.iter().copied().map(exactly).collect()],
            warnings: excluded.collect(),
        });
    }

    let mut alternatives = Vec::new();
    let granted = own.iter().filter(|claim| claim.is_granted() && claim.address.is_block()).map(|claim| claim.address);
    let mut granted: Vec<Address> =
        granted.filter(|block| layout.foreign_territory(Kind::Node, *block).is_none()).collect();
    granted.dedup_by_key(|block| block.family());
    if !granted.is_empty() && !pools.iter().any(|pool| granted.iter().all(|block| pool.ranges.contains(*block))) {
        alternatives.push(granted.iter().copied().map(exactly).collect());
    }
    // The pool that keeps a block for this node goes first, so that the node gets it back. What a
    // rejected create left behind must not change the order.
    pools.sort_by_key(|pool| {
        let inside = || own.iter().filter(|claim| pool.ranges.contains(claim.address));
        let holds = |claim: &Claim| {
            let is_kept = pool.hold_for.is_some() || claim.policy != Policy::OnDelete;
            claim.owner_seen && is_kept && claim.pool.as_ref() == Some(&pool.id.name)
        };
        Reverse((inside().any(|claim| claim.is_granted()), inside().any(|claim| holds(claim))))
    });
    let whole_pools = pools.iter().map(|pool| {
        layout.sources_of(Some(&pool.id)).map(|source| Need::of(source.family, [source])).collect::<Vec<_>>()
    });
    alternatives.extend(whole_pools.filter(|needs| !needs.is_empty()));
    if alternatives.is_empty() {
        return Err(Reason::NoPool.because(format!(
            "no NodeCIDRPool selects {}; create one with `kubectl ipam create node-pool`, or label the node for one",
            request.owner
        )));
    }
    Ok(Choice { alternatives, warnings: Vec::new() })
}

/// A block that a Node brings may be anywhere but among the addresses of Services and pods.
fn refuse_if_misplaced(layout: &Layout, block: Address) -> Result<(), Refusal> {
    match layout.foreign_territory(Kind::Node, block) {
        Some(other) => Err(Reason::OutOfRange
            .because(format!("podCIDR {block} overlaps {other}; leave podCIDR out, or choose a block outside it"))),
        None => Ok(()),
    }
}
