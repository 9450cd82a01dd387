//! When one pod's hold on an address ends, and who may have it next.

use anyhow::Result;
use cadastre_testkit::eventually;
use serde_json::{Value, json};

use super::{bind, flat_pool, pod_on};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::without_controllers:
    a_finished_pod_lets_go,
    a_binding_cannot_land_on_a_replacement,
    a_lost_nodes_address_is_quarantined,
    a_groups_quarantine_ends,
    asking_for_another_range_frees_the_old_address,
    a_group_stays_in_its_namespace_unless_shared,
}

async fn a_finished_pod_lets_go(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.30.0.10", "OnDelete")).await?;
    for phase in ["Succeeded", "Failed"] {
        let name = phase.to_lowercase();
        assert_eq!(scene.born(&pod_on("east", &name)).await?, ["10.30.0.10"]);
        scene.patch_status("Pod", &name, &json!({"status": {"phase": phase}})).await?;
        scene.until_nothing_is_claimed().await?;
    }

    scene.create(&pod_on("east", "terminating")).await?;
    scene.delete("Pod", "terminating").await?;
    assert_refused(scene.create(&pod_on("west", "next")).await, "Exhausted", &["1 of 1 used"]);
    assert!(scene.create(&pod_on("west", "terminating")).await.unwrap_err().is_already_exists());
    scene.force_delete("Pod", "terminating").await?;
    scene.until_nothing_is_claimed().await
}

async fn a_binding_cannot_land_on_a_replacement(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.31.0.10", "OnDelete")).await?;
    let old = scene.create(&floating_pod("p")).await?;
    scene.force_delete("Pod", "p").await?;
    scene.create(&floating_pod("p")).await?;
    let late = json!({"metadata": {"uid": old["metadata"]["uid"]}, "target": {"name": "east"}});
    let late = object("v1", "Binding", "p").with(late);
    let answer = scene.request("POST", "/api/v1/namespaces/default/pods/p/binding", Some(&late)).await;
    assert_refused(answer, "Invalid", &["no longer exists"]);
    assert!(scene.claims().await?.is_empty());

    assert_eq!(addresses(&bind(scene, "p", "west").await?), ["10.31.0.10"]);
    assert_eq!(bind(scene, "p", "east").await.unwrap_err().code, 409);
    assert_eq!(scene.claims().await?["10.31.0.10"]["node"], "west");
    Ok(())
}

async fn a_lost_nodes_address_is_quarantined(scene: &Scene) -> Result<()> {
    let ready = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    scene.create(&node_at("lost", "10.8.1.7").with(ready("Unknown"))).await?;
    scene.until_event("lost", "CIDRNotAvailable", &[]).await?;
    scene.add_pool(&flat_pool("10.32.0.10", "OnDelete")).await?;
    for _ in 0..2 {
        assert_eq!(scene.born(&pod_on("lost", "db")).await?, ["10.32.0.10"], "its own name may have it back");
        scene.force_delete("Pod", "db").await?;
        assert_eq!(scene.until_held("10.32.0.10").await?["quarantined"], true);
        assert_refused(scene.create(&pod_on("west", "stranger")).await, "Exhausted", &["1 of 1 used"]);
    }
    // A kubelet that is back has stopped the pods that are gone.
    scene.patch_status("Node", "lost", &ready("True")).await?;
    scene.until_nothing_is_claimed().await
}

async fn a_groups_quarantine_ends(scene: &Scene) -> Result<()> {
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    scene.create(&node_at("lost", "10.8.1.7").with(unready)).await?;
    scene.until_event("lost", "CIDRNotAvailable", &[]).await?;
    scene.add_pool(&flat_pool("10.33.0.10", "Never")).await?;
    scene.create(&pod_on("lost", "blue").asking("group", "front")).await?;
    scene.force_delete("Pod", "blue").await?;
    scene.until_held("10.33.0.10").await?;
    let green = pod_on("west", "green").asking("group", "front");
    assert_refused(scene.create(&green).await, "Exhausted", &["1 of 1 used"]);
    scene.delete("Node", "lost").await?;
    assert_eq!(eventually("green is served", async || scene.born(&green).await).await?, ["10.33.0.10"]);
    Ok(())
}

async fn asking_for_another_range_frees_the_old_address(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.34.0.10-10.34.0.19", "Never")).await?;
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": true});
    let db = pod_on("east", "db-0").with(json!({"metadata": {"ownerReferences": [owner]}}));
    scene.create(&db).await?;
    scene.force_delete("Pod", "db-0").await?;
    scene.until_held("10.34.0.10").await?;
    scene.create(&db.asking("request", r#"[["10.34.0.15-10.34.0.19"]]"#)).await?;
    scene.until_claimed(&["10.34.0.15"]).await
}

async fn a_group_stays_in_its_namespace_unless_shared(scene: &Scene) -> Result<()> {
    scene.create(&opted_in(namespace("other"))).await?;
    scene.add_pool(&flat_pool("10.35.0.10", "Never")).await?;
    let member = |path| -> Value { pod_on("east", path).asking("group", "front") };
    scene.create(&member("blue")).await?;
    assert_refused(scene.create(&member("green")).await, "Exhausted", &["1 of 1 used"]);
    scene.force_delete("Pod", "blue").await?;
    scene.until_held("10.35.0.10").await?;

    assert_refused(scene.create(&pod_on("east", "stranger")).await, "Exhausted", &["1 of 1 used"]);
    assert_refused(scene.create(&member("other/green")).await, "Exhausted", &["1 of 1 used"]);
    scene.edit_pool(POD_POOL, "flat", json!({"sharedGroups": true})).await?;
    assert_eq!(scene.born(&member("other/green")).await?, ["10.35.0.10"]);
    Ok(())
}
