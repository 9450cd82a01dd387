//! What one process remembers between requests. It only makes conflicts rarer.

use std::collections::BTreeMap;

use cadastre_core::{Address, Family, PoolId, RangeSet, Source, Text};

/// Whom a claim is being written for.
#[derive(Debug, Default)]
pub(crate) struct Writer {
    pub requester: Option<Text>,
    pub namespace: Option<String>,
    /// The claim may be held for ever at the request's own wish.
    pub is_promise: bool,
}

#[derive(Debug)]
pub(crate) struct LocalState {
    /// The addresses that are being written now. They never overlap.
    pub in_flight: BTreeMap<Address, Writer>,
    pub in_flight_runs: RangeSet,
    cursors: BTreeMap<(Option<PoolId>, Family), Cursor>,
    pub random: fastrand::Rng,
}

/// Where the search in one source goes on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cursor {
    pub after: Option<Address>,
    /// How often it has moved away from another replica's addresses.
    pub jumps: u64,
}

impl LocalState {
    pub fn new(seed: u64) -> Self {
        let (in_flight, in_flight_runs, cursors) = Default::default();
        Self { in_flight, in_flight_runs, cursors, random: fastrand::Rng::with_seed(seed) }
    }

    pub fn cursor(&self, source: &Source) -> Cursor {
        self.cursors.get(&(source.pool_id().cloned(), source.family)).copied().unwrap_or_default()
    }

    pub fn cursor_mut(&mut self, pool: Option<&PoolId>, family: Family) -> &mut Cursor {
        self.cursors.entry((pool.cloned(), family)).or_default()
    }

    /// Marks the address as being written. Returns false if another request has marked it already.
    pub fn begin(&mut self, address: Address, writer: Writer) -> bool {
        let is_clear = !self.in_flight_runs.overlaps(address);
        if is_clear {
            self.in_flight_runs.insert(address);
            self.in_flight.insert(address, writer);
        }
        is_clear
    }

    pub fn end(&mut self, address: Address) {
        self.in_flight.remove(&address);
        self.in_flight_runs.remove(address);
    }
}
