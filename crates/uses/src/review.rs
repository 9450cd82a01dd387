//! Judging what an operator writes: whether a pool may be edited, whether it is ready, and whether a reservation
//! will do what is hoped.

use async_trait::async_trait;
use cadastre_api::PoolRecord;
use cadastre_core::{Address, Claim, ClaimState, Pool, PoolKind, RangeSet, Reason, Refusal, list};
use cadastre_ledger::Slot;

use crate::{
    admission::{Call, Hook, Route},
    all,
    cluster_ip::service_cidrs,
    watched::{Index, Ledger},
};

const MOST_NAMED: usize = 5;

/// Pool creates and edits: the checks that need more than the one object.
pub(crate) struct PoolHook;

#[async_trait]
impl Hook for PoolHook {
    fn route(&self) -> Route {
        Route { name: "pool", path: "/validate/pools", kind: None, operations: &["CREATE", "UPDATE"] }
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        let kind = PoolKind::ALL.into_iter().find(|kind| kind.crd_kind() == call.kind.kind);
        let kind =
            kind.ok_or_else(|| Reason::Invalid.because(format!("{:?} is not a kind of pool", call.kind.kind)))?;
        // Even a broken pool must take a label, or lose its finalizer.
        if call.operation == "UPDATE" && call.object["spec"] == call.old_object["spec"] {
            return Ok(());
        }
        let new = PoolRecord::read(kind, &call.object).pool;
        let old = call.old_object.is_object().then(|| PoolRecord::read(kind, &call.old_object).pool);
        call.warnings = ledger.read(|index| review_pool(index, &new, old.as_ref()))?;
        Ok(())
    }
}

fn has_holder(slot: &Slot) -> bool {
    !slot.holders().is_empty() || slot.claim().is_some_and(|claim| claim.kind().is_some())
}

/// Checks the creation of `new`, or its replacing `old`, and returns warnings.
pub fn review_pool(index: &Index, new: &Pool, old: Option<&Pool>) -> Result<Vec<String>, Refusal> {
    let (id, layout) = (&new.id, index.layout());
    if let Some(fault) = &new.fault {
        return Err(Reason::Invalid.because(format!("{id} is invalid: {fault}")));
    }
    // Only what is added is judged, so that a pool with an old overlap can still be mended.
    let added = Pool { ranges: old.map_or(new.ranges.clone(), |old| new.ranges.without(&old.ranges)), ..new.clone() };
    if let Some(overlap) = layout.forbidden_overlap(&added) {
        return Err(Reason::Overlap.because(format!("{id}: {overlap}")));
    }
    // A pool of blocks gives way to whatever lies in it.
    let inside = || index.slots_in(&added.ranges).take_while(|_| !id.kind.takes_blocks());
    if let Some((block, slot)) = inside().find(|(address, slot)| address.is_block() && has_holder(slot)) {
        let message =
            format!("{id} overlaps the node block {block}, which is {}; choose another range", slot.describe());
        return Err(Reason::Overlap.because(message));
    }

    let mut warnings = all::remarks(layout, &index.uses, new);
    warnings.extend(over_nodes(index, new));
    warnings.extend(service_cidrs::impossible_for(index, new));
    let holders = inside().filter_map(|(address, slot)| Some((address, slot.holders().first()?)));
    // These enter the ledger only once the pool is there.
    let sighted =
        added.ranges.iter().filter(|_| id.kind.is_confined_to_pools()).flat_map(|range| index.uses.sightings.at(range));
    let holders = holders.chain(sighted.filter_map(|(address, owner)| Some((*address, index.live(owner)?))));
    let mut bystanders = holders.filter(|(address, holder)| {
        layout.api_server_address != Some(*address) && index.is_bystander(new, holder, None)
    });
    if let Some((address, holder)) = bystanders.next() {
        let more = Some(bystanders.count()).filter(|more| *more > 0).map(|more| format!(", as do {more} more"));
        warnings.push(format!(
            "{id} does not select {}, which has {address} and keeps it{}",
            holder.owner,
            more.unwrap_or_default()
        ));
    }
    match (cut_off(index, new, old), old) {
        (None, _) => {}
        (Some(holders), None) => warnings.push(format!("{id} excludes {holders}; live objects keep their addresses")),
        (Some(holders), Some(_)) => {
            return Err(Reason::InUse.because(format!(
                "this edit of {id} would cut off {holders}; keep that in the pool, or first free it, which renumbers its owner: `kubectl ipam release` frees a hold, and a live owner must be deleted"
            )));
        }
    }
    Ok(warnings)
}

/// Says so, if a pool has addresses that are nodes' own.
fn over_nodes(index: &Index, pool: &Pool) -> Option<String> {
    let danger = match pool.id.kind {
        PoolKind::Node => "its blocks skip those, but one may cover the address of a node that has yet to join",
        PoolKind::Service | PoolKind::LoadBalancer => {
            "no Service gets those, but one may get the address of a node that has yet to join"
        }
        PoolKind::Pod => "no pod gets those, but one may get the address of a node that has yet to join",
    };
    let open = pool.ranges.without(&pool.fenced_off());
    let mut nodes = open.iter().flat_map(|range| index.uses.nodes.at(range));
    let (ip, node) = nodes.next()?;
    let more = Some(nodes.count()).filter(|more| *more > 0).map(|more| format!(", and {more} more of the nodes' own"));
    Some(format!(
        "{} includes {ip}, the address of {node}{}; {danger}, so exclude the nodes' addresses, or move the pool",
        pool.id,
        more.unwrap_or_default()
    ))
}

/// The holders that the edit would leave outside the pool or inside its exclusions, in words.
fn cut_off(index: &Index, new: &Pool, old: Option<&Pool>) -> Option<String> {
    let excluded = old.map_or(new.fenced_off(), |old| new.fenced_off().without(&old.fenced_off()));
    let removed: RangeSet = old.map(|old| old.ranges.without(&new.ranges)).unwrap_or_default();
    let filed_here = old.into_iter().flat_map(|old| {
        filed_under(index, old, &removed).filter(move |(_, slot)| {
            // Even a bystander's claim must not be left naming a pool that lacks its address: no limit would apply to it.
            let names_the_pool = slot.claim().is_some_and(|claim| index.named_pool(claim).is_some());
            names_the_pool || !stands_by(index, old, slot)
        })
    });
    let fenced_in = index.slots_in(&excluded).filter(|(address, _)| {
        (address.is_block() || !new.id.kind.takes_blocks()) && index.layout().api_server_address != Some(*address)
    });
    let mut holders: Vec<_> = filed_here.chain(fenced_in).filter(|(_, slot)| has_holder(slot)).collect();
    holders.dedup_by_key(|(address, _)| *address);
    let named = list(holders.iter().take(MOST_NAMED).map(|(address, slot)| format!("{address} ({})", slot.describe())));
    match holders.len() {
        0 => None,
        1..=MOST_NAMED => Some(named),
        count => Some(format!("{named} and {} more", count - MOST_NAMED)),
    }
}

/// What keeps a deleted pool from going: everything filed under it but idle reservations and bystanders.
pub fn holders_of<'a>(index: &'a Index, pool: &'a Pool) -> impl Iterator<Item = (Address, &'a Slot)> {
    filed_under(index, pool, &pool.ranges)
        .filter(|(_, slot)| slot.state() != ClaimState::Reserved && !stands_by(index, pool, slot))
}

fn filed_under<'a>(
    index: &'a Index,
    pool: &'a Pool,
    within: &'a RangeSet,
) -> impl Iterator<Item = (Address, &'a Slot)> {
    index.slots_in(within).filter(|(address, _)| index.pool_of(*address).is_some_and(|filed| filed.id == pool.id))
}

/// Whether the address is only a bystander's, or on its way to one.
fn stands_by(index: &Index, pool: &Pool, slot: &Slot) -> bool {
    let (holders, claim) = (slot.holders(), slot.claim());
    if holders.is_empty() {
        slot.state() == ClaimState::Pending && claim.is_some_and(|claim| claim.pool.is_none())
    } else {
        // An intruder must not hide the owner that the address is kept for.
        let claimant = claim.and_then(|claim| claim.owner.as_ref());
        claimant.is_none_or(|owner| holders.iter().any(|holder| holder.owner == *owner))
            && holders.iter().all(|holder| index.is_bystander(pool, holder, claim))
    }
}

/// A pool's `Ready` condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Readiness {
    pub ready: bool,
    pub reason: &'static str,
    pub message: String,
}

/// `trouble` is why something that the pool needs from the cluster could not be made.
pub fn readiness(index: &Index, pool: &Pool, trouble: Option<&str>) -> Readiness {
    let (layout, its_use) = (index.layout(), all::of(pool.id.kind));
    let mut remarks = all::remarks(layout, &index.uses, pool);
    // A node may join inside the pool long after the edit that could be warned of.
    remarks.extend((pool.id.kind == PoolKind::Service).then(|| over_nodes(index, pool)).flatten());
    let remarks = remarks.join("; ");
    let is_useless = its_use.is_useless(&layout.sources_of(Some(&pool.id)).collect::<Vec<_>>());
    let (reason, message) = if pool.draining {
        let first =
            holders_of(index, pool).next().map(|(address, slot)| format!(", such as {address} ({})", slot.describe()));
        let (count, first) = (holders_of(index, pool).count(), first.unwrap_or_default());
        (
            "Draining",
            format!(
                "deleted, and waiting for {count} holders{first}; they keep their addresses, so this can wait, or release what is held and delete their owners, which renumbers them"
            ),
        )
    } else if let Some(fault) = &pool.fault {
        let is_overlap = layout.forbidden_overlap(pool).is_some() && fault.contains(" overlaps ");
        (if is_overlap { "Overlap" } else { "Invalid" }, fault.clone())
    } else if let Some(lack) = its_use.why_unready(index, pool, trouble) {
        lack
    } else if pool.disabled {
        ("Disabled", format!("it gives nothing new; `kubectl ipam enable {}` undoes that", pool.id.name))
    } else if let Some(waiting) = pool.families().find_map(|family| pool.awaited_range(family)).filter(|_| is_useless) {
        ("AwaitingRange", format!("it {waiting}; see its condition NetBox, or with none, that cadastre-netbox runs"))
    } else if is_useless {
        (
            "NoCapacity",
            format!("exclusions and other ranges leave it nothing to give; add a range. {remarks}").trim_end().into(),
        )
    } else {
        return Readiness { ready: true, reason: "Ready", message: remarks };
    };
    Readiness { ready: false, reason, message }
}

/// Why a claim that an operator has placed may not do what they hope.
pub fn remarks_on(index: &Index, claim: &Claim) -> Vec<String> {
    let (address, layout) = (claim.address, index.layout());
    let refiled = layout.refiled(claim);
    let claim = refiled.as_ref().unwrap_or(claim);
    let live = claim.owner.as_ref().and_then(|owner| index.live(owner));
    if live.is_some_and(|live| live.holds(address)) {
        return Vec::new();
    }
    let in_pool = layout.pools().iter().any(|pool| pool.ranges.overlaps(address));
    let in_cidr = index.uses.services.cidrs().flat_map(|cidr| &cidr.cidrs).any(|range| range.overlaps(address));
    let astray = match (claim.kind(), layout.excluded_by(address)) {
        (Some(kind), _) if kind.takes_blocks() && !in_pool => {
            Some(format!("is outside every pool, so its {} gets no block but those reserved for it", kind.owner_kind()))
        }
        _ if !in_pool && !in_cidr => {
            Some("is outside every pool and ServiceCIDR, so Cadastre does not give it out".into())
        }
        (Some(_), Some(pool)) => Some(format!("is excluded by {}", pool.id)),
        (Some(kind), None) => all::of(kind).why_astray(index, address),
        (None, _) => None,
    };
    let numbered = live.filter(|live| !live.addresses.is_empty()).map(|live| {
        format!("{} has {}, and gets {address} only when it is created again", live.owner, list(&live.addresses))
    });
    astray.map(|how| format!("{address} {how}")).into_iter().chain(numbered).collect()
}

#[cfg(test)]
mod tests {
    use cadastre_core::Origin::{self, Adopted, Assigned, Reserved};
    use serde_json::json;

    use super::*;
    use crate::fixture::{claim, object, ranges, world};

    #[test]
    fn a_range_can_be_removed_only_if_nothing_but_bystanders_has_a_stake_in_it() {
        const IT: &str = "10.96.1.9";
        let (inside, outside) = ("service/team/web", "service/other/web");
        let filed = |owner, origin: Origin, pool: Option<&str>| Claim {
            pool: pool.map(Into::into),
            ..claim(IT, owner, origin)
        };
        for (label, claim, holders, is_allowed) in [
            ("a bystander", filed(outside, Assigned, None), vec![outside], true),
            ("one whose claim names the pool", filed(outside, Adopted, Some("p")), vec![outside], false),
            ("one on another's reservation", filed(inside, Reserved, None), vec![outside], false),
            ("one beside a selected holder", filed(outside, Adopted, None), vec![outside, inside], false),
            ("a selected holder", filed(inside, Assigned, None), vec![inside], false),
        ] {
            let selector = json!({"matchExpressions": [{"key": "team", "operator": "Exists"}]});
            let spec = json!({"ranges": ["10.96.1.0/24"], "namespaceSelector": selector});
            let world =
                world().namespace("team", &["team"]).namespace("other", &[]).pool(PoolKind::Service, "p", &spec);
            let world =
                holders.iter().fold(world.claim(claim), |world, holder| world.object(&object(holder).having(IT)));
            let old = Pool::clone(&world.layout().pools()[0]);
            let new = Pool { ranges: ranges("10.96.1.128/25"), ..old.clone() };
            assert_eq!(world.ledger.read(|index| cut_off(index, &new, Some(&old))).is_none(), is_allowed, "{label}");
        }
    }
}
