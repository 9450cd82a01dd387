//! Held addresses whose pod or workload the webhook cannot read.

use std::time::Duration;

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use cadastre_testkit::proxy::{Fault, Proxy, Verb};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::log_after;
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_a_node_for_pods:
    claims_that_cannot_be_tended_do_not_keep_others_from_being_freed,
    a_claim_that_cannot_be_tended_is_logged_once_and_tended_when_it_can_be,
}

/// The claim of a pod that is gone. Its workload is a ConfigMap, which the chart gives the webhook no right to read.
fn held_for_a_forbidden_workload(address: &str) -> Value {
    let name = name_for(address);
    let workload = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": name});
    reservation(address, Some(&format!("pod/default/{name}"))).spec(json!({
        "pool": "p",
        "origin": "Assigned",
        "releasePolicy": "WithWorkload",
        "ownerSeen": true,
        "heldSince": "2025-01-01T00:00:00Z",
        "workload": workload.with(json!({"stableNames": true})),
    }))
}

/// The claim of a pod that another IPAM started. No watch shows such a pod, so the webhook has to read it.
fn imported_for_a_foreign_pod(address: &str) -> Value {
    reservation(address, Some(&format!("pod/default/{}", name_for(address)))).spec(json!({
        "pool": "p",
        "origin": "Imported",
        "releasePolicy": "OnDelete",
        "awaitingOwner": true,
        "foreignPod": true,
    }))
}

/// The name of an address's pod and workload. None is a part of another, so a log can be searched for it.
fn name_for(address: &str) -> String {
    format!("at-{}-db", address.replace('.', "-"))
}

/// The first `count` host addresses, at most 254, of the /24 that begins with `prefix`.
fn hosts(prefix: &str, count: u8) -> Vec<String> {
    (1..=count).map(|host| format!("{prefix}.{host}")).collect()
}

async fn store(scene: &Scene, addresses: &[String], claim: fn(&str) -> Value) -> Result<()> {
    let creates = stream::iter(addresses).map(async |address| scene.create(&claim(address)).await.map(drop));
    Ok(creates.buffer_unordered(16).try_collect().await?)
}

/// How many times the webhook has tried to read the pod or workload of each address.
fn reads(proxy: &Proxy, addresses: &[String]) -> Vec<usize> {
    let calls = proxy.calls();
    let count = |name: String| calls.iter().filter(|call| call.verb == Verb::Get && call.name == name).count();
    addresses.iter().map(|address| count(name_for(address))).collect()
}

async fn claims_that_cannot_be_tended_do_not_keep_others_from_being_freed(scene: &mut Scene) -> Result<()> {
    let proxy = scene.restart_behind_a_proxy().await?;
    // Slow refusals make a few hundred claims as much work as many thousands. All lie below the Service range.
    proxy.inject(Fault::Delay(Duration::from_millis(500)), |call| call.is(Verb::Get, "configmaps"));
    scene.add_pool(&pod_pool("p", "10.12.0.0/24", "10.12.0.0/24")).await?;
    let held = hosts("10.12.0", 250);
    store(scene, &held, held_for_a_forbidden_workload).await?;
    eventually("the webhook has begun to retry", async || {
        ensure!(reads(&proxy, &held).iter().any(|count| *count > 1), "no workload was read twice");
        Ok(())
    })
    .await?;

    let cluster_ip = scene.born(&service("web")).await?.concat();
    scene.delete("Service", "web").await?;
    scene.until_gone("IPAllocation", &cluster_ip).await?;
    scene.until_claimed(&held).await
}

async fn a_claim_that_cannot_be_tended_is_logged_once_and_tended_when_it_can_be(scene: &mut Scene) -> Result<()> {
    let proxy = scene.restart_behind_a_proxy().await?;
    let earlier_log = scene.cadastre.log().len();
    proxy.inject(Fault::Fail(500), |call| call.is(Verb::Get, "pods"));
    scene.add_pool(&pod_pool("p", "10.13.0.0/23", "10.13.0.0/23")).await?;
    let (held, imported) = (hosts("10.13.0", 20), hosts("10.13.1", 20));
    store(scene, &held, held_for_a_forbidden_workload).await?;
    store(scene, &imported, imported_for_a_foreign_pod).await?;
    let all = [&held[..], &imported].concat();
    eventually("every read was tried three times", async || {
        let reads = reads(&proxy, &all);
        ensure!(reads.iter().all(|count| *count >= 3), "{reads:?}");
        Ok(())
    })
    .await?;

    let log = log_after(scene, earlier_log);
    for address in &all {
        let is_about_it = |line: &&Value| line["key"] == *address || line.to_string().contains(&name_for(address));
        let about_it: Vec<_> = log.iter().filter(is_about_it).map(|line| [&line["message"], &line["key"]]).collect();
        assert_eq!(json!(about_it), json!([["cannot tend a claim; trying again ever more rarely", address]]));
    }
    scene.until_claimed(&all).await?;

    // The imported pods turn out to be gone. The workloads are still forbidden.
    proxy.heal();
    scene.until_claimed(&held).await
}
