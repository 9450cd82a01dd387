//! Keeps the ledger true to the cluster: it adopts, holds and releases.

mod adoption;
mod decide;
mod follow;
mod peers;
mod recent;
mod sharers;

#[cfg(test)]
mod decide_tests;
#[cfg(test)]
mod follow_tests;
#[cfg(test)]
mod peers_tests;
#[cfg(test)]
mod sharers_tests;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

pub use adoption::{adopt_all, adoption};
use cadastre_core::{Address, ChainEnd, Controller, Lineage, Policy, Scale, Tenure, Transition, Workload};
use decide::{Decider, RECHECK, Snapshot, Step};
use recent::RecentReads;

use crate::{
    index::{Changed, Index, Slot},
    ledger::Ledger,
    lineage::trace,
    queue::{self, Lane, Next, Reconciler},
    store::{Store, StoreError},
    uses::Uses,
};

/// After an outage of the store, a release is still made within the 30 s that are promised.
const LONGEST_RETRY: Duration = Duration::from_secs(25);
/// For what the store has refused, which only a person can mend.
const LONGEST_RETRY_IF_REFUSED: Duration = Duration::from_mins(5);

/// Tends each address when it changes or its time comes. Never returns.
///
/// # Guarantees
///
/// A claim is freed or passed on only after a live read has shown that its owner lacks the address, and only once no
/// request that was given the address can still be stored. Any doubt or error keeps the claim. An unused claim that
/// nothing holds is freed within the grace plus 30 s, as long as the store answers.
///
/// # Assumptions
///
/// The grace is longer than the API server keeps working on a request. Every watch is being followed into the index,
/// however late. Any number of processes may run this at once, and none needs to lead.
///
/// # Races that it closes
///
/// - The claim is given out again while we look: every write carries the version that we began with, and fails.
/// - The owner is stored and our watch is behind: the live read finds it.
/// - The owner is stored just after the read: the version's age is taken before the read, so that request had expired.
/// - A write without a deadline is still on its way: its object is fenced first, so it can no longer land.
pub async fn keep_up<U: Uses>(ledger: &Ledger<U>) {
    let scales = RecentReads::new(Result::is_err);
    let lineages = RecentReads::new(|lineage: &Lineage| matches!(lineage.end, ChainEnd::Failed(_)));
    queue::run(ledger, Upkeep { ledger, scales, lineages, promising: tokio::sync::Mutex::default() }).await;
}

struct Upkeep<'a, U: Uses> {
    ledger: &'a Ledger<U>,
    scales: RecentReads<Workload, Result<Option<Scale>, StoreError>>,
    lineages: RecentReads<Controller, Lineage>,
    /// Claims come to be held for ever one at a time, so that each is judged with the one before it counted.
    promising: tokio::sync::Mutex<()>,
}

/// There may be thousands of claims that only a read can tell anything about. None of them has a deadline.
fn lane_of(slot: &Slot) -> Lane {
    match slot.claim().filter(|claim| slot.may_change_owner() && !claim.release_requested) {
        Some(claim) if claim.tenure == Tenure::Foreign && !claim.is_found() => Lane::Slow,
        Some(claim) if matches!(claim.tenure, Tenure::Held { .. }) && claim.policy != Policy::OnDelete => Lane::Poll,
        _ => Lane::Due,
    }
}

fn promises(slot: &Slot, transition: &Transition) -> bool {
    slot.claim()
        .is_some_and(|claim| !claim.may_be_held_for_ever() && transition.applied_to(claim).may_be_held_for_ever())
}

fn retry(error: &StoreError, lane: Lane) -> Next {
    let why = error.to_string();
    match error {
        StoreError::Refused(_) => Next::Retry { why, longest: LONGEST_RETRY_IF_REFUSED, lane: Lane::Slow },
        StoreError::Changed | StoreError::Uncertain(_) => Next::Retry { why, longest: LONGEST_RETRY, lane },
    }
}

impl<U: Uses> Reconciler for Upkeep<'_, U> {
    type Key = Address;
    const JOB: &'static str = "tend a claim";
    const FIRST_RETRY: Duration = Duration::from_secs(1);

    fn affected(&self, changes: &[Changed]) -> Vec<(Address, Lane)> {
        let (mut keys, key) = (Vec::new(), |(address, slot): (Address, &Slot)| (address, lane_of(slot)));
        for change in changes {
            self.ledger.read(|index: &Index<U>| match change {
                Changed::Everything | Changed::DefaultRange => keys.extend(index.space().iter().map(key)),
                Changed::Pool(pool) => keys.extend(index.slots_in(&pool.ranges).map(key)),
                Changed::Address(address) => {
                    keys.push((*address, index.space().get(*address).map_or(Lane::Due, lane_of)));
                }
                Changed::Owner(_) | Changed::Namespace(_) | Changed::Layout => {}
            });
        }
        keys
    }

    async fn reconcile(&self, address: &Address) -> Next {
        let now = self.ledger.store().now();
        let Some(snapshot) = self.ledger.read(|index| Snapshot::take(index, *address, now)) else { return Next::Done };
        let lane = lane_of(&snapshot.slot);
        match self.tend(snapshot).await {
            Ok(next) => next,
            Err(StoreError::Changed) => {
                // Usually another replica did the same work, and the watch is about to say so.
                self.ledger.refresh(*address).await.ok();
                Next::After(Self::FIRST_RETRY, Lane::Due)
            }
            Err(error) => retry(&error, lane),
        }
    }
}

impl<U: Uses> Upkeep<'_, U> {
    async fn tend(&self, mut snapshot: Snapshot) -> Result<Next, StoreError> {
        let (ledger, mut unreadable, mut turn) = (self.ledger, None, None);
        loop {
            match ledger.read(|index| Decider { index, settings: &ledger.settings, snapshot: &snapshot }.next_step()) {
                Step::Rest if snapshot.reads.is_empty() => return unreadable.map_or(Ok(Next::Done), Err),
                // A read disagreed with the index, so look again when the index may have caught up.
                Step::Rest => return Ok(Next::After(RECHECK, Lane::Due)),
                Step::Wait(wait) => return Ok(Next::After(wait, Lane::Due)),
                Step::Poll(wait) => {
                    let lane = lane_of(&snapshot.slot).max(Lane::Poll);
                    return Ok(unreadable.map_or(Next::After(wait, lane), |error| retry(&error, lane)));
                }
                Step::Read(owner) => {
                    let live = ledger.store().read_owner(&owner).await?;
                    snapshot.reads.insert(owner, live.map(Arc::new));
                }
                Step::Fence(owner) => {
                    let live = ledger.store().fence(&owner, &ledger.fresh_token()).await?;
                    snapshot.reads.insert(owner, live.map(Arc::new));
                    snapshot.is_fenced = true;
                }
                Step::ReadScale(workload) => {
                    // In doubt the workload exists and has no stated size, which keeps its addresses.
                    let scale = self
                        .scales
                        .get(&workload, snapshot.age, ledger.store().read_scale(&workload))
                        .await
                        .unwrap_or_else(|error| {
                            unreadable = Some(error);
                            Some(Scale::default())
                        });
                    snapshot.scales.insert(workload, scale);
                }
                Step::Trace(controller) => {
                    let lineage =
                        self.lineages.get(&controller, snapshot.age, trace(ledger.store(), &controller)).await;
                    if let ChainEnd::Failed(why) = &lineage.end {
                        unreadable = Some(StoreError::Uncertain(why.clone()));
                    }
                    snapshot.lineages.insert(controller, lineage);
                }
                Step::Commit(transition) if turn.is_none() && promises(&snapshot.slot, &transition) => {
                    turn = Some(self.promising.lock().await);
                }
                Step::Commit(transition) => {
                    ledger.commit(snapshot.slot.stored(), &transition).await?;
                    return Ok(Next::After(RECHECK, Lane::Due));
                }
            }
        }
    }
}
