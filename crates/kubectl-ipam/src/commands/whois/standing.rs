//! What an address is while no one has it.

use cadastre_core::{Address, Owner, Pool, PoolKind, list};
use cadastre_uses::Index;

/// A state, and words that follow "is". `nodes` are those whose own address it is or includes.
pub fn standing(
    index: &Index,
    address: Address,
    pool: Option<&Pool>,
    nodes: &[(Owner, Address)],
) -> (&'static str, String) {
    let layout = index.layout();
    if let Some((node, ip)) = nodes.first() {
        let part = if *ip == address { String::new() } else { format!("never given out: {ip} is ") };
        return ("node-address", format!("{part}the own address of {node}"));
    }
    if let Some(by) = layout.excluded_by(address) {
        return (
            "excluded",
            format!("{}excluded by {}", if by.exclude.contains(address) { "" } else { "partly " }, by.id),
        );
    }
    let givers: Vec<_> = layout.all_sources().filter(|source| source.usable.contains(address)).collect();
    if let Some(source) = givers.iter().find(|source| source.is_recorded_elsewhere(address)) {
        return (
            "excluded",
            format!("in {source}, but someone else has a record on it in NetBox, so it is not given out"),
        );
    }
    if !givers.is_empty() {
        let places = givers.iter().map(|source| match source.closed_because() {
            Some(why) => format!("{source} (which {why})"),
            None => source.to_string(),
        });
        return ("free", format!("free, in {}", list(places)));
    }
    let gateway_of = layout
        .pools_of(PoolKind::Pod)
        .find(|pool| pool.pod_rules().is_some_and(|rules| rules.gateway == Some(address)));
    let cidr = index.uses.services.cidrs().find(|cidr| cidr.cidrs.iter().any(|range| range.overlaps(address)));
    let touched = layout.pools().iter().filter(|pool| pool.ranges.overlaps(address)).map(|pool| &pool.id);
    match (gateway_of, pool, cidr, list(touched)) {
        (Some(pool), ..) => ("gateway", format!("the gateway of {}", pool.id)),
        (_, _, Some(cidr), _) if address.is_block() => {
            ("unusable", format!("unclaimed, and overlaps ServiceCIDR {}", cidr.name))
        }
        (_, _, Some(cidr), _) if !cidr.ready => {
            ("unusable", format!("in ServiceCIDR {}, which is not ready", cidr.name))
        }
        (_, _, Some(cidr), _) => ("unusable", format!("in ServiceCIDR {}, but is never given out", cidr.name)),
        (_, Some(pool), ..) => ("unusable", format!("in {}, but is not among what that can give", pool.id)),
        (.., touched) if touched.is_empty() => ("outside", "outside every pool and ServiceCIDR".into()),
        (.., touched) => ("outside", format!("unclaimed, and only partly in {touched}")),
    }
}
