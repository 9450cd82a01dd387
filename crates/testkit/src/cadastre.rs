//! Cadastre on a throwaway control plane: the real chart, with the webhook outside the cluster.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::balancer::Balancer;
use crate::sandbox::Daemon;
use crate::{Metrics, Port, Run, User, eventually, strings, workspace};

/// The release's namespace.
pub const NAMESPACE: &str = "ipam-system";

/// How to install and start [`Cadastre`].
#[derive(Debug, Clone)]
#[must_use]
pub struct CadastreOptions {
    values: Value,
    flags: Vec<String>,
    replicas: usize,
    program: Option<PathBuf>,
    chart: PathBuf,
}

impl CadastreOptions {
    /// Chart values, beside the two that the out-of-cluster form sets.
    pub fn values(mut self, values: Value) -> Self {
        self.values = values;
        self
    }

    /// Further flags for `ipam-webhook`.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.flags.extend(strings(flags));
        self
    }

    /// A claim grace of 3 s.
    pub fn short_grace(self) -> Self {
        self.flags(["--claim-grace=3s", "--allow-short-grace"])
    }

    /// Several replicas, which take calls in turn behind one URL.
    pub fn replicas(mut self, replicas: usize) -> Self {
        self.replicas = replicas;
        self
    }

    /// Another build of `ipam-webhook`.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = Some(path.into());
        self
    }

    /// Another chart to install. [`Cadastre::upgrade`] still goes to the working tree's.
    pub fn chart(mut self, path: impl Into<PathBuf>) -> Self {
        self.chart = path.into();
        self
    }

    /// Installs the chart, starts the webhook, and waits until the API server calls it.
    pub async fn start(self, admin: &User) -> Result<Cadastre> {
        let mut cadastre = self.install(admin).await?;
        cadastre.restart().await?;
        Ok(cadastre)
    }

    /// Installs the chart only. [`Cadastre::restart`] starts the webhook.
    pub async fn install(self, admin: &User) -> Result<Cadastre> {
        ensure!(self.replicas > 0, "Cadastre needs a replica");
        let mut ports = (0..self.replicas).map(|_| Port::reserve()).collect::<Result<Vec<_>>>()?;
        let front = (self.replicas > 1).then(Port::reserve).transpose()?;
        let url = format!("https://{}", front.as_ref().unwrap_or(&ports[0]).address());
        helm(admin, "install", &self.chart, &url, &self.values).arg("--create-namespace").ok().await?;
        eventually("the CRDs are served", async || {
            for kind in ["NodeCIDRPool", "ServiceIPPool", "PodIPPool", "IPAllocation"] {
                admin.list(kind, "limit=1").await?;
            }
            Ok(())
        })
        .await?;

        let account = admin.as_service_account(NAMESPACE, "cadastre").await?;
        let mut replicas = Vec::new();
        for listen in ports.drain(..) {
            replicas.push(Replica {
                flags: self.flags.clone(),
                kubeconfig: account.kubeconfig().to_owned(),
                name: format!("ipam-webhook-{}", replicas.len()),
                program: self.program.clone(),
                account: account.clone(),
                listen,
                metrics_listen: Port::reserve()?,
                in_rotation: Arc::default(),
                daemon: None,
            });
        }
        let balancer = match front {
            Some(port) => Some(Balancer::start(port, admin, &replicas).await?),
            None => None,
        };
        Ok(Cadastre { replicas, admin: admin.clone(), url, _balancer: balancer })
    }
}

fn helm(admin: &User, verb: &str, chart: &Path, url: &str, values: &Value) -> Run {
    admin
        .helm([verb, "cadastre"])
        .arg(chart)
        .args(["-n", NAMESPACE, "--values", "-", "--set", "replicaCount=0", "--set"])
        .arg(format!("webhook.url={url}"))
        .stdin(values.to_string())
}

/// An installed chart and its webhook processes. Dereferences to the first replica.
pub struct Cadastre {
    pub replicas: Vec<Replica>,
    admin: User,
    url: String,
    _balancer: Option<Balancer>,
}

impl Cadastre {
    /// Installs and starts one replica with every default.
    pub async fn start(admin: &User) -> Result<Self> {
        Self::options().start(admin).await
    }

    pub fn options() -> CadastreOptions {
        CadastreOptions { values: json!({}), flags: Vec::new(), replicas: 1, program: None, chart: workspace::chart() }
    }

    /// The chart's `webhook.url`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The `helm upgrade` of this release to `values`, yet to be run.
    pub fn upgrade(&self, values: &Value) -> Run {
        helm(&self.admin, "upgrade", &workspace::chart(), &self.url, values)
    }

    /// Kills every replica.
    pub fn kill(&mut self) {
        self.replicas.iter_mut().for_each(Replica::kill);
    }

    /// Kills and starts every replica, and waits until the API server calls them.
    pub async fn restart(&mut self) -> Result<()> {
        self.replicas.iter_mut().try_for_each(Replica::spawn)?;
        for replica in &mut self.replicas {
            replica.wait_ready().await?;
        }
        self.wait_until_called().await
    }

    /// Waits until the API server has the CA bundle of both webhook configurations.
    ///
    /// It admits Nodes and pools even when the call fails, so only its metrics can tell.
    pub async fn wait_until_called(&self) -> Result<()> {
        let metadata = json!({"name": "testkit-probe"});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
        let pool = json!({
            "apiVersion": "ipam.cadastre.dev/v1",
            "kind": "ServiceIPPool",
            "metadata": metadata,
            "spec": {"ranges": ["192.0.2.248/29"], "disabled": true},
        });
        let answered = async || {
            let metrics = self.admin.api_server_metrics().await?;
            anyhow::Ok(["admit", "validating"].map(|phase| {
                metrics.get("apiserver_admission_webhook_request_total", &[("type", phase), ("code", "200")])
            }))
        };
        let before = answered().await?;
        eventually("the API server calls the webhook", async || {
            self.admin.dry_run(&node).await?;
            self.admin.dry_run(&pool).await?;
            let now = answered().await?;
            ensure!(now[0] > before[0], "no call to the mutating webhook was answered");
            ensure!(now[1] > before[1], "no call to the validating webhook was answered");
            Ok(())
        })
        .await
    }
}

impl Deref for Cadastre {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.replicas[0]
    }
}

impl DerefMut for Cadastre {
    fn deref_mut(&mut self) -> &mut Replica {
        &mut self.replicas[0]
    }
}

/// One `ipam-webhook`, under the chart's ServiceAccount. It keeps its ports across restarts.
pub struct Replica {
    /// The extra flags of the next start.
    pub flags: Vec<String>,
    /// The kubeconfig of the next start.
    pub kubeconfig: PathBuf,
    /// The program of the next start, if it is not the working tree's.
    pub program: Option<PathBuf>,
    name: String,
    account: User,
    daemon: Option<Daemon>,
    listen: Port,
    metrics_listen: Port,
    pub(crate) in_rotation: Arc<AtomicBool>,
}

impl Replica {
    /// Where it serves admission.
    pub fn address(&self) -> std::net::SocketAddr {
        self.listen.address()
    }

    /// Where it serves metrics and probes.
    pub fn metrics_address(&self) -> std::net::SocketAddr {
        self.metrics_listen.address()
    }

    /// Kills the process if there is one and starts another, without waiting for it.
    pub fn spawn(&mut self) -> Result<()> {
        self.spawn_with(|_| ())
    }

    /// [`Self::spawn`], after `adjust` has changed the command, such as its environment or its output.
    pub fn spawn_with(&mut self, adjust: impl FnOnce(&mut Command)) -> Result<()> {
        self.kill();
        let program = self.program.clone().map_or_else(|| workspace::program("ipam-webhook"), Ok)?;
        let mut command = Command::new(program);
        command
            .arg("--kubeconfig")
            .arg(&self.kubeconfig)
            .args(["--namespace", NAMESPACE])
            .args(["--listen", &self.listen.address().to_string()])
            .args(["--metrics-listen", &self.metrics_listen.address().to_string()])
            .args(&self.flags);
        self.daemon = Some(self.account.endpoint.sandbox.spawn_with(&self.name, &mut command, adjust)?);
        Ok(())
    }

    /// Waits for `/readyz`, and then lets calls through to this replica.
    pub async fn wait_ready(&mut self) -> Result<()> {
        eventually("the webhook is ready", async || {
            self.process()?.ensure_running()?;
            let (status, body) = self.http_get("/readyz").await?;
            ensure!(status == 200, "{status} {body}");
            Ok(())
        })
        .await?;
        self.in_rotation.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// [`Self::spawn`], then [`Self::wait_ready`].
    pub async fn restart(&mut self) -> Result<()> {
        self.spawn()?;
        self.wait_ready().await
    }

    /// Ends the process as Kubernetes ends a pod: it gets no new calls, and then SIGTERM.
    pub async fn shut_down(&mut self) -> Result<()> {
        self.in_rotation.store(false, Ordering::Relaxed);
        let status = self.process()?.terminate().await?;
        ensure!(status.success(), "{} ended with {status}", self.name);
        Ok(())
    }

    /// Ends the process with SIGKILL.
    pub fn kill(&mut self) {
        self.in_rotation.store(false, Ordering::Relaxed);
        self.daemon = None;
    }

    /// The process: to pause, resume or terminate it, or to learn its id.
    pub fn process(&mut self) -> Result<&mut Daemon> {
        self.daemon.as_mut().context("the replica is not started")
    }

    /// The log of every run so far.
    pub fn log(&self) -> String {
        let log = std::fs::read(self.account.endpoint.sandbox.log_path(&self.name));
        String::from_utf8_lossy(&log.unwrap_or_default()).into_owned()
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        let (status, text) = self.http_get("/metrics").await?;
        ensure!(status == 200, "/metrics answered {status}: {text}");
        Ok(Metrics { text })
    }

    /// The status and body of a path on the metrics port.
    pub async fn http_get(&self, path: &str) -> Result<(u16, String)> {
        let url = format!("http://{}{path}", self.metrics_listen.address());
        tokio::task::spawn_blocking(move || {
            let config = ureq::Agent::config_builder()
                .proxy(None)
                .http_status_as_error(false)
                .timeout_global(Some(std::time::Duration::from_secs(30)));
            let mut response = config.build().new_agent().get(url).call()?;
            Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
        })
        .await?
    }
}
