//! The steps that upkeep takes for an address that is shared.

use std::time::Duration;

use cadastre_core::{
    Handout::{self, AtRest},
    Live,
    Policy::Never,
    Tenure,
};
use tokio::time::advance;

use super::decide_tests::check;
use crate::fixture::{ClaimBuilder, KEY, World, claim, once, sharer, with_token, world};

const IT: &str = "10.1.0.1";
const GRACE: u64 = 90;

fn on(name: &str, ports: &str) -> Live {
    sharer(name, IT, ports, Some(KEY))
}

/// `a` is at rest on port 80, and `b` has this share.
fn beside_a(ports: &str, handout: Handout) -> World {
    world().claim(claim(IT).shared_by(&[("a", "TCP/80", AtRest), ("b", ports, handout)])).live(on("a", "TCP/80"))
}

#[tokio::test(start_paused = true)]
async fn a_share_shrinks_or_goes_only_after_its_requests_and_a_read() {
    let (asked, again) = (|| beside_a("TCP/81", once()), || beside_a("TCP/81", Handout::Again("earlier".into())));
    let (b, both) = (|| on("b", "TCP/81"), "reshare for a red[a:TCP/80 b:TCP/81]");
    let (dropped, read_and_kept) = ("read b, reshare for a red[a:TCP/80]", &format!("read b, {both}"));
    check(vec![
        ("all is true", beside_a("TCP/81", AtRest).live(b()), 0, "rest"),
        ("its request is young", asked(), 10, "wait 80s"),
        ("its request has landed", asked().live(with_token(b())), 0, both),
        ("another of its requests has", asked().live(b()), 0, "wait 90s"),
        ("one of several has", again().live(with_token(b())), 0, "wait 90s"),
        ("all of several are over", again().live(b()), GRACE, read_and_kept),
        ("it was rejected", asked(), GRACE, dropped),
        ("it landed unseen", asked().unseen_live(b()), GRACE, read_and_kept),
        ("it came and went", asked().departed(with_token(b())), 0, dropped),
        ("it has gone", beside_a("TCP/81", AtRest), 0, dropped),
        ("only the watch lacks it", beside_a("TCP/81", AtRest).unseen_live(b()), 0, "read b, rest"),
        ("it gave up a port", beside_a("TCP/81-82", AtRest).live(b()), 0, read_and_kept),
        (
            "the watch lacks its new port",
            beside_a("TCP/81-82", AtRest).stale_live(b()).unseen_live(on("b", "TCP/81-82")),
            0,
            "read b, rest",
        ),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_list_follows_who_has_the_address_and_under_which_key() {
    let alone = || world().claim(claim(IT).shared_by(&[("a", "TCP/80", AtRest)]));
    let with_a = || alone().live(on("a", "TCP/80"));
    let pair = || world().claim(claim(IT).shared_by(&[("a", "TCP/80", AtRest), ("b", "TCP/81", AtRest)]));
    let keyed = |name, key| sharer(name, IT, "TCP/80", key);
    check(vec![
        ("the last has gone", alone(), 0, "read a, reshare for a red[]"),
        ("no one is left", world().claim(claim(IT).shared_by(&[])), 0, "read a, release"),
        ("the first has gone", pair().live(on("b", "TCP/81")), 0, "read a, read b, reshare for b red[b:TCP/81]"),
        (
            "one with the key is unlisted",
            with_a().live(on("b", "TCP/81")),
            0,
            "read b, reshare for a red[a:TCP/80 b:TCP/81]",
        ),
        ("one without it is not taken in", with_a().live(keyed("b", Some("blue"))), 0, "rest"),
        (
            "the only one has another key",
            alone().live(keyed("a", Some("blue"))),
            0,
            "read a, reshare for a blue[a:TCP/80]",
        ),
        ("the only one has none", alone().live(keyed("a", None)), 0, "read a, reshare for a alone"),
        ("one of two has another", pair().live(keyed("a", Some("blue"))).live(on("b", "TCP/81")), 0, "rest"),
        (
            "the claim lacks the key",
            world().claim(claim(IT)).live(on("a", "TCP/80")),
            0,
            "read a, reshare for a red[a:TCP/80]",
        ),
        ("and a request may drop it", world().claim(claim(IT).requested()).live(on("a", "TCP/80")), 0, "wait 90s"),
        (
            "an adoption lists all with the key",
            world().live(on("a", "TCP/80")).live(on("b", "TCP/81")).live(keyed("c", None)),
            1,
            "read a, adopt red[a:TCP/80 b:TCP/81]",
        ),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn one_sharer_earns_no_hold_and_ends_no_import_for_another() {
    let shares = [("a", "TCP/80", Handout::Once("rejected".into())), ("b", "TCP/81", once())];
    let (never, b) = (|| claim(IT).under(Never).shared_by(&shares), || with_token(on("b", "TCP/81")));
    let a = Live { tokens: "rejected".into(), ..on("a", "TCP/80") };
    let imported = || world().claim(never().tenure(Tenure::AwaitingOwner));
    check(vec![
        (
            "the one who asked came",
            world().claim(never()).live(a),
            0,
            "reshare for a Never Confirmed red[a:TCP/80 b:TCP/81?]",
        ),
        (
            "only another came",
            world().claim(never()).live(b()),
            0,
            "read a, read b, reshare for b red[a:TCP/80? b:TCP/81]",
        ),
        (
            "another is on an import",
            imported().live(b()),
            0,
            "reshare for a Never AwaitingOwner red[a:TCP/80? b:TCP/81]",
        ),
        (
            "another has left it",
            imported().departed(b()),
            0,
            "read b, reshare for a Never AwaitingOwner red[a:TCP/80?]",
        ),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_changes_of_others_do_not_prolong_a_rejected_requests_share() {
    let with = |ports| claim(IT).shared_by(&[("a", ports, AtRest), ("b", "TCP/81", once())]);
    let (steady, renewed, relisted) =
        (beside_a("TCP/81", once()), beside_a("TCP/81", once()), beside_a("TCP/81", once()));
    advance(Duration::from_mins(1)).await;
    let changed = |world: World| world.claim(with("TCP/79")).live(on("a", "TCP/79"));
    let again = claim(IT).shared_by(&[("a", "TCP/80", AtRest), ("b", "TCP/81", Handout::Again("later".into()))]);
    let relisted = relisted.unseen_claim(with("TCP/79")).live(on("a", "TCP/79"));
    let listed: Vec<_> = relisted.state().claims.values().cloned().map(Into::into).collect();
    relisted.ledger.update(|index| index.list_claims(&listed, 2));
    check(vec![
        ("another share has changed", changed(steady), 0, "wait 30s"),
        ("it has been renewed", renewed.claim(again), 0, "wait 90s"),
        ("versions may have been missed", relisted, 0, "wait 90s"),
    ])
    .await;
}
