//! The pools whose status is known to be current, so that a change to one costs no look at a thousand others.

use std::{collections::BTreeMap, sync::Arc};

use cadastre_api::PoolRecord;
use cadastre_core::{Layout, Pool, PoolId, RangeSet};
use cadastre_ledger::Changed;
use cadastre_uses::Ledger;
use tokio::sync::mpsc::UnboundedReceiver;

pub struct Current {
    changes: UnboundedReceiver<Changed>,
    /// Each as it was stored, and as the layout had it. The layout makes a new one whenever anything about it changes.
    pools: BTreeMap<PoolId, (Arc<PoolRecord>, Arc<Pool>)>,
}

impl Current {
    pub fn new(ledger: &Ledger) -> Self {
        Self { changes: ledger.changes(), pools: BTreeMap::new() }
    }

    pub fn note(&mut self, record: Arc<PoolRecord>, pool: Arc<Pool>) {
        // Who holds up a deleted pool also depends on the labels of namespaces and owners.
        if !pool.draining {
            self.pools.insert(pool.id.clone(), (record, pool));
        }
    }

    /// The pools of `layout` that need a look. Each stays in doubt until it is noted again.
    pub fn in_doubt(&mut self, ledger: &Ledger, layout: &Layout, troubles: &BTreeMap<PoolId, String>) -> Vec<PoolId> {
        let mut addresses = RangeSet::default();
        while let Ok(change) = self.changes.try_recv() {
            match change {
                Changed::Everything => self.pools.clear(),
                Changed::Address(address) => addresses.insert(address),
                _ => {}
            }
        }
        ledger.read(|index| {
            self.pools.retain(|id, (record, pool)| {
                index.uses.pools.get(id).is_some_and(|now| Arc::ptr_eq(now, record))
                    && layout.pool(id.kind, &id.name).is_some_and(|now| Arc::ptr_eq(now, pool))
                    && !pool.ranges.overlaps_any(&addresses)
                    && !troubles.contains_key(id)
            });
        });
        layout.pools().iter().map(|pool| &pool.id).filter(|id| !self.pools.contains_key(id)).cloned().collect()
    }
}
