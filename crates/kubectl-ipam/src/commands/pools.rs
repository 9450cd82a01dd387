//! `kubectl ipam pools`

use anyhow::Result;
use cadastre_api::FamilyUsage;
use cadastre_core::{Pool, PoolKind, Range, RangeSet, Rules, Selector, Source};
use cadastre_uses::Index;
use cadastre_uses::review;
use cadastre_uses::review::Readiness;
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    api::pool_reference,
    connection::Connection,
    manifest::family_field,
    names::{self, PoolName},
    output::{self, Format, Line, Listing, Table, Tone},
    selector::{LabelQuery, labels_of},
    session::{ADDRESS_SPACE, Session},
};

const COLUMNS: [&str; 13] = [
    "NAME",
    "KIND",
    "RANGES",
    "BLOCK",
    "USAGE",
    "USED",
    "FREE",
    "STATE",
    "CAPACITY",
    "POLICY",
    "AGE",
    "NODE-SUBNETS",
    "SELECTOR",
];
const NARROW_COLUMNS: usize = 8;
const NARROW_RANGES: usize = 2;

/// Show each pool's ranges, usage and state
///
/// A pool has one row for each family. Node pools count blocks, and the others addresses. The row
/// <default> is what Services that match no pool draw from.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam pools
  kubectl ipam pools --kind node -o wide")]
pub struct Args {
    /// Only these pools
    #[arg(value_name = "POOL")]
    pools: Vec<PoolName>,
    /// Only pools of this kind: node, service or pod
    #[arg(long, value_parser = names::kind)]
    kind: Option<PoolKind>,
    /// Only pools with these labels
    #[arg(short = 'l', long)]
    selector: Option<LabelQuery>,
    #[command(flatten)]
    listing: Listing,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        let named = self.pools.iter().map(|name| session.pool(name)).collect::<Result<Vec<_>>>()?;
        let index = session.index();
        let candidates = if named.is_empty() { index.layout().pools() } else { &named };
        let has_labels = |pool: &Pool| {
            self.selector.as_ref().is_none_or(|query| query.matches(&labels_of(session.pool_object(&pool.id))))
        };
        let is_wanted = |kind| self.kind.is_none_or(|wanted| wanted == kind);
        let pools: Vec<_> = candidates.iter().filter(|pool| is_wanted(pool.id.kind) && has_labels(pool)).collect();
        let shows_default = named.is_empty() && self.selector.is_none() && is_wanted(PoolKind::Service);

        if let Some(encoding) = self.listing.encoding() {
            let mut list = output::list_object(pools.iter().map(|pool| pool_json(&session, &index, pool)));
            if shows_default {
                list["defaultServiceRange"] = usage_json(&index, index.layout().sources_of(None));
            }
            output::print_object(encoding, &list)?;
        } else if self.listing.output == Some(Format::Name) {
            output::print(pools.iter().map(|pool| pool_reference(&pool.id)))?;
        } else if pools.is_empty() && !shows_default {
            output::note("No pools found.");
        } else {
            let is_wide = self.listing.is_wide();
            let columns = if is_wide { &COLUMNS[..] } else { &COLUMNS[..NARROW_COLUMNS] };
            let mut table = Table::new(columns, !self.listing.no_headers);
            for pool in pools {
                add_pool(&mut table, &index, pool, is_wide);
            }
            if shows_default {
                add_default_range(&mut table, &index, is_wide);
            }
            output::print(table.take_lines())?;
        }
        Ok(Outcome::Done)
    }
}

fn add_pool(table: &mut Table, index: &Index, pool: &Pool, is_wide: bool) {
    let sources: Vec<_> = index.layout().sources_of(Some(&pool.id)).map(Some).collect();
    // A pool that cannot be read has no source, and is the one that most needs a row.
    for source in if sources.is_empty() { vec![None] } else { sources } {
        let ranges = pool.ranges.iter().filter(|range| source.is_none_or(|source| source.family == range.family()));
        let [block, bar, used, free, capacity] = usage_cells(index, source);
        let node_subnets = pool.pod_rules().map(|rules| &rules.node_subnets).filter(|subnets| !subnets.is_empty());
        table.push([
            Line::plain(&pool.id.name),
            Line::plain(pool.id.kind.crd_kind()),
            range_cell(ranges, is_wide),
            block,
            bar,
            used,
            free,
            state_cell(index, &readiness(index, pool), source),
            capacity,
            Line::plain(pool.policy),
            Line::plain(output::age(pool.created)),
            node_subnets.map_or_else(|| Line::or_none(None::<&str>), |subnets| range_cell(subnets.iter(), true)),
            Line::or_none(Some(selectors(pool).join("; ")).filter(|text| !text.is_empty())),
        ]);
    }
}

fn add_default_range(table: &mut Table, index: &Index, is_wide: bool) {
    let unmanaged = index.uses.services.cidrs().filter(|cidr| cidr.ready && cidr.made_for.is_none());
    let ranges: RangeSet = unmanaged.flat_map(|cidr| cidr.cidrs.iter().copied()).collect();
    let ready = Readiness { ready: true, reason: "Ready", message: String::new() };
    for source in index.layout().sources_of(None) {
        let [block, bar, used, free, capacity] = usage_cells(index, Some(source));
        let cells = ["<default>".into(), "ServiceCIDR".into(), range_cell(ranges.of_family(source.family), is_wide)];
        let cells =
            cells.into_iter().chain([block, bar, used, free, state_cell(index, &ready, Some(source)), capacity]);
        table.push(cells.chain(["OnDelete".into()]).chain(std::iter::repeat(Line::or_none(None::<&str>))));
    }
}

fn usage_cells(index: &Index, source: Option<&Source>) -> [Line; 5] {
    let usage = source.map(|source| source.usage(index.space())).unwrap_or_default();
    let block = source
        .and_then(|source| source.block_size)
        .map_or(Line::styled(Tone::Faint, "-"), |size| format!("/{size}").into());
    [block, output::usage_bar(usage), Line::plain(usage.used), Line::plain(usage.free), Line::plain(usage.capacity)]
}

fn range_cell(ranges: impl Iterator<Item = Range>, is_wide: bool) -> Line {
    let mut texts: Vec<String> = ranges.map(|range| range.to_string()).collect();
    if !is_wide && texts.len() > NARROW_RANGES {
        texts = vec![texts[0].clone(), format!("+{}", texts.len() - 1)];
    }
    Line::or_none(Some(texts.join(",")).filter(|text| !text.is_empty()))
}

pub fn state_cell(index: &Index, readiness: &Readiness, source: Option<&Source>) -> Line {
    match readiness.reason {
        "Ready" if source.is_some_and(|source| source.usage(index.space()).free == 0) => {
            Line::styled(Tone::Bad, "Full")
        }
        "Ready" => Line::styled(Tone::Good, "Ready"),
        reason @ ("Disabled" | "Draining") => Line::styled(Tone::Warning, reason),
        reason => Line::styled(Tone::Bad, reason),
    }
}

/// Worked out here, so that it is right while the webhook is down. Only the webhook knows why a
/// ServiceCIDR could not be made, so its message is kept where it agrees.
pub fn readiness(index: &Index, pool: &Pool) -> Readiness {
    let mut readiness = review::readiness(index, pool, None);
    let record = index.uses.pools.get(&pool.id);
    let mut conditions = record.into_iter().flat_map(|record| &record.status.conditions);
    if let Some(stored) =
        conditions.find(|stored| readiness.reason == "NoServiceCIDR" && stored.reason == readiness.reason)
    {
        readiness.message.clone_from(&stored.message);
    }
    readiness
}

/// Whom the pool selects. Empty if everyone.
pub fn selectors(pool: &Pool) -> Vec<String> {
    let of = |what: &str, selector: &Selector| (!selector.is_empty()).then(|| format!("{what}: {selector}"));
    let selectors = match &pool.rules {
        Rules::Node(rules) => [rules.selector.as_ref().map(|selector| format!("nodes: {selector}")), None],
        Rules::Service(rules) => [of("namespaces", &rules.namespaces), of("services", &rules.services)],
        Rules::Pod(rules) => [of("namespaces", &rules.namespaces), of("pods", &rules.pods)],
    };
    selectors.into_iter().flatten().collect()
}

fn usage_json<'a>(index: &Index, sources: impl Iterator<Item = &'a Source>) -> Value {
    let usage =
        |source: &Source| (family_field(source.family).into(), json!(FamilyUsage::from(source.usage(index.space()))));
    Value::Object(sources.map(usage).collect())
}

/// The stored pool, with a status that is current.
pub fn pool_json(session: &Session, index: &Index, pool: &Pool) -> Value {
    let mut object = without_managed_fields(session.pool_object(&pool.id).clone());
    let Readiness { ready, reason, message } = readiness(index, pool);
    let stored =
        object["status"]["conditions"].as_array().into_iter().flatten().find(|stored| stored["reason"] == reason);
    let mut condition = stored.cloned().unwrap_or_else(|| json!({"type": "Ready", "reason": reason}));
    condition["status"] = if ready { "True" } else { "False" }.into();
    condition["message"] = message.into();
    object["status"] = usage_json(index, index.layout().sources_of(Some(&pool.id)));
    object["status"]["conditions"] = json!([condition]);
    object
}

/// kubectl hides them too.
fn without_managed_fields(mut object: Value) -> Value {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    object
}
