//! The entries of the chart's two webhook configurations. The chart keeps every entry whatever its values, so one that
//! is absent has been removed by hand.

use cadastre_core::{Layout, PoolKind};

use crate::keys;

/// The hook that removes a voucher which arrives with a request.
pub const VOUCHERS: &str = "vouchers.ipam.cadastre.dev";
/// The mutating hooks of every version of the chart.
const MUTATING: [&str; 5] = [
    "nodes.ipam.cadastre.dev",
    "services.ipam.cadastre.dev",
    "exempt-services.ipam.cadastre.dev",
    "pods.ipam.cadastre.dev",
    "bindings.ipam.cadastre.dev",
];
/// The chart of version 0.1.0 has neither of these.
const LATER_MUTATING: [&str; 2] = [VOUCHERS, keys::PROBE_HOOK];

/// The chart has had this for as long as it has had pools of load-balancer addresses.
pub const LOAD_BALANCERS: &str = "load-balancers.ipam.cadastre.dev";

/// The hooks for copies and updates of pods. A chart has both or neither.
const POD_EDITS: [&str; 2] = ["pod-copies.ipam.cadastre.dev", "pod-updates.ipam.cadastre.dev"];

/// The hook that the validating configuration of every version has.
pub const POOLS: &str = "pools.ipam.cadastre.dev";

/// Whether a mutating configuration with these hooks comes from a chart later than 0.1.0.
pub fn are_of_a_later_chart(present: &[&str]) -> bool {
    LATER_MUTATING.iter().any(|name| present.contains(name))
}

/// What a mutating configuration with these hooks lacks, in a cluster with this layout.
pub fn missing_mutating(present: &[&str], layout: &Layout) -> Vec<&'static str> {
    let for_pools = layout.pools_of(PoolKind::LoadBalancer).next().map(|_| &LOAD_BALANCERS);
    let later: &[&str] = if are_of_a_later_chart(present) { &LATER_MUTATING } else { &[] };
    let pod_edits: &[&str] = if POD_EDITS.iter().any(|name| present.contains(name)) { &POD_EDITS } else { &[] };
    let wanted = MUTATING.iter().chain(later).chain(pod_edits).chain(for_pools);
    wanted.copied().filter(|name| !present.contains(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_removed_hook_is_missed_and_the_first_chart_is_whole() {
        let pool = cadastre_core::Pool::new("edge", cadastre_core::RangeSet::default(), PoolKind::LoadBalancer.into());
        let layout = Layout::new(vec![pool], Vec::new());
        let all = [&MUTATING[..], &LATER_MUTATING, &POD_EDITS, &[LOAD_BALANCERS]].concat();
        for removed in &all {
            let rest: Vec<_> = all.iter().copied().filter(|name| name != removed).collect();
            assert_eq!(missing_mutating(&rest, &layout), [*removed]);
        }
        assert_eq!([missing_mutating(&all, &layout), missing_mutating(&MUTATING, &Layout::default())], [[""; 0]; 2]);
    }
}
