//! Lists and watches.
//!
//! kube's watcher hides two things that the protocol needs: the revision of a list, for the
//! watch barrier, and whether a quiet watch is alive, for readiness.

use std::{collections::BTreeMap, time::Duration};

use cadastre_api::keys;
use cadastre_core::Kind;
use futures::{AsyncBufReadExt, TryStreamExt};
use kube::{
    api::{ListParams, WatchParams},
    core::Request,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::{ApiServer, collection, decode};
use crate::{Change, Feed, Ledger, Record, Revision};

const PAGE_SIZE: u32 = 1000;
/// The API server ends each watch after this long, so silence beyond it means a dead connection.
const WATCH_SECONDS: u32 = 50;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(3);

/// Since when each broken feed has been broken.
#[derive(Debug, Default)]
pub struct Health(Mutex<BTreeMap<Feed, Instant>>);

impl Health {
    /// The feed that has been broken longest, and for how long.
    pub fn stalest(&self) -> Option<(Feed, Duration)> {
        self.0.lock().iter().map(|(feed, since)| (*feed, since.elapsed())).max_by_key(|(_, broken_for)| *broken_for)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

fn label_selector(feed: Feed) -> Option<String> {
    (feed == Feed::Owners(Kind::Pod)).then(|| format!("{}=true", keys::FLOATING_IP))
}

fn silent(_: tokio::time::error::Elapsed) -> kube::Error {
    kube::Error::ReadEvents(std::io::Error::new(std::io::ErrorKind::TimedOut, "the API server stopped answering"))
}

fn decoded(feed: Feed, object: &RawValue) -> Option<Record> {
    decode::record(feed, object.get())
        .inspect_err(|error| tracing::warn!(?feed, %error, "passing over an object that cannot be read"))
        .ok()
}

/// Lists one feed into the index, in pages, and returns where a watch would go on from.
pub async fn list(ledger: &Ledger<ApiServer>, feed: Feed) -> Result<Revision, kube::Error> {
    #[derive(Deserialize)]
    struct Page<'a> {
        metadata: Position,
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    let mut params =
        ListParams { limit: Some(PAGE_SIZE), label_selector: label_selector(feed), ..ListParams::default() };
    let mut records = Vec::new();
    loop {
        let request = Request::new(collection(feed)).list(&params).map_err(kube::Error::BuildRequest)?;
        let text = timeout(SILENCE, ledger.store.client().request_text(request)).await.map_err(silent)??;
        let page: Page = serde_json::from_str(&text).map_err(kube::Error::SerdeError)?;
        let read = page.items.into_iter().flatten().filter_map(|item| decoded(feed, item));
        records.extend(read.map(|record| ledger.index().shared(record)));
        if page.metadata.r#continue.is_empty() {
            let revision = decode::revision(&page.metadata.resource_version).map_err(kube::Error::SerdeError)?;
            ledger.apply(Change::Replace { feed, records, revision });
            return Ok(revision);
        }
        params.continue_token = Some(page.metadata.r#continue);
    }
}

/// Keeps one feed current, listing first unless it has been listed up to `from`. Never returns.
pub async fn follow(ledger: &Ledger<ApiServer>, feed: Feed, mut from: Option<Revision>, health: &Health) {
    let mut retry = FIRST_RETRY;
    loop {
        let began = Instant::now();
        let result = match from {
            Some(revision) => watch(ledger, feed, revision).await,
            None => list(ledger, feed).await.inspect(|_| {
                health.0.lock().remove(&feed);
            }),
        };
        let was_brief = from.is_some() && began.elapsed() < LAST_RETRY;
        if from.is_some() && !was_brief {
            retry = FIRST_RETRY;
        }
        // After any error, list again: the API server may have restarted, even on a restored etcd.
        from = result.inspect_err(|error| tracing::warn!(?feed, %error, "a watch broke; listing again")).ok();
        if from.is_none() {
            health.0.lock().entry(feed).or_insert_with(Instant::now);
            sleep(retry.mul_f32(0.5 + fastrand::f32())).await;
            retry = (retry * 2).min(LAST_RETRY);
        } else if was_brief {
            sleep(FIRST_RETRY / 10).await;
        }
    }
}

/// Watches until the API server ends the stream, and returns how far it came.
async fn watch(ledger: &Ledger<ApiServer>, feed: Feed, mut revision: Revision) -> Result<Revision, kube::Error> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct Versioned {
        metadata: Position,
    }
    let params =
        WatchParams { timeout: Some(WATCH_SECONDS), label_selector: label_selector(feed), ..WatchParams::default() };
    let request =
        Request::new(collection(feed)).watch(&params, &revision.to_string()).map_err(kube::Error::BuildRequest)?;
    let stream = timeout(SILENCE, ledger.store.client().request_stream(request)).await.map_err(silent)??;
    let mut lines = std::pin::pin!(stream.lines());
    while let Some(line) = timeout(SILENCE, lines.try_next()).await.map_err(silent)?.map_err(kube::Error::ReadEvents)? {
        let Event { r#type, object } = match serde_json::from_str(&line) {
            Ok(event) => event,
            // The API server cuts off a watch that has fallen behind, even in mid-line.
            Err(error) if error.is_eof() => break,
            Err(error) => return Err(kube::Error::SerdeError(error)),
        };
        let change = match r#type {
            "ERROR" => {
                return Err(serde_json::from_str(object.get()).map_or_else(kube::Error::SerdeError, kube::Error::Api));
            }
            "BOOKMARK" => None,
            "DELETED" => decoded(feed, object).map(Change::Remove),
            _ => decoded(feed, object).map(Change::Put),
        };
        let position = serde_json::from_str::<Versioned>(object.get())
            .and_then(|object| decode::revision(&object.metadata.resource_version));
        revision = revision.max(position.map_err(kube::Error::SerdeError)?);
        if let Some(change) = change {
            ledger.apply(change);
        }
    }
    Ok(revision)
}
