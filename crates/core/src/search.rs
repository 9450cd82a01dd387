//! Finding a free address or aligned block, and counting what is left.

use crate::{Address, Family, Range, RangeSet, Source, Space};

/// Counted in the source's own unit: addresses, or blocks. A block that is partly taken is used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub capacity: u128,
    pub used: u128,
    pub free: u128,
}

/// One look for a free address or block.
pub struct Search<'a, T> {
    pub space: &'a Space<T>,
    pub family: Family,
    /// The prefix length of a block, or `None` for a single address.
    pub block_size: Option<u8>,
    /// Not taken, but not to be given now either.
    pub avoid: &'a [&'a RangeSet],
    /// The search goes on from here and wraps, so that its cost does not grow as a pool fills.
    pub after: Option<Address>,
}

impl<T> Search<'_, T> {
    /// A free address in `usable`. Recently freed ones come last, and the oldest of them first.
    pub fn next_free(&self, usable: &RangeSet) -> Option<Address> {
        if let Some(fresh) = self.round(usable, Some(self.space.freed())) {
            return Some(fresh);
        }
        let any = self.round(usable, None)?;
        let longest_free =
            self.space.freed_oldest_first().filter(|freed| freed.family() == self.family).find_map(|freed| {
                let around = freed.range().widened_to(self.prefix_len());
                self.first_in(usable, around.first, around.last, None)
            });
        longest_free.or(Some(any))
    }

    fn prefix_len(&self) -> u8 {
        self.block_size.unwrap_or(self.family.bits())
    }

    fn round(&self, usable: &RangeSet, also_avoid: Option<&RangeSet>) -> Option<Address> {
        let end = self.family.host_mask(0);
        let resume = self.after.and_then(|after| after.range().last.checked_add(1)).filter(|next| *next <= end);
        resume
            .and_then(|next| self.first_in(usable, next, end, also_avoid))
            .or_else(|| self.first_in(usable, 0, end, also_avoid))
    }

    fn first_in(&self, usable: &RangeSet, first: u128, last: u128, also_avoid: Option<&RangeSet>) -> Option<Address> {
        let mask = self.family.host_mask(self.prefix_len());
        let blockers = || [self.space.taken()].into_iter().chain(self.avoid.iter().copied()).chain(also_avoid);
        usable.within(Range { family: self.family, first, last }).find_map(|run| {
            let mut from = run.first;
            loop {
                let start = from.checked_add(mask)? & !mask;
                if start | mask > run.last {
                    return None;
                }
                let candidate = Address::new(self.family, start, self.prefix_len(), self.block_size.is_some());
                match blockers().find_map(|set| set.touching(candidate.range()).next()) {
                    Some(blocker) => from = blocker.last.checked_add(1)?,
                    None => return Some(candidate),
                }
            }
        })
    }
}

impl Source {
    pub fn free<T>(&self, space: &Space<T>) -> RangeSet {
        self.usable.without(space.taken())
    }

    pub fn usage<T>(&self, space: &Space<T>) -> Usage {
        let free = self.free(space).count_blocks(self.family, self.prefix_len());
        Usage { capacity: self.capacity, used: self.capacity - free, free }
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

    /// A cursor well inside the largest free run. A replica that has lost a race moves there,
    /// so that two replicas stop reaching for the same addresses.
    pub fn distant_cursor<T>(&self, space: &Space<T>, random: u64) -> Option<Address> {
        /// Far enough that replicas seldom meet again, near enough that IPv6 stays readable.
        const FURTHEST: u128 = 1 << 14;
        let prefix_len = self.prefix_len();
        let run = self.tiers.iter().find_map(|tier| tier.without(space.taken()).iter().max_by_key(|run| run.size()))?;
        let units = run.count_blocks(prefix_len).min(FURTHEST);
        let step = units / 3 + u128::from(random) % (units / 3 + 1);
        let offset = step.checked_mul(self.family.host_mask(prefix_len).checked_add(1)?)?;
        Some(Address::new(self.family, run.first.checked_add(offset)?, prefix_len, self.block_size.is_some()))
    }
}
