//! Cadastre's admission webhook and controllers.
//!
//! A replica lists the cluster, adopts what is live, and only then opens its admission port. All
//! replicas are equal: each admits, and each runs every controller.

mod admission;
mod audit;
mod context;
mod controllers;
mod events;
mod metrics;
mod options;
mod probes;
mod release;
mod self_test;
mod server;
mod tls;

use std::{io::IsTerminal, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use cadastre_ledger::{Feed, cluster::follow};
use context::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use options::{LogFormat, Options};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::sleep,
};
use tracing_subscriber::EnvFilter;

/// The work is mostly waiting, so more threads on a large node would only cost memory.
const MOST_THREADS: usize = 4;
/// Time for the API server to take in a CA bundle that we have only just published.
const BUNDLE_SETTLING: Duration = Duration::from_millis(200);

fn main() -> ExitCode {
    let options = Options::from_command_line();
    start_logging(options.log_format);
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(options))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(error = format!("{error:#}"), "stopping");
            ExitCode::FAILURE
        }
    }
}

fn start_logging(format: LogFormat) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Json => logs.json().flatten_event(true).init(),
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
}

async fn connect(options: &Options) -> Result<kube::Client> {
    let mut config = match &options.kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))?;
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
        }
        None => kube::Config::infer().await.context("no cluster is configured; pass --kubeconfig")?,
    };
    // The client's own retries would outlast an admission's deadline, and hide lost replies.
    config.default_retry = false;
    Ok(config.try_into()?)
}

async fn run(options: Options) -> Result<()> {
    let client = connect(&options).await?;
    if options.self_test {
        return self_test::run(client).await;
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    let context = Arc::new(Context::new(client.clone(), options));
    let options = &context.options;

    let mut tasks = JoinSet::new();
    tasks.spawn(probes::serve(server::bind(options.metrics_listen)?, context.clone()));
    for feed in Feed::ALL {
        let context = context.clone();
        tasks.spawn(async move { follow(&context.ledger, feed, None, &context.health).await });
    }
    tokio::spawn(release::hand_over_crds(client.clone()));

    let certificate = async {
        let started = tls::start(client, &options.namespace, &options.tls).await?;
        sleep(BUNDLE_SETTLING).await;
        anyhow::Ok(started)
    };
    let ledger = async {
        context.ledger.until_listed().await;
        context.ledger.adopt_all().await;
        // Not after the certificate: cert-manager may need a pod network, and so nodes with blocks.
        controllers::spawn(&mut tasks, &context);
        Ok(())
    };
    let ((tls, keeper), ()) = tokio::select! {
        started = async { tokio::try_join!(certificate, ledger) } => started?,
        () = &mut stop => return Ok(()),
    };

    // Until now callers were refused at once, and the API server applied its failure policy.
    let listener = server::bind(options.listen)?;
    context.start_serving(tls.clone());
    tracing::info!(address = %options.listen, version = env!("CARGO_PKG_VERSION"), "serving");
    let drain = async {
        stop.await;
        context.stop_serving();
        tracing::info!("draining");
        sleep(options.shutdown_delay).await;
    };
    tokio::select! {
        served = server::serve(listener, tls, &options.server, admission::router(context.clone()), drain) => served,
        ended = keeper => Err(anyhow!("the task that renews the certificate ended: {ended:?}")),
        ended = tasks.join_next() => Err(anyhow!("a background task ended: {ended:?}")),
    }
}
