//! The kinds of pool. Their doc comments are what `kubectl explain` shows.

#![expect(clippy::doc_markdown, reason = "the comments are read as plain text")]

use std::{collections::BTreeMap, ops::Not};

use cadastre_core::Family;
use k8s_openapi::{api::core::v1::NodeSelector, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{rules, status::PoolStatus};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolSettings {
    /// Ranges that are given to no one, by this pool or any other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::ranges")]
    pub exclude: Vec<String>,
    /// The pool still matches and its holders stay, but it gives nothing new.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub disabled: bool,
    /// How long a freed address waits for an owner of the same name, such as 10m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::duration")]
    pub hold_for: Option<String>,
    /// Free text, such as whose pool it is and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub description: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantLimits {
    /// How many addresses of one family a namespace may have in use, pending and held. Reservations do not count. Lowering it takes nothing away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota: Option<Quota>,
    /// A held address is freed after this long, whatever its policy, such as 30d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::duration")]
    pub max_hold: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Quota {
    /// The quota of each namespace. There is none if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::count")]
    pub per_namespace: Option<usize>,
    /// Quotas by the name of the namespace. They win over perNamespace.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::counts")]
    pub namespaces: BTreeMap<String, usize>,
}

/// The chart's `services.defaultRange`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DefaultRangeSpec {
    #[serde(default, skip_serializing_if = "Not::not")]
    pub lock_release_policy: bool,
    #[serde(flatten)]
    pub limits: TenantLimits,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Blocks {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cidrs: Vec<String>,
    pub block_size: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = json!([{
    "rule": "!isCIDR(self.netboxPrefix) || self.prefixLength > cidr(self.netboxPrefix).prefixLength() && self.prefixLength <= (self.netboxPrefix.contains(':') ? 127 : 31)",
    "message": "prefixLength must be longer than that of netboxPrefix, and at most 31 in IPv4 or 127 in IPv6",
}])))]
pub struct GrowFrom {
    /// The prefix in NetBox that ranges are cut from, such as 10.128.0.0/10.
    #[schemars(schema_with = "rules::subnet")]
    pub netbox_prefix: String,
    /// The prefix length of each range.
    #[schemars(range(min = 1, max = 127))]
    pub prefix_length: u8,
    /// The pool draws a range when more than this share of that family is used. 0.8 if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::share")]
    pub when_used_over: Option<f64>,
    /// The most ranges that the pool draws from this prefix. 8 if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 256))]
    pub max_ranges: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IpFamily {
    IPv4,
    IPv6,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReleasePolicy {
    #[default]
    OnDelete,
    WithWorkload,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Delivery {
    Native,
    Calico,
    KubeOVN,
    Multus,
    Galaxy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LoadBalancerDelivery {
    #[default]
    Status,
    MetalLB,
    KubeVIP,
    Cilium,
    Calico,
}

/// Where Nodes get their podCIDRs.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "ipam.cadastre.dev", version = "v1", kind = "NodeCIDRPool", category = "ipam", status = "PoolStatus")]
#[kube(derive = "PartialEq", doc = "A pool of podCIDR blocks for Nodes.")]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = json!([
    {
        "rule": "has(self.ipv4) || has(self.ipv6) || has(self.growFrom) && size(self.growFrom) > 0",
        "message": "the pool has no ranges; set ipv4, ipv6 or both",
    },
    rules::has_cidrs(Family::V4),
    rules::has_cidrs(Family::V6),
    {
        "rule": "!has(self.primaryFamily) || (self.primaryFamily == 'IPv4' ? has(self.ipv4) : has(self.ipv6)) || has(self.growFrom) && self.growFrom.exists(g, g.netboxPrefix.contains(':') == (self.primaryFamily == 'IPv6'))",
        "message": "primaryFamily names a family that the pool does not have; add that family or remove primaryFamily",
    },
])))]
pub struct NodeCIDRPoolSpec {
    /// The IPv4 ranges and block size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::ipv4_blocks")]
    pub ipv4: Option<Blocks>,
    /// The IPv6 ranges and block size. With both families, a node gets both or neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::ipv6_blocks")]
    pub ipv6: Option<Blocks>,
    /// The prefixes in NetBox that it draws ranges from, in order of preference. Its own ranges may then be absent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub grow_from: Vec<GrowFrom>,
    /// The family that comes first in podCIDRs. IPv4 if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub primary_family: Option<IpFamily>,
    /// The nodes that it serves. Every node if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<NodeSelector>,
    #[serde(flatten)]
    pub settings: PoolSettings,
}

/// Where Services get their ClusterIPs.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "ipam.cadastre.dev", version = "v1", kind = "ServiceIPPool", category = "ipam", status = "PoolStatus")]
#[kube(derive = "PartialEq", doc = "A pool of ClusterIPs for Services.")]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = json!([rules::has_ranges()])))]
pub struct ServiceIPPoolSpec {
    /// The addresses, of either family. A ServiceCIDR is made for any that lie outside the cluster's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::ranges")]
    pub ranges: Vec<String>,
    #[serde(flatten)]
    pub serving: ServiceSettings,
}

/// Where Services of type LoadBalancer get their addresses.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ipam.cadastre.dev",
    version = "v1",
    kind = "LoadBalancerIPPool",
    category = "ipam",
    status = "PoolStatus"
)]
#[kube(derive = "PartialEq", doc = "A pool of load-balancer addresses for Services.")]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = json!([rules::has_ranges()])))]
pub struct LoadBalancerIPPoolSpec {
    /// The addresses, of either family. The first and last of a CIDR are given too, unless they are excluded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::ranges")]
    pub ranges: Vec<String>,
    /// How the address reaches the load balancer. Status, which writes the Service's status, if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<LoadBalancerDelivery>,
    /// It serves the Services of this class. If absent, it serves those that have no class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub load_balancer_class: Option<String>,
    /// It serves only the Services that name it, or that ask for one of its addresses.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub on_request: bool,
    #[serde(flatten)]
    pub serving: ServiceSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceSettings {
    /// The prefixes in NetBox that it draws ranges from, in order of preference. Its own ranges may then be absent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub grow_from: Vec<GrowFrom>,
    /// The namespaces that it serves. All if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// The Services that it serves. All if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_selector: Option<LabelSelector>,
    /// Of the pools that match, the highest priority goes first, then the first name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// OnDelete, the default, frees an address with its Service. Never keeps it for that name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::service_policy")]
    pub release_policy: Option<ReleasePolicy>,
    /// Ignore the release-policy annotation.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub lock_release_policy: bool,
    #[serde(flatten)]
    pub limits: TenantLimits,
    #[serde(flatten)]
    pub settings: PoolSettings,
}

/// Where pods get their floating IPs.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "ipam.cadastre.dev", version = "v1", kind = "PodIPPool", category = "ipam", status = "PoolStatus")]
#[kube(derive = "PartialEq", doc = "A pool of floating IPs for pods.")]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = json!([
    {
        "rule": "!has(self.gateway) || !isIP(self.gateway) || !isCIDR(self.subnet) || cidr(self.subnet).containsIP(self.gateway) || ip(self.gateway).isLinkLocalUnicast()",
        "message": "gateway is outside subnet; correct one of them",
    },
    {
        "rule": "!has(self.ranges) || size(self.ranges) > 0",
        "message": "ranges is empty; list a range, or remove the field to use the whole subnet",
    },
    {
        "rule": "!has(self.ranges) || !isCIDR(self.subnet) || self.ranges.all(r, isCIDR(r) ? cidr(self.subnet).containsCIDR(r) : !isIP(r) || cidr(self.subnet).containsIP(r))",
        "message": "a range is outside subnet; correct it, or put it in a pool of its own",
    },
])))]
pub struct PodIPPoolSpec {
    /// The network that the addresses are on. A pool has one family.
    #[schemars(schema_with = "rules::subnet")]
    pub subnet: String,
    /// The addresses to give. The whole subnet if absent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::ranges")]
    pub ranges: Vec<String>,
    /// The subnet's router. It is never given to a pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::ip")]
    pub gateway: Option<String>,
    /// The VLAN that the subnet is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 4094))]
    pub vlan: Option<u16>,
    /// Nodes whose InternalIP is in these ranges can host the addresses. All nodes if absent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::ranges")]
    pub node_subnets: Vec<String>,
    /// The namespaces that it serves. All that have opted in if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// The pods that it serves. All that ask if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<LabelSelector>,
    /// Of the pools that match, the highest priority goes first, then the first name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// OnDelete, the default, frees an address with its pod. WithWorkload keeps it while the workload has a use for it. Never keeps it until an operator releases it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release_policy: Option<ReleasePolicy>,
    /// Ignore the release-policy annotation.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub lock_release_policy: bool,
    /// How the address reaches the pod's interface. Native, through cadastre-cni, if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
    /// The CNI's name for the network. For Multus it is the NetworkAttachmentDefinition, as NAME or NAMESPACE/NAME, and the pool's name if absent. For KubeOVN it is the Subnet, and one of the namespace's if absent. For Galaxy it is the node agent's network, and galaxy-k8s-vlan if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub network: Option<String>,
    /// Let a group span namespaces.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub shared_groups: bool,
    #[serde(flatten)]
    pub limits: TenantLimits,
    #[serde(flatten)]
    pub settings: PoolSettings,
}
