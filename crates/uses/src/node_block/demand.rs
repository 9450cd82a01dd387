//! A node takes all its blocks from one pool.

use std::cmp::Reverse;

use cadastre_core::{Address, Claim, PoolKind, Reason, Refusal};
use cadastre_ledger::plan::{Choice, Demand, Need, Situation};

use super::rank;
use crate::{choice, watched::Watched};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeDemand {
    /// The blocks that the Node comes with.
    pub brought: Vec<Address>,
    pub own_ips: Vec<Address>,
}

impl Demand<Watched> for NodeDemand {
    fn choose<'a>(&'a self, situation: &Situation<'a, Watched>) -> Result<Choice<'a>, Refusal> {
        let (index, request, layout) = (situation.index, situation.request, situation.index.layout());
        let mut pools = choice::candidates(layout, request, rank::sort)?;
        rank::wait_for_the_best(&mut pools, request);
        let exactly = |block: &Address| Need {
            exact: Some(*block),
            ..Need::of(block.family(), choice::sources_of(layout, &pools))
        };
        if !self.brought.is_empty() {
            // A block that a Node brings may be anywhere but among the addresses of other uses.
            let misplaced = |block| Some((block, layout.foreign_territory(PoolKind::Node, block)?));
            if let Some((block, other)) = self.brought.iter().copied().find_map(misplaced) {
                let message =
                    format!("podCIDR {block} overlaps {other}; leave podCIDR out, or choose a block outside it");
                return Err(Reason::OutOfRange.because(message));
            }
            // It may be a node that had the block before, and must be able to come back as it was.
            let excluded = self.brought.iter().filter_map(|block| {
                Some(format!(
                    "podCIDR {block} is excluded by {}, and is kept as it stands",
                    layout.excluded_by(*block)?.id
                ))
            });
            let alternatives = vec![self.brought.iter().map(exactly).collect()];
            return Ok(Choice { alternatives, warnings: excluded.collect(), ..Choice::default() });
        }

        // A node's address may turn up inside a block after that was reserved or imported.
        let own = index.claims_of(&request.owner).map(|(_, claim)| claim);
        let own: Vec<&Claim> = own.filter(|claim| index.uses.nodes.at(claim.address).next().is_none()).collect();
        let granted =
            own.iter().filter(|claim| claim.is_granted() && claim.address.is_block()).map(|claim| claim.address);
        let granted: Vec<Address> =
            granted.filter(|block| layout.foreign_territory(PoolKind::Node, *block).is_none()).collect();
        let mut one_each = granted.clone();
        one_each.dedup_by_key(|block| block.family());
        let mut alternatives: Vec<Vec<Need>> = Vec::new();
        if !pools.iter().any(|pool| one_each.iter().all(|block| pool.ranges.contains(*block))) {
            alternatives.push(one_each.iter().map(exactly).collect());
        }
        // The pool that keeps a block for this node goes first, so that the node gets it back. What a rejected create
        // left behind must not change the order.
        pools.sort_by_key(|pool| {
            let inside = || own.iter().filter(|claim| pool.ranges.contains(claim.address));
            let holds = |claim: &Claim| {
                claim.tenure.was_used() && claim.is_kept(pool.hold()) && claim.pool.as_deref() == Some(&pool.id.name)
            };
            Reverse((inside().any(|claim| claim.is_granted()), inside().any(|claim| holds(claim))))
        });
        alternatives.extend(pools.iter().map(|pool| {
            let sources = layout.sources_of(Some(&pool.id));
            sources.map(|source| Need { granted: granted.clone(), ..Need::of(source.family, [source]) }).collect()
        }));
        alternatives.retain(|needs| !needs.is_empty());
        if alternatives.is_empty() {
            return Err(Reason::NoPool.because(format!(
                "no NodeCIDRPool selects {}; create one with `kubectl ipam create node-pool`, or label the node for one",
                request.owner
            )));
        }
        Ok(Choice { alternatives, off_limits: self.own_ips.iter().copied().collect(), warnings: Vec::new() })
    }

    fn is_served_later(&self) -> bool {
        true
    }
}
