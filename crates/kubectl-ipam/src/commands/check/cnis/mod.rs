//! Whether the CNI that a pod pool delivers to is set up to take its addresses, and gives out none of them itself.
//!
//! Each CNI's file reads that CNI's objects once, and then compares each pool with them. Galaxy keeps its settings on
//! the nodes, where they cannot be seen.

mod calico;
mod kube_ovn;
mod multus;

use cadastre_core::{Address, Delivery, Labels, PodRules, Pool, PoolKind, Range, RangeSet};
use cadastre_uses::{Index, pod_ip::delivery, serves};
use kube::api::ListParams;
use serde_json::Value;

use super::finding::{
    Finding,
    Severity::{self, Error, Note},
    not_checked,
};
use crate::{
    api::{Api, ApiError},
    balancers,
};

const MISSING: &str = "CniNetworkMissing";
const INCOMPLETE: &str = "CniNetworkIncomplete";
const ASSIGNS: &str = "CniAssigns";
const SETTINGS: &str = "CniSettings";
const GATEWAY: &str = "CniGateway";

/// A pod pool that has something to deliver.
struct Ours<'a> {
    pool: &'a Pool,
    rules: &'a PodRules,
    usable: RangeSet,
    /// The addresses that the CNI must accept. A pool that gives nothing new needs only what it has given.
    needed: RangeSet,
}

impl<'a> Ours<'a> {
    fn new(index: &Index, pool: &'a Pool) -> Option<Self> {
        let usable = balancers::usable(index, pool);
        let given = || index.slots_in(&usable).map(|(address, _)| address).collect();
        let needed: RangeSet = if pool.closed_because().is_some() { given() } else { usable.clone() };
        (!needed.is_empty()).then_some(Self { pool, rules: pool.pod_rules()?, usable, needed })
    }

    /// Of a list of namespaces' metadata.
    fn served<'n>(&self, namespaces: &'n [Value]) -> Vec<&'n Value> {
        let labels =
            |it: &Value| serde_json::from_value::<Labels>(it["metadata"]["labels"].clone()).unwrap_or_default();
        namespaces.iter().filter(|namespace| serves(self.pool, &labels(namespace))).collect()
    }

    fn without_crd(&self, cni: &str, kind: &str) -> Finding {
        let message = format!(
            "{} delivers to {cni}, but the cluster has no CRD for {cni}'s {kind}, so its pods do not get their addresses",
            self.pool.id
        );
        Error.finding(MISSING, message, format!("install {cni}, or change the pool's delivery"))
    }
}

pub async fn findings(api: &Api, index: &Index) -> Vec<Finding> {
    let (api, mut found, mut ours) = (&api.without_warnings(), Vec::new(), Vec::new());
    for pool in index.layout().pools_of(PoolKind::Pod).filter(|pool| pool.fault.is_none()) {
        found.extend(delivery::why_network_is_ignored(pool).map(|why| about(pool, Note, "NetworkIgnored", &why)));
        match (Ours::new(index, pool), delivery::why_undeliverable(pool)) {
            (Some(_), Some(why)) => found.push(about(pool, Error, "Undeliverable", &why)),
            (pool, _) => ours.extend(pool),
        }
    }
    let [calicos, kube_ovns, multus] = [Delivery::Calico, Delivery::KubeOvn, Delivery::Multus]
        .map(|delivery| ours.iter().filter(|ours| ours.rules.delivery == delivery).collect::<Vec<_>>());
    if !calicos.is_empty() {
        found.extend(calico::findings(api, &calicos).await);
    }
    if kube_ovns.is_empty() && multus.is_empty() {
        return found;
    }
    let namespaces = api.list_metadata("/api/v1/namespaces").await.unwrap_or_else(|error| {
        found.push(not_checked(&format!("whether each namespace has its pod pools' networks: {error}")));
        Vec::new()
    });
    if !kube_ovns.is_empty() {
        found.extend(kube_ovn::findings(api, &kube_ovns, &namespaces).await);
    }
    if !multus.is_empty() {
        found.extend(multus::findings(api, &multus, &namespaces).await);
    }
    found
}

fn about(pool: &Pool, severity: Severity, reason: &'static str, remark: &str) -> Finding {
    let (fact, advice) = remark.rsplit_once("; ").unwrap_or((remark, "mend the pool"));
    severity.finding(reason, format!("{}: {fact}", pool.id), advice)
}

/// The objects at the first of these paths that answers, or `None` if the cluster has no such kind.
async fn list(api: &Api, paths: &[&str]) -> Result<Option<Vec<Value>>, ApiError> {
    let mut failure = None;
    for path in paths {
        match api.list(path, ListParams::default()).await {
            Ok(objects) => return Ok(Some(objects)),
            Err(error) if error.is_not_found() => {}
            Err(error) => drop(failure.get_or_insert(error)),
        }
    }
    failure.map_or(Ok(None), Err)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// An address or a CIDR. The CNIs drop its host bits.
fn range(text: &str) -> Option<Range> {
    Address::as_stored(text.trim()).map(Address::range)
}

/// What `examine` finds for a pool of 10.9.0.10-10.9.0.99, whose gateway is 10.9.0.1.
#[cfg(test)]
fn for_a_sample_pool<T>(examine: impl FnOnce(&Ours) -> T) -> T {
    let spec = serde_json::json!({"subnet": "10.9.0.0/24", "ranges": ["10.9.0.10-10.9.0.99"], "gateway": "10.9.0.1"});
    let object = serde_json::json!({"metadata": {"name": "p"}, "spec": spec});
    let pool = cadastre_api::PoolRecord::read(PoolKind::Pod, &object).pool;
    let (usable, needed) = (pool.ranges.clone(), pool.ranges.clone());
    examine(&Ours { pool: &pool, rules: pool.pod_rules().unwrap(), usable, needed })
}
