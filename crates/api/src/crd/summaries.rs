//! What Cadastre publishes for tenants, who may read neither pools nor claims.

#![expect(clippy::doc_markdown, reason = "the comments are read as plain text")]

use std::ops::Not;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{allocation::IPAllocationSpec, pools::DefaultRangeSpec, rules, status::FamilyUsage};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SummaryReference {
    /// The name of an IPPoolSummary.
    pub summary: String,
    /// The namespace's own quota there, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::count")]
    pub quota: Option<usize>,
}

/// What concerns one namespace.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "ipam.cadastre.dev",
    version = "v1",
    kind = "IPNamespaceSummary",
    plural = "ipnamespacesummaries",
    namespaced
)]
#[kube(doc = "The pools that serve a namespace, and what it holds. Cadastre writes it, for the plugin to read.")]
#[serde(rename_all = "camelCase")]
pub struct IPNamespaceSummarySpec {
    /// The pools that serve the namespace, beside those that serve every namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<SummaryReference>,
    /// The specs of the IPAllocations that its live objects do not show: the held, the reserved and the pending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "rules::copies")]
    pub claims: Vec<IPAllocationSpec>,
    /// It has more such claims than are listed.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_more_claims: bool,
}

/// One pool, or the default Service range.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "ipam.cadastre.dev", version = "v1", kind = "IPPoolSummary", plural = "ippoolsummaries")]
#[kube(
    doc = "A pool or the default Service range, without the names of its tenants. Cadastre writes it, for the plugin to read."
)]
#[serde(rename_all = "camelCase")]
pub struct IPPoolSummarySpec {
    /// The pool, without its namespaceSelector, its description and the quotas of single namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::copy")]
    pub pool: Option<Value>,
    /// For the default range, its settings, without the quotas of single namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::copy")]
    pub default_range: Option<DefaultRangeSpec>,
    /// For the default range, the names of the summaries of the pools that serve every namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools_for_all: Vec<String>,
    /// More than one namespace may use the pool.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub shared: bool,
    /// The pool has a fault, and gives nothing.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub faulty: bool,
    /// The ranges of each ready ServiceCIDR that was made for the pool or, for the default range, that was not.
    #[serde(default, rename = "serviceCIDRs", skip_serializing_if = "Vec::is_empty")]
    pub service_cidrs: Vec<Vec<String>>,
    /// Exact counts of its IPv4 addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv4: Option<FamilyUsage>,
    /// Exact counts of its IPv6 addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv6: Option<FamilyUsage>,
    /// Its free addresses: the 256 largest runs of each family.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub free_ranges: Vec<String>,
}
