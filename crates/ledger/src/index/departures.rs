//! The objects that have lately given up an address.
//!
//! An owner may come and go before upkeep has seen it, and then its departure is the only proof that it has earned a
//! hold. A departure outlives the slot, because the owners' watch can run ahead of the claims'.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use cadastre_core::{Address, Claim, Handout, Live, Owner};
use tokio::time::Instant;

/// How many of one owner's departures from one address are searched, so that churn cannot make a look-up slow.
const MOST_SEARCHED: usize = 8;

/// The number tells apart the departures of one owner from one address, and puts them in order.
type Key = (Address, Owner, u64);

#[derive(Clone, Debug)]
pub(crate) struct Departure {
    /// The object as we last saw it.
    pub live: Arc<Live>,
    pub shown_by: ShownBy,
}

/// How we learned that an object had gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ShownBy {
    /// It has shown each change before that, so our copy is the last version.
    #[default]
    Watch,
    /// It skips changes, so our copy may be older than what another replica has put on the claim.
    List,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Departures {
    objects: BTreeMap<Key, Departure>,
    oldest_first: VecDeque<(Key, Instant)>,
    count: u64,
    /// What the index is taking in now.
    pub source: ShownBy,
}

impl Departures {
    pub fn record(&mut self, address: Address, live: Arc<Live>) {
        self.count += 1;
        let key = (address, live.owner.clone(), self.count);
        self.oldest_first.push_back((key.clone(), Instant::now()));
        self.objects.insert(key, Departure { live, shown_by: self.source });
    }

    /// The object of the claim's owner that carried the claim's token, or else the last one to go.
    ///
    /// An object that got past Cadastre may have had the address since, and must not hide the one that was given it.
    pub fn witness_for(&self, claim: &Claim) -> Option<&Departure> {
        self.witness(claim.address, claim.owner.as_ref()?, &claim.handout)
    }

    pub fn witness(&self, address: Address, owner: &Owner, handout: &Handout) -> Option<&Departure> {
        let key = |number| (address, owner.clone(), number);
        let mut latest_first = self.objects.range(key(0)..=key(u64::MAX)).rev().map(|(_, departure)| departure);
        let carrier = handout
            .token()
            .and_then(|token| latest_first.clone().take(MOST_SEARCHED).find(|it| it.live.carries(token)));
        carrier.or_else(|| latest_first.next())
    }

    pub fn forget_older_than(&mut self, age: Duration) {
        while let Some((key, _)) = self.oldest_first.pop_front_if(|(_, at)| at.elapsed() > age) {
            self.objects.remove(&key);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.oldest_first.is_empty()
    }
}
