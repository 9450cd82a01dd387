//! `cadastre-netbox` draws ranges for pools from NetBox, and publishes the cluster's addresses there.
//!
//! It reads the cluster through the same watches as a replica, and writes only the status of pools. Replicas read that
//! status as they read a spec, so admission never waits for this program or for NetBox.
//!
//! | Loop | Keeps | Looks at NetBox |
//! |---|---|---|
//! | [`ranges`] | Each pool's drawn ranges, what others have recorded in it, its condition, and the records of ranges | Every interval |
//! | [`publish`] | The records of node blocks and addresses | Every few intervals |
//!
//! They are apart so that a pool never waits for its range behind ten thousand addresses. Any number of copies may
//! run, and any may be killed at any moment: `docs/concepts/netbox-design.md` says why.

mod client;
mod context;
mod mark;
mod metrics;
mod options;
mod publish;
mod ranges;
mod record;
mod runs;
mod trouble;
mod twins;

#[cfg(test)]
mod fixture;

use std::{io::IsTerminal, process::ExitCode, sync::Arc};

use anyhow::Result;
use clap::Parser;
use futures::future::join_all;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::{
    client::NetBox,
    context::{Context, FEEDS},
    options::{LogFormat, Options},
};

fn main() -> ExitCode {
    let options = Options::parse();
    start_log(options.log_format);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(options));
        // A request to a slow NetBox must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(
        |error| {
            tracing::error!(error = format!("{error:#}"), "stopping");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// This leaves out the usual bridge from the `log` crate, through which the HTTP client would trace the token.
fn start_log(format: LogFormat) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    let dispatch: tracing::Dispatch = match format {
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).finish().into(),
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).finish().into(),
    };
    tracing::dispatcher::set_global_default(dispatch).ok();
}

async fn connect(options: &Options) -> Result<kube::Client> {
    let mut config = cadastre_cluster::client_config(options.kubeconfig.as_deref()).await?;
    // HTTPS_PROXY is for NetBox, which may well lie behind a proxy that the API server does not.
    config.proxy_url = config.proxy_url.filter(|_| options.kubeconfig.is_some() && !has_proxy_variable());
    Ok(config.try_into()?)
}

fn has_proxy_variable() -> bool {
    ["HTTPS_PROXY", "https_proxy"].iter().any(|name| std::env::var_os(name).is_some())
}

async fn run(options: Options) -> Result<()> {
    let netbox = NetBox::new(&options)?;
    let context = Arc::new(Context::new(connect(&options).await?, netbox, options));
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let watches =
        FEEDS.map(|feed| cadastre_cluster::follow(&context.client, &context.ledger, feed, None, &context.health));
    let work = async {
        context.read_cluster_stamp().await;
        context.health.until_listed(FEEDS).await;
        tracing::info!(cluster = %context.options.cluster_name, url = %context.options.url, "started");
        tokio::join!(ranges::run(&context), publish::run(&context));
    };
    tokio::select! {
        _ = async { tokio::join!(join_all(watches), work) } => Ok(()),
        served = metrics::serve(context.clone()) => served,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
