//! Node affinity for the nodes on which a pod's addresses can work.

use std::{collections::BTreeSet, sync::Arc};

use cadastre_api::keys;
use cadastre_core::{Pool, Reason, Refusal};
use serde_json::{Value, json};

use crate::document::{reach, set};

const TERMS: [&str; 5] =
    ["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"];
const PREFERRED: [&str; 4] = ["spec", "affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];
const MOST_TERMS: usize = 256;

/// Narrows the pod's required affinity to nodes that reach one pool from each of `needs`.
///
/// Terms are alternatives, so a term of ours beside the pod's own would loosen them. Each of the
/// pod's terms is instead combined with each of ours.
pub fn require(pod: &mut Value, needs: &[Vec<Arc<Pool>>]) -> Result<(), Refusal> {
    let too_many = || {
        Reason::Invalid.because(format!(
            "the pod would need over {MOST_TERMS} node affinity terms; name its pools with the annotation {}",
            keys::POOL
        ))
    };
    let works_anywhere = |pool: &Arc<Pool>| pool.pod_rules().is_none_or(|rules| rules.node_subnets.is_empty());
    let mut ways = BTreeSet::from([BTreeSet::<&str>::new()]);
    for pools in needs.iter().filter(|pools| !pools.is_empty() && !pools.iter().any(works_anywhere)) {
        let extended = ways
            .iter()
            .flat_map(|way| pools.iter().map(|pool| way.iter().copied().chain([pool.id.name.as_str()]).collect()));
        let extended: BTreeSet<BTreeSet<&str>> = extended.collect();
        ways = extended
            .iter()
            .filter(|way| !extended.iter().any(|other| other.len() < way.len() && other.is_subset(way)))
            .cloned()
            .collect();
        if ways.len() > MOST_TERMS {
            return Err(too_many());
        }
    }
    if ways.iter().any(BTreeSet::is_empty) {
        return Ok(());
    }

    let combined = |term: &Value, way: &BTreeSet<&str>| {
        let ours = way.iter().map(|pool| reaches(pool));
        let mut term = term.clone();
        let expressions: Value =
            term["matchExpressions"].as_array().into_iter().flatten().cloned().chain(ours).collect();
        set(&mut term, &["matchExpressions"], expressions);
        term
    };
    let has_own = TERMS[..4].iter().fold(&*pod, |value, key| &value[key]).is_object();
    let terms = reach(pod, &TERMS);
    let mut narrowed = Vec::new();
    if !has_own {
        narrowed.extend(ways.iter().map(|way| combined(&Value::Null, way)));
    }
    for term in terms.as_array().into_iter().flatten() {
        // An empty term matches no node, and must go on doing so.
        if ["matchExpressions", "matchFields"].iter().all(|field| term[field].as_array().is_none_or(Vec::is_empty)) {
            narrowed.push(term.clone());
        } else {
            narrowed.extend(ways.iter().map(|way| combined(term, way)));
        }
        if narrowed.len() > MOST_TERMS {
            return Err(too_many());
        }
    }
    *terms = narrowed.into();
    if ways.len() > 1 {
        prefer_room(pod, &ways);
    }
    Ok(())
}

/// A pool may fill up while the pod is Pending. The scheduler learns nothing from a refused
/// binding, and would choose the same node for ever. A mere preference cannot keep the pod from an
/// address that is held for it in a full pool.
fn prefer_room(pod: &mut Value, ways: &BTreeSet<BTreeSet<&str>>) {
    let preference = |way: &BTreeSet<&str>| {
        let has_room =
            |pool| json!({"key": format!("{}{pool}", keys::FULL_POD_POOL_PREFIX), "operator": "DoesNotExist"});
        let expressions: Value = way.iter().flat_map(|pool| [reaches(pool), has_room(pool)]).collect();
        json!({"weight": 100, "preference": {"matchExpressions": expressions}})
    };
    let preferred = reach(pod, &PREFERRED);
    *preferred = preferred.as_array().into_iter().flatten().cloned().chain(ways.iter().map(preference)).collect();
}

fn reaches(pool: &str) -> Value {
    json!({"key": format!("{}{pool}", keys::POD_POOL_PREFIX), "operator": "In", "values": ["true"]})
}

#[cfg(test)]
mod tests {
    use cadastre_core::{PodRules, Range, RangeSet, Rules};

    use super::*;

    fn pool(name: &str, node_subnet: Option<&str>) -> Arc<Pool> {
        let node_subnets = node_subnet.map(|subnet| subnet.parse::<Range>().unwrap()).into_iter().collect();
        Arc::new(Pool::new(name, RangeSet::default(), Rules::Pod(PodRules { node_subnets, ..PodRules::default() })))
    }

    /// Each term as the last parts of its keys.
    fn narrowed(own: Option<Value>, needs: &[&[&str]]) -> Vec<String> {
        let mut pod = json!({"spec": {}});
        if let Some(own) = own {
            set(&mut pod, &TERMS, own);
        }
        let pools = |names: &&[&str]| {
            names.iter().map(|name| pool(name, (*name != "anywhere").then_some("10.8.0.0/24"))).collect()
        };
        require(&mut pod, &needs.iter().map(pools).collect::<Vec<_>>()).unwrap();
        let keys = |term: &Value| {
            let expressions = term["matchExpressions"].as_array().into_iter().flatten();
            expressions
                .map(|expression| expression["key"].as_str().unwrap().rsplit('/').next().unwrap())
                .collect::<Vec<_>>()
                .join("+")
        };
        reach(&mut pod, &TERMS).as_array().into_iter().flatten().map(keys).collect()
    }

    #[test]
    fn a_node_must_reach_one_pool_for_each_address() {
        assert_eq!(narrowed(None, &[&["a", "b"], &["c"]]), ["a+c", "b+c"]);
        assert_eq!(narrowed(None, &[&["a", "b"], &["a"]]), ["a"]);
        assert!(narrowed(None, &[&["a", "anywhere"]]).is_empty());
    }

    #[test]
    fn the_pods_own_terms_are_never_loosened() {
        let own = json!([{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}, {}]);
        assert_eq!(narrowed(Some(own), &[&["a", "b"]]), ["zone+a", "zone+b", ""]);
        assert!(narrowed(Some(json!([])), &[&["a"]]).is_empty());
    }
}
