//! Cadastre's CRDs, and their conversion to and from the core's terms. Internal to this
//! workspace: the stable interface is the CRDs themselves.

mod crd;
mod duration;
pub mod hooks;
pub mod keys;
#[cfg(test)]
mod parser_tests;
mod pool;

#[cfg(test)]
mod allocation_tests;

pub use crd::{
    allocation::{IPAllocation, IPAllocationSpec},
    crds,
    history::{IPHistoryPage, IPHistoryPageSpec},
    ledger_crds,
    pools::{
        Blocks, DefaultRangeSpec, Delivery, GrowFrom, IpFamily, LoadBalancerDelivery, LoadBalancerIPPool,
        LoadBalancerIPPoolSpec, NodeCIDRPool, NodeCIDRPoolSpec, PodIPPool, PodIPPoolSpec, PoolSettings, Quota,
        ReleasePolicy, ServiceIPPool, ServiceIPPoolSpec, ServiceSettings, TenantLimits,
    },
    status::{Drawing, DrawnRange, FamilyUsage, NetBoxStatus, PoolStatus},
    summaries::{IPNamespaceSummary, IPNamespaceSummarySpec, IPPoolSummary, IPPoolSummarySpec, SummaryReference},
};
pub use duration::parse_duration;
pub use pool::{PoolObject, PoolRecord, pool_resource, read_node_selector};
