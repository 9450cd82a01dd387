//! Pods. A create is checked and steered to the right nodes; the claim is made once the node is
//! known, so the stock scheduler chooses it and a Pending pod holds nothing.

use std::sync::Arc;

use cadastre_api::{
    keys,
    objects::{NodeObject, PodObject},
};
use cadastre_core::{Delivery, Host, Kind, Owner, Pool, Reason, Refusal, Request, list};
use serde_json::json;

use super::{
    affinity, delivery,
    document::{annotate, remove, set, text},
    review::Call,
};
use crate::context::Context;

pub async fn admit(context: &Context, call: &mut Call) -> Result<(), Refusal> {
    let mut pod: PodObject = call.read_named(context, Kind::Pod)?;
    // A copy of a pod, such as a restored one, comes with its original's addresses.
    if remove(&mut call.object, "/metadata/annotations", keys::ADDRESSES) {
        call.warnings
            .push(format!("Cadastre: only Cadastre writes the annotation {}, so it was dropped", keys::ADDRESSES));
    }
    if context.options.galaxy_compat && !pod.galaxy_resources().is_empty() {
        translate_galaxy(call, &mut pod)?;
    }
    if !pod.is_floating() {
        return Ok(());
    }
    delivery::check_annotations(&pod.metadata)?;
    if let Some(node) = pod.node_name() {
        let request = pod.request(Some(host(context, node).await?))?;
        return claim(context, call, &pod, request).await.map(drop);
    }

    let request = pod.request(None)?;
    let mut placement = context.ledger.steer(request.clone(), call.is_dry_run()).await?;
    // Kube-OVN gives a pod its address as soon as it is created.
    if placement.iter().flatten().filter_map(|pool| pool.pod_rules()).any(|rules| rules.delivery == Delivery::KubeOvn) {
        placement = claim(context, call, &pod, request).await?.into_iter().map(|pool| vec![pool]).collect();
    }
    affinity::require(&mut call.object, &placement)
}

/// No node offers Galaxy's resource, so a pod that kept it would never be scheduled.
fn translate_galaxy(call: &mut Call, pod: &mut PodObject) -> Result<(), Refusal> {
    pod.translate_galaxy()?;
    for pointer in pod.galaxy_resources() {
        remove(&mut call.object, &pointer, keys::GALAXY_RESOURCE);
    }
    set(&mut call.object, &["metadata", "labels", keys::FLOATING_IP], json!("true"));
    for key in [keys::POD_GROUP, keys::RELEASE_POLICY, keys::REQUEST] {
        if let Some(value) = pod.metadata.annotations.get(key) {
            annotate(&mut call.object, key, value.clone());
        }
    }
    Ok(())
}

/// Annotations on a Binding are merged into its pod, in the same write as the node's name.
pub async fn bind(context: &Context, call: &mut Call) -> Result<(), Refusal> {
    if !call.object["metadata"]["annotations"][keys::ADDRESSES].is_null() {
        return Err(Reason::Invalid
            .because(format!("only Cadastre writes the annotation {}; remove it from the binding", keys::ADDRESSES)));
    }
    let owner = call
        .owner(Kind::Pod)
        .to_string()
        .parse::<Owner>()
        .map_err(|error| Reason::Invalid.because(error.to_string()))?;
    let pod: Option<PodObject> = context.ledger.store().read_object(&owner).await?;
    let wanted_uid = text(&call.object, &["metadata", "uid"]);
    let Some(pod) = pod.filter(|pod| wanted_uid.is_empty() || pod.metadata.uid == wanted_uid) else {
        return Err(Reason::Invalid.because(format!("the {owner} that this binding is for no longer exists")));
    };
    // The answer must not land on a replacement of the same name.
    set(&mut call.object, &["metadata", "uid"], json!(pod.metadata.uid));
    // The API server itself refuses to bind a pod that is bound already or is being deleted.
    if !pod.is_floating() || pod.node_name().is_some() || pod.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }

    let host = host(context, text(&call.object, &["target", "name"])).await?;
    if !pod.assigned().is_empty() {
        return check_assigned(context, &pod, &owner, &host);
    }
    let request = Request { uid: Some(pod.metadata.uid.clone()), ..pod.request(Some(host))? };
    claim(context, call, &pod, request).await.map(drop)
}

/// Claims the pod's addresses, writes them on the object, and returns their pools.
async fn claim(
    context: &Context,
    call: &mut Call,
    pod: &PodObject,
    request: Request,
) -> Result<Vec<Arc<Pool>>, Refusal> {
    let grant = call.assign(context, request).await?;
    for (key, value) in delivery::annotations(&pod.metadata, &grant.addresses)? {
        annotate(&mut call.object, key, value);
    }
    Ok(grant.addresses.into_iter().filter_map(|assigned| assigned.pool).collect())
}

/// For a pod that got its addresses at create.
fn check_assigned(context: &Context, pod: &PodObject, owner: &Owner, host: &Host) -> Result<(), Refusal> {
    let index = context.ledger.index();
    // Its create may have passed us by, if a later webhook added the label.
    for address in pod.assigned() {
        let claim = index.space().get(address).and_then(|slot| slot.claim());
        if let Some(claim) = claim.filter(|claim| claim.owner.as_ref() != Some(owner)) {
            return Err(Reason::Taken
                .because(format!("the pod has {address}, which is claimed for {}; delete the pod", claim.holder())));
        }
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

async fn host(context: &Context, name: &str) -> Result<Host, Refusal> {
    let node: Owner = format!("node/{name}")
        .parse()
        .map_err(|_| Reason::Invalid.because(format!("{name:?} is not a node's name")))?;
    let known = context.ledger.index().live(&node).and_then(|live| live.node()).map(|facts| facts.internal_ips.clone());
    let internal_ips = match known.filter(|ips| !ips.is_empty()) {
        Some(ips) => ips,
        None => context.ledger.store().read_object::<NodeObject>(&node).await?.unwrap_or_default().host().internal_ips,
    };
    Ok(Host { name: name.into(), internal_ips })
}
