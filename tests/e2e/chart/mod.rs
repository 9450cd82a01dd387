//! The Helm chart.

mod access;
mod guard;
mod installed;
mod lifecycle;
mod migration;
mod monitoring;
mod on_call;
mod outage;
mod pinning;
mod replaced_crds;
mod rights;
mod values;

use std::path::Path;

use anyhow::{Context, Result};
use cadastre_testkit::tools::{self, Program};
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
    let manifests = template(&tools::fetch(Program::Helm).await?, values).ok().await?;
    Ok(serde_saphyr::from_multiple(&manifests)?)
}

pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Result<&'a Value> {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.with_context(|| format!("the chart has no {kind} {name}"))
}

fn pools() -> Value {
    json!({
        "node": {"nodes": {"ipv4": {"cidrs": ["10.244.0.0/16"], "blockSize": 24}}},
        "service": {"services": {"ranges": ["10.96.7.0/24"]}},
        "pod": {"pods": {"subnet": "10.9.0.0/24", "ranges": ["10.9.0.10-10.9.0.99"], "gateway": "10.9.0.1"}},
    })
}
