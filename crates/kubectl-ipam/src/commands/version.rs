//! `kubectl ipam version`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cadastre_api::keys;
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    connection::Connection,
    hooks::Hooks,
    output::{self, Encoding, Fields},
};

/// The plugin's own version should not wait long for a cluster that is down.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Show the plugin's version, and that of Cadastre in the cluster
///
/// If the cluster's version cannot be found, it says why and still succeeds.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam version
  kubectl ipam version --client -o json")]
pub struct Args {
    /// Do not ask the cluster
    #[arg(long)]
    client: bool,
    /// Output format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let mut versions = json!({"plugin": {"version": env!("CARGO_PKG_VERSION")}, "cluster": null});
        if !self.client {
            let found = tokio::time::timeout(TIMEOUT, installed(connection)).await;
            match found.ok().with_context(|| format!("no answer within {TIMEOUT:?}")).flatten() {
                Ok(cluster) => versions["cluster"] = cluster,
                Err(error) => output::warn(format!("the cluster's version is unknown: {error:#}")),
            }
        }
        if let Some(encoding) = self.output {
            output::print_object(encoding, &versions)?;
        } else {
            let mut fields = Fields::default();
            fields.add_each("Plugin", versions["plugin"]["version"].as_str());
            for (name, field) in [("Cluster", "version"), ("Chart", "chart"), ("Image", "image")] {
                fields.add_each(name, versions["cluster"][field].as_str());
            }
            output::print(fields.into_lines())?;
        }
        Ok(Outcome::Done)
    }
}

/// The chart labels its objects with the version. Its values may name another image, so that is shown too.
async fn installed(connection: &Connection) -> Result<Value> {
    let api = connection.open().await?;
    let hooks = Hooks::read(&api).await?;
    let configuration = if hooks.mutating.is_null() { &hooks.validating } else { &hooks.mutating };
    ensure!(!configuration.is_null(), "Cadastre is not installed there, or its webhook configurations are deleted");
    let labels = &configuration["metadata"]["labels"];
    let version = labels["app.kubernetes.io/version"].as_str();
    let version = version.context("its webhook configuration lacks the label app.kubernetes.io/version")?;
    let image = async {
        let deployments = format!("/apis/apps/v1/namespaces/{}/deployments", hooks.namespace()?);
        let deployment = api.get(&deployments, keys::OWN_NAME).await.ok()??;
        let mut containers = deployment["spec"]["template"]["spec"]["containers"].as_array()?.iter();
        Some(containers.find(|container| container["name"] == "webhook")?["image"].clone())
    };
    Ok(json!({"version": version, "chart": labels["helm.sh/chart"], "image": image.await}))
}
