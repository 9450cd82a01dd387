//! Publishing many addresses to a real NetBox.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cadastre_testkit::eventually_within;
use cadastre_testkit::netbox::{Call, NetBox, Program, Proxy};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::plane::Plane;
use super::report::Target::AtMost;
use super::report::{Report, Series, float};
use super::{Args, load, objects, usage};

const IDLE_TIME: Duration = Duration::from_secs(70);

/// It has one round, since nearly all the time is NetBox's own.
pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let count = args.scaled(10_000);
    println!("\nPublishing {count} reserved addresses to NetBox");
    let netbox = NetBox::start(1000).await?;
    let values = json!({
        "netbox": {"url": "https://netbox.example.com", "tokenSecret": "netbox", "clusterName": "bench"},
        "pools": {"loadBalancer": {"edge": {"ranges": ["198.18.0.0/16"]}}},
    });
    let (plane, proxy) = (Plane::with_cadastre(1, values).await?, Proxy::start(&netbox).await?);
    let reserve = async |number: usize| {
        let address = format!("198.18.{}.{}", number / 256, number % 256);
        let spec = json!({"address": address, "owner": format!("service/{}/web-{number}", objects::NAMESPACE)});
        let claim = json!({"apiVersion": "ipam.cadastre.dev/v1", "kind": "IPAllocation", "metadata": {"name": address}, "spec": spec});
        plane.cluster.create(&claim).await.map(drop)
    };
    stream::iter(0..count).map(reserve).buffer_unordered(load::CLIENTS).try_collect::<()>().await?;

    let program = Program::new(&plane.cluster, &proxy, &netbox.token, "bench").await?.with(["--interval=15s"]);
    let (began, program) = (Instant::now(), program.started()?);
    eventually_within(Duration::from_hours(1), "NetBox has every address", async || {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let page = netbox.request("GET", "ipam/ip-addresses/?limit=1&fields=id", None).await?;
        ensure!(page["count"] == count, "it has {}", page["count"]);
        Ok(())
    })
    .await?;
    let (pid, seconds) = (program.pid().context("the program does not run")?, began.elapsed().as_secs_f64());
    let writes = || proxy.calls().into_iter().filter(Call::is_write).count();
    let (published, calls) = (writes(), proxy.calls().len());
    println!(
        "It takes {seconds:.0} s and {published} writes. The program takes {:.1} s of CPU and {:.0} MiB.",
        usage::cpu(pid)? / 1000.0,
        usage::peak_memory(pid)?
    );
    tokio::time::sleep(IDLE_TIME).await;
    println!("In the next {IDLE_TIME:?} it sends {} requests.", proxy.calls().len() - calls);
    report.judge("NetBox: writes while nothing changes", &Series(vec![float(writes() - published)]), AtMost(0.0));
    Ok(())
}
