//! The gauges, which are measured at each scrape.

use cadastre_core::{ClaimState, PoolKind};
use cadastre_uses::{Anomaly, Index, review};
use prometheus_client::encoding::text::encode;

use crate::{
    context::Context,
    metrics::{Metrics, cidrs},
};

/// The pool label of the addresses that belong to no pool. No object can have this name.
const DEFAULT_RANGE: &str = "(default)";

#[expect(clippy::cast_precision_loss, reason = "Prometheus has only floats; the pool's status is exact")]
fn float(count: u128) -> f64 {
    count as f64
}

fn whole(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub fn scrape(context: &Context) -> String {
    let metrics = &context.metrics;
    let registry = metrics.registry.lock();
    metrics.ready.set(context.unready_because().is_none().into());
    for (stream, dropped) in context.output.iter().flat_map(|output| output.dropped_lines()) {
        let counter = metrics.dropped_lines.get_or_create(&vec![("stream", stream.into())]);
        counter.inc_by((dropped as u64).saturating_sub(counter.get()));
    }
    // Before the replica serves, its index is partial, and figures from it would raise false alarms.
    if let Some(tls) = context.tls.get() {
        metrics.certificate_expiry.get_or_create(&Vec::new()).set(float(tls.expires_at().unsigned_abs().into()));
        let count = |wanted: fn(&Anomaly) -> bool| whole(context.findings.count(wanted));
        metrics.duplicates.set(count(|anomaly| matches!(anomaly, Anomaly::Duplicate { .. })));
        metrics
            .mismatches
            .set(count(|anomaly| matches!(anomaly, Anomaly::WrongAddress { .. } | Anomaly::NoFloatingIp { .. })));
        context.ledger.read(|index| {
            measure_pools(metrics, index);
            for state in ClaimState::ALL {
                metrics
                    .claims
                    .get_or_create(&vec![("state", state.to_string())])
                    .set(float(index.count(state) as u128));
            }
            // While Nodes are only observed, none is waiting for us.
            metrics.nodes_waiting.set(if index.uses.assigns_node_blocks {
                whole(index.uses.nodes.blockless().len())
            } else {
                0
            });
        });
    }
    let mut text = String::new();
    // Writing to a string cannot fail.
    encode(&mut text, &registry).ok();
    text
}

fn measure_pools(metrics: &Metrics, index: &Index) {
    for gauges in [&metrics.capacity, &metrics.used, &metrics.free, &metrics.pool_ready, &metrics.block_usage] {
        gauges.clear();
    }
    let named = |kind: PoolKind, pool: &str| vec![("kind", kind.to_string()), ("pool", pool.to_owned())];
    for pool in index.layout().pools() {
        let is_ready = review::readiness(index, pool, None).ready;
        metrics.pool_ready.get_or_create(&named(pool.id.kind, &pool.id.name)).set(u8::from(is_ready).into());
    }
    for source in &index.layout().sources {
        let mut labels =
            source.pool_id().map_or_else(|| named(PoolKind::Service, DEFAULT_RANGE), |id| named(id.kind, &id.name));
        labels.push(("family", source.family.to_string()));
        let usage = source.usage(index.space());
        for (gauges, count) in
            [(&metrics.capacity, usage.capacity), (&metrics.used, usage.used), (&metrics.free, usage.free)]
        {
            gauges.get_or_create(&labels).set(float(count));
        }
        let Some((pool, size)) = source.pool.as_ref().zip(source.block_size) else { continue };
        let free = source.free(index.space());
        for &range in cidrs(pool).iter().filter(|range| range.family() == source.family) {
            let [all, free] = [&source.usable, &free]
                .map(|set| set.within(range).map(|run| float(run.count_blocks(size))).sum::<f64>());
            let labels = vec![("clusterCIDR", range.to_string())];
            metrics.block_usage.get_or_create(&labels).set(if all > 0.0 { (all - free) / all } else { 1.0 });
            // A counter that is absent until its first step hides that step from rate().
            for counters in [&metrics.block_allocations, &metrics.block_releases] {
                counters.get_or_create(&labels).inc_by(0);
            }
        }
    }
}
