//! Node creates, and the part of them that the controller shares.

use async_trait::async_trait;
use cadastre_core::{Kind, Reason, Refusal, Request, list};
use cadastre_ledger::assign::Grant;
use serde_json::Value;

use super::{demand::NodeDemand, object::NodeObject, taint};
use crate::{
    admission::{Call, Hook, Options, Outcome, Route, read},
    document::{set, set_plural},
    pod_ip::node_labels,
    watched::Ledger,
};

/// What the node needs, once it has the labels that decide its pool.
pub fn request(options: &Options, node: &NodeObject) -> Result<(Request, NodeDemand), Refusal> {
    let missing = list(options.wait_for_node_labels.iter().filter(|key| !node.metadata.labels.contains_key(*key)));
    if !missing.is_empty() && !node.brings_blocks() {
        return Err(Reason::WaitingForLabels.because(format!(
            "node/{} gets no block until it has the labels {missing}, since a block cannot be changed; add them",
            node.metadata.name
        )));
    }
    node.request()
}

pub fn write_blocks(object: &mut Value, grant: &Grant) {
    set_plural(object, "podCIDR", &grant.picks.iter().map(|pick| pick.address.to_string()).collect::<Vec<_>>());
}

pub struct NodeHook(pub Options);

#[async_trait]
impl Hook for NodeHook {
    fn route(&self) -> Route {
        Route { name: "node", path: "/mutate/nodes", kind: Some("Node"), operations: &["CREATE"] }
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        if !self.0.assigns_node_blocks {
            return Ok(());
        }
        let node: NodeObject = call.read_named(ledger, Kind::Node)?;
        let facts = node.facts();
        for (key, value) in ledger.read(|index| node_labels::at_birth(index.layout(), &facts)) {
            set(&mut call.object, &["metadata", "labels", &key], value);
        }
        let (request, mut demand) = request(&self.0, &node)?;
        let grant = call.assign(ledger, request, &mut demand).await?;
        if !node.brings_blocks() {
            write_blocks(&mut call.object, &grant);
        }
        taint::lift(&mut call.object);
        Ok(())
    }

    /// A node that we cannot serve now still joins, and the controller serves it later. Only what its author wrote
    /// can be refused, and a kubelet writes neither a block nor a pool.
    fn outcome(&self, _: &Ledger, call: &mut Call, refusal: Refusal) -> Outcome {
        let is_blockless = read::<NodeObject>(&call.object).is_ok_and(|node| !node.brings_blocks());
        match refusal.reason {
            _ if !is_blockless => Outcome::Deny(refusal),
            Reason::UnknownPool | Reason::PoolMismatch | Reason::Invalid => Outcome::Deny(refusal),
            // The API server gives the 409 itself, so a kubelet's restart is just as it would be without us.
            Reason::AlreadyExists => Outcome::Admit,
            _ => {
                call.warnings.push(format!("Cadastre: admitted without a podCIDR: {refusal}"));
                if self.0.taints_nodes_without_block {
                    taint::add(&mut call.object);
                }
                Outcome::Admit
            }
        }
    }

    /// A kubelet sends a create at every start.
    fn expects(&self, reason: Reason) -> bool {
        reason == Reason::AlreadyExists
    }
}
