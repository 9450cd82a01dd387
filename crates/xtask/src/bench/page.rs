//! The report of a large cluster, in a real Chromium.

use std::time::Instant;

use anyhow::{Result, ensure};
use cadastre_testkit::browser::{Browser, keys};

use super::plane::Plane;
use super::report::Target::AtMost;
use super::report::{Report, Series, float};
use super::{Args, history, objects, seed, usage};

/// Resolves to the milliseconds since the navigation began, once a grid has been drawn and painted.
const DRAWN: &str = "new Promise((resolve) => {
    const look = () => document.querySelector('[role=gridcell]')
        ? requestAnimationFrame(() => resolve(performance.now())) : requestAnimationFrame(look);
    look();
})";

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let nodes = args.scaled(5000);
    println!("\nThe report of {} addresses, with {} ended tenures", 13 * nodes, 20 * nodes);
    let mut plane = Plane::with_cadastre(1, objects::pools_with_pods()).await?;
    seed::large_cluster(&mut plane, nodes, 10 * nodes).await?;
    history::import(&plane.cluster, history::made_up_history(20 * nodes)).await?;
    let (file, began) = (plane.cluster.dir().join("plan.html"), Instant::now());
    plane.cluster.kubectl(["ipam", "report", "-f"]).arg(&file).ok().await?;
    let mebibytes = float(file.metadata()?.len().try_into()?) / 1024.0 / 1024.0;
    println!("Writing it takes {:.1} s, and it has {mebibytes:.1} MiB.", began.elapsed().as_secs_f64());
    plane.settle().await?;
    println!("The replica's peak memory is {:.0} MiB.", usage::peak_memory(plane.cadastre()?.process()?.pid())?);

    let (mut opening, mut searching) = (Series::default(), Series::default());
    for _ in 0..args.rounds {
        let browser = Browser::start(&plane.cluster).await?;
        browser.open(&file).await?;
        opening.0.push(browser.evaluate(DRAWN).await?.as_f64().unwrap_or(f64::NAN) / 1000.0);
        if let Some(dir) = &args.profiles {
            std::fs::copy(&file, dir.join("plan.html"))?;
            browser.save_screenshot(&dir.join("plan.png")).await?;
        }
        let began = Instant::now();
        browser.press(&format!("/172.16.100.101{}", keys::ENTER)).await?;
        browser.until_shown("#results", &[&seed::pod_name(1), "has the history"]).await?;
        searching.0.push(began.elapsed().as_secs_f64());
        let console = browser.console().await?;
        ensure!(console.is_empty(), "the console shows {console:?}");
    }
    println!("Seconds for the first search: {searching}");
    report.judge("Report: seconds until it is drawn", &opening, AtMost(2.0));
    Ok(())
}
