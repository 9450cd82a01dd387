//! A manifest that is applied again.

use anyhow::Result;
use serde_json::{Value, json};

use super::{DELIVERIES, GALAXY, MULTUS, choosy_pod, contents, deliver_by, kubectl, until_running};
use crate::fixtures::*;
use crate::harness::scenarios;
use crate::pods::{allocation::affinity, bind, east_pool, flat_pool, west_pool};

scenarios! {
    on crate::pods::with_controllers:
    applying_again_changes_nothing_with_any_delivery,
}

scenarios! {
    on crate::pods::without_controllers:
    replacing_loses_nothing_with_any_delivery,
    an_edit_of_the_authors_part_is_kept_beside_ours,
    a_galaxy_pod_can_be_applied_again,
    an_outage_blocks_only_the_updates_that_would_lose_something,
}

async fn applying_again_changes_nothing_with_any_delivery(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.60.1.10-10.60.1.99")).await?;
    scene.add_pool(&west_pool("10.60.2.10-10.60.2.99")).await?;
    for delivery in DELIVERIES {
        deliver_by(scene, &["east", "west"], delivery).await?;
        for (side, apply) in [("client", "apply"), ("server", "apply --server-side")] {
            let name = format!("{}-{side}", delivery.to_lowercase());
            let manifest = choosy_pod(&name);
            kubectl(scene, apply, &manifest).ok().await?;
            let first = until_running(scene, &name).await?;
            assert!(affinity(&first)[0].starts_with("spot+") && addresses(&first).len() == 1, "{first}");
            kubectl(scene, apply, &manifest).ok().await?;
            assert_eq!(contents(&scene.get("Pod", &name).await?), contents(&first), "{name}");
            kubectl(scene, &apply.replace("apply", "diff"), &manifest).ok().await?;
        }
    }
    Ok(())
}

async fn replacing_loses_nothing_with_any_delivery(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.61.1.10-10.61.1.99")).await?;
    for delivery in DELIVERIES {
        deliver_by(scene, &["east"], delivery).await?;
        let name = delivery.to_lowercase();
        let pending = scene.create(&choosy_pod(&name)).await?;
        kubectl(scene, "replace", &choosy_pod(&name)).ok().await?;
        assert_eq!(contents(&scene.get("Pod", &name).await?), contents(&pending), "{name}");

        let bound = bind(scene, &name, "east").await?;
        kubectl(scene, "replace", &choosy_pod(&name).spec(json!({"nodeName": "east"}))).ok().await?;
        assert_eq!(contents(&scene.get("Pod", &name).await?), contents(&bound), "{name}");
    }
    Ok(())
}

fn requiring(pod: Value, keys: &[&str]) -> Value {
    let expressions: Vec<_> = keys.iter().map(|key| json!({"key": key, "operator": "DoesNotExist"})).collect();
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": expressions}]});
    pod.spec(json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}))
}

async fn an_edit_of_the_authors_part_is_kept_beside_ours(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.62.1.10-10.62.1.99")).await?;
    scene.add_pool(&west_pool("10.62.2.10-10.62.2.99")).await?;
    deliver_by(scene, &["east", "west"], "Multus").await?;
    kubectl(scene, "apply", &choosy_pod("p")).ok().await?;
    bind(scene, "p", "east").await?;
    kubectl(scene, "apply", &choosy_pod("p").annotated(MULTUS, "mine@eth7,more")).ok().await?;
    let edited = scene.get("Pod", "p").await?;
    assert_says(annotation(&edited, MULTUS), &["eth7", "more", "10.62.1.10/24"]);
    let copy = edited.with(json!({"metadata": {"name": "copy", "labels": null, "resourceVersion": null}}));
    assert_eq!(annotation(&scene.dry_run(&copy).await?, MULTUS), "mine@eth7,more");
    let moved = kubectl(scene, "apply", &requiring(choosy_pod("p"), &["other"])).output().await?;
    assert_says(&moved.stderr, &["pod updates may not change fields"]);

    let gated = floating_pod("gated").spec(json!({"schedulingGates": [{"name": "example.org/wait"}]}));
    kubectl(scene, "apply", &requiring(gated.clone(), &["spot"])).ok().await?;
    kubectl(scene, "apply", &requiring(gated, &["spot", "old"])).ok().await?;
    assert_eq!(affinity(&scene.get("Pod", "gated").await?), ["spot+east+old", "spot+west+old"]);
    Ok(())
}

async fn a_galaxy_pod_can_be_applied_again(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.63.0.10-10.63.0.99", "OnDelete").spec(json!({"delivery": "Galaxy"}))).await?;
    let resources = json!({"limits": {"tke.cloud.tencent.com/eni-ip": "1"}});
    for (name, apply) in [("client", "apply"), ("server", "apply --server-side"), ("whole", "replace")] {
        let manifest = plain_pod(name)
            .spec(
                json!({"nodeName": "east", "containers": [{"name": "main", "image": "none", "resources": resources}]}),
            )
            .annotated("k8s.v1.cni.galaxy.io/release-policy", "immutable")
            .annotated(GALAXY, r#"{"request_ip_range": [["10.63.0.50~10.63.0.59"]]}"#);
        kubectl(scene, &apply.replace("replace", "create"), &manifest).ok().await?;
        let first = scene.get("Pod", name).await?;
        assert_says(annotation(&first, GALAXY), &["ipinfos"]);
        kubectl(scene, apply, &manifest).ok().await?;
        assert_eq!(contents(&scene.get("Pod", name).await?), contents(&first), "{name}");
    }
    Ok(())
}

async fn an_outage_blocks_only_the_updates_that_would_lose_something(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.64.1.10-10.64.1.99")).await?;
    deliver_by(scene, &["east"], "Multus").await?;
    let manifests = [floating_pod("simple"), floating_pod("attached").annotated(MULTUS, "mine"), plain_pod("plain")];
    for manifest in &manifests {
        kubectl(scene, "apply", manifest).ok().await?;
        bind(scene, text(&manifest["metadata"]["name"]), "east").await?;
    }
    let calls = async |scene: &Scene| {
        let (name, hook) = ("apiserver_admission_webhook_request_total", [("name", "pod-updates.ipam.cadastre.dev")]);
        anyhow::Ok(scene.api_server_metrics().await?.get(name, &hook))
    };
    scene.cadastre.kill();
    let before = calls(scene).await?;
    let ordinary = json!({}).labelled("tier", "db").annotated("note", "a").spec(json!({"activeDeadlineSeconds": 9999}));
    for name in ["simple", "attached", "plain"] {
        scene.patch("Pod", name, &ordinary).await?;
    }
    kubectl(scene, "apply", &manifests[0]).ok().await?;
    assert_eq!(calls(scene).await?, before);

    let refused = kubectl(scene, "apply", &manifests[1]).output().await?;
    assert_says(&refused.stderr, &["would take the pod's floating IP out", "try again"]);
    assert!(calls(scene).await? > before);
    scene.cadastre.restart().await?;
    kubectl(scene, "apply", &manifests[1]).ok().await?;
    assert_says(annotation(&scene.get("Pod", "attached").await?, MULTUS), &["mine", "10.64.1.11/24"]);
    Ok(())
}
