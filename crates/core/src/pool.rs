//! A pool as its author wrote it. What it can really give is in the [`crate::Layout`].

use std::{borrow::Borrow, collections::BTreeMap, fmt, time::Duration};

use crate::{
    Address, BalancerRules, Family, Growth, Kind, Labels, Limits, NodeSelector, Owner, Policy, Range, RangeSet,
    Selector, UnixTime,
};

/// A use of addresses, named after the pools that serve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PoolKind {
    Node,
    Service,
    Pod,
    LoadBalancer,
}

impl PoolKind {
    pub const ALL: [Self; 4] = [Self::Node, Self::Service, Self::Pod, Self::LoadBalancer];

    pub const fn owner_kind(self) -> Kind {
        match self {
            Self::Node => Kind::Node,
            Self::Service | Self::LoadBalancer => Kind::Service,
            Self::Pod => Kind::Pod,
        }
    }

    pub const fn crd_kind(self) -> &'static str {
        match self {
            Self::Node => "NodeCIDRPool",
            Self::Service => "ServiceIPPool",
            Self::Pod => "PodIPPool",
            Self::LoadBalancer => "LoadBalancerIPPool",
        }
    }

    /// Whether an owner that no pool selects still gets an address.
    pub const fn has_default_range(self) -> bool {
        match self {
            Self::Service => true,
            Self::Node | Self::Pod | Self::LoadBalancer => false,
        }
    }

    /// Pools of blocks may overlap any other pool, and give way to those of single addresses.
    pub const fn takes_blocks(self) -> bool {
        match self {
            Self::Node => true,
            Self::Service | Self::Pod | Self::LoadBalancer => false,
        }
    }

    /// Whether an owner's address enters the ledger only if a pool of this use has it. That is so where a tenant can
    /// write any address on its object, and could otherwise tie up what belongs to the other uses.
    pub const fn is_confined_to_pools(self) -> bool {
        match self {
            Self::LoadBalancer => true,
            Self::Node | Self::Service | Self::Pod => false,
        }
    }
}

/// As the plugin and the metrics name it.
impl fmt::Display for PoolKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Node => "node",
            Self::Service => "service",
            Self::Pod => "pod",
            Self::LoadBalancer => "lb",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId {
    pub kind: PoolKind,
    pub name: String,
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.crd_kind(), self.name)
    }
}

/// Decides which of two pools gives way, when an overlap was admitted during an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seniority {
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
    pub seniority: Seniority,
    /// Those that its author wrote, and those that it has drawn from NetBox.
    pub ranges: RangeSet,
    /// The drawn ones among them, each by itself.
    pub drawn: Vec<Range>,
    pub exclude: RangeSet,
    /// Where it gets more ranges, best first.
    pub growth: Vec<Growth>,
    /// What someone else has recorded in NetBox. Unlike an exclusion, it stays with an owner that has a claim on it.
    pub recorded_elsewhere: RangeSet,
    pub disabled: bool,
    /// Deleted, and waiting for its last holder.
    pub draining: bool,
    pub hold_for: Option<Duration>,
    pub policy: Policy,
    pub lock_policy: bool,
    pub limits: Limits,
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
    LoadBalancer(BalancerRules),
}

impl From<PoolKind> for Rules {
    fn from(kind: PoolKind) -> Self {
        match kind {
            PoolKind::Node => Self::Node(NodeRules::default()),
            PoolKind::Service => Self::Service(ServiceRules::default()),
            PoolKind::Pod => Self::Pod(PodRules::default()),
            PoolKind::LoadBalancer => Self::LoadBalancer(BalancerRules::default()),
        }
    }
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
    /// The network of Multus or Galaxy, or the Subnet of Kube-OVN, that carries the address.
    pub network: Option<String>,
    pub shared_groups: bool,
}

impl PodRules {
    pub fn reaches(&self, internal_ips: &[Address]) -> bool {
        self.node_subnets.is_empty() || internal_ips.iter().any(|ip| self.node_subnets.contains(*ip))
    }

    /// The `network` as Kube-OVN and Galaxy take it. Version 0.1.0 let any text stand there for them, so what is not a
    /// plain name counts as absent.
    pub fn main_network(&self) -> Option<&str> {
        self.network.as_deref().filter(|network| is_plain_name(network))
    }
}

fn is_plain_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// A NetworkAttachmentDefinition, in Multus's short form `NAMESPACE/NAME@INTERFACE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkReference<'a> {
    /// `None` means the pod's own.
    pub namespace: Option<&'a str>,
    pub name: &'a str,
    pub interface: Option<&'a str>,
}

impl<'a> NetworkReference<'a> {
    pub fn read(text: &'a str) -> Self {
        let (path, interface) = text.split_once('@').unwrap_or((text, ""));
        let (namespace, name) = path.split_once('/').unwrap_or(("", path));
        let present = |part: &'a str| Some(part.trim()).filter(|part| !part.is_empty());
        Self { namespace: present(namespace), name: name.trim(), interface: present(interface) }
    }

    pub fn is_well_formed(&self) -> bool {
        is_plain_name(self.name)
            && self.namespace.is_none_or(is_plain_name)
            && self.interface.is_none_or(|interface| !interface.contains(['@', '/', ' ']))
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

/// As a pool's spec has it.
impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Native => "Native",
            Self::Calico => "Calico",
            Self::KubeOvn => "KubeOVN",
            Self::Multus => "Multus",
            Self::Galaxy => "Galaxy",
        })
    }
}

impl Pool {
    /// An open pool with default settings.
    pub fn new(name: &str, ranges: RangeSet, rules: Rules) -> Self {
        let kind = match rules {
            Rules::Node(_) => PoolKind::Node,
            Rules::Service(_) => PoolKind::Service,
            Rules::Pod(_) => PoolKind::Pod,
            Rules::LoadBalancer(_) => PoolKind::LoadBalancer,
        };
        Self {
            id: PoolId { kind, name: name.into() },
            created: 0,
            seniority: Seniority::Settled,
            ranges,
            exclude: RangeSet::default(),
            drawn: Vec::new(),
            growth: Vec::new(),
            recorded_elsewhere: RangeSet::default(),
            disabled: false,
            draining: false,
            hold_for: None,
            policy: Policy::OnDelete,
            lock_policy: false,
            limits: Limits::default(),
            priority: 0,
            rules,
            fault: None,
        }
    }

    /// Whether it has ranges of this family, or is to draw some.
    pub fn has_family(&self, family: Family) -> bool {
        self.ranges.has_family(family) || self.growth.iter().any(|growth| growth.family() == family)
    }

    pub fn families(&self) -> impl Iterator<Item = Family> + '_ {
        Family::BOTH.into_iter().filter(|family| self.has_family(*family))
    }

    /// Says so, worded to follow its name, if it has yet to draw its first range of this family.
    pub fn awaited_range(&self, family: Family) -> Option<String> {
        let growth = self.growth.iter().find(|growth| growth.family() == family && !self.ranges.has_family(family))?;
        Some(format!("is waiting for its first {family} range from the NetBox prefix {}", growth.parent))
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

    /// How long a freed address waits for its owner. A pool that is being deleted holds nothing.
    pub fn hold(&self) -> Option<Duration> {
        self.hold_for.filter(|_| !self.draining)
    }

    /// Why the pool's selectors do not match an owner with these labels, if they do not.
    pub fn mismatch(&self, owner: &Owner, labels: &Labels, namespace_labels: &Labels) -> Option<String> {
        self.namespace_mismatch(owner, namespace_labels).or_else(|| self.object_mismatch(owner, labels))
    }

    /// `None` if its owners have no namespace.
    pub fn namespace_selector(&self) -> Option<&Selector> {
        match &self.rules {
            Rules::Service(ServiceRules { namespaces, .. })
            | Rules::Pod(PodRules { namespaces, .. })
            | Rules::LoadBalancer(BalancerRules { namespaces, .. }) => Some(namespaces),
            Rules::Node(_) => None,
        }
    }

    pub fn namespace_mismatch(&self, owner: &Owner, labels: &Labels) -> Option<String> {
        let namespaces = self.namespace_selector()?;
        let name = owner.namespace().unwrap_or_default();
        (!namespaces.matches(labels))
            .then(|| format!("its namespaceSelector ({namespaces}) does not match namespace {name}"))
    }

    pub fn object_mismatch<T: Borrow<str> + Ord>(&self, owner: &Owner, labels: &BTreeMap<T, T>) -> Option<String> {
        let (field, selector) = match &self.rules {
            Rules::Node(rules) => {
                let selector = rules.selector.as_ref()?;
                let unmatched = selector.specificity(owner.name(), labels).is_none();
                return unmatched.then(|| format!("its nodeSelector ({selector}) does not match {owner}"));
            }
            Rules::Service(ServiceRules { services, .. }) | Rules::LoadBalancer(BalancerRules { services, .. }) => {
                ("serviceSelector", services)
            }
            Rules::Pod(rules) => ("podSelector", &rules.pods),
        };
        (!selector.matches(labels)).then(|| format!("its {field} ({selector}) does not match {owner}"))
    }

    /// Why the pool is not for an owner of this class, if it is not.
    pub fn class_mismatch(&self, owner: &Owner, class: Option<&str>) -> Option<String> {
        let wanted = self.balancer_rules()?.class.as_deref();
        let worded = |class: Option<&str>| {
            class.map_or("no loadBalancerClass".into(), |class| format!("the loadBalancerClass {class}"))
        };
        (wanted != class)
            .then(|| format!("it is for Services with {}, and {owner} has {}", worded(wanted), worded(class)))
    }

    /// What it lists and must never give: its exclusions, and its gateway.
    pub fn fenced_off(&self) -> RangeSet {
        self.exclude.iter().chain(self.pod_rules().and_then(|rules| rules.gateway).map(Range::from)).collect()
    }

    /// Whether a group's addresses may pass from one namespace to another.
    pub fn shares_groups(&self) -> bool {
        self.pod_rules().is_some_and(|rules| rules.shared_groups)
    }

    /// The network that its addresses are on, if Multus delivers them.
    pub fn multus_network(&self) -> NetworkReference<'_> {
        NetworkReference::read(self.pod_rules().and_then(|rules| rules.network.as_deref()).unwrap_or(&self.id.name))
    }

    pub fn node_rules(&self) -> Option<&NodeRules> {
        match &self.rules {
            Rules::Node(rules) => Some(rules),
            _ => None,
        }
    }

    pub fn pod_rules(&self) -> Option<&PodRules> {
        match &self.rules {
            Rules::Pod(rules) => Some(rules),
            _ => None,
        }
    }

    pub fn balancer_rules(&self) -> Option<&BalancerRules> {
        match &self.rules {
            Rules::LoadBalancer(rules) => Some(rules),
            _ => None,
        }
    }
}
