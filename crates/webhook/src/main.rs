//! Cadastre's admission webhook and controllers.
//!
//! A replica lists the cluster, adopts what is live, and only then opens its admission port. All
//! replicas are equal: each admits, and each runs every controller.

mod admission;
mod callers;
mod context;
mod controllers;
mod guard;
mod history;
mod metrics;
mod options;
mod output;
mod probes;
mod release;
mod scrape;
mod self_test;
mod server;
mod tasks;
mod tls;
mod wake;

use std::{process::ExitCode, sync::atomic::Ordering, time::Duration};

use anyhow::Result;
use cadastre_cluster::{client_config, follow_and_record};
use cadastre_ledger::upkeep::adopt_all;
use cadastre_uses::Feed;
use context::Context;
use options::Options;
use output::Output;
use tasks::Tasks;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

/// The work is mostly waiting, so more threads on a large node would only cost memory.
const MOST_THREADS: usize = 4;
/// Time for the API server to take in a CA bundle that we have only just published.
const BUNDLE_SETTLING: Duration = Duration::from_millis(200);

fn main() -> ExitCode {
    let options = Options::from_command_line();
    let (output, _guards) = Output::start(options.log_format);
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(options, output))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(error = format!("{error:#}"), "stopping");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: Options, output: Output) -> Result<()> {
    let client: kube::Client = client_config(options.kubeconfig.as_deref()).await?.try_into()?;
    if options.self_test {
        return self_test::run(client).await;
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    let tasks = Tasks::new(Context::new(client, options, Some(output.into())).into());
    tokio::select! {
        served = serve(&tasks, stop) => served,
        death = tasks.until_one_dies() => Err(death),
    }
}

async fn serve(tasks: &Tasks, mut stop: impl Future<Output = ()> + Unpin) -> Result<()> {
    let (context, options) = (&tasks.context, &tasks.context.options);
    let probes = server::bind(options.metrics_listen)?;
    tasks.spawn("probes", |context| probes::serve(probes, context));
    for feed in Feed::all() {
        tasks.spawn("a watch", |context| async move {
            follow_and_record(&context.client, &context.ledger, feed, &context.health, &context.history.inbox).await;
        });
    }
    tasks.spawn("the history's settings", history::follow_settings);
    tasks.spawn("the history", history::record);
    tasks.spawn("the CRDs", |context| async move {
        release::hand_over_crds(context.client.clone()).await;
        std::future::pending::<()>().await;
    });

    let certificate = async {
        let (tls, keeper) = tls::start(context.client.clone(), &options.namespace, &options.tls).await?;
        tasks.supervise("the certificate", keeper);
        sleep(BUNDLE_SETTLING).await;
        anyhow::Ok(tls)
    };
    let ledger = async {
        context.health.until_listed(Feed::all()).await;
        // A pod pool may have changed while the pods were being listed.
        context.ledger.until(|index| !index.uses.coverage.is_behind()).await;
        adopt_all(&context.ledger).await;
        // Not after the certificate: cert-manager may need a pod network, and so nodes with blocks.
        controllers::spawn(tasks);
        context.guard.bring_up_to_date(&context.ledger).await;
        Ok(())
    };
    let (tls, ()) = tokio::select! {
        started = async { tokio::try_join!(certificate, ledger) } => started?,
        () = &mut stop => return Ok(()),
    };

    // Until now callers were refused at once, and the API server applied its failure policy.
    let listener = server::bind(options.listen)?;
    context.tls.get_or_init(|| tls.clone());
    tracing::info!(address = %options.listen, version = env!("CARGO_PKG_VERSION"), "serving");
    let drain = async {
        stop.await;
        context.is_draining.store(true, Ordering::Relaxed);
        tracing::info!("draining");
        sleep(options.shutdown_delay).await;
    };
    tasks.spawn("callers", callers::inquire);
    server::serve(listener, tls, &options.server, admission::router(context.clone()), drain).await?;
    // This may have been the last replica.
    tokio::join!(context.guard.bring_up_to_date(&context.ledger), context.history.finish());
    Ok(())
}
