//! A pool as its author wrote it. What it can really give is in the [`crate::Layout`].

use std::{fmt, time::Duration};

use crate::{Address, Family, Kind, NodeSelector, Policy, Range, RangeSet, Selector, UnixTime};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId {
    pub kind: Kind,
    pub name: String,
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.pool_kind(), self.name)
    }
}

/// Decides which of two pools gives way, when an overlap was admitted during an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Its status was written for the spec that it has now.
    Settled,
    Edited,
    /// Its status reports an overlap, so it has given way before.
    Overlapping,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub id: PoolId,
    pub created: UnixTime,
    pub standing: Standing,
    pub ranges: RangeSet,
    pub exclude: RangeSet,
    pub disabled: bool,
    /// Deleted, and waiting for its last holder.
    pub draining: bool,
    pub hold_for: Option<Duration>,
    pub policy: Policy,
    pub lock_policy: bool,
    pub priority: i32,
    pub rules: Rules,
    /// Why it gives nothing. It still fences off its ranges and matches what it can.
    pub fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rules {
    Node(NodeRules),
    Service(ServiceRules),
    Pod(PodRules),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeRules {
    /// The prefix length for each family, primary family first.
    pub block_sizes: Vec<(Family, u8)>,
    pub selector: Option<NodeSelector>,
    /// The pool's ranges as they were written, where the pool has them merged.
    pub cidrs: Vec<Range>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceRules {
    pub namespaces: Selector,
    pub services: Selector,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodRules {
    /// Absent only in a faulty pool.
    pub subnet: Option<Range>,
    pub gateway: Option<Address>,
    pub vlan: Option<u16>,
    /// Empty means every node.
    pub node_subnets: RangeSet,
    pub namespaces: Selector,
    pub pods: Selector,
    pub delivery: Delivery,
    /// The Multus network that carries the address.
    pub network: Option<String>,
    pub shared_groups: bool,
}

impl PodRules {
    pub fn reaches(&self, internal_ips: &[Address]) -> bool {
        self.node_subnets.is_empty() || internal_ips.iter().any(|ip| self.node_subnets.contains(*ip))
    }
}

/// How a pod's address reaches its network interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delivery {
    #[default]
    Native,
    Calico,
    KubeOvn,
    Multus,
    Galaxy,
}

impl Pool {
    /// An open pool with default settings.
    pub fn new(name: &str, ranges: RangeSet, rules: Rules) -> Self {
        let kind = match rules {
            Rules::Node(_) => Kind::Node,
            Rules::Service(_) => Kind::Service,
            Rules::Pod(_) => Kind::Pod,
        };
        Self {
            id: PoolId { kind, name: name.into() },
            created: 0,
            standing: Standing::Settled,
            ranges,
            exclude: RangeSet::default(),
            disabled: false,
            draining: false,
            hold_for: None,
            policy: Policy::OnDelete,
            lock_policy: false,
            priority: 0,
            rules,
            fault: None,
        }
    }

    /// Why the pool gives nothing new, worded to follow its name.
    pub fn closed_because(&self) -> Option<String> {
        match &self.fault {
            Some(fault) => Some(format!("is not ready: {fault}")),
            None if self.draining => Some("is being deleted".into()),
            None if self.disabled => Some("is disabled".into()),
            None => None,
        }
    }

    /// The policy of an owner that asked for `wanted`.
    pub fn policy_for(&self, wanted: Option<Policy>) -> Policy {
        wanted.filter(|_| !self.lock_policy).unwrap_or(self.policy)
    }

    pub fn pod_rules(&self) -> Option<&PodRules> {
        match &self.rules {
            Rules::Pod(rules) => Some(rules),
            _ => None,
        }
    }
}
