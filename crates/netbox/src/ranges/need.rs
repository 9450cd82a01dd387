//! Whether a pool needs another range. It does no I/O.

use cadastre_api::PoolRecord;
use cadastre_core::{Growth, Pool, Source, Usage};
use cadastre_uses::{Index, growth, review};

/// The entries of the pool's `growFrom` whose threshold it has passed, in their order.
pub fn passed_thresholds(index: &Index, record: &PoolRecord) -> Vec<Growth> {
    let id = &record.pool.id;
    let pool = index.layout().pool(id.kind, &id.name).filter(|pool| !pool.growth.is_empty());
    let Some(pool) = pool.filter(|pool| pool.closed_because().is_none()) else { return Vec::new() };
    // Its ranges count for nothing until then, so it would draw one after another.
    if review::readiness(index, pool, None).reason == "NoServiceCIDR" {
        return Vec::new();
    }
    let is_passed = |growth: &&Growth| {
        let source = index.layout().sources_of(Some(id)).find(|source| source.family == growth.family());
        let usage = source.map_or_else(Usage::default, |source| source.usage(index.space()));
        growth.threshold.is_passed_by(usage) && source.is_some_and(|source| can_use_more(index, record, pool, source))
    };
    pool.growth.iter().filter(is_passed).copied().collect()
}

/// If the last range gave it nothing, and was not meant to, then neither will the next.
fn can_use_more(index: &Index, record: &PoolRecord, pool: &Pool, source: &Source) -> bool {
    let last = record.status.drawn().filter(|range| range.family() == source.family).last();
    growth::can_give(index, pool, source.family)
        && last.is_none_or(|last| source.usable.overlaps(last) || pool.exclude.overlaps(last))
}
