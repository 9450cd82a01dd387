//! A set of addresses of both families, kept as merged runs.

use rangemap::RangeInclusiveSet;

use crate::range::{Family, Range};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RangeSet([RangeInclusiveSet<u128>; 2]);

impl RangeSet {
    fn runs(&self, family: Family) -> &RangeInclusiveSet<u128> {
        &self.0[family as usize]
    }

    pub fn insert(&mut self, range: impl Into<Range>) {
        let range = range.into();
        self.0[range.family as usize].insert(range.first..=range.last);
    }

    pub fn remove(&mut self, range: impl Into<Range>) {
        let range = range.into();
        self.0[range.family as usize].remove(range.first..=range.last);
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(RangeInclusiveSet::is_empty)
    }

    pub fn has_family(&self, family: Family) -> bool {
        !self.runs(family).is_empty()
    }

    pub fn families(&self) -> impl Iterator<Item = Family> + '_ {
        Family::BOTH.into_iter().filter(|family| self.has_family(*family))
    }

    pub fn iter(&self) -> impl Iterator<Item = Range> + '_ {
        Family::BOTH.into_iter().flat_map(|family| self.of_family(family))
    }

    pub fn of_family(&self, family: Family) -> impl Iterator<Item = Range> + '_ {
        self.runs(family).iter().map(move |run| Range { family, first: *run.start(), last: *run.end() })
    }

    /// The whole runs that touch `range`.
    pub(crate) fn touching(&self, range: Range) -> impl Iterator<Item = Range> + '_ {
        let runs = self.runs(range.family).overlapping(range.first..=range.last);
        runs.map(move |run| Range { family: range.family, first: *run.start(), last: *run.end() })
    }

    /// The parts of `range` that are in the set.
    pub fn within(&self, range: Range) -> impl Iterator<Item = Range> + '_ {
        self.touching(range).map(move |run| Range {
            first: run.first.max(range.first),
            last: run.last.min(range.last),
            ..run
        })
    }

    /// The parts of `range` that are not in the set.
    pub(crate) fn gaps(&self, range: Range) -> impl Iterator<Item = Range> + '_ {
        let mut next = Some(range.first);
        self.within(range).map(Some).chain([None]).filter_map(move |run| {
            let first = std::mem::replace(&mut next, run.and_then(|run| run.last.checked_add(1)))?;
            Range::from_numbers(range.family, first, run.map_or(Some(range.last), |run| run.first.checked_sub(1))?)
        })
    }

    pub fn overlaps(&self, range: impl Into<Range>) -> bool {
        self.touching(range.into()).next().is_some()
    }

    pub fn overlaps_any(&self, other: &Self) -> bool {
        self.iter().any(|run| other.overlaps(run))
    }

    pub fn contains(&self, range: impl Into<Range>) -> bool {
        let range = range.into();
        self.touching(range).next().is_some_and(|run| run.contains(range))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.iter().flat_map(|run| other.within(run)).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        for run in self.iter().flat_map(|run| other.touching(run)) {
            rest.remove(run);
        }
        rest
    }

    pub fn count_blocks(&self, family: Family, prefix_len: u8) -> u128 {
        self.of_family(family).map(|run| run.count_blocks(prefix_len)).fold(0, u128::saturating_add)
    }
}

impl<R: Into<Range>> Extend<R> for RangeSet {
    fn extend<I: IntoIterator<Item = R>>(&mut self, ranges: I) {
        for range in ranges {
            self.insert(range);
        }
    }
}

impl<R: Into<Range>> FromIterator<R> for RangeSet {
    fn from_iter<I: IntoIterator<Item = R>>(ranges: I) -> Self {
        let mut set = Self::default();
        set.extend(ranges);
        set
    }
}

impl std::fmt::Display for RangeSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&crate::list(self.iter()))
    }
}
