//! Which pools may serve a request, in what order, and what must be found in them.

mod node;
mod pod;
mod service;

#[cfg(test)]
mod tests;

use std::{cmp::Reverse, sync::Arc};

use crate::{Address, Claim, Demand, Family, Kind, Layout, Pool, RangeSet, Reason, Refusal, Request, Rules, Source};

/// One address or block to be found.
#[derive(Clone, Debug, Default)]
pub struct Need<'a> {
    /// `None` if either will do.
    pub family: Option<Family>,
    /// Best first.
    pub sources: Vec<&'a Source>,
    /// Sources that select the pod but cannot work on its node.
    pub out_of_reach: Vec<&'a Source>,
    pub within: Option<&'a RangeSet>,
    /// This one or nothing.
    pub exact: Option<Address>,
    /// This one if it is free and allowed.
    pub preferred: Option<Address>,
}

impl<'a> Need<'a> {
    fn of(family: Family, sources: impl IntoIterator<Item = &'a Source>) -> Self {
        Self {
            family: Some(family),
            sources: sources.into_iter().filter(|source| source.family == family).collect(),
            ..Self::default()
        }
    }

    /// Whether the address is of the kind asked for, wherever it comes from.
    pub fn suits(&self, address: Address) -> bool {
        self.family.is_none_or(|family| family == address.family())
            && self.exact.is_none_or(|exact| exact == address)
            && self.within.is_none_or(|within| within.contains(address))
    }

    /// Keeps only the sources that work on a node with these addresses.
    pub fn narrow_to(&mut self, internal_ips: &[Address]) {
        let reaches = |source: &&Source| {
            source.pool.as_ref().and_then(|pool| pool.pod_rules()).is_some_and(|rules| rules.reaches(internal_ips))
        };
        (self.sources, self.out_of_reach) = self.sources.iter().copied().partition(reaches);
    }

    /// The source that may give this address.
    pub fn source_of(&self, address: Address) -> Option<&'a Source> {
        self.sources.iter().copied().find(|source| source.usable.contains(address))
    }
}

/// Ways to serve a request, best first. Each is filled whole or not at all.
#[derive(Debug, Default)]
pub struct Choice<'a> {
    pub alternatives: Vec<Vec<Need<'a>>>,
    pub warnings: Vec<String>,
}

/// `own` are the claims that the owner has already.
pub fn choose<'a>(layout: &'a Layout, request: &'a Request, own: &[&Claim]) -> Result<Choice<'a>, Refusal> {
    let pools = candidates(layout, request)?;
    let mut choice = match &request.demand {
        Demand::Node(demand) => node::choose(layout, request, demand, pools, own),
        Demand::Service(demand) => service::choose(layout, request, demand, &pools, own),
        Demand::Pod(demand) => pod::choose(layout, request, demand, &pools),
    }?;
    choice.warnings.dedup();
    Ok(choice)
}

/// The pools that select the request, best first.
pub fn candidates<'a>(layout: &'a Layout, request: &Request) -> Result<Vec<&'a Arc<Pool>>, Refusal> {
    let kind = request.owner.kind();
    for name in &request.pools {
        let Some(pool) = layout.pool(kind, name) else {
            let kind = kind.pool_kind();
            return Err(Reason::UnknownPool.because(format!(
                "the pool annotation names {kind} {name:?}, which does not exist; create it, or name one that `kubectl ipam pools` lists"
            )));
        };
        if let Some(mismatch) = mismatch(pool, request) {
            return Err(Reason::PoolMismatch.because(format!(
                "the pool annotation names {}, but {mismatch}; change the labels or name another pool",
                pool.id
            )));
        }
    }
    let mut pools: Vec<_> = layout.pools_of(kind).filter(|pool| mismatch(pool, request).is_none()).collect();
    if kind == Kind::Node {
        pools.sort_by_cached_key(|pool| node::rank(pool, request));
    } else {
        pools.sort_by_key(|pool| Reverse(pool.priority));
    }
    Ok(pools)
}

/// Why the pool does not select the request, if it does not.
pub fn mismatch(pool: &Pool, request: &Request) -> Option<String> {
    if !request.pools.is_empty() && !request.pools.contains(&pool.id.name) {
        return Some("the pool annotation names another pool".into());
    }
    let (namespaces, field, objects) = match &pool.rules {
        Rules::Node(rules) => {
            let selector = rules.selector.as_ref()?;
            let unmatched = selector.specificity(request.owner.name(), &request.labels).is_none();
            return unmatched.then(|| format!("its nodeSelector ({selector}) does not match {}", request.owner));
        }
        Rules::Service(rules) => (&rules.namespaces, "serviceSelector", &rules.services),
        Rules::Pod(rules) => (&rules.namespaces, "podSelector", &rules.pods),
    };
    if !namespaces.matches(&request.namespace_labels) {
        let namespace = request.owner.namespace().unwrap_or_default();
        return Some(format!("its namespaceSelector ({namespaces}) does not match namespace {namespace}"));
    }
    (!objects.matches(&request.labels)).then(|| format!("its {field} ({objects}) does not match {}", request.owner))
}

/// Why `winner` comes before `loser`, when both select the request.
pub fn outranked(winner: &Pool, loser: &Pool, request: &Request) -> &'static str {
    if winner.id.kind == Kind::Node {
        node::rank(winner, request).beats(&node::rank(loser, request))
    } else if winner.priority == loser.priority {
        "its name comes first"
    } else {
        "it has the higher priority"
    }
}

fn sources_of<'a>(layout: &'a Layout, pools: &[&'a Arc<Pool>]) -> Vec<&'a Source> {
    pools.iter().flat_map(|pool| layout.sources_of(Some(&pool.id))).collect()
}

fn refuse_if_excluded(layout: &Layout, address: Address) -> Result<(), Refusal> {
    match layout.excluded_by(address) {
        Some(pool) => Err(Reason::Excluded.because(format!(
            "{address} is excluded by {}; choose another address, or take it out of that pool's exclude list",
            pool.id
        ))),
        None => Ok(()),
    }
}
