//! One address for each of several lists that overlap, where taking each list's best in turn fails.

use std::collections::{BTreeMap, BTreeSet};

use cadastre_core::{Address, RangeSet};

use super::{
    fill::Filler,
    need::{Need, Pick},
};
use crate::uses::Uses;

/// The pick for each need, by its place, if there is any way to serve them all.
pub(super) fn fill<'a, U: Uses>(
    filler: &Filler<'_, 'a, U>,
    needs: &[Need<'a>],
    spoken_for: &RangeSet,
) -> Option<BTreeMap<usize, Pick>> {
    // A need with as many candidates as there are needs can always be served, so more are no use.
    let candidates = |need| {
        let mut seen = spoken_for.clone();
        let next = || filler.fill(need, &seen).ok().inspect(|pick| seen.insert(pick.address));
        std::iter::from_fn(next).take(needs.len()).collect()
    };
    let candidates: Vec<Vec<Pick>> = needs.iter().map(candidates).collect();
    let mut given = BTreeMap::new();
    (0..needs.len())
        .all(|place| serve(place, &candidates, &mut given, &mut BTreeSet::new()))
        .then(|| given.into_values().map(|(place, pick)| (place, pick.clone())).collect())
}

/// Gives the need at `place` a candidate, moving other needs on to another of theirs where that helps.
fn serve<'p>(
    place: usize,
    candidates: &'p [Vec<Pick>],
    given: &mut BTreeMap<Address, (usize, &'p Pick)>,
    tried: &mut BTreeSet<Address>,
) -> bool {
    for pick in &candidates[place] {
        let rival = given.get(&pick.address).map(|(rival, _)| *rival);
        if tried.insert(pick.address) && rival.is_none_or(|rival| serve(rival, candidates, given, tried)) {
            given.insert(pick.address, (place, pick));
            return true;
        }
    }
    false
}
