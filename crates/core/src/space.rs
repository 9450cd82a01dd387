//! What is taken: addresses and blocks that may nest, each with a value.

use std::collections::{BTreeMap, BTreeSet, VecDeque, btree_map::Entry};

use crate::{Address, Family, Range, RangeSet};

/// How many freed addresses are remembered. Beyond these the search's cursor spaces out reuse.
const REMEMBERED_FREES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Space<T> {
    entries: BTreeMap<Address, T>,
    /// The union of the entries, so that a search skips a dense run in one step.
    taken: RangeSet,
    /// Every block size seen, so that finding an enclosing block takes one look-up for each.
    block_sizes: BTreeSet<(Family, u8)>,
    freed_in_order: VecDeque<Address>,
    freed: RangeSet,
}

impl<T> Default for Space<T> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            taken: RangeSet::default(),
            block_sizes: BTreeSet::new(),
            freed_in_order: VecDeque::new(),
            freed: RangeSet::default(),
        }
    }
}

impl<T> Space<T> {
    pub fn get(&self, address: Address) -> Option<&T> {
        self.entries.get(&address)
    }

    pub fn get_mut(&mut self, address: Address) -> Option<&mut T> {
        self.entries.get_mut(&address)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Address, &T)> {
        self.entries.iter().map(|(address, value)| (*address, value))
    }

    pub fn taken(&self) -> &RangeSet {
        &self.taken
    }

    /// Takes the address, if it is not taken already, and gives its value.
    pub fn occupy(&mut self, address: Address) -> &mut T
    where
        T: Default,
    {
        match self.entries.entry(address) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                self.taken.insert(address);
                if address.is_block() {
                    self.block_sizes.insert((address.family(), address.prefix_len()));
                }
                entry.insert(T::default())
            }
        }
    }

    /// Takes these addresses without entries, for a reader who is not told whose they are.
    pub fn occupy_anonymously(&mut self, ranges: &RangeSet) {
        self.taken.extend(ranges.iter());
    }

    pub fn is_taken_anonymously(&self, address: Address) -> bool {
        self.taken.overlaps(address) && self.overlapping(address).next().is_none()
    }

    pub fn release(&mut self, address: Address) -> Option<T> {
        let value = self.entries.remove(&address)?;
        self.taken.remove(address);
        let still_taken: Vec<Address> = self.overlapping(address).map(|(other, _)| other).collect();
        self.taken.extend(still_taken);
        self.remember_freed(address);
        Some(value)
    }

    fn remember_freed(&mut self, address: Address) {
        if self.freed.overlaps(address) {
            self.freed_in_order.retain(|earlier| *earlier != address);
        }
        self.freed.insert(address);
        self.freed_in_order.push_back(address);
        if self.freed_in_order.len() > REMEMBERED_FREES
            && let Some(oldest) = self.freed_in_order.pop_front()
        {
            self.freed.remove(oldest);
            self.freed.extend(self.freed_in_order.iter().copied().filter(|later| oldest.range().overlaps(*later)));
        }
    }

    pub(crate) fn freed(&self) -> &RangeSet {
        &self.freed
    }

    pub(crate) fn freed_oldest_first(&self) -> impl Iterator<Item = Address> + '_ {
        self.freed_in_order.iter().copied()
    }

    /// Every entry that shares an address with `range`, in numerical order.
    pub fn overlapping(&self, range: impl Into<Range>) -> impl Iterator<Item = (Address, &T)> {
        let Range { family, first, last } = range.into();
        let start = Address::new(family, first, family.bits(), false);
        let enclosing =
            self.block_sizes.range((family, 0)..(family, family.bits())).filter_map(move |(_, prefix_len)| {
                self.entries.get_key_value(&Address::new(family, first, *prefix_len, true))
            });
        let inside = self.entries.range(start..=Address::new(family, last, family.bits(), true));
        enclosing.chain(inside).map(|(address, value)| (*address, value))
    }
}
