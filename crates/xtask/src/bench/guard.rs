//! What the outage guard adds to a Service create.

use anyhow::Result;
use cadastre_testkit::{Cadastre, eventually};
use futures::future::try_join_all;
use serde_json::json;

use super::objects::{self, Kind};
use super::plane::Plane;
use super::report::Report;
use super::report::Target::AtLeast;
use super::{Args, bursts};

/// The pool that serves the burst, and a /28 for each other tenant.
async fn with_pools(on_outage: &str, count: usize) -> Result<Plane> {
    let mut plane = Plane::with(Cadastre::options().values(json!({"services": {"onOutage": on_outage}}))).await?;
    if on_outage == "refuse" {
        // The chart has this policy and this hook in either mode, but they count as a part of the guard's cost.
        plane.cluster.delete("ValidatingAdmissionPolicyBinding", "cadastre-guard").await?;
        let hooks = plane.cluster.get("MutatingWebhookConfiguration", "cadastre").await?["webhooks"].take();
        let others: Vec<_> = hooks
            .as_array()
            .into_iter()
            .flatten()
            .filter(|hook| hook["name"] != "vouchers.ipam.cadastre.dev")
            .collect();
        plane.cluster.patch("MutatingWebhookConfiguration", "cadastre", &json!({"webhooks": others})).await?;
    }
    for number in 0..count {
        let (range, tenant) = match number {
            0 => ("10.96.128.0-10.96.255.254".into(), objects::NAMESPACE.into()),
            _ => (format!("10.96.{}.{}/28", 1 + number / 8, number % 8 * 32), format!("tenant-{number}")),
        };
        let spec =
            json!({"ranges": [range], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant}}});
        let metadata = json!({"name": tenant});
        let pool =
            json!({"apiVersion": "ipam.cadastre.dev/v1", "kind": "ServiceIPPool", "metadata": metadata, "spec": spec});
        plane.cluster.create(&pool).await?;
    }
    plane.settle().await?;
    eventually("every pool has its status", async || {
        let pools = plane.cluster.list("ServiceIPPool", "").await?;
        anyhow::ensure!(pools.iter().all(|pool| pool["status"].is_object()));
        Ok(())
    })
    .await?;
    bursts::warmed_up(plane, Kind::Service, 0).await
}

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    for count in [30, args.scaled(1000)] {
        let mut planes = try_join_all(["guard", "refuse"].map(|on_outage| with_pools(on_outage, count))).await?;
        let figures = bursts::take_turns(args, &mut planes, Kind::Service).await?;
        let (guard, refuse) = (&figures[0], &figures[1]);
        let [with, without] =
            [guard, refuse].map(|figures| figures.cpu.iter().map(super::report::Series::mean).sum::<f64>());
        println!("| With {count} pools | guard | refuse | Ratio |");
        println!("| Per second | {} | {} | {} |", guard.rate, refuse.rate, guard.rate.over(&refuse.rate));
        println!("| CPU ms per create, in all | {with:.2} | {without:.2} | {:.3} |", with / without);
        let what = format!("Services, {count} pools: rate with the guard over without");
        report.judge(&what, &guard.rate.over(&refuse.rate), AtLeast(0.95));
    }
    Ok(())
}
