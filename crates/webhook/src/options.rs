//! The command line.

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use cadastre_api::parse_duration;
use clap::{CommandFactory, Parser, ValueEnum, error::ErrorKind};

use crate::{server, tls};

/// The API server may store an object up to 34 s after it asked us about it.
const SHORTEST_SAFE_GRACE: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// Assign addresses
    Enforce,
    /// Adopt and report, and assign nothing
    Observe,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

/// Gives Nodes their podCIDRs, Services their ClusterIPs and load-balancer addresses, and pods their floating IPs.
#[derive(Parser)]
#[command(version)]
#[expect(clippy::struct_excessive_bools, reason = "independent flags")]
pub struct Options {
    /// The kubeconfig to use, in place of the pod's ServiceAccount
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The Helm release's namespace
    #[arg(long, default_value = "ipam-system")]
    pub namespace: String,

    /// Where to serve admission, over TLS
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8443")]
    pub listen: SocketAddr,

    /// Where to serve /metrics, /healthz and /readyz, in plain HTTP
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9090")]
    pub metrics_listen: SocketAddr,

    /// How long an address stays claimed for an object that has not been stored
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = parse_duration)]
    pub claim_grace: Duration,

    /// Allow a claim grace under 40s, which can give one address twice. For tests
    #[arg(long)]
    allow_short_grace: bool,

    /// What to do about Nodes
    #[arg(long, value_name = "MODE", default_value = "enforce")]
    pub node_mode: Mode,

    /// What to do about the ClusterIPs of Services
    #[arg(long, value_name = "MODE", default_value = "enforce")]
    pub service_mode: Mode,

    /// Give a Node no block until it has all of these label keys
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    pub wait_for_node_labels: Vec<String>,

    /// Taint a Node that has no block with ipam.cadastre.dev/no-block:NoSchedule, until it has one
    #[arg(long)]
    pub taint_nodes_without_block: bool,

    /// The chart's services.exemptNamespaces, whose Services are let by if the replica cannot serve them
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub exempt_namespaces: Vec<String>,

    /// The most addresses that one user may have claimed, in one namespace, for objects not yet stored
    #[arg(long, value_name = "COUNT", default_value = "256")]
    pub max_pending_per_requester: NonZeroUsize,

    /// How long an address is kept from other workloads after its pod vanished from a NotReady node
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    pub pod_quarantine: Duration,

    /// Serve pods that ask with Galaxy's resource and annotations
    #[arg(long)]
    pub galaxy_compat: bool,

    /// Report not ready when a watch has been broken for this long. The one on IPAllocations is allowed at most 5s, unless it is catching up
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = parse_duration)]
    pub stale_after: Duration,

    /// After SIGTERM, go on accepting calls for this long, while the Service's endpoints catch up
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    pub shutdown_delay: Duration,

    /// The form of the log on standard error. Audit lines, on standard output, are always JSON
    #[arg(long, value_name = "FORMAT", default_value = "json")]
    pub log_format: LogFormat,

    /// Check that the API server reaches a running webhook, and exit
    #[arg(long)]
    pub self_test: bool,

    #[command(flatten)]
    pub tls: tls::Options,

    #[command(flatten)]
    pub server: server::Options,
}

impl Options {
    pub fn for_uses(&self) -> cadastre_uses::Options {
        cadastre_uses::Options {
            assigns_node_blocks: self.node_mode == Mode::Enforce,
            assigns_cluster_ips: self.service_mode == Mode::Enforce,
            wait_for_node_labels: self.wait_for_node_labels.clone(),
            taints_nodes_without_block: self.taint_nodes_without_block,
            exempt_namespaces: [&self.exempt_namespaces[..], &["kube-system".into(), self.namespace.clone()]].concat(),
            galaxy_compat: self.galaxy_compat,
        }
    }

    pub fn from_command_line() -> Self {
        let options = Self::parse();
        if options.claim_grace < SHORTEST_SAFE_GRACE && !options.allow_short_grace {
            let problem = format!(
                "--claim-grace {:?} is unsafe: the API server may store an object 34s after asking about it; \
                 use {SHORTEST_SAFE_GRACE:?} or more, or add --allow-short-grace in a test",
                options.claim_grace
            );
            Self::command().error(ErrorKind::ValueValidation, problem).exit();
        }
        options
    }
}
