//! The command line.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{ArgAction, Parser, ValueEnum};

use crate::mark::ClusterName;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

/// Draws ranges for Cadastre's pools from NetBox, and publishes the cluster's addresses there.
#[derive(Parser)]
#[command(version)]
pub struct Options {
    /// The kubeconfig to use, in place of the pod's ServiceAccount
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Where NetBox is, as you open it in a browser
    #[arg(long, value_name = "URL")]
    pub url: String,

    /// The file that holds the API token. It is read for each request, so the token can be replaced
    #[arg(long, value_name = "FILE")]
    pub token_file: PathBuf,

    /// Marks this cluster's records. No two clusters may share a name, and a rebuilt cluster must keep its own
    #[arg(long, value_name = "NAME")]
    pub cluster_name: ClusterName,

    /// The certificate authorities to trust, in PEM, in place of the public ones
    #[arg(long, value_name = "FILE", alias = "ca-bundle")]
    pub ca_file: Option<PathBuf>,

    /// Whether to publish ranges, node blocks and addresses
    #[arg(long, value_name = "BOOL", default_value = "true", default_missing_value = "true", num_args = 0..=1, action = ArgAction::Set)]
    pub publish: bool,

    /// The VRF that the cluster's addresses are in, in place of the global table
    #[arg(long, value_name = "NAME")]
    pub vrf: Option<String>,

    /// How often to look at NetBox while the cluster needs nothing
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    pub interval: Duration,

    /// How long to wait for an answer. A bulk request gets three times as long
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = duration)]
    pub timeout: Duration,

    /// How long the ranges of a deleted pool must have been empty before they are returned
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = duration)]
    pub return_after: Duration,

    /// Where to serve /metrics and /healthz, in plain HTTP [default: nowhere]
    #[arg(long, value_name = "ADDRESS")]
    pub metrics_listen: Option<SocketAddr>,

    #[arg(long, value_enum, default_value = "text")]
    pub log_format: LogFormat,
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = cadastre_api::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(100)..=Duration::from_hours(24 * 365);
    allowed.contains(&duration).then_some(duration).ok_or("it must be from 100ms to a year".into())
}
