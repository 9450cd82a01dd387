//! Finding a free address or aligned block.

use crate::{Address, Family, Range, RangeSet, Space};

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
