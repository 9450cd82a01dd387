//! What the tests of floating IPs on real nodes share, whichever delivery they use.

use anyhow::{Result, ensure};
use cadastre_testkit::real_nodes::{CNI_BIN_DIR, RealCluster};
use cadastre_testkit::{User, eventually};
use serde_json::{Value, json};

use super::{bootstrap_values, helm, wait_ready, web_container, web_pod};
use crate::fixtures::{Manifest, opted_in, text};

/// Starts the nodes, installs the chart with `cadastre-cni` and these `pools`, and opts the namespace `default` in.
pub async fn install(cluster: &mut RealCluster, pools: Value) -> Result<()> {
    for node in &mut cluster.nodes {
        node.start_kubelet().await?;
        node.start_kube_proxy().await?;
    }
    let values = json!({"cni": {"enabled": true, "binDir": CNI_BIN_DIR}, "pools": pools});
    helm(cluster, "install", &bootstrap_values().with(values)).await?;
    for node in ["n1", "n2"] {
        wait_ready(cluster, "Node", node).await?;
    }
    cluster.patch("Namespace", "default", &opted_in(json!({}))).await?;
    // Until the API server has seen the label, it would let a pod by without calling us.
    let trial = floating(web_pod("default", "trial", "n1"));
    let malformed = trial.clone().asking("request", "nonsense");
    eventually("the API server calls the webhook for pods", async || {
        ensure!(cluster.dry_run(&malformed).await.is_err(), "a malformed request is let by");
        Ok(cluster.dry_run(&trial).await.map(drop)?)
    })
    .await
}

/// Makes a pod or a pod template ask for a floating IP.
pub fn floating(pod: Value) -> Value {
    pod.labelled("ipam.cadastre.dev/floating-ip", "true").spec(json!({"terminationGracePeriodSeconds": 1}))
}

/// The StatefulSet `db`, whose pods have floating IPs and answer with the name of their node.
pub fn stateful_set(replicas: u32) -> Value {
    let template = floating(json!({"spec": {"containers": [web_container()]}})).labelled("app", "db");
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "db"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": "db"}}, "template": template},
    })
}

pub fn node_of(pod: &Value) -> &str {
    text(&pod["spec"]["nodeName"])
}

/// Deletes a StatefulSet's pod while its node is cordoned, and returns its successor once that is Ready.
pub async fn move_to_the_other_node(admin: &User, pod: &Value) -> Result<Value> {
    let name = text(&pod["metadata"]["name"]);
    admin.kubectl(["cordon", node_of(pod)]).ok().await?;
    admin.delete("Pod", name).await?;
    let moved = wait_ready(admin, "Pod", name).await?;
    ensure!(node_of(&moved) != node_of(pod), "{moved}");
    admin.kubectl(["uncordon", node_of(pod)]).ok().await?;
    Ok(moved)
}

/// The messages of the events in which the CNI has failed a pod of this name.
pub async fn failed_starts(admin: &User, pod: &str) -> Result<String> {
    let query = format!("fieldSelector=reason%3DFailedCreatePodSandBox,involvedObject.name%3D{pod}");
    Ok(admin.list("Event", &query).await?.iter().flat_map(|event| [text(&event["message"]), "\n"]).collect())
}

pub async fn until_start_fails(admin: &User, pod: &str, words: &str) -> Result<()> {
    eventually(&format!("an event of {pod} says {words:?}"), async || {
        let failures = failed_starts(admin, pod).await?;
        ensure!(failures.contains(words), "they say: {failures}");
        Ok(())
    })
    .await?;
    let status = admin.get("Pod", pod).await?["status"].take();
    ensure!(status["phase"] == "Pending", "{status}");
    Ok(())
}
