//! The Node, Service or pod that a manifest would lead to.

use cadastre_api::keys;
use cadastre_core::{Kind, Owner};
use cadastre_uses::document::{set, text};
use serde_json::{Value, json};

/// Stands for the characters that the API server or a controller would choose.
const GENERATED: &str = "xxxxx";
/// The API server keeps this much of a `generateName`.
const LONGEST_PREFIX: usize = 58;

#[derive(Clone, Debug)]
pub struct Subject {
    pub owner: Owner,
    pub object: Value,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Stored,
    Manifest,
    /// A workload's pod template.
    Template,
}

impl Subject {
    /// `None` if it is of a kind that leads to no address.
    pub fn of_manifest(manifest: &Value, default_namespace: &str) -> Option<Self> {
        let text = |field| manifest["metadata"][field].as_str().filter(|text| !text.is_empty());
        let generated = text("generateName").map(|prefix| format!("{prefix}{GENERATED}"));
        let name = text("name").map(Into::into).or(generated).unwrap_or_default();
        let is_core = manifest["apiVersion"].as_str().is_none_or(|version| !version.contains('/'));
        let (kind, mut object, name) = match manifest["kind"].as_str()? {
            "Node" if is_core => (Kind::Node, manifest.clone(), name),
            "Service" if is_core => (Kind::Service, manifest.clone(), name),
            "Pod" if is_core => (Kind::Pod, manifest.clone(), name),
            kind => first_pod(manifest, kind, &name).map(|(pod, name)| (Kind::Pod, pod, name))?,
        };
        let owner = Owner::new(kind, text("namespace").unwrap_or(default_namespace), &name);
        set(&mut object, &["metadata", "name"], name);
        set(&mut object, &["metadata", "namespace"], owner.namespace().unwrap_or_default());
        let origin = if manifest["kind"] == "Pod" || kind != Kind::Pod { Origin::Manifest } else { Origin::Template };
        Some(Self { owner, object, origin })
    }

    /// A later pod of the same workload, or a later object with the same `generateName`. `None` if its name is fixed.
    pub fn sibling(&self, number: u64) -> Option<Self> {
        let name = match self.owner.name().strip_suffix(GENERATED) {
            Some(prefix) if self.object["metadata"]["generateName"].is_string() => format!("{prefix}{number:x>5}"),
            _ if self.origin != Origin::Template => return None,
            _ => {
                let (set, first) = self.owner.name().rsplit_once('-')?;
                format!("{set}-{}", first.parse::<u64>().ok()?.checked_add(number)?)
            }
        };
        let mut sibling = self.clone();
        sibling.owner = Owner::new(self.owner.kind(), self.owner.namespace().unwrap_or_default(), &name);
        set(&mut sibling.object, &["metadata", "name"], name);
        Some(sibling)
    }

    /// A stored object as its author would send it again: without what it was given.
    pub fn of_stored(owner: Owner, mut object: Value) -> Self {
        let is_headless = object["spec"]["clusterIP"] == "None";
        if let Some(spec) = object["spec"].as_object_mut().filter(|_| !is_headless) {
            spec.retain(|field, _| !["podCIDR", "podCIDRs", "clusterIP", "clusterIPs"].contains(&field.as_str()));
        }
        set(&mut object, &["metadata", "annotations", keys::LAST_ADDRESSES], "");
        Self { owner, object, origin: Origin::Stored }
    }
}

/// The first pod of a workload, and its name.
fn first_pod(workload: &Value, kind: &str, name: &str) -> Option<(Value, String)> {
    let templates = ["/spec/template", "/spec/jobTemplate/spec/template"];
    let mut pod = templates
        .into_iter()
        .filter_map(|pointer| workload.pointer(pointer))
        .find(|pod| pod["spec"]["containers"].is_array() || pod["spec"]["domain"].is_object())?
        .clone();
    // A virtual machine's template has the labels, the annotations and the choice of nodes that its pod will have.
    if !pod["spec"]["containers"].is_array() {
        set(&mut pod, &["spec", "containers"], json!([]));
    }
    // Its real owner may be a ReplicaSet or a Job that is yet to be made. Only the top of that chain counts.
    let (api_version, uid) =
        (workload["apiVersion"].as_str().unwrap_or("apps/v1"), text(workload, &["metadata", "uid"]));
    let reference = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true});
    set(&mut pod, &["metadata", "ownerReferences"], json!([reference]));
    if kind == "StatefulSet" {
        return Some((pod, format!("{name}-{}", workload["spec"]["ordinals"]["start"].as_u64().unwrap_or(0))));
    }
    let prefix =
        if ["Deployment", "CronJob"].contains(&kind) { format!("{name}-{GENERATED}-") } else { format!("{name}-") };
    set(&mut pod, &["metadata", "generateName"], prefix.as_str());
    Some((pod, format!("{}{GENERATED}", &prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)])))
}

#[cfg(test)]
mod tests {
    use cadastre_uses::pod_ip::PodObject;
    use serde::Deserialize;

    use super::*;

    #[test]
    fn a_virtual_machine_leads_to_a_pod_with_its_templates_labels() {
        let template = json!({"metadata": {"labels": {keys::FLOATING_IP: "true"}}, "spec": {"domain": {}}});
        let manifest = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "metadata": {"name": "vm"}, "spec": {"template": template}});
        assert!(PodObject::deserialize(Subject::of_manifest(&manifest, "shop").unwrap().object).unwrap().is_floating());
    }

    #[test]
    fn only_a_name_that_kubernetes_chooses_has_siblings() {
        let template = json!({"ordinals": {"start": 3}, "template": {"spec": {"containers": []}}});
        for (manifest, expected) in [
            (json!({"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": template}), Some("db-15")),
            (json!({"kind": "Deployment", "metadata": {"name": "db"}, "spec": template}), Some("db-xxxxx-xxx12")),
            (json!({"kind": "Service", "metadata": {"generateName": "db-"}}), Some("db-xxx12")),
            (json!({"kind": "Pod", "metadata": {"name": "db-1"}}), None),
        ] {
            let sibling = Subject::of_manifest(&manifest, "shop").unwrap().sibling(12);
            assert_eq!(sibling.as_ref().map(|sibling| sibling.owner.name()), expected);
        }
    }

    #[test]
    fn a_workloads_pod_belongs_to_it_as_a_real_one_would() {
        for (kind, pod, stable_names) in [("StatefulSet", "db-3", true), ("Deployment", "db-xxxxx-xxxxx", false)] {
            let spec = json!({"ordinals": {"start": 3}, "template": {"metadata": 7, "spec": {"containers": []}}});
            let manifest = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "db"}, "spec": spec});
            let subject = Subject::of_manifest(&manifest, "shop").unwrap();
            let (request, _) = PodObject::deserialize(subject.object).unwrap().request(None).unwrap();
            let workload = request.placement.workload.clone().unwrap();
            assert_eq!(request.owner.to_string(), format!("pod/shop/{pod}"));
            assert_eq!((workload.to_string(), workload.stable_names), (format!("{kind} shop/db"), stable_names));
        }
    }
}
