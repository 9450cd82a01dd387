//! The summaries that should exist.

use std::cmp::Reverse;

use cadastre_api::{
    DefaultRangeSpec, IPAllocationSpec, IPNamespaceSummarySpec, IPPoolSummarySpec, PoolRecord, SummaryReference, keys,
};
use cadastre_core::{Address, Claim, Family, Handout, Kind, Pool, PoolId, PoolKind, Range, UnixTime};
use serde_json::{Value, json};

use crate::{
    document::remove,
    watched::{DEFAULT_SERVICE_CIDR, Index, ServiceCidr, serves},
};

/// This keeps a summary far below the size that etcd allows.
const MOST_CLAIMS: usize = 1000;
const MOST_FREE_RUNS: usize = 256;
/// Every create is pending for a moment, and that must cost no write.
const SECONDS_PENDING: UnixTime = 3;

/// Such a pool is named in the default range's summary, and so needs no object in any namespace.
fn is_for_all(pool: &Pool) -> bool {
    pool.id.kind.owner_kind() == Kind::Service
        && pool.namespace_selector().is_some_and(cadastre_core::Selector::is_empty)
}

/// The name of the pool's summary, if it has one.
pub fn name_of(record: &PoolRecord) -> Option<&String> {
    record.pool.namespace_selector().and(record.metadata.uid.as_ref())
}

pub struct OfNamespace {
    /// `None` if nothing concerns the namespace.
    pub spec: Option<IPNamespaceSummarySpec>,
    /// It left out a pending claim for being young, and may differ in a moment with nothing having changed.
    pub is_provisional: bool,
}

pub fn of_namespace(index: &Index, namespace: &str, now: UnixTime) -> OfNamespace {
    let Some(labels) = index.namespaces.get(namespace) else {
        return OfNamespace { spec: None, is_provisional: false };
    };
    let serving =
        index.uses.pools.values().filter(|record| labels.as_ref().is_some_and(|labels| serves(&record.pool, labels)));
    let pools = serving.filter_map(|record| {
        let quota = record.pool.limits.quota.namespaces.get(namespace).copied();
        let summary = name_of(record).filter(|_| quota.is_some() || !is_for_all(&record.pool))?;
        Some(SummaryReference { summary: summary.clone(), quota })
    });
    let in_default_range = index.layout().default_range.limits.quota.namespaces.get(namespace);
    let default_range = in_default_range
        .map(|quota| SummaryReference { summary: keys::DEFAULT_RANGE_SUMMARY.into(), quota: Some(*quota) });

    let tallies = || index.tallies().of_namespace(namespace).map(|(_, tally)| tally);
    let claim_at = |address: &Address| index.claim(*address);
    let pending = tallies().flat_map(|tally| &tally.pending).filter_map(claim_at);
    let (young, lasting): (Vec<_>, Vec<_>) =
        pending.partition(|claim| claim.updated.is_some_and(|updated| (now - updated).abs() < SECONDS_PENDING));
    let kept = tallies().flat_map(|tally| tally.reserved.iter().chain(&tally.held)).filter_map(claim_at);
    let mut claims = kept.chain(lasting);
    let spec = IPNamespaceSummarySpec {
        pools: pools.chain(default_range).collect(),
        claims: claims.by_ref().take(MOST_CLAIMS).map(for_its_tenant).collect(),
        has_more_claims: claims.next().is_some(),
    };
    OfNamespace {
        spec: Some(spec).filter(|spec| *spec != IPNamespaceSummarySpec::default()),
        is_provisional: !young.is_empty(),
    }
}

/// A user's name and an operator's note may speak of other tenants.
fn for_its_tenant(claim: &Claim) -> IPAllocationSpec {
    let mut claim = Claim { requester: None, note: None, owner_uid: None, handout: Handout::AtRest, ..claim.clone() };
    // Its live objects show who shares it, and a summary must stay small.
    claim.sharing.iter_mut().for_each(|sharing| sharing.shares.clear());
    (&claim).into()
}

pub fn of_pool(index: &Index, record: &PoolRecord) -> IPPoolSummarySpec {
    let PoolRecord { pool: Pool { id, .. }, metadata, spec, status } = record;
    let metadata = json!({
        "name": id.name,
        "creationTimestamp": metadata.creation_timestamp,
        "deletionTimestamp": metadata.deletion_timestamp,
    });
    let mut pool: Value =
        json!({"apiVersion": keys::API_VERSION, "kind": id.kind.crd_kind(), "metadata": metadata, "spec": spec});
    if let Some(status) = status.portable() {
        pool["status"] = json!(status);
    }
    if record.metadata.deletion_timestamp.is_none() {
        remove(&mut pool, "/metadata", "deletionTimestamp");
    }
    for (pointer, field) in [("/spec", "namespaceSelector"), ("/spec", "description"), ("/spec/quota", "namespaces")] {
        remove(&mut pool, pointer, field);
    }
    let is_its_cidr = |cidr: &&ServiceCidr| id.kind == PoolKind::Service && cidr.made_for.as_ref() == Some(&id.name);
    IPPoolSummarySpec {
        pool: Some(pool),
        shared: index.uses.audiences.is_shared(id),
        faulty: index.layout().pool(id.kind, &id.name).is_some_and(|pool| pool.fault.is_some()),
        service_cidrs: written(index.uses.services.cidrs().filter(is_its_cidr)),
        ..room_in(index, Some(id))
    }
}

pub fn of_default_range(index: &Index) -> IPPoolSummarySpec {
    let mut settings: DefaultRangeSpec = index.uses.default_range.clone();
    settings.limits.quota.iter_mut().for_each(|quota| quota.namespaces.clear());
    let for_all = index.uses.pools.values().filter(|record| is_for_all(&record.pool));
    // The cluster's own comes first, since its families are the cluster's.
    let mut cidrs: Vec<_> = index.uses.services.cidrs().filter(|cidr| cidr.made_for.is_none()).collect();
    cidrs.sort_by_key(|cidr| cidr.name != DEFAULT_SERVICE_CIDR);
    IPPoolSummarySpec {
        default_range: Some(settings),
        pools_for_all: for_all.filter_map(|record| name_of(record).cloned()).collect(),
        service_cidrs: written(cidrs.into_iter()),
        ..room_in(index, None)
    }
}

fn written<'a>(cidrs: impl Iterator<Item = &'a ServiceCidr>) -> Vec<Vec<String>> {
    cidrs.filter(|cidr| cidr.ready).map(|cidr| cidr.cidrs.iter().map(ToString::to_string).collect()).collect()
}

fn room_in(index: &Index, pool: Option<&PoolId>) -> IPPoolSummarySpec {
    let mut spec = IPPoolSummarySpec::default();
    for source in index.layout().sources_of(pool) {
        let usage = if source.family == Family::V4 { &mut spec.ipv4 } else { &mut spec.ipv6 };
        *usage = Some(source.usage(index.space()).into());
        let mut runs: Vec<Range> = source.free(index.space()).iter().collect();
        runs.sort_by_key(|run| Reverse(run.size()));
        spec.free_ranges.extend(runs.iter().take(MOST_FREE_RUNS).map(ToString::to_string));
    }
    spec
}
