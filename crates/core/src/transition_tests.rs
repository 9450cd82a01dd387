//! What each transition makes of a claim.

use std::time::Duration;

use crate::{
    Claim, Handout, Origin, Placement,
    Policy::{self, Never, OnDelete, WithWorkload},
    Share, Sharing,
    Tenure::{self, AwaitingOwner, Confirmed, Foreign, Unconfirmed},
    Transition,
};

const HELD: Tenure = Tenure::Held { since: 100 };
const QUARANTINED: Tenure = Tenure::Quarantined { since: 100 };

fn bare(owner: &str, origin: Origin) -> Claim {
    Claim::new("10.9.0.1".parse().unwrap(), owner.parse().ok(), origin)
}

fn on(host: &str) -> Placement {
    Placement { host: Some(host.into()), group: Some("blue".into()), ..Placement::default() }
}

/// Its fields differ from the defaults, so that a row shows which of them a transition keeps.
fn old() -> Claim {
    Claim {
        pool: Some("net".into()),
        owner_uid: Some("first".into()),
        requester: Some("eve".into()),
        policy: Never,
        handout: Handout::Once("earlier".into()),
        tenure: HELD,
        release_requested: true,
        placement: on("n1"),
        position: 1,
        note: Some("old".into()),
        ..bare("pod/a/old", Origin::Adopted)
    }
}

fn offer(policy: Policy) -> Claim {
    Claim { policy, handout: Handout::Once("later".into()), placement: on("n2"), ..bare("pod/a/new", Origin::Assigned) }
}

#[test]
fn each_transition_changes_only_its_own_fields() {
    let new = || bare("pod/a/new", Origin::Adopted);
    let (pool, uid) = (|| Some("other".into()), || Some("second".into()));
    let reserve = |note: Option<&str>| {
        Transition::Place(Claim { note: note.map(Into::into), ..bare("pod/a/old", Origin::Reserved) }.into())
    };
    let reserved =
        || Claim { origin: Origin::Reserved, tenure: Confirmed, release_requested: false, requester: None, ..old() };
    let settled = || Claim { policy: OnDelete, handout: Handout::AtRest, placement: on("n2"), ..old() };
    for (label, transition, expected) in [
        (
            "giving it again keeps the hold and what an operator wrote",
            Transition::Give { offer: offer(OnDelete).into(), hold_for: None, vacant_since: None },
            Claim { tenure: HELD, origin: Origin::Adopted, release_requested: true, note: old().note, ..offer(Never) },
        ),
        ("an adoption replaces all", Transition::Adopt(new().into()), new()),
        ("a reservation ends the hold and the wish to release", reserve(None), reserved()),
        ("a reservation can bring a note", reserve(Some("new")), Claim { note: Some("new".into()), ..reserved() }),
        ("a confirmation leaves requests outstanding", Transition::Confirm, Claim { tenure: Confirmed, ..old() }),
        (
            "use ends the hold and the wish to release",
            Transition::Use {
                pool: pool(),
                policy: OnDelete,
                uid: uid(),
                placement: on("n2"),
                handout: Handout::AtRest,
            },
            Claim { pool: pool(), owner_uid: uid(), tenure: Confirmed, release_requested: false, ..settled() },
        ),
        (
            "a hold puts it to rest",
            Transition::Hold { policy: OnDelete, tenure: QUARANTINED, placement: on("n2") },
            Claim { tenure: QUARANTINED, ..settled() },
        ),
        (
            "a transfer forgets the old owner",
            Transition::Transfer { owner: new().owner.unwrap(), requester: None },
            Claim { pool: old().pool, policy: Never, note: old().note, tenure: AwaitingOwner, ..new() },
        ),
        ("a new policy", Transition::SetPolicy(OnDelete), Claim { policy: OnDelete, ..old() }),
        ("a release deletes it as it is", Transition::Release, old()),
    ] {
        assert_eq!(transition.applied_to(&old()), expected, "{label}");
    }
    assert_eq!(Transition::RequestRelease.applied_to(&Claim { release_requested: false, ..old() }), old());
}

#[test]
fn a_request_that_may_be_rejected_neither_weakens_a_hold_nor_prolongs_one() {
    let (assigned, hold_for) = (Origin::Assigned, Some(Duration::from_mins(10)));
    for (label, origin, (policy, tenure), hold_for, expected) in [
        ("never used", assigned, (Never, Unconfirmed), None, (WithWorkload, Unconfirmed)),
        ("used, and not kept", assigned, (OnDelete, Confirmed), None, (WithWorkload, Unconfirmed)),
        ("used, and kept", assigned, (Never, Confirmed), None, (Never, Confirmed)),
        ("held by a policy", assigned, (Never, HELD), None, (Never, HELD)),
        ("held by its pool", assigned, (OnDelete, HELD), hold_for, (OnDelete, HELD)),
        ("in quarantine", assigned, (OnDelete, QUARANTINED), None, (OnDelete, QUARANTINED)),
        ("reserved", Origin::Reserved, (OnDelete, Unconfirmed), None, (OnDelete, Unconfirmed)),
        ("imported", Origin::Imported, (OnDelete, AwaitingOwner), None, (OnDelete, AwaitingOwner)),
        ("its foreign owner is gone", Origin::Imported, (Never, Foreign), None, (Never, Confirmed)),
    ] {
        let give = Transition::Give { offer: offer(WithWorkload).into(), hold_for, vacant_since: None };
        let new = give.applied_to(&Claim { policy, origin, tenure, ..old() });
        assert_eq!((new.policy, new.tenure), expected, "{label}");
    }
}

#[test]
fn only_a_request_an_adoption_or_an_operator_can_create_a_claim() {
    for (transition, creates) in [
        (Transition::Give { offer: old().into(), hold_for: None, vacant_since: None }, true),
        (Transition::Adopt(old().into()), true),
        (Transition::Place(old().into()), true),
        (Transition::Confirm, false),
        (Transition::Hold { policy: Never, tenure: HELD, placement: Placement::default() }, false),
        (Transition::SetPolicy(Never), false),
        (Transition::RequestRelease, false),
        (Transition::Release, false),
    ] {
        assert_eq!(transition.first_claim(), creates.then_some(&old()), "{transition:?}");
    }
}

fn share(name: &str, ports: &str, handout: Handout) -> Share {
    Share { owner: format!("pod/a/{name}").parse().unwrap(), ports: ports.parse().unwrap(), handout }
}

fn shared(key: &str, shares: Vec<Share>, claim: Claim) -> Claim {
    Claim { sharing: Some(Sharing { key: key.into(), shares }.into()), ..claim }
}

/// `new` asks for port 80 under the key `red`.
fn join(old: &Claim, handout: Handout) -> Claim {
    let offer = shared(
        "red",
        vec![share("new", "TCP/80", Handout::Once("later".into()))],
        Claim { handout, ..offer(OnDelete) },
    );
    Transition::Give { offer: offer.into(), hold_for: None, vacant_since: None }.applied_to(old)
}

#[test]
fn a_request_that_shares_adds_to_the_list_and_takes_nothing_from_it() {
    let (once, again) = (|| Handout::Once("later".into()), || Handout::Again("later".into()));
    let (earlier, other) = (|| Handout::Once("earlier".into()), || share("old", "TCP/81", Handout::AtRest));
    let own = |handout| Claim { handout, ..bare("pod/a/new", Origin::Assigned) };
    let had = |key, handout: Handout| shared(key, vec![share("new", "TCP/79", handout.clone())], own(handout));
    let new = |ports, handout| share("new", ports, handout);
    for (label, old, handout, expected) in [
        ("it joins", shared("red", vec![other()], old()), again(), vec![other(), new("TCP/80", once())]),
        ("it keeps the ports that it has", had("red", Handout::AtRest), once(), vec![new("TCP/79-80", once())]),
        ("an earlier request is outstanding", had("red", earlier()), again(), vec![new("TCP/79-80", again())]),
        ("the same request writes again", had("red", once()), again(), vec![new("TCP/79-80", once())]),
        ("it may keep its old key", had("blue", Handout::AtRest), once(), vec![new("all", once())]),
        ("it may stay without a key", own(Handout::AtRest), once(), vec![new("all", once())]),
        ("a request without a key may land", own(earlier()), again(), vec![new("all", again())]),
    ] {
        let claim = join(&old, handout);
        assert_eq!(claim.sharing.as_deref(), Some(&Sharing { key: "red".into(), shares: expected }), "{label}");
        assert_eq!((claim.handout, claim.owner), (again(), old.owner), "{label}");
    }
}

#[test]
fn a_request_that_joins_keeps_a_hold_and_makes_any_other_claim_pending() {
    for (before, after) in [((Never, HELD), (Never, HELD)), ((OnDelete, Confirmed), (OnDelete, Unconfirmed))] {
        let old = Claim { policy: before.0, tenure: before.1, ..shared("red", Vec::new(), old()) };
        let claim = join(&old, Handout::Once("later".into()));
        assert_eq!((claim.policy, claim.tenure), after);
    }
}

#[test]
fn the_list_is_replaced_by_upkeep_and_dropped_for_one_who_does_not_share() {
    let before = shared("red", vec![share("old", "TCP/81", Handout::AtRest)], old());
    let Claim { owner, sharing, .. } = shared("blue", Vec::new(), offer(Never));
    let (policy, tenure, handout) = (OnDelete, Confirmed, Handout::AtRest);
    let expected = Claim {
        owner: owner.clone(),
        sharing: sharing.clone(),
        policy,
        tenure,
        handout: handout.clone(),
        owner_uid: None,
        ..old()
    };
    assert_eq!(Transition::Reshare { owner, sharing, policy, tenure, handout }.applied_to(&before), expected);
    for transition in [
        Transition::Give { offer: offer(OnDelete).into(), hold_for: None, vacant_since: None },
        Transition::Transfer { owner: "pod/a/new".parse().unwrap(), requester: None },
    ] {
        assert_eq!(transition.applied_to(&before).sharing, None, "{transition:?}");
    }
}

#[test]
fn a_request_with_a_broken_chain_of_owners_takes_no_hold_from_its_workload() {
    use crate::{Controller, Placement, Workload};
    let of_kind = |kind: &str| Workload {
        api_version: "x/v1".into(),
        kind: kind.into(),
        namespace: "a".into(),
        name: "it".into(),
        stable_names: false,
    };
    let placed = |kind: &str| Placement {
        workload: Some(of_kind(kind).into()),
        controller: Some(Controller { workload: of_kind("Job"), uid: "1".into() }.into()),
        ..Placement::default()
    };
    let fresh = Claim::new("10.9.0.1".parse().unwrap(), "pod/a/p".parse().ok(), Origin::Assigned);
    let held = Claim {
        policy: Policy::WithWorkload,
        tenure: Tenure::Held { since: 1 },
        placement: placed("CronJob"),
        ..fresh.clone()
    };
    for (placement, expected) in
        [(placed("Job"), "CronJob"), (Placement::default(), "CronJob"), (placed("Other"), "Other")]
    {
        let give =
            Transition::Give { offer: Claim { placement, ..fresh.clone() }.into(), hold_for: None, vacant_since: None };
        assert_eq!(give.applied_to(&held).placement.workload, Some(of_kind(expected).into()));
    }
}

#[test]
fn an_operators_edit_records_the_operator_and_not_the_earlier_requester() {
    for requester in [Some(crate::Text::from("olga")), None] {
        let wanted = Claim { requester: requester.clone(), ..bare("pod/a/old", Origin::Reserved) };
        let transfer = Transition::Transfer { owner: "pod/a/new".parse().unwrap(), requester: requester.clone() };
        for transition in [Transition::Place(wanted.into()), transfer] {
            assert_eq!(transition.applied_to(&old()).requester, requester, "{transition:?}");
        }
    }
}
