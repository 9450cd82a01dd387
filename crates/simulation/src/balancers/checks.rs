//! The promises about load-balancer addresses, judged from the API server's own state.
//!
//! A Service has each address that is assigned to it or that its status shows, and the claim must list it for all of
//! those. Keys and ports are not compared for a Service that is moving away from the address.

use cadastre_core::{Address, BalancerFacts, Claim, Handout, Live, Origin, Owner, Policy, Pool, PoolKind};

use crate::{
    checker::{Checker, Promise},
    history::describe,
    state::{Object, State},
};

fn services(state: &State) -> impl Iterator<Item = (&Live, &BalancerFacts)> {
    state.objects.values().flat_map(|object| &object.uses).filter_map(|live| Some((&**live, live.balancer()?)))
}

fn claim(state: &State, address: Address) -> Option<&Claim> {
    state.claims.get(&address).map(|stored| &stored.claim)
}

/// A reservation names only the object.
fn is_listed(state: &State, owner: &Owner, address: Address) -> bool {
    claim(state, address).is_some_and(|claim| claim.owners().any(|listed| listed.is_same_object(owner)))
}

fn pools(state: &State) -> impl Iterator<Item = &Pool> {
    state.pools.values().map(|record| &record.pool).filter(|pool| pool.id.kind == PoolKind::LoadBalancer)
}

fn is_in_a_pool(state: &State, address: Address) -> bool {
    pools(state).any(|pool| pool.ranges.contains(address))
}

pub fn shares_an_address(state: &State, service: &Object) -> bool {
    let assigned = service.uses.iter().filter_map(|live| live.balancer()).flat_map(|facts| &facts.assigned);
    assigned
        .into_iter()
        .any(|address| services(state).filter(|(_, facts)| facts.assigned.contains(address)).count() > 1)
}

pub fn after_a_write(checker: &mut Checker, state: &State) {
    for (service, facts) in services(state) {
        for &address in &service.addresses {
            let (owner, pair) = (&service.owner, (service.owner.clone(), address));
            if facts.assigned.contains(&address) {
                checker.brought.remove(&pair);
                for (other, theirs) in
                    services(state).filter(|(other, _)| other.owner != *owner && other.holds(address))
                {
                    if let Some((promise, how)) = conflict(state, checker, address, (service, facts), (other, theirs)) {
                        let how = format!("{owner} and {} have {address}, {how}", other.owner);
                        checker.broken(promise, how, &[(Some(owner), address), (Some(&other.owner), address)]);
                    }
                }
            }
            if is_listed(state, owner, address) {
                checker.unadopted.remove(&pair);
                checker.holds.in_use(address, service, false);
            } else if checker.brought.contains(&pair) || checker.crowded_out.contains(&pair) {
                checker.holds.has(address, service);
                checker.unadopted.remove(&pair);
            } else if !facts.assigned.contains(&address)
                && claim(state, address).is_some()
                && checker.unadopted.remove(&pair)
            {
                checker.crowded_out.insert(pair);
            } else if !checker.unadopted.contains(&pair) {
                let how = format!("{owner} has {address}, and the ledger does not say so");
                checker.broken(Promise::NothingTakenFromTheLiving, how, &[(Some(owner), address)]);
            }
        }
    }
}

/// What is wrong with the second Service having an address that is assigned to the first.
fn conflict(
    state: &State,
    checker: &Checker,
    address: Address,
    (service, ours): (&Live, &BalancerFacts),
    (other, theirs): (&Live, &BalancerFacts),
) -> Option<(Promise, String)> {
    if service.owner.namespace() != other.owner.namespace() {
        return Some((Promise::NoDuplicate, "in two namespaces".into()));
    }
    // One that has lost its annotations can change its terms only through a replica that does not know the pool.
    let is_brought = checker.brought.contains(&(other.owner.clone(), address));
    let is_bound = theirs.assigned.is_empty() && checker.pools_are_known && !is_brought;
    if !theirs.assigned.contains(&address) && !is_bound {
        // It is the giving that counts. A rebuilt claim can list only one of two that have ceased to share.
        let is_ignored = is_brought
            && claim(state, address).is_some_and(|claim| !claim.is_at_rest())
            && is_listed(state, &service.owner, address)
            && !is_listed(state, &other.owner, address)
            && theirs.sharing_key.is_none();
        return is_ignored.then(|| (Promise::NoDuplicate, "which the second had first, and does not share".into()));
    }
    if ours.sharing_key.is_none() || ours.sharing_key != theirs.sharing_key {
        return Some((Promise::NoDuplicate, "without one key".into()));
    }
    ours.ports.clash_with(&theirs.ports).map(|port| (Promise::NoPortTwice, format!("both with the port {port}")))
}

/// For an update that does not ask to move.
pub fn is_not_renumbered(checker: &mut Checker, owner: &Owner, old: &BalancerFacts, new: &BalancerFacts) {
    let [had, has] = [old, new].map(|facts| if facts.assigned.is_empty() { &facts.ingress } else { &facts.assigned });
    if let Some(lost) = had.iter().find(|address| new.families.contains(&address.family()) && !has.contains(address)) {
        let how = format!("{owner} goes from {had:?} to {has:?}, and did not ask to");
        checker.broken(Promise::NothingTakenFromTheLiving, how, &[(Some(owner), *lost)]);
    }
}

/// At rest, each share is that of a Service which has the address, and names no port but that Service's.
pub fn shares_are_true(checker: &mut Checker, state: &State) {
    for claim in state.claims.values().map(|stored| &stored.claim) {
        for share in claim.shares() {
            let is_true = services(state).any(|(service, facts)| {
                service.owner == share.owner && service.holds(claim.address) && facts.ports == share.ports
            });
            if !is_true || share.handout != Handout::AtRest {
                let how = format!("the share of {} is left over in {}", share.owner, describe(claim));
                checker.broken(Promise::NoLeak, how, &[(Some(&share.owner), claim.address)]);
            }
        }
    }
}

/// Of two that brought one address and do not share it, only one can be listed.
pub fn what_was_brought_is_adopted(checker: &mut Checker, state: &State) {
    let is_adopted =
        |address| claim(state, address).is_some_and(|it| it.origin == Origin::Reserved || state.is_in_use(it));
    let missing = checker.brought.iter().find(|(_, address)| is_in_a_pool(state, *address) && !is_adopted(*address));
    if let Some((owner, address)) = missing.cloned() {
        checker.broken(Promise::Rebuilt, format!("{address} of {owner} is never adopted"), &[(Some(&owner), address)]);
    }
}

pub fn all_are_served(checker: &mut Checker, state: &State) {
    for (service, facts) in services(state).filter(|(_, facts)| !facts.families.is_empty()) {
        let (owner, BalancerFacts { assigned, ingress, .. }) = (&service.owner, facts);
        let is_shown = ingress.len() == assigned.len() && assigned.iter().all(|address| ingress.contains(address));
        if let Some(first) = assigned.first() {
            if !is_shown && assigned.iter().all(|address| is_in_a_pool(state, *address)) {
                let how = format!("{owner} was given {assigned:?}, and its status shows {ingress:?}");
                checker.broken(Promise::ServedInTheEnd, how, &[(Some(owner), *first)]);
            }
        } else if let Some(address) = room_for(state, service, facts) {
            checker.broken(Promise::ServedInTheEnd, format!("{owner} could have {address}"), &[(Some(owner), address)]);
        }
    }
}

/// An address that the Service is plainly due. It says nothing of one that asks for a number, a pool or two families.
fn room_for(state: &State, service: &Live, facts: &BalancerFacts) -> Option<Address> {
    let (json, namespace) = (&state.object(&service.owner)?.json, service.owner.namespace());
    let annotations = &json["metadata"]["annotations"];
    let asks =
        [cadastre_api::keys::LOAD_BALANCER_IPS, cadastre_api::keys::LOAD_BALANCER_POOL, super::metallb::ADDRESSES];
    let [family] = facts.families[..] else { return None };
    if asks.iter().any(|key| annotations[key].is_string()) || json["spec"]["loadBalancerIP"].is_string() {
        return None;
    }
    if let [shown] = facts.ingress[..] {
        let is_alone = claim(state, shown)?.owners().eq([&service.owner])
            && services(state).filter(|(it, _)| it.holds(shown)).count() == 1;
        return (is_alone && is_in_a_pool(state, shown)).then_some(shown);
    }
    let claims = || state.claims.values().map(|stored| &stored.claim).filter(|claim| claim.namespace() == namespace);
    let has_its_key =
        |claim: &&Claim| claim.sharing.as_ref().is_some_and(|it| Some(&it.key) == facts.sharing_key.as_ref());
    let mut open = pools(state).filter(|pool| pool.closed_because().is_none());
    match claims().filter(has_its_key).collect::<Vec<_>>()[..] {
        _ if !facts.ingress.is_empty() || service.policy == Some(Policy::Never) => None,
        // What is kept for it decides its pool.
        _ if claims().any(|claim| claim.is_granted() && is_listed(state, &service.owner, claim.address)) => None,
        // What a namespace holds counts against its share of a pool that another may use.
        [] if claims().any(|claim| !state.is_in_use(claim)) => None,
        [] => open.find_map(|pool| {
            let counted =
                claims().filter(|it| it.address.family() == family && it.pool.as_deref() == Some(&pool.id.name));
            let has_quota = pool.limits.quota.per_namespace.is_none_or(|most| counted.count() < most);
            let mut ends = pool.ranges.iter().flat_map(|run| [run.first_ip(), run.last_ip()]).map(Address::from);
            ends.find(|address| has_quota && address.family() == family && claim(state, *address).is_none())
        }),
        [shared] => {
            let mut holders = services(state).filter(|(other, _)| other.holds(shared.address)).peekable();
            let fits = holders.peek().is_some()
                && holders.all(|(other, theirs)| {
                    shared.is_for(&other.owner) && theirs.ports.clash_with(&facts.ports).is_none()
                });
            (fits && shared.address.family() == family && open.any(|pool| pool.ranges.contains(shared.address)))
                .then_some(shared.address)
        }
        _ => None,
    }
}
