//! Galaxy's pools and FloatingIP objects.

use std::sync::LazyLock;

use cadastre_core::{Claim, Origin, Owner, Placement, Policy, PoolId, PoolKind, Workload};
use serde_json::{Value, json};

use super::{bundle::Bundle, schema::conform};
use crate::{
    files::{self, Cursor, Document},
    manifest::{self, distinct},
    names,
};

static POOL: LazyLock<Value> = LazyLock::new(|| {
    let (text, texts) = (json!({"type": "string"}), json!({"type": "array", "items": {"type": "string"}}));
    json!({"type": "object", "required": ["ips", "subnet"], "properties": {
        "nodeSubnets": texts, "routableSubnet": text, "ips": texts, "subnet": text, "gateway": text,
        "vlan": {"type": "integer", "minimum": 0, "maximum": 4094},
    }})
});

pub fn is_pool(at: &Cursor) -> bool {
    at.fields().any(|(field, _)| POOL["properties"].get(field).is_some())
}

pub fn read_config_map(bundle: &mut Bundle, at: &Cursor) {
    let pools = at.get("data").get("floatingips");
    let Some(text) = pools.value.as_str() else {
        let problem = "it must hold Galaxy's pools as a JSON string; the ConfigMap to import is floatingip-config";
        return pools.blame(&mut bundle.problems, problem);
    };
    for pool in files::parse_embedded(&pools, text, &mut bundle.problems).iter().flat_map(Document::objects) {
        read_pool(bundle, &pool);
    }
}

pub fn read_pool(bundle: &mut Bundle, at: &Cursor) {
    let before = bundle.problems.count();
    conform(at, &POOL, &mut bundle.problems);
    let (subnet, ranges) = (bundle.range(&at.get("subnet")), bundle.ranges(&at.get("ips")));
    let gateway = bundle.address(&at.get("gateway"));
    let (older, mut node_subnets) = (at.get("routableSubnet"), bundle.ranges(&at.get("nodeSubnets")));
    match bundle.range(&older) {
        Some(only) if node_subnets.iter().all(|subnet| *subnet == only) => node_subnets = vec![only],
        Some(_) => older.blame(&mut bundle.problems, "nodeSubnets says otherwise; keep the one that is right"),
        None => {}
    }
    let Some(subnet) = subnet.filter(|_| bundle.problems.count() == before) else { return };
    // Left empty, either would mean "all" in a PodIPPool.
    let Some(first) = ranges.iter().min() else {
        return at.get("ips").blame(&mut bundle.problems, "it is empty; list a range, or remove this pool");
    };
    if node_subnets.is_empty() {
        return at.get("nodeSubnets").blame(&mut bundle.problems, "it is missing; list the nodes' subnets");
    }
    // Galaxy's pools have no names and may share a subnet, but never their first address.
    let parts = first.first_ip().to_string();
    let name = format!("galaxy-{}", parts.replace(['.', ':'], "-").trim_end_matches('-'));
    let spec = json!({
        "subnet": manifest::cidr(subnet),
        "ranges": distinct(&ranges),
        "gateway": gateway.map(|gateway| gateway.to_string()),
        "vlan": at.value["vlan"].as_u64().filter(|vlan| *vlan > 0),
        "nodeSubnets": distinct(node_subnets),
        "delivery": bundle.galaxy_delivery,
        "network": bundle.galaxy_network,
        // Galaxy's named pools pass addresses between namespaces.
        "sharedGroups": true,
    });
    bundle.add_pool(at, PoolKind::Pod, manifest::pool(&PoolId { kind: PoolKind::Pod, name }, spec));
}

pub fn read_floating_ip(bundle: &mut Bundle, at: &Cursor) {
    let (metadata, spec) = (at.get("metadata"), at.get("spec"));
    let (name, key, policy) = (metadata.get("name"), spec.get("key"), spec.get("policy"));
    let address = name.checked(&mut bundle.problems, names::address(name.text()));
    if metadata.value["labels"].get("reserved").is_some() {
        let note = Some(format!("reserved in Galaxy {:.200}", key.text()).trim_end().into());
        return address
            .map_or((), |address| bundle.add_claim(at, Claim { note, ..Claim::new(address, None, Origin::Reserved) }));
    }
    let number = if policy.value.is_null() { Some(0) } else { policy.value.as_u64() };
    let known = [(0, Policy::OnDelete), (1, Policy::WithWorkload), (2, Policy::Never)];
    let known = known.into_iter().find(|(known, _)| number == Some(*known)).map(|(_, policy)| policy);
    let policy =
        policy.checked(&mut bundle.problems, known.ok_or("it must be 0 (on delete), 1 (immutable) or 2 (never)"));
    let holder = Holder::of(key.text()).ok_or_else(|| {
        format!("{} is not a Galaxy key such as sts_NS_APP_POD, dp_NS_APP_POD, dp_NS_APP_ or pool__NAME_", key.value)
    });
    let holder = key.checked(&mut bundle.problems, holder);
    if let (Some(address), Some(policy), Some(Holder { owner, workload, group })) = (address, policy, holder) {
        // Galaxy never releases the addresses of a named pool.
        let policy = if group.is_some() { Policy::Never } else { policy };
        let placement = Placement { workload, group, ..Placement::default() };
        bundle.add_claim(at, Claim { policy, placement, ..Claim::new(address, owner, Origin::Imported) });
    }
}

#[derive(Default)]
struct Holder {
    owner: Option<Owner>,
    workload: Option<Workload>,
    group: Option<String>,
}

impl Holder {
    fn of(key: &str) -> Option<Self> {
        let (group, key) = match key.strip_prefix("pool__") {
            Some(rest) => rest
                .split_once('_')
                .filter(|(group, _)| !group.is_empty())
                .map(|(group, key)| (Some(group.into()), key))?,
            None => (None, key),
        };
        let [prefix, namespace, app, pod] = key.split('_').collect::<Vec<_>>()[..] else {
            return (key.is_empty() && group.is_some()).then(|| Self { group, ..Self::default() });
        };
        let known = match prefix {
            "sts" => Some(("apps/v1", "StatefulSet", true)),
            "dp" => Some(("apps/v1", "Deployment", false)),
            "tapp" => Some(("apps.tkestack.io/v1", "TApp", true)),
            // A bare pod, or one of another kind: the address waits for the pod's name.
            _ => None,
        };
        let workload = match known {
            Some((api_version, kind, stable_names)) => Some(Workload {
                api_version: api_version.into(),
                kind: kind.into(),
                namespace: names::object_name(namespace).ok()?,
                name: names::object_name(app).ok()?,
                stable_names,
            }),
            None => None,
        };
        let is_parked = prefix == "dp" && pod.is_empty();
        let owner = if is_parked { None } else { Some(format!("pod/{namespace}/{pod}").parse().ok()?) };
        Some(Self { owner, workload, group })
    }
}
