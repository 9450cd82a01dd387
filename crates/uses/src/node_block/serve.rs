//! Giving blocks to a Node that is stored without any. The controller and `kubectl ipam assign` both do this.

use cadastre_api::keys;
use cadastre_core::{Address, Owner, Reason, Refusal, Request};
use cadastre_ledger::{
    StoreError,
    assign::{Mode, assign},
};
use serde_json::{Value, json};

use super::{hook, object::NodeObject, taint};
use crate::{
    admission::{Options, read},
    watched::Ledger,
};

pub enum Served {
    /// In the order of `podCIDRs`.
    Given(Vec<Address>),
    Had(Vec<Address>),
    /// There is no such Node.
    Gone,
}

pub enum Failure {
    /// The Node changed between our read and our patch.
    Raced,
    /// No pool can serve the node as things stand.
    NotAvailable(Refusal),
    /// The API server failed or refused, as this says.
    Failed(String),
}

/// Claims a block of each family of the node's pool, and sets them all in one patch, since podCIDRs can be set only
/// once. The claims' watch must be followed meanwhile.
///
/// Any number of callers may race for one node. A patch carries the resourceVersion of a read that came before its
/// claim. So at most one patch lands, and whoever fences the Node outdates all that are still on their way. After a
/// failure, the next try gets the same claims, or they lapse after the grace.
pub async fn serve(ledger: &Ledger, options: &Options, owner: &Owner, mode: Mode) -> Result<Served, Failure> {
    let cluster = ledger.store();
    let failed = |error: StoreError| match error {
        StoreError::Changed => Failure::Raced,
        error => Failure::Failed(format!("cannot set the podCIDR of {owner}: {error}")),
    };
    let Some(mut stored) = cluster.read_object::<Value>(owner).await.map_err(failed)? else { return Ok(Served::Gone) };
    let node: NodeObject = read(&stored).map_err(|refusal| Failure::Failed(refusal.message))?;
    if node.brings_blocks() {
        return Ok(Served::Had(node.live().addresses.into()));
    }
    let (request, mut demand) = hook::request(options, &node).map_err(Failure::NotAvailable)?;
    let request = Request { uid: Some(node.metadata.uid.as_str().into()), ..request };
    let grant = assign(ledger, request, &mut demand, mode).await.map_err(|refusal| match refusal.reason {
        Reason::Unavailable => Failure::Failed(refusal.message),
        _ => Failure::NotAvailable(refusal),
    })?;
    let annotations = json!({keys::CLAIM_TOKENS: grant.token});
    let mut patch =
        json!({"metadata": {"resourceVersion": node.metadata.resource_version, "annotations": annotations}});
    hook::write_blocks(&mut patch, &grant);
    if node.facts().tainted {
        taint::lift(&mut stored);
        patch["spec"]["taints"] = stored["spec"]["taints"].take();
    }
    if mode == Mode::Write && cluster.patch(owner, &patch).await.map_err(failed)?.is_none() {
        return Ok(Served::Gone);
    }
    Ok(Served::Given(grant.picks.iter().map(|pick| pick.address).collect()))
}
