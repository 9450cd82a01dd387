//! ClusterIPs for Services.
//!
//! A Service that no pool selects draws on the default range, which is the cluster's ServiceCIDRs less every pool. The
//! API server keeps an IPAddress object of its own for each ClusterIP, and refuses an address until that is gone.

mod demand;
mod families;
pub mod guard;
mod hook;
mod object;
mod objection;
mod outage;
pub mod service_cidrs;
pub mod strays;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use cadastre_core::{Address, Family, Layout, Live, Pool, PoolKind, Range, RangeSet, SPECIAL_RANGES, Source, list};
use cadastre_ledger::{Landing, Use};
pub use demand::ServiceDemand;
pub(crate) use hook::SERVICES;
pub use object::{ServiceCidrObject, ServiceObject};

use crate::{
    address_use::AddressUse,
    admission::{Hook, Options},
    voucher::{ForgedVoucherHook, Vouching},
    watched::{Index, Watched},
};

pub(crate) struct ClusterIp;

impl Use<Watched> for ClusterIp {
    fn landing(&self) -> Landing {
        Landing::UntilDeadline
    }

    fn needs_a_fresh_address_for_each_try(&self) -> bool {
        true
    }
}

/// The lowest addresses of a ServiceCIDR, which add-ons such as DNS ask for by number.
pub fn static_band(cidr: Range) -> Option<Range> {
    let ((first, last), width) = (cidr.numbers(), (cidr.size() / 16).clamp(16, 256));
    Range::from_numbers(cidr.family(), first, first.saturating_add(width).min(last))
}

impl AddressUse for ClusterIp {
    fn read_live(&self, json: &str) -> serde_json::Result<Live> {
        serde_json::from_str(json).map(|service: ServiceObject| service.live())
    }

    fn sources(&self, pools: &[&Arc<Pool>], layout: &Layout, Watched { services, nodes, .. }: &Watched) -> Vec<Source> {
        // The API server's own Service must find its address free whenever it is created again.
        let mut space = services.space().without(&layout.excluded_for(PoolKind::Service));
        layout.api_server_address.into_iter().for_each(|address| space.remove(address));
        let bands: RangeSet = services.unmanaged().filter_map(static_band).collect();
        // Inside a wider ServiceCIDR these are valid, but Kubernetes 1.33 still refuses them.
        let own = || services.default_ranges().iter().copied();
        let edges = own().collect::<RangeSet>().without(&own().filter_map(Range::hosts).collect());
        let source = |pool, family, usable: &RangeSet| {
            Source::new(pool, family, None, usable).giving_last(&bands).giving_last(&edges)
        };

        let mut sources = Vec::new();
        let for_pools = space.without(&SPECIAL_RANGES.iter().map(|(range, _)| *range).collect()).without(nodes.ips());
        for &pool in pools {
            let usable = pool.ranges.intersection(&for_pools);
            sources.extend(pool.families().map(|family| source(Some(pool.clone()), family, &usable)));
        }
        let unmanaged: RangeSet = services.unmanaged().collect();
        let unpooled = space
            .intersection(&unmanaged)
            .without(&layout.address_pools().flat_map(|pool| pool.ranges.iter()).collect());
        sources.extend(services.families().into_iter().map(|family| {
            let mut default = source(None, family, &unpooled);
            default.taken_by_pools =
                space.intersection(&unmanaged).count_blocks(family, family.bits()) - default.capacity;
            if default.capacity == 0 {
                default.why_empty = why_the_default_is_empty(layout, &unmanaged, family);
            }
            default
        }));
        sources
    }

    fn hooks(&self, options: &Options) -> Vec<Box<dyn Hook>> {
        let hook = hook::ServiceHook {
            is_enforcing: options.assigns_cluster_ips,
            exempt_namespaces: options.exempt_namespaces.clone(),
        };
        let shape = &["type", "ipFamilies", "ipFamilyPolicy"];
        vec![
            Box::new(Vouching { hook, kind: PoolKind::Service, field: "clusterIP", shape }),
            Box::new(ForgedVoucherHook),
        ]
    }

    fn remarks(&self, Watched { services, .. }: &Watched, pool: &Pool) -> Vec<String> {
        let families = services.families();
        let foreign = pool.families().filter(|family| !families.is_empty() && !families.contains(family));
        let unused =
            foreign.map(|family| format!("the cluster has no {family} Services, so its {family} ranges are not used"));
        service_cidrs::unready_under(services, pool).into_iter().chain(unused).collect()
    }

    fn takes_family(&self, watched: &Watched, family: Family) -> bool {
        watched.services.families().contains(&family)
    }

    fn why_unready(&self, index: &Index, pool: &Pool, trouble: Option<&str>) -> Option<(&'static str, String)> {
        let services = &index.uses.services;
        let ready = || services.cidrs().filter(|cidr| cidr.ready).flat_map(|cidr| &cidr.cidrs);
        let needed = service_cidrs::needed(services, pool).into_iter();
        let missing = list(needed.filter(|needed| !ready().any(|range| range.contains(*needed))));
        let message = if missing.is_empty() {
            let is_useless = index.layout().sources_of(Some(&pool.id)).all(|source| source.capacity == 0);
            let why = service_cidrs::unready_under(services, pool).filter(|_| is_useless)?;
            format!("{why}; create another that covers the pool, or move the pool")
        } else {
            let why = trouble.map_or("one is being made".into(), |trouble| {
                format!("none can be made: {trouble}; create one yourself, or move the pool")
            });
            format!("no ready ServiceCIDR covers {missing}, and {why}")
        };
        Some(("NoServiceCIDR", message))
    }

    fn why_astray(&self, index: &Index, address: Address) -> Option<String> {
        let is_allowed = index.uses.services.space().contains(address);
        (!is_allowed).then(|| "is not an address that the ready ServiceCIDRs allow, so no Service gets it".into())
    }
}

fn why_the_default_is_empty(layout: &Layout, cidrs: &RangeSet, family: Family) -> String {
    let in_the_way = layout
        .address_pools()
        .filter(|pool| cidrs.of_family(family).any(|cidr| pool.ranges.overlaps(cidr) || pool.exclude.overlaps(cidr)));
    match list(in_the_way.map(|pool| &pool.id)) {
        pools if pools.is_empty() => "no ServiceCIDR is ready".into(),
        pools => format!("all of it is in, or excluded by, {pools}"),
    }
}
