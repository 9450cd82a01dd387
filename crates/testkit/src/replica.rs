//! One process of the webhook.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};

use crate::sandbox::Daemon;
use crate::{Metrics, Port, User, eventually, workspace};

/// The release's namespace.
pub const NAMESPACE: &str = "ipam-system";

/// One `ipam-webhook`, under the chart's ServiceAccount. It keeps its ports across restarts.
pub struct Replica {
    /// The extra flags of the next start.
    pub flags: Vec<String>,
    /// The kubeconfig of the next start.
    pub kubeconfig: PathBuf,
    /// The program of the next start, if it is not the working tree's.
    pub program: Option<PathBuf>,
    pub(crate) name: String,
    pub(crate) account: User,
    pub(crate) daemon: Option<Daemon>,
    pub(crate) listen: Port,
    pub(crate) metrics_listen: Port,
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
