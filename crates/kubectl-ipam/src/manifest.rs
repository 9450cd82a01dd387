//! Pools, claims and ServiceCIDRs in the forms that are written to files.

use cadastre_api::keys;
use cadastre_core::{Claim, Family, Origin, Placement, PoolId, Range, Sharing, Tenure};
use serde_json::{Map, Value, json};

pub const SERVICE_CIDR_VERSION: &str = "networking.k8s.io/v1";

/// Labels and annotations that tie an object to the tool that made it in one cluster.
const OWNERSHIP_MARKS: [&str; 7] = [
    "kubectl.kubernetes.io/",
    "meta.helm.sh/",
    "helm.sh/chart",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/instance",
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
];

pub fn pool(id: &PoolId, spec: Value) -> Value {
    let mut pool = json!({"apiVersion": keys::API_VERSION, "kind": id.kind.crd_kind(), "metadata": {"name": id.name}});
    pool["spec"] = spec;
    if let Some(spec) = pool["spec"].as_object_mut() {
        spec.retain(|_, value| !value.is_null() && *value != false && *value != json!([]));
    }
    pool
}

/// The object without what the API server added, so that it can be applied.
pub fn without_history(object: &Value) -> Value {
    keeping_marks(object, |_| true)
}

/// An object as another cluster should get it.
pub fn portable(object: &Value) -> Value {
    keeping_marks(object, |key| !OWNERSHIP_MARKS.iter().any(|mark| key.starts_with(mark)))
}

/// A ServiceCIDR as another cluster should get it.
pub fn portable_service_cidr(metadata: &Value, cidrs: &[Range]) -> Value {
    let spec = json!({"cidrs": distinct(cidrs.iter().copied().map(cidr))});
    portable(&json!({"apiVersion": SERVICE_CIDR_VERSION, "kind": "ServiceCIDR", "metadata": metadata, "spec": spec}))
}

fn keeping_marks(object: &Value, keeps: impl Fn(&str) -> bool) -> Value {
    let mut metadata = json!({"name": object["metadata"]["name"]});
    for field in ["labels", "annotations"] {
        let marks = object["metadata"][field].as_object().into_iter().flatten();
        let kept: Map<_, _> = marks.filter(|(key, _)| keeps(key)).map(|(k, v)| (k.clone(), v.clone())).collect();
        if !kept.is_empty() {
            metadata[field] = kept.into();
        }
    }
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": object["spec"]})
}

/// A claim as another cluster should get it: with no memory of requests, and waiting for its owner.
pub fn portable_claim(claim: Claim) -> Claim {
    let Claim { address, pool, owner, policy, origin, placement, position, note, sharing, .. } = claim;
    let (origin, tenure) = if origin == Origin::Reserved {
        (origin, Tenure::Unconfirmed)
    } else {
        (Origin::Imported, Tenure::AwaitingOwner)
    };
    // Only a DaemonSet's address waits for a node. No UID means anything in another cluster.
    let host = placement.post().map(|(_, host)| host.into());
    let placement = Placement { host, controller: None, ..placement };
    let sharing = sharing.filter(|_| placement.workload.is_none());
    // The list of sharers is of live objects and requests. The key alone brings them together again.
    let sharing = sharing.map(|sharing| Sharing { key: sharing.key, shares: Vec::new() }.into());
    Claim { pool, policy, tenure, placement, position, note, sharing, ..Claim::new(address, owner, origin) }
}

/// The field of a node pool's spec, and of a status, that is about this family.
pub fn family_field(family: Family) -> &'static str {
    if family == Family::V4 { "ipv4" } else { "ipv6" }
}

/// A range as a node pool takes it. Its CRD refuses a CIDR that is smaller than a block.
pub fn node_range(range: Range, block_size: u8) -> String {
    match range.prefix_len() {
        Some(prefix_len) if prefix_len > block_size => format!("{}-{}", range.first_ip(), range.last_ip()),
        _ => range.to_string(),
    }
}

/// A range with its prefix length, even if it is one address.
pub fn cidr(range: Range) -> String {
    range.prefix_len().map_or_else(|| range.to_string(), |prefix_len| format!("{}/{prefix_len}", range.first_ip()))
}

/// In their order, and each once, as a list of type `set` must be.
pub fn distinct(texts: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    texts.into_iter().map(|text| text.to_string()).filter(|text| seen.insert(text.clone())).collect()
}
