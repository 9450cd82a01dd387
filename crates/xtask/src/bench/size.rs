//! A large cluster: the webhook's memory, its time to ready, and `kubectl ipam check`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cadastre_testkit::{Replica, User, eventually_within};
use futures::future::try_join_all;
use serde_json::{Value, value::RawValue};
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

#[derive(Default)]
struct Figures {
    list: Series,
    ready: Series,
    check: Series,
    memory: Series,
    memory_after_relist: Series,
}

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let tenth = measure(args, args.scaled(500)).await?;
    let full = measure(args, args.scaled(500) * 10).await?;
    report.judge("Large cluster: the webhook's peak memory, MiB", &full.memory, AtMost(200.0));
    report.judge("Large cluster: the same after listing again", &full.memory_after_relist, AtMost(200.0));
    for (what, full_time, tenth_time) in
        [("to ready", &full.ready, &tenth.ready), ("of `check`", &full.check, &tenth.check)]
    {
        report.judge(&format!("Large cluster: time {what} over listing"), &full_time.over(&full.list), AtMost(2.0));
        report.judge(&format!("Large cluster: time {what} over a tenth's"), &full_time.over(tenth_time), AtMost(10.0));
    }
    println!("The listing itself takes {} times a tenth's.", full.list.over(&tenth.list));
    Ok(())
}

/// The rounds share one population, which none of them changes.
async fn measure(args: &Args, nodes: usize) -> Result<Figures> {
    let (services, pods) = (2 * nodes, 10 * nodes);
    println!("\n{nodes} Nodes, {services} Services and {pods} pods");
    let mut plane = Plane::with_cadastre(1, objects::pools_with_pods()).await?;
    let copies = [
        seed::nodes(&mut plane, nodes).await?,
        seed::services(&mut plane, services).await?,
        seed::pods(&mut plane, pods, nodes).await?,
    ];
    seed::store(&mut plane, copies.into_iter().flatten()).await?;

    let mut figures = Figures::default();
    for _ in 0..args.rounds {
        plane.cadastre()?.kill();
        let listing = async |plane: &mut Plane| {
            try_join_all(COLLECTIONS.map(|collection| list(&plane.cluster, collection))).await.map(drop)
        };
        figures.list.0.push(seconds(&mut plane, listing).await?);
        figures.ready.0.push(seconds(&mut plane, async |plane| start(plane.cadastre()?).await).await?);
        let check = async |plane: &mut Plane| plane.cluster.kubectl(["ipam", "check"]).ok().await.map(drop);
        figures.check.0.push(seconds(&mut plane, check).await?);

        let replica = plane.cadastre()?;
        figures.memory.0.push(usage::peak_memory(replica.process()?.pid())?);
        // One more is the API server's own Service.
        let in_use = replica.metrics().await?.get("cadastre_claims", &[("state", "in-use")]).unwrap_or_default();
        ensure!((in_use - float(nodes + services + pods + 1)).abs() < 0.5, "the webhook counts {in_use} claims in use");
    }
    figures.memory_after_relist.0.push(memory_after_relist(&mut plane).await?);
    let Figures { list, ready, check, memory, memory_after_relist } = &figures;
    println!("| Listing, s | Ready, s | Check, s | Peak MiB | After listing again |");
    println!("| {list} | {ready} | {check} | {memory} | {memory_after_relist} |");
    Ok(figures)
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

async fn seconds(plane: &mut Plane, work: impl AsyncFnOnce(&mut Plane) -> Result<()>) -> Result<f64> {
    plane.settle().await?;
    let began = Instant::now();
    work(plane).await?;
    Ok(began.elapsed().as_secs_f64())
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

/// Fetches every page as JSON, and reads no more of it than the token for the next.
async fn list(user: &User, collection: &str) -> Result<()> {
    let mut token = String::new();
    loop {
        let request = http::Request::get(format!("{collection}?limit=1000&continue={token}")).body(Vec::new())?;
        let text = user.client().request_text(request).await?;
        let page: HashMap<&str, &RawValue> = serde_json::from_str(&text)?;
        let metadata: Value = serde_json::from_str(page.get("metadata").map_or("", |metadata| metadata.get()))?;
        match metadata["continue"].as_str() {
            None | Some("") => return Ok(()),
            Some(next) => next.clone_into(&mut token),
        }
    }
}
