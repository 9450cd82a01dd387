//! Finding a stored workload of any kind, as kubectl would.

use std::fmt;

use anyhow::{Context, Result};
use cadastre_core::{Kind, Owner};
use cadastre_uses::document::text;
use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::api::ListParams;
use serde_json::Value;

use super::subject::{Origin, Subject};
use crate::{api::Api, names};

/// `RESOURCE/NAME` or `RESOURCE/NAMESPACE/NAME`. The resource may be short or singular, and end in its group.
#[derive(Clone)]
pub struct WorkloadName {
    resource: String,
    namespace: Option<String>,
    name: String,
}

impl WorkloadName {
    pub fn parse(text: &str) -> Option<Self> {
        let (resource, path) = text.trim().split_once('/')?;
        let (namespace, name) = path.split_once('/').map_or((None, path), |(namespace, name)| (Some(namespace), name));
        Some(Self {
            resource: names::object_name(&resource.to_lowercase()).ok()?,
            namespace: namespace.map(names::object_name).transpose().ok()?,
            name: names::object_name(name).ok()?,
        })
    }

    pub async fn read(&self, api: &Api, default_namespace: &str) -> Result<Value> {
        let (wanted, group) = self.resource.split_once('.').unwrap_or((&self.resource, ""));
        let is_it = |resource: &APIResource| {
            let mut names =
                [&resource.name, &resource.singular_name].into_iter().chain(resource.short_names.iter().flatten());
            names.any(|name| name == wanted) || resource.kind.eq_ignore_ascii_case(wanted)
        };
        // The API server lists its own groups first, so `sts` is Kubernetes' own kind even if another has that name.
        let groups = api.client().list_api_groups().await.map_err(|error| api.failure(error))?.groups;
        let versions = groups.into_iter().filter_map(|group| Some(group.preferred_version?.group_version));
        let versions = ["v1".to_owned()].into_iter().chain(versions);
        let versions: Vec<String> =
            versions.filter(|version| group.is_empty() || version.starts_with(&format!("{group}/"))).collect();
        let namespace = self.namespace.as_deref().unwrap_or(default_namespace);
        let found = join_all(versions.iter().map(|version| collection(api, version, namespace, is_it))).await;
        let collection = found.into_iter().flatten().next().with_context(|| {
            format!("the cluster has no namespaced resource {:?}; `kubectl api-resources` lists them", self.resource)
        })?;
        api.get(&collection, &self.name).await?.with_context(|| {
            format!("there is no {self} in namespace {namespace}; to explain one before it exists, pass its manifest with -f")
        })
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.resource, self.name)
    }
}

/// The path of the resource in this version of a group. A group that does not answer counts as not having it.
async fn collection(api: &Api, version: &str, namespace: &str, is_it: impl Fn(&APIResource) -> bool) -> Option<String> {
    let (root, resources) = if version.contains('/') {
        ("apis", api.client().list_api_group_resources(version).await)
    } else {
        ("api", api.client().list_core_api_resources(version).await)
    };
    let mut resources = resources.ok()?.resources.into_iter();
    let resource = resources.find(|resource| resource.namespaced && !resource.name.contains('/') && is_it(resource))?;
    Some(format!("/{root}/{version}/namespaces/{namespace}/{}", resource.name))
}

/// A manifest has no UID. If its workload exists, the pod gets the real one, and with it what the workload holds.
pub async fn link_to_stored_owner(api: &Api, pod: &mut Subject) {
    let Some(reference) =
        pod.object.pointer_mut("/metadata/ownerReferences/0").filter(|_| pod.origin == Origin::Template)
    else {
        return;
    };
    let [version, kind, name] = ["apiVersion", "kind", "name"].map(|field| text(reference, &[field]));
    let namespace = pod.owner.namespace().unwrap_or_default();
    // These become parts of a path.
    if version.splitn(2, '/').chain([name, namespace]).any(|part| names::object_name(part).is_err()) {
        return;
    }
    let Some(collection) = collection(api, version, namespace, |resource| resource.kind == kind).await else { return };
    if let Ok(Some(mut stored)) = api.get(&collection, name).await {
        reference["uid"] = stored["metadata"]["uid"].take();
    }
}

/// Among the pods that the workload selects by plain labels, the one that has been without a node for longest.
pub async fn longest_waiting_pod(api: &Api, workload: &Value) -> Result<Option<Owner>> {
    let selector = &workload["spec"]["selector"];
    let labels = selector.get("matchLabels").unwrap_or(selector).as_object().into_iter().flatten();
    let labels: Vec<String> = labels.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?))).collect();
    if labels.is_empty() {
        return Ok(None);
    }
    let pods = cadastre_cluster::collection_of(&Owner::new(Kind::Pod, text(workload, &["metadata", "namespace"]), ""));
    let waiting = ListParams::default().labels(&labels.join(",")).fields("spec.nodeName=,status.phase=Pending");
    let pods = api.list(&pods, waiting).await?;
    let first = pods.iter().min_by_key(|pod| text(pod, &["metadata", "creationTimestamp"]));
    Ok(first.and_then(|pod| names::owner_of(Kind::Pod, pod)))
}
