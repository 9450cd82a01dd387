//! The admission of pods.
//!
//! | Hook | Is called for | While we are down |
//! |---|---|---|
//! | [`copy`] | The create of a pod that has our marks on it already | The chart's policy refuses one with addresses |
//! | [`create`] | The create of a pod that asks for a floating IP | It fails |
//! | [`binding`] | Every binding in a namespace that opted in | It fails |
//! | [`update`] | An update that changes something of ours | It is left to the API server and the chart's policy |
//! | [`pinning`] | A write that names an address in a CNI's annotation, if the chart asks for that | It fails |

mod as_written;
mod binding;
mod cni_annotations;
mod copy;
mod create;
mod pinning;
mod placement;
mod update;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use cadastre_api::keys;
use cadastre_core::{Owner, Pool, Reason, Refusal, Request};
use serde_json::{Value, json};

use self::as_written::AsWritten;
pub use self::{copy::take_off_ours, placement::check_placement};
use super::{delivery, demand::PodDemand, hosts::Host, object::PodObject, steering::Steered};
use crate::{
    admission::{Call, Hook, Options},
    document::{annotate, remove, set},
    watched::Ledger,
};

pub fn all(options: &Options) -> Vec<Box<dyn Hook>> {
    vec![
        Box::new(copy::CopyHook),
        Box::new(create::PodHook { galaxy_compat: options.galaxy_compat, steered: Steered::default() }),
        Box::new(binding::BindingHook),
        Box::new(update::UpdateHook),
        Box::new(pinning::PinningHook),
    ]
}

/// No node offers Galaxy's resource, so a pod that kept it would never be scheduled. That and our label are seen to
/// even if Galaxy's annotations cannot be read.
fn translate_galaxy(object: &mut Value, pod: &mut PodObject) -> Result<(), Refusal> {
    for pointer in pod.galaxy_resources() {
        remove(object, &pointer, keys::GALAXY_RESOURCE);
    }
    set(object, &["metadata", "labels", keys::FLOATING_IP], json!("true"));
    pod.translate_galaxy()?;
    for key in [keys::POD_GROUP, keys::RELEASE_POLICY, keys::REQUEST] {
        if let Some(value) = pod.metadata.annotations.get(key) {
            annotate(object, key, value.clone());
        }
    }
    Ok(())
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
    let own = &pod.metadata.annotations;
    let mut as_written = AsWritten::on(own);
    for (key, value) in delivery::annotations(&pod.metadata, &picks)? {
        as_written.note(key, own.get(key), &value);
        annotate(&mut call.object, key, value);
    }
    as_written.put_on(&mut call.object);
    Ok(picks.into_iter().filter_map(|pick| pick.pool).collect())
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
