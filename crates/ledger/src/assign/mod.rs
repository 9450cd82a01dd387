//! Giving addresses to a request: plan, write the claims, and plan again after a lost race.

mod claim;
mod reads;
mod recount;
mod suppose;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use cadastre_core::{Address, Claim, Handout, Owner, Reason, Refusal, Request, Tenure, Transition};
use claim::{Claimant, Outcome};
use futures::future::join_all;
pub use reads::{add_namespace_labels, refuse_if_it_exists};
use reads::{catch_up, see_departures};
pub use suppose::suppose_given;
use tokio::time::{Instant, sleep};

use crate::{
    index::Index,
    ledger::Ledger,
    local::Writer,
    plan::{Attempt, Demand, Pick, PickSource, Plan, Situation, plan},
    store::{Store, StoreError, Stored},
    uses::Uses,
};

/// Rounds of planning and writing before giving up. The caller's deadline usually comes first.
const MOST_ROUNDS: u32 = 64;
/// After giving way this often, a request keeps an address of its own, since its twin's must be of no use to it.
const MOST_TIMES_SECOND: u32 = 8;
/// After this many waits, a request takes a free address rather than wait for one that is coming back.
const PATIENT_WAITS: usize = 3;
/// An honest burst can fill a range, though only half of it may be pending at a time. So for this long, a request goes
/// on waiting while the claims ahead of it are landing.
const LONGEST_QUEUEING: Duration = Duration::from_secs(4);
/// The waits of a request that is being admitted, for a watch to catch up or the store to recover.
pub const SHORT_WAITS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(Duration::from_millis(1280))
    .without_max_times();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Write,
    /// Check and pick as usual, and write nothing.
    DryRun,
}

impl Mode {
    pub const fn dry_run_if(is_dry_run: bool) -> Self {
        if is_dry_run { Self::DryRun } else { Self::Write }
    }
}

#[derive(Clone, Debug)]
pub struct Grant {
    /// In the order that the object lists its addresses.
    pub picks: Vec<Pick>,
    /// It goes on the object, to show later that this request was stored.
    pub token: String,
    pub warnings: Vec<String>,
}

/// Claims every address that the request needs, or none. The usual case is one write for each address, and no read.
///
/// # Guarantees
///
/// When it returns a grant, each address has a stored claim that names the owner and carries the grant's token, and no
/// other claim or known object overlaps it. That claim is not freed or passed on while the request can still be stored.
///
/// # Assumptions
///
/// The caller puts the addresses and the token on the object in one write, and that write can land only as the use's
/// [`crate::Landing`] says. The claims' watch is being followed into the index.
///
/// # Races that it closes
///
/// - Two writers pick one address: a claim is named after its address, so one create fails and plans again.
/// - Two writers pick overlapping blocks: the later one sees the earlier at the watch barrier, and backs off.
/// - Upkeep frees a claim that is being given out again: giving it changes its version, so one of the two fails.
/// - Two writers take a namespace's last place under a quota: each counts once the watch has delivered its own write,
///   so the later one sees the earlier, and backs off.
/// - Two writers give one port of a shared address: each adds its owner to the claim, so one fails and sees the other.
/// - A reply is lost: the claim is read back, and is ours if it has our token.
/// - The request deletes a claim to give way, and the index still shows it: that version is never granted.
///
/// # Cancellation
///
/// It may be cancelled at any point. What it leaves behind lapses after the grace.
pub async fn assign<U: Uses>(
    ledger: &Ledger<U>,
    mut request: Request,
    demand: &mut dyn Demand<U>,
    mode: Mode,
) -> Result<Grant, Refusal> {
    add_namespace_labels(ledger, &mut request).await?;
    demand.complete(ledger, &mut request).await?;
    let mut created = BTreeMap::new();
    let result = claim_all(ledger, &request, demand, mode, &mut created).await;
    for pick in result.iter().flat_map(|grant| &grant.picks) {
        created.remove(&pick.address);
    }
    take_back(ledger, created).await;
    if result.as_ref().is_err_and(|refusal| !matches!(refusal.reason, Reason::AlreadyExists | Reason::Unavailable)) {
        refuse_if_it_exists(ledger, &request).await?;
    }
    result
}

/// One that we read back after a lost reply has our token, but an operator may have reserved it, and others may share it.
fn is_ours_alone(claim: &Claim) -> bool {
    !claim.is_granted() && claim.tenure == Tenure::Unconfirmed && matches!(claim.handout, Handout::Once(_))
}

/// Deletes claims that we created and that no request was given. If another has renewed one since, the precondition
/// fails. It returns those that it has tried to delete.
async fn take_back<U: Uses>(ledger: &Ledger<U>, created: BTreeMap<Address, Arc<Stored>>) -> Vec<Arc<Stored>> {
    let unused: Vec<_> = created.into_values().filter(|stored| is_ours_alone(&stored.claim)).collect();
    join_all(unused.iter().map(|stored| ledger.commit(Some(stored), &Transition::Release))).await;
    unused
}

/// How many short waits a refusal is worth, in case it only reflects a lagging watch.
pub fn waits_for<U: Uses>(refusal: &Refusal, demand: &dyn Demand<U>) -> usize {
    match refusal.reason {
        Reason::TooManyPending => 7,
        // Upkeep may be about to drop a sharer that has gone.
        Reason::CannotShare => 6,
        Reason::Invalid | Reason::AlreadyExists => 0,
        Reason::NoPool | Reason::Exhausted | Reason::PoolClosed if demand.is_served_later() => 2,
        _ => 4,
    }
}

async fn claim_all<U: Uses>(
    ledger: &Ledger<U>,
    request: &Request,
    demand: &mut dyn Demand<U>,
    mode: Mode,
    created: &mut BTreeMap<Address, Arc<Stored>>,
) -> Result<Grant, Refusal> {
    let mut attempt = Attempt { token: ledger.fresh_token(), is_patient: true, may_queue: true, ..Attempt::default() };
    let seen_before = ledger.read(Index::claims_revision);
    let (mut waits, mut pauses) = (SHORT_WAITS.build().enumerate(), SHORT_WAITS.build());
    let (mut tries, mut times_second, mut trouble) = (0, 0, StoreError::Changed);
    let (began, mut last_refusal, mut raced_for) = (Instant::now(), None, Vec::new());
    let mut given_up = Vec::new();
    while tries < MOST_ROUNDS {
        if created.is_empty() {
            catch_up(ledger, request).await;
        }
        if ledger.read(|index| index.live(&request.owner).is_some() || index.claims_of(&request.owner).next().is_some())
        {
            refuse_if_it_exists(ledger, request).await?;
        }
        see_departures(ledger, request).await?;
        demand.prepare(ledger, request).await;

        let mut in_flight = InFlight { ledger, addresses: Vec::new() };
        let Plan { picks, warnings } = match in_flight.plan(request, demand, &attempt, mode) {
            Ok(plan) => plan,
            Err(refusal) => {
                let has_moved = last_refusal.replace(refusal.clone()).is_some_and(|last| last != refusal);
                if has_moved
                    && attempt.may_queue
                    && refusal.reason == Reason::TooManyPending
                    && began.elapsed() < LONGEST_QUEUEING
                {
                    waits = SHORT_WAITS.build().enumerate();
                }
                let Some((waited, wait)) = waits.next().filter(|(waited, _)| *waited < waits_for(&refusal, demand))
                else {
                    if refusal.reason == Reason::TooManyPending && std::mem::take(&mut attempt.may_queue) {
                        continue;
                    }
                    return Err(refusal);
                };
                sleep(wait).await;
                // Whoever won a free address from us may have given it back, for being over a limit.
                for address in raced_for.drain(..) {
                    attempt.lost.remove(address);
                }
                attempt.is_patient = waited + 1 < PATIENT_WAITS;
                continue;
            }
        };
        if mode == Mode::DryRun {
            return Ok(Grant { picks, warnings, token: attempt.token });
        }
        tries += 1;

        let claimant = Claimant {
            ledger,
            request,
            demand,
            token: &attempt.token,
            given_up: &given_up,
            seen_before,
            may_give_way: times_second < MOST_TIMES_SECOND,
        };
        let (written, outcomes): (Vec<_>, Vec<_>) =
            join_all(picks.iter().map(|pick| claimant.claim(pick))).await.into_iter().unzip();
        drop(in_flight);
        let new = picks.iter().zip(written).filter(|(pick, _)| pick.reused().is_none());
        created.extend(new.filter_map(|(pick, stored)| Some((pick.address, stored?))));
        let outcomes: Vec<Outcome> = outcomes.into_iter().collect::<Result<_, _>>()?;
        if outcomes.iter().all(|outcome| matches!(outcome, Outcome::Won(_))) {
            for subscriber in &ledger.subscribers {
                for pick in &picks {
                    subscriber.granted(pick.address, pick.pool.as_deref(), tries);
                }
            }
            return Ok(Grant { picks, warnings, token: attempt.token });
        }
        if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Second)) {
            times_second += 1;
            // The twin may be the one that won an address from us.
            raced_for.drain(..).for_each(|address| attempt.lost.remove(address));
        }
        if outcomes.iter().any(|outcome| matches!(outcome, Outcome::OverLimit | Outcome::Second)) {
            // All of them, or two requests could each keep the other from its second family.
            given_up.extend(take_back(ledger, std::mem::take(created)).await);
            sleep(pauses.next().unwrap_or_default().mul_f64(ledger.random().f64())).await;
        }
        for (pick, outcome) in picks.iter().zip(outcomes) {
            match outcome {
                // Another request may have the address by now, and may give it back in its turn.
                Outcome::OverLimit if ledger.read(|index| is_claimed_for(index, pick.address, &request.owner)) => {
                    attempt.lost.insert(pick.address);
                }
                // A claim that came second and is still there has been joined, since the first has given way too.
                Outcome::Won(_) | Outcome::Stale | Outcome::OverLimit | Outcome::Second => {}
                Outcome::Lost => {
                    attempt.lost.insert(pick.address);
                    raced_for.extend(matches!(pick.source, PickSource::Next { .. }).then_some(pick.address));
                }
                Outcome::Uncertain(error) => {
                    trouble = error;
                    sleep(pauses.next().unwrap_or_default()).await;
                }
            }
        }
    }
    Err(trouble.into())
}

fn is_claimed_for<U>(index: &Index<U>, address: Address, owner: &Owner) -> bool {
    index.claim(address).is_some_and(|claim| claim.is_for(owner))
}

/// Marks addresses as being written until it is dropped, so that a cancelled request frees them.
struct InFlight<'a, U: Uses> {
    ledger: &'a Ledger<U>,
    addresses: Vec<Address>,
}

impl<U: Uses> InFlight<'_, U> {
    /// Plans and marks under one lock, so that no two requests in this process pick the same address.
    fn plan(
        &mut self,
        request: &Request,
        demand: &dyn Demand<U>,
        attempt: &Attempt,
        mode: Mode,
    ) -> Result<Plan, Refusal> {
        let (now, settings) = (self.ledger.store().now(), &self.ledger.settings);
        self.ledger.read(|index| {
            let mut local = self.ledger.local.lock();
            let plan = plan(&Situation { index, request, attempt, now, local: &local, settings }, demand)?;
            for pick in plan.picks.iter().filter(|_| mode == Mode::Write) {
                if matches!(pick.source, PickSource::Next { .. }) {
                    local.cursor_mut(pick.pool_id(), pick.address.family()).after = Some(pick.address);
                }
                let writer = Writer {
                    requester: request.requester.clone(),
                    namespace: request.owner.namespace().map(Into::into),
                    is_promise: pick.is_promise(index.layout(), request),
                };
                self.addresses.extend(local.begin(pick.address, writer).then_some(pick.address));
            }
            Ok(plan)
        })
    }
}

impl<U: Uses> Drop for InFlight<'_, U> {
    fn drop(&mut self) {
        let mut local = self.ledger.local.lock();
        self.addresses.iter().for_each(|address| local.end(*address));
    }
}
