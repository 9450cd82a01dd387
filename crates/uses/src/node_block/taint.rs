//! The taint on a Node that has no block. Some CNIs let such a node turn Ready, and its pods then hang.
//!
//! A kubelet may also register with the taint, which covers an outage. So it is lifted whether or not we add it.

use std::time::Duration;

use cadastre_api::keys;
use cadastre_core::{Kind, Live, Owner, PoolKind};
use cadastre_ledger::{
    Changed, StoreError,
    queue::{self, Lane, Next, Reconciler},
};
use serde_json::{Value, json};

use crate::{
    admission::Options,
    document::{set, text},
    watched::Ledger,
};

const LONGEST_RETRY: Duration = Duration::from_secs(30);

fn other_taints(node: &Value) -> Vec<Value> {
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    taints.filter(|taint| taint["key"] != keys::NO_BLOCK).cloned().collect()
}

pub(super) fn add(node: &mut Value) {
    let taints = [other_taints(node), vec![json!({"key": keys::NO_BLOCK, "effect": "NoSchedule"})]].concat();
    set(node, &["spec", "taints"], taints);
}

pub(super) fn lift(node: &mut Value) {
    if node["spec"]["taints"].is_array() {
        let taints = other_taints(node);
        set(node, &["spec", "taints"], taints);
    }
}

/// Keeps the taint on the nodes that have no block, if the options ask for that, and off the others. Never returns.
pub async fn run(ledger: &Ledger, options: &Options) {
    queue::run(ledger, Taints { ledger, adds: options.taints_nodes_without_block && options.assigns_node_blocks })
        .await;
}

struct Taints<'a> {
    ledger: &'a Ledger,
    adds: bool,
}

impl Taints<'_> {
    fn is_wrong(&self, node: &Live) -> bool {
        let is_tainted = node.node().is_some_and(|facts| facts.tainted);
        if node.addresses.is_empty() { self.adds && !is_tainted } else { is_tainted }
    }

    async fn correct(&self, owner: &Owner) -> Result<(), StoreError> {
        let Some(mut node) = self.ledger.store().read_object::<Value>(owner).await? else { return Ok(()) };
        if text(&node, &["spec", "podCIDR"]).is_empty() {
            // The watch may still show the block of an earlier Node of this name.
            if !self.adds {
                return Ok(());
            }
            add(&mut node);
        } else {
            lift(&mut node);
        }
        // The list is replaced as a whole, so the version keeps us from undoing another's taint.
        let version = &node["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": node["spec"]["taints"]}});
        self.ledger.store().patch(owner, &patch).await.map(drop)
    }
}

impl Reconciler for Taints<'_> {
    type Key = Owner;
    const JOB: &'static str = "taint a node";
    const FIRST_RETRY: Duration = Duration::from_millis(100);

    fn affected(&self, changes: &[Changed]) -> Vec<(Owner, Lane)> {
        self.ledger.read(|index| {
            let mut nodes = Vec::new();
            for change in changes {
                match change {
                    Changed::Everything => nodes.extend(index.live_of(PoolKind::Node)),
                    Changed::Owner(owner) if owner.kind() == Kind::Node => nodes.extend(index.live(owner)),
                    _ => {}
                }
            }
            nodes.into_iter().filter(|node| self.is_wrong(node)).map(|node| (node.owner.clone(), Lane::Due)).collect()
        })
    }

    async fn reconcile(&self, owner: &Owner) -> Next {
        if !self.ledger.read(|index| index.live(owner).is_some_and(|node| self.is_wrong(node))) {
            return Next::Done;
        }
        match self.correct(owner).await {
            Ok(()) => Next::Done,
            Err(StoreError::Changed) => Next::Raced { longest: LONGEST_RETRY },
            Err(error) => Next::Retry { why: error.to_string(), longest: LONGEST_RETRY, lane: Lane::Due },
        }
    }
}
