//! What every part of one run shares: the API server and the dice.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    api_server::ApiServer,
    process::Process,
    profile::{Profile, Weakness},
    scheduler::Scheduler,
};

pub struct World {
    pub profile: Profile,
    pub weakness: Option<Weakness>,
    pub scheduler: Scheduler,
    /// Whom the API server calls about a replica's own patch of a Service. Only runs with load balancers have it.
    pub webhook: OnceLock<Weak<Mutex<Vec<Arc<Process>>>>>,
    server: Mutex<ApiServer>,
    random: Mutex<Rng>,
    is_calm: AtomicBool,
    /// When the last long delay so far ends.
    stalled_until: Mutex<Option<Instant>>,
}

impl World {
    pub fn new(seed: u64, weakness: Option<Weakness>, keeps_history: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            profile: Profile::draw(&mut random),
            weakness,
            scheduler: Scheduler::default(),
            webhook: OnceLock::new(),
            server: Mutex::new(ApiServer::new(keeps_history)),
            random: Mutex::new(random),
            is_calm: AtomicBool::new(false),
            stalled_until: Mutex::default(),
        }
    }

    pub fn server(&self) -> MutexGuard<'_, ApiServer> {
        self.server.lock()
    }

    pub fn note(&self, what: &'static str, detail: impl FnOnce() -> String) {
        self.server().history.note(what, detail);
    }

    pub fn dice(&self) -> Rng {
        self.random.lock().fork()
    }

    pub fn chance(&self, percent: u32) -> bool {
        self.dice().u32(..100) < percent
    }

    pub fn one_of<T: Clone>(&self, options: &[T]) -> T {
        options[self.dice().usize(..options.len())].clone()
    }

    pub fn up_to(&self, longest: Duration) -> Duration {
        Duration::from_millis(self.dice().u64(..=u64::try_from(longest.as_millis()).unwrap()))
    }

    pub fn is_calm(&self) -> bool {
        self.is_calm.load(Ordering::Relaxed)
    }

    pub fn set_calm(&self, is_calm: bool) {
        self.is_calm.store(is_calm, Ordering::Relaxed);
    }

    pub fn has_mishap(&self) -> bool {
        !self.is_calm() && self.dice().u32(..1000) < self.profile.mishaps
    }

    /// The time that a message takes: usually milliseconds, sometimes longer than the grace.
    pub async fn lag(&self) {
        if !self.is_calm() && self.dice().u32(..1000) < self.profile.stalls {
            self.stall(Duration::from_millis(self.one_of(&[100, 100, 1000, 1000, 1000, 8000, 30_000, 100_000]))).await;
        } else if self.chance(70) {
            sleep(self.up_to(Duration::from_millis(5))).await;
        }
    }

    pub async fn stall(&self, longest: Duration) {
        sleep_until(self.end_of_a_stall(longest)).await;
    }

    pub fn end_of_a_stall(&self, longest: Duration) -> Instant {
        let until = Instant::now() + self.up_to(longest);
        let mut latest = self.stalled_until.lock();
        *latest = Some(until).max(*latest);
        until
    }

    pub async fn until_no_stall_is_left(&self) {
        loop {
            let Some(until) = self.stalled_until.lock().take() else { return };
            sleep_until(until).await;
        }
    }
}
