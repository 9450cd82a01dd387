//! The webhook as a server: slow clients, a slow or crowded API server, readiness and shutdown.

mod callers;
pub mod client;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Cadastre, Cluster, eventually};
use futures::future::try_join_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::fixtures::{Scene, object, service};
use crate::harness::{scenarios, stand_alone};
use client::{Connection, published_cas, review_request};

scenarios! {
    on with_tight_limits:
    slow_clients_are_dropped_and_lock_nobody_out,
    creates_do_not_starve_the_claims_they_wait_for,
    sigterm_loses_no_request,
}

stand_alone! {
    a_stalled_api_server_gets_an_answer_in_time_and_a_lost_one_ends_readiness,
}

/// The header of a TLS record of 4,096 bytes.
const START_OF_A_LONG_HANDSHAKE: &[u8] = &[22, 3, 1, 16, 0];

async fn with_tight_limits() -> Result<Scene> {
    let few_seats = ["--max-requests-inflight=20", "--max-mutating-requests-inflight=10"];
    let cadastre = Cadastre::options().flags(["--max-connections=64", "--shutdown-delay=3s"]);
    Scene::start_with(Cluster::options().api_server_flags(few_seats), cadastre).await
}

#[track_caller]
fn assert_logs_only_json(cadastre: &Cadastre) {
    for line in cadastre.log().lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line).is_ok_and(|entry| entry.is_object()), "{line}");
    }
}

async fn readiness_becomes(cadastre: &Cadastre, ready: bool) -> Result<()> {
    eventually("/readyz changes", async || {
        let (status, body) = cadastre.http_get("/readyz").await?;
        ensure!((status == 200) == ready, "{status} {body}");
        Ok(())
    })
    .await
}

async fn slow_clients_are_dropped_and_lock_nobody_out(scene: &Scene) -> Result<()> {
    let Scene { cluster, cadastre, .. } = scene;
    let (address, cas) = (cadastre.address(), published_cas(cluster).await?);
    let mut established = Connection::open(address, &cas).await?;
    assert_eq!(established.review("before", "10s").await?["allowed"], true);

    // The API server opens connections that it first uses much later.
    let mut spare = Connection::open(address, &cas).await?;
    // Our side of a handshake ends before the replica's.
    assert_eq!(established.review("meanwhile", "10s").await?["allowed"], true);

    let mut silent = Vec::new();
    for _ in 0..200 {
        silent.push(TcpStream::connect(address).await?);
        silent.push(TcpStream::connect(cadastre.metrics_address()).await?);
    }
    assert_eq!(cadastre.http_get("/healthz").await?.0, 200);
    assert_eq!(Connection::open(address, &cas).await?.review("newcomer", "10s").await?["allowed"], true);
    assert_eq!(established.review("during", "10s").await?["allowed"], true);
    cluster.create(&service("web")).await?;

    let mut trickling = TcpStream::connect(address).await?;
    trickling.write_all(START_OF_A_LONG_HANDSHAKE).await?;
    let dropped = async {
        while trickling.write_all(b"x").await.is_ok() {
            sleep(Duration::from_millis(200)).await;
        }
        try_join_all(silent.iter_mut().map(async |stream| stream.read(&mut [0]).await)).await
    };
    let read = timeout(Duration::from_mins(1), dropped).await.context("slow clients were kept")??;
    assert!(read.iter().all(|bytes| *bytes == 0));
    assert_eq!(established.review("after", "10s").await?["allowed"], true);
    assert_eq!(spare.review("at-last", "10s").await?["allowed"], true);
    assert_logs_only_json(cadastre);
    Ok(())
}

/// Without the chart's `FlowSchema`, these creates take every seat that service accounts have, and the burst fails.
async fn creates_do_not_starve_the_claims_they_wait_for(scene: &Scene) -> Result<()> {
    scene.create(&object("v1", "ServiceAccount", "tenant")).await?;
    let grant = "create rolebinding tenant --clusterrole=cluster-admin --serviceaccount=default:tenant";
    scene.kubectl(grant.split(' ')).ok().await?;
    let tenant = scene.as_service_account("default", "tenant").await?;
    eventually("the role is in force", async || Ok(tenant.dry_run(&service("probe")).await?)).await?;
    try_join_all((0..60).map(async |number| tenant.create(&service(&format!("burst-{number}"))).await)).await?;
    assert_logs_only_json(&scene.cadastre);
    Ok(())
}

async fn sigterm_loses_no_request(scene: &mut Scene) -> Result<()> {
    let Scene { cluster, cadastre, .. } = scene;
    let (address, cas) = (cadastre.address(), published_cas(cluster).await?);
    let (mut busy, mut idle) = (Connection::open(address, &cas).await?, Connection::open(address, &cas).await?);
    idle.review("idle", "10s").await?;
    let request = review_request("last", "30s");
    let (most, rest) = request.split_at(request.len() - 1);
    busy.send(most).await?;
    kill_process(Pid::from_raw(cadastre.process()?.pid().cast_signed()).unwrap(), Signal::TERM)?;
    readiness_becomes(cadastre, false).await?;
    eventually("the listener is closed", async || {
        ensure!(TcpStream::connect(address).await.is_err());
        Ok(())
    })
    .await?;
    assert!(idle.answer().await.is_err(), "an idle connection is closed");

    busy.send(rest).await?;
    let (head, response) = busy.answer().await?;
    assert!(head.contains("connection: close"), "{head}");
    assert_eq!(response["allowed"], true, "{response}");
    assert!(cadastre.process()?.exit_status().await?.success());
    assert_logs_only_json(cadastre);
    Ok(())
}

async fn a_stalled_api_server_gets_an_answer_in_time_and_a_lost_one_ends_readiness() -> Result<()> {
    let mut cluster = Cluster::start().await?;
    let mut cadastre = Cadastre::options().flags(["--stale-after=5s"]).start(&cluster).await?;
    let mut connection = Connection::open(cadastre.address(), &published_cas(&cluster).await?).await?;

    cluster.api_server().pause()?;
    connection.send(&review_request("stalled", "2s")).await?;
    // Far above the deadline that was asked for, and below the one that applies when none is.
    let (head, text) = timeout(Duration::from_secs(8), connection.answer()).await.context("no answer")??;
    // Not a denial, so that the failure policy decides and a node can still join.
    assert!(head.starts_with("http/1.1 500") && text.to_string().contains("API server"), "{head}{text}");

    cluster.api_server().kill();
    readiness_becomes(&cadastre, false).await?;
    assert_eq!(cadastre.http_get("/healthz").await?.0, 200, "a restart would not help");
    // Otherwise the API server would keep to this replica, however many others are ready.
    connection.send(&review_request("unready", "2s")).await?;
    let (head, _) = connection.answer().await?;
    assert!(head.contains("connection: close"), "{head}");
    cluster.restart_api_server().await?;
    readiness_becomes(&cadastre, true).await?;
    cadastre.wait_until_called().await?;
    cluster.create(&service("web")).await?;
    cadastre.process()?.ensure_running()
}
