//! Plans and claims in rounds, until one round wins every address of its plan.

use std::{collections::BTreeMap, sync::Arc};

use cadastre_core::{Address, Refusal, Request};
use futures::future::join_all;
use tokio::time::sleep;

use super::{FIRST_WAIT, Grant, claim::Outcome, waits_for};
use crate::{
    Ledger, Store, StoreError, Stored,
    ledger::State,
    plan::{Attempt, Plan},
};

/// Rounds of planning and writing before giving up. The caller's deadline usually comes first.
const MOST_ROUNDS: u32 = 64;

/// Marks addresses as being written until it is dropped, so that a cancelled request frees them.
struct InFlight<'a> {
    state: &'a parking_lot::Mutex<State>,
    addresses: Vec<Address>,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let scratch = &mut self.state.lock().scratch;
        for address in &self.addresses {
            scratch.end(*address);
        }
    }
}

impl<S: Store> Ledger<S> {
    pub(super) async fn claim_all(
        &self,
        request: &Request,
        dry_run: bool,
        created: &mut BTreeMap<Address, Arc<Stored>>,
    ) -> Result<Grant, Refusal> {
        let mut attempt = Attempt { token: self.fresh_token(), patient: true, ..Attempt::default() };
        let mut in_flight = InFlight { state: &self.state, addresses: Vec::new() };
        let (mut waits, mut retries, mut trouble) = (0, 0, StoreError::Changed);
        for _ in 0..MOST_ROUNDS {
            if created.is_empty() {
                self.catch_up(request).await;
            }
            let name_is_known = {
                let index = self.index();
                index.live(&request.owner).is_some() || index.claims_of(&request.owner).next().is_some()
            };
            if name_is_known {
                self.refuse_if_it_exists(request).await?;
            }
            self.read_workloads(request, &mut attempt).await;

            let plan = match self.plan_and_mark(request, &attempt, (!dry_run).then_some(&mut in_flight)) {
                Ok(plan) if dry_run => return Ok(Grant::new(plan, attempt.token, retries)),
                Ok(plan) => plan,
                Err(refusal) if waits >= waits_for(refusal.reason, request.owner.kind()) => return Err(refusal),
                Err(_) => {
                    sleep(FIRST_WAIT * (1 << waits)).await;
                    waits += 1;
                    attempt.patient = waits < 3;
                    continue;
                }
            };

            let outcomes = join_all(plan.picks.iter().map(|pick| self.claim_one(request, &attempt.token, pick))).await;
            let (mut all_won, mut refused, mut pause) = (true, None, false);
            for (pick, (written, outcome)) in plan.picks.iter().zip(outcomes) {
                created.extend(written.filter(|_| pick.reused().is_none()).map(|stored| (pick.address, stored)));
                all_won &= matches!(outcome, Ok(Outcome::Won(_)));
                match outcome {
                    Ok(Outcome::Won(_) | Outcome::Stale) => {}
                    Ok(Outcome::Lost) => attempt.lost.insert(pick.address),
                    Ok(Outcome::Uncertain(error)) => (trouble, pause) = (error, true),
                    Err(refusal) => refused = Some(refusal),
                }
            }
            if let Some(refusal) = refused {
                return Err(refusal);
            }
            if all_won {
                return Ok(Grant::new(plan, attempt.token, retries));
            }
            // The next round may pick the same addresses again.
            drop(std::mem::replace(&mut in_flight, InFlight { state: &self.state, addresses: Vec::new() }));
            if pause {
                sleep(FIRST_WAIT * (1 << retries.min(5))).await;
            }
            retries += 1;
        }
        Err(trouble.into())
    }

    /// Under one lock, so that no two requests in this process pick the same address.
    fn plan_and_mark(
        &self,
        request: &Request,
        attempt: &Attempt,
        in_flight: Option<&mut InFlight>,
    ) -> Result<Plan, Refusal> {
        let mut state = self.state.lock();
        let plan = self.planner(&state, request, attempt).plan()?;
        if let Some(in_flight) = in_flight {
            let marked = plan.picks.iter().filter(|pick| state.scratch.begin(pick, request.requester.as_ref()));
            in_flight.addresses.extend(marked.map(|pick| pick.address));
        }
        Ok(plan)
    }
}
