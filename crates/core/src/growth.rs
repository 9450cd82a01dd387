//! A pool's wish for more ranges, which come from outside the cluster.

use crate::{Family, Range, Usage};

const MILLION: u32 = 1_000_000;

/// One entry of a pool's `growFrom`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Growth {
    /// The prefix that ranges are cut from.
    pub parent: Range,
    pub prefix_len: u8,
    pub threshold: Threshold,
    pub most_ranges: usize,
}

impl Growth {
    pub const fn family(self) -> Family {
        self.parent.family()
    }
}

/// A share of a pool's capacity, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threshold(u32);

impl Threshold {
    /// `None` unless the share is above 0 and at most 1.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is from 0 to a million")]
    pub fn new(share: f64) -> Option<Self> {
        (share > 0.0 && share <= 1.0).then(|| Self((share * f64::from(MILLION)).round() as u32))
    }

    /// A pool with nothing free has passed every threshold, and so has one with nothing at all.
    pub fn is_passed_by(self, Usage { capacity, used, free }: Usage) -> bool {
        // The capacity is split, since that of an IPv6 pool cannot be multiplied.
        let (million, share) = (u128::from(MILLION), u128::from(self.0));
        free == 0 || used > capacity / million * share + capacity % million * share / million
    }
}

/// As a percentage.
impl std::fmt::Display for Threshold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}%", f64::from(self.0) * 100.0 / f64::from(MILLION))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_passed_only_above_it_or_when_nothing_is_free() {
        for (share, used, capacity, is_passed) in [
            (0.8, 8, 10, false),
            (0.8, 9, 10, true),
            (0.7, 7, 10, false),
            (1.0, 9, 10, false),
            (1.0, 10, 10, true),
            (0.5, 0, 0, true),
            (0.5, u128::MAX / 2, u128::MAX, false),
            (0.5, u128::MAX / 2 + 1, u128::MAX, true),
        ] {
            let usage = Usage { capacity, used, free: capacity - used };
            assert_eq!(Threshold::new(share).unwrap().is_passed_by(usage), is_passed, "{share}: {used} of {capacity}");
        }
        for share in [0.0, -0.1, 1.01, 80.0, f64::NAN] {
            assert_eq!(Threshold::new(share), None, "{share}");
        }
    }
}
