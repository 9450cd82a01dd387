//! What admission would do with a request, and why.

use std::sync::Arc;

use cadastre_core::{Claim, Pool, PoolId, Refusal, Request};
use cadastre_ledger::{
    assign::add_namespace_labels,
    plan::{Demand, Pick, Plan, consider, plan},
};

use crate::{
    all, choice,
    watched::{Index, Ledger, Watched},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub pool: PoolId,
    pub chosen: bool,
    /// It is worded to follow the pool's name and a colon.
    pub why: String,
}

#[derive(Clone, Debug)]
pub struct Explanation {
    /// The request, with what was read for it.
    pub request: Request,
    /// Every pool of the use: those that select the request, best first, and then the rest.
    pub verdicts: Vec<Verdict>,
    /// A replica may pick another free address of the same pool.
    pub outcome: Result<Plan, Refusal>,
}

/// Plans as admission does, as if no object of this name existed. It writes nothing.
pub async fn explain(
    ledger: &Ledger,
    mut request: Request,
    demand: &mut dyn Demand<Watched>,
) -> Result<Explanation, Refusal> {
    add_namespace_labels(ledger, &mut request).await?;
    demand.complete(ledger, &mut request).await?;
    demand.prepare(ledger, &request).await;
    Ok(consider(ledger, &request, |situation| {
        let outcome = plan(situation, demand);
        Explanation {
            request: request.clone(),
            verdicts: verdicts(situation.index, &request, outcome.as_ref().map_or(&[], |plan| &plan.picks)),
            outcome,
        }
    }))
}

fn verdicts(index: &Index, request: &Request, picks: &[Pick]) -> Vec<Verdict> {
    let (layout, its_use) = (index.layout(), all::of(request.kind));
    let ranked = choice::candidates(layout, request, |pools, request| its_use.rank(pools, request)).unwrap_or_default();
    let others = layout.pools_of(request.kind).filter(|pool| !ranked.contains(pool));
    let given = |pool: &Pool| picks.iter().find(|pick| pick.pool_id() == Some(&pool.id));
    let winner = ranked.iter().position(|pool| given(pool).is_some());
    let verdict = |(place, pool): (usize, &Arc<Pool>)| {
        let why = match (given(pool), obstacle(index, request, pool), winner.filter(|winner| *winner < place)) {
            (Some(pick), ..) if pick.reused().is_some_and(|old| is_joined(&old.claim, request)) => {
                format!("it has {} for others, whom this owner would join", pick.address)
            }
            (Some(pick), ..) if pick.reused().is_some() => format!("it has {} for this owner already", pick.address),
            (Some(_), ..) => "it is the first that matches and has room".into(),
            (None, Some(obstacle), _) => obstacle,
            (None, None, Some(winner)) => {
                format!(
                    "{} goes first: {}",
                    ranked[winner].id.name,
                    its_use.why_outranked(ranked[winner], pool, request)
                )
            }
            (None, None, None) => "it matches, but does not have what this request asks for or holds".into(),
        };
        Verdict { pool: pool.id.clone(), chosen: given(pool).is_some(), why }
    };
    ranked.iter().copied().chain(others).enumerate().map(verdict).collect()
}

fn is_joined(claim: &Claim, request: &Request) -> bool {
    !claim.shares().is_empty() && !claim.is_for(&request.owner)
}

fn obstacle(index: &Index, request: &Request, pool: &Pool) -> Option<String> {
    let full = || {
        let mut usages =
            index.layout().sources_of(Some(&pool.id)).map(|source| (source.family, source.usage(index.space())));
        let (family, usage) = usages.find(|(_, usage)| usage.free == 0)?;
        Some(format!("it is full in {family} ({} of {} used)", usage.used, usage.capacity))
    };
    choice::mismatch(pool, request)
        .or_else(|| pool.closed_because().map(|why| format!("it {why}")))
        .or_else(|| all::of(request.kind).why_unfit(index, pool, request))
        .or_else(full)
}
