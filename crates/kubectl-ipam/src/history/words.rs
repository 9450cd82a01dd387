//! The history, for people and in JSON.

use cadastre_core::{UnixTime, Usage, list};
use cadastre_history::{
    Moment, Role, Row,
    answer::{Doubt, Trend},
    store::Coverage,
};
use serde_json::{Value, json};

use crate::output::{self, Line, Tone, timestamp};

const MOST_NAMED: usize = 5;

fn between(moment: Moment) -> String {
    format!("between {} and {}", timestamp(moment.earliest()), timestamp(moment.latest()))
}

pub fn in_words(doubt: &Doubt) -> String {
    match doubt {
        Doubt::Before(since) => format!("the history goes back only to {}", timestamp(*since)),
        Doubt::After(through) => format!(
            "nothing has been recorded since {}, which is a gap until a replica of Cadastre fills it",
            timestamp(*through)
        ),
        Doubt::Gap(gap) => format!(
            "there is a gap from {} to {}, in which no replica was watching; an owner that came and went then is missing",
            timestamp(gap.from),
            timestamp(gap.until)
        ),
        Doubt::Cut(namespaces, until) => {
            let name = |name: &String| match name.as_str() {
                "" => "the nodes".into(),
                Coverage::OTHER_NAMESPACES => "namespaces too many to name".into(),
                name => format!("namespace {name}"),
            };
            let more = namespaces.len().checked_sub(MOST_NAMED).filter(|more| *more > 0);
            let names = namespaces.iter().take(MOST_NAMED).map(name).chain(more.map(|more| format!("{more} more")));
            format!(
                "records of {} up to {} were dropped, to keep within history.maxSize",
                list(names),
                timestamp(*until)
            )
        }
        Doubt::Start(holder, moment) => format!("the tenure of {holder} began at some time {}", between(*moment)),
        Doubt::End(holder, moment) => format!("the tenure of {holder} ended at some time {}", between(*moment)),
        Doubt::OrdinaryPods => {
            "ordinary pods are recorded only while the chart's history.pods is on, and it was not".into()
        }
        Doubt::Change => "the address changed hands or state within that very second".into(),
    }
}

/// How far back the history goes, as a sentence.
pub fn reach(coverage: &Coverage) -> String {
    let pods = match coverage.pods_since {
        None if coverage.earlier_pods.is_empty() => ", without ordinary pods".into(),
        None => ", with ordinary pods for only a part of that time".into(),
        Some(since) if since > coverage.since => format!(", and for ordinary pods to {}", timestamp(since)),
        Some(_) => String::new(),
    };
    format!("The history goes back to {}{pods}.", output::since(coverage.since))
}

pub fn coverage_json(coverage: &Coverage) -> Value {
    let gaps = coverage.gaps.iter().map(|gap| json!({"from": timestamp(gap.from), "until": timestamp(gap.until)}));
    let cuts =
        coverage.cuts.iter().map(|(namespace, until)| json!({"namespace": namespace, "until": timestamp(*until)}));
    json!({
        "since": timestamp(coverage.since),
        "through": timestamp(coverage.through),
        "podsSince": coverage.pods_since.map(timestamp),
        "gaps": gaps.collect::<Value>(),
        "dropped": cuts.collect::<Value>(),
    })
}

/// `from` and `until` are the outer bounds, so a script that ignores `exact` still misses no one.
pub fn tenure_json(row: &Row) -> Value {
    let text = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    let inner = |moment: Moment, time: UnixTime| (!moment.is_exact()).then(|| timestamp(time));
    json!({
        "address": row.address.to_string(),
        "owner": text(&row.holder),
        "uid": text(&row.uid),
        "pool": text(&row.details.pool),
        "state": row.state.as_shown().as_str(),
        "from": timestamp(row.from.earliest()),
        "until": row.until.map(|until| timestamp(until.latest())),
        "by": text(&row.details.by),
        "exact": row.is_exact(),
        "fromAtLatest": inner(row.from, row.from.latest()),
        "untilAtEarliest": row.until.and_then(|until| inner(until, until.earliest())),
        "kind": match row.role {
            Role::Unstated => None,
            Role::For(kind) => Some(kind.to_string()),
            Role::OrdinaryPod => text("ordinary-pod"),
            Role::Listed => text("external-ip"),
            Role::NodeAddress => text("node-address"),
        },
        "namespace": text(row.namespace()),
        "workload": text(&row.details.workload),
        "node": text(&row.node),
    })
}

/// When a tenure began and ended. A time that is not known exactly is shown as `EARLIEST..LATEST`.
pub fn span_cells(row: &Row) -> [Line; 2] {
    let cell = |moment: Moment, shown: UnixTime| {
        if moment.is_exact() {
            return timestamp(shown).into();
        }
        Line::styled(Tone::Warning, format!("{}..{}", timestamp(moment.earliest()), timestamp(moment.latest())))
    };
    let until = row.until.map_or_else(|| Line::or_none(None::<&str>), |until| cell(until, until.latest()));
    [cell(row.from, row.from.earliest()), until]
}

/// When a pool will be full, and the same as words that may stand alone.
pub fn forecast(trend: Option<&Trend>, usage: Usage) -> (Option<UnixTime>, String) {
    let now = output::now();
    let Some(trend) = trend.filter(|_| usage.free > 0) else {
        return (None, if usage.free == 0 { "full now" } else { "the history is too short to tell" }.into());
    };
    let (full_at, basis) = (trend.full_at(usage.free, now), output::age(now - trend.basis()));
    let words = full_at.map_or_else(
        || format!("not filling up, going by the last {basis}"),
        |time| {
            let date = timestamp(time).split('T').next().unwrap_or_default().to_owned();
            format!("full on {date} (in {}), at the rate of the last {basis}", output::time_left(time))
        },
    );
    (full_at, words)
}
