//! Which pods may join a virtual machine's address.

use cadastre_core::{Claim, Link, Live, Origin, Policy, PoolKind, Share, Sharing, Tenure, Workload, list};
use cadastre_ledger::assign::{Mode, assign};
use serde_json::{Value, json};

use super::{Host, PodObject};
use crate::{
    Lookup,
    fixture::{self, NOW, Object, World, claim, object},
};

const FREE: &str = "10.9.0.1";
const ITS: &str = "10.9.0.7";
const UID: &str = "uid-of-the-instance";

fn launcher(name: &str, uid: &str) -> Object {
    let owner = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "name": "mail", "uid": uid});
    object(&format!("pod/a/{name}")).floating().with("metadata.ownerReferences", json!([owner]))
}

fn target(uid: &str) -> Object {
    launcher("target", uid).labelled("kubevirt.io/migrationJobUID", "uid-of-the-migration")
}

fn holder(name: &str) -> Live {
    launcher(name, UID).having(ITS).live()
}

fn instance() -> Workload {
    holder("source").placement.workload.as_deref().unwrap().clone()
}

fn migration(machine: &str, phase: &str) -> Lookup {
    Lookup::Found(json!({"spec": {"vmiName": machine}, "status": {"phase": phase}}))
}

/// The machine's claim, with these pods on its list.
fn listing(pods: &[&Live]) -> Claim {
    let shares: Vec<Share> = pods.iter().map(|pod| Share::at_rest(pod)).collect();
    Claim {
        pool: Some("net".into()),
        policy: Policy::WithWorkload,
        tenure: Tenure::Confirmed,
        placement: holder("source").placement,
        sharing: (!shares.is_empty()).then(|| Sharing { key: UID.into(), shares }.into()),
        ..claim(ITS, "pod/a/source", Origin::Assigned)
    }
}

/// The instance exists, and `spec` is merged into its pool's.
fn cluster(spec: &Value) -> World {
    let mut pool = json!({"subnet": "10.9.0.0/24"});
    pool.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    let world = fixture::world().namespace("a", &[]).pool(PoolKind::Pod, "net", &pool);
    world.link(instance(), Some(Link { uid: UID.into(), controller: None }))
}

fn with_its_source(world: World) -> World {
    world.claim(listing(&[&holder("source")])).live(holder("source"))
}

fn migrating(spec: &Value) -> World {
    with_its_source(cluster(spec)).looked_up(migration("mail", "Scheduling"))
}

/// The addresses that the pod would get on a node at 10.8.1.5, or the reason for the refusal.
async fn outcome(world: &World, pod: &Object) -> String {
    let host = Host::new("east", Some(&object("node/east").at("10.8.1.5").live()));
    let pod: PodObject = serde_json::from_value(pod.json.clone()).unwrap();
    let (request, mut demand) = pod.request(Some(host)).unwrap();
    assign(&world.ledger, request, &mut demand, Mode::DryRun)
        .await
        .map_or_else(|refusal| refusal.reason.to_string(), |grant| list(grant.picks.iter().map(|pick| pick.address)))
}

#[tokio::test(start_paused = true)]
async fn only_the_target_of_a_migration_that_reads_confirm_joins() {
    let (running, migrating) = (|| with_its_source(cluster(&json!({}))), || migrating(&json!({})));
    let no_status = Lookup::Found(json!({"spec": {"vmiName": "mail"}}));
    for (label, world, pod, expected) in [
        ("the target", migrating(), target(UID), ITS),
        ("its migration has no status yet", running().looked_up(no_status), target(UID), ITS),
        ("the cluster has no kind for migrations", running().looked_up(Lookup::NoSuchKind), target(UID), ITS),
        ("no label", migrating(), launcher("target", UID), FREE),
        ("a wrong UID for the instance", migrating(), target("forged"), FREE),
        ("the instance is gone", migrating().link(instance(), None), target(UID), FREE),
        ("no such migration", running().looked_up(Lookup::Missing), target(UID), FREE),
        ("another machine's", running().looked_up(migration("web", "Running")), target(UID), FREE),
        ("it has succeeded", running().looked_up(migration("mail", "Succeeded")), target(UID), FREE),
        ("it has failed", running().looked_up(migration("mail", "Failed")), target(UID), FREE),
        ("migrations cannot be read", running(), target(UID), "Unavailable"),
    ] {
        assert_eq!(outcome(&world, &pod).await, expected, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_gets_its_machines_address_or_none() {
    let (source, second) = (holder("source"), holder("second"));
    let with_listed = |other: Live| migrating(&json!({})).claim(listing(&[&source, &second])).live(other);
    let unbound = || launcher("second", UID).live();
    let finished = launcher("second", UID).having(ITS).with("status.phase", "Failed").live();
    for (label, world, expected) in [
        ("the source is not listed yet", migrating(&json!({})).claim(listing(&[])), "WaitingForPredecessor"),
        ("the node is in another subnet", migrating(&json!({"nodeSubnets": ["10.8.2.0/24"]})), "Unreachable"),
        ("the address has been excluded since", migrating(&json!({"exclude": [ITS]})), "Excluded"),
        ("the pool has been disabled since", migrating(&json!({"disabled": true})), ITS),
        ("another target runs", with_listed(second.clone()), "CannotShare"),
        ("another target is terminating", with_listed(Live { deleted: Some(NOW), ..second.clone() }), "CannotShare"),
        ("another target is being bound", with_listed(unbound()), "CannotShare"),
        ("another was deleted before its binding", with_listed(Live { deleted: Some(NOW), ..unbound() }), ITS),
        ("another target has failed", with_listed(finished), ITS),
    ] {
        assert_eq!(outcome(&world, &target(UID)).await, expected, "{label}");
    }
}
