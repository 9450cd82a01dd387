//! Compares the ranges in a pool's status with the prefixes that NetBox has under its mark. It does no I/O.

use cadastre_api::{DrawnRange, PoolRecord};
use cadastre_core::Range;

use super::survey::Survey;
use crate::{
    mark::{ClusterName, Drawn, Mark, Stamp, Subject},
    record::{Record, Table},
    trouble::{Reason, Trouble},
};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    /// The prefixes that are the pool's, with the mark that each has.
    pub confirmed: Vec<(Record, Drawn)>,
    /// Those that become the pool's once they have this mark.
    pub to_take_over: Vec<(Record, Drawn)>,
    /// Second answers to one draw. No pool has ever had them.
    pub surplus: Vec<Record>,
    /// In the status, and gone from NetBox.
    pub missing: Vec<Range>,
    pub troubles: Vec<Trouble>,
    /// The highest number that any of its draws is known to have had.
    pub last_number: u32,
}

/// Whether the prefix is this pool's, or was that of an earlier pool of its name and would suit this one.
pub fn belongs_to(pool: &PoolRecord, own: &Stamp, record: &Record, drawn: &Drawn) -> bool {
    let range = record.key.range;
    drawn.pool == pool.pool.id
        && (drawn.stamp == *own
            || pool.status.drawn().any(|has| has == range)
            || pool.pool.growth.iter().any(|growth| growth.parent.contains(range)))
}

/// The mark that the entry records, if the pool in its present life gave it.
fn own_mark(entry: &DrawnRange, own: &Stamp) -> Option<Drawn> {
    match Mark::read(entry.mark.as_ref()?)?.subject {
        Subject::Drawn(drawn) if drawn.stamp == *own => Some(drawn),
        _ => None,
    }
}

impl Holdings {
    /// The survey must be younger than the pool's status, or a range that was just drawn would look deleted.
    pub fn of(pool: &PoolRecord, cluster: &ClusterName, own: &Stamp, survey: &Survey) -> Self {
        let entries = pool.status.netbox.iter().flat_map(|netbox| &netbox.ranges);
        let entries: Vec<(Range, &DrawnRange)> =
            entries.filter_map(|entry| Some((entry.prefix.parse().ok()?, entry))).collect();
        let mut numbers: Vec<u32> =
            entries.iter().filter_map(|(_, entry)| Some(own_mark(entry, own)?.number)).collect();
        let (mut holdings, mut seen) = (Self::default(), Vec::new());
        for (record, drawn) in survey.drawn.iter().filter(|(record, drawn)| belongs_to(pool, own, record, drawn)) {
            let range = record.key.range;
            // A copy that someone has made of the record is left alone.
            if seen.contains(&range) {
                continue;
            }
            seen.push(range);
            let entry = entries.iter().find(|(has, _)| *has == range).map(|(_, entry)| *entry);
            let known = entry.and_then(|entry| own_mark(entry, own));
            match known {
                // Draws land in the order of their ids, so every copy takes the same one for the first answer.
                _ if drawn.stamp == *own && entry.is_none() && drawn.number > 0 && numbers.contains(&drawn.number) => {
                    holdings.surplus.push(record.clone());
                }
                _ if drawn.stamp == *own => {
                    numbers.push(drawn.number);
                    holdings.confirmed.push((record.clone(), drawn.clone()));
                }
                Some(known) if drawn.stamp.cluster != own.cluster => {
                    holdings.troubles.push(taken_over(range, cluster, &known));
                }
                known => {
                    let inherited = Drawn { pool: drawn.pool.clone(), number: 0, stamp: own.clone() };
                    holdings.to_take_over.push((record.clone(), known.unwrap_or(inherited)));
                }
            }
        }
        for (range, entry) in entries.into_iter().filter(|(range, _)| !seen.contains(range)) {
            let mark =
                own_mark(entry, own).unwrap_or(Drawn { pool: pool.pool.id.clone(), number: 0, stamp: own.clone() });
            holdings.note_missing(range, entry, &cluster.describe_drawn(&mark), survey);
        }
        holdings.last_number = numbers.into_iter().max().unwrap_or(0);
        holdings
    }

    fn note_missing(&mut self, range: Range, entry: &DrawnRange, mark: &str, survey: &Survey) {
        let is_it = |other: &&Record| {
            other.key.table == Table::Prefixes && other.key.range == range && other.key.vrf == survey.vrf_of(range)
        };
        let (is_only_unmarked, message) = match survey.others.iter().find(is_it) {
            Some(other) if Some(other.id) == entry.id && other.mark().is_none() => (
                true,
                format!("the prefix {range} has lost its mark in NetBox; make its description start with `{mark}`"),
            ),
            Some(other) => (
                false,
                format!(
                    "the drawn range {range} is now someone else's in NetBox ({:?}), so it gives nothing new and its holders may be duplicated; if it is still this pool's, make its description start with `{mark}`",
                    other.description
                ),
            ),
            None => (
                false,
                format!(
                    "the drawn range {range} has been deleted in NetBox, which may give it to someone else; the pool keeps it, so create that prefix again with the description `{mark}`"
                ),
            ),
        };
        self.missing.extend((!is_only_unmarked).then_some(range));
        self.troubles.push(Reason::RangeMissing.because(message));
    }
}

fn taken_over(range: Range, cluster: &ClusterName, own: &Drawn) -> Trouble {
    Reason::NameInUse.because(format!(
        "another cluster that is named {cluster} has taken over {range}, so both may give its addresses, and this one writes nothing to NetBox; rename the other, and then set that prefix's description to `{}`",
        cluster.describe_drawn(own)
    ))
}
