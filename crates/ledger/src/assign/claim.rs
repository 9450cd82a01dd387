//! Writing the claim on one picked address, and finding out whether it won.

use std::sync::Arc;

use cadastre_core::{Claim, Handout, Origin, Placement, Refusal, Request, Sharing, Transition};

use super::recount::is_within_limits;
use crate::{
    index::Index,
    ledger::Ledger,
    plan::{Demand, Pick, PickSource, sharing::comes_second},
    settings::Safeguard,
    store::{Revision, Store, StoreError, Stored},
    subscriber::Action,
    tenancy::{is_promise, may_follow},
    uses::{Uses, may_linger},
};

pub(super) enum Outcome {
    Won(Arc<Stored>),
    /// This address is not for this request.
    Lost,
    /// Other requests of its namespace came first, and took what the limits allow.
    OverLimit,
    /// Another request for the same owner or sharing key came first, and its address is the one to use.
    Second,
    /// The index has learned something, and the same address may be tried again.
    Stale,
    Uncertain(StoreError),
}

pub(super) struct Claimant<'a, U: Uses> {
    pub ledger: &'a Ledger<U>,
    pub request: &'a Request,
    pub demand: &'a dyn Demand<U>,
    pub token: &'a str,
    /// The claims that this request has tried to delete. Each may be gone, or go at any moment.
    pub given_up: &'a [Arc<Stored>],
    /// How far the claims' watch had come when the request began.
    pub seen_before: Revision,
    pub may_give_way: bool,
}

impl<U: Uses> Claimant<'_, U> {
    /// Also returns what was written, which stays ours to give back whatever the outcome.
    pub async fn claim(&self, pick: &Pick) -> (Option<Arc<Stored>>, Result<Outcome, Refusal>) {
        let stored = match self.write(pick).await {
            Ok(Outcome::Won(stored)) => stored,
            other => return (None, other),
        };
        (Some(stored.clone()), self.confirm(pick, stored).await)
    }

    async fn confirm(&self, pick: &Pick, stored: Arc<Stored>) -> Result<Outcome, Refusal> {
        if !self.ledger.stands_alone(&stored, self.seen_before).await? {
            return Ok(self.lose(pick));
        }
        let may_have_a_twin = self.demand.gives_way_to_twins() && matches!(pick.source, PickSource::Next { .. });
        // An owner's own twin only ties up an address for the grace, which is not worth a refusal.
        let is_worth_the_wait = self.request.sharing.is_some() || !self.ledger.barrier.is_watch_broken();
        if self.may_give_way && may_have_a_twin && is_worth_the_wait {
            self.ledger.until_delivered(&stored).await?;
            if self.ledger.read(|index| comes_second(index, self.request, &stored, self.seen_before)) {
                return Ok(Outcome::Second);
            }
        }
        let is_allowed = is_within_limits(self.ledger, self.request, pick, &stored).await?;
        Ok(if is_allowed { Outcome::Won(stored) } else { Outcome::OverLimit })
    }

    async fn write(&self, pick: &Pick) -> Result<Outcome, Refusal> {
        let Self { ledger, request, .. } = self;
        let is_ours = |stored: &Stored| stored.claim.handout.token() == Some(self.token) && !self.has_given_up(stored);
        let old = pick.reused();
        if let Some(old) = old.filter(|old| self.has_given_up(old)) {
            return Ok(self.finish_deleting(old).await);
        }
        if let Some(old) = old.filter(|old| is_ours(old) || !ledger.settings.keeps(Safeguard::Renewal)) {
            return Ok(Outcome::Won(old.clone()));
        }
        // A claim in use can be at rest too, and the watch may not have shown its owner yet. Any use after this read
        // gives the claim a new version, on which our write would fail.
        if let Some(previous) = old.and_then(|old| old.claim.owner.as_ref()).filter(|owner| **owner != request.owner)
            && !old.is_some_and(|old| old.claim.sharing.is_some() && request.sharing.is_some())
            && ledger.settings.keeps(Safeguard::TakeoverRead)
            && ledger.store().read_owner(previous).await?.is_some_and(|live| live.holds(pick.address))
        {
            return Ok(Outcome::Lost);
        }
        if !self.demand.is_usable(ledger, pick).await? {
            return Ok(Outcome::Lost);
        }
        let give = give(ledger, request, self.token, pick);
        Ok(match ledger.commit(old, &give).await {
            Ok(stored) => Outcome::Won(stored),
            Err(StoreError::Changed) if matches!(pick.source, PickSource::Next { .. }) => self.lose(pick),
            Err(error @ StoreError::Refused(_)) => return Err(error.into()),
            Err(error) => match (ledger.refresh(pick.address).await, error) {
                // Only the reply was lost.
                (Ok(Some(stored)), _) if is_ours(&stored) => {
                    ledger.announce(Action::of(&give, old.is_some()), &stored.claim);
                    Outcome::Won(stored)
                }
                (Ok(_), StoreError::Changed) => {
                    ledger.subscribers.iter().for_each(|subscriber| subscriber.lost_race());
                    Outcome::Stale
                }
                (Ok(_), error) | (Err(error), _) => Outcome::Uncertain(error),
            },
        })
    }

    fn has_given_up(&self, stored: &Stored) -> bool {
        self.given_up.iter().any(|it| it.uid == stored.uid && it.revision == stored.revision)
    }

    /// Renewing the claim would not do, since an update that changes nothing leaves it open to the earlier delete.
    async fn finish_deleting(&self, old: &Arc<Stored>) -> Outcome {
        let result = match self.ledger.commit(Some(old), &Transition::Release).await {
            Err(StoreError::Changed) => self.ledger.refresh(old.claim.address).await.map(drop),
            result => result.map(drop),
        };
        result.map_or_else(Outcome::Uncertain, |()| Outcome::Stale)
    }

    /// Moves the search away from another replica's addresses. Only the first loser of a burst moves it.
    fn lose(&self, pick: &Pick) -> Outcome {
        self.ledger.subscribers.iter().for_each(|subscriber| subscriber.lost_race());
        let (random, family) = (self.ledger.random().u64(..), pick.address.family());
        self.ledger.read(|index| {
            let mut local = self.ledger.local.lock();
            let cursor = local.cursor_mut(pick.pool_id(), family);
            let source = index.layout().sources_of(pick.pool_id()).find(|source| source.family == family);
            if let Some(source) = source.filter(|_| pick.source == PickSource::Next { jumps: cursor.jumps }) {
                cursor.after = source.distant_cursor(index.space(), random);
                cursor.jumps += 1;
            }
        });
        Outcome::Lost
    }
}

/// What giving the picked address to the request makes of its claim.
pub(super) fn give<U: Uses>(ledger: &Ledger<U>, request: &Request, token: &str, pick: &Pick) -> Transition {
    let pool = pick.pool.as_ref();
    let is_only_request = match &pick.source {
        PickSource::Next { .. } | PickSource::Named | PickSource::Reuse { is_over: true, .. } => true,
        // Of requests that are all tied to stored objects of one name, only one can land.
        PickSource::Reuse { stored, .. } => {
            U::of(request.kind).landing().lands_once()
                && request.uid.is_some()
                && stored.claim.owner_uid.is_some()
                && !matches!(stored.claim.handout, Handout::Again(_))
        }
    };
    let share = |terms| Sharing::of_one(request.owner.clone(), terms, Handout::Once(token.into())).into();
    let offer = Claim {
        sharing: request.sharing.clone().map(share),
        pool: pool.map(|pool| pool.id.name.as_str().into()),
        policy: ledger.read(|index| pick.policy(index.layout(), request)),
        handout: if is_only_request { Handout::Once(token.into()) } else { Handout::Again(token.into()) },
        owner_uid: request.uid.clone(),
        requester: request.requester.clone(),
        placement: ledger.read(|index| placement_to_offer(index, request, pick)),
        position: pick.position,
        ..Claim::new(pick.address, Some(request.owner.clone()), Origin::Assigned)
    };
    let is_vacant = pick.reused().is_some_and(|old| ledger.read(|index| awaits_a_timed_hold(index, &old.claim)));
    let vacant_since = is_vacant.then(|| ledger.store().now());
    Transition::Give { offer: offer.into(), hold_for: pool.and_then(|pool| pool.hold()), vacant_since }
}

/// No limit stops an owner from getting back what is held for it, so a new workload must not make that a hold without
/// end here. Upkeep judges the new workload once the object is stored.
fn placement_to_offer<U: Uses>(index: &Index<U>, request: &Request, pick: &Pick) -> Placement {
    let offered = request.placement.clone();
    let would_become_a_promise = |old: &&Claim| {
        let is_held = old.tenure.was_used() && old.namespace() == request.owner.namespace();
        is_held && !old.may_be_held_for_ever() && is_promise(pick.pool.as_deref(), &offered, old.policy)
    };
    let Some(old) = pick.reused().map(|old| &old.claim).filter(would_become_a_promise) else { return offered };
    let in_its_old_workload = Placement { host: offered.host, ..old.placement.clone() };
    // Upkeep takes up no group, and a group alone can keep an address that has no workload.
    let with_the_group = Placement { group: offered.group, ..in_its_old_workload.clone() };
    if may_follow(index, old, &with_the_group) { with_the_group } else { in_its_old_workload }
}

/// An owner that may still be running is left to upkeep, which begins a quarantine instead.
fn awaits_a_timed_hold<U: Uses>(index: &Index<U>, claim: &Claim) -> bool {
    let holds = index.timed_holds(claim);
    holds.hold_for.or(holds.max_hold).is_some()
        && index.space().get(claim.address).is_some_and(|slot| slot.holders().is_empty())
        && !may_linger(index, claim, claim.placement.host.as_deref())
}
