//! What is to be done next to keep the history compact and within its bounds. This is pure.

use std::{collections::BTreeMap, ops::Range};

use cadastre_core::UnixTime;

use super::{
    Head,
    contents::{Run, bytes_of},
};
use crate::Settings;

/// A replica holds this many rows in memory while it merges two runs of the journal.
const MOST_MERGED_ROWS: usize = 16 * 1024;

/// The sizes that follow from the settings.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// The rows that the head carries itself.
    pub recent_rows: usize,
    /// The bytes at which the journal is sealed.
    pub volume: usize,
    /// The bytes at which rows are dropped. What lies above is for the head, and for what comes meanwhile.
    pub full: usize,
    /// The most that open rows count for. They cannot be dropped, and must not leave the closed ones no room.
    pub open: usize,
    /// How long a row may outstay its time, so that its volume is not rewritten for each row.
    pub overdue: UnixTime,
}

impl Sizes {
    pub fn of(settings: &Settings) -> Self {
        let size = settings.max_size;
        Self {
            recent_rows: (size / 2048).clamp(16, 256),
            volume: (size / 16).clamp(4 << 10, 4 << 20),
            full: size - (size / 32).max(4 << 10),
            open: size / 4,
            overdue: settings.keep_seconds() / 8,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Chore {
    /// Moves the journal's closed rows to a volume, and writes the open ones as a new snapshot.
    Seal,
    /// Makes one run of the journal's last two.
    MergeJournal,
    /// Makes one volume of these, without the rows that are too old.
    Rewrite(Range<usize>),
    /// Drops about this many bytes.
    Evict(usize),
}

pub fn next(head: &Head, sizes: Sizes) -> Option<Chore> {
    let contents = &head.contents;
    let is_overdue = |end: UnixTime| end < contents.coverage.since.saturating_sub(sizes.overdue);
    let has_overdue = |run: &Run| run.ends.is_some_and(|ends| is_overdue(ends.from));
    if bytes_of(&contents.journal) >= sizes.volume
        || contents.journal.iter().any(has_overdue)
        || head.recent.iter().any(|row| row.until.is_some_and(|until| is_overdue(until.latest())))
    {
        return Some(Chore::Seal);
    }
    if let Some(place) = contents.volumes.iter().position(has_overdue) {
        return Some(Chore::Rewrite(place..place + 1));
    }
    let counted = contents.bytes().saturating_sub(bytes_of(&contents.snapshot).saturating_sub(sizes.open));
    if counted > sizes.full && !contents.volumes.is_empty() {
        return Some(Chore::Evict(counted - sizes.full + sizes.volume));
    }
    if let [.., older, newer] = &contents.journal[..]
        && older.rows <= newer.rows.saturating_mul(2)
        && older.rows.saturating_add(newer.rows) <= MOST_MERGED_ROWS
    {
        return Some(Chore::MergeJournal);
    }
    let place = contents.volumes.windows(2).position(|pair| bytes_of(pair) <= sizes.volume)?;
    Some(Chore::Rewrite(place..place + 2))
}

/// How much weight each namespace gives up so that `excess` goes in all.
///
/// The heaviest are cut down to one level, and those below it keep everything. So a namespace loses nothing while it
/// has less than an equal share.
pub fn fair_cuts(weights: &BTreeMap<String, usize>, excess: usize) -> BTreeMap<String, usize> {
    let above = |level: usize| weights.values().map(move |weight| weight.saturating_sub(level));
    let (mut level, mut too_high) = (0, weights.values().copied().max().unwrap_or(0));
    while level + 1 < too_high {
        let middle = level.midpoint(too_high);
        if above(middle).fold(0, usize::saturating_add) >= excess {
            level = middle;
        } else {
            too_high = middle;
        }
    }
    weights.keys().cloned().zip(above(level)).filter(|(_, cut)| *cut > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_heaviest_namespaces_are_cut_to_one_level_and_the_others_lose_nothing() {
        let weights = BTreeMap::from([("a", 100), ("b", 60), ("c", 10)].map(|(name, weight)| (name.into(), weight)));
        for (excess, expected) in [(30, vec![30]), (60, vec![50, 10]), (155, vec![95, 55, 5]), (999, vec![100, 60, 10])]
        {
            assert_eq!(fair_cuts(&weights, excess).into_values().collect::<Vec<_>>(), expected, "{excess}");
        }
    }
}
