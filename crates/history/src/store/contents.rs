//! The table of contents, and what it says of how complete the history is. These types are the stored format.

use std::collections::BTreeMap;

use cadastre_core::UnixTime;
use cadastre_ledger::Revision;
use serde::{Deserialize, Serialize};

use crate::Period;

const MOST_GAPS: usize = 256;
const MOST_CUTS: usize = 256;
const MOST_PERIODS_WITH_PODS: usize = 64;

fn check_times(mut times: impl Iterator<Item = UnixTime>) -> Result<(), String> {
    let impossible = times.find(|time| u32::try_from(time.unsigned_abs()).is_err());
    impossible
        .map_or(Ok(()), |time| Err(format!("its contents have {time}, which is not a time in seconds since 1970")))
}

/// For which times nothing is missing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Coverage {
    pub since: UnixTime,
    pub through: UnixTime,
    /// Since when ordinary pods are recorded, if they are.
    pub pods_since: Option<UnixTime>,
    /// When they were before that.
    pub earlier_pods: Vec<Period>,
    /// When no one was watching, in order.
    pub gaps: Vec<Period>,
    /// For each namespace that has lost rows to the limit on size, when the last of those ended.
    pub cuts: BTreeMap<String, UnixTime>,
}

impl Coverage {
    /// Stands in `cuts` for the namespaces that are too many to list.
    pub const OTHER_NAMESPACES: &str = "*";

    /// Refuses a time that no clock has given, as after an edit by hand. Sums of such times would overflow.
    pub(super) fn check(&self) -> Result<(), String> {
        let ends = self.earlier_pods.iter().chain(&self.gaps).flat_map(|period| [period.from, period.until]);
        check_times(
            [self.since, self.through]
                .into_iter()
                .chain(self.pods_since)
                .chain(ends)
                .chain(self.cuts.values().copied()),
        )
    }

    /// Whether ordinary pods were recorded for all of this time.
    pub fn has_pods(&self, period: Period) -> bool {
        let now = self.pods_since.map(|from| Period { from, ..Period::ALWAYS });
        self.earlier_pods.iter().copied().chain(now).any(|it| it.from <= period.from && period.until <= it.until)
    }

    pub(crate) fn add_earlier_pods(&mut self, period: Period) {
        self.earlier_pods.push(period);
        self.earlier_pods.sort();
        self.earlier_pods.dedup();
        self.earlier_pods.drain(..self.earlier_pods.len().saturating_sub(MOST_PERIODS_WITH_PODS));
    }

    pub(crate) fn add_gap(&mut self, gap: Period) {
        self.gaps.push(Period { from: gap.from, until: gap.until.max(gap.from) });
        self.gaps.sort();
        self.gaps.dedup_by(|next, gap| {
            let overlaps = next.overlaps(*gap);
            if overlaps {
                gap.until = gap.until.max(next.until);
            }
            overlaps
        });
        // The two that are closest become one, which admits to more than is missing.
        if self.gaps.len() > MOST_GAPS {
            let distance = |place: &usize| self.gaps[*place].from.saturating_sub(self.gaps[place - 1].until);
            let place = (1..self.gaps.len()).min_by_key(distance).unwrap_or(1);
            self.gaps[place - 1].until = self.gaps.remove(place).until;
        }
    }

    pub(crate) fn add_cut(&mut self, namespace: &str, time: UnixTime) {
        let cut = self.cuts.entry(namespace.into()).or_insert(time);
        *cut = time.max(*cut);
        if self.cuts.len() > MOST_CUTS {
            let named = self.cuts.iter().filter(|(name, _)| *name != Self::OTHER_NAMESPACES);
            let oldest = named.min_by_key(|(_, cut)| **cut).map(|(name, _)| name.clone());
            if let Some(cut) = oldest.and_then(|name| self.cuts.remove(&name)) {
                self.add_cut(Self::OTHER_NAMESPACES, cut);
            }
        }
    }

    pub(crate) fn forget_before(&mut self, time: UnixTime) {
        self.since = self.since.max(time);
        self.gaps.retain(|gap| gap.until >= self.since);
        self.earlier_pods.retain(|period| period.until >= self.since);
        self.cuts.retain(|_, cut| *cut >= self.since);
    }
}

/// Rows in the order of their addresses, on the pages `ID-0`, `ID-1` and so on. The page `ID-index` goes with them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    /// For each page, a range that has all its addresses.
    pub pages: Vec<String>,
    pub rows: usize,
    pub bytes: usize,
    /// When the first of its rows began.
    pub from: UnixTime,
    /// When the first and the last of its closed rows ended.
    pub ends: Option<Period>,
}

impl Run {
    pub fn page_name(&self, number: usize) -> String {
        format!("{}-{number}", self.id)
    }

    pub fn index_name(&self) -> String {
        format!("{}-index", self.id)
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        (0..self.pages.len()).map(|number| self.page_name(number)).chain([self.index_name()])
    }

    /// All the time that its closed rows tell of.
    pub fn period(&self) -> Period {
        Period { from: self.from, until: self.ends.map_or(self.from, |ends| ends.until) }
    }
}

pub fn bytes_of(runs: &[Run]) -> usize {
    runs.iter().fold(0, |sum, run| sum.saturating_add(run.bytes))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Contents {
    #[serde(flatten)]
    pub coverage: Coverage,
    /// Changes whenever the open rows do, so a replica can tell whether those that it remembers are still right.
    pub(crate) edition: String,
    /// For each watched resource, the revision up to which its events are in the rows.
    pub(crate) cursors: BTreeMap<String, Revision>,
    /// The UID of the head that the cursors were written on. A copy in another cluster has other revisions.
    pub(crate) home: String,
    /// Closed rows, the oldest run first.
    pub(crate) volumes: Vec<Run>,
    /// The rows that were open when the last volume was sealed.
    pub(crate) snapshot: Vec<Run>,
    /// What has opened, changed or closed since, the oldest run first.
    pub(crate) journal: Vec<Run>,
}

impl Contents {
    pub(super) fn check(&self) -> Result<(), String> {
        self.coverage.check()?;
        let periods = self.runs().flat_map(|run| run.ends.into_iter().chain([run.period()]));
        check_times(periods.flat_map(|period| [period.from, period.until]))
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.volumes.iter().chain(&self.snapshot).chain(&self.journal)
    }

    /// The size of every page but the head.
    pub fn bytes(&self) -> usize {
        [&self.volumes, &self.snapshot, &self.journal]
            .into_iter()
            .map(|runs| bytes_of(runs))
            .fold(0, usize::saturating_add)
    }

    /// Goes on without a run whose pages are gone, and admits to all that it may have told of.
    pub(crate) fn give_up(&mut self, id: &str) {
        let Some(run) = self.runs().find(|run| run.id == id).cloned() else { return };
        let mut lost = run.period();
        if !self.volumes.contains(&run) {
            lost.until = self.coverage.through;
            self.cursors.clear();
            self.edition.clear();
        }
        self.coverage.add_gap(Period { from: lost.from.max(self.coverage.since), ..lost });
        for runs in [&mut self.volumes, &mut self.snapshot, &mut self.journal] {
            runs.retain(|run| run.id != id);
        }
    }
}
