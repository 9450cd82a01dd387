//! The release policies, under the real controllers and scheduler.

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use serde_json::{Value, json};

use super::{east_pool, flat_pool, west_pool};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_controllers:
    on_delete_keeps_nothing,
    a_stateful_set_keeps_what_is_inside_its_ordinals,
    never_outlives_the_workload,
    a_held_address_draws_its_pod_to_the_right_subnet,
    pending_pods_turn_away_from_a_pool_that_has_filled_up,
    five_rolling_updates_use_three_addresses,
    green_takes_over_from_blue,
    moving_to_another_pool_frees_the_old_addresses,
}

pub fn workload(kind: &str, name: &str, replicas: u32) -> Value {
    let template = floating_pod("")
        .labelled("app", name)
        .with(json!({"apiVersion": null, "kind": null, "metadata": {"name": null}}));
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", kind, name).spec(spec)
}

/// A patch that has a workload's pods ask with an annotation.
fn pods_asking(key: &str, value: &str) -> Value {
    json!({"spec": {"template": json!({}).asking(key, value)}})
}

/// Waits until a workload has just the pods that its spec asks for, and returns their addresses by pod name.
pub async fn settled(scene: &Scene, kind: &str, name: &str) -> Result<Vec<String>> {
    eventually(&format!("{name} has rolled out"), async || {
        let Value::Object(found) = scene.get(kind, name).await? else { unreachable!() };
        let (status, wanted) = (&found["status"], found["spec"]["replicas"].as_u64().unwrap_or(0));
        ensure!(status["observedGeneration"] == found["metadata"]["generation"], "{status}");
        let counts = ["replicas", "updatedReplicas", "readyReplicas"].map(|count| status[count].as_u64().unwrap_or(0));
        ensure!(counts == [wanted; 3], "{status}");
        let pods = scene.list("Pod", &format!("labelSelector=app%3D{name}")).await?;
        let running = pods
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null());
        ensure!([pods.len(), running.count()] == [usize::try_from(wanted)?; 2], "{} pods", pods.len());
        Ok(pods.iter().flat_map(addresses).collect())
    })
    .await
}

pub async fn change(scene: &Scene, kind: &str, name: &str, patch: Value) -> Result<Vec<String>> {
    scene.patch(kind, name, &patch).await?;
    settled(scene, kind, name).await
}

pub async fn scale(scene: &Scene, kind: &str, name: &str, replicas: u32) -> Result<Vec<String>> {
    change(scene, kind, name, json!({"spec": {"replicas": replicas}})).await
}

pub async fn run(scene: &Scene, workload: &Value) -> Result<Vec<String>> {
    scene.create(workload).await?;
    settled(scene, text(&workload["kind"]), text(&workload["metadata"]["name"])).await
}

pub async fn remove(scene: &Scene, kind: &str, name: &str) -> Result<()> {
    scene.delete(kind, name).await?;
    eventually("its pods are gone", async || {
        ensure!(scene.list("Pod", &format!("labelSelector=app%3D{name}")).await?.is_empty());
        Ok(())
    })
    .await
}

pub fn sorted(mut addresses: Vec<String>) -> Vec<String> {
    addresses.sort();
    addresses
}

async fn on_delete_keeps_nothing(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.40.0.10-10.40.0.19", "OnDelete")).await?;
    let mut first = run(scene, &workload("StatefulSet", "db", 1)).await?;
    first.extend(run(scene, &workload("Deployment", "web", 1)).await?);
    let mut second = change(scene, "StatefulSet", "db", pods_asking("pool", "flat")).await?;
    second.extend(change(scene, "Deployment", "web", pods_asking("pool", "flat")).await?);
    assert!(second.iter().all(|address| !first.contains(address)), "{first:?} {second:?}");
    scene.until_claimed(&second).await
}

async fn a_stateful_set_keeps_what_is_inside_its_ordinals(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.41.0.10-10.41.0.19", "WithWorkload")).await?;
    let first = run(scene, &workload("StatefulSet", "db", 3).spec(json!({"ordinals": {"start": 5}}))).await?;
    assert_eq!(change(scene, "StatefulSet", "db", pods_asking("pool", "flat")).await?, first);

    assert_eq!(scale(scene, "StatefulSet", "db", 2).await?, first[..2]);
    scene.until_claimed(&first[..2]).await?;
    let shifted = change(scene, "StatefulSet", "db", json!({"spec": {"ordinals": {"start": 6}}})).await?;
    assert_eq!(shifted[0], first[1]);
    scene.until_claimed(&shifted).await?;
    remove(scene, "StatefulSet", "db").await?;
    scene.until_nothing_is_claimed().await
}

async fn never_outlives_the_workload(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.42.0.10-10.42.0.19", "Never")).await?;
    for kind in ["StatefulSet", "Deployment"] {
        let name = kind.to_lowercase();
        let first = run(scene, &workload(kind, &name, 2)).await?;
        remove(scene, kind, &name).await?;
        for address in &first {
            scene.until_held(address).await?;
        }
        let again = run(scene, &workload(kind, &name, 2)).await?;
        if kind == "StatefulSet" {
            assert_eq!(again, first);
        }
        assert_eq!(sorted(again), sorted(first));
    }
    Ok(())
}

async fn a_held_address_draws_its_pod_to_the_right_subnet(scene: &Scene) -> Result<()> {
    for pool in [east_pool("10.43.1.10-10.43.1.19"), west_pool("10.43.2.10-10.43.2.19")] {
        scene.add_pool(&pool.spec(json!({"releasePolicy": "WithWorkload"}))).await?;
    }
    let prefer = |node| {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let preferred =
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]});
        json!({"spec": {"template": {"spec": {"affinity": {"nodeAffinity": preferred}}}}})
    };
    let first = run(scene, &workload("StatefulSet", "db", 1)).await?;
    let (home, away) = if first[0].starts_with("10.43.1.") { ("east", "west") } else { ("west", "east") };
    assert_eq!(scene.get("Pod", "db-0").await?["spec"]["nodeName"], home);
    assert_eq!(change(scene, "StatefulSet", "db", prefer(away)).await?, first);
    assert_eq!(scene.get("Pod", "db-0").await?["spec"]["nodeName"], home);
    Ok(())
}

async fn pending_pods_turn_away_from_a_pool_that_has_filled_up(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.44.1.10")).await?;
    scene.add_pool(&west_pool("10.44.2.10-10.44.2.19")).await?;
    // All are created while both pools have room. Left to itself, the scheduler fills the emptier node.
    let container = json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": "8", "memory": "32Gi"}}});
    let names = ["p0", "p1", "p2", "p3", "p4"];
    for name in names {
        let gated = json!({"containers": [container], "schedulingGates": [{"name": "example.org/wait"}]});
        scene.create(&floating_pod(name).spec(gated)).await?;
    }
    let mut given = Vec::new();
    for name in names {
        scene.patch("Pod", name, &json!({"spec": {"schedulingGates": null}})).await?;
        given.extend(scene.served("Pod", name).await?);
    }
    assert_eq!(sorted(given), ["10.44.1.10", "10.44.2.10", "10.44.2.11", "10.44.2.12", "10.44.2.13"]);

    let is_marked = async || {
        let labels = scene.get("Node", "east").await?["metadata"]["labels"].take();
        anyhow::Ok(labels["pod-pool-full.ipam.cadastre.dev/east"] == "true")
    };
    assert!(is_marked().await?);
    scene.edit_pool(POD_POOL, "east", json!({"ranges": ["10.44.1.10-10.44.1.11"]})).await?;
    eventually("the mark is gone", async || {
        ensure!(!is_marked().await?);
        Ok(())
    })
    .await
}

async fn five_rolling_updates_use_three_addresses(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.45.0.30-10.45.0.99", "WithWorkload")).await?;
    let earlier_log = scene.cadastre.log().len();
    run(scene, &workload("Deployment", "web", 2)).await?;
    for round in 0..5 {
        let template = json!({}).annotated("round", &round.to_string());
        change(scene, "Deployment", "web", json!({"spec": {"template": template}})).await?;
    }
    let three = ["10.45.0.30", "10.45.0.31", "10.45.0.32"];
    scene.until_claimed(&three).await?;
    // A fourth address could have come and gone between two looks at the claims.
    assert_eq!(scene.cadastre.log()[earlier_log..].matches(r#""audit":"claim""#).count(), 3);

    let running = scale(scene, "Deployment", "web", 1).await?;
    scene.until_usage(POD_POOL, "flat", "ipv4", 2, 70).await?;
    assert!(scene.claims().await?.contains_key(&running[0]));
    remove(scene, "Deployment", "web").await?;
    scene.until_nothing_is_claimed().await
}

async fn green_takes_over_from_blue(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.46.0.10-10.46.0.19", "WithWorkload")).await?;
    let member = |name| workload("Deployment", name, 2).with(pods_asking("group", "front"));
    let of_blue = sorted(run(scene, &member("blue")).await?);
    scale(scene, "Deployment", "blue", 0).await?;
    assert_eq!(sorted(run(scene, &member("green")).await?), of_blue);
    remove(scene, "Deployment", "blue").await?;
    scene.until_claimed(&of_blue).await?;
    remove(scene, "Deployment", "green").await?;
    scene.until_nothing_is_claimed().await
}

async fn moving_to_another_pool_frees_the_old_addresses(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.47.0.10-10.47.0.19", "Never")).await?;
    scene.add_pool(&pod_pool("new", "10.47.5.0/24", "10.47.5.10-10.47.5.19")).await?;
    let mut moved = Vec::new();
    for kind in ["StatefulSet", "Deployment"] {
        let name = kind.to_lowercase();
        run(scene, &workload(kind, &name, 2).with(pods_asking("pool", "flat"))).await?;
        moved.extend(change(scene, kind, &name, pods_asking("pool", "new")).await?);
    }
    assert!(moved.iter().all(|address| address.starts_with("10.47.5.")), "{moved:?}");
    scene.until_claimed(&moved).await
}
