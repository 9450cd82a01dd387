//! Lists of label selectors of which one must match. A pool of ours has a single selector in their place.

use cadastre_core::{Operator, Requirement, Selector};
use serde_json::{Map, Value, json};

use crate::files::{Cursor, Problems};

/// The API server puts this label on every namespace.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

pub fn read(at: &Cursor, problems: &mut Problems) -> Selector {
    let mut requirements = Vec::new();
    for (key, value) in at.get("matchLabels").fields() {
        requirements.extend(value.checked(problems, Requirement::new(key, "In", &[value.text().into()])));
    }
    for item in at.get("matchExpressions").items().filter(|item| !item.value.is_null()) {
        let values: Vec<_> = item.get("values").items().filter_map(|it| it.value.as_str().map(Into::into)).collect();
        let requirement = Requirement::new(item.get("key").text(), item.get("operator").text(), &values);
        requirements.extend(item.checked(problems, requirement));
    }
    Selector::new(requirements)
}

/// As a label selector spells it.
pub const fn word(operator: Operator) -> &'static str {
    match operator {
        Operator::In => "In",
        Operator::NotIn => "NotIn",
        Operator::Exists => "Exists",
        Operator::DoesNotExist => "DoesNotExist",
        Operator::Gt => "Gt",
        Operator::Lt => "Lt",
    }
}

/// Null if it matches everything.
pub fn to_json(selector: &Selector) -> Value {
    let (mut labels, mut expressions) = (Map::new(), Vec::new());
    for (key, operator, values) in selector.requirements().iter().map(Requirement::parts) {
        match (operator, values) {
            (Operator::In, [value]) if !labels.contains_key(key) => drop(labels.insert(key.into(), json!(value))),
            (_, []) => expressions.push(json!({"key": key, "operator": word(operator)})),
            _ => expressions.push(json!({"key": key, "operator": word(operator), "values": values})),
        }
    }
    let mut written = Value::Null;
    if !labels.is_empty() {
        written["matchLabels"] = labels.into();
    }
    if !expressions.is_empty() {
        written["matchExpressions"] = expressions.into();
    }
    written
}

/// Whether `wide` is known to match all that `narrow` does.
fn includes(wide: &Selector, narrow: &Selector) -> bool {
    let follows = |wanted: &Requirement, given: &Requirement| match (wanted.parts(), given.parts()) {
        ((key, ..), (other, ..)) if key != other => false,
        ((_, Operator::In, allowed), (_, Operator::In, values)) => values.iter().all(|it| allowed.contains(it)),
        ((_, Operator::NotIn, barred), (_, Operator::In, values)) => !values.iter().any(|it| barred.contains(it)),
        ((_, Operator::Exists, _), (_, Operator::In, _)) => true,
        _ => wanted == given,
    };
    wide.requirements().iter().all(|wanted| narrow.requirements().iter().any(|given| follows(wanted, given)))
}

/// The selector that matches exactly what either does, if there is one that we can find.
fn either(first: &Selector, second: &Selector) -> Option<Selector> {
    if let Some((wide, _)) = [(first, second), (second, first)].into_iter().find(|(a, b)| includes(a, b)) {
        return Some(wide.clone());
    }
    let (mut common, only_first): (Vec<_>, Vec<_>) =
        first.requirements().iter().cloned().partition(|it| second.requirements().contains(it));
    let only_second: Vec<_> = second.requirements().iter().filter(|it| !common.contains(it)).collect();
    let ([this], [that]) = (&only_first[..], &only_second[..]) else { return None };
    let ((key, Operator::In, values), (other, Operator::In, more)) = (this.parts(), that.parts()) else { return None };
    common.push(Requirement::new(key, "In", &[values, more].concat()).ok().filter(|_| key == other)?);
    Some(Selector::new(common))
}

/// The same alternatives, in as few selectors as we can find. There is always at least one.
pub fn merged(alternatives: &[Selector]) -> Vec<Selector> {
    let mut merged: Vec<Selector> = Vec::new();
    for mut next in alternatives.iter().cloned() {
        while let Some((place, both)) = merged.iter().enumerate().find_map(|(at, it)| Some((at, either(it, &next)?))) {
            merged.remove(place);
            next = both;
        }
        merged.push(next);
    }
    if merged.is_empty() { vec![Selector::default()] } else { merged }
}

/// Whether the alternatives are known to match all that `ours` does.
pub fn cover(alternatives: &[Selector], ours: &Selector) -> bool {
    merged(alternatives).iter().any(|theirs| includes(theirs, ours))
}
