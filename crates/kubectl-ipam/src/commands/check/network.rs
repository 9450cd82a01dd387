//! Disagreements with the programs around Cadastre.

use cadastre_core::{Family, PoolKind, Range, RangeSet, list};
use cadastre_uses::Index;

use super::finding::{
    Finding,
    Severity::{Error, Warning},
    not_checked,
};
use crate::surroundings::{Network, Surroundings};

pub fn findings(index: &Index, surroundings: &Surroundings, assigns_blocks: bool) -> Vec<Finding> {
    let mut found: Vec<_> = surroundings.networks.iter().flat_map(|network| outside(index, network)).collect();
    found.extend(surroundings.unread.iter().map(|what| not_checked(what)));
    if !assigns_blocks {
        return found;
    }
    found.extend(surroundings.allocating_managers.iter().map(|pod| {
        let message = format!("{pod} runs with --allocate-node-cidrs, so two allocators can give two nodes one block");
        Error.finding(
            "OtherAllocator",
            message,
            "set --allocate-node-cidrs=false there, or set the chart's nodes.mode=observe",
        )
    }));
    if surroundings.kubeadm_allocates {
        let advice =
            "set allocate-node-cidrs to \"false\" under controllerManager.extraArgs in the ConfigMap kubeadm-config";
        found.push(Warning.finding(
            "OtherAllocator",
            "the next `kubeadm upgrade` would switch the built-in node allocator on",
            advice,
        ));
    }
    if surroundings.cluster_cidrs > 0 {
        let advice = "import them with `kubectl ipam import`, remove that controller, and only then delete them, which changes no node's block";
        found.push(Warning.finding(
            "OtherAllocator",
            "there are ClusterCIDRs, so node-ipam-controller may be giving blocks too",
            advice,
        ));
    }
    found
}

fn outside(index: &Index, network: &Network) -> Vec<Finding> {
    let (inside, layout) = (network.ranges.iter().copied().collect::<RangeSet>(), index.layout());
    let name = format!("{} ({})", network.setting, list(&network.ranges));
    let mut found = Vec::new();
    for node in index.live_of(PoolKind::Node) {
        for block in
            node.addresses.iter().filter(|block| inside.has_family(block.family()) && !inside.contains(**block))
        {
            let advice = "widen that setting; or drain and delete the node and let it register again from a pool inside it, which renumbers it and its pods";
            let finding =
                Error.finding("OutsideClusterNetwork", format!("{block} of {} is outside {name}", node.owner), advice);
            found.push(finding.about(Some(&node.owner), Some(*block)));
        }
    }
    for pool in layout.pools_of(PoolKind::Node).filter(|pool| pool.closed_because().is_none()) {
        let beyond = pool.ranges.without(&pool.exclude).without(&inside);
        let families = Family::BOTH.into_iter().filter(|family| inside.has_family(*family));
        let beyond: Vec<Range> = families.flat_map(|family| beyond.of_family(family)).collect();
        if !beyond.is_empty() {
            let advice = "widen that setting before a node gets a block there, or use `kubectl ipam remove-range`";
            found.push(Warning.finding(
                "OutsideClusterNetwork",
                format!("{} of {} is outside {name}", list(beyond), pool.id),
                advice,
            ));
        }
    }
    for cidr in index.uses.services.cidrs().filter(|cidr| cidr.cidrs.iter().any(|range| inside.overlaps(*range))) {
        let advice = "the CNI routes that network to pods, so narrow that setting if no node has a block there; otherwise move the ServiceCIDR, which renumbers its Services";
        found.push(Warning.finding("RangeOverlap", format!("ServiceCIDR {} overlaps {name}", cidr.name), advice));
    }
    found
}
