//! A stored Node, Service or pod, reduced to what allocation needs.

use crate::{Address, Labels, Owner, Policy, RangeSet, UnixTime, Workload};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Live {
    pub owner: Owner,
    pub uid: String,
    /// What it owns. A terminating object still owns its addresses; a finished pod does not.
    pub addresses: Vec<Address>,
    /// The claim tokens on it, comma-separated. Each shows that one request is over.
    pub tokens: String,
    /// The release policy that its annotation asks for.
    pub policy: Option<Policy>,
    /// When it is due to be gone, if it is terminating.
    pub deleted: Option<UnixTime>,
    pub detail: LiveDetail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LiveDetail {
    Node(NodeFacts),
    /// Its labels, packed like a pod's.
    Service(String),
    Pod(PodFacts),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    pub labels: Labels,
    pub internal_ips: Vec<Address>,
    /// Internal and external.
    pub own_ips: Vec<Address>,
    /// Its `Ready` condition is there and is not true.
    pub not_ready: bool,
    pub cordoned: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodFacts {
    /// `KEY=VALUE`, comma-separated: a map for each pod would be most of the index's memory.
    pub labels: String,
    /// The pools that its annotation names.
    pub pools: Vec<String>,
    /// Every range that its request names. Empty if any address will do.
    pub requested: RangeSet,
    pub node: Option<String>,
    pub workload: Option<Workload>,
    pub group: Option<String>,
    pub finished: bool,
    /// What the kubelet and Multus report that it really has.
    pub real_ips: Vec<Address>,
    pub reports_secondary_networks: bool,
}

fn unpack(labels: &str) -> Labels {
    let pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

impl Live {
    pub fn holds(&self, address: Address) -> bool {
        self.addresses.contains(&address)
    }

    /// Whether it is a pod that runs on addresses which are not from us. Its status may show only some.
    pub fn is_foreign_pod(&self) -> bool {
        self.addresses.is_empty() && self.pod().is_some_and(|pod| pod.node.is_some() && !pod.finished)
    }

    pub fn labels(&self) -> Labels {
        match &self.detail {
            LiveDetail::Node(node) => node.labels.clone(),
            LiveDetail::Service(labels) => unpack(labels),
            LiveDetail::Pod(pod) => unpack(&pod.labels),
        }
    }

    pub fn carries(&self, token: &str) -> bool {
        self.tokens.split(',').any(|carried| carried == token)
    }

    pub fn node(&self) -> Option<&NodeFacts> {
        match &self.detail {
            LiveDetail::Node(facts) => Some(facts),
            _ => None,
        }
    }

    pub fn pod(&self) -> Option<&PodFacts> {
        match &self.detail {
            LiveDetail::Pod(facts) => Some(facts),
            _ => None,
        }
    }

    /// Whether a request that is tied to this very object could still give it an address.
    pub fn can_still_gain(&self) -> bool {
        match &self.detail {
            LiveDetail::Node(_) => self.addresses.is_empty(),
            LiveDetail::Service(_) => true,
            LiveDetail::Pod(pod) => pod.node.is_none(),
        }
    }
}
