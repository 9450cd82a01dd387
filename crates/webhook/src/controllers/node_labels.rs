//! Labels each node with the pod pools that it can reach, since affinity cannot match addresses.

use std::{sync::Arc, time::Duration};

use cadastre_api::keys;
use cadastre_core::{Kind, Layout, NodeFacts};
use futures::StreamExt;
use serde_json::{Map, Value, json};
use tokio::time::sleep;

use super::{CONCURRENCY, RETRY, until_changed};
use crate::context::Context;

/// Lets the watch deliver our own patches before we look again.
const SPACING: Duration = Duration::from_millis(200);

pub async fn run(context: Arc<Context>) {
    loop {
        let (seen, patches) = {
            let index = context.ledger.index();
            let changes = index
                .live_of(Kind::Node)
                .filter_map(|node| Some((node.owner.clone(), label_changes(index.layout(), node.node()?))));
            (index.generations(), changes.filter(|(_, labels)| !labels.is_empty()).collect::<Vec<_>>())
        };
        let api_server = context.ledger.store();
        let written = futures::stream::iter(patches).map(|(node, labels)| async move {
            let result = api_server.patch_node(&node, &json!({"metadata": {"labels": labels}})).await;
            result.inspect_err(|error| tracing::warn!(%node, %error, "cannot label a node")).is_ok()
        });
        let all_written =
            written.buffer_unordered(CONCURRENCY).fold(true, |all, written| async move { all && written }).await;
        sleep(SPACING).await;
        until_changed(
            &context,
            seen,
            |now| (now.nodes, now.layout),
            if all_written { Duration::from_hours(1) } else { RETRY },
        )
        .await;
    }
}

/// A merge patch for the node's labels. A faulty pool's label is left as it is.
fn label_changes(layout: &Layout, node: &NodeFacts) -> Map<String, Value> {
    let has_no_pool = |key: &&String| {
        key.strip_prefix(keys::POD_POOL_PREFIX).is_some_and(|pool| layout.pool(Kind::Pod, pool).is_none())
    };
    let mut changes: Map<String, Value> =
        node.labels.keys().filter(has_no_pool).map(|key| (key.clone(), Value::Null)).collect();
    for pool in layout.pools_of(Kind::Pod).filter(|pool| pool.fault.is_none()) {
        let key = format!("{}{}", keys::POD_POOL_PREFIX, pool.id.name);
        let wanted = pool.pod_rules().is_some_and(|rules| rules.reaches(&node.internal_ips)).then_some("true");
        if node.labels.get(&key).map(String::as_str) != wanted {
            changes.insert(key, wanted.into());
        }
    }
    changes
}
