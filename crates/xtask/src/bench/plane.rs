//! A fresh control plane with one allocator on it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cadastre_testkit::metallb::MetalLb;
use cadastre_testkit::tools::{self, Program};
use cadastre_testkit::{Cadastre, CadastreOptions, Cluster, Port, eventually_within};
use serde_json::Value;
use tokio::process::Child;

use super::floor::{self, Duties};
use super::objects::{self, NODE_RANGE, SERVICE_RANGE};
use super::usage;

/// Enough for the largest cluster.
pub const PATIENCE: Duration = Duration::from_mins(10);
/// The control plane is at rest once it uses under a fifth of a core for this long.
const REST: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allocator {
    /// The API server's own, for Services.
    ApiServer,
    /// kube-controller-manager's, for Nodes.
    Controller,
    UnlimitedController,
    Floor(Duties),
    Cadastre,
}

impl Allocator {
    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer | Self::Controller => "built-in",
            Self::UnlimitedController => "built-in, limit lifted",
            Self::Floor(Duties::Write) => "floor",
            Self::Floor(Duties::Claim) => "floor, writing real claims",
            Self::Floor(Duties::Watch) => "floor, writing real claims and watching",
            Self::Cadastre => "Cadastre",
        }
    }
}

pub struct Plane {
    cadastre: Option<Cadastre>,
    /// The controller manager or the floor.
    other: Option<Child>,
    pub metallb: Option<Box<MetalLb>>,
    pub cluster: Cluster,
    port: Port,
}

impl Plane {
    pub async fn bare() -> Result<Self> {
        let cluster = Cluster::options().service_ranges(SERVICE_RANGE).durable().quiet().start().await?;
        cluster.create(&objects::namespace()).await?;
        Ok(Self { cadastre: None, other: None, metallb: None, cluster, port: Port::reserve()? })
    }

    pub async fn start(allocator: Allocator) -> Result<Self> {
        if allocator == Allocator::Cadastre {
            return Self::with_cadastre(1, objects::pools()).await;
        }
        let mut plane = Self::bare().await?;
        plane.other = match allocator {
            Allocator::Controller => Some(plane.controller(&[]).await?),
            Allocator::UnlimitedController => {
                Some(plane.controller(&["--kube-api-qps=100000", "--kube-api-burst=100000"]).await?)
            }
            Allocator::Floor(duties) => Some(floor::start(&plane.cluster, &plane.port, duties).await?),
            Allocator::ApiServer | Allocator::Cadastre => None,
        };
        Ok(plane)
    }

    pub async fn with_cadastre(replicas: usize, values: Value) -> Result<Self> {
        Self::with(Cadastre::options().values(values).replicas(replicas)).await
    }

    pub async fn with(options: CadastreOptions) -> Result<Self> {
        let plane = Self::bare().await?;
        let cadastre = options.start(&plane.cluster).await?;
        Ok(Self { cadastre: Some(cadastre), ..plane })
    }

    /// Runs no controller but the allocator, so that nothing else competes with it.
    async fn controller(&self, flags: &[&str]) -> Result<Child> {
        let run = self.cluster.run(tools::fetch(Program::KubeControllerManager).await?).env("GOGC", "400");
        let run = run.arg("--kubeconfig").arg(self.cluster.kubeconfig()).args(flags);
        let run = run.args(["--leader-elect=false", "--secure-port=0", "--use-service-account-credentials"]);
        let run =
            run.args(["--controllers=node-ipam-controller", "--allocate-node-cidrs", "--cluster-cidr", NODE_RANGE]);
        let log = std::fs::File::create(self.cluster.dir().join("logs/kube-controller-manager.log"))?;
        Ok(run.into_command()?.stderr(log).spawn()?)
    }

    pub fn cadastre(&mut self) -> Result<&mut Cadastre> {
        self.cadastre.as_mut().context("this control plane has another allocator")
    }

    /// It waits longer than a test would, and asks more often, since the pauses would show in a figure.
    pub async fn start_replica(&mut self) -> Result<()> {
        let (replica, began) = (self.cadastre()?, Instant::now());
        replica.spawn()?;
        while !replica.http_get("/readyz").await.is_ok_and(|(status, _)| status == 200) {
            replica.process()?.ensure_running()?;
            anyhow::ensure!(began.elapsed() < PATIENCE, "the webhook does not become ready");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        replica.wait_ready().await
    }

    /// Milliseconds of CPU so far: of the API server, etcd, the allocator, and our own clients.
    pub fn cpu(&mut self) -> Result<[f64; 4]> {
        let replicas = self.cadastre.iter_mut().flat_map(|cadastre| &mut cadastre.replicas);
        let replicas = replicas.filter_map(|replica| Some(replica.process().ok()?.pid()));
        let others = [self.other.as_ref().and_then(Child::id), self.metallb.as_mut().map(|it| it.process().pid())];
        let allocator = replicas.chain(others.into_iter().flatten()).map(usage::cpu).sum::<Result<f64>>()?;
        let [api_server, etcd] = [self.cluster.api_server().pid(), self.cluster.etcd().pid()].map(usage::cpu);
        Ok([api_server?, etcd?, allocator.abs(), usage::cpu(std::process::id())?])
    }

    /// Milliseconds of CPU that the first replica has used, finely enough for a few requests.
    pub fn replica_cpu(&mut self) -> Result<f64> {
        usage::fine_cpu(self.cadastre()?.replicas[0].process()?.pid())
    }

    /// How many claims the first replica has in use, and how many are pending.
    pub async fn claims(&mut self) -> Result<[f64; 2]> {
        let metrics = self.cadastre()?.metrics().await?;
        Ok(["in-use", "pending"].map(|state| metrics.get("cadastre_claims", &[("state", state)]).unwrap_or_default()))
    }

    /// So that no burst pays for the garbage of its control plane's start.
    pub async fn collect_garbage(&self) -> Result<()> {
        let request = http::Request::get("/debug/pprof/heap?gc=1").body(Vec::new())?;
        let heap_profile = self.cluster.client().request_stream(request).await?;
        Ok(futures::io::copy_buf(heap_profile, &mut futures::io::sink()).await.map(drop)?)
    }

    /// Waits until earlier work no longer weighs on what comes next.
    pub async fn settle(&mut self) -> Result<()> {
        eventually_within(PATIENCE, "the control plane is at rest", async || {
            let before: f64 = self.cpu()?.iter().sum();
            tokio::time::sleep(REST).await;
            let used = self.cpu()?.iter().sum::<f64>() - before;
            anyhow::ensure!(used < REST.as_secs_f64() * 1000.0 / 5.0, "it used {used} ms of CPU in {REST:?}");
            Ok(())
        })
        .await
    }
}
