//! What the watches have shown of the cluster, beside claims and owners. Several uses depend on each part.

mod audiences;
mod nodes;
mod service_ranges;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use audiences::Audiences;
pub use audiences::serves;
use cadastre_api::{DefaultRangeSpec, PoolRecord};
use cadastre_core::{Live, PoolId, RangeSet, SourceId, Usage};
use cadastre_ledger::Circle;
use nodes::Nodes;
pub use service_ranges::{DEFAULT_NAME as DEFAULT_SERVICE_CIDR, ServiceCidr, ServiceRanges};

use crate::{load_balancer::sightings::Sightings, pod_ip::found::Coverage};

pub type Index = cadastre_ledger::Index<Watched>;
pub type Ledger = cadastre_ledger::Ledger<Watched>;

#[derive(Clone, Debug, Default)]
pub struct Watched {
    pub pools: BTreeMap<PoolId, Arc<PoolRecord>>,
    pub audiences: Audiences,
    pub services: ServiceRanges,
    pub default_range: DefaultRangeSpec,
    /// Only a tenant's view has these, since it cannot count for itself.
    pub(crate) published_usage: BTreeMap<SourceId, Usage>,
    pub nodes: Nodes,
    pub sightings: Sightings,
    pub coverage: Coverage,
    /// The ClusterIPs that the API server's own allocator has an IPAddress object for.
    pub(crate) ip_addresses: RangeSet,
    /// How many pods are waiting for a node, in each workload and group, and under `None` in all.
    pub(crate) waiting_pods: BTreeMap<Option<Circle>, usize>,
    /// Nodes that were seen without a block, and then with one.
    pub(crate) served_late: BTreeSet<cadastre_core::Owner>,
    /// Node blocks are ours to assign, so one that appears by itself is another allocator's work.
    pub assigns_node_blocks: bool,
}

impl Watched {
    /// Takes in a change to an owner, and returns whether that alters what the pools can give.
    pub(crate) fn note_owner(&mut self, old: Option<&Live>, new: Option<&Live>) -> bool {
        self.sightings.replace(old, new);
        for (live, step) in [(old, -1), (new, 1)] {
            let Some(pod) = live.filter(|live| live.pod().is_some() && live.can_gain && live.deleted.is_none()) else {
                continue;
            };
            let group = pod.placement.group.iter().map(|name| Circle::group(name, pod.owner.namespace()));
            for circle in
                pod.placement.workload.as_deref().map(Circle::workload).into_iter().chain(group).map(Some).chain([None])
            {
                let count = self.waiting_pods.remove(&circle).unwrap_or(0).saturating_add_signed(step);
                self.waiting_pods.extend((count > 0).then_some((circle, count)));
            }
        }
        let Some(node) = old.or(new).filter(|live| live.node().is_some()) else { return false };
        match old.zip(new).filter(|(old, new)| old.uid == new.uid) {
            Some((old, new)) => self.served_late.extend((old.can_gain && !new.can_gain).then(|| node.owner.clone())),
            None => drop(self.served_late.remove(&node.owner)),
        }
        let moved = self.nodes.replace(&node.owner, old, new);
        moved.iter().any(|ip| self.pools.values().any(|record| record.pool.ranges.contains(*ip)))
    }
}
