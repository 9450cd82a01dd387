//! The nodes that a pod could run on, and which of its sources work there.
//!
//! Each look at the nodes is a bounded sample: of those in a pool's subnets, and of those that the pod's selectors name.
//! A sample that finds no node errs towards leaving the pod more pools.

use std::collections::BTreeSet;

use cadastre_core::{Address, Family, Live, NodeSelector, Owner, PodRules, PoolKind, RangeSet, Source};
use cadastre_ledger::plan::Need;

use crate::watched::Index;

const SAMPLE: usize = 128;
const MOST_SELECTOR_VALUES: usize = 32;

/// The node that a pod will run on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub internal_ips: Vec<Address>,
}

impl Host {
    /// `node` is `None` if there is none of this name.
    pub fn new(name: &str, node: Option<&Live>) -> Self {
        Self {
            name: name.into(),
            internal_ips: node.and_then(Live::node).map(|node| node.internal_ips.clone()).unwrap_or_default(),
        }
    }
}

fn rules(source: &Source) -> Option<&PodRules> {
    source.pool.as_ref()?.pod_rules()
}

/// Keeps only the sources that work on a node with these addresses.
pub fn narrow(need: &mut Need, internal_ips: &[Address]) {
    let reaches = |source: &&Source| rules(source).is_some_and(|rules| rules.reaches(internal_ips));
    (need.sources, need.out_of_reach) = need.sources.iter().copied().partition(reaches);
}

/// The internal addresses of some nodes that the source works on and that the scheduler could choose, as far as their
/// labels and readiness tell. A node must match each of `constraints`.
fn sample<'a>(
    index: &'a Index,
    constraints: &'a [NodeSelector],
    source: &'a Source,
) -> impl Iterator<Item = &'a [Address]> {
    let nodes = &index.uses.nodes;
    let wanted = constraints.iter().flat_map(NodeSelector::wanted_values).take(MOST_SELECTOR_VALUES);
    let named = wanted.flat_map(|(key, value)| match key {
        Some(key) => nodes.labelled(key, value).take(SAMPLE).cloned().collect(),
        None => vec![Owner::node(value)],
    });
    let subnets = rules(source).into_iter().flat_map(|rules| rules.node_subnets.iter());
    let nearby = subnets.flat_map(|subnet| nodes.at(subnet)).map(|(_, node)| node.clone());
    let any = index.live_of(PoolKind::Node).map(|node| node.owner.clone());
    nearby.chain(any).take(SAMPLE).chain(named).filter_map(move |node| {
        let facts = index.live(&node)?.node().filter(|facts| !facts.not_ready && !facts.cordoned)?;
        let is_allowed = constraints.iter().all(|selector| selector.specificity(node.name(), &facts.labels).is_some());
        (is_allowed && rules(source)?.reaches(&facts.internal_ips)).then_some(&facts.internal_ips[..])
    })
}

/// Whether the pod is known to fit a node that the source's addresses work on.
pub fn has_a_node_for(index: &Index, constraints: &[NodeSelector], source: &Source) -> bool {
    rules(source).is_none_or(|rules| rules.node_subnets.is_empty())
        || sample(index, constraints, source).next().is_some()
}

/// The ways to fill the needs of a pod that has no node yet, so that all its addresses can work on one.
pub fn for_each_kind_of_node<'a>(
    index: &'a Index,
    constraints: &'a [NodeSelector],
    mut needs: Vec<Need<'a>>,
) -> Vec<Vec<Need<'a>>> {
    // A tenant's view has no nodes, and that says nothing against any pool.
    if index.live_of(PoolKind::Node).next().is_none() {
        return vec![needs];
    }
    if let [need] = &mut needs[..] {
        need.sources.sort_by_cached_key(|source| !has_a_node_for(index, constraints, source));
        return vec![needs];
    }
    let mut seen = BTreeSet::new();
    let nodes = needs.iter().flat_map(|need| &need.sources).flat_map(|source| sample(index, constraints, source));
    let narrowed = nodes.filter_map(|internal_ips| {
        let mut needs = needs.clone();
        for need in &mut needs {
            narrow(need, internal_ips);
        }
        let pools: Vec<_> = needs.iter().flat_map(|need| &need.sources).map(|source| source.pool_id()).collect();
        (needs.iter().all(|need| !need.sources.is_empty()) && seen.insert(pools)).then_some(needs)
    });
    let narrowed: Vec<_> = narrowed.collect();
    if narrowed.is_empty() { vec![needs] } else { narrowed }
}

/// Whether a node with one address of each family could have an address in each of these sets.
pub fn can_meet(subnets: &[&RangeSet]) -> bool {
    fn search(subnets: &[&RangeSet], narrowed: [Option<&RangeSet>; 2]) -> bool {
        let Some((first, rest)) = subnets.split_first() else { return true };
        Family::BOTH.into_iter().enumerate().any(|(place, family)| {
            let left =
                narrowed[place].map_or_else(|| first.of_family(family).collect(), |so_far| so_far.intersection(first));
            let mut narrowed = narrowed;
            narrowed[place] = Some(&left);
            !left.is_empty() && search(rest, narrowed)
        })
    }
    search(subnets, [None, None])
}
