//! Which address a request with a sharing key gets, and why it is refused.

use cadastre_core::{Handout::AtRest, MOST_SHARERS, Owner, Request, Terms, list};

use super::{consider, plan};
use crate::{
    Landing::UntilDeadline,
    fixture::{ClaimBuilder, KEY, Wants, World, claim, once, request, sharer, world},
};

const IT: &str = "10.1.0.3";
const FREE: &str = "10.1.0.1";

/// The request of `a` for port 80.
fn asking(key: Option<&str>) -> Request {
    Request {
        sharing: key.map(|key| Terms { key: key.into(), ports: "TCP/80".parse().unwrap() }),
        ..request(UntilDeadline)
    }
}

/// The address, or the refusal's message, must contain what is expected.
fn check(rows: Vec<(&str, World, Request, Wants, &str)>) {
    for (label, world, request, wants, expected) in rows {
        let planned = consider(&world.ledger, &request, |situation| plan(situation, &wants));
        let (is_given, outcome) = match planned {
            Ok(plan) => (true, list(plan.picks.iter().map(|pick| pick.address))),
            Err(refusal) => (false, refusal.message),
        };
        assert!(is_given == [IT, FREE].contains(&expected) && outcome.contains(expected), "{label}: {outcome}");
    }
}

/// `b` is listed with the first ports, and runs on the second.
fn with_b(listed: &str, running: &str) -> World {
    world().claim(claim(IT).of("b").shared_by(&[("b", listed, AtRest)])).live(sharer("b", IT, running, Some(KEY)))
}

#[test]
fn a_request_joins_the_address_of_its_key_unless_a_port_clashes() {
    let (red, any) = (|| asking(Some(KEY)), Wants::any);
    let b = || with_b("TCP/81", "TCP/81");
    let asked = |ports| world().claim(claim(IT).of("b").shared_by(&[("b", ports, once())]));
    let stranger = Request { owner: Owner::new(red().owner.kind(), "other", "a"), ..red() };
    let names: Vec<String> = (0..MOST_SHARERS).map(|number| format!("b{number}")).collect();
    let crowd: Vec<_> = names.iter().map(|name| (name.as_str(), "UDP/1", once())).collect();
    check(vec![
        ("other ports", b(), red(), any(), IT),
        ("by number", b(), red(), Wants::exactly(IT), IT),
        ("another protocol", with_b("UDP/80", "UDP/80"), red(), any(), IT),
        ("the other is still on its way", asked("TCP/81"), red(), any(), IT),
        ("it is held for the key", world().claim(claim(IT).of("b").held().shared_by(&[])), red(), any(), IT),
        ("it is about to be freed", world().claim(claim(IT).of("b").shared_by(&[])), red(), any(), FREE),
        ("no key", b(), asking(None), any(), FREE),
        ("another key", b(), asking(Some("blue")), any(), FREE),
        ("another namespace", b(), stranger.clone(), any(), FREE),
        ("one who is not listed has it", b().live(sharer("c", IT, "TCP/82", None)), red(), any(), FREE),
        ("another key, by number", b(), asking(Some("blue")), Wants::exactly(IT), "in use by"),
        ("another namespace, by number", b(), stranger, Wants::exactly(IT), "in use by"),
        ("the port is in use", with_b("TCP/80", "TCP/80"), red(), any(), "b has port TCP/80"),
        ("the claim lacks a port in use", with_b("TCP/81", "TCP/80"), red(), any(), "b has port TCP/80"),
        ("a request may take the port", asked("TCP/79-81"), red(), any(), "may take port TCP/80"),
        ("the list is full", world().claim(claim(IT).of("b0").shared_by(&crowd)), red(), any(), "which is the most"),
    ]);
}

#[test]
fn only_one_who_is_alone_on_an_address_may_change_its_key_there() {
    let a = || sharer("a", IT, "TCP/80", Some(KEY));
    let alone = || world().claim(claim(IT).shared_by(&[("a", "TCP/80", AtRest)])).live(a());
    let pair = || world().claim(claim(IT).shared_by(&[("a", "TCP/80", AtRest), ("b", "TCP/81", once())])).live(a());
    let it = || Wants::exactly(IT);
    check(vec![
        ("alone, to another", alone(), asking(Some("blue")), it(), IT),
        ("alone, to none", alone(), asking(None), it(), IT),
        ("its own port is no clash", pair(), asking(Some(KEY)), it(), IT),
        ("to another", pair(), asking(Some("blue")), it(), "keep that key"),
        ("to none", pair(), asking(None), it(), "keep that key"),
        ("a successor without the key", pair(), asking(None), Wants::any(), FREE),
    ]);
}
