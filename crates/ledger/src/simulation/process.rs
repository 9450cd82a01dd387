//! A replica or a run of the plugin: the real ledger, behind a bad network, liable to pause or die.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    sync::Arc,
    task::{Poll, Waker},
    time::Duration,
};

use cadastre_core::{Address, Claim, Labels, Live, Owner, Scale, UnixTime, Workload};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until, timeout},
};

use super::{GRACE, LONGEST_HOLD, LONGEST_SKEW, Weakness, api_server::ApiServer, node_controller, world::World};
use crate::{Change, Feed, Ledger, Record, Settings, Store, StoreError, Stored};

/// As long as the real store waits.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Connection {
    pub world: Arc<World>,
    pub name: Arc<str>,
    /// How far this process's wall clock is ahead.
    skew: Duration,
}

impl Connection {
    /// Once sent, a request may land at any time, whatever has become of its sender.
    pub async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut ApiServer, &str) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (world, name) = (self.world.clone(), self.name.clone());
        world.server().history.count("request sent");
        let (reply, replied) = oneshot::channel();
        self.world.scheduler.spawn(async move {
            world.lag().await;
            if world.has_mishap() {
                return world.note("request lost", || format!("from {name}"));
            }
            if reply.is_closed() {
                world.note("request is late", || format!("from {name}"));
            }
            let result = request(&mut world.server(), &name);
            world.lag().await;
            if world.has_mishap() {
                return world.note("reply lost", || format!("to {name}"));
            }
            reply.send(result).ok();
        });
        let patience = if self.world.has_mishap() { self.world.up_to(Duration::from_millis(3)) } else { PATIENCE };
        let reply = timeout(patience, replied).await.ok().and_then(Result::ok);
        reply.unwrap_or_else(|| Err(StoreError::Uncertain("no reply".into())))
    }
}

impl Store for Connection {
    async fn create(&self, claim: &Claim) -> Result<Stored, StoreError> {
        let claim = claim.clone();
        self.call(move |server, by| server.write_claim(by, None, &claim)).await
    }

    async fn update(&self, old: &Stored, new: &Claim) -> Result<Stored, StoreError> {
        let (old, new) = (old.revision, new.clone());
        self.call(move |server, by| server.write_claim(by, Some(old), &new)).await
    }

    async fn delete(&self, old: &Stored) -> Result<(), StoreError> {
        let only = (self.world.weakness != Some(Weakness::NoDeletePreconditions)).then_some(old.revision);
        let address = old.claim.address;
        if self.name.starts_with("replica") {
            self.world.server().check_freeing(&self.name, old);
        }
        self.call(move |server, by| server.delete_claim(by, address, only)).await
    }

    async fn read_claim(&self, address: Address) -> Result<Option<Stored>, StoreError> {
        self.call(move |server, _| Ok(server.claims.get(&address).map(|stored| Stored::clone(stored)))).await
    }

    async fn read_owner(&self, owner: &Owner) -> Result<Option<Live>, StoreError> {
        let owner = owner.clone();
        self.call(move |server, _| Ok(server.objects.get(&owner).map(|object| Live::clone(&object.live)))).await
    }

    async fn fence_node(&self, node: &Owner, _: &str) -> Result<Option<Live>, StoreError> {
        let node = node.clone();
        self.call(move |server, _| Ok(server.edit("node fenced", &node, |_| ()))).await
    }

    async fn read_scale(&self, workload: &Workload) -> Result<Option<Scale>, StoreError> {
        let workload = workload.clone();
        self.call(move |server, _| Ok(server.scales.get(&workload).copied())).await
    }

    async fn read_namespace(&self, _: &str) -> Result<Option<Labels>, StoreError> {
        self.call(|_, _| Ok(Some(Labels::new()))).await
    }

    async fn has_ip_address(&self, address: Address) -> Result<bool, StoreError> {
        self.call(move |server, _| Ok(server.ip_addresses.contains(&address))).await
    }

    #[expect(clippy::cast_possible_truncation, reason = "whole seconds are wanted")]
    fn now(&self) -> UnixTime {
        (self.world.server().history.seconds() + self.skew.as_secs_f64()) as UnixTime
    }
}

#[derive(Default)]
struct Life {
    is_serving: bool,
    is_dead: bool,
    pauses: usize,
    frozen_until: BTreeMap<Feed, Instant>,
    woken_while_paused: Vec<Waker>,
}

pub struct Process {
    pub ledger: Ledger<Connection>,
    life: Mutex<Life>,
}

impl Process {
    pub fn new(world: &Arc<World>, role: &str) -> Arc<Self> {
        let settings = Settings {
            grace: GRACE,
            quarantine: LONGEST_HOLD,
            most_pending_per_requester: world.one_of(&[3, 256]),
            assigns_node_blocks: true,
            seed: world.dice().u64(..),
            without: if let Some(Weakness::Without(safeguard)) = world.weakness { Some(safeguard) } else { None },
        };
        let name = format!("{role}-{}", world.server().next_revision()).into();
        let connection = Connection { world: world.clone(), name, skew: world.up_to(LONGEST_SKEW) };
        let counter = world.clone();
        let ledger = Ledger::new(connection, settings)
            .with_journal(move |action, _, _| counter.server().history.count(action.as_str()));
        Arc::new(Self { ledger, life: Mutex::default() })
    }

    /// Starts as the webhook does: list, adopt, and only then serve.
    pub fn start_replica(world: &Arc<World>) -> Arc<Self> {
        let replica = Self::new(world, "replica");
        world.note("replica started", || replica.name().into());
        for feed in Feed::ALL {
            replica.spawn(replica.clone().follow(feed));
        }
        let this = replica.clone();
        replica.spawn(async move {
            this.ledger.until_listed().await;
            if this.world().weakness != Some(Weakness::NoAdoption) {
                this.ledger.adopt_all().await;
            }
            this.world().server().checker.before_serving(this.name());
            this.life.lock().is_serving = true;
            this.spawn(node_controller::run(this.clone()));
            if this.world().weakness != Some(Weakness::NoUpkeep) {
                this.ledger.keep_up().await;
            }
        });
        replica
    }

    pub fn world(&self) -> &Arc<World> {
        &self.ledger.store().world
    }

    pub fn name(&self) -> &str {
        &self.ledger.store().name
    }

    pub fn is_serving(&self) -> bool {
        let life = self.life.lock();
        life.is_serving && !life.is_dead
    }

    pub fn is_dead(&self) -> bool {
        self.life.lock().is_dead
    }

    /// A task that stops at whatever await it has reached when the process is paused or killed.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let (this, mut task) = (self.clone(), Box::pin(task));
        self.world().scheduler.spawn(poll_fn(move |context| {
            let mut life = this.life.lock();
            if life.is_dead {
                return Poll::Ready(());
            }
            if life.pauses > 0 {
                life.woken_while_paused.push(context.waker().clone());
                return Poll::Pending;
            }
            drop(life);
            task.as_mut().poll(context)
        }));
    }

    pub fn kill(&self) {
        self.life.lock().is_dead = true;
    }

    pub async fn pause(&self, longest: Duration) {
        self.world().note("process paused", || self.name().into());
        self.life.lock().pauses += 1;
        self.world().stall(longest).await;
        self.world().note("process resumed", || self.name().into());
        let mut life = self.life.lock();
        life.pauses -= 1;
        life.woken_while_paused.drain(..).for_each(Waker::wake);
    }

    /// The watch delivers nothing for a while, and the process does not know.
    pub fn freeze(&self, feed: Feed, longest: Duration) {
        self.world().note("watch frozen", || format!("{feed:?} of {}", self.name()));
        self.life.lock().frozen_until.insert(feed, self.world().end_of_a_stall(longest));
    }

    /// Returns the place in the feed's log that the list reflects.
    pub async fn list(&self, feed: Feed) -> usize {
        let (list, place) = self.world().server().list(feed);
        self.world().lag().await;
        self.ledger.apply(list);
        place
    }

    /// Each feed keeps its own order, and lags by its own amount.
    pub async fn follow(self: Arc<Self>, feed: Feed) {
        let world = self.world();
        let grew = world.server().log(feed).grew.clone();
        let is_slow = world.chance(world.profile.slow_watches);
        let mut place = self.list(feed).await;
        loop {
            let Some(change) = world.server().log(feed).changes.get(place).cloned() else {
                grew.notified().await;
                continue;
            };
            world.lag().await;
            if is_slow && !world.is_calm() && world.chance(30) {
                world.stall(Duration::from_secs(world.one_of(&[2, 30]))).await;
            }
            let frozen_until = self.life.lock().frozen_until.remove(&feed);
            if let Some(thaw) = frozen_until {
                sleep_until(thaw).await;
            }
            if world.has_mishap() {
                world.note("watch relisted", || format!("{feed:?} of {}", self.name()));
                place = self.list(feed).await;
            } else {
                if let Change::Put(Record::Live(live)) = &change {
                    world.server().checker.holds.shown(self.name(), live);
                }
                self.ledger.apply(change);
                place += 1;
            }
        }
    }
}
