//! Serves the Services that were stored before their pool or during an outage, and writes the status for the delivery
//! `Status`.
//!
//! It gives no address itself. It sends an empty patch, and the hook answers that as it does any update. So every
//! address lands within the API server's deadline, and no field manager of ours comes to own an annotation.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use cadastre_core::{Address, Balancer, BalancerFacts, Labels, Live, Owner, PoolKind, Reason, Refusal};
use cadastre_ledger::{
    Changed, StoreError,
    queue::{self, Lane, Next, Reconciler},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    demand::delivery_of,
    serve::{IfUnserved, serve},
};
use crate::{
    admission::Call,
    watched::{Index, Ledger},
};

const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Upkeep takes a moment to adopt the addresses in a new pool, so only a refusal that lasts this long is worth an event.
const SETTLING: Duration = Duration::from_secs(2);
const EVENT_RETRY: Duration = Duration::from_secs(2);

/// Never returns. Every replica runs this, and each write has a precondition or goes through admission.
pub async fn run(ledger: &Ledger) {
    let (first_in_line, short_of_room, refused_since, namespaces) = Default::default();
    queue::run(ledger, Balancers { ledger, first_in_line, short_of_room, refused_since, namespaces }).await;
}

struct Balancers<'a> {
    ledger: &'a Ledger,
    /// The Services that ask by number, and have had no try since the pools changed. The others could take their addresses.
    first_in_line: Mutex<BTreeSet<Owner>>,
    /// The Services that a freed address is worth one more try for.
    short_of_room: Mutex<BTreeSet<Owner>>,
    refused_since: Mutex<BTreeMap<Owner, Instant>>,
    /// The labels that were last acted on. A namespace also counts as changed with each of its claims.
    namespaces: Mutex<BTreeMap<String, Option<Labels>>>,
}

/// The delivery of the addresses that we gave the Service, if it has any and their pool is there.
fn delivery(index: &Index, facts: &BalancerFacts) -> Option<Balancer> {
    index.layout().pool_around(*facts.assigned.first()?, None).map(|pool| delivery_of(pool))
}

/// Whether the Service lacks the address of one of its families, and a pool or a claim may be for it. This is judged
/// from the index, which does not keep all that a Service asks for.
pub fn may_be_waiting(index: &Index, service: &Live) -> bool {
    let Some(facts) = service.balancer() else { return false };
    let has = |family| facts.assigned.iter().chain(&facts.ingress).any(|address| address.family() == family);
    !facts.families.iter().copied().all(has) && may_be_ours(index, service, facts)
}

fn may_be_ours(index: &Index, service: &Live, facts: &BalancerFacts) -> bool {
    let mut pools = index.layout().pools_of(PoolKind::LoadBalancer);
    facts.names_pools
        || pools.any(|pool| index.mismatch(pool, service).is_none())
        || index.claims_of(&service.owner).next().is_some()
}

/// Whether admission might change the Service. This is judged from the index, to spare most Services a read.
fn may_lack_something(index: &Index, service: &Live, facts: &BalancerFacts) -> bool {
    if facts.assigned.is_empty() {
        return may_be_ours(index, service, facts);
    }
    let has_its_families = facts.assigned.len() == facts.families.len()
        && facts.assigned.iter().all(|address| facts.families.contains(&address.family()));
    // While an address counts as previous, we would write over a load balancer that went back to it.
    let has_moved = !facts.previous.iter().all(|address| facts.ingress.contains(address));
    !has_its_families || has_moved || delivery(index, facts).is_some_and(|it| !facts.is_marked_for.contains(&it))
}

/// The status that we owe the Service. An address that someone else wrote there stays, and is reported.
fn owed_status(index: &Index, service: &Live, facts: &BalancerFacts) -> Option<Value> {
    let BalancerFacts { assigned, previous, ingress, .. } = facts;
    let is_undisputed = |address: &Address| {
        let slot = index.space().get(*address);
        slot.zip(slot.and_then(|slot| slot.claim())).is_some_and(|(slot, claim)| {
            claim.is_for(&service.owner) && slot.holders().iter().all(|holder| claim.is_for(&holder.owner))
        })
    };
    let is_shown = ingress.len() == assigned.len() && assigned.iter().all(|address| ingress.contains(address));
    let is_ours = !facts.has_hostname && ingress.iter().all(|it| assigned.contains(it) || previous.contains(it));
    let is_owed =
        delivery(index, facts) == Some(Balancer::Status) && !is_shown && is_ours && assigned.iter().all(is_undisputed);
    is_owed.then(|| {
        let ingress: Vec<Value> = assigned.iter().map(|address| json!({"ip": address.to_string()})).collect();
        // It lands only on a version that has these addresses, so it needs no claim of its own.
        json!({"metadata": {"resourceVersion": facts.version}, "status": {"loadBalancer": {"ingress": ingress}}})
    })
}

enum Failure {
    NotAvailable(Refusal),
    Store(StoreError),
    /// The patch passed, and the hook was not called or did nothing.
    Unheard,
}

impl Balancers<'_> {
    fn affected_by(&self, index: &Index, change: &Changed) -> Vec<Owner> {
        let all = || index.live_of(PoolKind::LoadBalancer).map(|live| live.owner.clone());
        match change {
            Changed::Everything | Changed::Layout => {
                let waits_for_a_number =
                    |live: &&Arc<Live>| live.balancer().is_some_and(|it| it.asks_by_number && it.assigned.is_empty());
                let asking = index.live_of(PoolKind::LoadBalancer).filter(waits_for_a_number);
                self.first_in_line.lock().extend(asking.map(|live| live.owner.clone()));
                all().collect()
            }
            Changed::Owner(owner) if owner.its_use() == PoolKind::LoadBalancer => vec![owner.clone()],
            Changed::Namespace(name) => {
                let mut known = self.namespaces.lock();
                let now = index.namespaces.get(name);
                if known.get(name) == now {
                    return Vec::new();
                }
                known.remove(name);
                known.extend(now.map(|labels| (name.clone(), labels.clone())));
                index.live_in(PoolKind::LoadBalancer, name).map(|live| live.owner.clone()).collect()
            }
            Changed::Address(address) if index.layout().confines.contains(*address) => {
                match index.space().get(*address) {
                    None => std::mem::take(&mut *self.short_of_room.lock()).into_iter().collect(),
                    Some(slot) => {
                        // Each try renews the claim, so one that is not at rest would wake its Service for ever.
                        let awaited = slot.claim().filter(|claim| claim.is_granted() && claim.is_at_rest());
                        let holders = slot.holders().iter().map(|holder| holder.owner.clone());
                        holders.chain(awaited.and_then(|claim| claim.owner.clone())).collect()
                    }
                }
            }
            Changed::Owner(_) | Changed::Address(_) | Changed::Pool(_) | Changed::DefaultRange => Vec::new(),
        }
    }

    /// Sends the Service through admission, if a dry run shows that this would change it.
    async fn readmit(&self, owner: &Owner) -> Result<(), Failure> {
        let cluster = self.ledger.store();
        let Some(stored) = cluster.read_object::<Value>(owner).await.map_err(Failure::Store)? else { return Ok(()) };
        let mut call = Call::dry_update_of(stored);
        serve(self.ledger, &mut call, IfUnserved::Refuse).await.map_err(Failure::NotAvailable)?;
        if call.object == call.old_object {
            return Ok(());
        }
        let patched = cluster.patch(owner, &json!({})).await.map_err(Failure::Store)?;
        let version = patched.as_ref().and_then(Live::balancer).map(|facts| facts.version.as_str());
        if version == call.old_object["metadata"]["resourceVersion"].as_str() { Err(Failure::Unheard) } else { Ok(()) }
    }

    fn done(&self, owner: &Owner) -> Next {
        self.refused_since.lock().remove(owner);
        Next::Done
    }

    async fn after(&self, service: &Live, failure: Failure) -> Next {
        let cluster = self.ledger.store();
        let why = match failure {
            Failure::Store(StoreError::Changed) => return Next::Raced { longest: LONGEST_RETRY },
            Failure::NotAvailable(refusal) if refusal.reason != Reason::Unavailable => {
                let since = *self.refused_since.lock().entry(service.owner.clone()).or_insert_with(Instant::now);
                if since.elapsed() < SETTLING {
                    return Next::After(SETTLING, Lane::Slow);
                }
                let note = crate::discretion::for_namespace(
                    self.ledger,
                    service.owner.namespace().unwrap_or_default(),
                    &refusal.message,
                );
                let is_told = cluster.warn(service, "LoadBalancerIPNotAvailable", &note).await;
                return Next::After(if is_told { LONGEST_RETRY } else { EVENT_RETRY }, Lane::Slow);
            }
            Failure::NotAvailable(refusal) => refusal.message,
            Failure::Store(error) => error.to_string(),
            Failure::Unheard => "the hook for load balancers did not answer".into(),
        };
        Next::Retry { why, longest: LONGEST_RETRY, lane: Lane::Poll }
    }
}

impl Reconciler for Balancers<'_> {
    type Key = Owner;
    const JOB: &'static str = "give a Service its load-balancer addresses";
    const FIRST_RETRY: Duration = Duration::from_millis(100);

    fn affected(&self, changes: &[Changed]) -> Vec<(Owner, Lane)> {
        let mut keys = Vec::new();
        for change in changes {
            // A Service that has just come need not wait behind thousands that are only being tried again.
            let lane = if matches!(change, Changed::Owner(_)) { Lane::Due } else { Lane::Poll };
            keys.extend(self.ledger.read(|index| self.affected_by(index, change)).into_iter().map(|key| (key, lane)));
        }
        // Each replica has an order of its own, so that they seldom serve the same Service at once.
        self.ledger.random().shuffle(&mut keys);
        keys
    }

    async fn reconcile(&self, owner: &Owner) -> Next {
        // One that gets in line during this try has another coming, on the pools as they are by then.
        let layout = self.ledger.read(|index| index.layout().clone());
        let next = self.tend(owner).await;
        if self.ledger.read(|index| Arc::ptr_eq(index.layout(), &layout)) {
            self.first_in_line.lock().remove(owner);
        }
        next
    }
}

impl Balancers<'_> {
    async fn tend(&self, owner: &Owner) -> Next {
        let look = |index: &Index| {
            let service: &Arc<Live> = index.live(owner).filter(|service| service.deleted.is_none())?;
            let facts = service.balancer().filter(|facts| !facts.families.is_empty())?;
            Some((service.clone(), owed_status(index, service, facts), may_lack_something(index, service, facts)))
        };
        self.short_of_room.lock().remove(owner);
        let Some((service, status, may_lack_something)) = self.ledger.read(look) else { return self.done(owner) };
        let result = if let Some(status) = status {
            self.ledger.store().patch_status(owner, &status).await.map_err(Failure::Store)
        } else if may_lack_something {
            let takes_any = service.balancer().is_some_and(|facts| !facts.asks_by_number);
            if takes_any && !self.first_in_line.lock().is_empty() {
                return Next::After(Self::FIRST_RETRY, Lane::Poll);
            }
            // It is noted before the try, so that an address which is freed meanwhile is not missed.
            self.short_of_room.lock().insert(owner.clone());
            let result = self.readmit(owner).await;
            if !matches!(result, Err(Failure::NotAvailable(_))) {
                self.short_of_room.lock().remove(owner);
            }
            result
        } else {
            Ok(())
        };
        match result {
            Ok(()) => self.done(owner),
            Err(failure) => self.after(&service, failure).await,
        }
    }
}
