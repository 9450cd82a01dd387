//! Runs in which Services of type `LoadBalancer` compete for a few addresses, and share them, under the usual faults.

mod checks;
mod metallb;
mod requests;
mod scene;
mod tests;
mod users;

use std::{sync::Arc, time::Duration};

pub use checks::after_a_write as check_after_a_write;
pub use requests::patch_through_admission;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    callers::Caller,
    checker::{Checker, Promise},
    operator,
    process::Replicas,
    profile::{GRACE, LONGEST_HOLD, LONGEST_SKEW, Weakness},
    run::{
        EVENTS_AFTER_A_REBUILD, Outcome, TIME_TO_RELEASE, calm_down, check, lose_the_ledger, perform, start_replicas,
    },
    world::World,
};
use scene::Habits;

/// A little more than the controller's longest wait between two tries.
const TIME_TO_SERVE: Duration = Duration::from_secs(35);
/// Each address that is freed can set off another grace and another hold, but there are only a few.
const LONGEST_UNREST: Duration = Duration::from_mins(20);

pub fn run(seed: u64, weakness: Option<Weakness>, keeps_history: bool) -> Outcome {
    perform(World::new(seed, weakness, keeps_history), play)
}

async fn play(world: Arc<World>) {
    let (caller, habits) = (&Caller { world: world.clone(), replicas: Replicas::default() }, Habits::draw(&world));
    world.webhook.set(Arc::downgrade(&caller.replicas)).unwrap();
    world.note("profile", || format!("{:?} {habits:?}", world.profile));
    scene::set(&world, habits);
    world.scheduler.spawn(metallb::run(world.clone()));
    start_replicas(&world, &caller.replicas);
    let events = world.profile.events / 2;
    have_events(caller, habits, events / 3).await;
    if habits.pool_is_late {
        world.server().history.count("pool came late");
        scene::put_pools(&world);
    }
    have_events(caller, habits, events - events / 3).await;
    come_to_rest(&world).await;

    // Only what lies in a pool is adopted.
    scene::put_widest_pools(&world);
    until_quiet_for(&world, Instant::now(), GRACE + TIME_TO_SERVE).await;
    lose_the_ledger(&world, &caller.replicas).await;
    have_events(caller, habits, EVENTS_AFTER_A_REBUILD).await;
}

async fn have_events(caller: &Caller, habits: Habits, events: usize) {
    let Caller { world, replicas } = caller;
    for _ in 0..events {
        let gap = world.one_of(&[0, 0, 0, 5, 5, 50, 1000, 1000, 5000, 20_000, 60_000]);
        sleep(world.up_to(Duration::from_millis(gap))).await;
        if world.chance(world.profile.pool_edits / 2) {
            scene::edit_a_pool(world);
        }
        if world.chance(world.profile.commands) {
            world.scheduler.spawn(operator::run_the_plugin(world.clone(), scene::any_target));
        }
        if world.chance(world.profile.outages) {
            world.scheduler.spawn(operator::break_a_replica(world.clone(), replicas.clone()));
        }
        world.scheduler.spawn(users::act(caller.clone(), habits));
    }
}

/// The controller goes on in the calm, and gives out what is freed. So each deadline counts from its last deed.
async fn come_to_rest(world: &World) {
    calm_down(world).await;
    let (began, release) = (Instant::now(), GRACE + TIME_TO_RELEASE);
    until_quiet_for(world, began, release).await;
    check(world, |checker, state| checker.check_for_leaks(state, true));
    check(world, checks::shares_are_true);
    check(world, Checker::check_that_all_is_adopted);
    check(world, checks::what_was_brought_is_adopted);
    until_quiet_for(world, began, release + LONGEST_HOLD + LONGEST_SKEW + TIME_TO_SERVE).await;
    check(world, |checker, state| checker.check_for_leaks(state, false));
    check(world, checks::all_are_served);

    let claims = world.server().state.claims.clone();
    sleep(GRACE).await;
    if world.server().state.claims != claims {
        world.server().checker.broken(Promise::ServedInTheEnd, "claims are still being written".into(), &[]);
    }
}

async fn until_quiet_for(world: &World, began: Instant, quiet: Duration) {
    let end = || world.server().last_stirred.map_or(began, |last| last.max(began)) + quiet;
    while Instant::now() < end() {
        if began.elapsed() > LONGEST_UNREST {
            world.server().checker.broken(Promise::ServedInTheEnd, "the cluster never comes to rest".into(), &[]);
        }
        sleep_until(end()).await;
    }
}
