//! What a pool can do with ranges that it draws from NetBox.

use cadastre_core::{Family, Layout, Pool, Range, RangeSet};

use crate::{
    all,
    cluster_ip::service_cidrs,
    review::review_pool,
    watched::{Index, Watched},
};

/// Why a range that the pool has drawn must not become part of it, if it must not. No webhook reviews a status.
pub fn why_not_added(index: &Index, pool: &Pool, range: Range) -> Option<String> {
    let alone = Pool { ranges: RangeSet::from_iter([range]).without(&pool.ranges), fault: None, ..pool.clone() };
    let refusal = review_pool(index, &alone, None).err().map(|refusal| refusal.message);
    let refusal = refusal.or_else(|| service_cidrs::impossible_for(index, &alone));
    // An edit may add such a range, with a warning. A drawn one would leave the pool with nothing more to give.
    let useless = || off_limits_in(index.layout(), pool, range).filter(|_| !pool.exclude.overlaps(range));
    // The advice in a refusal is for a range that is written in a spec.
    refusal.or_else(|| Some(format!("it lies in {}", useless()?)))?.split("; ").next().map(Into::into)
}

/// What keeps the pool from giving anything in `range`, if something does.
fn off_limits_in(layout: &Layout, pool: &Pool, range: Range) -> Option<String> {
    let is_off_limits = layout.off_limits_for(pool.id.kind).contains(range);
    is_off_limits
        .then(|| layout.foreign_territory(pool.id.kind, range).unwrap_or("excluded or special addresses".into()))
}

/// Whether the cluster has any use for the pool's addresses of this family.
pub fn can_give(index: &Index, pool: &Pool, family: Family) -> bool {
    all::of(pool.id.kind).takes_family(&index.uses, family)
}

/// Says so, if no range from `parent` could add anything to the pool.
pub fn why_barren(layout: &Layout, watched: &Watched, pool: &Pool, parent: Range) -> Option<String> {
    // A parent that pools have drawn all of is only full.
    let has_drawn = |pool: &Pool| {
        watched.pools.get(&pool.id).is_some_and(|record| record.status.drawn().any(|it| parent.overlaps(it)))
    };
    let mut pools = layout.address_pools().map(AsRef::as_ref).chain([pool]);
    let around = pools.find(|pool| pool.ranges.contains(parent) && !has_drawn(pool));
    let place = around.map(|pool| pool.id.to_string()).or_else(|| off_limits_in(layout, pool, parent))?;
    Some(format!("the NetBox prefix {parent} lies in {place}, so {} draws nothing from it", pool.id))
}
