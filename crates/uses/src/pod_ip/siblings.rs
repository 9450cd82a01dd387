//! Addresses that pass from one pod to another, within a workload or a group.
//!
//! Each look at the siblings is a bounded sample of those with the right standing. At worst a pod then takes a free
//! address where a spare one would have done.

use std::collections::{BTreeMap, BTreeSet};

use cadastre_core::{
    Address, Claim, Live, Owner, Placement, Policy, PoolKind, RangeSet, Reason, Refusal, Request, Scale, Tenure,
    UnixTime, Workload,
};
use cadastre_ledger::{
    Circle, Slot, Standing,
    plan::{Limit, Need, Pick, Situation},
};
use futures::{StreamExt, stream};

use super::migration;
use crate::watched::{Index, Ledger, Watched};

const SAMPLE: usize = 256;
/// In a group, many held addresses may be waiting for members with names of their own, and be spare to no one else.
const MOST_HELD_SEARCHED: usize = 4096;
const CONCURRENT_READS: usize = 16;
/// A pod this far past its deletion time is stuck, and its replacement waits for it no longer.
const STUCK_AFTER_SECONDS: UnixTime = 30;
const TAKEABLE: &[Standing] = &[Standing::Spare, Standing::Foreign];
/// An address with one of these standings is, or may soon be, without its pod.
const LOOSE: &[Standing] = &[Standing::Terminating, Standing::Unsettled, Standing::Foreign, Standing::Spare];

/// The workload that the pod's controller had before another adopted it. No watch shows such a change, so a claim names
/// the former one until its hold begins.
fn former_workload<'a>(index: &'a Index, ours: &Placement) -> Option<&'a Workload> {
    let (own, loose) = (ours.workload.as_ref()?, index.members(&Circle::controlled(ours)?, LOOSE));
    loose.take(SAMPLE).filter_map(|(_, claim)| claim.placement.workload.as_deref()).find(|theirs| !theirs.is(own))
}

/// The pod's own controller, if reads have confirmed a workload above it. Version 0.1.0 filed claims under that.
fn controller_below(ours: &Placement) -> Option<&Workload> {
    let controller = &ours.controller.as_ref()?.workload;
    ours.workload.as_ref().filter(|own| !own.is(controller)).map(|_| controller)
}

fn circles(index: &Index, request: &Request) -> Vec<Circle> {
    let placement = &request.placement;
    let mut circles: Vec<_> = placement.post().map(Circle::post).into_iter().collect();
    circles.extend(placement.top.as_deref().map(Circle::workload));
    if let Some(workload) = placement.interchangeable_workload() {
        circles.extend([workload].into_iter().chain(controller_below(placement)).map(Circle::workload));
        circles.extend(former_workload(index, placement).and_then(|_| Circle::controlled(placement)));
    }
    if let Some(group) = &request.placement.group {
        circles.extend([request.owner.namespace(), None].map(|namespace| Circle::group(group, namespace)));
        let may_be_shared = index.layout().pools_of(PoolKind::Pod).any(|pool| pool.shares_groups());
        circles.extend(may_be_shared.then(|| Circle::SharedGroup(group.clone())));
    }
    circles
}

/// A sample of the siblings' claims that outlive their pods.
fn kept<'a>(
    index: &'a Index,
    request: &Request,
    standings: &'static [Standing],
) -> impl Iterator<Item = &'a Claim> + use<'a> {
    let samples =
        circles(index, request).into_iter().flat_map(move |circle| index.members(&circle, standings).take(SAMPLE));
    samples.map(|(_, claim)| claim).filter(|claim| claim.policy != Policy::OnDelete || claim.tenure.is_imported())
}

fn have_one_top(its: &Placement, ours: &Placement) -> bool {
    its.top.as_ref().zip(ours.top.as_ref()).is_some_and(|(theirs, own)| theirs.is(own))
}

/// A DaemonSet's address waits for the next pod on its node, unless that node is gone or has its pod already.
fn is_post_open(index: &Index, its: &Placement, ours: &Placement) -> bool {
    its.post().is_none_or(|post @ (_, host)| {
        ours.host.as_deref() == Some(host)
            || index.live(&Owner::node(host)).is_none()
            || index.count_members(&Circle::post(post), &[Standing::Running]) > 0
    })
}

/// What one request has read of its siblings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Siblings {
    /// `None` for a workload that is gone.
    scales: BTreeMap<Workload, Option<Scale>>,
    /// The pods that ran under another IPAM, with `None` for one that has left its address.
    foreign_pods: BTreeMap<Address, Option<Live>>,
}

impl Siblings {
    /// What cannot be read is left out. The plan then takes nothing from that workload or pod, and sets it no limit.
    pub async fn read(&mut self, ledger: &Ledger, request: &Request) {
        let (workloads, foreign) = ledger.read(|index| {
            let has_kept =
                || kept(index, request, LOOSE).chain(kept(index, request, &[Standing::Running])).next().is_some();
            let own = request.placement.interchangeable_workload().filter(|_| has_kept());
            let others = kept(index, request, TAKEABLE).filter_map(|claim| {
                let its = &claim.placement;
                its.workload
                    .as_deref()
                    .filter(|workload| workload.stable_names || have_one_top(its, &request.placement))
            });
            let workloads = own.into_iter().chain(others);
            let foreign = kept(index, request, &[Standing::Foreign])
                .filter(|claim| !self.foreign_pods.contains_key(&claim.address));
            (
                workloads.filter(|workload| !self.scales.contains_key(workload)).cloned().collect::<BTreeSet<_>>(),
                foreign.map(|claim| (claim.address, claim.clone())).collect::<BTreeMap<_, _>>(),
            )
        });
        let reads = stream::iter(workloads).map(|workload| async move {
            let scale = ledger.store().read_scale(&workload).await.ok()?;
            Some((workload, scale))
        });
        self.scales.extend(reads.buffer_unordered(CONCURRENT_READS).collect::<Vec<_>>().await.into_iter().flatten());
        let reads = stream::iter(foreign).map(|(address, claim)| async move {
            let pod = ledger.store().read_owner(claim.owner.as_ref()?).await.ok()?;
            Some((address, pod.filter(|pod| claim.is_on_foreign_owner(pod))))
        });
        self.foreign_pods
            .extend(reads.buffer_unordered(CONCURRENT_READS).collect::<Vec<_>>().await.into_iter().flatten());
    }

    /// The pod that has the claim's address: one of ours, or one that was read because it is not.
    fn pod_on<'a>(&'a self, slot: &'a Slot, claim: &Claim) -> Option<&'a Live> {
        let foreign = || self.foreign_pods.get(&claim.address)?.as_ref().filter(|_| claim.tenure == Tenure::Foreign);
        slot.rightful_holder().map(AsRef::as_ref).or_else(foreign)
    }

    /// Whether this pod may have an address that is held for another name.
    pub fn may_take_over(&self, situation: &Situation<'_, Watched>, slot: &Slot, claim: &Claim) -> bool {
        let (request, its) = (situation.request, &claim.placement);
        let is_spare = match Standing::of(slot, claim) {
            Standing::Spare => true,
            Standing::Foreign => self.foreign_pods.get(&claim.address) == Some(&None),
            Standing::Running | Standing::Terminating | Standing::Unsettled | Standing::Idle => false,
        };
        let is_transferred = claim.tenure.is_imported() && claim.owner.is_some() && its.workload.is_none();
        if !is_spare || is_transferred || situation.attempt.lost.overlaps(claim.address) {
            return false;
        }
        if self.is_kin(situation.index, its, &request.placement) {
            return is_post_open(situation.index, its, &request.placement);
        }
        let may_cross = situation.index.pool_of(claim.address).is_some_and(|pool| pool.shares_groups());
        let is_in_group = its.group.is_some()
            && its.group == request.placement.group
            && (may_cross || claim.namespace().is_none_or(|namespace| Some(namespace) == request.owner.namespace()));
        // A restarting db-0 must not lose its address to another member of the group.
        let is_awaited = its.workload.as_ref().zip(claim.owner.as_ref()).is_some_and(|(workload, owner)| {
            let running = situation.index.running_peers(claim);
            let has_place = |scale: &Option<Scale>| scale.as_ref().is_some_and(|it| it.includes(owner.name(), running));
            workload.stable_names && self.scales.get(workload).is_none_or(has_place)
        });
        is_in_group && !claim.tenure.is_quarantined() && !is_awaited
    }

    /// Whether a held address is of the pod's own workload, or of one beside it that has no more use for it.
    fn is_kin(&self, index: &Index, its: &Placement, ours: &Placement) -> bool {
        let Some((theirs, own)) = its.workload.as_ref().zip(ours.workload.as_ref()) else { return false };
        if theirs.stable_names || own.stable_names {
            // A name may come back with its workload, so only that workload's replacement takes its address.
            let is_replacement = theirs.stable_names && own.stable_names && theirs.kind == own.kind && !theirs.is(own);
            return is_replacement && have_one_top(its, ours) && self.scales.get(theirs) == Some(&None);
        }
        // A finished run may be kept for its logs. It states no size, unlike a machine that is only stopped.
        let is_over = |scale: &Scale| {
            scale.replicas.is_none() && index.count_members(&Circle::workload(theirs), Standing::OCCUPIED) == 0
        };
        // A controller that is gone is only the pod's word, and then the workload is gone too.
        let has_our_controller = its.controller.is_some() && its.controller == ours.controller;
        theirs.is(own)
            || (its.controller.is_none() && controller_below(ours).is_some_and(|below| below.is(theirs)))
            || (has_our_controller && self.scales.get(own).is_some_and(Option::is_some))
            || (have_one_top(its, ours) && self.scales.get(theirs).is_some_and(|it| it.as_ref().is_none_or(is_over)))
    }

    /// A sample of the held addresses that this pod may take for `need`, best first.
    pub fn spare<'a>(
        &self,
        situation: &Situation<'a, Watched>,
        need: &Need<'a>,
        spoken_for: &RangeSet,
    ) -> Vec<(&'a Slot, &'a Claim)> {
        let mut spare = BTreeMap::new();
        for circle in circles(situation.index, situation.request) {
            for source in &need.sources {
                let ranges =
                    need.within.map_or_else(|| source.usable.clone(), |within| within.intersection(&source.usable));
                let held = situation.index.members_in(&circle, TAKEABLE, &ranges).take(MOST_HELD_SEARCHED);
                let takeable = held.filter(|(slot, claim)| {
                    let is_clear =
                        !spoken_for.overlaps(claim.address) && !situation.in_flight().overlaps(claim.address);
                    is_clear && need.suits(claim.address) && self.may_take_over(situation, slot, claim)
                });
                let rank = |claim: &Claim| {
                    let (its, ours) = (&claim.placement, &situation.request.placement);
                    (
                        its.post() != ours.post(),
                        its.workload != ours.workload,
                        claim.tenure.is_quarantined(),
                        claim.address,
                    )
                };
                spare.extend(takeable.take(SAMPLE).map(|(slot, claim)| (rank(claim), (slot, claim))));
            }
        }
        spare.into_values().collect()
    }

    /// The address that a machine's last pod has left or is leaving. Its next pod waits for that one.
    pub fn machines_address(
        &self,
        situation: &Situation<'_, Watched>,
        need: &Need,
        spoken_for: &RangeSet,
    ) -> Option<Address> {
        let placement = &situation.request.placement;
        migration::instance_of(placement.controller.as_deref()?)?;
        let machine = placement.interchangeable_workload()?;
        self.scales.get(machine)?.as_ref().filter(|scale| scale.entitlement() == Some(1))?;
        let loose = situation.index.members(&Circle::workload(machine), LOOSE).take(SAMPLE);
        let mut kept = loose.filter(|(_, claim)| claim.policy != Policy::OnDelete).map(|(_, claim)| claim.address);
        kept.find(|address| {
            need.suits(*address) && need.source_of(*address).is_some() && !spoken_for.overlaps(*address)
        })
    }

    /// Whether a sibling's address in these ranges is without its pod, or soon will be.
    pub fn may_come_back(&self, situation: &Situation<'_, Watched>, ranges: &RangeSet) -> bool {
        circles(situation.index, situation.request).iter().any(|circle| {
            situation.index.members_in(circle, LOOSE, ranges).take(SAMPLE).any(|(slot, claim)| {
                claim.policy != Policy::OnDelete && self.pod_on(slot, claim).is_none_or(|pod| pod.deleted.is_some())
            })
        })
    }
}

/// A sibling's address is put to rest within moments of its deletion, and is worth that wait.
pub fn wait_for_departing(situation: &Situation<'_, Watched>) -> Result<(), Refusal> {
    let index = situation.index;
    let is_gone =
        |claim: &&Claim| claim.owner.as_ref().and_then(|owner| index.live(owner)).is_none_or(|pod| !pod.can_gain);
    match kept(index, situation.request, &[Standing::Unsettled]).find(is_gone).filter(|_| situation.attempt.is_patient)
    {
        Some(claim) => Err(Reason::WaitingForPredecessor.because(format!(
            "{} is about to come back from {}; try again",
            claim.address,
            claim.holder()
        ))),
        None => Ok(()),
    }
}

/// A Deployment starts a new pod as soon as an old one is terminating. If it has all the addresses that it is entitled
/// to, the new pod waits for the old one's. So does the pod of a workload that states no size, and that of a DaemonSet for
/// the one on its node. It waits only while an address is really coming back, so a rolling update cannot deadlock.
impl Limit<Watched> for Siblings {
    fn check(&self, situation: &Situation<'_, Watched>, new: &[(&Need, &Pick)]) -> Result<(), Refusal> {
        let (index, placement) = (situation.index, &situation.request.placement);
        let Some(workload) = placement.interchangeable_workload() else { return Ok(()) };
        let Some(Some(scale)) = self.scales.get(workload) else { return Ok(()) };
        let entitlement = scale.entitlement().filter(|_| placement.post().is_none());
        let former = former_workload(index, placement);
        let is_coming_back = |(slot, claim): &(&Slot, &Claim)| match self.pod_on(slot, claim) {
            _ if claim.policy == Policy::OnDelete => false,
            Some(pod) => pod.deleted.is_some_and(|due| situation.now < due.saturating_add(STUCK_AFTER_SECONDS)),
            // With no size to go by, it may as well be on its way to a sibling.
            None => {
                entitlement.is_some() && (!slot.may_change_owner() || situation.in_flight().overlaps(claim.address))
            }
        };
        for (need, pick) in new {
            let workloads = [workload].into_iter().chain(former);
            let alike: Vec<_> = workloads.map(|it| Circle::alike(it, pick.address.family(), pick.position)).collect();
            let count = |circle| index.count_members(circle, &[Standing::Running]) + index.count_members(circle, LOOSE);
            if entitlement.is_some_and(|most| alike.iter().map(count).sum::<usize>() < most) {
                continue;
            }
            let circles = placement.post().map_or(alike, |post| vec![Circle::post(post)]);
            let offered = need.sources.iter().chain(&need.out_of_reach);
            let mut loose = offered.flat_map(|source| {
                circles.iter().flat_map(|circle| index.members_in(circle, LOOSE, &source.usable).take(SAMPLE))
            });
            if let Some((_, claim)) = loose.find(is_coming_back) {
                let cause = entitlement.map_or_else(
                    || "keeps its addresses".into(),
                    |most| format!("has all {most} addresses that its replicas and surge entitle it to"),
                );
                return Err(Reason::WaitingForPredecessor.because(format!(
                    "{workload} {cause}; this pod waits for {} from {}, and the scheduler will try again",
                    claim.address,
                    claim.holder()
                )));
            }
        }
        Ok(())
    }
}
