//! The annotations in which the CNIs are told a pod's address, or report it. The chart's `cadastre.namesAnAddress` has
//! the same list.

use std::{collections::BTreeMap, fmt};

use cadastre_api::keys;
use cadastre_core::Address;
use serde::{Deserializer, de::Visitor};
use serde_json::Value;

use crate::document::remove;

pub type Annotations = BTreeMap<String, String>;

const DOMAINS: [&str; 5] =
    ["cni.projectcalico.org", "ovn.kubernetes.io", "k8s.v1.cni.cncf.io", "v1.multus-cni.io", "k8s.v1.cni.galaxy.io"];
const MULTUS_NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";
const MULTUS_STATUSES: [&str; 2] = [keys::MULTUS_NETWORK_STATUS, "k8s.v1.cni.cncf.io/networks-status"];
const CALICO_RESULTS: [&str; 3] =
    ["cni.projectcalico.org/podIP", "cni.projectcalico.org/podIPs", "cni.projectcalico.org/containerID"];
/// Kube-OVN's keys are `PROVIDER.kubernetes.io/NAME`. The provider of the default network is `ovn`.
const KUBE_OVN_INFIX: &str = ".kubernetes.io/";
const KUBE_OVN_RESULTS: [&str; 10] = [
    "allocated",
    "cidr",
    "gateway",
    "ip_address",
    "logical_router",
    "mac_address",
    "pod_nic_type",
    "provider_network",
    "routed",
    "vlan_id",
];

pub fn is_a_cnis(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| DOMAINS.iter().any(|theirs| domain.ends_with(theirs)))
}

/// Where the addresses are in an annotation.
enum Form {
    /// In a JSON list.
    List,
    /// Between commas or semicolons.
    Text,
    /// In JSON, under a field of this name.
    Field(&'static str),
}

fn form(key: &str) -> Option<Form> {
    let for_kube_ovn = key.split_once(KUBE_OVN_INFIX).map(|(_, name)| name);
    match key {
        "cni.projectcalico.org/ipAddrs"
        | "cni.projectcalico.org/ipAddrsNoIpam"
        | "cni.projectcalico.org/floatingIPs" => Some(Form::List),
        MULTUS_NETWORKS | "v1.multus-cni.io/default-network" => Some(Form::Field("IPS")),
        _ if is_a_status(key) => Some(Form::Field("IPS")),
        keys::GALAXY_ARGS => Some(Form::Field("IP")),
        _ => for_kube_ovn
            .filter(|name| name.starts_with("ip_address") || name.starts_with("ip_pool"))
            .map(|_| Form::Text),
    }
}

pub fn is_a_status(key: &str) -> bool {
    MULTUS_STATUSES.contains(&key)
}

/// Every address that a CNI could read from the annotation.
pub fn addresses_in(key: &str, value: &str) -> Vec<Address> {
    let texts: Vec<String> = match form(key) {
        None => Vec::new(),
        Some(Form::List) => strings_under(value, ""),
        Some(Form::Text) => value.split([',', ';']).map(Into::into).collect(),
        Some(Form::Field(name)) => strings_under(value, name),
    };
    texts.iter().filter_map(|text| Address::as_stored(text.split(['/', '%']).next()?.trim())).collect()
}

/// The strings that follow a field of this name, which is given in upper case, up to the next field.
///
/// The CNIs read JSON with Go, which ignores the case of a name, and takes repeated names and faulty escapes. A strict
/// reader would miss addresses that they see.
fn strings_under(json: &str, name: &str) -> Vec<String> {
    let (mut found, mut field, mut rest) = (Vec::new(), String::new(), json);
    while let Some(start) = rest.find('"') {
        let mut is_escaped = false;
        let is_the_end = |c| {
            let is_the_end = c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            is_the_end
        };
        let Some(length) = rest[start + 1..].find(is_the_end) else { break };
        let (literal, after) = rest[start..].split_at(length + 2);
        let string = unquoted(literal);
        if after.trim_start().starts_with(':') {
            field = string.to_uppercase();
        } else if field == name {
            found.push(string);
        }
        rest = after;
    }
    found
}

/// Like Go, this keeps the rest of a string that has half of a surrogate pair.
fn unquoted(literal: &str) -> String {
    struct Lossy;
    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }
    serde_json::Deserializer::from_str(literal).deserialize_bytes(Lossy).unwrap_or_default()
}

/// Whether a CNI wrote the annotation, about the network that it set up for this very pod.
pub fn is_a_result(key: &str, annotations: &Annotations) -> bool {
    let by_kube_ovn = key.split_once(KUBE_OVN_INFIX).is_some_and(|(provider, name)| {
        KUBE_OVN_RESULTS.contains(&name) && annotations.contains_key(&format!("{provider}{KUBE_OVN_INFIX}allocated"))
    });
    by_kube_ovn || is_a_status(key) || CALICO_RESULTS.contains(&key)
}

/// Takes out what the CNIs wrote about the pod that a new one was copied from.
pub fn drop_results(annotations: &mut Annotations) {
    let results: Vec<String> = annotations.keys().filter(|key| is_a_result(key, annotations)).cloned().collect();
    for key in results {
        annotations.remove(&key);
    }
    edit_json(annotations, keys::GALAXY_ARGS, |args| {
        if remove(args, "/common", "ipinfos") && is_empty(&args["common"]) {
            remove(args, "", "common");
        }
    });
}

/// Takes these addresses out of every annotation that would give them to the pod.
pub fn unpin(annotations: &mut Annotations, addresses: &[Address]) {
    let has_one = |key: &str, value: &str| addresses_in(key, value).iter().any(|address| addresses.contains(address));
    edit_json(annotations, MULTUS_NETWORKS, |networks| {
        let Some(networks) = networks.as_array_mut() else { return };
        networks.retain_mut(|network| {
            let was_pinned = has_one(MULTUS_NETWORKS, &network.to_string()) && remove(network, "", "ips");
            // An entry that says nothing more is probably one that we added, and cannot work without an address.
            let mut fields = network.as_object().into_iter().flat_map(|network| network.keys());
            !was_pinned || fields.any(|field| field != "name" && field != "namespace")
        });
    });
    annotations.retain(|key, value| !has_one(key, value));
}

fn is_empty(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(serde_json::Map::is_empty)
}

/// The text stays as it is unless the edit changes something. If it leaves nothing, the annotation goes.
fn edit_json(annotations: &mut Annotations, key: &str, edit: impl FnOnce(&mut Value)) {
    let Some(before) = annotations.get(key).and_then(|text| serde_json::from_str::<Value>(text).ok()) else { return };
    let mut after = before.clone();
    edit(&mut after);
    if after != before {
        put(annotations, key, (!is_empty(&after)).then(|| after.to_string()));
    }
}

pub fn put(annotations: &mut Annotations, key: &str, value: Option<String>) {
    match value {
        Some(value) => annotations.insert(key.into(), value),
        None => annotations.remove(key),
    };
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::{any_json, mutated, spelled_ip};
    use proptest::{collection::vec, prelude::*, sample::select};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_faulty_escape_in_a_zone_does_not_hide_the_address() {
        let found = addresses_in(MULTUS_NETWORKS, r#"[{"ips":["fd00::1%\ud800"]}]"#);
        assert_eq!(found, ["fd00::1".parse::<Address>().unwrap()]);
    }

    proptest! {
        #[test]
        fn fuzzed_networks_give_each_address_that_go_would_read(
            ips in vec(spelled_ip(), 0..4),
            field in select(&["ips", "IPs", r"\u0069ps", "ip\u{17f}"][..]),
            suffix in select(&["", "/24", r"\/24", "%eth0", r"%\ud800", r#"%\"\\"#][..]),
            noise in any_json(),
        ) {
            let entry = |text| format!(r#"{{"name":{noise},"{field}" : ["{text}{suffix}"],"gateway":["10.0.0.1"]}}"#);
            let own = addresses_in(MULTUS_NETWORKS, &noise.to_string());
            let entries: Vec<_> = ips.iter().map(|(_, text)| entry(text)).collect();
            let meant: Vec<Address> =
                ips.iter().flat_map(|(ip, _)| own.iter().copied().chain([(*ip).into()])).collect();
            prop_assert_eq!(addresses_in(MULTUS_NETWORKS, &format!("[{}]", entries.join(","))), meant);
        }

        #[test]
        fn fuzzed_networks_keep_no_address_that_was_unpinned(
            text in mutated(Just(
                json!([{"name": "a", "ips": ["10.9.0.1/24", "fd00::1"]}, {"ips": ["10.9.0.2"]}]).to_string()
            )),
        ) {
            let pinned = ["10.9.0.1".parse::<Address>()?];
            let mut annotations = Annotations::from([(MULTUS_NETWORKS.into(), text)]);
            unpin(&mut annotations, &pinned);
            prop_assert!(annotations.iter().all(|(key, value)| !addresses_in(key, value).contains(&pinned[0])));
        }
    }
}
