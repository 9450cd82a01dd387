//! Labels each node with the pod pools that it can reach, and with those of them that have run
//! out. Affinity can match labels only.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cadastre_api::keys;
use cadastre_core::{Kind, Layout, NodeFacts, Pool};
use cadastre_ledger::Index;
use futures::StreamExt;
use serde_json::{Map, Value, json};
use tokio::time::sleep;

use super::{CONCURRENCY, RETRY, until_changed};
use crate::context::Context;

/// Lets the watch deliver our own patches before we look again.
const SPACING: Duration = Duration::from_millis(200);

/// The pools that the scheduler should be steered away from.
#[derive(Default, PartialEq, Eq)]
struct Shortage {
    pools: BTreeSet<String>,
    /// Labelling a subnet's every node is dear, so it is done only when a pod may gain by it.
    pods_are_waiting: bool,
}

impl Shortage {
    fn of(index: &Index) -> Self {
        let layout = index.layout();
        let has_room = |pool: &Pool| {
            let mut open = layout.sources_of(Some(&pool.id)).filter(|source| source.closed_because().is_none());
            open.any(|source| source.next_free(index.space(), None, None, &[]).is_some())
        };
        let local = layout
            .pools_of(Kind::Pod)
            .filter(|pool| pool.pod_rules().is_some_and(|rules| !rules.node_subnets.is_empty()));
        let (with_room, without): (Vec<_>, Vec<_>) = local.partition(|pool| has_room(pool));
        let has_choice = !with_room.is_empty() && !without.is_empty();
        Self {
            pools: without.into_iter().map(|pool| pool.id.name.clone()).collect(),
            pods_are_waiting: has_choice && index.live_of(Kind::Pod).any(|pod| pod.can_still_gain()),
        }
    }
}

pub async fn run(context: Arc<Context>) {
    // What the labels were last brought in line with.
    let mut done = None;
    loop {
        let (seen, inputs, patches) = {
            let index = context.ledger.index();
            let seen = index.generations();
            let inputs = (seen.nodes, seen.layout, Shortage::of(&index));
            let nodes = (done.as_ref() != Some(&inputs)).then(|| index.live_of(Kind::Node));
            let patches = nodes.into_iter().flatten().filter_map(|node| {
                let labels = label_changes(index.layout(), &inputs.2, node.node()?);
                (!labels.is_empty()).then(|| (node.owner.clone(), labels))
            });
            let patches: Vec<_> = patches.collect();
            (seen, inputs, patches)
        };
        let api_server = context.ledger.store();
        let written = futures::stream::iter(patches).map(|(node, labels)| async move {
            let result = api_server.patch_node(&node, &json!({"metadata": {"labels": labels}})).await;
            result.inspect_err(|error| tracing::warn!(%node, %error, "cannot label a node")).is_ok()
        });
        let all_written =
            written.buffer_unordered(CONCURRENCY).fold(true, |all, written| async move { all && written }).await;
        done = all_written.then_some(inputs);
        if all_written {
            sleep(SPACING).await;
            until_changed(&context, seen, |now| now.anything, Duration::from_hours(1)).await;
        } else {
            sleep(RETRY).await;
        }
    }
}

/// The labels for a Node that is being created, which spares each replica a patch.
pub fn at_birth(layout: &Layout, node: &NodeFacts) -> Map<String, Value> {
    label_changes(layout, &Shortage::default(), node)
}

/// A merge patch for the node's labels. A faulty pool's are left as they are.
fn label_changes(layout: &Layout, shortage: &Shortage, node: &NodeFacts) -> Map<String, Value> {
    let prefixes = [keys::POD_POOL_PREFIX, keys::FULL_POD_POOL_PREFIX];
    let has_no_pool = |key: &&String| {
        let pool = prefixes.iter().find_map(|prefix| key.strip_prefix(prefix));
        pool.is_some_and(|pool| layout.pool(Kind::Pod, pool).is_none())
    };
    let mut changes: Map<String, Value> =
        node.labels.keys().filter(has_no_pool).map(|key| (key.clone(), Value::Null)).collect();
    for pool in layout.pools_of(Kind::Pod).filter(|pool| pool.fault.is_none()) {
        let [reach_key, full_key] = prefixes.map(|prefix| format!("{prefix}{}", pool.id.name));
        let reaches = pool.pod_rules().is_some_and(|rules| rules.reaches(&node.internal_ips));
        let is_full = reaches
            && shortage.pools.contains(&pool.id.name)
            && (shortage.pods_are_waiting || node.labels.contains_key(&full_key));
        for (key, wanted) in [(reach_key, reaches.then_some("true")), (full_key, is_full.then_some("true"))] {
            if node.labels.get(&key).map(String::as_str) != wanted {
                changes.insert(key, wanted.into());
            }
        }
    }
    changes
}
