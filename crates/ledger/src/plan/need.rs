//! What is to be found for a request, and what was picked for it.

use std::sync::Arc;

use cadastre_core::{Address, Claim, Family, Layout, Policy, Pool, PoolId, RangeSet, Request, Source};

use crate::{
    index::Index,
    store::Stored,
    tenancy::{is_earned, is_promise},
    uses::Uses,
};

/// The ways to serve a request, best first. Each is filled whole or not at all.
#[derive(Debug, Default)]
pub struct Choice<'a> {
    pub alternatives: Vec<Vec<Need<'a>>>,
    /// What this request must not be given, though it is free.
    pub off_limits: RangeSet,
    pub warnings: Vec<String>,
}

/// One address or block to be found.
#[derive(Clone, Debug, Default)]
pub struct Need<'a> {
    /// `None` if either will do.
    pub family: Option<Family>,
    /// Best first.
    pub sources: Vec<&'a Source>,
    /// The sources that select the owner but cannot work on its host.
    pub out_of_reach: Vec<&'a Source>,
    pub within: Option<&'a RangeSet>,
    /// This one or nothing.
    pub exact: Option<Address>,
    /// This one, if it is free and allowed.
    pub preferred: Option<Address>,
    /// What an operator has set aside for the owner, and which it may have though none of its sources does.
    pub granted: Vec<Address>,
    /// The search for a free address passes over these.
    pub avoid: Option<&'a RangeSet>,
    /// How to get more addresses, where adding a range to a pool is not the answer.
    pub advice: Option<&'static str>,
}

impl<'a> Need<'a> {
    pub fn of(family: Family, sources: impl IntoIterator<Item = &'a Source>) -> Self {
        let sources = sources.into_iter().filter(|source| source.family == family).collect();
        Self { family: Some(family), sources, ..Self::default() }
    }

    /// Whether the address is of the kind asked for, wherever it comes from.
    pub fn suits(&self, address: Address) -> bool {
        self.family.is_none_or(|family| family == address.family())
            && self.exact.is_none_or(|exact| exact == address)
            && self.within.is_none_or(|within| within.contains(address))
    }

    /// The source that may give this address.
    pub fn source_of(&self, address: Address) -> Option<&'a Source> {
        self.sources.iter().copied().find(|source| source.usable.contains(address))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PickSource {
    /// The next free address, found after this many jumps of the cursor.
    Next { jumps: u64 },
    /// A free address that was asked for by number.
    Named,
    Reuse {
        stored: Arc<Stored>,
        /// No earlier request that was given the address can still be stored.
        is_over: bool,
        /// No other address would do as well.
        matters: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Pick {
    pub address: Address,
    pub pool: Option<Arc<Pool>>,
    pub source: PickSource,
    /// How many picks of its family come before it.
    pub position: u8,
}

impl Pick {
    pub(super) fn new(address: Address, pool: Option<&Arc<Pool>>, source: PickSource) -> Self {
        Self { address, pool: pool.cloned(), source, position: 0 }
    }

    pub fn pool_id(&self) -> Option<&PoolId> {
        self.pool.as_ref().map(|pool| &pool.id)
    }

    /// The policy that the request gets on this address.
    pub(crate) fn policy(&self, layout: &Layout, request: &Request) -> Policy {
        layout.policy_for(request.kind, self.pool.as_deref(), request.policy)
    }

    /// Whether the request asks for a hold that may last for ever, which its pool would not give by itself.
    pub(crate) fn is_promise(&self, layout: &Layout, request: &Request) -> bool {
        is_promise(self.pool.as_deref(), &request.placement, self.policy(layout, request))
    }

    /// Whether that hold has yet to be granted. A pending claim's policy proves nothing, since a request that was refused
    /// may have written it.
    pub(crate) fn is_new_promise<U: Uses>(&self, index: &Index<U>, request: &Request) -> bool {
        let is_settled = |old: &Claim| {
            let keeps_its_policy = old.is_granted() || (old.tenure.was_used() && index.is_kept(old));
            let was_promised = is_promise(self.pool.as_deref(), &old.placement, old.policy)
                && (is_earned(index, old, request) || index.has_seen_it_land(old));
            keeps_its_policy || was_promised
        };
        self.is_promise(index.layout(), request) && !self.reused().is_some_and(|old| is_settled(&old.claim))
    }

    /// The claim that the address has already.
    pub fn reused(&self) -> Option<&Arc<Stored>> {
        match &self.source {
            PickSource::Reuse { stored, .. } => Some(stored),
            PickSource::Next { .. } | PickSource::Named => None,
        }
    }
}
