//! A large cluster: the webhook's memory, its time to ready, its idle CPU, `kubectl ipam check`, and a restart.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cadastre_cluster::for_each_listed;
use cadastre_testkit::{User, eventually_within};
use futures::future::try_join_all;
use kube::{api::ListParams, core::Request};
use tokio::time::sleep;

use super::plane::{PATIENCE, Plane};
use super::report::Target::AtMost;
use super::report::{Report, Series, float};
use super::restart::Recovery;
use super::{Args, objects, seed, usage};

/// Long enough for each watch to be renewed, and for each periodic look at the whole index.
const IDLE: Duration = Duration::from_mins(1);
const COLLECTIONS: [&str; 5] = [
    "/api/v1/nodes",
    "/api/v1/services",
    "/api/v1/pods",
    "/apis/networking.k8s.io/v1/ipaddresses",
    "/apis/ipam.cadastre.dev/v1/ipallocations",
];

#[derive(Default)]
struct Figures {
    listing: Series,
    ready: Series,
    check: Series,
    memory: Series,
    memory_after_restart: Series,
    idle: Series,
    recovery: Recovery,
}

/// The rounds share one population.
pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let nodes = args.scaled(5000);
    println!("\n{nodes} Nodes, {} Services and {} pods", 2 * nodes, 27 * nodes);
    let mut plane = Plane::with_cadastre(1, objects::pools_with_pods()).await?;
    seed::large_cluster(&mut plane, nodes, 27 * nodes).await?;
    println!("At its first start, the replica's peak memory is {:.0} MiB.", peak_memory(&mut plane)?);
    let mut figures = Figures::default();
    for _ in 0..args.rounds {
        figures.add_round(&mut plane).await?;
        // One more is the API server's own Service, and each round adds a few.
        let [in_use, _] = plane.claims().await?;
        ensure!(in_use > float(30 * nodes), "the webhook counts {in_use} claims in use");
    }
    let Figures { listing, ready, check, memory, memory_after_restart, idle, recovery } = figures;
    report.judge("Large cluster: the webhook's peak memory, MiB", &memory, AtMost(250.0));
    report.judge("Large cluster: the same after listing again", &memory_after_restart, AtMost(250.0));
    report.judge("Large cluster: time to ready over listing", &ready.over(&listing), AtMost(1.2));
    report.judge("Large cluster: time of `check` over listing", &check.over(&listing), AtMost(2.0));
    report.judge("Large cluster: percent of a core when idle", &idle, AtMost(1.0));
    recovery.judge(report);
    Ok(())
}

impl Figures {
    async fn add_round(&mut self, plane: &mut Plane) -> Result<()> {
        plane.cadastre()?.kill();
        let list_all = async |plane: &mut Plane| {
            try_join_all(COLLECTIONS.map(|collection| list(&plane.cluster, collection))).await.map(drop)
        };
        self.listing.0.push(seconds_for("listing", plane, list_all).await?);
        self.ready.0.push(seconds_for("until ready", plane, Plane::start_replica).await?);
        let check = async |plane: &mut Plane| plane.cluster.kubectl(["ipam", "check"]).ok().await.map(drop);
        self.check.0.push(seconds_for("check", plane, check).await?);

        plane.settle().await?;
        let before = plane.replica_cpu()?;
        sleep(IDLE).await;
        self.idle.0.push((plane.replica_cpu()? - before) / 10.0 / IDLE.as_secs_f64());
        self.memory.0.push(peak_memory(plane)?);

        self.recovery.measure(plane).await?;
        until_all_is_watched(plane).await?;
        self.memory_after_restart.0.push(peak_memory(plane)?);
        Ok(())
    }
}

async fn seconds_for(what: &str, plane: &mut Plane, work: impl AsyncFnOnce(&mut Plane) -> Result<()>) -> Result<f64> {
    plane.settle().await?;
    let began = Instant::now();
    work(plane).await?;
    println!("  {what}: {:.1?}", began.elapsed());
    Ok(began.elapsed().as_secs_f64())
}

fn peak_memory(plane: &mut Plane) -> Result<f64> {
    usage::peak_memory(plane.cadastre()?.process()?.pid())
}

/// A restart of the API server breaks every watch, and the webhook lists all again beside its index.
async fn until_all_is_watched(plane: &mut Plane) -> Result<()> {
    eventually_within(PATIENCE, "the webhook watches again", async || {
        let metrics = plane.cluster.api_server_metrics().await?;
        // Only the webhook asks for claims, and a watch follows its list.
        let watches = metrics.get("apiserver_longrunning_requests", &[("resource", "ipallocations")]);
        ensure!(watches >= Some(1.0), "it has no watch on claims");
        Ok(())
    })
    .await?;
    plane.settle().await
}

/// In the same pages as Cadastre, but without reading the objects.
async fn list(user: &User, collection: &str) -> Result<()> {
    let page = |params: &ListParams| Request::new(collection).list(params);
    Ok(for_each_listed(&user.client(), ListParams::default(), PATIENCE, page, |_| Ok(())).await.map(drop)?)
}
