//! Prometheus metrics. Labels are pools, their ranges, and words from fixed lists: never objects.

use std::{collections::BTreeMap, sync::atomic::AtomicU64, time::Duration};

use cadastre_core::{Address, Claim, ClaimState, Kind, Layout, Origin, Pool, Range, Reason, Rules};
use cadastre_ledger::{Action, Grant, Index};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use crate::{context::Context, options::Mode};

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;
type Histograms = Family<Labels, Histogram>;

/// The pool label of the addresses that belong to no pool. No object can have this name.
const DEFAULT_RANGE: &str = "(default)";

pub struct Metrics {
    /// Locked for a whole scrape, which first refills the gauges.
    registry: Mutex<Registry>,
    capacity: Gauges,
    used: Gauges,
    free: Gauges,
    pool_ready: Gauges,
    claims: Gauges,
    nodes_waiting: Gauge,
    ready: Gauge,
    certificate_expiry: Gauges,
    pub duplicates: Gauge,
    pub mismatches: Gauge,
    conflicts: Counter,
    foreign_blocks: Counter,
    changes: Counters,
    refusals: Counters,
    admission: Histograms,
    // The names of Kubernetes' own node allocator, so that its dashboards go on working.
    block_allocations: Counters,
    block_releases: Counters,
    block_usage: Gauges,
    block_tries: Histograms,
}

fn add<M: Metric + Clone>(registry: &mut Registry, metric: M, name: &str, help: &str) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn new<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    add(registry, M::default(), name, help)
}

#[expect(clippy::cast_precision_loss, reason = "Prometheus has only floats; the pool's status is exact")]
fn float(count: u128) -> f64 {
    count as f64
}

fn cidrs(pool: &Pool) -> &[Range] {
    if let Rules::Node(rules) = &pool.rules { &rules.cidrs } else { &[] }
}

/// The built-in allocator labels its metrics with the range that a block comes from.
fn cluster_cidr(layout: &Layout, pool: Option<&str>, block: Address) -> Option<Labels> {
    let range =
        cidrs(layout.pool(Kind::Node, pool?)?).iter().find(|range| block.is_block() && range.overlaps(block))?;
    Some(vec![("clusterCIDR", range.to_string())])
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::default();
        let r = &mut registry;
        let seconds = Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 15)));
        let tries = Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 5.0, 5)));
        Self {
            capacity: new(r, "cadastre_pool_capacity", "Addresses or blocks that the pool can give in all"),
            used: new(r, "cadastre_pool_used", "Addresses or blocks of the pool that are taken"),
            free: new(r, "cadastre_pool_free", "Addresses or blocks of the pool that are free"),
            pool_ready: new(r, "cadastre_pool_ready", "Whether the pool can give addresses"),
            claims: new(r, "cadastre_claims", "Claims, by state"),
            nodes_waiting: new(r, "cadastre_nodes_waiting", "Nodes without a block"),
            ready: new(r, "cadastre_ready", "Whether this replica is ready"),
            certificate_expiry: new(
                r,
                "cadastre_certificate_expiry_timestamp_seconds",
                "When the serving certificate expires",
            ),
            duplicates: new(r, "cadastre_duplicates", "Live objects that share an address with another"),
            mismatches: new(
                r,
                "cadastre_pod_address_mismatches",
                "Pods that ask for a floating IP and do not run on it",
            ),
            conflicts: new(r, "cadastre_claim_conflicts", "Claims lost to another writer, and tried again"),
            foreign_blocks: new(
                r,
                "cadastre_foreign_blocks",
                "Blocks that another allocator gave while this one was enforcing",
            ),
            changes: new(r, "cadastre_ledger_changes", "Changes that this replica made to the ledger"),
            refusals: new(r, "cadastre_refusals", "Requests that were refused, or admitted without an address"),
            admission: add(r, seconds, "cadastre_admission_duration_seconds", "Time to answer an admission request"),
            block_allocations: new(
                r,
                "node_ipam_controller_cidrset_cidrs_allocations",
                "Node blocks claimed or adopted",
            ),
            block_releases: new(r, "node_ipam_controller_cidrset_cidrs_releases", "Node blocks released"),
            block_usage: new(
                r,
                "node_ipam_controller_cidrset_usage_cidrs",
                "The fraction of a range's blocks that is taken",
            ),
            block_tries: add(
                r,
                tries,
                "node_ipam_controller_cidrset_allocation_tries_per_request",
                "Picks needed to get a block",
            ),
            registry: Mutex::new(registry),
        }
    }

    pub fn count(&self, action: Action, claim: &Claim, layout: &Layout) {
        let of_blocks = match action {
            Action::Conflict => {
                self.conflicts.inc();
                return;
            }
            Action::Claim | Action::Adopt => Some(&self.block_allocations),
            Action::Release => Some(&self.block_releases),
            Action::Renew | Action::Hold => None,
        };
        let kind = claim.kind().map_or("none", Kind::as_str);
        self.changes.get_or_create(&vec![("action", action.as_str().into()), ("kind", kind.into())]).inc();
        if let Some((counters, labels)) = of_blocks.zip(cluster_cidr(layout, claim.pool.as_deref(), claim.address)) {
            counters.get_or_create(&labels).inc();
        }
        if action == Action::Adopt && claim.origin == Origin::OtherAllocator {
            self.foreign_blocks.inc();
        }
    }

    pub fn granted_blocks(&self, grant: &Grant, layout: &Layout) {
        for assigned in &grant.addresses {
            let pool = assigned.pool.as_ref().map(|pool| pool.id.name.as_str());
            if let Some(labels) = cluster_cidr(layout, pool, assigned.address) {
                self.block_tries.get_or_create(&labels).observe(f64::from(grant.retries + 1));
            }
        }
    }

    pub fn refused(&self, kind: &str, reason: Reason) {
        self.refusals.get_or_create(&vec![("kind", kind.into()), ("reason", reason.to_string())]).inc();
    }

    pub fn answered(&self, kind: &str, took: Duration) {
        self.admission.get_or_create(&vec![("kind", kind.into())]).observe(took.as_secs_f64());
    }

    pub fn scrape(&self, context: &Context) -> String {
        let registry = self.registry.lock();
        self.ready.set(context.unready_because().is_none().into());
        // Before the replica serves its index is partial, and figures from it would raise false alarms.
        if let Some(tls) = context.tls.get() {
            self.certificate_expiry.get_or_create(&Vec::new()).set(float(tls.expires_at().unsigned_abs().into()));
            let index = context.ledger.index();
            self.measure_pools(&index);
            self.measure_claims(&index);
            // While Nodes are only observed, none is waiting for us.
            let waiting = if context.options.node_mode == Mode::Enforce { index.blockless_nodes().len() } else { 0 };
            self.nodes_waiting.set(waiting.try_into().unwrap_or(i64::MAX));
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        encode(&mut text, &registry).ok();
        text
    }

    fn measure_pools(&self, index: &Index) {
        for gauges in [&self.capacity, &self.used, &self.free, &self.pool_ready, &self.block_usage] {
            gauges.clear();
        }
        let named = |kind: Kind, pool: &str| vec![("kind", kind.to_string()), ("pool", pool.to_owned())];
        for pool in index.layout().pools() {
            let is_ready = index.readiness(pool, None).ready;
            self.pool_ready.get_or_create(&named(pool.id.kind, &pool.id.name)).set(u8::from(is_ready).into());
        }
        for source in index.layout().sources() {
            let mut labels =
                source.pool_id().map_or_else(|| named(Kind::Service, DEFAULT_RANGE), |id| named(id.kind, &id.name));
            labels.push(("family", source.family.to_string()));
            let usage = source.usage(index.space());
            for (gauges, count) in
                [(&self.capacity, usage.capacity), (&self.used, usage.used), (&self.free, usage.free)]
            {
                gauges.get_or_create(&labels).set(float(count));
            }
            let Some((pool, size)) = source.pool.as_ref().zip(source.block_size) else { continue };
            let free = source.free(index.space());
            for &range in cidrs(pool).iter().filter(|range| range.family() == source.family) {
                let [all, free] = [&source.usable, &free]
                    .map(|set| set.within(range).map(|run| float(run.count_blocks(size))).sum::<f64>());
                let labels = vec![("clusterCIDR", range.to_string())];
                self.block_usage.get_or_create(&labels).set(if all > 0.0 { (all - free) / all } else { 1.0 });
                // A counter that is absent until its first step hides that step from rate().
                for counters in [&self.block_allocations, &self.block_releases] {
                    counters.get_or_create(&labels).inc_by(0);
                }
            }
        }
    }

    fn measure_claims(&self, index: &Index) {
        let mut counts = BTreeMap::from(ClaimState::ALL.map(|state| (state, 0)));
        for (_, slot) in index.space().iter().filter(|(_, slot)| slot.claim().is_some()) {
            *counts.entry(slot.state()).or_default() += 1;
        }
        for (state, count) in counts {
            self.claims.get_or_create(&vec![("state", state.to_string())]).set(float(count));
        }
    }
}
