//! The plain HTTP port: `/metrics` and `/healthz`.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use axum::{Router, extract::State, http::header::CONTENT_TYPE, routing::get};
use cadastre_core::PoolId;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::net::TcpListener;

use crate::{
    context::Context,
    ranges::returns::{Standing, standing},
};

type Labels = Vec<(&'static str, String)>;

pub async fn serve(context: Arc<Context>) -> Result<()> {
    let Some(address) = context.options.metrics_listen else { return std::future::pending().await };
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let metrics = async |State(context): State<Arc<Context>>| {
        ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], scrape(&context))
    };
    let routes = Router::new().route("/healthz", get("ok\n")).route("/metrics", get(metrics));
    Ok(axum::serve(listener, routes.with_state(context)).await?)
}

fn of_pool(pool: &PoolId) -> Labels {
    vec![("kind", pool.kind.to_string()), ("pool", pool.name.clone())]
}

fn scrape(context: &Context) -> String {
    let mut registry = Registry::with_prefix("cadastre_netbox");
    let mut gauges = |name: &str, help: &str| {
        let family = Family::<Labels, Gauge>::default();
        registry.register(name, help, family.clone());
        family
    };
    let report = context.ranges.borrow().clone();
    let is_up = report.as_ref().is_some_and(|report| report.failure.is_none()) && context.staleness().is_none();
    gauges("up", "Whether NetBox and the cluster could both be used at the last look")
        .get_or_create(&Vec::new())
        .set(is_up.into());

    let trouble = gauges("pool_trouble", "Why a pool and NetBox do not agree");
    for (pool, troubles) in report.iter().flat_map(|report| &report.troubles) {
        for found in troubles {
            trouble.get_or_create(&[of_pool(pool), vec![("reason", found.reason.to_string())]].concat()).set(1);
        }
    }
    let ranges = gauges("ranges", "The ranges that NetBox has as drawn by this cluster");
    let drawn = report.iter().flat_map(|report| &report.survey).flat_map(|survey| &survey.drawn);
    let us = context.author();
    for prefix in drawn {
        let state = match context.ledger.read(|index| standing(index, &us, prefix)) {
            Standing::WithItsPool => "in-pool",
            Standing::AwaitingItsPool => "awaiting-pool",
            Standing::Occupied => "occupied",
            Standing::Returnable => "returning",
        };
        ranges.get_or_create(&[of_pool(&prefix.drawn.pool), vec![("state", state.into())]].concat()).inc();
    }

    let requests = Family::<Labels, Counter>::default();
    for ((method, outcome), count) in context.netbox.requests() {
        requests.get_or_create(&vec![("method", method), ("outcome", outcome.into())]).inc_by(count);
    }
    registry.register("requests", "Requests to NetBox", requests);
    let mut text = String::new();
    encode(&mut text, &registry).ok();
    text
}
