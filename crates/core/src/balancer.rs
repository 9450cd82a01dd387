//! What a pool and a Service say about load-balancer addresses.

use std::fmt;

use crate::{Address, Family, Ports, Selector};

/// How an address reaches the load balancer that carries its traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Balancer {
    /// We write the Service's status ourselves.
    #[default]
    Status,
    MetalLb,
    KubeVip,
    Cilium,
    Calico,
}

impl Balancer {
    pub const ALL: [Self; 5] = [Self::Status, Self::MetalLb, Self::KubeVip, Self::Cilium, Self::Calico];
}

/// As a pool's `delivery` spells it.
impl fmt::Display for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Status => "Status",
            Self::MetalLb => "MetalLB",
            Self::KubeVip => "KubeVIP",
            Self::Cilium => "Cilium",
            Self::Calico => "Calico",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BalancerRules {
    pub namespaces: Selector,
    pub services: Selector,
    pub class: Option<String>,
    pub delivery: Balancer,
    /// It serves only the Services that name it, or that ask for one of its addresses.
    pub on_request: bool,
}

/// How a Service is reached from outside the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct BalancerFacts {
    /// The Service's resourceVersion.
    pub version: String,
    /// The families of its ClusterIPs, or none if its type is not `LoadBalancer`.
    pub families: Vec<Family>,
    pub class: Option<String>,
    /// Its annotation names pools, which need not exist.
    pub names_pools: bool,
    pub asks_by_number: bool,
    /// It has more addresses than are kept here.
    pub lists_too_many: bool,
    /// What we gave it.
    pub assigned: Vec<Address>,
    /// What it has moved away from, and its status may still show.
    pub previous: Vec<Address>,
    pub ingress: Vec<Address>,
    /// Its status names a load balancer by a host name.
    pub has_hostname: bool,
    pub external_ips: Vec<Address>,
    pub ports: Ports,
    pub sharing_key: Option<String>,
    /// A hash of its selector, if its external traffic policy is `Local`.
    pub local_backends: Option<u64>,
    /// The deliveries for which it carries all that they need to serve `assigned`.
    pub is_marked_for: Vec<Balancer>,
}
