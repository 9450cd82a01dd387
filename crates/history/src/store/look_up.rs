//! Reading the rows that a question is about, from as few pages as will do.

use std::collections::HashMap;

use cadastre_core::{Address, Range, RangeSet, Text};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Coverage, Error, Head, Shelf, contents::Run, runs};
use crate::{Period, Role, Row, State};

const CONCURRENT_READS: usize = 8;

/// [`Row::key`], owned.
type Key = (Address, Text, Text, State, Role);

/// The outcome of several batches of rows, of which each later one overrides the open rows of the earlier.
#[derive(Default)]
pub struct Fold {
    closed: Vec<Row>,
    open: HashMap<Key, Row>,
}

impl Fold {
    /// Within a batch, an open row came after any closed one with its key.
    pub fn add(&mut self, rows: Vec<Row>) {
        let key = |row: &Row| (row.address, row.holder.clone(), row.uid.clone(), row.state, row.role);
        let (closed, open): (Vec<Row>, Vec<Row>) = rows.into_iter().partition(|row| row.until.is_some());
        for row in &closed {
            self.open.remove(&key(row));
        }
        self.closed.extend(closed);
        self.open.extend(open.into_iter().map(|row| (key(&row), row)));
    }

    pub fn into_rows(mut self) -> Vec<Row> {
        self.closed.extend(self.open.into_values());
        self.closed
            .sort_by(|one, other| (one.address, one.from, one.key()).cmp(&(other.address, other.from, other.key())));
        self.closed
    }
}

/// Hands over the batches that the open rows follow from, in order.
pub async fn for_each_unsealed(shelf: &dyn Shelf, head: &Head, mut each: impl FnMut(Vec<Row>)) -> Result<(), Error> {
    // A snapshot may be large, and has no closed rows that a page's open ones would have to follow.
    runs::for_each_page(shelf, &head.contents.snapshot, &mut each).await?;
    for run in &head.contents.journal {
        each(read_run(shelf, run, &Question::EVERYTHING).await?);
    }
    each(head.recent.clone());
    Ok(())
}

#[derive(Clone, Debug)]
pub enum Subject {
    Everything,
    /// The addresses and blocks that overlap these.
    Addresses(RangeSet),
    Holder(String),
}

#[derive(Clone, Debug)]
pub struct Question {
    pub subject: Subject,
    pub period: Period,
}

impl Question {
    pub const EVERYTHING: Self = Self { subject: Subject::Everything, period: Period::ALWAYS };

    fn is_about(&self, row: &Row) -> bool {
        match &self.subject {
            Subject::Everything => true,
            Subject::Addresses(ranges) => ranges.overlaps(row.address),
            Subject::Holder(holder) => *row.holder == **holder,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Found {
    pub coverage: Coverage,
    /// In the order of their addresses, and then of time.
    pub rows: Vec<Row>,
}

async fn read_run(shelf: &dyn Shelf, run: &Run, question: &Question) -> Result<Vec<Row>, Error> {
    let mut numbers: Vec<usize> = (0..run.pages.len()).collect();
    match &question.subject {
        Subject::Everything => {}
        Subject::Addresses(ranges) => {
            numbers
                .retain(|number| run.pages[*number].parse::<Range>().ok().is_none_or(|range| ranges.overlaps(range)));
        }
        Subject::Holder(holder) => {
            let index = runs::read_index(shelf, run).await?;
            numbers.retain(|number| index.may_name(*number, holder));
        }
    }
    let mut rows = Vec::new();
    for number in numbers {
        rows.extend(runs::read_page(shelf, run, number).await?.into_iter().filter(|row| question.is_about(row)));
    }
    Ok(rows)
}

async fn read_under(shelf: &dyn Shelf, head: &Head, question: &Question) -> Result<Found, Error> {
    let contents = &head.contents;
    let volumes: Vec<&Run> = contents.volumes.iter().filter(|run| run.period().overlaps(question.period)).collect();
    let wanted = volumes.into_iter().chain(&contents.snapshot).chain(&contents.journal);
    let reads: Vec<_> = wanted.map(|run| read_run(shelf, run, question)).collect();
    let (mut batches, mut fold) = (stream::iter(reads).buffered(CONCURRENT_READS), Fold::default());
    while let Some(rows) = batches.try_next().await? {
        fold.add(rows);
    }
    fold.add(head.recent.iter().filter(|row| question.is_about(row)).cloned().collect());
    let mut rows = fold.into_rows();
    rows.retain(|row| row.period().overlaps(question.period));
    Ok(Found { coverage: contents.coverage.clone(), rows })
}

/// `None` if no history has been recorded.
pub async fn look_up(shelf: &dyn Shelf, question: &Question) -> Result<Option<Found>, Error> {
    let Some(Found { coverage, mut rows }) = look_up_stored(shelf, question).await? else { return Ok(None) };
    rows.retain(|row| row.period().until >= coverage.since);
    Ok(Some(Found { coverage, rows }))
}

/// The same with the rows that have outstayed their time on the pages.
pub(super) async fn look_up_stored(shelf: &dyn Shelf, question: &Question) -> Result<Option<Found>, Error> {
    let mut lost: Vec<String> = Vec::new();
    loop {
        let Some(mut head) = Head::read(shelf).await? else { return Ok(None) };
        // A run that a writer has replaced is no longer in the head. One that still is has really been lost.
        for id in &lost {
            head.contents.give_up(id);
        }
        match read_under(shelf, &head, question).await {
            Err(Error::Lost(id)) => lost.push(id),
            found => return found.map(Some),
        }
    }
}
