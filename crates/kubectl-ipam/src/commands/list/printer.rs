//! The rows of `list`, in each format that has rows.

use anyhow::Result;
use serde_json::Value;

use crate::{
    entry::{Entry, claim_references},
    exposure::Exposure,
    output::{self, Documents, Format, Line, Listing, Table, Tone},
};

const COLUMNS: [&str; 13] = [
    "ADDRESS", "POOL", "STATE", "OWNER", "POLICY", "AGE", "ORIGIN", "NODE", "WORKLOAD", "GROUP", "NOTE", "VIA", "PORTS",
];
const NARROW_COLUMNS: usize = 6;
/// What a narrow terminal can do without.
const OPTIONAL_COLUMNS: [&str; 3] = ["POLICY", "AGE", "POOL"];
/// Scripts rely on this order, so a new column goes last.
const CSV_COLUMNS: [&str; 16] = [
    "address",
    "pool",
    "state",
    "owner",
    "namespace",
    "kind",
    "policy",
    "since",
    "expires",
    "origin",
    "node",
    "workload",
    "group",
    "note",
    "via",
    "ports",
];

pub enum Row<'a> {
    Present(&'a Entry),
    Released(&'a Entry),
}

impl Row<'_> {
    fn entry(&self) -> &Entry {
        let (Self::Present(entry) | Self::Released(entry)) = self;
        entry
    }

    pub fn to_json(&self) -> Value {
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
                claim.placement.workload.as_deref().map(|workload| format!("{}/{}", workload.kind, workload.name)),
            ),
            Line::or_none(claim.placement.group.as_ref()),
            Line::or_none(claim.note.as_ref()),
            Line::or_none(exposure.map(Exposure::ways)),
            Line::or_none(exposure.map(|exposure| &exposure.ports)),
        ]
    }

    /// A spreadsheet gets times rather than ages, and an empty cell for what is absent.
    fn csv_cells(&self) -> Vec<String> {
        let entry = self.entry();
        let (claim, exposure) = (&entry.claim, entry.exposure.as_ref());
        let cells: [Option<String>; CSV_COLUMNS.len()] = [
            Some(claim.address.to_string()),
            entry.pool.as_ref().map(|pool| pool.name.clone()),
            Some(if let Self::Released(_) = self { "released" } else { entry.state.as_str() }.into()),
            entry.holder(),
            claim.namespace().map(Into::into),
            claim.kind().map(|kind| kind.to_string()),
            entry.policy(),
            entry.claimed.map(output::timestamp),
            entry.expires.map(output::timestamp),
            entry.claimed.map(|_| format!("{:?}", claim.origin)),
            entry.node().map(Into::into),
            claim.placement.workload.as_deref().map(|workload| format!("{}/{}", workload.kind, workload.name)),
            claim.placement.group.clone().map(Into::into),
            claim.note.clone().map(Into::into),
            exposure.map(Exposure::ways),
            exposure.map(|exposure| exposure.ports.to_string()),
        ];
        cells.map(Option::unwrap_or_default).into()
    }
}

pub enum Printer {
    /// `shown` of the usual columns come before that of the expiry.
    Table {
        table: Table,
        shown: usize,
    },
    Names,
    Documents(Documents),
    Csv {
        needs_header: bool,
    },
}

impl Printer {
    pub fn new(listing: Listing, has_expiry: bool) -> Self {
        if let Some(encoding) = listing.encoding() {
            return Self::Documents(Documents::new(encoding));
        }
        if listing.output == Some(Format::Name) {
            return Self::Names;
        }
        let (shown, optional) =
            if listing.is_wide() { (COLUMNS.len(), &[][..]) } else { (NARROW_COLUMNS, &OPTIONAL_COLUMNS[..]) };
        let columns = [&COLUMNS[..shown], has_expiry.then_some("EXPIRES").as_slice()].concat();
        Self::Table { table: Table::new(&columns, !listing.no_headers).with_optional(optional), shown }
    }

    pub fn print(&mut self, rows: &[Row]) -> Result<()> {
        match self {
            Self::Documents(documents) => documents.print(rows.iter().map(Row::to_json)),
            Self::Names => output::print(claim_references(rows.iter().map(Row::entry))),
            Self::Csv { needs_header } => {
                let header = std::mem::take(needs_header).then(|| CSV_COLUMNS.map(String::from).into());
                output::print_csv(header.into_iter().chain(rows.iter().map(Row::csv_cells)))
            }
            // The header waits for the first row, so that its columns are wide enough.
            Self::Table { .. } if rows.is_empty() => Ok(()),
            Self::Table { table, shown } => {
                for row in rows {
                    let expiry = Line::or_none(row.entry().expires.map(|end| format!("in {}", output::time_left(end))));
                    table.push(row.cells().into_iter().take(*shown).chain([expiry]));
                }
                output::print(table.take_lines())
            }
        }
    }
}
