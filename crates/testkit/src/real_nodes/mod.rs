//! A cluster of real kubelets, in private namespaces. Needs root, but no Docker.
//!
//! The nodes `n1` and `n2` are 10.200.0.1 and 10.200.0.2, and `fd00:200::1` and `fd00:200::2`, on a switch that leads
//! nowhere else. The control plane runs on `n1`, with both Service families and the built-in node allocator off.

mod node;
mod switch;

use std::net::TcpListener;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use oci_spec::image::ConfigBuilder;
use serde_json::{Value, json};

use crate::cluster::{GO_ENVIRONMENT, api_server_flags, component_flags, controller_manager_flags, etcd_flags};
use crate::host::{Host, can_make_namespaces};
use crate::sandbox::{Daemon, Sandbox};
use crate::tools::{self, Program, on_path};
use crate::user::Endpoint;
use crate::{Image, Run, User, eventually};
pub use node::RealNode;
pub use switch::{Machine, Switch};

/// Names the archive from `cargo xtask image` that the nodes are given.
pub const IMAGE_VARIABLE: &str = "CADASTRE_IMAGE";
/// What the machine needs.
pub const DEBIAN_PACKAGES: &[&str] = &[
    "busybox-static",
    "conntrack",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "iptables",
    "nftables",
    "runc",
    "util-linux",
];
/// The API server's address, on port 6443.
pub const API_SERVER: &str = "10.200.0.1";
/// The range that kube-proxy takes for the pod network.
pub const POD_NETWORK: &str = "10.244.0.0/16";
/// The same for IPv6.
pub const POD_NETWORK_V6: &str = "fd00:244::/56";
/// Where each node's containerd looks for CNI plugins.
pub const CNI_BIN_DIR: &str = "/var/lib/cni-bin";
/// An image on every node, which holds `/busybox`.
pub const BUSYBOX: &str = "localhost/busybox:1";

const API_PORT: u16 = 6443;
const DEBIAN_CNI_DIR: &str = "/usr/lib/cni";

/// Why this machine cannot run real nodes, if it cannot.
pub fn obstacle() -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        return Some("real nodes need root".to_owned());
    }
    let programs =
        ["busybox", "conntrack", "containerd", "ctr", "ip", "iptables", "nft", "nsenter", "runc", "setpriv", "unshare"];
    let mut missing: Vec<_> = programs.into_iter().filter(|name| on_path(name).is_none()).collect();
    if !Path::new(DEBIAN_CNI_DIR).join("bridge").exists() {
        missing.push(DEBIAN_CNI_DIR);
    }
    if !missing.is_empty() {
        let (missing, packages) = (missing.join(", "), DEBIAN_PACKAGES.join(" "));
        return Some(format!("real nodes need {missing}: apt-get install {packages}"));
    }
    (!can_make_namespaces()).then(|| "real nodes need namespaces, which this machine does not let us make".to_owned())
}

/// The usual CNI plugin: a bridge on each node, with addresses from both of the node's podCIDRs.
pub fn bridge_network() -> Value {
    json!({
        "type": "bridge",
        "bridge": "cni0",
        "isDefaultGateway": true,
        "hairpinMode": true,
        "ipam": {
            "type": "host-local",
            "ranges": [[{"subnet": "{{index .PodCIDRRanges 0}}"}], [{"subnet": "{{index .PodCIDRRanges 1}}"}]],
        },
    })
}

/// A control plane and two nodes. Dereferences to the administrator.
pub struct RealCluster {
    control_plane: Vec<Daemon>,
    pub nodes: Vec<RealNode>,
    /// The nodes' own network, on their `eth0`.
    pub switch: Switch,
    admin: User,
    _forwarder: tokio::sync::oneshot::Sender<()>,
}

impl RealCluster {
    /// Starts all but the kubelets and kube-proxies.
    ///
    /// `cni` configures the pods' CNI plugin. In it, `{{.PodCIDR}}` stands for the node's first block.
    pub async fn start(cni: &Value) -> Result<Self> {
        if let Some(reason) = obstacle() {
            bail!(reason);
        }
        let image = std::env::var_os(IMAGE_VARIABLE)
            .with_context(|| format!("{IMAGE_VARIABLE} is not set: run `cargo xtask test real-nodes`"))?;
        let sandbox = Sandbox::new(true)?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let endpoint = Endpoint::new(Arc::clone(&sandbox), format!("https://{}", listener.local_addr()?)).await?;
        endpoint.authority.write_files(&sandbox, &["127.0.0.1", API_SERVER, "10.96.0.1", "kubernetes.default.svc"])?;
        let admin = endpoint.user("admin", Some("system:masters")).await?;

        let switch = Switch::start_in(&sandbox, "switch").await?;
        switch.ip("address add 10.200.0.254/24 dev br0").await?;
        let mut nodes = Vec::new();
        for number in 1..=2 {
            let addresses = [format!("10.200.0.{number}"), format!("fd00:200::{number}")];
            let host = Host::start(&sandbox, &format!("n{number}")).await?;
            host.isolate().await?;
            plug_in(&host, &addresses, &switch).await?;
            nodes.push(RealNode::start(host, addresses, &admin, cni)?);
        }
        let forwarder = nodes[0].host.forward(listener, API_PORT)?;
        let mut cluster = Self { control_plane: Vec::new(), nodes, switch, admin, _forwarder: forwarder };
        cluster.start_control_plane().await?;
        for archive in [busybox_image(sandbox.dir())?, crate::workspace::root().join(image)] {
            for node in &mut cluster.nodes {
                node.import(&archive).await?;
            }
        }
        cluster.wait_for("/api/v1/namespaces/default/serviceaccounts/default").await?;
        Ok(cluster)
    }

    /// Runs a program on 10.200.0.254, a machine on the nodes' network that is not in the cluster.
    pub fn run_outside(&self, program: &str) -> Run {
        self.switch.run(program)
    }

    /// What the API server has logged of the calls to webhooks that failed. A client is not told why, if it fails open.
    pub fn failed_webhook_calls(&self) -> Vec<String> {
        let logs: String = self.control_plane.iter().map(Daemon::log).collect();
        logs.lines().filter(|line| line.contains("Failed calling webhook")).map(Into::into).collect()
    }

    /// Connects each node to one more network, through a new `interface` that is up and has no address.
    pub async fn add_switch(&self, interface: &str) -> Result<Switch> {
        let switch = Switch::start_in(&self.endpoint.sandbox, &format!("switch-{interface}")).await?;
        for node in &self.nodes {
            switch.connect(&node.host, interface).await?;
            node.host.ip(&format!("link set {interface} up")).await?;
        }
        Ok(switch)
    }

    /// Routes each node's podCIDRs to it, as a CNI's daemon would.
    pub async fn route_pod_networks(&self) -> Result<()> {
        for node in &self.nodes {
            let object = self.get("Node", node.name()).await?;
            let blocks = object["spec"]["podCIDRs"].as_array();
            let blocks = blocks.with_context(|| format!("{} has no podCIDR", node.name()))?;
            for block in blocks.iter().filter_map(Value::as_str) {
                let gateway = &node.addresses[usize::from(block.contains(':'))];
                for other in self.nodes.iter().filter(|other| other.name() != node.name()) {
                    other.host.ip(&format!("route replace {block} via {gateway}")).await?;
                }
            }
        }
        Ok(())
    }

    async fn start_control_plane(&mut self) -> Result<()> {
        let dir = self.dir().to_owned();
        let etcd = "http://127.0.0.1:2379";
        self.spawn(Program::Etcd, etcd_flags(&dir, etcd, "http://127.0.0.1:2380")).await?;
        let mut flags = api_server_flags(&dir, etcd, "10.96.0.0/16,fd00:96::/112");
        flags.extend([
            format!("--advertise-address={API_SERVER}"),
            format!("--kubelet-client-certificate={}/pki/apiserver.crt", dir.display()),
            format!("--kubelet-client-key={}/pki/apiserver.key", dir.display()),
            "--kubelet-preferred-address-types=InternalIP".to_owned(),
        ]);
        self.spawn(Program::KubeApiserver, flags).await?;
        self.wait_for("/readyz").await?;

        let credentials = self.endpoint.certificate_credentials("admin", Some("system:masters"))?;
        let flags = component_flags(&self.endpoint.write_kubeconfig(&api_server_url(), &credentials)?);
        self.spawn(Program::KubeScheduler, flags.clone()).await?;
        self.spawn(Program::KubeControllerManager, [flags, controller_manager_flags(&dir)].concat()).await
    }

    async fn spawn(&mut self, program: Program, flags: Vec<String>) -> Result<()> {
        let host = &self.nodes[0].host;
        let mut command = host.command(tools::fetch(program).await?);
        self.control_plane.push(host.spawn(program.name(), command.args(flags).envs(GO_ENVIRONMENT))?);
        Ok(())
    }

    async fn wait_for(&mut self, path: &str) -> Result<()> {
        eventually(&format!("{path} answers"), async || {
            self.control_plane.iter_mut().try_for_each(Daemon::ensure_running)?;
            Ok(self.admin.request("GET", path, None).await.map(drop)?)
        })
        .await
    }
}

impl Deref for RealCluster {
    type Target = User;

    fn deref(&self) -> &User {
        &self.admin
    }
}

fn api_server_url() -> String {
    format!("https://{API_SERVER}:{API_PORT}")
}

async fn plug_in(host: &Host, [ipv4, ipv6]: &[String; 2], switch: &Switch) -> Result<()> {
    switch.connect(host, "eth0").await?;
    // A new IPv6 address would be unusable for a second, while the kernel looks for a duplicate.
    let no_wait = ["all", "default", "eth0"].map(|link| format!("net.ipv6.conf.{link}.accept_dad=0"));
    let forwarding = ["net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1"];
    host.run("busybox").args(["sysctl", "-w"]).args(no_wait).args(forwarding).ok().await?;
    host.ip(&format!("address add {ipv4}/24 dev eth0")).await?;
    host.ip(&format!("address add {ipv6}/64 dev eth0")).await?;
    host.ip("link set eth0 up").await?;
    // A ClusterIP needs a route before kube-proxy's rules see it.
    host.ip("route add default dev eth0").await?;
    host.ip("-6 route add default dev eth0").await
}

/// It serves as the pause image too.
fn busybox_image(dir: &Path) -> Result<PathBuf> {
    let archive = dir.join("busybox.tar");
    let mut image = Image::new(BUSYBOX)?;
    image.file("busybox", &on_path("busybox").context("busybox is not on PATH")?, 0o755)?;
    let config = ConfigBuilder::default().entrypoint(["/busybox".into()]).cmd(["sleep".into(), "2147483647".into()]);
    image.write(config.build()?, &archive)?;
    Ok(archive)
}
