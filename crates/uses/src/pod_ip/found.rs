//! Addresses inside our pools that pods have from someone else, such as the CNI's own IPAM or an IPAM before us.
//!
//! While there is a pod pool, the watch shows every pod. The index keeps an ordinary one only if it has an address in
//! the [`Scope`], so it must list the pods again when that changes. Until it has, the new ranges give nothing.

use std::{sync::Arc, time::Duration};

use cadastre_core::{
    Address, Asks, Delivery, Evidence, Layout, Live, LiveDetail, PodFacts, Pool, PoolKind, Quota, RangeSet, Reason,
    Refusal, Request, Selector,
};
use cadastre_ledger::plan::{Attachment, Need, Situation};
use tokio::time::timeout;

use crate::{
    choice,
    watched::{Index, Ledger, Watched},
};

/// A small cluster's pods are listed well within this. In a large one the request is refused, and tried again.
const TIME_TO_LIST: Duration = Duration::from_secs(3);

/// Where an address that we did not give counts as taken.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    by_status: RangeSet,
    by_annotation: RangeSet,
    /// No pool calls for a watch on every pod, but someone else who follows that watch does.
    is_wide: bool,
}

/// In a pool that keeps tenants apart, a forged annotation would be a way around that. Where the pool's own CNI obeys such
/// annotations, they are the truth all the same.
fn believes_annotations(pool: &Pool) -> bool {
    pool.pod_rules().is_some_and(|rules| {
        let is_open = rules.namespaces == Selector::default() && pool.limits.quota == Quota::default();
        is_open || matches!(rules.delivery, Delivery::Multus | Delivery::Galaxy)
    })
}

impl Scope {
    fn of<'a>(layout: &Layout, pools: impl IntoIterator<Item = &'a Arc<Pool>>) -> Self {
        let (mut scope, off_limits) = (Self::default(), layout.off_limits_for(PoolKind::Pod));
        for pool in pools.into_iter().filter(|pool| pool.fault.is_none()) {
            let ranges = pool.ranges.without(&pool.fenced_off()).without(&off_limits);
            scope.by_status.extend(ranges.iter());
            scope.by_annotation.extend(ranges.iter().filter(|_| believes_annotations(pool)));
        }
        scope
    }

    /// Whether only the pods that ask for a floating IP need be watched.
    pub fn is_narrow(&self) -> bool {
        self.by_status.is_empty() && !self.is_wide
    }

    fn includes(&self, address: Address, evidence: Evidence) -> bool {
        match evidence {
            Evidence::Status => self.by_status.contains(address),
            Evidence::Annotation => self.by_annotation.contains(address),
        }
    }

    /// The owner without the found addresses that do not count, or `None` if the index then has no need of it.
    pub fn narrow(&self, live: &Arc<Live>) -> Option<Arc<Live>> {
        let Some(pod) = live.pod() else { return Some(live.clone()) };
        let counts = |(address, evidence): &(Address, Evidence)| self.includes(*address, *evidence);
        if pod.asks != Asks::Us && !pod.found.iter().any(counts) {
            return None;
        }
        if pod.found.iter().all(counts) {
            return Some(live.clone());
        }
        let found: Box<[_]> = pod.found.iter().copied().filter(counts).collect();
        Some(Arc::new(Live {
            addresses: live.given().chain(found.iter().map(|(address, _)| *address)).collect(),
            detail: LiveDetail::Pod(PodFacts { found, ..pod.clone() }.into()),
            ..Live::clone(live)
        }))
    }
}

/// The scope that the pools call for, and the one that the pods were last listed for.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// Each change makes a new one, so a change that was undone still shows. Events were dropped meanwhile.
    wanted: Arc<Scope>,
    /// `None` until a list, and for an index that is fed in another way.
    listed: Option<Arc<Scope>>,
    is_every_pod_wanted: bool,
}

impl Coverage {
    pub fn wanted(&self) -> &Arc<Scope> {
        &self.wanted
    }

    pub fn note_listed(&mut self, scope: Arc<Scope>) {
        self.listed = Some(scope);
    }

    pub fn is_behind(&self) -> bool {
        self.listed.as_ref().is_some_and(|listed| !Arc::ptr_eq(listed, &self.wanted))
    }

    pub(crate) fn follow(&mut self, layout: &Layout) {
        self.want(Scope::of(layout, layout.pools_of(PoolKind::Pod)));
    }

    pub fn watch_every_pod(&mut self, is_wanted: bool) {
        self.is_every_pod_wanted = is_wanted;
        self.want(Scope::clone(&self.wanted));
    }

    fn want(&mut self, mut wanted: Scope) {
        // With a pod pool every pod is watched already, and there is no need to list them again.
        wanted.is_wide = self.is_every_pod_wanted && wanted.by_status.is_empty();
        if *self.wanted != wanted {
            self.wanted = wanted.into();
        }
    }
}

/// A pool of the request in which pods may run that the index does not show yet.
fn unlisted_pool(index: &Index, request: &Request) -> Option<Arc<Pool>> {
    let (layout, coverage) = (index.layout(), &index.uses.coverage);
    let listed = coverage.listed.as_ref().filter(|_| coverage.is_behind())?;
    let is_unlisted = |pool: &&Arc<Pool>| {
        let needed = Scope::of(layout, [*pool]);
        !needed.by_status.without(&listed.by_status).is_empty()
            || !needed.by_annotation.without(&listed.by_annotation).is_empty()
    };
    choice::candidates(layout, request, choice::by_priority).ok()?.into_iter().find(is_unlisted).cloned()
}

pub(super) async fn until_listed(ledger: &Ledger, request: &Request) {
    timeout(TIME_TO_LIST, ledger.until(|index| unlisted_pool(index, request).is_none())).await.ok();
}

pub(super) fn check_listed(index: &Index, request: &Request) -> Result<(), Refusal> {
    unlisted_pool(index, request).map_or(Ok(()), |pool| {
        Err(Reason::PoolClosed.because(format!(
            "{} has new ranges, and Cadastre is still looking for pods that run in them; try again in a moment",
            pool.id
        )))
    })
}

/// Refuses a pod whose own held address another pod has been found on, rather than give it a second one.
pub(super) fn check_own(situation: &Situation<'_, Watched>, need: &Need) -> Result<(), Refusal> {
    let (index, owner) = (situation.index, &situation.request.owner);
    for (slot, claim) in index.claims_of(owner) {
        let address = claim.address;
        let is_held = situation.attachment(slot, claim) <= Attachment::Held && need.suits(address);
        let other = slot.holders().iter().find(|it| it.owner != *owner && it.evidence(address).is_some());
        if let Some(other) = other.filter(|_| is_held && need.source_of(address).is_some()) {
            return Err(Reason::Taken.because(format!(
                "{address} is held for {owner}, but {} runs on it and was not given it; have that pod deleted, and the CNI's own IPAM kept out of the pool",
                other.owner
            )));
        }
    }
    Ok(())
}
