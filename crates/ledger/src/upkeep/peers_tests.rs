//! What the other members of a workload or group mean for a held claim.

use cadastre_core::{Claim, Owner, Tenure};

use super::peers::{group_is_running, has_moved_away, is_surplus};
use crate::{
    Landing::OnOneObject,
    fixture::{ClaimBuilder, World, claim, live, main_pool, waiting, workload, world},
};

fn member(name: &str, address: &str) -> Claim {
    claim(address).of(name).tenure(Tenure::Confirmed).in_workload(workload(false))
}

/// Four claims in one family, and one in the other.
fn five() -> World {
    let claims = [("a", "10.0.0.1"), ("b", "10.0.0.2"), ("c", "10.0.0.3"), ("d", "10.0.0.4"), ("e", "fd00::1")];
    world().claims(claims.map(|(name, address)| member(name, address)))
}

/// The owners of the vacant claims that are surplus, if the workload is entitled to `most`.
fn surplus(world: &World, most: usize) -> String {
    world.ledger.read(|index| {
        let vacant = index.space().iter().filter(|(_, slot)| slot.holders().is_empty());
        let surplus = vacant.filter_map(|(_, slot)| slot.claim()).filter(|claim| is_surplus(index, claim, most));
        surplus.filter_map(|claim| claim.owner.as_ref()).map(Owner::name).collect()
    })
}

#[test]
fn a_claim_is_surplus_once_its_workloads_entitlement_ranks_before_it() {
    let lowest = || member("a", "10.0.0.1");
    for (label, world, most, expected) in [
        ("there is room for all", five(), 4, ""),
        ("the highest goes, and each family counts alone", five(), 3, "d"),
        ("scaled to nothing", five(), 0, "abcde"),
        ("one in use ranks first", five().live(live("d", "10.0.0.4")), 3, "c"),
        ("one that was never used takes no place", five().claim(lowest().tenure(Tenure::Unconfirmed)), 3, ""),
        ("each position counts alone", five().claim(Claim { position: 1, ..lowest() }), 3, ""),
    ] {
        assert_eq!(surplus(&world, most), expected, "{label}");
    }
}

/// If two claims each ranked before the other, both would be freed, and the workload would be one short.
#[test]
fn a_claim_whose_owner_is_waiting_pushes_out_a_lower_one() {
    assert!(!surplus(&five(), 3).contains('c'));
    assert!(surplus(&five().live(waiting(OnOneObject, "d")), 3).contains('c'));
}

#[test]
fn a_group_runs_while_one_of_its_claims_in_that_namespace_is_in_use() {
    let peer = |group| claim("10.0.0.2").of("b").in_group(group);
    let running = |peer| world().claim(peer).live(live("b", "10.0.0.2"));
    let abroad = |claim: &mut Claim| claim.owner = claim.owner.take().map(|old| Owner::new(old.kind(), "other", "b"));
    for (label, world, expected) in [
        ("a member runs", running(peer("blue")), true),
        ("a member is held", world().claim(peer("blue").held()), false),
        ("another group runs", running(peer("green")), false),
        ("its namesake in another namespace runs", running(peer("blue").with(abroad)), false),
    ] {
        let held = claim("10.0.0.1").held().in_group("blue");
        assert_eq!(world.ledger.read(|index| group_is_running(index, &held)), expected, "{label}");
    }
}

#[test]
fn a_workload_has_moved_away_when_all_its_running_members_have() {
    let run = |world: World, address: &&str| world.claim(member(address, address)).live(live(address, address));
    for (label, running, expected) in [
        ("none runs", &[][..], false),
        ("all run elsewhere", &["10.0.9.1", "10.0.9.2"], true),
        ("one is still in the pool", &["10.0.9.1", "10.0.0.2"], false),
    ] {
        let (world, held) = (running.iter().fold(world(), run), member("a", "10.0.0.1"));
        assert_eq!(world.ledger.read(|index| has_moved_away(index, &held, None, &main_pool())), expected, "{label}");
    }
}
