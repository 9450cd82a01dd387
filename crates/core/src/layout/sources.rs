//! The addresses that each pool may draw on.

use std::sync::Arc;

use super::Layout;
use crate::{Family, Pool, PoolId, Range, RangeSet, Rules};

/// One family of one pool, or of the default Service range.
#[derive(Debug)]
pub struct Source {
    pub pool: Option<Arc<Pool>>,
    pub family: Family,
    /// The prefix length of a block, or `None` for single addresses.
    pub block_size: Option<u8>,
    pub usable: RangeSet,
    pub capacity: u128,
    /// `usable`, in the order that its parts are drawn on.
    pub(crate) tiers: Vec<RangeSet>,
}

impl Source {
    pub(crate) fn new(
        pool: Option<Arc<Pool>>,
        family: Family,
        block_size: Option<u8>,
        usable: &RangeSet,
        last_resort: &RangeSet,
    ) -> Self {
        let usable: RangeSet = usable.of_family(family).collect();
        Self {
            pool,
            family,
            block_size,
            capacity: usable.count_blocks(family, block_size.unwrap_or(family.bits())),
            tiers: vec![usable.without(last_resort), usable.intersection(last_resort)],
            usable,
        }
    }

    pub fn prefix_len(&self) -> u8 {
        self.block_size.unwrap_or(self.family.bits())
    }

    pub fn pool_id(&self) -> Option<&PoolId> {
        self.pool.as_ref().map(|pool| &pool.id)
    }

    pub fn closed_because(&self) -> Option<String> {
        self.pool.as_ref().and_then(|pool| pool.closed_because())
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.pool_id() {
            Some(id) => id.fmt(f),
            None => f.write_str("the default Service range"),
        }
    }
}

/// The lowest addresses of a ServiceCIDR, which add-ons such as DNS ask for by number.
fn static_band(cidr: Range) -> Option<Range> {
    let width = (cidr.size() / 16).clamp(16, 256);
    Range::from_numbers(cidr.family, cidr.first, cidr.first.saturating_add(width).min(cidr.last))
}

impl Layout {
    pub(super) fn find_sources(&self, node_ips: &RangeSet) -> Vec<Source> {
        let nothing = RangeSet::default();
        let excluded =
            |pools: &mut dyn Iterator<Item = &Arc<Pool>>| pools.flat_map(|pool| pool.exclude.iter()).collect();
        let mut off_limits: RangeSet = excluded(&mut self.host_pools());
        let excluded_from_blocks: RangeSet = excluded(&mut self.respected_pools());
        // No one can use `::`, and leaving it out keeps every count within 128 bits.
        off_limits.insert(Range { family: Family::V6, first: 0, last: 0 });
        let mut service_space = self.service_space.without(&off_limits);
        // The API server's own Service must find its address free whenever it is recreated.
        if let Some(address) = self.api_server_address() {
            service_space.remove(address);
        }
        off_limits.extend(node_ips.iter().chain(self.service_ranges(|_| true).iter()));
        let host_pools: RangeSet = self.host_pools().flat_map(|pool| pool.ranges.iter()).collect();
        let unmanaged = self.service_ranges(|cidr| cidr.made_for.is_none());
        let bands: RangeSet = self.unmanaged_cidrs().filter_map(static_band).collect();

        let mut sources = Vec::new();
        for pool in &self.pools {
            let families = Family::BOTH.into_iter().filter(|family| pool.ranges.has_family(*family));
            let source =
                |family, size, usable: &RangeSet, last| Source::new(Some(pool.clone()), family, size, usable, last);
            match &pool.rules {
                Rules::Node(rules) => {
                    let usable = pool.ranges.without(&off_limits).without(&excluded_from_blocks).without(&host_pools);
                    sources.extend(
                        rules.block_sizes.iter().map(|(family, size)| source(*family, Some(*size), &usable, &nothing)),
                    );
                }
                Rules::Service(_) => {
                    let usable = pool.ranges.intersection(&service_space);
                    sources.extend(families.map(|family| source(family, None, &usable, &bands)));
                }
                Rules::Pod(rules) => {
                    // A /31 or /32 has no network and broadcast addresses to set aside.
                    let hosts =
                        rules.subnet.and_then(|subnet| if subnet.size() > 2 { subnet.hosts() } else { Some(subnet) });
                    let mut usable = pool.ranges.intersection(&hosts.into_iter().collect()).without(&off_limits);
                    if let Some(gateway) = rules.gateway {
                        usable.remove(gateway);
                    }
                    sources.extend(families.map(|family| source(family, None, &usable, &nothing)));
                }
            }
        }
        let unpooled = service_space.intersection(&unmanaged).without(&host_pools);
        sources.extend(
            self.service_families().into_iter().map(|family| Source::new(None, family, None, &unpooled, &bands)),
        );
        // Inside a wider ServiceCIDR these are valid, but Kubernetes 1.33 still refuses them.
        let own_ranges = self.default_service_cidr().into_iter().flat_map(|cidr| cidr.cidrs.iter().copied());
        let edges = own_ranges.clone().collect::<RangeSet>().without(&own_ranges.filter_map(Range::hosts).collect());
        for source in sources.iter_mut().filter(|source| !source.usable.intersection(&edges).is_empty()) {
            source.tiers = source.tiers.iter().map(|tier| tier.without(&edges)).collect();
            source.tiers.push(source.usable.intersection(&edges));
        }
        sources
    }
}
