//! The part of a request that only its use understands.

use async_trait::async_trait;
use cadastre_core::{Claim, RangeSet, Refusal, Request};

use super::{
    limits::Limit,
    need::{Choice, Need, Pick},
    situation::Situation,
};
use crate::{index::Slot, ledger::Ledger, uses::Uses};

/// Nothing here bears on uniqueness. A wrong answer can give a poor address or none, but never one that is taken.
///
/// The methods that take a [`Situation`] run while the ledger is locked. They must not go through all owners, all
/// claims, or all the claims of a workload.
#[async_trait]
pub trait Demand<U: Uses>: Send + Sync {
    /// Adds to the request what only reads can tell. It is called once, when the request has its namespace's labels.
    async fn complete(&mut self, _ledger: &Ledger<U>, _request: &mut Request) -> Result<(), Refusal> {
        Ok(())
    }

    /// Reads what the plan depends on and no watch shows. It is called before each round of planning.
    async fn prepare(&mut self, _ledger: &Ledger<U>, _request: &Request) {}

    /// Says what must be found, and in which sources.
    fn choose<'a>(&'a self, situation: &Situation<'a, U>) -> Result<Choice<'a>, Refusal>;

    /// Refuses a need that must not be filled at all, whatever is free.
    fn check_need(&self, _situation: &Situation<'_, U>, _need: &Need) -> Result<(), Refusal> {
        Ok(())
    }

    /// Another owner's held claim that is better than a free address. It refuses if one is worth waiting for.
    fn spare<'a>(
        &self,
        _situation: &Situation<'a, U>,
        _need: &Need<'a>,
        _spoken_for: &RangeSet,
    ) -> Result<Option<&'a Slot>, Refusal> {
        Ok(None)
    }

    /// Whether the request may have an address that is held for another owner.
    fn may_take_over(&self, _situation: &Situation<'_, U>, _slot: &Slot, _claim: &Claim) -> bool {
        false
    }

    /// Whether requests that race for one owner, or for one sharing key, must end up on one address. This costs a wait
    /// for the watch.
    fn gives_way_to_twins(&self) -> bool {
        false
    }

    /// Refuses to share an address with those who have it, for a reason other than their ports.
    fn check_sharing(&self, _situation: &Situation<'_, U>, _slot: &Slot) -> Result<(), Refusal> {
        Ok(())
    }

    /// The limits of this use, beside those that hold for all.
    fn limits(&self) -> Vec<&dyn Limit<U>> {
        Vec::new()
    }

    /// Whether the pick can be used, asked just before its claim is written. If not, another is picked.
    async fn is_usable(&self, _ledger: &Ledger<U>, _pick: &Pick) -> Result<bool, Refusal> {
        Ok(true)
    }

    /// Whether a controller serves the owner later if there is no room now. Such a request does not wait for long.
    fn is_served_later(&self) -> bool {
        false
    }
}
