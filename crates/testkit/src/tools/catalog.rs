//! Which programs we use, at which versions, and where each is published.

use anyhow::{Result, bail};

/// Selects another version of Kubernetes.
pub const KUBERNETES_VARIABLE: &str = "CADASTRE_KUBERNETES_VERSION";
/// Selects another version of Helm.
pub const HELM_VARIABLE: &str = "CADASTRE_HELM_VERSION";
/// A release of the oldest Kubernetes that Cadastre supports.
pub const OLDEST_KUBERNETES: &str = "1.33.4";
/// The Helm 3 release that the chart is tested with.
pub const HELM_3: &str = "3.19.0";

/// An outside program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Etcd,
    Etcdctl,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    KubeProxy,
    Kubelet,
    Kubectl,
    Helm,
    Promtool,
    Actionlint,
    CargoDeny,
}

pub(super) struct Release {
    pub product: &'static str,
    pub conda_package: Option<&'static str>,
    /// The program itself or a `.tar.gz` that holds it, without `https://`.
    pub file: String,
    /// The makers' SHA-256 list for that file, without `https://`.
    pub checksums: String,
}

impl Program {
    pub(super) const ALL: [Self; 12] = [
        Self::Etcd,
        Self::Etcdctl,
        Self::KubeApiserver,
        Self::KubeControllerManager,
        Self::KubeScheduler,
        Self::KubeProxy,
        Self::Kubelet,
        Self::Kubectl,
        Self::Helm,
        Self::Promtool,
        Self::Actionlint,
        Self::CargoDeny,
    ];

    /// The program's file name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Etcdctl => "etcdctl",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::KubeProxy => "kube-proxy",
            Self::Kubelet => "kubelet",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Promtool => "promtool",
            Self::Actionlint => "actionlint",
            Self::CargoDeny => "cargo-deny",
        }
    }

    /// The version that the environment selects, or else the pinned one.
    pub fn version(self) -> String {
        let variable = match self {
            Self::Etcd | Self::Etcdctl | Self::Promtool | Self::Actionlint | Self::CargoDeny => None,
            Self::Helm => Some(HELM_VARIABLE),
            _ => Some(KUBERNETES_VARIABLE),
        };
        variable.and_then(|name| std::env::var(name).ok()).unwrap_or_else(|| self.pinned_version().to_owned())
    }

    pub(super) fn pinned_version(self) -> &'static str {
        match self {
            Self::Etcd | Self::Etcdctl => "3.4.16",
            Self::Helm => "4.2.0",
            Self::Promtool => "2.42.0",
            Self::Actionlint => "1.7.12",
            Self::CargoDeny => "0.19.0",
            _ => "1.34.3",
        }
    }

    pub(super) fn release(self, version: &str) -> Result<Release> {
        let arch = crate::workspace::architecture()?;
        if !cfg!(target_os = "linux") {
            bail!("Kubernetes' servers are published for Linux only");
        }
        let github = |repository| format!("github.com/{repository}/releases/download/v{version}");
        let (product, conda_package, file, checksums) = match self {
            Self::Etcd | Self::Etcdctl => {
                let base = github("etcd-io/etcd");
                let file = format!("{base}/etcd-v{version}-linux-{arch}.tar.gz");
                ("etcd", Some("etcd"), file, format!("{base}/SHA256SUMS"))
            }
            Self::Helm => {
                let file = format!("get.helm.sh/helm-v{version}-linux-{arch}.tar.gz");
                ("helm", Some("kubernetes-helm"), file.clone(), format!("{file}.sha256sum"))
            }
            Self::Promtool => {
                let base = github("prometheus/prometheus");
                let file = format!("{base}/prometheus-{version}.linux-{arch}.tar.gz");
                ("prometheus", None, file, format!("{base}/sha256sums.txt"))
            }
            Self::Actionlint => {
                let base = format!("{}/actionlint_{version}", github("rhysd/actionlint"));
                let file = format!("{base}_linux_{arch}.tar.gz");
                ("actionlint", Some("actionlint"), file, format!("{base}_checksums.txt"))
            }
            Self::CargoDeny => {
                // Its tags have no `v`, and its files use Rust's names for architectures.
                let base = format!("github.com/EmbarkStudios/cargo-deny/releases/download/{version}");
                let file = format!("{base}/cargo-deny-{version}-{}-unknown-linux-musl.tar.gz", std::env::consts::ARCH);
                ("cargo-deny", Some("cargo-deny"), file.clone(), format!("{file}.sha256"))
            }
            _ => {
                let package = if self == Self::Kubectl { "kubernetes-client" } else { "kubernetes-server" };
                let file = format!("dl.k8s.io/release/v{version}/bin/linux/{arch}/{}", self.name());
                ("kubernetes", Some(package), file.clone(), format!("{file}.sha256"))
            }
        };
        Ok(Release { product, conda_package, file, checksums })
    }
}
