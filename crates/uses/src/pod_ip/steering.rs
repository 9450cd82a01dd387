//! Where a pod may be scheduled, given the addresses that it holds or could get.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use backon::BackoffBuilder;
use cadastre_core::{Pool, RangeSet, Refusal, Request, Source};
use cadastre_ledger::{
    Circle,
    assign::{Mode, SHORT_WAITS, add_namespace_labels, waits_for},
    plan::{Attachment, Demand, Need, Situation, consider},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{demand::PodDemand, hosts, migration};
use crate::watched::{Ledger, Watched};

/// A pod that the watch has not shown this long after its admission was rejected, or is gone again.
const TIME_TO_APPEAR: Duration = Duration::from_secs(1);

/// For each address that a pod needs, the pools of which its node must reach one.
pub type Steering = Vec<Vec<Arc<Pool>>>;

/// The pods that were admitted a moment ago, oldest first. The watch may not have shown them yet.
#[derive(Default)]
pub struct Steered(Mutex<VecDeque<(Instant, cadastre_core::Owner, Vec<Circle>)>>);

impl Steered {
    /// Unless it is a dry run, the pod counts as waiting from now on, so that its siblings are not all sent to one
    /// spare address.
    pub async fn steer(
        &self,
        ledger: &Ledger,
        mut request: Request,
        mut demand: PodDemand,
        mode: Mode,
    ) -> Result<Steering, Refusal> {
        add_namespace_labels(ledger, &mut request).await?;
        // The index files waiting pods by what their own metadata suggests, so this one is looked up in the same way.
        let group = request.placement.group.iter().map(|name| Circle::group(name, request.owner.namespace()));
        let circles: Vec<Circle> =
            request.placement.workload.as_deref().map(Circle::workload).into_iter().chain(group).collect();
        demand.complete(ledger, &mut request).await?;
        demand.prepare(ledger, &request).await;
        let mut waits = SHORT_WAITS.build().enumerate();
        loop {
            match consider(ledger, &request, |situation| self.steer_now(situation, &demand, &circles, mode)) {
                Ok(steering) => return Ok(steering),
                Err(refusal) => {
                    sleep(waits.next().filter(|(waited, _)| *waited < waits_for(&refusal, &demand)).ok_or(refusal)?.1)
                        .await;
                }
            }
        }
    }

    fn steer_now(
        &self,
        situation: &Situation<'_, Watched>,
        demand: &PodDemand,
        circles: &[Circle],
        mode: Mode,
    ) -> Result<Steering, Refusal> {
        let Situation { index, request, .. } = situation;
        let (needs, _) = demand.needs(index.layout(), request)?;

        // These are the pods that are ahead of this one in the queue for a spare address.
        let mut steered = self.0.lock();
        while steered.pop_front_if(|(at, ..)| at.elapsed() > TIME_TO_APPEAR).is_some() {}
        let shown = circles.iter().filter_map(|circle| index.uses.waiting_pods.get(&Some(circle.clone()))).max();
        let unshown = steered.iter().filter(|(_, pod, theirs)| {
            theirs.iter().any(|circle| circles.contains(circle)) && *pod != request.owner && index.live(pod).is_none()
        });
        let ahead = shown.unwrap_or(&0) + unshown.count();
        steered.extend(
            (mode == Mode::Write && !circles.is_empty())
                .then(|| (Instant::now(), request.owner.clone(), circles.to_vec())),
        );

        let mut spoken_for = RangeSet::default();
        let sources = needs.iter().map(|need| likely_sources(situation, demand, need, ahead, &mut spoken_for));
        Ok(sources.map(|sources| sources.iter().filter_map(|source| source.pool.clone()).collect()).collect())
    }
}

fn likely_sources<'a>(
    situation: &Situation<'a, Watched>,
    demand: &PodDemand,
    need: &Need<'a>,
    ahead: usize,
    spoken_for: &mut RangeSet,
) -> Vec<&'a Source> {
    let those = |wanted: &dyn Fn(&Source) -> bool| {
        need.sources.iter().copied().filter(|source| wanted(source)).collect::<Vec<_>>()
    };
    if let Some(shared) = migration::shared_address(situation, need) {
        return those(&|source| source.usable.contains(shared));
    }
    let own = situation.own_claims(need, spoken_for);
    if let Some((.., held)) = own.iter().find(|(attachment, ..)| *attachment <= Attachment::Held) {
        spoken_for.insert(held.address);
        return those(&|source| source.usable.contains(held.address));
    }
    // Any address will do for this pod, so a spare one must not tie it to nodes that it cannot run on.
    let usable = Need {
        sources: those(&|source| hosts::has_a_node_for(situation.index, &demand.constraints, source)),
        ..need.clone()
    };
    if let Some(address) = demand.siblings.machines_address(situation, &usable, spoken_for) {
        spoken_for.insert(address);
        return those(&|source| source.usable.contains(address));
    }
    let spare = demand.siblings.spare(situation, &usable, spoken_for);
    if spare.len() > ahead {
        return those(&|source| spare.iter().any(|(_, claim)| source.usable.contains(claim.address)));
    }
    let has_room = |source: &Source| {
        situation.free_in(source, need, spoken_for).is_some()
            || demand.siblings.may_come_back(situation, &source.usable)
    };
    // Affinity cannot be changed later, so with no room where it can run, every pool stays possible.
    if usable.sources.iter().any(|source| has_room(source)) { those(&has_room) } else { need.sources.clone() }
}
