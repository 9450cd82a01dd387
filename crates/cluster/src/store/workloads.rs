//! Reads objects of any kind, which users' owner references name.

use std::collections::BTreeMap;

use cadastre_core::Workload;
use cadastre_ledger::{Store, StoreError};
use cadastre_uses::{Lookup, object::AnyObject};
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ListParams},
    core::{GroupVersion, Request},
    discovery::{self, Scope},
    error::DiscoveryError,
};
use parking_lot::Mutex;

use super::{ApiServer, failure, unreadable};
use crate::pages::{TIMEOUT, bounded, for_each_listed};

type Kind = (ApiResource, Scope);

/// The resource of each kind that has been found, by API version and kind.
#[derive(Default)]
pub struct Kinds(Mutex<BTreeMap<(String, String), Kind>>);

fn key(workload: &Workload) -> (String, String) {
    (workload.api_version.clone(), workload.kind.clone())
}

/// Names come from users' owner references, and must not be able to change the path.
fn is_path_segment(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c))
}

/// An API server that is starting, or an extension of it that is down, answers 503 instead.
fn is_undefined(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => status.code == 404,
        kube::Error::Discovery(DiscoveryError::MissingKind(_)) => true,
        _ => false,
    }
}

fn collection((resource, scope): &Kind, namespace: &str) -> String {
    DynamicObject::url_path(resource, Some(namespace).filter(|_| *scope == Scope::Namespaced))
}

impl ApiServer {
    /// `None` if the cluster has no such kind, under any version.
    async fn kind_of(&self, workload: &Workload) -> Result<Option<Kind>, StoreError> {
        if !workload.api_version.splitn(2, '/').chain([workload.namespace.as_str()]).all(is_path_segment) {
            return Ok(None);
        }
        if let Some(kind) = self.kinds.0.lock().get(&key(workload)) {
            return Ok(Some(kind.clone()));
        }
        let version: GroupVersion = workload.api_version.parse().map_err(unreadable)?;
        match bounded(TIMEOUT, discovery::pinned_kind(&self.client, &version.with_kind(&workload.kind))).await {
            Ok((resource, capabilities)) => {
                self.kinds.0.lock().insert(key(workload), (resource.clone(), capabilities.scope.clone()));
                Ok(Some((resource, capabilities.scope)))
            }
            // An owner reference keeps its version after the cluster has stopped serving that. What is found then is not
            // remembered, since a tenant can make up any number of versions.
            Err(error) if is_undefined(&error) => {
                match bounded(TIMEOUT, discovery::group(&self.client, workload.group())).await {
                    Ok(group) => {
                        let mut kinds = group.resources_by_stability().into_iter();
                        let found = kinds.find(|(resource, _)| resource.kind == workload.kind);
                        Ok(found.map(|(resource, capabilities)| (resource, capabilities.scope)))
                    }
                    Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => Ok(None),
                    Err(error) => Err(failure(error)),
                }
            }
            Err(error) => Err(failure(error)),
        }
    }

    /// `None` if the workload, its kind or its pods' namespace is gone.
    pub(super) async fn read_workload<T>(
        &self,
        workload: &Workload,
        read: impl Fn(&str) -> Result<T, serde_json::Error>,
    ) -> Result<Option<T>, StoreError> {
        let Workload { namespace, name, .. } = workload;
        let Some(kind) = self.kind_of(workload).await?.filter(|_| is_path_segment(name)) else { return Ok(None) };
        let found = self.get(&collection(&kind, namespace), name, read).await;
        let may_outlive_namespace = match &found {
            // We may not read this kind, but whatever it was has gone with its namespace.
            Err(StoreError::Refused(_)) => true,
            Err(_) => {
                // The kind may have been removed since we found it.
                self.kinds.0.lock().remove(&key(workload));
                false
            }
            Ok(_) => kind.1 == Scope::Cluster,
        };
        if may_outlive_namespace && self.read_namespace(namespace).await?.is_none() { Ok(None) } else { found }
    }

    pub(super) async fn find_by_uid(&self, wanted: &Workload, uid: &str) -> Result<Lookup, StoreError> {
        let Some(kind) = self.kind_of(wanted).await? else { return Ok(Lookup::NoSuchKind) };
        let field_selector = is_path_segment(&wanted.name).then(|| format!("metadata.name={}", wanted.name));
        let params = ListParams { field_selector, ..ListParams::default() };
        let request = |params: &ListParams| Request::new(collection(&kind, &wanted.namespace)).list(params);
        let mut found = Lookup::Missing;
        let look_at = |json: &str| {
            if serde_json::from_str::<AnyObject>(json)?.metadata.uid == uid {
                found = Lookup::Found(serde_json::from_str(json)?);
            }
            Ok(())
        };
        for_each_listed(&self.client, params, TIMEOUT, request, look_at).await.map_err(failure)?;
        Ok(found)
    }
}
