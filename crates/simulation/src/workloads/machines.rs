//! KubeVirt's controllers, and a tenant who wants a machine's address.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::pods::{self, KEEPER};
use crate::{callers::Caller, state::Object};

const MACHINE: (&str, &str) = ("kubevirt.io/v1", "VirtualMachine");
const INSTANCE: (&str, &str) = ("kubevirt.io/v1", "VirtualMachineInstance");
const MIGRATION: (&str, &str) = ("kubevirt.io/v1", "VirtualMachineInstanceMigration");
const MIGRATION_UID: &str = "kubevirt.io/migrationJobUID";
/// Only the pods that a real migration makes have names that begin so.
pub const TARGET: &str = "target";

pub async fn act(caller: Caller) {
    let world = &caller.world;
    let name = world.one_of(&["left", "right"][..world.profile.names.min(2)]);
    let stored = world.server().state.workload(INSTANCE.1, name).cloned();
    let Some(instance) = stored else {
        let instance = pods::put_workload(world, INSTANCE, name, Some(&pods::keeper(world, MACHINE, name)));
        if pods::start(&caller, pods::manifest(world, "launcher", Some(&instance))).await.is_some() {
            world.server().history.count("machine started");
        }
        return;
    };
    let source = pods::any(world, |pod| pods::is_of(pod, &instance) && !pod.live.addresses.is_empty());
    match (source, world.dice().u32(..20)) {
        (Some(source), ..11) => migrate(&caller, &instance, &source).await,
        (Some(_), ..15) => forge(&caller, &instance).await,
        (_, ..19) => pods::delete_workload(world, &instance).await,
        _ => {
            pods::delete_workload(world, &pods::keeper(world, MACHINE, name)).await;
            pods::delete_workload(world, &instance).await;
        }
    }
}

/// Nothing here keeps two migrations of one machine from overlapping, or a machine from stopping in the middle.
async fn migrate(caller: &Caller, instance: &Value, source: &Object) {
    let world = &caller.world;
    let mut target = pods::manifest(world, TARGET, Some(instance));
    let mut migration = pods::put_workload(world, MIGRATION, target["metadata"]["name"].as_str().unwrap(), None);
    migration["spec"] = json!({"vmiName": instance["metadata"]["name"]});
    world.server().state.put_workload(migration.clone());
    target["metadata"]["labels"][MIGRATION_UID] = migration["metadata"]["uid"].clone();

    let mut phase = "Failed";
    if let Some(target) = pods::start(caller, target).await {
        if target.live.addresses == source.live.addresses {
            world.server().history.count("address shared");
        }
        // A few are still under way when the ledger is lost.
        if world.chance(10) {
            return;
        }
        sleep(world.up_to(Duration::from_secs(world.one_of(&[0, 1, 10, 60])))).await;
        if world.chance(75) {
            phase = "Succeeded";
        }
        pods::finish(world, if phase == "Succeeded" { &source.live.owner } else { &target.live.owner });
    }
    migration["status"] = json!({"phase": phase});
    world.server().state.put_workload(migration);
}

/// A pod that looks like a target. It names the instance by a wrong UID, or a migration that is not one of it now.
async fn forge(caller: &Caller, instance: &Value) {
    let world = &caller.world;
    let mut pod = pods::manifest(world, "forged", Some(instance));
    let has_a_wrong_uid = world.chance(40);
    if has_a_wrong_uid {
        pod["metadata"]["ownerReferences"][0]["uid"] = json!("made-up");
        pod["metadata"]["annotations"][KEEPER] = json!("nobody");
    }
    let is_under_way = |it: &Value| it["spec"]["vmiName"] == instance["metadata"]["name"] && it["status"].is_null();
    let is_useful = |it: &&Value| it["kind"] == MIGRATION.1 && is_under_way(it) == has_a_wrong_uid;
    let migrations: Vec<Value> = world.server().state.workloads.values().filter(is_useful).cloned().collect();
    let uid = world.dice().choice(migrations).map_or(json!("made-up"), |it| it["metadata"]["uid"].clone());
    pod["metadata"]["labels"][MIGRATION_UID] = uid;
    world.server().history.count("target forged");
    if let Some(pod) = pods::start(caller, pod).await {
        sleep(world.up_to(Duration::from_secs(10))).await;
        world.server().delete(&pod.live.owner);
    }
}
