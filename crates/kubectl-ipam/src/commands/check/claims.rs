//! Where the ledger and the live objects disagree.

use std::{collections::BTreeMap, time::Duration};

use cadastre_core::{Address, Claim, Policy, PoolKind, Tenure, Workload};
use cadastre_ledger::{
    Slot,
    edit::{Discrepancy, Repair, Scales},
};
use cadastre_uses::{Feed, Index};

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

pub async fn discrepancies(session: &Session, grace: Duration) -> BTreeMap<Address, Discrepancy> {
    let scales = read_scales(session).await;
    // Without its pool, a claim that `holdFor` keeps would look like a leak.
    let can_judge = |slot: &Slot| {
        !session.is_denied_balancer_pools() || slot.claim().and_then(Claim::kind) != Some(PoolKind::LoadBalancer)
    };
    let look = || {
        let (index, now) = (session.index(), output::now());
        let judged = index
            .space()
            .iter()
            .filter(|(_, slot)| can_judge(slot))
            .filter_map(|(address, _)| Some((address, Discrepancy::of(&index, address, &scales, grace, now)?)));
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
        let claim = slot.claim().filter(|claim| slot.holders().is_empty() && claim.policy == Policy::WithWorkload)?;
        let top = claim.placement.top.as_deref();
        Some(claim.placement.workload.as_deref().into_iter().chain(top).cloned().collect::<Vec<_>>())
    };
    let workloads: std::collections::BTreeSet<Workload> =
        session.index().space().iter().filter_map(idle).flatten().collect();
    let reads = workloads.into_iter().map(|workload| async {
        let scale = session.ledger.store().read_scale(&workload).await;
        Some((workload, scale.ok()?))
    });
    output::with_counter("Reading workloads", reads).await.into_iter().flatten().collect()
}

pub fn finding(address: Address, discrepancy: &Discrepancy) -> Finding {
    const BY_ITSELF: &str = "see that the webhook runs, since it mends this by itself";
    let or_fix = format!("{BY_ITSELF}; or run `kubectl ipam check --fix`");
    let idle = |claim: &Claim| format!("{address} is claimed for {}, which does not have it", claim.holder());
    let (finding, owner) = match discrepancy {
        Discrepancy::Leak(stored) => (
            Error.finding("LeakedClaim", format!("{}, and no policy keeps it", idle(&stored.claim)), or_fix),
            stored.claim.owner.as_ref(),
        ),
        Discrepancy::Young(stored) => {
            let advice =
                "nothing: its request may still be stored, and otherwise the webhook frees it after the claim grace";
            (Note.finding("PendingClaim", idle(&stored.claim), advice), stored.claim.owner.as_ref())
        }
        Discrepancy::Unclaimed(live) => (
            Error.finding("MissingClaim", format!("{} has {address} without a claim", live.owner), or_fix),
            Some(&live.owner),
        ),
        Discrepancy::Misclaimed(live, stored) => (
            Warning.finding("MissingClaim", format!("{}; {} does", idle(&stored.claim), live.owner), BY_ITSELF),
            Some(&live.owner),
        ),
    };
    finding.about(owner, Some(address))
}

/// Waits for marked claims only if given `patience`.
pub async fn mend(
    session: &Session,
    found: &BTreeMap<Address, Discrepancy>,
    patience: Option<Patience>,
) -> Vec<Finding> {
    let repairs = found.iter().map(|(address, discrepancy)| discrepancy.mend(&session.ledger, *address));
    let results = output::with_counter("Mending", repairs).await;
    let marked: Vec<_> = found
        .keys()
        .zip(&results)
        .filter(|(_, result)| matches!(result, Ok(Repair::Marked)))
        .map(|(address, _)| *address)
        .collect();
    if let Some(patience) = patience {
        patience.wait_until_freed(session, &marked).await;
    }
    let index = session.index();
    let conclude =
        |((address, discrepancy), result): ((&Address, &Discrepancy), Result<Repair, cadastre_core::Refusal>)| {
            let finding = finding(*address, discrepancy);
            let (severity, advice) = match result {
                Ok(Repair::NotTried) => return finding,
                Ok(Repair::Released) => (Fixed, "released it".into()),
                Ok(Repair::Claimed) => (Fixed, "wrote the claim".into()),
                Ok(Repair::Marked) if !is_marked(&index, *address) => (Fixed, "had the webhook settle it".into()),
                Ok(Repair::Marked) => (
                    finding.severity,
                    "see that the webhook runs: the claim is marked, and only the webhook can tell when to free it"
                        .into(),
                ),
                Err(why) => (finding.severity, format!("could not mend it: {why}")),
            };
            Finding { severity, advice, ..finding }
        };
    found.iter().zip(results).map(conclude).collect()
}

pub fn awaiting_owners(index: &Index) -> Option<Finding> {
    let slots = index.space().iter().filter(|(_, slot)| slot.holders().is_empty());
    let count =
        slots.filter(|(_, slot)| slot.claim().is_some_and(|claim| claim.tenure == Tenure::AwaitingOwner)).count();
    let message = format!("the owner has yet to come for {}", output::count(count, "imported or transferred claim"));
    let advice = "release those whose owners never will; `kubectl ipam list --state held -o wide` shows them";
    (count > 0).then(|| Note.finding("AwaitingOwner", message, advice))
}
