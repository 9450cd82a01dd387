//! Gives a Service its addresses, in a request that is being admitted.

use std::sync::Arc;

use cadastre_api::keys;
use cadastre_core::{Address, Family, Kind, Live, Owner, Reason, Refusal, Request};
use cadastre_ledger::{Slot, assign::add_namespace_labels};
use serde_json::Value;

use super::{
    demand::{BalancerDemand, Wish, check_metallb_pool, delivery_of, granted, matching, served_by_metallb},
    edit::Edit,
    marks,
    object::BalancerObject,
    trespass,
};
use crate::{
    admission::{Call, read},
    cluster_ip::ServiceObject,
    document::{annotate, remove},
    watched::{Index, Ledger},
};

/// What becomes of an update that asks for nothing, when the Service lacks an address and cannot be given one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfUnserved {
    Warn,
    Refuse,
}

pub async fn serve(ledger: &Ledger, call: &mut Call, if_unserved: IfUnserved) -> Result<(), Refusal> {
    let new: BalancerObject = call.read_named(ledger, Kind::Service)?;
    let old = (call.operation == "UPDATE").then(|| read(&call.old_object)).transpose()?;
    let edit = Edit::new(new, old, &call.old_object);
    let mut request = request_of(&edit);
    // The token says that the addresses are from us, so it is never taken from a request.
    match edit.old.as_ref().and_then(|old| old.metadata.annotation(keys::LOAD_BALANCER_TOKENS)) {
        Some(tokens) if !edit.had().is_empty() => annotate(&mut call.object, keys::LOAD_BALANCER_TOKENS, tokens.into()),
        _ => drop(remove(&mut call.object, "/metadata/annotations", keys::LOAD_BALANCER_TOKENS)),
    }
    if !edit.new.is_load_balancer() {
        give(ledger, call, &edit, request, Vec::new()).await?;
        if !edit.had().is_empty() {
            marks::clear(&mut call.object, &edit);
        }
        return Ok(());
    }

    add_namespace_labels(ledger, &mut request).await?;
    let families = families(ledger, &call.object, edit.old.is_some().then_some(&call.old_object))?;
    let owner = request.owner.clone();
    let given = match ledger.read(|index| wishes(index, &request, &edit, &families)) {
        Ok(wishes) => give(ledger, call, &edit, request, wishes).await,
        Err(refusal) => Err(refusal),
    };
    // A Service that has lost our annotations still has the address in its status, and must keep to its share.
    let guards_a_share = |refusal: &Refusal| {
        matches!(refusal.reason, Reason::CannotShare | Reason::Unavailable)
            && edit.concerns_sharers()
            && ledger.read(|index| edit.shown().iter().any(|address| has_only_sharers(index, &owner, &edit, *address)))
    };
    let addresses = match given {
        Err(refusal)
            if if_unserved == IfUnserved::Warn && !edit.asks_for_something(&families) && !guards_a_share(&refusal) =>
        {
            let reason = call.as_its_user_may_read(ledger, &refusal.message);
            call.warnings.push(format!("Cadastre: its load-balancer addresses stay as they are: {reason}"));
            edit.had()
        }
        given => given?,
    };
    if let Some(first) = addresses.first() {
        let balancer = ledger.read(|index| index.layout().pool_around(*first, None).map(|pool| delivery_of(pool)));
        marks::write(&mut call.object, &edit, &addresses, balancer);
        return Ok(());
    }
    if edit.old.is_none() && edit.new.metadata.annotation(keys::LOAD_BALANCER_IPS).is_some() {
        call.warnings.push(format!(
            "Cadastre: no LoadBalancerIPPool serves this Service, so the annotation {} has no effect until one does",
            keys::LOAD_BALANCER_IPS
        ));
    }
    if edit.gains_the_label() {
        // Cilium would give it an address from a pool of ours.
        remove(&mut call.object, "/metadata/labels", keys::LOAD_BALANCER_DELIVERY);
    }
    Ok(())
}

/// What [`serve`] would ask of the ledger for a create of `object`, or for an update of `stored`. It writes nothing.
/// The demand is empty if the Service is not ours to serve.
pub async fn foresee(
    ledger: &Ledger,
    object: &Value,
    stored: Option<&Value>,
) -> Result<(Request, BalancerDemand), Refusal> {
    let edit = Edit::new(read(object)?, stored.map(read).transpose()?, stored.unwrap_or(&Value::Null));
    let mut request = request_of(&edit);
    let mut wished = Vec::new();
    if edit.new.is_load_balancer() {
        add_namespace_labels(ledger, &mut request).await?;
        let families = families(ledger, object, stored)?;
        wished = ledger.read(|index| wishes(index, &request, &edit, &families))?;
    }
    let demand = ledger.read(|index| demand(index, &request, &edit, wished))?;
    if demand.needs_a_claim() {
        request = Request { sharing: edit.terms()?, ..edit.new.completed(request)? };
    }
    Ok((request, demand))
}

/// A stored Service without what we wrote on it.
pub fn unmarked(stored: &Value) -> Value {
    let mut object = stored.clone();
    if let Ok(service) = read::<BalancerObject>(stored) {
        marks::clear(&mut object, &Edit::new(service.clone(), Some(service), stored));
    }
    object
}

fn request_of(edit: &Edit) -> Request {
    Request { uid: edit.old.as_ref().map(|old| old.metadata.uid.clone()), ..edit.new.request_for_matching() }
}

fn families(ledger: &Ledger, object: &Value, old: Option<&Value>) -> Result<Vec<Family>, Refusal> {
    let (service, stored): (ServiceObject, _) = (read(object)?, old.map(read).transpose()?);
    service.families(stored.as_ref(), &ledger.read(|index| index.uses.services.families()))
}

fn demand(index: &Index, request: &Request, edit: &Edit, wishes: Vec<Wish>) -> Result<BalancerDemand, Refusal> {
    let (mut external_ips, had) = (trespass::guarded_external_ips(index, edit), edit.had());
    external_ips
        .retain(|address| !had.contains(address) && !wishes.iter().any(|wish| wish.address() == Some(*address)));
    let (wishes, external_ips) = with_external_ips(index, request, wishes, external_ips)?;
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
fn wishes(index: &Index, request: &Request, edit: &Edit, families: &[Family]) -> Result<Vec<Wish>, Refusal> {
    let (had, shown, numbers) = (edit.had(), edit.shown(), edit.numbers());
    if had.is_empty() && !is_ours_to_serve(index, request, edit)? {
        return trespass::check_unserved(index, request, edit).map(|()| Vec::new());
    }
    numbers.check(families)?;
    let present = if had.is_empty() { &shown } else { &had };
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
            (_, None) => Ok(numbers.earlier_one(*family).map_or(Wish::Any(*family), Wish::Number)),
        }
    };
    families.iter().map(wish).collect()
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
fn has_only_sharers(index: &Index, owner: &Owner, edit: &Edit, address: Address) -> bool {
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

/// Claims what the wishes and the new `externalIPs` need, and returns the address for each wish.
async fn give(
    ledger: &Ledger,
    call: &mut Call,
    edit: &Edit,
    request: Request,
    wishes: Vec<Wish>,
) -> Result<Vec<Address>, Refusal> {
    let mut demand = ledger.read(|index| demand(index, &request, edit, wishes))?;
    let mut picks = Vec::new().into_iter();
    if demand.needs_a_claim() {
        let request = Request { sharing: edit.terms()?, ..edit.new.completed(request)? };
        picks = call.assign(ledger, request, &mut demand).await?.picks.into_iter();
        if demand.wishes.is_empty() {
            // The token would turn an annotation that we have not looked at into our answer.
            remove(&mut call.object, "/metadata/annotations", keys::LOAD_BALANCER_TOKENS);
        }
    }
    let address = |wish: &Wish| match wish {
        Wish::Keep(address) => Some(*address),
        Wish::Confirm(_) | Wish::Number(_) | Wish::Any(_) => picks.next().map(|pick| pick.address),
    };
    Ok(demand.wishes.iter().filter_map(address).collect())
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
