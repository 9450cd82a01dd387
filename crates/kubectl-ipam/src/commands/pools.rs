//! `kubectl ipam pools`

mod watch;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use cadastre_api::FamilyUsage;
use cadastre_core::{Pool, PoolId, PoolKind, Range, Rules, Selector, Source};
use cadastre_ledger::tenancy::Footprint;
use cadastre_uses::review;
use cadastre_uses::review::Readiness;
use cadastre_uses::{Feed, Index, serves};
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    api::pool_reference,
    connection::Connection,
    manifest::family_field,
    names::{self, PoolName},
    output::{self, Format, Line, Listing, Sorting, Table, Tone},
    selector::{LabelQuery, labels_of},
    session::{ADDRESS_SPACE, Session, Sight},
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
/// What a narrow terminal can do without.
const OPTIONAL_COLUMNS: [&str; 4] = ["IN-POOLS", "BLOCK", "USAGE", "KIND"];
const NARROW_RANGES: usize = 2;

/// Show each pool's ranges, usage and state
///
/// A pool has one row for each family. Node pools count blocks, and the others addresses. The row
/// <default> is what Services that match no pool draw from, and IN-POOLS is how much of the ServiceCIDRs
/// the pools have taken from it. With -n, or with rights in one namespace alone, it shows the pools
/// that serve that namespace, with what the namespace has, its quota, and the room that is left for it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam pools
  kubectl ipam pools -n shop
  kubectl ipam pools --kind node -o wide
  kubectl ipam pools --sort-by .status.ipv4.free --watch
  kubectl ipam pools -o custom-columns=NAME:.metadata.name,FREE:.status.ipv4.free")]
pub struct Args {
    /// Only these pools
    #[arg(value_name = "POOL")]
    pools: Vec<PoolName>,
    /// Only pools of this kind: node, service, pod or lb
    #[arg(long, value_parser = names::kind)]
    kind: Option<PoolKind>,
    /// Only pools with these labels
    #[arg(short = 'l', long)]
    selector: Option<LabelQuery>,
    /// After listing, print a pool again whenever its usage, state or spec changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    sorting: Sorting,
    #[command(flatten)]
    listing: Listing,
}

/// The pools that the command line asks for.
struct Wanted {
    /// All, if it is empty. `None` is the default Service range.
    named: Vec<Option<PoolId>>,
    kind: Option<PoolKind>,
    /// Those that match the selector, if there is one.
    labelled: Option<BTreeSet<PoolId>>,
}

impl Wanted {
    fn pools<'a>(&self, index: &'a Index) -> Vec<&'a Pool> {
        let layout = index.layout();
        let candidates: Vec<_> = if self.named.is_empty() {
            layout.pools().iter().collect()
        } else {
            self.named.iter().flatten().filter_map(|id| layout.pool(id.kind, &id.name)).collect()
        };
        let is_labelled = |pool: &Pool| self.labelled.as_ref().is_none_or(|labelled| labelled.contains(&pool.id));
        candidates
            .into_iter()
            .map(AsRef::as_ref)
            .filter(|pool| self.has_kind(pool.id.kind) && is_labelled(pool))
            .collect()
    }

    fn has_kind(&self, kind: PoolKind) -> bool {
        self.kind.is_none_or(|wanted| wanted == kind)
    }

    fn has_default_range(&self) -> bool {
        (self.named.is_empty() || self.named.contains(&None))
            && self.labelled.is_none()
            && self.has_kind(PoolKind::Service)
    }
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let namespaces = connection.only_namespace().map(|_| Feed::Namespaces);
        let mut session =
            Session::open_for_anyone(connection, &[&ADDRESS_SPACE[..], namespaces.as_slice()].concat()).await?;
        let labelled = self.labelled(&session.pool_objects);
        if namespaces.is_some() && self.is_about_its_tenant(&session) {
            session.keep_to_namespace();
        }
        let named = self.pools.iter().map(|name| Ok(session.pool_or_default(name)?.map(|pool| pool.id.clone())));
        let wanted = Wanted { named: named.collect::<Result<_>>()?, kind: self.kind, labelled };
        let index = session.index();
        let pools = self.sorting.sorted(wanted.pools(&index), |pool| pool_json(&session, &index, pool))?;
        let shows_default = wanted.has_default_range();

        if self.watch {
            watch::run(&self, &session, wanted, &pools).await?;
        } else if let Some(encoding) = self.listing.encoding() {
            let mut list = output::list_object(pools.iter().map(|pool| pool_json(&session, &index, pool)));
            if shows_default {
                list["defaultServiceRange"] = usage_json(&session, &index, index.layout().sources_of(None));
            }
            output::print_object(encoding, &list)?;
        } else if self.listing.output == Some(Format::Name) {
            output::print(pools.iter().map(|pool| pool_reference(&pool.id)))?;
        } else if pools.is_empty() && !shows_default {
            output::note("No pools found.");
        } else {
            let mut table = self.table(&session);
            for pool in pools.into_iter().map(Some).chain(shows_default.then_some(None)) {
                self.rows(&session, &index, pool).into_iter().for_each(|cells| table.push(cells));
            }
            output::print(table.take_lines())?;
        }
        Ok(Outcome::Done)
    }

    fn labelled(&self, objects: &BTreeMap<PoolId, Value>) -> Option<BTreeSet<PoolId>> {
        let query = self.selector.as_ref()?;
        Some(objects.iter().filter(|(_, object)| query.matches(&labels_of(object))).map(|(id, _)| id.clone()).collect())
    }

    fn usual_columns(&self) -> &'static [&'static str] {
        if self.listing.is_wide() { &COLUMNS } else { &COLUMNS[..NARROW_COLUMNS] }
    }

    fn table(&self, session: &Session) -> Table {
        let further = if session.sight == Sight::Whole { &["IN-POOLS"][..] } else { &["YOURS", "QUOTA", "ROOM"] };
        let table = Table::new(&[self.usual_columns(), further].concat(), !self.listing.no_headers);
        table.with_optional(if self.listing.is_wide() { &[] } else { &OPTIONAL_COLUMNS })
    }

    /// The rows of a pool, or with `None` of the default Service range.
    fn rows(&self, session: &Session, index: &Index, pool: Option<&Pool>) -> Vec<Vec<Line>> {
        let is_wide = self.listing.is_wide();
        let rows = pool.map_or_else(|| default_range_rows(index, is_wide), |pool| pool_rows(index, pool, is_wide));
        let complete = |(source, cells): Row| {
            cells.into_iter().take(self.usual_columns().len()).chain(further_cells(session, index, source)).collect()
        };
        rows.into_iter().map(complete).collect()
    }

    /// An operator who asks for node pools, or names a pool of another tenant, means the whole cluster even with -n.
    fn is_about_its_tenant(&self, session: &Session) -> bool {
        let index = session.index();
        let Some(labels) = index.namespaces.get(&session.namespace) else {
            output::warn(format!("there is no namespace {}, so this shows the whole cluster", session.namespace));
            return false;
        };
        let mut named = self.pools.iter().filter_map(|name| session.pool(name).ok());
        self.kind != Some(PoolKind::Node)
            && named.all(|pool| labels.as_ref().is_some_and(|labels| serves(&pool, labels)))
    }
}

/// The source that a row is about, and its cells in the usual columns.
type Row<'a> = (Option<&'a Source>, Vec<Line>);

fn pool_rows<'a>(index: &'a Index, pool: &'a Pool, is_wide: bool) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    let sources: Vec<_> = index.layout().sources_of(Some(&pool.id)).map(Some).collect();
    // A pool that cannot be read has no source, and is the one that most needs a row.
    for source in if sources.is_empty() { vec![None] } else { sources } {
        let ranges = pool.ranges.iter().filter(|range| source.is_none_or(|source| source.family == range.family()));
        let [block, bar, used, free, capacity] = usage_cells(index, source);
        let node_subnets = pool.pod_rules().map(|rules| &rules.node_subnets).filter(|subnets| !subnets.is_empty());
        let cells = vec![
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
            Line::or_none(
                Some([selectors(pool), limits_of_balancer(pool)].concat().join("; ")).filter(|text| !text.is_empty()),
            ),
        ];
        rows.push((source, cells));
    }
    rows
}

fn default_range_rows(index: &Index, is_wide: bool) -> Vec<Row<'_>> {
    let ranges = index.uses.services.ready_unmanaged();
    let ready = Readiness { ready: true, reason: "Ready", message: String::new() };
    let rows = index.layout().sources_of(None).map(|source| {
        let [block, bar, used, free, capacity] = usage_cells(index, Some(source));
        let mut cells = vec![
            names::DEFAULT_RANGE.into(),
            "ServiceCIDR".into(),
            range_cell(ranges.of_family(source.family), is_wide),
        ];
        cells.extend([block, bar, used, free, state_cell(index, &ready, Some(source)), capacity, "OnDelete".into()]);
        cells.resize(COLUMNS.len(), Line::or_none(None::<&str>));
        (Some(source), cells)
    });
    rows.collect()
}

fn further_cells(session: &Session, index: &Index, source: Option<&Source>) -> Vec<Line> {
    match (session.sight, source) {
        (Sight::Whole, Some(source)) if source.pool.is_none() => vec![Line::plain(source.taken_by_pools)],
        (Sight::OneNamespace, Some(source)) => {
            let footprint = Footprint::of(index, source, &session.namespace);
            vec![Line::plain(footprint.total), Line::or_none(footprint.quota), Line::plain(room(index, &footprint))]
        }
        _ => vec![Line::styled(Tone::Faint, "-")],
    }
}

/// How many more addresses the namespace's live objects can get.
fn room(index: &Index, footprint: &Footprint) -> u128 {
    let Footprint { source, quota, total, .. } = footprint;
    let takes_every_service = |pool: &Pool| {
        let selects_all = matches!(&pool.rules, Rules::Service(rules) if rules.services.is_empty());
        selects_all && !pool.draining && pool.has_family(source.family)
    };
    let is_passed_over = source.pool.is_none() && index.layout().pools().iter().any(|pool| takes_every_service(pool));
    if is_passed_over || source.closed_because().is_some() || footprint.check_share().is_err() {
        return 0;
    }
    source.usage(index.space()).free.min(quota.map_or(u128::MAX, |quota| quota.saturating_sub(*total) as u128))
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
        Rules::LoadBalancer(rules) => [of("namespaces", &rules.namespaces), of("services", &rules.services)],
        Rules::Pod(rules) => [of("namespaces", &rules.namespaces), of("pods", &rules.pods)],
    };
    selectors.into_iter().flatten().collect()
}

/// What else a Service needs to be served by a load-balancer pool.
fn limits_of_balancer(pool: &Pool) -> Vec<String> {
    let Some(rules) = pool.balancer_rules() else { return Vec::new() };
    let class = rules.class.as_ref().map(|class| format!("class: {class}"));
    class.into_iter().chain(rules.on_request.then(|| "on request".into())).collect()
}

pub fn usage_json<'a>(session: &Session, index: &Index, sources: impl Iterator<Item = &'a Source>) -> Value {
    let usage = |source: &Source| {
        let mut usage = json!(FamilyUsage::from(source.usage(index.space())));
        if session.sight == Sight::OneNamespace {
            let footprint = Footprint::of(index, source, &session.namespace);
            let Footprint { total, held, pending, quota, .. } = footprint;
            let room = room(index, &footprint).to_string();
            usage["namespace"] = json!({"used": total, "held": held, "pending": pending, "quota": quota, "room": room});
        } else if source.pool.is_none() {
            usage["takenByPools"] = source.taken_by_pools.to_string().into();
        }
        (family_field(source.family).into(), usage)
    };
    Value::Object(sources.map(usage).collect())
}

/// The stored pool, with a status that is current.
pub fn pool_json(session: &Session, index: &Index, pool: &Pool) -> Value {
    with_status(session, index, pool, session.pool_object(&pool.id))
}

fn with_status(session: &Session, index: &Index, pool: &Pool, stored: &Value) -> Value {
    let mut object = without_managed_fields(stored.clone());
    let Readiness { ready, reason, message } = readiness(index, pool);
    let stored = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|it| it["type"] == "Ready" && it["reason"] == reason);
    let mut condition = stored.cloned().unwrap_or_else(|| json!({"type": "Ready", "reason": reason}));
    condition["status"] = if ready { "True" } else { "False" }.into();
    condition["message"] = message.into();
    let mut status = usage_json(session, index, index.layout().sources_of(Some(&pool.id)));
    let others = object["status"]["conditions"].as_array().into_iter().flatten().filter(|it| it["type"] != "Ready");
    status["conditions"] = [condition].into_iter().chain(others.cloned()).collect();
    if let Some(netbox) = object["status"].get("netbox") {
        status["netbox"] = netbox.clone();
    }
    object["status"] = status;
    object
}

/// kubectl hides them too.
fn without_managed_fields(mut object: Value) -> Value {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    object
}
