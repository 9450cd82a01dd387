//! A Service takes one address for each of its families, from the pools that select it.

use std::sync::Arc;

use super::{Choice, Need};
use crate::{
    Address, Claim, Family, FamilyPolicy, Kind, Layout, Pool, Reason, Refusal, Request, ServiceDemand, Source, list,
};

/// Its add-ons ask for well-known addresses, which a catch-all pool must not deny them.
const SYSTEM_NAMESPACE: &str = "kube-system";

pub(super) fn choose<'a>(
    layout: &'a Layout,
    request: &Request,
    demand: &ServiceDemand,
    pools: &[&'a Arc<Pool>],
    own: &[&Claim],
) -> Result<Choice<'a>, Refusal> {
    let unpooled = || layout.sources_of(None);
    let mut sources = super::sources_of(layout, pools);
    // A deleted pool may take months to drain, and Services must not be stuck meanwhile.
    if request.pools.is_empty() && pools.iter().all(|pool| pool.draining) {
        sources.extend(unpooled());
    }
    let (mut needs, mut warnings) = (Vec::new(), Vec::new());
    for (place, family) in families(layout, demand, &sources)?.into_iter().enumerate() {
        if demand.kept.iter().any(|kept| kept.family() == family) {
            continue;
        }
        let mut need = Need::of(family, sources.iter().copied());
        need.exact = demand.numbers.get(place).copied();
        need.preferred = demand.last.iter().copied().find(|last| last.family() == family);
        // Left to itself the API server would pick the second address anywhere, even in
        // another tenant's pool, and "prefer" is no reason to refuse.
        let second_is_optional = place == 1 && demand.family_policy == FamilyPolicy::PreferDualStack;
        if need.sources.is_empty() && second_is_optional {
            need.sources.extend(unpooled().filter(|source| source.family == family));
            warnings.push(format!(
                "its pools have no {family} range, so its {family} address comes from the default Service range"
            ));
        }
        let granted = own.iter().any(|claim| claim.is_granted() && need.suits(claim.address));
        match need.exact {
            Some(address) => check_number(layout, request, &mut need, address, granted)?,
            None if need.sources.is_empty() && !granted => {
                return Err(Reason::NoPool.because(format!(
                    "{} needs an {family} address, but its pools ({}) have no {family} range; add one with `kubectl ipam add-range`",
                    request.owner,
                    list(pools.iter().map(|pool| &pool.id))
                )));
            }
            None => {}
        }
        needs.push(need);
    }
    Ok(Choice { alternatives: vec![needs], warnings })
}

/// The families that the Service will have, in order. The API server decides this only after
/// we answer, so this follows its rules.
fn families(layout: &Layout, demand: &ServiceDemand, sources: &[&Source]) -> Result<Vec<Family>, Refusal> {
    let invalid = |message: String| Err(Reason::Invalid.because(message));
    let cluster = layout.service_families();
    let Some(primary) = cluster.first().copied() else {
        return Err(Reason::NoPool
            .because("the cluster has no ServiceCIDR; the API server makes one as it starts, so try again"));
    };
    let mut families: Vec<Family> = demand.numbers.iter().map(|address| address.family()).collect();
    if let Some((address, family)) =
        demand.numbers.iter().zip(&demand.families).find(|(address, family)| address.family() != **family)
    {
        return invalid(format!(
            "clusterIP {address} is not {family}, which ipFamilies asks for in its place; make them agree"
        ));
    }
    families.extend(demand.families.iter().skip(families.len()));
    if families.len() > 2 || families.len() == 2 && families[0] == families[1] {
        return invalid(
            "clusterIPs and ipFamilies take at most one entry for each family; remove the extra one".into(),
        );
    }
    if families.len() == 2 && demand.family_policy == FamilyPolicy::SingleStack {
        return invalid(
            "two clusterIPs or ipFamilies need an ipFamilyPolicy of PreferDualStack or RequireDualStack; set one"
                .into(),
        );
    }
    let required = if demand.family_policy == FamilyPolicy::RequireDualStack { &Family::BOTH[..] } else { &families };
    if let Some(family) = required.iter().find(|family| !cluster.contains(family)) {
        return invalid(format!("the cluster is not configured for {family} Services; ask for {primary} only"));
    }
    if families.is_empty() {
        let served = cluster.iter().copied().find(|family| sources.iter().any(|source| source.family == *family));
        families.push(served.unwrap_or(primary));
    }
    if families.len() == 1 && cluster.len() == 2 && demand.family_policy != FamilyPolicy::SingleStack {
        families.push(families[0].other());
    }
    Ok(families)
}

/// Refuses an address that this Service may not have, whether or not it is free. It runs before
/// the check for a holder, so that one tenant does not learn the names of another's Services.
fn check_number<'a>(
    layout: &'a Layout,
    request: &Request,
    need: &mut Need<'a>,
    address: Address,
    granted: bool,
) -> Result<(), Refusal> {
    if !layout.service_space().contains(address) {
        return Err(Reason::OutOfRange.because(format!(
            "{address} is out of range: the ready ServiceCIDRs allow {}; choose one of those, or leave clusterIP out",
            layout.service_space()
        )));
    }
    if granted {
        return Ok(());
    }
    super::refuse_if_excluded(layout, address)?;
    if request.owner.namespace() == Some(SYSTEM_NAMESPACE) {
        need.sources.extend(layout.sources_of(None));
    }
    if need.source_of(address).is_some() {
        return Ok(());
    }
    if layout.api_server_address() == Some(address) {
        return Err(
            Reason::Taken.because(format!("{address} is taken by service/default/kubernetes; choose another address"))
        );
    }
    let allowed = list(&need.sources);
    Err(match layout.pools_of(Kind::Service).find(|pool| pool.ranges.contains(address)) {
        Some(pool) => Reason::OtherTenant.because(format!(
            "{address} belongs to {}, which does not select {}; choose an address from {allowed}, or leave clusterIP out",
            pool.id, request.owner
        )),
        None => Reason::OutOfRange.because(format!(
            "{address} is out of range for {}, which draws from {allowed}; choose an address there, or have it reserved with `kubectl ipam reserve`",
            request.owner
        )),
    })
}
