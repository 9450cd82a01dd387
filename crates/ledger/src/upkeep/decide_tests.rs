//! The steps that upkeep takes for one address, by the state of its claim, its owner and its age.

use std::{sync::Arc, time::Duration};

use cadastre_core::{
    Claim, Handout, Live,
    Policy::{Never, OnDelete, WithWorkload},
    Pool, Share, Sharing, Tenure, Transition,
};

use super::decide::{Decider, Snapshot, Step};
use crate::{
    Landing::{OnOneObject, UntilDeadline, UntilFenced},
    Store,
    fixture::{
        ClaimBuilder, DOWN, LANDINGS, NOW, World, claim, foreign, live, main_pool, waiting, with_token, workload, world,
    },
};

const IT: &str = "10.0.0.1";
const GRACE: u64 = 90;

/// The steps for the lowest address in the index, once its claim is `age` seconds old. The store answers each read.
async fn steps(world: &World, age: u64) -> String {
    let (ledger, store, mut steps) = (&world.ledger, world.ledger.store(), Vec::new());
    let snapshot = ledger.read(|index| Snapshot::take(index, index.space().iter().next()?.0, NOW)).unwrap();
    let mut snapshot = Snapshot { age: Duration::from_secs(age), ..snapshot };
    while steps.len() < 10 {
        let step = ledger.read(|index| Decider { index, settings: &ledger.settings, snapshot: &snapshot }.next_step());
        steps.push(in_words(&step));
        match step {
            Step::Read(owner) => {
                snapshot.reads.insert(owner.clone(), store.read_owner(&owner).await.unwrap().map(Arc::new));
            }
            Step::Fence(owner) => {
                snapshot.reads.insert(owner.clone(), store.fence(&owner, "").await.unwrap().map(Arc::new));
                snapshot.is_fenced = true;
            }
            Step::ReadScale(workload) => {
                snapshot.scales.insert(workload.clone(), store.read_scale(&workload).await.unwrap());
            }
            Step::Trace(controller) => {
                snapshot.lineages.insert(controller.clone(), crate::lineage::trace(store, &controller).await);
            }
            Step::Rest | Step::Wait(_) | Step::Poll(_) | Step::Commit(_) => break,
        }
    }
    steps.join(", ")
}

fn in_words(step: &Step) -> String {
    match step {
        Step::Rest => "rest".into(),
        Step::Wait(wait) => format!("wait {wait:?}"),
        Step::Poll(wait) => format!("poll {wait:?}"),
        Step::Read(owner) => format!("read {}", owner.name()),
        Step::ReadScale(_) => "read scale".into(),
        Step::Trace(_) => "trace".into(),
        Step::Fence(_) => "fence".into(),
        Step::Commit(Transition::Reshare { owner, sharing, policy, tenure, .. }) => {
            let owner = owner.as_ref().unwrap().name();
            let kept = if *policy == OnDelete { String::new() } else { format!(" {policy} {tenure:?}") };
            format!("reshare for {owner}{kept} {}", sharing.as_deref().map_or("alone".into(), shares_in_words))
        }
        Step::Commit(Transition::Adopt(claim)) if claim.sharing.is_some() => {
            format!("adopt {}", shares_in_words(claim.sharing.as_ref().unwrap()))
        }
        Step::Commit(Transition::Adopt(claim)) => format!("adopt for {}", claim.owner.as_ref().unwrap().name()),
        Step::Commit(Transition::Use { policy, .. }) => format!("use under {policy}"),
        Step::Commit(Transition::Hold { tenure: Tenure::Quarantined { .. }, .. }) => "quarantine".into(),
        Step::Commit(Transition::Hold { .. }) => "hold".into(),
        Step::Commit(Transition::Place(_)) => "place".into(),
        Step::Commit(other) => format!("{other:?}").to_lowercase(),
    }
}

/// A question mark follows a share whose request is outstanding.
fn shares_in_words(Sharing { key, shares }: &Sharing) -> String {
    let mark = |share: &Share| if share.handout == Handout::AtRest { "" } else { "?" };
    let shares: Vec<_> = shares.iter().map(|it| format!("{}:{}{}", it.owner.name(), it.ports, mark(it))).collect();
    format!("{key}[{}]", shares.join(" "))
}

/// Each row has a label, a world, the claim's age in seconds, and the steps that are expected.
pub(super) async fn check(rows: Vec<(&str, World, u64, &str)>) {
    for (label, world, age, expected) in rows {
        assert_eq!(steps(&world, age).await, expected, "{label}, with {}", world.holdings());
    }
}

fn with(claim: Claim) -> World {
    world().claim(claim)
}

#[tokio::test(start_paused = true)]
async fn a_claim_is_released_only_once_no_create_can_still_be_stored() {
    for (_, it) in LANDINGS {
        let (once, again) = (|| with(claim(it).requested()), || with(claim(it).reissued()));
        check(vec![
            ("young", once(), 10, "wait 80s"),
            ("nearly at the grace", once(), GRACE - 1, "wait 1s"),
            ("at the grace", once(), GRACE, "read a, release"),
            ("at rest", with(claim(it)), 0, "read a, release"),
            ("its owner carried the token", once().departed(with_token(live("a", it))), 0, "read a, release"),
            ("its owner lacked the token", once().departed(live("a", it)), 0, "wait 90s"),
            ("another carried the token", once().departed(with_token(live("b", it))), 0, "wait 90s"),
            ("reissued, and one request landed", again().departed(with_token(live("a", it))), 0, "wait 90s"),
            ("reissued, at the grace", again(), GRACE, "read a, release"),
            ("an operator cannot hurry it", with(claim(it).requested().release_requested()), 0, "wait 90s"),
            ("the read finds the owner", with(claim(it).tied()).unseen_live(live("a", it)), GRACE, "read a, rest"),
        ])
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_tied_request_is_over_when_its_object_can_no_longer_take_it() {
    for (landing, it) in LANDINGS {
        let tied = || claim(it).requested().tied();
        let served_elsewhere = Live { can_gain: false, ..waiting(landing, "a") };
        check(vec![
            ("the object is gone", with(tied()), 0, "read a, release"),
            ("the object can gain nothing", with(tied()).live(served_elsewhere), 0, "read a, release"),
            ("the object is waiting", with(tied()).live(waiting(landing, "a")), 0, "wait 90s"),
            ("the read finds it waiting", with(tied()).unseen_live(waiting(landing, "a")), 0, "read a, wait 90s"),
            ("an earlier create may be out", with(tied().reissued()), 0, "wait 90s"),
            ("it may have earned a hold, unseen", with(tied().under(Never)), 0, "wait 90s"),
        ])
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_write_without_a_deadline_is_fenced() {
    let block = "10.2.0.0/24";
    let awaited = |landing, it| with(claim(it).requested().tied()).live(waiting(landing, "a"));
    let overtaken = awaited(UntilFenced, block).with(|state| state.lands_before_fence = Some(live("a", block)));
    check(vec![
        ("on one object", awaited(OnOneObject, IT), GRACE, "read a, release"),
        ("until the deadline", awaited(UntilDeadline, "10.1.0.1"), GRACE, "read a, release"),
        ("until fenced", awaited(UntilFenced, block), GRACE, "read a, fence, release"),
        ("the write lands before the fence", overtaken, GRACE, "read a, fence, rest"),
        ("at rest", with(claim(block).tied()).live(waiting(UntilFenced, "a")), 0, "read a, release"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn without_its_owner_a_claim_is_kept_by_its_tenure_and_policy() {
    for (tenure, under_on_delete, under_never) in [
        (Tenure::Unconfirmed, "read a, release", "read a, release"),
        (Tenure::Confirmed, "read a, release", "read a, hold"),
        (Tenure::Held { since: NOW }, "read a, release", "rest"),
        (Tenure::Quarantined { since: NOW }, "read a, release", "read a, hold"),
        (Tenure::AwaitingOwner, "rest", "rest"),
        (Tenure::Foreign, "read a, confirm", "read a, confirm"),
    ] {
        for (landing, it) in LANDINGS {
            for (policy, expected) in [(OnDelete, under_on_delete), (Never, under_never)] {
                let world = with(claim(it).tenure(tenure).under(policy));
                assert_eq!(steps(&world, 0).await, expected, "{tenure:?} under {policy}, {landing:?}");
            }
        }
    }
}

/// The pools' policy is `OnDelete`, and a new tenure takes that up.
#[tokio::test(start_paused = true)]
async fn with_its_owner_a_claim_is_written_only_if_something_must_outlive_that() {
    let renewed = "read a, use under OnDelete";
    for (tenure, under_on_delete, under_never) in [
        (Tenure::Unconfirmed, "rest", "read a, use under Never"),
        (Tenure::Confirmed, "rest", "rest"),
        (Tenure::Held { since: NOW }, renewed, renewed),
        (Tenure::Quarantined { since: NOW }, renewed, renewed),
        (Tenure::AwaitingOwner, renewed, renewed),
        (Tenure::Foreign, renewed, renewed),
    ] {
        for (landing, it) in LANDINGS {
            for (policy, expected) in [(OnDelete, under_on_delete), (Never, under_never)] {
                let world = with(claim(it).tied().tenure(tenure).under(policy)).live(live("a", it));
                assert_eq!(steps(&world, 0).await, expected, "{tenure:?} under {policy}, {landing:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_in_use_follows_its_owner() {
    let used_by = |live| with(claim(IT).requested().tied()).live(live);
    let (keeper, successor) =
        (|| Live { policy: Some(Never), ..live("a", IT) }, || Live { uid: "second".into(), ..live("a", IT) });
    let locked = vec![Pool { lock_policy: true, ..main_pool() }];
    let marked = with(claim(IT).tied().release_requested()).live(live("a", IT));
    check(vec![
        ("the end of its request is not worth a write", used_by(with_token(live("a", IT))), GRACE, "rest"),
        ("the owner asks for a policy", used_by(keeper()), 0, "read a, use under Never"),
        ("the pool has locked the policy", used_by(keeper()).pools(locked), 0, "rest"),
        ("the UID still speaks for a request", used_by(successor()), 0, "wait 90s"),
        ("the UID no longer does", used_by(successor()), GRACE, "read a, use under OnDelete"),
        ("a wish to release is dropped", marked, 0, "read a, use under OnDelete"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_is_earned_by_use_and_ends_on_time() {
    let holding = || Pool { hold_for: Some(Duration::from_mins(10)), ..main_pool() };
    let held = |seconds| with(claim(IT).tenure(Tenure::Held { since: NOW - seconds })).pools(vec![holding()]);
    let used = |claim: Claim| with(claim.under(Never)).departed(with_token(live("a", IT)));
    check(vec![
        ("a rejected create earns none", with(claim(IT).requested().under(Never)), GRACE, "read a, release"),
        ("a rejected create loses none", with(claim(IT).held().requested()), GRACE, "read a, hold"),
        ("an owner that came and went", used(claim(IT).requested()), 0, "read a, hold"),
        ("the same, and then an intruder", used(claim(IT).requested()).departed(live("b", IT)), GRACE, "read a, hold"),
        ("the same, and then a namesake", used(claim(IT).requested()).departed(live("a", IT)), GRACE, "read a, hold"),
        ("the same, while other requests are out", used(claim(IT).reissued()), 0, "confirm"),
        ("holdFor begins", with(claim(IT).tenure(Tenure::Confirmed)).pools(vec![holding()]), 0, "read a, hold"),
        ("the wall clock is read each minute", held(10), 0, "wait 60s"),
        ("holdFor is never short", held(600), 0, "wait 1s"),
        ("holdFor has ended", held(601), 0, "read a, release"),
        (
            "a deleted pool holds nothing",
            held(10).pools(vec![Pool { draining: true, ..holding() }]),
            0,
            "read a, release",
        ),
        ("an operator releases it", with(claim(IT).held().release_requested()), 0, "read a, release"),
        ("its owner runs in another pool", with(claim(IT).held()).live(live("a", "10.0.9.1")), 0, "read a, release"),
        ("a reservation stays", with(claim(IT).reserved()), GRACE, "rest"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_reservation_is_written_when_it_is_made_by_hand_and_when_it_falls_idle() {
    let by_hand = || claim(IT).reserved().tied().tenure(Tenure::Confirmed);
    let written = || by_hand().with(|claim| claim.updated = Some(NOW));
    check(vec![
        ("made of a claim in use", with(by_hand()).live(live("a", IT)), 0, "place"),
        ("made of a hold", with(claim(IT).held().reserved()), 0, "place"),
        ("in use", with(written()).live(live("a", IT)), 0, "rest"),
        ("its owner has gone", with(written()), 0, "read a, hold"),
        ("its owner may still be running", with(written().on_host(DOWN)), 0, "rest"),
        ("idle", with(written().tenure(Tenure::Unconfirmed)), 0, "rest"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_workload_keeps_the_addresses_that_it_has_a_place_for() {
    let member = |stable| with(claim(IT).of("web-2").held().under(WithWorkload).in_workload(workload(stable)));
    let (kept, freed) = ("read scale, poll 5s", "read scale, read web-2, release");
    check(vec![
        ("its ordinal is inside", member(true).scaled(workload(true), 3), 0, kept),
        ("its ordinal is outside", member(true).scaled(workload(true), 2), 0, freed),
        ("interchangeable, with a place", member(false).scaled(workload(false), 1), 0, kept),
        ("interchangeable, scaled to nothing", member(false).scaled(workload(false), 0), 0, freed),
        ("the workload is gone", member(true), 0, freed),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_address_is_quarantined_while_its_owner_may_still_be_running() {
    let lost = || claim(IT).on_host(DOWN);
    let since = |seconds| lost().tenure(Tenure::Quarantined { since: NOW - seconds });
    check(vec![
        ("the owner has vanished", with(lost().tenure(Tenure::Confirmed)), 0, "read a, quarantine"),
        ("nothing records whether it ran", with(lost()), 0, "read a, quarantine"),
        ("it is known never to have run", with(lost().under(Never)), 0, "read a, release"),
        ("the quarantine runs", with(since(300)), 0, "wait 5s"),
        ("the quarantine has ended", with(since(301)), 0, "read a, release"),
        ("it has ended, and a policy holds", with(since(301).under(Never)), 0, "read a, hold"),
        ("the host is back", with(since(10).on_host("up")), 0, "read a, release"),
        ("an operator releases it", with(since(10).release_requested()), 0, "read a, release"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_intruder_wins_over_a_hold_but_not_over_a_reservation_or_a_request() {
    let invaded = |claim| with(claim).live(live("b", IT));
    check(vec![
        ("a hold", invaded(claim(IT).held()), 0, "read a, read b, adopt for b"),
        ("a reservation", invaded(claim(IT).reserved()), 0, "rest"),
        ("a released reservation", invaded(claim(IT).reserved().release_requested()), 0, "read a, read b, adopt for b"),
        ("a request that may be stored", invaded(claim(IT).requested()), 0, "wait 90s"),
        ("an owner that has it too", invaded(claim(IT).tied()).live(live("a", IT)), 0, "rest"),
        ("the intruder is gone", with(claim(IT).held()).stale_live(live("b", IT)), 0, "read a, read b, wait 5s"),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_live_address_without_a_claim_is_adopted() {
    for (_, it) in LANDINGS {
        check(vec![
            ("its claim may be on its way", world().live(live("a", it)), 0, "wait 1s"),
            ("no claim has come", world().live(live("a", it)), 1, "read a, adopt for a"),
            (
                "we gave it to the second",
                world().live(live("a", it)).live(with_token(live("b", it))),
                1,
                "read b, adopt for b",
            ),
            ("the read finds it gone", world().stale_live(live("a", it)), 1, "read a, wait 5s"),
        ])
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_owner_under_another_ipam_is_read_until_it_is_gone() {
    let imported = || with(claim(IT).tied().tenure(Tenure::Foreign));
    check(vec![
        ("it still runs", imported().unseen_live(foreign("a")), 0, "read a, poll 25s"),
        (
            "it was replaced",
            imported().unseen_live(Live { uid: "second".into(), ..foreign("a") }),
            0,
            "read a, confirm",
        ),
        ("it is gone", imported(), 0, "read a, confirm"),
    ])
    .await;
}
