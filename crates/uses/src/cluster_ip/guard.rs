//! The rules by which the API server judges Services while no replica answers. This is pure.
//!
//! The chart's `guard.yaml` reads them, in CEL, from the annotations of one object. CEL cannot parse JSON, so each is
//! plain text:
//!
//! | Annotation | Holds | Example |
//! |---|---|---|
//! | `guard` | Whether the others could be written | `guarding`, or `refusing` |
//! | `guard-pools` | A line for each pool: its name, perhaps its ranges, and its requirements | `shop;;namespace team is ,a,b,` |
//! | `guard-ranges` | What belongs to a pool, or is kept | `10.96.1.0/24 10.96.9.7/32` |
//! | `guard-addresses` | What is kept for one Service, which may ask for it | ` 10.96.0.53=infra/dns ` |

use std::{collections::BTreeMap, fmt::Write};

use cadastre_core::{
    Address, ClaimState, Operator, Owner, Pool, PoolKind, Range, RangeSet, Requirement, Rules, UnixTime,
};
use cadastre_ledger::{Changed, Slot};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::watched::Index;

const STATE: &str = "ipam.cadastre.dev/guard";
const POOLS: &str = "ipam.cadastre.dev/guard-pools";
const RANGES: &str = "ipam.cadastre.dev/guard-ranges";
const ADDRESSES: &str = "ipam.cadastre.dev/guard-addresses";
const BEFORE_FIRST_START: &str = "ipam.cadastre.dev/before-first-start";

/// An object's annotations may have 256 KiB in all.
pub const MOST_BYTES: usize = 240 * 1024;
/// With more, one expression could run out of its CEL budget.
pub const MOST_REQUIREMENTS: usize = 6000;
/// For this many seconds after an upgrade has brought the guard, replicas that leave no voucher may still be serving.
const LONGEST_ROLLOUT: UnixTime = 30 * 60;

/// What the guard must protect beside the pools. It follows the index, so that a change to one claim costs one look-up.
#[derive(Debug, Default)]
pub struct Guard {
    /// See [`installed_at`].
    installed: Option<UnixTime>,
    /// The ranges of every ServiceCIDR.
    space: RangeSet,
    /// What is reserved or held, or will be held when its owner goes, and for which Service.
    kept: BTreeMap<Address, Option<Owner>>,
    /// A claim is older than the guard, so an earlier version has run here.
    was_upgraded: bool,
}

/// The annotations, by key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuardRules {
    pub annotations: BTreeMap<&'static str, String>,
    /// Why the guard refuses every Service, if it does.
    pub fallback: Option<String>,
}

/// When the object that holds the rules was created, if that may have been in an upgrade. It is `None` where the chart
/// has seen that no earlier version is serving, as in a reinstall.
pub fn installed_at(metadata: &ObjectMeta) -> Option<UnixTime> {
    let at_first = metadata.annotations.as_ref().and_then(|annotations| annotations.get(BEFORE_FIRST_START));
    let created = metadata.creation_timestamp.as_ref().filter(|_| at_first.is_none_or(|state| state != "refusing"));
    created.map(|time| time.0.as_second())
}

impl Guard {
    /// It goes through the claims in the ServiceCIDRs.
    pub fn of(index: &Index, installed: Option<UnixTime>) -> Self {
        let space: RangeSet = index.uses.services.cidrs().flat_map(|cidr| cidr.cidrs.iter().copied()).collect();
        let mut guard = Self { installed, space: space.clone(), ..Self::default() };
        for (address, slot) in index.slots_in(&space) {
            guard.was_upgraded |=
                slot.stored().zip(installed).is_some_and(|(stored, installed)| stored.created < installed);
            guard.note(index, address, Some(slot));
        }
        guard
    }

    pub fn installed(&self) -> Option<UnixTime> {
        self.installed
    }

    /// Takes in changes to the index, and returns whether the rules may differ now.
    pub fn follow(&mut self, index: &Index, changes: &[Changed]) -> bool {
        if changes.iter().any(|change| matches!(change, Changed::Everything | Changed::Layout)) {
            *self = Self::of(index, self.installed);
            return true;
        }
        let mut has_changed = false;
        for change in changes {
            let Changed::Address(address) = change else { continue };
            if self.space.overlaps(*address) {
                has_changed |= self.note(index, *address, index.space().get(*address));
            } else {
                has_changed |= crate::load_balancer::guard::depends_on(index.layout(), *address);
            }
        }
        has_changed
    }

    fn note(&mut self, index: &Index, address: Address, slot: Option<&Slot>) -> bool {
        // A pool's range is closed as a whole, so its own holds need no entry. What an operator grants there is an
        // exception for its owner.
        let is_held = slot.is_some_and(|slot| slot.state() == ClaimState::Held);
        let kept = slot.and_then(Slot::claim).filter(|claim| {
            claim.is_granted() || ((is_held || index.is_kept(claim)) && index.named_pool(claim).is_none())
        });
        match kept.map(|claim| claim.owner.clone().filter(|owner| owner.its_use() == PoolKind::Service)) {
            Some(owner) => self.kept.insert(address, owner.clone()) != Some(owner),
            None => self.kept.remove(&address).is_some(),
        }
    }

    /// Whether replicas that leave no voucher may be serving.
    pub fn is_rolling_out(&self, now: UnixTime) -> bool {
        self.was_upgraded && self.installed.is_some_and(|installed| now < installed.saturating_add(LONGEST_ROLLOUT))
    }

    pub fn rules(&self, index: &Index, now: UnixTime) -> GuardRules {
        let mut rules = self.for_cluster_ips(index, now);
        rules.annotations.extend(crate::load_balancer::guard::annotations(index));
        rules
    }

    fn for_cluster_ips(&self, index: &Index, now: UnixTime) -> GuardRules {
        // A Service that only deleted pools select draws from the default range.
        let pools = || index.layout().pools_of(PoolKind::Service).filter(|pool| !pool.draining);
        let lines: Option<Vec<Vec<String>>> = pools().map(|pool| line(pool, self.is_rolling_out(now))).collect();
        let Some(lines) = lines else {
            return GuardRules::refusing("a Service pool's selector compares numbers, with Gt or Lt".into());
        };
        let requirements: usize = lines.iter().map(|parts| parts.len() - 2).sum();
        if requirements > MOST_REQUIREMENTS {
            return GuardRules::refusing(format!(
                "the Service pools' selectors have {requirements} requirements, and it can take {MOST_REQUIREMENTS}"
            ));
        }
        let pools = lines.iter().map(|parts| parts.join(";")).collect::<Vec<_>>().join("\n");

        let (mut closed, mut owned) = (self.closed_ranges(index), " ".to_owned());
        closed.extend(self.kept.iter().filter(|(_, owner)| owner.is_none()).map(|(address, _)| *address));
        for (address, owner) in self.kept.iter().filter_map(|(address, owner)| Some((address, owner.as_ref()?))) {
            write!(owned, "{address}={}/{} ", owner.namespace().unwrap_or_default(), owner.name()).ok();
        }
        let exact = GuardRules::guarding(&pools, &closed, owned);
        if exact.size() <= MOST_BYTES {
            return exact;
        }
        // Without their owners' names, neighbouring addresses merge into ranges. An owner must then wait for a replica.
        closed.extend(self.kept.keys().copied());
        let compact = GuardRules::guarding(&pools, &closed, String::new());
        if compact.size() <= MOST_BYTES {
            return compact;
        }
        GuardRules::refusing(format!(
            "{} Service pools and {} reserved or held addresses take {} KiB, and it has room for {}",
            lines.len(),
            self.kept.len(),
            compact.size().div_ceil(1024),
            MOST_BYTES / 1024
        ))
    }

    /// The pools, also outside the present ServiceCIDRs, their exclusions, and the ServiceCIDRs that were made for them.
    fn closed_ranges(&self, index: &Index) -> RangeSet {
        let layout = index.layout();
        let mut closed = self.space.without(&index.uses.services.unmanaged().collect());
        closed.extend(layout.address_pools().flat_map(|pool| pool.ranges.iter()));
        closed.extend(layout.excluded_for(PoolKind::Service).iter());
        closed.extend(layout.api_server_address);
        closed
    }
}

impl GuardRules {
    fn guarding(pools: &str, closed: &RangeSet, owned: String) -> Self {
        let annotations =
            [(STATE, "guarding".into()), (POOLS, pools.into()), (RANGES, cidrs(closed)), (ADDRESSES, owned)];
        Self { annotations: annotations.into(), fallback: None }
    }

    fn refusing(why: String) -> Self {
        let mut annotations = BTreeMap::from([POOLS, RANGES, ADDRESSES].map(|key| (key, String::new())));
        annotations.insert(STATE, "refusing".into());
        Self { annotations, fallback: Some(why) }
    }

    pub fn size(&self) -> usize {
        self.annotations.values().map(String::len).sum()
    }

    /// Whether an object with these annotations has the rules.
    pub fn are_in(&self, annotations: &BTreeMap<String, String>) -> bool {
        self.annotations.iter().all(|(key, text)| annotations.get(*key) == Some(text))
    }
}

/// CEL cannot read an IPv4-mapped range, and no Service has such an address.
pub(crate) fn cidrs(ranges: &RangeSet) -> String {
    let is_mapped = |range: &Range| range.first_ip().to_canonical() != range.first_ip();
    let cidrs = ranges.iter().flat_map(Range::cidrs).map(|cidr| cidr.to_string());
    cidrs.filter(|cidr| cidr.parse().is_ok_and(|range| !is_mapped(&range))).collect::<Vec<_>>().join(" ")
}

/// The parts of a Service pool's line, unless its selectors cannot be written.
fn line(pool: &Pool, with_ranges: bool) -> Option<Vec<String>> {
    let Rules::Service(rules) = &pool.rules else { return None };
    let mut parts = vec![pool.id.name.clone(), if with_ranges { cidrs(&pool.ranges) } else { String::new() }];
    for (subject, selector) in [("namespace", &rules.namespaces), ("service", &rules.services)] {
        for requirement in selector.requirements() {
            parts.push(format!("{subject} {}", written(requirement)?));
        }
    }
    Some(parts)
}

/// A pool may name keys and values that no label can have. Those match nothing, and must not break up the line.
fn written(requirement: &Requirement) -> Option<String> {
    let can_be_in_a_label = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let (key, operator, values) = requirement.parts();
    let key = if can_be_in_a_label(key) { key } else { "?" };
    let values =
        values.iter().filter(|value| can_be_in_a_label(value)).fold(",".to_owned(), |all, value| all + value + ",");
    match operator {
        Operator::In => Some(format!("{key} is {values}")),
        Operator::NotIn => Some(format!("{key} not {values}")),
        Operator::Exists => Some(format!("{key} is *")),
        Operator::DoesNotExist => Some(format!("{key} not *")),
        Operator::Gt | Operator::Lt => None,
    }
}

#[cfg(test)]
mod tests;
