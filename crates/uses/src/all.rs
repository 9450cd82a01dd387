//! The one list of the uses, and the layout that they make together.

use cadastre_core::{Layout, Pool, PoolId, PoolKind, Range};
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
    let mut sources: Vec<_> = PoolKind::ALL.into_iter().flat_map(|kind| of(kind).sources(&layout, watched)).collect();
    sources.sort_by_key(|source| source.pool.is_none());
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
    let is_confining = |pool: &Pool| pool.id.kind.is_confined_to_pools() && pool.fault.is_none();
    let confining = sources.iter().filter(|source| source.pool.as_deref().is_some_and(is_confining));
    layout.confines = confining.flat_map(|source| source.usable.iter()).collect();
    layout.sources = sources;
    layout
}

/// What the author of a pool should know, though it does not stop the pool from working.
pub fn remarks(layout: &Layout, watched: &Watched, pool: &Pool) -> Vec<String> {
    let barren =
        pool.growth.iter().filter_map(|growth| crate::growth::why_barren(layout, watched, pool, growth.parent));
    [layout.remarks(pool), of(pool.id.kind).remarks(watched, pool), barren.collect()].concat()
}
