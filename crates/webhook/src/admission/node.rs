//! Node creates, and the part of them that the controller shares.

use cadastre_api::objects::NodeObject;
use cadastre_core::{Kind, Reason, Refusal, Request, list};
use cadastre_ledger::Grant;
use serde_json::Value;

use super::{
    document::{set, set_plural},
    review::{Call, Outcome, read},
};
use crate::{context::Context, controllers::node_labels};

/// What the node needs, once it has the labels that decide its pool.
pub fn request(context: &Context, node: &NodeObject) -> Result<Request, Refusal> {
    let awaited = context.options.wait_for_node_labels.iter().filter(|key| !node.metadata.labels.contains_key(*key));
    let missing = list(awaited);
    if !missing.is_empty() && !node.brings_blocks() {
        return Err(Reason::WaitingForLabels.because(format!(
            "node/{} gets no block until it has the labels {missing}, since a block cannot be changed; add them",
            node.metadata.name
        )));
    }
    node.request()
}

pub fn write_blocks(object: &mut Value, grant: &Grant) {
    let blocks: Vec<String> = grant.addresses.iter().map(|assigned| assigned.address.to_string()).collect();
    set_plural(object, "podCIDR", &blocks);
}

pub(super) async fn admit(context: &Context, call: &mut Call) -> Result<(), Refusal> {
    let node: NodeObject = call.read_named(context, Kind::Node)?;
    let labels = node.live().node().map(|facts| node_labels::at_birth(context.ledger.index().layout(), facts));
    for (key, value) in labels.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        set(&mut call.object, &["metadata", "labels", &key], value);
    }
    let grant = call.assign(context, request(context, &node)?).await?;
    if !node.brings_blocks() {
        write_blocks(&mut call.object, &grant);
    }
    if !call.is_dry_run() {
        context.metrics.granted_blocks(&grant, context.ledger.index().layout());
    }
    Ok(())
}

/// A node that we cannot serve now still joins, and the controller serves it later. Only what
/// its author wrote can be refused, and a kubelet writes neither a block nor a pool.
pub(super) fn without_block(call: &mut Call, refusal: Refusal) -> Outcome {
    let is_blockless = read::<NodeObject>(&call.object).is_ok_and(|node| !node.brings_blocks());
    match refusal.reason {
        _ if !is_blockless => Outcome::Deny(refusal),
        Reason::UnknownPool | Reason::PoolMismatch | Reason::Invalid => Outcome::Deny(refusal),
        // The API server gives the 409 itself, so a kubelet's restart is just as it would be without us.
        Reason::AlreadyExists => Outcome::Admit,
        _ => {
            call.warnings.push(format!("Cadastre: admitted without a podCIDR: {refusal}"));
            Outcome::Admit
        }
    }
}
