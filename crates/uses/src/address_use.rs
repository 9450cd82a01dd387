//! What each use of addresses must provide. The compiler asks a new one for all of it.

use std::sync::Arc;

use cadastre_core::{Address, Family, Layout, Live, Pool, Request, Source};
use cadastre_ledger::Use;

use crate::{
    admission::{Hook, Options},
    anomaly::Anomaly,
    watched::{Index, Watched},
};

pub trait AddressUse: Use<Watched> {
    /// Reads a stored owner. What it keeps must be bounded, whatever the object holds.
    fn read_live(&self, json: &str) -> serde_json::Result<Live>;

    /// Whether the index needs this owner. It must, if the owner has an address or waits for one.
    fn is_worth_keeping(&self, _live: &Live) -> bool {
        true
    }

    /// Where an object carries the tokens of its requests. Two uses of one kind of object must not share that.
    fn token_annotation(&self) -> &'static str {
        cadastre_api::keys::CLAIM_TOKENS
    }

    /// What these pools of its own can give, now that the other pools and the cluster's own ranges are known, and
    /// what its default range can, if it has one.
    fn sources(&self, pools: &[&Arc<Pool>], layout: &Layout, watched: &Watched) -> Vec<Source>;

    /// Hooks with the same route answer one call together, in the order of [`cadastre_core::PoolKind::ALL`].
    fn hooks(&self, options: &Options) -> Vec<Box<dyn Hook>>;

    /// Puts the pools that select a request in order, best first. They come sorted by name.
    fn rank(&self, pools: &mut [&Arc<Pool>], request: &Request) {
        crate::choice::by_priority(pools, request);
    }

    /// Why `winner` ranks before `loser`.
    fn why_outranked(&self, winner: &Pool, loser: &Pool, _request: &Request) -> &'static str {
        if winner.priority == loser.priority { "its name comes first" } else { "it has the higher priority" }
    }

    /// Why a pool that selects the request, and is open, still cannot serve it.
    fn why_unfit(&self, _index: &Index, _pool: &Pool, _request: &Request) -> Option<String> {
        None
    }

    /// What the author of a pool should know, beside what holds for every pool.
    fn remarks(&self, _watched: &Watched, _pool: &Pool) -> Vec<String> {
        Vec::new()
    }

    /// The reason and the message, if the pool lacks something that it needs from the cluster. `trouble` is why that
    /// could not be made.
    fn why_unready(&self, _index: &Index, _pool: &Pool, _trouble: Option<&str>) -> Option<(&'static str, String)> {
        None
    }

    /// Whether the cluster lets its owners have addresses of this family.
    fn takes_family(&self, _watched: &Watched, _family: Family) -> bool {
        true
    }

    /// Whether a pool with these sources can serve no one.
    fn is_useless(&self, sources: &[&Source]) -> bool {
        sources.iter().all(|source| source.capacity == 0)
    }

    /// Why an owner would not get an address that is reserved for it, worded to follow the address.
    fn why_astray(&self, index: &Index, address: Address) -> Option<String>;

    /// What is wrong with a live owner, beside what can be wrong with any.
    fn anomalies(&self, _index: &Index, _live: &Live) -> Vec<Anomaly> {
        Vec::new()
    }
}
