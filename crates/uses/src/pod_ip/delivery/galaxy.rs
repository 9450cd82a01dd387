//! Galaxy's node agent passes `common.ipinfos` to the plugin of each network that the pod names.
//!
//! A pod that names none gets the floating network only if it requests Galaxy's resource. No node offers that without
//! galaxy-ipam's scheduler extender, so we name the network.

use cadastre_api::keys;
use cadastre_core::{Family, PodRules, Pool, Refusal};
use serde_json::{Value, json};

use super::{Annotation, Given, multus::NETWORKS, unreadable};
use crate::{
    document::{set, text},
    object::Meta,
};

/// The `ENIIPNetwork` of Galaxy's own manifest.
const STOCK_NETWORK: &str = "galaxy-k8s-vlan";

pub(super) fn network(rules: &PodRules) -> &str {
    rules.main_network().unwrap_or(STOCK_NETWORK)
}

pub(super) fn args(pod: &Meta) -> Result<Value, Refusal> {
    serde_json::from_str(pod.annotation(keys::GALAXY_ARGS).unwrap_or("{}"))
        .map(Value::Object)
        .map_err(|error| unreadable(keys::GALAXY_ARGS, format!("{:.200}; write a JSON object", error.to_string())))
}

pub(super) fn annotations(pod: &Meta, given: &[&Given]) -> Result<Vec<Annotation>, Refusal> {
    let info = |given: &&Given| {
        let entry = given.entry();
        json!({"ip": entry.address, "vlan": entry.vlan.unwrap_or(0), "gateway": entry.gateway.unwrap_or_default()})
    };
    let mut args = args(pod)?;
    set(&mut args, &["common", "ipinfos"], given.iter().map(info).collect::<Value>());
    let networks = given.first().map(|given| only(network(given.rules)));
    let networks = networks.filter(|ours| pod.annotation(NETWORKS).is_none_or(|own| own == ours));
    Ok([(keys::GALAXY_ARGS, args.to_string())].into_iter().chain(networks.map(|it| (NETWORKS, it))).collect())
}

/// A list of this one network. Galaxy's short form takes only a DNS label.
fn only(name: &str) -> String {
    let is_label = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        && name.trim_matches('-') == name;
    if is_label { name.into() } else { json!([{"name": name}]).to_string() }
}

pub(super) fn why_undeliverable(pool: &Pool) -> Option<String> {
    pool.ranges.has_family(Family::V6).then(|| {
        "it is IPv6, and Galaxy starts no pod on such an address; give the pool another delivery, or delete it".into()
    })
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct OwnSettings {
    networks: Vec<String>,
    /// Multus has a list there, and Galaxy a string.
    has_a_list_of_ips: bool,
}

impl OwnSettings {
    pub fn read(networks: &[Value]) -> Self {
        Self {
            networks: networks.iter().map(|network| text(network, &["name"]).into()).collect(),
            has_a_list_of_ips: networks.iter().any(|network| network["ips"].is_array()),
        }
    }

    pub fn names_networks(&self) -> bool {
        !self.networks.is_empty()
    }

    /// A pool that names no network leaves the choice to a pod that does.
    pub fn objection(&self, rules: &PodRules) -> Option<String> {
        if self.has_a_list_of_ips {
            return Some(format!(
                "it delivers to Galaxy, which cannot read a list of ips in {NETWORKS}; remove that list"
            ));
        }
        let is_left_out = |pools: &&str| self.names_networks() && !self.networks.iter().any(|own| own == pools);
        rules.main_network().filter(is_left_out).map(|pools| {
            format!("it is on Galaxy's network {pools}, which the pod's {NETWORKS} leaves out; add it there, or remove that annotation")
        })
    }
}
