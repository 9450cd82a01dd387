//! How a program that runs in the cluster finds its API server.

use std::path::Path;

use anyhow::{Context, Result};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};

/// From this kubeconfig, or else from the environment or the pod's ServiceAccount.
pub async fn client_config(kubeconfig: Option<&Path>) -> Result<Config> {
    let mut config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
        }
        None => Config::infer().await.context("no cluster is configured; pass --kubeconfig")?,
    };
    // The client's own retries would outlast an admission's deadline, and hide lost replies.
    config.default_retry = false;
    Ok(config)
}
