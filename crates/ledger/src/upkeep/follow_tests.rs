//! Which workload a claim ends up with, as its owner's chain changes.

use std::time::Duration;

use cadastre_core::{Claim, Evidence, Live, LiveDetail, Placement, PodFacts, Policy, Tenure, Workload};
use tokio::time::sleep;

use super::keep_up;
use crate::{
    StoreError,
    fixture::{ClaimBuilder, World, at, claim, controller, during, live, with_token, world},
};

const IT: &str = "10.0.0.1";

fn placed(named: Option<&str>, workload: Option<&str>) -> Placement {
    Placement {
        controller: named.map(|name| controller(name).into()),
        workload: workload.map(|name| controller(name).workload.into()),
        ..Placement::default()
    }
}

/// A claim in use, whose chain was last read from `named` and led to `workload`.
fn recorded(named: Option<&str>, workload: Option<&str>) -> Claim {
    let used = claim(IT).tied().under(Policy::WithWorkload).tenure(Tenure::Confirmed);
    Claim { placement: placed(named, workload), ..used }
}

/// The owner, with what its own metadata suggests.
fn naming(name: Option<&str>) -> Live {
    Live { placement: placed(name, name), policy: Some(Policy::WithWorkload), ..live("a", IT) }
}

/// The stored claim's controller, workload and top, with a dash for none.
fn chain_on_the_claim(world: &World) -> String {
    let Some(Claim { placement, .. }) = world.stored_claim(IT) else { return "freed".into() };
    let links = [placement.controller.map(|it| it.workload.clone().into()), placement.workload, placement.top];
    links.map(|link| link.map_or("-".into(), |link| link.name.clone())).join(" ")
}

async fn tended(world: &World) -> String {
    during(keep_up(&world.ledger), sleep(Duration::from_secs(20))).await;
    chain_on_the_claim(world)
}

#[tokio::test(start_paused = true)]
async fn a_claim_in_use_follows_the_controller_that_its_owner_names() {
    let with = |claim, named| world().chain("set web app").chain("other").claim(claim).live(naming(named));
    let unread = || recorded(None, Some("set"));
    for (label, world, expected, reads) in [
        ("no change", with(recorded(Some("set"), Some("web")), Some("set")), "set web -", false),
        ("adopted by a controller", with(recorded(None, None), Some("set")), "set web app", true),
        ("passed to another", with(recorded(Some("set"), Some("web")), Some("other")), "other other -", true),
        ("orphaned", with(recorded(Some("set"), Some("web")), None), "- - -", false),
        ("never read", with(unread(), Some("set")), "set web app", true),
        ("rebuilt", world().chain("set web app").live(naming(Some("set"))), "set web app", true),
        ("never read, and being deleted", with(recorded(None, Some("web")), Some("gone")), "gone web -", true),
    ] {
        assert_eq!(tended(&world).await, expected, "{label}");
        assert_eq!(world.calls().contains(&"read link"), reads, "{label}");
    }

    let keeping_nothing = Live { policy: None, ..naming(Some("set")) };
    let world = world().chain("set web").claim(unread().under(Policy::OnDelete)).live(keeping_nothing);
    assert_eq!((tended(&world).await.as_str(), world.calls().len()), ("- set -", 0));
}

#[tokio::test(start_paused = true)]
async fn a_chain_that_could_not_be_read_is_read_again() {
    let world = world().chain("set web").claim(recorded(None, Some("set"))).live(naming(Some("set")));
    world.state().link_error = Some(StoreError::Uncertain("timeout".into()));
    during(keep_up(&world.ledger), async {
        sleep(Duration::from_secs(20)).await;
        assert_eq!(chain_on_the_claim(&world), "- set -");
        world.state().link_error = None;
        sleep(Duration::from_mins(1)).await;
    })
    .await;
    assert_eq!(chain_on_the_claim(&world), "set web -");
}

#[tokio::test(start_paused = true)]
async fn the_chain_is_read_once_more_as_a_hold_begins() {
    let left = |world: World, named| {
        let world = ["web", "shop"].into_iter().fold(world, |world, name| world.scaled(controller(name).workload, 1));
        world.claim(recorded(Some("set"), Some("web"))).departed(naming(named))
    };
    for (label, world, expected) in [
        ("no change", left(world().chain("set web"), Some("set")), "set web -"),
        ("its controller was adopted", left(world().chain("set shop"), Some("set")), "set shop -"),
        ("its controller is gone", left(world(), Some("set")), "set web -"),
        ("it had just been adopted", left(world().chain("new shop"), Some("new")), "new shop -"),
        ("it had just been orphaned", left(world().chain("set web"), None), "freed"),
    ] {
        assert_eq!(tended(&world).await, expected, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_from_before_a_list_does_not_undo_what_the_claim_knows() {
    for (label, on_the_claim, in_our_copy, expected) in [
        ("we missed its adoption", Some("set"), None, "set set -"),
        ("we missed its move to another controller", Some("set"), Some("other"), "set set -"),
        ("only we saw its adoption", None, Some("set"), "set set -"),
        ("it never had a controller", None, None, "freed"),
    ] {
        let add = |world: World, name| world.chain(name).scaled(controller(name).workload, 1);
        let world = ["set", "other"].into_iter().fold(world(), add).claim(recorded(on_the_claim, on_the_claim));
        assert_eq!(tended(&world.missing_from_a_list(naming(in_our_copy))).await, expected, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn nor_does_it_undo_a_change_of_policy() {
    let used = |policy| claim(IT).tied().tenure(Tenure::Confirmed).under(policy);
    let wishing = |policy| with_token(Live { policy, ..live("a", IT) });
    for (label, claim, our_copy, expected) in [
        ("we missed its wish for a hold", used(Policy::Never), wishing(None), Some(Policy::Never)),
        ("the same, while a request is open", used(Policy::Never).requested(), wishing(None), Some(Policy::Never)),
        ("we missed that it took its wish back", used(Policy::OnDelete), wishing(Some(Policy::Never)), None),
    ] {
        let world = world().claim(claim).missing_from_a_list(our_copy);
        during(keep_up(&world.ledger), sleep(Duration::from_mins(2))).await;
        assert_eq!(world.stored_claim(IT).map(|claim| claim.policy), expected, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_only_names_an_address_is_adopted_after_the_one_that_was_given_it() {
    let facts = PodFacts { found: [(at(IT), Evidence::Annotation)].into(), ..PodFacts::default() };
    let addresses = [at("10.0.0.2"), at(IT)].into_iter().collect();
    let naming_it = Live { addresses, detail: LiveDetail::Pod(facts.into()), ..with_token(live("a", IT)) };
    let world = world().live(naming_it).live(live("b", IT));
    tended(&world).await;
    assert_eq!(world.stored_claim(IT).and_then(|claim| claim.owner), Some(live("b", IT).owner));
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_a_read_finds_gone_is_judged_by_its_last_version() {
    let adopted = naming(Some("set"));
    let annotated = Live { policy: Some(Policy::Never), ..naming(None) };
    // Each of these calls for a write, and so for a read.
    let unconfirmed = recorded(None, None).tenure(Tenure::Unconfirmed);
    for (label, claim, shown, last, expected) in [
        ("the watch has shown its adoption", recorded(None, None), &adopted, &adopted, "set set -"),
        ("the watch has yet to show that", unconfirmed.requested(), &naming(None), &adopted, "set set -"),
        ("it had just asked for Never", recorded(None, None), &annotated, &annotated, "- - -"),
    ] {
        let world = world().chain("set").scaled(controller("set").workload, 1).claim(claim);
        let world = world.stale_live(with_token(shown.clone()));
        tended(&world).await;
        assert!(world.calls().contains(&"read owner"), "{label}: {:?}", world.calls());
        assert_eq!(tended(&world.departed(with_token(last.clone()))).await, expected, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_wish_for_a_hold_counts_only_if_we_gave_the_address() {
    let used = |address| claim(address).tenure(Tenure::Confirmed);
    let wishing = |address| Live { policy: Some(Policy::Never), ..live("a", address) };
    let facts = PodFacts { found: [(at(IT), Evidence::Status)].into(), ..PodFacts::default() };
    let found = Live { detail: LiveDetail::Pod(facts.into()), ..wishing(IT) };
    for (label, claim, owner, policy) in [
        ("a pod", used(IT).tied(), wishing(IT), Some(Policy::Never)),
        ("a Service, whose claim has no UID", used("10.1.0.1"), wishing("10.1.0.1"), Some(Policy::Never)),
        ("an earlier pod of that name", used(IT).tied(), Live { uid: "earlier".into(), ..wishing(IT) }, None),
        ("a pod that was found on it", used(IT).tied().tenure(Tenure::Foreign), found, None),
    ] {
        let address = claim.address.to_string();
        let world = world().claim(claim).departed(owner);
        during(keep_up(&world.ledger), sleep(Duration::from_secs(20))).await;
        assert_eq!(world.stored_claim(&address).map(|claim| claim.policy), policy, "{label}");
    }
}

/// A Deployment's addresses do not count as held for ever, and those of an unknown kind do.
#[tokio::test(start_paused = true)]
async fn a_change_of_owner_does_not_get_past_the_bound_on_holds_for_ever() {
    let deployment =
        Workload { api_version: "apps/v1".into(), kind: "Deployment".into(), ..controller("web").workload };
    let addresses = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"];
    for (label, is_shared, has_left, most) in
        [("in use", true, false, 2), ("as the holds begin", true, true, 2), ("in a pool of its own", false, false, 4)]
    {
        let world = if is_shared { world().shared() } else { world() };
        let mut world = world.chain("custom").scaled(controller("custom").workload, 4);
        for (name, address) in ["a", "b", "c", "d"].into_iter().zip(addresses) {
            let used = claim(address).of(name).tied().under(Policy::WithWorkload).tenure(Tenure::Confirmed);
            let placement = Placement { workload: Some(deployment.clone().into()), ..placed(Some("set"), None) };
            let owner = Live { placement: placed(Some("custom"), Some("custom")), ..live(name, address) };
            world = world.claim(Claim { placement, ..used });
            world = if has_left { world.departed(owner) } else { world.live(owner) };
        }
        tended(&world).await;
        let for_ever = addresses.iter().filter_map(|it| world.stored_claim(it)).filter(Claim::may_be_held_for_ever);
        let for_ever = for_ever.count();
        assert!(for_ever <= most && (has_left || for_ever == most), "{label}: {for_ever} are held for ever");
    }
}
