//! The real image and chart on real kubelets. These need root and the image, so they are ignored
//! unless `cargo xtask test real-nodes` runs them.

mod bootstrap;
mod callers;
pub mod floating;
mod floating_ip;
mod load;
mod load_balancer;
mod probe;
mod tutorial;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::real_nodes::{API_SERVER, BUSYBOX, POD_NETWORK, RealCluster};
use cadastre_testkit::{NAMESPACE, User, eventually, workspace};
use serde_json::{Value, json};

/// What a cluster with no pod network and no kube-proxy needs.
fn bootstrap_values() -> Value {
    json!({
        "hostNetwork": true,
        "apiServer": {"host": API_SERVER},
        "pools": {"node": {"nodes": {"ipv4": {"cidrs": [POD_NETWORK], "blockSize": 24}}}},
    })
}

/// Installs or upgrades the chart, and waits for its pods.
async fn helm(admin: &User, verb: &str, values: &Value) -> Result<()> {
    let flags = ["-n", NAMESPACE, "--create-namespace", "--values=-", "--wait", "--timeout=3m"];
    let release = admin.helm([verb, "cadastre"]).arg(workspace::chart());
    release.args(flags).stdin(values.to_string()).ok().await.map(drop)
}

/// A container that answers HTTP on port 8080 with the name of its node.
fn web_container() -> Value {
    json!({
        "name": "web",
        "image": BUSYBOX,
        "args": ["sh", "-c", "echo -n $NODE >/index.html && exec /busybox httpd -f -p 8080 -h /"],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
    })
}

pub fn web_pod(namespace: &str, name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": {"app": name}},
        "spec": {"nodeSelector": {"kubernetes.io/hostname": node}, "containers": [web_container()]},
    })
}

async fn replicas(admin: &User) -> Result<Vec<Value>> {
    let mut pods = admin.list("Pod", "labelSelector=pod-template-hash,app.kubernetes.io/component%3Dwebhook").await?;
    pods.retain(|pod| pod["metadata"]["namespace"] == NAMESPACE);
    Ok(pods)
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    object["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub async fn wait_ready(admin: &User, kind: &str, name: &str) -> Result<Value> {
    eventually(&format!("{kind} {name} is Ready"), async || {
        let object = admin.get(kind, name).await?;
        ensure!(is_ready(&object), "{}", object["status"]);
        Ok(object)
    })
    .await
}

fn parse<T: std::str::FromStr>(value: &Value) -> Result<T> {
    value.as_str().and_then(|text| text.parse().ok()).with_context(|| format!("{value} is not an address"))
}

/// Waits until `url` gives `answer` to a busybox that `run` starts.
pub async fn wait_for_answer(run: impl Fn() -> cadastre_testkit::Run, url: &str, answer: &str) -> Result<()> {
    eventually(&format!("{url} answers {answer}"), async || {
        let body = run().args(["timeout", "3", "busybox", "wget", "-qO-", url]).ok().await?;
        ensure!(body == answer, "it answered {body}");
        Ok(())
    })
    .await
}

/// Prints the cluster's state if the test has failed.
pub async fn explain(cluster: &RealCluster, result: Result<()>) -> Result<()> {
    if let Err(error) = &result {
        // A log of CI may be cut short, so the cause goes first.
        eprintln!("{error:?}");
        let logs = format!("logs -n {NAMESPACE} -l app.kubernetes.io/name=cadastre --prefix --tail=40");
        for line in ["get nodes,pods -A -o wide", "events -A --types=Warning", &logs] {
            if let Ok(output) = cluster.kubectl(line.split(' ')).output().await {
                eprintln!("$ kubectl {line}\n{}{}", output.stdout, output.stderr);
            }
        }
    }
    result
}
