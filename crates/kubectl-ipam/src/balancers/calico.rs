//! Calico's IPPool, which has one CIDR.

use cadastre_core::{Range, RangeSet};
use serde_json::{Value, json};

use super::{Closed, TheirPool, range};
use crate::files::{Cursor, Problems};

/// Of Calico's default block, in either family. It refuses a pool that is smaller than a block.
const BLOCK_HOST_BITS: u8 = 6;

pub(super) fn read(pool: &mut TheirPool, spec: &Cursor, problems: &mut Problems) {
    pool.ranges.extend(range(&spec.get("cidr"), problems));
    pool.is_manual = spec.value["assignmentMode"] == "Manual";
    let is_for_services = spec.get("allowedUses").items().any(|it| it.text() == "LoadBalancer");
    let other_use = (!is_for_services).then_some(Closed::OtherUse);
    pool.closed_because = (spec.value["disabled"] == true).then_some(Closed::Disabled).or(other_use);
}

/// A pool's CIDR cannot be changed, so it is part of the name.
pub(super) fn specs(name: &str, addresses: &RangeSet) -> impl Iterator<Item = (String, Value)> {
    addresses.iter().flat_map(Range::cidrs).map(move |cidr| {
        let spec = json!({
            "cidr": cidr.to_string(),
            "blockSize": cidr.prefix_len().max(cidr.max_prefix_len() - BLOCK_HOST_BITS),
            "allowedUses": ["LoadBalancer"],
            "assignmentMode": "Manual",
        });
        (format!("{name}-{}", cidr.to_string().replace(['.', ':', '/'], "-")), spec)
    })
}
