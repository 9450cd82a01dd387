//! JSON and YAML.

use anyhow::Result;
use serde_json::{Value, json};

use super::{line::is_unsafe, streams::write};

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Yaml,
}

pub fn list_object(items: impl IntoIterator<Item = Value>) -> Value {
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = items.into_iter().collect();
    list
}

pub fn print_object(encoding: Encoding, object: &Value) -> Result<()> {
    write(&encode(encoding, object)?)
}

/// Prints objects so that more can follow: as YAML documents, or one JSON value after another.
pub fn print_documents(encoding: Encoding, objects: impl IntoIterator<Item = Value>) -> Result<()> {
    let separator = if encoding == Encoding::Yaml { "---\n" } else { "" };
    let documents = objects.into_iter().map(|object| Ok(format!("{separator}{}", encode(encoding, &object)?)));
    write(&documents.collect::<Result<String>>()?)
}

fn encode(encoding: Encoding, object: &Value) -> Result<String> {
    let needs_escape = |c: char| c != '\n' && is_unsafe(c);
    if encoding == Encoding::Yaml {
        let yaml = serde_saphyr::to_string(object)?;
        // JSON is YAML too, and in JSON any character can be escaped where it stands.
        if !yaml.contains(needs_escape) {
            return Ok(yaml);
        }
    }
    let json = format!("{object:#}\n");
    if !json.contains(needs_escape) {
        return Ok(json);
    }
    Ok(json.chars().map(|c| if needs_escape(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_read_back_unchanged() {
        let object = json!({"note": "a\x1b[2J\u{9b}\x7f\u{202e}\nb"});
        for encoding in [Encoding::Json, Encoding::Yaml] {
            let text = encode(encoding, &object).unwrap();
            assert!(!text.contains(['\x1b', '\u{9b}', '\x7f', '\u{202e}']), "{text:?}");
            assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), object);
        }
    }
}
