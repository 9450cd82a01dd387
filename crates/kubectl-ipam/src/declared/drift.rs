//! What the plugin has set on a pool and its tool does not declare, and giving the pool back to that tool.

use serde_json::{Value, json};

use super::tool::{LAST_APPLIED, Method, Tool};
use crate::managed_fields::{PLUGIN, entries, has, is_apply, leaves, manager, spec_fields, unite, value_at};

/// Each such field with its value, as in `spec.ranges: 10.0.0.0/24`. What the plugin removed leaves no trace.
pub fn drift(pool: &Value, tool: &Tool) -> Vec<String> {
    let (own, others): (Vec<_>, Vec<_>) = entries(pool).partition(|entry| manager(entry) == PLUGIN);
    // A client-side apply does not come to own a field that has its value already, but it records its manifest.
    let last_applied =
        pool["metadata"]["annotations"][LAST_APPLIED].as_str().filter(|_| tool.method == Method::ClientSide);
    let last_applied: Value = last_applied.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let paths = own.into_iter().flat_map(|entry| leaves(spec_fields(entry)));
    let undeclared = paths.filter_map(|path| {
        // `enable` and `remove-range --exclude` leave these behind, and they mean the same as no field.
        let value = value_at(&pool["spec"], &path).filter(|value| **value != false && **value != json!([]))?;
        let is_declared = others.iter().any(|entry| has(spec_fields(entry), &path))
            || value_at(&last_applied["spec"], &path) == Some(value);
        let fields: Vec<_> = path.iter().filter_map(|key| key.strip_prefix("f:")).collect();
        let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
        (!is_declared).then(|| format!("spec.{}: {value}", fields.join(".")))
    });
    undeclared.collect()
}

/// Makes the tool the owner of all that edits by hand own in the spec. A server-side apply removes only what no one
/// else owns, so without this the tool could never take those ranges out.
pub fn hand_over(pool: &mut Value) {
    let Some(tool) = Tool::of(pool) else { return };
    let heir = tool.entry.cloned();
    let Some(all) = pool["metadata"]["managedFields"].as_array_mut() else { return };
    let mut fields = Value::Null;
    for entry in all.iter_mut().filter(|entry| !is_apply(entry) && Some(&**entry) != heir.as_ref()) {
        let owned = entry.get_mut("fieldsV1").and_then(Value::as_object_mut).and_then(|tree| tree.remove("f:spec"));
        unite(&mut fields, &owned.unwrap_or_default());
    }
    if let Some(entry) = all.iter_mut().find(|entry| Some(&**entry) == heir.as_ref() && fields.is_object()) {
        unite(entry, &json!({"fieldsV1": {"f:spec": fields}}));
    }
}

/// Lets the tool own `spec` itself, which changes nothing for its next apply. The API server forgets a manager that
/// owns nothing, so an edit that split the only range would otherwise leave no sign that the pool is declared.
pub fn keep_tool_on_record(pool: &mut Value) {
    let at_risk = Tool::of(pool).and_then(|tool| tool.entry);
    let Some(at_risk) = at_risk.filter(|entry| is_apply(entry) && entry["fieldsV1"]["f:metadata"].is_null()).cloned()
    else {
        return;
    };
    let mut all = pool["metadata"]["managedFields"].as_array_mut().into_iter().flatten();
    if let Some(entry) = all.find(|entry| **entry == at_risk) {
        unite(entry, &json!({"fieldsV1": {"f:spec": {".": {}}}}));
    }
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::{damaged, mutated};
    use proptest::{collection::vec, prelude::*};

    use super::*;

    const RANGES: [&str; 2] = ["10.0.0.0/24", "fd00::/64"];

    /// The plugin owns both of its ranges.
    fn pool(manifest: &str) -> Value {
        let owned: Value = RANGES.iter().map(|range| (format!("v:\"{range}\""), json!({}))).collect();
        let entry = |by: &str, it: Value| json!({"manager": by, "operation": "Update", "fieldsV1": {"f:spec": it}});
        let entries = [entry(PLUGIN, json!({"f:ranges": owned})), entry("kubectl-client-side-apply", json!({".": {}}))];
        let metadata = json!({"annotations": {LAST_APPLIED: manifest}, "managedFields": entries});
        json!({"metadata": metadata, "spec": {"ranges": RANGES}})
    }

    proptest! {
        #[test]
        fn fuzzed_manifests_leave_as_drift_exactly_what_they_do_not_declare(
            is_declared in vec(any::<bool>(), 2),
            harmed in mutated(Just(json!({"spec": {"ranges": RANGES}}).to_string())),
        ) {
            let drift_from = |manifest: &str| {
                let pool = pool(manifest);
                drift(&pool, &Tool::of(&pool).unwrap())
            };
            let those = |wanted: bool| {
                RANGES.iter().zip(&is_declared).filter(move |(_, is)| **is == wanted).map(|(range, _)| *range)
            };
            let manifest = json!({"spec": {"ranges": those(true).collect::<Value>()}});
            let meant: Vec<_> = those(false).map(|range| format!("spec.ranges: {range}")).collect();
            prop_assert_eq!(drift_from(&manifest.to_string()), meant);
            let found = drift_from(&harmed).concat();
            prop_assert!(RANGES.iter().all(|range| found.contains(range) || harmed.replace('\\', "").contains(range)));
        }

        #[test]
        fn fuzzed_records_are_handed_over_without_a_change_to_the_spec(mut pool in damaged(Just(pool("{}")))) {
            let spec = pool["spec"].clone();
            let found = Tool::of(&pool).map(|tool| drift(&pool, &tool)).unwrap_or_default();
            prop_assert!(found.iter().all(|line| line.starts_with("spec.")));
            keep_tool_on_record(&mut pool);
            hand_over(&mut pool);
            prop_assert_eq!(&pool["spec"], &spec);
        }
    }
}
