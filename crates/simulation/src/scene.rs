//! The names, addresses and pools that runs draw on. There are few, so that they collide.

use cadastre_api::keys;
use cadastre_core::{
    Address, Delivery, Family, Kind, NodeRules, Owner, PodRules, Policy, Pool, Range, RangeSet, Rules, ServiceRules,
    Workload,
};
use serde_json::{Value, json};

use crate::{api_server::NAMESPACE, profile::LONGEST_HOLD, state::State, world::World};

pub const POOL_NAMES: [&str; 2] = ["first", "second"];
const PODS: [&str; 5] = ["web-x", "db-0", "web-y", "db-1", "web-z"];

pub fn ranges(texts: &[&str]) -> RangeSet {
    texts.iter().map(|text| text.parse::<Range>().unwrap()).collect()
}

fn workload(name: &str) -> Workload {
    let stable_names = name == "db";
    Workload {
        api_version: "apps/v1".into(),
        kind: if stable_names { "StatefulSet" } else { "Deployment" }.into(),
        namespace: NAMESPACE.into(),
        name: name.into(),
        stable_names,
    }
}

pub fn workload_of(pod: &Owner) -> Option<Workload> {
    pod.name().split_once('-').map(|(name, _)| workload(name))
}

/// The objects that own the pods of `db` or `web`, from the top down.
fn chain_of(name: &str) -> Vec<Value> {
    let object = |kind: &str, name: &str| json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "uid": name}});
    let Workload { kind, stable_names, .. } = workload(name);
    let mut chain = vec![object(&kind, name)];
    if !stable_names {
        let mut revision = object("ReplicaSet", &format!("{name}-h"));
        set_owner(&mut revision, &chain[0]);
        chain.push(revision);
    }
    chain
}

pub fn set_owner(object: &mut Value, owner: &Value) {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    object["metadata"]["ownerReferences"] = json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true}]);
}

/// Gives `db` or `web` this spec, or deletes it.
pub fn set_workload(state: &mut State, name: &str, spec: Option<&Value>) {
    for mut object in chain_of(name) {
        state.workloads.retain(|_, other| other["metadata"] != object["metadata"]);
        if let Some(spec) = spec {
            object["spec"] = spec.clone();
            state.put_workload(object);
        }
    }
}

/// The plainest manifest for this name.
pub fn manifest(owner: &Owner) -> Value {
    let mut object =
        json!({"metadata": {"name": owner.name(), "namespace": owner.namespace().unwrap_or_default()}, "spec": {}});
    match owner.kind() {
        Kind::Node => object["status"] = json!({"addresses": [{"type": "InternalIP", "address": "10.8.0.1"}]}),
        Kind::Service => {}
        Kind::Pod => object["metadata"]["labels"] = json!({keys::FLOATING_IP: "true", "pod-template-hash": "h"}),
    }
    if let Some(controller) = workload_of(owner).and_then(|workload| chain_of(&workload.name).pop()) {
        set_owner(&mut object, &controller);
    }
    object
}

/// Writes an address on an object, as something other than Cadastre would.
pub fn number(object: &mut Value, kind: Kind, address: Address) {
    match kind {
        Kind::Node => object["spec"] = json!({"podCIDR": address.to_string()}),
        Kind::Service => {
            object["spec"] = json!({"clusterIP": address.to_string(), "clusterIPs": [address.to_string()]});
        }
        Kind::Pod => {
            object["metadata"]["annotations"][keys::ADDRESSES] =
                json!(json!([{"address": address.to_string()}]).to_string());
        }
    }
}

pub fn any_kind(world: &World) -> Kind {
    world.one_of(&world.profile.kinds)
}

pub fn any_owner(world: &World, kind: Kind) -> Owner {
    let number = world.dice().usize(..world.profile.names);
    match kind {
        Kind::Node => Owner::node(&format!("n{number}")),
        Kind::Service => Owner::new(kind, NAMESPACE, &format!("s{number}")),
        Kind::Pod => Owner::new(kind, NAMESPACE, PODS[number]),
    }
}

pub fn any_address(world: &World, kind: Kind) -> Address {
    let options: &[&str] = match kind {
        Kind::Node if world.chance(5) => &["10.96.0.0/24"],
        Kind::Node => &["10.1.0.0/23", "10.1.0.0/24", "10.1.1.0/24", "10.1.0.128/25", "10.1.2.0/24", "10.9.0.0/24"],
        Kind::Service => &["10.96.0.2", "10.96.0.3", "10.96.0.4", "10.96.0.5"],
        Kind::Pod => &["10.9.0.1", "10.9.0.2", "10.9.0.3", "10.9.0.4"],
    };
    world.one_of(options).parse().unwrap()
}

pub fn any_policy(world: &World, kind: Kind) -> Policy {
    match kind {
        Kind::Node => Policy::OnDelete,
        Kind::Service => world.one_of(&[Policy::OnDelete, Policy::OnDelete, Policy::Never]),
        Kind::Pod => world.one_of(&[Policy::OnDelete, Policy::WithWorkload, Policy::WithWorkload, Policy::Never]),
    }
}

/// The spec of a workload.
pub fn any_size(world: &World) -> Value {
    json!({"replicas": world.dice().u32(..4), "strategy": {"rollingUpdate": {"maxSurge": world.dice().u32(..2)}}})
}

/// What a user would create. A pod has no node yet.
pub fn any_manifest(world: &World, owner: &Owner) -> Value {
    let (kind, mut object) = (owner.kind(), manifest(owner));
    let mut annotations = json!({});
    let mut maybe = |percent, key: &str, value: String| {
        if world.chance(percent) {
            annotations[key] = value.into();
        }
    };
    let names_a_pool = match kind {
        Kind::Node => 50,
        Kind::Pod if world.profile.pool_edits == 0 => 0,
        _ => 20,
    };
    maybe(names_a_pool, keys::POOL, world.one_of(&POOL_NAMES).into());
    maybe(15, keys::RELEASE_POLICY, any_policy(world, kind).to_string());
    maybe(15, keys::LAST_ADDRESSES, any_address(world, kind).to_string());
    if kind == Kind::Pod {
        maybe(20, keys::POD_GROUP, "blue-green".into());
        // A pod that asks for other ranges ends its hold, as one that names another pool does.
        let asks = names_a_pool / 2;
        maybe(asks, keys::REQUEST, json!([[any_address(world, kind).to_string()]]).to_string());
        maybe(asks, keys::REQUEST, json!([["10.9.0.1-10.9.0.2"], ["10.9.0.2-10.9.0.4"]]).to_string());
    } else if world.chance(18) {
        number(&mut object, kind, any_address(world, kind));
    }
    if kind == Kind::Service && world.chance(25) {
        object["spec"]["ipFamilyPolicy"] = json!("PreferDualStack");
    }
    object["metadata"]["annotations"] = annotations;
    object
}

/// Nothing validates it, as during an outage: it may overlap other pools and cut off holders.
pub fn any_pool(world: &World, kind: Kind, name: &str) -> Pool {
    let is_first = name == POOL_NAMES[0];
    let (ranges, rules) = match kind {
        Kind::Node => {
            let mut ranges = ranges(&[world.one_of(&["10.1.0.0/23", "10.1.0.0/23", "10.1.0.0/22", "10.9.0.0/23"])]);
            let mut block_sizes = vec![(Family::V4, world.one_of(&[23, 24, 24, 25]))];
            if world.chance(25) {
                ranges.insert("fd00:1::/63".parse::<Range>().unwrap());
                block_sizes.push((Family::V6, world.one_of(&[64, 65])));
            }
            (ranges, Rules::Node(NodeRules { block_sizes, ..NodeRules::default() }))
        }
        Kind::Service => {
            let options: &[&[&str]] = if is_first {
                &[&["10.96.0.2"], &["10.96.0.2-10.96.0.3"], &["10.96.0.2-10.96.0.4", "fd00:96::2"]]
            } else {
                &[&["10.96.0.5"], &["10.96.0.4-10.96.0.5", "fd00:96::3"], &["10.1.0.1-10.1.0.2"]]
            };
            (ranges(world.one_of(options)), Rules::Service(ServiceRules::default()))
        }
        Kind::Pod => {
            let options: &[(&str, &str)] = if is_first {
                &[("10.9.0.0/24", "10.9.0.1-10.9.0.2"), ("10.9.0.0/24", "10.9.0.1-10.9.0.4")]
            } else {
                &[
                    ("10.9.0.0/24", "10.9.0.3-10.9.0.4"),
                    ("fd00:9::/64", "fd00:9::1-fd00:9::3"),
                    ("10.1.0.0/24", "10.1.0.200"),
                ]
            };
            // Kube-OVN needs the address before the node is known.
            let delivery = if world.chance(15) { Delivery::KubeOvn } else { Delivery::Native };
            let (subnet, range) = world.one_of(options);
            (ranges(&[range]), Rules::Pod(PodRules { subnet: subnet.parse().ok(), delivery, ..PodRules::default() }))
        }
    };
    Pool {
        policy: any_policy(world, kind),
        hold_for: world.chance(25).then(|| world.up_to(LONGEST_HOLD)),
        disabled: world.chance(4),
        draining: world.chance(4),
        ..Pool::new(name, ranges, rules)
    }
}
