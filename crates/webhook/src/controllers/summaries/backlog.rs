//! The summaries that may be out of date.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use cadastre_api::keys;
use cadastre_core::{Layout, PoolId, RangeSet};
use cadastre_ledger::Changed;
use cadastre_uses::{Index, Ledger, serves, summary::publish};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// The name of a pool's summary, or of the default range's.
    Pool(String),
    Namespace(String),
}

/// Pools and namespaces take turns, and each kind goes in the order that it came. So no tenant can hold up the others.
#[derive(Default)]
pub struct Backlog {
    queues: [VecDeque<Subject>; 2],
    queued: BTreeSet<Subject>,
    /// Each pool as of when it was last queued.
    known_pools: BTreeMap<PoolId, Known>,
    layout: Arc<Layout>,
}

#[derive(PartialEq, Eq)]
struct Known {
    /// The name of its summary, which outlives it.
    name: String,
    generation: Option<i64>,
    is_shared: bool,
}

impl Extend<Subject> for Backlog {
    fn extend<I: IntoIterator<Item = Subject>>(&mut self, subjects: I) {
        for subject in subjects.into_iter().filter(|subject| self.queued.insert(subject.clone())) {
            self.queues[usize::from(matches!(subject, Subject::Namespace(_)))].push_back(subject);
        }
    }
}

impl Backlog {
    pub fn pop(&mut self) -> Option<Subject> {
        let first = self.queued.len() % 2;
        let subject = self.queues[first].pop_front().or_else(|| self.queues[1 - first].pop_front())?;
        self.queued.remove(&subject);
        Some(subject)
    }

    pub fn take_in(&mut self, ledger: &Ledger, changes: impl Iterator<Item = Changed>) {
        let (mut addresses, mut concerns_every_pool) = (RangeSet::default(), false);
        for change in changes {
            match change {
                Changed::Everything | Changed::DefaultRange => {
                    concerns_every_pool = true;
                    ledger.read(|index| self.extend(index.namespaces.keys().cloned().map(Subject::Namespace)));
                }
                Changed::Address(address) => addresses.insert(address),
                Changed::Namespace(name) => self.extend([Subject::Namespace(name)]),
                Changed::Pool(pool) => ledger.read(|index| {
                    let served = index
                        .namespaces
                        .iter()
                        .filter(|(_, labels)| labels.as_ref().is_some_and(|labels| serves(&pool, labels)));
                    self.extend(served.map(|(name, _)| Subject::Namespace(name.clone())));
                }),
                Changed::Layout | Changed::Owner(_) => {}
            }
        }
        ledger.read(|index| self.take_in_pools(index, &addresses, concerns_every_pool));
    }

    fn take_in_pools(&mut self, index: &Index, addresses: &RangeSet, concerns_every_pool: bool) {
        let (earlier, now) = (std::mem::replace(&mut self.layout, index.layout().clone()), index.layout());
        let renewed_or_gone = earlier.renewed_since(now).filter_map(|pool| self.known_pools.remove(&pool.id));
        let mut names: Vec<String> = renewed_or_gone.map(|known| known.name).collect();
        let is_touched = |ranges: &RangeSet| concerns_every_pool || addresses.overlaps_any(ranges);
        for (id, record) in &index.uses.pools {
            let Some(name) = publish::name_of(record) else { continue };
            let known = Known {
                name: name.clone(),
                generation: record.metadata.generation,
                is_shared: index.uses.audiences.is_shared(id),
            };
            if is_touched(&record.pool.ranges) || self.known_pools.get(id) != Some(&known) {
                names.extend(self.known_pools.insert(id.clone(), known).map(|old| old.name));
                names.push(name.clone());
            }
        }
        if !Arc::ptr_eq(&earlier, now) || now.sources_of(None).any(|source| is_touched(&source.usable)) {
            names.push(keys::DEFAULT_RANGE_SUMMARY.into());
        }
        self.extend(names.into_iter().map(Subject::Pool));
    }
}
