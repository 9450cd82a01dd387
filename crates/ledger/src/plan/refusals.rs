//! The words for a need that cannot be filled.

use cadastre_core::{Address, ClaimState, RangeSet, Reason, Refusal, Source};

use super::{census::Census, need::Need, situation::Situation};
use crate::{index::Slot, uses::Uses};

/// An object can match a great many pools, and its refusal must stay readable.
const MOST_SOURCES_NAMED: usize = 8;

pub(super) fn no_room<U: Uses>(situation: &Situation<'_, U>, need: &Need, spoken_for: &RangeSet) -> Refusal {
    let open = || need.sources.iter().filter(|source| source.closed_because().is_none());
    // A limit that may soon lift goes first, since the request waits longest for that.
    let limits = open().filter_map(|source| situation.check_room(source, spoken_for).err());
    if let Some(limit) = limits.max_by_key(|limit| limit.reason) {
        return limit;
    }
    let (mut whys, mut steps) = (Vec::new(), Vec::new());
    for source in need.sources.iter().take(MOST_SOURCES_NAMED) {
        whys.push(match source.closed_because() {
            Some(why) => format!("{source} {why}"),
            None => why_full(situation, need, source, &mut steps),
        });
    }
    let owner = &situation.request.owner;
    let whys = if whys.is_empty() { format!("nothing can give {owner} an address") } else { whys.join("; ") };
    let refusal = if open().next().is_none() {
        Reason::PoolClosed.because(format!(
            "{whys}; add a pool, or enable or mend one that is not being deleted (see `kubectl ipam pools`)"
        ))
    } else if let Some(pool) = open().filter_map(|source| source.pool.as_ref()).find(|pool| !pool.growth.is_empty()) {
        let (kind, name) = (pool.id.kind, &pool.id.name);
        let wait =
            format!("try again once it has grown; if it does not, `kubectl ipam describe {kind}/{name}` says why");
        Reason::Exhausted.because(format!("{whys}; {}", [vec![wait], steps].concat().join("; or ")))
    } else if need.sources.iter().all(|source| source.capacity == 0) {
        Reason::Exhausted.because(format!("{whys}; change that, or add a pool or a range (see `kubectl ipam pools`)"))
    } else {
        steps.push(need.advice.unwrap_or("add a range with `kubectl ipam add-range`").into());
        Reason::Exhausted.because(format!("{whys}; {}", steps.join(", or ")))
    };
    Refusal { source_id: open().chain(&need.sources).next().map(|source| source.id()), ..refusal }
}

/// Adds to `steps` what would make room in this very source.
fn why_full<U: Uses>(situation: &Situation<'_, U>, need: &Need, source: &Source, steps: &mut Vec<String>) -> String {
    let within = need.within.map(|within| format!(" in {within}")).unwrap_or_default();
    let (usage, unit) =
        (source.usage(situation.index.space()), if source.block_size.is_some() { "block" } else { "address" });
    let counts =
        format!("{source} has no free {} {unit}{within} ({} of {} used)", source.family, usage.used, usage.capacity);
    match usage {
        _ if usage.capacity == 0 => format!("{counts}: {}", source.why_empty),
        _ if usage.free > 0 && need.within.is_none() => format!("{counts}: the rest are being claimed or released"),
        _ => {
            let census = Census::of(situation.index, source, usage);
            steps.extend(census.steps());
            format!("{counts}: {census}")
        }
    }
}

/// The refusal of `wanted`, because `slot` is at or around it.
pub(crate) fn taken(wanted: Address, at: Address, slot: &Slot) -> Refusal {
    let is_reserved = slot.holders().is_empty() && slot.state() == ClaimState::Reserved;
    let (reason, taken) = if is_reserved { (Reason::Reserved, "") } else { (Reason::Taken, "taken: it is ") };
    let what = if wanted == at { format!("{wanted} is {taken}") } else { format!("{wanted} overlaps {at}, which is ") };
    let or_release = if slot.holders().is_empty() {
        format!(", or free it with `kubectl ipam release {at}`")
    } else {
        String::new()
    };
    reason.because(format!("{what}{}; choose another address{or_release}", slot.describe()))
}

/// Refuses an address that someone else has recorded in NetBox.
pub(super) fn refuse_if_recorded(source: Option<&Source>, address: Address) -> Result<(), Refusal> {
    source.filter(|source| source.is_recorded_elsewhere(address)).map_or(Ok(()), |source| {
        Err(Reason::Taken.because(format!(
            "{address} of {source} is taken: someone else has recorded it in NetBox; choose another address, or have that record deleted"
        )))
    })
}
