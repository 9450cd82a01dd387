//! Whether any node could take a pod, now or later.
//!
//! A pod's affinity cannot be changed, so one that no node can meet is refused. But nodes may join and be labelled, so
//! only two things count as for ever: that subnets do not meet, and that a node which the pod names is outside them.

use std::{collections::BTreeSet, sync::Arc};

use cadastre_api::keys;
use cadastre_core::{NodeFacts, NodeSelector, Owner, Pool, PoolKind, RangeSet, Reason, Refusal, list};
use serde_json::Value;

use crate::{
    pod_ip::{PodDemand, affinity, hosts},
    watched::Index,
};

/// The work is bounded, and whatever lies beyond a bound counts in the pod's favour.
const MOST_NODES: usize = 512;
const MOST_TERMS: usize = 16;
const MOST_OWN_LABELS: usize = 4;

/// The pod's node must have an address in these subnets.
#[derive(Clone)]
struct Limit {
    subnets: RangeSet,
    /// Whose nodeSubnets they are.
    pools: String,
    /// The label of the first of them.
    label: String,
}

impl Limit {
    /// `None` if one of the pools works on every node.
    fn of(pools: &[Arc<Pool>]) -> Option<Self> {
        let subnets = pools.iter().map(|pool| Some(&pool.pod_rules()?.node_subnets).filter(|set| !set.is_empty()));
        Some(Self {
            subnets: subnets.collect::<Option<Vec<_>>>()?.into_iter().flat_map(RangeSet::iter).collect(),
            pools: pools.iter().map(|pool| pool.id.to_string()).collect::<Vec<_>>().join(" or "),
            label: format!("{}{}", keys::POD_POOL_PREFIX, pools.first()?.id.name),
        })
    }

    fn admits(&self, node: &NodeFacts) -> bool {
        node.internal_ips.iter().any(|ip| self.subnets.contains(*ip))
    }
}

fn describe(limits: &[Limit]) -> String {
    let each: BTreeSet<String> = limits.iter().map(|limit| format!("{} ({})", limit.pools, limit.subnets)).collect();
    each.into_iter().collect::<Vec<_>>().join(" and of ")
}

/// Refuses a pod that no node could ever take, and returns a warning for one that none can take yet.
///
/// `steering` has, for each address, the pools of which the node must reach one. `pod` has only its author's affinity.
pub fn check_placement(
    index: &Index,
    pod: &Value,
    demand: &PodDemand,
    steering: &[Vec<Arc<Pool>>],
) -> Result<Option<String>, Refusal> {
    let limits: Vec<Limit> = steering.iter().filter_map(|pools| Limit::of(pools)).collect();
    let Some(first) = limits.first() else { return Ok(None) };
    let facts = |node: &Owner| index.live(node)?.node();
    let fits = |node: &Owner| {
        facts(node).is_some_and(|facts| {
            let matches = |selector: &NodeSelector| selector.specificity(node.name(), &facts.labels).is_some();
            limits.iter().all(|limit| limit.admits(facts)) && demand.constraints.iter().all(matches)
        })
    };
    let nearby = || first.subnets.iter().flat_map(|subnet| index.uses.nodes.at(subnet)).map(|(_, node)| node);
    let terms = affinity::terms(pod);
    let mut named = terms.iter().take(MOST_TERMS).filter_map(named_node);
    if named.any(|node| fits(&node)) || nearby().take(MOST_NODES).any(fits) {
        return Ok(None);
    }

    // Few nodes have two addresses of one family. None is expected to join, but one that is here counts.
    let sample: Vec<&NodeFacts> = nearby().take(MOST_NODES).filter_map(facts).collect();
    let can_meet = |limits: &[Limit]| {
        hosts::can_meet(&limits.iter().map(|limit| &limit.subnets).collect::<Vec<_>>())
            || sample.iter().any(|node| limits.iter().all(|limit| limit.admits(node)))
    };
    if !can_meet(&limits) {
        return Err(Reason::Unreachable.because(format!(
            "the pod's addresses need a node in the nodeSubnets of {}, and no node can be in them all; ask for \
             addresses of pools that share a node subnet, or free what keeps it from them: see `kubectl ipam explain`",
            describe(&limits)
        )));
    }
    let terms = if terms.is_empty() || terms.len() > MOST_TERMS { &[Value::Null] } else { terms };
    let obstacle = |term: &Value| {
        by_name(index, term, &limits).or_else(|| {
            let (labels, narrowed) = with_own_labels(index, pod, term, &limits);
            (!can_meet(&narrowed)).then(|| {
                format!(
                    "the pod's addresses need a node in the nodeSubnets of {}, and what its own nodeSelector or affinity \
                     says about {} rules all of those out; remove that, or ask for another pool's addresses",
                    describe(&limits),
                    list(labels)
                )
            })
        })
    };
    if let Some(why) = terms.iter().map(obstacle).collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().next()) {
        return Err(Reason::Unreachable.because(why));
    }
    Ok((sample.len() < MOST_NODES).then(|| {
        format!(
            "no node that the pod may run on is in the nodeSubnets of {}, so it stays Pending until there is one",
            describe(&limits)
        )
    }))
}

/// The one node that the term allows, as for a DaemonSet's pod.
fn named_node(term: &Value) -> Option<Owner> {
    let mut fields = term["matchFields"].as_array()?.iter();
    let by_name = fields.find(|field| field["key"] == "metadata.name" && field["operator"] == "In")?;
    by_name["values"][0].as_str().filter(|_| by_name["values"][1].is_null()).map(Owner::node)
}

/// A node that has not joined, or has no address yet, may still turn out right.
fn by_name(index: &Index, term: &Value, limits: &[Limit]) -> Option<String> {
    let node = named_node(term)?;
    let facts = index.live(&node)?.node().filter(|facts| !facts.internal_ips.is_empty())?;
    let limit = limits.iter().find(|limit| !limit.admits(facts))?;
    Some(format!(
        "the pod must run on node {} (InternalIP {}), which is outside the nodeSubnets of {}; name a node inside \
         them, or give its DaemonSet the nodeSelector {}=true",
        node.name(),
        list(&facts.internal_ips),
        describe(std::slice::from_ref(limit)),
        limit.label
    ))
}

/// The pools' labels that the author asks for or against, and the limits with those added.
fn with_own_labels(index: &Index, pod: &Value, term: &Value, limits: &[Limit]) -> (Vec<String>, Vec<Limit>) {
    let selected = pod["spec"]["nodeSelector"].as_object().into_iter().flatten();
    let selected = selected.filter_map(|(key, _)| Some((key.strip_prefix(keys::POD_POOL_PREFIX)?, true)));
    let required = affinity::expressions(term).iter().filter_map(|expression| {
        let is_wanted = match expression["operator"].as_str()? {
            "In" | "Exists" => true,
            "DoesNotExist" => false,
            "NotIn" if expression["values"][0] == "true" => false,
            _ => return None,
        };
        Some((affinity::pool_in(expression)?, is_wanted))
    });
    let (mut labels, mut limits) = (Vec::new(), limits.to_vec());
    for (name, is_wanted) in selected.chain(required).take(MOST_OWN_LABELS) {
        let pool = index.layout().pool(PoolKind::Pod, name);
        let Some(mut own) = pool.and_then(|pool| Limit::of(std::slice::from_ref(pool))) else { continue };
        labels.push(std::mem::take(&mut own.label));
        if is_wanted {
            limits.push(own);
        } else {
            for limit in &mut limits {
                limit.subnets = limit.subnets.without(&own.subnets);
            }
        }
    }
    (labels, limits)
}
