//! The gauges, which are measured at each scrape.

use cadastre_core::{ClaimState, PoolKind, Source};
use cadastre_uses::{Anomaly, Index, quotas, review};
use prometheus_client::encoding::text::encode;

use crate::{
    context::Context,
    guard::Standing,
    metrics::{Metrics, cidrs},
};

/// The pool label of the addresses that belong to no pool. No object can have this name.
const DEFAULT_RANGE: &str = "(default)";
/// For each pool and family, only the namespaces nearest to their quota have series of their own.
const MOST_TENANTS: usize = 10;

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
    metrics.history_through.clear();
    metrics.history_bytes.clear();
    if let Some(progress) = *context.history.progress.lock() {
        metrics.history_through.get_or_create(&Vec::new()).set(float(progress.through.unsigned_abs().into()));
        metrics.history_bytes.get_or_create(&Vec::new()).set(float(progress.bytes as u128));
    }
    // Before the replica serves, its index is partial, and figures from it would raise false alarms.
    if let Some(tls) = context.tls.get() {
        metrics.certificate_expiry.get_or_create(&Vec::new()).set(float(tls.expires_at().unsigned_abs().into()));
        for (state, standing) in [
            ("off", Standing::Off),
            ("guarding", Standing::Guarding),
            ("refusing", Standing::Refusing),
            ("stale", Standing::Stale),
        ] {
            let is_so = context.guard.standing() == standing;
            metrics.guard.get_or_create(&vec![("state", state.into())]).set(u8::from(is_so).into());
        }
        let count = |wanted: fn(&Anomaly) -> bool| whole(context.findings.count(wanted));
        metrics.duplicates.set(count(|anomaly| matches!(anomaly, Anomaly::Duplicate { .. })));
        metrics
            .mismatches
            .set(count(|anomaly| matches!(anomaly, Anomaly::WrongAddress { .. } | Anomaly::NoFloatingIp { .. })));
        for reason in Anomaly::OF_EXTERNAL_ADDRESSES {
            let services = context.findings.count(|anomaly| anomaly.reason() == reason);
            metrics.external_faults.get_or_create(&vec![("reason", reason.into())]).set(float(services as u128));
        }
        context.ledger.read(|index| {
            measure_pools(metrics, index);
            measure_quotas(metrics, index);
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

fn named(kind: PoolKind, pool: &str) -> Vec<(&'static str, String)> {
    vec![("kind", kind.to_string()), ("pool", pool.to_owned())]
}

fn labels_of(source: &Source) -> Vec<(&'static str, String)> {
    let id = source.id();
    [named(id.kind, id.pool.as_deref().unwrap_or(DEFAULT_RANGE)), vec![("family", id.family.to_string())]].concat()
}

fn measure_quotas(metrics: &Metrics, index: &Index) {
    for gauges in [&metrics.quota_used, &metrics.quota_limit, &metrics.near_quota] {
        gauges.clear();
    }
    for (source, uses) in quotas::by_source(index) {
        let near = uses.iter().filter(|it| it.is_near()).count();
        metrics.near_quota.get_or_create(&labels_of(source)).set(float(near as u128));
        for it in uses.iter().take(MOST_TENANTS) {
            // Prometheus puts the replica's own namespace in the label `namespace`.
            let labels = [labels_of(source), vec![("tenant", it.namespace.to_owned())]].concat();
            metrics.quota_used.get_or_create(&labels).set(float(it.used as u128));
            metrics.quota_limit.get_or_create(&labels).set(float(it.quota as u128));
        }
    }
}

fn measure_pools(metrics: &Metrics, index: &Index) {
    for gauges in [&metrics.capacity, &metrics.used, &metrics.free, &metrics.pool_ready, &metrics.block_usage] {
        gauges.clear();
    }
    for pool in index.layout().pools() {
        let is_ready = review::readiness(index, pool, None).ready;
        metrics.pool_ready.get_or_create(&named(pool.id.kind, &pool.id.name)).set(u8::from(is_ready).into());
    }
    for source in index.layout().all_sources() {
        let labels = labels_of(source);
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

#[cfg(test)]
mod tests {
    use cadastre_api::PoolRecord;
    use cadastre_core::{Claim, Origin};
    use cadastre_ledger::Stored;
    use cadastre_uses::feed::{Change, Record};
    use serde_json::json;

    use super::*;

    #[test]
    fn ten_thousand_namespaces_make_ten_series_and_the_fullest_is_among_them() {
        let quota = json!({"perNamespace": 2, "namespaces": {"team-7000": 1}});
        let pool = json!({"metadata": {"name": "pods"}, "spec": {"subnet": "10.9.0.0/16", "quota": quota}});
        let mut index = Index::default();
        Change::Put(Record::Pool(PoolRecord::read(PoolKind::Pod, &pool).into())).apply_to(&mut index);
        for number in 0..10_000 {
            let address = format!("10.9.{}.{}", number / 256, number % 256).parse().unwrap();
            let claim = Claim::new(address, format!("pod/team-{number}/a").parse().ok(), Origin::Assigned);
            let claim = Claim { pool: Some("pods".into()), ..claim };
            Change::Put(Record::Claim(
                Stored { claim, uid: cadastre_ledger::Uid::None, revision: 1, created: 0 }.into(),
            ))
            .apply_to(&mut index);
        }
        let (metrics, mut text) = (Metrics::new(), String::new());
        measure_quotas(&metrics, &index);
        encode(&mut text, &metrics.registry.lock()).unwrap();

        let series: Vec<_> = text.lines().filter(|line| line.starts_with("cadastre_quota_used")).collect();
        assert!(series.len() == MOST_TENANTS && series.iter().any(|line| line.contains("team-7000")), "{series:#?}");
        assert!(text.contains(r#"cadastre_namespaces_near_quota{kind="pod",pool="pods",family="IPv4"} 1"#), "{text}");
    }
}
