//! The flags that the chart gives the replicas, for the settings that are stored nowhere else.

use anyhow::{Context, Result};
use cadastre_api::keys;
use kube::api::ListParams;
use serde_json::Value;

use crate::api::Api;

pub struct ReplicaFlags {
    args: Value,
}

impl ReplicaFlags {
    /// Without the release's namespace, it needs the right to list Deployments.
    pub async fn read(api: &Api, namespace: Option<&str>) -> Result<Self> {
        let deployments = if let Some(namespace) = namespace {
            Vec::from_iter(api.get(&format!("/apis/apps/v1/namespaces/{namespace}/deployments"), keys::OWN_NAME).await?)
        } else {
            let named = ListParams::default().fields(&format!("metadata.name={}", keys::OWN_NAME));
            api.list("/apis/apps/v1/deployments", named).await?
        };
        // Any tenant can make a Deployment of this name, so of several none can be trusted.
        let [deployment] = &deployments[..] else {
            anyhow::bail!("there are {} Deployments named {}", deployments.len(), keys::OWN_NAME);
        };
        let mut containers = deployment["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
        let webhook = containers.find(|container| container["name"] == "webhook");
        Ok(Self { args: webhook.context("its Deployment has no container named webhook")?["args"].clone() })
    }

    fn values(&self, flag: &'static str) -> impl Iterator<Item = &str> {
        let words = self.args.as_array().into_iter().flatten().filter_map(Value::as_str);
        words.filter_map(move |word| word.strip_prefix(flag)?.strip_prefix('='))
    }

    pub fn observes_nodes(&self) -> bool {
        self.values("--node-mode").last() == Some("observe")
    }

    pub fn wait_for_node_labels(&self) -> Vec<String> {
        self.values("--wait-for-node-labels").flat_map(|keys| keys.split(',')).map(Into::into).collect()
    }
}
