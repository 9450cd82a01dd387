//! `kubectl ipam list`

mod filter;
mod key;
mod labels;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use cadastre_core::{Address, Owner};
use serde_json::Value;

use self::{filter::Filter, key::key, labels::LabelFilter};
use super::Outcome;
use crate::{
    connection::Connection,
    entry::{Entry, claim_references},
    exposure::Exposure,
    output::{self, Format, Line, Listing, Table, Tone},
    selector::LabelQuery,
    session::{ADDRESS_SPACE, Session},
};

const COLUMNS: [&str; 13] = [
    "ADDRESS", "POOL", "STATE", "OWNER", "POLICY", "AGE", "ORIGIN", "NODE", "WORKLOAD", "GROUP", "NOTE", "VIA", "PORTS",
];
const NARROW_COLUMNS: usize = 6;

/// Lets a claim and its owner, which come by separate watches, show as one change.
const SETTLE: Duration = Duration::from_millis(200);

/// List claimed addresses and blocks, in numerical order
///
/// Shows the whole cluster unless -n names a namespace. Filters combine with AND. An address that
/// a live object has without a claim is listed too, with the age <unclaimed>. So is every ingress
/// address and externalIPs entry, with a row for each Service that has it. Where a pool has a maxHold,
/// the last column says when each hold ends. With rights in one namespace alone, it shows that.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam list --pool team-a
  kubectl ipam list --state held,reserved -o wide
  kubectl ipam list --kind lb -o wide
  kubectl ipam list --owner-prefix pod/db/ --watch
  kubectl ipam list --range 10.96.1.0/24 -l app=web")]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Only addresses whose live owner, or whose IPAllocation, has these labels
    #[arg(short = 'l', long)]
    selector: Option<LabelQuery>,
    /// After listing, print each change
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    listing: Listing,
}

type Entries = BTreeMap<(Address, Option<Owner>), Entry>;

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let session = Session::open_for_anyone(connection, &ADDRESS_SPACE).await?;
        let namespace = connection.only_namespace();
        let is_wanted = self.filter.predicate(&session, namespace)?;
        let mut labels = LabelFilter::load(&session, self.selector.as_ref()).await?;
        let wanted = || -> Entries {
            let index = session.index();
            Entry::rows(&index).filter(|entry| is_wanted(&index, entry)).map(|entry| (key(&entry), entry)).collect()
        };
        let shown_columns = if self.listing.is_wide() { COLUMNS.len() } else { NARROW_COLUMNS };
        let layout = session.index().layout().clone();
        let mut limits = layout.pools().iter().map(|pool| &pool.limits).chain([&layout.default_range.limits]);
        let has_expiry = limits.any(|limits| limits.max_hold.is_some());
        let columns = [&COLUMNS[..shown_columns], has_expiry.then_some("EXPIRES").as_slice()].concat();
        let table = Table::new(&columns, !self.listing.no_headers);
        let mut printer = Printer { listing: self.listing, table, shown_columns };

        let mut known = wanted();
        let shown: Vec<Row> =
            known.values().filter(|entry| labels.matches(&session, entry)).map(Row::Present).collect();
        match self.listing.encoding() {
            Some(encoding) if !self.watch => {
                output::print_object(encoding, &output::list_object(shown.iter().map(Row::to_json)))?;
            }
            None if shown.is_empty() && !self.watch => output::note("No addresses found."),
            _ => printer.print(&shown)?,
        }
        if !self.watch {
            return Ok(Outcome::Done);
        }

        let mut changes = session.ledger.updates();
        let watch = async {
            while !output::reader_has_left() && changes.changed().await.is_ok() {
                tokio::time::sleep(SETTLE).await;
                changes.mark_unchanged();
                let current = wanted();
                let left = known.iter().filter(|(key, _)| !current.contains_key(key)).map(|(_, entry)| entry);
                let left: Vec<_> =
                    left.filter(|entry| labels.was_shown(entry)).map(|old| (old, look_up(&session, old))).collect();
                let mut rows: Vec<Row> =
                    left.iter().map(|(old, new)| new.as_ref().map_or(Row::Released(old), Row::Present)).collect();
                for (_, entry) in current.iter().filter(|(key, entry)| known.get(key) != Some(entry)) {
                    let was_shown = labels.was_shown(entry);
                    labels.refresh(&session, entry).await;
                    if labels.matches(&session, entry) || was_shown {
                        rows.push(Row::Present(entry));
                    }
                }
                printer.print(&rows)?;
                known = current;
            }
            Ok(Outcome::Done)
        };
        session.following(&ADDRESS_SPACE, watch).await
    }
}

/// What has become of an entry that no longer passes the filter.
fn look_up(session: &Session, old: &Entry) -> Option<Entry> {
    Entry::rows_at(&session.index(), old.claim.address).find(|entry| key(entry) == key(old))
}

enum Row<'a> {
    Present(&'a Entry),
    Released(&'a Entry),
}

impl Row<'_> {
    fn entry(&self) -> &Entry {
        let (Self::Present(entry) | Self::Released(entry)) = self;
        entry
    }

    fn to_json(&self) -> Value {
        let mut object = self.entry().to_json();
        if let Self::Released(_) = self {
            object["status"]["state"] = "released".into();
        }
        object
    }

    fn cells(&self) -> [Line; COLUMNS.len()] {
        let entry = self.entry();
        let (claim, exposure) = (&entry.claim, entry.exposure.as_ref());
        let unclaimed = Line::styled(if entry.is_unmanaged { Tone::Faint } else { Tone::Warning }, "<unclaimed>");
        [
            Line::plain(claim.address),
            Line::or_none(entry.pool.as_ref().map(|pool| &pool.name)),
            if let Self::Released(_) = self { Line::styled(Tone::Faint, "released") } else { entry.styled_state() },
            Line::or_none(entry.holder()),
            Line::or_none(entry.policy()),
            entry.claimed.map_or(unclaimed, |time| output::age(time).into()),
            Line::or_none(entry.claimed.map(|_| format!("{:?}", claim.origin))),
            Line::or_none(entry.node()),
            Line::or_none(
                claim.placement.workload.as_ref().map(|workload| format!("{}/{}", workload.kind, workload.name)),
            ),
            Line::or_none(claim.placement.group.as_ref()),
            Line::or_none(claim.note.as_ref()),
            Line::or_none(exposure.map(Exposure::ways)),
            Line::or_none(exposure.map(|exposure| &exposure.ports)),
        ]
    }
}

struct Printer {
    listing: Listing,
    table: Table,
    /// How many of the usual columns come before that of the expiry.
    shown_columns: usize,
}

impl Printer {
    fn print(&mut self, rows: &[Row]) -> Result<()> {
        if let Some(encoding) = self.listing.encoding() {
            return output::print_documents(encoding, rows.iter().map(Row::to_json));
        }
        if self.listing.output == Some(Format::Name) {
            return output::print(claim_references(rows.iter().map(Row::entry)));
        }
        // The header waits for the first row, so that its columns are wide enough.
        if rows.is_empty() {
            return Ok(());
        }
        for row in rows {
            let expiry = Line::or_none(row.entry().expires.map(|end| format!("in {}", output::time_left(end))));
            self.table.push(row.cells().into_iter().take(self.shown_columns).chain([expiry]));
        }
        output::print(self.table.take_lines())
    }
}
