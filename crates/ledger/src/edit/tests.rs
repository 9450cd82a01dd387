//! What an operator's edits do to the store, and why they are refused.

use std::time::Duration;

use cadastre_core::{Claim, Origin, Policy, Pool, Reason, Refusal, Scale, Tenure};

use super::{Discrepancy, Placed, Released, Repair, Scales, check_placing, place, release, set_policy, transfer};
use crate::{
    Landing::{OnOneObject, UntilDeadline, UntilFenced},
    StoreError,
    assign::Mode,
    fixture::{
        ClaimBuilder, DOWN, Fate, MACHINE, NOW, World, at, claim, foreign, live, main_pool, owner, workload, world,
    },
};

const IT: &str = "10.0.0.1";
const BLOCK: &str = "10.2.0.0/24";

fn with(claim: Claim) -> World {
    world().claim(claim)
}

fn reservation(address: &str) -> Claim {
    Claim { pool: None, ..claim(address).reserved() }
}

fn placed_in_words(outcome: Result<Placed, Refusal>) -> String {
    match outcome {
        Ok(Placed::Created(claim)) => format!("created in {}", claim.pool.as_deref().unwrap_or("no pool")),
        Ok(Placed::Changed(_)) => "changed".into(),
        Ok(Placed::Unchanged(_)) => "unchanged".into(),
        Err(refusal) if refusal.message.contains("may have been written") => "may remain".into(),
        Err(refusal) => refusal.reason.to_string(),
    }
}

#[test]
fn placing_a_claim_creates_changes_or_leaves_it_or_is_refused() {
    let import = || claim(IT).tenure(Tenure::AwaitingOwner).with(|claim| claim.origin = Origin::Imported);
    let noted = || reservation(IT).with(|claim| claim.note = Some("the printer".into()));
    let owned = |landing, address| reservation(address).with(|claim| claim.owner = Some(owner(landing, "a")));
    let (member, half) = (|claim: Claim| claim.in_workload(workload(false)), || claim("10.2.0.0/25").of("b"));
    for (label, world, wanted, expected) in [
        ("free", world(), reservation(IT), "created in main"),
        ("for no one", world(), Claim { owner: None, ..reservation(IT) }, "created in main"),
        ("outside every pool", world(), reservation("10.0.9.1"), "created in no pool"),
        ("its owner has it", world().live(live("a", IT)), reservation(IT), "created in main"),
        ("reserved already", with(reservation(IT)), reservation(IT), "unchanged"),
        ("without the note that it has", with(noted()), reservation(IT), "unchanged"),
        ("with a new note", with(reservation(IT)), noted(), "changed"),
        ("being released", with(reservation(IT).release_requested()), reservation(IT), "changed"),
        ("held for its owner", with(claim(IT).held()), reservation(IT), "changed"),
        ("imported again", with(claim(IT).held()), import(), "unchanged"),
        ("imported, and passed to a member", with(member(claim(IT).of("b"))), member(import()), "unchanged"),
        ("held for another", with(claim(IT).of("b").held()), reservation(IT), "Taken"),
        ("reserved for another", with(reservation(IT).of("b")), reservation(IT), "Reserved"),
        ("another has it", world().live(live("b", IT)), reservation(IT), "Taken"),
        ("around another block", with(half()), reservation(BLOCK), "Taken"),
        ("stored already, around another block", with(half()).claim(reservation(BLOCK)), reservation(BLOCK), "Taken"),
        (
            "in use by its owner, around another block",
            with(half()).claim(claim(BLOCK)).live(live("a", BLOCK)),
            reservation(BLOCK),
            "changed",
        ),
        ("a block for an owner of addresses", world(), owned(OnOneObject, BLOCK), "Invalid"),
        ("an address for an owner of blocks", world(), owned(UntilFenced, IT), "Invalid"),
        ("in another use's pool", world(), owned(UntilDeadline, IT), "OutOfRange"),
        ("a machine's address", world(), reservation(MACHINE), "OutOfRange"),
        (
            "a machine's, which its owner has",
            world().live(live("a", MACHINE)),
            reservation(MACHINE),
            "created in no pool",
        ),
    ] {
        assert_eq!(placed_in_words(world.ledger.read(|index| check_placing(index, &wanted))), expected, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_is_placed_whole_or_not_at_all_or_says_that_it_may_remain() {
    let (created, ours) = ("created in blocks", "10.2.0.0/24 for a");
    let raced = |address| world().unseen_claim(claim(address).of("b"));
    for (label, world, expected, left) in [
        ("all goes well", world(), created, ours),
        ("the reply is lost", world().fates(&[Fate::ReplyLost]), created, ours),
        ("the write is lost, and may land yet", world().fates(&[Fate::Dropped]), "may remain", ""),
        ("the write is refused", world().fates(&[Fate::Refused]), "Unavailable", ""),
        ("another was first", raced(BLOCK), "Taken", "10.2.0.0/24 for b"),
        ("an overlap shows at the barrier", raced("10.2.0.0/25"), "Taken", "10.2.0.0/25 for b"),
        ("the same, after a lost reply", raced("10.2.0.0/25").fates(&[Fate::ReplyLost]), "Taken", "10.2.0.0/25 for b"),
        ("the barrier times out", world().stuck_watch(), "Unavailable", ""),
        ("it cannot be undone", world().stuck_watch().fates(&[Fate::Answered, Fate::Dropped]), "may remain", ours),
        ("its owner has it, so it is not undone", world().stuck_watch().live(live("a", BLOCK)), created, ours),
    ] {
        assert_eq!(placed_in_words(place(&world.ledger, &reservation(BLOCK), Mode::Write).await), expected, "{label}");
        assert_eq!(world.holdings(), left, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_frees_only_what_is_at_rest_and_takes_nothing_from_a_live_object() {
    let held = || with(claim(IT).held());
    let unreadable = held().with(|state| state.read_error = Some(StoreError::Uncertain("timeout".into())));
    let imported = with(claim(IT).tied().tenure(Tenure::Foreign)).unseen_live(foreign("a"));
    for (label, world, from, expected, left) in [
        ("held", held(), None, "freed", "nothing"),
        ("reserved", with(reservation(IT)), None, "freed", "nothing"),
        ("held for the owner named", held(), Some("a"), "freed", "nothing"),
        ("the watch shows an owner that is gone", held().stale_live(live("a", IT)), None, "freed", "nothing"),
        ("no claim", world(), None, "not claimed", "nothing"),
        ("a request may be stored", with(claim(IT).requested()), None, "requested", "a marked claim"),
        ("renewed, unseen", held().unseen_claim(claim(IT).requested()), None, "requested", "a marked claim"),
        ("held for another than named", held(), Some("b"), "Taken", "a claim"),
        ("in use", held().live(live("a", IT)), None, "InUse", "a claim"),
        ("in use, unseen", held().unseen_live(live("a", IT)), None, "InUse", "a claim"),
        ("in use by an intruder", held().live(live("b", IT)), None, "InUse", "a claim"),
        ("in use under another IPAM", imported, None, "InUse", "a claim"),
        ("its owner cannot be read", unreadable, None, "Unavailable", "a claim"),
        ("inside a block", with(claim("10.0.0.0/24")), None, "Taken", "nothing"),
    ] {
        let from = from.map(|name| owner(OnOneObject, name));
        let outcome = match release(&world.ledger, at(IT), from.as_ref(), Mode::Write).await {
            Ok(Released::Freed(_)) => "freed".into(),
            Ok(Released::Requested(_)) => "requested".into(),
            Ok(Released::NotClaimed) => "not claimed".into(),
            Err(refusal) => refusal.reason.to_string(),
        };
        let stored = world.stored_claim(IT);
        let stored =
            stored.map_or("nothing", |claim| if claim.release_requested { "a marked claim" } else { "a claim" });
        assert_eq!((outcome.as_str(), stored), (expected, left), "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_unused_claim_at_rest_is_transferred() {
    let (a, b, held) = (owner(OnOneObject, "a"), owner(OnOneObject, "b"), || with(claim(IT).held()));
    for (label, world, to, expected, left) in [
        ("held", held(), &b, Ok(Tenure::AwaitingOwner), "10.0.0.1 for b"),
        ("reserved", with(reservation(IT)), &b, Ok(Tenure::Unconfirmed), "10.0.0.1 for b"),
        ("a request may be stored", with(claim(IT).held().requested()), &b, Err(Reason::InUse), "10.0.0.1 for a"),
        ("in use, unseen", held().unseen_live(live("a", IT)), &b, Err(Reason::InUse), "10.0.0.1 for a"),
        ("held for another", with(claim(IT).of("c").held()), &b, Err(Reason::Taken), "10.0.0.1 for c"),
        ("to another kind", held(), &owner(UntilDeadline, "b"), Err(Reason::Invalid), "10.0.0.1 for a"),
        ("no claim", world(), &b, Err(Reason::Invalid), ""),
    ] {
        let outcome = transfer(&world.ledger, at(IT), &a, to, None, Mode::Write).await;
        assert_eq!(outcome.map(|claim| claim.tenure).map_err(|refusal| refusal.reason), expected, "{label}");
        assert_eq!(world.holdings(), left, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_held_claims_policy_is_changed() {
    let held = || claim(IT).held();
    for (label, world, policy, refused) in [
        ("held", with(held()), Policy::OnDelete, None),
        ("with a workload", with(held().in_workload(workload(true))), Policy::WithWorkload, None),
        ("without a workload", with(held()), Policy::WithWorkload, Some(Reason::Invalid)),
        ("pending", with(claim(IT).requested()), Policy::Never, Some(Reason::Invalid)),
        ("reserved", with(reservation(IT)), Policy::Never, Some(Reason::Invalid)),
        ("in use", with(held()).live(live("a", IT)), Policy::OnDelete, Some(Reason::InUse)),
    ] {
        let outcome = set_policy(&world.ledger, at(IT), policy, Mode::Write).await;
        assert_eq!(outcome.err().map(|refusal| refusal.reason), refused, "{label}");
        assert_eq!(world.stored_claim(IT).unwrap().policy == policy, refused.is_none(), "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_writes_nothing() {
    let (world, [a, b]) = (with(claim(IT).held()), ["a", "b"].map(|name| owner(OnOneObject, name)));
    place(&world.ledger, &reservation(BLOCK), Mode::DryRun).await.unwrap();
    release(&world.ledger, at(IT), None, Mode::DryRun).await.unwrap();
    transfer(&world.ledger, at(IT), &a, &b, None, Mode::DryRun).await.unwrap();
    set_policy(&world.ledger, at(IT), Policy::OnDelete, Mode::DryRun).await.unwrap();
    assert!(!world.calls().contains(&"write"));
}

fn discrepancy(world: &World, scales: &Scales) -> Option<Discrepancy> {
    let grace = world.ledger.settings.grace;
    world.ledger.read(|index| Discrepancy::of(index, at(IT), scales, grace, NOW))
}

#[test]
fn a_discrepancy_is_what_the_webhook_should_have_mended_by_now() {
    let aged = |seconds| with(Claim { updated: Some(NOW - seconds), ..claim(IT).requested() });
    let holding = vec![Pool { hold_for: Some(Duration::from_mins(10)), ..main_pool() }];
    let held_for = |seconds| with(claim(IT).tenure(Tenure::Held { since: NOW - seconds })).pools(holding.clone());
    let member = || with(claim(IT).held().under(Policy::WithWorkload).in_workload(workload(false)));
    let (unread, read) = (Scales::new(), |scale| Scales::from([(workload(false), scale)]));
    for (label, world, scales, expected) in [
        ("in use", with(claim(IT)).live(live("a", IT)), &unread, "none"),
        ("held", with(claim(IT).held()), &unread, "none"),
        ("reserved, with an intruder", with(reservation(IT)).live(live("b", IT)), &unread, "none"),
        ("in use without a claim", world().live(live("a", IT)), &unread, "unclaimed"),
        ("in use by another", with(claim(IT).held()).live(live("b", IT)), &unread, "misclaimed"),
        ("at rest, and not kept", with(claim(IT)), &unread, "leak"),
        ("within the grace plus 30 s", aged(119), &unread, "young"),
        ("beyond that", aged(120), &unread, "leak"),
        ("written by a clock that is ahead", aged(-500), &unread, "young"),
        ("within holdFor plus 30 s", held_for(630), &unread, "none"),
        ("beyond holdFor plus 30 s", held_for(631), &unread, "leak"),
        ("perhaps in quarantine", with(claim(IT).on_host(DOWN)), &unread, "none"),
        ("released from quarantine", with(claim(IT).on_host(DOWN).release_requested()), &unread, "leak"),
        ("its workload exists", member(), &read(Some(Scale::default())), "none"),
        ("its workload cannot be read", member(), &unread, "none"),
        ("its workload is gone", member(), &read(None), "leak"),
    ] {
        let found = match discrepancy(&world, scales) {
            None => "none",
            Some(Discrepancy::Leak(_)) => "leak",
            Some(Discrepancy::Young(_)) => "young",
            Some(Discrepancy::Unclaimed(_)) => "unclaimed",
            Some(Discrepancy::Misclaimed(..)) => "misclaimed",
        };
        assert_eq!(found, expected, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_repair_is_safe_even_if_the_judgement_was_wrong() {
    let (leak, kept) = (|| with(claim(IT)), "10.0.0.1 for a");
    for (label, world, expected, left) in [
        ("a leak", leak(), Ok(Repair::Released), ""),
        (
            "a leak that is not at rest",
            with(Claim { updated: Some(0), ..claim(IT).requested() }),
            Ok(Repair::Marked),
            kept,
        ),
        ("its owner has come since", leak().unseen_live(live("a", IT)), Err(Reason::InUse), kept),
        ("it is held since", leak().unseen_claim(claim(IT).held()), Err(Reason::Unavailable), kept),
        ("unclaimed", world().live(live("a", IT)), Ok(Repair::Claimed), kept),
        ("young", with(claim(IT).requested()), Ok(Repair::NotTried), kept),
    ] {
        let outcome = discrepancy(&world, &Scales::new()).unwrap().mend(&world.ledger, at(IT)).await;
        assert_eq!((outcome.map_err(|refusal| refusal.reason), world.holdings().as_str()), (expected, left), "{label}");
    }
}
