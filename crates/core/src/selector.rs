//! Label and node selectors, with Kubernetes' meaning.

use std::{borrow::Borrow, collections::BTreeMap, fmt};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    key: String,
    operator: Operator,
    values: Vec<String>,
}

impl Requirement {
    pub fn parts(&self) -> (&str, Operator, &[String]) {
        (&self.key, self.operator, &self.values)
    }

    pub fn new(key: &str, operator: &str, values: &[String]) -> Result<Self, String> {
        let is_one_number = matches!(values, [value] if value.parse::<i64>().is_ok());
        let (parsed, fits, wanted) = match operator {
            "In" => (Operator::In, !values.is_empty(), "at least one value"),
            "NotIn" => (Operator::NotIn, !values.is_empty(), "at least one value"),
            "Exists" => (Operator::Exists, values.is_empty(), "no values"),
            "DoesNotExist" => (Operator::DoesNotExist, values.is_empty(), "no values"),
            "Gt" => (Operator::Gt, is_one_number, "one whole number"),
            "Lt" => (Operator::Lt, is_one_number, "one whole number"),
            _ => {
                return Err(format!(
                    "operator {operator:?} on {key:?} is unknown; use In, NotIn, Exists, DoesNotExist, Gt or Lt"
                ));
            }
        };
        if key.is_empty() {
            return Err("a requirement has an empty key; name a label".into());
        }
        if !fits {
            return Err(format!("operator {operator} on {key:?} takes {wanted}"));
        }
        let mut values = values.to_vec();
        values.sort();
        values.dedup();
        Ok(Self { key: key.into(), operator: parsed, values })
    }

    fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let compared = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => compared().is_some_and(std::cmp::Ordering::is_gt),
            Operator::Lt => compared().is_some_and(std::cmp::Ordering::is_lt),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match self.operator {
            Operator::In => write!(f, "{key} in ({values})"),
            Operator::NotIn => write!(f, "{key} notin ({values})"),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::Gt => write!(f, "{key}>{values}"),
            Operator::Lt => write!(f, "{key}<{values}"),
        }
    }
}

/// Requirements that must all hold. With none, it matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector(Vec<Requirement>);

impl Selector {
    pub fn new(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort();
        requirements.dedup();
        Self(requirements)
    }

    /// Stands in for a selector that cannot be read.
    pub fn nothing() -> Self {
        Self(vec![Requirement { key: String::new(), operator: Operator::In, values: Vec::new() }])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    pub fn matches<T: Borrow<str> + Ord>(&self, labels: &BTreeMap<T, T>) -> bool {
        self.0.iter().all(|requirement| requirement.accepts(labels.get(requirement.key.as_str()).map(T::borrow)))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::list(&self.0))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeTerm {
    pub labels: Selector,
    /// Requirements on `metadata.name`, the one field that Kubernetes allows.
    pub name: Selector,
}

/// Terms of which one must hold. As in Kubernetes, an empty term matches nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeSelector(Vec<NodeTerm>);

impl NodeSelector {
    pub fn new(mut terms: Vec<NodeTerm>) -> Self {
        terms.sort();
        Self(terms)
    }

    /// How many requirements the best matching term has, if any term matches.
    pub fn specificity<T: Borrow<str> + Ord>(&self, name: &str, labels: &BTreeMap<T, T>) -> Option<usize> {
        self.0
            .iter()
            .filter(|term| term.labels.matches(labels) && term.name.0.iter().all(|field| field.accepts(Some(name))))
            .map(|term| term.labels.0.len() + term.name.0.len())
            .filter(|requirements| *requirements > 0)
            .max()
    }

    /// The label values and names that the selector asks for by value. A name has no key.
    pub fn wanted_values(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        let labels = self.0.iter().flat_map(|term| &term.labels.0).map(|label| (Some(label.key.as_str()), label));
        let names = self.0.iter().flat_map(|term| &term.name.0).map(|name| (None, name));
        let by_value = names.chain(labels).filter(|(_, requirement)| requirement.operator == Operator::In);
        by_value.flat_map(|(key, requirement)| requirement.values.iter().map(move |value| (key, value.as_str())))
    }
}

impl fmt::Display for NodeSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms: Vec<String> =
            self.0.iter().map(|term| crate::list(term.labels.0.iter().chain(&term.name.0))).collect();
        f.write_str(&terms.join(" or "))
    }
}
