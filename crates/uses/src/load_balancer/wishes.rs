//! What a Service wants in each family, given what it asks for, what it has and which pools match. This is pure.

use std::sync::Arc;

use cadastre_core::{Address, Family, Live, Owner, Reason, Refusal, Request};
use cadastre_ledger::Slot;

use super::{
    demand::{BalancerDemand, Wish, check_load_balancer_ip, check_metallb_pool, granted, matching, served_by_metallb},
    edit::Edit,
    object::BalancerObject,
    trespass,
};
use crate::watched::Index;

pub fn demand(index: &Index, request: &Request, edit: &Edit, wishes: Vec<Wish>) -> Result<BalancerDemand, Refusal> {
    trespass::check_length(index, edit)?;
    let (mut external_ips, had) = (trespass::guarded_external_ips(index, edit), edit.had());
    external_ips
        .retain(|address| !had.contains(address) && !wishes.iter().any(|wish| wish.address() == Some(*address)));
    let (wishes, external_ips) = with_external_ips(index, request, wishes, external_ips)?;
    // Only the ports on a Service's own addresses are checked against those of the others.
    let has_a_key = edit.sharing_key().is_some() || edit.old.as_ref().is_some_and(|old| old.sharing_key().is_some());
    let is_given_up =
        |address: &Address| had.contains(address) && !wishes.iter().any(|wish| wish.address() == Some(*address));
    let beside_its_own = edit.new.external_ips().find(is_given_up).or(external_ips.first().copied());
    if let Some(address) = beside_its_own.filter(|_| has_a_key) {
        return Err(Reason::CannotShare.because(format!(
            "spec.externalIPs has {address}, and a Service with a sharing key may list there only its own load-balancer addresses; remove that entry, or the key"
        )));
    }
    Ok(BalancerDemand {
        wishes,
        external_ips,
        local_backends: edit.new.local_backends(),
        has_selector: edit.new.has_selector(),
        has_load_balancer_ip: edit.new.load_balancer_ip().is_some(),
        metallb_pool: edit.new.metallb_pool().map(Into::into),
    })
}

/// What the Service wants in each family, or nothing if it is not ours to serve.
pub fn wishes(index: &Index, request: &Request, edit: &Edit, families: &[Family]) -> Result<Vec<Wish>, Refusal> {
    let (had, shown, numbers) = (edit.had(), edit.shown(), edit.numbers());
    if had.is_empty() && !is_ours_to_serve(index, request, edit)? {
        return trespass::check_unserved(index, request, edit).map(|()| Vec::new());
    }
    let present = if had.is_empty() { &shown } else { &had };
    // No one checked what a Service asked for before its pool was there.
    let numbers = if present.is_empty() { numbers.into_new() } else { numbers };
    numbers.check(families)?;
    let (layout, metallb_pool) = (index.layout(), edit.new_metallb_pool());
    let moves_to = served_by_metallb(layout, metallb_pool);
    for pool in present.iter().filter(|_| moves_to.is_none()).filter_map(|address| index.pool_of(*address)) {
        check_metallb_pool(layout, metallb_pool, pool)?;
    }
    let stays = |address: &Address| {
        let pool = index.pool_of(*address).map(|pool| &pool.id);
        moves_to.is_none_or(|named| pool == Some(&named.id))
            && (!edit.names_other_pools() || pool.is_some_and(|pool| request.pools.contains(&pool.name)))
    };
    let wish = |family: &Family| {
        let kept = present.iter().copied().find(|address| address.family() == *family).filter(stays);
        match (numbers.new_one(*family), kept) {
            (Some(asked), kept) if kept != Some(asked) => Ok(Wish::Number(asked)),
            (_, Some(kept)) => keeping(index, request, edit, kept),
            (_, None) => match numbers.earlier_one(*family) {
                Some((field, asked)) if present.contains(&asked) => Err(Reason::Invalid.because(format!(
                    "the Service now names a pool that lacks {asked}, but {field} still asks for that address; remove that in the same update"
                ))),
                earlier => Ok(earlier.map_or(Wish::Any(*family), |(_, asked)| Wish::Number(asked))),
            },
        }
    };
    let mut wishes: Vec<Wish> = families.iter().map(wish).collect::<Result<_, _>>()?;
    // Another allocator may have let it make do with one family, and its pool has no other to give.
    let had_both_families = edit.old.as_ref().is_some_and(|old| old.prefers_dual_stack() && old.families() == families);
    if let [Wish::Keep(kept) | Wish::Confirm(kept), Wish::Any(other)]
    | [Wish::Any(other), Wish::Keep(kept) | Wish::Confirm(kept)] = wishes[..]
        && had_both_families
        && present.iter().all(|address| address.family() != other)
        && index.pool_of(kept).is_some_and(|pool| !pool.has_family(other))
    {
        wishes.retain(|wish| *wish != Wish::Any(other));
    }
    // An address that is new is checked as it is picked.
    if edit.sets_load_balancer_ip() {
        let mut kept = wishes.iter().filter(|wish| !wish.is_new()).filter_map(|wish| index.pool_of(wish.address()?));
        kept.try_for_each(|pool| check_load_balancer_ip(pool, &wishes))?;
    }
    if !had.is_empty() && leaves_us(index, request, edit, &wishes) {
        return trespass::check_unserved(index, request, edit).map(|()| Vec::new());
    }
    Ok(wishes)
}

/// Whether a Service that we once served wants addresses that only another allocator can give, as when its pool is gone.
fn leaves_us(index: &Index, request: &Request, edit: &Edit, wishes: &[Wish]) -> bool {
    let layout = index.layout();
    let is_pooled = |address: Address| layout.pools_of(request.kind).any(|pool| pool.ranges.contains(address));
    let named: Vec<Address> = wishes.iter().filter_map(|wish| wish.address()).collect();
    // It must say so by number. A pool may only be newer than our watch, and a new family alone must not cost it an address.
    wishes.iter().any(|wish| matches!(wish, Wish::Number(_)))
        && !named.iter().copied().any(is_pooled)
        && granted(index, request).next().is_none()
        && matching(layout, request, &named, edit.new.metallb_pool()).is_ok_and(|pools| pools.is_empty())
}

/// For a Service that has nothing from us yet.
fn is_ours_to_serve(index: &Index, request: &Request, edit: &Edit) -> Result<bool, Refusal> {
    let (shown, numbers) = (edit.shown(), edit.numbers());
    if numbers.has_unspecified() {
        return Ok(false);
    }
    let own: Vec<Address> = index.claims_of(&request.owner).map(|(_, claim)| claim.address).collect();
    let named = [numbers.all().collect(), shown.clone(), own].concat();
    let pools = matching(index.layout(), request, &named, edit.new.metallb_pool())?;
    let set_aside: Vec<Address> = granted(index, request).collect();
    let is_its_pools = |address: &Address| {
        set_aside.contains(address)
            || (index.layout().confines.contains(*address) && pools.iter().any(|pool| pool.ranges.contains(*address)))
    };
    // A Service that has an address from elsewhere keeps it, until its author asks for one of ours.
    let has_another = edit.old.as_ref().is_some_and(BalancerObject::has_hostname)
        || !shown.iter().all(is_its_pools)
        || shown.iter().enumerate().any(|(place, it)| shown[..place].iter().any(|other| other.family() == it.family()));
    if has_another {
        let names_a_pool = served_by_metallb(index.layout(), edit.new_metallb_pool()).is_some() && !pools.is_empty();
        return Ok(names_a_pool || edit.names_other_pools() || numbers.all_new().any(|address| is_its_pools(&address)));
    }
    Ok(!pools.is_empty() || !set_aside.is_empty())
}

/// Whether all others on the address share it with the stored Service. The watch on the claims may be behind, so a
/// sharer is also known by its own object.
pub fn has_only_sharers(index: &Index, owner: &Owner, edit: &Edit, address: Address) -> bool {
    let key = edit.old.as_ref().and_then(BalancerObject::sharing_key);
    let mut holders = index.space().get(address).into_iter().flat_map(Slot::holders);
    holders.all(|holder| {
        holder.owner == *owner
            || index.claim(address).is_some_and(|claim| claim.is_for(&holder.owner) && claim.is_for(owner))
            || key.is_some_and(|key| holder.shares_under(key, owner.namespace()))
            || holder.balancer().is_some_and(|it| it.assigned.contains(&address) || it.previous.contains(&address))
    })
}

/// Whether the claim must be written for an address that the Service has, and keeps.
fn keeping(index: &Index, request: &Request, edit: &Edit, address: Address) -> Result<Wish, Refusal> {
    let owner = &request.owner;
    if !edit.had().contains(&address) {
        let is_a_stranger = |other: &&Arc<Live>| {
            let has_its_key = edit.sharing_key().is_some() && other.sharing_key() == edit.sharing_key();
            other.owner != *owner && !(has_its_key && other.owner.namespace() == owner.namespace())
        };
        return match index.space().get(address).and_then(|slot| slot.holders().iter().find(is_a_stranger)) {
            Some(other) => Err(Reason::CannotShare.because(format!(
                "{owner} has {address} together with {}, and only Services of one namespace and one sharing key can share; both keep it, but Cadastre pins it for neither until one asks for another address",
                other.owner
            ))),
            None => Ok(Wish::Confirm(address)),
        };
    }
    let holders = index.space().get(address).filter(|slot| slot.holder(owner).is_some()).map_or(&[][..], Slot::holders);
    if holders.is_empty() || has_only_sharers(index, owner, edit, address) {
        return Ok(if edit.concerns_sharers() { Wish::Confirm(address) } else { Wish::Keep(address) });
    }
    // They were on one address before it was ours, so no claim orders their requests.
    let (ports, before) = (edit.new.ports(), edit.old.as_ref().map(BalancerObject::ports).unwrap_or_default());
    let mut others =
        holders.iter().filter(|other| other.owner != *owner && before.clash_with(&other.ports()).is_none());
    match others.find_map(|other| Some((other, ports.clash_with(&other.ports())?))) {
        Some((other, port)) => {
            Err(Reason::CannotShare
                .because(format!("{} has port {port} on {address}; choose another port", other.owner)))
        }
        None => Ok(Wish::Keep(address)),
    }
}

/// A pool's address may be in `externalIPs` only if it is kept for this Service. It is then also the one that the
/// Service gets in that family, unless it has or asks for another.
fn with_external_ips(
    index: &Index,
    request: &Request,
    mut wishes: Vec<Wish>,
    external_ips: Vec<Address>,
) -> Result<(Vec<Wish>, Vec<Address>), Refusal> {
    let mut beside = Vec::new();
    for address in external_ips {
        let is_kept_for_it = index.claim(address).is_some_and(|claim| {
            claim.owner.as_ref() == Some(&request.owner) && (claim.is_granted() || claim.tenure.was_used())
        });
        if !is_kept_for_it {
            return Err(trespass::not_its_own(index, address));
        }
        match wishes.iter_mut().find(|wish| **wish == Wish::Any(address.family())) {
            Some(wish) => *wish = Wish::Number(address),
            None => beside.push(address),
        }
    }
    Ok((wishes, beside))
}
