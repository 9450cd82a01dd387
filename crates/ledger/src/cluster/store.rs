//! The store's reads and writes, as requests to the API server.

use std::{collections::BTreeMap, time::Duration};

use cadastre_api::{
    IPAllocation, IPAllocationSpec, keys,
    objects::{AnyObject, read_scale},
};
use cadastre_core::{Address, Claim, Kind, Labels, Live, Owner, Scale, UnixTime, Workload};
use kube::{
    Client,
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{collection, collection_of, decode};
use crate::{Feed, Store, StoreError, Stored};

/// So that a hung connection cannot hold up upkeep. Admission has a shorter deadline of its own.
const PATIENCE: Duration = Duration::from_secs(20);
const FIELD_MANAGER: &str = "cadastre";
/// Spares the API server from converting and encoding a claim that we know already.
const METADATA_ONLY: http::HeaderValue =
    http::HeaderValue::from_static("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json");

pub struct ApiServer {
    client: Client,
    /// The plural of each workload kind, by API version and kind.
    plurals: Mutex<BTreeMap<(String, String), String>>,
}

fn unreadable(error: impl std::fmt::Display) -> StoreError {
    StoreError::Uncertain(format!("its reply cannot be read: {error}"))
}

/// Names come from users' owner references, and must not be able to change the path.
fn is_path_segment(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c))
}

/// The merge patch from `old` to `new`, which leaves alone the fields that neither has.
fn merge_patch(old: &Value, mut new: Value) -> Value {
    if let (Value::Object(old), Value::Object(new)) = (old, &mut new) {
        for (key, old) in old {
            let field = new.entry(key).or_insert(Value::Null);
            *field = merge_patch(old, field.take());
        }
    }
    new
}

impl ApiServer {
    pub fn new(client: Client) -> Self {
        Self { client, plurals: Mutex::default() }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The owner's object, freshly read, as one of the types in [`cadastre_api::objects`].
    pub async fn read_object<T: DeserializeOwned>(&self, owner: &Owner) -> Result<Option<T>, StoreError> {
        self.get(&collection_of(owner), owner.name(), |json| serde_json::from_str(json)).await
    }

    /// Applies a merge patch to a Node. A resourceVersion in it is a precondition.
    pub async fn patch_node(&self, node: &Owner, patch: &Value) -> Result<Option<Live>, StoreError> {
        self.patch(&collection_of(node), node.name(), patch, |json| decode::live(Kind::Node, json)).await
    }

    /// `None` if the API server says that there is no such object.
    async fn send<T>(
        &self,
        request: Result<http::Request<Vec<u8>>, request::Error>,
        read: impl Fn(&str) -> Result<T, serde_json::Error>,
    ) -> Result<Option<T>, StoreError> {
        let request = request.map_err(|error| StoreError::Refused(error.to_string()))?;
        let reply = tokio::time::timeout(PATIENCE, self.client.request_text(request)).await;
        match reply.map_err(|_| StoreError::Uncertain(format!("no reply in {PATIENCE:?}")))? {
            Ok(json) => read(&json).map(Some).map_err(unreadable),
            Err(kube::Error::Api(status)) => match status.code {
                // A 404 that names no object is about the path, as while an API server starts.
                404 if status.details.as_ref().is_some_and(|details| !details.name.is_empty()) => Ok(None),
                409 => Err(StoreError::Changed),
                400 | 403 | 405 | 413 | 422 => Err(StoreError::Refused(status.message)),
                _ => Err(StoreError::Uncertain(status.message)),
            },
            Err(error) => Err(StoreError::Uncertain(error.to_string())),
        }
    }

    async fn get<T>(
        &self,
        collection: &str,
        name: &str,
        read: impl Fn(&str) -> Result<T, serde_json::Error>,
    ) -> Result<Option<T>, StoreError> {
        self.send(Request::new(collection).get(name, &GetParams::default()), read).await
    }

    async fn patch<T>(
        &self,
        collection: &str,
        name: &str,
        patch: &Value,
        read: impl Fn(&str) -> Result<T, serde_json::Error>,
    ) -> Result<Option<T>, StoreError> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        self.send(Request::new(collection).patch(name, &params, &Patch::Merge(patch)), read).await
    }

    async fn plural(&self, workload: &Workload) -> Result<String, StoreError> {
        let key = (workload.api_version.clone(), workload.kind.clone());
        if let Some(plural) = self.plurals.lock().get(&key) {
            return Ok(plural.clone());
        }
        let discovery =
            http::Request::get(api_root(&workload.api_version)).body(Vec::new()).map_err(request::Error::BuildRequest);
        let listed: Value = self.send(discovery, |json| serde_json::from_str(json)).await?.unwrap_or_default();
        let of_kind =
            listed["resources"].as_array().into_iter().flatten().filter(|resource| resource["kind"] == *workload.kind);
        let plural = of_kind.filter_map(|resource| resource["name"].as_str()).find(|name| !name.contains('/'));
        let plural = plural
            .ok_or_else(|| StoreError::Refused(format!("{} has no kind {}", workload.api_version, workload.kind)))?;
        self.plurals.lock().insert(key, plural.into());
        Ok(plural.into())
    }
}

fn api_root(api_version: &str) -> String {
    if api_version.contains('/') { format!("/apis/{api_version}") } else { format!("/api/{api_version}") }
}

impl Store for ApiServer {
    async fn create(&self, claim: &Claim) -> Result<Stored, StoreError> {
        let body = serde_json::to_vec(&IPAllocation::from(claim)).map_err(unreadable)?;
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        let request = Request::new(collection(Feed::Claims)).create(&params, body).map(|mut request| {
            request.headers_mut().insert(http::header::ACCEPT, METADATA_ONLY);
            request
        });
        let created = self.send(request, |json| decode::created(claim, json)).await?;
        created.ok_or_else(|| StoreError::Refused("the IPAllocation CRD is not installed".into()))
    }

    async fn update(&self, old: &Stored, new: &Claim) -> Result<Stored, StoreError> {
        // A patch rather than a replacement, so that labels and later versions' fields survive.
        let spec = merge_patch(&json!(IPAllocationSpec::from(&old.claim)), json!(IPAllocationSpec::from(new)));
        let patch = json!({"metadata": {"resourceVersion": old.revision.to_string()}, "spec": spec});
        self.patch(&collection(Feed::Claims), &new.address.object_name(), &patch, decode::claim)
            .await?
            .ok_or(StoreError::Changed)
    }

    async fn delete(&self, old: &Stored) -> Result<(), StoreError> {
        let preconditions =
            Preconditions { uid: Some(old.uid.clone()), resource_version: Some(old.revision.to_string()) };
        let params = DeleteParams { preconditions: Some(preconditions), ..DeleteParams::default() };
        let request = Request::new(collection(Feed::Claims)).delete(&old.claim.address.object_name(), &params);
        self.send(request, |_| Ok(())).await?.ok_or(StoreError::Changed)
    }

    async fn read_claim(&self, address: Address) -> Result<Option<Stored>, StoreError> {
        self.get(&collection(Feed::Claims), &address.object_name(), decode::claim).await
    }

    async fn read_owner(&self, owner: &Owner) -> Result<Option<Live>, StoreError> {
        self.get(&collection_of(owner), owner.name(), |json| decode::live(owner.kind(), json)).await
    }

    async fn fence_node(&self, node: &Owner, token: &str) -> Result<Option<Live>, StoreError> {
        self.patch_node(node, &json!({"metadata": {"annotations": {keys::FENCE: token}}})).await
    }

    async fn read_scale(&self, workload: &Workload) -> Result<Option<Scale>, StoreError> {
        let Workload { api_version, namespace, name, .. } = workload;
        if !api_version.splitn(2, '/').chain([namespace.as_str(), name]).all(is_path_segment) {
            return Ok(None);
        }
        let collection = format!("{}/namespaces/{namespace}/{}", api_root(api_version), self.plural(workload).await?);
        self.get(&collection, name, |json| Ok(read_scale(&serde_json::from_str(json)?))).await
    }

    async fn read_namespace(&self, name: &str) -> Result<Option<Labels>, StoreError> {
        self.get(&collection(Feed::Namespaces), name, |json| {
            Ok(serde_json::from_str::<AnyObject>(json)?.metadata.labels)
        })
        .await
    }

    async fn has_ip_address(&self, address: Address) -> Result<bool, StoreError> {
        Ok(self.get(&collection(Feed::IpAddresses), &address.to_string(), |_| Ok(())).await?.is_some())
    }

    fn now(&self) -> UnixTime {
        jiff::Timestamp::now().as_second()
    }
}
