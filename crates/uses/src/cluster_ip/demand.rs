//! A Service takes one address for each of its families, from the pools that select it.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use backon::BackoffBuilder;
use cadastre_core::{Address, Claim, ClaimState, Family, Owner, RangeSet, Reason, Refusal, Request, list};
use cadastre_ledger::{
    Slot,
    assign::SHORT_WAITS,
    plan::{Choice, Demand, Need, Pick, PickSource, Situation},
};

use super::{
    families::{FamilyPolicy, families},
    objection::check_covered,
    static_band,
};
use crate::{
    choice,
    watched::{Index, Ledger, Watched},
};

/// Its add-ons ask for well-known addresses, which a catch-all pool must not deny them.
pub(super) const SYSTEM_NAMESPACE: &str = "kube-system";
const LONGEST_PAUSE: Duration = Duration::from_millis(320);
/// `last-addresses` is the tenant's to write, and may list many.
const MOST_WARNINGS: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceDemand {
    pub(super) family_policy: FamilyPolicy,
    /// `ipFamilies`, as far as they are given.
    pub families: Vec<Family>,
    /// `clusterIPs`, as far as they are given.
    pub numbers: Vec<Address>,
    /// What the stored Service has already, on an update.
    pub kept: Vec<Address>,
    /// What it had before a backup and a restore.
    pub last: Vec<Address>,
}

impl ServiceDemand {
    /// The addresses that it asks for by number and does not have yet.
    pub(super) fn new_numbers(&self) -> impl Iterator<Item = Address> {
        self.numbers.iter().copied().filter(|address| !self.kept.contains(address))
    }

    /// A warning for each address that was meant for this Service, and that no ready ServiceCIDR covers.
    fn uncovered(&self, index: &Index, owner: &Owner, space: &RangeSet) -> Vec<String> {
        let waiting = index.claims_of(owner).filter_map(|(_, claim)| match claim.idle_state() {
            ClaimState::Reserved => Some((claim.address, "reserved")),
            ClaimState::Held if claim.tenure.is_imported() => Some((claim.address, "imported")),
            ClaimState::Held if index.is_kept(claim) => Some((claim.address, "held")),
            _ => None,
        });
        let meant: BTreeMap<Address, &str> = self.last.iter().map(|last| (*last, "last")).chain(waiting).collect();
        let is_open = |family| !self.numbers.iter().any(|number| number.family() == family);
        let missed = meant.into_iter().filter(|(address, _)| is_open(address.family()) && !space.contains(*address));
        let warning = |(address, how)| {
            format!(
                "it does not get its {how} address, {address}, which no ready ServiceCIDR allows; create a ServiceCIDR that covers it, and then create the Service again"
            )
        };
        missed.take(MOST_WARNINGS).map(warning).collect()
    }
}

#[async_trait]
impl Demand<Watched> for ServiceDemand {
    fn choose<'a>(&'a self, situation: &Situation<'a, Watched>) -> Result<Choice<'a>, Refusal> {
        let (index, request, layout) = (situation.index, situation.request, situation.index.layout());
        let pools = choice::candidates(layout, request, choice::by_priority)?;
        let mut sources = choice::sources_of(layout, &pools);
        // A deleted pool may take months to drain, and Services must not be stuck meanwhile.
        if request.pools.is_empty() && pools.iter().all(|pool| pool.draining) {
            sources.extend(layout.sources_of(None));
        }
        let granted =
            index.claims_of(&request.owner).filter(|(_, claim)| claim.is_granted()).map(|(_, claim)| claim.address);
        let granted: Vec<Address> = granted.collect();
        let (cluster, space) = (index.uses.services.families(), index.uses.services.space());
        let (mut needs, mut warnings) = (Vec::new(), self.uncovered(index, &request.owner, &space));
        for (place, family) in
            families(self.family_policy, &self.numbers, &self.families, &cluster, &sources)?.into_iter().enumerate()
        {
            if self.kept.iter().any(|kept| kept.family() == family) {
                continue;
            }
            let mut need = Need {
                exact: self.numbers.get(place).copied(),
                preferred: self.last.iter().copied().find(|last| last.family() == family && space.contains(*last)),
                granted: granted.iter().copied().filter(|address| space.contains(*address)).collect(),
                avoid: Some(&index.uses.ip_addresses),
                ..Need::of(family, sources.iter().copied())
            };
            // Left to itself the API server would pick the second address anywhere, even in another tenant's pool,
            // and "prefer" is no reason to refuse.
            if need.sources.is_empty() && place == 1 && self.family_policy == FamilyPolicy::PreferDualStack {
                need.sources.extend(layout.sources_of(None).filter(|source| source.family == family));
                warnings.push(format!(
                    "its pools have no {family} range, so its {family} address comes from the default Service range"
                ));
            }
            need.advice = need.sources.iter().all(|source| source.pool.is_none()).then_some("add a ServiceCIDR");
            let is_granted = granted.iter().any(|address| need.suits(*address));
            match need.exact {
                Some(address) => check_number(index, request, &mut need, address, is_granted)?,
                None if need.sources.is_empty() && !is_granted => {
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
        Ok(Choice { alternatives: vec![needs], warnings, ..Choice::default() })
    }

    /// The lowest addresses of the default range are for add-ons, so no tenant's own wish keeps one from them.
    fn may_take_over(&self, situation: &Situation<'_, Watched>, _: &Slot, claim: &Claim) -> bool {
        let mut bands = situation.index.uses.services.unmanaged().filter_map(static_band);
        situation.request.owner.namespace() == Some(SYSTEM_NAMESPACE)
            && claim.namespace() != Some(SYSTEM_NAMESPACE)
            && claim.pool.is_none()
            && !claim.is_granted()
            && self.numbers.contains(&claim.address)
            && bands.any(|band| band.contains(claim.address))
    }

    /// Waits for the deletion of the address's IPAddress object, which comes a little after that of its last Service.
    async fn is_usable(&self, ledger: &Ledger, pick: &Pick) -> Result<bool, Refusal> {
        let address = pick.address;
        let (tries, matters) = match pick.source {
            PickSource::Named if ledger.read(|index| index.uses.ip_addresses.contains(address)) => (7, false),
            PickSource::Named | PickSource::Next { .. } => return Ok(true),
            PickSource::Reuse { matters, .. } => (if matters { 7 } else { 3 }, matters),
        };
        for pause in SHORT_WAITS.with_max_delay(LONGEST_PAUSE).with_max_times(tries).build() {
            if !ledger.store().has_ip_address(address).await? {
                return Ok(true);
            }
            tokio::time::sleep(pause).await;
        }
        if !matters && !self.numbers.contains(&address) {
            return Ok(false);
        }
        Err(Reason::Taken.because(format!(
            "{address} is taken: the API server still has an IPAddress for it; see `kubectl get ipaddress {address}`, and try again when that is gone"
        )))
    }
}

/// Refuses an address that this Service may not have, whether or not it is free. It runs before the check for a
/// holder, so that one tenant does not learn the names of another's Services.
fn check_number<'a>(
    index: &'a Index,
    request: &Request,
    need: &mut Need<'a>,
    address: Address,
    is_granted: bool,
) -> Result<(), Refusal> {
    let (layout, owner) = (index.layout(), &request.owner);
    check_covered(index, address)?;
    if is_granted {
        return Ok(());
    }
    if let Some(pool) = layout.excluded_by(address) {
        return Err(Reason::Excluded.because(format!(
            "{address} is excluded by {}; choose another address, or take it out of that pool's exclude list",
            pool.id
        )));
    }
    if owner.namespace() == Some(SYSTEM_NAMESPACE) {
        need.sources.extend(layout.sources_of(None));
    }
    if need.source_of(address).is_some() {
        return Ok(());
    }
    if layout.api_server_address == Some(address) {
        return Err(
            Reason::Taken.because(format!("{address} is taken by service/default/kubernetes; choose another address"))
        );
    }
    if let Some((_, node)) = index.uses.nodes.at(address).next() {
        return Err(Reason::Taken.because(format!("{address} is the address of {node}; choose another address")));
    }
    let allowed = list(&need.sources);
    let special = cadastre_core::SPECIAL_RANGES.iter().find(|(range, _)| range.contains(address));
    Err(match (layout.pools_of(request.kind).find(|pool| pool.ranges.contains(address)), special) {
        (Some(pool), Some((_, what))) => {
            Reason::Excluded.because(format!("{address} is {what}, and is never given by {}; choose another address", pool.id))
        }
        (Some(pool), None) => Reason::OtherTenant.because(format!(
            "{address} belongs to {}, which does not select {owner}; choose an address from {allowed}, or leave clusterIP out",
            pool.id
        )),
        (None, _) => Reason::OutOfRange.because(format!(
            "{address} is out of range for {owner}, which draws from {allowed}; choose an address there, or have it reserved with `kubectl ipam reserve`"
        )),
    })
}
