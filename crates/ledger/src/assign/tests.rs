//! What a request leaves in the store when it races, loses replies or cannot be confirmed.

use std::time::Duration;

use cadastre_core::{Handout, Layout, Reason, Request, Terms, list};
use tokio::time::{Instant, sleep};

use super::{Mode, assign};
use crate::{
    BARRIER_TIMEOUT,
    Landing::{self, OnOneObject, UntilDeadline, UntilFenced},
    Store, StoreError,
    fixture::{
        ClaimBuilder, Fate, KEY, LANDINGS, Wants, World, at, claim, layout, live, main_pool, once, pool, request,
        sharer, waiting, world,
    },
};

/// The addresses granted. Each is checked to have a stored claim for the owner, with the grant's token.
async fn granted_to(world: &World, request: Request, mut wants: Wants) -> Result<String, Reason> {
    let owner = request.owner.clone();
    let grant = assign(&world.ledger, request, &mut wants, Mode::Write).await.map_err(|refusal| refusal.reason)?;
    for pick in &grant.picks {
        let claim = world.stored_claim(&pick.address.to_string()).unwrap();
        assert_eq!((claim.owner.as_ref(), claim.handout.token()), (Some(&owner), Some(grant.token.as_str())));
    }
    Ok(list(grant.picks.iter().map(|pick| pick.address)))
}

async fn granted(world: &World, landing: Landing) -> Result<String, Reason> {
    granted_to(world, request(landing), Wants::any()).await
}

#[tokio::test(start_paused = true)]
async fn the_usual_request_costs_one_write_and_no_read() {
    for (landing, first) in LANDINGS {
        let world = world();
        assert_eq!(granted(&world, landing).await.as_deref(), Ok(first));
        assert_eq!(world.calls(), ["write"], "{landing:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reserved_address_is_given_once_the_watch_shows_that_all_its_last_holders_are_gone() {
    let holders = ["b", "c"].map(|name| live(name, "10.1.0.3"));
    let world = holders.iter().cloned().fold(world().claim(claim("10.1.0.3").reserved()), World::stale_live);
    let lagging_watch = async {
        for holder in &holders {
            sleep(Duration::from_millis(500)).await;
            world.ledger.update(|index| index.set_live(&holder.owner, None));
        }
    };
    let (given, ()) = tokio::join!(granted(&world, UntilDeadline), lagging_watch);
    assert_eq!(given.as_deref(), Ok("10.1.0.3"));
}

fn under_a_quota_of_one() -> World {
    let mut limited = pool(UntilDeadline, "timed", "10.1.0.1-10.1.0.4");
    limited.limits.quota.per_namespace = Some(1);
    world().pools(vec![limited])
}

#[tokio::test(start_paused = true)]
async fn a_deleted_namesake_that_the_watch_still_shows_gets_no_request_past_the_quota() {
    for wants in [Wants::any(), Wants::exactly("10.1.0.1")] {
        let world = under_a_quota_of_one().claim(claim("10.1.0.3").of("b").requested()).live(live("b", "10.1.0.3"));
        // An earlier try wrote this over the quota, and did not live to take it back.
        let world = world.claim(claim("10.1.0.1").requested()).stale_live(live("a", "10.1.0.1"));
        assert_eq!(granted_to(&world, request(UntilDeadline), wants).await, Err(Reason::QuotaExceeded));
    }
}

#[tokio::test(start_paused = true)]
async fn nor_does_one_with_a_sharing_key_though_an_owner_that_runs_may_still_be_updated() {
    for (uid, expected) in [(None, Err(Reason::QuotaExceeded)), (Some("first"), Ok("10.1.0.1".into()))] {
        let world = under_a_quota_of_one().claim(claim("10.1.0.3").of("b").requested()).live(live("b", "10.1.0.3"));
        let world = world.claim(claim("10.1.0.1").shared_by(&[("a", "TCP/80", once())]));
        let holder = sharer("a", "10.1.0.1", "TCP/80", Some(KEY));
        let world = if uid.is_some() { world.live(holder) } else { world.stale_live(holder) };
        let terms = Terms { key: KEY.into(), ports: "TCP/80".parse().unwrap() };
        let request = Request { uid: uid.map(Into::into), sharing: Some(terms), ..request(UntilDeadline) };
        assert_eq!(granted_to(&world, request, Wants::exactly("10.1.0.1")).await, expected, "{uid:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_the_request_has_tried_to_delete_is_not_granted() {
    // The request finds that it came second for the only place, and its delete is held up on the way.
    let world = under_a_quota_of_one().unseen_claim(claim("10.1.0.3").of("b").requested());
    let world = world.fates(&[Fate::Answered, Fate::Dropped]);
    let the_place_comes_free = async {
        sleep(Duration::from_millis(1)).await;
        let [ours, theirs] = ["10.1.0.1", "10.1.0.3"].map(|address| world.state().claims[&at(address)].clone());
        world.ledger.store().delete(&theirs).await.unwrap();
        ours
    };
    let asking = granted_to(&world, request(UntilDeadline), Wants::exactly("10.1.0.1"));
    let (given, given_up) = tokio::join!(asking, the_place_comes_free);
    assert_eq!(given.as_deref(), Ok("10.1.0.1"));
    assert_eq!(world.ledger.store().delete(&given_up).await, Err(StoreError::Changed));
}

#[tokio::test(start_paused = true)]
async fn an_address_that_two_requests_gave_back_in_turn_can_be_had_again() {
    // The rest of the pool is reserved, so only the first address can serve.
    let reserved = ["10.1.0.2", "10.1.0.4"].map(|address| claim(address).of("c").reserved());
    let world = under_a_quota_of_one().claims(reserved).unseen_claim(claim("10.1.0.3").of("b").requested());
    let (store, [ours, theirs]) = (world.ledger.store(), ["10.1.0.1", "10.1.0.3"].map(at));
    let another_comes_and_goes = async {
        world.ledger.until(|index| index.claim(theirs).is_some() && index.claim(ours).is_none()).await;
        let passing = store.create(&claim("10.1.0.1").of("d").requested()).await.unwrap();
        sleep(Duration::from_millis(50)).await;
        store.delete(&passing).await.unwrap();
        let first = world.state().claims[&theirs].clone();
        store.update(&first, &first.claim.clone().reserved()).await.unwrap();
    };
    let (given, ()) = tokio::join!(granted(&world, UntilDeadline), another_comes_and_goes);
    assert_eq!(given.as_deref(), Ok("10.1.0.1"));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_picks_and_writes_nothing() {
    let world = world();
    let grant = assign(&world.ledger, request(OnOneObject), &mut Wants::any(), Mode::DryRun).await.unwrap();
    assert_eq!((grant.picks[0].address, world.calls()), (at("10.0.0.1"), vec![]));
}

#[tokio::test(start_paused = true)]
async fn the_loser_of_a_race_takes_another_address_and_keeps_only_that() {
    for (label, landing, range, rival, expected) in [
        ("the same address", OnOneObject, "10.0.0.1-10.0.0.2", "10.0.0.1", "10.0.0.2"),
        ("the same block", UntilFenced, "10.2.0.0/23", "10.2.0.0/24", "10.2.1.0/24"),
        ("a smaller block inside", UntilFenced, "10.2.0.0/23", "10.2.0.128/25", "10.2.1.0/24"),
        ("an address inside", UntilFenced, "10.2.0.0/23", "10.2.0.7", "10.2.1.0/24"),
        ("a block around", OnOneObject, "10.0.0.255-10.0.1.0", "10.0.0.0/24", "10.0.1.0"),
    ] {
        let world = world().pools(vec![pool(landing, "small", range)]).unseen_claim(claim(rival).of("b"));
        assert_eq!(granted(&world, landing).await.as_deref(), Ok(expected), "{label}");
        assert_eq!(world.holdings(), format!("{rival} for b, {expected} for a"), "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_not_answered_leaves_one_claim_or_none() {
    for (label, fates, expected, claims) in [
        ("the reply is lost", &[Fate::ReplyLost][..], Ok(()), 1),
        ("the write is lost", &[Fate::Dropped], Ok(()), 1),
        ("every write is lost", &[Fate::Dropped; 100], Err(Reason::Unavailable), 0),
        ("the write is refused", &[Fate::Refused], Err(Reason::Unavailable), 0),
    ] {
        let world = world().fates(fates);
        assert_eq!(granted(&world, OnOneObject).await.map(drop), expected, "{label}");
        assert_eq!(world.state().claims.len(), claims, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_whose_reply_was_lost_is_read_back_and_not_written_again() {
    let world = world().fates(&[Fate::ReplyLost]);
    assert_eq!(granted(&world, OnOneObject).await.as_deref(), Ok("10.0.0.1"));
    assert_eq!(world.calls(), ["write", "read claim"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_have_all_its_addresses_gives_back_only_what_it_took() {
    let rival = || claim("10.0.0.2").of("b");
    let holding = world().claim(claim("10.0.0.1").held());
    for (label, world, reason, left) in [
        ("the second is lost", world().unseen_claim(rival()), Reason::Exhausted, "10.0.0.2 for b"),
        ("the second is refused", world().fates(&[Fate::Answered, Fate::Refused]), Reason::Unavailable, ""),
        ("the first was held", holding.unseen_claim(rival()), Reason::Exhausted, "10.0.0.1 for a, 10.0.0.2 for b"),
    ] {
        let wants = Wants::any().one_from_each(&["10.0.0.1", "10.0.0.2"]);
        assert_eq!(granted_to(&world, request(OnOneObject), wants).await, Err(reason), "{label}");
        assert_eq!(world.holdings(), left, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_not_above_what_the_watch_had_shown_means_a_restored_etcd() {
    for (label, revision_of_write, is_rewound) in [("below", 5, true), ("equal", 10, true), ("above", 11, false)] {
        let world = world().with(|state| state.revision = revision_of_write - 1);
        world.ledger.update(|index| index.list_claims(&[], 10));
        let rewinds = world.ledger.rewinds.subscribe();
        assert_eq!(granted(&world, UntilFenced).await.err(), is_rewound.then_some(Reason::Unavailable), "{label}");
        assert_eq!(rewinds.has_changed().unwrap(), is_rewound, "{label}");
        assert_eq!(world.holdings().is_empty(), is_rewound, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rewind_is_signalled_once_until_the_claims_have_been_listed() {
    let world = world();
    let mut rewinds = world.ledger.rewinds.subscribe();
    let mut is_signalled = || {
        rewinds.mark_unchanged();
        world.ledger.note_rewind();
        rewinds.has_changed().unwrap()
    };
    assert_eq!([is_signalled(), is_signalled()], [true, false]);
    world.ledger.update(|index| index.list_claims(&[], 1));
    assert!(is_signalled());
}

#[tokio::test(start_paused = true)]
async fn a_barrier_that_times_out_refuses_and_signals_a_stall() {
    for (landing, _) in LANDINGS {
        let (world, start) = (world().stuck_watch(), Instant::now());
        let stalls = world.ledger.stalls.subscribe();
        assert_eq!(granted(&world, landing).await, Err(Reason::Unavailable), "{landing:?}");
        assert_eq!((start.elapsed(), stalls.has_changed().unwrap()), (BARRIER_TIMEOUT, true), "{landing:?}");
        assert_eq!(world.holdings(), "", "{landing:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_where_no_block_can_lie_does_not_wait_for_the_watch() {
    let (world, mut layout): (_, Layout) = (world().stuck_watch(), layout(vec![main_pool()]));
    layout.without_blocks = "10.0.0.0/24".parse().ok();
    world.ledger.update(|index| index.set_layout(layout));
    assert_eq!(granted(&world, OnOneObject).await.as_deref(), Ok("10.0.0.1"));
}

#[tokio::test(start_paused = true)]
async fn a_renewed_claim_is_reissued_if_an_earlier_request_may_still_be_stored() {
    let tied = |landing| Request { uid: Some("first".into()), ..request(landing) };
    for (label, old, request, is_reissued) in [
        ("at rest", claim("10.0.0.1").held(), request(OnOneObject), false),
        ("two creates", claim("10.0.0.1").requested(), request(OnOneObject), true),
        ("a create, then a tied request", claim("10.0.0.1").requested(), tied(OnOneObject), true),
        ("a tied request, then a create", claim("10.0.0.1").requested().tied(), request(OnOneObject), true),
        ("tied requests on one object", claim("10.0.0.1").requested().tied(), tied(OnOneObject), false),
        ("tied requests until fenced", claim("10.2.0.0/24").requested().tied(), tied(UntilFenced), false),
        ("tied requests until the deadline", claim("10.1.0.1").requested().tied(), tied(UntilDeadline), true),
        ("reissued before", claim("10.0.0.1").reissued().tied(), tied(OnOneObject), true),
    ] {
        let (address, world) = (old.address.to_string(), world().claim(old));
        granted_to(&world, request, Wants::exactly(&address)).await.unwrap();
        assert_eq!(matches!(world.stored_claim(&address).unwrap().handout, Handout::Again(_)), is_reissued, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_spare_address_is_taken_over_only_if_its_owner_is_still_without_it() {
    let spare = || claim("10.0.0.4").of("b").held();
    let held = || world().claim(spare());
    for (label, world, expected) in [
        ("it is gone", held(), "10.0.0.4"),
        ("it is back, unseen", held().unseen_live(live("b", "10.0.0.4")), "10.0.0.1"),
        ("it has asked again, unseen", held().unseen_claim(spare().requested()), "10.0.0.1"),
    ] {
        let outcome = granted_to(&world, request(OnOneObject), Wants::any().spare("10.0.0.4")).await;
        assert_eq!(outcome.as_deref(), Ok(expected), "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_of_a_name_that_exists_is_given_nothing() {
    for (landing, _) in LANDINGS {
        let world = world().live(waiting(landing, "a"));
        assert_eq!(granted(&world, landing).await, Err(Reason::AlreadyExists), "{landing:?}");
        assert_eq!(world.holdings(), "", "{landing:?}");
    }
}
