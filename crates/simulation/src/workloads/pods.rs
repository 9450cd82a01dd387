//! What every controller here does with its pods and their owners.

use std::time::Duration;

use cadastre_api::keys;
use cadastre_core::{Kind, Owner};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    api_server::NAMESPACE,
    callers::{Caller, reaches_storage, review},
    scene::set_owner,
    state::Object,
    world::World,
};

/// An annotation for the checker alone: the CronJob or machine whose addresses the pod may have.
pub const KEEPER: &str = "keeper";
const BINDINGS: u32 = 3;
const BACKOFF: Duration = Duration::from_secs(5);
/// In the calm, a pod has been bound or given up by then.
pub const LONGEST_START: Duration = Duration::from_mins(2);

/// Stores a new owner of pods, in place of any with that name.
pub fn put_workload(world: &World, (version, kind): (&str, &str), name: &str, above: Option<&Value>) -> Value {
    let mut server = world.server();
    let uid = server.next_revision().to_string();
    let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "uid": uid}});
    if let Some(above) = above {
        set_owner(&mut object, above);
    }
    server.history.note("workload created", || format!("{kind} {name} uid={uid}"));
    server.state.put_workload(object.clone());
    object
}

/// The CronJob or machine of this name, which is created if it is missing.
pub fn keeper(world: &World, kind: (&str, &str), name: &str) -> Value {
    let stored = world.server().state.workload(kind.1, name).cloned();
    stored.unwrap_or_else(|| put_workload(world, kind, name, None))
}

/// Deletes an owner, and some time later its pods, as the garbage collector does.
pub async fn delete_workload(world: &World, object: &Value) {
    let uid = &object["metadata"]["uid"];
    world.note("workload deleted", || format!("{} {} uid={uid}", object["kind"], object["metadata"]["name"]));
    world.server().state.workloads.retain(|_, other| other["metadata"]["uid"] != *uid);
    world.lag().await;
    delete_where(world, |pod| is_of(pod, object));
}

pub fn is_of(pod: &Object, owner: &Value) -> bool {
    pod.json["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]
}

pub fn manifest(world: &World, role: &str, owner: Option<&Value>) -> Value {
    let name = format!("{role}-{}", world.server().next_revision());
    let mut pod =
        json!({"metadata": {"name": name, "namespace": NAMESPACE, "labels": {keys::FLOATING_IP: "true"}}, "spec": {}});
    if let Some(owner) = owner {
        set_owner(&mut pod, owner);
        if let Some(above) = owner["metadata"]["ownerReferences"][0]["name"].as_str() {
            pod["metadata"]["annotations"] = json!({KEEPER: above});
        }
    }
    pod
}

/// Creates the pod, and tries a few times to bind it. One that stays unbound is deleted.
pub async fn start(caller: &Caller, pod: Value) -> Option<Object> {
    let (world, began) = (&caller.world, Instant::now());
    let owner = Owner::new(Kind::Pod, NAMESPACE, pod["metadata"]["name"].as_str().unwrap());
    let mut pod = caller.admit(&owner, review("Pod", &pod, None)).await?;
    if !reaches_storage(world, &owner, began).await {
        return None;
    }
    pod["metadata"]["uid"] = json!(world.server().next_revision().to_string());
    let unbound = world.server().store("created bare", Kind::Pod, pod);
    for _ in 0..BINDINGS {
        caller.bind(&unbound).await;
        let stored = world.server().state.objects.get(&owner)?.clone();
        if !stored.live.can_gain {
            return Some(stored);
        }
        sleep(world.up_to(BACKOFF)).await;
    }
    world.server().delete(&owner);
    None
}

pub fn finish(world: &World, pod: &Owner) {
    world.server().patch("pod finished", pod, &json!({"status": {"phase": "Succeeded"}})).unwrap();
}

pub fn any(world: &World, is_wanted: impl Fn(&Object) -> bool) -> Option<Object> {
    let wanted: Vec<_> = world.server().state.objects.values().filter(|pod| is_wanted(pod)).cloned().collect();
    world.dice().choice(wanted)
}

pub fn delete_any(world: &World) {
    if let Some(pod) = any(world, |_| true) {
        world.server().delete(&pod.live.owner);
    }
}

pub fn delete_where(world: &World, is_doomed: impl Fn(&Object) -> bool) {
    while let Some(pod) = any(world, &is_doomed) {
        world.server().delete(&pod.live.owner);
    }
}
