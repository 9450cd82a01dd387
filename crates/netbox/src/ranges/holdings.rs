//! Compares the ranges in a pool's status with the prefixes that NetBox has under its mark. It does no I/O.

use cadastre_api::{DrawnRange, PoolRecord};
use cadastre_core::Range;

use super::survey::{DrawnPrefix, Survey};
use crate::{
    mark::{Author, Drawn, stamp},
    record::{Key, Record, Table},
    trouble::{Reason, Trouble},
};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    /// The prefixes that are the pool's, each with the number of its draw.
    pub confirmed: Vec<(Record, u32)>,
    /// Those that become the pool's once they have its mark, with this number and sealed.
    pub to_mark: Vec<(Record, u32)>,
    /// Second answers to one draw. No pool has ever had them.
    pub surplus: Vec<Record>,
    /// In the status, and gone from NetBox.
    pub missing: Vec<Range>,
    pub troubles: Vec<Trouble>,
    /// The highest number that any of its draws is known to have had.
    pub last_number: u32,
}

/// One pool in its present life, in this cluster.
pub struct Holder<'a> {
    pub author: &'a Author,
    pub pool: &'a PoolRecord,
}

enum Verdict {
    Confirm,
    Mark { number: u32 },
    Surplus,
    TakenByNamesake,
}

impl Holder<'_> {
    pub fn stamp(&self) -> String {
        stamp(self.pool.metadata.uid.as_deref().unwrap_or_default())
    }

    /// Says on an entry of the status that this very pool has marked the prefix. A copy of the pool has not.
    pub fn signature(&self) -> String {
        format!("{}.{}", self.author.stamp, self.stamp())
    }

    pub fn describe(&self, number: u32, key: Option<Key>) -> String {
        self.author.describe_drawn(&Drawn { pool: self.pool.pool.id.clone(), number, pool_stamp: self.stamp() }, key)
    }

    fn has_marked(&self, prefix: &DrawnPrefix) -> bool {
        prefix.author == *self.author && prefix.drawn.pool_stamp == self.stamp()
    }

    /// Whether the prefix is this pool's, or was that of an earlier pool of its name and would suit this one.
    pub fn wants(&self, prefix: &DrawnPrefix) -> bool {
        let (range, pool) = (prefix.record.key.range, self.pool);
        prefix.drawn.pool == pool.pool.id
            && (self.has_marked(prefix)
                || pool.status.drawn().any(|has| has == range)
                || pool.pool.growth.iter().any(|growth| growth.parent.contains(range)))
    }

    /// The number of the entry's draw, if this very pool made the entry.
    fn number_of(&self, entry: &DrawnRange) -> Option<u32> {
        entry.number.filter(|_| entry.stamp == Some(self.signature()))
    }

    /// `answered` are the numbers of the draws that have a prefix already.
    fn judge(&self, prefix: &DrawnPrefix, entry: Option<&DrawnRange>, answered: &[u32]) -> Verdict {
        let number = prefix.drawn.number;
        match (self.has_marked(prefix), entry.and_then(|entry| self.number_of(entry))) {
            (true, _) if prefix.is_sealed => Verdict::Confirm,
            // A prefix is sealed before a pool gets it, so this one has never been given from.
            (true, _) if entry.is_none() && answered.contains(&number) => Verdict::Surplus,
            (true, _) => Verdict::Mark { number },
            (false, Some(_)) if prefix.author != *self.author => Verdict::TakenByNamesake,
            (false, known) => Verdict::Mark { number: known.unwrap_or(0) },
        }
    }

    /// The survey must be younger than the pool's status, or a range that was just drawn would look deleted.
    pub fn holdings(&self, survey: &Survey) -> Holdings {
        let entries = self.pool.status.netbox.iter().flat_map(|netbox| &netbox.ranges);
        let entries: Vec<(Range, &DrawnRange)> =
            entries.filter_map(|entry| Some((entry.prefix.parse().ok()?, entry))).collect();
        let mut answered: Vec<u32> = entries.iter().filter_map(|(_, entry)| self.number_of(entry)).collect();
        let (mut holdings, mut found) = (Holdings::default(), Vec::new());
        // Draws land in the order of their ids, so every copy takes the same prefix for the first answer.
        for prefix in survey.drawn.iter().filter(|prefix| self.wants(prefix)) {
            let (record, range) = (prefix.record.clone(), prefix.record.key.range);
            if found.contains(&range) {
                continue;
            }
            found.push(range);
            let entry = entries.iter().find(|(has, _)| *has == range).map(|(_, entry)| *entry);
            match self.judge(prefix, entry, &answered) {
                Verdict::Confirm => holdings.confirmed.push((record, prefix.drawn.number)),
                Verdict::Mark { number } => holdings.to_mark.push((record, number)),
                Verdict::Surplus => holdings.surplus.push(record),
                Verdict::TakenByNamesake => holdings.troubles.push(self.taken_over(record.key, entry)),
            }
            answered.extend(self.has_marked(prefix).then_some(prefix.drawn.number));
        }
        for (range, entry) in entries.into_iter().filter(|(range, _)| !found.contains(range)) {
            let key = Key { table: Table::Prefixes, range, vrf: survey.vrf_of(range) };
            let in_its_place = survey.others.iter().find(|other| other.key == key);
            let is_only_unmarked =
                in_its_place.is_some_and(|other| Some(other.id) == entry.id && other.mark().is_none());
            holdings.missing.extend((!is_only_unmarked).then_some(range));
            holdings.troubles.push(self.lost(key, entry, in_its_place, survey));
        }
        holdings.last_number = answered.into_iter().max().unwrap_or(0);
        holdings
    }

    fn mark_for(&self, key: Key, entry: Option<&DrawnRange>) -> String {
        self.describe(entry.and_then(|entry| self.number_of(entry)).unwrap_or(0), Some(key))
    }

    fn lost(&self, key: Key, entry: &DrawnRange, in_its_place: Option<&Record>, survey: &Survey) -> Trouble {
        let (range, mark) = (key.range, self.mark_for(key, Some(entry)));
        let same = survey.others.iter().find(|other| other.key.table == Table::Prefixes && Some(other.id) == entry.id);
        Reason::RangeMissing.because(match (in_its_place, same) {
            (Some(other), _) if Some(other) == same && other.mark().is_none() => {
                format!("the drawn range {range} has lost its mark in NetBox; set its description to `{mark}`")
            }
            (Some(other), _) => format!(
                "the drawn range {range} is now someone else's in NetBox ({:?}), so it gives nothing new, and its holders may be duplicated; if it is still this pool's, set its description to `{mark}`",
                other.description
            ),
            (None, Some(_)) => format!(
                "the drawn range {range} has been changed in NetBox to another prefix or VRF, so NetBox may give it to someone else; change it back"
            ),
            (None, None) => format!(
                "the drawn range {range} has been deleted in NetBox, which may give it to someone else while the pool keeps it; create that prefix again with the description `{mark}`"
            ),
        })
    }

    fn taken_over(&self, key: Key, entry: Option<&DrawnRange>) -> Trouble {
        Reason::NameInUse.because(format!(
            "another cluster that is named {} has taken over {}, so both may give its addresses, and this one writes nothing to NetBox; rename the other, and then set that prefix's description to `{}`",
            self.author.name,
            key.range,
            self.mark_for(key, entry)
        ))
    }
}
