//! Galaxy's pools. They are read as leniently as Galaxy reads them, with a warning for each thing that is mended.

use std::sync::LazyLock;

use cadastre_core::{Address, PoolId, PoolKind, Range};
use serde_json::{Value, json};

use super::bundle::Bundle;
use crate::{
    balancers::some_of,
    files::{self, Cursor, Document},
    manifest::{self, distinct},
    schema::conform,
};

/// The usual key in the ConfigMap, and the field of the list in Galaxy's own settings.
const POOLS: &str = "floatingips";

static FIELDS: LazyLock<Value> = LazyLock::new(|| {
    let (text, texts) = (json!({"type": "string"}), json!({"type": "array", "items": {"type": "string"}}));
    json!({
        "nodeSubnets": texts, "routableSubnet": text, "ips": texts, "subnet": text, "gateway": text,
        "vlan": {"type": "integer", "minimum": 0, "maximum": 4094},
    })
});

/// Go matches the names of fields in any case.
fn field<'a>(at: &Cursor<'a>, name: &str) -> Cursor<'a> {
    let respelled = at.fields().find(|(written, _)| at.value.get(name).is_none() && written.eq_ignore_ascii_case(name));
    respelled.map_or_else(|| at.get(name), |(_, part)| part)
}

fn known_fields() -> impl Iterator<Item = (&'static String, &'static Value)> {
    FIELDS.as_object().into_iter().flatten()
}

fn is_known(name: &str) -> bool {
    known_fields().any(|(known, _)| known.eq_ignore_ascii_case(name))
}

/// The list of pools in galaxy-ipam's settings, or in their part for the scheduler.
fn wrapped<'a>(at: &Cursor<'a>) -> Option<Cursor<'a>> {
    [field(at, POOLS), field(&at.get("schedule_plugin"), POOLS)].into_iter().find(|pools| pools.value.is_array())
}

pub fn has_pools(at: &Cursor) -> bool {
    wrapped(at).is_some() || at.fields().any(|(name, _)| is_known(name))
}

pub fn read_config_map(bundle: &mut Bundle, at: &Cursor) {
    let data = at.get("data");
    let mut pools = data.get(POOLS);
    if pools.value.is_null() {
        // Galaxy's setting floatingipKey can name any key.
        let others: Vec<_> = data.fields().filter(|(_, part)| holds_pools(part)).collect();
        match &others[..] {
            [] => {}
            [(_, only)] => {
                bundle.warn(only, format!("there is no key {POOLS}, so Galaxy's pools are read from this one"));
                pools = only.clone();
            }
            _ => {
                let keys = some_of(others.iter().map(|(key, _)| key));
                let problem = format!("the keys {keys} all hold pools; keep the one that Galaxy's floatingipKey names");
                return data.blame(&mut bundle.problems, problem);
            }
        }
    }
    let Some(text) = pools.value.as_str() else {
        let problem = "it must hold Galaxy's pools as a JSON string; the ConfigMap to import is floatingip-config";
        return pools.blame(&mut bundle.problems, problem);
    };
    for pool in files::parse_embedded(&pools, text, &mut bundle.problems).iter().flat_map(Document::objects) {
        read_pools(bundle, &pool);
    }
}

/// The settings of a CNI plugin can have a `subnet` too, so this asks for `ips`.
fn holds_pools(text: &Cursor) -> bool {
    let documents = files::parse_embedded(text, text.text(), &mut files::Problems::default());
    documents.iter().flat_map(Document::objects).any(|at| wrapped(&at).is_some() || field(&at, "ips").value.is_array())
}

/// One pool, or settings that have a list of them.
pub fn read_pools(bundle: &mut Bundle, at: &Cursor) {
    let Some(pools) = wrapped(at) else { return read_pool(bundle, at) };
    bundle.warn(&pools, "the pools are read from this list, and any settings around it are left out");
    pools.items().for_each(|pool| read_pool(bundle, &pool));
}

fn read_pool(bundle: &mut Bundle, at: &Cursor) {
    let before = bundle.problems.count();
    if !check_fields(bundle, at) {
        return;
    }
    let (ips, written_subnet) = (field(at, "ips"), field(at, "subnet"));
    let (subnet, ranges) = (bundle.network(&written_subnet), bundle.ranges(&ips));
    let (gateway, node_subnets) = (bundle.address(&field(at, "gateway")), node_subnets(bundle, at));
    let Some(mut subnet) = subnet.filter(|_| bundle.problems.count() == before) else { return };
    // Left empty, either would mean "all" in a PodIPPool.
    let Some(first) = ranges.iter().min() else {
        return bundle.warn(&ips, "it is empty, so this pool gives nothing and is left out");
    };
    if node_subnets.is_empty() {
        return at.get("nodeSubnets").blame(&mut bundle.problems, "it is missing; list the nodes' subnets");
    }
    if let Some(meant) = gateway.and_then(|gateway| around_gateway(subnet, gateway, &ranges)) {
        bundle.warn(
            &written_subnet,
            format!("Galaxy takes only its length, so it is read as {meant}, around the gateway"),
        );
        subnet = meant;
    }
    // Galaxy's pools have no names and may share a subnet, but never their first address.
    let parts = first.first_ip().to_string();
    let name = format!("galaxy-{}", parts.replace(['.', ':'], "-").trim_end_matches('-'));
    let spec = json!({
        "subnet": manifest::cidr(subnet),
        "ranges": distinct(&ranges),
        "gateway": gateway.map(|gateway| gateway.to_string()),
        "vlan": field(at, "vlan").value.as_u64().filter(|vlan| *vlan > 0),
        "nodeSubnets": distinct(node_subnets),
        "delivery": bundle.galaxy_delivery,
        "network": bundle.galaxy_network,
        // Galaxy's named pools pass addresses between namespaces.
        "sharedGroups": true,
    });
    bundle.add_pool(at, PoolKind::Pod, manifest::pool(&PoolId { kind: PoolKind::Pod, name }, spec));
}

/// Returns whether it is a set of fields at all.
fn check_fields(bundle: &mut Bundle, at: &Cursor) -> bool {
    if !at.value.is_object() {
        at.blame(&mut bundle.problems, "it must be a set of fields");
        return false;
    }
    for (name, schema) in known_fields() {
        let part = field(at, name);
        if !part.value.is_null() {
            conform(&part, schema, &mut bundle.problems);
        } else if name == "ips" || name == "subnet" {
            part.blame(&mut bundle.problems, "it is missing; add it");
        }
    }
    for (_, unknown) in at.fields().filter(|(name, _)| !is_known(name)) {
        bundle.warn(&unknown, "Galaxy has no such field, so it is left out");
    }
    true
}

fn node_subnets(bundle: &mut Bundle, at: &Cursor) -> Vec<Range> {
    let (older, newer) = (field(at, "routableSubnet"), field(at, "nodeSubnets"));
    let listed: Vec<Range> = newer.items().filter_map(|item| bundle.network(&item)).collect();
    let Some(only) = bundle.network(&older) else { return listed };
    if listed.iter().any(|subnet| *subnet != only) {
        bundle.warn(
            &newer,
            format!("Galaxy ignores it beside routableSubnet, so the pool serves only the nodes in {only}"),
        );
    }
    vec![only]
}

/// The subnet that Galaxy would use, if that is another and it has all the ranges.
fn around_gateway(subnet: Range, gateway: Address, ranges: &[Range]) -> Option<Range> {
    let length = subnet.prefix_len().filter(|_| subnet.family() == gateway.family())?;
    Some(gateway.range().widened_to(length))
        .filter(|meant| *meant != subnet && ranges.iter().all(|it| meant.contains(*it)))
}
