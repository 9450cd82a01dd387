//! Stores what the inbox has. Every replica runs this, and the head's version decides whose turn counts.
//!
//! The replica that wrote last remembers the open rows, and goes on at once. Any other gives it a few seconds, and then
//! reads those rows and takes over. It has the same events, with their true times, so the death of a writer loses nothing.

use std::{collections::HashSet, time::Duration};

use cadastre_core::UnixTime;
use cadastre_ledger::{Revision, StoreError};
use cadastre_uses::Feed;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{
    FEEDS, Inbox, Past,
    inbox::{Item, News, Post},
    observation::{Observation, Source},
    tracker::{Claims, Tracker},
};
use crate::{
    Moment, Period, Settings,
    store::{self, Draft, Error, Head, Shelf, Sizes},
};

const TICK: Duration = Duration::from_secs(1);
/// However many readers ask, a replica takes no more turns than this allows.
const SHORTEST_REST: Duration = Duration::from_millis(250);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(3);
/// How long another replica's turn is waited for, and how long if a reader is waiting too.
const PATIENCE: UnixTime = 5;
const SHORT_PATIENCE: UnixTime = 2;
/// With nothing to record, the head is still written this often. A gap begins at the last such write, and the cursors
/// must stay within what the API server remembers, which is 75 s on a busy resource.
const HEARTBEAT: UnixTime = 20;
/// Two clocks that differ by more than this are not merely out of step.
const MOST_SKEW: UnixTime = 60;
const SWEEP_INTERVAL: UnixTime = 3600;

type Cursors = [Option<Revision>; FEEDS.len()];

/// What a replica last saw of the stored history.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub through: UnixTime,
    pub bytes: usize,
}

pub struct Recorder<'a> {
    inbox: &'a Inbox,
    shelf: &'a dyn Shelf,
    past: &'a dyn Past,
    claims: Claims<'a>,
    progress: &'a Mutex<Option<Progress>>,
    /// The open rows, and the edition that they are of.
    memory: Option<(String, Tracker)>,
    /// When a reader asked, until the head has passed that second.
    asked: Option<UnixTime>,
    /// Since when a chore has been seen to be due.
    chore_due: Option<UnixTime>,
    last_sweep: Option<UnixTime>,
    /// When it began, by the wall clock and by the monotonic one.
    began: (UnixTime, Instant),
}

fn cursors_of(head: &Head, settings: &Settings) -> Cursors {
    let contents = &head.contents;
    let has_other_pods = contents.coverage.pods_since.is_some() != settings.pods;
    FEEDS.map(|(_, name)| {
        let is_sound = contents.home == head.uid && !(name == "pods" && has_other_pods);
        contents.cursors.get(name).copied().filter(|_| is_sound)
    })
}

/// When the skipped events happened. If the cursor is ahead of our own watch, another replica saw more than we did.
fn period_of(after: Revision, period: Period, cursor: Option<Revision>, through: UnixTime) -> Period {
    let is_ours = after > 0 && cursor.is_some_and(|cursor| cursor <= after);
    Period { from: if is_ours { period.from } else { through.min(period.until) }, ..period }
}

impl<'a> Recorder<'a> {
    pub fn new(
        inbox: &'a Inbox,
        shelf: &'a dyn Shelf,
        past: &'a dyn Past,
        claims: Claims<'a>,
        progress: &'a Mutex<Option<Progress>>,
    ) -> Self {
        let ((memory, asked, chore_due, last_sweep), began) = (Default::default(), (inbox.now(), Instant::now()));
        Self { inbox, shelf, past, claims, progress, memory, asked, chore_due, last_sweep, began }
    }

    /// Never returns.
    pub async fn run(mut self) {
        let inbox = self.inbox;
        let keep_time = async {
            loop {
                inbox.tick();
                sleep(TICK / 2).await;
            }
        };
        let record = async {
            let mut was_failing = false;
            loop {
                if self.asked.is_none() {
                    timeout(TICK.saturating_sub(SHORTEST_REST), inbox.wake.notified()).await.ok();
                }
                let result = self.step().await;
                let failure = result.err().filter(|error| !matches!(error, Error::Store(StoreError::Changed)));
                if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                    tracing::warn!(%error, "the history cannot be written; trying again");
                }
                was_failing = failure.is_some();
                sleep(if was_failing { REST_AFTER_FAILURE } else { SHORTEST_REST }).await;
            }
        };
        tokio::join!(keep_time, record);
    }

    async fn step(&mut self) -> Result<(), Error> {
        let (now, (oldest, may_replay)) = (self.inbox.now(), self.inbox.backlog());
        if self.inbox.settings().is_none() {
            (self.memory, self.asked, *self.progress.lock()) = (None, None, None);
            return Ok(());
        }
        self.asked.take_if(|asked| now - *asked > PATIENCE);
        if self.inbox.take_question() {
            self.asked = Some(now);
        }
        let is_stale =
            self.progress.lock().is_none_or(|progress| now.abs_diff(progress.through) >= HEARTBEAT.unsigned_abs());
        let has_waited = oldest.into_iter().chain(self.chore_due).any(|since| self.has_waited(since, now));
        if !(may_replay || has_waited || is_stale || self.asked.is_some()) {
            return Ok(());
        }
        match self.take_a_turn().await {
            Err(Error::Lost(id)) => self.give_up(&id).await?,
            result => result?,
        }
        if self.memory.is_some() && self.last_sweep.is_none_or(|last| now - last >= SWEEP_INTERVAL) {
            self.last_sweep = Some(now);
            store::sweep(self.shelf, now).await?;
        }
        Ok(())
    }

    fn has_waited(&self, since: UnixTime, now: UnixTime) -> bool {
        let patience = if self.asked.is_some() { SHORT_PATIENCE } else { PATIENCE };
        self.memory.is_some() || now.abs_diff(since) >= patience.unsigned_abs()
    }

    async fn read_head(&self) -> Result<Head, Error> {
        if let Some(head) = Head::read(self.shelf).await? {
            return Ok(head);
        }
        // The cursors must name the head's UID, which it has only once it is stored.
        let mut head = Head::default();
        head.contents.coverage.since = self.inbox.now();
        head.contents.coverage.through = head.contents.coverage.since;
        head.write(self.shelf).await?;
        Head::read(self.shelf).await?.ok_or(StoreError::Changed.into())
    }

    async fn take_a_turn(&mut self) -> Result<(), Error> {
        let Some(settings) = self.inbox.settings_if_ready() else { return Ok(()) };
        let mut head = self.read_head().await?;
        self.note_progress(&head);
        // A replica's clock was wrong. Left like this, the history would seem complete through any outage.
        if head.contents.coverage.through > self.inbox.now() + MOST_SKEW {
            head.contents.coverage.through = self.inbox.now() - HEARTBEAT;
        }
        self.memory.take_if(|(edition, _)| *edition != head.contents.edition);
        let cursors = cursors_of(&head, &settings);
        self.inbox.follow(cursors);
        self.replay(cursors, head.contents.coverage.through).await?;
        let Some(post) = self.inbox.post().filter(|post| post.settings == settings) else { return Ok(()) };

        let (now, through) = (self.inbox.now(), head.contents.coverage.through);
        head.contents.coverage.forget_before(self.steady_now().saturating_sub(settings.keep_seconds()));
        self.chore_due = store::is_anything_due(&head, Sizes::of(&settings)).then(|| self.chore_due.unwrap_or(now));
        let is_unattended = cursors.contains(&None) || now - through > 2 * HEARTBEAT;
        let mut waiting = post.items.iter().map(|item| item.arrived).chain(self.chore_due);
        let is_our_turn = waiting.any(|since| is_unattended || self.has_waited(since, now));
        let wants_heartbeat = self.asked.is_some() || now - through >= HEARTBEAT;
        if !(is_our_turn || (post.items.is_empty() && wants_heartbeat && post.through > through)) {
            self.asked.take_if(|asked| through > *asked);
            return Ok(());
        }

        let (mut draft, mut memory) = (Draft::new(self.shelf, head), None);
        if is_our_turn {
            // Taken out first, since it is wrong from here until the commit has succeeded.
            let remembered = self.memory.take().map(|(_, tracker)| tracker);
            match self.record(&mut draft, remembered, &post, cursors).await {
                Ok(tracker) => memory = Some((draft.start_an_edition(), tracker)),
                Err(error) => {
                    draft.abandon().await;
                    return Err(error);
                }
            }
        }
        let contents = &mut draft.head.contents;
        for (((_, name), reached), cursor) in FEEDS.into_iter().zip(post.reached).zip(cursors) {
            let stored = contents.cursors.entry(name.into()).or_default();
            *stored = reached.max(if is_our_turn { *stored } else { cursor.unwrap_or(0) });
        }
        contents.coverage.through = through.max(post.through);
        let head = draft.commit().await?;
        self.inbox.follow(cursors_of(&head, &settings));
        self.note_progress(&head);
        self.asked.take_if(|asked| head.contents.coverage.through > *asked);
        if memory.is_some() {
            self.memory = memory;
            self.chore_due = store::is_anything_due(&head, Sizes::of(&settings)).then_some(now);
        }
        Ok(())
    }

    /// The time, as far as the monotonic clock bears it out. A wall clock that jumps ahead must not erase the history.
    fn steady_now(&self) -> UnixTime {
        let (wall, monotonic) = self.began;
        self.inbox.now().min(wall.saturating_add_unsigned(monotonic.elapsed().as_secs()) + MOST_SKEW)
    }

    fn note_progress(&self, head: &Head) {
        *self.progress.lock() =
            Some(Progress { through: head.contents.coverage.through, bytes: head.contents.bytes() });
    }

    /// Asks the API server for the events that our own watches passed over, and that are not recorded.
    async fn replay(&self, cursors: Cursors, through: UnixTime) -> Result<(), StoreError> {
        let items = self.inbox.post().map(|post| post.items).unwrap_or_default();
        let replays = items.iter().map(|item| async move {
            // One that was forgotten is tried again, since another replica may have moved the cursor.
            let News::Skipped { after, period, .. } = item.news else { return Ok(()) };
            let events = match cursors[item.feed] {
                Some(cursor) => self.past.replay(FEEDS[item.feed].0, after.max(cursor), item.revision).await?,
                None => None,
            };
            let Period { from, until } = period_of(after, period, cursors[item.feed], through);
            self.inbox.fill_in(item, events, Moment::between(from, until));
            Ok::<(), StoreError>(())
        });
        try_join_all(replays.collect::<Vec<_>>()).await.map(drop)
    }

    /// Puts the post into the draft, and returns the open rows as they then are.
    async fn record(
        &self,
        draft: &mut Draft<'_>,
        remembered: Option<Tracker>,
        post: &Post,
        mut cursors: Cursors,
    ) -> Result<Tracker, Error> {
        let is_remembered = remembered.is_some();
        let mut tracker = remembered.unwrap_or_default();
        if !is_remembered {
            store::for_each_unsealed(self.shelf, &draft.head, |rows| tracker.restore(rows)).await?;
        }
        for item in &post.items {
            match (&item.news, cursors[item.feed]) {
                (_, Some(cursor)) if item.revision <= cursor => {}
                (News::Seen { observation, verb, when }, Some(_)) => {
                    tracker.observe(observation, Some(*verb), *when, self.claims);
                }
                // The list that is to come shows its outcome.
                (News::Seen { .. }, None) => {}
                (News::Skipped { after, period, .. }, cursor) => {
                    let gap = period_of(*after, *period, cursor, draft.head.contents.coverage.through);
                    cursors[item.feed] = Some(self.bridge(&mut draft.head, &mut tracker, item, gap, post).await?);
                }
            }
        }
        let head = &mut draft.head;
        head.contents.home.clone_from(&head.uid);
        let named = FEEDS.iter().zip(cursors).filter_map(|((_, name), cursor)| Some((String::from(*name), cursor?)));
        head.contents.cursors = named.collect();
        // The inbox has changed its mind about a list since the cursors were judged.
        if cursors.contains(&None) {
            return Err(StoreError::Changed.into());
        }

        let (changes, sizes) = (tracker.take_changes(), Sizes::of(&post.settings));
        draft.append(changes.rows, sizes).await?;
        if changes.needs_snapshot {
            draft.seal(tracker.open_rows()).await?;
        }
        draft.do_chores(sizes, || tracker.open_rows()).await?;
        Ok(tracker)
    }

    /// Compares a list with the open rows, since the events that led to it are lost. Returns the list's revision.
    async fn bridge(
        &self,
        head: &mut Head,
        tracker: &mut Tracker,
        item: &Item,
        mut gap: Period,
        post: &Post,
    ) -> Result<Revision, StoreError> {
        let (feed, coverage) = (FEEDS[item.feed].0, &mut head.contents.coverage);
        let is_of_pods = FEEDS[item.feed].1 == "pods";
        // What was there before it was first recorded may be as old as its object.
        let is_first = head.contents.home.is_empty();
        let gains_pods = is_of_pods && post.settings.pods && coverage.pods_since.is_none();
        let lost_pods = coverage.pods_since.filter(|_| is_of_pods && !post.settings.pods);
        if let Some(from) = lost_pods {
            coverage.add_earlier_pods(Period { from, until: gap.from });
            // Their rows end here though the pods run on, so that end must not look exact.
            gap.from = gap.from.min(gap.until - 2);
        }
        let start = Moment::between(if is_first || gains_pods { 0 } else { gap.from }, gap.until);
        let kind = if let Feed::Owners(kind) = feed { Some(kind.as_str()) } else { None };
        let (had_rows, mut listed) = (tracker.sources(kind).next().is_some(), HashSet::new());
        let mut each = |record| {
            if let Some(observation) = Observation::of(&record, post.settings.pods) {
                listed.extend(had_rows.then(|| observation.source.fingerprint()));
                tracker.observe(&observation, None, start, self.claims);
            }
        };
        let revision = self.past.list(feed, item.revision, &mut each).await?;
        if revision != item.revision {
            gap.until = self.inbox.now();
        }
        let is_gone = |source: &Source| had_rows && !listed.contains(&source.fingerprint());
        for source in tracker.sources(kind).filter(is_gone).collect::<Vec<_>>() {
            let gone = Observation { source, rows: Vec::new(), grant: None };
            tracker.observe(&gone, None, Moment::between(gap.from, gap.until), self.claims);
        }
        if !is_first || gap.until > coverage.through {
            coverage.add_gap(gap);
        }
        if is_of_pods {
            coverage.pods_since = post.settings.pods.then(|| coverage.pods_since.unwrap_or(gap.until));
        }
        Ok(revision)
    }

    /// A run's pages were not there. Unless another replica has replaced them, someone has deleted them.
    async fn give_up(&mut self, id: &str) -> Result<(), Error> {
        let mut draft = Draft::new(self.shelf, self.read_head().await?);
        if draft.head.contents.runs().any(|run| run.id == id) {
            tracing::warn!(
                pages = format!("{id}-*"),
                "pages of the history are missing or damaged; going on without them"
            );
            draft.head.contents.give_up(id);
            draft.commit().await?;
        }
        Ok(())
    }
}
