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
