//! The ServiceCIDRs that a pool needs, where it lies outside the cluster's own.

use cadastre_core::{Family, Pool, PoolKind, Range, SPECIAL_RANGES};
use cadastre_ledger::Uses;

use crate::watched::{Index, ServiceCidr, ServiceRanges};

/// The widest IPv6 ServiceCIDR that the API server can allocate from.
const WIDEST_IPV6: u8 = 64;

/// The ServiceCIDRs that must be made for a Service pool.
pub fn needed(services: &ServiceRanges, pool: &Pool) -> Vec<Range> {
    // Most pools lie in the cluster's own range, and this is asked of every one.
    if pool.ranges.iter().all(|run| services.unmanaged().any(|cidr| cidr.contains(run))) {
        return Vec::new();
    }
    let families = services.families();
    let uncovered = pool.ranges.without(&services.unmanaged().chain(SPECIAL_RANGES.map(|(range, _)| range)).collect());
    // Each drawn range gets its own. One around several could cover what NetBox has given to someone else.
    let written = uncovered.without(&pool.drawn.iter().copied().collect());
    let runs = written.iter().chain(pool.drawn.iter().flat_map(|range| uncovered.within(*range)));
    let runs = runs.filter(|run| families.contains(&run.family())).flat_map(split_if_straddling);
    let covering = runs.map(|run| {
        let narrowest = run.family().bits() - 2;
        let mut wider =
            (0..=run.enclosing_prefix_len().min(narrowest)).rev().take(8).map(|length| run.widened_to(length));
        wider.find(|cidr| cidr.hosts().is_some_and(|hosts| hosts.overlaps(run))).unwrap_or(run.widened_to(narrowest))
    });
    let mut needed: Vec<Range> = covering.collect();
    needed.sort();
    needed.dedup();
    needed
}

/// A small run across a large boundary, such as 10.0.127.250-10.0.128.5, has a huge CIDR around it. Each of its two
/// parts has one that is less than twice its size.
fn split_if_straddling(run: Range) -> Vec<Range> {
    let around = run.widened_to(run.enclosing_prefix_len());
    if around.size() <= run.size().saturating_mul(4).max(256) {
        return vec![run];
    }
    let ((first, last), (from, to)) = (run.numbers(), around.numbers());
    let middle = from.midpoint(to);
    [(first, middle), (middle + 1, last)]
        .into_iter()
        .filter_map(|(a, b)| Range::from_numbers(run.family(), a, b))
        .collect()
}

/// Whether `cidr` was made for the pool and covers `needed`. One that was made earlier may be wider than is needed
/// now. It stays, since a narrower one would turn an address that someone holds into its unusable first or last.
pub fn serves(cidr: &ServiceCidr, pool: &Pool, needed: Range) -> bool {
    cidr.ready && cidr.made_for.as_ref() == Some(&pool.id.name) && cidr.cidrs.iter().any(|range| range.contains(needed))
}

/// Whether the pool has no use for `cidr`, and has whatever is to take its place.
pub fn is_surplus(services: &ServiceRanges, cidr: &ServiceCidr, pool: Option<&Pool>) -> bool {
    let is_served_by_another =
        |pool, needed| services.cidrs().any(|other| other != cidr && serves(other, pool, needed));
    pool.is_none_or(|pool| {
        needed(services, pool)
            .into_iter()
            .all(|needed| !serves(cidr, pool, needed) && is_served_by_another(pool, needed))
    })
}

/// Why a ServiceCIDR must not be made here, if it must not. It can be wider than its pool.
pub fn objection(index: &Index, cidr: Range) -> Option<String> {
    if cidr.family() == Family::V6 && cidr.enclosing_prefix_len() < WIDEST_IPV6 {
        return Some(format!("Kubernetes cannot use one wider than /{WIDEST_IPV6}"));
    }
    let block = index.space().overlapping(cidr).find(|(address, _)| address.is_block());
    let other = block.map(|(block, _)| format!("the node block {block}"));
    let other = other
        .or_else(|| index.layout().foreign_territory(PoolKind::Service, cidr))
        .or_else(|| index.uses.occupant(cidr));
    other.map(|other| format!("it would overlap {other}"))
}

/// Says so, if the pool needs a ServiceCIDR that it does not have and that must not be made.
pub(crate) fn impossible_for(index: &Index, pool: &Pool) -> Option<String> {
    if pool.id.kind != PoolKind::Service {
        return None;
    }
    let services = &index.uses.services;
    needed(services, pool).into_iter().find_map(|needed| {
        let why = objection(index, needed).filter(|_| !services.cidrs().any(|cidr| serves(cidr, pool, needed)))?;
        Some(format!(
            "{} needs the ServiceCIDR {needed}, which cannot be made: {why}; the pool gives nothing there until you move it",
            pool.id
        ))
    })
}

/// Says so, if the pool lies in a ServiceCIDR that can no longer be drawn on.
pub(super) fn unready_under(services: &ServiceRanges, pool: &Pool) -> Option<String> {
    services.cidrs().filter(|cidr| !cidr.ready).find_map(|cidr| {
        let unusable = pool.ranges.without(&services.space());
        let range = cidr.cidrs.iter().find(|range| range.hosts().is_some_and(|hosts| unusable.overlaps(hosts)))?;
        Some(format!("ServiceCIDR {} ({range}) is being deleted or is not ready, so it gives nothing new", cidr.name))
    })
}
