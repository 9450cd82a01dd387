//! What the index says after each order of events.

use std::{sync::Arc, time::Duration};

use cadastre_core::{Claim, ClaimState, Live, Policy, Tenure};
use tokio::time::advance;

use super::{Circle, Index, Standing};
use crate::{
    Landing::OnOneObject,
    Revision,
    fixture::{ClaimBuilder, Toy, at, claim, live, owner, stored, with_token, workload, world},
};

const IT: &str = "10.0.0.1";

/// An event about the address `IT` or the owner `a`.
#[derive(Clone)]
enum Event {
    Claimed(Claim, Revision),
    Freed(Revision),
    /// The answer to our own write or read.
    Learned(Claim, Revision),
    Came(Live),
    Went,
}
use Event::{Came, Claimed, Freed, Learned, Went};

fn apply(index: &mut Index<Toy>, event: Event) {
    match event {
        Claimed(claim, revision) => index.watch_claim(at(IT), revision, Some(&stored(claim, revision))),
        Freed(revision) => index.watch_claim(at(IT), revision, None),
        Learned(claim, revision) => index.learn(&stored(claim, revision)),
        Came(live) => index.set_live(&owner(OnOneObject, "a"), Some(&Arc::new(live))),
        Went => index.set_live(&owner(OnOneObject, "a"), None),
    }
}

fn after(events: impl IntoIterator<Item = Event>) -> Index<Toy> {
    let mut index = Index::default();
    events.into_iter().for_each(|event| apply(&mut index, event));
    index
}

#[test]
fn the_newest_version_wins_whether_the_watch_or_our_own_write_brings_it() {
    let of = |name| claim(IT).of(name);
    for (label, events, expected) in [
        ("our write is ahead", vec![Learned(of("new"), 2), Claimed(of("old"), 1)], Some("new")),
        ("the watch is ahead", vec![Claimed(of("new"), 2), Learned(of("old"), 1)], Some("new")),
        ("an earlier deletion comes late", vec![Learned(of("new"), 2), Freed(1)], Some("new")),
        ("our answer comes after the deletion", vec![Claimed(of("old"), 1), Freed(2), Learned(of("old"), 1)], None),
    ] {
        let index = after(events);
        assert_eq!(index.claim(at(IT)).map(|claim| claim.owner.as_ref().unwrap().name()), expected, "{label}");
    }
}

#[test]
fn a_list_at_a_lower_revision_replaces_all_as_after_a_restored_etcd() {
    let mut index = Index::<Toy>::default();
    index.list_claims(&[stored(claim(IT).of("b"), 90), stored(claim("10.0.0.2").of("b").asked_by("eve"), 91)], 100);
    index.list_claims(&[stored(claim(IT).held(), 10), stored(claim("10.0.0.3").held(), 11)], 20);
    assert_eq!(index.claims_revision(), 20);
    assert_eq!(index.space().taken().to_string(), "10.0.0.1, 10.0.0.3");
    assert_eq!(["a", "b"].map(|name| index.claims_of(&owner(OnOneObject, name)).count()), [2, 0]);
    assert_eq!(
        (
            ClaimState::ALL.map(|state| index.count(state)),
            index.pending_of("eve", Some(crate::fixture::NAMESPACE)).count()
        ),
        ([0, 0, 2, 0], 0)
    );

    // What follows is newer, though its revisions were seen before.
    apply(&mut index, Learned(claim(IT).of("c"), 21));
    assert_eq!(index.stored(at(IT)).unwrap().revision, 21);
    apply(&mut index, Freed(22));
    assert_eq!(index.claim(at(IT)), None);
}

#[tokio::test(start_paused = true)]
async fn only_a_new_version_restarts_the_grace() {
    let mut index = after([Claimed(claim(IT), 1)]);
    advance(Duration::from_mins(1)).await;
    let age = |index: &Index<Toy>| index.space().get(at(IT)).unwrap().age().as_secs();
    index.list_claims(&[stored(claim(IT), 1)], 5);
    apply(&mut index, Came(live("a", IT)));
    assert_eq!(age(&index), 60);
    apply(&mut index, Claimed(claim(IT), 6));
    assert_eq!(age(&index), 0);
}

#[test]
fn counts_circles_and_pending_are_the_same_in_either_order_of_the_watches() {
    use ClaimState::{Held, InUse, Pending, Reserved};
    let it = || claim(IT).in_workload(workload(false)).asked_by("eve");
    let (a, leaving) = (|| Came(live("a", IT)), Came(Live { deleted: Some(0), ..live("a", IT) }));
    let landed = vec![Came(with_token(live("a", IT))), Went];
    for (label, claim, owners, state, standing, pending) in [
        ("not stored yet", it().requested(), vec![], Pending, Standing::Unsettled, 1),
        ("stored", it().requested(), vec![a()], InUse, Standing::Running, 0),
        ("being deleted", it().requested(), vec![a(), leaving], InUse, Standing::Terminating, 0),
        ("gone, with the token", it().requested(), landed, Pending, Standing::Unsettled, 0),
        ("gone, without the token", it().requested(), vec![a(), Went], Pending, Standing::Unsettled, 1),
        ("held", it().held(), vec![a(), Went], Held, Standing::Spare, 0),
        ("held for one name", it().held().under(Policy::OnDelete), vec![], Held, Standing::Idle, 0),
        ("being released", it().held().release_requested(), vec![], Held, Standing::Idle, 0),
        ("imported", it().tenure(Tenure::AwaitingOwner), vec![], Held, Standing::Spare, 0),
        ("under another IPAM", it().tenure(Tenure::Foreign), vec![], Held, Standing::Foreign, 0),
        ("reserved", it().reserved(), vec![], Reserved, Standing::Idle, 0),
    ] {
        for place in 0..=owners.len() {
            let (mut events, label) = (owners.clone(), format!("{label}, with the claim as event {place}"));
            events.insert(place, Claimed(claim.clone(), 1));
            let mut index = after(events);
            let counts = ClaimState::ALL.map(|state| index.count(state));
            assert_eq!(counts, ClaimState::ALL.map(|other| usize::from(other == state)), "{label}");
            let circle = Circle::workload(&workload(false));
            let filed = Standing::OCCUPIED.chunks(1).chain(Standing::VACANT.chunks(1));
            let filed: Vec<_> = filed.filter(|standing| index.count_members(&circle, standing) > 0).collect();
            assert_eq!(
                (filed, index.pending_of("eve", Some(crate::fixture::NAMESPACE)).count()),
                (vec![&[standing][..]], pending),
                "{label}"
            );

            apply(&mut index, Freed(2));
            apply(&mut index, Went);
            assert_is_empty(&index);
        }
    }
}

fn assert_is_empty(index: &Index<Toy>) {
    assert!(index.space.taken().is_empty() && index.claims_by_owner.is_empty() && index.pending.is_empty());
    assert_eq!((index.counts, format!("{:?}", index.circles).as_str()), ([0; 4], "Circles({})"));
}

#[test]
fn what_runs_in_a_workload_or_group_follows_owners_and_claims_in_either_order() {
    let in_group = |group| claim(IT).in_workload(workload(false)).in_group(group);
    let group = |name| Circle::group(name, claim(IT).namespace());
    let (mut index, circles) = (Index::default(), [Circle::workload(&workload(false)), group("blue"), group("green")]);
    for (label, event, expected) in [
        ("the claim comes first", Claimed(in_group("blue"), 1), [0, 0, 0]),
        ("its owner comes", Came(live("a", IT)), [1, 1, 0]),
        ("the claim changes group", Claimed(in_group("green"), 2), [1, 0, 1]),
        ("the claim goes", Freed(3), [0, 0, 0]),
        ("the claim comes second", Claimed(in_group("blue"), 4), [1, 1, 0]),
        ("its owner goes", Went, [0, 0, 0]),
    ] {
        apply(&mut index, event);
        assert_eq!(
            circles.each_ref().map(|circle| index.count_members(circle, Standing::OCCUPIED)),
            expected,
            "{label}"
        );
    }
    apply(&mut index, Freed(5));
    assert_is_empty(&index);
}

#[test]
fn a_departure_is_the_loss_of_an_address_by_one_object() {
    for (label, event, expected) in [
        ("it is deleted", Went, true),
        ("it loses the address", Came(live("a", "10.0.0.2")), true),
        ("it is replaced", Came(Live { uid: "second".into(), ..live("a", IT) }), true),
        ("it is only changed", Came(with_token(live("a", IT))), false),
    ] {
        let index = after([Came(live("a", IT)), event]);
        assert_eq!(index.departure(&claim(IT)).map(|it| it.live.uid.as_str()), expected.then_some("first"), "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_departure_is_remembered_beyond_the_grace_and_then_forgotten() {
    let world = world().departed(live("a", IT)).departed(live("a", "10.0.0.2"));
    advance(Duration::from_mins(1)).await;
    let world = world.departed(live("a", "10.0.0.2"));
    for (label, seconds, expected) in [
        ("just after the grace of the first", 31, [true, true]),
        ("a later departure from one address stays", 30, [false, true]),
        ("after the grace of that", 60, [false, false]),
    ] {
        advance(Duration::from_secs(seconds)).await;
        world.ledger.update(|_| ());
        let known =
            world.ledger.read(|index| [IT, "10.0.0.2"].map(|address| index.departure(&claim(address)).is_some()));
        assert_eq!(known, expected, "{label}");
    }
    assert!(world.ledger.read(|index| index.departures.is_empty()));
}

#[test]
fn a_list_of_the_claims_calls_for_a_look_at_everything_even_if_it_changes_nothing() {
    let mut index = after([Came(live("a", IT))]);
    index.take_changes();
    index.list_claims(&[], 1);
    assert!(matches!(index.take_changes()[..], [super::Changed::Everything]));
}

#[test]
fn an_object_whose_labels_are_unknown_takes_nothing_from_a_pool_that_did_not_serve_it() {
    let (mut index, pool, plain) = (after([]), crate::fixture::main_pool(), live("a", IT));
    let overlabelled = Live { packed_labels: None, ..plain.clone() };
    assert!(!index.is_bystander(&pool, &plain, None));
    assert!(index.is_bystander(&pool, &overlabelled, None));
    assert!(!index.is_bystander(&pool, &overlabelled, Some(&claim(IT))));
    index.namespaces.insert(plain.owner.namespace().unwrap().into(), None);
    assert!(index.is_bystander(&pool, &plain, None));
}
