//! The stored types. Fields may be added here, but never removed or given another meaning.

pub mod allocation;
pub mod history;
pub mod pools;
mod rules;
pub mod status;
pub mod summaries;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, JSONSchemaProps,
};
use kube::CustomResourceExt;

/// A printer column: its name, its JSON path, and whether only `-o wide` shows it.
type Column = (&'static str, &'static str, bool);

const POOL_COLUMNS: [Column; 6] = [
    ("Used-v4", ".status.ipv4.used", false),
    ("Free-v4", ".status.ipv4.free", false),
    ("Used-v6", ".status.ipv6.used", true),
    ("Free-v6", ".status.ipv6.free", true),
    ("Ready", ".status.conditions[?(@.type==\"Ready\")].status", false),
    ("Reason", ".status.conditions[?(@.type==\"Ready\")].reason", false),
];

/// Deleting a CRD deletes all its objects, so Helm and Argo CD must leave ours alone. The annotations are part of the
/// files, since a tool that replaces a CRD drops whatever was added to it in the cluster.
const NEVER_DELETE: [(&str, &str); 2] =
    [("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"), ("helm.sh/resource-policy", "keep")];

pub fn crds() -> Vec<CustomResourceDefinition> {
    let derived =
        [summaries::IPNamespaceSummary::crd(), summaries::IPPoolSummary::crd(), history::IPHistoryPage::crd()];
    ledger_crds().into_iter().chain(derived.map(|crd| finish(crd, &[], 63))).collect()
}

/// The pools and the claims, which are what an operator writes, exports and imports.
pub fn ledger_crds() -> Vec<CustomResourceDefinition> {
    // A pool's name becomes part of a label, which is what limits it.
    let pool = |crd, own: &[Column]| finish(crd, &[own, &POOL_COLUMNS].concat(), 63);
    let claim_columns = [
        ("Address", ".spec.address", false),
        ("Pool", ".spec.pool", false),
        ("Owner", ".spec.owner", false),
        ("Origin", ".spec.origin", false),
        ("Policy", ".spec.releasePolicy", false),
        ("Node", ".spec.node", true),
    ];
    vec![
        pool(pools::NodeCIDRPool::crd(), &[("IPv4", ".spec.ipv4.cidrs", false), ("IPv6", ".spec.ipv6.cidrs", false)]),
        pool(pools::ServiceIPPool::crd(), &[("Ranges", ".spec.ranges", false)]),
        pool(pools::PodIPPool::crd(), &[("Subnet", ".spec.subnet", false), ("Ranges", ".spec.ranges", true)]),
        pool(
            pools::LoadBalancerIPPool::crd(),
            &[("Ranges", ".spec.ranges", false), ("Delivery", ".spec.delivery", false)],
        ),
        finish(allocation::IPAllocation::crd(), &claim_columns, 43),
    ]
}

fn finish(mut crd: CustomResourceDefinition, columns: &[Column], longest_name: i64) -> CustomResourceDefinition {
    let column = |(name, path, wide): Column, kind: &str| CustomResourceColumnDefinition {
        name: name.into(),
        json_path: path.into(),
        type_: kind.into(),
        priority: wide.then_some(1),
        ..Default::default()
    };
    let name = JSONSchemaProps { type_: Some("string".into()), max_length: Some(longest_name), ..Default::default() };
    let metadata = JSONSchemaProps {
        type_: Some("object".into()),
        properties: Some([("name".into(), name)].into()),
        ..Default::default()
    };
    crd.metadata.annotations = Some(NEVER_DELETE.map(|(key, value)| (key.into(), value.into())).into());
    for version in &mut crd.spec.versions {
        let age = column(("Age", ".metadata.creationTimestamp", false), "date");
        version.additional_printer_columns =
            Some(columns.iter().map(|own| column(*own, "string")).chain([age]).collect());
        if let Some(schema) = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut()) {
            schema.properties.get_or_insert_default().insert("metadata".into(), metadata.clone());
        }
    }
    crd
}
