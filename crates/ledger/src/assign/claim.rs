//! Writing the claim on one picked address, and finding out whether it won.

use std::sync::Arc;

use cadastre_core::{Claim, Kind, Origin, Policy, Refusal, Request};

use crate::{
    Action, Ledger, Store, StoreError, Stored,
    ledger::State,
    plan::{How, Pick},
    settings::Safeguard,
};

pub(super) enum Outcome {
    Won(Arc<Stored>),
    /// This address is not for this request.
    Lost,
    /// The index has learned something, and the same address may be tried again.
    Stale,
    Uncertain(StoreError),
}

impl<S: Store> Ledger<S> {
    /// Returns what was written, which stays ours to give back whatever the outcome.
    pub(super) async fn claim_one(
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
            && self.settings.keeps(Safeguard::TakeoverRead)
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
        claim = Claim { reissued: !is_over && !both_tied, ..old.clone() };
        if old.foreign_pod {
            // That pod is gone: it had this name, or it has just been read.
            (claim.foreign_pod, claim.awaiting_owner, claim.owner_seen) = (false, false, true);
        }
        // This request may yet be rejected, so it must neither weaken a hold nor prolong one. Upkeep
        // takes up the new owner's policy, and drops an operator's wish to release, once it is stored.
        let is_timed = old.quarantined || pick.pool.as_ref().is_some_and(|pool| pool.hold_for.is_some());
        let is_held = old.is_granted() || (old.owner_seen && (old.policy != Policy::OnDelete || is_timed));
        if !is_held {
            (claim.policy, claim.owner_seen, claim.held_since) = (policy, false, None);
        }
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
