//! An installation that has lost the CRD of its claims, and with it every claim.

use anyhow::Result;
use cadastre_testkit::eventually;
use serde_json::{Value, json};

use super::until_readiness;
use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    a_replica_names_the_missing_crd_and_recovers_once_it_is_back,
    the_plugin_names_the_missing_crd,
}

const CRD: &str = "ipallocations.ipam.cadastre.dev";

/// Deletes the CRD, and returns a manifest that brings it back.
async fn delete_crd(scene: &Scene) -> Result<Value> {
    let stored = scene.get("CustomResourceDefinition", CRD).await?;
    scene.delete("CustomResourceDefinition", CRD).await?;
    scene.until_gone("CustomResourceDefinition", CRD).await?;
    eventually("the claims are no longer served", async || {
        let listed = scene.list("IPAllocation", "").await;
        anyhow::ensure!(listed.as_ref().is_err_and(|refusal| refusal.code == 404), "{listed:?}");
        Ok(())
    })
    .await?;
    Ok(stored.with(json!({"metadata": {"resourceVersion": null, "uid": null}, "status": null})))
}

async fn a_replica_names_the_missing_crd_and_recovers_once_it_is_back() -> Result<()> {
    let scene = &Scene::start().await?;
    scene.add_pool(&node_pool("p", "10.216.0.0/23", 24)).await?;
    scene.add_pool(&service_pool("p", "10.96.216.0/24")).await?;
    let mut live = [scene.born(&node("early")).await?, scene.born(&service("early")).await?].concat();

    let crd = delete_crd(scene).await?;
    until_readiness(scene, 503, &[CRD]).await?;
    let refusal = scene.create(&service("late")).await.unwrap_err();
    assert_says(&refusal.message, &[CRD]);
    assert!(refusal.code == 500 && !refusal.message.contains("try again"), "{}", refusal.message);
    assert_eq!(scene.born(&node("late")).await?, [""; 0]);

    scene.create(&crd).await?;
    until_readiness(scene, 200, &[]).await?;
    live.extend(scene.served("Node", "late").await?);
    live.extend(scene.born(&service("late")).await?);
    assert_eq!(live.len(), 4);
    scene.until_claimed(&live).await
}

async fn the_plugin_names_the_missing_crd() -> Result<()> {
    let scene = &Scene::start().await?;
    delete_crd(scene).await?;

    let check = scene.kubectl(["ipam", "check", "-o", "json"]).output().await?;
    let report: Value = serde_json::from_str(&check.stdout)?;
    let finding = |reason: &str| report["findings"].as_array()?.iter().find(|finding| finding["reason"] == reason);
    assert_eq!(finding("NotInstalled"), None);
    let partly_installed = finding("PartlyInstalled").expect(&check.stdout);
    assert_eq!(partly_installed["severity"], "error");
    assert_says(text(&partly_installed["message"]), &[CRD]);
    assert_eq!(check.code, 1);

    for command in ["pools", "list", "export", "reserve 10.96.7.7", "release 10.96.7.7"] {
        let output = scene.kubectl(["ipam"]).args(command.split(' ')).output().await?;
        assert!(output.code == 1 && output.stderr.contains(CRD), "{command}: {output:?}");
    }
    // This one may answer from the live objects alone.
    assert_says(&scene.kubectl(["ipam", "whois", "10.96.0.1"]).output().await?.stderr, &[CRD]);
    Ok(())
}
