//! Which addresses a plan picks, and why it refuses.

use cadastre_core::{Claim, Pool, Reason, Refusal, Request, Tenure, list};

use super::{Plan, consider, plan};
use crate::{
    Landing::{OnOneObject, UntilDeadline, UntilFenced},
    fixture::{ClaimBuilder, NAMESPACE, Wants, World, at, claim, live, main_pool, pool, request, world},
    local::Writer,
};

fn planned(world: &World, request: &Request, wants: &Wants) -> Result<Plan, Refusal> {
    consider(&world.ledger, request, |situation| plan(situation, wants))
}

/// The addresses that were picked, or the reason for the refusal.
fn outcome(world: &World, request: &Request, wants: &Wants) -> String {
    planned(world, request, wants)
        .map_or_else(|refusal| refusal.reason.to_string(), |plan| list(plan.picks.iter().map(|pick| pick.address)))
}

fn others(addresses: &[&str]) -> Vec<Claim> {
    addresses.iter().map(|address| claim(address).of("b").held()).collect()
}

#[test]
fn a_need_takes_its_own_address_then_its_last_then_a_spare_then_a_free_one() {
    let own = || claim("10.0.0.2");
    let with_spare = || world().claims(others(&["10.0.0.4"]));
    let spare = Wants::any().spare("10.0.0.4");
    let both = spare.clone().last("10.0.0.3");
    let nearly_full = world().claims(others(&["10.0.0.1", "10.0.0.3", "10.0.0.4"]));
    for (label, world, wants, expected) in [
        ("reserved before held", world().claims([own().held(), claim("10.0.0.3").reserved()]), &spare, "10.0.0.3"),
        ("held before last", with_spare().claim(own().held()), &both, "10.0.0.2"),
        ("last before a leftover", with_spare().claim(own().requested()), &both, "10.0.0.3"),
        ("a leftover before spare", with_spare().claim(own().requested()), &spare, "10.0.0.2"),
        ("spare before free", with_spare(), &spare, "10.0.0.4"),
        ("free, if there is nothing else", world(), &spare, "10.0.0.1"),
        ("a spare must be at rest", world().claim(claim("10.0.0.4").of("b").held().requested()), &spare, "10.0.0.1"),
        ("a spare must be vacant", with_spare().live(live("b", "10.0.0.4")), &spare, "10.0.0.1"),
        ("free before one that is not kept", world().claim(own().tenure(Tenure::Confirmed)), &spare, "10.0.0.1"),
        ("free before one being released", world().claim(own().held().release_requested()), &spare, "10.0.0.1"),
        (
            "one that is not kept before nothing",
            nearly_full.claim(own().tenure(Tenure::Confirmed)),
            &Wants::any(),
            "10.0.0.2",
        ),
        (
            "not its own with an intruder on it",
            world().claim(own().held()).live(live("b", "10.0.0.2")),
            &spare,
            "10.0.0.1",
        ),
    ] {
        assert_eq!(outcome(&world, &request(OnOneObject), wants), expected, "{label}");
    }
}

#[test]
fn a_better_pool_with_room_wins_over_a_leftover_but_not_over_a_hold() {
    for (label, own, expected) in
        [("leftover", claim("10.0.0.2").requested(), "10.0.9.1"), ("held", claim("10.0.0.2").held(), "10.0.0.2")]
    {
        let world = world().pools(vec![pool(OnOneObject, "better", "10.0.9.1"), main_pool()]).claim(own);
        assert_eq!(outcome(&world, &request(OnOneObject), &Wants::any()), expected, "{label}");
    }
}

#[test]
fn each_try_of_an_update_gets_a_fresh_address_and_each_try_of_a_create_the_same() {
    let world = world().claim(claim("10.1.0.3").requested());
    for (label, uid, expected) in [("create", None, "10.1.0.3"), ("update", Some("first".into()), "10.1.0.1")] {
        assert_eq!(outcome(&world, &Request { uid, ..request(UntilDeadline) }, &Wants::any()), expected, "{label}");
    }
}

#[test]
fn an_owner_is_warned_when_it_cannot_have_its_last_address() {
    let world = world().claims(others(&["10.0.0.3"]));
    for (label, last, expected) in [
        ("free", "10.0.0.2", ("10.0.0.2", 0)),
        ("taken", "10.0.0.3", ("10.0.0.1", 1)),
        ("outside its pools", "10.0.9.9", ("10.0.0.1", 1)),
    ] {
        let Plan { picks, warnings } = planned(&world, &request(OnOneObject), &Wants::any().last(last)).unwrap();
        assert_eq!((picks[0].address.to_string().as_str(), warnings.len()), expected, "{label}");
    }
}

#[test]
fn an_exact_address_is_given_or_refused_with_its_reason() {
    let it = || claim("10.0.0.2");
    let closed = || world().pools(vec![Pool { disabled: true, ..main_pool() }]);
    let exact = Wants::exactly("10.0.0.2");
    let (takeover, twice) = (exact.clone().spare("10.0.0.2"), exact.clone().one_from_each(&["10.0.0.2"; 2]));
    for (label, world, wants, expected) in [
        ("free", world(), &exact, "10.0.0.2"),
        ("its own", world().claim(it().requested()), &exact, "10.0.0.2"),
        ("its predecessor still shows", world().claim(it()).live(live("a", "10.0.0.2")), &exact, "10.0.0.2"),
        ("in use without a claim", world().live(live("b", "10.0.0.2")), &exact, "Taken"),
        ("pending for another", world().claim(it().of("b").requested()), &exact, "Taken"),
        ("held for another", world().claim(it().of("b").held()), &exact, "Taken"),
        ("reserved for another", world().claim(it().of("b").reserved()), &exact, "Reserved"),
        ("inside a block", world().claim(claim("10.0.0.0/24")), &exact, "Taken"),
        ("taken over", world().claim(it().of("b").held()), &takeover, "10.0.0.2"),
        ("not taken over unless at rest", world().claim(it().of("b").held().requested()), &takeover, "Taken"),
        ("asked for twice", world(), &twice, "Invalid"),
        ("free in a closed pool", closed(), &exact, "PoolClosed"),
        ("a leftover in a closed pool", closed().claim(it().requested()), &exact, "PoolClosed"),
        ("held for it in a closed pool", closed().claim(it().held()), &exact, "10.0.0.2"),
    ] {
        assert_eq!(outcome(&world, &request(OnOneObject), wants), expected, "{label}");
    }
}

#[test]
fn a_block_is_not_picked_around_anything_that_is_taken() {
    let world = world().claim(claim("10.2.0.128/25").of("b")).live(live("c", "10.2.1.7"));
    assert_eq!(outcome(&world, &request(UntilFenced), &Wants::any()), "10.2.2.0/24");
    assert_eq!(outcome(&world, &request(UntilFenced), &Wants::exactly("10.2.0.0/24")), "Taken");
}

#[test]
fn a_closed_or_full_pool_is_named_in_the_refusal_and_passed_over_for_the_next() {
    let all = others(&["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"]);
    for (first, claims, reason, words) in [
        (Pool { disabled: true, ..main_pool() }, vec![], Reason::PoolClosed, "main is disabled"),
        (Pool { draining: true, ..main_pool() }, vec![], Reason::PoolClosed, "main is being deleted"),
        (Pool { fault: Some("typo".into()), ..main_pool() }, vec![], Reason::PoolClosed, "main is not ready: typo"),
        (main_pool(), all, Reason::Exhausted, "main has no free IPv4 address (4 of 4 used)"),
    ] {
        let world = world().pools(vec![first.clone()]).claims(claims);
        let refusal = planned(&world, &request(OnOneObject), &Wants::any()).unwrap_err();
        assert!(refusal.reason == reason && refusal.message.contains(words), "{words}: {refusal:?}");
        let world = world.pools(vec![first, pool(OnOneObject, "next", "10.0.9.1")]);
        assert_eq!(outcome(&world, &request(OnOneObject), &Wants::any()), "10.0.9.1", "{words}");
    }
}

#[test]
fn a_closed_pool_still_gives_an_owner_what_it_holds() {
    let world = world().pools(vec![Pool { disabled: true, ..main_pool() }]).claim(claim("10.0.0.2").held());
    assert_eq!(outcome(&world, &request(OnOneObject), &Wants::any()), "10.0.0.2");
}

#[test]
fn overlapping_lists_are_all_served_if_there_is_any_way() {
    for (label, lists, expected) in [
        ("apart", &["10.0.0.3", "10.0.0.1"][..], "10.0.0.3, 10.0.0.1"),
        ("the same twice", &["10.0.0.1-10.0.0.2"; 2], "10.0.0.1, 10.0.0.2"),
        ("a narrow list inside a wide one", &["10.0.0.1-10.0.0.2", "10.0.0.1"], "10.0.0.2, 10.0.0.1"),
        (
            "the first list must move on",
            &["10.0.0.1 10.0.0.3", "10.0.0.1-10.0.0.2", "10.0.0.1-10.0.0.2"],
            "10.0.0.3, 10.0.0.2, 10.0.0.1",
        ),
        ("more lists than addresses", &["10.0.0.1-10.0.0.2"; 3], "Exhausted"),
    ] {
        assert_eq!(outcome(&world(), &request(OnOneObject), &Wants::any().one_from_each(lists)), expected, "{label}");
    }
}

#[test]
fn picks_are_numbered_within_their_family() {
    let world = world().pools(vec![pool(OnOneObject, "main", "10.0.0.1-10.0.0.4 fd00::1")]);
    let wants = Wants::any().one_from_each(&["10.0.0.0/24", "fd00::1", "10.0.0.4"]);
    let picks = planned(&world, &request(OnOneObject), &wants).unwrap().picks;
    assert_eq!(picks.iter().map(|pick| pick.position).collect::<Vec<_>>(), [0, 0, 1]);
}

/// A pool of `size` addresses, of which eve has `count` pending.
fn pending(size: u16, count: u16) -> World {
    let address = |number: u16| format!("10.0.{}.{}", number / 256, number % 256);
    let pools = vec![pool(OnOneObject, "main", &format!("10.0.0.1-{}", address(size)))];
    world().pools(pools).claims((1..=count).map(|number| claim(&address(number)).of("b").requested().asked_by("eve")))
}

#[test]
fn one_requester_may_not_tie_up_more_than_its_allowance() {
    let writing = pending(20, 15);
    let eve = Writer { requester: Some("eve".into()), namespace: Some(NAMESPACE.into()), ..Writer::default() };
    writing.ledger.local.lock().begin(at("10.0.0.16"), eve);
    for (label, world, requester, is_refused) in [
        ("under the least allowance", pending(20, 15), Some("eve"), false),
        ("at the least allowance", pending(20, 16), Some("eve"), true),
        ("under half of the pool", pending(100, 49), Some("eve"), false),
        ("at half of the pool", pending(100, 50), Some("eve"), true),
        ("under the setting", pending(1000, 255), Some("eve"), false),
        ("at the setting", pending(1000, 256), Some("eve"), true),
        ("a claim that is being written counts", writing, Some("eve"), true),
        ("a claim in use does not count", pending(20, 16).live(live("b", "10.0.0.1")), Some("eve"), false),
        ("a retry reuses its leftover", pending(20, 16).claim(claim("10.0.0.17").requested()), Some("eve"), false),
        ("another requester", pending(20, 16), Some("bob"), false),
        ("no requester", pending(20, 16), None, false),
    ] {
        let request = Request { requester: requester.map(Into::into), ..request(OnOneObject) };
        let reason = planned(&world, &request, &Wants::any()).err().map(|refusal| refusal.reason);
        assert_eq!(reason, is_refused.then_some(Reason::TooManyPending), "{label}");
    }
}
