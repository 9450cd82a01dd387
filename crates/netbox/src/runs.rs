//! Keeping a set of addresses short, by taking in more.

use cadastre_core::{Family, Range, RangeSet};

/// The set with its smallest gaps filled, so that it has at most `most` runs in each family.
pub fn coalesced(set: &RangeSet, most: usize) -> RangeSet {
    let mut coalesced = set.clone();
    for family in Family::BOTH {
        let runs: Vec<Range> = set.of_family(family).collect();
        let between = |pair: &[Range]| Range::from_numbers(family, pair[0].numbers().1, pair[1].numbers().0);
        let mut gaps: Vec<Range> = runs.windows(2).filter_map(between).collect();
        gaps.sort_by_key(|gap| gap.size());
        coalesced.extend(gaps.into_iter().take(runs.len().saturating_sub(most)));
    }
    coalesced
}

/// At most `most` CIDRs in each family, of which none overlaps another, and which together contain the set.
pub fn covering_cidrs(set: &RangeSet, most: usize) -> Vec<Range> {
    let mut cidrs: Vec<Range> =
        coalesced(set, most).iter().map(|run| run.widened_to(run.enclosing_prefix_len())).collect();
    cidrs.sort_by_key(|cidr| std::cmp::Reverse(cidr.size()));
    let mut covered = RangeSet::default();
    cidrs.retain(|cidr| {
        let is_new = !covered.overlaps(*cidr);
        covered.insert(*cidr);
        is_new
    });
    cidrs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixture::ranges;

    #[test]
    fn the_smallest_gap_is_filled_first() {
        assert_eq!(
            coalesced(&ranges("10.0.0.1 10.0.0.3 10.0.0.200 fd00::1"), 2),
            ranges("10.0.0.1-10.0.0.3 10.0.0.200 fd00::1")
        );
    }

    proptest! {
        #[test]
        fn nothing_is_lost_and_the_limit_holds(runs in prop::collection::vec((0..5000u128, 0..40u128), 0..30), most in 1..6usize) {
            let set: RangeSet = runs.iter().filter_map(|(first, length)| Range::from_numbers(Family::V4, *first, first + length)).collect();
            let (shorter, cidrs) = (coalesced(&set, most), covering_cidrs(&set, most));
            prop_assert!(shorter.iter().count() <= most && set.without(&shorter).is_empty());
            prop_assert!(cidrs.len() <= most && cidrs.iter().all(|cidr| cidr.prefix_len().is_some()));
            prop_assert!(set.without(&cidrs.into_iter().collect()).is_empty());
        }
    }
}
