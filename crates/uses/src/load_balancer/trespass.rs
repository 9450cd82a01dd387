//! Refuses the ways to a pool's address that lead around its claim.

use std::sync::Arc;

use cadastre_core::{Address, Balancer, Pool, PoolKind, Reason, Refusal, Request, SPECIAL_RANGES};

use super::{demand::delivery_of, edit::Edit};
use crate::{choice, object::MOST_ADDRESSES, watched::Index};

/// Whether the address is a pool's to give, or has been given.
fn is_guarded(index: &Index, address: Address) -> bool {
    index.layout().confines.contains(address)
        || index.claim(address).is_some_and(|claim| claim.kind() == Some(PoolKind::LoadBalancer))
}

fn pool_with(index: &Index, address: Address) -> String {
    index.pool_of(address).map_or("a LoadBalancerIPPool".into(), |pool| pool.id.to_string())
}

/// For a Service that we do not serve. The load balancer would give it whatever it names.
pub fn check_unserved(index: &Index, request: &Request, edit: &Edit) -> Result<(), Refusal> {
    let shown = edit.shown();
    if let Some(address) =
        edit.numbers().all_new().find(|address| is_guarded(index, *address) && !shown.contains(address))
    {
        return Err(not_from(index, request, address, ""));
    }
    let (metallb_pool, calico_pools) = (edit.new_metallb_pool(), edit.new_calico_pools());
    let is_named = |pool: &&Arc<Pool>| match delivery_of(pool) {
        Balancer::MetalLb => metallb_pool == Some(&pool.id.name),
        // The plugin exports one of Calico's pools for each CIDR, under our name and that CIDR.
        Balancer::Calico => {
            calico_pools.iter().any(|name| format!("{name}-").starts_with(&format!("{}-", pool.id.name)))
        }
        Balancer::Status | Balancer::KubeVip | Balancer::Cilium => false,
    };
    match index.layout().pools_of(PoolKind::LoadBalancer).find(is_named) {
        Some(pool) => Err(Reason::PoolMismatch.because(format!(
            "the Service names {}'s pool for {}, but {}; change the labels, or remove that annotation",
            delivery_of(pool),
            pool.id,
            choice::mismatch(pool, request).unwrap_or("it leaves its address to another allocator".into())
        ))),
        None => Ok(()),
    }
}

/// The new `externalIPs` that are a pool's.
pub fn guarded_external_ips(index: &Index, edit: &Edit) -> Vec<Address> {
    edit.new_external_ips().into_iter().filter(|address| is_guarded(index, *address)).collect()
}

/// A pool's address that the index does not keep would be freed, while kube-proxy still serves it for this Service.
pub fn check_length(index: &Index, edit: &Edit) -> Result<(), Refusal> {
    let is_unchanged = edit.old.as_ref().is_some_and(|old| old.external_ips().eq(edit.new.external_ips()));
    match edit.new.external_ips().skip(MOST_ADDRESSES).find(|address| !is_unchanged && is_guarded(index, *address)) {
        Some(address) => Err(Reason::Invalid.because(format!(
            "spec.externalIPs has {address}, which belongs to {}, after more than {MOST_ADDRESSES} other entries; put it first, or remove it",
            pool_with(index, address)
        ))),
        None => Ok(()),
    }
}

/// kube-proxy would hand the address's traffic to this Service.
pub fn not_its_own(index: &Index, address: Address) -> Refusal {
    Reason::OtherTenant.because(format!(
        "spec.externalIPs has {address}, which belongs to {} and is not this Service's own; remove it. A LoadBalancer may list its own address there, which it can ask for, if that is free, with the annotation {}",
        pool_with(index, address),
        cadastre_api::keys::LOAD_BALANCER_IPS
    ))
}

/// Why the Service cannot have an address that none of `its_pools` gives. It names no holder, who may be another tenant.
pub fn not_from(index: &Index, request: &Request, address: Address, its_pools: &str) -> Refusal {
    let (layout, owner) = (index.layout(), &request.owner);
    let advice = if its_pools.is_empty() {
        "ask for another address, or for none".into()
    } else {
        format!("choose an address from {its_pools}, or ask for none")
    };
    let pool = layout.pools_of(request.kind).find(|pool| pool.ranges.contains(address));
    let special = SPECIAL_RANGES.iter().find(|(range, _)| range.contains(address));
    let (reason, problem) = match (pool, pool.and_then(|pool| choice::mismatch(pool, request))) {
        (None, _) => (Reason::OutOfRange, format!("is in no LoadBalancerIPPool that selects {owner}")),
        (Some(pool), Some(mismatch)) => (Reason::OtherTenant, format!("belongs to {}, but {mismatch}", pool.id)),
        (Some(pool), None) => match (layout.excluded_by(address), index.uses.nodes.at(address).next(), special) {
            (Some(excluder), ..) => (Reason::Excluded, format!("is excluded by {}", excluder.id)),
            (_, Some((_, node)), _) => (Reason::Taken, format!("is the address of {node}")),
            (.., Some((_, what))) => (Reason::Excluded, format!("is {what}, and is never given by {}", pool.id)),
            _ => {
                (Reason::OutOfRange, format!("belongs to {}, and cannot go with the Service's other address", pool.id))
            }
        },
    };
    reason.because(format!("{address} {problem}; {advice}"))
}
