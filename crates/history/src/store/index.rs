//! What a run's index page says: which pages may name a holder, and how much of the run each namespace has.

use std::{cmp::Reverse, collections::BTreeMap, hash::Hasher};

use base64::{Engine, prelude::*};
use serde::{Deserialize, Serialize};

use crate::Row;

/// With these, about one page in fifty is read in vain.
const BITS_PER_ROW: usize = 8;
const PROBES: usize = 5;
/// The lighter ones come to be listed once the heavier have been cut.
const MOST_NAMESPACES: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
pub struct RunIndex {
    /// A Bloom filter of the holders for each page, in base64. It is written out here because its bits are stored, and
    /// a crate's may change.
    filters: Vec<String>,
    pub weights: BTreeMap<String, usize>,
}

fn bits_of(holder: &str, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(holder.as_bytes());
    (0..PROBES).map(move |_| {
        hasher.write(b"next");
        // The high bits of this hash are the well-mixed ones.
        let bit = (u128::from(hasher.finish()) * (bytes as u128 * 8)) >> 64;
        (usize::try_from(bit / 8).unwrap_or(0), 1 << (bit % 8))
    })
}

impl RunIndex {
    pub fn of(pages: &[&[&Row]]) -> Self {
        let filter = |rows: &&[&Row]| {
            let mut bytes = vec![0_u8; (rows.len() * BITS_PER_ROW).div_ceil(8)];
            for row in *rows {
                for (byte, mask) in bits_of(&row.holder, bytes.len()) {
                    bytes[byte] |= mask;
                }
            }
            BASE64_STANDARD.encode(bytes)
        };
        let mut weights = BTreeMap::<&str, usize>::new();
        for row in pages.iter().copied().flatten() {
            *weights.entry(row.namespace()).or_default() += row.weight();
        }
        let mut weights: Vec<_> = weights.into_iter().collect();
        weights.sort_by_key(|(_, weight)| Reverse(*weight));
        let heaviest = weights.into_iter().take(MOST_NAMESPACES);
        Self {
            filters: pages.iter().map(filter).collect(),
            weights: heaviest.map(|(namespace, weight)| (namespace.into(), weight)).collect(),
        }
    }

    pub fn may_name(&self, page: usize, holder: &str) -> bool {
        let bytes = self.filters.get(page).and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default();
        bits_of(holder, bytes.len()).all(|(byte, mask)| bytes.get(byte).is_none_or(|bits| bits & mask != 0))
    }
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::{damaged, name};
    use proptest::{collection::vec, prelude::*};
    use serde_json::json;

    use super::*;

    use crate::{fixture::rows, store::codec};

    fn sample() -> Row {
        rows("a use 0-").remove(0)
    }

    proptest! {
        #[test]
        fn fuzzed_pages_are_found_by_each_holder_and_weighed_in_full(
            holders in vec(vec((name(), name()), 0..4), 0..3),
        ) {
            let row = |(namespace, name): &(String, String)| Row {
                holder: format!("pod/{namespace}/{name}").into(),
                ..sample()
            };
            let rows: Vec<Vec<Row>> = holders.iter().map(|page| page.iter().map(row).collect()).collect();
            let pages: Vec<Vec<&Row>> = rows.iter().map(|page| page.iter().collect()).collect();
            let written = RunIndex::of(&pages.iter().map(Vec::as_slice).collect::<Vec<_>>());
            let index: RunIndex = codec::unpack(&codec::pack(&written)).unwrap();
            for (number, page) in rows.iter().enumerate() {
                prop_assert!(page.iter().all(|row| index.may_name(number, &row.holder)));
            }
            prop_assert_eq!(
                index.weights.values().sum::<usize>(),
                rows.iter().flatten().map(Row::weight).sum::<usize>()
            );
        }

        #[test]
        fn fuzzed_filters_hide_no_page_when_they_cannot_be_read(
            json in damaged(Just(json!({"filters": ["AAAA", "AA=="], "weights": {"a": usize::MAX}}))),
            page in prop_oneof![0..3_usize, Just(usize::MAX)],
        ) {
            let Ok(index) = serde_json::from_value::<RunIndex>(json) else { return Ok(()) };
            let is_readable =
                index.filters.get(page).is_some_and(|text| !text.is_empty() && BASE64_STANDARD.decode(text).is_ok());
            prop_assert!(index.may_name(page, "pod/a/b") || is_readable);
        }
    }
}
