//! A CronJob, whose pods are two owners down, and pods and Jobs that change their owner.

use serde_json::{Value, json};

use super::pods::{self, KEEPER};
use crate::{callers::Caller, world::World};

const CRON_JOB: (&str, &str) = ("batch/v1", "CronJob");
const JOB: (&str, &str) = ("batch/v1", "Job");
const NAME: &str = "cron";

pub async fn act(caller: Caller) {
    let world = &caller.world;
    let jobs: Vec<Value> = world.server().state.workloads.values().filter(|it| it["kind"] == JOB.1).cloned().collect();
    match (world.dice().choice(jobs), world.dice().u32(..20)) {
        (None, _) | (_, ..9) => run_once(&caller).await,
        (Some(job), ..14) => pods::delete_workload(world, &job).await,
        (Some(job), ..17) => adopt(&caller, &job).await,
        (Some(job), 17) => orphan_its_pod(world, &job),
        (Some(mut job), 18) => {
            world.note("job orphaned", || job["metadata"]["name"].to_string());
            job["metadata"]["ownerReferences"] = json!([]);
            let mut server = world.server();
            server.state.put_workload(job);
            server.checker.kept.excuse_all();
        }
        (Some(_), _) => pods::delete_workload(world, &pods::keeper(world, CRON_JOB, NAME)).await,
    }
}

/// The finished pod stays, for its logs.
async fn run_once(caller: &Caller) {
    let world = &caller.world;
    let name = format!("{NAME}-{}", world.server().next_revision());
    let job = pods::put_workload(world, JOB, &name, Some(&pods::keeper(world, CRON_JOB, NAME)));
    if let Some(pod) = pods::start(caller, pods::manifest(world, "run", Some(&job))).await {
        world.server().history.count("job ran");
        world.lag().await;
        if world.chance(80) {
            pods::finish(world, &pod.live.owner);
        }
    }
}

/// As after a restore, which drops owner references.
async fn adopt(caller: &Caller, job: &Value) {
    let world = &caller.world;
    let Some(pod) = pods::start(caller, pods::manifest(world, "restored", None)).await else { return };
    world.lag().await;
    let owned = &pods::manifest(world, "", Some(job))["metadata"];
    let annotations = json!({KEEPER: owned["annotations"][KEEPER]});
    let patch = json!({"metadata": {"ownerReferences": owned["ownerReferences"], "annotations": annotations}});
    world.server().patch("pod adopted", &pod.live.owner, &patch).unwrap();
}

fn orphan_its_pod(world: &World, job: &Value) {
    if let Some(pod) = pods::any(world, |pod| pods::is_of(pod, job)) {
        let mut server = world.server();
        server.checker.kept.excuse_all();
        server.patch("pod orphaned", &pod.live.owner, &json!({"metadata": {"ownerReferences": null}})).unwrap();
    }
}
