//! Galaxy's FloatingIP objects.

use cadastre_core::{Claim, Origin, Owner, Placement, Policy, Workload};

use super::bundle::Bundle;
use crate::{files::Cursor, names};

pub fn read(bundle: &mut Bundle, at: &Cursor) {
    let (metadata, spec) = (at.get("metadata"), at.get("spec"));
    let (name, key, policy) = (metadata.get("name"), spec.get("key"), spec.get("policy"));
    let address = name.checked(&mut bundle.problems, names::address(name.text()));
    let reservation = |address| {
        let note = Some(format!("reserved in Galaxy {:.200}", key.text()).trim_end().into());
        Claim { note, ..Claim::new(address, None, Origin::Reserved) }
    };
    if metadata.value["labels"].get("reserved").is_some() {
        return address.map_or((), |address| bundle.add_claim(at, reservation(address)));
    }
    let number = if policy.value.is_null() { Some(0) } else { policy.value.as_u64() };
    let known = [(0, Policy::OnDelete), (1, Policy::WithWorkload), (2, Policy::Never)];
    let known = known.into_iter().find(|(known, _)| number == Some(*known)).map(|(_, policy)| policy);
    let policy =
        policy.checked(&mut bundle.problems, known.ok_or("it must be 0 (on delete), 1 (immutable) or 2 (never)"));
    let holder = key.value.as_str().and_then(Holder::of).ok_or_else(|| {
        format!("{} is not a Galaxy key such as sts_NS_APP_POD, dp_NS_APP_POD, dp_NS_APP_ or pool__NAME_", key.value)
    });
    let holder = key.checked(&mut bundle.problems, holder);
    if let (Some(address), Some(policy), Some(Holder { owner, workload, group })) = (address, policy, holder) {
        if owner.is_none() && group.is_none() {
            let until = format!("until you run `kubectl ipam release {address}` or reserve it for a pod instead");
            let Some(workload) = &workload else {
                bundle.warn(&key, format!("{} names no pod, so {address} is reserved for no one {until}", key.value));
                return bundle.add_claim(at, reservation(address));
            };
            if workload.stable_names {
                bundle.warn(&key, format!("{} names no pod of {workload}, so {address} is held {until}", key.value));
            }
        }
        // Galaxy never releases the addresses of a named pool.
        let policy = if group.is_some() { Policy::Never } else { policy };
        let placement =
            Placement { workload: workload.map(Into::into), group: group.map(Into::into), ..Placement::default() };
        bundle.add_claim(at, Claim { policy, placement, ..Claim::new(address, owner, Origin::Imported) });
    }
}

#[derive(Default)]
struct Holder {
    owner: Option<Owner>,
    workload: Option<Workload>,
    group: Option<String>,
}

impl Holder {
    fn of(key: &str) -> Option<Self> {
        let (group, key) = match key.strip_prefix("pool__") {
            Some(rest) => Self::split_off_group(rest).map(|(group, key)| (Some(group.into()), key))?,
            None => (None, key),
        };
        let [prefix, namespace, app, pod] = key.split('_').collect::<Vec<_>>()[..] else {
            return key.is_empty().then(|| Self { group, ..Self::default() });
        };
        let known = match prefix {
            "sts" => Some(("apps/v1", "StatefulSet", true)),
            "dp" => Some(("apps/v1", "Deployment", false)),
            "tapp" => Some(("apps.tkestack.io/v1", "TApp", true)),
            // A bare pod, or one of another kind: the address waits for the pod's name.
            _ => None,
        };
        let workload = match known {
            Some((api_version, kind, stable_names)) => Some(Workload {
                api_version: api_version.into(),
                kind: kind.into(),
                namespace: names::object_name(namespace).ok()?,
                name: names::object_name(app).ok()?,
                stable_names,
            }),
            None => None,
        };
        let owner = if pod.is_empty() { None } else { Some(format!("pod/{namespace}/{pod}").parse().ok()?) };
        Some(Self { owner, workload, group })
    }

    /// The name of Galaxy's pool is free text, and may have underscores too. The key after it has three, or is empty.
    fn split_off_group(text: &str) -> Option<(&str, &str)> {
        let before_a_key = text.rmatch_indices('_').nth(3).map(|(at, _)| (&text[..at], &text[at + 1..]));
        before_a_key.or_else(|| Some((text.strip_suffix('_')?, ""))).filter(|(group, _)| !group.is_empty())
    }
}
