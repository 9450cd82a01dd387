//! A large cluster: the webhook's memory, its time to ready, and `kubectl ipam check`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cadastre_cluster::for_each_listed;
use cadastre_testkit::{Cadastre, Replica, User, eventually_within};
use futures::future::try_join_all;
use kube::{api::ListParams, core::Request};
use tokio::time::sleep;

use super::plane::Plane;
use super::report::Target::AtMost;
use super::report::{Report, Series, float};
use super::{Args, objects, seed, usage};

const PATIENCE: Duration = Duration::from_mins(3);
const COLLECTIONS: [&str; 5] = [
    "/api/v1/nodes",
    "/api/v1/services",
    "/api/v1/pods",
    "/apis/networking.k8s.io/v1/ipaddresses",
    "/apis/ipam.cadastre.dev/v1/ipallocations",
];

/// Seconds of waiting, and seconds of CPU in our own program.
#[derive(Default)]
struct Times {
    elapsed: Series,
    own: Series,
}

/// The rounds share one population, which none of them changes.
struct Population {
    plane: Plane,
    addresses: usize,
    /// Runs for each figure. One run on a small cluster is over before the API server collects its garbage.
    repeats: usize,
    list: Series,
    ready: Times,
    check: Times,
    memory: Series,
}

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let nodes = args.scaled(500);
    let (mut tenth, mut full) = (Population::seed(nodes, 10).await?, Population::seed(nodes * 10, 1).await?);
    for _ in 0..args.rounds {
        tenth.time_listing().await?;
        full.time_listing().await?;
        full.time_start().await?;
        tenth.time_start().await?;
        tenth.time_check().await?;
        full.time_check().await?;
    }
    println!("\n| Addresses | Listing, s | Ready, s | Own CPU, s | Check, s | Own CPU, s | Peak MiB |");
    for Population { addresses, list, ready, check, memory, .. } in [&tenth, &full] {
        let (Times { elapsed: ready, own: webhook }, Times { elapsed: check, own: plugin }) = (ready, check);
        println!("| {addresses} | {list} | {ready} | {webhook} | {check} | {plugin} | {memory} |");
    }
    let after_relist = Series(vec![memory_after_relist(&mut full.plane).await?]);
    report.judge("Large cluster: the webhook's peak memory, MiB", &full.memory, AtMost(200.0));
    report.judge("Large cluster: the same after listing again", &after_relist, AtMost(200.0));
    for (what, large, small) in [("to ready", &full.ready, &tenth.ready), ("of `check`", &full.check, &tenth.check)] {
        let (over_listing, growth) = (large.elapsed.over(&full.list), large.elapsed.over(&small.elapsed));
        report.judge(&format!("Large cluster: time {what} over listing"), &over_listing, AtMost(2.0));
        report.judge(&format!("Large cluster: time {what} over a tenth's"), &growth, AtMost(10.0));
        println!("Our own CPU time {what} is {} times a tenth's.", large.own.over(&small.own));
    }
    println!("The listing itself takes {} times a tenth's.", full.list.over(&tenth.list));
    Ok(())
}

impl Population {
    async fn seed(nodes: usize, repeats: usize) -> Result<Self> {
        let (services, pods) = (2 * nodes, 10 * nodes);
        println!("\n{nodes} Nodes, {services} Services and {pods} pods");
        let mut plane = Plane::with_cadastre(1, objects::pools_with_pods()).await?;
        seed::large_cluster(&mut plane, nodes).await?;
        let (list, ready, check, memory) = Default::default();
        Ok(Self { plane, addresses: nodes + services + pods, repeats, list, ready, check, memory })
    }

    /// Adds the mean of the repeats to `times`. `work` returns its program's milliseconds of CPU.
    async fn time(
        plane: &mut Plane,
        repeats: usize,
        times: &mut Times,
        prepare: fn(&mut Cadastre),
        work: impl AsyncFn(&mut Plane) -> Result<f64>,
    ) -> Result<()> {
        plane.settle().await?;
        let (mut elapsed, mut own) = (Duration::ZERO, 0.0);
        for _ in 0..repeats {
            prepare(plane.cadastre()?);
            let began = Instant::now();
            own += work(plane).await?;
            elapsed += began.elapsed();
        }
        times.elapsed.0.push(elapsed.as_secs_f64() / float(repeats));
        times.own.0.push(own / 1000.0 / float(repeats));
        // What follows from this work must not weigh on the other population's figure.
        plane.settle().await
    }

    async fn time_listing(&mut self) -> Result<()> {
        let mut times = Times::default();
        Self::time(&mut self.plane, self.repeats, &mut times, Cadastre::kill, async |plane| {
            try_join_all(COLLECTIONS.map(|collection| list(&plane.cluster, collection))).await.map(|_| 0.0)
        })
        .await?;
        self.list.0.extend(times.elapsed.0);
        Ok(())
    }

    async fn time_start(&mut self) -> Result<()> {
        Self::time(&mut self.plane, self.repeats, &mut self.ready, Cadastre::kill, async |plane| {
            start(plane.cadastre()?).await?;
            usage::cpu(plane.cadastre()?.process()?.pid())
        })
        .await
    }

    async fn time_check(&mut self) -> Result<()> {
        Self::time(
            &mut self.plane,
            self.repeats,
            &mut self.check,
            |_| (),
            async |plane| {
                let before = usage::cpu_of_ended_children()?;
                plane.cluster.kubectl(["ipam", "check"]).ok().await?;
                Ok(usage::cpu_of_ended_children()? - before)
            },
        )
        .await?;
        let replica = self.plane.cadastre()?;
        self.memory.0.push(usage::peak_memory(replica.process()?.pid())?);
        // One more is the API server's own Service.
        let in_use = replica.metrics().await?.get("cadastre_claims", &[("state", "in-use")]).unwrap_or_default();
        ensure!((in_use - float(self.addresses + 1)).abs() < 0.5, "the webhook counts {in_use} claims in use");
        Ok(())
    }
}

/// A restart of the API server breaks every watch, and the webhook lists all again beside its index.
async fn memory_after_relist(plane: &mut Plane) -> Result<f64> {
    plane.cluster.restart_api_server().await?;
    eventually_within(PATIENCE, "the webhook watches again", async || {
        let metrics = plane.cluster.api_server_metrics().await?;
        // Only the webhook asks for claims, and a watch follows its list.
        let watches = metrics.get("apiserver_longrunning_requests", &[("resource", "ipallocations")]);
        ensure!(watches >= Some(1.0), "it has no watch on claims");
        Ok(())
    })
    .await?;
    plane.settle().await?;
    usage::peak_memory(plane.cadastre()?.process()?.pid())
}

/// Asks more often than [`Replica::wait_ready`], whose pauses would show in the figure.
async fn start(replica: &mut Replica) -> Result<()> {
    replica.spawn()?;
    let began = Instant::now();
    while !replica.http_get("/readyz").await.is_ok_and(|(status, _)| status == 200) {
        replica.process()?.ensure_running()?;
        ensure!(began.elapsed() < PATIENCE, "the webhook does not become ready");
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// In the same pages as Cadastre, but without reading the objects.
async fn list(user: &User, collection: &str) -> Result<()> {
    let page = |params: &ListParams| Request::new(collection).list(params);
    Ok(for_each_listed(&user.client(), ListParams::default(), PATIENCE, page, |_| Ok(())).await.map(drop)?)
}
