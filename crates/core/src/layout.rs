//! How the pools stand to one another and to the cluster's own ranges, and what each can really give.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    Address, Claim, DefaultRange, Limits, Live, Policy, Pool, PoolId, PoolKind, Range, RangeSet, SPECIAL_RANGES,
    Source, SourceId,
};

/// Ranges that the cluster itself has set aside for one use, such as a ServiceCIDR.
#[derive(Clone, Debug)]
pub struct Territory {
    pub kind: PoolKind,
    pub name: String,
    pub ranges: RangeSet,
    /// We made it for a pool, so it has no claim to its ranges beyond that pool's.
    pub is_ours: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// By kind, then name.
    pools: Vec<Arc<Pool>>,
    /// The pools that lie where another was first.
    intruders: BTreeSet<PoolId>,
    /// The other pools that exclude something.
    excluders: Vec<Arc<Pool>>,
    territories: Vec<Territory>,
    /// Each use adds those of its pools. They are in the order of the pools, and the default range's come last.
    pub sources: Vec<Arc<Source>>,
    /// What the sound pools of the uses that are [confined to them](PoolKind::is_confined_to_pools) can give.
    pub confines: RangeSet,
    /// A range that every replica knows of, however stale its watches, and in which none gives out a block.
    pub without_blocks: Option<Range>,
    /// No pool gives the API server's own address, and no pool could outlast its holder.
    pub api_server_address: Option<Address>,
    pub default_range: DefaultRange,
}

impl Layout {
    pub fn new(mut pools: Vec<Pool>, territories: Vec<Territory>) -> Self {
        // An overlap that was admitted during an outage closes only the pool that brought it.
        pools.sort_by_cached_key(|pool| (pool.fault.is_some(), pool.seniority, pool.created, pool.id.clone()));
        let (mut intruders, mut taken) = (BTreeSet::new(), RangeSet::default());
        for later in 0..pools.len() {
            let pool = &pools[later];
            // The earlier pools are searched only if one of them is known to be in the way.
            let earlier = if pool.ranges.overlaps_any(&taken) { &pools[..later] } else { &[] };
            let earlier = earlier.iter().filter(|pool| !intruders.contains(&pool.id));
            if let Some(overlap) = forbidden_overlap(pool, earlier, &territories) {
                intruders.insert(pool.id.clone());
                pools[later].fault.get_or_insert(overlap);
            } else if !pool.id.kind.takes_blocks() {
                taken.extend(pool.ranges.iter());
            }
        }
        pools.sort_by(|a, b| a.id.cmp(&b.id));
        let mut layout =
            Self { pools: pools.into_iter().map(Arc::new).collect(), intruders, territories, ..Self::default() };
        layout.excluders = layout.respected_pools().filter(|pool| !pool.exclude.is_empty()).cloned().collect();
        layout
    }

    /// The layout with this pool added or replaced, and the pools whose sources must then be worked out again. It is
    /// `None` if the change could reach further than the pool's own ranges, as an overlap or an exclusion can.
    pub fn with_pool(&self, pool: &Pool) -> Option<(Self, Vec<Arc<Pool>>)> {
        let place = self.pools.binary_search_by(|other| other.id.cmp(&pool.id));
        let old = place.ok().map(|place| &self.pools[place]);
        let keeps_its_exclusions = old.map_or(pool.exclude.is_empty(), |old| old.exclude == pool.exclude);
        if self.has_intruders()
            || !keeps_its_exclusions
            || forbidden_overlap(pool, self.pools.iter().map(Arc::as_ref), &self.territories).is_some()
        {
            return None;
        }
        let reach: RangeSet = pool.ranges.iter().chain(old.iter().flat_map(|old| old.ranges.iter())).collect();
        let (mut layout, mut affected) = (self.clone(), Vec::new());
        match place {
            Ok(place) => layout.pools[place] = pool.clone().into(),
            Err(place) => layout.pools.insert(place, pool.clone().into()),
        }
        for other in &mut layout.pools {
            let draws_from_it = other.growth.iter().any(|growth| reach.overlaps(growth.parent));
            if other.id == pool.id || draws_from_it || reach.overlaps_any(&other.ranges) {
                *other = Pool::clone(other).into();
                affected.push(other.clone());
            }
        }
        layout.excluders = layout.pools.iter().filter(|pool| !pool.exclude.is_empty()).cloned().collect();
        Some((layout, affected))
    }

    /// Only among intruders and the pools in their way does a pool's seniority matter.
    pub fn has_intruders(&self) -> bool {
        !self.intruders.is_empty()
    }

    /// The pools that are new here, or about which anything may be different than in `earlier`.
    pub fn renewed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a Arc<Pool>> {
        let mut earlier = earlier.pools.iter().peekable();
        self.pools.iter().filter(move |pool| {
            while earlier.next_if(|old| !Arc::ptr_eq(old, pool) && old.id <= pool.id).is_some() {}
            earlier.next_if(|old| Arc::ptr_eq(old, pool)).is_none()
        })
    }

    pub fn pools(&self) -> &[Arc<Pool>] {
        &self.pools
    }

    pub fn pools_of(&self, kind: PoolKind) -> impl Iterator<Item = &Arc<Pool>> {
        let first = self.pools.partition_point(|pool| pool.id.kind < kind);
        self.pools[first..].iter().take_while(move |pool| pool.id.kind == kind)
    }

    pub fn pool(&self, kind: PoolKind, name: &str) -> Option<&Arc<Pool>> {
        self.pools.get(self.pools.binary_search_by_key(&(kind, name), |pool| (pool.id.kind, &pool.id.name)).ok()?)
    }

    /// The sources of a pool, or with `None` those of the default Service range.
    pub fn sources_of<'a>(&'a self, pool: Option<&'a PoolId>) -> impl Iterator<Item = &'a Source> {
        let first =
            self.sources.partition_point(|source| source.pool_id().is_some_and(|id| pool.is_none_or(|pool| id < pool)));
        self.sources[first..].iter().map(Arc::as_ref).take_while(move |source| source.pool_id() == pool)
    }

    pub fn all_sources(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().map(Arc::as_ref)
    }

    pub fn source(&self, id: &SourceId) -> Option<&Source> {
        let pool = match &id.pool {
            Some(name) => Some(&self.pool(id.kind, name)?.id),
            None if id.kind.has_default_range() => None,
            None => return None,
        };
        self.sources_of(pool).find(|source| source.family == id.family)
    }

    /// The limits of a pool, or with `None` those of the default Service range.
    pub fn limits_of<'a>(&'a self, pool: Option<&'a Pool>) -> &'a Limits {
        pool.map_or(&self.default_range.limits, |pool| &pool.limits)
    }

    /// Whether an owner's own wish for a policy is ignored, in this pool or outside all pools.
    pub fn locks_policy(&self, kind: PoolKind, pool: Option<&Pool>) -> bool {
        pool.map_or(kind.has_default_range() && self.default_range.lock_policy, |pool| pool.lock_policy)
    }

    /// The policy of an owner that asked for `wanted`, in this pool or outside all pools.
    pub fn policy_for(&self, kind: PoolKind, pool: Option<&Pool>, wanted: Option<Policy>) -> Policy {
        wanted.filter(|_| !self.locks_policy(kind, pool)).or(pool.map(|pool| pool.policy)).unwrap_or_default()
    }

    fn sound_pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools.iter().filter(|pool| pool.fault.is_none())
    }

    /// The pools whose ranges and exclusions others must keep out of. A pool with a mistake in it is still its
    /// tenant's, but an intruder takes nothing from anyone.
    fn respected_pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools.iter().filter(|pool| !self.intruders.contains(&pool.id))
    }

    /// The respected pools that give single addresses.
    pub fn address_pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.respected_pools().filter(|pool| !pool.id.kind.takes_blocks())
    }

    /// What pools have excluded for this use. The exclusions of a pool of blocks keep out only blocks.
    pub fn excluded_for(&self, kind: PoolKind) -> RangeSet {
        let binding = self.excluders.iter().filter(|pool| kind.takes_blocks() || !pool.id.kind.takes_blocks());
        binding.flat_map(|pool| pool.exclude.iter()).collect()
    }

    /// What no pool of this use may give: exclusions, special addresses, and the ranges of the other uses.
    pub fn off_limits_for(&self, kind: PoolKind) -> RangeSet {
        let mut off_limits = self.excluded_for(kind);
        off_limits.extend(SPECIAL_RANGES.map(|(range, _)| range));
        off_limits.extend(self.foreign_territories(kind).flat_map(|territory| territory.ranges.iter()));
        off_limits.extend(self.address_pools().filter(|_| kind.takes_blocks()).flat_map(|pool| pool.ranges.iter()));
        off_limits
    }

    pub fn has_territory(&self, name: &str) -> bool {
        self.territories.iter().any(|territory| territory.name == name)
    }

    fn foreign_territories(&self, kind: PoolKind) -> impl Iterator<Item = &Territory> {
        self.territories.iter().filter(move |territory| territory.kind != kind)
    }

    /// The pool or territory of another use that `range` overlaps. Pools of blocks give way, so they do not count.
    pub fn foreign_territory(&self, kind: PoolKind, range: impl Into<Range>) -> Option<String> {
        let range = range.into();
        let pool = self.address_pools().find(|pool| pool.id.kind != kind && pool.ranges.overlaps(range));
        let territory = || self.foreign_territories(kind).find(|territory| territory.ranges.overlaps(range));
        pool.map(|pool| pool.id.to_string()).or_else(|| Some(territory()?.name.clone()))
    }

    pub fn excluded_by(&self, address: Address) -> Option<&Arc<Pool>> {
        let is_for_another_use = |kind| !address.is_block() && self.foreign_territory(kind, address).is_some();
        self.excluders.iter().find(|pool| {
            pool.exclude.overlaps(address) && !(pool.id.kind.takes_blocks() && is_for_another_use(pool.id.kind))
        })
    }

    /// The pool that an address is filed under. Where pools of blocks overlap, one that would have given this block
    /// to `holder` is preferred.
    pub fn pool_around(&self, address: Address, holder: Option<&Live>) -> Option<&Arc<Pool>> {
        let around = self.sound_pools().filter(|pool| {
            pool.ranges.contains(address)
                && pool.id.kind.takes_blocks() == address.is_block()
                && holder.is_none_or(|holder| holder.kind() == pool.id.kind)
                && self.api_server_address != Some(address)
        });
        around.min_by_key(|pool| {
            let node = holder.and_then(|holder| Some((&holder.owner, holder.node()?)));
            let is_unselected = node.is_some_and(|(owner, node)| pool.object_mismatch(owner, &node.labels).is_some());
            let size = (address.family(), address.prefix_len());
            (pool.draining, is_unselected, pool.node_rules().is_some_and(|rules| !rules.block_sizes.contains(&size)))
        })
    }

    /// Whether an owner of this use takes the address by having it, even without a claim.
    pub fn registers(&self, kind: PoolKind, address: Address) -> bool {
        !kind.is_confined_to_pools() || self.confines.contains(address)
    }

    /// The claim with its owner in the use that the address is for, if that is another. A reservation names only an
    /// object, and may be older than its pool.
    pub fn refiled(&self, claim: &Claim) -> Option<Claim> {
        let owner = claim.owner.as_ref().filter(|_| self.confines.contains(claim.address))?;
        let refiled = owner.in_use(self.pool_around(claim.address, None)?.id.kind);
        (refiled != *owner).then(|| Claim { owner: Some(refiled), ..claim.clone() })
    }

    /// Why `pool` cannot stand beside the others, if it cannot.
    pub fn forbidden_overlap(&self, pool: &Pool) -> Option<String> {
        forbidden_overlap(pool, self.sound_pools().map(Arc::as_ref), &self.territories)
    }

    /// Why the pool gives less than its author may expect, though it works.
    pub fn remarks(&self, pool: &Pool) -> Vec<String> {
        let takes_blocks = pool.id.kind.takes_blocks();
        let mut remarks = Vec::new();
        let mut remark = |ranges: &RangeSet, why: String| {
            let shared = pool.ranges.intersection(ranges);
            remarks.extend((!shared.is_empty()).then(|| format!("{shared} is {why}")));
        };
        for territory in self.territories.iter().filter(|_| takes_blocks) {
            remark(&territory.ranges, format!("also in {}, so {} gives no block there", territory.name, pool.id));
        }
        let other_kinds = PoolKind::ALL.into_iter().filter(|kind| kind.takes_blocks() != takes_blocks);
        let others =
            other_kinds.flat_map(|kind| self.pools_of(kind)).filter(|other| !self.intruders.contains(&other.id));
        for other in others.filter(|other| other.ranges.overlaps_any(&pool.ranges)) {
            let loser = if takes_blocks { &pool.id } else { &other.id };
            remark(&other.ranges, format!("also in {}, so {loser} gives no block there", other.id));
        }
        let excluders = self.excluders.iter().filter(|other| other.id != pool.id);
        for other in excluders.filter(|other| takes_blocks || !other.id.kind.takes_blocks()) {
            remark(&other.exclude.without(&pool.exclude), format!("excluded by {}", other.id));
        }
        for (range, what) in SPECIAL_RANGES {
            remark(&RangeSet::from_iter([range]).without(&pool.exclude), format!("{what}, and is never given"));
        }
        remarks
    }
}

fn forbidden_overlap<'a>(
    pool: &Pool,
    others: impl IntoIterator<Item = &'a Pool>,
    territories: &[Territory],
) -> Option<String> {
    if pool.id.kind.takes_blocks() {
        return None;
    }
    let shared_with = |ranges| Some(pool.ranges.intersection(ranges)).filter(|shared| !shared.is_empty());
    let mut pools = others.into_iter().filter(|other| other.id != pool.id && !other.id.kind.takes_blocks());
    let mut foreign = territories.iter().filter(|territory| territory.kind != pool.id.kind && !territory.is_ours);
    let (shared, other) = pools
        .find_map(|other| Some((shared_with(&other.ranges)?, other.id.to_string())))
        .or_else(|| foreign.find_map(|other| Some((shared_with(&other.ranges)?, other.name.clone()))))?;
    Some(format!("{shared} overlaps {other}; only node pools may overlap, so remove that range from one of them"))
}
