//! A pod takes one address for each requested list, or else for each family that has a pool.

use std::sync::Arc;

use super::{Choice, Need};
use crate::{Family, Kind, Layout, PodDemand, Policy, Pool, RangeSet, Reason, Refusal, Request, Source, list};

pub(super) fn choose<'a>(
    layout: &'a Layout,
    request: &Request,
    demand: &'a PodDemand,
    pools: &[&'a Arc<Pool>],
) -> Result<Choice<'a>, Refusal> {
    let sources = super::sources_of(layout, pools);
    let mut needs = Vec::new();
    for ranges in &demand.lists {
        let inside: Vec<&Source> =
            sources.iter().copied().filter(|source| !ranges.intersection(&source.usable).is_empty()).collect();
        if inside.is_empty() {
            return Err(unservable(layout, request, ranges));
        }
        let single = ranges.iter().next().filter(|range| range.size() == 1 && ranges.iter().count() == 1);
        let exact = single.map(|range| range.first_ip().into());
        needs.push(Need { sources: inside, within: Some(ranges), exact, ..Need::default() });
    }
    if demand.lists.is_empty() {
        needs.extend(Family::BOTH.map(|family| Need::of(family, sources.iter().copied())));
        needs.retain(|need| !need.sources.is_empty());
    }
    if needs.is_empty() {
        return Err(Reason::NoPool.because(format!(
            "no PodIPPool selects {}; create one with `kubectl ipam create pod-pool`, or remove the floating-ip label",
            request.owner
        )));
    }

    if let Some(host) = &demand.host {
        for need in &mut needs {
            need.narrow_to(&host.internal_ips);
            if need.sources.is_empty() {
                return Err(Reason::Unreachable.because(format!(
                    "node {} (InternalIP {}) is outside the nodeSubnets of {}; run the pod on a node inside them",
                    host.name,
                    if host.internal_ips.is_empty() { "unknown".into() } else { list(&host.internal_ips) },
                    list(&need.out_of_reach)
                )));
            }
        }
    }
    let keeps_nothing = pools.iter().all(|pool| pool.policy_for(request.policy) == Policy::OnDelete);
    let idle_group = demand.group.as_ref().filter(|_| keeps_nothing);
    let warnings = idle_group.map(|group| {
        format!("group {group} has nothing to pass on under the OnDelete policy; use WithWorkload or Never")
    });
    Ok(Choice { alternatives: vec![needs], warnings: warnings.into_iter().collect() })
}

fn unservable(layout: &Layout, request: &Request, ranges: &RangeSet) -> Refusal {
    let Some(pool) = layout.pools_of(Kind::Pod).find(|pool| !ranges.intersection(&pool.ranges).is_empty()) else {
        return Reason::OutOfRange.because(format!(
            "the requested {ranges} is outside every PodIPPool; ask for a range that `kubectl ipam pools` lists"
        ));
    };
    match super::mismatch(pool, request) {
        Some(mismatch) => Reason::OtherTenant.because(format!("the requested {ranges} belongs to {}, but {mismatch}; ask for another range", pool.id)),
        None => Reason::Excluded.because(format!(
            "the requested {ranges} is excluded from {}, or is its gateway, network, broadcast or a node's own address; ask for another range",
            pool.id
        )),
    }
}
