//! Recent events about pools and owners.

use cadastre_core::UnixTime;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::{
    api::Api,
    output::{self, Line, Table, Tone},
};

const MOST_SHOWN: usize = 10;

pub struct Event {
    time: UnixTime,
    object: Value,
}

impl Event {
    fn text(&self, pointer: &str) -> &str {
        self.object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn subject(&self) -> String {
        let [kind, namespace, name] =
            ["kind", "namespace", "name"].map(|field| self.text(&format!("/involvedObject/{field}")));
        [&kind.to_lowercase(), namespace, name]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("/")
    }

    /// Whether its message has this name, and not merely a longer one that starts alike.
    pub fn mentions(&self, name: &str) -> bool {
        let message = self.text("/message");
        let goes_on = |rest: &str| rest.trim_start_matches(['.', '-']).starts_with(|c: char| c.is_ascii_alphanumeric());
        message.match_indices(name).any(|(at, _)| !goes_on(&message[at + name.len()..]))
    }

    pub fn to_json(&self) -> Value {
        json!({
            "time": output::timestamp(self.time),
            "type": self.text("/type"),
            "reason": self.text("/reason"),
            "object": self.subject(),
            "message": self.text("/message"),
        })
    }
}

/// A field selector, and a test for what one cannot say.
type Query<'a> = (&'a str, &'a dyn Fn(&Event) -> bool);

/// The latest events that pass one of the queries, oldest first.
pub async fn latest(api: &Api, namespace: Option<&str>, queries: &[Query<'_>]) -> Vec<Event> {
    let path = namespace.map_or("/api/v1/events".into(), |namespace| format!("/api/v1/namespaces/{namespace}/events"));
    let mut events = Vec::new();
    for (fields, is_wanted) in queries {
        match api.list(&path, ListParams::default().fields(fields)).await {
            Ok(listed) => events.extend(listed.into_iter().map(read).filter(is_wanted)),
            Err(error) => {
                output::warn(format!("did not read events: {error}"));
                break;
            }
        }
    }
    events.sort_by_cached_key(|event| (event.time, event.text("/metadata/uid").to_owned()));
    events.dedup_by(|a, b| a.object == b.object);
    events.split_off(events.len().saturating_sub(MOST_SHOWN))
}

fn read(object: Value) -> Event {
    let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
    let time = times.into_iter().find_map(|pointer| object.pointer(pointer)?.as_str()?.parse::<jiff::Timestamp>().ok());
    Event { time: time.map_or(0, jiff::Timestamp::as_second), object }
}

pub fn table(events: &[Event]) -> Vec<Line> {
    let mut table = Table::new(&["AGE", "TYPE", "REASON", "OBJECT", "MESSAGE"], !events.is_empty());
    for event in events {
        let tone = if event.text("/type") == "Warning" { Tone::Warning } else { Tone::Plain };
        table.push([
            output::age(event.time).into(),
            Line::styled(tone, event.text("/type")),
            event.text("/reason").into(),
            event.subject().into(),
            event.text("/message").into(),
        ]);
    }
    table.take_lines()
}
