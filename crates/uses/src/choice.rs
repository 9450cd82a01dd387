//! The pools that may serve a request.

use std::{cmp::Reverse, sync::Arc};

use cadastre_core::{Layout, Pool, Reason, Refusal, Request, Source};

/// The usual order of pools. Among equals it keeps the order that they come in, which is by name.
pub fn by_priority(pools: &mut [&Arc<Pool>], _: &Request) {
    pools.sort_by_key(|pool| Reverse(pool.priority));
}

/// The pools that select the request, best first.
pub fn candidates<'a>(
    layout: &'a Layout,
    request: &Request,
    rank: impl Fn(&mut [&Arc<Pool>], &Request),
) -> Result<Vec<&'a Arc<Pool>>, Refusal> {
    for name in &request.pools {
        let Some(pool) = layout.pool(request.kind, name) else {
            return Err(Reason::UnknownPool.because(format!(
                "the pool annotation names {} {name:?}, which does not exist; create it, or name one that `kubectl ipam pools` lists",
                request.kind.crd_kind()
            )));
        };
        if let Some(mismatch) = mismatch(pool, request) {
            return Err(Reason::PoolMismatch.because(format!(
                "the pool annotation names {}, but {mismatch}; change the labels or name another pool",
                pool.id
            )));
        }
    }
    // Most pools are other tenants', and are passed over without wording why.
    let is_for_its_namespace =
        |pool: &&Arc<Pool>| pool.namespace_selector().is_none_or(|it| it.matches(&request.namespace_labels));
    let selecting =
        layout.pools_of(request.kind).filter(is_for_its_namespace).filter(|pool| mismatch(pool, request).is_none());
    let mut pools: Vec<_> = selecting.collect();
    rank(&mut pools, request);
    Ok(pools)
}

/// Why the pool does not select the request, if it does not.
pub fn mismatch(pool: &Pool, request: &Request) -> Option<String> {
    if !request.pools.is_empty() && !request.pools.contains(&pool.id.name) {
        return Some("the pool annotation names another pool".into());
    }
    let by_labels = pool.mismatch(&request.owner, &request.labels, &request.namespace_labels);
    by_labels.or_else(|| pool.class_mismatch(&request.owner, request.class.as_deref()))
}

pub fn sources_of<'a>(layout: &'a Layout, pools: &[&'a Arc<Pool>]) -> Vec<&'a Source> {
    pools.iter().flat_map(|pool| layout.sources_of(Some(&pool.id))).collect()
}
