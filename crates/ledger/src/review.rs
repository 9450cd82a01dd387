//! Judging pools: whether an edit may be made, and whether a pool is ready.

use cadastre_core::{Address, ClaimState, Kind, Pool, Range, RangeSet, Reason, Refusal, list};

use crate::{Index, Slot};

/// The widest IPv6 ServiceCIDR that the API server can allocate from.
const WIDEST_IPV6_SERVICE_CIDR: u8 = 64;

/// A pool's `Ready` condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Readiness {
    pub ready: bool,
    pub reason: &'static str,
    pub message: String,
}

fn has_holder(slot: &Slot) -> bool {
    !slot.holders().is_empty() || slot.claim().is_some_and(|claim| claim.kind().is_some())
}

impl Index {
    fn slots_in<'a>(&'a self, ranges: &'a RangeSet) -> impl Iterator<Item = (Address, &'a Slot)> {
        ranges.iter().flat_map(|range| self.space().overlapping(range))
    }

    /// Checks the creation of `new`, or its replacing `old`, and returns warnings.
    pub fn review_pool(&self, new: &Pool, old: Option<&Pool>) -> Result<Vec<String>, Refusal> {
        let id = &new.id;
        if let Some(fault) = &new.fault {
            return Err(Reason::Invalid.because(format!("{id} is invalid: {fault}")));
        }
        // Only what is added is judged, so that a pool with an old overlap can still be mended.
        let added =
            Pool { ranges: old.map_or(new.ranges.clone(), |old| new.ranges.without(&old.ranges)), ..new.clone() };
        if let Some(overlap) = self.layout().forbidden_overlap(&added) {
            return Err(Reason::Overlap.because(format!("{id}: {overlap}")));
        }
        if let Some((block, slot)) = self
            .slots_in(&added.ranges)
            .find(|(address, slot)| id.kind != Kind::Node && address.is_block() && has_holder(slot))
        {
            return Err(Reason::Overlap.because(format!(
                "{id} overlaps the node block {block}, which is {}; choose another range",
                slot.describe()
            )));
        }

        let fenced_off = |pool: &Pool| -> RangeSet {
            pool.exclude.iter().chain(pool.pod_rules().and_then(|rules| rules.gateway).map(Range::from)).collect()
        };
        let excluded = old.map_or(fenced_off(new), |old| fenced_off(new).without(&fenced_off(old)));
        let removed = old.map(|old| old.ranges.without(&new.ranges)).unwrap_or_default();
        let filed_here =
            self.slots_in(&removed).filter(|(address, _)| self.pool_of(*address).is_some_and(|pool| pool.id == *id));
        let fenced_in = self.slots_in(&excluded).filter(|(address, _)| {
            (id.kind != Kind::Node || address.is_block()) && self.layout().api_server_address() != Some(*address)
        });
        let mut cut_off: Vec<_> = filed_here.chain(fenced_in).filter(|(_, slot)| has_holder(slot)).collect();
        cut_off.dedup_by_key(|(address, _)| *address);

        let mut warnings = self.layout().remarks(new);
        let holders =
            self.slots_in(&added.ranges).filter_map(|(address, slot)| Some((address, slot.holders().first()?)));
        let mut bystanders = holders.filter(|(address, holder)| {
            id.kind != Kind::Node
                && self.layout().api_server_address() != Some(*address)
                && self.is_bystander(new, holder, None)
        });
        if let Some((address, holder)) = bystanders.next() {
            let more = Some(bystanders.count()).filter(|more| *more > 0).map(|more| format!(", as do {more} more"));
            warnings.push(format!(
                "{id} does not select {}, which has {address} and keeps it{}",
                holder.owner,
                more.unwrap_or_default()
            ));
        }
        if !cut_off.is_empty() {
            let named = list(cut_off.iter().take(5).map(|(address, slot)| format!("{address} ({})", slot.describe())));
            let more = cut_off
                .len()
                .checked_sub(5)
                .filter(|more| *more > 0)
                .map(|more| format!(" and {more} more"))
                .unwrap_or_default();
            if old.is_some() {
                return Err(Reason::InUse.because(format!(
                    "this edit of {id} would cut off {named}{more}; keep that in the pool, or first delete the owner or run `kubectl ipam release`"
                )));
            }
            warnings.push(format!("{id} excludes {named}{more}; live objects keep their addresses"));
        }
        Ok(warnings)
    }

    /// What keeps a deleted pool from going: everything filed under it but idle reservations and bystanders.
    pub fn holders_of<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = (Address, &'a Slot)> {
        self.slots_in(&pool.ranges).filter(|(address, slot)| {
            slot.state() != ClaimState::Reserved
                && self.pool_of(*address).is_some_and(|filed| filed.id == pool.id)
                && !slot.holders().first().is_some_and(|holder| self.is_bystander(pool, holder, slot.claim()))
        })
    }

    /// Why a ServiceCIDR must not be made here, if it must not. It can be wider than its pool.
    pub fn objection_to_service_cidr(&self, cidr: Range) -> Option<String> {
        let block = self
            .space()
            .overlapping(cidr)
            .find(|(address, _)| address.is_block())
            .map(|(block, _)| format!("the node block {block}"));
        let pod_pool = || {
            self.layout().pools_of(Kind::Pod).find(|pool| pool.ranges.overlaps(cidr)).map(|pool| pool.id.to_string())
        };
        let node = || self.nodes_at(cidr).next().map(|(node, ip)| format!("{ip}, the address of {}", node.owner));
        if cidr.family() == cadastre_core::Family::V6 && cidr.enclosing_prefix_len() < WIDEST_IPV6_SERVICE_CIDR {
            return Some(format!("Kubernetes cannot use one wider than /{WIDEST_IPV6_SERVICE_CIDR}"));
        }
        block.or_else(pod_pool).or_else(node).map(|other| format!("it would overlap {other}"))
    }

    /// `trouble` is why a ServiceCIDR that the pool needs could not be made.
    pub fn readiness(&self, pool: &Pool, trouble: Option<&str>) -> Readiness {
        let not_ready = |reason, message| Readiness { ready: false, reason, message };
        let layout = self.layout();
        let exists = |needed: &Range| {
            layout
                .service_cidrs()
                .iter()
                .any(|cidr| cidr.ready && cidr.cidrs.iter().any(|range| range.contains(*needed)))
        };
        let missing: Vec<Range> =
            layout.service_cidrs_needed(pool).into_iter().filter(|needed| !exists(needed)).collect();
        let capacities: Vec<u128> = layout.sources_of(Some(&pool.id)).map(|source| source.capacity).collect();
        // A node needs every family of its pool. A Service can do with one.
        let is_useless = if pool.id.kind == Kind::Node {
            capacities.contains(&0)
        } else {
            capacities.iter().all(|capacity| *capacity == 0)
        };
        let remarks = layout.remarks(pool).join("; ");
        if pool.draining {
            let first = self
                .holders_of(pool)
                .next()
                .map(|(address, slot)| format!(", such as {address} ({})", slot.describe()))
                .unwrap_or_default();
            not_ready(
                "Draining",
                format!(
                    "deleted, and waiting for {} holders{first}; delete their owners, or release what is held",
                    self.holders_of(pool).count()
                ),
            )
        } else if let Some(fault) = &pool.fault {
            not_ready(
                if layout.forbidden_overlap(pool).is_some() && fault.contains(" overlaps ") {
                    "Overlap"
                } else {
                    "Invalid"
                },
                fault.clone(),
            )
        } else if let Some(why) = layout.unready_cidr_under(pool).filter(|_| is_useless && missing.is_empty()) {
            not_ready("NoServiceCIDR", format!("{why}; create another that covers the pool, or move the pool"))
        } else if !missing.is_empty() {
            let why = trouble.map_or("one is being made".into(), |trouble| {
                format!("none can be made: {trouble}; create one yourself, or move the pool")
            });
            not_ready("NoServiceCIDR", format!("no ready ServiceCIDR covers {}, and {why}", list(missing)))
        } else if pool.disabled {
            not_ready("Disabled", format!("it gives nothing new; `kubectl ipam enable {}` undoes that", pool.id.name))
        } else if is_useless {
            not_ready(
                "NoCapacity",
                format!("exclusions and other ranges leave it nothing to give; add a range. {remarks}")
                    .trim_end()
                    .into(),
            )
        } else {
            Readiness { ready: true, reason: "Ready", message: remarks }
        }
    }
}
