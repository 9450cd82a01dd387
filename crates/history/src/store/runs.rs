//! Writing and reading the pages of a run.

use cadastre_core::Range;
use cadastre_ledger::StoreError;

use super::{
    Error, Shelf, codec,
    contents::Run,
    index::RunIndex,
    shelf::{check_format, page},
};
use crate::{Period, Row};

/// A look-up reads about one page of each run, and a page of this many rows has some 100 KiB.
const MOST_ROWS: usize = 2048;
/// Even rows that do not compress then stay far below etcd's limit.
const MOST_WEIGHT: usize = 512 << 10;
/// The same for the index.
const MOST_PAGES: usize = 64;
/// About what the API server adds to a page: its metadata, and its line in the head.
const OVERHEAD: usize = 600;

pub(crate) fn fresh_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

fn into_pages<'a>(mut rows: &'a [&'a Row]) -> Vec<&'a [&'a Row]> {
    let mut pages = Vec::new();
    while let Some(first) = rows.first() {
        let mut weight = 0;
        let fits = |row: &&&Row| {
            weight += row.weight();
            weight <= MOST_WEIGHT && row.address.family() == first.address.family()
        };
        let (page, rest) = rows.split_at(rows.iter().take(MOST_ROWS).take_while(fits).count().max(1));
        pages.push(page);
        rows = rest;
    }
    pages
}

/// The rows are in order, and of one family. A block may end after the last row's address.
fn range_of(rows: &[&Row]) -> Option<Range> {
    Range::between(rows.first()?.address.ip(), rows.iter().map(|row| row.address.range().last_ip()).max()?).ok()
}

/// Writes pages that no head names yet. Each run is added to `written` before its first page, so that a failure leaves
/// the caller knowing what to remove.
pub async fn write(shelf: &dyn Shelf, mut rows: Vec<&Row>, written: &mut Vec<Run>) -> Result<Vec<Run>, StoreError> {
    rows.sort_by_key(|row| (row.address, row.from));
    let mut runs = Vec::new();
    for pages in into_pages(&rows).chunks(MOST_PAGES) {
        let all = || pages.iter().copied().flatten();
        let ends = || all().filter_map(|row| Some(row.until?.latest()));
        let mut run = Run {
            id: fresh_id(),
            pages: pages.iter().map(|rows| range_of(rows).map(|range| range.to_string()).unwrap_or_default()).collect(),
            rows: all().count(),
            bytes: 0,
            from: all().map(|row| row.from.earliest()).min().unwrap_or(0),
            ends: ends().min().zip(ends().max()).map(|(from, until)| Period { from, until }),
        };
        written.push(run.clone());
        for (number, name) in run.names().collect::<Vec<_>>().into_iter().enumerate() {
            let data = pages.get(number).map_or_else(|| codec::pack(&RunIndex::of(pages)), |rows| codec::encode(rows));
            run.bytes += data.len() + OVERHEAD;
            shelf.write(&name, None, page(data)).await?;
        }
        runs.push(run);
    }
    Ok(runs)
}

async fn read<T>(shelf: &dyn Shelf, run: &Run, name: &str, decode: fn(&str) -> Result<T, String>) -> Result<T, Error> {
    let lost = || Error::Lost(run.id.clone());
    let spec = shelf.read(name).await?.ok_or_else(lost)?.spec;
    check_format(&spec)?;
    decode(&spec.data).map_err(|_| lost())
}

pub async fn read_page(shelf: &dyn Shelf, run: &Run, number: usize) -> Result<Vec<Row>, Error> {
    read(shelf, run, &run.page_name(number), codec::decode).await
}

/// Hands over the rows a page at a time, so that a large run is never in memory as a whole.
pub async fn for_each_page(shelf: &dyn Shelf, runs: &[Run], mut each: impl FnMut(Vec<Row>)) -> Result<(), Error> {
    for run in runs {
        for number in 0..run.pages.len() {
            each(read_page(shelf, run, number).await?);
        }
    }
    Ok(())
}

pub async fn read_index(shelf: &dyn Shelf, run: &Run) -> Result<RunIndex, Error> {
    read(shelf, run, &run.index_name(), codec::unpack).await
}

/// What cannot be removed now is left to the sweep.
pub async fn remove(shelf: &dyn Shelf, runs: &[Run]) {
    for name in runs.iter().flat_map(Run::names).collect::<Vec<_>>() {
        if shelf.remove(&name).await.is_err() {
            return;
        }
    }
}
