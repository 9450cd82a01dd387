//! Restored pods, and the copies that `kubectl debug` makes.

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use serde_json::{Value, json};

use super::{DELIVERIES, GALAXY, MULTUS, MULTUS_STATUS, choosy_pod, contents, deliver_by, kubectl, until_running};
use crate::fixtures::*;
use crate::harness::scenarios;
use crate::pods::{allocation::affinity, bind, east_pool, pod_on, west_pool};

scenarios! {
    on crate::pods::with_controllers:
    a_restored_pod_runs_in_any_namespace_and_can_be_applied_again,
    a_debug_copy_runs_on_an_address_of_its_own,
}

scenarios! {
    on crate::pods::without_controllers:
    the_authors_own_choice_of_nodes_survives,
    what_the_cnis_reported_is_dropped,
    during_an_outage_no_copy_gets_its_originals_address,
}

/// As a backup tool restores it.
fn restored(original: &Value, path: &str) -> Value {
    let Value::Object(metadata) = &original["metadata"] else { panic!("{original}") };
    let kept = json!({"labels": metadata["labels"], "annotations": metadata["annotations"]});
    object("v1", "Pod", path).with(json!({"metadata": kept, "spec": original["spec"]}))
}

/// As version 0.1.0 would have left it.
fn of_the_first_version(pod: &Value) -> Value {
    let unmarked: Value = serde_json::from_str(&pod.to_string().replace(r#","added-by-cadastre""#, "")).unwrap();
    unmarked.with(json!({"metadata": {"annotations": {"ipam.cadastre.dev/as-written": null}}}))
}

#[track_caller]
fn assert_has_nothing_of(copy: &Value, original: &Value) {
    let annotations = contents(copy)["annotations"].to_string();
    for trace in [&addresses(original)[0], annotation(original, "ipam.cadastre.dev/claim")] {
        assert!(!annotations.contains(trace), "{trace} is in {annotations}");
    }
}

async fn a_restored_pod_runs_in_any_namespace_and_can_be_applied_again(scene: &Scene) -> Result<()> {
    scene.create(&opted_in(namespace("spare"))).await?;
    scene.add_pool(&east_pool("10.65.1.100-10.65.1.199").spec(only_namespace("default"))).await?;
    scene.add_pool(&west_pool("10.65.2.100-10.65.2.199").spec(only_namespace("spare"))).await?;
    eventually("the namespace is served", async || {
        ensure!(affinity(&scene.dry_run(&floating_pod("spare/probe")).await?) == ["west"]);
        Ok(())
    })
    .await?;
    for delivery in DELIVERIES {
        deliver_by(scene, &["east"], delivery).await?;
        let (name, own) = (delivery.to_lowercase(), choosy_pod(""));
        scene.create(&choosy_pod(&name)).await?;
        let original = until_running(scene, &name).await?;
        for (version, source) in [("now", original.clone()), ("first", of_the_first_version(&original))] {
            for (place, node) in [("placed", json!("east")), ("free", Value::Null)] {
                for (namespace, pool) in [("default", "10.65.1."), ("spare", "10.65.2."), ("kube-public", "")] {
                    let path = format!("{namespace}/{name}-{version}-{place}");
                    let manifest = restored(&source, &path).spec(json!({"nodeName": node}));
                    let apply = if version == "now" { "apply" } else { "apply --server-side" };
                    kubectl(scene, apply, &manifest).ok().await?;
                    let copy = until_running(scene, &path).await?;
                    assert_has_nothing_of(&copy, &original);
                    let given = addresses(&copy).concat();
                    assert!(given.starts_with(pool) && given.is_empty() == pool.is_empty(), "{path} has {given}");
                    if pool.is_empty() {
                        assert_eq!(copy["spec"]["affinity"], own["spec"]["affinity"], "{path}");
                        assert_says(annotation(&copy, MULTUS), &["mine", "eth7"]);
                        assert!(!annotation(&copy, MULTUS).contains("floating"), "{copy}");
                    }
                    if pool.is_empty() && version == "now" {
                        assert_eq!(contents(&copy)["annotations"], own["metadata"]["annotations"], "{path}");
                    }
                    kubectl(scene, apply, &manifest).ok().await?;
                    assert_eq!(contents(&scene.get("Pod", &path).await?), contents(&copy), "{path}");
                }
            }
        }
    }
    Ok(())
}

async fn a_debug_copy_runs_on_an_address_of_its_own(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.66.1.100-10.66.1.199")).await?;
    scene.add_pool(&west_pool("10.66.2.100-10.66.2.199")).await?;
    let ways = [
        "--profile=legacy",
        "--profile=general",
        "--profile=general --keep-annotations --same-node",
        "--profile=general --keep-labels",
        "--profile=general --keep-labels --keep-annotations",
        "--profile=general --keep-labels --keep-annotations --same-node",
    ];
    for delivery in DELIVERIES {
        deliver_by(scene, &["east", "west"], delivery).await?;
        let name = delivery.to_lowercase();
        scene.create(&choosy_pod(&name)).await?;
        let original = until_running(scene, &name).await?;
        for (number, flags) in ways.into_iter().enumerate() {
            let line = format!("debug {name} --copy-to={name}-{number} --image=tools {flags}");
            scene.kubectl(line.split(' ')).ok().await?;
            let copy = until_running(scene, &format!("{name}-{number}")).await?;
            assert_has_nothing_of(&copy, &original);
            assert_eq!(addresses(&copy).len(), usize::from(flags.contains("labels")), "{line}");
            assert!(!flags.contains("same-node") || copy["spec"]["nodeName"] == original["spec"]["nodeName"]);
            assert!(affinity(&copy).iter().all(|term| term.matches('+').count() <= 1), "{line}: {copy}");
            if !flags.contains("labels") {
                assert_eq!(copy["spec"]["affinity"], choosy_pod("")["spec"]["affinity"], "{line}");
            }
        }
    }
    Ok(())
}

async fn the_authors_own_choice_of_nodes_survives(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.67.1.10-10.67.1.99")).await?;
    scene.add_pool(&west_pool("10.67.2.10-10.67.2.99")).await?;
    let on_west = json!({"key": "pod-pool.ipam.cadastre.dev/west", "operator": "In", "values": ["true"]});
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": [on_west]}]});
    let own = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
    let western = |name| floating_pod(name).spec(json!({"affinity": own}));
    scene.create(&western("steered")).await?;
    let placed = scene.create(&western("placed").spec(json!({"nodeName": "west"}))).await?;
    for original in [bind(scene, "steered", "west").await?, placed] {
        assert_eq!(scene.dry_run(&restored(&original, "kube-public/copy")).await?["spec"]["affinity"], own);
    }

    let original = scene.create(&pod_on("east", "local")).await?;
    let elsewhere = restored(&original, "copy").asking("pool", "west");
    assert_refused(scene.create(&elsewhere).await, "Unreachable", &["node east"]);

    let waiting = of_the_first_version(&scene.create(&floating_pod("waiting").asking("pool", "east")).await?);
    let dumped = waiting.with(json!({"metadata": {"name": "copy", "resourceVersion": null, "uid": null}}));
    let dumped = dumped.asking("pool", "west").with(json!({"metadata": {"creationTimestamp": null}}));
    for _ in 0..2 {
        kubectl(scene, "apply", &dumped).ok().await?;
        assert_eq!(affinity(&scene.get("Pod", "copy").await?), ["west"]);
    }
    Ok(())
}

async fn what_the_cnis_reported_is_dropped(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.68.1.10-10.68.1.99")).await?;
    deliver_by(scene, &["east"], "KubeOVN").await?;
    scene.create(&pod_on("east", "p")).await?;
    let reported = json!({
        MULTUS_STATUS: r#"[{"name": "ovn", "ips": ["10.68.1.10"]}]"#,
        GALAXY: r#"{"common": {"ipinfos": [{"ip": "10.68.1.77/24"}]}}"#,
        "cni.projectcalico.org/podIP": "10.68.1.10/32",
        "ovn.kubernetes.io/allocated": "true",
        "ovn.kubernetes.io/ip_address": "10.68.1.10,fd00:68::5",
        "ovn.kubernetes.io/mac_address": "02:00:00:00:00:01",
        "example.com/note": "mine",
    });
    let original = scene.patch("Pod", "p", &json!({"metadata": {"annotations": reported}})).await?;
    assert_eq!(annotation(&original, "ovn.kubernetes.io/ip_address"), "10.68.1.10,fd00:68::5");
    for source in [of_the_first_version(&original), original] {
        let copy = scene.create_with(&restored(&source, "kube-public/copy"), "dryRun=All").await?;
        assert_eq!(copy.object["metadata"]["annotations"], json!({"example.com/note": "mine"}));
        assert_says(&copy.warnings.concat(), &["for another pod", MULTUS_STATUS]);
    }
    Ok(())
}

async fn during_an_outage_no_copy_gets_its_originals_address(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.69.1.10-10.69.1.99")).await?;
    deliver_by(scene, &["east"], "Calico").await?;
    scene.create(&floating_pod("p")).await?;
    let original = bind(scene, "p", "east").await?;
    scene.cadastre.kill();
    let without = |key: &str, field: &str| restored(&original, "copy").with(json!({"metadata": {field: {key: null}}}));
    let unlabelled = without("ipam.cadastre.dev/floating-ip", "labels");
    let trimmed = unlabelled.clone().with(json!({"metadata": {"annotations": {"ipam.cadastre.dev/addresses": null}}}));
    for copy in [restored(&original, "kube-public/copy"), restored(&original, "kube-system/copy"), unlabelled, trimmed]
    {
        assert_says(&scene.create(&copy).await.unwrap_err().message, &["try again when Cadastre is up"]);
    }
    assert_says(&scene.create(&restored(&original, "copy")).await.unwrap_err().message, &["failed calling webhook"]);
    scene.kubectl(["debug", "p", "--copy-to=bare", "--image=tools", "--profile=general"]).ok().await?;
    assert_has_nothing_of(&scene.get("Pod", "bare").await?, &original);
    Ok(())
}
