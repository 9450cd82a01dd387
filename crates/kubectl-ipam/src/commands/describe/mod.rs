//! `kubectl ipam describe`

mod map;

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use cadastre_core::{ClaimState, Growth, Pool, PoolKind, Range, RangeSet, Source, UnixTime};
use cadastre_uses::{
    DEFAULT_SERVICE_CIDR, Index,
    quotas::{self, QuotaUse},
};
use serde_json::{Value, json};

use super::{
    Outcome,
    pools::{pool_json, selectors, usage_json},
};
use crate::{
    connection::Connection,
    entry::Entry,
    events::{self, Event},
    history,
    names::{DEFAULT_RANGE, PoolName},
    output::{self, Encoding, Fields, Line, Table, Tone},
    session::{ADDRESS_SPACE, Session},
};

const MOST_RUNS: usize = 5;
const MOST_NAMESPACES: usize = 10;

/// Show one pool in full, with a map of its addresses
///
/// Also shows the date on which it will be full, its conditions, its largest free runs, the namespaces that use most of it, those
/// nearest to their quota, and the events that name it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam describe team-a
  kubectl ipam describe service/default
  kubectl ipam describe node/default -o json")]
pub struct Args {
    /// NAME, or KIND/NAME; service/default is the default Service range
    pool: PoolName,
    /// Output format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        let (pool, index) = (session.pool_or_default(&self.pool)?, session.index());
        let (kind, name, mention, object) = match &pool {
            Some(pool) => {
                (pool.id.kind.crd_kind(), pool.id.name.as_str(), pool.id.to_string(), pool_json(&session, &index, pool))
            }
            None => (
                "ServiceCIDR",
                DEFAULT_SERVICE_CIDR,
                "the default Service range".into(),
                default_range_json(&session, &index),
            ),
        };
        let own = format!("involvedObject.kind={kind},involvedObject.name={name}");
        // A full pool shows in events on the objects that it could not serve.
        let names_it = |event: &Event| event.mentions(&mention);
        let events = events::latest(&session.api, None, &[(&own, &|_| true), ("type=Warning", &names_it)]).await;
        let mut description = Description::new(&index, pool.as_deref(), object, events);
        description.forecasts = forecasts(&session, &index, pool.as_deref()).await;
        match self.output {
            Some(encoding) => output::print_object(encoding, &description.to_json())?,
            None => output::print(description.lines())?,
        }
        Ok(Outcome::Done)
    }
}

/// For each family, when it will be full, and the same in words. The rest is worth showing without the history.
async fn forecasts(session: &Session, index: &Index, pool: Option<&Pool>) -> Vec<(Option<UnixTime>, String)> {
    let sources: Vec<&Source> = index.layout().sources_of(pool.map(|pool| &pool.id)).collect();
    match history::trends(&session.api, &sources).await {
        Ok(trends) => {
            let forecast = |(source, trend): (&&Source, &Option<_>)| {
                history::forecast(trend.as_ref(), source.usage(index.space()))
            };
            sources.iter().zip(&trends).map(forecast).collect()
        }
        Err(error) => vec![(None, format!("not known: {error}")); sources.len()],
    }
}

/// In the shape of a pool, though no such object is stored.
fn default_range_json(session: &Session, index: &Index) -> Value {
    let mut spec = json!(index.uses.default_range);
    spec["ranges"] = index.uses.services.ready_unmanaged().iter().map(|range| range.to_string()).collect();
    let status = usage_json(session, index, index.layout().sources_of(None));
    json!({"kind": "DefaultServiceRange", "metadata": {"name": DEFAULT_RANGE}, "spec": spec, "status": status})
}

struct Description<'a> {
    index: &'a Index,
    /// `None` for the default Service range.
    pool: Option<&'a Pool>,
    ranges: RangeSet,
    quotas: Vec<(&'a Source, QuotaUse<'a>)>,
    object: Value,
    /// Each family, with what is free in it.
    sources: Vec<(&'a Source, RangeSet)>,
    states: BTreeMap<ClaimState, usize>,
    namespaces: Vec<(String, usize)>,
    events: Vec<Event>,
    /// One for each of `sources`.
    forecasts: Vec<(Option<UnixTime>, String)>,
}

impl<'a> Description<'a> {
    fn new(index: &'a Index, pool: Option<&'a Pool>, object: Value, events: Vec<Event>) -> Self {
        let id = pool.map(|pool| &pool.id);
        let (mut states, mut namespaces) = (BTreeMap::new(), BTreeMap::<String, usize>::new());
        for entry in Entry::all(index).filter(|entry| entry.is_in(index, id)) {
            *states.entry(entry.state).or_default() += 1;
            if let Some(namespace) = entry.claim.namespace() {
                *namespaces.entry(namespace.into()).or_default() += 1;
            }
        }
        let mut namespaces: Vec<_> = namespaces.into_iter().collect();
        namespaces.sort_by_key(|(_, count)| Reverse(*count));
        namespaces.truncate(MOST_NAMESPACES);
        let sources = index.layout().sources_of(id).map(|source| (source, source.free(index.space()))).collect();
        let limited = quotas::by_source(index).into_iter().filter(|(source, _)| source.pool_id() == id);
        let quotas =
            limited.flat_map(|(source, uses)| uses.into_iter().take(MOST_NAMESPACES).map(move |it| (source, it)));
        let ranges = pool.map_or_else(|| index.uses.services.ready_unmanaged(), |pool| pool.ranges.clone());
        let (quotas, forecasts) = (quotas.collect(), Vec::new());
        Self { index, pool, ranges, quotas, object, sources, states, namespaces, events, forecasts }
    }

    fn kind(&self) -> PoolKind {
        self.pool.map_or(PoolKind::Service, |pool| pool.id.kind)
    }

    /// For each family, with how many addresses or blocks each holds.
    fn free_runs(&self) -> Vec<(Range, u128)> {
        let largest = |(source, free): &(&Source, RangeSet)| {
            let runs = free.iter().map(|run| (run, run.count_blocks(source.prefix_len())));
            let mut runs: Vec<_> = runs.filter(|(_, count)| *count > 0).collect();
            runs.sort_by_key(|(_, count)| Reverse(*count));
            runs.into_iter().take(MOST_RUNS)
        };
        self.sources.iter().flat_map(largest).collect()
    }

    /// How many nodes can host a pod pool's addresses.
    fn hosts(&self) -> Option<usize> {
        let (rules, nodes) =
            (self.pool?.pod_rules()?, self.index.live_of(PoolKind::Node).filter_map(|node| node.node()));
        Some(nodes.filter(|node| rules.reaches(&node.internal_ips)).count())
    }

    fn to_json(&self) -> Value {
        let count = |state: ClaimState| (state.as_str(), self.states.get(&state).copied().unwrap_or(0));
        let runs =
            self.free_runs().into_iter().map(|(run, free)| json!({"range": run.to_string(), "free": free.to_string()}));
        let namespaces = self.namespaces.iter().map(|(name, count)| json!({"namespace": name, "claims": count}));
        let quotas = self.quotas.iter().map(|(source, it)| {
            let family = source.family.to_string();
            json!({"namespace": it.namespace, "family": family, "used": it.used, "quota": it.quota, "near": it.is_near()})
        });
        let forecasts = self.sources.iter().zip(&self.forecasts).map(|((source, _), (full_at, message))| {
            json!({"family": source.family.to_string(), "fullAt": full_at.map(output::timestamp), "message": message})
        });
        let mut object = self.object.clone();
        object["details"] = json!({
            "claims": BTreeMap::from(ClaimState::ALL.map(count)),
            "largestFreeRuns": runs.collect::<Vec<_>>(),
            "topNamespaces": namespaces.collect::<Vec<_>>(),
            "quotas": quotas.collect::<Vec<_>>(),
            "forecasts": forecasts.collect::<Vec<_>>(),
            "hostNodes": self.hosts(),
            "events": self.events.iter().map(Event::to_json).collect::<Vec<_>>(),
        });
        object
    }

    fn summary(&self) -> Fields {
        let (pool, spec) = (self.pool, &self.object["spec"]);
        let texts = |ranges: &RangeSet| ranges.iter().map(|range| range.to_string()).collect::<Vec<_>>();
        let written = |field: &str| match &spec[field] {
            Value::Null => None,
            value => Some(value.as_str().map_or_else(|| value.to_string(), Into::into)),
        };
        let mut fields = Fields::default();
        fields.add("Name", pool.map_or(DEFAULT_RANGE, |pool| &pool.id.name));
        fields.add("Kind", pool.map_or("the default Service range", |pool| pool.id.kind.crd_kind()));
        fields.add_each("Description", written("description"));
        fields.add_each("Created", pool.map(|pool| output::since(pool.created)));
        fields.add_each("Ranges", texts(&self.ranges));
        let growth = pool.iter().flat_map(|pool| &pool.growth).map(|growth| {
            let Growth { parent, prefix_len, threshold, most_ranges } = growth;
            let drawn = self.object["status"]["netbox"]["ranges"].as_array().into_iter().flatten();
            let drawn =
                drawn.filter_map(|it| it["prefix"].as_str()?.parse::<Range>().ok()).filter(|it| parent.contains(*it));
            format!(
                "{parent} in NetBox, by /{prefix_len} when over {threshold}; {} of {most_ranges} drawn",
                drawn.count()
            )
        });
        fields.add_each("Grows from", growth);
        let recorded = pool.map(|pool| &pool.recorded_elsewhere).filter(|recorded| !recorded.is_empty());
        fields.add_each("Others' in NetBox", recorded.map(output::abridged));
        fields.add_each("Exclude", pool.iter().flat_map(|pool| texts(&pool.exclude)));
        let block_size = |(source, _): &(&Source, _)| Some(format!("/{} in {}", source.block_size?, source.family));
        fields.add_each("Block size", self.sources.iter().filter_map(block_size));
        let selectors = pool.map_or_else(|| vec!["every Service that no pool selects".into()], selectors);
        let everyone = match self.kind() {
            PoolKind::LoadBalancer => "every Service of type LoadBalancer in its class".into(),
            kind => format!("every {kind}"),
        };
        fields.add_each("Selects", if selectors.is_empty() { vec![everyone] } else { selectors });
        if let Some(rules) = pool.and_then(Pool::balancer_rules) {
            fields.add("Class", Line::or_none(rules.class.as_ref()));
            fields.add_each(
                "On request",
                rules.on_request.then_some("only for Services that name it or one of its addresses"),
            );
            fields.add("Delivery", Line::plain(rules.delivery));
        }
        let layout = self.index.layout();
        if self.kind() != PoolKind::Node {
            fields.add_each("Priority", pool.map(|pool| Line::plain(pool.priority)));
            let locked = if layout.locks_policy(self.kind(), pool) { " (locked)" } else { "" };
            fields.add("Release policy", Line::plain(layout.policy_for(self.kind(), pool, None)).then(locked));
        }
        let quota = &layout.limits_of(pool).quota;
        let for_each = quota.per_namespace.map(|count| format!("{count} for each namespace"));
        let own = (!quota.namespaces.is_empty())
            .then(|| format!("{} with a quota of its own", output::count(quota.namespaces.len(), "namespace")));
        fields.add_each("Quota", for_each.into_iter().chain(own));
        for (name, field) in [
            ("Primary family", "primaryFamily"),
            ("Hold for", "holdFor"),
            ("Max hold", "maxHold"),
            ("Subnet", "subnet"),
            ("Gateway", "gateway"),
            ("VLAN", "vlan"),
            ("Network", "network"),
            ("Shared groups", "sharedGroups"),
        ] {
            fields.add_each(name, written(field));
        }
        if let Some((rules, hosts)) = pool.and_then(Pool::pod_rules).zip(self.hosts()) {
            fields.add("Delivery", written("delivery").unwrap_or("Native".into()));
            let subnets = if rules.node_subnets.is_empty() { "any".into() } else { rules.node_subnets.to_string() };
            fields.add("Node subnets", format!("{subnets} ({})", output::count(hosts, "node")));
        }
        for (source, _) in &self.sources {
            let (usage, unit) =
                (source.usage(self.index.space()), if source.block_size.is_some() { "block" } else { "address" });
            let counts =
                format!("  {} of {} used, {} free", usage.used, output::count(usage.capacity, unit), usage.free);
            let in_pools =
                (source.taken_by_pools > 0).then(|| format!("; pools have taken {} more", source.taken_by_pools));
            fields.add(
                &source.family.to_string(),
                output::usage_bar(usage).then(counts).then(in_pools.unwrap_or_default()),
            );
        }
        let forecasts = self.sources.iter().zip(&self.forecasts);
        fields.add_each("Forecast", forecasts.map(|((source, _), (_, words))| format!("{}: {words}", source.family)));
        let states = cadastre_core::list(self.states.iter().map(|(state, count)| format!("{count} {state}")));
        fields.add("Claims", Line::or_none(Some(states).filter(|states| !states.is_empty())));
        fields
    }

    fn quota_lines(&self) -> Vec<Line> {
        let mut table = Table::new(&["", "", ""], false);
        for (source, it) in &self.quotas {
            let remark = match it {
                _ if it.used >= it.quota => Line::styled(Tone::Bad, "full"),
                _ if it.is_near() => Line::styled(Tone::Warning, "near"),
                _ => Line::default(),
            };
            table.push([
                it.namespace.into(),
                format!("{} of {} in {}", it.used, it.quota, source.family).into(),
                remark,
            ]);
        }
        table.take_lines()
    }

    fn lines(&self) -> Vec<Line> {
        let mut conditions = Table::new(&["TYPE", "STATUS", "REASON", "MESSAGE"], true);
        for condition in self.object["status"]["conditions"].as_array().into_iter().flatten() {
            let tone = if condition["status"] == "True" { Tone::Good } else { Tone::Bad };
            let cells = [("type", Tone::Plain), ("status", tone), ("reason", Tone::Plain), ("message", Tone::Plain)];
            conditions
                .push(cells.map(|(field, tone)| Line::styled(tone, condition[field].as_str().unwrap_or_default())));
        }
        let unit = if self.kind() == PoolKind::Node { "block" } else { "address" };
        let mut runs = Table::new(&["", ""], false);
        for (run, free) in self.free_runs() {
            runs.push([Line::plain(run), output::count(free, unit).into()]);
        }
        let mut namespaces = Table::new(&["", ""], false);
        for (name, count) in &self.namespaces {
            namespaces.push([Line::plain(name), output::count(count, unit).into()]);
        }
        let maps = self.sources.iter().flat_map(|(source, free)| map::draw(&self.ranges, source, free));

        let mut lines = self.summary().into_lines();
        if self.pool.is_some() {
            lines.extend(output::section("Conditions", conditions.take_lines()));
        }
        lines.extend(output::section("Map", maps.collect()));
        lines.extend(output::section("Largest free runs", runs.take_lines()));
        if self.kind() != PoolKind::Node {
            lines.extend(output::section("Top namespaces", namespaces.take_lines()));
        }
        if !self.quotas.is_empty() {
            lines.extend(output::section("Nearest to their quota", self.quota_lines()));
        }
        lines.extend(output::section("Events", events::table(&self.events)));
        lines
    }
}
