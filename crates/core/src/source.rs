//! The addresses that one pool may draw on, and how many of them are left.

use std::sync::Arc;

use crate::{Address, Family, Pool, PoolId, PoolKind, RangeSet, Search, Space};

/// Counted in the source's own unit: addresses, or blocks. A block that is partly taken is used, and so is what
/// someone else has recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub capacity: u128,
    pub used: u128,
    pub free: u128,
}

/// The name of a [`Source`], as a claim records it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceId {
    pub kind: PoolKind,
    /// `None` outside every pool.
    pub pool: Option<String>,
    pub family: Family,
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
    /// Why the capacity is zero, if it is.
    pub why_empty: String,
    /// How many more addresses the default range would have, if there were no pools.
    pub taken_by_pools: u128,
    /// The counts, for a reader who is not shown all that is taken.
    pub published_usage: Option<Usage>,
    /// What a search may find, in the order that its parts are drawn on.
    tiers: Vec<RangeSet>,
}

impl Source {
    pub fn new(pool: Option<Arc<Pool>>, family: Family, block_size: Option<u8>, usable: &RangeSet) -> Self {
        let usable: RangeSet = usable.of_family(family).collect();
        let capacity = usable.count_blocks(family, block_size.unwrap_or(family.bits()));
        let (why_empty, taken_by_pools, published_usage) = Default::default();
        let tiers = Vec::new();
        let source =
            Self { pool, family, block_size, usable, capacity, why_empty, taken_by_pools, published_usage, tiers };
        Self { tiers: vec![source.open()], ..source }
    }

    pub fn id(&self) -> SourceId {
        let (kind, pool) = self.pool_id().map_or((PoolKind::Service, None), |id| (id.kind, Some(id.name.clone())));
        SourceId { kind, pool, family: self.family }
    }

    /// Gives these addresses only once all the others are taken.
    pub fn giving_last(mut self, last: &RangeSet) -> Self {
        let last = last.intersection(&self.open());
        self.tiers = self.tiers.iter().map(|tier| tier.without(&last)).collect();
        self.tiers.push(last);
        self.tiers.retain(|tier| !tier.is_empty());
        self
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

    /// What a newcomer could get, if nothing were taken.
    pub fn open(&self) -> RangeSet {
        self.pool.as_ref().map_or_else(|| self.usable.clone(), |pool| self.usable.without(&pool.recorded_elsewhere))
    }

    pub fn is_recorded_elsewhere(&self, address: Address) -> bool {
        self.pool.as_ref().is_some_and(|pool| pool.recorded_elsewhere.overlaps(address))
    }

    pub fn free<T>(&self, space: &Space<T>) -> RangeSet {
        self.open().without(space.taken())
    }

    pub fn usage<T>(&self, space: &Space<T>) -> Usage {
        self.published_usage.unwrap_or_else(|| {
            let free = self.free(space).count_blocks(self.family, self.prefix_len());
            Usage { capacity: self.capacity, used: self.capacity - free, free }
        })
    }

    /// How much is free, or `enough` if that much is. Unlike [`Self::usage`], it costs no more as a pool fills.
    pub fn free_up_to<T>(&self, space: &Space<T>, enough: usize) -> usize {
        let mut free = 0u128;
        for run in self.tiers.iter().flat_map(RangeSet::iter).flat_map(|run| space.taken().gaps(run)) {
            free = free.saturating_add(run.count_blocks(self.prefix_len()));
            if free >= enough as u128 {
                break;
            }
        }
        usize::try_from(free).map_or(enough, |free| free.min(enough))
    }

    /// The next free address, from `within` only if that is given.
    pub fn next_free<T>(
        &self,
        space: &Space<T>,
        after: Option<Address>,
        within: Option<&RangeSet>,
        avoid: &[&RangeSet],
    ) -> Option<Address> {
        let search = Search { space, family: self.family, block_size: self.block_size, avoid, after };
        self.tiers.iter().find_map(|tier| match within {
            Some(within) => search.next_free(&within.intersection(tier)),
            None => search.next_free(tier),
        })
    }

    /// A cursor well inside a large free run. A replica that has lost a race moves there,
    /// so that two replicas stop reaching for the same addresses.
    pub fn distant_cursor<T>(&self, space: &Space<T>, random: u64) -> Option<Address> {
        /// Far enough that replicas seldom meet again, near enough that IPv6 stays readable.
        const FURTHEST: u128 = 1 << 14;
        /// Any large run will do, and a crowded pool has as many runs as claims.
        const MOST_RUNS: usize = 1024;
        let prefix_len = self.prefix_len();
        let largest = |tier: &RangeSet| {
            tier.iter().flat_map(|run| space.taken().gaps(run)).take(MOST_RUNS).max_by_key(|run| run.size())
        };
        let run = self.tiers.iter().find_map(largest)?;
        let units = run.count_blocks(prefix_len).min(FURTHEST);
        let step = units / 3 + u128::from(random) % (units / 3 + 1);
        let offset = step.checked_mul(self.family.host_mask(prefix_len).checked_add(1)?)?;
        Some(Address::new(self.family, run.first.checked_add(offset)?, prefix_len, self.block_size.is_some()))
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
