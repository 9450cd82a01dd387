//! What an operator allows each namespace in a range.

use std::{collections::BTreeMap, time::Duration};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub quota: Quota,
    /// A held address is freed after this long, whatever its policy.
    pub max_hold: Option<Duration>,
}

/// How many addresses of one family a namespace may have in use, pending and held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub per_namespace: Option<usize>,
    /// These win over `per_namespace`.
    pub namespaces: BTreeMap<String, usize>,
}

impl Quota {
    pub fn of(&self, namespace: &str) -> Option<usize> {
        self.namespaces.get(namespace).copied().or(self.per_namespace)
    }
}

/// The settings of the default Service range, which has no pool to carry them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DefaultRange {
    pub limits: Limits,
    pub lock_policy: bool,
}
