//! Gives blocks to nodes that have none: there before us, admitted during an outage, or waiting
//! for a pool or a label.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cadastre_api::{keys, objects::NodeObject};
use cadastre_core::{Live, Owner, Reason, Refusal, Request};
use cadastre_ledger::{Generations, StoreError};
use futures::StreamExt;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{CONCURRENCY, until_changed};
use crate::{admission::node, context::Context, events};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// For a node that only a change to itself, a pool or its reservations can help, which wakes it anyway.
const UNTIL_SOMETHING_CHANGES: Duration = Duration::from_mins(10);
/// Nodes served before looking at the queue again, so that a new one need not wait for thousands.
const BATCH: usize = 128;

/// A node in the queue.
struct Waiting {
    node: Arc<Live>,
    due: Instant,
    backoff: Duration,
    /// Why the last try found no block, if that is how it ended.
    refused: Option<Reason>,
    /// The last event, and when it was written.
    told: Option<(String, Instant)>,
}

impl Waiting {
    /// No pool would serve it, however much room there was.
    fn is_hopeless(&self) -> bool {
        matches!(self.refused, Some(Reason::NoPool | Reason::WaitingForLabels))
    }
}

enum Failure {
    /// The Node changed between our read and our patch.
    Raced,
    NotAvailable(Refusal),
    Failed(String),
}

pub async fn run(context: Arc<Context>) {
    let mut queue = BTreeMap::<Owner, Waiting>::new();
    let mut before = Generations::default();
    loop {
        let seen = {
            let index = context.ledger.index();
            let seen = index.generations();
            let has_new_supply = (seen.layout, seen.granted_blocks) != (before.layout, before.granted_blocks);
            let mut old = std::mem::take(&mut queue);
            for node in
                index.blockless_nodes().iter().filter_map(|node| index.live(node)).filter(|node| node.deleted.is_none())
            {
                let waiting = match old.remove(&node.owner).filter(|waiting| waiting.node.uid == node.uid) {
                    Some(waiting) if waiting.node == *node && !has_new_supply => {
                        // A freed block is worth one try at once. It serves one node, so the others keep their back-off.
                        let may_gain = seen.freed_blocks != before.freed_blocks && !waiting.is_hopeless();
                        Waiting { due: if may_gain { Instant::now() } else { waiting.due }, ..waiting }
                    }
                    earlier => Waiting {
                        node: node.clone(),
                        due: Instant::now(),
                        backoff: FIRST_BACKOFF,
                        refused: None,
                        told: earlier.and_then(|waiting| waiting.told),
                    },
                };
                queue.insert(node.owner.clone(), waiting);
            }
            seen
        };
        before = seen;

        let mut due: Vec<&mut Waiting> = queue.values_mut().filter(|waiting| waiting.due <= Instant::now()).collect();
        // In an order of our own, so that replicas seldom serve the same node at once.
        fastrand::shuffle(&mut due);
        due.truncate(BATCH);
        futures::stream::iter(due).for_each_concurrent(CONCURRENCY, |waiting| attend(&context, waiting)).await;

        let next = queue.values().map(|waiting| waiting.due.saturating_duration_since(Instant::now())).min();
        until_changed(
            &context,
            seen,
            |now| (now.nodes, now.layout, now.freed_blocks, now.granted_blocks),
            next.unwrap_or(LONGEST_BACKOFF),
        )
        .await;
        sleep(FIRST_BACKOFF / 5).await;
    }
}

async fn attend(context: &Context, waiting: &mut Waiting) {
    let result = serve(context, &waiting.node.owner).await;
    let refused = if let Err(Failure::NotAvailable(refusal)) = &result { Some(refusal.reason) } else { None };
    // A long wait for room says nothing about how soon a failed write is worth another try.
    if std::mem::replace(&mut waiting.refused, refused).is_some() && refused.is_none() {
        waiting.backoff = FIRST_BACKOFF;
    }
    waiting.due = Instant::now() + waiting.backoff;
    waiting.backoff = (waiting.backoff * 2).min(LONGEST_BACKOFF);
    let (reason, note) = match result {
        Ok(()) | Err(Failure::Raced) => return,
        Err(Failure::NotAvailable(refusal)) => ("CIDRNotAvailable", refusal.message),
        Err(Failure::Failed(why)) => ("CIDRAssignmentFailed", why),
    };
    let is_known = |(told, at): &(String, Instant)| {
        *told == note && at.elapsed().as_secs() < events::REPEAT_SECONDS.unsigned_abs()
    };
    if !waiting.told.as_ref().is_some_and(is_known) {
        if !events::warn(context.client(), &waiting.node, reason, &note).await {
            return;
        }
        waiting.told = Some((note, Instant::now()));
    }
    if waiting.is_hopeless() {
        waiting.due = Instant::now() + UNTIL_SOMETHING_CHANGES;
    }
}

async fn serve(context: &Context, owner: &Owner) -> Result<(), Failure> {
    let api_server = context.ledger.store();
    let failed = |error: StoreError| match error {
        StoreError::Changed => Failure::Raced,
        error => Failure::Failed(format!("cannot set the podCIDR of {owner}: {error}; Cadastre keeps trying")),
    };
    // The read comes before the claim. Whoever frees that claim first changes the Node, and so
    // outdates this resourceVersion, however late our patch arrives.
    let node: Option<NodeObject> = api_server.read_object(owner).await.map_err(failed)?;
    let Some(node) = node.filter(|node| !node.brings_blocks()) else { return Ok(()) };
    let request = node::request(context, &node).map_err(Failure::NotAvailable)?;
    let grant = context.ledger.assign(Request { uid: Some(node.metadata.uid.clone()), ..request }, false).await;
    let grant = grant.map_err(|refusal| match refusal.reason {
        Reason::Unavailable => Failure::Failed(refusal.message),
        _ => Failure::NotAvailable(refusal),
    })?;

    let annotations = json!({keys::CLAIM_TOKENS: grant.token});
    let mut patch =
        json!({"metadata": {"resourceVersion": node.metadata.resource_version, "annotations": annotations}});
    node::write_blocks(&mut patch, &grant);
    api_server.patch_node(owner, &patch).await.map_err(failed)?;
    context.metrics.granted_blocks(&grant, context.ledger.index().layout());
    Ok(())
}
