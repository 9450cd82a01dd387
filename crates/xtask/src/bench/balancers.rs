//! Load-balancer addresses, beside MetalLB's own allocator.

use anyhow::Result;
use cadastre_api::keys;
use cadastre_testkit::User;
use cadastre_testkit::metallb::{Assignment, MetalLb};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::Args;
use super::bursts::{BURST, Figures, let_rest, recovered};
use super::load::{Burst, CLIENTS};
use super::objects::{self, BALANCER_RANGE};
use super::plane::Plane;
use super::report::Report;
use super::report::Target::{AtLeast, AtMost};
use super::watch::Watch;

const POOL: &str = "public";

#[derive(Clone, Copy)]
enum Side {
    MetalLbAlone,
    DeliveryStatus,
    DeliveryMetalLb,
}

impl Side {
    const ALL: [Self; 3] = [Self::MetalLbAlone, Self::DeliveryStatus, Self::DeliveryMetalLb];

    fn name(self) -> &'static str {
        match self {
            Self::MetalLbAlone => "MetalLB alone",
            Self::DeliveryStatus => "Cadastre, delivery Status",
            Self::DeliveryMetalLb => "Cadastre, delivery MetalLB",
        }
    }

    async fn prepare(self, with_node_ports: bool) -> Result<Plane> {
        let cadastre = |delivery| {
            let pool = json!({"ranges": [BALANCER_RANGE], "delivery": delivery});
            Plane::with_cadastre(1, json!({"pools": {"loadBalancer": {POOL: pool}}}))
        };
        let (mut plane, assignment) = match self {
            Self::MetalLbAlone => (Plane::bare().await?, Some(Assignment::Automatic)),
            Self::DeliveryStatus => (cadastre("Status").await?, None),
            Self::DeliveryMetalLb => (cadastre("MetalLB").await?, Some(Assignment::Manual)),
        };
        if let Some(assignment) = assignment {
            let metallb = plane.metallb.insert(MetalLb::start(&plane.cluster).await?.into());
            metallb.set_pool(POOL, &[BALANCER_RANGE], assignment).await?;
        }
        burst(&plane.cluster, "warm", 2 * CLIENTS, with_node_ports).await?;
        recovered(plane).await
    }
}

/// Ends when every status shows an address. Every side bears the same watch.
async fn burst(user: &User, prefix: &str, count: usize, with_node_ports: bool) -> Result<Burst> {
    let is_new = |service: &Value| service["metadata"]["name"].as_str().is_some_and(|name| name.starts_with(prefix));
    let watch = Watch::from_now(user, "/api/v1/services").await?.until(count, |service| {
        service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str().filter(|_| is_new(service))
    });
    let services = (0..count).map(|number| objects::balancer(&format!("{prefix}-{number}"), with_node_ports));
    Burst::send(
        user,
        services,
        CLIENTS,
        |reply| reply["metadata"]["annotations"][keys::LOAD_BALANCER_IPS].as_str(),
        watch,
    )
    .await
}

#[derive(Default)]
struct Results {
    /// Until a client has the address. Its CPU times last until every status shows one.
    known: Figures,
    /// Until the status shows it.
    shown: Figures,
}

/// Each side in turn, beginning with another in each round.
async fn compare(args: &Args, with_node_ports: bool) -> Result<[Results; 3]> {
    let count = args.scaled(BURST);
    let mut results = Side::ALL.map(|_| Results::default());
    for round in 0..usize::from(args.rounds) {
        // The machine's speed drifts, so no control plane starts between two bursts of a round.
        let mut planes = try_join_all(Side::ALL.map(|side| side.prepare(with_node_ports))).await?;
        try_join_all(planes.iter_mut().map(Plane::settle)).await?;
        for turn in 0..planes.len() {
            let side = (round + turn) % planes.len();
            let (plane, Results { known, shown }) = (&mut planes[side], &mut results[side]);
            let before = plane.cpu()?;
            let burst = burst(&plane.cluster, "burst", count, with_node_ports).await?;
            known.add_cpu(before, plane.cpu()?, count);
            known.add_timing(&burst.until_known()?);
            shown.add_timing(&burst.until_watched()?);
            let_rest(plane).await?;
        }
    }
    Ok(results)
}

fn print(results: &[Results; 3]) {
    println!(
        "| Allocator | With an address: per second | p99, ms | In the status: per second | p99, ms \
         | CPU ms per create: API server | etcd | Allocator | Clients |"
    );
    for (side, Results { known, shown }) in Side::ALL.iter().zip(results) {
        let times = [&known.rate, &known.p99, &shown.rate, &shown.p99].map(ToString::to_string);
        let cpu = known.cpu.each_ref().map(|series| format!("{:.2}", series.median()));
        println!("| {} | {} | {} |", side.name(), times.join(" | "), cpu.join(" | "));
    }
    println!("\n| Until the status shows it, over MetalLB alone | Rate | p99 |");
    let [Results { shown: theirs, .. }, ours @ ..] = results;
    for (side, Results { shown, .. }) in Side::ALL[1..].iter().zip(ours) {
        println!("| {} | {} | {} |", side.name(), shown.rate.over(&theirs.rate), shown.p99.over(&theirs.p99));
    }
    println!();
}

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    // A Service takes a node port by default. The API server gives those out one at a time, which paces the creates.
    for (with_node_ports, variant) in [(true, "with node ports"), (false, "without node ports")] {
        println!("\n{} Services of type LoadBalancer from {CLIENTS} clients, {variant}", args.scaled(BURST));
        let results = compare(args, with_node_ports).await?;
        print(&results);
        let [Results { known: theirs, .. }, ours @ ..] = &results;
        for (side, Results { known, .. }) in Side::ALL[1..].iter().zip(ours) {
            let what = |measure| format!("{}, {variant}: {measure} over MetalLB's", side.name());
            report.judge(&what("rate"), &known.rate.over(&theirs.rate), AtLeast(1.5));
            report.judge(&what("p99"), &known.p99.over(&theirs.p99), AtMost(0.2));
        }
    }
    Ok(())
}
