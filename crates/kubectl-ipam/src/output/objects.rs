//! Objects, as JSON or YAML or through a template.

use std::borrow::Borrow;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    format::{Encoding, Template},
    line::{disarmed_json, needs_escape},
    streams::{print, write},
    table::Table,
};

pub fn list_object(items: impl IntoIterator<Item = Value>) -> Value {
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = items.into_iter().collect();
    list
}

pub fn print_object(encoding: Encoding, object: &Value) -> Result<()> {
    match encoding {
        Encoding::Yaml => write(&yaml(object)?),
        _ => Documents::new(encoding).print([object]),
    }
}

/// Prints objects so that more can follow: as YAML documents, or one JSON value after another.
pub fn print_documents(encoding: Encoding, objects: impl IntoIterator<Item = Value>) -> Result<()> {
    Documents::new(encoding).print(objects)
}

/// The same for a watch, whose custom columns have one header for all its batches.
pub struct Documents {
    encoding: Encoding,
    table: Option<Table>,
}

impl Documents {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, table: None }
    }

    pub fn print(&mut self, objects: impl IntoIterator<Item = impl Borrow<Value>>) -> Result<()> {
        let objects = objects.into_iter();
        let text: String = match self.encoding {
            Encoding::Json => objects.map(|object| json(object.borrow())).collect(),
            Encoding::Yaml => {
                objects.map(|object| Ok(format!("---\n{}", yaml(object.borrow())?))).collect::<Result<_>>()?
            }
            Encoding::Template(Template::JsonPath(script)) => {
                objects.map(|object| script.expand(object.borrow())).collect()
            }
            Encoding::Template(Template::Columns { columns, with_header }) => {
                for object in objects {
                    columns.add_rows(self.table.get_or_insert_with(|| columns.table(with_header)), object.borrow());
                }
                return print(self.table.iter_mut().flat_map(Table::take_lines));
            }
        };
        write(&text)
    }
}

fn json(object: &Value) -> String {
    disarmed_json(format!("{object:#}\n"))
}

fn yaml(object: &Value) -> Result<String> {
    let yaml = serde_saphyr::to_string(object)?;
    // JSON is YAML too, and in JSON any character can be escaped where it stands.
    Ok(if yaml.contains(needs_escape) { json(object) } else { yaml })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_read_back_unchanged() {
        let object = json!({"note": "a\x1b[2J\u{9b}\x7f\u{202e}\nb"});
        for text in [json(&object), yaml(&object).unwrap()] {
            assert!(!text.contains(['\x1b', '\u{9b}', '\x7f', '\u{202e}']), "{text:?}");
            assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), object);
        }
    }
}
