//! Rows in a short notation, and a shelf in memory that can fail.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use async_trait::async_trait;
use cadastre_api::IPHistoryPageSpec;
use cadastre_core::{PoolKind, UnixTime, list};
use cadastre_ledger::StoreError;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    Moment, Role, Row, State,
    store::{Shelf, StoredPage},
};

pub const ADDRESS: &str = "10.9.0.1";
const STATES: [(&str, State); 4] =
    [("use", State::InUse), ("found", State::Found), ("held", State::Held), ("reserved", State::Reserved)];

/// Reads rows such as `a use 10-30, b held 30~50-`, in which `30~50` is a moment that is not known exactly.
pub fn rows(text: &str) -> Vec<Row> {
    let moment = |text: &str| {
        let (earliest, latest) = text.split_once('~').unwrap_or((text, text));
        Some(Moment::between(earliest.parse().ok()?, latest.parse().ok()?))
    };
    let row = |text: &str| {
        let [name, state, from, until] = text.split([' ', '-']).collect::<Vec<_>>()[..] else { panic!("{text}") };
        Row {
            address: ADDRESS.parse().unwrap(),
            holder: format!("pod/shop/{name}").into(),
            uid: "".into(),
            state: STATES.iter().find(|(word, _)| *word == state).unwrap().1,
            role: match name {
                "listed" => Role::Listed,
                "lb" => Role::For(PoolKind::LoadBalancer),
                _ => Role::For(PoolKind::Pod),
            },
            from: moment(from).unwrap(),
            until: moment(until),
            node: "".into(),
            details: cadastre_core::Shared::default(),
        }
    };
    text.split(", ").map(row).collect()
}

pub fn shown(rows: &[Row]) -> String {
    let moment = |it: Moment| {
        if it.earliest() == it.latest() {
            it.latest().to_string()
        } else {
            format!("{}~{}", it.earliest(), it.latest())
        }
    };
    list(rows.iter().map(|row| {
        let state = STATES.iter().find(|(_, state)| *state == row.state).unwrap().0;
        let name = row.holder.rsplit('/').next().unwrap();
        format!("{name} {state} {}-{}", moment(row.from), row.until.map(moment).unwrap_or_default())
    }))
}

/// A wall clock that follows tokio's.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn milliseconds(self) -> i64 {
        1_800_000_000_000 + i64::try_from(self.0.elapsed().as_millis()).unwrap()
    }

    pub fn now(self) -> UnixTime {
        self.milliseconds() / 1000
    }
}

pub struct FakeShelf {
    pub clock: Clock,
    pub pages: Mutex<BTreeMap<String, (StoredPage, UnixTime)>>,
    pub reads: AtomicUsize,
    /// The percentage of requests that are lost, and the same for their replies.
    pub faults: AtomicUsize,
    pub dice: Mutex<fastrand::Rng>,
    versions: AtomicUsize,
}

impl FakeShelf {
    pub fn new(seed: u64) -> Self {
        let (pages, reads, faults, versions) = Default::default();
        Self { clock: Clock::start(), pages, reads, faults, versions, dice: fastrand::Rng::with_seed(seed).into() }
    }

    pub fn bytes(&self) -> usize {
        self.pages.lock().values().map(|(page, _)| serde_json::to_string(&page.spec).unwrap().len()).sum()
    }

    async fn travel(&self) -> Result<(), StoreError> {
        let (delay, roll) = {
            let mut dice = self.dice.lock();
            (dice.u64(..20), dice.usize(..100))
        };
        sleep(Duration::from_millis(delay)).await;
        if roll < self.faults.load(Ordering::Relaxed) { Err(StoreError::Uncertain("lost".into())) } else { Ok(()) }
    }
}

#[async_trait]
impl Shelf for FakeShelf {
    async fn read(&self, name: &str) -> Result<Option<StoredPage>, StoreError> {
        self.travel().await?;
        self.reads.fetch_add(1, Ordering::Relaxed);
        Ok(self.pages.lock().get(name).map(|(page, _)| page.clone()))
    }

    async fn write(&self, name: &str, version: Option<&str>, spec: IPHistoryPageSpec) -> Result<(), StoreError> {
        self.travel().await?;
        {
            let mut pages = self.pages.lock();
            let old = pages.get(name).map(|(page, _)| page);
            if old.map(|page| page.version.as_str()) != version {
                return Err(StoreError::Changed);
            }
            let version = self.versions.fetch_add(1, Ordering::Relaxed).to_string();
            let uid = old.map_or(version.clone(), |page| page.uid.clone());
            pages.insert(name.into(), (StoredPage { spec, uid, version }, self.clock.now()));
        }
        self.travel().await
    }

    async fn remove(&self, name: &str) -> Result<(), StoreError> {
        self.travel().await?;
        self.pages.lock().remove(name);
        Ok(())
    }

    async fn names(&self) -> Result<Vec<(String, UnixTime)>, StoreError> {
        Ok(self.pages.lock().iter().map(|(name, (_, created))| (name.clone(), *created)).collect())
    }
}
