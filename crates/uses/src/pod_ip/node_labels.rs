//! Labels each node with the pod pools that it can reach, and with those of them that have run out. Affinity can match
//! labels only.

use std::{collections::BTreeSet, time::Duration};

use cadastre_api::keys;
use cadastre_core::{Kind, Layout, NodeFacts, Owner, Pool, PoolKind, Text};
use cadastre_ledger::{
    Changed,
    queue::{self, Lane, Next, Reconciler},
};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::watched::{Index, Ledger};

const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Keeps every node's labels true. Never returns.
pub async fn run(ledger: &Ledger) {
    queue::run(ledger, NodeLabels { ledger, shortage: Mutex::default() }).await;
}

/// The labels for a Node that is being created, which spares each replica a patch.
pub(crate) fn at_birth(layout: &Layout, node: &NodeFacts) -> Map<String, Value> {
    label_changes(layout, &Shortage::default(), node).into_iter().filter(|(_, value)| !value.is_null()).collect()
}

/// The pools that the scheduler should be steered away from.
#[derive(Default)]
struct Shortage {
    full: BTreeSet<String>,
    /// Labelling every node of a subnet is dear, so a full pool is announced only once a pod may gain by that.
    announced: BTreeSet<String>,
}

impl Shortage {
    fn after(&self, index: &Index) -> Self {
        let layout = index.layout();
        let has_room = |pool: &Pool| {
            let mut open = layout.sources_of(Some(&pool.id)).filter(|source| source.closed_because().is_none());
            open.any(|source| source.next_free(index.space(), None, None, &[]).is_some())
        };
        let local = layout
            .pools_of(PoolKind::Pod)
            .filter(|pool| pool.pod_rules().is_some_and(|rules| !rules.node_subnets.is_empty()));
        let (with_room, without): (Vec<_>, Vec<_>) = local.partition(|pool| has_room(pool));
        let is_worthwhile = !with_room.is_empty() && index.uses.waiting_pods.contains_key(&None);
        let full: BTreeSet<String> = without.into_iter().map(|pool| pool.id.name.clone()).collect();
        Self { announced: if is_worthwhile { full.clone() } else { &self.announced & &full }, full }
    }
}

struct NodeLabels<'a> {
    ledger: &'a Ledger,
    shortage: Mutex<Shortage>,
}

impl Reconciler for NodeLabels<'_> {
    type Key = Owner;
    const JOB: &'static str = "label a node";
    const FIRST_RETRY: Duration = Duration::from_secs(1);

    fn affected(&self, changes: &[Changed]) -> Vec<(Owner, Lane)> {
        self.ledger.read(|index| {
            let (mut nodes, mut concerns_all) = (Vec::new(), false);
            for change in changes {
                match change {
                    Changed::Everything => concerns_all = true,
                    Changed::Pool(pool) => concerns_all |= pool.id.kind == PoolKind::Pod,
                    Changed::Owner(owner) if owner.kind() == Kind::Node => nodes.push(owner.clone()),
                    Changed::Owner(_)
                    | Changed::Address(_)
                    | Changed::Namespace(_)
                    | Changed::Layout
                    | Changed::DefaultRange => {}
                }
            }
            let mut shortage = self.shortage.lock();
            let now = shortage.after(index);
            for name in now.announced.difference(&shortage.announced).chain(shortage.full.difference(&now.full)) {
                nodes.extend(index.uses.nodes.labelled(&format!("{}{name}", keys::POD_POOL_PREFIX), "true").cloned());
            }
            *shortage = now;
            nodes.extend(index.live_of(PoolKind::Node).take_while(|_| concerns_all).map(|node| node.owner.clone()));
            nodes.into_iter().map(|node| (node, Lane::Due)).collect()
        })
    }

    async fn reconcile(&self, node: &Owner) -> Next {
        let labels = self
            .ledger
            .read(|index| Some(label_changes(index.layout(), &self.shortage.lock(), index.live(node)?.node()?)));
        let Some(labels) = labels.filter(|labels| !labels.is_empty()) else { return Next::Done };
        match self.ledger.store().patch(node, &json!({"metadata": {"labels": labels}})).await {
            Ok(_) => Next::Done,
            Err(error) => Next::Retry { why: error.to_string(), longest: LONGEST_RETRY, lane: Lane::Due },
        }
    }
}

/// A merge patch for the node's labels. A faulty pool's are left as they are.
fn label_changes(layout: &Layout, shortage: &Shortage, node: &NodeFacts) -> Map<String, Value> {
    let prefixes = [keys::POD_POOL_PREFIX, keys::FULL_POD_POOL_PREFIX];
    let has_no_pool = |key: &&Text| {
        let pool = prefixes.iter().find_map(|prefix| key.strip_prefix(prefix));
        pool.is_some_and(|pool| layout.pool(PoolKind::Pod, pool).is_none())
    };
    let mut changes: Map<String, Value> =
        node.labels.keys().filter(has_no_pool).map(|key| (key.to_string(), Value::Null)).collect();
    for pool in layout.pools_of(PoolKind::Pod).filter(|pool| pool.fault.is_none()) {
        let [reach_key, full_key] = prefixes.map(|prefix| format!("{prefix}{}", pool.id.name));
        let reaches = pool.pod_rules().is_some_and(|rules| rules.reaches(&node.internal_ips));
        let is_full = reaches
            && shortage.full.contains(&pool.id.name)
            && (shortage.announced.contains(&pool.id.name) || node.labels.contains_key(full_key.as_str()));
        for (key, wanted) in [(reach_key, reaches.then_some("true")), (full_key, is_full.then_some("true"))] {
            if node.labels.get(key.as_str()).map(Text::as_str) != wanted {
                changes.insert(key, wanted.into());
            }
        }
    }
    changes
}

#[cfg(test)]
mod tests;
