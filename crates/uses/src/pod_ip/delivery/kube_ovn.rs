//! Kube-OVN takes a pod's addresses from one Subnet: the one that the pod names, or else one of its namespace's.

use cadastre_core::PodRules;

use super::{Annotation, Given};
use crate::object::Meta;

const ADDRESSES: &str = "ovn.kubernetes.io/ip_address";
const SUBNET: &str = "ovn.kubernetes.io/logical_switch";
const VIRTUAL_IP: &str = "ovn.kubernetes.io/vip";

pub(super) fn annotations(given: &[&Given]) -> Vec<Annotation> {
    // In a dual-stack Subnet, Kube-OVN takes the first for the IPv4 address without looking.
    let mut addresses: Vec<_> = given.iter().map(|given| given.pick.address).collect();
    addresses.sort_by_key(|address| address.ip().is_ipv6());
    let addresses: Vec<String> = addresses.iter().map(ToString::to_string).collect();
    let subnet = given.iter().find_map(|given| given.rules.main_network());
    [(ADDRESSES, addresses.join(","))].into_iter().chain(subnet.map(|subnet| (SUBNET, subnet.into()))).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct OwnSettings {
    subnet: Option<String>,
    has_a_virtual_ip: bool,
}

impl OwnSettings {
    pub fn read(pod: &Meta) -> Self {
        Self { subnet: pod.annotation(SUBNET).map(Into::into), has_a_virtual_ip: pod.annotation(VIRTUAL_IP).is_some() }
    }

    pub fn objection(&self, rules: &PodRules) -> Option<String> {
        if self.has_a_virtual_ip {
            return Some(format!(
                "it delivers to Kube-OVN, which would give the pod the address that {VIRTUAL_IP} names instead; remove that annotation"
            ));
        }
        let (own, pools) = self.subnet.as_deref().zip(rules.main_network()).filter(|(own, pools)| own != pools)?;
        Some(format!(
            "it is on Kube-OVN's Subnet {pools}, and the pod's {SUBNET} names {own:.80}; remove that annotation"
        ))
    }
}
