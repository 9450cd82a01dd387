//! MetalLB's IPAddressPool.

use cadastre_core::{Family, Range, RangeSet, Requirement, Selector};
use serde_json::{Value, json};

use super::{TheirPool, range, selectors};
use crate::{
    files::{Cursor, Problems},
    manifest,
};

pub const USUAL_NAMESPACE: &str = "metallb-system";

/// This bounds the work for a range that is wider than a /8.
const MOST_BUGGY_RUNS: usize = (1 << 16) + 1;

pub(super) fn read(pool: &mut TheirPool, spec: &Cursor, problems: &mut Problems) {
    pool.ranges = spec.get("addresses").items().filter_map(|item| range(&item, problems)).collect();
    pool.avoids_buggy_ips = spec.value["avoidBuggyIPs"] == true;
    pool.is_manual = spec.value["autoAssign"] == false;

    let allocation = spec.get("serviceAllocation");
    [pool.namespaces, pool.services] = ["namespaceSelectors", "serviceSelectors"].map(|field| {
        let written = allocation.get(field);
        written.items().filter(|item| !item.value.is_null()).map(|item| selectors::read(&item, problems)).collect()
    });
    let names: Vec<String> =
        allocation.get("namespaces").items().filter_map(|name| name.value.as_str().map(Into::into)).collect();
    // This fails only if there are no names.
    let by_name = Requirement::new(selectors::NAMESPACE_NAME, "In", &names);
    pool.namespaces.extend(by_name.map(|requirement| Selector::new(vec![requirement])));
}

/// The runs of addresses that `avoidBuggyIPs` skips, in order. Each is a .255 and the .0 after it, or one of the two.
pub fn buggy_ips(ranges: &RangeSet) -> impl Iterator<Item = Range> {
    let runs = ranges.of_family(Family::V4).flat_map(|range| {
        let (first, last) = range.numbers();
        (first.div_ceil(256)..=(last + 1) / 256).filter_map(move |network| {
            let zero = network * 256;
            Range::from_numbers(Family::V4, zero.saturating_sub(1).max(first), zero.min(last))
        })
    });
    runs.take(MOST_BUGGY_RUNS)
}

pub(super) fn spec(addresses: &RangeSet) -> Value {
    // MetalLB does not read a bare address.
    json!({"addresses": addresses.iter().map(manifest::cidr).collect::<Vec<_>>(), "autoAssign": false})
}
