//! Edits to an object's JSON that cannot panic, whatever its shape.

use serde_json::{Map, Value};

/// The string at `path`, or an empty one.
pub fn text<'a>(object: &'a Value, path: &[&str]) -> &'a str {
    path.iter().fold(object, |value, key| &value[key]).as_str().unwrap_or_default()
}

/// The value at `path`, after making every step on the way an object.
pub fn reach<'a>(object: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(object, |value, key| {
        if !value.is_object() {
            *value = Value::Object(Map::new());
        }
        &mut value[*key]
    })
}

pub fn set(object: &mut Value, path: &[&str], value: impl Into<Value>) {
    *reach(object, path) = value.into();
}

pub fn annotate(object: &mut Value, key: &str, value: String) {
    set(object, &["metadata", "annotations", key], value);
}

/// Removes `key` from the map at a JSON pointer, and says whether it was there.
pub fn remove(object: &mut Value, pointer: &str, key: &str) -> bool {
    object.pointer_mut(pointer).and_then(Value::as_object_mut).and_then(|map| map.remove(key)).is_some()
}

/// Sets a list in `spec` and the singular field that must match its first entry.
pub fn set_plural(object: &mut Value, singular: &str, addresses: &[String]) {
    set(object, &["spec", singular], addresses.first().cloned());
    set(object, &["spec", &format!("{singular}s")], addresses);
}
