//! `kubectl ipam history`

use std::str::FromStr;

use anyhow::{Result, ensure};
use cadastre_core::{Range, UnixTime};
use cadastre_history::{
    Period, Role, Row,
    answer::{Doubt, doubts_about, tenures},
    store::{Found, Question, Subject},
};
use serde_json::Value;

use super::Outcome;
use crate::{
    connection::Connection,
    entry::claim_reference,
    history, manifest,
    names::OwnerName,
    output::{self, Format, Line, Listing, Sorting, Table},
};

const COLUMNS: [&str; 10] = ["ADDRESS", "STATE", "OWNER", "FROM", "UNTIL", "BY", "POOL", "NODE", "WORKLOAD", "UID"];
const NARROW_COLUMNS: usize = 6;

#[derive(Clone)]
enum Asked {
    Range(Range),
    Owner(OwnerName),
}

impl FromStr for Asked {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let start = text.trim().split('/').next().unwrap_or_default();
        if start.chars().all(|c| c.is_ascii_alphabetic()) {
            text.parse().map(Self::Owner)
        } else {
            text.parse().map(Self::Range).map_err(|error| error.to_string())
        }
    }
}

/// Show who has had an address or a range, or which addresses an owner has had
///
/// Each row is a time for which one owner had one address in use, held or reserved. An address
/// inside a node's block finds that node. A time that is not known exactly is shown as
/// EARLIEST..LATEST, and a note says what may be missing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam history 10.96.1.10
  kubectl ipam history 192.0.2.0/27 --since 7d -o wide
  kubectl ipam history pod/shop/db-0 --since 2026-03-17 --until 2026-03-17T18:00Z")]
pub struct Args {
    /// An address, a range such as 10.9.0.0/24 or 10.9.0.10-10.9.0.19, or an owner
    #[arg(value_name = "ADDRESS|RANGE|OWNER")]
    subject: Asked,
    /// Only what lasted until this time or later: RFC 3339, a local date and time, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = history::time)]
    since: Option<UnixTime>,
    /// Only what began by this time
    #[arg(long, value_name = "TIME", value_parser = history::end_time)]
    until: Option<UnixTime>,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    sorting: Sorting,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let period = Period { from: self.since.unwrap_or(UnixTime::MIN), until: self.until.unwrap_or(UnixTime::MAX) };
        ensure!(period.from <= period.until, "--since is later than --until; swap them");
        self.since.map_or(Ok(()), history::require_past)?;
        let (api, now) = (connection.open().await?, output::now());
        let (subject, namespace) = match &self.subject {
            Asked::Range(range) => {
                (Subject::Addresses([*range].into_iter().collect()), connection.only_namespace().map(String::from))
            }
            Asked::Owner(name) => {
                let owner =
                    name.in_namespace(connection.namespace.as_deref().unwrap_or(api.client().default_namespace()));
                (Subject::Holder(owner.to_string()), Some(owner.namespace().unwrap_or_default().into()))
            }
        };
        // A hold is cut short by uses that may lie before the period, so those are read too.
        let question = Question { subject, period: Period { from: UnixTime::MIN, ..period } };
        let Found { coverage, rows } = history::read(&api, &question).await?;
        let mut rows = tenures(rows);
        rows.retain(|row| row.period().overlaps(period) && namespace.as_ref().is_none_or(|it| it == row.namespace()));
        // As in `list`, a node's own addresses are not among those that it was given.
        rows.retain(|row| row.role != Role::NodeAddress || matches!(self.subject, Asked::Range(_)));
        rows.sort_by_key(|row| (row.from.earliest(), row.period().until));
        let rows = self.sorting.sorted(rows, history::tenure_json)?;

        let judged = Period { from: self.since.unwrap_or(coverage.since), until: period.until.min(now) };
        let judged = Period { from: judged.from.min(judged.until), ..judged };
        let mut doubts = doubts_about(&coverage, judged, namespace.as_deref());
        let is_of_a_pod = matches!(&question.subject, Subject::Holder(holder) if holder.starts_with("pod/"));
        let is_ordinary = is_of_a_pod && rows.iter().all(|row| row.role == Role::OrdinaryPod);
        doubts.extend((is_ordinary && !coverage.has_pods(judged)).then_some(Doubt::OrdinaryPods));
        let mut notes: Vec<String> = doubts.iter().map(history::in_words).collect();
        let inexact = rows.iter().filter(|row| !row.is_exact()).count();
        notes.extend(
            (inexact > 0)
                .then(|| format!("the start or end of {} is not known exactly", output::count(inexact, "tenure"))),
        );
        if let Some(encoding) = self.listing.encoding() {
            let mut list = output::list_object(rows.iter().map(history::tenure_json));
            list["exact"] = notes.is_empty().into();
            (list["notes"], list["history"]) = (Value::from(notes), history::coverage_json(&coverage));
            return output::print_object(encoding, &list).map(|()| Outcome::Done);
        }
        if self.listing.output == Some(Format::Name) {
            output::print(manifest::distinct(rows.iter().map(|row| claim_reference(row.address))))?;
        } else if rows.is_empty() {
            output::note("No records found.");
        } else {
            let columns = if self.listing.is_wide() { &COLUMNS[..] } else { &COLUMNS[..NARROW_COLUMNS] };
            let mut table = Table::new(columns, !self.listing.no_headers).with_optional(&["BY"]);
            for row in &rows {
                table.push(cells(row));
            }
            output::print(table.take_lines())?;
        }
        output::note(history::reach(&coverage));
        notes.into_iter().for_each(output::warn);
        Ok(Outcome::Done)
    }
}

fn cells(row: &Row) -> [Line; COLUMNS.len()] {
    let text = |text: &str| Line::or_none(Some(text).filter(|text| !text.is_empty()));
    let [from, until] = history::span_cells(row);
    [
        Line::plain(row.address),
        Line::plain(row.state.as_shown()),
        text(&row.holder),
        from,
        until,
        text(&row.details.by),
        text(&row.details.pool),
        text(&row.node),
        text(&row.details.workload),
        text(&row.uid),
    ]
}
