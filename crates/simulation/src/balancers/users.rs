//! What users do to their Services.

use cadastre_api::keys;
use cadastre_core::{Kind, Owner};
use serde_json::{Value, json};

use super::{
    metallb,
    requests::{Update, create, update},
    scene::{Habits, any_address, any_key, any_ports, any_service, balancer},
};
use crate::{
    callers::Caller,
    scene::{POOL_NAMES, any_policy},
    world::World,
};

/// Creates, changes or deletes one Service, whether or not that makes sense just now.
pub async fn act(caller: Caller, habits: Habits) {
    let world = &caller.world;
    let owner = any_service(world, habits);
    let stored = world.server().state.objects.get(&owner).map(|object| object.json.clone());
    match (stored, world.dice().u32(..100)) {
        (None, _) | (Some(_), ..5) => create(&caller, &owner, any_manifest(world, habits, &owner)).await,
        (Some(stored), ..70) => drop(update(&caller, &owner, &any_update(world, habits, &stored)).await),
        (Some(_), _) => {
            world.server().delete(&owner);
            world.server().collect_ip_addresses();
            if world.chance(30) {
                create(&caller, &owner, any_manifest(world, habits, &owner)).await;
            }
        }
    }
}

fn annotated(key: &str, value: &Value) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn by_number(world: &World) -> Value {
    let address = json!(any_address(world).to_string());
    match world.dice().u32(..6) {
        0 => json!({"spec": {"loadBalancerIP": address}}),
        1 => annotated(metallb::ADDRESSES, &address),
        _ => annotated(keys::LOAD_BALANCER_IPS, &address),
    }
}

fn any_terms(world: &World, habits: Habits) -> Value {
    json!({"metadata": {"annotations": {keys::SHARING_KEY: any_key(world, habits)}}, "spec": {"ports": any_ports(world)}})
}

fn any_manifest(world: &World, habits: Habits, owner: &Owner) -> Value {
    let mut service = balancer(owner, &any_terms(world, habits));
    for (percent, patch) in [
        (habits.numbers, by_number(world)),
        (15, annotated(keys::RELEASE_POLICY, &json!(any_policy(world, Kind::Service).to_string()))),
        (10, json!({"spec": {"ipFamilyPolicy": "PreferDualStack"}})),
        (5, json!({"spec": {"type": "ClusterIP"}})),
    ] {
        if world.chance(percent) {
            json_patch::merge(&mut service, &patch);
        }
    }
    service
}

fn any_update(world: &World, habits: Habits, stored: &Value) -> Update {
    let staying = |what, patch| Update { what, patch, asks_to_move: false };
    let moving = |what, mut patch: Value| {
        if world.chance(40) {
            json_patch::merge(&mut patch, &any_terms(world, habits));
        }
        Update { what, patch, asks_to_move: true }
    };
    match world.dice().u32(..20) {
        _ if stored["spec"]["type"] != "LoadBalancer" => {
            staying("type regained", json!({"spec": {"type": "LoadBalancer"}}))
        }
        _ if world.chance(habits.numbers) => moving("move asked by number", by_number(world)),
        0 => moving("move asked by pool", annotated(keys::LOAD_BALANCER_POOL, &json!(world.one_of(&POOL_NAMES)))),
        1 | 2 => staying("type given up", json!({"spec": {"type": "ClusterIP"}})),
        3 => {
            let is_dual = stored["spec"]["ipFamilyPolicy"] == "PreferDualStack";
            let policy = if is_dual { "SingleStack" } else { "PreferDualStack" };
            staying("families changed", json!({"spec": {"ipFamilyPolicy": policy}}))
        }
        // As `kubectl replace` does, or a controller that writes the annotations anew.
        4..7 => {
            let ours = [keys::LOAD_BALANCER_IPS, keys::LOAD_BALANCER_TOKENS, keys::LOAD_BALANCER_PREVIOUS_IPS];
            let all = ours.into_iter().chain([keys::CLAIM_TOKENS, metallb::ADDRESSES, metallb::SHARING_KEY]);
            let dropped: Value = all.map(|key| (key, Value::Null)).collect();
            staying("annotations dropped", json!({"metadata": {"annotations": dropped}}))
        }
        7..11 => {
            let key = json!(world.one_of(&[Some("red"), Some("blue"), None]).filter(|_| habits.keys > 0));
            staying("key changed", annotated(keys::SHARING_KEY, &key))
        }
        _ => staying("ports changed", json!({"spec": {"ports": any_ports(world)}})),
    }
}
