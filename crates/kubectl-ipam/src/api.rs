//! Requests for plain JSON objects, and one plain sentence for each way that they fail.

use std::time::Duration;

use cadastre_api::keys;
use cadastre_cluster::{collection, for_each_listed};
use cadastre_core::{PoolId, PoolKind};
use cadastre_uses::Feed;
use kube::{
    Client,
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{managed_fields::PLUGIN, server_warnings};

/// For a list. The client has the limit that the user chose.
pub const NO_LIMIT: Duration = Duration::MAX;
/// As much as the webhook records of a name.
const LONGEST_USER: usize = 512;
const DENIED: &str = "permission denied";

pub const CLAIMS: &str = "/apis/ipam.cadastre.dev/v1/ipallocations";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status, or 0 if there was no answer.
    code: u16,
    message: String,
}

impl ApiError {
    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    /// It would fail alike whatever the object: no answer, or no right.
    pub fn is_about_the_caller(&self) -> bool {
        matches!(self.code, 0 | 401) || self.is_denied()
    }

    pub fn is_denied(&self) -> bool {
        self.message.starts_with(DENIED)
    }

    pub fn is_conflict(&self) -> bool {
        self.code == 409
    }
}

fn denied(reason: &str) -> String {
    format!("{DENIED}: {reason}; ask for the ClusterRole cadastre-viewer, or cadastre-editor to edit")
}

pub fn pools_path(kind: PoolKind) -> String {
    collection(Feed::Pools(kind))
}

/// A pool as `kubectl get -o name` writes it.
pub fn pool_reference(id: &PoolId) -> String {
    format!("{}.{}/{}", id.kind.crd_kind().to_lowercase(), keys::GROUP, id.name)
}

#[derive(Clone)]
pub struct Api {
    client: Client,
    /// The same, but it does not print the API server's warnings.
    quiet_client: Client,
    server: String,
}

type Built = Result<http::Request<Vec<u8>>, request::Error>;

impl Api {
    pub fn new(client: Client, server: String) -> Self {
        Self { client: server_warnings::printed_by(client.clone()), quiet_client: client, server }
    }

    /// For a dry run that the user did not ask for, whose warnings would be about nothing that they did.
    pub fn without_warnings(&self) -> Self {
        Self { client: self.quiet_client.clone(), ..self.clone() }
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub async fn get(&self, collection: &str, name: &str) -> Result<Option<Value>, ApiError> {
        match self.send(Request::new(collection).get(name, &GetParams::default())).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    pub async fn list(&self, collection: &str, params: ListParams) -> Result<Vec<Value>, ApiError> {
        self.list_as(collection, params).await
    }

    /// Keeps only the fields of `T`, which matters for a long list.
    pub async fn list_as<T: DeserializeOwned>(&self, collection: &str, params: ListParams) -> Result<Vec<T>, ApiError> {
        self.pages(params, |params| Request::new(collection).list(params)).await
    }

    pub async fn list_metadata(&self, collection: &str) -> Result<Vec<Value>, ApiError> {
        self.pages(ListParams::default(), |params| Request::new(collection).list_metadata(params)).await
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        params: ListParams,
        page: impl Fn(&ListParams) -> Built,
    ) -> Result<Vec<T>, ApiError> {
        let mut objects = Vec::new();
        let keep = |json: &str| serde_json::from_str(json).map(|object| objects.push(object));
        for_each_listed(&self.client, params, NO_LIMIT, page, keep).await.map_err(|error| self.failure(error))?;
        Ok(objects)
    }

    pub async fn create(&self, collection: &str, object: &Value, dry_run: bool) -> Result<Value, ApiError> {
        let params = PostParams { dry_run, field_manager: Some(PLUGIN.into()) };
        self.send(Request::new(collection).create(&params, object.to_string().into_bytes())).await
    }

    /// A merge patch. A resourceVersion in it is a precondition.
    pub async fn patch(&self, collection: &str, name: &str, patch: &Value, dry_run: bool) -> Result<Value, ApiError> {
        let params = PatchParams { dry_run, field_manager: Some(PLUGIN.into()), ..PatchParams::default() };
        self.send(Request::new(collection).patch(name, &params, &Patch::Merge(patch))).await
    }

    pub async fn patch_status(&self, collection: &str, name: &str, patch: &Value) -> Result<Value, ApiError> {
        let params = PatchParams { field_manager: Some(PLUGIN.into()), ..PatchParams::default() };
        self.send(Request::new(collection).patch_subresource("status", name, &params, &Patch::Merge(patch))).await
    }

    /// Deletes the object, and not a later one of its name.
    pub async fn delete(&self, collection: &str, object: &Value, dry_run: bool) -> Result<Value, ApiError> {
        let metadata = &object["metadata"];
        let preconditions = Preconditions { uid: metadata["uid"].as_str().map(Into::into), resource_version: None };
        let params = DeleteParams { dry_run, preconditions: Some(preconditions), ..DeleteParams::default() };
        self.send(Request::new(collection).delete(metadata["name"].as_str().unwrap_or_default(), &params)).await
    }

    /// Whether the user may make a request with these `resourceAttributes`. Only a plain no counts, since the write
    /// itself is what the API server judges.
    pub async fn may(&self, attributes: Value) -> bool {
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let answer = self.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review, false).await;
        !answer.is_ok_and(|review| review["status"]["allowed"] == false)
    }

    /// The name under which the API server knows the user, if it will say.
    pub async fn user_name(&self) -> Option<String> {
        let review = self.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({}), false).await.ok()?;
        let name = review["status"]["userInfo"]["username"].as_str().filter(|name| !name.is_empty())?;
        Some(name[..name.floor_char_boundary(LONGEST_USER)].into())
    }

    /// For one of Cadastre's own resources.
    pub async fn require_right(&self, verb: &str, resource: &str) -> Result<(), ApiError> {
        let (whole, part) = resource.split_once('/').unwrap_or((resource, ""));
        if self.may(json!({"group": keys::GROUP, "resource": whole, "subresource": part, "verb": verb})).await {
            return Ok(());
        }
        Err(ApiError { code: 403, message: denied(&format!("you cannot {verb} {resource}.{}", keys::GROUP)) })
    }

    async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T, ApiError> {
        let request = request.map_err(|error| self.failure(kube::Error::BuildRequest(error)))?;
        self.client.request(request).await.map_err(|error| self.failure(error))
    }

    pub fn failure(&self, error: kube::Error) -> ApiError {
        let server = &self.server;
        let kube::Error::Api(status) = error else {
            let error = anyhow::Error::from(error);
            let cause = error.root_cause();
            let message = match error.downcast_ref() {
                Some(kube::Error::SerdeError(_)) => {
                    format!("{server} does not answer like a Kubernetes API server: {cause}")
                }
                Some(kube::Error::Auth(failure)) => format!("cannot get credentials for {server}: {failure}"),
                _ => format!("cannot reach the cluster at {server}: {cause}; check that it is up, and the --context"),
            };
            return ApiError { code: 0, message };
        };
        let said = status.message.trim();
        let message = match status.code {
            401 => format!("the cluster at {server} does not accept your credentials; log in again"),
            403 if said.contains("is forbidden: User ") && !said.contains("cannot impersonate") => {
                denied(said.split_once("is forbidden: ").map_or(said, |(_, reason)| reason))
            }
            _ => said.to_owned(),
        };
        ApiError { code: status.code, message }
    }
}
