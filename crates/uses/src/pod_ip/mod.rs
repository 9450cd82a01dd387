//! Floating IPs for the pods that ask for one.
//!
//! A create is checked and steered to the nodes on which its addresses can work. The claim is made at the binding, once
//! the node is known, so the stock scheduler chooses the node and a Pending pod holds nothing. A held address can pass
//! to another pod of the same workload or group.

mod affinity;
pub mod delivery;
mod demand;
pub mod found;
mod hooks;
mod hosts;
mod migration;
pub mod node_labels;
mod object;
mod reports;
mod siblings;
pub mod steering;
mod workload;

#[cfg(test)]
mod found_tests;
#[cfg(test)]
mod hosts_tests;
#[cfg(test)]
mod migration_tests;
#[cfg(test)]
mod object_tests;
#[cfg(test)]
mod siblings_tests;

use std::sync::Arc;

use cadastre_core::{Address, Asks, Delivery, Layout, Live, Owner, Pool, PoolKind, Request, Source};
use cadastre_ledger::{Landing, Use};
pub use demand::PodDemand;
pub use hooks::{check_placement, take_off_ours};
pub use hosts::Host;
pub use object::{PodObject, parse_request};
pub use workload::{read_link, read_scale};

use crate::{
    address_use::AddressUse,
    admission::{Hook, Options},
    anomaly::Anomaly,
    watched::{Index, Watched},
};

pub(crate) struct PodIp;

impl Use<Watched> for PodIp {
    fn landing(&self) -> Landing {
        Landing::OnOneObject
    }

    fn may_linger_on(&self, index: &Index, host: &str) -> bool {
        index.live(&Owner::node(host)).and_then(|node| node.node()).is_some_and(|node| node.not_ready)
    }

    fn is_host_gone(&self, index: &Index, host: &str) -> bool {
        index.live(&Owner::node(host)).is_none()
    }

    fn has_left(&self, index: &Index, live: &Live, address: Address, pool: &Pool) -> bool {
        let asks_elsewhere = live
            .pod()
            .is_some_and(|pod| !pod.requested.is_empty() && !pod.requested.iter().any(|range| range.contains(address)));
        let is_outside = pool.fault.is_none() && !live.given().any(|address| pool.ranges.contains(address));
        asks_elsewhere || (is_outside && index.would_not_draw_on(pool, live))
    }
}

impl AddressUse for PodIp {
    fn read_live(&self, json: &str) -> serde_json::Result<Live> {
        serde_json::from_str(json).map(|pod: PodObject| pod.live())
    }

    fn sources(&self, pools: &[&Arc<Pool>], layout: &Layout, watched: &Watched) -> Vec<Source> {
        let (mut sources, off_limits) = (Vec::new(), layout.off_limits_for(PoolKind::Pod));
        for &pool in pools {
            // A /31 or /32 has no network and broadcast addresses to set aside.
            let subnet = pool.pod_rules().and_then(|rules| rules.subnet);
            let hosts = subnet.and_then(|subnet| if subnet.size() > 2 { subnet.hosts() } else { Some(subnet) });
            let usable = pool.ranges.intersection(&hosts.into_iter().collect()).without(&pool.fenced_off());
            let usable = usable.without(&off_limits).without(watched.nodes.ips());
            sources.extend(pool.ranges.families().map(|family| Source::new(Some(pool.clone()), family, None, &usable)));
        }
        sources
    }

    fn hooks(&self, options: &Options) -> Vec<Box<dyn Hook>> {
        hooks::all(options)
    }

    fn remarks(&self, _: &Watched, pool: &Pool) -> Vec<String> {
        delivery::remarks(pool)
    }

    fn why_unfit(&self, index: &Index, pool: &Pool, request: &Request) -> Option<String> {
        if let Some(why) = delivery::why_undeliverable(pool) {
            return Some(why);
        }
        let host = request.placement.host.as_ref()?;
        let node = index.live(&Owner::node(host))?.node()?;
        (!pool.pod_rules()?.reaches(&node.internal_ips)).then(|| format!("node {host} is outside its nodeSubnets"))
    }

    fn why_astray(&self, index: &Index, address: Address) -> Option<String> {
        let gives_it = |source: &Source| {
            source.pool_id().is_some_and(|id| id.kind == PoolKind::Pod) && source.usable.contains(address)
        };
        (!index.layout().all_sources().any(gives_it))
            .then(|| "is not an address that a PodIPPool gives, so no pod gets it".into())
    }

    fn anomalies(&self, index: &Index, live: &Live) -> Vec<Anomaly> {
        if live.is_foreign() && live.pod().is_some_and(|pod| pod.asks == Asks::Us) {
            return vec![Anomaly::NoFloatingIp { pod: live.owner.clone() }];
        }
        let Some(pod) = live.pod().filter(|_| live.placement.host.is_some() && !live.real_ips.is_empty()) else {
            return Vec::new();
        };
        // A pod's status shows one address of each family, so one match in a family is enough.
        let is_missing = |claimed: &Address| {
            !live.real_ips.iter().any(|real| real.family() == claimed.family() && live.was_given(*real))
        };
        let is_visible = |claimed: &Address| {
            let delivery = index.pool_of(*claimed).and_then(|pool| pool.pod_rules()).map(|rules| rules.delivery);
            delivery != Some(Delivery::Multus) || pod.reports_secondary_networks
        };
        let wrong = live.given().filter(is_missing).filter(is_visible).take(1);
        wrong
            .map(|claimed| Anomaly::WrongAddress { pod: live.owner.clone(), claimed, real: live.real_ips.to_vec() })
            .collect()
    }
}
