//! Carrying the history to another cluster, or back into this one.

use std::collections::HashSet;

use cadastre_api::IPHistoryPageSpec;
use cadastre_core::UnixTime;
use cadastre_ledger::StoreError;
use serde_json::json;

use super::{
    Coverage, Error, Found, Head, Question, Shelf, codec,
    look_up::look_up_stored,
    runs,
    shelf::{check_format, page},
};
use crate::{Moment, Period, Row};

const ROWS_PER_PAGE: usize = 2048;
/// About as many as a replica seals into one volume.
const ROWS_PER_VOLUME: usize = 64 * 1024;
/// The replicas write the head about once a second.
const MOST_TRIES: usize = 20;

/// The history as the pages of a file. The first says what the whole covers, and how many pages there are.
#[derive(Debug, Default)]
pub struct Export {
    found: Found,
    pages_read: usize,
    pages_in_all: usize,
}

impl Export {
    pub fn pages(found: &Found) -> Vec<IPHistoryPageSpec> {
        let rows: Vec<&Row> = found.rows.iter().collect();
        let mut pages: Vec<_> = rows.chunks(ROWS_PER_PAGE).map(|rows| page(codec::encode(rows))).collect();
        pages.extend(pages.is_empty().then(|| page(codec::encode(&[]))));
        let mut contents = json!(found.coverage);
        contents["exportedPages"] = pages.len().into();
        if let Some(first) = pages.first_mut() {
            first.contents = Some(contents);
        }
        pages
    }

    pub fn add(&mut self, spec: &IPHistoryPageSpec) -> Result<(), Error> {
        check_format(spec)?;
        if let Some(contents) = &spec.contents {
            let count = contents["exportedPages"].as_u64().and_then(|count| count.try_into().ok());
            let problem = if self.pages_in_all > 0 {
                "it begins a second history; import one at a time"
            } else {
                "it is not from `kubectl ipam export --history`"
            };
            self.pages_in_all = count.filter(|_| self.pages_in_all == 0).ok_or(Error::Unreadable(problem.into()))?;
            let coverage = serde_json::from_value(contents.clone());
            self.found.coverage = coverage.map_err(|error| Error::Unreadable(error.to_string()))?;
            self.found.coverage.check().map_err(Error::Unreadable)?;
        }
        self.found.rows.extend(codec::decode(&spec.data).map_err(Error::Unreadable)?);
        self.pages_read += 1;
        Ok(())
    }

    /// `None` if there were no pages. With some missing, its claim to be complete would be false.
    pub fn finish(self) -> Result<Option<Found>, String> {
        match (self.pages_read, self.pages_in_all) {
            (0, _) => Ok(None),
            (_, 0) => Err("the first page of the history is missing; export it again".into()),
            (read, all) if read == all => Ok(Some(self.found)),
            (read, all) => Err(format!("the history has {all} pages, and there are {read} here; export it again")),
        }
    }
}

/// The rows that `here` lacks. One that was open ended, for all we know, before this cluster's history began.
fn new_rows(theirs: Found, here: &Found) -> Vec<Row> {
    let known: HashSet<_> = here.rows.iter().map(|row| (row.key(), row.from)).collect();
    let end = Moment::between(theirs.coverage.through, here.coverage.since);
    let closed = theirs.rows.into_iter().map(|row| if row.until.is_none() { row.closed(end) } else { row });
    closed.filter(|row| !known.contains(&(row.key(), row.from))).collect()
}

/// Only the time before this cluster's own history is taken from theirs. They may have run side by side.
fn extend(here: &mut Coverage, theirs: &Coverage) {
    let began = here.since;
    here.since = began.min(theirs.since);
    let between = Period { from: theirs.through, until: began };
    for gap in theirs.gaps.iter().chain([&between]).filter(|gap| gap.from < began) {
        here.add_gap(Period { from: gap.from, until: gap.until.min(began) });
    }
    let with_pods = theirs.pods_since.map(|from| Period { from, until: theirs.through });
    for period in theirs.earlier_pods.iter().copied().chain(with_pods).filter(|period| period.from < began) {
        here.add_earlier_pods(Period { until: period.until.min(began), ..period });
    }
    for (namespace, cut) in &theirs.cuts {
        here.add_cut(namespace, *cut);
    }
}

/// Adds the rows that the stored history lacks, and returns how many those are.
pub async fn import(shelf: &dyn Shelf, theirs: Found, now: UnixTime, is_dry_run: bool) -> Result<usize, Error> {
    let empty = Coverage { since: now, through: now, ..Coverage::default() };
    let here = look_up_stored(shelf, &Question::EVERYTHING).await?;
    let coverage = theirs.coverage.clone();
    let mut rows = new_rows(theirs, &here.unwrap_or_else(|| Found { coverage: empty.clone(), rows: Vec::new() }));
    if is_dry_run {
        return Ok(rows.len());
    }
    rows.sort_by_key(|row| row.period().until);
    let (mut volumes, mut written) = (Vec::new(), Vec::new());
    for rows in rows.chunks(ROWS_PER_VOLUME) {
        volumes.extend(runs::write(shelf, rows.iter().collect(), &mut written).await?);
    }
    for _ in 0..MOST_TRIES {
        let mut head = Head::read(shelf).await?.unwrap_or_default();
        if head.version.is_none() {
            head.contents.coverage = empty.clone();
        }
        extend(&mut head.contents.coverage, &coverage);
        head.contents.volumes.extend(volumes.iter().cloned());
        head.contents.volumes.sort_by_key(|run| run.period().until);
        match head.write(shelf).await {
            Err(StoreError::Changed) => {}
            written => return Ok(written.map(|()| rows.len())?),
        }
    }
    runs::remove(shelf, &written).await;
    Err(StoreError::Uncertain("the replicas kept changing the history; try again".into()).into())
}
