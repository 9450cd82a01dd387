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
    cause: Cause,
}

/// Why a feed is broken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The API server says that there is no such resource.
    Missing,
    /// The API server answers, but has to fill its cache or be asked for a list first, as after its restart.
    CatchingUp,
    #[default]
    Other,
}

#[derive(Debug, Default)]
pub struct Health(watch::Sender<BTreeMap<Feed, State>>);

impl Health {
    pub(crate) fn note_current(&self, feed: Feed) {
        self.0.send_modify(|states| states.extend([(feed, State { was_listed: true, ..State::default() })]));
    }

    pub(crate) fn note_broken(&self, feed: Feed, cause: Cause) {
        self.0.send_modify(|states| {
            let state = states.entry(feed).or_default();
            state.broken_since.get_or_insert_with(Instant::now);
            state.cause = cause;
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
        let crd =
            self.0.borrow().get(&feed).filter(|state| state.cause == Cause::Missing).and_then(|_| crd_of(feed))?;
        Some(format!("the CRD {crd} is not installed; restore it from the chart's crds folder"))
    }

    /// Why the index cannot be relied on, if a feed has been broken for longer than `limit`.
    ///
    /// No block can be given without the claims' feed, so that one is allowed only as long as a request would wait for it.
    /// While it is catching up, though, single addresses can still be given, and the other replicas are most likely
    /// catching up too.
    pub fn trouble(&self, limit: Duration) -> Option<String> {
        let too_long = |(feed, state): (&Feed, &State)| {
            let is_urgent = *feed == Feed::Claims && state.cause != Cause::CatchingUp;
            let age = state.broken_since?.elapsed();
            (age > if is_urgent { limit.min(BARRIER_TIMEOUT) } else { limit }).then_some((*feed, age))
        };
        let stale = self.0.borrow().iter().find_map(too_long);
        self.missing_crd(Feed::Claims).or_else(|| {
            let (feed, age) = stale?;
            self.missing_crd(feed)
                .or(Some(format!("stale: the watch on {feed} has been broken for {}s", age.as_secs())))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_claims_get_as_long_as_any_feed_only_while_they_are_catching_up() {
        let (health, limit) = (Health::default(), Duration::from_mins(3));
        health.note_broken(Feed::Claims, Cause::Other);
        tokio::time::advance(BARRIER_TIMEOUT * 2).await;
        assert!(health.trouble(limit).is_some());

        health.note_broken(Feed::Claims, Cause::CatchingUp);
        assert_eq!(health.trouble(limit), None);
        assert!(health.trouble(Duration::ZERO).is_some(), "the index is not current");
        tokio::time::advance(limit).await;
        assert!(health.trouble(limit).is_some());
    }
}
