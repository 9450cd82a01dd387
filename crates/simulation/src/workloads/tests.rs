//! The tests that play many seeds with chains of owners.

use super::run;
use crate::{
    checker::Promise,
    profile::Weakness,
    seeds::{assert_caught_by, assert_kept},
};

const QUICK_SEEDS: u64 = 60;
const TEST: &str = "workloads_keep";

/// What the runs must go through, and the most seeds that it may take to do so once.
const EXPECTED: [(&str, u64); 3] = [
    ("machine started, job ran, claim passed on, hold, release", 1),
    ("address shared, target forged", 3),
    ("pod adopted, pod orphaned, job orphaned, was there before, pool came late, reserved", 10),
];

#[test]
fn workloads_keep_the_promises_under_faults() {
    assert_kept(run, TEST, QUICK_SEEDS, &EXPECTED);
}

#[test]
fn a_hold_is_lost_without_the_chain_of_owners() {
    assert_caught_by(run, TEST, Weakness::NoChainOfOwners, &[Promise::HoldsAreKept]);
}

#[test]
fn a_forged_target_gets_the_address_without_the_read_of_its_migration() {
    assert_caught_by(run, TEST, Weakness::NoMigrationRead, &[Promise::NoDuplicate]);
}

#[test]
fn a_running_pods_address_is_given_out_without_a_list_for_new_ranges() {
    assert_caught_by(run, TEST, Weakness::NoListForNewRanges, &[Promise::NoDuplicate]);
}
