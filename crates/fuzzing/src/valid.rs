//! Valid input, in every spelling that is allowed.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

/// A range as someone wrote it, and what they meant.
#[derive(Clone, Debug)]
pub struct Written {
    pub text: String,
    pub first: IpAddr,
    pub last: IpAddr,
}

/// Rich in runs of zeros and ones, where notation and arithmetic have their edges.
fn number() -> impl Strategy<Value = u128> {
    let group = prop_oneof![3 => Just(0), 2 => Just(u16::MAX), 1 => Just(1), 3 => any::<u16>()];
    prop_oneof![
        8 => prop::array::uniform8(group).prop_map(|groups| Ipv6Addr::from(groups).to_bits()),
        1 => select(&[0, 1, u128::MAX - 1, u128::MAX][..]),
    ]
    .boxed()
}

#[expect(clippy::cast_possible_truncation, reason = "an IPv4 address is the low 32 bits")]
fn ip_of(is_ipv4: bool, number: u128) -> IpAddr {
    if is_ipv4 { Ipv4Addr::from_bits(number as u32).into() } else { Ipv6Addr::from_bits(number).into() }
}

/// Sets a high bit in what would be an IPv4-mapped address, which is not valid input.
fn unmapped(number: u128) -> u128 {
    if number >> 32 == 0xffff { number | 1 << 127 } else { number }
}

pub fn ip() -> impl Strategy<Value = IpAddr> {
    (any::<bool>(), number()).prop_map(|(is_ipv4, number)| ip_of(is_ipv4, unmapped(number)))
}

fn spell(ip: IpAddr, style: u8) -> String {
    match (ip, style % 3) {
        (IpAddr::V6(ip), 1) => ip.to_string().to_uppercase(),
        (IpAddr::V6(ip), 2) => ip.segments().map(|group| format!("{group:04x}")).join(":"),
        _ => ip.to_string(),
    }
}

pub fn spelled_ip() -> impl Strategy<Value = (IpAddr, String)> {
    (ip(), any::<u8>()).prop_map(|(ip, style)| (ip, spell(ip, style)))
}

pub fn range() -> impl Strategy<Value = Written> {
    let space = || select(&["", "", "", " "][..]);
    let single = spelled_ip().prop_map(|(ip, text)| Written { text, first: ip, last: ip });
    let cidr =
        (any::<(bool, u8)>(), number(), 0..=128u32, space()).prop_map(|((is_ipv4, style), number, host, space)| {
            let bits = if is_ipv4 { 32 } else { 128 };
            let host = host % (bits + 1);
            let mask = u128::MAX.checked_shr(128 - host).unwrap_or(0);
            let (first, last) = (ip_of(is_ipv4, unmapped(number) & !mask), ip_of(is_ipv4, unmapped(number) | mask));
            Written { text: format!("{}{space}/{space}{}", spell(first, style), bits - host), first, last }
        });
    let run = (any::<(bool, u8)>(), [number(), number()], select(&['-', '~', '\u{2013}'][..]), space()).prop_map(
        |((is_ipv4, style), numbers, dash, space)| {
            let [one, other] = numbers.map(|number| ip_of(is_ipv4, unmapped(number)));
            let (first, last) = (one.min(other), one.max(other));
            Written { text: format!("{}{space}{dash}{space}{}", spell(first, style), spell(last, style)), first, last }
        },
    );
    // Boxed, since the nested value trees would overflow the stack of an unoptimised test.
    prop_oneof![single.boxed(), cidr.boxed(), run.boxed()].boxed()
}

/// The name of a Kubernetes object.
pub fn name() -> impl Strategy<Value = String> {
    "[a-z0-9]{1,6}([-.][a-z0-9]{1,4}){0,2}"
}

/// A sound spec that uses most fields of this kind of pool.
pub fn pool_spec(crd_kind: &str) -> Value {
    let selector = json!({"matchLabels": {"team": "a"}, "matchExpressions": [{"key": "k", "operator": "Exists"}]});
    let mut spec = match crd_kind {
        "NodeCIDRPool" => json!({
            "ipv4": {"cidrs": ["10.1.0.0/16"], "blockSize": 24}, "ipv6": {"cidrs": ["fd00:1::/48"], "blockSize": 64},
            "nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "k", "operator": "Gt", "values": ["1"]}]}]},
        }),
        "ServiceIPPool" => json!({"ranges": ["10.96.1.0/24", "fd00:96::100/120"], "namespaceSelector": selector}),
        "LoadBalancerIPPool" => json!({
            "ranges": ["192.0.2.0/27", "2001:db8::/120"], "delivery": "MetalLB", "loadBalancerClass": "example.com/edge",
            "onRequest": true, "serviceSelector": selector, "releasePolicy": "Never", "maxHold": "30d",
            "quota": {"perNamespace": 2, "namespaces": {"shop": 5}},
        }),
        "PodIPPool" => json!({
            "subnet": "10.9.0.0/24", "ranges": ["10.9.0.10-10.9.0.99"], "gateway": "10.9.0.1", "vlan": 3,
            "nodeSubnets": ["10.8.0.0/16"], "podSelector": selector, "releasePolicy": "Never", "delivery": "Calico",
        }),
        other => unreachable!("there is no sample of a {other}"),
    };
    (spec["exclude"], spec["holdFor"]) = (json!(["10.1.0.7"]), json!("10m"));
    spec
}
