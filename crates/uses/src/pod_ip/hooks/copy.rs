//! A pod that was made from another, as by a restore or `kubectl debug --copy-to`.
//!
//! It comes with all that we wrote on its original. That would give it the original's address, and tie it to the
//! original's nodes.

use async_trait::async_trait;
use cadastre_api::keys;
use cadastre_core::{Kind, PoolKind, Refusal, Request, list};
use cadastre_ledger::assign::add_namespace_labels;
use serde_json::{Value, json};

use super::{
    as_written::AsWritten,
    cni_annotations::{self, Annotations},
};
use crate::{
    admission::{Call, Hook, Outcome, Route, read},
    document::{set, text},
    pod_ip::{PodObject, affinity},
    watched::Ledger,
};

#[derive(Default)]
pub struct TakenOff {
    pub warnings: Vec<String>,
    /// Its `nodeName` is only where the scheduler put its original.
    pub has_the_originals_node: bool,
}

/// Leaves a new pod as its original's author wrote it. One that is no copy stays as it is.
pub fn take_off_ours(object: &mut Value) -> Result<TakenOff, Refusal> {
    let pod: PodObject = read(object)?;
    let (before, as_written) = (&pod.metadata.annotations, AsWritten::on(&pod.metadata.annotations));
    let was_served = before.contains_key(keys::CLAIM_TOKENS);

    // Version 0.1.0 did not mark its requirements, so they count as ours only on a pod that shows signs of it.
    let was_stored = was_served || (pod.is_floating() && !text(object, &["status", "phase"]).is_empty());
    let has_unmarked = was_stored && !as_written.affinity && affinity::has_unmarked(object);
    let was_steered = has_unmarked || affinity::has_marked(object);
    if was_steered {
        let addresses = Some(pod.assigned().len()).filter(|count| *count > 0).unwrap_or(affinity::MOST_IN_A_TERM);
        let own = affinity::own(object, if has_unmarked { addresses } else { 0 });
        affinity::take_from(object, &own);
    }

    let own = own_annotations(&pod);
    let dropped: Vec<&String> = before.keys().filter(|key| own.get(*key) != before.get(*key)).collect();
    let mut parts: Vec<String> = was_steered.then(|| "node affinity".into()).into_iter().collect();
    if !dropped.is_empty() {
        set(object, &["metadata", "annotations"], json!(own));
        parts.extend(dropped.into_iter().take(16).map(|key| key[..key.floor_char_boundary(128)].to_owned()));
    }
    let warning = format!("Cadastre: dropped what it or a CNI wrote for another pod, from {}", list(&parts));
    Ok(TakenOff {
        warnings: (!parts.is_empty()).then_some(warning).into_iter().collect(),
        has_the_originals_node: (was_steered || was_served) && !as_written.node_name && pod.node_name().is_some(),
    })
}

fn own_annotations(pod: &PodObject) -> Annotations {
    let mut annotations = pod.metadata.annotations.clone();
    let as_written = AsWritten::on(&annotations);
    let restored = as_written.to_restore(&annotations);
    // Kube-OVN adds the Subnet that it used, and would hold a copy to it. Only a note of ours could say that the author
    // had asked for it.
    if as_written.keys().next().is_none()
        && !pod.assigned().is_empty()
        && annotations.contains_key("ovn.kubernetes.io/allocated")
    {
        annotations.remove("ovn.kubernetes.io/logical_switch");
    }
    cni_annotations::drop_results(&mut annotations);
    for (key, own) in restored {
        cni_annotations::put(&mut annotations, key, own);
    }
    // This is for what has no note or was edited since, and for an author who had named that very address.
    cni_annotations::unpin(&mut annotations, &pod.assigned());
    for key in [keys::ADDRESSES, keys::CLAIM_TOKENS, keys::AS_WRITTEN] {
        annotations.remove(key);
    }
    annotations
}

/// For the copies that get no floating IP, since they lack the label or their namespace has not opted in.
pub struct CopyHook;

#[async_trait]
impl Hook for CopyHook {
    fn route(&self) -> Route {
        Route { name: "pod-copy", path: "/mutate/pod-copies", kind: Some("Pod"), operations: &["CREATE"] }
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        let owner = call.owner(Kind::Pod);
        let mut request = Request::new(PoolKind::Pod, &owner);
        if read::<PodObject>(&call.object)?.is_floating() {
            add_namespace_labels(ledger, &mut request).await?;
        }
        // The hook for floating IPs comes next, and must see for itself that this is a copy.
        if request.namespace_labels.get(keys::POD_IPS).is_none_or(|value| value != "enabled") {
            call.warnings.extend(take_off_ours(&mut call.object)?.warnings);
        }
        Ok(())
    }

    /// The chart's policy refuses a pod that still has addresses on it, and no other needs to be refused.
    fn outcome(&self, _: &Ledger, _: &mut Call, refusal: Refusal) -> Outcome {
        Outcome::Fail(refusal)
    }
}
