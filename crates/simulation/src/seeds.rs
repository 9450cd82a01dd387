//! The tests that play many seeds.
//!
//! `CADASTRE_SIM_SEEDS` is how many seeds to run, and `CADASTRE_SIM_FIRST_SEED` the first of them.

use cadastre_core::Kind;
use cadastre_ledger::Safeguard;

use crate::{
    balancers,
    checker::Promise,
    history::Counts,
    profile::Weakness,
    run::{Outcome, run},
    workloads,
    world::World,
};

pub const QUICK_SEEDS: u64 = 250;
const MOST_REPORTS: usize = 10;
/// A weakness that this many seeds miss would need a sharper simulation.
const SEEDS_TO_CATCH_A_WEAKNESS: u64 = 10_000;

/// What the runs must go through, and the most seeds that it may take to do so once.
const EXPECTED: [(&str, u64); 3] = [
    (
        "claim, renew, adopt, hold, release, conflict, node created, node patched, node fenced, service created, \
         pod bound, name used again, pool stored, admission stalled, request rejected, cancelled, request lost, \
         reply lost, request is late, watch frozen, watch relisted, process paused, ledger lost",
        1,
    ),
    (
        "watch known to be broken, label removed in flight, pod created, service widened, service narrowed, service bypassed, was there before, claim passed on, \
         request abandoned, patch stalled, replica crashed, pool deleted, ServiceCIDR added, workload scaled, \
         reserved, imported, released, leak fixed",
        8,
    ),
    ("transferred, policy set, crowd imported", 40),
];

pub fn from_environment(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, which is not a whole number")))
}

/// Plays one seed, with a weakness or without, and keeps its history or not.
pub type Run = fn(u64, Option<Weakness>, bool) -> Outcome;

/// Plays a failed seed again to get its history: all of it, or what mentions the parties.
fn report(run: Run, test: &str, seed: u64, in_full: bool) -> String {
    let outcome = run(seed, None, true);
    let violation = outcome.violation.expect("a seed plays the same way every time");
    let mut lines = outcome.history.lines.unwrap_or_default();
    lines.retain(|line| in_full || violation.subjects.iter().any(|subject| line.contains(subject)));
    format!(
        "{}\n\nseed {seed} breaks {:?}: {}\nfor its whole history: CADASTRE_SIM_FIRST_SEED={seed} CADASTRE_SIM_SEEDS=1 \
         cargo test -p cadastre-simulation {test}",
        lines.join("\n"),
        violation.promise,
        violation.how
    )
}

#[test]
fn the_promises_hold_under_faults() {
    assert_kept(run, "the_promises_hold", QUICK_SEEDS, &EXPECTED);
}

/// Every seed must keep the promises. `test` is a filter for the test that calls this.
pub fn assert_kept(run: Run, test: &str, quick_seeds: u64, expected: &[(&str, u64)]) {
    let first = from_environment("CADASTRE_SIM_FIRST_SEED").unwrap_or(0);
    let seeds = from_environment("CADASTRE_SIM_SEEDS").unwrap_or(quick_seeds);
    let (mut counts, mut failed) = (Counts::new(), Vec::new());
    for seed in (first..).take(usize::try_from(seeds).unwrap()) {
        let outcome = std::panic::catch_unwind(|| run(seed, None, false));
        let outcome = outcome.unwrap_or_else(|_| panic!("seed {seed} panics, as shown above"));
        if outcome.violation.is_some() {
            println!("\n{}", report(run, test, seed, seeds == 1));
            failed.push(seed);
            assert!(failed.len() < MOST_REPORTS, "seeds {failed:?} failed, and no more were tried");
        }
        for (what, count) in outcome.history.counts {
            *counts.entry(what).or_default() += count;
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    println!("{seeds} seeds from {first} kept the promises, through {counts:#?}");

    // A ledger that refused everything would keep them too.
    for (names, seeds_for_one) in expected.iter().filter(|_| seeds >= quick_seeds) {
        for what in names.split(", ") {
            let count = counts.get(what).copied().unwrap_or(0);
            assert!(count >= seeds / seeds_for_one, "{seeds} seeds got as far as {what:?} only {count} times");
        }
    }
}

#[test]
fn a_seed_plays_the_same_way_every_time() {
    for (seed, run) in (0..12).zip([run, balancers::run, run, workloads::run].into_iter().cycle()) {
        let [first, second] = [(); 2].map(|()| run(seed, None, true).history.lines.unwrap());
        assert_eq!(first, second, "seed {seed}");
    }
}

fn assert_caught(weakness: Weakness, promises: &[Promise]) {
    assert_caught_by(run, "the_promises_hold", weakness, promises);
}

/// Some seed must break one of `promises` with the weakness, and keep them all without it.
pub fn assert_caught_by(run: Run, test: &str, weakness: Weakness, promises: &[Promise]) {
    let catch = |seed| {
        let violation = run(seed, Some(weakness), false).violation?;
        promises.contains(&violation.promise).then_some((seed, violation))
    };
    // Passing over runs of the wrong kind keeps the search for the rarest weaknesses short.
    let is_promising = |seed: &u64| {
        let profile = World::new(*seed, None, false).profile;
        match weakness {
            Weakness::Without(Safeguard::Lanes) => profile.crowd > 0,
            // A run with a crowd takes many times as long.
            _ if profile.crowd > 0 => false,
            Weakness::Without(Safeguard::WatchBarrier) => profile.kinds.contains(&Kind::Node),
            Weakness::Without(Safeguard::TakeoverRead) => profile.kinds == [Kind::Pod],
            Weakness::Without(Safeguard::Fence) => profile.kinds == [Kind::Node],
            _ => true,
        }
    };
    let caught = (0..SEEDS_TO_CATCH_A_WEAKNESS).filter(is_promising).find_map(catch);
    let (seed, violation) = caught.unwrap_or_else(|| panic!("{weakness:?} went unnoticed"));
    println!("{weakness:?} is caught by seed {seed}: {}", violation.how);
    if let Some(seeds) = from_environment("CADASTRE_SIM_SEEDS") {
        println!("{weakness:?} is caught by {} of {seeds} seeds", (0..seeds).filter_map(catch).count());
    }
    assert!(run(seed, None, false).violation.is_none(), "\n{}", report(run, test, seed, false));
}

pub const SAFETY: &[Promise] = &[Promise::NoDuplicate, Promise::NothingTakenFromTheLiving];

#[test]
fn blocks_overlap_without_the_watch_barrier() {
    assert_caught(Weakness::Without(Safeguard::WatchBarrier), &[Promise::NoDuplicate]);
}

#[test]
fn an_address_is_lost_without_the_delete_preconditions() {
    assert_caught(Weakness::NoDeletePreconditions, SAFETY);
}

#[test]
fn an_address_is_lost_without_renewal() {
    assert_caught(Weakness::Without(Safeguard::Renewal), SAFETY);
}

#[test]
fn an_address_is_lost_without_the_handed_out_once_rule() {
    assert_caught(Weakness::Without(Safeguard::HandedOutOnce), SAFETY);
}

#[test]
fn an_address_is_lost_without_the_grace() {
    assert_caught(Weakness::Without(Safeguard::Grace), SAFETY);
}

#[test]
fn an_address_is_lost_without_the_live_read() {
    assert_caught(Weakness::Without(Safeguard::LiveRead), SAFETY);
}

#[test]
fn an_address_is_lost_without_the_read_before_a_takeover() {
    assert_caught(Weakness::Without(Safeguard::TakeoverRead), SAFETY);
}

#[test]
fn an_address_is_lost_without_the_node_fence() {
    assert_caught(Weakness::Without(Safeguard::Fence), SAFETY);
}

#[test]
fn a_pod_is_lost_from_sight_without_the_bindings_precondition() {
    assert_caught(Weakness::NoBindingPrecondition, &[Promise::Rebuilt]);
}

#[test]
fn unreadable_owners_hold_up_releases_without_the_lanes() {
    assert_caught(Weakness::Without(Safeguard::Lanes), &[Promise::NoLeak]);
}

#[test]
fn addresses_leak_without_upkeep() {
    assert_caught(Weakness::NoUpkeep, &[Promise::NoLeak]);
}

#[test]
fn a_replica_serves_too_early_without_adoption() {
    assert_caught(Weakness::NoAdoption, &[Promise::Rebuilt]);
}
