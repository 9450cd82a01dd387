//! Who is near a quota.

use std::{cmp::Reverse, collections::BTreeMap};

use cadastre_core::{Quota, Source, SourceId};

use crate::watched::Index;

/// From this share of its quota on, a namespace is near it.
const NEAR_PERCENT: usize = 80;

pub struct QuotaUse<'a> {
    pub namespace: &'a str,
    pub used: usize,
    pub quota: usize,
}

impl QuotaUse<'_> {
    fn percent(&self) -> usize {
        (self.used * 100).checked_div(self.quota).unwrap_or(usize::MAX)
    }

    pub fn is_near(&self) -> bool {
        self.percent() >= NEAR_PERCENT
    }
}

/// For each source that has a quota, the namespaces that use any of theirs, fullest first.
pub fn by_source(index: &Index) -> Vec<(&Source, Vec<QuotaUse<'_>>)> {
    let has_quota = |source: &&Source| index.layout().limits_of(source.pool.as_deref()).quota != Quota::default();
    let limited = index.layout().all_sources().filter(has_quota);
    let mut found: BTreeMap<SourceId, _> = limited.map(|source| (source.id(), (source, Vec::new()))).collect();
    if found.is_empty() {
        return Vec::new();
    }
    for namespace in index.tallies().namespaces() {
        for (id, tally) in index.tallies().of_namespace(namespace).filter(|(_, tally)| tally.total > 0) {
            let Some((source, uses)) = found.get_mut(id) else { continue };
            let quota = index.layout().limits_of(source.pool.as_deref()).quota.of(namespace);
            uses.extend(quota.map(|quota| QuotaUse { namespace, used: tally.total, quota }));
        }
    }
    for (_, uses) in found.values_mut() {
        uses.sort_by_key(|it| Reverse(it.percent()));
    }
    found.into_values().collect()
}
