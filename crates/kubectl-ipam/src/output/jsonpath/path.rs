//! One path, such as `.items[?(@.spec.pool=="a")].metadata.labels.app\.kubernetes\.io/name`.

use std::fmt;

use jsonpath_rust::{
    parser::{model::JpQuery, parse_json_path},
    query::js_path_process,
};
use serde_json::{Value, json};

use super::scan::{find, inside_quotes, is_quoted, split, unquote};

/// Each union multiplies the queries of a path.
const MOST_QUERIES: usize = 256;
const OPERATORS: [&str; 6] = ["==", "!=", "<=", ">=", "<", ">"];

#[derive(Clone, Debug)]
pub struct Path {
    written: String,
    /// One for each member of a union such as `['metadata.name','spec.pool']`, which the standard cannot express.
    queries: Vec<JpQuery>,
}

impl Path {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let parse = |segments: &String| {
            parse_json_path(&format!("${segments}")).map_err(|_| "an index, slice or filter in it is malformed".into())
        };
        let queries = respell(text, true).and_then(|spellings| spellings.iter().map(parse).collect());
        Ok(Self { written: text.into(), queries: queries.map_err(|why| format!("{text} is not a path: {why}"))? })
    }

    /// As in kubectl's columns and `--sort-by`, where the braces and the first dot may be left out.
    pub fn parse_relaxed(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(text).trim() {
            "" => Err("the path is empty; write one such as .metadata.name".into()),
            path if path.starts_with(['.', '[', '$', '@']) => Self::parse(path),
            path => Self::parse(&format!(".{path}")),
        }
    }

    /// A field or index that is absent selects nothing.
    pub fn select<'a>(&self, object: &'a Value) -> Vec<&'a Value> {
        let found = self.queries.iter().flat_map(|query| js_path_process(query, object).unwrap_or_default());
        found.map(|found| found.val).collect()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

/// The standard's segments for a path, once for each member of its unions.
fn respell(path: &str, may_filter: bool) -> Result<Vec<String>, String> {
    let (mut spellings, mut rest) = (vec![String::new()], path.trim().trim_start_matches(['$', '@']));
    while !rest.is_empty() {
        let (choices, after) = if let Some(inner) = rest.strip_prefix('[') {
            let end = find(inner, &[']']).ok_or("a bracket or quote is not closed")?;
            (bracket(inner[..end].trim(), may_filter)?, &inner[end + 1..])
        } else if let Some(after) = rest.strip_prefix("..") {
            let (segment, after) = field(after);
            (vec![format!("..{segment}")], after)
        } else if let Some(after) = rest.strip_prefix('.') {
            let (segment, after) = field(after);
            (vec![segment], after)
        } else {
            return Err(format!("a dot or a bracket must come before {rest:?}"));
        };
        if choices.len() * spellings.len() > MOST_QUERIES {
            return Err(format!("its unions have more than {MOST_QUERIES} combinations"));
        }
        spellings =
            choices.iter().flat_map(|choice| spellings.iter().map(move |start| format!("{start}{choice}"))).collect();
        rest = after.trim_start();
    }
    Ok(spellings)
}

/// The segment for the name that the text begins with, and the rest. A backslash keeps a dot in the name.
fn field(text: &str) -> (String, &str) {
    let (mut name, mut characters, mut rest) = (String::new(), text.char_indices(), "");
    while let Some((at, c)) = characters.next() {
        if c.is_whitespace() || ".,[]{}$@".contains(c) {
            rest = &text[at..];
            break;
        }
        name.extend(if c == '\\' { characters.next().map(|(_, escaped)| escaped) } else { Some(c) });
    }
    let segment = match name.as_str() {
        "" => String::new(),
        "*" => "[*]".into(),
        name => format!("[{}]", json!(name)),
    };
    (segment, rest)
}

fn bracket(inner: &str, may_filter: bool) -> Result<Vec<String>, String> {
    if let Some(test) = inner.strip_prefix('?') {
        let test = test.trim().strip_prefix('(').and_then(|test| test.strip_suffix(')')).filter(|_| may_filter);
        let test = test.ok_or("write a filter as [?(@.field==\"value\")], with no other filter in it")?;
        return Ok(vec![format!("[?{}]", filter(test)?)]);
    }
    if !is_quoted(inner) {
        return Ok(vec![format!("[{inner}]")]);
    }
    // To kubectl, a quoted name is a path of its own.
    let member = |quoted: &str| respell(&format!(".{}", inside_quotes(quoted.trim())?), false);
    Ok(split(inner).into_iter().map(member).collect::<Result<Vec<_>, _>>()?.concat())
}

fn filter(test: &str) -> Result<String, String> {
    if find(test, &['&', '|']).is_some() {
        return Err("a filter takes one comparison, with no && or ||".into());
    }
    let Some(at) = find(test, &['=', '!', '<', '>']) else { return operand(test) };
    let found = OPERATORS.into_iter().find_map(|operator| Some((operator, test[at..].strip_prefix(operator)?)));
    let (operator, right) = found.ok_or("a filter compares with ==, !=, <, <=, > or >=")?;
    let sides = [operand(&test[..at])?, operand(right)?];
    // kubectl passes over an item that lacks the field, whereas the standard takes it to be unequal.
    let present = sides.iter().filter(|side| side.starts_with('@')).cloned();
    let compared = sides.clone().map(|side| if side.starts_with('@') { format!("value({side})") } else { side });
    Ok(present.chain([compared.join(operator)]).collect::<Vec<_>>().join(" && "))
}

fn operand(text: &str) -> Result<String, String> {
    let text = text.trim();
    if is_quoted(text) {
        Ok(json!(unquote(text)?).to_string())
    } else if text.starts_with(['@', '$', '.']) {
        let [segments] = &respell(text, false)?[..] else { return Err("a filter cannot have a union".into()) };
        Ok(format!("@{segments}"))
    } else if serde_json::from_str::<Value>(text).is_ok() {
        Ok(text.into())
    } else {
        Err(format!("{text:?} is neither a path nor a number; put text in quotes"))
    }
}
