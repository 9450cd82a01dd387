//! What the other members of its workload or group mean for a held claim.

use cadastre_core::{Claim, Live, Pool};

use crate::{
    index::{Circle, Index, Slot, Standing},
    uses::Uses,
};

/// If this many of a workload's running members have left a pool, the workload is taken to have left it.
const SAMPLE: usize = 256;

/// Whether `most` of the workload's like claims rank before this one: those in use, and then lower addresses.
pub(super) fn is_surplus<U>(index: &Index<U>, claim: &Claim, most: usize) -> bool {
    let Some(workload) = claim.placement.interchangeable_workload() else { return false };
    // A watch that is behind this claim may still show peers that were freed before it was written.
    if index.stored(claim.address).is_some_and(|stored| stored.revision > index.claims_revision()) {
        return false;
    }
    // A workload with a member on each host shrinks while a host is tainted, and that host's address must wait for it.
    let is_like = |other: &Claim| (other.address.family(), other.position) == (claim.address.family(), claim.position);
    if let Some(post) = claim.placement.post().map(Circle::post)
        && !index.members(&post, Standing::ANY).take(SAMPLE).any(|(slot, other)| {
            is_like(other)
                && other.address != claim.address
                && (other.address < claim.address || !slot.holders().is_empty())
        })
    {
        return false;
    }
    let alike = Circle::alike(workload, claim.address.family(), claim.position);
    let seems_occupied = index.space().get(claim.address).is_some_and(|slot| !slot.holders().is_empty());
    let occupied = index.count_members(&alike, Standing::OCCUPIED).saturating_sub(seems_occupied.into());
    let places_left = most.saturating_sub(occupied);
    let ranks_before = |(_, other): &(&Slot, &Claim)| {
        let is_awaited = other.owner.as_ref().and_then(|owner| index.live(owner)).is_some_and(|live| live.can_gain);
        other.address != claim.address && (is_awaited || (other.tenure.was_used() && other.address < claim.address))
    };
    // Counting is needed only for the moment after a scale-down. Otherwise there are not that many.
    index.count_members(&alike, Standing::VACANT) + usize::from(seems_occupied) > places_left
        && index.members(&alike, Standing::VACANT).filter(ranks_before).take(places_left).count() == places_left
}

pub(super) fn group_is_running<U>(index: &Index<U>, claim: &Claim) -> bool {
    claim.placement.group.as_ref().is_some_and(|name| {
        let is_shared = index.named_pool(claim).is_some_and(|pool| pool.shares_groups());
        let group = if is_shared { Circle::SharedGroup(name.clone()) } else { Circle::group(name, claim.namespace()) };
        index.count_members(&group, Standing::OCCUPIED) > 0
    })
}

/// Whether the claim's owner or workload runs, and only on addresses that rule this one out.
pub(super) fn has_moved_away<U: Uses>(index: &Index<U>, claim: &Claim, owner: Option<&Live>, pool: &Pool) -> bool {
    let has_left = |live: &Live| U::of(live.kind()).has_left(index, live, claim.address, pool);
    let Some(workload) = claim.placement.interchangeable_workload() else {
        return owner.is_some_and(|live| live.given().next().is_some() && has_left(live));
    };
    // Those that still run in the pool are the likeliest to need it, so they must not fall outside the sample.
    let circle = Circle::workload(workload);
    let in_pool = index.members_in(&circle, Standing::OCCUPIED, &pool.ranges).take(SAMPLE);
    let running = in_pool.chain(index.members(&circle, Standing::OCCUPIED).take(SAMPLE));
    let mut successors = running.filter_map(|(slot, _)| slot.rightful_holder()).peekable();
    successors.peek().is_some() && successors.all(|live| has_left(live))
}
