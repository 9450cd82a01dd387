//! Reading what a pod belongs to: its owner reference, and the owners themselves.

use std::ops::RangeInclusive;

use cadastre_core::{Controller, Link, Reason, Refusal, Scale, Workload};
use serde_json::Value;

use super::migration;
use crate::object::Meta;

/// Beyond this many, a workload's gaps count as not stated.
const MOST_GAPS: usize = 1024;

/// The owner that an object names. It is filed in `namespace`, even if its kind has none.
fn controller_in(object: &Meta, namespace: &str) -> Result<Option<Controller>, Refusal> {
    let references = &object.owner_references;
    let controller = references.iter().find(|reference| reference.controller == Some(true)).or(references.first());
    let Some(controller) = controller else { return Ok(None) };
    // These go on each claim, and the API server does not bound them. No real object has longer ones.
    for (field, text, most) in [
        ("name", &controller.name, 253),
        ("kind", &controller.kind, 63),
        ("apiVersion", &controller.api_version, 317),
        ("uid", &controller.uid, 128),
    ] {
        if text.len() > most {
            return Err(Reason::Invalid.because(format!(
                "metadata.ownerReferences has a {field} of {} bytes, and the limit is {most}; name the pod's real owner",
                text.len()
            )));
        }
    }
    let workload = Workload {
        api_version: controller.api_version.clone(),
        kind: controller.kind.clone(),
        namespace: namespace.into(),
        name: controller.name.clone(),
        stable_names: false,
    };
    Ok(Some(Controller { workload, uid: controller.uid.clone() }))
}

pub(super) fn controller_of(pod: &Meta) -> Result<Option<Controller>, Refusal> {
    let Some(mut controller) = controller_in(pod, &pod.namespace)? else { return Ok(None) };
    controller.workload.stable_names = match controller.workload.kind.as_str() {
        "StatefulSet" => true,
        // Argo names a Workflow's pods itself, but after a run that never comes again.
        "ReplicaSet" | "ReplicationController" | "DaemonSet" | "Job" | "Workflow" | migration::INSTANCE => false,
        _ => !has_generated_name(pod),
    };
    Ok(Some(controller))
}

/// What the pod's own metadata suggests, for where nothing may be read. No address is given on the strength of this.
pub(super) fn suggested_workload(pod: &Meta, Controller { workload, .. }: &Controller) -> Workload {
    // A Deployment names each ReplicaSet after itself and the hash.
    let hash = pod.labels.get("pod-template-hash").filter(|_| workload.kind == "ReplicaSet");
    match hash.and_then(|hash| workload.name.strip_suffix(hash.as_str())?.strip_suffix('-')) {
        Some(name) => Workload { kind: "Deployment".into(), name: name.into(), ..workload.clone() },
        None => workload.clone(),
    }
}

/// The API server keeps 58 characters of the prefix and adds five.
fn has_generated_name(pod: &Meta) -> bool {
    let prefix = pod.generate_name.get(..58).unwrap_or(&pod.generate_name);
    !prefix.is_empty() && pod.name.strip_prefix(prefix).is_some_and(|suffix| suffix.len() == 5)
}

/// Reads an owner of a pod in `namespace`. A reference that no real object could have ends the chain.
pub fn read_link(owner: &Meta, namespace: &str) -> Link {
    let is_controlled = owner.owner_references.iter().any(|reference| reference.controller == Some(true));
    // Kubernetes' own workloads mark what they control. Any other reference to one only ties two lifetimes together.
    let counts = |above: &Controller| is_controlled || !["apps", "batch"].contains(&above.workload.group());
    Link { uid: owner.uid.clone(), controller: controller_in(owner, namespace).ok().flatten().filter(counts) }
}

/// Reads the fields that Kubernetes' workloads, and most that imitate them, have.
pub fn read_scale(workload: &Value) -> Scale {
    let count = |pointer| {
        workload.pointer(pointer).and_then(Value::as_u64).map(|count| u32::try_from(count).unwrap_or(u32::MAX))
    };
    // A DaemonSet's pod runs on, and keeps its address, on a node that has been tainted since.
    let nodes = count("/status/desiredNumberScheduled")
        .map(|desired| desired.saturating_add(count("/status/numberMisscheduled").unwrap_or(0)));
    let machine = migration::is_machine(workload).then_some(1);
    let replicas = count("/spec/replicas").or(count("/spec/parallelism")).or(nodes).or(machine);
    let surge = |pointer| {
        let percent = || workload.pointer(pointer)?.as_str()?.strip_suffix('%')?.parse::<u32>().ok();
        count(pointer).or_else(|| Some(replicas?.saturating_mul(percent()?).div_ceil(100)))
    };
    let surges = [
        "/spec/strategy/rollingUpdate/maxSurge",
        "/spec/updateStrategy/rollingUpdate/maxSurge",
        "/spec/updateStrategy/maxSurge",
        "/spec/strategy/canary/maxSurge",
    ];
    Scale {
        replicas,
        surge: surges.into_iter().find_map(surge).unwrap_or(0),
        first_ordinal: count("/spec/ordinals/start").unwrap_or(0),
        gaps: read_gaps(workload),
    }
}

/// Kubernetes' own StatefulSet has none. OpenKruise's lists them, as numbers or as ranges such as `"3-5"`.
fn read_gaps(workload: &Value) -> Option<Vec<RangeInclusive<u32>>> {
    if workload["apiVersion"] == "apps/v1" {
        return Some(Vec::new());
    }
    let gap = |entry: &Value| {
        let text = entry.as_str().map_or_else(|| entry.to_string(), Into::into);
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        Some(first.trim().parse::<u32>().ok()?..=last.trim().parse().ok()?).filter(|gap| !gap.is_empty())
    };
    let entries = workload["spec"]["reserveOrdinals"].as_array().filter(|entries| entries.len() <= MOST_GAPS)?;
    let mut gaps: Vec<_> = entries.iter().map(gap).collect::<Option<_>>()?;
    gaps.sort_by_key(|gap| *gap.start());
    gaps.dedup_by(|next, gap| {
        let overlaps = next.start() <= gap.end();
        if overlaps {
            *gap = *gap.start()..=*gap.end().max(next.end());
        }
        overlaps
    });
    Some(gaps)
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::damaged;
    use proptest::{collection::vec, prelude::*, sample::select};
    use serde_json::json;

    use super::*;

    fn ordinal() -> impl Strategy<Value = u32> {
        prop_oneof![3 => 0..12_u32, 1 => select(&[1 << 31, u32::MAX - 1, u32::MAX][..])]
    }

    proptest! {
        #[test]
        fn fuzzed_gaps_leave_out_exactly_the_ordinals_that_are_listed(
            listed in vec((ordinal(), ordinal(), 0..3), 0..5),
            start in ordinal(),
            replicas in ordinal(),
            asked in ordinal(),
        ) {
            let spell = |&(one, other, style): &(u32, u32, i32)| match (one.min(other), one.max(other), style) {
                (first, _, 0) => (json!(first), first..=first),
                (first, last, 1) => (json!(format!("{first}-{last}")), first..=last),
                (first, last, _) => (json!(format!("{first} - {last}")), first..=last),
            };
            let (entries, meant): (Vec<_>, Vec<_>) = listed.iter().map(spell).unzip();
            let spec = json!({"replicas": replicas, "ordinals": {"start": start}, "reserveOrdinals": entries});
            let scale = read_scale(&json!({"spec": spec}));
            let has = |gaps: &[RangeInclusive<u32>]| gaps.iter().any(|gap| gap.contains(&asked));
            prop_assert_eq!(has(scale.gaps.as_ref().unwrap()), has(&meant));
            let is_included = scale.includes(&format!("db-{asked}"), 0);
            prop_assert!(!is_included || (asked >= start && !has(&meant)));
            prop_assert!(is_included || asked < start || has(&meant) || asked - start >= replicas);
        }

        #[test]
        fn fuzzed_gaps_are_in_order_and_apart_or_not_stated(
            entries in damaged(Just(json!([7, "3-5", "4-9", "11-4294967295"]))),
        ) {
            let gaps = read_gaps(&json!({"spec": {"reserveOrdinals": entries}})).unwrap_or_default();
            prop_assert!(gaps.iter().all(|gap| !gap.is_empty()));
            prop_assert!(gaps.windows(2).all(|pair| pair[0].end() < pair[1].start()), "{:?}", gaps);
        }

        #[test]
        fn fuzzed_links_lead_only_to_a_named_owner_of_bounded_size(
            references in damaged(Just(json!([
                {"apiVersion": "example.com/v1", "kind": "App", "name": "shop", "uid": "2"},
                {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "3", "controller": true},
            ]))),
        ) {
            let Ok(owner) = serde_json::from_value::<Meta>(json!({"uid": "1", "ownerReferences": references})) else {
                return Ok(());
            };
            let link = read_link(&owner, "a");
            prop_assert_eq!(&link.uid, "1");
            let Some(Controller { workload, uid }) = link.controller else { return Ok(()) };
            let is_marked = owner.owner_references.iter().any(|it| it.controller == Some(true));
            let mut eligible = owner.owner_references.iter().filter(|it| !is_marked || it.controller == Some(true));
            prop_assert!(eligible.any(|it| it.uid == uid && it.name == workload.name && it.kind == workload.kind));
            prop_assert!(is_marked || workload.group() != "apps");
            prop_assert!(
                workload.namespace == "a"
                    && workload.name.len() <= 253
                    && workload.kind.len() <= 63
                    && uid.len() <= 128
            );
        }
    }
}
