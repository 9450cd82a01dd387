//! Addresses for Services of type `LoadBalancer`. We choose and remember them, and the user's load balancer carries the
//! traffic.
//!
//! A Service has every address that we gave it, that its status shows, or that its `externalIPs` list. So it keeps an
//! old address until the load balancer has moved. Only those inside our pools enter the ledger, and the rest are
//! [`sightings`].
//!
//! Every address is given at admission, in the same call as the ClusterIPs. To serve a stored Service, the
//! [`controller`] sends it through admission again.

pub mod controller;
mod delivery;
mod demand;
mod edit;
pub mod guard;
mod hook;
mod marks;
mod object;
mod serve;
pub mod sightings;
mod trespass;
mod wishes;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use cadastre_api::keys;
use cadastre_core::{Address, Layout, Live, Pool, PoolKind, Request, Source};
use cadastre_ledger::{Landing, Use};
pub use demand::BalancerDemand;
pub use object::BalancerObject;
pub use serve::{foresee, unmarked};

use crate::{
    address_use::AddressUse,
    admission::{Hook, Options},
    anomaly::Anomaly,
    watched::{Index, Watched},
};

pub(crate) struct LoadBalancer;

impl Use<Watched> for LoadBalancer {
    fn landing(&self) -> Landing {
        Landing::UntilDeadline
    }

    /// No policy holds the address that a Service has moved away from.
    fn has_left(&self, _: &Index, service: &Live, address: Address, _: &Pool) -> bool {
        let mut assigned = service.balancer().into_iter().flat_map(|facts| &facts.assigned);
        assigned.any(|other| other.family() == address.family() && *other != address)
    }
}

impl AddressUse for LoadBalancer {
    fn read_live(&self, json: &str) -> serde_json::Result<Live> {
        serde_json::from_str(json).map(|service: BalancerObject| service.live())
    }

    /// Most Services are not reached from outside.
    fn is_worth_keeping(&self, live: &Live) -> bool {
        !live.addresses.is_empty() || live.balancer().is_some_and(|facts| !facts.families.is_empty())
    }

    fn token_annotation(&self) -> &'static str {
        keys::LOAD_BALANCER_TOKENS
    }

    fn sources(&self, pools: &[&Arc<Pool>], layout: &Layout, watched: &Watched) -> Vec<Source> {
        let (mut sources, off_limits) = (Vec::new(), layout.off_limits_for(PoolKind::LoadBalancer));
        for &pool in pools {
            let usable = pool.ranges.without(&off_limits).without(watched.nodes.ips());
            sources.extend(pool.families().map(|family| Source::new(Some(pool.clone()), family, None, &usable)));
        }
        sources
    }

    fn hooks(&self, _: &Options) -> Vec<Box<dyn Hook>> {
        vec![Box::new(hook::BalancerHook)]
    }

    fn why_unfit(&self, _: &Index, pool: &Pool, request: &Request) -> Option<String> {
        (pool.balancer_rules()?.on_request && request.pools.is_empty())
            .then(|| "it serves only the Services that name it, or that ask for one of its addresses".into())
    }

    fn why_astray(&self, index: &Index, address: Address) -> Option<String> {
        (!index.layout().confines.contains(address))
            .then(|| "is not an address that a LoadBalancerIPPool gives, so no Service gets it".into())
    }

    fn anomalies(&self, index: &Index, live: &Live) -> Vec<Anomaly> {
        sightings::anomalies(index, live)
    }
}
