//! The history's pages on a real API server, and the events that the API server still remembers.

use async_trait::async_trait;
use cadastre_api::{IPHistoryPage, IPHistoryPageSpec};
use cadastre_core::UnixTime;
use cadastre_history::{
    record::{Event, Inbox, Past},
    store::{Shelf, StoredPage},
};
use cadastre_ledger::{Revision, StoreError};
use cadastre_uses::{Feed, feed::Record};
use futures::{AsyncBufReadExt, TryStreamExt};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams, VersionMatch, WatchParams},
    core::Request,
};

use crate::{
    decode, feeds,
    pages::{TIMEOUT, bounded, for_each_listed},
    paths::collection,
    store::failure,
};

/// A longer replay would take much memory, and becomes a gap.
const MOST_REPLAYED: usize = 50_000;

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

pub struct HistoryPages(Api<IPHistoryPage>);

impl HistoryPages {
    pub fn new(client: Client) -> Self {
        Self(Api::all(client))
    }
}

#[async_trait]
impl Shelf for HistoryPages {
    async fn read(&self, name: &str) -> Result<Option<StoredPage>, StoreError> {
        let page = match bounded(TIMEOUT, self.0.get(name)).await {
            Err(error) if has_code(&error, 404) => return Ok(None),
            page => page.map_err(failure)?,
        };
        let (uid, version) = (page.uid().unwrap_or_default(), page.resource_version().unwrap_or_default());
        Ok(Some(StoredPage { spec: page.spec, uid, version }))
    }

    async fn write(&self, name: &str, version: Option<&str>, spec: IPHistoryPageSpec) -> Result<(), StoreError> {
        let (mut page, params) = (IPHistoryPage::new(name, spec), PostParams::default());
        page.metadata.resource_version = version.map(Into::into);
        let written = match version {
            Some(_) => bounded(TIMEOUT, self.0.replace(name, &params, &page)).await,
            None => bounded(TIMEOUT, self.0.create(&params, &page)).await,
        };
        written.map(drop).map_err(failure)
    }

    async fn remove(&self, name: &str) -> Result<(), StoreError> {
        match bounded(TIMEOUT, self.0.delete(name, &DeleteParams::default())).await {
            Err(error) if !has_code(&error, 404) => Err(failure(error)),
            _ => Ok(()),
        }
    }

    async fn names(&self) -> Result<Vec<(String, UnixTime)>, StoreError> {
        // From the API server's cache, so that etcd does not send every page for this.
        let pages =
            bounded(TIMEOUT, self.0.list_metadata(&ListParams::default().match_any())).await.map_err(failure)?;
        let named = pages.iter().filter_map(|page| Some((page.name_any(), page.creation_timestamp()?.0.as_second())));
        Ok(named.collect())
    }
}

pub struct WatchCache<'a> {
    pub client: &'a Client,
    pub inbox: &'a Inbox,
}

impl WatchCache<'_> {
    fn label_selector(&self, feed: Feed) -> Option<String> {
        feeds::label_selector(feed, !self.inbox.settings().is_some_and(|settings| settings.pods))
    }

    /// Watches for one second, and returns how far that got.
    async fn watch(
        &self,
        feed: Feed,
        mut reached: Revision,
        up_to: Revision,
        events: &mut Vec<Event>,
    ) -> kube::Result<Revision> {
        let params =
            WatchParams { timeout: Some(1), label_selector: self.label_selector(feed), ..WatchParams::default() };
        let request = Request::new(collection(feed)).watch(&params, &reached.to_string());
        let stream = self.client.request_stream(request.map_err(kube::Error::BuildRequest)?).await?;
        let mut lines = std::pin::pin!(stream.lines());
        while reached < up_to
            && let Some(line) = lines.try_next().await.map_err(kube::Error::ReadEvents)?
        {
            let event: feeds::Event = serde_json::from_str(&line).map_err(kube::Error::SerdeError)?;
            let (decode::Version { revision, .. }, happening) = event.read(feed)?;
            reached = reached.max(revision);
            events.extend(happening.filter(|_| revision <= up_to).map(|(verb, record)| Event {
                revision,
                verb,
                record,
            }));
        }
        Ok(reached)
    }
}

#[async_trait]
impl Past for WatchCache<'_> {
    async fn replay(&self, feed: Feed, mut after: Revision, up_to: Revision) -> Result<Option<Vec<Event>>, StoreError> {
        let mut events = Vec::new();
        // A list's revision is that of the whole cluster, so a quiet resource never reaches it. The API server sends what
        // it remembers at once, so a second in which it sends nothing shows that there is no more.
        while after < up_to {
            match bounded(TIMEOUT, self.watch(feed, after, up_to, &mut events)).await {
                Ok(_) if events.len() > MOST_REPLAYED => return Ok(None),
                Ok(reached) if reached == after => break,
                Ok(reached) => after = reached,
                Err(error) if has_code(&error, 410) => return Ok(None),
                Err(error) => return Err(StoreError::Uncertain(error.to_string())),
            }
        }
        Ok(Some(events))
    }

    async fn list(
        &self,
        feed: Feed,
        revision: Revision,
        each: &mut (dyn FnMut(Record) + Send),
    ) -> Result<Revision, StoreError> {
        let latest = ListParams { label_selector: self.label_selector(feed), ..ListParams::default() };
        let mut params = latest.clone().at(&revision.to_string()).matching(VersionMatch::Exact);
        loop {
            let mut has_begun = false;
            let take = |json: &str| {
                has_begun = true;
                feeds::decoded(feed, json).into_iter().for_each(&mut *each);
                Ok(())
            };
            let request = |params: &ListParams| Request::new(collection(feed)).list(params);
            match for_each_listed(self.client, params.clone(), TIMEOUT, request, take).await {
                Ok(version) => {
                    return decode::revision(&version).map_err(|error| StoreError::Uncertain(error.to_string()));
                }
                Err(error) if has_code(&error, 410) && !has_begun && params != latest => params = latest.clone(),
                Err(error) => return Err(StoreError::Uncertain(error.to_string())),
            }
        }
    }
}
