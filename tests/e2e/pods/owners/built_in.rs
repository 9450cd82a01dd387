//! Kubernetes' own kinds, and pods that change their owner or only pretend to have one.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Kubelet, eventually};
use serde_json::{Value, json};

use super::{
    address, edit, end, finish, generated_pod, launch, name, owned_by, reference, until_of, until_running,
    until_waiting, with_another_uid,
};
use crate::fixtures::*;
use crate::harness::scenarios;
use crate::pods::flat_pool;
use crate::pods::workloads::{remove, run, scale, settled, sorted, workload};

scenarios! {
    on super::with_stand_ins:
    a_restored_pod_that_its_stateful_set_adopts_keeps_its_address,
    every_run_of_a_cron_job_gets_the_same_address,
    a_daemon_set_keeps_one_address_for_each_node,
    a_replica_set_takes_its_addresses_to_another_deployment,
    an_orphaned_pod_keeps_nothing,
    a_forged_reference_gets_nothing_that_is_held,
}

/// The items of a list do not say what kind they are.
async fn pods_with(scene: &Scene, label: &str, value: &str) -> Result<Vec<Value>> {
    let pods = scene.list("Pod", &format!("labelSelector={label}%3D{value}")).await?;
    Ok(pods.into_iter().map(|pod| pod.with(json!({"apiVersion": "v1", "kind": "Pod"}))).collect())
}

async fn pods_of(scene: &Scene, app: &str) -> Result<Vec<Value>> {
    pods_with(scene, "app", app).await
}

/// Waits until an app has a pod other than `old`.
async fn successor(scene: &Scene, app: &str, old: &Value) -> Result<Value> {
    eventually(&format!("{app} has a new pod"), async || {
        let is_new = |pod: &Value| pod["metadata"]["uid"] != old["metadata"]["uid"];
        pods_of(scene, app).await?.into_iter().find(is_new).context("it has none")
    })
    .await
}

async fn orphan(scene: &Scene, kind: &str, name: &str) -> Result<()> {
    scene.request("DELETE", &scene.path(kind, name).await?, Some(&json!({"propagationPolicy": "Orphan"}))).await?;
    scene.until_gone(kind, name).await
}

async fn a_restored_pod_that_its_stateful_set_adopts_keeps_its_address(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.60.0.10-10.60.0.19", "WithWorkload")).await?;
    let restored = launch(scene, &floating_pod("db-0").labelled("app", "db")).await?;
    until_of(scene, &address(&restored), "").await?;

    // With any other strategy, the controller would replace the pod before the scenario does.
    let db = workload("StatefulSet", "db", 1).spec(json!({"updateStrategy": {"type": "OnDelete"}}));
    scene.create(&db).await?;
    eventually("the pod is adopted", async || {
        ensure!(scene.get("Pod", "db-0").await?["metadata"]["ownerReferences"].is_array());
        Ok(())
    })
    .await?;
    scene.delete("Pod", "db-0").await?;
    let restarted = until_running(scene, &successor(scene, "db", &restored).await?).await?;
    assert_eq!(address(&restarted), address(&restored));
    until_of(scene, &address(&restored), "StatefulSet/db").await.map(drop)
}

async fn every_run_of_a_cron_job_gets_the_same_address(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.61.0.10-10.61.0.12", "WithWorkload")).await?;
    let template = workload("Job", "nightly", 1)["spec"]["template"].take().spec(json!({"restartPolicy": "Never"}));
    let spec = json!({"schedule": "0 0 * * *", "suspend": true, "jobTemplate": {"spec": {"template": template}}});
    let cron_job = scene.create(&object("batch/v1", "CronJob", "nightly").spec(spec)).await?;
    for run in 1..=4 {
        let job = format!("nightly-{run}");
        scene.kubectl(["create", "job", &job, "--from=cronjob/nightly"]).output().await?;
        let owner = scene.get("Job", &job).await?["metadata"]["ownerReferences"][0].take();
        assert_eq!([&owner["uid"], &owner["controller"]], [&cron_job["metadata"]["uid"], &json!(true)]);
        let pod = eventually("the run has a pod", async || {
            pods_with(scene, "job-name", &job).await?.pop().context("it has none")
        });
        let pod = until_running(scene, &pod.await?).await?;
        assert_eq!(address(&pod), "10.61.0.10", "{job}");
        finish(scene, &pod, "Succeeded").await?;
    }
    assert_eq!(reference(&scene.until_held("10.61.0.10").await?["workload"]), "CronJob/nightly");
    remove(scene, "CronJob", "nightly").await?;
    scene.until_nothing_is_claimed().await
}

/// Waits until the DaemonSet `agent` runs the pods of `round` on so many nodes, and returns each node's address.
async fn agents(scene: &Scene, round: &str, nodes: usize) -> Result<BTreeMap<String, String>> {
    eventually(&format!("round {round} runs on {nodes} nodes"), async || {
        let pods = pods_of(scene, "agent").await?;
        let is_current = |pod: &Value| annotation(pod, "round") == round && pod["status"]["phase"] == "Running";
        ensure!(pods.len() == nodes && pods.iter().all(is_current), "{}", json!(pods));
        Ok(pods.iter().map(|pod| (text(&pod["spec"]["nodeName"]).to_owned(), address(pod))).collect())
    })
    .await
}

async fn a_daemon_set_keeps_one_address_for_each_node(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.62.0.10-10.62.0.19", "WithWorkload")).await?;
    let north = Kubelet::new(scene, "north").await?.address("10.8.3.5").ready_without_block().start().await?;
    let round = |round| json!({"template": json!({}).annotated("round", round)});
    scene.create(&workload("DaemonSet", "agent", 0).spec(json!({"replicas": null})).spec(round("0"))).await?;
    let mut first = agents(scene, "0", 3).await?;

    // When all go at once, each new pod has every address to choose from.
    for (number, at_once) in [("1", 1), ("2", 3), ("3", 3)] {
        let spec = round(number).with(json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": at_once}}}));
        scene.patch("DaemonSet", "agent", &json!({"spec": spec})).await?;
        assert_eq!(agents(scene, number, 3).await?, first, "round {number}");
    }

    // The DaemonSet counts a node out while it is tainted.
    let tainted = |taints: Value| json!({"spec": {"taints": taints}});
    scene.patch("Node", "west", &tainted(json!([{"key": "repair", "effect": "NoExecute"}]))).await?;
    agents(scene, "3", 2).await?;
    scene.until_held(&first["west"]).await?;
    scene.patch("Node", "west", &tainted(Value::Null)).await?;
    assert_eq!(agents(scene, "3", 3).await?, first);

    drop(north);
    scene.delete("Node", "north").await?;
    // The pod garbage collector would do this, after most of a minute.
    for pod in scene.list("Pod", "fieldSelector=spec.nodeName%3Dnorth").await? {
        scene.force_delete("Pod", name(&pod)).await?;
    }
    first.remove("north");
    scene.until_claimed(&first.into_values().collect::<Vec<_>>()).await?;
    remove(scene, "DaemonSet", "agent").await?;
    scene.until_nothing_is_claimed().await
}

async fn a_replica_set_takes_its_addresses_to_another_deployment(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.63.0.10-10.63.0.19", "WithWorkload")).await?;
    let web = workload("Deployment", "web", 1).spec(json!({"strategy": {"type": "Recreate"}}));
    let first = run(scene, &web).await?;
    orphan(scene, "Deployment", "web").await?;
    let renamed = scene.create(&web.with(json!({"metadata": {"name": "shop"}}))).await?;
    eventually("the ReplicaSet is adopted", async || {
        let sets = scene.list("ReplicaSet", "").await?;
        ensure!(sets.len() == 1 && sets[0]["metadata"]["ownerReferences"][0]["uid"] == renamed["metadata"]["uid"]);
        Ok(())
    })
    .await?;

    // The pod has not changed, so its claim still names the first Deployment when its replacement is scheduled.
    let old = edit(scene, &pods_of(scene, "web").await?[0], json!({}).lingering()).await?;
    scene.delete("Pod", name(&old)).await?;
    let new = successor(scene, "web", &old).await?;
    until_waiting(scene, &new, &first[0]).await?;
    edit(scene, &old, finalized()).await?;
    assert_eq!(addresses(&until_running(scene, &new).await?), first);
    until_of(scene, &first[0], "Deployment/shop").await.map(drop)
}

async fn an_orphaned_pod_keeps_nothing(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.64.0.10-10.64.0.19", "WithWorkload")).await?;
    let first = sorted(run(scene, &workload("Deployment", "web", 1)).await?);
    // Without its label the ReplicaSet lets go of the pod, and makes another.
    let pod = edit(scene, &pods_of(scene, "web").await?[0], json!({"metadata": {"labels": {"app": null}}})).await?;
    until_of(scene, &first[0], "").await?;
    let second = settled(scene, "Deployment", "web").await?;
    assert_ne!(second, first);
    end(scene, &pod).await?;
    scene.until_claimed(&second).await
}

async fn a_forged_reference_gets_nothing_that_is_held(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.65.0.10-10.65.0.19", "Never")).await?;
    let held = run(scene, &workload("Deployment", "web", 1)).await?.concat();
    scale(scene, "Deployment", "web", 0).await?;
    scene.until_held(&held).await?;

    let deployment = scene.get("Deployment", "web").await?;
    let real = scene.get("ReplicaSet", name(&scene.list("ReplicaSet", "").await?[0])).await?;
    let hash = text(&real["metadata"]["labels"]["pod-template-hash"]);
    let made_up = real.clone().with(json!({"metadata": {"name": "web-abcde"}}));
    // The garbage collector deletes what names a wrong UID, unless it has a true owner too.
    let anchor = scene.create(&object("v1", "ConfigMap", "anchor")).await?;
    let anchor = owned_by(&anchor)["metadata"]["ownerReferences"][0].take().with(json!({"controller": null}));
    let mut impostor = workload("ReplicaSet", "web-fghij", 0).with(owned_by(&with_another_uid(&deployment)));
    impostor["metadata"]["ownerReferences"].as_array_mut().unwrap().push(anchor);
    let impostor = scene.create(&impostor).await?;

    let pod = |owner: &Value, hash| {
        generated_pod(owner).labelled("pod-template-hash", hash).spec(json!({"nodeName": "east"}))
    };
    for (label, forged) in [
        ("the ReplicaSet with a wrong UID", pod(&with_another_uid(&real), hash)),
        ("the Deployment with a wrong UID", pod(&with_another_uid(&deployment), hash)),
        ("a ReplicaSet that does not exist", pod(&made_up, "abcde")),
        ("a ReplicaSet that names the Deployment with a wrong UID", pod(&impostor, "fghij")),
    ] {
        let by_number = forged.clone().asking("request", &json!([[held]]).to_string());
        assert_refused(scene.create(&by_number).await, "Taken", &[&held]);
        assert_ne!(address(&scene.create(&forged).await?), held, "{label}");
    }
    assert_eq!(scale(scene, "Deployment", "web", 1).await?, [held]);
    Ok(())
}
