//! Finds what is wrong in the cluster but is not ours to repair, and reports it by event and metric.

use std::{collections::BTreeMap, time::Duration};

use cadastre_core::{Address, Live, Origin, Owner};
use cadastre_ledger::{
    Changed, Slot,
    queue::{self, Lane, Next, Reconciler},
    tenancy::may_take_up,
};
use parking_lot::Mutex;

use crate::{
    all,
    anomaly::Anomaly,
    cluster::EVENT_REPEAT,
    discretion::for_namespace,
    watched::{Index, Ledger},
};

/// Two watches can disagree for a moment, so an event is written only for what is still wrong after this long.
const SETTLING: Duration = Duration::from_secs(1);
/// A tenant can put one address on any number of Services. Beyond this many, each is looked at in its own time.
const MOST_SIGHTINGS: usize = 32;
const EVENT_RETRY: Duration = Duration::from_secs(5);

/// What is wrong with one live object.
pub fn anomalies_of(index: &Index, live: &Live) -> Vec<Anomaly> {
    let mut found = all::of(live.kind()).anomalies(index, live);
    for &address in live.addresses.iter().filter(|address| index.counts(&live.owner, **address)) {
        found.extend(unheeded_wish(index, live, address));
        for (_, slot) in index.space().overlapping(address) {
            let reservation = slot.claim().filter(|claim| claim.origin == Origin::Reserved);
            found.extend(reservation.filter(|claim| !claim.is_for(&live.owner)).map(|claim| Anomaly::Trespass {
                intruder: live.owner.clone(),
                address,
                reserved_for: claim.holder(),
            }));
        }
        // Blocks come before what lies inside them. The first holder counts as the rightful one.
        let mut around = index.space().overlapping(address).take_while(|(at, _)| *at <= address);
        let first = around.find_map(|(at, slot)| Some((slot.holders().first()?, at)));
        let rival = first.filter(|(other, _)| !go_together(index, address, live, other));
        let rival = rival.map(|(other, at)| (other.owner.clone(), at));
        found.extend(rival.map(|first| Anomaly::Duplicate { first, second: (live.owner.clone(), address) }));
    }
    found
}

/// Whether both may have the address. One key is enough, since another allocator may have let namespaces share.
fn go_together(index: &Index, address: Address, live: &Live, other: &Live) -> bool {
    live.owner == other.owner
        || (live.sharing_key().is_some() && live.sharing_key() == other.sharing_key())
        || index.claim(address).is_some_and(|claim| claim.is_for(&live.owner) && claim.is_for(&other.owner))
}

/// No webhook sees an annotation being added, so an owner that may not keep its address learns that by an event.
fn unheeded_wish(index: &Index, live: &Live, address: Address) -> Option<Anomaly> {
    let (wanted, claim) = (live.policy?, index.claim(address)?);
    let is_locked = index.layout().locks_policy(live.kind(), index.named_pool(claim).map(AsRef::as_ref));
    let is_unheeded = !is_locked && claim.origin != Origin::Reserved && !may_take_up(index, claim, wanted);
    is_unheeded.then(|| Anomaly::HoldNotGranted { owner: live.owner.clone(), address })
}

/// What is wrong with each object, as of the last look at it.
#[derive(Default)]
pub struct Findings(Mutex<BTreeMap<Owner, Vec<Anomaly>>>);

impl Findings {
    pub fn count(&self, wanted: impl Fn(&Anomaly) -> bool) -> usize {
        self.0.lock().values().flatten().filter(|anomaly| wanted(anomaly)).count()
    }
}

/// Keeps `findings` current, and writes an event for each. Never returns.
pub async fn run(ledger: &Ledger, findings: &Findings) {
    queue::run(ledger, Survey { ledger, findings }).await;
}

struct Survey<'a> {
    ledger: &'a Ledger,
    findings: &'a Findings,
}

fn affected_by(index: &Index, change: &Changed) -> Vec<Owner> {
    let owner = |live: &std::sync::Arc<Live>| live.owner.clone();
    let holders = |(_, slot)| Slot::holders(slot).iter().map(owner);
    match change {
        Changed::Everything => index.all_live().map(owner).collect(),
        Changed::Owner(owner) => vec![owner.clone()],
        Changed::Address(address) => {
            let others = index.uses.nodes.at(*address).chain(index.uses.sightings.at(*address).take(MOST_SIGHTINGS));
            index
                .space()
                .overlapping(*address)
                .flat_map(holders)
                .chain(others.map(|(_, owner)| owner.clone()))
                .collect()
        }
        // Whether a block outside all pools is a fault depends on whether there are any pools.
        Changed::Pool(pool) if pool.id.kind.takes_blocks() => index.live_of(pool.id.kind).map(owner).collect(),
        Changed::Pool(pool) => index.slots_in(&pool.ranges).flat_map(holders).collect(),
        Changed::Namespace(_) | Changed::Layout | Changed::DefaultRange => Vec::new(),
    }
}

impl Reconciler for Survey<'_> {
    type Key = Owner;
    const JOB: &'static str = "report what is wrong";
    const FIRST_RETRY: Duration = EVENT_RETRY;

    fn affected(&self, changes: &[Changed]) -> Vec<(Owner, Lane)> {
        let owners = changes.iter().flat_map(|change| self.ledger.read(|index| affected_by(index, change)));
        owners.map(|owner| (owner, Lane::Due)).collect()
    }

    async fn reconcile(&self, owner: &Owner) -> Next {
        let look = |index: &Index| index.live(owner).map(|live| (live.clone(), anomalies_of(index, live)));
        let Some((live, found)) = self.ledger.read(look).filter(|(_, found)| !found.is_empty()) else {
            self.findings.0.lock().remove(owner);
            return Next::Done;
        };
        if self.findings.0.lock().insert(owner.clone(), found.clone()).as_ref() != Some(&found) {
            return Next::After(SETTLING, Lane::Due);
        }
        for anomaly in found {
            let mut note = format!("{anomaly}; {}", anomaly.advice());
            if let Some(namespace) = owner.namespace() {
                note = for_namespace(self.ledger, namespace, &note);
            }
            if !self.ledger.store().warn(&live, anomaly.reason(), &note).await {
                return Next::After(EVENT_RETRY, Lane::Slow);
            }
        }
        Next::After(EVENT_REPEAT, Lane::Poll)
    }
}
