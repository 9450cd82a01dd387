//! Giving addresses to a request: plan, write the claims, and plan again after a lost race.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cadastre_core::{Address, Claim, Kind, Origin, Pool, Reason, Refusal, Request};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{
    Action, Ledger, Store, StoreError, Stored,
    ledger::State,
    plan::{Attempt, How, Pick, Plan, Planner},
    settings::Safeguard,
};

/// Rounds of planning and writing before giving up. The caller's deadline usually comes first.
const MOST_ROUNDS: u32 = 64;
/// The first wait before planning again. Each later one is twice as long.
const FIRST_WAIT: Duration = Duration::from_millis(20);
/// How long the rest of a create takes, once we have answered it.
const TIME_TO_LAND: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Assigned {
    pub address: Address,
    pub pool: Option<Arc<Pool>>,
    /// The owner, or its workload, had it already.
    pub reused: bool,
}

#[derive(Clone, Debug)]
pub struct Grant {
    /// In the order that the object lists them.
    pub addresses: Vec<Assigned>,
    /// Goes on the object, to show that this request was stored.
    pub token: String,
    pub warnings: Vec<String>,
    /// How many times the addresses had to be picked again.
    pub retries: u32,
}

impl Grant {
    pub(crate) fn new(plan: Plan, token: String, retries: u32) -> Self {
        let assigned =
            |pick: Pick| Assigned { address: pick.address, reused: pick.reused().is_some(), pool: pick.pool };
        Self { addresses: plan.picks.into_iter().map(assigned).collect(), token, warnings: plan.warnings, retries }
    }
}

/// How many waits a refusal is worth, in case it only reflects a lagging watch.
fn waits_for(reason: Reason, kind: Kind) -> u32 {
    match reason {
        Reason::TooManyPending => 7,
        Reason::Invalid | Reason::AlreadyExists => 0,
        // A node is admitted anyway, and the controller serves it when it can.
        Reason::NoPool | Reason::Exhausted | Reason::PoolClosed if kind == Kind::Node => 2,
        _ => 4,
    }
}

enum Outcome {
    Won(Arc<Stored>),
    /// This address is not for this request.
    Lost,
    /// The index has learned something, and the same address may be tried again.
    Stale,
    Uncertain(StoreError),
}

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
    /// Claims every address that the request needs, or none. A dry run picks and writes nothing.
    ///
    /// It may be cancelled at any point: what it leaves behind lapses after the grace.
    pub async fn assign(&self, mut request: Request, dry_run: bool) -> Result<Grant, Refusal> {
        self.complete(&mut request).await?;
        let mut created = BTreeMap::new();
        let result = self.claim_all(&request, dry_run, &mut created).await;
        for assigned in result.iter().flat_map(|grant| &grant.addresses) {
            created.remove(&assigned.address);
        }
        // No request was given these. If another has renewed one since, the precondition fails.
        join_all(created.values().map(|unused: &Arc<Stored>| self.delete(unused))).await;
        if result.as_ref().is_err_and(|refusal| !matches!(refusal.reason, Reason::AlreadyExists | Reason::Unavailable))
        {
            self.refuse_if_it_exists(&request).await?;
        }
        result
    }

    /// For each address that a pod needs, the pools of which its node must reach one.
    pub async fn placement(&self, mut request: Request) -> Result<Vec<Vec<Arc<Pool>>>, Refusal> {
        self.complete(&mut request).await?;
        let mut attempt = Attempt::default();
        self.read_workloads(&request, &mut attempt).await;
        let mut waits = 0;
        loop {
            let placement = self.planner(&self.state.lock(), &request, &attempt).placement();
            match placement {
                Err(refusal) if waits < waits_for(refusal.reason, Kind::Pod) => sleep(FIRST_WAIT * (1 << waits)).await,
                result => return result,
            }
            waits += 1;
        }
    }

    /// Adds the labels of the request's namespace.
    pub(crate) async fn complete(&self, request: &mut Request) -> Result<(), StoreError> {
        let Some(namespace) = request.owner.namespace() else { return Ok(()) };
        let known = self.index().namespace_labels(namespace).cloned();
        request.namespace_labels = match known {
            Some(labels) => labels,
            None => self.store.read_namespace(namespace).await?.unwrap_or_default(),
        };
        Ok(())
    }

    pub(crate) fn planner<'a>(&'a self, state: &'a State, request: &'a Request, attempt: &'a Attempt) -> Planner<'a> {
        Planner {
            index: &state.index,
            scratch: &state.scratch,
            settings: &self.settings,
            request,
            attempt,
            now: self.store.now(),
        }
    }

    pub(crate) async fn read_workloads(&self, request: &Request, attempt: &mut Attempt) {
        if request.pod().is_none() {
            return;
        }
        let workloads = self.planner(&self.state.lock(), request, attempt).workloads_to_read();
        for workload in workloads {
            // Without a size, the plan takes nothing from that workload and sets it no limit.
            if let Ok(scale) = self.store.read_scale(&workload).await {
                attempt.scales.insert(workload, scale);
            }
        }
    }

    /// The API server checks a Service's address before its name, so giving a second create the
    /// first one's address would turn the 409 that clients rely on into a 422.
    async fn refuse_if_it_exists(&self, request: &Request) -> Result<(), Refusal> {
        if request.uid.is_some() || self.store.read_owner(&request.owner).await?.is_none() {
            return Ok(());
        }
        Err(Reason::AlreadyExists.because(format!(
            "{}s {:?} already exists",
            request.owner.kind(),
            request.owner.name()
        )))
    }

    /// Lets the index see what this request could collide with, where that is known to be close.
    async fn catch_up(&self, request: &Request) {
        let owner = &request.owner;
        let patience = match (owner.kind(), &request.uid) {
            // Once the watch has shown this pod, it has shown its siblings' earlier deletions.
            (Kind::Pod, Some(_)) => TIME_TO_LAND,
            // A twin create that is about to be stored should end in 409 for this one.
            (Kind::Service, None) => {
                let index = self.index();
                let unanswered = index
                    .claims_of(owner)
                    .filter(|(_, claim)| claim.token.is_some() && index.departure(claim.address).is_none());
                unanswered.map(|(slot, _)| TIME_TO_LAND.saturating_sub(slot.stood())).max().unwrap_or_default()
            }
            _ => Duration::ZERO,
        };
        if !patience.is_zero() {
            let shown = self.until(|index| {
                index.live(owner).is_some_and(|live| request.uid.as_ref().is_none_or(|uid| *uid == live.uid))
            });
            timeout(patience, shown).await.ok();
        }
    }

    async fn claim_all(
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

    /// Returns what was written, which stays ours to give back whatever the outcome.
    async fn claim_one(
        &self,
        request: &Request,
        token: &str,
        pick: &Pick,
    ) -> (Option<Arc<Stored>>, Result<Outcome, Refusal>) {
        let stored = match self.write_claim(request, token, pick).await {
            Ok(Outcome::Won(stored)) => stored,
            other => return (None, other),
        };
        let outcome = self
            .stands_alone(&stored)
            .await
            .map(|alone| if alone { Outcome::Won(stored.clone()) } else { self.lose(pick, &stored.claim) });
        (Some(stored), outcome)
    }

    async fn write_claim(&self, request: &Request, token: &str, pick: &Pick) -> Result<Outcome, Refusal> {
        let is_ours = |stored: &Arc<Stored>| stored.claim.token.as_deref() == Some(token);
        let old = pick.reused();
        if let Some(old) = old.filter(|old| is_ours(old) || !self.settings.keeps(Safeguard::Renewal)) {
            return Ok(Outcome::Won(old.clone()));
        }
        // A claim in use can be at rest too, and the pods' watch may not have shown its owner yet.
        // Any use after this read gives the claim a new version, which our write would fail on.
        if let Some(previous) = old.and_then(|old| old.claim.owner.as_ref()).filter(|owner| **owner != request.owner)
            && self.store.read_owner(previous).await?.is_some_and(|live| live.holds(pick.address))
        {
            return Ok(Outcome::Lost);
        }
        if request.owner.kind() == Kind::Service && !self.api_server_has_let_go(pick).await? {
            return self.still_on_its_books(request, pick).await;
        }
        let claim = handed_out(request, token, pick);
        let written = match self.write(old.map(Arc::as_ref), claim.clone()).await {
            Ok(stored) => stored,
            Err(StoreError::Changed) if matches!(pick.how, How::Next { .. }) => return Ok(self.lose(pick, &claim)),
            Err(error @ StoreError::Refused(_)) => return Err(error.into()),
            // If only the reply was lost, the claim is there with our token.
            Err(error) => match (self.refresh(pick.address).await, error) {
                (Ok(Some(stored)), _) if is_ours(&stored) => stored,
                (Ok(_), StoreError::Changed) => {
                    self.record(Action::Conflict, &claim);
                    return Ok(Outcome::Stale);
                }
                (Ok(_), error) | (Err(error), _) => return Ok(Outcome::Uncertain(error)),
            },
        };
        self.record(if old.is_some() { Action::Renew } else { Action::Claim }, &written.claim);
        Ok(Outcome::Won(written))
    }

    fn lose(&self, pick: &Pick, claim: &Claim) -> Outcome {
        self.record(Action::Conflict, claim);
        let State { index, scratch, random } = &mut *self.state.lock();
        scratch.jump(index, pick, random.u64(..));
        Outcome::Lost
    }

    /// The API server refuses a ClusterIP until its own record of it is gone, which happens a
    /// little after the Service's deletion.
    async fn api_server_has_let_go(&self, pick: &Pick) -> Result<bool, StoreError> {
        let tries = match pick.how {
            How::Named if self.index().ip_addresses().contains(pick.address) => 7,
            How::Reuse { matters: true, .. } => 7,
            How::Reuse { .. } => 3,
            How::Named | How::Next { .. } => return Ok(true),
        };
        for tried in 0..tries {
            if !self.store.has_ip_address(pick.address).await? {
                return Ok(true);
            }
            sleep(FIRST_WAIT * (1 << tried.min(4))).await;
        }
        Ok(false)
    }

    async fn still_on_its_books(&self, request: &Request, pick: &Pick) -> Result<Outcome, Refusal> {
        let by_number = matches!(&request.demand, cadastre_core::Demand::Service(service) if service.numbers.contains(&pick.address));
        if !by_number && !matches!(pick.how, How::Reuse { matters: true, .. }) {
            return Ok(Outcome::Lost);
        }
        self.refuse_if_it_exists(request).await?;
        Err(Reason::Taken.because(format!(
            "{0} is taken: the API server still has an IPAddress for it; see `kubectl get ipaddress {0}`, and try again when that is gone",
            pick.address
        )))
    }
}

/// The claim that gives `pick` to this request.
fn handed_out(request: &Request, token: &str, pick: &Pick) -> Claim {
    let policy = pick.pool.as_ref().map_or(request.policy.unwrap_or_default(), |pool| pool.policy_for(request.policy));
    let mut claim = Claim { policy, ..Claim::new(pick.address, None, Origin::Assigned) };
    if let How::Reuse { stored, is_over, .. } = &pick.how {
        let old = &stored.claim;
        // Bindings and node patches are tied to stored objects, and only one of them can land.
        let both_tied =
            request.owner.kind() != Kind::Service && request.uid.is_some() && old.owner_uid.is_some() && !old.reissued;
        // This request may yet be rejected, so it must not weaken a hold.
        let policy = if old.owner_seen { policy.max(old.policy) } else { policy };
        claim = Claim { policy, reissued: !is_over && !both_tied, release_requested: false, ..old.clone() };
    }
    let pod = request.pod();
    Claim {
        pool: pick.pool.as_ref().map(|pool| pool.id.name.clone()),
        owner: Some(request.owner.clone()),
        token: Some(token.into()),
        owner_uid: request.uid.clone(),
        requester: request.requester.clone(),
        node: pod.and_then(|pod| pod.host.as_ref()).map(|host| host.name.clone()),
        workload: pod.and_then(|pod| pod.workload.clone()),
        group: pod.and_then(|pod| pod.group.clone()),
        position: pick.position,
        ..claim
    }
}
