//! The store's reads and writes, as requests to the API server.

mod workloads;

use async_trait::async_trait;
use cadastre_api::{IPAllocation, IPAllocationSpec, PoolRecord, keys};
use cadastre_core::{Address, Claim, Labels, Link, Live, Origin, Owner, Refusal, Scale, UnixTime, Workload};
use cadastre_ledger::{Store, StoreError, Stored};
use cadastre_uses::{
    Cluster, Feed, Lookup,
    feed::read_live,
    object::AnyObject,
    pod_ip::{read_link, read_scale},
};
use kube::{
    Client, CustomResourceExt,
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request},
};
use serde_json::{Value, json};

use crate::{
    decode,
    events::Events,
    pages::{TIMEOUT, bounded},
    paths::{collection, collection_of},
};

/// The chart's policy on claims knows our writes by this name.
const FIELD_MANAGER: &str = "cadastre";
/// Spares the API server from converting and encoding a claim that we know already.
const METADATA_ONLY: http::HeaderValue =
    http::HeaderValue::from_static("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json");

pub struct ApiServer {
    client: Client,
    kinds: workloads::Kinds,
    events: Events,
}

fn unreadable(error: impl std::fmt::Display) -> StoreError {
    StoreError::Uncertain(format!("its reply cannot be read: {error}"))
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
        Self { client, kinds: workloads::Kinds::default(), events: Events::default() }
    }

    /// Returns `None` if the API server says that there is no such object.
    async fn send<T>(
        &self,
        request: Result<http::Request<Vec<u8>>, request::Error>,
        read: impl Fn(&str) -> Result<T, serde_json::Error>,
    ) -> Result<Option<T>, StoreError> {
        let request = request.map_err(|error| StoreError::Refused(error.to_string()))?;
        let is_for_a_claim = request.uri().path().contains("/ipallocations");
        match bounded(TIMEOUT, self.client.request_text(request)).await {
            Ok(json) => read(&json).map(Some).map_err(unreadable),
            // A 404 that names no object is about the path.
            Err(kube::Error::Api(status)) if status.code == 404 => match &status.details {
                Some(details) if !details.name.is_empty() => Ok(None),
                _ if is_for_a_claim => Err(missing_crd()),
                _ => Err(StoreError::Uncertain(status.message)),
            },
            Err(error) => Err(failure(error)),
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

    async fn merge<T>(
        &self,
        collection: &str,
        name: &str,
        patch: &Value,
        read: impl Fn(&str) -> Result<T, serde_json::Error>,
    ) -> Result<Option<T>, StoreError> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        self.send(Request::new(collection).patch(name, &params, &Patch::Merge(patch)), read).await
    }
}

pub(crate) fn failure(error: kube::Error) -> StoreError {
    match error {
        kube::Error::Api(status) => match status.code {
            409 => StoreError::Changed,
            400 | 403 | 404 | 405 | 413 | 422 => StoreError::Refused(status.message),
            _ => StoreError::Uncertain(status.message),
        },
        kube::Error::Discovery(error) => StoreError::Refused(error.to_string()),
        error => StoreError::Uncertain(error.to_string()),
    }
}

fn missing_crd() -> StoreError {
    StoreError::Refused(format!("the CRD {} is not installed", IPAllocation::crd_name()))
}

#[async_trait]
impl Cluster for ApiServer {
    async fn read_json(&self, owner: &Owner) -> Result<Option<String>, StoreError> {
        self.get(&collection_of(owner), owner.name(), |json| Ok(json.into())).await
    }

    async fn look_up(&self, wanted: &Workload, uid: &str) -> Result<Lookup, StoreError> {
        self.find_by_uid(wanted, uid).await
    }

    async fn patch(&self, owner: &Owner, patch: &Value) -> Result<Option<Live>, StoreError> {
        self.merge(&collection_of(owner), owner.name(), patch, |json| read_live(owner.its_use(), json)).await
    }

    async fn patch_status(&self, owner: &Owner, patch: &Value) -> Result<(), StoreError> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        let request =
            Request::new(collection_of(owner)).patch_subresource("status", owner.name(), &params, &Patch::Merge(patch));
        self.send(request, |_| Ok(())).await.map(drop)
    }

    async fn has_ip_address(&self, address: Address) -> Result<bool, StoreError> {
        Ok(self.get(&collection(Feed::IpAddresses), &address.to_string(), |_| Ok(())).await?.is_some())
    }

    async fn warn(&self, about: &Live, reason: &'static str, note: &str) -> bool {
        self.events.warn(&self.client, about, reason, note).await
    }

    async fn report_refusal(&self, pool: Option<&PoolRecord>, owner: &Owner, refusal: &Refusal) {
        self.events.report_refusal(&self.client, pool, owner, refusal).await;
    }
}

#[async_trait]
impl Store for ApiServer {
    async fn create(&self, claim: &Claim) -> Result<Stored, StoreError> {
        let body = serde_json::to_vec(&IPAllocation::from(claim)).map_err(unreadable)?;
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        let request = Request::new(collection(Feed::Claims)).create(&params, body).map(|mut request| {
            request.headers_mut().insert(http::header::ACCEPT, METADATA_ONLY);
            request
        });
        let created = self.send(request, |json| decode::created(claim, json)).await?;
        created.ok_or_else(missing_crd)
    }

    async fn update(&self, old: &Stored, new: &Claim) -> Result<Stored, StoreError> {
        // A patch rather than a replacement, so that labels and later versions' fields survive.
        let mut was = json!(IPAllocationSpec::from(&old.claim));
        // One of these may be stored without showing in `old`, where another outweighs it.
        for field in IPAllocationSpec::TENURE_FIELDS {
            was[field] = Value::Null;
        }
        // An operator's `reserved` stays while it is true, so that their manifest shows no drift.
        if new.origin != Origin::Reserved {
            was["reserved"] = Value::Null;
        }
        let spec = merge_patch(&was, json!(IPAllocationSpec::from(new)));
        let patch = json!({"metadata": {"resourceVersion": old.revision.to_string()}, "spec": spec});
        self.merge(&collection(Feed::Claims), &new.address.object_name(), &patch, decode::claim)
            .await?
            .ok_or(StoreError::Changed)
    }

    async fn delete(&self, old: &Stored) -> Result<(), StoreError> {
        let preconditions =
            Preconditions { uid: Some(old.uid.to_string()), resource_version: Some(old.revision.to_string()) };
        let params = DeleteParams { preconditions: Some(preconditions), ..DeleteParams::default() };
        let request = Request::new(collection(Feed::Claims)).delete(&old.claim.address.object_name(), &params);
        self.send(request, |_| Ok(())).await?.ok_or(StoreError::Changed)
    }

    async fn read_claim(&self, address: Address) -> Result<Option<Stored>, StoreError> {
        self.get(&collection(Feed::Claims), &address.object_name(), decode::claim).await
    }

    async fn read_owner(&self, owner: &Owner) -> Result<Option<Live>, StoreError> {
        self.get(&collection_of(owner), owner.name(), |json| read_live(owner.its_use(), json)).await
    }

    async fn fence(&self, owner: &Owner, token: &str) -> Result<Option<Live>, StoreError> {
        self.patch(owner, &json!({"metadata": {"annotations": {keys::FENCE: token}}})).await
    }

    async fn read_scale(&self, workload: &Workload) -> Result<Option<Scale>, StoreError> {
        self.read_workload(workload, |json| Ok(read_scale(&serde_json::from_str(json)?))).await
    }

    async fn read_link(&self, workload: &Workload) -> Result<Option<Link>, StoreError> {
        let read = |json: &str| Ok(read_link(&serde_json::from_str::<AnyObject>(json)?.metadata, &workload.namespace));
        self.read_workload(workload, read).await
    }

    async fn read_namespace(&self, name: &str) -> Result<Option<Labels>, StoreError> {
        self.get(&collection(Feed::Namespaces), name, |json| {
            Ok(serde_json::from_str::<AnyObject>(json)?.metadata.labels)
        })
        .await
    }

    fn now(&self) -> UnixTime {
        jiff::Timestamp::now().as_second()
    }
}
