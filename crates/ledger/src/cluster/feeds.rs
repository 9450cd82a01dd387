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
use tokio::time::{Instant, sleep};

use super::{ApiServer, Position, collection, decode, for_each_listed, within};
use crate::{Change, Feed, Ledger, Record, Revision};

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

fn label_selector(feed: Feed) -> Option<String> {
    (feed == Feed::Owners(Kind::Pod)).then(|| format!("{}=true", keys::FLOATING_IP))
}

fn decoded(feed: Feed, json: &str) -> Option<Record> {
    decode::record(feed, json)
        .inspect_err(|error| tracing::warn!(?feed, %error, "passing over an object that cannot be read"))
        .ok()
}

/// Lists one feed into the index, and returns where a watch would go on from. `patience` is for each page.
pub async fn list(ledger: &Ledger<ApiServer>, feed: Feed, patience: Duration) -> Result<Revision, kube::Error> {
    let params = ListParams { label_selector: label_selector(feed), ..ListParams::default() };
    let mut records = Vec::new();
    let request = |params: &ListParams| Request::new(collection(feed)).list(params);
    let version = for_each_listed(ledger.store.client(), params, patience, request, |json| {
        records.extend(decoded(feed, json).map(|record| ledger.index().shared(record)));
        Ok(())
    })
    .await?;
    let revision = decode::revision(&version).map_err(kube::Error::SerdeError)?;
    ledger.apply(Change::Replace { feed, records, revision });
    Ok(revision)
}

/// Keeps one feed current, listing first unless it has been listed up to `from`. Never returns.
pub async fn follow(ledger: &Ledger<ApiServer>, feed: Feed, mut from: Option<Revision>, health: &Health) {
    let mut retry = FIRST_RETRY;
    loop {
        let began = Instant::now();
        let result = match from {
            Some(revision) => watch(ledger, feed, revision).await,
            None => list(ledger, feed, SILENCE).await.inspect(|_| {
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
    let stream = within(SILENCE, ledger.store.client().request_stream(request)).await??;
    let mut lines = std::pin::pin!(stream.lines());
    while let Some(line) = within(SILENCE, lines.try_next()).await?.map_err(kube::Error::ReadEvents)? {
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
            "DELETED" => decoded(feed, object.get()).map(Change::Remove),
            _ => decoded(feed, object.get()).map(Change::Put),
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
