//! Keeps the ledger true to the cluster: adopts, holds and releases.
//!
//! Every replica does all of it. The preconditions make that safe, and no leader is needed.

mod decide;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use cadastre_core::{Address, Claim, Scale, Workload};
use decide::{Case, Decider, RECHECK, Step, adoption};
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{Action, Ledger, Store, StoreError};

/// Addresses tended at once. Enough to keep up with a burst, and few enough not to crowd admission.
const CONCURRENCY: usize = 16;
const RETRY: Duration = Duration::from_secs(1);
/// Addresses looked at before letting other tasks run.
const BATCH: usize = 256;

/// Sizes read lately, so that a workload with many held addresses costs one read.
type Scales = Mutex<BTreeMap<Workload, (Instant, Option<Scale>)>>;

/// When each address is next to be looked at.
#[derive(Default)]
struct Timers {
    by_address: BTreeMap<Address, Instant>,
    in_order: BTreeSet<(Instant, Address)>,
}

impl Timers {
    fn set(&mut self, address: Address, wait: Option<Duration>) {
        if let Some(old) = self.by_address.remove(&address) {
            self.in_order.remove(&(old, address));
        }
        if let Some(due) = wait.and_then(|wait| Instant::now().checked_add(wait)) {
            self.by_address.insert(address, due);
            self.in_order.insert((due, address));
        }
    }

    fn pop_due(&mut self) -> Option<Address> {
        let (_, address) = self.in_order.first().copied().filter(|(due, _)| *due <= Instant::now())?;
        self.set(address, None);
        Some(address)
    }
}

impl crate::Index {
    /// The claim that adoption would write for an address that `live` has.
    pub fn adoption(&self, address: Address, live: &cadastre_core::Live) -> Claim {
        adoption(self, &crate::Settings::default(), address, live)
    }
}

impl<S: Store> Ledger<S> {
    /// Gives a claim to every live address that has none. Call it once all feeds are listed, and
    /// before serving.
    pub async fn adopt_all(&self) {
        let mut refused = BTreeSet::new();
        loop {
            let missing: Vec<Claim> = {
                let index = self.index();
                let unclaimed =
                    index.space().iter().filter(|(address, slot)| slot.claim().is_none() && !refused.contains(address));
                unclaimed
                    .filter_map(|(address, slot)| {
                        Some(adoption(&index, &self.settings, address, slot.holders().first()?))
                    })
                    .collect()
            };
            let adoptions =
                futures::stream::iter(missing).map(|claim| async move { (claim.address, self.adopt(claim).await) });
            let mut uncertain = false;
            for (address, result) in adoptions.buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await {
                match result {
                    Ok(()) | Err(StoreError::Changed) => {}
                    // One odd object must not keep the replica from serving. The index still guards it.
                    Err(error @ StoreError::Refused(_)) => {
                        tracing::error!(%address, %error, "cannot adopt an address");
                        refused.insert(address);
                    }
                    Err(error) => {
                        tracing::warn!(%address, %error, "could not adopt an address yet");
                        uncertain = true;
                    }
                }
            }
            if !uncertain {
                return;
            }
            sleep(RETRY).await;
        }
    }

    /// Creates a claim from [`crate::Index::adoption`]. It never replaces one.
    pub async fn adopt(&self, claim: Claim) -> Result<(), StoreError> {
        self.record(Action::Adopt, &self.write(None, claim).await?.claim);
        Ok(())
    }

    /// Tends each address when it changes or its time comes. Never returns.
    pub async fn keep_up(&self) {
        let scales = Scales::default();
        let mut changes = self.changes();
        let (mut timers, mut queue) = (Timers::default(), BTreeSet::new());
        // Each address being tended, and whether it has changed again meanwhile.
        let (mut running, mut busy) = (FuturesUnordered::new(), BTreeMap::<Address, bool>::new());
        let mut next_tidy = Instant::now();
        loop {
            queue.extend(self.index().take_changed());
            queue.extend(std::iter::from_fn(|| timers.pop_due()));
            for _ in 0..BATCH {
                let Some(address) = (running.len() < CONCURRENCY).then(|| queue.pop_first()).flatten() else { break };
                if let Some(changed_again) = busy.get_mut(&address) {
                    *changed_again = true;
                    continue;
                }
                match self.open_case(address).map(|case| (self.next_step(&case), case)) {
                    None | Some((Step::Rest, _)) => timers.set(address, None),
                    Some((Step::Wait(wait), _)) => timers.set(address, Some(wait)),
                    Some((step, case)) => {
                        busy.insert(address, false);
                        let scales = &scales;
                        running.push(async move { (address, self.tend(case, step, scales).await) });
                    }
                }
            }
            if Instant::now() >= next_tidy {
                next_tidy = Instant::now() + RECHECK;
                self.index().forget_departures_older_than(self.settings.grace + RECHECK);
                scales.lock().retain(|_, (read_at, _)| read_at.elapsed() < RECHECK);
            }
            let next_due = timers.in_order.first().map_or(next_tidy, |(due, _)| next_tidy.min(*due));
            tokio::select! {
                biased;
                Some((address, wait)) = running.next() => {
                    timers.set(address, Some(wait));
                    queue.extend((busy.remove(&address) == Some(true)).then_some(address));
                }
                () = tokio::task::yield_now(), if !queue.is_empty() && running.len() < CONCURRENCY => {}
                _ = changes.changed() => {}
                () = sleep_until(next_due) => {}
            }
        }
    }

    fn open_case(&self, address: Address) -> Option<Case> {
        let index = self.index();
        let slot = index.space().get(address)?.clone();
        let departure = index.departure(address).cloned();
        Some(Case {
            address,
            stood: slot.stood(),
            slot,
            departure,
            now: self.store.now(),
            reads: BTreeMap::new(),
            fenced: false,
            scales: BTreeMap::new(),
        })
    }

    fn next_step(&self, case: &Case) -> Step {
        Decider { index: &self.index(), settings: &self.settings, case }.next_step()
    }

    /// Returns when to look again. Any error leaves the claim as it is.
    async fn tend(&self, case: Case, step: Step, scales: &Scales) -> Duration {
        let address = case.address;
        match self.carry_out(case, step, scales).await {
            Ok(wait) => wait,
            Err(StoreError::Changed) => {
                // Usually another replica did the same work, and the watch is about to say so.
                self.refresh(address).await.ok();
                RETRY
            }
            Err(error) => {
                tracing::warn!(%address, %error, "could not tend a claim");
                if matches!(error, StoreError::Refused(_)) { RECHECK } else { RETRY }
            }
        }
    }

    async fn carry_out(&self, mut case: Case, mut step: Step, scales: &Scales) -> Result<Duration, StoreError> {
        loop {
            match step {
                // A read disagreed with the index, so look again when the index may have caught up.
                Step::Rest => return Ok(RECHECK),
                Step::Wait(wait) => return Ok(wait),
                Step::Read(owner) => {
                    let live = self.store.read_owner(&owner).await?;
                    case.reads.insert(owner, live.map(Arc::new));
                }
                Step::Fence(node) => {
                    let live = self.store.fence_node(&node, &self.fresh_token()).await?;
                    case.reads.insert(node, live.map(Arc::new));
                    case.fenced = true;
                }
                Step::ReadScale(workload) => {
                    let scale = self.scale(&workload, case.stood, scales).await;
                    case.scales.insert(workload, scale);
                }
                Step::Write(claim, action) => {
                    let stored = self.write(case.slot.stored().map(Arc::as_ref), *claim).await?;
                    if let Some(action) = action {
                        self.record(action, &stored.claim);
                    }
                    return Ok(RECHECK);
                }
                Step::Release => {
                    if let Some(stored) = case.slot.stored() {
                        self.delete(stored).await?;
                    }
                    return Ok(RECHECK);
                }
            }
            step = self.next_step(&case);
        }
    }

    /// An earlier read serves only if it is younger than the claim's version.
    async fn scale(&self, workload: &Workload, stood: Duration, scales: &Scales) -> Option<Scale> {
        let remembered = scales.lock().get(workload).copied();
        if let Some((_, scale)) = remembered.filter(|(read_at, _)| read_at.elapsed() < stood.min(RECHECK / 2)) {
            return scale;
        }
        let read_at = Instant::now();
        let scale = self.store.read_scale(workload).await.unwrap_or_else(|error| {
            tracing::warn!(%workload, %error, "cannot read a workload, so its addresses stay held");
            Some(Scale::default())
        });
        scales.lock().insert(workload.clone(), (read_at, scale));
        scale
    }
}
