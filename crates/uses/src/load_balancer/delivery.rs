//! The annotations by which each load balancer is told an address and a sharing key.

use cadastre_api::keys;
use cadastre_core::{Address, Balancer};

/// A Service that names a pool of MetalLB's gets an address from it, even if that pool assigns nothing by itself.
pub const METALLB_POOL: [&str; 2] = ["metallb.io/address-pool", "metallb.universe.tf/address-pool"];
/// The same for Calico. Each is a JSON list.
pub const CALICO_POOLS: [&str; 2] = ["projectcalico.org/ipv4pools", "projectcalico.org/ipv6pools"];
const CALICO_IPS: &str = "projectcalico.org/loadBalancerIPs";

/// The load balancer reads the first of these that is there, and we write the very first.
pub const fn address_keys(balancer: Balancer) -> &'static [&'static str] {
    match balancer {
        Balancer::Status => &[],
        Balancer::MetalLb => &["metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs"],
        Balancer::KubeVip => &["kube-vip.io/loadbalancerIPs"],
        Balancer::Cilium => &["lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips"],
        Balancer::Calico => &[CALICO_IPS],
    }
}

/// The same for the sharing key.
pub const fn sharing_keys(balancer: Balancer) -> &'static [&'static str] {
    match balancer {
        Balancer::MetalLb => &["metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip"],
        Balancer::Cilium => &["lbipam.cilium.io/sharing-key", "io.cilium/lb-ipam-sharing-key"],
        Balancer::Status | Balancer::KubeVip | Balancer::Calico => &[],
    }
}

/// Every annotation that asks for an address, with ours first.
pub fn all_address_keys() -> impl Iterator<Item = &'static str> {
    [keys::LOAD_BALANCER_IPS].into_iter().chain(Balancer::ALL.into_iter().flat_map(address_keys).copied())
}

/// Every annotation that has a sharing key, with ours first.
pub fn all_sharing_keys() -> impl Iterator<Item = &'static str> {
    [keys::SHARING_KEY].into_iter().chain(Balancer::ALL.into_iter().flat_map(sharing_keys).copied())
}

/// The value of the annotation `key` that lists these addresses.
pub fn written(key: &str, addresses: &[Address]) -> String {
    let texts: Vec<String> = addresses.iter().map(ToString::to_string).collect();
    if key == CALICO_IPS { serde_json::json!(texts).to_string() } else { texts.join(",") }
}

/// The entries of the annotation `key`, which need not be addresses.
pub fn entries(key: &str, text: &str) -> Vec<String> {
    let as_json = (key == CALICO_IPS).then(|| serde_json::from_str(text).ok()).flatten();
    let parts = text.split([',', ' ', '\t', '\r', '\n']).filter(|part| !part.is_empty());
    as_json.unwrap_or_else(|| parts.map(Into::into).collect())
}

pub fn address(entry: &str) -> Option<Address> {
    Address::as_stored(entry.trim()).filter(|address| !address.is_block())
}

/// Whether the load balancer would read exactly these addresses from `text`.
pub fn spells(key: &str, text: &str, addresses: &[Address]) -> bool {
    let strictly = |entry: &str| entry.trim().parse::<std::net::IpAddr>().ok().map(Address::from);
    let listed: Option<Vec<Address>> = if key == CALICO_IPS {
        serde_json::from_str::<Vec<String>>(text).ok().and_then(|all| all.iter().map(|it| strictly(it)).collect())
    } else {
        text.split(',').map(strictly).collect()
    };
    listed.is_some_and(|listed| listed.len() == addresses.len() && addresses.iter().all(|it| listed.contains(it)))
}
