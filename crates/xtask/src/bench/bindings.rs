//! Binding the pods of one large Deployment under a holding policy.
//!
//! No controller and no scheduler runs, so that only the bindings are timed. The Deployment and its ReplicaSets are real
//! objects, which Cadastre reads for each pod.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cadastre_api::keys;
use cadastre_testkit::{User, eventually};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::Args;
use super::load::CLIENTS;
use super::objects::{self, Kind, NAMESPACE};
use super::plane::Plane;
use super::report::{Report, Series, Target, float};

const PODS: usize = 2000;
/// One pod in this many is timed at each end.
const PARTS: usize = 20;
const NODE: &str = "worker";

/// Milliseconds for one binding, from each round.
#[derive(Default)]
struct Cost {
    /// The median of the requests.
    time: Series,
    /// The mean of Cadastre's CPU, with the upkeep that follows.
    cpu: Series,
}

#[derive(Default)]
struct Ends {
    first: Cost,
    last: Cost,
}

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let part = args.scaled(PODS / PARTS);
    let count = part * PARTS;
    println!("\nBinding the {count} pods of a Deployment, with the first and last {part} timed");
    let (mut new, mut held) = (Ends::default(), Ends::default());
    for _ in 0..args.rounds {
        let mut values = objects::pools_with_pods();
        values["pools"]["pod"]["pods"]["releasePolicy"] = json!("WithWorkload");
        let mut plane = Plane::with_cadastre(1, values).await?;
        plane.cluster.create(&Kind::Node.object(NODE)).await?;
        // A smaller Deployment goes the whole way first, so that the first pods do not pay for cold code and caches.
        deploy_twice(&mut plane, "warm", 2 * part, part, [&mut Ends::default(), &mut Ends::default()]).await?;
        deploy_twice(&mut plane, "web", count, part, [&mut new, &mut held]).await?;
    }
    for (addresses, Ends { first, last }) in [("new", new), ("held", held)] {
        println!("On {addresses} addresses, ms per binding: {} at first, {} at last", first.time, last.time);
        println!("  of Cadastre's CPU: {} at first, {} at last", first.cpu, last.cpu);
        for (measure, ratio) in [("time", last.time.over(&first.time)), ("CPU", last.cpu.over(&first.cpu))] {
            let what = format!("Deployment on {addresses} addresses: {measure} for the last bindings over the first");
            report.judge(&what, &ratio, Target::AtMost(1.2));
        }
    }
    Ok(())
}

/// Binds the pods of a new Deployment, deletes them all, and binds those of its next ReplicaSet.
async fn deploy_twice(plane: &mut Plane, app: &str, count: usize, part: usize, ends: [&mut Ends; 2]) -> Result<()> {
    let admin = User::clone(&plane.cluster);
    let deployment = admin.create(&workload("Deployment", app, app, count)).await?;
    let mut given = Vec::new();
    for (revision, Ends { first, last }) in ends.into_iter().enumerate() {
        if revision > 0 {
            delete_pods(&admin, app, count).await?;
        }
        let set = format!("{app}-{revision}");
        let owner = admin.create(&owned_by(workload("ReplicaSet", &set, app, count), &deployment)).await?;
        let names: Vec<String> = (0..count).map(|number| format!("{set}-{number}")).collect();
        // All exist before the first is bound, so both ends meet a cluster with the same number of pods.
        in_parallel(&names, async |name| Ok(admin.create(&owned_by(pod(name, app), &owner)).await.map(drop)?)).await?;

        one_by_one(plane, &names[..part], first).await?;
        in_parallel(&names[part..count - part], async |name| bind(&admin, name).await).await?;
        one_by_one(plane, &names[count - part..], last).await?;
        given.push(addresses(&admin, app).await?);
    }
    ensure!(given[0].len() == count, "{count} pods have {} different addresses", given[0].len());
    ensure!(given[0] == given[1], "the second ReplicaSet's pods did not take the addresses of the first");
    Ok(())
}

/// From one client, and between two rests, so that nothing else is counted and none of the upkeep is missed.
async fn one_by_one(plane: &mut Plane, names: &[String], cost: &mut Cost) -> Result<()> {
    plane.collect_garbage().await?;
    plane.settle().await?;
    let (before, mut milliseconds) = (plane.replica_cpu()?, Series::default());
    for name in names {
        let began = Instant::now();
        bind(&plane.cluster, name).await?;
        milliseconds.0.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    plane.settle().await?;
    cost.time.0.push(milliseconds.median());
    cost.cpu.0.push((plane.replica_cpu()? - before) / float(names.len()));
    Ok(())
}

async fn in_parallel(names: &[String], each: impl AsyncFn(&str) -> Result<()>) -> Result<()> {
    stream::iter(names).map(|name| each(name)).buffer_unordered(CLIENTS).try_collect().await
}

async fn bind(admin: &User, name: &str) -> Result<()> {
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": NODE}});
    let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{name}/binding");
    admin.request("POST", &path, Some(&binding)).await.map(drop).with_context(|| format!("cannot bind {name}"))
}

/// Returns once all their addresses are held.
async fn delete_pods(admin: &User, app: &str, count: usize) -> Result<()> {
    let names: Vec<String> = (0..count).map(|number| format!("{NAMESPACE}/{app}-0-{number}")).collect();
    in_parallel(&names, async |name| Ok(admin.force_delete("Pod", name).await.map(drop)?)).await?;
    eventually("every address is held", async || {
        let claims = admin.list("IPAllocation", "").await?;
        let held = claims.iter().filter(|claim| claim["spec"]["heldSince"].is_string()).count();
        ensure!(held == count, "{held} of {count} are");
        Ok(())
    })
    .await
}

async fn addresses(admin: &User, app: &str) -> Result<BTreeSet<String>> {
    let pods = admin.list("Pod", &format!("labelSelector=app%3D{app}")).await?;
    Ok(pods.iter().filter_map(|pod| pod["metadata"]["annotations"][keys::ADDRESSES].as_str()).map(Into::into).collect())
}

fn pod(name: &str, app: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": {"app": app, keys::FLOATING_IP: "true"}},
        "spec": {"containers": [{"name": "web", "image": "web:1"}]},
    })
}

fn workload(kind: &str, name: &str, app: &str, replicas: usize) -> Value {
    let pod = pod(name, app);
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": template},
    })
}

fn owned_by(mut object: Value, owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    object["metadata"]["ownerReferences"] = json!([{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": true,
    }]);
    object
}
