//! What the outage guard must know of the load-balancer pools. This is pure.
//!
//! | Annotation | Holds | Example |
//! |---|---|---|
//! | `guard-load-balancer-ranges` | What the pools can give | `192.0.2.0/27 2001:db8::/120` |
//! | `guard-load-balancer-pools` | The names of those that a Service can ask MetalLB or Calico for | ` edge public ` |

use cadastre_core::{Balancer, Layout, PoolKind};

use super::demand::delivery_of;
use crate::cluster_ip::guard::cidrs;

const RANGES: &str = "ipam.cadastre.dev/guard-load-balancer-ranges";
const NAMES: &str = "ipam.cadastre.dev/guard-load-balancer-pools";
/// For each annotation. Both fit in what the rules for ClusterIPs leave of an object's 256 KiB.
const MOST_BYTES: usize = 7 * 1024;

/// With no pool, each means the same as its absence.
pub fn annotations(layout: &Layout) -> [(&'static str, String); 2] {
    let pools = || layout.pools_of(PoolKind::LoadBalancer);
    // Exclusions cut a range into many CIDRs. Closing more than is needed only makes a Service wait for a replica.
    let whole = || cidrs(&pools().flat_map(|pool| pool.ranges.iter()).collect());
    let fits = |text: &String| text.len() <= MOST_BYTES;
    let ranges = Some(cidrs(&layout.confines)).filter(fits).or_else(|| Some(whole()).filter(fits));
    let served = pools().filter(|pool| matches!(delivery_of(pool), Balancer::MetalLb | Balancer::Calico));
    let names = served.fold(" ".to_owned(), |names, pool| names + &pool.id.name + " ");
    [(RANGES, ranges.unwrap_or("0.0.0.0/0 ::/0".into())), (NAMES, Some(names).filter(fits).unwrap_or("*".into()))]
}
