//! Where the ledger and the live objects disagree, and the two repairs that are always safe.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cadastre_core::{
    Address, Claim, Live, Origin, Policy, Scale, UnixTime, Workload,
    retention::{Circumstances, Retention, retention},
};
use cadastre_ledger::{Feed, Index, Released, Slot, Store, Stored};

use super::finding::{
    Finding,
    Severity::{Error, Fixed, Note, Warning},
};
use crate::{
    commands::release::{Patience, is_marked},
    output,
    session::{OWNERS, Session},
};

/// The lists are not from one instant, and the webhook takes a moment to act.
const SETTLE: Duration = Duration::from_secs(3);
/// What the webhook is allowed, beyond the claim grace, to free a claim.
const LATENESS: UnixTime = 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Discrepancy {
    /// No one has the address, and nothing keeps it.
    Leak(Arc<Stored>),
    /// A leak, unless the request that it was made for is yet to be stored.
    Young(Arc<Stored>),
    Unclaimed(Arc<Live>),
    /// The claim is for another than the object that has the address.
    Misclaimed(Arc<Live>, Arc<Stored>),
}

enum Repair {
    NotTried,
    Done(&'static str),
    /// For the webhook to free.
    Marked,
    Failed(String),
}

/// `None` for a workload that is gone.
type Scales = BTreeMap<Workload, Option<Scale>>;

pub async fn discrepancies(session: &Session, grace: Duration) -> BTreeMap<Address, Discrepancy> {
    let scales = read_scales(session).await;
    let look = || {
        let (index, now) = (session.ledger.index(), output::now());
        let judged = index
            .space()
            .iter()
            .filter_map(|(address, slot)| Some((address, judge(&index, slot, &scales, grace, now)?)));
        judged.collect::<BTreeMap<_, _>>()
    };
    let mut found = look();
    if found.values().any(|discrepancy| !matches!(discrepancy, Discrepancy::Young(_))) {
        session.following(&[&OWNERS[..], &[Feed::Claims]].concat(), tokio::time::sleep(SETTLE)).await;
        let later = look();
        found.retain(|address, discrepancy| later.get(address) == Some(discrepancy));
    }
    found
}

async fn read_scales(session: &Session) -> Scales {
    let idle = |(_, slot): (Address, &Slot)| {
        slot.claim().filter(|claim| slot.holders().is_empty() && claim.policy == Policy::WithWorkload)?.workload.clone()
    };
    let workloads: std::collections::BTreeSet<Workload> =
        session.ledger.index().space().iter().filter_map(idle).collect();
    let reads = workloads.into_iter().map(|workload| async {
        let scale = session.ledger.store().read_scale(&workload).await;
        Some((workload, scale.ok()?))
    });
    output::with_counter("Reading workloads", reads).await.into_iter().flatten().collect()
}

fn judge(index: &Index, slot: &Slot, scales: &Scales, grace: Duration, now: UnixTime) -> Option<Discrepancy> {
    let Some(stored) = slot.stored() else { return slot.holders().first().cloned().map(Discrepancy::Unclaimed) };
    let claim = &stored.claim;
    if let Some(holder) = slot.holders().first() {
        let is_wrong = slot.rightful_holder().is_none() && claim.origin != Origin::Reserved;
        return is_wrong.then(|| Discrepancy::Misclaimed(holder.clone(), stored.clone()));
    }
    let node = claim.node.as_deref().and_then(|name| index.live(&cadastre_core::Owner::node(name))?.node());
    // Wherever only the webhook can tell, this assumes what would keep the claim.
    let circumstances = Circumstances {
        now: now - LATENESS,
        hold_for: index.pool_of(claim.address).and_then(|pool| pool.hold_for),
        scale: claim
            .workload
            .as_ref()
            .and_then(|workload| scales.get(workload).copied().unwrap_or(Some(Scale::default()))),
        group_is_running: true,
        ..Circumstances::default()
    };
    let may_be_quarantined = node.is_some_and(|node| node.not_ready) && !claim.release_requested;
    if may_be_quarantined || retention(claim, &circumstances) != Retention::Free {
        return None;
    }
    let age = now - claim.updated.unwrap_or(stored.created) - LATENESS;
    let is_young = !claim.is_at_rest() && u64::try_from(age).ok().is_none_or(|age| age < grace.as_secs());
    Some(if is_young { Discrepancy::Young(stored.clone()) } else { Discrepancy::Leak(stored.clone()) })
}

impl Discrepancy {
    pub fn finding(&self, address: Address) -> Finding {
        const BY_ITSELF: &str = "see that the webhook runs, since it mends this by itself";
        let or_fix = format!("{BY_ITSELF}; or run `kubectl ipam check --fix`");
        let idle = |claim: &Claim| format!("{address} is claimed for {}, which does not have it", claim.holder());
        let (finding, owner) = match self {
            Self::Leak(stored) => (
                Error.finding("LeakedClaim", format!("{}, and no policy keeps it", idle(&stored.claim)), or_fix),
                stored.claim.owner.as_ref(),
            ),
            Self::Young(stored) => {
                let advice = "nothing: its request may still be stored, and otherwise the webhook frees it after the claim grace";
                (Note.finding("PendingClaim", idle(&stored.claim), advice), stored.claim.owner.as_ref())
            }
            Self::Unclaimed(live) => (
                Error.finding("MissingClaim", format!("{} has {address} without a claim", live.owner), or_fix),
                Some(&live.owner),
            ),
            Self::Misclaimed(live, stored) => (
                Warning.finding("MissingClaim", format!("{}; {} does", idle(&stored.claim), live.owner), BY_ITSELF),
                Some(&live.owner),
            ),
        };
        finding.about(owner, Some(address))
    }

    async fn mend(&self, session: &Session, address: Address) -> Repair {
        let ledger = &session.ledger;
        let result = match self {
            Self::Leak(stored) => ledger.release_version(stored).await.map(|released| match released {
                Released::Requested(_) => Repair::Marked,
                Released::Freed(_) | Released::NotClaimed => Repair::Done("released it"),
            }),
            Self::Unclaimed(live) => {
                ledger.adopt_for(address, &live.owner).await.map(|()| Repair::Done("wrote the claim"))
            }
            Self::Young(_) | Self::Misclaimed(..) => return Repair::NotTried,
        };
        result.unwrap_or_else(|refusal| Repair::Failed(refusal.message))
    }
}

/// Waits for marked claims only if given `patience`.
pub async fn mend(
    session: &Session,
    found: &BTreeMap<Address, Discrepancy>,
    patience: Option<Patience>,
) -> Vec<Finding> {
    let repairs = found.iter().map(|(address, discrepancy)| discrepancy.mend(session, *address));
    let results = output::with_counter("Mending", repairs).await;
    let marked: Vec<_> = found
        .keys()
        .zip(&results)
        .filter(|(_, result)| matches!(result, Repair::Marked))
        .map(|(address, _)| *address)
        .collect();
    if let Some(patience) = patience {
        patience.wait_until_freed(session, &marked).await;
    }
    let index = session.ledger.index();
    let conclude = |((address, discrepancy), result): ((&Address, &Discrepancy), Repair)| {
        let finding = discrepancy.finding(*address);
        let (severity, advice) = match result {
            Repair::NotTried => return finding,
            Repair::Done(done) => (Fixed, done.into()),
            Repair::Marked if !is_marked(&index, *address) => (Fixed, "had the webhook settle it".into()),
            Repair::Marked => (
                finding.severity,
                "see that the webhook runs: the claim is marked, and only the webhook can tell when to free it".into(),
            ),
            Repair::Failed(why) => (finding.severity, format!("could not mend it: {why}")),
        };
        Finding { severity, advice, ..finding }
    };
    found.iter().zip(results).map(conclude).collect()
}

pub fn awaiting_owners(index: &Index) -> Option<Finding> {
    let slots = index.space().iter().filter(|(_, slot)| slot.holders().is_empty());
    let count =
        slots.filter(|(_, slot)| slot.claim().is_some_and(|claim| claim.awaiting_owner && !claim.foreign_pod)).count();
    let message = format!("the owner has yet to come for {}", output::count(count, "imported or transferred claim"));
    let advice = "release those whose owners never will; `kubectl ipam list --state held -o wide` shows them";
    (count > 0).then(|| Note.finding("AwaitingOwner", message, advice))
}
