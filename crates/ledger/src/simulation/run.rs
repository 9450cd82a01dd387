//! One seed, from an existing cluster through the faults to the calm and a lost ledger.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cadastre_core::{Demand, Live};
use tokio::time::{sleep, timeout};

use super::{
    GRACE, LONGEST_HOLD, LONGEST_SKEW, Weakness, callers,
    checker::Violation,
    history::History,
    operator,
    process::Process,
    scene::{POOL_NAMES, object_for, workload},
    world::World,
};

/// What the promise allows beyond the grace.
const TIME_TO_RELEASE: Duration = Duration::from_secs(30);
/// For requests that were waiting out a stall to finish, once there are no more.
const TIME_TO_FINISH: Duration = Duration::from_secs(5);
const EVENTS_AFTER_A_REBUILD: usize = 8;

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
    // They refer back to the world, which could otherwise never be dropped.
    world.replicas.lock().clear();
    let mut server = world.server();
    Outcome { violation: server.checker.violation.take(), history: std::mem::take(&mut server.history) }
}

async fn play(world: Arc<World>) {
    let world = &world;
    world.note("profile", || format!("{:?}", world.profile));
    set_the_scene(world);
    have_events(world, world.profile.events).await;
    come_to_rest(world).await;
    lose_the_ledger(world).await;
}

async fn have_events(world: &Arc<World>, events: usize) {
    for _ in 0..events {
        let gap = world.one_of(&[0, 0, 5, 5, 50, 50, 1000, 1000, 5000, 20_000]);
        sleep(world.up_to(Duration::from_millis(gap))).await;
        if world.chance(world.profile.pool_edits) {
            operator::edit_a_pool_or_workload(world);
        }
        if world.chance(world.profile.commands) {
            world.scheduler.spawn(operator::run_the_plugin(world.clone()));
        }
        if world.chance(world.profile.outages) {
            world.scheduler.spawn(operator::break_a_replica(world.clone()));
        }
        world.scheduler.spawn(callers::act(world.clone()));
    }
}

/// Pools, workloads, and objects that had their addresses before Cadastre came.
fn set_the_scene(world: &Arc<World>) {
    world.server().checker.pools_stand_still = world.profile.pool_edits == 0;
    for name in ["db", "web"] {
        world.server().scales.insert(workload(name), world.any_scale());
    }
    for &kind in &world.profile.kinds {
        for name in &POOL_NAMES[..world.one_of(&[1, 2, 2])] {
            let pool = world.any_pool(kind, name);
            world.server().put_pool(pool);
        }
        let (owner, address) = (world.any_owner(kind), world.any_address(kind));
        let mut request = world.any_request(&owner);
        if let Demand::Pod(pod) = &mut request.demand {
            pod.host = Some(world.any_host());
        }
        let mut server = world.server();
        if world.chance(50) && server.checker.unadopted.iter().all(|(_, other)| !other.range().overlaps(address)) {
            server.checker.unadopted.insert((owner, address));
            server.store("was there before", Live { addresses: vec![address], ..object_for(&request, "old".into()) });
        }
    }
    start_replicas(world);
}

async fn come_to_rest(world: &World) {
    world.set_calm(true);
    for _ in 0..2 {
        world.until_no_stall_is_left().await;
        sleep(TIME_TO_FINISH).await;
    }
    world.note("at rest", String::new);
    sleep(GRACE + TIME_TO_RELEASE).await;
    world.server().check_for_leaks(true);
    world.server().check_that_all_is_adopted();
    sleep(LONGEST_HOLD + LONGEST_SKEW).await;
    world.server().check_for_leaks(false);
}

/// Running replicas must bring back the claim of every live address. So must new ones, under
/// faults, before they serve.
async fn lose_the_ledger(world: &Arc<World>) {
    world.server().lose_every_claim();
    sleep(TIME_TO_FINISH * 2).await;
    world.server().check_that_all_is_adopted();

    for replica in world.replicas.lock().iter() {
        replica.kill();
    }
    sleep(TIME_TO_FINISH).await;
    world.server().lose_every_claim();
    world.set_calm(false);
    start_replicas(world);
    while !world.replicas.lock().iter().any(|replica| replica.is_serving()) {
        sleep(Duration::from_secs(1)).await;
    }
    have_events(world, EVENTS_AFTER_A_REBUILD).await;
}

fn start_replicas(world: &Arc<World>) {
    *world.replicas.lock() = (0..world.profile.replicas).map(|_| Process::start_replica(world)).collect();
}
