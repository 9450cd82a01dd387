//! A template, such as `{range .items[*]}{.metadata.name}{"\n"}{end}`.

use serde_json::Value;

use super::{
    path::Path,
    scan::{find, is_quoted, unquote},
};
use crate::output::line::{disarmed, disarmed_json};

/// Ranges are parsed and expanded by recursion.
const DEEPEST: usize = 32;

#[derive(Debug)]
enum Step {
    Text(String),
    Print(Path),
    Range(Path, Script),
}

#[derive(Debug)]
pub struct Script(Vec<Step>);

impl Script {
    pub fn parse(mut template: &str) -> Result<Self, String> {
        if template.is_empty() {
            return Err("the template is empty; write one such as jsonpath='{.items[*].metadata.name}'".into());
        }
        Self::parse_until_end(&mut template, 0)
    }

    /// As in kubectl, the end of the template also ends each range.
    fn parse_until_end(rest: &mut &str, depth: usize) -> Result<Self, String> {
        if depth > DEEPEST {
            return Err(format!("it nests more than {DEEPEST} ranges"));
        }
        let mut steps = Vec::new();
        while let Some((text, opened)) = rest.split_once('{') {
            steps.push(Step::Text(text.into()));
            let end =
                find(opened, &['}']).ok_or_else(|| format!("a brace, bracket or quote is not closed in {{{opened}"))?;
            let action = opened[..end].trim();
            *rest = &opened[end + 1..];
            steps.push(match action.strip_prefix("range") {
                Some(path) => Step::Range(Path::parse(path.trim())?, Self::parse_until_end(rest, depth + 1)?),
                None if action == "end" && depth == 0 => return Err("it has an {end} with no {range}".into()),
                None if action == "end" => return Ok(Self(steps)),
                None if is_quoted(action) => Step::Text(unquote(action)?),
                None => Step::Print(Path::parse(action)?),
            });
        }
        steps.push(Step::Text(std::mem::take(rest).into()));
        Ok(Self(steps))
    }

    /// Only the template's own text can have a line break or a control character.
    pub fn expand(&self, object: &Value) -> String {
        let printed = |value: &Value| value.as_str().map_or_else(|| disarmed_json(value.to_string()), disarmed);
        let expand = |step: &Step| match step {
            Step::Text(text) => text.clone(),
            Step::Print(path) => path.select(object).into_iter().map(printed).collect::<Vec<_>>().join(" "),
            Step::Range(path, body) => path.select(object).into_iter().map(|item| body.expand(item)).collect(),
        };
        self.0.iter().map(expand).collect()
    }
}
