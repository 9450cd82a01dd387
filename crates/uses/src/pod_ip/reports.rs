//! What the kubelet and the CNIs say that a pod runs on.

use cadastre_api::keys;
use cadastre_core::{Address, Evidence};
use serde_json::Value;

use crate::object::{Meta, stored_addresses};

/// A pod's status has one address of each family, and few pods have more than this on other networks.
const MOST_FOUND: usize = 16;

pub fn without_prefix_len(text: &str) -> &str {
    text.split_once('/').map_or(text, |(ip, _)| ip)
}

pub struct Reports {
    status: Vec<Address>,
    /// `None` until Multus has reported.
    multus: Option<Vec<Address>>,
    /// Galaxy writes these as it binds the pod, before anything else shows them.
    galaxy: Vec<Address>,
}

fn addresses<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<Address> {
    stored_addresses(texts.map(without_prefix_len))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Reports {
    pub fn read<'a>(pod: &Meta, pod_ips: impl Iterator<Item = &'a str>) -> Self {
        // A derived reader would also take a list in place of an object, and so find addresses that the policy against
        // pinning does not.
        let json = |key| pod.annotation(key).and_then(|text| serde_json::from_str::<Value>(text).ok());
        let networks = json(keys::MULTUS_NETWORK_STATUS).filter(Value::is_array);
        let args = json(keys::GALAXY_ARGS).unwrap_or_default();
        Self {
            status: addresses(pod_ips),
            multus: networks
                .map(|networks| addresses(items(&networks).flat_map(|it| items(&it["ips"])).filter_map(Value::as_str))),
            galaxy: addresses(items(&args["common"]["ipinfos"]).filter_map(|info| info["ip"].as_str())),
        }
    }

    /// What it is seen to run on. Galaxy's annotation only says what it should.
    pub fn real_ips(&self) -> Vec<Address> {
        self.status.iter().chain(self.multus.iter().flatten()).copied().collect()
    }

    pub fn has_network_status(&self) -> bool {
        self.multus.is_some()
    }

    /// Each address other than those in `given`, with the best evidence for it.
    pub fn beside(&self, given: &[Address]) -> Vec<(Address, Evidence)> {
        let by_status = self.status.iter().map(|address| (*address, Evidence::Status));
        let annotated = self.galaxy.iter().chain(self.multus.iter().flatten());
        let mut found: Vec<(Address, Evidence)> = Vec::new();
        for (address, evidence) in by_status.chain(annotated.map(|address| (*address, Evidence::Annotation))) {
            let is_new = !given.contains(&address) && found.iter().all(|(other, _)| *other != address);
            found.extend((is_new && found.len() < MOST_FOUND).then_some((address, evidence)));
        }
        found
    }
}
