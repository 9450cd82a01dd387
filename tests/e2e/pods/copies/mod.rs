//! What Cadastre writes on a pod harms neither that pod nor a copy of it.

mod applying;
mod explaining;
mod restoring;

use anyhow::{Result, ensure};
use cadastre_testkit::{Run, eventually};
use serde_json::{Value, json};

use crate::fixtures::*;

const MULTUS: &str = "k8s.v1.cni.cncf.io/networks";
const MULTUS_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";
const GALAXY: &str = "k8s.v1.cni.galaxy.io/args";
const DELIVERIES: [&str; 5] = ["Native", "Calico", "KubeOVN", "Multus", "Galaxy"];

/// It has something of its author's in each place where Cadastre adds to that.
fn choosy_pod(path: &str) -> Value {
    let other_than = |key: &str| json!({"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]});
    let affinity = json!({"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [other_than("spot"), other_than("old")]},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": other_than("slow")}],
    }});
    floating_pod(path)
        .annotated(MULTUS, "mine@eth7")
        .annotated(GALAXY, r#"{ "mine": 1 }"#)
        .spec(json!({"affinity": affinity}))
}

fn kubectl(scene: &Scene, line: &str, manifest: &Value) -> Run {
    scene.kubectl(line.split(' ').chain(["-f", "-"])).stdin(manifest.to_string())
}

async fn until_running(scene: &Scene, path: &str) -> Result<Value> {
    eventually(&format!("{path} runs"), async || {
        let pod = scene.get("Pod", path).await?;
        ensure!(pod["status"]["phase"] == "Running", "{}", pod["status"]);
        Ok(pod)
    })
    .await
}

/// All that Cadastre may write.
fn contents(pod: &Value) -> Value {
    let mut annotations = pod["metadata"]["annotations"].clone();
    annotations = annotations.with(json!({"kubectl.kubernetes.io/last-applied-configuration": null}));
    json!({"annotations": annotations, "labels": pod["metadata"]["labels"], "spec": pod["spec"]})
}

async fn deliver_by(scene: &Scene, pools: &[&str], delivery: &str) -> Result<()> {
    // Galaxy runs a pod only on the networks that it names.
    let network = if delivery == "Galaxy" { "mine" } else { "floating" };
    for pool in pools {
        scene.edit_pool(POD_POOL, pool, json!({"delivery": delivery, "network": network})).await?;
    }
    Ok(())
}
