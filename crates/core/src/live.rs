//! A stored owner, reduced to what allocation needs. Its reader bounds the size of every field.

use std::collections::BTreeMap;

use crate::{
    Address, BalancerFacts, Labels, Owner, Placement, Policy, PoolKind, Ports, Range, Shared, Terms, Text, UnixTime,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Live {
    pub owner: Owner,
    pub uid: Text,
    /// What it has, from us or from anyone else. A terminating object still owns its addresses; a finished pod does not.
    pub addresses: Box<[Address]>,
    /// What the kubelet and Multus report that a pod really has.
    pub real_ips: Box<[Address]>,
    /// A request that is tied to this very object could still give it an address.
    pub can_gain: bool,
    /// The claim tokens on it, comma-separated. Each shows that one request is over.
    pub tokens: Text,
    /// The release policy that its annotation asks for.
    pub policy: Option<Policy>,
    pub created: UnixTime,
    /// When it is due to be gone, if it is terminating.
    pub deleted: Option<UnixTime>,
    /// `KEY=VALUE`, comma-separated, since a map for each object would be most of the index's memory. `None` if
    /// they are too many to keep.
    pub packed_labels: Option<Text>,
    pub placement: Placement,
    pub detail: LiveDetail,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LiveDetail {
    None,
    Node(Box<NodeFacts>),
    /// Most pods have the same facts.
    Pod(Shared<PodFacts>),
    Balancer(Box<BalancerFacts>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    pub labels: BTreeMap<Text, Text>,
    pub internal_ips: Vec<Address>,
    /// Internal and external.
    pub own_ips: Vec<Address>,
    /// Its `Ready` condition is there and is not true.
    pub not_ready: bool,
    pub cordoned: bool,
    /// It has our taint for a missing block.
    pub tainted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodFacts {
    /// The pools that its annotation names. Empty if any pool may do.
    pub pools: Box<[String]>,
    /// Every range that its request names. Empty if any address may do.
    pub requested: Box<[Range]>,
    pub finished: bool,
    pub reports_secondary_networks: bool,
    /// The UID of the virtual machine's instance that it runs. Two pods of one instance may share their addresses.
    pub instance: Option<Text>,
    pub asks: Asks,
    /// Those of its addresses that someone else gave it.
    pub found: Box<[(Address, Evidence)]>,
}

/// Whom a pod asks for a floating IP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Asks {
    #[default]
    Us,
    AnotherIpam,
    NoOne,
}

/// How we know of an address that we did not give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Evidence {
    /// The kubelet reports it.
    Status,
    /// An annotation of a CNI names it. Whoever may edit the pod can write one, so this is only hearsay.
    Annotation,
}

impl Live {
    pub fn new(owner: Owner, uid: &str, addresses: Vec<Address>) -> Self {
        Self {
            owner,
            uid: uid.into(),
            can_gain: addresses.is_empty(),
            addresses: addresses.into(),
            real_ips: Box::default(),
            tokens: Text::default(),
            policy: None,
            created: 0,
            deleted: None,
            packed_labels: Some("".into()),
            placement: Placement::default(),
            detail: LiveDetail::None,
        }
    }

    /// The use of its addresses.
    pub fn kind(&self) -> PoolKind {
        self.owner.its_use()
    }

    pub fn holds(&self, address: Address) -> bool {
        self.addresses.contains(&address)
    }

    /// `None` unless it has the address from someone else.
    pub fn evidence(&self, address: Address) -> Option<Evidence> {
        self.pod()?.found.iter().find(|(found, _)| *found == address).map(|(_, evidence)| *evidence)
    }

    /// Its addresses, without those that it has from someone else.
    pub fn given(&self) -> impl Iterator<Item = Address> {
        self.addresses.iter().copied().filter(|address| self.evidence(*address).is_none())
    }

    pub fn was_given(&self, address: Address) -> bool {
        self.holds(address) && self.evidence(address).is_none()
    }

    /// Whether it wants nothing from any pool, whatever addresses it has.
    pub fn asks_no_one(&self) -> bool {
        self.pod().is_some_and(|pod| pod.asks == Asks::NoOne)
    }

    /// Whether it runs on addresses that are not from us. Its status may show only some of them.
    pub fn is_foreign(&self) -> bool {
        self.given().next().is_none() && self.placement.host.is_some() && self.pod().is_none_or(|pod| !pod.finished)
    }

    /// Whether its status shows it running on the address, whoever gave it that.
    pub fn reports(&self, address: Address) -> bool {
        self.pod().is_some_and(|pod| !pod.finished && self.real_ips.contains(&address))
    }

    /// Whether it is known to ask for other pools than this one.
    pub fn names_other_pools(&self, pool: &String) -> bool {
        self.pod().is_some_and(|pod| !pod.pools.is_empty() && !pod.pools.contains(pool))
    }

    pub fn labels(&self) -> Option<Labels> {
        if let Some(node) = self.node() {
            return Some(node.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect());
        }
        let pairs = self.packed_labels.as_ref()?.split(',').filter_map(|pair| pair.split_once('='));
        Some(pairs.map(|(key, value)| (key.into(), value.into())).collect())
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

    pub fn balancer(&self) -> Option<&BalancerFacts> {
        match &self.detail {
            LiveDetail::Balancer(facts) => Some(facts),
            _ => None,
        }
    }

    pub fn class(&self) -> Option<&str> {
        self.balancer()?.class.as_deref()
    }

    /// The ports that it takes on each of its addresses.
    pub fn ports(&self) -> Ports {
        match &self.detail {
            LiveDetail::Balancer(facts) => facts.ports.clone(),
            // Only one of a machine's two pods is on the network at a time.
            LiveDetail::Pod(facts) if facts.instance.is_some() => Ports::default(),
            LiveDetail::None | LiveDetail::Node(_) | LiveDetail::Pod(_) => Ports::all(),
        }
    }

    pub fn sharing_key(&self) -> Option<&str> {
        match &self.detail {
            LiveDetail::Balancer(facts) => facts.sharing_key.as_deref(),
            LiveDetail::Pod(facts) => facts.instance.as_deref(),
            LiveDetail::None | LiveDetail::Node(_) => None,
        }
    }

    pub fn shares_under(&self, key: &str, namespace: Option<&str>) -> bool {
        self.sharing_key() == Some(key) && self.owner.namespace() == namespace
    }

    pub fn terms(&self) -> Option<Terms> {
        self.sharing_key().map(|key| Terms { key: key.into(), ports: self.ports() })
    }
}
