//! The words for a need that cannot be filled.

use cadastre_core::{Address, ClaimState, Owner, Reason, Refusal, Source, Space};

use super::need::Need;
use crate::index::Slot;

pub(super) fn no_room(space: &Space<Slot>, need: &Need, owner: &Owner) -> Refusal {
    let within = need.within.map(|within| format!(" in {within}")).unwrap_or_default();
    let why_not = |source: &&Source| {
        if let Some(why) = source.closed_because() {
            return format!("{source} {why}");
        }
        let (usage, unit) = (source.usage(space), if source.block_size.is_some() { "block" } else { "address" });
        let counts = format!(
            "{source} has no free {} {unit}{within} ({} of {} used)",
            source.family, usage.used, usage.capacity
        );
        match usage {
            _ if usage.capacity == 0 => format!("{counts}: {}", source.why_empty),
            _ if usage.free > 0 && need.within.is_none() => {
                format!("{counts}: the rest are being claimed or released")
            }
            _ => counts,
        }
    };
    let whys: Vec<String> = need.sources.iter().map(why_not).collect();
    let whys = if whys.is_empty() { format!("nothing can give {owner} an address") } else { whys.join("; ") };
    if need.sources.iter().all(|source| source.closed_because().is_some()) {
        Reason::PoolClosed.because(format!(
            "{whys}; add a pool, or enable or mend one that is not being deleted (see `kubectl ipam pools`)"
        ))
    } else if need.sources.iter().all(|source| source.capacity == 0) {
        Reason::Exhausted.because(format!("{whys}; change that, or add a pool or a range (see `kubectl ipam pools`)"))
    } else {
        let usual = "add a range with `kubectl ipam add-range`, or free what `kubectl ipam list` shows as held";
        Reason::Exhausted.because(format!("{whys}; {}", need.advice.unwrap_or(usual)))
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
