//! What the page is given. `page/types.d.ts` describes the same from the other side.

use std::{cmp::Reverse, collections::BTreeMap};

use cadastre_core::{Range, RangeSet, Source, UnixTime};
use cadastre_history::{
    Moment, Period, Row,
    answer::{Trend, doubts_about, tenures},
    store::Found,
};
use cadastre_uses::{Index, quotas};
use serde_json::{Value, json};

use super::plan;
use crate::{
    commands::pools::{readiness, selectors},
    entry::Entry,
    history, names, output,
    session::Session,
};

const MOST_FREE_RUNS: usize = 8;
/// With more, the file is too large to send, and slow to open.
const MOST_ENDED_TENURES: usize = 100_000;

fn texts(ranges: &RangeSet) -> Value {
    ranges.iter().map(|range| range.to_string()).collect()
}

fn largest_free_runs(index: &Index, source: &Source) -> Value {
    let free = source.free(index.space());
    let mut runs: Vec<(Range, u128)> = free.iter().map(|run| (run, run.count_blocks(source.prefix_len()))).collect();
    runs.sort_by_key(|(_, count)| Reverse(*count));
    let largest = runs.into_iter().filter(|(_, count)| *count > 0).take(MOST_FREE_RUNS);
    largest.map(|(run, count)| json!({"range": run.to_string(), "count": count.to_string()})).collect()
}

fn pool(session: &Session, index: &Index, source: &Source, found: Option<&Found>) -> Value {
    let (pool, usage) = (source.pool.as_deref(), source.usage(index.space()));
    let trend = found.and_then(|found| Trend::of(found, source));
    let (full_at, forecast) = history::forecast(trend.as_ref(), usage);
    let state = pool.map_or("Ready", |pool| readiness(index, pool).reason);
    let ranges = pool.map_or_else(|| index.uses.services.ready_unmanaged(), |pool| pool.ranges.clone());
    json!({
        "name": pool.map_or(names::DEFAULT_RANGE, |pool| &pool.id.name),
        "kind": pool.map_or("Default Service range", |pool| pool.id.kind.crd_kind()),
        "family": source.family.to_string(),
        "description": pool.and_then(|pool| session.pool_object(&pool.id)["spec"]["description"].as_str()),
        "selects": pool.map(selectors).unwrap_or_default(),
        "state": if state == "Ready" && usage.free == 0 { "Full" } else { state },
        "ranges": texts(&ranges.of_family(source.family).collect()),
        "usable": texts(&source.usable),
        "blockSize": source.block_size,
        "capacity": usage.capacity.to_string(),
        "used": usage.used.to_string(),
        "free": usage.free.to_string(),
        "freeRuns": largest_free_runs(index, source),
        "samples": trend.map(|trend| trend.samples).unwrap_or_default(),
        "fullAt": full_at,
        "forecast": if found.is_some() || usage.free == 0 { &forecast } else { "there is no history to tell from" },
    })
}

/// Lists, since the names of the fields would be most of the file.
fn entries(index: &Index) -> Value {
    let sources = index.layout().all_sources().enumerate();
    let places: BTreeMap<_, _> = sources.map(|(place, source)| ((source.pool_id(), source.family), place)).collect();
    let mut entries: Vec<Entry> = Entry::rows(index).collect();
    entries.sort_by_key(|entry| entry.claim.address);
    let row = |entry: &Entry| {
        let (claim, pool) = (&entry.claim, entry.pool.as_ref());
        let place =
            places.get(&(pool, claim.address.family())).filter(|_| entry.is_in(index, pool) && !entry.is_unmanaged);
        let workload = claim.placement.workload.as_deref().map(|it| format!("{}/{}", it.kind, it.name));
        let (address, state, node) = (claim.address.to_string(), entry.state.as_str(), &claim.placement.host);
        json!([address, state, entry.holder(), place, entry.claimed, node, workload, claim.note])
    };
    entries.iter().map(row).collect()
}

fn quotas(index: &Index) -> Value {
    let of_source = |(source, uses): (&Source, Vec<quotas::QuotaUse>)| {
        let place = index.layout().all_sources().position(|other| std::ptr::eq(other, source));
        let quota = |it: quotas::QuotaUse| json!({"namespace": it.namespace, "pool": place, "used": it.used, "quota": it.quota});
        uses.into_iter().map(quota).collect::<Vec<_>>()
    };
    quotas::by_source(index).into_iter().flat_map(of_source).collect()
}

pub fn present(session: &Session, title: &str, found: Option<&Found>, findings: &[Value]) -> Value {
    let index = session.index();
    let nodes = plan::node_addresses(&index);
    json!({
        "title": title,
        "writtenAt": output::now(),
        "version": env!("CARGO_PKG_VERSION"),
        "plan": plan::tree(&index),
        "pools": index.layout().all_sources().map(|source| pool(session, &index, source, found)).collect::<Value>(),
        "entries": entries(&index),
        "nodeAddresses": nodes.map(|(address, node)| json!([address.to_string(), node.to_string()])).collect::<Value>(),
        "quotas": quotas(&index),
        "findings": findings,
    })
}

/// The tenures that ended last, and all that go on.
pub fn past(found: Option<Found>, since: Option<UnixTime>) -> Value {
    let Some(Found { mut coverage, rows }) = found else {
        return json!({"notes": ["This report has no history."], "tenures": []});
    };
    let mut rows = tenures(rows);
    rows.sort_by_key(|row| Reverse(row.period().until));
    let first_left_out = rows.iter().filter_map(|row| row.until).nth(MOST_ENDED_TENURES);
    coverage.since =
        since.into_iter().chain(first_left_out.map(|end| end.latest() + 1)).fold(coverage.since, UnixTime::max);
    rows.retain(|row| row.period().until >= coverage.since);

    let doubts = doubts_about(&coverage, Period { from: coverage.since, until: coverage.through }, None);
    let pods = if coverage.pods_since.is_some() { "" } else { ". Ordinary pods are not being recorded" };
    let (since, through) = (output::timestamp(coverage.since), output::timestamp(coverage.through));
    let reach = format!("This report has the history from {since} to {through}{pods}.");
    let notes = doubts.iter().map(|doubt| format!("Not exact: {}.", history::in_words(doubt)));
    let tenure = |row: &Row| {
        let (address, state, until) =
            (row.address.to_string(), row.state.as_shown().as_str(), row.until.map(Moment::latest));
        json!([
            address,
            state,
            row.holder,
            row.from.earliest(),
            until,
            u8::from(row.is_exact()),
            row.details.by,
            row.node
        ])
    };
    let notes: Value = [reach].into_iter().chain(notes).collect();
    json!({"notes": notes, "tenures": rows.iter().map(tenure).collect::<Value>()})
}
