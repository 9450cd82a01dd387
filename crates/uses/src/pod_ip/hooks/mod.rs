//! Pod creates and bindings.

use std::sync::Arc;

use async_trait::async_trait;
use cadastre_api::keys;
use cadastre_core::{Delivery, Kind, Owner, Pool, Reason, Refusal, Request, list};
use serde_json::json;

use super::{affinity, delivery, demand::PodDemand, hosts::Host, object::PodObject, steering::Steered};
use crate::{
    admission::{Call, Hook, Options, Route},
    document::{annotate, remove, set, text},
    watched::{Index, Ledger},
};

pub fn all(options: &Options) -> Vec<Box<dyn Hook>> {
    vec![Box::new(PodHook { galaxy_compat: options.galaxy_compat, steered: Steered::default() }), Box::new(BindingHook)]
}

struct PodHook {
    galaxy_compat: bool,
    steered: Steered,
}

#[async_trait]
impl Hook for PodHook {
    fn route(&self) -> Route {
        Route { name: "pod", path: "/mutate/pods", kind: Some("Pod"), operations: &["CREATE"] }
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        let mut pod: PodObject = call.read_named(ledger, Kind::Pod)?;
        // A copy of a pod, such as a restored one, comes with its original's addresses.
        if remove(&mut call.object, "/metadata/annotations", keys::ADDRESSES) {
            call.warnings
                .push(format!("Cadastre: only Cadastre writes the annotation {}, so it was dropped", keys::ADDRESSES));
        }
        if self.galaxy_compat && !pod.galaxy_resources().is_empty() {
            translate_galaxy(call, &mut pod)?;
        }
        if !pod.is_floating() {
            return Ok(());
        }
        delivery::check_annotations(&pod.metadata)?;
        if let Some(node) = pod.node_name() {
            let (request, demand) = pod.request(Some(host(ledger, node).await?))?;
            return claim(ledger, call, &pod, request, demand).await.map(drop);
        }

        let (request, demand) = pod.request(None)?;
        let mut steering = self.steered.steer(ledger, request.clone(), demand.clone(), call.mode()).await?;
        // Kube-OVN gives a pod its address as soon as it is created.
        if steering
            .iter()
            .flatten()
            .filter_map(|pool| pool.pod_rules())
            .any(|rules| rules.delivery == Delivery::KubeOvn)
        {
            steering = claim(ledger, call, &pod, request, demand).await?.into_iter().map(|pool| vec![pool]).collect();
        }
        affinity::require(&mut call.object, &steering)
    }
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

/// The annotations of a Binding are merged into its pod, in the same write as the node's name.
struct BindingHook;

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
        claim(ledger, call, &pod, Request { uid: Some(pod.metadata.uid.clone()), ..request }, demand).await.map(drop)
    }
}

/// Claims the pod's addresses, writes them on the object, and returns their pools.
async fn claim(
    ledger: &Ledger,
    call: &mut Call,
    pod: &PodObject,
    request: Request,
    mut demand: PodDemand,
) -> Result<Vec<Arc<Pool>>, Refusal> {
    let picks = call.assign(ledger, request, &mut demand).await?.picks;
    for (key, value) in delivery::annotations(&pod.metadata, &picks)? {
        annotate(&mut call.object, key, value);
    }
    Ok(picks.into_iter().filter_map(|pick| pick.pool).collect())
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

async fn host(ledger: &Ledger, name: &str) -> Result<Host, Refusal> {
    let node: Owner = format!("node/{name}")
        .parse()
        .map_err(|_| Reason::Invalid.because(format!("{name:?} is not a node's name")))?;
    let known = ledger.read(|index| Host::new(name, index.live(&node).map(Arc::as_ref)));
    if known.internal_ips.is_empty() {
        Ok(Host::new(name, ledger.store().read_owner(&node).await?.as_ref()))
    } else {
        Ok(known)
    }
}
