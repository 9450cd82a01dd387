//! An update by someone who does not know what we wrote, such as a second `kubectl apply`.
//!
//! It brings the author's affinity, annotations and resources in place of ours. The API server would refuse the changed
//! spec, and store the annotations without the pod's address. So ours are put back.

use std::collections::BTreeSet;

use async_trait::async_trait;
use cadastre_api::keys;
use cadastre_core::{Address, Refusal, list};
use cadastre_ledger::plan::{Pick, PickSource};
use serde_json::{Value, json};

use super::{
    as_written::AsWritten,
    cni_annotations::{addresses_in, is_a_result, is_a_status, put},
    take_off_ours, translate_galaxy,
};
use crate::{
    admission::{Call, Hook, Outcome, Route, read},
    document::{remove, set},
    object::Meta,
    pod_ip::{PodObject, affinity, delivery},
    watched::Ledger,
};

pub struct UpdateHook;

#[async_trait]
impl Hook for UpdateHook {
    fn route(&self) -> Route {
        Route { name: "pod-update", path: "/mutate/pod-updates", kind: Some("Pod"), operations: &["UPDATE"] }
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        let stored: PodObject = read(&call.old_object)?;
        let pick = |address| {
            let pool = ledger.read(|index| index.pool_of(address).cloned());
            Pick { address, pool, source: PickSource::Named, position: 0 }
        };
        let picks: Vec<Pick> = stored.assigned().into_iter().map(pick).collect();
        call.warnings.extend(put_back_ours(&mut call.object, &call.old_object, &picks)?);
        Ok(())
    }

    /// It only helps, so it refuses nothing.
    fn outcome(&self, _: &Ledger, _: &mut Call, refusal: Refusal) -> Outcome {
        Outcome::Fail(refusal)
    }
}

/// Returns warnings. `picks` are the stored pod's addresses.
pub(super) fn put_back_ours(object: &mut Value, old_object: &Value, picks: &[Pick]) -> Result<Vec<String>, Refusal> {
    let (stored, mut pod): (PodObject, PodObject) = (read(old_object)?, read(object)?);
    let [stored_token, token] = [&stored, &pod].map(|pod| pod.metadata.annotations.get(keys::CLAIM_TOKENS).cloned());
    // A restored pod's manifest is that of its original, and gets what it got at the create.
    if token != stored_token && token.is_some() {
        if take_off_ours(object)?.has_the_originals_node {
            match stored.node_name() {
                Some(node) => set(object, &["spec", "nodeName"], node),
                None => drop(remove(object, "/spec", "nodeName")),
            }
        }
        pod = read(object)?;
    }
    put_back_affinity(object, old_object, &AsWritten::on(&stored.metadata.annotations));
    if stored.is_floating() && stored.galaxy_resources().is_empty() && !pod.galaxy_resources().is_empty() {
        // The pod has been admitted, so an annotation of Galaxy's that cannot be read no longer matters.
        translate_galaxy(object, &mut pod).ok();
    }

    let mut meta = pod.metadata.clone();
    // An edit of `addresses` alone is no oversight, and the chart's policy refuses it.
    if token != stored_token {
        let before = &stored.metadata.annotations;
        let results = before.keys().map(String::as_str).filter(|key| is_a_result(key, before));
        for key in results.chain([keys::ADDRESSES, keys::CLAIM_TOKENS]) {
            put(&mut meta.annotations, key, before.get(key).cloned());
        }
    }
    let warnings = put_back_deliveries(&mut meta, &stored, picks);
    if meta.annotations != pod.metadata.annotations {
        set(object, &["metadata", "annotations"], json!(meta.annotations));
    }
    Ok(warnings)
}

fn put_back_affinity(object: &mut Value, stored: &Value, as_written: &AsWritten) {
    let wanted = affinity::own(object, 0);
    // What version 0.1.0 added, to this pod or to the one whose manifest is applied, cannot be told for certain from the
    // author's own. So each reading is tried, unless a scheduling gate allows the change.
    let is_certain = as_written.affinity || stored["spec"]["schedulingGates"][0].is_object();
    let mut readings = 0..=if as_written.affinity { 0 } else { affinity::MOST_IN_A_TERM };
    let is_unchanged = readings.any(|unmarked| {
        wanted == affinity::own(stored, unmarked)
            || (!is_certain && affinity::own(object, unmarked) == affinity::own(stored, 0))
    });
    if is_unchanged {
        affinity::take_from(object, stored);
    } else if affinity::has_marked(stored)
        && !affinity::has_marked(object)
        && let Some(extended) = affinity::extended(stored, &wanted)
    {
        affinity::take_from(object, &extended);
    }
}

/// Keeps the pod's addresses in the annotations that its CNI reads, and returns warnings.
fn put_back_deliveries(meta: &mut Meta, stored: &PodObject, picks: &[Pick]) -> Vec<String> {
    let (before, assigned) = (&stored.metadata.annotations, stored.assigned());
    let ours_in = |key: &str, value: &str| -> BTreeSet<Address> {
        addresses_in(key, value).into_iter().filter(|address| assigned.contains(address)).collect()
    };
    let mut as_written = AsWritten::on(before);
    let noted: BTreeSet<String> = as_written.keys().cloned().collect();
    let afresh = delivery::annotations(meta, picks).unwrap_or_default();
    let mut warnings = Vec::new();
    for (key, was) in before {
        let (ours, now) = (ours_in(key, was), meta.annotations.get(key).cloned());
        let has_ours = |value: &String| ours_in(key, value) == ours;
        if (!noted.contains(key) && (ours.is_empty() || is_a_status(key))) || now.as_ref() == Some(was) {
            continue;
        }
        if as_written.had(key, now.as_ref()) {
            meta.annotations.insert(key.clone(), was.clone());
            continue;
        }
        // The CNI itself may have added to it.
        if now.as_ref().is_some_and(has_ours) {
            continue;
        }
        let merged = afresh.iter().find(|(written, value)| written == key && has_ours(value));
        let value = merged.map_or(was, |(_, value)| value);
        let kept: BTreeSet<Address> = addresses_in(key, value).into_iter().collect();
        if addresses_in(key, now.as_deref().unwrap_or_default()).iter().any(|address| !kept.contains(address)) {
            warnings.push(format!(
                "Cadastre: {key} keeps {}; a pod gets other addresses only by being created again",
                list(&ours)
            ));
        }
        if noted.contains(key) || value != was {
            as_written.note(key, now.as_ref(), value);
        }
        meta.annotations.insert(key.clone(), value.clone());
    }
    put(&mut meta.annotations, keys::AS_WRITTEN, as_written.text());
    warnings
}
