//! What the outage guard must know of the load-balancer pools. This is pure.
//!
//! | Annotation | Holds | Example |
//! |---|---|---|
//! | `guard-load-balancer-ranges` | What the pools can give, or have given | `192.0.2.0/27 2001:db8::/120` |
//! | `guard-load-balancer-pools` | The names of those that a Service can ask MetalLB or Calico for | ` edge public ` |

use cadastre_core::{Address, Balancer, Layout, PoolKind, RangeSet};

use super::demand::delivery_of;
use crate::{cluster_ip::guard::cidrs, watched::Index};

const RANGES: &str = "ipam.cadastre.dev/guard-load-balancer-ranges";
const NAMES: &str = "ipam.cadastre.dev/guard-load-balancer-pools";
/// For each annotation. Both fit in what the rules for ClusterIPs leave of an object's 256 KiB.
const MOST_BYTES: usize = 7 * 1024;

/// With no pool, each means the same as its absence.
/// Whether a claim on this address changes the rules. An address that a pool excludes may be in use all the same.
pub fn depends_on(layout: &Layout, address: Address) -> bool {
    !layout.confines.contains(address)
        && layout.pools_of(PoolKind::LoadBalancer).any(|pool| pool.ranges.contains(address))
}

pub fn annotations(index: &Index) -> [(&'static str, String); 2] {
    let layout = index.layout();
    let pools = || layout.pools_of(PoolKind::LoadBalancer);
    let whole: RangeSet = pools().flat_map(|pool| pool.ranges.iter()).collect();
    let left_out = whole.without(&layout.confines);
    let claimed = index
        .slots_in(&left_out)
        .filter(|(_, slot)| slot.claim().is_some_and(|claim| claim.kind() == Some(PoolKind::LoadBalancer)));
    let mut exact = layout.confines.clone();
    exact.extend(claimed.map(|(address, _)| address));
    // Exclusions cut a range into many CIDRs. Closing more than is needed only makes a Service wait for a replica.
    let fits = |text: &String| text.len() <= MOST_BYTES;
    let ranges = [exact, whole].iter().map(cidrs).find(fits);
    let served = pools().filter(|pool| matches!(delivery_of(pool), Balancer::MetalLb | Balancer::Calico));
    let names = served.fold(" ".to_owned(), |names, pool| names + &pool.id.name + " ");
    [(RANGES, ranges.unwrap_or("0.0.0.0/0 ::/0".into())), (NAMES, Some(names).filter(fits).unwrap_or("*".into()))]
}
