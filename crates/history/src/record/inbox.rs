//! The events that a replica has seen and no replica has recorded yet, each with the time at which it came.

use std::{collections::HashMap, sync::Arc, time::Duration};

use cadastre_core::UnixTime;
use cadastre_ledger::Revision;
use cadastre_uses::{Feed, feed::Record};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Event, FEEDS, Verb, observation::Observation};
use crate::{Moment, Period, Settings};

/// How long a working watch may take to deliver an event.
const LATENCY_MILLISECONDS: i64 = 250;
/// If the clock has not been read for this long, the process was stopped, and so were its watches.
const LONGEST_TICK_MILLISECONDS: i64 = 1500;
/// While nothing can be stored, more than this are dropped, and become a gap.
const MOST_ITEMS: usize = 100_000;
/// Without its fingerprint, an event that changes nothing costs only a write of the cursors.
const MOST_FINGERPRINTS: usize = 50_000;
const PODS: usize = 3;

#[derive(Clone, Debug)]
pub(super) enum News {
    Seen {
        observation: Arc<Observation>,
        verb: Verb,
        when: Moment,
    },
    /// The events after this revision were passed over, in this period.
    Skipped {
        after: Revision,
        period: Period,
        is_forgotten: bool,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Item {
    /// The place in [`FEEDS`].
    pub feed: usize,
    pub revision: Revision,
    pub arrived: UnixTime,
    pub news: News,
}

#[derive(Default)]
struct Stream {
    items: Vec<Item>,
    /// Everything up to here is recorded, is among the items, or does not matter. It is 0 until the first list.
    reached: Revision,
    /// Since when events may be late.
    interrupted: Option<UnixTime>,
    /// The watch leaves out ordinary pods.
    is_narrow: bool,
    fingerprints: HashMap<u64, u64>,
}

impl Stream {
    fn skip(&mut self, feed: usize, after: Revision, period: Period) {
        let news = News::Skipped { after, period, is_forgotten: false };
        self.items.push(Item { feed, revision: self.reached, arrived: period.until, news });
        self.fingerprints = HashMap::new();
    }

    /// As if the watch had only just begun.
    fn start_over(&mut self, feed: usize, now: UnixTime) {
        self.items = Vec::new();
        self.skip(feed, 0, Period::at(now));
    }
}

#[derive(Default)]
struct State {
    settings: Option<Settings>,
    streams: [Stream; FEEDS.len()],
    /// In milliseconds.
    last_tick: Option<i64>,
    /// The last time for which the process was stopped.
    pause: Option<Period>,
    is_asked: bool,
}

impl State {
    fn tick(&mut self, milliseconds: i64) {
        let last = self.last_tick.replace(milliseconds);
        if let Some(last) = last.filter(|last| milliseconds - last > LONGEST_TICK_MILLISECONDS) {
            self.pause = Some(Period { from: last / 1000, until: milliseconds / 1000 });
        }
    }

    /// `None` while history is off, or a watch does not show all that it needs.
    fn settings_if_ready(&self) -> Option<Settings> {
        let settings = self.settings?;
        let is_lacking = |stream: &Stream| stream.reached == 0 || (stream.is_narrow && settings.pods);
        (!self.streams.iter().any(is_lacking)).then_some(settings)
    }

    /// Since when this feed's events may be late.
    fn late_since(&self, feed: usize, now: UnixTime) -> Option<UnixTime> {
        // The watches take a moment to deliver what came meanwhile.
        let paused = self.pause.filter(|pause| now <= pause.until + 1).map(|pause| pause.from);
        self.streams[feed].interrupted.into_iter().chain(paused).min()
    }
}

/// What the inbox has at one moment.
pub(super) struct Post {
    pub settings: Settings,
    /// In the order of their revisions.
    pub items: Vec<Item>,
    pub reached: [Revision; FEEDS.len()],
    /// Nothing that happened before this is still to come.
    pub through: UnixTime,
}

pub struct Inbox {
    state: Mutex<State>,
    /// The wall clock, in milliseconds.
    clock: Box<dyn Fn() -> i64 + Send + Sync>,
    pub(super) wake: Notify,
}

fn place_of(feed: Feed) -> Option<usize> {
    FEEDS.iter().position(|(known, _)| *known == feed)
}

impl Inbox {
    pub fn new(clock: impl Fn() -> i64 + Send + Sync + 'static) -> Self {
        Self { state: Mutex::default(), clock: Box::new(clock), wake: Notify::new() }
    }

    pub(super) fn now(&self) -> UnixTime {
        (self.clock)() / 1000
    }

    pub fn settings(&self) -> Option<Settings> {
        self.state.lock().settings
    }

    /// With `None`, history is off.
    pub fn configure(&self, settings: Option<Settings>) {
        let (mut state, now) = (self.state.lock(), self.now());
        let old = std::mem::replace(&mut state.settings, settings);
        state.is_asked |= old != settings;
        for (feed, stream) in state.streams.iter_mut().enumerate() {
            let shape = |settings: Option<Settings>| settings.map(|it| it.pods && feed == PODS);
            if shape(old) != shape(settings) {
                stream.start_over(feed, now);
            }
        }
    }

    /// Someone is about to read the history, and wants it to reach up to now.
    pub fn ask(&self) {
        self.state.lock().is_asked = true;
        self.wake.notify_one();
    }

    /// The feed's watch has stopped, and had been silent for this long.
    pub fn note_interruption(&self, feed: Feed, silence: Duration) {
        let Some(feed) = place_of(feed) else { return };
        let (mut state, now) = (self.state.lock(), self.now());
        state.tick((self.clock)());
        let since = now.saturating_sub_unsigned(silence.as_secs());
        state.streams[feed].interrupted = Some(state.late_since(feed, now).map_or(since, |late| late.min(since)));
    }

    /// Its watch has caught up.
    pub fn note_current(&self, feed: Feed) {
        if let Some(feed) = place_of(feed) {
            self.state.lock().streams[feed].interrupted = None;
        }
    }

    /// The feed was listed, which passes over events. `is_narrow` says that its watch will leave out ordinary pods.
    pub fn note_list(&self, feed: Feed, revision: Revision, took: Duration, is_narrow: bool) {
        let Some(feed) = place_of(feed) else { return };
        let (mut state, now) = (self.state.lock(), self.now());
        let began = (self.clock)().saturating_sub(took.as_millis().try_into().unwrap_or(i64::MAX)) / 1000;
        let settings = state.settings;
        let stream = &mut state.streams[feed];
        let after = std::mem::replace(&mut stream.reached, revision);
        let lacked_pods = std::mem::replace(&mut stream.is_narrow, is_narrow) && settings.is_some_and(|it| it.pods);
        let from = stream.interrupted.replace(began).unwrap_or(began);
        // A lower revision means that etcd was restored, and the items are of a past that it no longer has.
        if settings.is_none() || lacked_pods || after == 0 || revision < after {
            stream.start_over(feed, now);
        } else {
            stream.skip(feed, after, Period { from, until: now });
        }
        self.wake.notify_one();
    }

    /// `event` is `None` for a bookmark.
    pub fn note_event(&self, feed: Feed, revision: Revision, event: Option<(Verb, &Record)>) {
        let Some(feed) = place_of(feed) else { return };
        let (mut state, milliseconds) = (self.state.lock(), (self.clock)());
        let now = milliseconds / 1000;
        state.tick(milliseconds);
        let earliest = state.late_since(feed, now).unwrap_or((milliseconds - LATENCY_MILLISECONDS) / 1000);
        let (settings, stream) = (state.settings, &mut state.streams[feed]);
        stream.reached = stream.reached.max(revision);
        let Some(((verb, record), settings)) = event.zip(settings) else { return };
        let Some(mut observation) = Observation::of(record, settings.pods) else { return };
        let (source, fingerprint) = (observation.source.fingerprint(), observation.fingerprint());
        if stream.fingerprints.len() >= MOST_FINGERPRINTS {
            stream.fingerprints.clear();
        }
        let is_blank = observation.rows.is_empty() && observation.grant.is_none();
        // Most events, such as a node's heartbeat, change nothing that is recorded.
        let is_news = if verb == Verb::Deleted {
            observation = observation.of_deletion();
            stream.fingerprints.remove(&source) != Some(fingerprint) || !is_blank
        } else {
            stream.fingerprints.insert(source, fingerprint) != Some(fingerprint) && !(verb == Verb::Added && is_blank)
        };
        if !is_news {
            return;
        }
        let news = News::Seen { observation: observation.into(), verb, when: Moment::between(earliest, now) };
        stream.items.push(Item { feed, revision, arrived: now, news });
        if stream.items.len() > MOST_ITEMS {
            stream.start_over(feed, now);
        }
    }

    /// Must be called twice a second, so that a longer silence shows that the process was stopped.
    pub(super) fn tick(&self) {
        self.state.lock().tick((self.clock)());
    }

    pub(super) fn take_question(&self) -> bool {
        std::mem::take(&mut self.state.lock().is_asked)
    }

    pub fn has_news(&self) -> bool {
        self.backlog().0.is_some()
    }

    /// When the oldest item came, and whether any is a stretch that may still be replayed.
    pub(super) fn backlog(&self) -> (Option<UnixTime>, bool) {
        let state = self.state.lock();
        let mut items = state.streams.iter().flat_map(|stream| &stream.items);
        let oldest = state.streams.iter().filter_map(|stream| Some(stream.items.first()?.arrived)).min();
        (oldest, items.any(|item| matches!(item.news, News::Skipped { is_forgotten: false, .. })))
    }

    /// Drops what these cursors cover. A feed that has none gets an item that will have it listed.
    pub(super) fn follow(&self, cursors: [Option<Revision>; FEEDS.len()]) {
        let (mut state, now) = (self.state.lock(), self.now());
        for (feed, (stream, cursor)) in state.streams.iter_mut().zip(cursors).enumerate() {
            if let Some(cursor) = cursor {
                stream.items.retain(|item| item.revision > cursor);
            } else if !stream.items.iter().any(|item| matches!(item.news, News::Skipped { .. })) {
                stream.start_over(feed, now);
            }
        }
    }

    /// Puts the events that were replayed in place of the item that stood for them, or notes that they are forgotten.
    pub(super) fn fill_in(&self, skipped: &Item, events: Option<Vec<Event>>, when: Moment) {
        let mut state = self.state.lock();
        let with_ordinary_pods = state.settings.is_some_and(|settings| settings.pods);
        let items = &mut state.streams[skipped.feed].items;
        let after = |item: &Item| if let News::Skipped { after, .. } = item.news { Some(after) } else { None };
        let is_it = |item: &Item| item.revision == skipped.revision && after(item) == after(skipped);
        let Some(place) = items.iter().position(is_it) else { return };
        let Some(events) = events else {
            if let News::Skipped { is_forgotten, .. } = &mut items[place].news {
                *is_forgotten = true;
            }
            return;
        };
        let replayed = events.into_iter().filter_map(|Event { revision, verb, record }| {
            let observation = Observation::of(&record, with_ordinary_pods)?;
            let observation = if verb == Verb::Deleted { observation.of_deletion() } else { observation }.into();
            Some(Item { revision, news: News::Seen { observation, verb, when }, ..skipped.clone() })
        });
        items.splice(place..=place, replayed);
    }

    /// What a post would say of the settings, without the cost of copying every item.
    pub(super) fn settings_if_ready(&self) -> Option<Settings> {
        self.state.lock().settings_if_ready()
    }

    /// `None` while history is off, or a watch does not show all that it needs.
    pub(super) fn post(&self) -> Option<Post> {
        let (state, now) = (self.state.lock(), self.now());
        let settings = state.settings_if_ready()?;
        let mut items: Vec<Item> = state.streams.iter().flat_map(|stream| stream.items.iter().cloned()).collect();
        let through = (0..FEEDS.len()).filter_map(|feed| state.late_since(feed, now)).min().unwrap_or(now);
        let reached = state.streams.each_ref().map(|stream| stream.reached);
        drop(state);
        items.sort_by_key(|item| item.revision);
        Some(Post { settings, items, reached, through })
    }
}
