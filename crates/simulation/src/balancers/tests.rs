//! The tests that play many seeds with load balancers.

use cadastre_ledger::Safeguard;

use super::run;
use crate::{
    checker::Promise,
    profile::Weakness,
    seeds::{SAFETY, assert_caught_by, assert_kept},
};

const QUICK_SEEDS: u64 = 60;
const TEST: &str = "load_balancers_keep";

/// What the runs must go through, and the most seeds that it may take to do so once.
const EXPECTED: [(&str, u64); 3] = [
    (
        "balancer created, stored on a shared address, sharing refused, status written, balancer answered, ports changed",
        2,
    ),
    (
        "created in an outage, served later, pool came late, was there before, move asked by number, move asked by pool, \
         key changed, type given up, type regained, annotations dropped, hold, reserved, released",
        20,
    ),
    ("families changed", 40),
];

#[test]
fn load_balancers_keep_the_promises_under_faults() {
    assert_kept(run, TEST, QUICK_SEEDS, &EXPECTED);
}

fn assert_caught(safeguard: Safeguard, promises: &[Promise]) {
    assert_caught_by(run, TEST, Weakness::Without(safeguard), promises);
}

#[test]
fn a_port_is_given_twice_without_the_ports_on_the_claim() {
    assert_caught(Safeguard::SharedPorts, &[Promise::NoPortTwice]);
}

#[test]
fn a_share_is_lost_without_its_grace() {
    assert_caught(Safeguard::ShareGrace, SAFETY);
}

#[test]
fn a_share_is_lost_without_the_read_of_its_owner() {
    assert_caught(Safeguard::ShareRead, SAFETY);
}
