//! An index joined to a store, and the writes that every part of the protocol shares.

use std::{sync::Arc, time::Duration};

use cadastre_core::{Address, Claim, Layout, Reason, Refusal};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::watch;

use crate::{Change, Feed, Index, Revision, Settings, Store, StoreError, Stored, plan::Scratch, settings::Safeguard};

/// Well inside a webhook's deadline, so that a stuck watch still leaves time to answer.
const BARRIER_PATIENCE: Duration = Duration::from_secs(5);

/// Something that this process did to the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Claim,
    /// An existing claim was given out again.
    Renew,
    Adopt,
    Hold,
    Release,
    /// Another writer got there first.
    Conflict,
}

impl Action {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Claim => "claim",
            Self::Renew => "renew",
            Self::Adopt => "adopt",
            Self::Hold => "hold",
            Self::Release => "release",
            Self::Conflict => "conflict",
        }
    }
}

type Journal = Box<dyn Fn(Action, &Claim, &Layout) + Send + Sync>;

pub(crate) struct State {
    pub index: Index,
    pub scratch: Scratch,
    pub random: fastrand::Rng,
}

pub struct Ledger<S> {
    pub(crate) store: S,
    pub(crate) settings: Settings,
    /// Never held across an await.
    pub(crate) state: Mutex<State>,
    changed: watch::Sender<()>,
    claims_revision: watch::Sender<Revision>,
    journal: Journal,
}

impl<S: Store> Ledger<S> {
    pub fn new(store: S, settings: Settings) -> Self {
        let state = State {
            index: Index::default(),
            scratch: Scratch::default(),
            random: fastrand::Rng::with_seed(settings.seed),
        };
        Self {
            store,
            settings,
            state: Mutex::new(state),
            changed: watch::Sender::new(()),
            claims_revision: watch::Sender::new(0),
            journal: Box::new(|_, _, _| ()),
        }
    }

    /// Calls `journal` after each action. It must not use the ledger.
    pub fn with_journal(self, journal: impl Fn(Action, &Claim, &Layout) + Send + Sync + 'static) -> Self {
        Self { journal: Box::new(journal), ..self }
    }

    pub fn store(&self) -> &S {
        &self.store
    }

    /// Locks the index. Every other method locks it too, so drop this first.
    pub fn index(&self) -> MappedMutexGuard<'_, Index> {
        MutexGuard::map(self.state.lock(), |state| &mut state.index)
    }

    pub fn apply(&self, change: Change) {
        self.change_index(|index| index.apply(change));
    }

    fn change_index(&self, change: impl FnOnce(&mut Index)) {
        let mut index = self.index();
        change(&mut index);
        // Under the lock, so that the published revision is never ahead of the index.
        let revision = index.claims_revision();
        self.claims_revision.send_if_modified(|published| std::mem::replace(published, revision) != revision);
        drop(index);
        self.changed.send_replace(());
    }

    /// Wakes after each change to the index.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub async fn until(&self, condition: impl Fn(&Index) -> bool) {
        let mut changes = self.changes();
        while !condition(&self.index()) && changes.changed().await.is_ok() {}
    }

    pub async fn until_listed(&self) {
        self.until(|index| Feed::ALL.into_iter().all(|feed| index.has_listed(feed))).await;
    }

    /// Sixteen hexadecimal digits that no other request has.
    pub fn fresh_token(&self) -> String {
        format!("{:016x}", self.state.lock().random.u64(..))
    }

    pub(crate) fn record(&self, action: Action, claim: &Claim) {
        let layout = self.index().layout().clone();
        (self.journal)(action, claim, &layout);
    }

    /// Creates the claim, or with `old` replaces exactly that version.
    pub(crate) async fn write(&self, old: Option<&Stored>, mut claim: Claim) -> Result<Arc<Stored>, StoreError> {
        claim.updated = Some(self.store.now());
        let stored = Arc::new(match old {
            Some(old) => self.store.update(old, &claim).await?,
            None => self.store.create(&claim).await?,
        });
        self.change_index(|index| index.learn(&stored));
        Ok(stored)
    }

    pub(crate) async fn delete(&self, stored: &Stored) -> Result<(), StoreError> {
        self.store.delete(stored).await?;
        self.change_index(|index| index.unlearn(stored));
        self.record(Action::Release, &stored.claim);
        Ok(())
    }

    /// Reads one claim afresh, so that the next decision need not wait for the watch.
    pub(crate) async fn refresh(&self, address: Address) -> Result<Option<Arc<Stored>>, StoreError> {
        let known = self.index().space().get(address).and_then(|slot| slot.stored().cloned());
        let current = self.store.read_claim(address).await?.map(Arc::new);
        self.change_index(|index| match (&current, &known) {
            (Some(current), _) => index.learn(current),
            (None, Some(known)) => index.unlearn(known),
            (None, None) => {}
        });
        Ok(current)
    }

    /// Whether a claim that we have just written overlaps nothing else.
    ///
    /// Blocks of different sizes overlap under different names, so the API server cannot refuse
    /// them. Once the watch has delivered our write it has delivered every earlier one, so of two
    /// overlapping claims the later always sees the earlier.
    pub(crate) async fn stands_alone(&self, stored: &Stored) -> Result<bool, Refusal> {
        let address = stored.claim.address;
        // Not only where we know of a node pool: our watch on the pools may be behind too.
        let among_blocks = address.is_block()
            || !self.index().layout().first_service_range().is_some_and(|range| range.contains(address));
        if among_blocks && self.settings.keeps(Safeguard::WatchBarrier) {
            let mut delivered = self.claims_revision.subscribe();
            let barrier = delivered.wait_for(|revision| *revision >= stored.revision);
            if tokio::time::timeout(BARRIER_PATIENCE, barrier).await.is_err() {
                return Err(Reason::Unavailable.because(format!(
                    "the watch on IPAllocations is more than {BARRIER_PATIENCE:?} behind, so {address} could not be confirmed; try again"
                )));
            }
        }
        Ok(self.index().rival(address, stored.claim.owner.as_ref()).is_none())
    }
}
