//! Which addresses to try for a request. Pure: it reads the index and writes nothing.

mod fill;
mod limits;
mod matching;
mod placement;
mod siblings;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use cadastre_core::{
    Address, Claim, Demand, Family, Kind, Live, Need, Pool, PoolId, Range, RangeSet, Reason, Refusal, Request, Scale,
    Source, UnixTime, Workload, choice,
};

pub(crate) use fill::taken;

use crate::{Index, Settings, Stored};

/// What one process remembers between requests. It only makes conflicts rarer.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    /// Addresses being written now, with their requesters. They never overlap.
    in_flight: BTreeMap<Address, Option<String>>,
    in_flight_runs: RangeSet,
    cursors: BTreeMap<(Option<PoolId>, Family), Cursor>,
    /// Pods that were admitted a moment ago, oldest first. The watch may not have shown them yet.
    steered: VecDeque<placement::Steered>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cursor {
    after: Option<Address>,
    jumps: u64,
}

impl Scratch {
    fn cursor(&self, source: &Source) -> Cursor {
        self.cursors.get(&(source.pool_id().cloned(), source.family)).copied().unwrap_or_default()
    }

    /// Marks the pick as being written. False if another request has marked it already.
    pub fn begin(&mut self, pick: &Pick, requester: Option<&String>) -> bool {
        if matches!(pick.how, How::Next { .. }) {
            self.cursors.entry(pick.cursor_key()).or_default().after = Some(pick.address);
        }
        let is_clear = !self.in_flight_runs.overlaps(pick.address);
        if is_clear {
            self.in_flight_runs.insert(pick.address);
            self.in_flight.insert(pick.address, requester.cloned());
        }
        is_clear
    }

    pub fn end(&mut self, address: Address) {
        self.in_flight.remove(&address);
        self.in_flight_runs.remove(address);
    }

    /// Moves away from another replica's addresses. Only the first loser of a burst moves the cursor.
    pub fn jump(&mut self, index: &Index, pick: &Pick, random: u64) {
        let key = pick.cursor_key();
        let source = index.layout().sources_of(key.0.as_ref()).find(|source| source.family == key.1);
        let cursor = self.cursors.entry(key.clone()).or_default();
        if let Some(source) = source.filter(|_| pick.how == How::Next { jumps: cursor.jumps }) {
            *cursor = Cursor { after: source.distant_cursor(index.space(), random), jumps: cursor.jumps + 1 };
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum How {
    /// The next free one, found after this many jumps of the cursor.
    Next { jumps: u64 },
    /// Free, and asked for by number.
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
pub(crate) struct Pick {
    pub address: Address,
    pub pool: Option<Arc<Pool>>,
    pub how: How,
    /// How many picks of its family come before it.
    pub position: u8,
}

impl Pick {
    fn new(address: Address, pool: Option<&Arc<Pool>>, how: How) -> Self {
        Self { address, pool: pool.cloned(), how, position: 0 }
    }

    fn cursor_key(&self) -> (Option<PoolId>, Family) {
        (self.pool.as_ref().map(|pool| pool.id.clone()), self.address.family())
    }

    pub fn reused(&self) -> Option<&Arc<Stored>> {
        match &self.how {
            How::Reuse { stored, .. } => Some(stored),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub picks: Vec<Pick>,
    pub warnings: Vec<String>,
}

/// What one request has learned so far.
#[derive(Debug, Default)]
pub(crate) struct Attempt {
    pub token: String,
    /// Addresses that it tried and lost.
    pub lost: RangeSet,
    /// Workloads read for it; `None` for one that is gone.
    pub scales: BTreeMap<Workload, Option<Scale>>,
    /// The pods under another IPAM that were read for it; `None` for one that has left its address.
    pub foreign_pods: BTreeMap<Address, Option<Live>>,
    /// It can afford to wait for an address that is about to come back.
    pub patient: bool,
}

pub(crate) struct Planner<'a> {
    pub index: &'a Index,
    pub scratch: &'a Scratch,
    pub settings: &'a Settings,
    pub request: &'a Request,
    pub attempt: &'a Attempt,
    pub now: UnixTime,
}

impl<'a> Planner<'a> {
    fn choose(&self) -> Result<choice::Choice<'a>, Refusal> {
        let own = self.index.claims_of(&self.request.owner).map(|(_, claim)| claim);
        let own: Vec<&Claim> = own.filter(|claim| !self.covers_a_node(claim.address)).collect();
        choice::choose(self.index.layout(), self.request, &own)
    }

    /// A node's address may turn up inside a block after that was reserved or imported.
    fn covers_a_node(&self, address: Address) -> bool {
        address.is_block() && self.index.nodes_at(address).next().is_some()
    }

    pub fn plan(&self) -> Result<Plan, Refusal> {
        let choice::Choice { alternatives, mut warnings } = self.choose()?;
        let mut refusals: Vec<Refusal> = Vec::new();
        for needs in alternatives.into_iter().flat_map(|needs| self.for_each_kind_of_node(needs)) {
            match self.fill_all(&needs) {
                Ok(picks) => {
                    self.check_entitlement(&needs, &picks)?;
                    self.check_allowance(&picks)?;
                    let missed = needs.iter().zip(&picks).filter_map(|(need, pick)| {
                        need.preferred.filter(|last| *last != pick.address && need.exact.is_none())
                    });
                    warnings.extend(missed.map(|last| {
                        format!("its last address, {last}, is taken or no longer allowed, so it gets a new one")
                    }));
                    return Ok(Plan { picks, warnings });
                }
                Err(refusal) if !refusals.contains(&refusal) => refusals.push(refusal),
                Err(_) => {}
            }
        }
        let reason = refusals.iter().map(|refusal| refusal.reason).max().unwrap_or(Reason::NoPool);
        let messages: Vec<String> = refusals.into_iter().map(|refusal| refusal.message).take(8).collect();
        Err(reason.because(messages.join(". ")))
    }

    /// A pod with no node yet must get addresses that can all work on one.
    fn for_each_kind_of_node(&self, mut needs: Vec<Need<'a>>) -> Vec<Vec<Need<'a>>> {
        let Some(pod) = self.request.pod().filter(|pod| pod.host.is_none()) else { return vec![needs] };
        if let [need] = &mut needs[..] {
            need.sources.sort_by_cached_key(|source| !self.has_a_node_for(source));
            return vec![needs];
        }
        let mut seen = BTreeSet::new();
        let narrowed = self.index.live_of(Kind::Node).filter(|node| pod.could_run_on(node)).filter_map(|node| {
            let mut needs = needs.clone();
            for need in &mut needs {
                need.narrow_to(&node.node()?.internal_ips);
            }
            let pools: Vec<_> = needs.iter().flat_map(|need| &need.sources).map(|source| source.pool_id()).collect();
            (needs.iter().all(|need| !need.sources.is_empty()) && seen.insert(pools)).then_some(needs)
        });
        let narrowed: Vec<_> = narrowed.collect();
        if narrowed.is_empty() { vec![needs] } else { narrowed }
    }

    fn fill_all(&self, needs: &[Need<'a>]) -> Result<Vec<Pick>, Refusal> {
        let mut spoken_for = RangeSet::default();
        if let Demand::Node(node) = &self.request.demand {
            spoken_for.extend(node.own_ips.iter().copied().filter(|_| node.brought.is_empty()));
        }
        // Narrowest first, so that a wide list does not take the only address of a narrow one.
        let mut order: Vec<(usize, &Need)> = needs.iter().enumerate().collect();
        order.sort_by_key(|(_, need)| {
            need.within.map(|within| within.iter().map(Range::size).fold(0, u128::saturating_add))
        });
        let (mut placed, mut taken) = (BTreeMap::new(), spoken_for.clone());
        for (place, need) in order {
            match self.fill(need, &taken) {
                Ok(pick) => {
                    taken.insert(pick.address);
                    placed.insert(place, pick);
                }
                // An earlier list may have taken the one address that this one could use.
                Err(refusal) if need.within.is_some() && !placed.is_empty() => {
                    placed = self.fill_by_matching(needs, &spoken_for).ok_or(refusal)?;
                    break;
                }
                Err(refusal) => return Err(refusal),
            }
        }
        let mut counts = [0u8; 2];
        let numbered = placed.into_values().map(|pick| {
            let count = &mut counts[pick.address.family() as usize];
            Pick { position: std::mem::replace(count, count.saturating_add(1)), ..pick }
        });
        Ok(numbered.collect())
    }
}
