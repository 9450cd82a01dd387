//! The annotations that make each CNI use a pod's addresses.

#[cfg(test)]
mod tests;

use cadastre_api::keys;
use cadastre_core::{Delivery, PodRules, Reason, Refusal};
use cadastre_ledger::plan::Pick;
use serde_json::{Value, json};

use super::object::AssignedAddress;
use crate::{document::set, object::Meta};

const CALICO_ADDRESSES: &str = "cni.projectcalico.org/ipAddrs";
const KUBE_OVN_ADDRESSES: &str = "ovn.kubernetes.io/ip_address";
const MULTUS_NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";

struct Given<'a> {
    pick: &'a Pick,
    pool: &'a str,
    rules: &'a PodRules,
}

impl Given<'_> {
    fn entry(&self) -> AssignedAddress {
        let address = self.pick.address;
        let prefix_len = self.rules.subnet.map_or(address.prefix_len(), cadastre_core::Range::enclosing_prefix_len);
        AssignedAddress {
            address: format!("{address}/{prefix_len}"),
            gateway: self.rules.gateway.map(|gateway| gateway.to_string()),
            vlan: self.rules.vlan,
            shared: self.pick.reused().is_some_and(|stored| !stored.claim.shares().is_empty()),
        }
    }
}

fn unreadable(key: &str, problem: impl std::fmt::Display) -> Refusal {
    Reason::Invalid.because(format!("annotation {key} cannot be read, so the address cannot be added to it: {problem}"))
}

/// Refuses at create what would otherwise leave the pod Pending.
pub fn check_annotations(pod: &Meta) -> Result<(), Refusal> {
    multus_networks(pod)?;
    galaxy_args(pod).map(drop)
}

pub fn annotations(pod: &Meta, picks: &[Pick]) -> Result<Vec<(&'static str, String)>, Refusal> {
    let given = picks.iter().filter_map(|pick| {
        let pool = pick.pool.as_ref()?;
        Some(Given { pick, pool: &pool.id.name, rules: pool.pod_rules()? })
    });
    let given: Vec<Given> = given.collect();
    let mut annotations =
        vec![(keys::ADDRESSES, json!(given.iter().map(Given::entry).collect::<Vec<_>>()).to_string())];
    for delivery in [Delivery::Calico, Delivery::KubeOvn, Delivery::Multus, Delivery::Galaxy] {
        let its: Vec<&Given> = given.iter().filter(|given| given.rules.delivery == delivery).collect();
        let ips: Vec<String> = its.iter().map(|given| given.pick.address.to_string()).collect();
        annotations.push(match delivery {
            _ if its.is_empty() => continue,
            Delivery::Native => continue,
            Delivery::Calico => (CALICO_ADDRESSES, json!(ips).to_string()),
            Delivery::KubeOvn => (KUBE_OVN_ADDRESSES, ips.join(",")),
            Delivery::Multus => (MULTUS_NETWORKS, for_multus(pod, &its)?.to_string()),
            Delivery::Galaxy => (keys::GALAXY_ARGS, for_galaxy(pod, &its)?.to_string()),
        });
    }
    Ok(annotations)
}

/// The pod's own networks, from a JSON list or from `namespace/name@interface` with commas.
fn multus_networks(pod: &Meta) -> Result<Vec<Value>, Refusal> {
    let text = pod.annotation(MULTUS_NETWORKS).unwrap_or_default();
    if text.starts_with(['[', '{']) {
        let networks: Vec<serde_json::Map<String, Value>> =
            serde_json::from_str(text).map_err(|error| unreadable(MULTUS_NETWORKS, error))?;
        return Ok(networks.into_iter().map(Value::Object).collect());
    }
    Ok(text.split(',').map(str::trim).filter(|network| !network.is_empty()).map(network_reference).collect())
}

fn network_reference(text: &str) -> Value {
    let (path, interface) = text.split_once('@').map_or((text, None), |(path, interface)| (path, Some(interface)));
    let (namespace, name) = path.split_once('/').map_or((None, path), |(namespace, name)| (Some(namespace), name));
    let fields = [("name", Some(name)), ("namespace", namespace), ("interface", interface)];
    fields.into_iter().filter_map(|(key, value)| Some((key, value?.trim()))).collect()
}

fn for_multus(pod: &Meta, given: &[&Given]) -> Result<Value, Refusal> {
    let mut networks = multus_networks(pod)?;
    let identity =
        |network: &Value| (network["namespace"].as_str().unwrap_or(&pod.namespace).to_owned(), network["name"].clone());
    let network_of = |given: &Given| network_reference(given.rules.network.as_deref().unwrap_or(given.pool));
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
    Ok(networks.into())
}

fn galaxy_args(pod: &Meta) -> Result<Value, Refusal> {
    serde_json::from_str(pod.annotation(keys::GALAXY_ARGS).unwrap_or("{}"))
        .map(Value::Object)
        .map_err(|error| unreadable(keys::GALAXY_ARGS, error))
}

fn for_galaxy(pod: &Meta, given: &[&Given]) -> Result<Value, Refusal> {
    let info = |AssignedAddress { address, gateway, vlan, .. }| json!({"ip": address, "vlan": vlan.unwrap_or(0), "gateway": gateway.unwrap_or_default()});
    let mut args = galaxy_args(pod)?;
    set(&mut args, &["common", "ipinfos"], given.iter().map(|given| info(given.entry())).collect::<Value>());
    Ok(args)
}
