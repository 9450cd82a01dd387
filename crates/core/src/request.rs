//! What an object asks for, in terms that are the same for every use.

use crate::{Labels, Owner, Placement, Policy, PoolKind, Terms, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub kind: PoolKind,
    pub owner: Owner,
    pub labels: Labels,
    pub namespace_labels: Labels,
    /// Only the pools of this class match.
    pub class: Option<String>,
    /// Only these pools, if any are named.
    pub pools: Vec<String>,
    pub policy: Option<Policy>,
    /// Whose allowance of pending claims it counts against. `None` is not limited.
    pub requester: Option<Text>,
    /// The stored object that the answer can land on. `None` for a create.
    pub uid: Option<Text>,
    pub placement: Placement,
    /// `None` if it wants its addresses to itself.
    pub sharing: Option<Terms>,
}

impl Request {
    pub fn new(kind: PoolKind, owner: &Owner) -> Self {
        Self {
            kind,
            owner: owner.in_use(kind),
            class: None,
            sharing: None,
            labels: Labels::new(),
            namespace_labels: Labels::new(),
            pools: Vec::new(),
            policy: None,
            requester: None,
            uid: None,
            placement: Placement::default(),
        }
    }
}
