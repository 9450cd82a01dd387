//! Reading an object's `managedFields`, the API server's record of who set each field.
//!
//! Each entry has a tree of the fields that one manager owns. A key there is `f:NAME` for a field, `v:JSON` for an
//! entry of a set, or `.` for the parent itself.

use serde_json::Value;

/// The name under which the plugin edits pools.
pub const PLUGIN: &str = "kubectl-ipam";

/// The keys that lead to one field, or to one entry of a set.
pub type Path<'a> = Vec<&'a str>;

/// The entries about the object itself, which leaves out those about its status.
pub fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten().filter(|entry| entry["subresource"].is_null())
}

pub fn manager(entry: &Value) -> &str {
    entry["manager"].as_str().unwrap_or_default()
}

/// Whether it records a server-side apply.
pub fn is_apply(entry: &Value) -> bool {
    entry["operation"] == "Apply"
}

/// What the entry owns under `spec`.
pub fn spec_fields(entry: &Value) -> &Value {
    &entry["fieldsV1"]["f:spec"]
}

/// The paths of a tree that have nothing below them.
pub fn leaves(tree: &Value) -> Vec<Path<'_>> {
    let mut paths = Vec::new();
    for (key, below) in tree.as_object().into_iter().flatten().filter(|(key, _)| *key != ".") {
        let rests = leaves(below);
        paths.extend(rests.is_empty().then(|| vec![key.as_str()]));
        paths.extend(rests.into_iter().map(|rest| [vec![key.as_str()], rest].concat()));
    }
    paths
}

pub fn has(tree: &Value, path: &[&str]) -> bool {
    path.iter().try_fold(tree, |tree, key| tree.get(key)).is_some()
}

/// What a spec has at this path.
pub fn value_at<'a>(spec: &'a Value, path: &[&str]) -> Option<&'a Value> {
    path.iter().try_fold(spec, |value, key| match key.split_once(':')? {
        ("f", field) => value.get(field),
        ("v", json) => {
            let wanted: Value = serde_json::from_str(json).ok()?;
            value.as_array()?.iter().find(|entry| **entry == wanted)
        }
        _ => None,
    })
}

/// Adds the paths of `other` to `tree`.
pub fn unite(tree: &mut Value, other: &Value) {
    match (tree, other) {
        (Value::Object(tree), Value::Object(other)) => {
            for (key, below) in other {
                unite(tree.entry(key).or_insert(Value::Null), below);
            }
        }
        (tree @ Value::Null, _) => tree.clone_from(other),
        _ => {}
    }
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::{any_json, damaged, mutated};
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn tree() -> impl Strategy<Value = Value> {
        damaged(Just(
            json!({".": {}, "f:ranges": {".": {}, "v:\"10.0.0.0/8\"": {}}, "f:quota": {"f:perNamespace": {}}}),
        ))
    }

    proptest! {
        #[test]
        fn fuzzed_keys_lead_to_their_entry_and_to_no_other(
            field in any::<String>(), entry in any_json(), harmed in mutated(Just(r#"v:"fd00::/64""#.to_owned())),
        ) {
            let (spec, key) = (json!({&field: [entry]}), format!("f:{field}"));
            prop_assert_eq!(value_at(&spec, &[&key, &format!("v:{entry}")]), Some(&entry));
            let set = json!(["10.0.0.0/8", "fd00::/64"]);
            prop_assert!(value_at(&set, &[&harmed]).is_none_or(|found| *found == set[1]));
        }

        #[test]
        fn fuzzed_trees_have_their_leaves_and_lose_none_when_united(one in tree(), other in tree()) {
            let mut both = one.clone();
            unite(&mut both, &other);
            prop_assert!(leaves(&one).iter().all(|path| has(&one, path) && has(&both, path)));
            prop_assert!(leaves(&both).iter().all(|path| has(&one, path) || has(&other, path)));
        }
    }
}
