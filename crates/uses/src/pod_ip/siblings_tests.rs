//! Which addresses pass from one pod to another, and when a pod waits for one.

use cadastre_core::{
    Claim, Handout, Live, Origin, Placement, Policy, PoolKind, Request, Scale, Tenure, Workload, list,
};
use cadastre_ledger::plan::{Demand, consider, plan};
use serde_json::json;

use super::PodDemand;
use crate::fixture::{self, NOW, World, claim, object, ranges};

const FREE: &str = "10.9.0.1";
const HELD: &str = "10.9.0.7";

fn pool(shared_groups: bool) -> World {
    fixture::world().pool(PoolKind::Pod, "net", &json!({"subnet": "10.9.0.0/24", "sharedGroups": shared_groups}))
}

fn world() -> World {
    pool(false)
}

/// `db` is a StatefulSet, and any other name is a Deployment's.
fn workload(name: &str) -> Workload {
    let stable_names = name == "db";
    let kind = if stable_names { "StatefulSet" } else { "Deployment" };
    Workload {
        api_version: "apps/v1".into(),
        kind: kind.into(),
        namespace: "a".into(),
        name: name.into(),
        stable_names,
    }
}

fn replicas(count: u32) -> Scale {
    Scale { replicas: Some(count), gaps: Some(Vec::new()), ..Scale::default() }
}

fn of(name: &str) -> Placement {
    Placement { workload: Some(workload(name)), ..Placement::default() }
}

fn in_group(name: &str) -> Placement {
    Placement { group: Some("shop".into()), ..of(name) }
}

/// An address that its workload holds, and that the pod `old-1` had.
fn held(address: &str, placement: Placement) -> Claim {
    Claim {
        pool: Some("net".into()),
        policy: Policy::WithWorkload,
        tenure: Tenure::Held { since: NOW },
        placement,
        ..claim(address, "pod/a/old-1", Origin::Assigned)
    }
}

fn unsettled(claim: Claim) -> Claim {
    Claim { handout: Handout::Once("earlier".into()), ..claim }
}

/// The addresses that a new pod is planned, or the reason for the refusal.
async fn outcome(world: &World, placement: Placement, lists: &[&str]) -> String {
    let request = Request { placement, ..Request::new(PoolKind::Pod, &"pod/a/new-0".parse().unwrap()) };
    let mut demand = PodDemand { lists: lists.iter().map(|list| ranges(list)).collect(), ..PodDemand::default() };
    demand.prepare(&world.ledger, &request).await;
    consider(&world.ledger, &request, |situation| plan(situation, &demand))
        .map_or_else(|refusal| refusal.reason.to_string(), |plan| list(plan.picks.iter().map(|pick| pick.address)))
}

/// A pod that may take the held address gets it both unasked and by number. Any other gets it neither way.
async fn assert_takeover(label: &str, world: &World, placement: Placement, may_take: bool) {
    assert_eq!(outcome(world, placement.clone(), &[]).await, if may_take { HELD } else { FREE }, "{label}");
    assert_eq!(outcome(world, placement, &[HELD]).await == HELD, may_take, "{label}, by number");
}

#[tokio::test]
async fn a_pod_takes_over_what_its_own_deployment_holds() {
    let (web, with) = (|| held(HELD, of("web")), |claim| world().claim(claim));
    let (old, foreign) = (|| object("pod/a/old-1"), || with(Claim { tenure: Tenure::Foreign, ..web() }));
    for (label, world, may_take) in [
        ("held", with(web()), true),
        ("in quarantine", with(Claim { tenure: Tenure::Quarantined { since: NOW }, ..web() }), true),
        ("imported for the workload", with(Claim { owner: None, tenure: Tenure::AwaitingOwner, ..web() }), true),
        ("its pod under another IPAM is gone", foreign(), true),
        ("its pod under another IPAM still runs", foreign().unwatched(&old().with("spec.nodeName", "n")), false),
        ("in use", with(web()).object(&old().having(HELD)), false),
        ("a request for it may be stored", with(unsettled(web())), false),
        ("never used", with(Claim { tenure: Tenure::Unconfirmed, ..web() }), false),
        ("held for one name by holdFor", with(Claim { policy: Policy::OnDelete, ..web() }), false),
        ("reserved", with(Claim { origin: Origin::Reserved, ..web() }), false),
        ("being released", with(Claim { release_requested: true, ..web() }), false),
        ("another Deployment's", with(held(HELD, of("api"))), false),
    ] {
        assert_takeover(label, &world, of("web"), may_take).await;
    }
}

#[tokio::test]
async fn the_pods_of_a_stateful_set_do_not_take_each_others_addresses() {
    assert_takeover("no group", &world().claim(held(HELD, of("db"))), of("db"), false).await;
}

#[tokio::test]
async fn a_pod_takes_over_what_its_group_holds_unless_that_is_awaited() {
    let (blue, with) = (|| held(HELD, in_group("blue")), |claim| world().claim(claim));
    let abroad = || Claim { owner: "pod/b/old-1".parse().ok(), ..blue() };
    let db = || with(held(HELD, in_group("db")));
    let no_workload = Placement { workload: None, ..in_group("blue") };
    let imported = || Claim { tenure: Tenure::AwaitingOwner, ..held(HELD, no_workload.clone()) };
    for (label, world, may_take) in [
        ("another member's", with(blue()), true),
        ("another group's", with(held(HELD, Placement { group: Some("bank".into()), ..of("blue") })), false),
        ("in quarantine", with(Claim { tenure: Tenure::Quarantined { since: NOW }, ..blue() }), false),
        ("in another namespace", with(abroad()), false),
        ("in another namespace, in a pool that shares", pool(true).claim(abroad()), true),
        ("imported for the group", with(Claim { owner: None, ..imported() }), true),
        ("imported for one pod", with(imported()), false),
        ("a StatefulSet awaits it", db().scale(workload("db"), Some(replicas(2))), false),
        ("the StatefulSet cannot be read", db(), false),
        ("the StatefulSet has shrunk", db().scale(workload("db"), Some(replicas(1))), true),
        ("the StatefulSet is gone", db().scale(workload("db"), None), true),
    ] {
        assert_takeover(label, &world, in_group("green"), may_take).await;
    }
}

#[tokio::test]
async fn spare_addresses_go_lowest_first_and_those_in_quarantine_last() {
    let quarantined = Claim { tenure: Tenure::Quarantined { since: NOW }, ..held("10.9.0.5", of("web")) };
    let world = world().claim(quarantined).claim(held("10.9.0.9", of("web"))).claim(held("10.9.0.7", of("web")));
    for (label, lists, expected) in [
        ("four addresses", &["10.9.0.0/24"; 4][..], "10.9.0.7, 10.9.0.9, 10.9.0.5, 10.9.0.1"),
        ("only within the request", &["10.9.0.8-10.9.0.20"], "10.9.0.9"),
        ("none within the request", &["10.9.0.10-10.9.0.20"], "10.9.0.10"),
    ] {
        assert_eq!(outcome(&world, of("web"), lists).await, expected, "{label}");
    }
}

#[tokio::test]
async fn a_pod_waits_only_if_its_workload_has_its_entitlement_and_an_address_is_coming_back() {
    const WAITS: &str = "WaitingForPredecessor";
    let web = || held(HELD, of("web"));
    let pod = |deleted| Some(Live { deleted, ..object("pod/a/old-1").having(HELD).live() });
    let (two, surging) = (|| Some(replicas(2)), Some(Scale { surge: 1, ..replicas(2) }));
    for (label, scale, claim, pod, expected) in [
        ("the old pod is terminating", two(), web(), pod(Some(NOW + 10)), WAITS),
        ("it is a little late", two(), web(), pod(Some(NOW - 29)), WAITS),
        ("it is stuck", two(), web(), pod(Some(NOW - 30)), FREE),
        ("it is gone, and its claim not yet at rest", two(), unsettled(web()), None, WAITS),
        ("it is gone", two(), web(), None, HELD),
        ("it runs on, so waiting would deadlock", two(), web(), pod(None), FREE),
        ("the surge leaves room", surging, web(), pod(Some(NOW)), FREE),
        ("its address will not be kept", two(), Claim { policy: Policy::OnDelete, ..web() }, pod(Some(NOW)), FREE),
        ("the workload states no size", Some(Scale::default()), web(), pod(Some(NOW)), WAITS),
        ("it states none, and a sibling is being bound", Some(Scale::default()), unsettled(web()), None, FREE),
        ("the workload is gone", None, web(), pod(Some(NOW)), FREE),
    ] {
        let running = Claim { owner: "pod/a/other".parse().ok(), ..held("10.9.0.8", of("web")) };
        let world = world().claim(running).object(&object("pod/a/other").having("10.9.0.8"));
        let world = pod.into_iter().fold(world.claim(claim).scale(workload("web"), scale), World::live);
        assert_eq!(outcome(&world, of("web"), &[]).await, expected, "{label}");
    }
}
