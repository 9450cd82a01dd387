//! Races, outsized input, and a cluster that breaks around a running replica.

mod binding;
mod logging;
mod missing_crd;
mod owner_references;
mod reserving;
mod special_addresses;
mod unreadable_owners;
mod watches;

use anyhow::{Result, ensure};
use cadastre_testkit::{Refusal, eventually};
use serde_json::{Value, json};

use crate::fixtures::*;

/// The node of [`with_a_node_for_pods`].
const NODE: &str = "worker";

/// The namespace `default` has opted in to floating IPs. There is no scheduler, so the test itself binds pods.
async fn with_a_node_for_pods() -> Result<Scene> {
    let mut scene = Scene::start().await?;
    scene.patch("Namespace", "default", &opted_in(json!({}))).await?;
    eventually("the API server knows that the namespace opted in", async || {
        let answer = scene.dry_run(&floating_pod("probe")).await;
        ensure!(answer.as_ref().is_err_and(|refusal| refusal.message.contains("NoPool")), "{answer:?}");
        Ok(())
    })
    .await?;
    scene.create(&node_at(NODE, "10.8.1.5")).await?;
    scene.keep("Node", NODE);
    Ok(scene)
}

/// A floating-IP pod that needs no binding, and so gets its addresses as it is created.
fn placed_pod(name: &str) -> Value {
    floating_pod(name).spec(json!({"nodeName": NODE}))
}

/// Sends a Binding as the scheduler does, and returns the pod as it is then.
async fn bind(scene: &Scene, binding: &Value) -> Result<Value, Refusal> {
    let name = text(&binding["metadata"]["name"]);
    scene.request("POST", &format!("{}/binding", scene.path("Pod", name).await?), Some(binding)).await?;
    scene.get("Pod", name).await
}

/// Waits until `/readyz` answers with this status, in a body that has all of `words`.
async fn until_readiness(scene: &Scene, wanted: u16, words: &[&str]) -> Result<()> {
    eventually(&format!("/readyz answers {wanted}, and says {words:?}"), async || {
        let (status, body) = scene.cadastre.http_get("/readyz").await?;
        ensure!(status == wanted && words.iter().all(|word| body.contains(word)), "{status} {body}");
        Ok(())
    })
    .await
}

/// The lines of the replica's log after its first `skipped` bytes, without the audit lines.
fn log_after(scene: &Scene, skipped: usize) -> Vec<Value> {
    let log = scene.cadastre.log();
    let lines = log[skipped..].lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.filter(|line| line["audit"].is_null()).collect()
}
