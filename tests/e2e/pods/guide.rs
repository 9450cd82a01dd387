//! The commands of `docs/guides/pods.md`, as they are written.

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Kubelet, eventually};
use serde_json::{Value, json};

use super::workloads::workload;
use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    every_recipe_gives_its_workload_floating_ips,
}

/// A workload of the namespace `shop`, before anyone has asked for floating IPs.
fn ordinary(kind: &str, name: &str, replicas: u32) -> Value {
    let template = json!({"metadata": {"labels": {"ipam.cadastre.dev/floating-ip": null}}});
    workload(kind, name, replicas).with(json!({"metadata": {"namespace": "shop"}})).spec(json!({"template": template}))
}

async fn until_addressed(scene: &Scene, app: &str, pods: usize) -> Result<Vec<String>> {
    eventually(&format!("{app} has {pods} pods with addresses"), async || {
        let path = format!("/api/v1/namespaces/shop/pods?labelSelector=app%3D{app}");
        let list = scene.request("GET", &path, None).await?.object;
        let items = list["items"].as_array().context("no items")?;
        let found: Vec<String> = items.iter().flat_map(addresses).collect();
        ensure!([items.len(), found.len()] == [pods; 2], "{} pods have {found:?}", items.len());
        Ok(found)
    })
    .await
}

async fn every_recipe_gives_its_workload_floating_ips() -> Result<()> {
    let scene = super::with_controllers().await?;
    let _out_of_reach = Kubelet::new(&scene, "far").await?.address("10.7.0.5").ready_without_block().start().await?;
    let manual = Manual::open("docs/guides/pods.md", &scene)?;
    manual.run("2. Make a pool").await?;
    eventually("the API server knows that the namespace opted in", async || {
        ensure!(scene.dry_run(&floating_pod("shop/probe")).await?["spec"]["affinity"].is_object());
        Ok(())
    })
    .await?;

    scene.create(&ordinary("StatefulSet", "db", 2)).await?;
    assert!(manual.run("StatefulSet").await?.contains("shop/db-1"));
    scene.patch("StatefulSet", "shop/db", &json!({"spec": {"replicas": 3}})).await?;
    assert_eq!(until_addressed(&scene, "db", 3).await?[2], "10.9.0.50");

    scene.create(&ordinary("Deployment", "web", 2)).await?;
    assert!(manual.run("Deployment").await?.contains("would get 10.9.0."));
    until_addressed(&scene, "web", 2).await?;

    let template = ordinary("Job", "report", 1)["spec"]["template"].take().spec(json!({"restartPolicy": "Never"}));
    let spec = json!({"schedule": "0 0 * * *", "suspend": true, "jobTemplate": {"spec": {"template": template}}});
    scene.create(&object("batch/v1", "CronJob", "shop/report").spec(spec)).await?;
    manual.run("CronJob").await?;
    scene.kubectl(["-n", "shop", "create", "job", "now", "--from=cronjob/report"]).ok().await?;
    until_addressed(&scene, "report", 1).await?;

    scene.create(&ordinary("DaemonSet", "agent", 0).spec(json!({"replicas": null}))).await?;
    manual.run("DaemonSet").await?;
    until_addressed(&scene, "agent", super::NODES.len()).await.map(drop)
}
