//! What admission would do with a request, and why.

use cadastre_core::{Pool, PoolId, Refusal, Request, choice};

use crate::{Grant, Index, Ledger, Store, plan::Attempt};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub pool: PoolId,
    pub chosen: bool,
    /// Worded to follow the pool's name and a colon.
    pub why: String,
}

#[derive(Clone, Debug)]
pub struct Explanation {
    /// Every pool of the owner's kind: those that select it, best first, and then the rest.
    pub verdicts: Vec<Verdict>,
    /// A replica may pick another free address of the same pool.
    pub outcome: Result<Grant, Refusal>,
}

impl<S: Store> Ledger<S> {
    /// Plans as [`Ledger::assign`] does, as if no object of this name existed. Writes nothing.
    pub async fn explain(&self, mut request: Request) -> Result<Explanation, Refusal> {
        self.complete(&mut request).await?;
        let mut attempt = Attempt::default();
        self.read_workloads(&request, &mut attempt).await;
        let state = self.state.lock();
        let outcome = self.planner(&state, &request, &attempt).plan().map(|plan| Grant::new(plan, String::new(), 0));
        Ok(Explanation { verdicts: verdicts(&state.index, &request, outcome.as_ref().ok()), outcome })
    }
}

fn verdicts(index: &Index, request: &Request, grant: Option<&Grant>) -> Vec<Verdict> {
    let layout = index.layout();
    let ranked = choice::candidates(layout, request).unwrap_or_default();
    let others = layout.pools_of(request.owner.kind()).filter(|pool| !ranked.contains(pool));
    let given = |pool: &Pool| {
        grant
            .iter()
            .flat_map(|grant| &grant.addresses)
            .find(|given| given.pool.as_ref().is_some_and(|from| from.id == pool.id))
    };
    let winner = ranked.iter().position(|pool| given(pool).is_some());
    let verdict = |(place, pool): (usize, &std::sync::Arc<Pool>)| {
        let why = match (given(pool), obstacle(index, request, pool), winner) {
            (Some(given), ..) if given.reused => format!("it has {} for this owner already", given.address),
            (Some(_), ..) => "it is the first that matches and has room".into(),
            (None, Some(obstacle), _) => obstacle,
            (None, None, Some(winner)) if winner < place => {
                format!("{} goes first: {}", ranked[winner].id.name, choice::outranked(ranked[winner], pool, request))
            }
            (None, None, _) => "it matches, but does not have what this request asks for or holds".into(),
        };
        Verdict { pool: pool.id.clone(), chosen: given(pool).is_some(), why }
    };
    ranked.iter().copied().chain(others).enumerate().map(verdict).collect()
}

fn obstacle(index: &Index, request: &Request, pool: &Pool) -> Option<String> {
    let unreachable = || {
        let host = request.pod()?.host.as_ref()?;
        (!pool.pod_rules()?.reaches(&host.internal_ips))
            .then(|| format!("node {} is outside its nodeSubnets", host.name))
    };
    let full = || {
        let mut usages =
            index.layout().sources_of(Some(&pool.id)).map(|source| (source.family, source.usage(index.space())));
        let (family, usage) = usages.find(|(_, usage)| usage.free == 0)?;
        Some(format!("it is full in {family} ({} of {} used)", usage.used, usage.capacity))
    };
    choice::mismatch(pool, request)
        .or_else(|| pool.closed_because().map(|why| format!("it {why}")))
        .or_else(unreachable)
        .or_else(full)
}
