//! Which addresses pass from one pod to another, and when a pod waits for one.

use cadastre_core::{
    Claim, Controller, Handout, Live, Origin, Placement, Policy, PoolKind, Request, Scale, Share, Sharing, Tenure,
    Workload, list,
};
use cadastre_ledger::plan::{Demand, consider, plan};
use serde_json::json;

use super::PodDemand;
use crate::fixture::{self, NOW, World, claim, object, ranges};

const FREE: &str = "10.9.0.1";
const HELD: &str = "10.9.0.7";
const WAITS: &str = "WaitingForPredecessor";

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
    Placement { workload: Some(workload(name).into()), ..Placement::default() }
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

/// The pod `old-1` is being deleted, and has the held address until then.
fn terminating() -> Live {
    Live { deleted: Some(NOW), ..object("pod/a/old-1").having(HELD).live() }
}

/// Another pod runs on an address of its own.
fn with_a_running_pod(world: World, placement: Placement) -> World {
    let claim = Claim { owner: "pod/a/other".parse().ok(), tenure: Tenure::Confirmed, ..held("10.9.0.8", placement) };
    world.claim(claim).object(&object("pod/a/other").having("10.9.0.8"))
}

fn agent_on(node: &str) -> Placement {
    let agent = Workload { kind: "DaemonSet".into(), ..workload("agent") };
    Placement { workload: Some(agent.into()), host: Some(node.into()), ..Placement::default() }
}

fn with_agents_on_two_nodes() -> World {
    let world = world().object(&object("node/east")).object(&object("node/west"));
    world.scale(agent_on("east").workload.as_deref().unwrap().clone(), Some(replicas(2)))
}

#[tokio::test]
async fn a_daemon_sets_address_waits_for_the_next_pod_on_its_node() {
    let left_on = |node| with_agents_on_two_nodes().claim(held(HELD, agent_on(node)));
    for (label, world, may_take) in [
        ("its own node's", left_on("east"), true),
        ("another node's", left_on("west"), false),
        ("that of a node which has its pod", with_a_running_pod(left_on("west"), agent_on("west")), true),
        ("that of a node which is gone", left_on("north"), true),
    ] {
        assert_takeover(label, &world, agent_on("east"), may_take).await;
    }

    let lower = left_on("east").claim(held("10.9.0.3", agent_on("north")));
    for (label, world, expected) in [
        ("its own node's goes before a lower one", lower, HELD),
        ("the last pod on its node is terminating", left_on("east").live(terminating()), WAITS),
        ("that on another node is", left_on("west").live(terminating()), FREE),
    ] {
        assert_eq!(outcome(&world, agent_on("east"), &[]).await, expected, "{label}");
    }
}

#[tokio::test]
async fn under_one_top_a_pod_takes_over_only_what_another_workload_has_no_more_use_for() {
    let under =
        |top: &str, name| Placement { top: Some(Workload { kind: "App".into(), ..workload(top) }.into()), ..of(name) };
    let left_by = |top, name, scale| world().claim(held(HELD, under(top, name))).scale(workload(name), scale);
    let no_size = || left_by("shop", "api", Some(Scale::default()));
    for (label, world, may_take) in [
        ("it is gone", left_by("shop", "api", None), true),
        ("it exists", left_by("shop", "api", Some(replicas(1))), false),
        ("it is scaled to nothing", left_by("shop", "api", Some(replicas(0))), false),
        ("it cannot be read", world().claim(held(HELD, under("shop", "api"))), false),
        ("it is a run that has finished", no_size(), true),
        ("it is a run that goes on", with_a_running_pod(no_size(), under("shop", "api")), false),
        ("it is gone, and its pods had names", left_by("shop", "db", None), false),
        ("it is gone, and had another top", left_by("bank", "api", None), false),
    ] {
        assert_takeover(label, &world, under("shop", "web"), may_take).await;
    }
    let with_its_own = left_by("shop", "api", None).claim(held("10.9.0.9", under("shop", "web")));
    assert_eq!(outcome(&with_its_own, under("shop", "web"), &[]).await, "10.9.0.9");
}

#[tokio::test]
async fn addresses_pass_within_a_controller_that_another_workload_has_adopted() {
    let through = |uid: &str, name| {
        let controller =
            Controller { workload: Workload { kind: "ReplicaSet".into(), ..workload("set") }, uid: uid.into() };
        Placement { controller: Some(controller.into()), ..of(name) }
    };
    let left = |uid, scale| world().claim(held(HELD, through(uid, "web"))).scale(workload("shop"), scale);
    for (label, world, expected) in [
        ("its pod is gone", left("1", Some(replicas(1))), HELD),
        ("its pod is terminating", left("1", Some(replicas(1))).live(terminating()), WAITS),
        ("the new workload has room for more", left("1", Some(replicas(2))).live(terminating()), FREE),
        ("a controller of that name had it", left("2", Some(replicas(1))), FREE),
        ("no read confirms the workload", left("1", None), FREE),
    ] {
        assert_eq!(outcome(&world, through("1", "shop"), &[]).await, expected, "{label}");
    }
}

#[tokio::test]
async fn a_machine_waits_until_its_last_pod_is_off_the_list_of_sharers() {
    for (shares, expected) in [(vec![Share::at_rest(&terminating())], WAITS), (Vec::new(), HELD)] {
        let sharing = Some(Sharing { key: "last-instance".into(), shares }.into());
        let world = world().claim(Claim { sharing, ..held(HELD, of("vm")) }).scale(workload("vm"), Some(replicas(1)));
        assert_eq!(outcome(&world, of("vm"), &[]).await, expected);
    }
}

#[tokio::test]
async fn a_set_with_names_takes_over_from_the_one_that_it_replaces() {
    let set = |name: &str| Placement {
        workload: Some(Workload { name: name.into(), ..workload("db") }.into()),
        top: Some(Workload { kind: "App".into(), ..workload("shop") }.into()),
        ..Placement::default()
    };
    let left =
        |scale| world().claim(held(HELD, set("old"))).scale(set("old").workload.as_deref().unwrap().clone(), scale);
    assert_takeover("it is gone", &left(None), set("new"), true).await;
    assert_takeover("it exists", &left(Some(replicas(0))), set("new"), false).await;
    assert_takeover("it is another name of the same set", &left(None), set("old"), false).await;
}

#[tokio::test]
async fn a_hold_that_the_first_version_filed_under_the_controller_goes_to_its_next_pod() {
    let instance = Workload { kind: "VirtualMachineInstance".into(), ..workload("vm") };
    let world =
        world().claim(held(HELD, Placement { workload: Some(instance.clone().into()), ..Placement::default() }));
    let controller = Some(Controller { workload: instance, uid: "1".into() }.into());
    assert_takeover("its machine", &world, Placement { controller, ..of("vm") }, true).await;
    assert_takeover("another workload", &world, of("web"), false).await;
}
