//! The edges of a set's gaps.

use crate::{Range, RangeSet, list};

#[test]
fn the_gaps_of_a_range_are_the_parts_that_are_not_in_the_set() {
    let last = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff";
    for (label, set, range, expected) in [
        ("an empty set", "", "10.0.0.0/24", "10.0.0.0/24"),
        ("all of it is in the set", "10.0.0.0/8", "10.0.0.0/24", ""),
        ("runs inside", "10.0.0.2 10.0.0.4-10.0.0.6", "10.0.0.1-10.0.0.7", "10.0.0.1, 10.0.0.3, 10.0.0.7"),
        ("runs across both ends", "10.0.0.0-10.0.0.2 10.0.0.4-10.0.0.9", "10.0.0.1-10.0.0.7", "10.0.0.3"),
        ("runs beside it", "10.0.0.0 10.0.0.8", "10.0.0.1-10.0.0.7", "10.0.0.1-10.0.0.7"),
        ("the other family", "::/0", "10.0.0.0/24", "10.0.0.0/24"),
        ("both ends of IPv4", "0.0.0.0 255.255.255.255", "0.0.0.0/0", "0.0.0.1-255.255.255.254"),
        ("the start of IPv6", "::/1", "::/0", "8000::/1"),
        ("the end of IPv6", "8000::/1", "::/0", "::/1"),
        ("the very last address", "", last, last),
    ] {
        let set: RangeSet = set.split_whitespace().map(|run| run.parse::<Range>().unwrap()).collect();
        assert_eq!(list(set.gaps(range.parse().unwrap())), expected, "{label}");
    }
}
