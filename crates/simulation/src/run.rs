//! One seed, from an existing cluster through the faults to the calm and a lost ledger.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cadastre_core::{Claim, Kind, Origin, Owner, Tenure};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    api_server::ApiServer,
    callers::Caller,
    checker::{Checker, Violation},
    connection::UNREADABLE_NAMESPACE,
    history::History,
    operator,
    process::{Process, Replicas},
    profile::{GRACE, LONGEST_HOLD, LONGEST_SKEW, Weakness},
    scene::{POOL_NAMES, any_address, any_manifest, any_owner, any_pool, any_size, number, set_workload},
    state::State,
    world::World,
};

/// What the promise allows beyond the grace.
pub const TIME_TO_RELEASE: Duration = Duration::from_secs(30);
/// For requests that were waiting out a stall to finish, once there are no more.
const TIME_TO_FINISH: Duration = Duration::from_secs(5);
pub const EVENTS_AFTER_A_REBUILD: usize = 8;

pub struct Outcome {
    pub violation: Option<Violation>,
    pub history: History,
}

pub fn run(seed: u64, weakness: Option<Weakness>, keeps_history: bool) -> Outcome {
    perform(World::new(seed, weakness, keeps_history), play)
}

/// Runs `script` to its end, or to the first broken promise.
pub fn perform<F: Future<Output = ()> + Send + 'static>(world: World, script: impl FnOnce(Arc<World>) -> F) -> Outcome {
    let world = Arc::new(world);
    let is_over = Arc::new(AtomicBool::new(false));
    world.scheduler.spawn({
        let (script, is_over) = (script(world.clone()), is_over.clone());
        async move {
            let ended = timeout(Duration::from_hours(24), script).await;
            assert!(ended.is_ok(), "the run does not come to an end");
            is_over.store(true, Ordering::Relaxed);
        }
    });
    world.scheduler.run(world.dice(), || is_over.load(Ordering::Relaxed) || world.server().checker.violation.is_some());
    let mut server = world.server();
    Outcome { violation: server.checker.violation.take(), history: std::mem::take(&mut server.history) }
}

async fn play(world: Arc<World>) {
    let (world, replicas) = (&world, &Replicas::default());
    world.note("profile", || format!("{:?}", world.profile));
    set_the_scene(world);
    start_replicas(world, replicas);
    have_events(world, replicas, world.profile.events).await;
    come_to_rest(world).await;
    lose_the_ledger(world, replicas).await;
    have_events(world, replicas, EVENTS_AFTER_A_REBUILD).await;
}

async fn have_events(world: &Arc<World>, replicas: &Replicas, events: usize) {
    for _ in 0..events {
        let gap = world.one_of(&[0, 0, 5, 5, 50, 50, 1000, 1000, 5000, 20_000]);
        sleep(world.up_to(Duration::from_millis(gap))).await;
        if world.chance(world.profile.pool_edits) {
            operator::edit_a_pool_or_workload(world);
        }
        if world.chance(world.profile.commands) {
            world.scheduler.spawn(operator::run_the_plugin(world.clone(), operator::any_target));
        }
        if world.chance(world.profile.outages) {
            world.scheduler.spawn(operator::break_a_replica(world.clone(), replicas.clone()));
        }
        world.scheduler.spawn(Caller { world: world.clone(), replicas: replicas.clone() }.act());
    }
}

/// Pools, workloads, and objects that had their addresses before Cadastre came.
fn set_the_scene(world: &Arc<World>) {
    world.server().checker.pools_stand_still = world.profile.pool_edits == 0;
    for name in ["db", "web"] {
        let size = any_size(world);
        set_workload(&mut world.server().state, name, Some(&size));
    }
    for &kind in &world.profile.kinds {
        for name in &POOL_NAMES[..world.one_of(&[1, 2, 2])] {
            let pool = any_pool(world, kind, name);
            world.server().put_pool(pool);
        }
        let (owner, address) = (any_owner(world, kind), any_address(world, kind));
        let mut object = any_manifest(world, &owner);
        number(&mut object, kind, address);
        (object["metadata"]["uid"], object["spec"]["nodeName"]) = (json!("old"), json!("n0"));
        let mut server = world.server();
        if world.chance(50) && server.checker.unadopted.iter().all(|(_, other)| !other.range().overlaps(address)) {
            server.checker.unadopted.insert((owner, address));
            server.store("was there before", kind, object);
        }
    }
    // Their addresses are the lowest, and their owners ran under another IPAM, so each has to be read again and again.
    for number in 0..world.profile.crowd {
        let owner = Owner::new(Kind::Pod, UNREADABLE_NAMESPACE, &format!("p{number}"));
        let claim = Claim::new(format!("10.0.0.{number}").parse().unwrap(), Some(owner), Origin::Imported);
        world.server().write_claim("plugin", None, &Claim { tenure: Tenure::Foreign, ..claim }).unwrap();
    }
    if world.profile.crowd > 0 {
        world.note("crowd imported", String::new);
    }
}

pub fn check(world: &World, examine: impl FnOnce(&mut Checker, &State)) {
    let ApiServer { checker, state, .. } = &mut *world.server();
    examine(checker, state);
}

/// Ends the faults, and waits for the requests that they have held up.
pub async fn calm_down(world: &World) {
    world.set_calm(true);
    for _ in 0..2 {
        world.until_no_stall_is_left().await;
        sleep(TIME_TO_FINISH).await;
    }
    world.note("at rest", String::new);
}

pub async fn come_to_rest(world: &World) {
    calm_down(world).await;
    sleep(GRACE + TIME_TO_RELEASE).await;
    check(world, |checker, state| checker.check_for_leaks(state, true));
    check(world, Checker::check_that_all_is_adopted);
    sleep(LONGEST_HOLD + LONGEST_SKEW).await;
    check(world, |checker, state| checker.check_for_leaks(state, false));
}

/// Running replicas must bring back the claim of every live address. So must new ones, under
/// faults, before they serve.
pub async fn lose_the_ledger(world: &Arc<World>, replicas: &Replicas) {
    world.server().lose_every_claim();
    sleep(TIME_TO_FINISH * 2).await;
    check(world, Checker::check_that_all_is_adopted);

    for replica in replicas.lock().iter() {
        replica.kill();
    }
    // The first loss has freed what was held, and a controller's patch may be on its way with one of those addresses.
    world.until_no_stall_is_left().await;
    sleep(TIME_TO_FINISH).await;
    world.server().lose_every_claim();
    world.set_calm(false);
    start_replicas(world, replicas);
    while !replicas.lock().iter().any(|replica| replica.is_serving()) {
        sleep(Duration::from_secs(1)).await;
    }
}

pub fn start_replicas(world: &Arc<World>, replicas: &Replicas) {
    *replicas.lock() = (0..world.profile.replicas).map(|_| Process::start_replica(world)).collect();
}
