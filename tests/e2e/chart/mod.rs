//! The Helm chart.

mod access;
mod lifecycle;
mod monitoring;
mod outage;
mod values;

use std::path::Path;

use anyhow::{Context, Result};
use cadastre_testkit::tools::Program;
use cadastre_testkit::{NAMESPACE, Run, workspace};
use serde_json::{Value, json};

/// `helm template` with no cluster.
fn template(helm: &Path, values: &Value) -> Run {
    Run::new(helm)
        .args(["template", "cadastre", "-n", NAMESPACE, "--kube-version=1.33.0", "--values=-"])
        .arg(workspace::chart())
        .stdin(values.to_string())
}

pub async fn render(values: &Value) -> Result<Vec<Value>> {
    let manifests = template(&Program::Helm.fetch().await?, values).ok().await?;
    Ok(serde_saphyr::from_multiple(&manifests)?)
}

pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Result<&'a Value> {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.with_context(|| format!("the chart has no {kind} {name}"))
}

pub fn service(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"ports": [{"port": 80}]},
    })
}

pub fn node(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
}

fn namespace(name: &str, labels: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

fn pod(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"containers": [{"name": "main", "image": "none"}]},
    })
}

fn binding(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"namespace": namespace, "name": name},
        "target": {"kind": "Node", "name": "a"},
    })
}

fn with(mut object: Value, path: &[&str], value: impl Into<Value>) -> Value {
    *path.iter().fold(&mut object, |place, key| &mut place[key]) = value.into();
    object
}

fn floating(pod: Value) -> Value {
    with(pod, &["metadata", "labels", "ipam.cadastre.dev/floating-ip"], "true")
}

fn opted_in() -> Value {
    json!({"ipam.cadastre.dev/pod-ips": "enabled"})
}

fn pools() -> Value {
    json!({
        "node": {"nodes": {"ipv4": {"cidrs": ["10.244.0.0/16"], "blockSize": 24}}},
        "service": {"services": {"ranges": ["10.96.7.0/24"]}},
        "pod": {"pods": {"subnet": "10.9.0.0/24", "ranges": ["10.9.0.10-10.9.0.99"], "gateway": "10.9.0.1"}},
    })
}
