//! The flags of each kind of pool, and the spec that they make.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cadastre_core::{Address, Family, Policy, Range};
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use serde_json::{Value, json};

use crate::{
    editing::EditFlags,
    manifest::{self, distinct},
    names,
    next_range::Size,
    selector::LabelQuery,
};

#[derive(clap::Args)]
#[command(next_display_order = 40)]
pub struct Common {
    /// The pool's name
    #[arg(value_parser = names::new_pool_name)]
    pub name: String,
    /// Free text, such as whose pool it is
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Ranges that are given to no one
    #[arg(long, value_name = "RANGE", value_delimiter = ',')]
    exclude: Vec<Range>,
    /// How long a freed address waits for an owner of the same name, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = names::duration)]
    hold_for: Option<Duration>,
    /// Give nothing until the pool is enabled
    #[arg(long)]
    disabled: bool,
    #[command(flatten)]
    pub flags: EditFlags,
}

/// Create a pool of podCIDR blocks for Nodes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam create node-pool nodes --cidr 10.244.0.0/16,fd00:244::/48
  kubectl ipam create node-pool edge --cidr 10.250.0.0/20 --block-size 26 --node-selector zone=edge")]
pub struct NodePool {
    /// The ranges that blocks are cut from, of either family or both
    #[arg(long, value_name = "RANGE", value_delimiter = ',', required = true, aliases = ["cidrs", "range", "ranges"])]
    cidr: Vec<Range>,
    /// The prefix length of an IPv4 block, 24 by default; or of an IPv6 one, if the pool has no IPv4
    #[arg(long, value_name = "LENGTH", alias = "ipv4-block-size", value_parser = names::prefix_len)]
    block_size: Option<u8>,
    /// The prefix length of an IPv6 block, 64 by default
    #[arg(long, value_name = "LENGTH", value_parser = names::prefix_len)]
    ipv6_block_size: Option<u8>,
    /// The family that comes first in podCIDRs
    #[arg(long, value_name = "FAMILY", value_parser = ["IPv4", "IPv6"], ignore_case = true)]
    primary_family: Option<String>,
    /// Serve only nodes with these labels; repeat it for alternatives
    #[arg(long, value_name = "SELECTOR")]
    node_selector: Vec<LabelQuery>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(clap::Args)]
#[command(next_display_order = 20)]
struct Tenancy {
    /// Serve only namespaces with these labels
    #[arg(long, value_name = "SELECTOR")]
    namespace_selector: Option<LabelQuery>,
    /// Of the pools that match, the highest goes first
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// What becomes of an address when its owner is gone: `OnDelete`, `Never`, or for pods `WithWorkload`
    #[arg(long, value_name = "POLICY")]
    release_policy: Option<Policy>,
    /// Ignore the release-policy annotation
    #[arg(long)]
    lock_release_policy: bool,
    /// How many addresses of one family each namespace may have
    #[arg(long, value_name = "COUNT")]
    quota: Option<u32>,
    /// Free a held address after this long, whatever its policy, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = names::duration)]
    max_hold: Option<Duration>,
}

/// Create a pool of ClusterIPs for Services
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam create service-pool team-a --range 10.96.1.0/24 --namespace-selector team=a
  kubectl ipam create service-pool team-b --size /24 --namespace-selector team=b --quota 100
  kubectl ipam create service-pool fixed --range 10.96.2.10-10.96.2.19 --service-selector fixed --release-policy Never")]
pub struct ServicePool {
    #[command(flatten)]
    pub serving: Serving,
}

/// Create a pool of addresses for Services of type `LoadBalancer`
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam create lb-pool edge --range 192.0.2.0/27,2001:db8::/120
  kubectl ipam create lb-pool public --range 198.51.100.10-198.51.100.19 --delivery MetalLB --release-policy Never
  kubectl ipam create lb-pool team-a --size /28 --within 203.0.113.0/24 --namespace-selector team=a")]
pub struct BalancerPool {
    /// How the address reaches the load balancer; Status by default
    #[arg(long, value_parser = one_of(BALANCERS), ignore_case = true)]
    delivery: Option<&'static str>,
    /// Serve the Services of this loadBalancerClass, instead of those that have none
    #[arg(long, value_name = "CLASS", visible_alias = "load-balancer-class", value_parser = NonEmptyStringValueParser::new())]
    class: Option<String>,
    /// Serve only the Services that name the pool, or that ask for one of its addresses
    #[arg(long)]
    on_request: bool,
    #[command(flatten)]
    pub serving: Serving,
}

#[derive(clap::Args)]
pub struct Serving {
    /// The addresses, of either family or both
    #[arg(long, value_name = "RANGE", value_delimiter = ',', required_unless_present = "size", aliases = ["ranges", "cidr"])]
    range: Vec<Range>,
    #[command(flatten)]
    pub size: Size,
    /// Serve only Services with these labels
    #[arg(long, value_name = "SELECTOR")]
    service_selector: Option<LabelQuery>,
    #[command(flatten)]
    tenancy: Tenancy,
    #[command(flatten)]
    pub common: Common,
}

const DELIVERIES: [&str; 5] = ["Native", "Calico", "KubeOVN", "Multus", "Galaxy"];
const BALANCERS: [&str; 5] = ["Status", "MetalLB", "KubeVIP", "Cilium", "Calico"];

/// A pod pool's `delivery`, in any case.
pub fn delivery() -> impl TypedValueParser<Value = &'static str> {
    one_of(DELIVERIES)
}

fn one_of(names: [&'static str; 5]) -> impl TypedValueParser<Value = &'static str> {
    let spelled = move |text: String| names.into_iter().find(|name| name.eq_ignore_ascii_case(&text));
    PossibleValuesParser::new(names).map(move |text| spelled(text).unwrap_or_default())
}

/// Create a pool of floating IPs for pods
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam create pod-pool db --subnet 10.9.0.0/24 --range 10.9.0.10-10.9.0.99 --gateway 10.9.0.1
  kubectl ipam create pod-pool rack-1 --subnet 10.9.1.0/24 --node-subnet 10.8.1.0/24 --release-policy WithWorkload")]
pub struct PodPool {
    /// The network that the addresses are on
    #[arg(long, value_name = "CIDR")]
    subnet: Range,
    /// The addresses to give; by default the whole subnet
    #[arg(long, value_name = "RANGE", value_delimiter = ',', alias = "ranges")]
    range: Vec<Range>,
    /// The subnet's router
    #[arg(long, value_name = "ADDRESS")]
    gateway: Option<Address>,
    /// The subnet's VLAN
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u16).range(..=4094))]
    vlan: Option<u16>,
    /// Only nodes whose InternalIP is here can host the addresses
    #[arg(long, value_name = "RANGE", value_delimiter = ',', alias = "node-subnets")]
    node_subnet: Vec<Range>,
    /// Serve only pods with these labels
    #[arg(long, value_name = "SELECTOR")]
    pod_selector: Option<LabelQuery>,
    /// How the address reaches the pod
    #[arg(long, value_parser = delivery(), ignore_case = true)]
    delivery: Option<&'static str>,
    /// Multus's network attachment as NAME or NAMESPACE/NAME, Kube-OVN's Subnet, or Galaxy's network
    #[arg(long, value_name = "NAME")]
    network: Option<String>,
    /// Let a group span namespaces
    #[arg(long)]
    shared_groups: bool,
    #[command(flatten)]
    tenancy: Tenancy,
    #[command(flatten)]
    pub common: Common,
}

impl NodePool {
    pub fn spec(&self) -> Result<Value> {
        let has = |family| self.cidr.iter().any(|range| range.family() == family);
        ensure!(has(Family::V6) || self.ipv6_block_size.is_none(), "--ipv6-block-size needs an IPv6 --cidr; add one");
        let sizes = [
            self.block_size.unwrap_or(24),
            self.ipv6_block_size.or(self.block_size.filter(|_| !has(Family::V4))).unwrap_or(64),
        ];
        let primary =
            self.primary_family.as_ref().map(|name| if name.ends_with('4') { Family::V4 } else { Family::V6 });
        if let Some(family) = primary.filter(|family| !has(*family)) {
            bail!("--primary-family is {family}, but no --cidr is; add one");
        }
        let terms: Vec<Value> = self.node_selector.iter().map(LabelQuery::to_node_selector_term).collect();
        let mut spec = json!({
            "primaryFamily": primary.map(|family| family.to_string()),
            "nodeSelector": (!terms.is_empty()).then(|| json!({"nodeSelectorTerms": terms})),
        });
        for (family, size) in Family::BOTH.into_iter().zip(sizes).filter(|(family, _)| has(*family)) {
            let cidrs = distinct(self.cidr.iter().filter(|range| range.family() == family));
            spec[manifest::family_field(family)] = json!({"cidrs": cidrs, "blockSize": size});
        }
        Ok(spec)
    }
}

impl Common {
    pub fn added_to(&self, mut spec: Value) -> Value {
        spec["description"] = self.description.clone().into();
        spec["exclude"] = distinct(&self.exclude).into();
        spec["holdFor"] = self.hold_for.map(hold_for).into();
        spec["disabled"] = self.disabled.into();
        spec
    }
}

impl Tenancy {
    fn added_to(&self, mut spec: Value) -> Value {
        spec["namespaceSelector"] = self.namespace_selector.as_ref().map(LabelQuery::to_label_selector).into();
        spec["priority"] = self.priority.into();
        spec["releasePolicy"] = self.release_policy.map(|policy| policy.to_string()).into();
        spec["lockReleasePolicy"] = self.lock_release_policy.into();
        spec["quota"] = self.quota.map(|count| json!({"perNamespace": count})).into();
        spec["maxHold"] = self.max_hold.map(hold_for).into();
        spec
    }
}

impl BalancerPool {
    pub fn spec(&self) -> Value {
        let mut spec = self.serving.spec();
        spec["delivery"] = self.delivery.into();
        spec["loadBalancerClass"] = self.class.clone().into();
        spec["onRequest"] = self.on_request.into();
        spec
    }
}

impl Serving {
    pub fn spec(&self) -> Value {
        self.tenancy.added_to(json!({
            "ranges": distinct(&self.range),
            "serviceSelector": self.service_selector.as_ref().map(LabelQuery::to_label_selector),
        }))
    }
}

impl PodPool {
    pub fn spec(&self) -> Value {
        self.tenancy.added_to(json!({
            "subnet": manifest::cidr(self.subnet),
            "ranges": distinct(&self.range),
            "gateway": self.gateway.map(|gateway| gateway.to_string()),
            "vlan": self.vlan,
            "nodeSubnets": distinct(&self.node_subnet),
            "podSelector": self.pod_selector.as_ref().map(LabelQuery::to_label_selector),
            "delivery": self.delivery,
            "network": self.network,
            "sharedGroups": self.shared_groups,
        }))
    }
}

/// In the units that the CRD takes. A fraction of a second rounds up, since a hold must never be short.
fn hold_for(duration: Duration) -> String {
    let seconds = duration.as_secs() + u64::from(duration.subsec_nanos() > 0);
    let parts = [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    let parts: Vec<_> =
        parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect();
    if parts.is_empty() { "0".into() } else { parts.concat() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_delivery_of_a_load_balancer_pool_is_offered() {
        assert_eq!(cadastre_core::Balancer::ALL.map(|balancer| balancer.to_string()), BALANCERS);
    }

    #[test]
    fn a_hold_is_written_in_the_units_of_the_crd() {
        let written = |text| hold_for(names::duration(text).unwrap());
        assert_eq!(["90", "1h 30min", "2weeks", "500ms", "0"].map(written), ["1m30s", "1h30m", "14d", "1s", "0"]);
    }
}
