//! What was read a moment ago, so that a workload with many addresses costs one read.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::decide::RECHECK;

pub(super) struct RecentReads<K, V> {
    reads: Mutex<BTreeMap<K, (Instant, V)>>,
    has_failed: fn(&V) -> bool,
}

impl<K: Ord + Clone, V: Clone> RecentReads<K, V> {
    pub fn new(has_failed: fn(&V) -> bool) -> Self {
        Self { reads: Mutex::default(), has_failed }
    }

    /// An earlier read serves only if it is younger than the claim's version, whose age is `age`. A failed one frees
    /// nothing, so it serves every claim, and is dated from its end: a workload that times out must not cost that wait
    /// for each of them.
    pub async fn get(&self, key: &K, age: Duration, read: impl Future<Output = V>) -> V {
        let serves =
            |(at, value): &(Instant, V)| at.elapsed() < RECHECK / 2 && (at.elapsed() < age || (self.has_failed)(value));
        let remembered = self.reads.lock().get(key).cloned();
        if let Some((_, value)) = remembered.filter(serves) {
            return value;
        }
        let began = Instant::now();
        let value = read.await;
        let read_at = if (self.has_failed)(&value) { Instant::now() } else { began };
        let mut reads = self.reads.lock();
        // Sweeping only as the map doubles keeps the cost of each read constant.
        if reads.insert(key.clone(), (read_at, value.clone())).is_none() && reads.len().is_power_of_two() {
            reads.retain(|_, (read_at, _)| read_at.elapsed() < RECHECK);
        }
        value
    }
}
