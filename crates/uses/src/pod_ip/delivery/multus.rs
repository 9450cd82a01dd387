//! Multus passes the `ips` of each entry in a pod's list of networks to that network's plugin.

use cadastre_core::{NetworkReference, Pool, Refusal};
use serde_json::{Map, Value};

use super::{Annotation, Given, unreadable};
use crate::{document::set, object::Meta};

/// Galaxy reads this too.
pub(super) const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";

/// The pod's own networks, from a JSON list or from `namespace/name@interface` with commas.
pub(super) fn networks(pod: &Meta) -> Result<Vec<Value>, Refusal> {
    let text = pod.annotation(NETWORKS).unwrap_or_default();
    if text.contains(['[', '{', '"']) {
        let networks: Vec<Map<String, Value>> = serde_json::from_str(text).map_err(|error| {
            unreadable(NETWORKS, format!("{:.200}; write a JSON list of objects", error.to_string()))
        })?;
        return Ok(networks.into_iter().map(Value::Object).collect());
    }
    let read = |text| {
        let reference = NetworkReference::read(text);
        let problem = || format!("{text:.80} is not NAME, NAMESPACE/NAME or either with @INTERFACE; correct it");
        reference.is_well_formed().then(|| entry(reference)).ok_or_else(|| unreadable(NETWORKS, problem()))
    };
    text.split(',').map(str::trim).filter(|network| !network.is_empty()).map(read).collect()
}

fn entry(NetworkReference { namespace, name, interface }: NetworkReference) -> Value {
    let fields = [("name", Some(name)), ("namespace", namespace), ("interface", interface)];
    fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

pub(super) fn annotation(pod: &Meta, given: &[&Given]) -> Result<Annotation, Refusal> {
    let mut networks = networks(pod)?;
    let identity = |network: &Value| {
        let namespace = network["namespace"].as_str().filter(|namespace| !namespace.is_empty());
        (namespace.unwrap_or(&pod.namespace).to_owned(), network["name"].clone())
    };
    let network_of = |given: &Given| entry(given.pool.multus_network());
    for wanted in given.iter().map(|given| network_of(given)) {
        let on_it = given.iter().filter(|given| identity(&network_of(given)) == identity(&wanted));
        let ips: Value = on_it.map(|given| given.entry().address).collect();
        if !networks.iter().any(|network| identity(network) == identity(&wanted)) {
            networks.push(wanted.clone());
        }
        if let Some(network) = networks.iter_mut().find(|network| identity(network) == identity(&wanted)) {
            set(network, &["ips"], ips);
        }
    }
    Ok((NETWORKS, Value::from(networks).to_string()))
}

pub(super) fn why_undeliverable(pool: &Pool) -> Option<String> {
    let network = pool.pod_rules()?.network.as_ref().filter(|_| !pool.multus_network().is_well_formed())?;
    Some(format!("its network {network:?} cannot name a NetworkAttachmentDefinition; write NAME or NAMESPACE/NAME"))
}
