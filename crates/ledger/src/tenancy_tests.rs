//! The bounds on a namespace, in a pool of four addresses unless a test says otherwise.

use std::time::Duration;

use cadastre_core::{Claim, Limits, Owner, Policy, Pool, Quota, Reason, Request, Tenure, list};

use crate::{
    Landing::OnOneObject,
    assign::{Mode, assign},
    fixture::{ClaimBuilder, NAMESPACE, NOW, Wants, World, claim, live, main_pool, pool, request, workload, world},
    plan::{consider, plan},
    tenancy::may_take_up,
};

fn outcome(world: &World, request: &Request, wants: &Wants) -> String {
    consider(&world.ledger, request, |situation| plan(situation, wants))
        .map_or_else(|refusal| refusal.reason.to_string(), |plan| list(plan.picks.iter().map(|pick| pick.address)))
}

/// Claims on the lowest addresses, of another owner in the same namespace.
fn lowest(count: usize, shape: impl Fn(Claim) -> Claim) -> Vec<Claim> {
    (1..=count).map(|number| shape(claim(&format!("10.0.0.{number}")).of(&format!("b{number}")))).collect()
}

fn in_use(world: World, count: usize, policy: Policy) -> World {
    let world = world.claims(lowest(count, |claim| claim.under(policy)));
    (1..=count).fold(world, |world, number| world.live(live(&format!("b{number}"), &format!("10.0.0.{number}"))))
}

fn elsewhere(claim: Claim) -> Claim {
    claim.with(|claim| claim.owner = claim.owner.take().map(|owner| Owner::new(owner.kind(), "other", owner.name())))
}

fn under_quota(per_namespace: usize) -> Pool {
    let quota = Quota { per_namespace: Some(per_namespace), ..Quota::default() };
    Pool { limits: Limits { quota, max_hold: None }, ..main_pool() }
}

#[test]
fn a_namespace_ties_up_at_most_half_of_a_shared_pool() {
    let shared = || world().shared();
    let timed = |claim: Claim| claim.tenure(Tenure::Held { since: NOW });
    let keeping = || shared().pools(vec![Pool { policy: Policy::Never, ..main_pool() }]);
    for (label, world, expected) in [
        ("one held", shared().claims(lowest(1, Claim::held)), "10.0.0.2"),
        ("two held by annotation", shared().claims(lowest(2, Claim::held)), "TooManyHeld"),
        ("two held for a time", shared().claims(lowest(2, timed)), "TooManyHeld"),
        ("two pending", shared().claims(lowest(2, Claim::requested)), "TooManyPending"),
        (
            "one of each",
            shared().claims([claim("10.0.0.1").of("b").held(), claim("10.0.0.2").of("c")]),
            "TooManyPending",
        ),
        ("live objects may take the last", in_use(shared(), 3, Policy::OnDelete), "10.0.0.4"),
        ("another namespace's holds", shared().claims(lowest(3, |claim| elsewhere(claim.held()))), "10.0.0.4"),
        ("reservations", shared().claims(lowest(3, Claim::reserved)), "10.0.0.4"),
        ("imports", shared().claims(lowest(3, |claim| claim.tenure(Tenure::AwaitingOwner))), "10.0.0.4"),
        ("holds that the pool's policy chose", keeping().claims(lowest(3, Claim::held)), "10.0.0.4"),
        ("a pool of its own", world().claims(lowest(3, Claim::held)), "10.0.0.4"),
        ("its own hold", shared().claims(lowest(2, Claim::held)).claim(claim("10.0.0.3").held()), "10.0.0.3"),
        ("a full pool", shared().claims(lowest(4, Claim::held)), "Exhausted"),
    ] {
        assert_eq!(outcome(&world, &request(OnOneObject), &Wants::any()), expected, "{label}");
    }
    let world = shared().claims(lowest(2, Claim::held));
    assert_eq!(outcome(&world, &request(OnOneObject), &Wants::exactly("10.0.0.4")), "TooManyHeld");
}

#[test]
fn the_share_is_half_in_a_large_pool_too() {
    let address = |number: u16| format!("10.0.{}.{}", number / 256, number % 256);
    for (held, expected) in [(1999, "10.0.7.208"), (2000, "TooManyHeld")] {
        let claims =
            (1..=held).map(|number| Claim { pool: Some("main".into()), ..claim(&address(number)).of("b").held() });
        let pools = vec![pool(OnOneObject, "main", &format!("10.0.0.1-{}", address(4000)))];
        assert_eq!(
            outcome(&world().shared().pools(pools).claims(claims), &request(OnOneObject), &Wants::any()),
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_request_may_take_all_of_a_shared_pool() {
    let mut wants = Wants::any().one_from_each(&["10.0.0.0/24"; 4]);
    let grant = assign(&world().shared().ledger, request(OnOneObject), &mut wants, Mode::Write).await;
    assert_eq!(grant.unwrap().picks.len(), 4);
}

#[test]
fn live_objects_may_ask_to_keep_at_most_half_of_a_shared_pool_for_ever() {
    let for_ever = Request { policy: Some(Policy::Never), ..request(OnOneObject) };
    let mut trusting = main_pool();
    trusting.limits.quota.namespaces.insert(NAMESPACE.into(), 4);
    let two = |world| in_use(world, 2, Policy::Never);
    let asked_too = || claim("10.0.0.3").under(Policy::Never).requested();
    for (label, world, expected) in [
        ("one so far", in_use(world().shared(), 1, Policy::Never), "10.0.0.2"),
        ("two so far", two(world().shared()), "TooManyHeld"),
        ("through a leftover", two(world().shared()).claim(claim("10.0.0.3").requested()), "TooManyHeld"),
        ("through one that asked too", two(world().shared()).claim(asked_too()), "TooManyHeld"),
        ("such a leftover within the half", in_use(world().shared(), 1, Policy::Never).claim(asked_too()), "10.0.0.3"),
        ("its own hold", two(world().shared()).claim(claim("10.0.0.3").held()), "10.0.0.3"),
        ("among its plain objects", in_use(world().shared(), 3, Policy::OnDelete), "10.0.0.4"),
        ("under a quota for all", two(world().shared().pools(vec![under_quota(4)])), "TooManyHeld"),
        ("under a quota of its own", two(world().shared().pools(vec![trusting])), "10.0.0.3"),
        ("in a pool of its own", two(world()), "10.0.0.3"),
    ] {
        assert_eq!(outcome(&world, &for_ever, &Wants::any()), expected, "{label}");
    }
    assert_eq!(outcome(&two(world().shared()), &request(OnOneObject), &Wants::any()), "10.0.0.3");

    for (promised, is_allowed) in [(1, true), (2, false)] {
        let world =
            in_use(world().shared(), promised, Policy::Never).claim(claim("10.0.0.4")).live(live("a", "10.0.0.4"));
        assert_eq!(world.ledger.read(|index| may_take_up(index, &claim("10.0.0.4"), Policy::Never)), is_allowed);
    }
}

#[tokio::test(start_paused = true)]
async fn the_holds_for_ever_of_one_request_are_judged_together_before_any_is_written() {
    let for_ever = Request { policy: Some(Policy::Never), ..request(OnOneObject) };
    let of_twenty = || world().shared().pools(vec![pool(OnOneObject, "main", "10.0.0.1-10.0.0.20")]);
    let leftovers = |policy| {
        world().shared().claims(["10.0.0.1", "10.0.0.2", "10.0.0.3"].map(|it| claim(it).under(policy).requested()))
    };
    for (label, world, count, is_granted) in [
        ("two of four", world().shared(), 2, true),
        ("three of four", world().shared(), 3, false),
        ("two beside one", in_use(world().shared(), 1, Policy::Never), 2, false),
        ("ten of twenty", of_twenty(), 10, true),
        ("eleven of twenty", of_twenty(), 11, false),
        ("three leftovers", leftovers(Policy::OnDelete), 3, false),
        ("three that asked too", leftovers(Policy::Never), 3, false),
    ] {
        let mut wants = Wants::any().one_from_each(&vec!["10.0.0.0/24"; count]);
        assert_eq!(outcome(&world, &for_ever, &wants) != "TooManyHeld", is_granted, "{label}");
        let result = assign(&world.ledger, for_ever.clone(), &mut wants, Mode::Write).await;
        assert_eq!(result.err().map(|refusal| refusal.reason), (!is_granted).then_some(Reason::TooManyHeld), "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_owner_gets_back_a_hold_for_ever_that_upkeep_has_not_yet_confirmed() {
    let world = world().shared();
    let for_ever = || Request { policy: Some(Policy::Never), ..request(OnOneObject) };
    let first = assign(&world.ledger, for_ever(), &mut Wants::exactly("10.0.0.4"), Mode::Write).await.unwrap();
    let stored = cadastre_core::Live { tokens: first.token.into(), ..live("a", "10.0.0.4") };
    let world = in_use(world, 2, Policy::Never);
    world.ledger.update(|index| {
        index.set_live(&stored.owner, Some(&stored.clone().into()));
        index.set_live(&stored.owner, None);
    });
    let second = assign(&world.ledger, for_ever(), &mut Wants::any(), Mode::Write).await;
    assert_eq!(second.unwrap().picks[0].address.to_string(), "10.0.0.4");
}

#[test]
fn a_hold_for_a_workload_of_an_unknown_kind_counts_as_one_for_ever() {
    let built_in =
        cadastre_core::Workload { api_version: "apps/v1".into(), kind: "StatefulSet".into(), ..workload(true) };
    for (workload, expected) in [(workload(true), "TooManyHeld"), (built_in, "10.0.0.3")] {
        let running = lowest(2, |claim| claim.under(Policy::WithWorkload).in_workload(workload.clone()));
        let world = world().shared().claims(running).live(live("b1", "10.0.0.1")).live(live("b2", "10.0.0.2"));
        let mut request = Request { policy: Some(Policy::WithWorkload), ..request(OnOneObject) };
        request.placement.workload = Some(workload.into());
        assert_eq!(outcome(&world, &request, &Wants::any()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_comes_back_in_a_workload_of_an_unknown_kind_gains_no_hold_for_ever_by_that() {
    let built_in =
        cadastre_core::Workload { api_version: "apps/v1".into(), kind: "StatefulSet".into(), ..workload(true) };
    let held = claim("10.0.0.4").held().under(Policy::WithWorkload).in_workload(built_in);
    let world = in_use(world().shared(), 2, Policy::Never).claim(held);
    let mut request = Request { policy: Some(Policy::WithWorkload), ..request(OnOneObject) };
    request.placement.workload = Some(workload(true).into());
    let grant = assign(&world.ledger, request, &mut Wants::any(), Mode::Write).await.unwrap();
    assert_eq!(grant.picks[0].address.to_string(), "10.0.0.4");
    assert!(!world.stored_claim("10.0.0.4").unwrap().may_be_held_for_ever());
}

#[test]
fn only_claims_within_the_share_are_renewed_unless_a_hold_still_runs() {
    let own = || claim("10.0.0.4").requested();
    let timed = || world().shared().pools(vec![Pool { hold_for: Some(Duration::from_secs(10)), ..main_pool() }]);
    let held_since = |seconds: i64| own().tenure(Tenure::Held { since: NOW - seconds });
    for (label, world, expected) in [
        ("within the share", world().shared().claims(lowest(1, Claim::requested)).claim(own()), "10.0.0.4"),
        ("alone in a full pool", in_use(world().shared(), 3, Policy::OnDelete).claim(own()), "10.0.0.4"),
        ("beyond the share", world().shared().claims(lowest(2, Claim::requested)).claim(own()), "TooManyPending"),
        ("with nothing free", world().shared().claims(lowest(3, Claim::requested)).claim(own()), "TooManyPending"),
        ("a hold that runs", timed().claims(lowest(3, Claim::requested)).claim(held_since(5)), "10.0.0.4"),
        ("a hold that has ended", timed().claims(lowest(3, Claim::requested)).claim(held_since(50)), "TooManyPending"),
    ] {
        assert_eq!(outcome(&world, &request(OnOneObject), &Wants::exactly("10.0.0.4")), expected, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_the_better_pool_while_claims_may_land_and_then_takes_the_next() {
    for (do_they_land, expected) in [(true, "10.0.0.3"), (false, "10.0.9.1")] {
        let pools = vec![main_pool(), pool(OnOneObject, "next", "10.0.9.1")];
        let world = world().shared().pools(pools).claims(lowest(2, Claim::requested));
        let (ledger, mut wants) = (world.ledger.clone(), Wants::any());
        let landing = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if do_they_land { world.live(live("b1", "10.0.0.1")) } else { world }
        };
        let (grant, _world) = tokio::join!(assign(&ledger, request(OnOneObject), &mut wants, Mode::Write), landing);
        assert_eq!(grant.unwrap().picks[0].address.to_string(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn rejected_creates_neither_put_off_a_max_hold_nor_outlast_it() {
    let limits = Limits { max_hold: Some(Duration::from_secs(10)), ..Limits::default() };
    let just_left = claim("10.0.0.4").under(Policy::Never).tenure(Tenure::Confirmed).reissued();
    let world = world().pools(vec![Pool { limits, ..main_pool() }]).claim(just_left);
    for (wait, expected) in [(0, Ok(())), (8, Ok(())), (8, Err(Reason::Taken))] {
        tokio::time::sleep(Duration::from_secs(wait)).await;
        let result = assign(&world.ledger, request(OnOneObject), &mut Wants::exactly("10.0.0.4"), Mode::Write).await;
        assert_eq!(result.map(drop).map_err(|refusal| refusal.reason), expected);
        assert_eq!(world.stored_claim("10.0.0.4").unwrap().tenure, Tenure::Held { since: NOW });
    }
    assert_eq!(outcome(&world, &request(OnOneObject), &Wants::any()), "10.0.0.1");
}

#[test]
fn a_quota_counts_what_is_in_use_pending_and_held() {
    let of_two = || world().pools(vec![under_quota(2)]);
    let mut raised = under_quota(2);
    raised.limits.quota.namespaces.insert(NAMESPACE.into(), 3);
    let with_next = world().pools(vec![under_quota(2), pool(OnOneObject, "next", "10.0.9.1")]);
    let (any, spare) = (Wants::any(), Wants::any().spare("10.0.0.4"));
    let held_elsewhere = elsewhere(claim("10.0.0.4").held());
    for (label, world, wants, expected) in [
        ("under it", in_use(of_two(), 1, Policy::OnDelete), &any, "10.0.0.2"),
        ("in use", in_use(of_two(), 2, Policy::OnDelete), &any, "QuotaExceeded"),
        ("pending", of_two().claims(lowest(2, Claim::requested)), &any, "QuotaExceeded"),
        ("held", of_two().claims(lowest(2, Claim::held)), &any, "QuotaExceeded"),
        ("by number", of_two().claims(lowest(2, Claim::held)), &Wants::exactly("10.0.0.4"), "QuotaExceeded"),
        ("three at once", of_two(), &Wants::any().one_from_each(&["10.0.0.0/24"; 3]), "QuotaExceeded"),
        (
            "from another namespace",
            of_two().claims(lowest(2, Claim::held)).claim(held_elsewhere),
            &spare,
            "QuotaExceeded",
        ),
        ("from a sibling", of_two().claims(lowest(4, Claim::held)), &spare, "10.0.0.4"),
        ("reservations do not count", of_two().claims(lowest(3, Claim::reserved)), &any, "10.0.0.4"),
        ("its own hold", of_two().claims(lowest(3, Claim::held)).claim(claim("10.0.0.4").held()), &any, "10.0.0.4"),
        ("a quota of its own", world().pools(vec![raised]).claims(lowest(2, Claim::held)), &any, "10.0.0.3"),
        ("the next pool", with_next.claims(lowest(2, Claim::held)), &any, "10.0.9.1"),
        ("a quota of nothing", world().pools(vec![under_quota(0)]), &any, "QuotaExceeded"),
    ] {
        assert_eq!(outcome(&world, &request(OnOneObject), wants), expected, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_another_replica_wrote_first_takes_the_last_place() {
    let rivals = || [claim("10.0.0.3").of("b").requested(), claim("10.0.0.4").of("c").requested()];
    for (world, reason) in
        [(world().pools(vec![under_quota(2)]), Reason::QuotaExceeded), (world().shared(), Reason::TooManyPending)]
    {
        let world = rivals().into_iter().fold(world, World::unseen_claim);
        let refusal = assign(&world.ledger, request(OnOneObject), &mut Wants::any(), Mode::Write).await.unwrap_err();
        assert_eq!((refusal.reason, world.holdings().as_str()), (reason, "10.0.0.3 for b, 10.0.0.4 for c"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_asks_for_a_hold_for_ever_counts_one_that_another_replica_has_just_granted() {
    let for_ever = Request { policy: Some(Policy::Never), ..request(OnOneObject) };
    let cases = [(Policy::Never, Some(Reason::TooManyHeld)), (Policy::OnDelete, None)];
    let ways = [Wants::any, || Wants::exactly("10.0.0.5")];
    for ((policy_of_the_rival, expected), wants) in cases.into_iter().flat_map(|case| ways.map(|way| (case, way))) {
        let rival = claim("10.0.0.4").of("c").under(policy_of_the_rival).requested();
        let of_eight = world().shared().pools(vec![pool(OnOneObject, "main", "10.0.0.1-10.0.0.8")]);
        let own = Claim { pool: Some("main".into()), ..claim("10.0.0.5").requested() };
        let world = in_use(of_eight, 3, Policy::Never).claim(own).unseen_claim(rival);
        for which_try in ["first", "second"] {
            let result = assign(&world.ledger, for_ever.clone(), &mut wants(), Mode::Write).await;
            assert_eq!(result.err().map(|refusal| refusal.reason), expected, "the {which_try} try");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_leftover_is_reused_only_if_it_was_within_the_quota() {
    let (own, rival) = (|| claim("10.0.0.1").requested(), || claim("10.0.0.2").of("b").requested());
    for (claims, expected) in [([own(), rival()], None), ([rival(), own()], Some(Reason::QuotaExceeded))] {
        let world = world().pools(vec![under_quota(1)]).claims(claims);
        let result = assign(&world.ledger, request(OnOneObject), &mut Wants::any(), Mode::Write).await;
        assert_eq!(result.err().map(|refusal| refusal.reason), expected);
    }
}

#[test]
fn a_full_pool_says_what_fills_it_and_advises_only_what_would_help() {
    let terminating = cadastre_core::Live { deleted: Some(NOW), ..live("b1", "10.0.0.1") };
    let full = || in_use(world(), 4, Policy::OnDelete);
    for (world, said, unsaid) in [
        (full(), "(4 of 4 used): 4 in use; delete a", "held"),
        (world().claims(lowest(4, Claim::held)), "4 held; free what `kubectl ipam list --pool", "delete a"),
        (world().claims(lowest(4, Claim::requested)), "4 pending; wait", "held"),
        (
            world().claim(claim("10.0.0.0/24").reserved()),
            "4 reserved; end a reservation, as with `kubectl ipam release 10.0.0.0/24`",
            "delete a",
        ),
        (full().live(terminating), "team/b1 is terminating", "held"),
    ] {
        let refusal =
            consider(&world.ledger, &request(OnOneObject), |situation| plan(situation, &Wants::any()).map(drop));
        let message = refusal.unwrap_err().message;
        assert!(message.contains(said) && !message.contains(unsaid), "{message}");
    }
}

#[test]
fn a_pending_claim_that_is_over_the_quota_is_not_renewed() {
    let own = || claim("10.0.0.3").requested();
    let under = |quota| in_use(world().pools(vec![under_quota(quota)]), 1, Policy::OnDelete).claim(own());
    for wants in [Wants::any(), Wants::exactly("10.0.0.3")] {
        assert_eq!(
            [1, 2].map(|quota| outcome(&under(quota), &request(OnOneObject), &wants)),
            ["QuotaExceeded", "10.0.0.3"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_does_not_stop_an_owner_from_renewing_the_claim_that_it_uses() {
    let world = in_use(world().pools(vec![under_quota(1)]), 1, Policy::OnDelete);
    let world = world.claim(claim("10.0.0.3")).live(live("a", "10.0.0.3"));
    let update = Request { uid: Some("first".into()), ..request(OnOneObject) };
    assign(&world.ledger, update, &mut Wants::exactly("10.0.0.3"), Mode::Write).await.unwrap();
}
