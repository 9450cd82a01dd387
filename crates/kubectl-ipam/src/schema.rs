//! Checks a part of a file against a schema, as the API server would, but naming each line.
//!
//! The jsonschema crate knows neither of Kubernetes' rules that a null is an absent field and that a field outside the
//! schema is unknown, and its messages name no fix. Those three are nearly all of this file.

use std::{collections::BTreeMap, sync::LazyLock};

use cadastre_core::{Range, list};
use serde_json::{Map, Number, Value, json};

use crate::files::{Cursor, Problems};

/// The schema of `spec`, for each of our kinds.
static SPECS: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    let spec = |crd: Value| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
    cadastre_api::ledger_crds().into_iter().map(|crd| (crd.spec.names.kind.clone(), spec(json!(crd)))).collect()
});

/// The schema of labels and annotations.
pub static MARKS: LazyLock<Value> =
    LazyLock::new(|| json!({"type": "object", "additionalProperties": {"type": "string"}}));

/// A field that has slipped out of `spec` would otherwise be lost without a word.
pub fn check_top_level(at: &Cursor, problems: &mut Problems) {
    for (_, stray) in
        at.fields().filter(|(field, _)| !["apiVersion", "kind", "metadata", "spec", "status"].contains(field))
    {
        stray.blame(problems, "there is no such field here; indent it under spec, or remove it");
    }
}

pub fn spec_of(kind: &str) -> &'static Value {
    SPECS.get(kind).unwrap_or(&Value::Null)
}

/// The value without its nulls. Anything wrong is added to `problems` and left out.
pub fn conform(at: &Cursor, schema: &Value, problems: &mut Problems) -> Value {
    let fault = match (schema["type"].as_str().unwrap_or_default(), at.value) {
        ("object", Value::Object(_) | Value::Null) => return object(at, schema, problems),
        ("array", Value::Array(_)) => {
            let items = at.items().filter(|item| !item.value.is_null());
            return items.map(|item| conform(&item, &schema["items"], problems)).collect();
        }
        ("string", Value::String(text)) => text_fault(text, schema),
        ("integer", Value::Number(number)) if number.is_i64() => number_fault(number, schema),
        ("number", Value::Number(number)) => number_fault(number, schema),
        ("boolean", Value::Bool(_)) => None,
        ("string", Value::Number(_) | Value::Bool(_)) => {
            Some(format!("it reads as {}, not as text; quote it", at.value))
        }
        ("string", Value::Object(fields)) if fields.keys().any(|key| key.ends_with(':')) => {
            Some("YAML reads an address that ends in a colon as a field; quote it".into())
        }
        ("string", _) => Some("it must be one piece of text".into()),
        ("integer", _) => Some("it must be a whole number, with no quotes, point or leading zero".into()),
        ("number", _) => Some("it must be a number such as 0.8, with no quotes".into()),
        ("boolean", _) => Some("it must be true or false, with no quotes".into()),
        ("array", _) => Some("it must be a list; put it in [ ]".into()),
        _ => Some("it must be a set of fields".into()),
    };
    fault.map_or_else(
        || at.value.clone(),
        |fault| {
            at.blame(problems, fault);
            Value::Null
        },
    )
}

fn object(at: &Cursor, schema: &Value, problems: &mut Problems) -> Value {
    for field in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        if at.value[field].is_null() {
            at.get(field).blame(problems, "it is missing; add it");
        }
    }
    let mut fields = Map::new();
    for (field, part) in at.fields() {
        match schema["properties"].get(field).or(schema.get("additionalProperties")) {
            // Dropping an entry of matchLabels would widen the selector.
            Some(_) if part.value.is_null() && schema["properties"].is_null() => {
                part.blame(problems, "it has no value; give one, or write \"\"");
            }
            Some(_) if part.value.is_null() => {}
            Some(schema) => drop(fields.insert(field.into(), conform(&part, schema, problems))),
            None => {
                let known = list(schema["properties"].as_object().into_iter().flat_map(Map::keys));
                part.blame(problems, format!("there is no such field; use one of {known}"));
            }
        }
    }
    fields.retain(|_, value| !value.is_null());
    fields.into()
}

fn text_fault(text: &str, schema: &Value) -> Option<String> {
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(&text.into())) {
        return Some(format!("{text:?} is unknown; use one of {}", list(choices.iter().filter_map(Value::as_str))));
    }
    // A range gets shorter when it is respelled.
    let is_too_long = |most: &u64| text.chars().count() as u64 > *most && text.parse::<Range>().is_err();
    schema["maxLength"].as_u64().filter(is_too_long).map(|most| format!("it is over {most} characters; shorten it"))
}

fn number_fault(number: &Number, schema: &Value) -> Option<String> {
    let least = schema["minimum"].as_f64().unwrap_or(i32::MIN.into());
    let most = schema["maximum"].as_f64().unwrap_or(i32::MAX.into());
    let fits = number.as_f64().is_some_and(|number| (least..=most).contains(&number));
    (!fits).then(|| format!("it must be from {least} to {most}"))
}
