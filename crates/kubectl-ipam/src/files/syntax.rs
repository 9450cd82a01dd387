//! YAML and JSON. Documents are parsed one by one, so that a mistake in one hides none in the next.

use serde::de::IgnoredAny;
use serde_saphyr::{Options, Spanned};

use super::{
    problems::{Place, Problems},
    tree::{Document, Node},
};

/// Bounds the memory that one document can take. A claim has at most 50.
const MOST_NODES: usize = 8_000_000;

pub(super) fn documents(start: &Place, text: &str, problems: &mut Problems) -> Vec<Document> {
    let (mut documents, mut lines_before) = (Vec::new(), 0);
    for chunk in json_values(text).unwrap_or_else(|| yaml_documents(text)) {
        let at = |line: u64| Place { line: Some(lines_before + line.max(1)), ..start.clone() };
        match serde_saphyr::from_multiple_with_options::<Spanned<Node>>(chunk, options(chunk)) {
            Ok(roots) => documents.extend(roots.into_iter().map(|root| Document::parsed(at(1), root))),
            Err(error) => {
                let (line, column) = error.location().map_or((1, 1), |at| (at.line(), at.column()));
                // The parser counts lines from the start of the chunk.
                let said = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                let said = said.rsplit_once(" at line ").map_or(said.as_str(), |(said, _)| said);
                let (line, cause) =
                    pasted_in(chunk, line).unwrap_or_else(|| (line, format!("{said} (column {column})")));
                problems.add(at(line), format!("this is not valid YAML or JSON: {cause}"));
            }
        }
        lines_before += chunk.matches('\n').count() as u64;
    }
    documents
}

/// What text picks up from a web page or a chat. The parser trips over it only later, and blames something else.
fn pasted_in(chunk: &str, failed_at: u64) -> Option<(u64, String)> {
    (1..=failed_at).zip(chunk.lines()).find_map(|(number, line)| {
        let cause = match line.trim_start_matches([' ', '\t']) {
            line if line.starts_with("```") => "it has a Markdown fence; remove the lines of backticks",
            line if line.starts_with("//") || line.starts_with("/*") => "a comment must start with #",
            line if line.starts_with('\u{a0}') || line.contains(":\u{a0}") => {
                "it has a no-break space; type a plain one"
            }
            _ => return None,
        };
        Some((number, cause.into()))
    })
}

fn options(chunk: &str) -> Options {
    let mut options = Options::default();
    options.with_snippet = false;
    // Some programs read 010 as eight, so it is left for the reader of the field to refuse.
    options.leading_zero_numbers_as_strings = true;
    options.alias_limits.max_total_replayed_events = chunk.len().saturating_mul(4).min(MOST_NODES);
    if let Some(budget) = &mut options.budget {
        (budget.max_nodes, budget.max_events) = (MOST_NODES, 2 * MOST_NODES);
    }
    options
}

/// One JSON value after another, as `jq` writes them, is not YAML.
fn json_values(text: &str) -> Option<Vec<&str>> {
    let (mut values, mut chunks, mut start) =
        (serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>(), vec![], 0);
    while let Some(value) = values.next() {
        value.ok()?;
        chunks.push(&text[std::mem::replace(&mut start, values.byte_offset())..start]);
    }
    Some(chunks)
}

/// serde-saphyr can split a stream too, but it stops at the first syntax error. It also gives every document the same
/// allowance for aliases, so a file of many small documents could fill the memory.
fn yaml_documents(text: &str) -> Vec<&str> {
    let (mut chunks, mut start, mut end, mut has_directive) = (Vec::new(), 0, 0, false);
    for line in text.split_inclusive('\n') {
        let is_marker =
            line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        let is_directive = line.starts_with('%');
        // A directive belongs to the document whose marker follows it.
        if (is_marker || is_directive) && !has_directive {
            chunks.push(&text[std::mem::replace(&mut start, end)..end]);
        }
        has_directive = is_directive || (has_directive && !is_marker);
        end += line.len();
    }
    chunks.push(&text[start..]);
    chunks
}
