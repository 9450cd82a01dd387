//! What each pool can really give, once the other pools and the cluster's own ranges are known.

use std::sync::Arc;

use crate::{Address, Family, Kind, Live, Pool, PoolId, Range, RangeSet, Rules, list};

/// The ServiceCIDR that the API server makes from its flags. Its families are the cluster's.
const DEFAULT_SERVICE_CIDR: &str = "kubernetes";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceCidr {
    pub name: String,
    pub cidrs: Vec<Range>,
    /// Ready and not terminating.
    pub ready: bool,
    /// The Service pool that we made it for.
    pub made_for: Option<String>,
}

/// One family of one pool, or of the default Service range.
#[derive(Debug)]
pub struct Source {
    pub pool: Option<Arc<Pool>>,
    pub family: Family,
    /// The prefix length of a block, or `None` for single addresses.
    pub block_size: Option<u8>,
    pub usable: RangeSet,
    pub capacity: u128,
    /// `usable`, in the order that its parts are drawn on.
    pub(crate) tiers: Vec<RangeSet>,
}

impl Source {
    pub(crate) fn new(
        pool: Option<Arc<Pool>>,
        family: Family,
        block_size: Option<u8>,
        usable: &RangeSet,
        last_resort: &RangeSet,
    ) -> Self {
        let usable: RangeSet = usable.of_family(family).collect();
        Self {
            pool,
            family,
            block_size,
            capacity: usable.count_blocks(family, block_size.unwrap_or(family.bits())),
            tiers: vec![usable.without(last_resort), usable.intersection(last_resort)],
            usable,
        }
    }

    pub fn prefix_len(&self) -> u8 {
        self.block_size.unwrap_or(self.family.bits())
    }

    pub fn pool_id(&self) -> Option<&PoolId> {
        self.pool.as_ref().map(|pool| &pool.id)
    }

    pub fn closed_because(&self) -> Option<String> {
        self.pool.as_ref().and_then(|pool| pool.closed_because())
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.pool_id() {
            Some(id) => id.fmt(f),
            None => f.write_str("the default Service range"),
        }
    }
}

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

/// The lowest addresses of a ServiceCIDR, which add-ons such as DNS ask for by number.
fn static_band(cidr: Range) -> Option<Range> {
    let width = (cidr.size() / 16).clamp(16, 256);
    Range::from_numbers(cidr.family, cidr.first, cidr.first.saturating_add(width).min(cidr.last))
}

/// A small run across a large boundary, such as 10.0.127.250-10.0.128.5, has a huge CIDR around it.
/// Each of its two parts has one that is less than twice its size.
fn split_if_straddling(run: Range) -> Vec<Range> {
    let prefix_len = run.enclosing_prefix_len();
    if run.widened_to(prefix_len).size() <= run.size().saturating_mul(4).max(256) {
        return vec![run];
    }
    let boundary = run.last & !run.family.host_mask(prefix_len + 1);
    vec![Range { last: boundary - 1, ..run }, Range { first: boundary, ..run }]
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

    fn find_sources(&self, node_ips: &RangeSet) -> Vec<Source> {
        let nothing = RangeSet::default();
        let excluded =
            |pools: &mut dyn Iterator<Item = &Arc<Pool>>| pools.flat_map(|pool| pool.exclude.iter()).collect();
        let mut off_limits: RangeSet = excluded(&mut self.host_pools());
        let excluded_from_blocks: RangeSet = excluded(&mut self.respected_pools());
        // No one can use `::`, and leaving it out keeps every count within 128 bits.
        off_limits.insert(Range { family: Family::V6, first: 0, last: 0 });
        let mut service_space = self.service_space.without(&off_limits);
        // The API server's own Service must find its address free whenever it is recreated.
        if let Some(address) = self.api_server_address() {
            service_space.remove(address);
        }
        off_limits.extend(node_ips.iter().chain(self.service_ranges(|_| true).iter()));
        let host_pools: RangeSet = self.host_pools().flat_map(|pool| pool.ranges.iter()).collect();
        let unmanaged = self.service_ranges(|cidr| cidr.made_for.is_none());
        let bands: RangeSet = self.unmanaged_cidrs().filter_map(static_band).collect();

        let mut sources = Vec::new();
        for pool in &self.pools {
            let families = Family::BOTH.into_iter().filter(|family| pool.ranges.has_family(*family));
            let source =
                |family, size, usable: &RangeSet, last| Source::new(Some(pool.clone()), family, size, usable, last);
            match &pool.rules {
                Rules::Node(rules) => {
                    let usable = pool.ranges.without(&off_limits).without(&excluded_from_blocks).without(&host_pools);
                    sources.extend(
                        rules.block_sizes.iter().map(|(family, size)| source(*family, Some(*size), &usable, &nothing)),
                    );
                }
                Rules::Service(_) => {
                    let usable = pool.ranges.intersection(&service_space);
                    sources.extend(families.map(|family| source(family, None, &usable, &bands)));
                }
                Rules::Pod(rules) => {
                    // A /31 or /32 has no network and broadcast addresses to set aside.
                    let hosts =
                        rules.subnet.and_then(|subnet| if subnet.size() > 2 { subnet.hosts() } else { Some(subnet) });
                    let mut usable = pool.ranges.intersection(&hosts.into_iter().collect()).without(&off_limits);
                    if let Some(gateway) = rules.gateway {
                        usable.remove(gateway);
                    }
                    sources.extend(families.map(|family| source(family, None, &usable, &nothing)));
                }
            }
        }
        let unpooled = service_space.intersection(&unmanaged).without(&host_pools);
        sources.extend(
            self.service_families().into_iter().map(|family| Source::new(None, family, None, &unpooled, &bands)),
        );
        // Inside a wider ServiceCIDR these are valid, but Kubernetes 1.33 still refuses them.
        let own_ranges = self.default_service_cidr().into_iter().flat_map(|cidr| cidr.cidrs.iter().copied());
        let edges = own_ranges.clone().collect::<RangeSet>().without(&own_ranges.filter_map(Range::hosts).collect());
        for source in sources.iter_mut().filter(|source| !source.usable.intersection(&edges).is_empty()) {
            source.tiers = source.tiers.iter().map(|tier| tier.without(&edges)).collect();
            source.tiers.push(source.usable.intersection(&edges));
        }
        sources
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

    /// The ServiceCIDR, Service pool or pod pool that a node's block would overlap.
    pub fn host_territory(&self, range: impl Into<Range>) -> Option<String> {
        let range = range.into();
        let cidr = self.service_cidrs.iter().find(|cidr| cidr.cidrs.iter().any(|other| other.overlaps(range)));
        let pool = || self.host_pools().find(|pool| pool.ranges.overlaps(range)).map(|pool| pool.id.to_string());
        cidr.map(|cidr| format!("ServiceCIDR {}", cidr.name)).or_else(pool)
    }

    fn unmanaged_cidrs(&self) -> impl Iterator<Item = Range> + '_ {
        self.service_cidrs.iter().filter(|cidr| cidr.made_for.is_none()).flat_map(|cidr| cidr.cidrs.iter().copied())
    }

    fn service_ranges(&self, wanted: impl Fn(&ServiceCidr) -> bool) -> RangeSet {
        self.service_cidrs.iter().filter(|cidr| wanted(cidr)).flat_map(|cidr| cidr.cidrs.iter().copied()).collect()
    }

    fn default_service_cidr(&self) -> Option<&ServiceCidr> {
        let named = self.service_cidrs.iter().find(|cidr| cidr.name == DEFAULT_SERVICE_CIDR);
        named.or_else(|| self.service_cidrs.iter().find(|cidr| cidr.made_for.is_none()))
    }

    /// The ClusterIP of `default/kubernetes`.
    pub fn api_server_address(&self) -> Option<Address> {
        Some(self.default_service_cidr()?.cidrs.first()?.hosts()?.first_ip().into())
    }

    /// The families that Services can have, primary first.
    pub fn service_families(&self) -> Vec<Family> {
        self.default_service_cidr().iter().flat_map(|cidr| &cidr.cidrs).map(|cidr| cidr.family).collect()
    }

    pub fn service_cidrs(&self) -> &[ServiceCidr] {
        &self.service_cidrs
    }

    /// Every address that the API server accepts as a ClusterIP.
    pub fn service_space(&self) -> &RangeSet {
        &self.service_space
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
        let is_for_hosts = || !address.is_block() && self.host_territory(address).is_some();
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

    /// The ServiceCIDRs that a Service pool needs made, to cover what the cluster's own do not.
    pub fn service_cidrs_needed(&self, pool: &Pool) -> Vec<Range> {
        if pool.id.kind != Kind::Service {
            return Vec::new();
        }
        let families = self.service_families();
        let uncovered = pool.ranges.without(&self.unmanaged_cidrs().collect());
        let runs = uncovered.iter().filter(|run| families.contains(&run.family)).flat_map(split_if_straddling);
        let covering = runs.filter_map(|run| {
            let widths = (0..=run.enclosing_prefix_len().min(run.family.bits() - 2)).rev();
            let mut wider = widths.take(8).map(|prefix_len| run.widened_to(prefix_len));
            wider
                .find(|cidr| cidr.hosts().is_some_and(|hosts| hosts.overlaps(run)))
                .or(Some(run.widened_to(run.family.bits() - 2)))
        });
        let mut needed: Vec<Range> = covering.collect();
        needed.sort();
        needed.dedup();
        needed
    }

    /// What the author of a pool should know, though it does not stop the pool from working.
    pub fn remarks(&self, pool: &Pool) -> Vec<String> {
        let mut remarks = Vec::new();
        let mut skipped = |what: String, ranges: &RangeSet, by: &PoolId| {
            let shared = pool.ranges.intersection(ranges);
            if !shared.is_empty() {
                remarks.push(format!("{shared} is also in {what}, so {by} gives no block there"));
            }
        };
        if pool.id.kind == Kind::Node {
            for cidr in &self.service_cidrs {
                skipped(format!("ServiceCIDR {}", cidr.name), &cidr.cidrs.iter().copied().collect(), &pool.id);
            }
        }
        for other in
            self.respected_pools().filter(|other| (other.id.kind == Kind::Node) != (pool.id.kind == Kind::Node))
        {
            skipped(other.id.to_string(), &other.ranges, if pool.id.kind == Kind::Node { &pool.id } else { &other.id });
        }
        let binds_it =
            |other: &&Arc<Pool>| other.id != pool.id && (other.id.kind != Kind::Node || pool.id.kind == Kind::Node);
        for other in self.respected_pools().filter(binds_it) {
            let shared = pool.ranges.intersection(&other.exclude).without(&pool.exclude);
            remarks.extend((!shared.is_empty()).then(|| format!("{shared} is excluded by {}", other.id)));
        }
        remarks.extend(self.unready_cidr_under(pool));
        let families = self.service_families();
        if pool.id.kind == Kind::Service && !families.is_empty() {
            let foreign =
                Family::BOTH.into_iter().filter(|family| pool.ranges.has_family(*family) && !families.contains(family));
            remarks
                .extend(foreign.map(|family| {
                    format!("the cluster has no {family} Services, so its {family} ranges are not used")
                }));
        }
        remarks
    }

    /// Says so, if a Service pool lies in a ServiceCIDR that can no longer be drawn on.
    pub fn unready_cidr_under(&self, pool: &Pool) -> Option<String> {
        let unusable = (pool.id.kind == Kind::Service).then(|| pool.ranges.without(&self.service_space))?;
        let mut unready = self.service_cidrs.iter().filter(|cidr| !cidr.ready);
        unready.find_map(|cidr| {
            let range = cidr.cidrs.iter().find(|range| range.hosts().is_some_and(|hosts| unusable.overlaps(hosts)))?;
            Some(format!(
                "ServiceCIDR {} ({range}) is being deleted or is not ready, so it gives nothing new",
                cidr.name
            ))
        })
    }

    /// Why a source has no capacity at all.
    pub fn why_empty(&self, source: &Source) -> String {
        let Some(pool) = &source.pool else {
            let cidrs = self.service_ranges(|cidr| cidr.made_for.is_none());
            let in_the_way = self.host_pools().filter(|pool| {
                cidrs.of_family(source.family).any(|cidr| pool.ranges.overlaps(cidr) || pool.exclude.overlaps(cidr))
            });
            return match list(in_the_way.map(|pool| &pool.id)) {
                pools if pools.is_empty() => "no ServiceCIDR is ready".into(),
                pools => format!("all of it is in, or excluded by, {pools}"),
            };
        };
        let remarks = self.remarks(pool).join(", and ");
        if remarks.is_empty() { "none of its ranges is usable".into() } else { remarks }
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
