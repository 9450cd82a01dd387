//! Freeing, passing on and changing the claims that no live object uses.

use std::sync::Arc;

use cadastre_core::{Address, Claim, ClaimState, Live, Origin, Owner, Policy, Reason, Refusal, Transition};

use super::retry::{Failure, retrying};
use crate::{
    assign::Mode,
    index::Slot,
    ledger::Ledger,
    store::{Store, StoreError, Stored},
    uses::Uses,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Released {
    Freed(Claim),
    /// A request that was given the address may still be stored, and only a replica, which has watched the claim, can
    /// tell when that is over. It frees the claim then, unless it is used.
    Requested(Claim),
    NotClaimed,
}

/// Frees an address that no live object has, if `expected` is absent or is its owner.
pub async fn release<U: Uses>(
    ledger: &Ledger<U>,
    address: Address,
    expected: Option<&Owner>,
    mode: Mode,
) -> Result<Released, Refusal> {
    retrying(|| async {
        if let Some(stored) = unused_claim(ledger, address, expected, before_release).await? {
            return Ok(release_unused(ledger, &stored, mode).await?);
        }
        ledger.read(|index| match index.space().overlapping(address).find(|(other, _)| *other != address) {
            None => Ok(Released::NotClaimed),
            Some((other, slot)) => {
                let message =
                    format!("{address} has no claim of its own, and overlaps {other}, which is {}", slot.describe());
                Err(Reason::Taken.because(message).into())
            }
        })
    })
    .await
}

/// Frees exactly this version of a claim, for a caller that has judged it to be a leak.
pub(super) async fn release_version<U: Uses>(ledger: &Ledger<U>, judged: &Arc<Stored>) -> Result<Released, Failure> {
    match unused_claim(ledger, judged.claim.address, None, before_release).await? {
        None => Ok(Released::NotClaimed),
        Some(current) if current == *judged => Ok(release_unused(ledger, judged, Mode::Write).await?),
        Some(_) => Err(StoreError::Changed.into()),
    }
}

async fn release_unused<U: Uses>(ledger: &Ledger<U>, stored: &Arc<Stored>, mode: Mode) -> Result<Released, StoreError> {
    let claim = stored.claim.clone();
    let (transition, released) = if claim.is_at_rest() {
        (Some(Transition::Release), Released::Freed(claim))
    } else {
        ((!claim.release_requested).then_some(Transition::RequestRelease), Released::Requested(claim))
    };
    if let Some(transition) = transition.filter(|_| mode == Mode::Write) {
        ledger.commit(Some(stored), &transition).await?;
    }
    Ok(released)
}

/// Makes a held or reserved address wait for another owner.
pub async fn transfer<U: Uses>(
    ledger: &Ledger<U>,
    address: Address,
    from: &Owner,
    to: &Owner,
    requester: Option<&str>,
    mode: Mode,
) -> Result<Claim, Refusal> {
    let (from_kind, to_kind) = (from.kind(), to.kind());
    if from_kind != to_kind {
        return Err(Reason::Invalid
            .because(format!("{address} cannot pass from a {from_kind} to a {to_kind}; name two owners of one kind")));
    }
    change(ledger, address, Some(from), mode, before_transfer, |old| {
        old.is_at_rest().then(|| Transition::Transfer { owner: to.clone(), requester: requester.map(Into::into) }).ok_or_else(|| {
            Reason::InUse.because(format!(
                "{address} was given to a request for {from} that may still be stored; try again once the webhook has settled it, within the claim grace"
            ))
        })
    })
    .await
}

/// Changes the policy of a held claim. The webhook then frees it if nothing holds it.
pub async fn set_policy<U: Uses>(
    ledger: &Ledger<U>,
    address: Address,
    policy: Policy,
    mode: Mode,
) -> Result<Claim, Refusal> {
    change(ledger, address, None, mode, instead_of_policy, |old| {
        let problem = match old.idle_state() {
            ClaimState::Held if policy != Policy::WithWorkload || old.placement.workload.is_some() => {
                return Ok(Transition::SetPolicy(policy));
            }
            ClaimState::Held => "which has no workload; use OnDelete or Never",
            _ => "and only a held claim's policy can be changed",
        };
        Err(Reason::Invalid.because(format!("{address} is {} for {}, {problem}", old.idle_state(), old.holder())))
    })
    .await
}

async fn change<U: Uses>(
    ledger: &Ledger<U>,
    address: Address,
    expected: Option<&Owner>,
    mode: Mode,
    remedy: Remedy,
    decide: impl Fn(&Claim) -> Result<Transition, Refusal>,
) -> Result<Claim, Refusal> {
    retrying(|| async {
        let unclaimed =
            || Reason::Invalid.because(format!("{address} has no claim; see `kubectl ipam whois {address}`"));
        let stored = unused_claim(ledger, address, expected, remedy).await?.ok_or_else(unclaimed)?;
        let transition = decide(&stored.claim)?;
        if mode == Mode::Write {
            ledger.commit(Some(&stored), &transition).await?;
        }
        Ok(transition.applied_to(&stored.claim))
    })
    .await
}

/// What an operator can do if a live object has the address, given its claim.
type Remedy = fn(Option<&Claim>) -> String;

const NEVER_FROM_THE_LIVING: &str = "no command takes an address from a live object";

fn before_release(claim: Option<&Claim>) -> String {
    let patch = r#"--type merge -p '{"spec": {"origin": "Adopted", "reserved": null}}'"#;
    match claim.filter(|claim| claim.origin == Origin::Reserved) {
        Some(claim) => format!(
            "end only the reservation with `kubectl patch ipallocation {} {patch}`; {NEVER_FROM_THE_LIVING}, so to free it, delete that first",
            claim.address.object_name()
        ),
        None => format!("{NEVER_FROM_THE_LIVING}, so delete that first"),
    }
}

fn before_transfer(_: Option<&Claim>) -> String {
    format!(
        "{NEVER_FROM_THE_LIVING}, so reserve it for that object, or it may be freed, then delete that and transfer it; the object is renumbered if it comes back"
    )
}

fn instead_of_policy(_: Option<&Claim>) -> String {
    "set the annotation ipam.cadastre.dev/release-policy on that object instead, which changes no address".into()
}

/// The current claim. It is read before its owner, so that any later use changes its version.
async fn unused_claim<U: Uses>(
    ledger: &Ledger<U>,
    address: Address,
    expected: Option<&Owner>,
    remedy: Remedy,
) -> Result<Option<Arc<Stored>>, Failure> {
    let stored = ledger.refresh(address).await?;
    let claim = stored.as_ref().map(|stored| &stored.claim);
    let mut suspects: Vec<Owner> = claim.into_iter().flat_map(Claim::owners).cloned().collect();
    ledger.read(|index| {
        suspects
            .extend(index.space().get(address).into_iter().flat_map(Slot::holders).map(|holder| holder.owner.clone()));
    });
    suspects.dedup();
    // An owner that another IPAM numbered shows its address only in its status, if at all.
    let has_it = |live: Live| {
        live.holds(address) || live.reports(address) || claim.is_some_and(|claim| claim.is_on_foreign_owner(&live))
    };
    for suspect in suspects {
        if ledger.store().read_owner(&suspect).await?.is_some_and(has_it) {
            let message = format!("{address} is in use by {suspect}; {}", remedy(claim));
            return Err(Reason::InUse.because(message).into());
        }
    }
    if let Some((claim, expected)) =
        claim.zip(expected).filter(|(claim, expected)| !claim.owners().any(|owner| owner.is_same_object(expected)))
    {
        let (state, holder) = (claim.idle_state(), claim.holder());
        let message = format!(
            "{address} is {state} for {holder}, not for {expected}; check it with `kubectl ipam whois {address}`"
        );
        return Err(Reason::Taken.because(message).into());
    }
    Ok(stored)
}
