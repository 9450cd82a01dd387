//! What an object asks for, in terms that are the same for every kind.

use crate::{Address, Family, Labels, Live, NodeSelector, Owner, Policy, RangeSet, Workload};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub owner: Owner,
    pub labels: Labels,
    pub namespace_labels: Labels,
    /// Only these pools, if any are named.
    pub pools: Vec<String>,
    pub policy: Option<Policy>,
    /// Whose allowance of pending claims it counts against. `None` is not limited.
    pub requester: Option<String>,
    /// The stored object that the answer can land on. `None` for a create.
    pub uid: Option<String>,
    pub demand: Demand,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Demand {
    Node(NodeDemand),
    Service(ServiceDemand),
    Pod(PodDemand),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeDemand {
    /// Blocks that the Node comes with.
    pub brought: Vec<Address>,
    pub own_ips: Vec<Address>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FamilyPolicy {
    #[default]
    SingleStack,
    PreferDualStack,
    RequireDualStack,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceDemand {
    pub family_policy: FamilyPolicy,
    /// `ipFamilies`, as far as they are given.
    pub families: Vec<Family>,
    /// `clusterIPs`, as far as they are given.
    pub numbers: Vec<Address>,
    /// What the stored Service has already, on an update.
    pub kept: Vec<Address>,
    /// What it had before a backup and restore.
    pub last: Vec<Address>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodDemand {
    /// One address from each. With none, one address for each family that has a pool.
    pub lists: Vec<RangeSet>,
    pub host: Option<Host>,
    pub workload: Option<Workload>,
    pub group: Option<String>,
    /// The pod's own node selector and required affinity. A node must match each.
    pub constraints: Vec<NodeSelector>,
}

impl PodDemand {
    /// Whether the scheduler could choose this node, as far as labels and readiness tell.
    pub fn could_run_on(&self, node: &Live) -> bool {
        node.node().is_some_and(|facts| {
            let matches = |selector: &NodeSelector| selector.specificity(node.owner.name(), &facts.labels).is_some();
            !facts.not_ready && !facts.cordoned && self.constraints.iter().all(matches)
        })
    }
}

/// The node that a pod will run on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub internal_ips: Vec<Address>,
}

impl Request {
    pub fn new(owner: Owner, demand: Demand) -> Self {
        Self {
            owner,
            labels: Labels::new(),
            namespace_labels: Labels::new(),
            pools: Vec::new(),
            policy: None,
            requester: None,
            uid: None,
            demand,
        }
    }

    pub fn pod(&self) -> Option<&PodDemand> {
        match &self.demand {
            Demand::Pod(demand) => Some(demand),
            _ => None,
        }
    }
}
