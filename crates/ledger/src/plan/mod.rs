//! Which addresses to try for a request. This is pure: it reads the index and writes nothing.

mod census;
mod demand;
mod fill;
mod limits;
mod matching;
mod need;
mod refusals;
pub(crate) mod sharing;
mod situation;

#[cfg(test)]
mod sharing_tests;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use cadastre_core::{Range, RangeSet, Reason, Refusal};
pub use census::Census;
pub use demand::Demand;
use fill::Filler;
pub use limits::Limit;
pub use need::{Choice, Need, Pick, PickSource};
pub(crate) use refusals::taken;
pub use situation::{Attachment, Attempt, Situation, consider};

use crate::{settings::Safeguard, uses::Uses};

#[derive(Clone, Debug)]
pub struct Plan {
    /// In the order that the object lists its addresses.
    pub picks: Vec<Pick>,
    pub warnings: Vec<String>,
}

/// Fills the first of the demand's alternatives that can be filled whole, and checks it against the limits.
///
/// The index may be stale, so a plan promises nothing: its picks are free only as far as this process knows.
pub fn plan<'a, U: Uses>(situation: &Situation<'a, U>, demand: &'a dyn Demand<U>) -> Result<Plan, Refusal> {
    let Choice { alternatives, off_limits, mut warnings } = demand.choose(situation)?;
    let mut refusals: Vec<Refusal> = Vec::new();
    for needs in alternatives {
        match fill_all(&Filler { situation, demand }, &needs, &off_limits) {
            Ok(picks) => {
                let new: Vec<_> = needs.iter().zip(&picks).filter(|(_, pick)| pick.reused().is_none()).collect();
                for limit in demand.limits().into_iter().chain([&limits::PendingAllowance as _]) {
                    limit.check(situation, &new)?;
                }
                if situation.settings.keeps(Safeguard::FairShare) {
                    let all: Vec<_> = needs.iter().zip(&picks).collect();
                    limits::check_renewals(situation, &all)?;
                    limits::check_promises(situation, &all)?;
                }
                let missed = needs.iter().zip(&picks).filter_map(|(need, pick)| {
                    need.preferred.filter(|last| *last != pick.address && need.exact.is_none())
                });
                warnings.extend(missed.map(|last| {
                    format!("its last address, {last}, is taken or no longer allowed, so it gets a new one")
                }));
                return Ok(Plan { picks, warnings });
            }
            Err(refusal) if !refusals.contains(&refusal) => refusals.push(refusal),
            Err(_) => {}
        }
    }
    let reason = refusals.iter().map(|refusal| refusal.reason).max().unwrap_or(Reason::NoPool);
    let source_id = refusals.iter().find_map(|refusal| refusal.source_id.clone());
    let messages: Vec<String> = refusals.into_iter().map(|refusal| refusal.message).take(8).collect();
    Err(Refusal { source_id, ..reason.because(messages.join(". ")) })
}

fn fill_all<'a, U: Uses>(
    filler: &Filler<'_, 'a, U>,
    needs: &[Need<'a>],
    off_limits: &RangeSet,
) -> Result<Vec<Pick>, Refusal> {
    // The narrowest goes first, so that a wide list does not take the only address of a narrow one.
    let mut order: Vec<(usize, &Need)> = needs.iter().enumerate().collect();
    order.sort_by_key(|(_, need)| {
        need.within.map(|within| within.iter().map(Range::size).fold(0, u128::saturating_add))
    });
    let (mut placed, mut spoken_for) = (BTreeMap::new(), off_limits.clone());
    for (place, need) in order {
        match filler.fill(need, &spoken_for) {
            Ok(pick) => {
                spoken_for.insert(pick.address);
                placed.insert(place, pick);
            }
            // An earlier list may have taken the one address that this one could use.
            Err(refusal) if need.within.is_some() && !placed.is_empty() => {
                placed = matching::fill(filler, needs, off_limits).ok_or(refusal)?;
                break;
            }
            Err(refusal) => return Err(refusal),
        }
    }
    let mut counts = [0u8; 2];
    let numbered = placed.into_values().map(|pick| {
        let count = &mut counts[pick.address.family() as usize];
        Pick { position: std::mem::replace(count, count.saturating_add(1)), ..pick }
    });
    Ok(numbered.collect())
}
