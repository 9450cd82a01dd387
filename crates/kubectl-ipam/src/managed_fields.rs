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
