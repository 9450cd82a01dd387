//! What it costs a replica to have 1,000 pools, against 100.

use std::time::Duration;

use anyhow::{Result, ensure};
use cadastre_testkit::eventually_within;
use serde_json::{Value, json};

use super::objects::{Kind, NAMESPACE};
use super::plane::Plane;
use super::report::Target::AtMost;
use super::report::{Report, Series, float};
use super::{Args, load};

const POOL: &str = "ServiceIPPool";
const PATIENCE: Duration = Duration::from_mins(10);
const SERVICES: usize = 500;
const EDITS: usize = 10;
/// Longer than a replica gathers changes before it writes a status or a summary.
const GATHERING: Duration = Duration::from_millis(1500);

/// Milliseconds of the replica's CPU.
#[derive(Default)]
struct Costs {
    all_pools: Series,
    service: Series,
    edit: Series,
}

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let mut sides = [args.scaled(100), args.scaled(100) * 10].map(|count| (count, Costs::default()));
    for _ in 0..args.rounds {
        for (count, costs) in &mut sides {
            measure(*count, costs).await?;
        }
    }
    println!("\n| Pools | The replica's CPU ms: to create them | For a Service | For an edit |");
    for (count, Costs { all_pools, service, edit }) in &sides {
        println!("| {count} | {all_pools} | {service} | {edit} |");
    }
    let [(_, few), (_, many)] = sides;
    report.judge("Ten times the pools: CPU to create them", &many.all_pools.over(&few.all_pools), AtMost(12.0));
    report.judge("Ten times the pools: CPU for a Service", &many.service.over(&few.service), AtMost(2.0));
    report.judge("Ten times the pools: CPU for an edit", &many.edit.over(&few.edit), AtMost(2.0));
    Ok(())
}

/// The first serves the benchmark's namespace. No two are next to each other.
fn pool(number: usize) -> Value {
    let (range, namespace) = match number {
        0 => ("10.96.2.0/23".to_owned(), NAMESPACE.to_owned()),
        _ => (format!("10.96.{}.{}/28", 8 + number / 8, number % 8 * 32), format!("team-{number}")),
    };
    let spec =
        json!({"ranges": [range], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}});
    json!({"apiVersion": "ipam.cadastre.dev/v1", "kind": POOL, "metadata": {"name": format!("team-{number}")}, "spec": spec})
}

async fn measure(count: usize, costs: &mut Costs) -> Result<()> {
    let mut plane = Plane::with_cadastre(1, json!({})).await?;
    let mut before = at_rest(&mut plane).await?;
    let mut spent = |now: f64| now - std::mem::replace(&mut before, now);
    for number in 0..count {
        plane.cluster.create(&pool(number)).await?;
    }
    eventually_within(PATIENCE, "every pool has its status and its summary", async || {
        tokio::time::sleep(GATHERING).await;
        let (pools, summaries) = (plane.cluster.list(POOL, "").await?, plane.cluster.list("IPPoolSummary", "").await?);
        ensure!(summaries.len() > count && pools.iter().all(|pool| pool["status"]["ipv4"].is_object()), "not yet");
        Ok(())
    })
    .await?;
    costs.all_pools.0.push(spent(at_rest(&mut plane).await?));

    load::create(&plane.cluster, Kind::Service, "web", SERVICES, load::CLIENTS).await?;
    costs.service.0.push(spent(at_rest(&mut plane).await?) / float(SERVICES));

    // Each edit is dealt with before the next, so that none shares its cost with another.
    for number in 1..=EDITS {
        let range = format!("10.96.4.{number}");
        let ranges = [pool(number)["spec"]["ranges"][0].take(), range.into()];
        plane.cluster.patch(POOL, &format!("team-{number}"), &json!({"spec": {"ranges": ranges}})).await?;
        at_rest(&mut plane).await?;
    }
    costs.edit.0.push(spent(plane.replica_cpu()?) / float(EDITS));
    Ok(())
}

/// The replica's CPU so far, once it has nothing left to do.
async fn at_rest(plane: &mut Plane) -> Result<f64> {
    tokio::time::sleep(GATHERING).await;
    plane.settle().await?;
    plane.replica_cpu()
}
