//! What each pool can really give, once the other pools and the cluster's own ranges are known.

mod remarks;
mod service_cidrs;
mod sources;

use std::sync::Arc;

pub use service_cidrs::ServiceCidr;
pub use sources::Source;

use crate::{Address, Kind, Live, Pool, PoolId, Range, RangeSet, Rules};

#[derive(Debug, Default)]
pub struct Layout {
    /// By kind, then name.
    pools: Vec<Arc<Pool>>,
    /// The pools that lie where another was first.
    intruders: Vec<PoolId>,
    sources: Vec<Source>,
    service_cidrs: Vec<ServiceCidr>,
    /// What the API server accepts as a ClusterIP.
    service_space: RangeSet,
}

impl Layout {
    pub fn new(mut pools: Vec<Pool>, service_cidrs: Vec<ServiceCidr>, node_ips: &RangeSet) -> Self {
        // An overlap that was admitted during an outage closes only the pool that brought it.
        pools.sort_by_cached_key(|pool| (pool.fault.is_some(), pool.standing, pool.created, pool.id.clone()));
        let mut intruders = Vec::new();
        for later in 0..pools.len() {
            let earlier = pools[..later].iter().filter(|pool| !intruders.contains(&pool.id));
            if let Some(overlap) = forbidden_overlap(&pools[later], earlier, &service_cidrs) {
                intruders.push(pools[later].id.clone());
                pools[later].fault.get_or_insert(overlap);
            }
        }
        pools.sort_by(|a, b| a.id.cmp(&b.id));
        let ready = service_cidrs.iter().filter(|cidr| cidr.ready);
        let mut layout = Self {
            service_space: ready.flat_map(|cidr| &cidr.cidrs).filter_map(|cidr| cidr.hosts()).collect(),
            pools: pools.into_iter().map(Arc::new).collect(),
            intruders,
            sources: Vec::new(),
            service_cidrs,
        };
        layout.sources = layout.find_sources(node_ips);
        layout
    }

    fn sound_pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools.iter().filter(|pool| pool.fault.is_none())
    }

    /// The pools whose ranges and exclusions others must keep out of. A pool with a mistake in it
    /// is still its tenant's, but an intruder takes nothing from anyone. The index guards its holders.
    fn respected_pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools.iter().filter(|pool| !self.intruders.contains(&pool.id))
    }

    fn host_pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.respected_pools().filter(|pool| pool.id.kind != Kind::Node)
    }

    /// The pool or ServiceCIDR of another kind of owner that `range` overlaps. Node pools do not
    /// count, since they give way to the others.
    pub fn foreign_territory(&self, kind: Kind, range: impl Into<Range>) -> Option<String> {
        let range = range.into();
        let pool = self.host_pools().find(|pool| pool.id.kind != kind && pool.ranges.overlaps(range));
        let mut cidrs = self.service_cidrs.iter().filter(|_| kind != Kind::Service);
        let cidr = cidrs.find(|cidr| cidr.cidrs.iter().any(|other| other.overlaps(range)));
        pool.map(|pool| pool.id.to_string()).or_else(|| cidr.map(|cidr| format!("ServiceCIDR {}", cidr.name)))
    }

    pub fn pools(&self) -> &[Arc<Pool>] {
        &self.pools
    }

    pub fn pools_of(&self, kind: Kind) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools.iter().filter(move |pool| pool.id.kind == kind)
    }

    pub fn pool(&self, kind: Kind, name: &str) -> Option<&Arc<Pool>> {
        self.pools_of(kind).find(|pool| pool.id.name == name)
    }

    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// The sources of a pool, or with `None` those of the default Service range.
    pub fn sources_of<'a>(&'a self, pool: Option<&'a PoolId>) -> impl Iterator<Item = &'a Source> {
        self.sources.iter().filter(move |source| source.pool_id() == pool)
    }

    /// A node pool's exclusions only keep blocks out, so they leave Services and pods alone.
    pub fn excluded_by(&self, address: Address) -> Option<&Arc<Pool>> {
        let is_for_hosts = || !address.is_block() && self.foreign_territory(Kind::Node, address).is_some();
        self.respected_pools()
            .find(|pool| pool.exclude.overlaps(address) && (pool.id.kind != Kind::Node || !is_for_hosts()))
    }

    /// The pool that an address is filed under. Where node pools overlap, one that would have
    /// given this block to `holder` is preferred.
    pub fn pool_around(&self, address: Address, holder: Option<&Live>) -> Option<&Arc<Pool>> {
        // No pool gives the API server's own address, and no pool could outlast its holder.
        if self.api_server_address() == Some(address) {
            return None;
        }
        let around = self
            .sound_pools()
            .filter(|pool| pool.ranges.contains(address) && (pool.id.kind == Kind::Node) == address.is_block());
        around.filter(|pool| holder.is_none_or(|holder| holder.owner.kind() == pool.id.kind)).min_by_key(|pool| {
            let Rules::Node(rules) = &pool.rules else {
                return (pool.draining, false, false);
            };
            let selects = |holder: &Live| match (&rules.selector, holder.node()) {
                (Some(selector), Some(node)) => selector.specificity(holder.owner.name(), &node.labels).is_some(),
                _ => true,
            };
            (
                pool.draining,
                !holder.is_none_or(selects),
                !rules.block_sizes.contains(&(address.family(), address.prefix_len())),
            )
        })
    }

    /// Why `pool` cannot stand beside the others, if it cannot.
    pub fn forbidden_overlap(&self, pool: &Pool) -> Option<String> {
        forbidden_overlap(pool, self.sound_pools().map(Arc::as_ref), &self.service_cidrs)
    }
}

fn forbidden_overlap<'a>(
    pool: &Pool,
    others: impl IntoIterator<Item = &'a Pool>,
    service_cidrs: &[ServiceCidr],
) -> Option<String> {
    if pool.id.kind == Kind::Node {
        return None;
    }
    let pools = others.into_iter().filter(|other| other.id != pool.id && other.id.kind != Kind::Node);
    let cidrs = service_cidrs.iter().filter(|cidr| pool.id.kind == Kind::Pod && cidr.made_for.is_none());
    let shared_with_pools = pools.map(|other| (pool.ranges.intersection(&other.ranges), other.id.to_string()));
    let shared_with_cidrs = cidrs.map(|cidr| {
        (pool.ranges.intersection(&cidr.cidrs.iter().copied().collect()), format!("ServiceCIDR {}", cidr.name))
    });
    let (shared, other) = shared_with_pools.chain(shared_with_cidrs).find(|(shared, _)| !shared.is_empty())?;
    Some(format!("{shared} overlaps {other}; only node pools may overlap, so remove that range from one of them"))
}
