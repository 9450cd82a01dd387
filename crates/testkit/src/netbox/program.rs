//! One process of `cadastre-netbox`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::Proxy;
use crate::sandbox::Daemon;
use crate::{Metrics, NAMESPACE, Port, User, strings, workspace};

/// It runs under the chart's ServiceAccount, so the chart's `netbox.url` must be set.
pub struct Program {
    /// The flags of the next start, beside the kubeconfig, the token's file and the port.
    pub flags: Vec<String>,
    pub token_file: PathBuf,
    name: String,
    account: User,
    metrics_listen: Port,
    daemon: Option<Daemon>,
}

impl Program {
    /// It looks at NetBox twice a second, and is yet to be started.
    pub async fn new(admin: &User, proxy: &Proxy, token: &str, cluster_name: &str) -> Result<Self> {
        let (account, metrics_listen) =
            (admin.as_service_account(NAMESPACE, "cadastre-netbox").await?, Port::reserve()?);
        let name = format!("cadastre-netbox-{cluster_name}-{}", metrics_listen.address().port());
        let token_file = account.endpoint.sandbox.write(&format!("{name}/token"), format!("{token}\n"))?;
        let authority = account.endpoint.sandbox.write(&format!("{name}/ca.crt"), &proxy.authority)?;
        let flags = vec![
            format!("--url={}", proxy.url()),
            format!("--ca-file={}", authority.display()),
            format!("--cluster-name={cluster_name}"),
            "--interval=500ms".into(),
            "--return-after=1s".into(),
        ];
        Ok(Self { flags, token_file, name, account, metrics_listen, daemon: None })
    }

    /// Adds flags, in place of any earlier ones of their names.
    #[must_use]
    pub fn with(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        for flag in strings(flags) {
            self.flags.retain(|earlier| earlier.split('=').next() != flag.split('=').next());
            self.flags.push(flag);
        }
        self
    }

    /// Kills the process if there is one, and starts another.
    pub fn spawn(&mut self) -> Result<()> {
        self.spawn_logging("info")
    }

    pub fn spawn_logging(&mut self, level: &str) -> Result<()> {
        self.kill();
        let mut command = Command::new(workspace::program("cadastre-netbox")?);
        command.arg("--kubeconfig").arg(self.account.kubeconfig()).arg("--token-file").arg(&self.token_file);
        command
            .arg(format!("--metrics-listen={}", self.metrics_listen.address()))
            .args(&self.flags)
            .env("RUST_LOG", level);
        self.daemon = Some(self.account.endpoint.sandbox.spawn(&self.name, &mut command)?);
        Ok(())
    }

    pub fn started(mut self) -> Result<Self> {
        self.spawn().map(|()| self)
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    pub fn pid(&self) -> Option<u32> {
        self.daemon.as_ref().map(Daemon::pid)
    }

    /// The log of every run so far.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.account.endpoint.sandbox.log_path(&self.name)).unwrap_or_default()
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        let request =
            http::Request::get(format!("http://{}/metrics", self.metrics_listen.address())).body(Vec::new())?;
        Ok(Metrics { text: String::from_utf8(super::exchange(request).await?.into_body())? })
    }
}
