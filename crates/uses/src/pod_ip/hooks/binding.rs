//! A pod's binding, at which most pods get their addresses.

use std::sync::Arc;

use async_trait::async_trait;
use cadastre_api::keys;
use cadastre_core::{Kind, Owner, Pool, Reason, Refusal, Request, list};
use serde_json::json;

use super::{claim, host};
use crate::{
    admission::{Call, Hook, Route},
    document::{set, text},
    pod_ip::{Host, PodObject},
    watched::{Index, Ledger},
};

/// The annotations of a Binding are merged into its pod, in the same write as the node's name.
pub struct BindingHook;

#[async_trait]
impl Hook for BindingHook {
    fn route(&self) -> Route {
        Route { name: "binding", path: "/mutate/bindings", kind: Some("Binding"), operations: &["CREATE"] }
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        let invalid = |message: String| Reason::Invalid.because(message);
        if !call.object["metadata"]["annotations"][keys::ADDRESSES].is_null() {
            return Err(invalid(format!(
                "only Cadastre writes the annotation {}; remove it from the binding",
                keys::ADDRESSES
            )));
        }
        let owner = call.owner(Kind::Pod).to_string().parse::<Owner>().map_err(|error| invalid(error.to_string()))?;
        let pod: Option<PodObject> = ledger.store().read_object(&owner).await?;
        let is_as_wanted =
            |call: &Call, field, value: &str| ["", value].contains(&text(&call.object, &["metadata", field]));
        let Some(pod) = pod.filter(|pod| is_as_wanted(call, "uid", &pod.metadata.uid)) else {
            return Err(invalid(format!("the {owner} that this binding is for no longer exists")));
        };
        // The answer must not land on a replacement of the same name.
        set(&mut call.object, &["metadata", "uid"], json!(pod.metadata.uid));
        // The API server itself refuses to bind a pod that is bound already or is being deleted.
        if !pod.is_floating() || pod.node_name().is_some() || pod.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        let host = host(ledger, text(&call.object, &["target", "name"])).await?;
        if !pod.assigned().is_empty() {
            return ledger.read(|index| check_assigned(index, &pod, &owner, &host));
        }

        // Nor must addresses land on a pod that has been edited since we read it. Without its label no watch of ours
        // would show it, and the admission policy protects the label only once the pod has addresses.
        if !is_as_wanted(call, "resourceVersion", &pod.metadata.resource_version) {
            return Err(invalid(format!(
                "{owner} is not at the binding's resourceVersion; read the pod and bind it again"
            )));
        }
        set(&mut call.object, &["metadata", "resourceVersion"], json!(pod.metadata.resource_version));
        let (request, demand) = pod.request(Some(host))?;
        claim(ledger, call, &pod, Request { uid: Some(pod.metadata.uid.as_str().into()), ..request }, demand)
            .await
            .map(drop)
    }
}

/// This is for a pod that got its addresses at create.
fn check_assigned(index: &Index, pod: &PodObject, owner: &Owner, host: &Host) -> Result<(), Refusal> {
    // Its create may have passed us by, if a later webhook added the label.
    let mut claims = pod.assigned().into_iter().filter_map(|address| index.claim(address));
    if let Some(claim) = claims.find(|claim| claim.owner.as_ref() != Some(owner)) {
        let message = format!("the pod has {}, which is claimed for {}; delete the pod", claim.address, claim.holder());
        return Err(Reason::Taken.because(message));
    }
    let is_out_of_reach = |pool: &&Arc<Pool>| pool.pod_rules().is_some_and(|rules| !rules.reaches(&host.internal_ips));
    match pod.assigned().into_iter().filter_map(|address| index.pool_of(address)).find(is_out_of_reach) {
        Some(pool) => Err(Reason::Unreachable.because(format!(
            "the pod has {}, and node {} is outside the nodeSubnets of {}; run it on a node inside them",
            list(pod.assigned()),
            host.name,
            pool.id
        ))),
        None => Ok(()),
    }
}
