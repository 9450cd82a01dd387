//! One change to the stored history: new rows, and the chores that are due.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use cadastre_core::UnixTime;
use cadastre_ledger::StoreError;

use super::{
    Error, Fold, HEAD, Head, Shelf, Sizes,
    chores::{self, Chore},
    contents::{Run, bytes_of},
    runs,
};
use crate::Row;

/// A writer has long since named its pages in the head by then, or lost its race.
const ORPHAN_AGE: UnixTime = 15 * 60;
/// The rest waits for the next change, so that new rows are not kept back.
const MOST_CHORES: usize = 6;

pub fn is_anything_due(head: &Head, sizes: Sizes) -> bool {
    chores::next(head, sizes).is_some()
}

/// Removes the pages that a writer left behind as it died.
pub async fn sweep(shelf: &dyn Shelf, now: UnixTime) -> Result<(), Error> {
    // In this order, since a page that is listed and later named must be seen to be named.
    let listed = shelf.names().await?;
    let Some(head) = Head::read(shelf).await? else { return Ok(()) };
    let named: BTreeSet<String> = head.contents.runs().flat_map(Run::names).chain([HEAD.into()]).collect();
    for (name, created) in listed {
        if !named.contains(&name) && now.saturating_sub(created) > ORPHAN_AGE {
            shelf.remove(&name).await?;
        }
    }
    Ok(())
}

/// A head that is being edited, and the pages that have been written for it.
pub struct Draft<'a> {
    shelf: &'a dyn Shelf,
    pub head: Head,
    /// The runs of the head as it was read.
    before: Vec<Run>,
    written: Vec<Run>,
}

impl<'a> Draft<'a> {
    pub fn new(shelf: &'a dyn Shelf, head: Head) -> Self {
        Self { shelf, before: head.contents.runs().cloned().collect(), head, written: Vec::new() }
    }

    pub fn start_an_edition(&mut self) -> String {
        self.head.contents.edition = runs::fresh_id();
        self.head.contents.edition.clone()
    }

    async fn write(&mut self, rows: &[Row]) -> Result<Vec<Run>, StoreError> {
        runs::write(self.shelf, rows.iter().collect(), &mut self.written).await
    }

    /// `rows` have closed, opened or changed since the head was written.
    pub async fn append(&mut self, rows: Vec<Row>, sizes: Sizes) -> Result<(), Error> {
        let mut fold = Fold::default();
        fold.add(std::mem::take(&mut self.head.recent));
        fold.add(rows);
        let rows = fold.into_rows();
        if rows.len() <= sizes.recent_rows {
            self.head.recent = rows;
        } else {
            let runs = self.write(&rows).await?;
            self.head.contents.journal.extend(runs);
        }
        Ok(())
    }

    /// `open` are all the open rows.
    pub async fn seal(&mut self, open: Vec<&Row>) -> Result<(), Error> {
        let since = self.head.contents.coverage.since;
        let is_kept = |row: &Row| row.until.is_some_and(|until| until.latest() >= since);
        let mut closed: Vec<Row> = self.head.recent.drain(..).filter(is_kept).collect();
        let journal = &self.head.contents.journal;
        runs::for_each_page(self.shelf, journal, |rows| closed.extend(rows.into_iter().filter(is_kept))).await?;
        let volumes = self.write(&closed).await?;
        drop(closed);
        self.head.contents.volumes.extend(volumes);
        self.head.contents.snapshot = runs::write(self.shelf, open, &mut self.written).await?;
        self.head.contents.journal.clear();
        Ok(())
    }

    pub async fn do_chores<'r>(&mut self, sizes: Sizes, open: impl Fn() -> Vec<&'r Row>) -> Result<(), Error> {
        for _ in 0..MOST_CHORES {
            match chores::next(&self.head, sizes) {
                None => break,
                Some(Chore::Seal) => self.seal(open()).await?,
                Some(Chore::MergeJournal) => self.merge_journal().await?,
                Some(Chore::Rewrite(places)) => self.rewrite(places, BTreeMap::new()).await?,
                Some(Chore::Evict(bytes)) => self.evict(bytes).await?,
            }
        }
        Ok(())
    }

    async fn merge_journal(&mut self) -> Result<(), Error> {
        let journal = &mut self.head.contents.journal;
        let (last_two, mut fold) = (journal.split_off(journal.len().saturating_sub(2)), Fold::default());
        for run in last_two.chunks(1) {
            let mut of_run = Vec::new();
            runs::for_each_page(self.shelf, run, |rows| of_run.extend(rows)).await?;
            fold.add(of_run);
        }
        let merged = self.write(&fold.into_rows()).await?;
        self.head.contents.journal.extend(merged);
        Ok(())
    }

    /// Cuts the oldest volume in which a namespace is over its share.
    async fn evict(&mut self, bytes: usize) -> Result<(), Error> {
        let (mut indexes, mut weights) = (Vec::new(), BTreeMap::<String, usize>::new());
        for run in &self.head.contents.volumes {
            let index = runs::read_index(self.shelf, run).await?;
            for (namespace, weight) in &index.weights {
                let sum = weights.entry(namespace.clone()).or_default();
                *sum = sum.saturating_add(*weight);
            }
            indexes.push(index.weights);
        }
        let total = weights.values().copied().fold(0, usize::saturating_add);
        let excess = total.saturating_mul(bytes) / bytes_of(&self.head.contents.volumes).max(1);
        let cuts = chores::fair_cuts(&weights, excess.max(1));
        let place = indexes.iter().position(|weights| weights.keys().any(|it| cuts.contains_key(it))).unwrap_or(0);
        self.rewrite(place..place + 1, cuts).await
    }

    /// `cuts` says how much weight of its oldest rows each namespace loses.
    async fn rewrite(&mut self, places: Range<usize>, mut cuts: BTreeMap<String, usize>) -> Result<(), Error> {
        let (since, mut kept) = (self.head.contents.coverage.since, Vec::new());
        let is_in_time = |row: &Row| row.period().until >= since;
        let old = &self.head.contents.volumes[places.clone()];
        runs::for_each_page(self.shelf, old, |rows| kept.extend(rows.into_iter().filter(is_in_time))).await?;
        kept.sort_by_key(|row| row.period().until);
        kept.retain(|row| {
            let Some(left) = cuts.get_mut(row.namespace()).filter(|left| **left > 0) else { return true };
            *left = left.saturating_sub(row.weight());
            self.head.contents.coverage.add_cut(row.namespace(), row.period().until);
            false
        });
        let new = self.write(&kept).await?;
        self.head.contents.volumes.splice(places, new);
        Ok(())
    }

    /// Replaces the head, and then removes the pages that it no longer names.
    pub async fn commit(self) -> Result<Head, StoreError> {
        match self.head.write(self.shelf).await {
            Ok(()) => {}
            // The write may yet land, and would then need its pages.
            Err(error @ StoreError::Uncertain(_)) => return Err(error),
            Err(error) => {
                self.abandon().await;
                return Err(error);
            }
        }
        let is_dropped = |old: &Run| self.head.contents.runs().all(|run| run.id != old.id);
        let dropped: Vec<Run> =
            self.before.iter().chain(&self.written).filter(|run| is_dropped(run)).cloned().collect();
        runs::remove(self.shelf, &dropped).await;
        Ok(self.head)
    }

    pub async fn abandon(self) {
        runs::remove(self.shelf, &self.written).await;
    }
}
