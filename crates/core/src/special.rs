//! Addresses that have a meaning of their own, and that no pool gives.

use crate::{Family, Range};

const fn v4(first: u128, last: u128) -> Range {
    Range { family: Family::V4, first, last }
}

const fn v6(first: u128, last: u128) -> Range {
    Range { family: Family::V6, first, last }
}

/// Each with what it is. Leaving out `::` also keeps every count within 128 bits.
pub const SPECIAL_RANGES: [(Range, &str); 10] = [
    (v4(0, 0x00ff_ffff), "unspecified"),
    (v4(0x7f00_0000, 0x7fff_ffff), "loopback"),
    (v4(0xa9fe_0000, 0xa9fe_ffff), "link-local"),
    (v4(0xe000_0000, 0xefff_ffff), "multicast"),
    (v4(0xffff_ffff, 0xffff_ffff), "broadcast"),
    (v6(0, 0), "unspecified"),
    (v6(1, 1), "loopback"),
    (v6(0xffff << 32, (1 << 48) - 1), "IPv4-mapped"),
    (v6(0xfe80 << 112, (0xfec0 << 112) - 1), "link-local"),
    (v6(0xff00 << 112, u128::MAX), "multicast"),
];

#[cfg(test)]
mod tests {
    #[test]
    fn the_numbers_are_the_well_known_ranges() {
        assert_eq!(
            crate::list(super::SPECIAL_RANGES.map(|(range, _)| range)),
            "0.0.0.0/8, 127.0.0.0/8, 169.254.0.0/16, 224.0.0.0/4, 255.255.255.255, ::, ::1, ::ffff:0.0.0.0/96, \
             fe80::/10, ff00::/8"
        );
    }
}
