//! Label selectors in kubectl's syntax.

use std::str::FromStr;

use cadastre_core::{Labels, Requirement, Selector};
use serde_json::{Map, Value, json};

#[derive(Clone, Debug, PartialEq, Eq)]
struct Expression {
    key: String,
    operator: &'static str,
    values: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelQuery {
    expressions: Vec<Expression>,
    selector: Selector,
}

impl LabelQuery {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.selector.matches(labels)
    }

    pub fn to_label_selector(&self) -> Value {
        let (mut labels, mut expressions) = (Map::new(), Vec::new());
        for expression in &self.expressions {
            match (expression.operator, &expression.values[..]) {
                ("In", [value]) if !labels.contains_key(&expression.key) => {
                    labels.insert(expression.key.clone(), json!(value));
                }
                _ => expressions.push(expression),
            }
        }
        let mut selector = with_expressions([("matchExpressions", expressions)]);
        if !labels.is_empty() {
            selector["matchLabels"] = labels.into();
        }
        selector
    }

    pub fn to_node_selector_term(&self) -> Value {
        let (fields, labels) = self.expressions.iter().partition(|expression| expression.key == "metadata.name");
        with_expressions([("matchExpressions", labels), ("matchFields", fields)])
    }
}

fn with_expressions<const N: usize>(lists: [(&str, Vec<&Expression>); N]) -> Value {
    let write = |Expression { key, operator, values }: &Expression| match values[..] {
        [] => json!({"key": key, "operator": operator}),
        _ => json!({"key": key, "operator": operator, "values": values}),
    };
    let filled = lists.into_iter().filter(|(_, expressions)| !expressions.is_empty());
    Value::Object(
        filled.map(|(field, expressions)| (field.into(), expressions.into_iter().map(write).collect())).collect(),
    )
}

/// The labels of an object in JSON.
pub fn labels_of(object: &Value) -> Labels {
    let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
    labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect()
}

fn expression(text: &str) -> Option<Expression> {
    let text = text.trim();
    let comparisons = [("!=", "NotIn"), ("==", "In"), ("=", "In"), (">", "Gt"), ("<", "Lt")];
    let compared = comparisons.into_iter().find_map(|(sign, operator)| Some((text.split_once(sign)?, operator)));
    let (key, operator, values) = if let Some((head, set)) = text.split_once('(') {
        let (key, operator) = match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, "In"),
            [key, "notin"] => (key, "NotIn"),
            _ => return None,
        };
        (key, operator, set.strip_suffix(')')?.split(',').collect())
    } else if let Some(((key, value), operator)) = compared {
        (key, operator, vec![value])
    } else {
        text.strip_prefix('!').map_or((text, "Exists", Vec::new()), |key| (key, "DoesNotExist", Vec::new()))
    };
    let is_plain = |word: &str, others: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
    let values: Vec<String> = values.into_iter().map(|value: &str| value.trim().into()).collect();
    let key = key.trim();
    (!key.is_empty() && is_plain(key, "-_./") && values.iter().all(|value| is_plain(value, "-_.")))
        .then(|| Expression { key: key.into(), operator, values })
}

impl FromStr for LabelQuery {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut is_in_set = false;
        let parts = text.split(|c| {
            is_in_set = (is_in_set || c == '(') && c != ')';
            c == ',' && !is_in_set
        });
        let read = |part: &str| {
            expression(part).ok_or_else(|| {
                format!("{part:?} is not a label requirement; write KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY or !KEY")
            })
        };
        let expressions: Vec<_> = parts.filter(|_| !text.trim().is_empty()).map(read).collect::<Result<_, _>>()?;
        let requirements = expressions.iter().map(|e| Requirement::new(&e.key, e.operator, &e.values));
        Ok(Self { selector: Selector::new(requirements.collect::<Result<_, _>>()?), expressions })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_mean_to_kubectl() {
        let labels = Labels::from([("app".into(), "web".into()), ("rack".into(), "7".into())]);
        for (text, expected) in [
            ("", true),
            ("app=web,rack", true),
            ("app == web, !tier", true),
            ("app in (db, web),rack>6", true),
            ("tier!=x", true),
            ("app notin (web)", false),
            ("app=", false),
            ("app=web,app=db", false),
        ] {
            assert_eq!(text.parse::<LabelQuery>().unwrap().matches(&labels), expected, "{text}");
        }
        for bad in ["app in (a", "=x", "a,,b", "a b", "a=b=c", "rack>x"] {
            assert!(bad.parse::<LabelQuery>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_repeated_key_keeps_both_requirements_in_a_manifest() {
        let selector = "a=1,a=2".parse::<LabelQuery>().unwrap().to_label_selector();
        let second = json!([{"key": "a", "operator": "In", "values": ["2"]}]);
        assert_eq!(selector, json!({"matchLabels": {"a": "1"}, "matchExpressions": second}));
    }
}
