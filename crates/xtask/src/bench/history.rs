//! The history: its size, the cost of a look-up, what it adds to a create, and the memory for ordinary pods.

use std::{net::Ipv4Addr, time::Instant};

use anyhow::{Context, Result, ensure};
use cadastre_api::keys;
use cadastre_cluster::{HistoryPages, TIMEOUT, for_each_listed};
use cadastre_core::{PoolKind, UnixTime};
use cadastre_history::{
    Details, Moment, Period, Role, Row, State,
    store::{self, Coverage, Found, Head, Question, Subject},
};
use cadastre_testkit::{User, eventually_within};
use futures::future::try_join_all;
use kube::{api::ListParams, core::Request};
use serde_json::json;

use super::load::{self, CLIENTS};
use super::objects::{self, Kind};
use super::plane::Plane;
use super::report::Target::AtMost;
use super::report::{Report, Series, float};
use super::{Args, bursts, seed, usage};

const MEBIBYTE: f64 = 1024.0 * 1024.0;
const PATIENCE: std::time::Duration = std::time::Duration::from_mins(5);
const SPAN: UnixTime = 80 * 86_400;

fn now() -> UnixTime {
    jiff::Timestamp::now().as_second()
}

/// Pods of 900 Deployments in 30 namespaces, each on one of 1,000 nodes and 65,536 addresses, with random names and UIDs.
pub fn made_up_history(count: usize) -> Found {
    let (mut random, now) = (fastrand::Rng::with_seed(0), now());
    let mut row = |number: usize| {
        let (app, from) =
            (random.u32(..900), now - SPAN + SPAN * number.cast_signed() as i64 / count.cast_signed() as i64);
        // Each Deployment is rolled out once a week.
        let hash =
            fastrand::Rng::with_seed((i64::from(app) * 10_000 + from / (7 * 86_400)).cast_unsigned()).u64(..1 << 40);
        let suffix: String = (0..5).map(|_| random.lowercase()).collect();
        let uid = uuid::Builder::from_random_bytes(random.u128(..).to_le_bytes()).into_uuid();
        let details = Details {
            pool: "pods".into(),
            by: "system:kube-scheduler".into(),
            workload: format!("Deployment/app-{app}"),
        };
        Row {
            address: std::net::IpAddr::from(Ipv4Addr::new(172, 16, random.u8(..), random.u8(..))).into(),
            holder: format!("pod/tenant-{}/app-{app}-{hash:010x}-{suffix}", app % 30).into(),
            uid: uid.to_string().into(),
            state: State::InUse,
            role: Role::For(PoolKind::Pod),
            from: Moment::at(from),
            until: Some(Moment::at(now.min(from + random.i64(..86_400)))),
            node: format!("worker-{}", random.u32(..1000)).into(),
            details: details.into(),
        }
    };
    Found {
        coverage: Coverage { since: now - SPAN, through: now, ..Coverage::default() },
        rows: (0..count).map(&mut row).collect(),
    }
}

pub async fn import(admin: &User, history: Found) -> Result<()> {
    Ok(store::import(&HistoryPages::new(admin.client()), history, now(), false).await.map(drop)?)
}

/// Waits until a replica has written the history up to now, with ordinary pods or without.
async fn until_recorded(admin: &User, has_pods: bool) -> Result<()> {
    let (pages, began) = (HistoryPages::new(admin.client()), now());
    eventually_within(PATIENCE, "the history is current", async || {
        admin.kubectl(["ipam", "history", "0.0.0.0"]).ok().await?;
        let coverage = Head::read(&pages).await?.context("it has no head")?.contents.coverage;
        ensure!(coverage.through >= began && coverage.pods_since.is_some() == has_pods, "{coverage:?}");
        Ok(())
    })
    .await
}

async fn configure(admin: &User, enabled: bool, pods: bool) -> Result<()> {
    let settings = json!({"enabled": enabled, "keep": "2160h", "maxSize": "64Mi", "pods": pods}).to_string();
    let patch = json!({"metadata": {"annotations": {keys::HISTORY: settings}}});
    Ok(admin.patch("MutatingWebhookConfiguration", keys::OWN_NAME, &patch).await.map(drop)?)
}

pub async fn size(args: &Args, report: &mut Report) -> Result<()> {
    let count = args.scaled(1_000_000);
    println!("\nA history of {count} tenures");
    let mut plane = Plane::with_cadastre(1, objects::pools()).await?;
    let (admin, history) = (User::clone(&plane.cluster), made_up_history(count));
    let sample = history.rows[count / 2].clone();
    import(&admin, history).await?;
    until_recorded(&admin, false).await?;
    plane.settle().await?;

    let (mut bytes, request) =
        (0, |params: &ListParams| Request::new("/apis/ipam.cadastre.dev/v1/iphistorypages").list(params));
    let add = |json: &str| {
        bytes += json.len();
        Ok(())
    };
    for_each_listed(&admin.client(), ListParams::default(), TIMEOUT, request, add).await?;
    report.judge(
        "History: MiB for 1,000,000 tenures",
        &Series(vec![float(bytes) / MEBIBYTE * 1e6 / float(count)]),
        AtMost(64.0),
    );

    let pages = HistoryPages::new(admin.client());
    let time = async |subject: Subject, at_least: usize| {
        let (began, question) = (Instant::now(), Question { subject, period: Period::ALWAYS });
        let found = store::look_up(&pages, &question).await?.context("there is no history")?;
        ensure!(found.rows.len() >= at_least, "{question:?} finds only {} tenures", found.rows.len());
        anyhow::Ok(began.elapsed().as_secs_f64())
    };
    let [mut all, mut by_address, mut by_owner] = <[Series; 3]>::default();
    for _ in 0..args.rounds {
        by_address.0.push(time(Subject::Addresses([sample.address.range()].into_iter().collect()), 1).await?);
        by_owner.0.push(time(Subject::Holder(sample.holder.to_string()), 1).await?);
    }
    // These come last, since whatever follows one of them pays for the allocator's tidying up after a million rows.
    for _ in 0..args.rounds {
        all.0.push(time(Subject::Everything, count).await?);
    }
    println!("Seconds to read all: {all}; one address: {by_address}; one owner: {by_owner}");
    report.judge("History: a look-up of an address over reading all", &by_address.over(&all), AtMost(0.1));
    report.judge("History: a look-up of an owner over reading all", &by_owner.over(&all), AtMost(0.1));
    Ok(())
}

/// Two planes work at once and swap after each turn, as for the guard.
pub async fn creates(args: &Args, report: &mut Report) -> Result<()> {
    let start = async || bursts::warmed_up(Plane::with_cadastre(1, objects::pools()).await?, Kind::Service, 0).await;
    let (mut planes, count) = (try_join_all((0..2).map(|_| start())).await?, args.scaled(500));
    let (mut with, mut without) = (Series::default(), Series::default());
    for pair in 0..2 * args.rounds {
        let mut costs = Vec::new();
        for recording in 0..2 {
            let prepare = async |(place, plane): (usize, &mut Plane)| {
                plane
                    .cluster
                    .request("DELETE", &format!("/api/v1/namespaces/{}/services", objects::NAMESPACE), None)
                    .await?;
                configure(&plane.cluster, place == recording, false).await?;
                if place == recording {
                    until_recorded(&plane.cluster, false).await?;
                }
                bursts::let_rest(plane).await?;
                plane.collect_garbage().await
            };
            try_join_all(planes.iter_mut().enumerate().map(prepare)).await?;
            let measure = async |plane: &mut Plane| {
                let servers = |cpu: [f64; 4]| cpu[..3].iter().sum::<f64>();
                let before = servers(plane.cpu()?);
                let service = |number| Kind::Service.object(&format!("turn-{pair}-{recording}-{number}"));
                load::create_each(&plane.cluster, Kind::Service, count, CLIENTS, service).await?;
                anyhow::Ok((servers(plane.cpu()?) - before) / float(count))
            };
            costs.push(try_join_all(planes.iter_mut().map(measure)).await?);
        }
        with.0.push(f64::midpoint(costs[0][0], costs[1][1]));
        without.0.push(f64::midpoint(costs[0][1], costs[1][0]));
    }
    let ratio = with.over(&without);
    let [with, without, mean, error] = [with.mean(), without.mean(), ratio.mean(), ratio.standard_error()];
    println!("\nCPU ms for a Service: {with:.2} with the history, {without:.2} without; ratio {mean:.3} ± {error:.3}");
    report.judge("Services: CPU with the history over without", &ratio, AtMost(1.03));
    Ok(())
}

pub async fn pods(args: &Args, report: &mut Report) -> Result<()> {
    let count = args.scaled(150_000);
    println!("\n{count} ordinary pods");
    let mut plane = Plane::with_cadastre(1, objects::pools()).await?;
    let copies = seed::ordinary_pods(&mut plane, count).await?;
    seed::store(&mut plane, copies).await?;
    let admin = User::clone(&plane.cluster);
    let mut peaks = Vec::new();
    for has_pods in [false, true] {
        configure(&admin, true, has_pods).await?;
        until_recorded(&admin, has_pods).await?;
        plane.settle().await?;
        peaks.push(usage::peak_memory(plane.cadastre()?.process()?.pid())?);
    }
    let found = store::look_up(&HistoryPages::new(admin.client()), &Question::EVERYTHING).await?.unwrap_or_default();
    ensure!(found.rows.len() > count, "only {} tenures are recorded", found.rows.len());
    println!("Peak MiB of the replica: {:.1} without them, and {:.1} with", peaks[0], peaks[1]);
    report.judge("History: MiB for watching 150,000 ordinary pods", &Series(vec![peaks[1] - peaks[0]]), AtMost(60.0));
    Ok(())
}
