//! An index joined to a store, and the one way in which a claim is written.

use std::{sync::Arc, time::Duration};

use cadastre_core::{Address, Claim, Transition};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::{
    barrier::Barrier,
    index::{Changed, Index},
    local::LocalState,
    settings::Settings,
    store::{Store, StoreError, Stored},
    subscriber::{Action, Subscriber},
    uses::Uses,
};

/// A departure must be remembered until upkeep has acted on it, which is shortly after the grace.
const DEPARTURE_MARGIN: Duration = Duration::from_secs(10);

pub struct Ledger<U: Uses> {
    store: Arc<U::Store>,
    pub(crate) settings: Settings,
    /// No guard of it leaves this file, so it cannot be held across an await.
    index: Mutex<Arc<Index<U>>>,
    /// Where both are needed, it is locked after the index.
    pub(crate) local: Mutex<LocalState>,
    pub(crate) subscribers: Vec<Arc<dyn Subscriber>>,
    listeners: Mutex<Vec<mpsc::UnboundedSender<Changed>>>,
    updated: watch::Sender<()>,
    pub(crate) barrier: Barrier,
    /// This is signalled when the store turns out to have gone back to an earlier state. All must be listed again.
    pub rewinds: watch::Sender<()>,
    /// This is signalled when a write has waited in vain for the claims' watch.
    pub stalls: watch::Sender<()>,
}

impl<U: Uses> Ledger<U> {
    pub fn new(store: Arc<U::Store>, settings: Settings, subscribers: Vec<Arc<dyn Subscriber>>) -> Self
    where
        U: Default,
    {
        Self {
            store,
            index: Mutex::default(),
            local: Mutex::new(LocalState::new(settings.seed)),
            settings,
            subscribers,
            listeners: Mutex::default(),
            updated: watch::Sender::default(),
            barrier: Barrier::default(),
            rewinds: watch::Sender::default(),
            stalls: watch::Sender::default(),
        }
    }

    pub fn store(&self) -> &U::Store {
        &self.store
    }

    /// Answers a question from the index. Admission waits meanwhile, so it must be quick, and must not use the ledger.
    pub fn read<T>(&self, question: impl FnOnce(&Index<U>) -> T) -> T {
        question(&self.index.lock())
    }

    /// The index as it is now, for work that is long. The next update copies the index if this is still alive.
    pub fn snapshot(&self) -> Arc<Index<U>> {
        self.index.lock().clone()
    }

    /// Changes the index, and tells everyone who is waiting for that.
    pub fn update<T>(&self, change: impl FnOnce(&mut Index<U>) -> T) -> T {
        let mut guard = self.index.lock();
        let index = Arc::make_mut(&mut guard);
        let result = change(index);
        index.forget_departures_older_than(self.settings.grace.saturating_add(DEPARTURE_MARGIN));
        // Under the lock, so that the published revision is never ahead of the index.
        let (revision, changes) = (index.claims_revision(), index.take_changes());
        self.barrier.note_delivered(revision);
        drop(guard);
        self.listeners.lock().retain(|listener| changes.iter().all(|change| listener.send(change.clone()).is_ok()));
        self.updated.send_replace(());
        result
    }

    /// Every change to the index from now on. The receiver must be drained promptly, since nothing bounds it.
    pub fn changes(&self) -> mpsc::UnboundedReceiver<Changed> {
        let (listener, changes) = mpsc::unbounded_channel();
        listener.send(Changed::Everything).ok();
        self.listeners.lock().push(listener);
        changes
    }

    /// Wakes after updates, however many there were.
    pub fn updates(&self) -> watch::Receiver<()> {
        self.updated.subscribe()
    }

    pub async fn until(&self, condition: impl Fn(&Index<U>) -> bool) {
        let mut updates = self.updates();
        while !self.read(&condition) && updates.changed().await.is_ok() {}
    }

    /// Has everything listed again. Until that is done it signals only once, since each signal starts the lists afresh.
    pub fn note_rewind(&self) {
        if !self.update(|index| std::mem::replace(&mut index.is_rewound, true)) {
            self.rewinds.send_replace(());
        }
    }

    /// Random numbers that follow from the seed in the settings.
    pub fn random(&self) -> fastrand::Rng {
        self.local.lock().random.fork()
    }

    /// Sixteen hexadecimal digits that no other request has.
    pub(crate) fn fresh_token(&self) -> String {
        format!("{:016x}", self.random().u64(..))
    }

    /// Makes a transition, and tells the subscribers. Every write to a claim goes through here.
    ///
    /// With `old`, it succeeds only if that is still the claim's current version. Without, it succeeds only if the
    /// address has no claim. So of two writers that decided from the same version, one fails with
    /// [`StoreError::Changed`]. It returns the new version or, after a release, the deleted one.
    pub(crate) async fn commit(
        &self,
        old: Option<&Arc<Stored>>,
        transition: &Transition,
    ) -> Result<Arc<Stored>, StoreError> {
        let stamped = |claim: Claim| Claim { updated: Some(self.store.now()), ..claim };
        let stored = match (old, transition) {
            (Some(old), Transition::Release) => self.store.delete(old).await.map(|()| old.clone())?,
            (Some(old), _) => self.store.update(old, &stamped(transition.applied_to(&old.claim))).await?.into(),
            (None, _) => {
                let claim = transition.first_claim().ok_or(StoreError::Changed)?;
                self.store.create(&stamped(claim.clone())).await?.into()
            }
        };
        self.update(|index| match transition {
            Transition::Release => index.unlearn(&stored),
            _ => index.learn_written(old, &stored),
        });
        self.announce(Action::of(transition, old.is_some()), &stored.claim);
        Ok(stored)
    }

    pub(crate) fn announce(&self, action: Action, claim: &Claim) {
        let layout = self.read(|index| index.layout().clone());
        for subscriber in &self.subscribers {
            subscriber.committed(action, claim, &layout);
        }
    }

    /// Reads one claim afresh, so that the next decision need not wait for the watch.
    pub(crate) async fn refresh(&self, address: Address) -> Result<Option<Arc<Stored>>, StoreError> {
        let known = self.read(|index| index.stored(address).cloned());
        let current = self.store.read_claim(address).await?.map(Arc::new);
        self.update(|index| match (&current, &known) {
            (Some(current), _) => index.learn(current),
            (None, Some(known)) => index.unlearn(known),
            (None, None) => {}
        });
        Ok(current)
    }
}
