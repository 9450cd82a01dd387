//! Turns stored rows into what users see, in which a holder is in one state at a time.

use crate::{Moment, Row, State};

/// Two watches report the two sides of one change, so a piece this short is no more than their difference.
fn is_a_sliver(from: Moment, until: Moment) -> bool {
    until.earliest() <= from.earliest() + 1 && until.latest() <= from.latest() + 1
}

/// What is left of a claim's row outside these uses, which are in order.
fn without_uses(kept: &Row, uses: &[&Row]) -> Vec<Row> {
    let overlapping: Vec<_> = uses.iter().filter(|used| used.period().overlaps(kept.period())).collect();
    if overlapping.is_empty() {
        return vec![kept.clone()];
    }
    // The pod's own row says the same, and more exactly.
    if kept.state == State::Found {
        return Vec::new();
    }
    let (mut pieces, mut from) = (Vec::new(), kept.from);
    for used in overlapping {
        if !is_a_sliver(from, used.from) {
            pieces.push(Row { from, until: Some(used.from), ..kept.clone() });
        }
        let Some(until) = used.until else { return pieces };
        from = from.max(until);
    }
    pieces.extend(kept.until.is_none_or(|until| !is_a_sliver(from, until)).then(|| Row { from, ..kept.clone() }));
    pieces
}

/// Joins two rows of one tenure, such as an imported one and this cluster's own. Each knows one end better.
fn join(later: &mut Row, earlier: &mut Row) -> bool {
    let are_one = later.key() == earlier.key() && later.period().overlaps(earlier.period());
    if are_one {
        earlier.from = std::cmp::min_by_key(earlier.from, later.from, |from| from.latest());
        earlier.until = earlier.until.zip(later.until).map(|(one, other)| one.max(other));
        if earlier.details.by.is_empty() {
            earlier.details = later.details.clone();
        }
    }
    are_one
}

/// In the order of their addresses, and then of time.
pub fn tenures(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by(|one, other| (one.key(), one.from).cmp(&(other.key(), other.from)));
    rows.dedup_by(join);
    rows.sort_by(|one, other| (one.address, &one.holder, one.from).cmp(&(other.address, &other.holder, other.from)));
    let mut tenures = Vec::with_capacity(rows.len());
    for rows in rows.chunk_by(|one, other| one.address == other.address && one.holder == other.holder) {
        let uses: Vec<&Row> = rows.iter().filter(|row| row.state == State::InUse).collect();
        tenures.extend(uses.iter().copied().cloned());
        tenures.extend(rows.iter().filter(|row| row.state != State::InUse).flat_map(|kept| without_uses(kept, &uses)));
    }
    tenures.sort_by_key(|row| (row.address, row.from.earliest(), row.period().until));
    tenures
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{rows, shown};

    #[test]
    fn an_address_is_held_or_reserved_only_while_its_holder_does_not_use_it() {
        for (stored, expected) in [
            ("a held 10-90, a use 10-30, a use 50-70", "a use 10-30, a held 30-50, a use 50-70, a held 70-90"),
            ("a reserved 10-, a use 20-", "a reserved 10-20, a use 20-"),
            ("a held 11-31, a use 10-30", "a use 10-30"),
            ("a reserved 10-, b use 20-30", "a reserved 10-, b use 20-30"),
            ("a reserved 10-10", "a reserved 10-10"),
            ("a use 10-40~60, a use 5~60-", "a use 10-"),
            ("a found 12-40, a use 10-30", "a use 10-30"),
            ("a held 0~50-, a use 0~50-", "a use 0~50-"),
            ("a held 10-, a use 10-20~60", "a use 10-20~60, a held 20~60-"),
        ] {
            assert_eq!(shown(&tenures(rows(stored))), expected, "{stored}");
        }
    }
}
