//! A replica or a run of the plugin: the real code, liable to pause or die.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Poll, Waker},
    time::Duration,
};

use cadastre_core::{Claim, Kind, Layout};
use cadastre_ledger::{Action, ClaimsWatch, Settings, Subscriber, upkeep};
use cadastre_uses::{
    Feed, Index, Ledger, Options,
    admission::Hook,
    feed::{Change, Record},
    load_balancer, node_block, pod_ip,
};
use futures::future::{join, select};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::{
    connection::Connection,
    profile::{GRACE, LONGEST_HOLD, LONGEST_SKEW, Weakness},
    run,
    world::World,
};

const PODS: Feed = Feed::Owners(Kind::Pod);

fn options() -> Options {
    Options { assigns_node_blocks: true, assigns_cluster_ips: true, ..Options::default() }
}

/// Counts what a process does to the ledger.
struct Tally(Arc<World>);

impl Subscriber for Tally {
    fn committed(&self, action: Action, _: &Claim, _: &Layout) {
        self.0.server().history.count(action.as_str());
    }

    fn lost_race(&self) {
        self.0.server().history.count("conflict");
    }
}

#[derive(Default)]
struct Life {
    is_serving: bool,
    is_dead: bool,
    pauses: usize,
    listed: BTreeSet<Feed>,
    frozen_until: BTreeMap<Feed, Instant>,
    woken_while_paused: Vec<Waker>,
}

pub struct Process {
    pub ledger: Ledger,
    pub hooks: Vec<Box<dyn Hook>>,
    connection: Arc<Connection>,
    life: Mutex<Life>,
}

impl Process {
    pub fn new(world: &Arc<World>, role: &str) -> Arc<Self> {
        let settings = Settings {
            grace: GRACE,
            quarantine: LONGEST_HOLD,
            most_pending_per_requester: world.one_of(&[3, 256]),
            seed: world.dice().u64(..),
            without: if let Some(Weakness::Without(safeguard)) = world.weakness { Some(safeguard) } else { None },
        };
        let name = format!("{role}-{}", world.server().next_revision()).into();
        let connection = Arc::new(Connection {
            world: world.clone(),
            name,
            skew: world.up_to(LONGEST_SKEW),
            is_sluggish: world.chance(50),
        });
        let ledger = Ledger::new(connection.clone(), settings, vec![Arc::new(Tally(world.clone()))]);
        ledger.update(|index| index.uses.assigns_node_blocks = true);
        Arc::new(Self { ledger, hooks: cadastre_uses::hooks(&options()), connection, life: Mutex::default() })
    }

    /// Starts as the webhook does: list, adopt, and only then serve.
    pub fn start_replica(world: &Arc<World>) -> Arc<Self> {
        let replica = Self::new(world, "replica");
        world.note("replica started", || replica.name().into());
        for feed in Feed::all() {
            replica.spawn(replica.clone().follow(feed));
        }
        let this = replica.clone();
        replica.spawn(async move {
            this.until_listed().await;
            this.ledger.until(|index| !index.uses.coverage.is_behind()).await;
            if this.world().weakness != Some(Weakness::NoAdoption) {
                upkeep::adopt_all(&this.ledger).await;
            }
            run::check(this.world(), |checker, state| checker.before_serving(state, this.name()));
            this.life.lock().is_serving = true;
            this.spawn(this.clone().run_node_controllers());
            if this.world().webhook.get().is_some() {
                let replica = this.clone();
                this.spawn(async move { load_balancer::controller::run(&replica.ledger).await });
            }
            if this.world().weakness != Some(Weakness::NoUpkeep) {
                upkeep::keep_up(&this.ledger).await;
            }
        });
        replica
    }

    /// They stop with the calm, so that nothing is in flight when leaks are looked for.
    async fn run_node_controllers(self: Arc<Self>) {
        let options = options();
        let mut both =
            pin!(join(node_block::controller::run(&self.ledger, &options), pod_ip::node_labels::run(&self.ledger)));
        poll_fn(|context| if self.world().is_calm() { Poll::Ready(()) } else { both.as_mut().poll(context).map(drop) })
            .await;
    }

    pub async fn until_listed(&self) {
        self.ledger.until(|_| self.life.lock().listed.len() == Feed::all().count()).await;
    }

    pub fn world(&self) -> &Arc<World> {
        &self.connection.world
    }

    pub fn name(&self) -> &str {
        &self.connection.name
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

    /// The watch delivers nothing for a while, and the process may not know.
    pub fn freeze(&self, feed: Feed, longest: Duration) {
        self.world().note("watch frozen", || format!("{feed:?} of {}", self.name()));
        self.life.lock().frozen_until.insert(feed, self.world().end_of_a_stall(longest));
    }

    /// Returns the place in the feed's log that the list reflects.
    pub async fn list(&self, feed: Feed) -> usize {
        let scope = self.ledger.read(|index| index.uses.coverage.wanted().clone());
        let (list, place) = self.world().server().list(feed);
        self.world().lag().await;
        self.life.lock().listed.insert(feed);
        self.ledger.update(|index| {
            list.apply_to(index);
            if feed == PODS && self.world().weakness != Some(Weakness::NoListForNewRanges) {
                index.uses.coverage.note_listed(scope);
            }
        });
        place
    }

    /// Each feed keeps its own order, and lags by its own amount.
    pub async fn follow(self: Arc<Self>, feed: Feed) {
        let world = self.world();
        let grew = world.server().log(feed).grew.clone();
        let is_slow = world.chance(world.profile.slow_watches);
        let mut place = self.list(feed).await;
        loop {
            let is_behind = |index: &Index| feed == PODS && index.uses.coverage.is_behind();
            if self.ledger.read(is_behind) {
                place = self.list(feed).await;
                continue;
            }
            let Some(change) = world.server().log(feed).changes.get(place).cloned() else {
                if feed == PODS {
                    select(pin!(grew.notified()), pin!(self.ledger.until(is_behind))).await;
                } else {
                    grew.notified().await;
                }
                continue;
            };
            world.lag().await;
            if is_slow && !world.is_calm() && world.chance(30) {
                world.stall(Duration::from_secs(world.one_of(&[2, 30]))).await;
            }
            let frozen_until = self.life.lock().frozen_until.remove(&feed);
            if let Some(thaw) = frozen_until {
                let is_noticed = feed == Feed::Claims && !world.is_calm() && world.chance(50);
                if is_noticed {
                    world.note("watch known to be broken", || self.name().into());
                    self.ledger.note_claims_watch(ClaimsWatch::Broken);
                }
                sleep_until(thaw).await;
                if is_noticed {
                    self.ledger.note_claims_watch(ClaimsWatch::Running);
                }
            }
            if world.has_mishap() {
                world.note("watch relisted", || format!("{feed:?} of {}", self.name()));
                place = self.list(feed).await;
            } else {
                if let Change::Put(Record::Object(uses)) = &change {
                    for live in uses {
                        world.server().checker.holds.shown(self.name(), live);
                    }
                }
                self.ledger.update(|index| change.apply_to(index));
                place += 1;
            }
        }
    }
}

/// The replicas of one run, each in its own place.
pub type Replicas = Arc<Mutex<Vec<Arc<Process>>>>;
