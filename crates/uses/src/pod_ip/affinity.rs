//! Node affinity for the nodes on which a pod's addresses can work.
//!
//! What we add must be told from what the pod's author wrote, also in a copy that has lost every annotation. So each of
//! our requirements lists a second value, which no node has.

use std::{collections::BTreeSet, sync::Arc};

use cadastre_api::keys;
use cadastre_core::{Pool, Reason, Refusal};
use serde_json::{Value, json};

use crate::document::{reach, remove, set};

const TERMS: [&str; 5] =
    ["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"];
const PREFERRED: [&str; 4] = ["spec", "affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];
const MOST_TERMS: usize = 256;
/// We add at most one requirement to a term for each address.
pub const MOST_IN_A_TERM: usize = 8;
/// The second value. The chart's hook for copies looks for it too.
const MARK: &str = "added-by-cadastre";
const TERM_FIELDS: [&str; 2] = ["matchExpressions", "matchFields"];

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
        if is_empty(term) {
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
    json!({"key": format!("{}{pool}", keys::POD_POOL_PREFIX), "operator": "In", "values": ["true", MARK]})
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn list_at<'a>(pod: &'a Value, path: &[&str]) -> &'a [Value] {
    items(path.iter().fold(pod, |value, key| &value[key]))
}

/// The terms of the pod's required node affinity.
pub fn terms(pod: &Value) -> &[Value] {
    list_at(pod, &TERMS)
}

pub fn expressions(term: &Value) -> &[Value] {
    items(&term["matchExpressions"])
}

fn is_empty(term: &Value) -> bool {
    TERM_FIELDS.iter().all(|field| items(&term[field]).is_empty())
}

/// The pool whose node label the expression is about.
pub fn pool_in(expression: &Value) -> Option<&str> {
    expression["key"].as_str()?.strip_prefix(keys::POD_POOL_PREFIX)
}

fn is_marked(expression: &Value) -> bool {
    pool_in(expression).is_some() && items(&expression["values"]).iter().any(|value| value == MARK)
}

/// Version 0.1.0 wrote this, and a user may too.
fn is_unmarked(expression: &Value) -> bool {
    pool_in(expression).is_some() && expression["operator"] == "In" && expression["values"] == json!(["true"])
}

pub fn has_marked(pod: &Value) -> bool {
    terms(pod).iter().flat_map(expressions).any(is_marked)
}

/// Whether version 0.1.0 could have narrowed the pod's affinity: it put its requirements at the end of every term.
pub fn has_unmarked(pod: &Value) -> bool {
    let mut ends = terms(pod).iter().filter(|term| !is_empty(term)).map(|term| expressions(term).last()).peekable();
    !has_marked(pod) && ends.peek().is_some() && ends.all(|last| last.is_some_and(is_unmarked))
}

/// Whether it is one of [`prefer_room`]'s. With `unmarked`, those of version 0.1.0 count too.
fn is_our_preference(preference: &Value, unmarked: bool) -> bool {
    let is_about_room =
        |expression: &Value| expression["key"].as_str().is_some_and(|key| key.starts_with(keys::FULL_POD_POOL_PREFIX));
    match expressions(&preference["preference"]) {
        [first, second, ..] => is_marked(first) || (unmarked && is_unmarked(first) && is_about_room(second)),
        _ => false,
    }
}

/// The term without our requirements, of which up to `most_unmarked` at its end may lack the mark.
fn own_term(term: &Value, most_unmarked: usize) -> Value {
    let mut own: Vec<&Value> = expressions(term).iter().filter(|expression| !is_marked(expression)).collect();
    // Ours are in the order of their pools' names, each once.
    let mut next = None;
    for _ in 0..most_unmarked {
        let comes_before = |last: &mut &Value| is_unmarked(last) && next.is_none_or(|next| pool_in(last) < Some(next));
        let Some(last) = own.pop_if(comes_before) else { break };
        next = pool_in(last);
    }
    let mut term = term.clone();
    put(&mut term, &["matchExpressions"], own.into_iter().cloned().collect());
    term
}

/// Sets a list. An empty one is left out, with all the objects that only led to it.
fn put(object: &mut Value, path: &[&str], list: Vec<Value>) {
    let Some((key, rest)) = path.split_first() else { return *object = list.into() };
    let inner = reach(object, &[key]);
    put(inner, rest, list);
    if inner.as_array().is_some_and(Vec::is_empty) || inner.as_object().is_some_and(serde_json::Map::is_empty) {
        remove(object, "", key);
    }
}

/// A pod that has nothing but the affinity that this one's author wrote. It is in one form, so two can be compared.
///
/// Up to `most_unmarked` requirements of each term count as ours though they lack the mark.
pub fn own(pod: &Value, most_unmarked: usize) -> Value {
    let most_unmarked = if has_unmarked(pod) { most_unmarked } else { 0 };
    let was_all_ours = |term: &Value, own: &Value| is_empty(own) && !is_empty(term);
    let own_terms = terms(pod).iter().map(|term| (term, own_term(term, most_unmarked)));
    let mut own_terms: Vec<Value> =
        own_terms.filter(|(term, own)| !was_all_ours(term, own)).map(|(_, own)| own).collect();
    own_terms.dedup();
    let preferred = list_at(pod, &PREFERRED).iter().filter(|each| !is_our_preference(each, most_unmarked > 0));

    let mut own = json!({"spec": {"affinity": pod["spec"]["affinity"]}});
    put(&mut own, &TERMS, own_terms);
    put(&mut own, &PREFERRED, preferred.cloned().collect());
    own
}

/// Gives `pod` the affinity of `other`.
pub fn take_from(pod: &mut Value, other: &Value) {
    match &other["spec"]["affinity"] {
        Value::Null => drop(remove(pod, "/spec", "affinity")),
        affinity => set(pod, &["spec", "affinity"], affinity.clone()),
    }
}

/// The author may add requirements to each term while the pod has a scheduling gate. This returns `wanted`, which is
/// the author's part alone, with ours from `stored` in their places. It is `None` for any other change of the terms.
pub fn extended(stored: &Value, wanted: &Value) -> Option<Value> {
    let before = own(stored, 0);
    let (terms_before, terms_now) = (terms(&before), terms(wanted));
    if terms_now.len() != terms_before.len() && terms_now.len() + terms_before.len() > 1 {
        return None;
    }
    let extend = |term: &Value| {
        let own = own_term(term, 0);
        let place = terms_before.iter().position(|before| *before == own).unwrap_or(0);
        let mut term = term.clone();
        for field in TERM_FIELDS {
            let now = terms_now.get(place).map_or(&[][..], |now| items(&now[field]));
            let all = [items(&term[field]), now.strip_prefix(items(&own[field]))?].concat();
            put(&mut term, &[field], all);
        }
        Some(term)
    };
    let ours = list_at(stored, &PREFERRED).iter().filter(|preference| is_our_preference(preference, false));
    let mut extended = wanted.clone();
    put(&mut extended, &TERMS, terms(stored).iter().map(extend).collect::<Option<_>>()?);
    put(&mut extended, &PREFERRED, list_at(wanted, &PREFERRED).iter().chain(ours).cloned().collect());
    Some(extended)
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

    fn pod_with(terms: &Value) -> Value {
        let mut pod = json!({"spec": {}});
        put(&mut pod, &TERMS, items(terms).to_vec());
        pod
    }

    fn steered(mut pod: Value, needs: &[&[&str]]) -> Value {
        let pools = |names: &&[&str]| names.iter().map(|name| pool(name, Some("10.8.0.0/24"))).collect();
        require(&mut pod, &needs.iter().map(pools).collect::<Vec<_>>()).unwrap();
        pod
    }

    fn by_the_first_version(pod: &Value) -> Value {
        serde_json::from_str(&pod.to_string().replace(&format!(",{MARK:?}"), "")).unwrap()
    }

    #[test]
    fn the_authors_part_comes_back_whatever_we_added() {
        let zone = json!({"key": "zone", "operator": "Exists"});
        let on_b = json!({"key": format!("{}b", keys::POD_POOL_PREFIX), "operator": "In", "values": ["true"]});
        let named = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]});
        for terms in
            [json!([]), json!([{"matchExpressions": [zone]}, {}, named]), json!([{"matchExpressions": [on_b]}])]
        {
            for needs in [&[&["a"][..]][..], &[&["b"]], &[&["a", "c"]], &[&["a", "c"], &["d"]]] {
                let written = pod_with(&terms);
                let stored = steered(written.clone(), needs);
                for own in [own(&stored, 0), own(&by_the_first_version(&stored), needs.len())] {
                    assert_eq!(own["spec"]["affinity"], written["spec"]["affinity"], "{stored}");
                }
            }
        }
    }

    #[test]
    fn a_gated_pods_terms_may_grow_and_ours_stay_in_place() {
        let [zone, disk] = ["zone", "disk"].map(|key| json!({"key": key, "operator": "Exists"}));
        let pod = |expressions: &[&Value]| pod_with(&json!([{"matchExpressions": expressions}]));
        let stored = steered(pod(&[&zone]), &[&["a", "b"]]);
        let grown = extended(&stored, &pod(&[&zone, &disk])).unwrap();
        assert_eq!(expressions(&terms(&grown)[1]), [zone.clone(), reaches("b"), disk.clone()]);
        assert_eq!(list_at(&grown, &PREFERRED), list_at(&stored, &PREFERRED));
        assert_eq!([extended(&stored, &pod(&[&disk])), extended(&stored, &json!({}))], [None, None]);

        let first = extended(&steered(json!({}), &[&["a"]]), &pod(&[&disk])).unwrap();
        assert_eq!(expressions(&terms(&first)[0]), [reaches("a"), disk]);
    }
}
