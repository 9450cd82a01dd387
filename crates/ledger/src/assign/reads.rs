//! What a request must learn before it is planned, where the index cannot be relied on for it.

use std::time::Duration;

use cadastre_core::{Kind, Reason, Refusal, Request};
use futures::{StreamExt, stream};
use tokio::time::timeout;

use crate::{Ledger, Store, StoreError, plan::Attempt};

/// How long the rest of a create takes, once we have answered it.
const TIME_TO_LAND: Duration = Duration::from_millis(500);
const CONCURRENT_READS: usize = 16;

impl<S: Store> Ledger<S> {
    /// Adds the labels of the request's namespace.
    pub(crate) async fn complete(&self, request: &mut Request) -> Result<(), StoreError> {
        let Some(namespace) = request.owner.namespace() else { return Ok(()) };
        let known = self.index().namespace_labels(namespace).cloned();
        request.namespace_labels = match known {
            Some(labels) => labels,
            None => self.store.read_namespace(namespace).await?.unwrap_or_default(),
        };
        Ok(())
    }

    pub(crate) async fn read_workloads(&self, request: &Request, attempt: &mut Attempt) {
        if request.pod().is_none() {
            return;
        }
        let workloads = self.planner(&self.state.lock(), request, attempt).workloads_to_read();
        for workload in workloads {
            // Without a size, the plan takes nothing from that workload and sets it no limit.
            if let Ok(scale) = self.store.read_scale(&workload).await {
                attempt.scales.insert(workload, scale);
            }
        }
        let foreign = self.planner(&self.state.lock(), request, attempt).foreign_pods_to_read();
        let reads = stream::iter(foreign).map(|(claim, pod)| async move { (claim, self.store.read_owner(&pod).await) });
        for (claim, read) in reads.buffer_unordered(CONCURRENT_READS).collect::<Vec<_>>().await {
            // In doubt the pod still runs.
            if let Ok(pod) = read {
                attempt.foreign_pods.insert(claim.address, pod.filter(|pod| claim.is_on_foreign_pod(pod)));
            }
        }
    }

    /// The API server checks a Service's address before its name, so giving a second create the
    /// first one's address would turn the 409 that clients rely on into a 422.
    pub(super) async fn refuse_if_it_exists(&self, request: &Request) -> Result<(), Refusal> {
        if request.uid.is_some() || self.store.read_owner(&request.owner).await?.is_none() {
            return Ok(());
        }
        Err(Reason::AlreadyExists.because(format!(
            "{}s {:?} already exists",
            request.owner.kind(),
            request.owner.name()
        )))
    }

    /// Lets the index see what this request could collide with, where that is known to be close.
    pub(super) async fn catch_up(&self, request: &Request) {
        let owner = &request.owner;
        let patience = match (owner.kind(), &request.uid) {
            // Once the watch has shown this pod, it has shown its siblings' earlier deletions.
            (Kind::Pod, Some(_)) => TIME_TO_LAND,
            // A twin create that is about to be stored should end in 409 for this one.
            (Kind::Service, None) => {
                let index = self.index();
                let unanswered = index
                    .claims_of(owner)
                    .filter(|(_, claim)| claim.token.is_some() && index.departure(claim.address).is_none());
                unanswered.map(|(slot, _)| TIME_TO_LAND.saturating_sub(slot.stood())).max().unwrap_or_default()
            }
            _ => Duration::ZERO,
        };
        if !patience.is_zero() {
            let shown = self.until(|index| {
                index.live(owner).is_some_and(|live| request.uid.as_ref().is_none_or(|uid| *uid == live.uid))
            });
            timeout(patience, shown).await.ok();
        }
    }
}
