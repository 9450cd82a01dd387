//! The pools, names, keys and ports of a run with load balancers. There are few, so that they collide.

use cadastre_api::keys;
use cadastre_core::{Address, Balancer, BalancerRules, Kind, Limits, Owner, Pool, PoolId, PoolKind, Quota, Rules};
use serde_json::{Value, json};

use super::requests::give_a_cluster_ip;
use crate::{
    api_server::NAMESPACE,
    profile::LONGEST_HOLD,
    scene::{POOL_NAMES, any_policy, manifest, ranges},
    world::World,
};

const OTHER_NAMESPACE: &str = "b";
/// What each pool may have, with the widest last. The two never overlap.
const RANGES: [[&[&str]; 3]; 2] = [
    [&["192.0.2.1"], &["192.0.2.1-192.0.2.2"], &["192.0.2.1-192.0.2.3", "2001:db8::1-2001:db8::2"]],
    [&["192.0.2.4"], &["192.0.2.4", "2001:db8::4"], &["192.0.2.4", "2001:db8::4"]],
];
const ADDRESSES: [&str; 6] = ["192.0.2.1", "192.0.2.1", "192.0.2.2", "192.0.2.2", "192.0.2.3", "192.0.2.4"];

/// What the users of one run are like.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    /// In every hundred Services.
    pub keys: u32,
    pub numbers: u32,
    pub other_namespace: u32,
    pub pool_is_late: bool,
}

impl Habits {
    pub fn draw(world: &World) -> Self {
        Self {
            keys: world.one_of(&[0, 60, 90, 100, 100]),
            numbers: world.one_of(&[0, 15, 40]),
            other_namespace: world.one_of(&[0, 0, 25]),
            pool_is_late: world.chance(25),
        }
    }
}

pub fn any_service(world: &World, habits: Habits) -> Owner {
    let namespace = if world.chance(habits.other_namespace) { OTHER_NAMESPACE } else { NAMESPACE };
    Owner::new(Kind::Service, namespace, &any_name(world))
}

fn any_name(world: &World) -> String {
    format!("s{}", world.dice().usize(..world.profile.names.max(2)))
}

pub fn any_address(world: &World) -> Address {
    world.one_of(&ADDRESSES).parse().unwrap()
}

pub fn any_target(world: &World) -> (Address, Owner) {
    (any_address(world), Owner::new(Kind::Service, NAMESPACE, &any_name(world)))
}

pub fn any_key(world: &World, habits: Habits) -> Value {
    json!(world.chance(habits.keys).then(|| world.one_of(&["red", "red", "red", "blue"])))
}

pub fn any_ports(world: &World) -> Value {
    let ports: &[u16] = world.one_of(&[&[80][..], &[81], &[82], &[83], &[80, 81], &[82, 83]]);
    ports.iter().map(|port| json!({"port": port})).collect()
}

/// A Service of type `LoadBalancer`, with this merge patch applied.
pub fn balancer(owner: &Owner, patch: &Value) -> Value {
    let mut service = manifest(owner);
    service["spec"]["type"] = json!("LoadBalancer");
    json_patch::merge(&mut service, patch);
    service
}

/// The pools, unless they come late, and up to two Services that another allocator has put on one address.
pub fn set(world: &World, habits: Habits) {
    world.server().has_wide_service_cidrs = true;
    world.server().second_namespace = (habits.other_namespace > 0).then_some(OTHER_NAMESPACE);
    world.server().checker.pools_are_known = world.profile.pool_edits == 0 && !habits.pool_is_late;
    if !habits.pool_is_late {
        put_pools(world);
    }
    let (address, count) = (any_address(world), world.one_of(&[0, 0, 1, 2]));
    for number in 0..count {
        let owner = Owner::new(Kind::Service, NAMESPACE, &format!("s{number}"));
        let mut service = balancer(
            &owner,
            &json!({
                "metadata": {"uid": "old", "annotations": {keys::SHARING_KEY: (count > 1).then_some("red")}},
                "spec": {"ports": [{"port": 80 + number}]},
                "status": {"loadBalancer": {"ingress": [{"ip": address.to_string()}]}},
            }),
        );
        give_a_cluster_ip(world, &owner, &mut service);
        let mut server = world.server();
        server.checker.brought.insert((owner.in_use(PoolKind::LoadBalancer), address));
        server.store("was there before", Kind::Service, service);
    }
}

fn any_pool(world: &World, place: usize, texts: &[&str]) -> Pool {
    let delivery = world.one_of(&[Balancer::Status, Balancer::MetalLb]);
    let per_namespace = world.chance(20).then(|| world.one_of(&[1, 2]));
    Pool {
        policy: any_policy(world, Kind::Service),
        hold_for: world.chance(25).then(|| world.up_to(LONGEST_HOLD)),
        limits: Limits { quota: Quota { per_namespace, ..Quota::default() }, max_hold: None },
        disabled: world.chance(4),
        draining: world.chance(4),
        ..Pool::new(
            POOL_NAMES[place],
            ranges(texts),
            Rules::LoadBalancer(BalancerRules { delivery, ..BalancerRules::default() }),
        )
    }
}

fn put_any_pool(world: &World, place: usize) {
    let pool = any_pool(world, place, world.one_of(&RANGES[place]));
    world.server().put_pool(pool);
}

pub fn put_pools(world: &World) {
    (0..world.one_of(&[1, 2])).for_each(|place| put_any_pool(world, place));
}

pub fn put_widest_pools(world: &World) {
    for (place, [.., widest]) in RANGES.iter().enumerate() {
        let pool = any_pool(world, place, widest);
        world.server().put_pool(pool);
    }
}

pub fn edit_a_pool(world: &World) {
    let place = world.one_of(&[0, 1]);
    if world.chance(20) {
        world.server().delete_pool(&PoolId { kind: PoolKind::LoadBalancer, name: POOL_NAMES[place].into() });
    } else {
        put_any_pool(world, place);
    }
}
