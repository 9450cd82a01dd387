//! The watch barrier: whether a claim that we have just written overlaps nothing else.
//!
//! Blocks of different sizes overlap under different names, so the store cannot refuse them. Once the watch has
//! delivered our write it has delivered every earlier one, so of two overlapping claims the later always sees the
//! earlier.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use cadastre_core::{Address, Claim, Reason, Refusal};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout},
};

use crate::{
    ledger::Ledger,
    settings::Safeguard,
    store::{Revision, Stored},
    uses::Uses,
};

/// How long a write waits for the claims' watch to deliver it. This is well inside a webhook's deadline, so that a
/// stuck watch still leaves time to answer.
pub const BARRIER_TIMEOUT: Duration = Duration::from_secs(5);
/// The same for a watch that has been broken for longer than that. A large ledger takes long to list, and a Node that
/// waits in vain would only join later.
const TIMEOUT_IN_AN_OUTAGE: Duration = Duration::from_secs(1);
/// Of all requests together, since an API server that has just started is busy already.
const MOST_READS_AT_ONCE: usize = 8;
/// So that one tenant's burst does not stand in front of the other tenants' reads.
const MOST_READS_OF_A_NAMESPACE: usize = 2;
const PAUSE_AFTER_A_FAILED_READ: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimsWatch {
    Running,
    Broken,
}

pub(crate) struct Barrier {
    delivered: watch::Sender<Revision>,
    broken_since: watch::Sender<Option<Instant>>,
    reads: Semaphore,
    /// For each namespace that is reading now.
    turns: Mutex<BTreeMap<String, Weak<Semaphore>>>,
}

impl Default for Barrier {
    fn default() -> Self {
        let (delivered, broken_since, turns) = Default::default();
        Self { delivered, broken_since, turns, reads: Semaphore::new(MOST_READS_AT_ONCE) }
    }
}

impl Barrier {
    pub fn note_delivered(&self, revision: Revision) {
        self.delivered.send_if_modified(|published| std::mem::replace(published, revision) != revision);
    }

    pub fn is_watch_broken(&self) -> bool {
        self.broken_since.borrow().is_some()
    }

    fn turns_of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut all = self.turns.lock();
        all.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turns = Arc::new(Semaphore::new(MOST_READS_OF_A_NAMESPACE));
            all.retain(|_, others| others.strong_count() > 0);
            all.insert(namespace.into(), Arc::downgrade(&turns));
            turns
        })
    }
}

impl<U: Uses> Ledger<U> {
    /// It decides only how a write is confirmed, so a wrong word here costs time and nothing else.
    pub fn note_claims_watch(&self, state: ClaimsWatch) {
        self.barrier.broken_since.send_modify(|since| {
            *since = (state == ClaimsWatch::Broken).then(|| since.unwrap_or_else(Instant::now));
        });
    }

    /// `seen_before` is how far the watch had come before the write was sent.
    pub(crate) async fn stands_alone(&self, stored: &Stored, seen_before: Revision) -> Result<bool, Refusal> {
        let address = stored.claim.address;
        // The barrier would open at once, on the strength of events that the store has forgotten.
        if stored.revision <= seen_before && self.settings.keeps(Safeguard::Renewal) {
            self.note_rewind();
            return Err(unconfirmed(address, "etcd has gone back to an earlier state"));
        }
        // It is not enough that we know of no pool of blocks here: our watch on the pools may be behind too.
        let among_blocks = address.is_block()
            || !self.read(|index| index.layout().without_blocks).is_some_and(|range| range.contains(address));
        if among_blocks && self.settings.keeps(Safeguard::WatchBarrier) {
            if address.is_block() {
                self.until_delivered(stored).await?;
            } else {
                tokio::select! {
                    biased;
                    delivered = self.wait_for(stored, BARRIER_TIMEOUT) => delivered?,
                    is_in_a_block = self.read_blocks_once_broken(&stored.claim) => {
                        if is_in_a_block {
                            return Ok(false);
                        }
                    }
                }
            }
        }
        Ok(self.read(|index| index.rival(address, stored.claim.owner.as_ref()).is_none()))
    }

    /// Whether a block around the address has a claim. It waits until the watch is known to be broken, since it takes
    /// a read for each size of block.
    ///
    /// These reads follow our write, so they find any earlier block, and a later block finds us at its own barrier.
    /// A block cannot be confirmed in this way, since too many names lie inside it.
    async fn read_blocks_once_broken(&self, claim: &Claim) -> bool {
        self.barrier.broken_since.subscribe().wait_for(Option::is_some).await.ok();
        let turns = self.barrier.turns_of(claim.namespace().unwrap_or_default());
        let blocks = claim.address.blocks_around().filter(|_| self.settings.keeps(Safeguard::BlockReads));
        join_all(blocks.map(|block| self.is_claimed(block, &turns))).await.contains(&true)
    }

    /// It tries until the store answers. The caller's time limit ends that.
    async fn is_claimed(&self, block: Address, turns: &Semaphore) -> bool {
        let _namespaces_turn = turns.acquire().await;
        loop {
            let turn = self.barrier.reads.acquire().await;
            if let Ok(claim) = self.refresh(block).await {
                return claim.is_some();
            }
            drop(turn);
            sleep(PAUSE_AFTER_A_FAILED_READ).await;
        }
    }

    /// Waits until the claims' watch has delivered this write, and so every earlier one.
    pub(crate) async fn until_delivered(&self, stored: &Stored) -> Result<(), Refusal> {
        let is_in_an_outage = self.barrier.broken_since.borrow().is_some_and(|since| since.elapsed() > BARRIER_TIMEOUT);
        self.wait_for(stored, if is_in_an_outage { TIMEOUT_IN_AN_OUTAGE } else { BARRIER_TIMEOUT }).await
    }

    async fn wait_for(&self, stored: &Stored, longest: Duration) -> Result<(), Refusal> {
        let mut delivered = self.barrier.delivered.subscribe();
        if timeout(longest, delivered.wait_for(|revision| *revision >= stored.revision)).await.is_ok() {
            return Ok(());
        }
        self.stalls.send_replace(());
        let why = format!("the watch on IPAllocations is more than {BARRIER_TIMEOUT:?} behind");
        Err(unconfirmed(stored.claim.address, &why))
    }
}

fn unconfirmed(address: Address, why: &str) -> Refusal {
    Reason::Unavailable.because(format!("{why}, so {address} could not be confirmed; try again"))
}
