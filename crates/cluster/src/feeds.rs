//! Lists and watches.
//!
//! kube's watcher hides three things that the protocol needs: the revision of a list, for the watch barrier; whether a
//! quiet watch is alive, for readiness; and the moment before it resumes, when a restored etcd can be noticed.

use std::{io::ErrorKind, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use cadastre_api::keys;
use cadastre_core::Kind;
use cadastre_history::record::{Inbox, Verb};
use cadastre_ledger::{BARRIER_TIMEOUT, ClaimsWatch, Revision};
use cadastre_uses::{
    Feed, Ledger,
    feed::{Change, Record},
    pod_ip::found::Scope,
};
use futures::{AsyncBufReadExt, TryStreamExt};
use kube::{
    Client,
    api::{GetParams, ListParams, WatchParams},
    core::{Request, request},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    decode::{self, Version},
    health::{Cause, Health},
    pages::{bounded, for_each_listed, silence},
    paths::collection,
};

/// The API server ends each watch after this long, so silence beyond it means a dead connection.
const WATCH_SECONDS: u32 = 50;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
/// The API server accepts a watch that it cannot serve, and says so in the first event. One that lasts this long works.
const PROBATION: Duration = Duration::from_millis(500);
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();
/// While the API server is away or starting, so that its return is noticed soon. Such a try costs it next to nothing.
const LONGEST_WAIT_FOR_ITS_RETURN: Duration = Duration::from_millis(500);

/// How far a feed has come.
#[derive(Clone, Debug)]
pub struct Position {
    revision: Revision,
    /// The last write that the watch showed, unless that object has been deleted since.
    last_write: Option<Version>,
    /// What the list kept of the pods.
    scope: Arc<Scope>,
}

const PODS: Feed = Feed::Owners(Kind::Pod);

/// A cluster without pod pools is spared a watch on every pod.
pub(crate) fn label_selector(feed: Feed, is_narrow: bool) -> Option<String> {
    (feed == PODS && is_narrow).then(|| format!("{}=true", keys::FLOATING_IP))
}

/// We may read no webhook configuration but our own.
fn field_selector(feed: Feed) -> Option<String> {
    (feed == Feed::DefaultRange).then(|| format!("metadata.name={}", keys::OWN_NAME))
}

pub(crate) fn decoded(feed: Feed, json: &str) -> Option<Record> {
    decode::record(feed, json)
        .inspect_err(|error| tracing::warn!(%feed, %error, "passing over an object that cannot be read"))
        .ok()
}

/// Lists one feed into the index, and returns where a watch would go on from. `timeout` is for each page.
pub async fn list(client: &Client, ledger: &Ledger, feed: Feed, timeout: Duration) -> kube::Result<Position> {
    list_and_show(client, ledger, feed, timeout, None).await
}

/// Is shown the JSON of every object of a list, also of those that the index has no need of.
pub type Onlooker<'a> = &'a mut (dyn FnMut(&str) -> serde_json::Result<()> + Send);

/// The same as [`list`], for a caller that would otherwise make that list a second time.
///
/// The onlooker must sift for itself. With a selector, one page may have to scan every pod, and outlast the request.
pub async fn list_and_show(
    client: &Client,
    ledger: &Ledger,
    feed: Feed,
    timeout: Duration,
    mut onlooker: Option<Onlooker<'_>>,
) -> kube::Result<Position> {
    let scope = ledger.read(|index| index.uses.coverage.wanted().clone());
    let params = ListParams {
        label_selector: label_selector(feed, scope.is_narrow() && onlooker.is_none()),
        field_selector: field_selector(feed),
        ..ListParams::default()
    };
    let (mut records, request) = (Vec::new(), |params: &ListParams| Request::new(collection(feed)).list(params));
    let version = for_each_listed(client, params, timeout, request, |json| {
        let record = decoded(feed, json).and_then(|record| record.narrowed_to(&scope));
        records.extend(record.map(|record| ledger.read(|index| record.shared_with(index))));
        onlooker.as_mut().map_or(Ok(()), |show| show(json))
    });
    let revision = decode::revision(&version.await?).map_err(kube::Error::SerdeError)?;
    ledger.update(|index| {
        Change::Replace { feed, records, revision }.apply_to(index);
        if feed == PODS {
            index.uses.coverage.note_listed(scope.clone());
        }
    });
    Ok(Position { revision, last_write: None, scope })
}

/// Keeps one feed current. It lists first, unless that has been done up to `from`. Never returns.
///
/// A broken watch resumes where it was. It lists again only if the API server has lost the history since then, if the
/// resource was missing, or if etcd may have gone back to an earlier state. Pods are also listed again when the pod pools'
/// ranges change.
pub async fn follow(client: &Client, ledger: &Ledger, feed: Feed, from: Option<Position>, health: &Health) {
    keep_current(Follower { client, ledger, feed, health, inbox: None }, from).await;
}

/// The same for a replica, whose history learns of each event too.
pub async fn follow_and_record(client: &Client, ledger: &Ledger, feed: Feed, health: &Health, inbox: &Inbox) {
    // The pods' list is the longest, and one that began before the pools were known would have to be made again.
    if feed == PODS {
        health.until_listed(Feed::all().filter(|feed| feed.shapes_the_layout())).await;
    }
    keep_current(Follower { client, ledger, feed, health, inbox: Some(inbox) }, None).await;
}

async fn keep_current(follower: Follower<'_>, mut from: Option<Position>) {
    let Follower { ledger, feed, .. } = follower;
    let (mut retries, mut rewinds, mut was_broken) = (RETRIES.build(), ledger.rewinds.subscribe(), false);
    let mut logged = String::new();
    loop {
        let began = Instant::now();
        let result = tokio::select! {
            biased;
            _ = rewinds.changed() => {
                from = None;
                Err(kube::Error::Service("etcd has gone back to an earlier state".into()))
            }
            () = ledger.until(|index| index.uses.coverage.is_behind()), if feed == PODS && from.is_some() => {
                from = None;
                Ok(())
            }
            result = follower.advance(&mut from, was_broken) => result,
        };
        if from.is_some() && began.elapsed() > PROBATION * 4 {
            (retries, logged) = (RETRIES.build(), String::new());
        }
        was_broken = result.is_err();
        if let Err(error) = result {
            let code = if let kube::Error::Api(status) = &error { Some(status.code) } else { None };
            from.take_if(|_| matches!(code, Some(404 | 410)));
            if std::mem::replace(&mut logged, error.to_string()) != logged {
                tracing::warn!(%feed, %error, "a watch broke; {}", if from.is_some() { "resuming" } else { "listing again" });
            }
            follower.note_broken(match code {
                Some(404) => Cause::Missing,
                Some(410 | 429) => Cause::CatchingUp,
                _ => Cause::Other,
            });
            let was_silent = matches!(&error, kube::Error::ReadEvents(error) if error.kind() == ErrorKind::TimedOut);
            follower.tell(|inbox| inbox.note_interruption(feed, if was_silent { SILENCE } else { Duration::ZERO }));
            let wait = retries.next().unwrap_or_default();
            sleep(match code {
                None | Some(410 | 503) => wait.min(LONGEST_WAIT_FOR_ITS_RETURN),
                Some(_) => wait,
            })
            .await;
        }
        // An API server that ends every watch at once must not be asked in a tight loop.
        sleep_until(began + Duration::from_millis(10)).await;
    }
}

#[derive(Clone, Copy)]
struct Follower<'a> {
    client: &'a Client,
    ledger: &'a Ledger,
    feed: Feed,
    health: &'a Health,
    inbox: Option<&'a Inbox>,
}

impl Follower<'_> {
    fn tell(&self, news: impl FnOnce(&Inbox)) {
        if let Some(inbox) = self.inbox {
            news(inbox);
        }
    }

    fn note_broken(&self, cause: Cause) {
        self.health.note_broken(self.feed, cause);
        if self.feed == Feed::Claims {
            self.ledger.note_claims_watch(ClaimsWatch::Broken);
        }
    }

    fn note_current(&self) {
        self.health.note_current(self.feed);
        if self.feed == Feed::Claims {
            self.ledger.note_claims_watch(ClaimsWatch::Running);
        }
    }

    async fn advance(&self, from: &mut Option<Position>, was_broken: bool) -> kube::Result<()> {
        if let Some(position) = from
            && was_broken
            && !self.can_resume(position).await?
        {
            *from = None;
        }
        if let Some(position) = from {
            return self.watch(position).await;
        }
        // A list can take minutes, and readiness depends on knowing that the API server is back.
        if was_broken && self.latest_revision().await.is_ok() {
            self.note_broken(Cause::CatchingUp);
        }
        let began = Instant::now();
        self.tell(|inbox| inbox.note_interruption(self.feed, Duration::ZERO));
        let Position { revision, scope, .. } = from.insert(list(self.client, self.ledger, self.feed, SILENCE).await?);
        let is_narrow = label_selector(self.feed, scope.is_narrow()).is_some();
        self.tell(|inbox| inbox.note_list(self.feed, *revision, began.elapsed(), is_narrow));
        self.note_current();
        Ok(())
    }

    async fn read_revision(&self, request: Result<http::Request<Vec<u8>>, request::Error>) -> kube::Result<Revision> {
        let json =
            bounded(BARRIER_TIMEOUT, self.client.request_text(request.map_err(kube::Error::BuildRequest)?)).await?;
        decode::version(&json).map(|version| version.revision).map_err(kube::Error::SerdeError)
    }

    async fn latest_revision(&self) -> kube::Result<Revision> {
        let one = ListParams { field_selector: field_selector(self.feed), ..ListParams::default() }.limit(1);
        self.read_revision(Request::new(collection(self.feed)).list_metadata(&one)).await
    }

    /// A watch on a restored etcd would resume without complaint, and keep all that the backup lacks. So this checks
    /// that etcd is not behind us, and that it still has the last write that we saw.
    async fn can_resume(&self, position: &Position) -> kube::Result<bool> {
        let all = collection(self.feed);
        let mut has_gone_back = self.latest_revision().await? < position.revision;
        if let Some(Version { namespace, name, revision }) = position.last_write.as_ref().filter(|_| !has_gone_back) {
            let path =
                if namespace.is_empty() { all } else { all.replace("/v1/", &format!("/v1/namespaces/{namespace}/")) };
            match self.read_revision(Request::new(path).get_metadata(name, &GetParams::default())).await {
                // It may only have been deleted meanwhile, or we may not read it, so the other feeds are left alone.
                Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => return Ok(false),
                now => has_gone_back = now? < *revision,
            }
        }
        if has_gone_back {
            self.ledger.note_rewind();
        }
        Ok(!has_gone_back)
    }

    /// Watches until the API server ends the stream.
    async fn watch(&self, position: &mut Position) -> kube::Result<()> {
        let Self { client, ledger, feed, .. } = *self;
        let params = WatchParams {
            timeout: Some(WATCH_SECONDS),
            label_selector: label_selector(feed, position.scope.is_narrow()),
            field_selector: field_selector(feed),
            ..WatchParams::default()
        };
        let request = Request::new(collection(feed)).watch(&params, &position.revision.to_string());
        let stream = bounded(SILENCE, client.request_stream(request.map_err(kube::Error::BuildRequest)?)).await?;
        let (mut lines, mut stalls) = (std::pin::pin!(stream.lines()), ledger.stalls.subscribe());
        let (mut heard, mut probation) = (Instant::now(), Some(Instant::now() + PROBATION));
        loop {
            let line = tokio::select! {
                biased;
                () = sleep_until(probation.unwrap_or(heard)), if probation.is_some() => {
                    probation = None;
                    self.note_current();
                    self.tell(|inbox| inbox.note_current(feed));
                    continue;
                }
                line = lines.try_next() => line.map_err(kube::Error::ReadEvents)?,
                () = sleep_until(heard + SILENCE) => return Err(silence()),
                // A request has waited in vain for its own write. If nothing at all has come, the connection is dead.
                _ = stalls.changed(), if feed == Feed::Claims => {
                    if heard.elapsed() >= BARRIER_TIMEOUT {
                        return Err(silence());
                    }
                    continue;
                }
            };
            heard = Instant::now();
            match line.as_deref().map(serde_json::from_str) {
                None => return Ok(()),
                // The API server cuts off a watch that has fallen behind, even in the middle of a line.
                Some(Err(error)) if serde_json::Error::is_eof(&error) => return Ok(()),
                Some(event) => self.take_in(&event.map_err(kube::Error::SerdeError)?, position)?,
            }
        }
    }

    fn take_in(&self, event: &Event, position: &mut Position) -> kube::Result<()> {
        let (version, happening) = event.read(self.feed)?;
        position.revision = position.revision.max(version.revision);
        self.tell(|inbox| {
            inbox.note_event(self.feed, version.revision, happening.as_ref().map(|(verb, it)| (*verb, it)));
        });
        match event.r#type {
            "BOOKMARK" => {}
            "DELETED" => drop(position.last_write.take_if(|last| last.name == version.name)),
            _ => position.last_write = Some(version),
        }
        if let Some((verb, record)) = happening {
            let change = if verb == Verb::Deleted { Change::Remove(record) } else { Change::Put(record) };
            self.ledger.update(|index| change.apply_to(index));
        }
        Ok(())
    }
}

#[derive(Deserialize)]
pub(crate) struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Event<'_> {
    /// A bookmark has only a version, and so has an object that cannot be read.
    pub(crate) fn read(&self, feed: Feed) -> kube::Result<(Version, Option<(Verb, Record)>)> {
        let json = self.object.get();
        let verb = match self.r#type {
            "ERROR" => return Err(serde_json::from_str(json).map_or_else(kube::Error::SerdeError, kube::Error::Api)),
            "BOOKMARK" => None,
            "ADDED" => Some(Verb::Added),
            "DELETED" => Some(Verb::Deleted),
            _ => Some(Verb::Modified),
        };
        let version = decode::version(json).map_err(kube::Error::SerdeError)?;
        Ok((version, verb.and_then(|verb| Some((verb, decoded(feed, json)?)))))
    }
}
