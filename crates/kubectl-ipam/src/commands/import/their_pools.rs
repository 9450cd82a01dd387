//! Makes a LoadBalancerIPPool of each pool of MetalLB's or Cilium's. Ours never serves more than theirs did.

use std::{cmp::Reverse, collections::BTreeMap};

use cadastre_api::PoolRecord;
use cadastre_core::{Address, Family, Owner, Pool, PoolId, PoolKind, Range, RangeSet, Selector};
use cadastre_uses::Index;
use serde_json::{Value, json};

use super::bundle::NewPool;
use crate::{
    balancers::{self, Closed, Keeper, TheirPool, cilium, metallb, selectors, some_of},
    files::{Place, Problems},
    manifest::{self, distinct},
    names,
    schema::spec_of,
};

const KIND: PoolKind = PoolKind::LoadBalancer;

/// A pool of a load balancer's that is to be imported.
#[derive(Debug)]
pub struct Offer {
    pub place: Place,
    pub pool: TheirPool,
    /// In our order.
    pub priority: Option<i64>,
    /// Where ours may differ from it.
    pub doubts: Vec<String>,
}

pub struct Converter<'a> {
    /// It has the pools that the files declare in our own format, too.
    pub index: &'a Index,
    /// The manifest of each pool in the index.
    pub manifests: BTreeMap<&'a PoolId, &'a Value>,
    /// Whether a pool that still assigns by itself is compared with ours as any other pool in a file is.
    pub may_replace: bool,
    pub warnings: Vec<String>,
}

impl Converter<'_> {
    pub fn convert(&mut self, offers: &[Offer], problems: &mut Problems) -> Vec<NewPool> {
        let mut pools = Vec::new();
        for offer in offers {
            let mut doubts = Vec::new();
            let counterparts = self.counterparts(&offer.pool, &mut doubts);
            let objects = if counterparts.is_empty() {
                doubts.clone_from(&offer.doubts);
                self.manifest(offer, offers, &mut doubts).map(|object| vec![object])
            } else {
                Ok(counterparts)
            };
            match objects {
                Ok(objects) => {
                    self.warnings.extend(doubts.iter().map(|doubt| format!("{}: {doubt}", offer.pool)));
                    pools.extend(objects.into_iter().map(|object| NewPool {
                        place: offer.place.clone(),
                        pool: PoolRecord::read(KIND, &object).pool,
                        object,
                    }));
                }
                Err(problem) => problems.add(offer.place.clone(), problem),
            }
        }
        pools
    }

    /// Our pools that theirs only serves. Once theirs is manual it no longer says whom ours is for, so ours must stay.
    fn counterparts(&self, theirs: &TheirPool, doubts: &mut Vec<String>) -> Vec<Value> {
        if self.may_replace && !theirs.is_manual {
            return Vec::new();
        }
        let overlaps = |ours: &&std::sync::Arc<Pool>| theirs.ranges.iter().any(|range| ours.ranges.overlaps(*range));
        let ours: Vec<_> = self.index.layout().pools_of(KIND).filter(overlaps).collect();
        let covered: RangeSet = ours.iter().flat_map(|pool| pool.ranges.iter()).collect();
        let beyond = theirs.among(&theirs.span().without(&covered));
        if let Some(first) = ours.first().filter(|_| !beyond.is_empty()) {
            doubts.push(format!(
                "{} stands for it and stays as it is, without {}; `kubectl ipam add-range` adds that",
                first.id,
                some_of(beyond.iter())
            ));
        }
        ours.iter().filter_map(|pool| self.manifests.get(&pool.id)).map(|it| manifest::without_history(it)).collect()
    }

    fn manifest(&self, offer: &Offer, all: &[Offer], doubts: &mut Vec<String>) -> Result<Value, String> {
        let theirs = &offer.pool;
        let namespaces = one_selector(&theirs.namespaces, "namespaces")?;
        let services = one_selector(&theirs.services, "Services")?;
        if theirs.keeper == Keeper::Cilium && services.requirements().iter().any(|it| it.parts().0 == cilium::NAME_KEY)
        {
            return Err(format!(
                "it selects Services by {}, and a LoadBalancerIPPool selects by labels; label those Services, and select that label instead",
                cilium::NAME_KEY
            ));
        }
        if theirs.closed_because == Some(Closed::Conflicting) {
            return Err(
                "Cilium gives nothing from it, since it overlaps another pool; mend that, or leave it out".into()
            );
        }
        if theirs.is_exported || (theirs.is_manual && theirs.keeper == Keeper::Cilium) {
            doubts.push("it served a LoadBalancerIPPool and has none of that pool's settings, so the new one is onRequest; to restore the old one, import what plain `kubectl ipam export` wrote".into());
        }
        doubts.extend(self.what_stays_theirs(theirs));
        let (ranges, exclude) = addresses(theirs, doubts);
        let spec = json!({
            "ranges": distinct(ranges),
            "exclude": distinct(exclude.iter()),
            "delivery": theirs.keeper.to_string(),
            "loadBalancerClass": self.class(theirs, all, doubts),
            "onRequest": theirs.is_manual,
            "disabled": theirs.closed_because == Some(Closed::Disabled),
            "priority": offer.priority,
            "namespaceSelector": selectors::to_json(&namespaces),
            "serviceSelector": selectors::to_json(&services),
        });
        Ok(manifest::pool(&PoolId { kind: KIND, name: name(theirs, doubts) }, spec))
    }

    /// The class is a setting of the load balancer and not of its pools, so only the Services tell it. A pool that has
    /// none yet goes by those in the load balancer's other pools.
    fn class(&self, theirs: &TheirPool, all: &[Offer], doubts: &mut Vec<String>) -> Option<String> {
        let count_in = |ranges: &RangeSet| {
            let mut counts = BTreeMap::<Option<String>, usize>::new();
            for (.., facts) in balancers::shown_in(self.index, ranges) {
                *counts.entry(facts.class.clone()).or_default() += 1;
            }
            counts
        };
        let mut counts = count_in(&theirs.span());
        if counts.is_empty() {
            let siblings = all.iter().filter(|other| other.pool.keeper == theirs.keeper);
            counts = count_in(&siblings.flat_map(|other| other.pool.ranges.iter().copied()).collect());
        }
        let commonest = counts.iter().min_by_key(|(_, count)| Reverse(**count))?.0.clone();
        if counts.len() > 1 {
            let worded = |class: &Option<String>| class.clone().unwrap_or("no class".into());
            doubts.push(format!(
                "its Services differ in loadBalancerClass ({}), and a LoadBalancerIPPool serves one, here {}; the others keep their addresses, but get no new ones from Cadastre",
                some_of(counts.keys().map(worded)),
                worded(&commonest)
            ));
        }
        commonest
    }

    /// The Services that have their addresses in a way that we do not give them.
    fn what_stays_theirs(&self, theirs: &TheirPool) -> Vec<String> {
        let span = theirs.span();
        let (mut first_on, mut across, mut several) = (BTreeMap::<Address, &Owner>::new(), Vec::new(), Vec::new());
        for (address, live, facts) in balancers::shown_in(self.index, &span) {
            let first = *first_on.entry(address).or_insert(&live.owner);
            if first.namespace() != live.owner.namespace() {
                across.push(format!("{first} and {} on {address}", live.owner));
            }
            if facts.ingress.iter().any(|other| *other != address && other.family() == address.family()) {
                several.push(&live.owner);
            }
        }
        let worded = |what: &str, found: Vec<String>| {
            (!found.is_empty()).then(|| {
                format!("Cadastre {what} ({}); they keep what they have, but would not get it again", some_of(found))
            })
        };
        let across = worded("shares no address across namespaces", across);
        across.into_iter().chain(worded("gives a Service one address of each family", distinct(several))).collect()
    }
}

fn one_selector(alternatives: &[Selector], what: &str) -> Result<Selector, String> {
    match &selectors::merged(alternatives)[..] {
        [only] => Ok(only.clone()),
        several => Err(format!(
            "spec.serviceAllocation takes the {what} that match any of {}, and a LoadBalancerIPPool has one selector; give those {what} one label, and select that instead",
            some_of(several.iter().map(|selector| format!("[{selector}]")))
        )),
    }
}

/// The ranges and exclusions. If `avoidBuggyIPs` needs more exclusions than a pool may have, the IPv4 ranges end where
/// those do. MetalLB gives the lowest free address, so that is the part which it has used.
fn addresses(theirs: &TheirPool, doubts: &mut Vec<String>) -> (Vec<Range>, RangeSet) {
    if !theirs.avoids_buggy_ips {
        return (theirs.ranges.clone(), theirs.reserved_ends.clone());
    }
    let most = spec_of(KIND.crd_kind())["properties"]["exclude"]["maxItems"].as_u64();
    let most = most.and_then(|most| usize::try_from(most).ok()).unwrap_or(usize::MAX);
    let span = theirs.span();
    let mut buggy = metallb::buggy_ips(&span);
    let exclude: RangeSet = buggy.by_ref().take(most).collect();
    let rest = buggy.next().and_then(|run| Range::from_numbers(Family::V4, run.numbers().0, u32::MAX.into()));
    let Some(rest) = rest else { return (theirs.ranges.clone(), exclude) };
    let kept = span.without(&RangeSet::from_iter([rest]));
    if !theirs.among(&span.without(&kept)).is_empty() {
        doubts.push(format!(
            "avoidBuggyIPs takes an exclusion for each /24 and a pool may have {most}, so the addresses from {} on are left out; a Service that has one keeps it",
            rest.first_ip()
        ));
    }
    (kept.iter().collect(), exclude)
}

/// Their name, or if that is too long, its start and a checksum of it all.
fn name(theirs: &TheirPool, doubts: &mut Vec<String>) -> String {
    names::new_pool_name(&theirs.name).unwrap_or_else(|_| {
        let checksum = theirs.name.bytes().fold(0_u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        let name = format!("{}-{checksum:08x}", format!("{:.54}", theirs.name).trim_end_matches(['-', '.']));
        let consequence = match theirs.keeper {
            Keeper::MetalLb => "; a Service that names the old one in metallb.io/address-pool must name the new one in ipam.cadastre.dev/load-balancer-pool instead",
            Keeper::Cilium | Keeper::Calico => "",
        };
        doubts.push(format!("its name is too long for a LoadBalancerIPPool, so that is named {name}{consequence}"));
        name
    })
}
