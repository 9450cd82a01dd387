//! What a pod belongs to, and how large that is.

use cadastre_core::{Reason, Refusal, Scale, Workload};
use serde_json::Value;

use crate::object::Meta;

pub(super) fn workload_of(pod: &Meta) -> Result<Option<Workload>, Refusal> {
    let references = &pod.owner_references;
    let controller = references.iter().find(|reference| reference.controller == Some(true)).or(references.first());
    let Some(controller) = controller else { return Ok(None) };
    // These go on each claim, and the API server does not bound them. No real object has longer ones.
    for (field, text, most) in
        [("name", &controller.name, 253), ("kind", &controller.kind, 63), ("apiVersion", &controller.api_version, 317)]
    {
        if text.len() > most {
            return Err(Reason::Invalid.because(format!(
                "metadata.ownerReferences has a {field} of {} bytes, and the limit is {most}; name the pod's real owner",
                text.len()
            )));
        }
    }
    // A Deployment names each ReplicaSet after itself and the hash, which saves reading it.
    let hash = pod.labels.get("pod-template-hash").filter(|_| controller.kind == "ReplicaSet");
    let deployment = hash.and_then(|hash| controller.name.strip_suffix(hash.as_str())?.strip_suffix('-'));
    let stable_names = match controller.kind.as_str() {
        "StatefulSet" => true,
        "ReplicaSet" | "ReplicationController" | "DaemonSet" | "Job" => false,
        _ => !has_generated_name(pod),
    };
    Ok(Some(Workload {
        api_version: controller.api_version.clone(),
        kind: if deployment.is_some() { "Deployment".into() } else { controller.kind.clone() },
        namespace: pod.namespace.clone(),
        name: deployment.unwrap_or(&controller.name).into(),
        stable_names,
    }))
}

/// The API server keeps 58 characters of the prefix and adds five.
fn has_generated_name(pod: &Meta) -> bool {
    let prefix = pod.generate_name.get(..58).unwrap_or(&pod.generate_name);
    !prefix.is_empty() && pod.name.strip_prefix(prefix).is_some_and(|suffix| suffix.len() == 5)
}

/// Reads the fields that Kubernetes' workloads, and most that imitate them, have.
pub fn read_scale(workload: &Value) -> Scale {
    let count = |pointer| {
        workload.pointer(pointer).and_then(Value::as_u64).map(|count| u32::try_from(count).unwrap_or(u32::MAX))
    };
    let replicas =
        ["/spec/replicas", "/spec/parallelism", "/status/desiredNumberScheduled"].into_iter().find_map(count);
    let surge = |pointer| {
        let percent = || workload.pointer(pointer)?.as_str()?.strip_suffix('%')?.parse::<u32>().ok();
        count(pointer).or_else(|| Some(replicas?.saturating_mul(percent()?).div_ceil(100)))
    };
    let surges = ["/spec/strategy/rollingUpdate/maxSurge", "/spec/updateStrategy/rollingUpdate/maxSurge"];
    Scale {
        replicas,
        surge: surges.into_iter().find_map(surge).unwrap_or(0),
        first_ordinal: count("/spec/ordinals/start").unwrap_or(0),
    }
}
