//! A thousand creates from 32 clients.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cadastre_testkit::{User, eventually};
use futures::future::try_join_all;

use super::floor::Duties;
use super::load::{self, CLIENTS, Timing};
use super::objects::{self, Kind};
use super::plane::{Allocator, Plane};
use super::report::Target::{AtLeast, AtMost};
use super::report::{Report, Series, float};
use super::{Args, profile, seed};

pub const BURST: usize = 1000;
/// Longer than Cadastre waits before it adopts an object, writes a pool's status or surveys its index.
const AFTERMATH: Duration = Duration::from_millis(2200);

#[derive(Default)]
pub struct Figures {
    pub rate: Series,
    pub p99: Series,
    /// In the order of [`Plane::cpu`].
    pub cpu: [Series; 4],
    /// Milliseconds from the last answer until Cadastre has every address on record as in use.
    settling: Series,
}

impl Figures {
    async fn measure(&mut self, plane: &mut Plane, kind: Kind, prefix: &str, count: usize) -> Result<()> {
        let claims = if plane.cadastre().is_ok() { Some(plane.claims().await?) } else { None };
        let before = plane.cpu()?;
        let timing = load::create(&plane.cluster, kind, prefix, count, CLIENTS).await?;
        let ended = Instant::now();
        self.add_cpu(before, plane.cpu()?, count);
        self.add_timing(&timing);
        if let Some([in_use, _]) = claims {
            eventually("the ledger has settled", async || {
                let [now, pending] = plane.claims().await?;
                ensure!(
                    now >= in_use + float(count) && pending < 1.0,
                    "{now} claims are in use, and {pending} pending"
                );
                Ok(())
            })
            .await?;
            self.settling.0.push(ended.elapsed().as_secs_f64() * 1000.0);
        }
        Ok(())
    }

    pub fn add_cpu(&mut self, before: [f64; 4], after: [f64; 4], count: usize) {
        for ((series, before), after) in self.cpu.iter_mut().zip(before).zip(after) {
            series.0.push((after - before) / float(count));
        }
    }

    pub fn add_timing(&mut self, timing: &Timing) {
        self.rate.0.push(timing.rate());
        self.p99.0.push(timing.milliseconds.percentile(99));
    }
}

async fn prepare(allocator: Allocator, kind: Kind, present: usize) -> Result<Plane> {
    warmed_up(Plane::start(allocator).await?, kind, present).await
}

pub async fn warmed_up(mut plane: Plane, kind: Kind, present: usize) -> Result<Plane> {
    if present > 0 {
        let services = seed::services(&mut plane, present, |name| Kind::Service.object(name)).await?;
        seed::store(&mut plane, services).await?;
    }
    load::warm_up(&plane.cluster, kind).await?;
    recovered(plane).await
}

/// So that no burst pays for its warm-up.
pub async fn recovered(plane: Plane) -> Result<Plane> {
    // In that time the controller's allowance of 30 requests comes back too, at 20 a second.
    tokio::time::sleep(AFTERMATH).await;
    plane.collect_garbage().await?;
    Ok(plane)
}

/// So that what an allocator puts off does not weigh on the next one's turn.
pub async fn let_rest(plane: &mut Plane) -> Result<()> {
    if plane.cadastre().is_ok() {
        tokio::time::sleep(AFTERMATH).await;
    }
    plane.settle().await
}

/// Each allocator in turn, beginning with another in each round.
async fn compare<const N: usize>(
    args: &Args,
    allocators: [Allocator; N],
    kind: Kind,
    present: usize,
) -> Result<[Figures; N]> {
    let count = args.scaled(BURST);
    println!("\n{count} {}s from {CLIENTS} clients, with {present} present", kind.name());
    let mut figures = allocators.map(|_| Figures::default());
    for round in 0..usize::from(args.rounds) {
        // Its rate limit sets its speed, so further rounds would only take a minute each.
        let takes_part = |place: &usize| round == 0 || allocators[*place] != Allocator::Controller;
        let order: Vec<usize> = (0..N).map(|turn| (round + turn) % N).filter(takes_part).collect();
        // The machine's speed drifts, so no control plane starts between two bursts of a round.
        let mut planes = try_join_all(order.iter().map(|place| prepare(allocators[*place], kind, present))).await?;
        try_join_all(planes.iter_mut().map(Plane::settle)).await?;
        for (place, plane) in order.iter().zip(&mut planes) {
            figures[*place].measure(plane, kind, "burst", count).await?;
            let_rest(plane).await?;
        }
        if let Some(dir) = args.profiles.as_ref().filter(|_| round + 1 == usize::from(args.rounds)) {
            for (place, plane) in order.iter().zip(&planes) {
                let name = format!("{} {present} {}.pprof", kind.name(), allocators[*place].name());
                let name = name.to_lowercase().replace(',', "").replace(' ', "-");
                profile::save(&plane.cluster, kind, &dir.join(name)).await?;
            }
        }
    }
    println!("| Allocator | Per second | p99, ms | CPU ms per create: API server | etcd | Allocator | Clients |");
    for (allocator, Figures { rate, p99, cpu, .. }) in allocators.iter().zip(&figures) {
        let cpu = cpu.each_ref().map(|series| format!("{:.2}", series.median()));
        println!("| {} | {rate} | {p99} | {} |", allocator.name(), cpu.join(" | "));
    }
    for Figures { settling, .. } in figures.iter().filter(|figures| !figures.settling.0.is_empty()) {
        println!("The ledger has settled {settling} ms after the last answer.");
    }
    Ok(figures)
}

/// Many short turns on control planes that last. They even out the machine's drift, which is larger than most of the
/// differences that are looked for.
pub async fn take_turns(args: &Args, planes: &mut [Plane], kind: Kind) -> Result<Vec<Figures>> {
    let (count, turns) = (args.scaled(BURST / 4), 4 * usize::from(args.rounds));
    println!("\n{turns} turns of {count} {}s from {CLIENTS} clients", kind.name());
    try_join_all(planes.iter_mut().map(Plane::settle)).await?;
    let mut figures: Vec<Figures> = planes.iter().map(|_| Figures::default()).collect();
    for turn in 0..turns {
        for step in 0..planes.len() {
            let place = (turn + step) % planes.len();
            figures[place].measure(&mut planes[place], kind, &format!("turn-{turn}"), count).await?;
            let_rest(&mut planes[place]).await?;
        }
    }
    Ok(figures)
}

/// What each step from the floor to Cadastre costs.
pub async fn steps(args: &Args) -> Result<()> {
    let [write, claim, watch] = [Duties::Write, Duties::Claim, Duties::Watch].map(Allocator::Floor);
    let allocators = [Allocator::UnlimitedController, write, claim, watch, Allocator::Cadastre];
    let mut planes = try_join_all(allocators.map(|allocator| prepare(allocator, Kind::Node, 0))).await?;
    let figures = take_turns(args, &mut planes, Kind::Node).await?;
    println!("| Allocator | Rate over the floor's | CPU ms per create: API server | etcd | Allocator | Clients |");
    for (allocator, Figures { rate, cpu, .. }) in allocators.iter().zip(&figures) {
        // A short turn may or may not meet a garbage collection, and the mean counts those in.
        let cpu = cpu.each_ref().map(|series| format!("{:.2}", series.mean()));
        println!("| {} | {} | {} |", allocator.name(), rate.over(&figures[1].rate), cpu.join(" | "));
    }
    Ok(())
}

pub async fn nodes(args: &Args, report: &mut Report) -> Result<()> {
    let allocators =
        [Allocator::Controller, Allocator::UnlimitedController, Allocator::Floor(Duties::Write), Allocator::Cadastre];
    let [limited, unlimited, floor, ours] = compare(args, allocators, Kind::Node, 0).await?;
    report.judge("Nodes: rate over built-in", &ours.rate.over(&limited.rate), AtLeast(15.0));
    report.judge("Nodes: rate over built-in, limit lifted", &ours.rate.over(&unlimited.rate), AtLeast(1.1));
    report.judge("Nodes: p99 over built-in, limit lifted", &ours.p99.over(&unlimited.p99), AtMost(0.25));
    println!("The rate is {} times the floor's.", ours.rate.over(&floor.rate));
    Ok(())
}

pub async fn services(args: &Args, present: usize, target: f64, report: &mut Report) -> Result<()> {
    let allocators = [Allocator::ApiServer, Allocator::Floor(Duties::Write), Allocator::Cadastre];
    let [built_in, floor, ours] = compare(args, allocators, Kind::Service, present).await?;
    let what = format!("Services, {present} present: rate over built-in");
    report.judge(&what, &ours.rate.over(&built_in.rate), AtLeast(target));
    println!("The rate is {} times the floor's.", ours.rate.over(&floor.rate));
    Ok(())
}

pub async fn writes(args: &Args, report: &mut Report) -> Result<()> {
    let count = args.scaled(BURST);
    println!("\nWrites for {count} Nodes, and then {count} Services, through two replicas");
    let mut figures = [Kind::Node, Kind::Service].map(|kind| (kind, Series::default()));
    for _ in 0..args.rounds {
        let mut plane = Plane::with_cadastre(2, objects::pools()).await?;
        // With no warm-up, since the replicas collide most when both start at the same address.
        for (kind, series) in &mut figures {
            plane.settle().await?;
            let before = cadastres_writes(&plane.cluster).await?;
            load::create(&plane.cluster, *kind, "burst", count, CLIENTS).await?;
            tokio::time::sleep(AFTERMATH).await;
            let writes = cadastres_writes(&plane.cluster).await? - before;
            ensure!(writes >= float(count), "the API server's metrics show {writes} writes for {count} claims");
            println!("  {}s: {writes}", kind.name());
            series.0.push(writes / float(count));
        }
    }
    for (kind, series) in figures {
        report.judge(&format!("{}s: writes per address, two replicas", kind.name()), &series, AtMost(1.1));
    }
    Ok(())
}

/// As the API server counts them, failed ones too: claims, pool statuses, events and Node patches.
async fn cadastres_writes(admin: &User) -> Result<f64> {
    let metrics = admin.api_server_metrics().await?;
    let count = |label, verb| metrics.get("apiserver_request_total", &[label, ("verb", verb)]).unwrap_or_default();
    let ours = [("group", "ipam.cadastre.dev"), ("resource", "events")];
    let writes =
        ours.into_iter().flat_map(|label| ["POST", "PUT", "PATCH", "APPLY", "DELETE"].map(|verb| count(label, verb)));
    Ok(writes.sum::<f64>() + count(("resource", "nodes"), "PATCH"))
}
