//! A control plane with Cadastre on it, whose chart and replicas can change version one at a time.

use anyhow::{Result, ensure};
use cadastre_testkit::released::Released;
use cadastre_testkit::{Cadastre, Cluster, Metrics, NAMESPACE, User, eventually};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::objects::{self, HOST, Kind, Owner, SHOP, merged};
use crate::version::Version;

/// The claims of each kind that each replica must make in one step of a rolling update.
const CLAIMS_PER_STEP: f64 = 10.0;

pub struct Installation {
    cadastre: Cadastre,
    cluster: Cluster,
    values: Value,
}

impl Installation {
    /// Installs the chart without pools, and starts the replicas.
    pub async fn empty(version: &Version) -> Result<Self> {
        Self::start(version, 1, &json!({})).await
    }

    /// Installs the chart with pools of every kind, starts the replicas, and adds the node that pods run on.
    pub async fn with_pools(version: &Version, replicas: usize) -> Result<Self> {
        let installation = Self::start(version, replicas, &objects::pools()).await?;
        installation.add_host().await?;
        Ok(installation)
    }

    async fn start(version: &Version, replicas: usize, pools: &Value) -> Result<Self> {
        // Every released value is spelled out, so a chart that no longer knows one of them refuses.
        let defaults = std::fs::read_to_string(Released::fetch().await?.chart().join("values.yaml"))?;
        let ours = json!({"pools": pools, "claimGrace": "40s", "shutdownDelay": "1s"});
        let values = merged(serde_saphyr::from_str(&defaults)?, &ours);

        let cluster = Cluster::start().await?;
        let metadata = json!({"name": SHOP, "labels": {"ipam.cadastre.dev/pod-ips": "enabled"}});
        cluster.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await?;
        let options = Cadastre::options().chart(&version.chart).values(values.clone()).replicas(replicas);
        let mut installation = Self { cadastre: options.install(&cluster).await?, cluster, values };
        for index in 0..replicas {
            installation.start_replica(index, version).await?;
        }
        installation.wait_until_called().await?;
        Ok(installation)
    }

    pub fn admin(&self) -> User {
        User::clone(&self.cluster)
    }

    pub async fn wait_until_called(&self) -> Result<()> {
        self.cadastre.wait_until_called().await
    }

    /// Waits until the pools serve, and creates the node. It is Ready, or its deleted pods would be quarantined.
    pub async fn add_host(&self) -> Result<()> {
        eventually("every pool is ready", async || {
            for kind in ["NodeCIDRPool", "ServiceIPPool", "PodIPPool"] {
                for pool in self.cluster.list(kind, "").await? {
                    ensure!(pool["status"]["conditions"][0]["status"] == "True", "{pool}");
                }
            }
            Ok(())
        })
        .await?;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "10.8.0.5"}],
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        Owner::new(Kind::Node, HOST).with(&json!({"status": status})).create(&self.cluster).await?;
        eventually("the node is labelled for its pod pool", async || {
            let labels = self.cluster.get("Node", HOST).await?["metadata"]["labels"].take();
            ensure!(labels["pod-pool.ipam.cadastre.dev/pods"].is_string(), "{labels}");
            Ok(())
        })
        .await
    }

    /// Upgrades to the working tree's chart, with the values of the install.
    pub async fn helm_upgrade(&self) -> Result<()> {
        // Until the webhook has marked them, an upgrade would leave the CRDs as they are.
        eventually("the CRDs are part of the release", async || {
            for crd in self.cluster.list("CustomResourceDefinition", "").await? {
                let metadata = &crd["metadata"];
                ensure!(metadata["annotations"]["meta.helm.sh/release-name"].is_string(), "{metadata}");
            }
            Ok(())
        })
        .await?;
        self.cadastre.upgrade(&self.values).ok().await.map(drop)
    }

    pub async fn helm_rollback(&self) -> Result<()> {
        self.cluster.helm(["rollback", "cadastre", "1", "-n", NAMESPACE]).ok().await.map(drop)
    }

    /// Does the Deployment controller's part of a rolling update, for one replica.
    pub async fn replace_replica(&mut self, index: usize, version: &Version) -> Result<()> {
        self.cadastre.replicas[index].shut_down().await?;
        self.start_replica(index, version).await
    }

    /// The replica gets the arguments of the Deployment that is installed now, but for those that the kit sets.
    async fn start_replica(&mut self, index: usize, version: &Version) -> Result<()> {
        let mut deployment = self.cluster.get("Deployment", &format!("{NAMESPACE}/cadastre")).await?;
        let replica = &mut self.cadastre.replicas[index];
        replica.flags = serde_json::from_value(deployment["spec"]["template"]["spec"]["containers"][0]["args"].take())?;
        let set_by_the_kit = ["--namespace=", "--listen=", "--metrics-listen="];
        replica.flags.retain(|flag| !set_by_the_kit.iter().any(|prefix| flag.starts_with(prefix)));
        replica.program = Some(version.webhook.clone());
        replica.restart().await
    }

    /// One scrape of each replica.
    pub async fn metrics(&self) -> Result<Vec<Metrics>> {
        try_join_all(self.cadastre.replicas.iter().map(cadastre_testkit::Replica::metrics)).await
    }

    /// Waits until each replica, by its own count, has made further claims for Nodes, for Services and for pods.
    pub async fn wait_until_each_replica_has_served(&self) -> Result<()> {
        let claims = |metrics: &Metrics, kind: Kind| {
            metrics.get("cadastre_ledger_changes_total", &[("action", "claim"), ("kind", &kind.label())]).unwrap_or(0.0)
        };
        let before = self.metrics().await?;
        eventually("each replica has served each kind", async || {
            for (index, (now, before)) in self.metrics().await?.iter().zip(&before).enumerate() {
                for kind in Kind::ALL {
                    let made = claims(now, kind) - claims(before, kind);
                    ensure!(made >= CLAIMS_PER_STEP, "replica {index} has made {made} claims for a {kind:?}");
                }
            }
            Ok(())
        })
        .await
    }
}
