//! When the work queue starts each key.

use std::time::Duration;

use cadastre_core::Layout;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    Changed,
    fixture::{LINES_LOGGED, during, world},
    queue::{self, CONCURRENCY, Lane, Next, Reconciler},
};

type Key = usize;
/// For a key and the number of its earlier runs: how many seconds this run takes, and what it answers.
type Work = fn(Key, usize) -> (u64, Next);

struct Script {
    work: Work,
    began: Instant,
    affected: Mutex<Vec<(Key, Lane)>>,
    starts: Mutex<Vec<(u64, Key)>>,
}

impl Reconciler for &Script {
    type Key = Key;
    const JOB: &'static str = "follow the script";
    const FIRST_RETRY: Duration = Duration::from_secs(1);

    fn affected(&self, _: &[Changed]) -> Vec<(Key, Lane)> {
        std::mem::take(&mut self.affected.lock())
    }

    async fn reconcile(&self, key: &Key) -> Next {
        let earlier = self.starts.lock().iter().filter(|(_, other)| other == key).count();
        self.starts.lock().push((self.began.elapsed().as_secs(), *key));
        let (seconds, next) = (self.work)(*key, earlier);
        if seconds > 0 {
            sleep(Duration::from_secs(seconds)).await;
        }
        next
    }
}

/// Affects each key at its second, and returns the second and the key of every run that starts within an hour.
async fn starts(changes: impl IntoIterator<Item = (u64, Key, Lane)>, work: Work) -> Vec<(u64, Key)> {
    let script = Script { work, began: Instant::now(), affected: Mutex::default(), starts: Mutex::default() };
    let world = world();
    during(queue::run(&world.ledger, &script), async {
        for (second, key, lane) in changes {
            sleep_until(script.began + Duration::from_secs(second)).await;
            script.affected.lock().push((key, lane));
            world.ledger.update(|index| index.set_layout(Layout::default()));
        }
        sleep_until(script.began + Duration::from_hours(1)).await;
    })
    .await;
    script.starts.into_inner()
}

fn seconds_of(key: Key, starts: &[(u64, Key)]) -> Vec<u64> {
    starts.iter().filter(|(_, other)| *other == key).map(|(second, _)| *second).collect()
}

fn after(seconds: u64) -> Next {
    Next::After(Duration::from_secs(seconds), Lane::Due)
}

fn failure() -> Next {
    Next::Retry { why: "it is in the script".into(), longest: Duration::from_secs(10), lane: Lane::Due }
}

#[tokio::test(start_paused = true)]
async fn work_is_taken_in_the_order_that_it_fell_due() {
    // From second 1 all places are taken, until one comes free at second 11. Key 2 falls due by its timer at second 3.
    let busy = (100..100 + CONCURRENCY).map(|key| (1, key, Lane::Due));
    let later = [(2, 3, Lane::Due), (4, 1, Lane::Due), (5, 3, Lane::Due)];
    let work: Work = |key, earlier| match (key, earlier) {
        (2, 0) => (0, after(3)),
        (100, _) => (10, Next::Done),
        (101.., _) => (100, Next::Done),
        _ => (1, Next::Done),
    };
    let mut starts = starts([(0, 2, Lane::Due)].into_iter().chain(busy).chain(later), work).await;
    starts.retain(|(_, key)| *key < 100);
    assert_eq!(starts, [(0, 2), (11, 3), (12, 2), (13, 1)]);
}

#[tokio::test(start_paused = true)]
async fn full_lanes_of_polls_cannot_hold_up_work_that_is_due() {
    let polls = (100..300).map(|key| (0, key, if key < 200 { Lane::Slow } else { Lane::Poll }));
    let starts = starts(polls.chain([(5, 1, Lane::Due), (6, 199, Lane::Due)]), |_, _| (1000, Next::Done)).await;
    assert_eq!(seconds_of(1, &starts), [5], "a new key");
    assert_eq!(seconds_of(199, &starts), [6], "a key that was waiting in the slow lane");
}

#[tokio::test(start_paused = true)]
async fn a_long_line_of_due_work_cannot_starve_the_polls() {
    let due = (100..300).map(|key| (0, key, Lane::Due));
    let starts = starts(due.chain([(5, 1, Lane::Poll), (5, 2, Lane::Slow)]), |_, _| (10, Next::Done)).await;
    assert_eq!([1, 2].map(|key| seconds_of(key, &starts)), [[10], [10]]);
}

#[tokio::test(start_paused = true)]
async fn the_back_off_doubles_up_to_its_cap_and_starts_afresh_after_a_success() {
    let work: Work = |_, earlier| match earlier {
        0..6 | 7..9 => (0, failure()),
        6 => (0, after(100)),
        _ => (0, Next::Done),
    };
    let seconds = seconds_of(1, &starts([(0, 1, Lane::Due)], work).await);
    let pauses: Vec<u64> = seconds.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!(pauses, [1, 2, 4, 8, 10, 10, 100, 1, 2]);
    assert_eq!(LINES_LOGGED.get(), 2, "one line for each run of failures");
}

#[tokio::test(start_paused = true)]
async fn a_key_never_runs_twice_at_once_and_runs_again_if_it_was_affected_meanwhile() {
    for (label, affected, expected) in [
        ("once", &[0][..], &[0][..]),
        ("while it runs", &[0, 3], &[0, 10]),
        ("often while it runs", &[0, 3, 4, 5], &[0, 10]),
        ("while it runs again", &[0, 3, 13], &[0, 10, 20]),
        ("after it has run", &[0, 15], &[0, 15]),
    ] {
        let starts = starts(affected.iter().map(|second| (*second, 1, Lane::Due)), |_, _| (10, Next::Done)).await;
        assert_eq!(seconds_of(1, &starts), expected, "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_takes_the_place_of_a_timer() {
    let work: Work = |_, earlier| (0, if earlier == 0 { after(100) } else { Next::Done });
    assert_eq!(starts([(0, 1, Lane::Due), (5, 1, Lane::Due)], work).await, [(0, 1), (5, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_race_that_is_always_lost_is_run_ever_more_rarely() {
    let runs = starts([(0, 1, Lane::Due)], |_, _| (0, Next::Raced { longest: Duration::from_secs(4) })).await;
    assert_eq!(runs[..5], [(0, 1), (1, 1), (3, 1), (7, 1), (11, 1)]);
}
