//! A Service takes one address for each of its families, from pools that one load balancer serves.

use std::{cmp::Reverse, sync::Arc};

use cadastre_core::{Address, Balancer, Family, Layout, Live, Pool, PoolKind, Reason, Refusal, Request, list};
use cadastre_ledger::{
    Slot,
    plan::{Attachment, Choice, Demand, Need, Situation},
};

use super::trespass;
use crate::{
    choice,
    watched::{Index, Watched},
};

/// What a Service wants in one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wish {
    /// It has this, and the claim need not change.
    Keep(Address),
    /// It has this, and the claim must record that, or must record new terms of sharing.
    Confirm(Address),
    Number(Address),
    Any(Family),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BalancerDemand {
    /// In the order of its families.
    pub(super) wishes: Vec<Wish>,
    /// New `externalIPs` that are set aside for it. Their picks come last.
    pub(super) external_ips: Vec<Address>,
    pub(super) local_backends: Option<u64>,
    pub(super) has_selector: bool,
    pub(super) has_load_balancer_ip: bool,
    /// The pool of MetalLB's that it names.
    pub(super) metallb_pool: Option<String>,
}

pub(super) fn delivery_of(pool: &Pool) -> Balancer {
    pool.balancer_rules().map(|rules| rules.delivery).unwrap_or_default()
}

/// Our pool that has the name of this pool of MetalLB's.
pub(super) fn served_by_metallb<'a>(layout: &'a Layout, name: Option<&str>) -> Option<&'a Arc<Pool>> {
    layout.pool(PoolKind::LoadBalancer, name?).filter(|pool| delivery_of(pool) == Balancer::MetalLb)
}

/// For a Service that has `spec.loadBalancerIP`.
pub(super) fn check_load_balancer_ip(pool: &Pool, wishes: &[Wish]) -> Result<(), Refusal> {
    if delivery_of(pool) != Balancer::MetalLb || wishes.len() < 2 {
        return Ok(());
    }
    Err(Reason::Invalid.because(format!(
        "MetalLB, which serves {}, cannot take spec.loadBalancerIP on a dual-stack Service; remove it, and ask with the annotation {}",
        pool.id,
        cadastre_api::keys::LOAD_BALANCER_IPS
    )))
}

/// Refuses an address from `pool`, if MetalLB would act against it because the Service names another of its pools.
pub(super) fn check_metallb_pool(layout: &Layout, name: Option<&str>, pool: &Pool) -> Result<(), Refusal> {
    let concerns_it = delivery_of(pool) == Balancer::MetalLb || served_by_metallb(layout, name).is_some();
    match name.filter(|name| concerns_it && *name != pool.id.name) {
        Some(name) => Err(Reason::PoolMismatch.because(format!(
            "the Service names MetalLB's pool {name:?}, so MetalLB would not serve an address from {}; remove that annotation, or name a LoadBalancerIPPool that selects the Service",
            pool.id
        ))),
        None => Ok(()),
    }
}

/// The pools that match a Service which names these addresses, best first.
pub(super) fn matching<'a>(
    layout: &'a Layout,
    request: &Request,
    named: &[Address],
    metallb_pool: Option<&str>,
) -> Result<Vec<&'a Arc<Pool>>, Refusal> {
    let mut pools = choice::candidates(layout, request, choice::by_priority)?;
    // MetalLB would give the Service an address from that pool, whichever we chose.
    if let Some(named) = served_by_metallb(layout, metallb_pool) {
        pools.retain(|pool| pool.id == named.id);
    }
    pools.retain(|pool| {
        pool.balancer_rules().is_some_and(|rules| !rules.on_request)
            || !request.pools.is_empty()
            || metallb_pool == Some(&pool.id.name)
            || named.iter().any(|address| pool.ranges.contains(*address))
    });
    Ok(pools)
}

impl Wish {
    pub const fn address(self) -> Option<Address> {
        match self {
            Self::Keep(address) | Self::Confirm(address) | Self::Number(address) => Some(address),
            Self::Any(_) => None,
        }
    }

    pub const fn is_new(self) -> bool {
        matches!(self, Self::Number(_) | Self::Any(_))
    }
}

impl BalancerDemand {
    pub(super) fn needs_a_claim(&self) -> bool {
        !self.external_ips.is_empty() || self.wishes.iter().any(|wish| !matches!(wish, Wish::Keep(_)))
    }

    /// The sets of pools that can serve a Service together, best first. MetalLB takes both families from one pool.
    fn groups<'a>(pools: &[&'a Arc<Pool>]) -> Vec<Vec<&'a Arc<Pool>>> {
        let mut groups: Vec<Vec<&Arc<Pool>>> = Vec::new();
        for pool in pools {
            let goes_with =
                |other: &Arc<Pool>| delivery_of(other) == delivery_of(pool) && delivery_of(pool) != Balancer::MetalLb;
            match groups.iter_mut().find(|group| goes_with(group[0])) {
                Some(group) => group.push(pool),
                None => groups.push(vec![pool]),
            }
        }
        groups
    }

    /// What the Service needs from one group of pools, or why that group cannot serve it.
    fn needs<'a>(
        &self,
        index: &'a Index,
        request: &Request,
        group: &[&'a Arc<Pool>],
    ) -> Result<Vec<Need<'a>>, Refusal> {
        let (layout, owner) = (index.layout(), &request.owner);
        let (sources, names) = (choice::sources_of(layout, group), list(group.iter().map(|pool| &pool.id)));
        if let Some(pool) = group.first() {
            self.check_delivery(index, request, pool)?;
        }
        let granted: Vec<Address> = granted(index, request).filter(|address| is_in(group, *address)).collect();
        let selects_it = group.iter().all(|pool| choice::mismatch(pool, request).is_none());
        let mut needs = Vec::new();
        for wish in &self.wishes {
            needs.push(match *wish {
                Wish::Keep(_) => continue,
                // It has no source, so that neither a closed pool nor a quota can take away what the Service has.
                Wish::Confirm(address) => Need { exact: Some(address), ..Need::default() },
                Wish::Number(address) => {
                    let need = Need { exact: Some(address), ..Need::of(address.family(), sources.iter().copied()) };
                    if (!selects_it || need.source_of(address).is_none()) && !granted.contains(&address) {
                        return Err(trespass::not_from(index, request, address, &names));
                    }
                    need
                }
                Wish::Any(family) => {
                    let need = Need { granted: granted.clone(), ..Need::of(family, sources.iter().copied()) };
                    if need.sources.is_empty() {
                        return Err(Reason::NoPool.because(format!(
                            "{owner} needs an {family} load-balancer address, and there is no {family} range in {}; add one with `kubectl ipam add-range`, or take that family from the Service",
                            if names.is_empty() { "any pool that selects it" } else { &names }
                        )));
                    }
                    need
                }
            });
        }
        needs.extend(self.external_ips.iter().map(|address| Need { exact: Some(*address), ..Need::default() }));
        Ok(needs)
    }

    /// Refuses what the pool's load balancer would leave pending.
    fn check_delivery(&self, index: &Index, request: &Request, pool: &Pool) -> Result<(), Refusal> {
        let (id, delivery) = (&pool.id, delivery_of(pool));
        let kept = self.wishes.iter().filter(|wish| !wish.is_new()).filter_map(|wish| wish.address());
        let mut kept_in = kept.filter_map(|address| Some((address, index.pool_of(address)?)));
        let is_apart =
            |other: &Pool| delivery_of(other) != delivery || (delivery == Balancer::MetalLb && other.id != *id);
        if let Some((address, other)) = kept_in.find(|(_, other)| is_apart(other)) {
            return Err(Reason::NoPool.because(format!(
                "{} keeps {address} from {}, and its load balancer cannot serve that together with an address from {id}; ask for both addresses in one pool",
                request.owner, other.id
            )));
        }
        if self.has_load_balancer_ip {
            check_load_balancer_ip(pool, &self.wishes)?;
        }
        check_metallb_pool(index.layout(), self.metallb_pool.as_deref(), pool)
    }
}

fn is_in(group: &[&Arc<Pool>], address: Address) -> bool {
    group.iter().any(|pool| pool.ranges.contains(address))
}

/// What an operator has set aside for the Service.
pub(super) fn granted<'a>(index: &'a Index, request: &Request) -> impl Iterator<Item = Address> + use<'a> {
    index.claims_of(&request.owner).filter(|(_, claim)| claim.is_granted()).map(|(_, claim)| claim.address)
}

impl Demand<Watched> for BalancerDemand {
    fn choose<'a>(&'a self, situation: &Situation<'a, Watched>) -> Result<Choice<'a>, Refusal> {
        let (index, request, layout) = (situation.index, situation.request, situation.index.layout());
        if !self.wishes.iter().any(|wish| wish.is_new()) {
            return Ok(Choice { alternatives: vec![self.needs(index, request, &[])?], ..Choice::default() });
        }
        let own =
            index.claims_of(&request.owner).map(|(slot, claim)| (situation.attachment(slot, claim), claim.address));
        let own: Vec<_> = own.filter(|(attachment, _)| *attachment <= Attachment::Held).collect();
        let named = self.wishes.iter().filter_map(|wish| wish.address()).chain(own.iter().map(|(_, address)| *address));
        let mut pools = matching(layout, request, &named.collect::<Vec<_>>(), self.metallb_pool.as_deref())?;
        // An operator's word overrides the choice of pool.
        let set_aside = granted(index, request).filter_map(|address| index.pool_of(address));
        let unselected: Vec<_> = set_aside.filter(|pool| !pools.contains(pool)).collect();
        let mut groups = Self::groups(&pools);
        groups.extend(unselected.iter().map(|pool| vec![*pool]));
        pools.extend(&unselected);
        // The pools that have an address for this Service or for its key go first.
        let shared: Vec<Address> = situation.shared_under_its_key().collect();
        groups.sort_by_key(|group| {
            let has = |wanted: Attachment| {
                own.iter().any(|(attachment, address)| *attachment == wanted && is_in(group, *address))
            };
            Reverse((
                has(Attachment::Granted),
                shared.iter().any(|address| is_in(group, *address)),
                has(Attachment::Held),
            ))
        });
        if let Some(number) =
            self.wishes.iter().find(|wish| wish.is_new() && wish.address().is_some()).and_then(|wish| wish.address())
        {
            groups.retain(|group| is_in(group, number));
            if groups.is_empty() {
                return Err(trespass::not_from(index, request, number, &list(pools.iter().map(|pool| &pool.id))));
            }
        } else if groups.first().is_some_and(|group| shared.iter().any(|address| is_in(group, *address))) {
            // A Service that cannot join its key's address is refused, and does not get another from the next pool.
            groups.truncate(1);
        }

        let (mut alternatives, mut first_refusal) = (Vec::new(), None);
        for group in &groups {
            match self.needs(index, request, group) {
                Ok(needs) if unselected.contains(&group[0]) => alternatives.push(only_what_is_granted(needs)),
                Ok(needs) => alternatives.push(needs),
                Err(refusal) => drop(first_refusal.get_or_insert(refusal)),
            }
        }
        if alternatives.is_empty() {
            return Err(first_refusal.unwrap_or_else(|| {
                Reason::NoPool.because(format!(
                    "no LoadBalancerIPPool selects {}; create one with `kubectl ipam create lb-pool`, or label the Service for one",
                    request.owner
                ))
            }));
        }
        Ok(Choice { alternatives, warnings: shared_reservations(index, request), ..Choice::default() })
    }

    fn gives_way_to_twins(&self) -> bool {
        true
    }

    fn check_sharing(&self, situation: &Situation<'_, Watched>, slot: &Slot) -> Result<(), Refusal> {
        let owner = &situation.request.owner;
        let Some(claim) = slot.claim() else { return Ok(()) };
        let Some(pool) = situation.index.pool_of(claim.address) else { return Ok(()) };
        let (address, id, delivery) = (claim.address, &pool.id, delivery_of(pool));
        // Cilium cannot tell whether two Services without selectors have the same endpoints.
        let is_unknown = delivery == Balancer::Cilium && self.local_backends.is_some() && !self.has_selector;
        let differs = |other: &&Arc<Live>| {
            other.owner != *owner
                && (is_unknown || other.balancer().is_some_and(|facts| facts.local_backends != self.local_backends))
        };
        let problem = match delivery {
            Balancer::Status | Balancer::KubeVip => None,
            Balancer::Calico => claim.shares().iter().find(|share| share.owner != *owner).map(|other| {
                format!("{} has {address}, and Calico, which serves {id}, shares no address; remove the sharing key", other.owner)
            }),
            Balancer::MetalLb | Balancer::Cilium => slot.holders().iter().find(differs).map(|other| {
                format!(
                    "{} has {address}, and {delivery}, which serves {id}, shares an address only if both Services have the externalTrafficPolicy Cluster, or both have Local and one selector; change that, or use another sharing key",
                    other.owner
                )
            }),
        };
        problem.map_or(Ok(()), |problem| Err(Reason::CannotShare.because(problem)))
    }
}

/// A warning for each address that is set aside for the Service, and that others have under a key which it lacks.
fn shared_reservations(index: &Index, request: &Request) -> Vec<String> {
    let claims = granted(index, request).filter_map(|address| index.claim(address));
    let warnings = claims.filter_map(|claim| {
        let sharing = claim.sharing.as_ref().filter(|it| request.sharing.as_ref().is_none_or(|terms| terms.key != it.key))?;
        let other = &sharing.others(&request.owner).next()?.owner;
        Some(format!(
            "it does not get its reserved address, {}, which {other} has under the sharing key {:?}; give it that key, and ask for the address by number",
            claim.address, sharing.key
        ))
    });
    warnings.collect()
}

/// A pool that does not select the Service gives it nothing but what is set aside for it.
fn only_what_is_granted(needs: Vec<Need<'_>>) -> Vec<Need<'_>> {
    needs.into_iter().map(|need| Need { sources: Vec::new(), ..need }).collect()
}
