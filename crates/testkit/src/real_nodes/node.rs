//! containerd, a kubelet and kube-proxy on one host.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{API_SERVER, BUSYBOX, CNI_BIN_DIR, DEBIAN_CNI_DIR, POD_NETWORK, POD_NETWORK_V6, api_server_url};
use crate::host::Host;
use crate::sandbox::Daemon;
use crate::tools::{self, Program};
use crate::{Run, User, eventually};

/// A real node. Its kubelet and kube-proxy start when asked.
pub struct RealNode {
    kubelet: Option<Daemon>,
    kube_proxy: Option<Daemon>,
    containerd: Daemon,
    pub(super) host: Host,
    /// IPv4, then IPv6.
    pub(super) addresses: [String; 2],
    admin: User,
}

impl RealNode {
    pub(super) fn start(host: Host, addresses: [String; 2], admin: &User, cni: &Value) -> Result<Self> {
        // The folder is each node's own, so that the chart has to install on each.
        let plugins = host.dir().join(CNI_BIN_DIR.trim_start_matches('/'));
        fs::create_dir_all(&plugins)?;
        for entry in fs::read_dir(DEBIAN_CNI_DIR)? {
            let entry = entry?;
            std::os::unix::fs::symlink(entry.path(), plugins.join(entry.file_name()))?;
        }
        let config = write_containerd_config(&host, cni)?;
        let containerd = host.spawn("containerd", host.command("containerd").arg("--config").arg(config))?;
        Ok(Self { kubelet: None, kube_proxy: None, containerd, host, addresses, admin: admin.clone() })
    }

    pub fn name(&self) -> &str {
        &self.host.name
    }

    /// Runs a program on the node, outside any pod.
    pub fn run(&self, program: &str) -> Run {
        self.host.run(program)
    }

    /// Copies a file to `path` on this node alone, which must be under `/var/lib`.
    pub fn install(&self, source: &Path, path: &str) -> Result<()> {
        let copied = fs::copy(source, self.host.dir().join(path.trim_start_matches('/')));
        copied.map(drop).with_context(|| format!("cannot copy {} to {path} on {}", source.display(), self.name()))
    }

    /// containerd's own client, among the kubelet's images and containers.
    pub fn ctr(&self) -> Run {
        self.run("ctr").args(["--namespace", "k8s.io"])
    }

    pub(super) async fn import(&mut self, archive: &Path) -> Result<()> {
        eventually("containerd serves", async || {
            self.containerd.ensure_running()?;
            self.ctr().arg("version").ok().await
        })
        .await?;
        self.ctr().args(["images", "import"]).arg(archive).ok().await.map(drop)
    }

    /// Starts the kubelet, killing an earlier one, and waits until it has registered.
    pub async fn start_kubelet(&mut self) -> Result<()> {
        const REGISTERED: [&str; 2] = ["Successfully registered node", "Node was previously registered"];
        let registrations = |kubelet: &Daemon| {
            let log = kubelet.log();
            REGISTERED.iter().map(|line| log.matches(line).count()).sum::<usize>()
        };
        let earlier = self.kubelet.take().map_or(0, |kubelet| registrations(&kubelet));
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupsPerQOS": false,
            "enforceNodeAllocatable": [],
            "failSwapOn": false,
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "volumePluginDir": "/var/lib/kubelet/volumeplugins",
            "resolvConf": "",
            "authentication": {"x509": {"clientCAFile": self.admin.dir().join("pki/ca.crt")}},
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
            "nodeStatusUpdateFrequency": "2s",
        });
        let kubeconfig = self.kubeconfig(&format!("system:node:{}", self.name()), Some("system:nodes"))?;
        let mut command = self.host.command(tools::fetch(Program::Kubelet).await?);
        command.arg("--config").arg(self.host.write("kubelet.json", config.to_string())?);
        command.arg("--kubeconfig").arg(kubeconfig).args(["--node-ip", &self.addresses.join(",")]);
        let kubelet = self.kubelet.insert(self.host.spawn("kubelet", &mut command)?);
        eventually("the kubelet has registered", async || {
            kubelet.ensure_running()?;
            anyhow::ensure!(registrations(kubelet) > earlier, "its log does not say so");
            Ok(())
        })
        .await
    }

    /// Starts kube-proxy, and waits until ClusterIPs work on this node.
    pub async fn start_kube_proxy(&mut self) -> Result<()> {
        let config = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "mode": "nftables",
            "clientConnection": {"kubeconfig": self.kubeconfig("system:kube-proxy", None)?},
            "clusterCIDR": format!("{POD_NETWORK},{POD_NETWORK_V6}"),
            "oomScoreAdj": 0,
            // The size of the table is the real machine's setting.
            "conntrack": {"maxPerCore": 0},
        });
        let mut command = self.host.command(tools::fetch(Program::KubeProxy).await?);
        command.arg("--config").arg(self.host.write("kube-proxy.json", config.to_string())?);
        let kube_proxy = self.kube_proxy.insert(self.host.spawn("kube-proxy", &mut command)?);
        eventually("kube-proxy has written its rules", async || {
            kube_proxy.ensure_running()?;
            let rules = self.host.run("nft").args(["list", "ruleset"]).ok().await?;
            anyhow::ensure!(rules.contains(API_SERVER), "none leads to the API server");
            Ok(())
        })
        .await
    }

    pub(crate) fn kubeconfig(&self, user: &str, group: Option<&str>) -> Result<PathBuf> {
        let endpoint = &self.admin.endpoint;
        endpoint.write_kubeconfig(&api_server_url(), &endpoint.certificate_credentials(user, group)?)
    }
}

fn write_containerd_config(host: &Host, cni: &Value) -> Result<PathBuf> {
    // As root, runc would insist on making cgroups.
    let runc = host.write("runc", "#!/bin/sh\nexec runc --rootless=true \"$@\"\n")?;
    fs::set_permissions(&runc, Permissions::from_mode(0o755))?;
    // containerd fills in the template once the node has a podCIDR. Until then the node is NotReady.
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [cni]});
    let template = host.write("cni.template", network.to_string())?;
    let config = format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{BUSYBOX}"
  disable_cgroup = true
  disable_apparmor = true
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "{CNI_BIN_DIR}"
  conf_dir = "/var/lib/cni-conf"
  conf_template = "{template}"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {{ BinaryName = "{runc}" }}
"#,
        template = template.display(),
        runc = runc.display(),
    );
    host.write("containerd.toml", config)
}
