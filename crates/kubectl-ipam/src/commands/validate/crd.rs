//! What the API server checks before it asks the webhook. Unlike `import`, this mends nothing, since an apply would not.

use std::{collections::BTreeMap, sync::LazyLock};

use cadastre_api::keys;
use cadastre_core::PoolKind;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cel::{CompiledSchema, Validator, compile_schema};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    files::{Cursor, Problems},
    names,
    schema::{MARKS, check_top_level, conform, spec_of},
};

static RULES: LazyLock<BTreeMap<PoolKind, CompiledSchema>> =
    LazyLock::new(|| PoolKind::ALL.map(|kind| (kind, compile_schema(spec_of(kind.crd_kind())))).into());

thread_local! {
    static VALIDATOR: Validator = Validator::new();
}

/// Checks all but the spec, and returns the name.
pub fn check_envelope(at: &Cursor, problems: &mut Problems) -> String {
    if at.value["apiVersion"] != keys::API_VERSION {
        at.get("apiVersion").blame(problems, format!("it must be {}", keys::API_VERSION));
    }
    check_top_level(at, problems);
    let metadata = at.get("metadata");
    for (field, part) in metadata.fields() {
        // `ObjectMeta` keeps each field that it knows, unless that is empty.
        let kept = ObjectMeta::deserialize(json!({field: part.value})).map(|read| json!(read));
        if !part.value.is_null() && kept.is_ok_and(|kept| kept.get(field).is_none()) {
            part.blame(problems, "there is no such field; use name, labels or annotations");
        }
    }
    for field in ["labels", "annotations"] {
        conform(&metadata.get(field), &MARKS, problems);
    }
    for (key, label) in metadata.get("labels").fields() {
        label.checked(problems, names::label_key(key).and(names::label_value(label.text())));
    }
    let name = metadata.get("name");
    let named = name.value.as_str().ok_or("it is missing, or is not text; give the pool a name".into());
    name.checked(problems, named.and_then(names::new_pool_name)).unwrap_or_default()
}

/// The spec, if the CRD would take it.
pub fn checked_spec(kind: PoolKind, at: &Cursor, problems: &mut Problems) -> Option<Value> {
    let (before, schema) = (problems.count(), spec_of(kind.crd_kind()));
    let spec = conform(at, schema, problems);
    check_sizes(at, schema, problems);
    if problems.count() == before {
        let broken = VALIDATOR.with(|validator| validator.validate_compiled(RULES.get(&kind)?, &spec, None).err());
        for error in broken.into_iter().flatten() {
            part_at(at, &error.field_path).blame(problems, &error.message);
        }
    }
    (problems.count() == before).then_some(spec)
}

/// The limits of the schema that `import` leaves to the API server, or mends by itself.
fn check_sizes(at: &Cursor, schema: &Value, problems: &mut Problems) {
    if at.value == "" && schema["minLength"].is_number() {
        at.blame(problems, "it is empty; give a value, or remove it");
    }
    if let Some(most) = schema["maxItems"].as_u64().filter(|most| at.items().count() as u64 > *most) {
        at.blame(problems, format!("it has over {most} entries; merge some, or split the pool"));
    }
    let mut seen = std::collections::BTreeSet::new();
    for item in at.items() {
        if item.value.is_null() {
            item.blame(problems, "this entry is empty; remove it");
        } else if schema["x-kubernetes-list-type"] == "set" && !seen.insert(item.value.to_string()) {
            item.blame(problems, format!("{} is listed twice; remove one", item.value));
        }
        check_sizes(&item, &schema["items"], problems);
    }
    for (field, part) in at.fields() {
        check_sizes(&part, &schema["properties"][field], problems);
    }
}

/// Follows a path such as `ipv4.cidrs[1]`.
fn part_at<'a>(at: &Cursor<'a>, path: &str) -> Cursor<'a> {
    path.split(['.', '[', ']']).filter(|step| !step.is_empty()).fold(at.clone(), |at, step| {
        step.parse().ok().and_then(|position| at.items().nth(position)).unwrap_or_else(|| at.get(step))
    })
}
