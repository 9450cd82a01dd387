//! The pods that ask for no floating IP. The index has only those inside a pod pool, but their addresses can collide too.

use std::collections::BTreeMap;

use cadastre_core::{Address, Kind, Owner, PoolKind};
use cadastre_uses::Index;
use serde::Deserialize;

use super::finding::{
    Finding,
    Severity::{Error, Note},
};
use crate::output;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    deletion_timestamp: Option<String>,
    labels: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    #[serde(rename = "ipam.cadastre.dev/floating-ip")]
    floating_ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

/// `None` for a pod that asks for a floating IP.
pub fn read_if_plain(json: &str) -> serde_json::Result<Option<Pod>> {
    let pod: Pod = serde_json::from_str(json)?;
    Ok((pod.metadata.labels.floating_ip != "true").then_some(pod))
}

impl Pod {
    fn owner(&self) -> Owner {
        Owner::new(Kind::Pod, &self.metadata.namespace, &self.metadata.name)
    }

    /// A pod that has ended, or is ending, still shows an address that the CNI may have given on.
    fn addresses(&self) -> impl Iterator<Item = Address> {
        let has_ended =
            self.metadata.deletion_timestamp.is_some() || ["Succeeded", "Failed"].contains(&self.status.phase.as_str());
        let ips = if self.spec.host_network || has_ended { &[][..] } else { &self.status.pod_ips };
        ips.iter().filter_map(|entry| Address::as_stored(&entry.ip))
    }
}

/// Each address that one of the pods runs on.
pub fn running(pods: &[Pod]) -> impl Iterator<Item = (Address, Owner)> {
    pods.iter().flat_map(|pod| pod.addresses().map(|ip| (ip, pod.owner())))
}

pub fn findings(index: &Index, pods: &[Pod]) -> Vec<Finding> {
    let (mut found, mut seen, mut astray) = (Vec::new(), BTreeMap::new(), Vec::new());
    for (pod, ip) in pods.iter().flat_map(|pod| pod.addresses().map(move |ip| (pod, ip))) {
        let owner = pod.owner();
        let slot = index.space().get(ip);
        let holder = slot.and_then(|slot| slot.holders().first()).map(|holder| holder.owner.clone());
        let shown = slot.and_then(|slot| slot.holder(&owner));
        // As after an import from Galaxy, whose pods run on until they are replaced.
        let is_expected = shown.is_some_and(|pod| !pod.asks_no_one())
            || index.claim(ip).is_some_and(|claim| claim.owner.as_ref() == Some(&owner) && !claim.is_found());
        let other = seen.insert(ip, owner.clone()).or(holder).filter(|other| *other != owner);
        let finding = if other.is_some() && shown.is_some() {
            // It is reported with the other duplicates in the index.
            None
        } else if let Some(other) = other {
            let advice = "see that the ranges of the CNI's IPAM overlap nothing, then delete the pod, which renumbers it; if it comes back on that address, mend the state of that IPAM";
            Some(Error.finding("DuplicateAddress", format!("{other} and {owner} both have {ip}"), advice))
        } else if is_expected {
            None
        } else {
            intrusion(index, &owner, ip)
        };
        let blocks = index.live(&Owner::node(&pod.spec.node_name)).map_or(&[][..], |node| &node.addresses);
        if !is_expected && blocks.iter().any(|block| block.family() == ip.family() && !block.range().contains(ip)) {
            astray.push((owner.clone(), ip));
        }
        found.extend(finding.map(|finding| finding.about(Some(&owner), Some(ip))));
    }
    found.extend(astray.first().map(|(owner, ip)| {
        let message = format!(
            "the CNI has numbered {} outside the node's block, such as {owner} with {ip}",
            output::count(astray.len(), "pod")
        );
        Note.finding(
            "PodOutsideBlock",
            message,
            "nothing, if the CNI is meant to have its own IPAM; node pools govern pods only if it uses podCIDR, and setting it to do so renumbers each pod as it is replaced",
        )
    }));
    found
}

fn intrusion(index: &Index, owner: &Owner, ip: Address) -> Option<Finding> {
    let advice = "keep the CNI's own IPAM out of that range, then delete the pod, which renumbers it";
    if let Some(other) = index.layout().foreign_territory(PoolKind::Pod, ip) {
        return Some(Error.finding("RangeOverlap", format!("{ip} of {owner} is in {other}"), advice));
    }
    let source =
        index.layout().all_sources().find(|source| source.block_size.is_none() && source.usable.contains(ip))?;
    Some(Error.finding("Trespasser", format!("{owner} runs on {ip} from {source}, and was not given it"), advice))
}
