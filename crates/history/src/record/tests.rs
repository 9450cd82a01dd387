//! Replicas that record a churning cluster while they crash, lose requests and fall behind. Time is simulated.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_trait::async_trait;
use cadastre_core::{Claim, Kind, Live, Origin, Owner, UnixTime};
use cadastre_ledger::{Revision, StoreError, Stored};
use cadastre_uses::{Feed, feed::Record};
use parking_lot::Mutex;
use tokio::{task::JoinHandle, time::sleep};

use super::{Event, FEEDS, Inbox, Past, Recorder, Verb};
use crate::{
    Period, Settings,
    fixture::FakeShelf,
    store::{Found, Head, Question, look_up},
};

const SERVICES: Feed = Feed::Owners(Kind::Service);
/// Small, so that rows pass through the journal into volumes. None is dropped.
const SETTINGS: Settings = Settings { keep: Duration::from_hours(24), max_size: 96 << 10, pods: false };

struct World {
    shelf: FakeShelf,
    log: Mutex<Vec<(Feed, Event)>>,
    /// The API server remembers the events after this one.
    oldest: Mutex<Revision>,
    /// When each Service lived, by its name.
    truth: Mutex<BTreeMap<String, Period>>,
}

/// The first revision is that of the empty cluster.
const EMPTY: Revision = 1;

impl World {
    fn new(seed: u64) -> Arc<Self> {
        let (log, oldest, truth) = Default::default();
        Self { shelf: FakeShelf::new(seed), log, oldest, truth }.into()
    }

    fn revision(&self) -> Revision {
        EMPTY + self.log.lock().len() as u64
    }

    fn roll(&self, sides: u64) -> u64 {
        self.shelf.dice.lock().u64(..sides)
    }

    fn events(&self, after: Revision, up_to: Revision) -> Vec<(Feed, Event)> {
        let place = |revision: Revision| usize::try_from(revision - EMPTY).unwrap();
        self.log.lock()[place(after)..place(up_to)].to_vec()
    }

    /// Stores or deletes a Service and its claim.
    fn write(&self, number: u64, verb: Verb) {
        let (name, now) = (format!("s{number}"), self.shelf.clock.now());
        let (owner, address) =
            (Owner::new(Kind::Service, "a", &name), format!("10.96.0.{}", number % 256).parse().unwrap());
        let mut truth = self.truth.lock();
        let life = truth.entry(owner.to_string()).or_insert(Period { from: now, until: UnixTime::MAX });
        if verb == Verb::Deleted {
            life.until = now;
        }
        let claim = Claim {
            requester: Some(name.clone().into()),
            ..Claim::new(address, Some(owner.clone()), Origin::Assigned)
        };
        let claim = Record::Claim(Stored { claim, uid: name.as_str().into(), revision: 0, created: life.from }.into());
        let service =
            Record::Object(vec![Live { created: life.from, ..Live::new(owner, &name, vec![address]) }.into()]);
        for (feed, record) in [(Feed::Claims, claim), (SERVICES, service)] {
            let revision = self.revision() + 1;
            self.log.lock().push((feed, Event { revision, verb, record }));
        }
    }

    async fn churn(&self, numbers: std::ops::Range<u64>) {
        for number in numbers {
            self.write(number, Verb::Added);
            if let Some(old) = number.checked_sub(5) {
                self.write(old, Verb::Deleted);
            }
            sleep(Duration::from_millis(self.roll(700))).await;
        }
    }

    fn start_a_replica(self: &Arc<Self>) -> JoinHandle<()> {
        let world = self.clone();
        tokio::spawn(async move {
            let (clock, progress) = (world.shelf.clock, Mutex::default());
            let inbox = Inbox::new(move || clock.milliseconds());
            inbox.configure(Some(SETTINGS));
            let recorder = Recorder::new(&inbox, &world.shelf, &*world, &|_| None, &progress);
            tokio::join!(recorder.run(), world.watch(&inbox));
        })
    }

    async fn watch(&self, inbox: &Inbox) {
        let mut reached = self.revision();
        for (feed, _) in FEEDS {
            inbox.note_list(feed, reached, Duration::ZERO, true);
            inbox.note_current(feed);
        }
        loop {
            sleep(Duration::from_millis(100)).await;
            for (feed, event) in self.events(reached, self.revision()) {
                inbox.note_event(feed, event.revision, Some((event.verb, &event.record)));
                reached = event.revision;
            }
            for (feed, _) in FEEDS {
                inbox.note_event(feed, reached, None);
            }
        }
    }

    /// Lets the replicas finish. Every Service must then be there once and within its true times, or have lived in a gap.
    async fn check(&self) -> Found {
        self.shelf.faults.store(0, Ordering::Relaxed);
        sleep(Duration::from_secs(30)).await;
        let found = look_up(&self.shelf, &Question::EVERYTHING).await.unwrap().unwrap();
        assert!(found.coverage.cuts.is_empty());
        for (name, life) in &*self.truth.lock() {
            let rows: Vec<_> = found.rows.iter().filter(|row| *row.holder == **name).collect();
            let [row] = rows[..] else {
                let is_in_a_gap =
                    found.coverage.gaps.iter().any(|gap| gap.from <= life.from && life.until <= gap.until);
                assert!(
                    rows.is_empty() && is_in_a_gap,
                    "{name} lived {life:?}, and has {rows:?}: {:?}",
                    found.coverage
                );
                continue;
            };
            let is_right = |moment: crate::Moment, time| moment.earliest() - 1 <= time && time <= moment.latest();
            assert!(is_right(row.from, life.from), "{life:?} {row:?}");
            assert!(
                row.until.map_or(life.until == UnixTime::MAX, |until| is_right(until, life.until)),
                "{life:?} {row:?}"
            );
        }
        found
    }
}

#[async_trait]
impl Past for World {
    async fn replay(&self, feed: Feed, after: Revision, up_to: Revision) -> Result<Option<Vec<Event>>, StoreError> {
        sleep(Duration::from_secs(1)).await;
        let events = self.events(after, up_to).into_iter().filter(|(its, _)| *its == feed).map(|(_, event)| event);
        Ok((after >= *self.oldest.lock()).then(|| events.collect()))
    }

    async fn list(
        &self,
        feed: Feed,
        revision: Revision,
        each: &mut (dyn FnMut(Record) + Send),
    ) -> Result<Revision, StoreError> {
        let mut objects = BTreeMap::new();
        for (_, event) in self.events(EMPTY, revision).into_iter().filter(|(its, _)| *its == feed) {
            let uid = match &event.record {
                Record::Claim(stored) => stored.uid.to_string(),
                Record::Object(uses) => uses[0].uid.to_string(),
                _ => unreachable!(),
            };
            objects.insert(uid, (event.verb != Verb::Deleted).then_some(event.record));
        }
        objects.into_values().flatten().for_each(each);
        Ok(revision)
    }
}

/// Replaces one replica after another, with a pause in between, until the churn is over.
async fn churn_under_crashes(seed: u64, replicas: usize, longest_pause: u64) -> Found {
    let world = World::new(seed);
    let mut running: Vec<_> = (0..replicas).map(|_| world.start_a_replica()).collect();
    sleep(Duration::from_secs(5)).await;
    world.shelf.faults.store(5, Ordering::Relaxed);
    for round in 0..8 {
        world.churn(round * 50..round * 50 + 45).await;
        let victim = usize::try_from(world.roll(replicas as u64)).unwrap();
        running[victim].abort();
        world.churn(round * 50 + 45..round * 50 + 50).await;
        sleep(Duration::from_millis(world.roll(longest_pause))).await;
        running[victim] = world.start_a_replica();
    }
    let found = world.check().await;
    assert!(!Head::read(&world.shelf).await.unwrap().unwrap().contents.volumes.is_empty(), "it got as far as a seal");
    found
}

#[tokio::test(start_paused = true)]
async fn crashes_and_lost_replies_neither_lose_nor_double_a_record() {
    for (seed, replicas) in (0..12).zip([1, 2, 3].into_iter().cycle()) {
        let Found { coverage, rows } = churn_under_crashes(seed, replicas, 5000).await;
        assert_eq!((rows.len(), coverage.gaps), (400, Vec::new()), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_takes_over_knows_the_true_times_and_who_asked() {
    let world = World::new(0);
    let first = world.start_a_replica();
    sleep(Duration::from_secs(5)).await;
    let _second = world.start_a_replica();
    sleep(Duration::from_secs(5)).await;
    world.churn(0..20).await;
    first.abort();
    world.churn(20..40).await;
    for row in world.check().await.rows {
        assert!(row.is_exact() && *row.holder == format!("service/a/{}", row.details.by), "{row:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_time_that_no_one_remembers_is_a_gap() {
    let world = World::new(0);
    let first = world.start_a_replica();
    sleep(Duration::from_secs(5)).await;
    world.churn(0..20).await;
    first.abort();
    world.churn(20..40).await;
    *world.oldest.lock() = world.revision();
    let _second = world.start_a_replica();
    let Found { coverage, rows } = world.check().await;
    assert!(coverage.gaps.len() == 1 && rows.len() < 40 && rows.iter().any(|row| !row.is_exact()), "{coverage:?}");
}

#[tokio::test(start_paused = true)]
async fn lost_pages_cost_their_own_rows_and_orphans_are_swept() {
    let world = World::new(0);
    let first = world.start_a_replica();
    sleep(Duration::from_secs(5)).await;
    world.churn(0..300).await;
    sleep(Duration::from_secs(5)).await;
    first.abort();
    let lost = Head::read(&world.shelf).await.unwrap().unwrap().contents.snapshot.remove(0);
    world.shelf.pages.lock().remove(&lost.page_name(0));
    sleep(Duration::from_mins(20)).await;

    let _second = world.start_a_replica();
    world.churn(300..320).await;
    sleep(Duration::from_secs(30)).await;
    let Found { coverage, rows } = look_up(&world.shelf, &Question::EVERYTHING).await.unwrap().unwrap();
    assert!(!coverage.gaps.is_empty());
    assert_eq!(rows.iter().filter(|row| row.until.is_none()).count(), 5);
    assert!(!world.shelf.pages.lock().contains_key(&lost.index_name()));
}

#[tokio::test(start_paused = true)]
async fn a_head_from_the_future_is_brought_back() {
    let world = World::new(0);
    let _replica = world.start_a_replica();
    sleep(Duration::from_secs(5)).await;
    let mut head = Head::read(&world.shelf).await.unwrap().unwrap();
    head.contents.coverage.through += 1_000_000;
    head.write(&world.shelf).await.unwrap();
    assert!(world.check().await.coverage.through <= world.shelf.clock.now());
}

#[tokio::test(start_paused = true)]
async fn an_event_that_follows_a_pause_is_dated_to_all_of_it() {
    let world = World::new(0);
    let clock = world.shelf.clock;
    let inbox = Inbox::new(move || clock.milliseconds());
    inbox.configure(Some(SETTINGS));
    for (feed, _) in FEEDS {
        inbox.note_list(feed, EMPTY, Duration::ZERO, true);
        inbox.note_current(feed);
    }
    inbox.tick();
    world.write(0, Verb::Deleted);
    sleep(Duration::from_millis(2600)).await;
    let (feed, event) = world.events(EMPTY, world.revision()).remove(1);
    inbox.note_event(feed, event.revision, Some((event.verb, &event.record)));
    let news = inbox.post().unwrap().items.pop().unwrap().news;
    assert!(matches!(news, super::inbox::News::Seen { when, .. } if !when.is_exact()), "{news:?}");
}
