//! Prometheus metrics. Labels are pools, their ranges, a few namespaces for each pool, and words from fixed lists.

use std::{sync::atomic::AtomicU64, time::Duration};

use cadastre_core::{Address, Claim, Layout, Origin, Pool, PoolKind, Range, Reason};
use cadastre_ledger::{Action, Subscriber};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;
type Histograms = Family<Labels, Histogram>;

pub struct Metrics {
    /// Locked for a whole scrape, which first refills the gauges.
    pub registry: Mutex<Registry>,
    pub capacity: Gauges,
    pub used: Gauges,
    pub free: Gauges,
    pub pool_ready: Gauges,
    pub quota_used: Gauges,
    pub quota_limit: Gauges,
    pub near_quota: Gauges,
    pub claims: Gauges,
    pub nodes_waiting: Gauge,
    pub ready: Gauge,
    pub certificate_expiry: Gauges,
    pub duplicates: Gauge,
    pub mismatches: Gauge,
    pub external_faults: Gauges,
    pub guard: Gauges,
    pub missing_parts: Gauges,
    pub history_through: Gauges,
    pub history_bytes: Gauges,
    pub refused_callers: Counter,
    pub dropped_lines: Counters,
    conflicts: Counter,
    foreign_blocks: Counter,
    changes: Counters,
    refusals: Counters,
    admission: Histograms,
    // The names of Kubernetes' own node allocator, so that its dashboards go on working.
    pub block_allocations: Counters,
    pub block_releases: Counters,
    pub block_usage: Gauges,
    block_tries: Histograms,
}

fn add<M: Metric + Clone>(registry: &mut Registry, metric: M, name: &str, help: &str) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn new<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    add(registry, M::default(), name, help)
}

pub fn cidrs(pool: &Pool) -> &[Range] {
    pool.node_rules().map_or(&[], |rules| &rules.cidrs)
}

/// The built-in allocator labels its metrics with the range that a block comes from.
fn cluster_cidr(pool: Option<&Pool>, block: Address) -> Option<Labels> {
    Some(vec![("clusterCIDR", cidrs(pool?).iter().find(|range| range.overlaps(block))?.to_string())])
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
            quota_used: new(
                r,
                "cadastre_quota_used",
                "Addresses that count against the quota, for the namespaces nearest to theirs",
            ),
            quota_limit: new(r, "cadastre_quota_limit", "The quota of those namespaces"),
            near_quota: new(
                r,
                "cadastre_namespaces_near_quota",
                "Namespaces that use at least 80% of their quota in the pool",
            ),
            claims: new(r, "cadastre_claims", "Claims, by state"),
            nodes_waiting: new(r, "cadastre_nodes_waiting", "Nodes without a block"),
            ready: new(r, "cadastre_ready", "Whether this replica is ready"),
            certificate_expiry: new(
                r,
                "cadastre_certificate_expiry_timestamp_seconds",
                "When the serving certificate expires",
            ),
            history_through: new(
                r,
                "cadastre_history_timestamp_seconds",
                "The time up to which the history is written",
            ),
            history_bytes: new(r, "cadastre_history_bytes", "The size of the history's pages"),
            duplicates: new(r, "cadastre_duplicates", "Live objects that share an address with another"),
            mismatches: new(
                r,
                "cadastre_pod_address_mismatches",
                "Pods that ask for a floating IP and do not run on it",
            ),
            external_faults: new(
                r,
                "cadastre_external_address_faults",
                "Services with a fault in a load-balancer address or an external IP",
            ),
            guard: new(r, "cadastre_outage_guard", "What the guard would do with Services if no replica were up"),
            missing_parts: new(r, "cadastre_missing_parts", "Whether a part of the chart has been deleted"),
            refused_callers: new(
                r,
                "cadastre_refused_callers",
                "Calls that were not known to come from the API server",
            ),
            dropped_lines: new(r, "cadastre_dropped_lines", "Lines that were lost because no one read the stream"),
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

    pub fn refused(&self, kind: &str, reason: Reason) {
        self.refusals.get_or_create(&vec![("kind", kind.into()), ("reason", reason.to_string())]).inc();
    }

    pub fn answered(&self, kind: &str, took: Duration) {
        self.admission.get_or_create(&vec![("kind", kind.into())]).observe(took.as_secs_f64());
    }
}

impl Subscriber for Metrics {
    fn committed(&self, action: Action, claim: &Claim, layout: &Layout) {
        let of_blocks = match action {
            Action::Update => return,
            Action::Claim | Action::Adopt => Some(&self.block_allocations),
            Action::Release => Some(&self.block_releases),
            Action::Renew | Action::Hold => None,
        };
        let kind = claim.kind().map_or("none".into(), |kind| kind.to_string());
        self.changes.get_or_create(&vec![("action", action.as_str().into()), ("kind", kind)]).inc();
        let pool =
            claim.pool.as_ref().filter(|_| claim.address.is_block()).and_then(|pool| layout.pool(PoolKind::Node, pool));
        if let Some((counters, labels)) = of_blocks.zip(cluster_cidr(pool.map(AsRef::as_ref), claim.address)) {
            counters.get_or_create(&labels).inc();
        }
        if action == Action::Adopt && claim.origin == Origin::OtherAllocator {
            self.foreign_blocks.inc();
        }
    }

    fn lost_race(&self) {
        self.conflicts.inc();
    }

    fn granted(&self, address: Address, pool: Option<&Pool>, tries: u32) {
        if let Some(labels) = cluster_cidr(pool, address) {
            self.block_tries.get_or_create(&labels).observe(tries.into());
        }
    }
}
