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

#[derive(Debug, Default)]
pub struct Layout {
    /// By kind, then name.
    pools: Vec<Arc<Pool>>,
    /// The pools that lie where another was first.
    intruders: BTreeSet<PoolId>,
    territories: Vec<Territory>,
    /// Each use adds those of its pools.
    pub sources: Vec<Source>,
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
        let mut intruders = BTreeSet::new();
        for later in 0..pools.len() {
            let earlier = pools[..later].iter().filter(|pool| !intruders.contains(&pool.id));
            if let Some(overlap) = forbidden_overlap(&pools[later], earlier, &territories) {
                intruders.insert(pools[later].id.clone());
                pools[later].fault.get_or_insert(overlap);
            }
        }
        pools.sort_by(|a, b| a.id.cmp(&b.id));
        Self { pools: pools.into_iter().map(Arc::new).collect(), intruders, territories, ..Self::default() }
    }

    pub fn pools(&self) -> &[Arc<Pool>] {
        &self.pools
    }

    pub fn pools_of(&self, kind: PoolKind) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools.iter().filter(move |pool| pool.id.kind == kind)
    }

    pub fn pool(&self, kind: PoolKind, name: &str) -> Option<&Arc<Pool>> {
        self.pools.get(self.pools.binary_search_by_key(&(kind, name), |pool| (pool.id.kind, &pool.id.name)).ok()?)
    }

    /// The sources of a pool, or with `None` those of the default Service range.
    pub fn sources_of<'a>(&'a self, pool: Option<&'a PoolId>) -> impl Iterator<Item = &'a Source> {
        self.sources.iter().filter(move |source| source.pool_id() == pool)
    }

    pub fn source(&self, id: &SourceId) -> Option<&Source> {
        self.sources.iter().find(|source| {
            let is_its_pool = |pool: &PoolId| pool.kind == id.kind && Some(&pool.name) == id.pool.as_ref();
            source.family == id.family
                && source.pool_id().map_or(id.pool.is_none() && id.kind.has_default_range(), is_its_pool)
        })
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
        let binding = self.respected_pools().filter(|pool| kind.takes_blocks() || !pool.id.kind.takes_blocks());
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
        self.respected_pools().find(|pool| {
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
        for other in self.respected_pools().filter(|other| other.id.kind.takes_blocks() != takes_blocks) {
            let loser = if takes_blocks { &pool.id } else { &other.id };
            remark(&other.ranges, format!("also in {}, so {loser} gives no block there", other.id));
        }
        let excluders = self.respected_pools().filter(|other| other.id != pool.id && !other.exclude.is_empty());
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
