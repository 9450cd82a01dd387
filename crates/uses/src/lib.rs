//! The uses of addresses, one folder each, and what they share. It is internal to this workspace.
//!
//! | Folder | Gives | Watches, beside its pools |
//! |---|---|---|
//! | [`node_block`] | podCIDRs | Nodes |
//! | [`cluster_ip`] | ClusterIPs | Services, ServiceCIDRs and IPAddresses |
//! | [`load_balancer`] | Load-balancer addresses | Services |
//! | [`pod_ip`] | Floating IPs | The pods that have the label |
//!
//! Each folder reads its object, chooses pools, has its own rules and checks, and writes the answer back. `all.rs` is
//! the one place that lists them. Nothing here sends a request by itself: that goes through [`Cluster`], so the
//! simulation runs this very code. `CONTRIBUTING.md` has the steps for adding a use.

mod address_use;
pub mod admission;
mod all;
mod anomaly;
mod choice;
mod cluster;
pub mod cluster_ip;
mod discretion;
pub mod document;
pub mod explain;
pub mod feed;
pub mod growth;
pub mod load_balancer;
pub mod node_block;
pub mod object;
#[cfg(test)]
mod parser_tests;
pub mod pod_ip;
pub mod quotas;
pub mod review;
pub mod summary;
pub mod survey;
mod voucher;
mod watched;

#[cfg(test)]
mod fixture;
#[cfg(test)]
mod layout_tests;
#[cfg(test)]
mod object_tests;
#[cfg(test)]
mod survey_tests;

pub use admission::Options;
pub use anomaly::Anomaly;
pub use cluster::{Cluster, EVENT_REPEAT, Lookup};
pub use feed::Feed;
pub use watched::{DEFAULT_SERVICE_CIDR, Index, Ledger, ServiceCidr, ServiceRanges, Watched, serves};

/// Every admission hook.
pub fn hooks(options: &Options) -> Vec<Box<dyn admission::Hook>> {
    let of_uses = cadastre_core::PoolKind::ALL.into_iter().flat_map(|kind| all::of(kind).hooks(options));
    let mut hooks: Vec<Box<dyn admission::Hook>> = Vec::new();
    for hook in of_uses.chain([Box::new(review::PoolHook) as _]) {
        match hooks.iter().position(|earlier| earlier.route().path == hook.route().path) {
            Some(place) => {
                let earlier = hooks.remove(place);
                hooks.insert(place, Box::new(admission::Chain(earlier, hook)));
            }
            None => hooks.push(hook),
        }
    }
    hooks
}
