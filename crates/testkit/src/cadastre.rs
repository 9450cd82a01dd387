//! Cadastre on a throwaway control plane: the real chart, with the webhook outside the cluster.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::balancer::Balancer;
use crate::replica::{NAMESPACE, Replica};
use crate::{Port, Run, User, eventually, strings, workspace};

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
            // Which there are depends on the chart's version.
            let crds = admin.list("CustomResourceDefinition", "").await?;
            for crd in crds.iter().filter(|crd| crd["spec"]["group"] == "ipam.cadastre.dev") {
                admin.list(crd["spec"]["names"]["kind"].as_str().unwrap_or_default(), "limit=1").await?;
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
