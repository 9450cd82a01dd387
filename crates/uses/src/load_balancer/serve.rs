//! Gives a Service its addresses, in a request that is being admitted.

use cadastre_api::keys;
use cadastre_core::{Address, Family, Kind, Reason, Refusal, Request};
use cadastre_ledger::assign::add_namespace_labels;
use serde_json::Value;

use super::{
    demand::{BalancerDemand, Wish, delivery_of},
    edit::Edit,
    marks,
    object::BalancerObject,
    wishes::{demand, has_only_sharers, wishes},
};
use crate::{
    admission::{Call, read},
    cluster_ip::ServiceObject,
    document::{annotate, remove},
    watched::Ledger,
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
    if !edit.had().is_empty() {
        marks::clear(&mut call.object, &edit);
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
    Request { uid: edit.old.as_ref().map(|old| old.metadata.uid.as_str().into()), ..edit.new.request_for_matching() }
}

fn families(ledger: &Ledger, object: &Value, old: Option<&Value>) -> Result<Vec<Family>, Refusal> {
    let (service, stored): (ServiceObject, _) = (read(object)?, old.map(read).transpose()?);
    service.families(stored.as_ref(), &ledger.read(|index| index.uses.services.families()))
}

/// Claims what the wishes and the new `externalIPs` need, and returns the address for each wish.
async fn give(
    ledger: &Ledger,
    call: &mut Call,
    edit: &Edit,
    request: Request,
    mut wishes: Vec<Wish>,
) -> Result<Vec<Address>, Refusal> {
    // A tenant can forge our answer outside the pools, and must not gain a claim by that. If the pool is only newer
    // than our watch, the claim is there.
    for wish in &mut wishes {
        if let Wish::Confirm(address) = *wish
            && !ledger.read(|index| index.counts(&request.owner, address))
            && !ledger.store().read_claim(address).await?.is_some_and(|stored| stored.claim.is_for(&request.owner))
        {
            *wish = Wish::Keep(address);
        }
    }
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
