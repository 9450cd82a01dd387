//! Tells each object's format, and hands the object to its reader.

use cadastre_core::PoolKind;

use super::{bundle::Bundle, cluster_cidrs, galaxy, galaxy_claims, history, service_cidrs, their_formats};
use crate::{
    balancers::Keeper,
    files::{Cursor, Document},
};

const READABLE: &str = "import reads NodeCIDRPool, ServiceIPPool, PodIPPool, LoadBalancerIPPool, IPAllocation, \
    ServiceCIDR, ClusterCIDR, IPAddressPool and CiliumLoadBalancerIPPool objects, and Galaxy's ConfigMap, pool JSON \
    and FloatingIP objects";

pub fn read(bundle: &mut Bundle, documents: &[Document]) {
    for object in documents.iter().flat_map(Document::objects) {
        read_object(bundle, &object);
    }
}

fn read_object(bundle: &mut Bundle, at: &Cursor) {
    let kind = at.get("kind").text();
    let pool_kind = PoolKind::ALL.into_iter().find(|known| known.crd_kind() == kind);
    match (kind, pool_kind) {
        (_, Some(kind)) => bundle.read_pool(at, kind),
        _ if bundle.is_declared && !kind.is_empty() => {}
        ("IPAllocation", _) => bundle.read_claim(at),
        ("IPHistoryPage", _) => history::read(bundle, at),
        ("ServiceCIDR", _) => service_cidrs::read(bundle, at),
        ("ClusterCIDR", _) => cluster_cidrs::read(bundle, at),
        ("IPAddressPool", _) => their_formats::read(bundle, at, Keeper::MetalLb),
        ("CiliumLoadBalancerIPPool", _) => their_formats::read(bundle, at, Keeper::Cilium),
        ("ConfigMap", _) => galaxy::read_config_map(bundle, at),
        ("FloatingIP", _) => galaxy_claims::read(bundle, at),
        ("", _) if galaxy::has_pools(at) && !bundle.is_declared => galaxy::read_pools(bundle, at),
        ("", _) => at.blame(&mut bundle.problems, format!("this has no kind; {READABLE}")),
        _ if their_formats::stays_theirs(at) => drop(bundle.passed_over.insert(kind.into())),
        _ => at.get("kind").blame(&mut bundle.problems, format!("{kind:?} cannot be imported; {READABLE}")),
    }
}
