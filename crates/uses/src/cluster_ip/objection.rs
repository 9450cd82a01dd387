//! What the API server itself has against a Service's addresses.
//!
//! It checks the families, then allocates each address, and only then looks at the rest of the object and at whether
//! its name exists. It does all that after we have answered, so a refusal of ours would hide its own.

use cadastre_core::{Address, Claim, ClaimState, Owner, PoolKind, Reason, Refusal};
use cadastre_ledger::{Slot, StoreError};

use super::{demand::ServiceDemand, families::families};
use crate::watched::{Index, Ledger};

/// The API server's words, which clients look for.
const ALREADY_ALLOCATED: &str = "provided IP is already allocated";

/// Refuses families that the cluster cannot serve, and addresses that no ServiceCIDR allows.
pub(super) fn check_fields(index: &Index, demand: &ServiceDemand) -> Result<(), Refusal> {
    families(demand.family_policy, &demand.numbers, &demand.families, &index.uses.services.families(), &[])?;
    demand.new_numbers().try_for_each(|address| check_covered(index, address))
}

pub(super) fn check_covered(index: &Index, address: Address) -> Result<(), Refusal> {
    let space = index.uses.services.space();
    if space.contains(address) {
        return Ok(());
    }
    let message = format!(
        "{address} is out of range: the ready ServiceCIDRs allow {space}; choose one of those, or leave clusterIP out"
    );
    Err(Reason::OutOfRange.because(message).of_field("spec.clusterIPs"))
}

/// An address that `owner` asks for and that a Service has, or may be about to have. `ours` is our own refusal.
pub(super) async fn find_allocated(
    ledger: &Ledger,
    owner: &Owner,
    demand: &ServiceDemand,
    ours: &Refusal,
) -> Option<Address> {
    for address in demand.new_numbers() {
        // The index counts only where the plan has waited for it to catch up, and still found the address taken.
        let is_known = ours.reason == Reason::Taken
            && ledger.read(|index| index.space().get(address).is_some_and(is_with_a_service));
        // A failed read must not turn a refusal into an outage, which some namespaces are let through.
        if is_known || is_in_use(ledger, owner, address).await.unwrap_or(false) {
            return Some(address);
        }
    }
    None
}

/// A Service that got its address by an update may have no IPAddress, so the likeliest holder is read too.
async fn is_in_use(ledger: &Ledger, asker: &Owner, address: Address) -> Result<bool, StoreError> {
    if ledger.store().has_ip_address(address).await? {
        return Ok(true);
    }
    let holder = ledger.read(|index| Some(index.space().get(address)?.holders().first()?.owner.clone()));
    let suspect = holder.as_ref().filter(|holder| holder.its_use() == PoolKind::Service).unwrap_or(asker);
    // The asker's name may be one that no object can have, and must not become part of a path.
    if suspect.to_string().parse().as_ref() != Ok(suspect) {
        return Ok(false);
    }
    Ok(ledger.store().read_owner(suspect).await?.is_some_and(|live| live.holds(address)))
}

/// A pending claim counts, since of two creates that race for one address the API server refuses the later.
fn is_with_a_service(slot: &Slot) -> bool {
    let is_pending =
        |claim: &Claim| claim.kind() == Some(PoolKind::Service) && claim.idle_state() == ClaimState::Pending;
    slot.holders().iter().any(|holder| holder.kind() == PoolKind::Service) || slot.claim().is_some_and(is_pending)
}

/// The refusal of an allocated address. It keeps our reason and our advice, where those are about that address.
pub(super) fn already_allocated(index: &Index, address: Address, ours: Refusal) -> Refusal {
    let refusal = if ours.message.starts_with(&format!("{address} ")) {
        ours
    } else {
        let in_use = index.space().get(address).filter(|slot| !slot.holders().is_empty());
        let how = in_use.map_or("in use".into(), Slot::describe);
        Reason::Taken
            .because(format!("{address} is taken: it is {how}; choose another address, or leave clusterIP out"))
    };
    Refusal { message: format!("{refusal} ({ALREADY_ALLOCATED})"), ..refusal }.of_field("spec.clusterIPs")
}

/// In a dry run the API server checks an address against only one ServiceCIDR of its family, chosen at random.
pub(super) fn may_fail_a_dry_run(index: &Index, address: Address) -> bool {
    let ranges = index.uses.services.cidrs().flat_map(|cidr| &cidr.cidrs);
    let mut of_its_family = ranges.filter(|range| range.family() == address.family());
    of_its_family.any(|range| !range.hosts().is_some_and(|hosts| hosts.contains(address)))
}
