//! The work queue that upkeep and the controllers share.
//!
//! Work is taken in the order that it fell due. Polls and retries wait in lanes of their own, which together cannot
//! fill all the places, so however many of them there are, they cannot hold up work that has a deadline.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Display,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio_util::time::{DelayQueue, delay_queue};
use tracing::Instrument;

use crate::{index::Changed, ledger::Ledger, settings::Safeguard, uses::Uses};

/// Enough at once to keep up with a burst, and few enough not to crowd admission.
pub(crate) const CONCURRENCY: usize = 16;
/// A longer wait is cut to this, which the timer can count. The reconciler is then simply asked again.
const LONGEST_WAIT: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Something has changed, or a deadline has come.
    Due,
    /// A look at what no watch reports.
    Poll,
    /// What the store has refused, or a poll that there may be thousands of and that nothing waits for.
    Slow,
}

impl Lane {
    const fn places(self) -> usize {
        match self {
            Self::Due => CONCURRENCY,
            Self::Poll => CONCURRENCY / 2,
            Self::Slow => CONCURRENCY / 4,
        }
    }
}

/// When a key is next to be reconciled, unless a change comes first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next {
    Done,
    After(Duration, Lane),
    /// Another writer came first. It backs off as after a failure, and nothing is logged.
    Raced {
        longest: Duration,
    },
    /// The wait doubles with each failure in a row, up to `longest`. Only the first failure is logged.
    Retry {
        why: String,
        longest: Duration,
        lane: Lane,
    },
}

pub trait Reconciler: Sync {
    type Key: Clone + Ord + Display + Send + Sync;
    /// What it does, worded to follow "cannot".
    const JOB: &str;
    const FIRST_RETRY: Duration;

    /// The keys that these changes call for a look at.
    fn affected(&self, changes: &[Changed]) -> Vec<(Self::Key, Lane)>;

    /// It never runs twice at once for one key. A key that is affected meanwhile is reconciled again afterwards.
    fn reconcile(&self, key: &Self::Key) -> impl Future<Output = Next> + Send;
}

/// Reconciles each key when it is affected or its time comes. Never returns.
pub async fn run<U: Uses, R: Reconciler>(ledger: &Ledger<U>, reconciler: R) {
    let (mut changes, mut batch) = (ledger.changes(), Vec::new());
    let (mut queue, mut running) = (Queue::new(ledger.settings.keeps(Safeguard::Lanes)), FuturesUnordered::new());
    loop {
        while running.len() < CONCURRENCY
            && let Some((key, lane)) = queue.start()
        {
            let (reconciler, span) = (&reconciler, tracing::info_span!("reconcile", job = R::JOB, %key));
            running.push(async move { (reconciler.reconcile(&key).instrument(span.clone()).await, key, lane, span) });
        }
        tokio::select! {
            biased;
            1.. = changes.recv_many(&mut batch, 4096) => {
                for (key, lane) in reconciler.affected(&batch) {
                    queue.push(key, lane);
                }
                batch.clear();
            }
            Some(expired) = queue.timers.next() => {
                let (key, lane) = expired.into_inner();
                queue.timer_of.remove(&key);
                queue.push(key, lane);
            }
            Some((next, key, lane, span)) = running.next() => span.in_scope(|| queue.finish::<R>(key, lane, &next)),
        }
        // Most keys need no I/O, and a long run of them must not keep the thread.
        tokio::task::coop::consume_budget().await;
    }
}

struct Queue<K> {
    has_lanes: bool,
    /// A key that has moved to an earlier lane leaves a stale entry behind, which `waiting` tells from a real one.
    lanes: [VecDeque<K>; 3],
    waiting: BTreeMap<K, Lane>,
    /// The keys being reconciled, each with the lane that it is to join again afterwards.
    running: BTreeMap<K, Option<Lane>>,
    places_taken: [usize; 3],
    timers: DelayQueue<(K, Lane)>,
    timer_of: BTreeMap<K, delay_queue::Key>,
    backoffs: BTreeMap<K, ExponentialBackoff>,
}

impl<K: Clone + Ord + Display> Queue<K> {
    fn new(has_lanes: bool) -> Self {
        let (lanes, waiting, running, places_taken, timers, timer_of, backoffs) = Default::default();
        Self { has_lanes, lanes, waiting, running, places_taken, timers, timer_of, backoffs }
    }

    fn push(&mut self, key: K, lane: Lane) {
        let lane = if self.has_lanes { lane } else { Lane::Due };
        if let Some(timer) = self.timer_of.remove(&key) {
            self.timers.remove(&timer);
        }
        if let Some(again) = self.running.get_mut(&key) {
            *again = Some(again.map_or(lane, |other| other.min(lane)));
        } else if self.waiting.get(&key).is_none_or(|other| lane < *other) {
            self.waiting.insert(key.clone(), lane);
            self.lanes[lane as usize].push_back(key);
        }
    }

    /// The later lanes are asked first. They have few places, and a busy first lane would otherwise starve them.
    fn start(&mut self) -> Option<(K, Lane)> {
        for lane in [Lane::Slow, Lane::Poll, Lane::Due] {
            while self.places_taken[lane as usize] < lane.places()
                && let Some(key) = self.lanes[lane as usize].pop_front()
            {
                if self.waiting.get(&key) == Some(&lane) {
                    self.waiting.remove(&key);
                    self.running.insert(key.clone(), None);
                    self.places_taken[lane as usize] += 1;
                    return Some((key, lane));
                }
            }
        }
        None
    }

    fn finish<R: Reconciler>(&mut self, key: K, lane: Lane, next: &Next) {
        self.places_taken[lane as usize] -= 1;
        let mut backoff = self.backoffs.remove(&key);
        if let (Next::Retry { why, .. }, None) = (next, &backoff) {
            tracing::warn!(%key, why, "cannot {}; trying again ever more rarely", R::JOB);
        }
        let mut next_wait = |longest: Duration| {
            let doubling = ExponentialBuilder::new().with_min_delay(R::FIRST_RETRY).with_max_delay(LONGEST_WAIT);
            let mut waits = backoff.take().unwrap_or_else(|| doubling.without_max_times().build());
            let wait = waits.next().unwrap_or(longest).min(longest);
            self.backoffs.insert(key.clone(), waits);
            wait
        };
        let timer = match *next {
            Next::Done => None,
            Next::After(wait, lane) => Some((wait, lane)),
            Next::Retry { longest, lane, .. } => Some((next_wait(longest), lane)),
            Next::Raced { longest } => Some((next_wait(longest), Lane::Due)),
        };
        if let Some(lane) = self.running.remove(&key).flatten() {
            self.push(key, lane);
        } else if let Some((wait, lane)) = timer {
            self.timer_of.insert(key.clone(), self.timers.insert((key, lane), wait.min(LONGEST_WAIT)));
        }
    }
}
