//! `kubectl ipam describe`

mod map;

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use cadastre_core::{ClaimState, Kind, Pool, PoolKind, Range, RangeSet, Source};
use cadastre_uses::Index;
use serde_json::{Value, json};

use super::{
    Outcome,
    pools::{pool_json, selectors},
};
use crate::{
    connection::Connection,
    entry::Entry,
    events::{self, Event},
    names::PoolName,
    output::{self, Encoding, Fields, Line, Table, Tone},
    session::{ADDRESS_SPACE, Session},
};

const MOST_RUNS: usize = 5;
const MOST_NAMESPACES: usize = 10;

/// Show one pool in full, with a map of its addresses
///
/// Also shows its conditions, its largest free runs, the namespaces that use most of it, and the
/// events that name it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam describe team-a
  kubectl ipam describe node/default -o json")]
pub struct Args {
    /// NAME, or KIND/NAME
    pool: PoolName,
    /// Output format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        let pool = session.pool(&self.pool)?;
        let own = format!("involvedObject.kind={},involvedObject.name={}", pool.id.kind.crd_kind(), pool.id.name);
        // A full pool shows in events on the objects that it could not serve.
        let names_it = |event: &Event| event.mentions(&pool.id.to_string());
        let events = events::latest(&session.api, &[(&own, &|_| true), ("type=Warning", &names_it)]).await;
        let index = session.index();
        let description = Description::new(&index, &pool, pool_json(&session, &index, &pool), events);
        match self.output {
            Some(encoding) => output::print_object(encoding, &description.to_json())?,
            None => output::print(description.lines())?,
        }
        Ok(Outcome::Done)
    }
}

struct Description<'a> {
    index: &'a Index,
    pool: &'a Pool,
    object: Value,
    /// Each family, with what is free in it.
    sources: Vec<(&'a Source, RangeSet)>,
    states: BTreeMap<ClaimState, usize>,
    namespaces: Vec<(String, usize)>,
    events: Vec<Event>,
}

impl<'a> Description<'a> {
    fn new(index: &'a Index, pool: &'a Pool, object: Value, events: Vec<Event>) -> Self {
        let (mut states, mut namespaces) = (BTreeMap::new(), BTreeMap::<String, usize>::new());
        for entry in Entry::all(index).filter(|entry| entry.pool.as_ref() == Some(&pool.id)) {
            *states.entry(entry.state).or_default() += 1;
            if let Some(namespace) = entry.claim.namespace() {
                *namespaces.entry(namespace.into()).or_default() += 1;
            }
        }
        let mut namespaces: Vec<_> = namespaces.into_iter().collect();
        namespaces.sort_by_key(|(_, count)| Reverse(*count));
        namespaces.truncate(MOST_NAMESPACES);
        let sources = index.layout().sources_of(Some(&pool.id)).map(|source| (source, source.free(index.space())));
        Self { index, pool, object, sources: sources.collect(), states, namespaces, events }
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
        let (rules, nodes) = (self.pool.pod_rules()?, self.index.live_of(Kind::Node).filter_map(|node| node.node()));
        Some(nodes.filter(|node| rules.reaches(&node.internal_ips)).count())
    }

    fn to_json(&self) -> Value {
        let count = |state: ClaimState| (state.as_str(), self.states.get(&state).copied().unwrap_or(0));
        let runs =
            self.free_runs().into_iter().map(|(run, free)| json!({"range": run.to_string(), "free": free.to_string()}));
        let namespaces = self.namespaces.iter().map(|(name, count)| json!({"namespace": name, "claims": count}));
        let mut object = self.object.clone();
        object["details"] = json!({
            "claims": BTreeMap::from(ClaimState::ALL.map(count)),
            "largestFreeRuns": runs.collect::<Vec<_>>(),
            "topNamespaces": namespaces.collect::<Vec<_>>(),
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
        fields.add("Name", pool.id.name.as_str());
        fields.add("Kind", pool.id.kind.crd_kind());
        fields.add("Created", output::since(pool.created));
        fields.add_each("Ranges", texts(&pool.ranges));
        fields.add_each("Exclude", texts(&pool.exclude));
        let block_size = |(source, _): &(&Source, _)| Some(format!("/{} in {}", source.block_size?, source.family));
        fields.add_each("Block size", self.sources.iter().filter_map(block_size));
        let selectors = selectors(pool);
        fields.add_each(
            "Selects",
            if selectors.is_empty() { vec![format!("every {}", pool.id.kind)] } else { selectors },
        );
        if pool.id.kind != PoolKind::Node {
            fields.add("Priority", Line::plain(pool.priority));
            fields
                .add("Release policy", Line::plain(pool.policy).then(if pool.lock_policy { " (locked)" } else { "" }));
        }
        for (name, field) in [
            ("Primary family", "primaryFamily"),
            ("Hold for", "holdFor"),
            ("Subnet", "subnet"),
            ("Gateway", "gateway"),
            ("VLAN", "vlan"),
            ("Network", "network"),
            ("Shared groups", "sharedGroups"),
        ] {
            fields.add_each(name, written(field));
        }
        if let Some((rules, hosts)) = pool.pod_rules().zip(self.hosts()) {
            fields.add("Delivery", written("delivery").unwrap_or("Native".into()));
            let subnets = if rules.node_subnets.is_empty() { "any".into() } else { rules.node_subnets.to_string() };
            fields.add("Node subnets", format!("{subnets} ({})", output::count(hosts, "node")));
        }
        for (source, _) in &self.sources {
            let (usage, unit) =
                (source.usage(self.index.space()), if source.block_size.is_some() { "block" } else { "address" });
            let counts =
                format!("  {} of {} used, {} free", usage.used, output::count(usage.capacity, unit), usage.free);
            fields.add(&source.family.to_string(), output::usage_bar(usage).then(counts));
        }
        let states = cadastre_core::list(self.states.iter().map(|(state, count)| format!("{count} {state}")));
        fields.add("Claims", Line::or_none(Some(states).filter(|states| !states.is_empty())));
        fields
    }

    fn lines(&self) -> Vec<Line> {
        let mut conditions = Table::new(&["TYPE", "STATUS", "REASON", "MESSAGE"], true);
        for condition in self.object["status"]["conditions"].as_array().into_iter().flatten() {
            let tone = if condition["status"] == "True" { Tone::Good } else { Tone::Bad };
            let cells = [("type", Tone::Plain), ("status", tone), ("reason", Tone::Plain), ("message", Tone::Plain)];
            conditions
                .push(cells.map(|(field, tone)| Line::styled(tone, condition[field].as_str().unwrap_or_default())));
        }
        let unit = if self.pool.id.kind == PoolKind::Node { "block" } else { "address" };
        let mut runs = Table::new(&["", ""], false);
        for (run, free) in self.free_runs() {
            runs.push([Line::plain(run), output::count(free, unit).into()]);
        }
        let mut namespaces = Table::new(&["", ""], false);
        for (name, count) in &self.namespaces {
            namespaces.push([Line::plain(name), output::count(count, unit).into()]);
        }
        let maps = self.sources.iter().flat_map(|(source, free)| map::draw(&self.pool.ranges, source, free));

        let mut lines = self.summary().into_lines();
        lines.extend(output::section("Conditions", conditions.take_lines()));
        lines.extend(output::section("Map", maps.collect()));
        lines.extend(output::section("Largest free runs", runs.take_lines()));
        if self.pool.id.kind != PoolKind::Node {
            lines.extend(output::section("Top namespaces", namespaces.take_lines()));
        }
        lines.extend(output::section("Events", events::table(&self.events)));
        lines
    }
}
