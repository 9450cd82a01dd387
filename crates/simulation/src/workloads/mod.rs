//! Runs in which pods have chains of owners, machines migrate, and pods of another IPAM run inside the pool.

mod checks;
mod jobs;
mod machines;
mod pods;
mod tests;

use std::{sync::Arc, time::Duration};

use cadastre_core::{Address, Kind, Owner, PodRules, Policy, Pool, Rules};
pub use checks::{Kept, after_a_write as check_after_a_write, may_share};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    api_server::NAMESPACE,
    callers::Caller,
    operator,
    process::Replicas,
    profile::{LONGEST_HOLD, Weakness},
    run::{EVENTS_AFTER_A_REBUILD, Outcome, come_to_rest, lose_the_ledger, perform, start_replicas},
    scene::{any_address, ranges},
    world::World,
};

pub fn run(seed: u64, weakness: Option<Weakness>, keeps_history: bool) -> Outcome {
    perform(World::new(seed, weakness, keeps_history), play)
}

async fn play(world: Arc<World>) {
    let caller = &Caller { world: world.clone(), replicas: Replicas::default() };
    let (is_pool_late, events) = (world.chance(30), world.profile.events);
    world.note("profile", || format!("{:?}", world.profile));
    if world.chance(50) {
        put_a_stranger(&world, is_pool_late);
    }
    start_replicas(&world, &caller.replicas);
    if is_pool_late {
        sleep(world.up_to(Duration::from_mins(1))).await;
        world.server().history.count("pool came late");
    }
    put_the_pool(&world);
    have_events(caller, events).await;
    come_to_rest(&world).await;
    lose_the_ledger(&world, &caller.replicas).await;
    have_events(caller, EVENTS_AFTER_A_REBUILD).await;

    // No hold may outlast every owner.
    world.set_calm(true);
    world.until_no_stall_is_left().await;
    sleep(pods::LONGEST_START).await;
    world.server().state.workloads.clear();
    pods::delete_where(&world, |_| true);
    come_to_rest(&world).await;
}

fn put_the_pool(world: &World) {
    let rules = Rules::Pod(PodRules { subnet: "10.9.0.0/24".parse().ok(), ..PodRules::default() });
    let pool = Pool {
        policy: world.one_of(&[Policy::WithWorkload, Policy::WithWorkload, Policy::Never, Policy::OnDelete]),
        hold_for: world.chance(15).then(|| world.up_to(LONGEST_HOLD)),
        ..Pool::new("first", ranges(&[world.one_of(&["10.9.0.1-10.9.0.4", "10.9.0.1-10.9.0.8"])]), rules)
    };
    world.server().put_pool(pool);
}

/// A pod that never asked Cadastre, and that its CNI has put on an address of the pool.
fn put_a_stranger(world: &World, is_pool_late: bool) {
    let (owner, address) = (Owner::new(Kind::Pod, NAMESPACE, "stranger"), any_address(world, Kind::Pod));
    let pod = json!({
        "metadata": {"name": owner.name(), "namespace": NAMESPACE, "uid": "stranger"},
        "spec": {"nodeName": "n0"}, "status": {"podIPs": [{"ip": address.to_string()}]},
    });
    let mut server = world.server();
    let excused = if is_pool_late { &mut server.checker.bypassed } else { &mut server.checker.unadopted };
    excused.insert((owner, address));
    server.store("was there before", Kind::Pod, pod);
}

async fn have_events(caller: &Caller, events: usize) {
    let Caller { world, replicas } = caller;
    for _ in 0..events {
        let gap = world.one_of(&[0, 5, 50, 50, 1000, 1000, 5000, 20_000]);
        sleep(world.up_to(Duration::from_millis(gap))).await;
        if world.chance(world.profile.commands / 3) {
            world.scheduler.spawn(operator::run_the_plugin(world.clone(), any_target));
        }
        if world.chance(world.profile.outages) {
            world.scheduler.spawn(operator::break_a_replica(world.clone(), replicas.clone()));
        }
        match world.dice().u32(..100) {
            ..60 => world.scheduler.spawn(machines::act(caller.clone())),
            60..90 => world.scheduler.spawn(jobs::act(caller.clone())),
            _ => pods::delete_any(world),
        }
    }
}

fn any_target(world: &World) -> (Address, Owner) {
    let pod = pods::any(world, |_| true).map(|pod| pod.live.owner.clone());
    (any_address(world, Kind::Pod), pod.unwrap_or_else(|| Owner::new(Kind::Pod, NAMESPACE, "absent")))
}
