//! Which feeds have been listed, and which are broken.

use std::{collections::BTreeMap, time::Duration};

use cadastre_ledger::BARRIER_TIMEOUT;
use cadastre_uses::Feed;
use tokio::{sync::watch, time::Instant};

use crate::paths::crd_of;

#[derive(Clone, Copy, Debug, Default)]
struct State {
    was_listed: bool,
    broken_since: Option<Instant>,
    /// The API server says that there is no such resource.
    is_missing: bool,
}

#[derive(Debug, Default)]
pub struct Health(watch::Sender<BTreeMap<Feed, State>>);

impl Health {
    pub(crate) fn note_current(&self, feed: Feed) {
        self.0.send_modify(|states| states.extend([(feed, State { was_listed: true, ..State::default() })]));
    }

    pub(crate) fn note_broken(&self, feed: Feed, is_missing: bool) {
        self.0.send_modify(|states| {
            let state = states.entry(feed).or_default();
            state.broken_since.get_or_insert_with(Instant::now);
            state.is_missing = is_missing;
        });
    }

    pub async fn until_listed(&self, feeds: impl IntoIterator<Item = Feed>) {
        let feeds: Vec<Feed> = feeds.into_iter().collect();
        let is_listed = |states: &BTreeMap<Feed, State>| {
            feeds.iter().all(|feed| states.get(feed).is_some_and(|state| state.was_listed))
        };
        self.0.subscribe().wait_for(is_listed).await.ok();
    }

    /// Says so, if the feed's CRD is not installed.
    pub fn missing_crd(&self, feed: Feed) -> Option<String> {
        let crd = self.0.borrow().get(&feed).filter(|state| state.is_missing).and_then(|_| crd_of(feed))?;
        Some(format!("the CRD {crd} is not installed; restore it from the chart's crds folder"))
    }

    /// Why the index cannot be relied on, if a feed has been broken for longer than `limit`. No block can be given
    /// without the claims' feed, so that one is allowed only as long as a request would wait for it.
    pub fn trouble(&self, limit: Duration) -> Option<String> {
        let limit_of = |feed| if feed == Feed::Claims { limit.min(BARRIER_TIMEOUT) } else { limit };
        let broken_for = |(feed, state): (&Feed, &State)| Some((*feed, state.broken_since?.elapsed()));
        let stale = self.0.borrow().iter().filter_map(broken_for).find(|(feed, age)| *age > limit_of(*feed));
        self.missing_crd(Feed::Claims).or_else(|| {
            let (feed, age) = stale?;
            self.missing_crd(feed)
                .or(Some(format!("stale: the watch on {feed} has been broken for {}s", age.as_secs())))
        })
    }
}
