//! Creating many objects, and timing each until it has an address.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cadastre_testkit::User;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::objects::Kind;
use super::report::{Series, float};

pub const CLIENTS: usize = 32;
const PATIENCE: Duration = Duration::from_mins(10);

pub struct Timing {
    /// From the first request until the last object has its address.
    pub total: Duration,
    pub milliseconds: Series,
}

impl Timing {
    pub fn rate(&self) -> f64 {
        float(self.milliseconds.0.len()) / self.total.as_secs_f64()
    }
}

/// An object's address, and when a client first saw it.
type Sighting = (String, Instant);

/// Creates `PREFIX-0` and so on. Fails if any is refused, or if two get the same address.
pub async fn create(user: &User, kind: Kind, prefix: &str, count: usize, clients: usize) -> Result<Timing> {
    create_each(user, kind, count, clients, |number| kind.object(&format!("{prefix}-{number}"))).await
}

/// The same, for objects that the caller makes from their numbers.
pub async fn create_each(
    user: &User,
    kind: Kind,
    count: usize,
    clients: usize,
    make: impl Fn(usize) -> Value,
) -> Result<Timing> {
    // The built-in allocator's blocks come later, by watch. Every allocator bears the same watch.
    let version =
        user.request("GET", "/api/v1/nodes?limit=1", None).await?.object["metadata"]["resourceVersion"].take();
    let watched = watch_blocks(user, version, if kind == Kind::Node { count } else { 0 });
    let began = Instant::now();
    let create = |object: Value| async move {
        let (name, sent) = (object["metadata"]["name"].as_str().unwrap_or_default().to_owned(), Instant::now());
        let object = user.create(&object).await.with_context(|| format!("cannot create {name}"))?;
        anyhow::Ok((name, sent, kind.address(&object).map(|address| (address.to_owned(), Instant::now()))))
    };
    let created = stream::iter(0..count).map(make).map(create).buffer_unordered(clients).try_collect::<Vec<_>>();
    let both = tokio::time::timeout(PATIENCE, async { tokio::try_join!(created, watched) });
    let (created, mut watched) = both.await.context("not every object got an address")??;

    let mut timing = Timing { total: Duration::ZERO, milliseconds: Series::default() };
    let mut given = HashSet::new();
    for (name, sent, answered) in created {
        let sightings = answered.into_iter().chain(watched.remove(&name));
        let (address, seen) =
            sightings.min_by_key(|(_, seen)| *seen).with_context(|| format!("{name} got no address"))?;
        ensure!(given.insert(address.clone()), "{address} was given twice");
        timing.total = timing.total.max(seen - began);
        timing.milliseconds.0.push((seen - sent).as_secs_f64() * 1000.0);
    }
    Ok(timing)
}

async fn watch_blocks(user: &User, mut version: Value, count: usize) -> Result<HashMap<String, Sighting>> {
    let mut seen = HashMap::new();
    // The API server may close a watch during a burst, even in mid-line.
    while seen.len() < count {
        let path = format!("/api/v1/nodes?watch=true&resourceVersion={}", version.as_str().unwrap_or_default());
        let stream = user.client().request_stream(http::Request::get(path).body(Vec::new())?).await?;
        let mut lines = std::pin::pin!(stream.lines());
        while seen.len() < count
            && let Some(Ok(line)) = lines.next().await
            && let Ok(mut event) = serde_json::from_str::<Value>(&line)
        {
            ensure!(event["type"] != "ERROR", "the watch on Nodes failed: {line}");
            let node = &mut event["object"];
            version = node["metadata"]["resourceVersion"].take();
            if let Some((name, block)) = node["metadata"]["name"].as_str().zip(Kind::Node.address(node)) {
                seen.entry(name.to_owned()).or_insert_with(|| (block.to_owned(), Instant::now()));
            }
        }
    }
    Ok(seen)
}

/// Opens the clients' connections, and shows that the allocator is at work.
pub async fn warm_up(user: &User, kind: Kind) -> Result<()> {
    create(user, kind, "warm", 2 * CLIENTS, CLIENTS).await.map(drop)
}
