//! The one list of the uses, and the layout that they make together.

use std::sync::Arc;

use cadastre_core::{Layout, Pool, PoolId, PoolKind, Range, Source};
use cadastre_ledger::{Use, Uses};

use crate::{
    address_use::AddressUse, cluster::Cluster, cluster_ip::ClusterIp, load_balancer::LoadBalancer,
    node_block::NodeBlock, pod_ip::PodIp, watched::Watched,
};

pub fn of(kind: PoolKind) -> &'static dyn AddressUse {
    match kind {
        PoolKind::Node => &NodeBlock,
        PoolKind::Service => &ClusterIp,
        PoolKind::Pod => &PodIp,
        PoolKind::LoadBalancer => &LoadBalancer,
    }
}

impl Uses for Watched {
    type Store = dyn Cluster;

    fn of(kind: PoolKind) -> &'static dyn Use<Self> {
        of(kind)
    }

    fn is_shared(&self, pool: &PoolId) -> bool {
        self.audiences.is_shared(pool)
    }

    fn occupant(&self, range: Range) -> Option<String> {
        self.nodes.at(range).next().map(|(ip, node)| format!("{ip}, the address of {node}"))
    }
}

pub fn layout(watched: &Watched) -> Layout {
    let pools = watched.pools.values().map(|record| record.pool.clone()).collect();
    let mut layout = Layout::new(pools, watched.services.territories());
    layout.without_blocks = watched.services.first_range();
    layout.api_server_address = watched.services.api_server_address();
    layout.default_range = (&watched.default_range).into();
    let pools = layout.pools().to_vec();
    with_sources(layout, watched, &pools)
}

/// The same as [`layout`], if this pool is all that has changed. It leaves alone the pools that are far from it.
pub fn layout_with(old: &Layout, watched: &Watched, pool: &Pool) -> Layout {
    old.with_pool(pool).map_or_else(|| layout(watched), |(new, affected)| with_sources(new, watched, &affected))
}

/// Works out the sources of these pools and of the default range, and keeps the others.
fn with_sources(mut layout: Layout, watched: &Watched, pools: &[Arc<Pool>]) -> Layout {
    let mut sources = Vec::new();
    for kind in PoolKind::ALL {
        let its_pools: Vec<&Arc<Pool>> = pools.iter().filter(|pool| pool.id.kind == kind).collect();
        if !its_pools.is_empty() || kind.has_default_range() {
            sources.extend(of(kind).sources(&its_pools, &layout, watched));
        }
    }
    for source in sources.iter_mut().filter(|source| source.capacity == 0) {
        let Some(pool) = &source.pool else { continue };
        let remarks = remarks(&layout, watched, pool).join(", and ");
        source.why_empty = match pool.awaited_range(source.family) {
            Some(waiting) => format!("it {waiting}"),
            None if remarks.is_empty() => "none of its ranges is usable".into(),
            None => remarks,
        };
    }
    for source in &mut sources {
        source.published_usage = watched.published_usage.get(&source.id()).copied();
    }
    let is_kept = |source: &Arc<Source>| {
        source.pool_id().is_some_and(|id| pools.binary_search_by(|pool| pool.id.cmp(id)).is_err())
    };
    layout.sources.retain(is_kept);
    layout.sources.extend(sources.into_iter().map(Arc::new));
    // The sort is stable, so a pool's families keep their order.
    layout.sources.sort_by(|a, b| (a.pool.is_none(), a.pool_id()).cmp(&(b.pool.is_none(), b.pool_id())));
    let is_confining = |pool: &Pool| pool.id.kind.is_confined_to_pools() && pool.fault.is_none();
    let confining = layout.all_sources().filter(|source| source.pool.as_deref().is_some_and(is_confining));
    layout.confines = confining.flat_map(|source| source.usable.iter()).collect();
    layout
}

/// What the author of a pool should know, though it does not stop the pool from working.
pub fn remarks(layout: &Layout, watched: &Watched, pool: &Pool) -> Vec<String> {
    let barren =
        pool.growth.iter().filter_map(|growth| crate::growth::why_barren(layout, watched, pool, growth.parent));
    [layout.remarks(pool), of(pool.id.kind).remarks(watched, pool), barren.collect()].concat()
}
