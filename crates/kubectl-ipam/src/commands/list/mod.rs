//! `kubectl ipam list`

mod filter;
mod format;
mod key;
mod labels;
mod namespaces;
mod printer;
mod sets;
mod whole_pools;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use cadastre_core::{Address, Owner, RangeSet};
use cadastre_uses::Feed;
use clap::error::ErrorKind;

use self::{
    filter::Filter,
    format::{FORMATS, ListFormat, SetFormat},
    key::key,
    labels::LabelFilter,
    namespaces::Namespaces,
    printer::{Printer, Row},
    sets::SetNames,
};
use super::Outcome;
use crate::{
    connection::Connection,
    entry::Entry,
    output::{self, Listing, Sorting},
    selector::LabelQuery,
    session::{ADDRESS_SPACE, Session, Sight},
};

/// Lets a claim and its owner, which come by separate watches, show as one change.
const SETTLE: Duration = Duration::from_millis(200);

/// List claimed addresses and blocks, in numerical order
///
/// Shows the whole cluster unless -n names a namespace. Filters combine with AND. An address that
/// a live object has without a claim is listed too, with the age <unclaimed>. So is every ingress
/// address and externalIPs entry, with a row for each Service that has it. Where a pool has a maxHold,
/// the last column says when each hold ends. With rights in one namespace alone, it shows that.
///
/// The formats addresses, nftables and ipset cover each address once, in numerical order. Loading one of the last
/// two, with `nft -f` or `ipset restore`, replaces what the sets had.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam list --pool team-a
  kubectl ipam list --state held,reserved -o wide
  kubectl ipam list --kind lb -o wide
  kubectl ipam list --owner-prefix pod/db/ --watch
  kubectl ipam list --range 10.96.1.0/24 -l app=web
  kubectl ipam list --sort-by .spec.owner -o csv
  kubectl ipam list --kind pod --namespace-selector team=a -o addresses
  kubectl ipam list --pool edge --whole-pools -o nftables --set-name edge")]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Only addresses whose live owner, or whose IPAllocation, has these labels
    #[arg(short = 'l', long)]
    selector: Option<LabelQuery>,
    /// Only addresses of the namespaces that have these labels
    #[arg(long, value_name = "SELECTOR")]
    namespace_selector: Option<LabelQuery>,
    /// With -o addresses, nftables or ipset, add all that the chosen pools can give, so that a rule is there before the Service is
    #[arg(long, conflicts_with_all = ["state", "node", "owner", "owner_prefix", "keyword", "selector"])]
    whole_pools: bool,
    /// After listing, print each change
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    sorting: Sorting,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", value_parser = FORMATS)]
    output: Option<ListFormat>,
    /// Leave out the header of a table or of CSV
    #[arg(long)]
    no_headers: bool,
    #[command(flatten)]
    names: SetNames,
}

type Entries = BTreeMap<(Address, Option<Owner>), Entry>;

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        if let Some(problem) = self.misuse() {
            clap::Error::raw(ErrorKind::ArgumentConflict, format!("{problem}\n")).exit();
        }
        // Where the labels decide, a user who cannot list namespaces must get an error and not a shorter list.
        let needs_labels = self.namespace_selector.is_some() || self.whole_pools;
        let feeds = [&ADDRESS_SPACE[..], needs_labels.then_some(Feed::Namespaces).as_slice()].concat();
        let session = Session::open_for_anyone(connection, &feeds).await?;
        let mut namespaces = Namespaces::new(connection.only_namespace(), self.namespace_selector.as_ref());
        if needs_labels {
            namespaces = namespaces.with_all_labels(&session).await?;
        }
        let is_wanted = self.filter.predicate(&session, &namespaces)?;
        let mut labels = LabelFilter::load(&session, self.selector.as_ref()).await?;
        let wanted = || -> Entries {
            let index = session.index();
            Entry::rows(&index).filter(|entry| is_wanted(&index, entry)).map(|entry| (key(&entry), entry)).collect()
        };

        let mut known = wanted();
        let shown = known.values().filter(|entry| labels.matches(&session, entry));
        if let Some(format) = self.set_format() {
            require_all_addresses(connection, &session)?;
            let pools = self.ranges_of_pools(&session, &namespaces)?;
            let ranges = shown.map(|entry| entry.claim.address.range()).chain(pools.iter());
            output::print(sets::lines(format, &self.names, ranges))?;
            return Ok(Outcome::Done);
        }
        let shown = self.sorting.sorted(shown.map(Row::Present).collect(), Row::to_json)?;
        let mut printer = self.printer(&session);
        match self.listing().encoding() {
            Some(encoding) if !self.watch => {
                output::print_object(encoding, &output::list_object(shown.iter().map(Row::to_json)))?;
            }
            _ => printer.print(&shown)?,
        }
        if shown.is_empty() && !self.watch && self.listing().encoding().is_none() {
            output::note("No addresses found.");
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
        session.following(&feeds, watch).await
    }

    /// What clap cannot check, since it depends on the value of `-o`.
    fn misuse(&self) -> Option<&'static str> {
        let format = self.set_format();
        if self.whole_pools && format.is_none() {
            Some("--whole-pools needs -o addresses, nftables or ipset; `kubectl ipam pools` shows ranges in a table")
        } else if self.watch && format.is_some() {
            Some("--watch prints changes, and this format is a whole set; run the command again to renew the set")
        } else if self.names.set_name.is_some() && matches!(format, None | Some(SetFormat::Addresses)) {
            Some("--set-name needs -o nftables or -o ipset")
        } else if self.names.table.is_some() && format != Some(SetFormat::Nftables) {
            Some("--table needs -o nftables")
        } else {
            None
        }
    }

    fn set_format(&self) -> Option<SetFormat> {
        if let Some(ListFormat::Set(format)) = self.output { Some(format) } else { None }
    }

    fn listing(&self) -> Listing {
        let output = if let Some(ListFormat::Usual(format)) = self.output { Some(format) } else { None };
        Listing { output, no_headers: self.no_headers }
    }

    fn printer(&self, session: &Session) -> Printer {
        if self.output == Some(ListFormat::Csv) {
            return Printer::Csv { needs_header: !self.no_headers };
        }
        let layout = session.index().layout().clone();
        let mut limits = layout.pools().iter().map(|pool| &pool.limits).chain([&layout.default_range.limits]);
        Printer::new(self.listing(), limits.any(|limits| limits.max_hold.is_some()))
    }

    fn ranges_of_pools(&self, session: &Session, namespaces: &Namespaces) -> Result<RangeSet> {
        if !self.whole_pools {
            return Ok(RangeSet::default());
        }
        let chosen = whole_pools::choose(&session.index(), &self.filter.choice_of_pools(session, namespaces)?);
        for pool in &chosen.shared {
            output::warn_once(format!(
                "{pool} also serves other namespaces, so the list covers their addresses in it; to avoid that, name pools with --pool"
            ));
        }
        Ok(self.filter.clipped(chosen.ranges))
    }
}

/// A set replaces the one that a firewall has, so a part must never pass for the whole.
fn require_all_addresses(connection: &Connection, session: &Session) -> Result<()> {
    let namespace = &session.namespace;
    ensure!(
        session.sight == Sight::Whole || connection.only_namespace().is_some(),
        "you can read only namespace {namespace}, so the set would lack all others; pass -n {namespace} if that is meant, or ask for the ClusterRole cadastre-viewer"
    );
    ensure!(
        !session.lacks_claims,
        "the set would lack some addresses of namespace {namespace}; ask for the ClusterRole cadastre-viewer"
    );
    Ok(())
}

/// What has become of an entry that no longer passes the filter.
fn look_up(session: &Session, old: &Entry) -> Option<Entry> {
    Entry::rows_at(&session.index(), old.claim.address).find(|entry| key(entry) == key(old))
}
