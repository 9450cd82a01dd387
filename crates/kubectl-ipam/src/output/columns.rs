//! `-o custom-columns`

use serde_json::Value;

use super::{
    jsonpath::{Path, split},
    line::Line,
    table::Table,
};

#[derive(Debug)]
pub struct Columns(Vec<(String, Path)>);

impl Columns {
    pub fn parse(spec: &str) -> Result<Self, String> {
        let column = |text: &str| {
            let (title, path) = text.split_once(':').ok_or_else(|| {
                format!("{text:?} is not a column; write HEADER:PATH, as in custom-columns=NAME:.metadata.name")
            })?;
            Ok((title.into(), Path::parse_relaxed(path)?))
        };
        split(spec).into_iter().map(column).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn table(&self, with_header: bool) -> Table {
        Table::new(&self.0.iter().map(|(title, _)| title.as_str()).collect::<Vec<_>>(), with_header)
    }

    /// A row for each item of a List, or one for any other object.
    pub(super) fn add_rows(&self, table: &mut Table, object: &Value) {
        let items = object["items"].as_array().filter(|_| object["kind"] == "List");
        for item in items.map_or(std::slice::from_ref(object), Vec::as_slice) {
            table.push(self.0.iter().map(|(_, path)| {
                let values: Vec<_> = path.select(item).into_iter().filter(|value| !value.is_null()).map(cell).collect();
                Line::or_none((!values.is_empty()).then(|| values.join(",")))
            }));
        }
    }
}

/// kubectl prints lists and objects as Go does.
fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(cell).collect::<Vec<_>>().join(" ")),
        Value::Object(fields) => {
            let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{name}:{}", cell(value))).collect();
            format!("map[{}]", fields.join(" "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::output::list_object;

    #[test]
    fn each_item_of_a_list_is_a_row() {
        let columns = Columns::parse("A:a,EACH:.b[0,1],ALL:{.b}").unwrap();
        let mut table = columns.table(true).within(None);
        columns.add_rows(&mut table, &list_object([json!({"a": "\n", "b": [1, 2]}), json!({"a": null})]));
        let text: String = table.take_lines().iter().map(|line| line.render(false)).collect();
        assert_eq!(text, "A        EACH     ALL\n\\n       1,2      [1 2]\n<none>   <none>   <none>\n");
        assert!(Columns::parse("A:a,B").unwrap_err().contains("HEADER:PATH"));
    }
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::mutated;
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;

    const PATHS: [&str; 4] = [".metadata.name", "{.spec.ranges[0]}", ".items[0,1]", r#".a[?(@.b=="c,d:e")].f"#];

    proptest! {
        #[test]
        fn fuzzed_columns_keep_their_headers_and_lose_no_text(
            columns in vec(("[A-Z]{1,5}", select(&PATHS[..])), 1..4),
            harmed in mutated(Just(PATHS.map(|path| format!("A:{path}")).join(","))),
        ) {
            let written: Vec<_> = columns.iter().map(|(title, path)| format!("{title}:{path}")).collect();
            let Columns(read) = Columns::parse(&written.join(",")).unwrap();
            prop_assert!(read.iter().map(|(title, _)| title).eq(columns.iter().map(|(title, _)| title)));
            prop_assert_eq!(split(&harmed).join(","), harmed.as_str());
            prop_assert!(Columns::parse(&harmed).err().is_none_or(|error| !error.is_empty()));
        }
    }
}
