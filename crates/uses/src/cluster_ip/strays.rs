//! Services that would be refused their own address, if they were created again and asked for it.
//!
//! This is the usual state of a cluster that gains pools, since the API server scatters ClusterIPs over its whole range.

use std::sync::Arc;

use cadastre_core::{Address, Claim, Live, Origin, Pool, PoolKind};

use super::demand::SYSTEM_NAMESPACE;
use crate::watched::Index;

pub struct Stray<'a> {
    pub service: &'a Live,
    pub address: Address,
    pub pool: &'a Pool,
    pub how: Straying,
    /// It had the address before the pool did, or before the pool selected it.
    pub was_there_first: bool,
}

pub enum Straying {
    /// The address lies in the pool, which does not select the Service for this reason.
    Inside(String),
    /// The pool selects the Service, and the address lies in no pool.
    Outside,
}

/// It goes through all Services, and needs the namespaces.
pub fn all(index: &Index) -> impl Iterator<Item = Stray<'_>> {
    let addresses = index
        .live_of(PoolKind::Service)
        .flat_map(|service| service.addresses.iter().map(move |address| (service, *address)));
    addresses.filter_map(|(service, address)| stray(index, service, address))
}

fn stray<'a>(index: &'a Index, service: &'a Live, address: Address) -> Option<Stray<'a>> {
    let (layout, claim) = (index.layout(), index.claim(address));
    if claim.is_some_and(Claim::is_granted)
        || layout.api_server_address == Some(address)
        || layout.excluded_by(address).is_some()
    {
        return None;
    }
    let (pool, how) = if let Some(pool) = layout.pool_around(address, Some(service)) {
        (pool, Straying::Inside(index.mismatch(pool, service)?))
    } else {
        let is_known = service.packed_labels.is_some()
            && service
                .owner
                .namespace()
                .is_some_and(|name| name != SYSTEM_NAMESPACE && matches!(index.namespaces.get(name), Some(Some(_))));
        let would_serve = |pool: &&Arc<Pool>| {
            pool.has_family(address.family()) && !pool.draining && index.mismatch(pool, service).is_none()
        };
        (layout.pools_of(PoolKind::Service).filter(|_| is_known).find(would_serve)?, Straying::Outside)
    };
    // Whatever admission gave from elsewhere, it gave before the pool took that range or selected that Service.
    let was_given_elsewhere =
        claim.is_some_and(|claim| claim.origin == Origin::Assigned && claim.pool.as_deref() != Some(&pool.id.name));
    let was_given_here = claim.is_some_and(|claim| claim.origin == Origin::Assigned) && !was_given_elsewhere;
    let was_there_first = was_given_elsewhere || (service.created <= pool.created && !was_given_here);
    Some(Stray { service, address, pool, how, was_there_first })
}
