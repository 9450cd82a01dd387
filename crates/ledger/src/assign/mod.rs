//! Giving addresses to a request: plan, write the claims, and plan again after a lost race.
//!
//! The usual case is one write for each address and no read.

mod claim;
mod cluster_ip;
mod reads;
mod rounds;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cadastre_core::{Address, Kind, Pool, Reason, Refusal, Request};
use futures::future::join_all;
use tokio::time::sleep;

use crate::{
    Ledger, Store, Stored,
    ledger::State,
    plan::{Attempt, Pick, Plan, Planner},
};

/// The first wait before planning again. Each later one is twice as long.
const FIRST_WAIT: Duration = Duration::from_millis(20);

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
        // No request was given these. If another has renewed one since, the precondition fails. One
        // that we read back after a lost reply has our token, but an operator may have reserved it.
        created.retain(|_, unused: &mut Arc<Stored>| !unused.claim.is_granted() && !unused.claim.owner_seen);
        join_all(created.values().map(|unused| self.delete(unused))).await;
        if result.as_ref().is_err_and(|refusal| !matches!(refusal.reason, Reason::AlreadyExists | Reason::Unavailable))
        {
            self.refuse_if_it_exists(&request).await?;
        }
        result
    }

    /// For each address that a pod needs, the pools of which its node must reach one.
    pub async fn placement(&self, request: Request) -> Result<Vec<Vec<Arc<Pool>>>, Refusal> {
        self.steer(request, true).await
    }

    /// [`Self::placement`] for a pod that is being created. Unless it is a dry run, the pod counts
    /// as waiting from now on, so that its siblings are not all sent to one spare address.
    pub async fn steer(&self, mut request: Request, dry_run: bool) -> Result<Vec<Vec<Arc<Pool>>>, Refusal> {
        self.complete(&mut request).await?;
        let mut attempt = Attempt::default();
        self.read_workloads(&request, &mut attempt).await;
        let mut waits = 0;
        loop {
            let placement = {
                let mut state = self.state.lock();
                let placement = self.planner(&state, &request, &attempt).placement();
                if placement.is_ok() && !dry_run {
                    state.scratch.note_steered(&request);
                }
                placement
            };
            match placement {
                Err(refusal) if waits < waits_for(refusal.reason, Kind::Pod) => sleep(FIRST_WAIT * (1 << waits)).await,
                result => return result,
            }
            waits += 1;
        }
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
}
