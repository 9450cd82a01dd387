//! One identity's access to a cluster.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Status;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::pki::Authority;
use crate::sandbox::Sandbox;
use crate::tools::{self, Program};
use crate::{Metrics, Run, workspace};

/// The API server's `Status` for a failed request. Code 0 means that there was no answer.
pub type Refusal = Box<Status>;

/// A successful answer.
#[derive(Debug, Clone)]
pub struct Reply {
    pub object: Value,
    pub warnings: Vec<String>,
}

/// What all users of one cluster share.
pub(crate) struct Endpoint {
    pub sandbox: Arc<Sandbox>,
    pub authority: Authority,
    url: String,
    kubectl: PathBuf,
    helm: PathBuf,
    resources: Mutex<HashMap<String, Resource>>,
}

#[derive(Clone)]
struct Resource {
    prefix: String,
    plural: String,
    namespaced: bool,
}

impl Endpoint {
    pub async fn new(sandbox: Arc<Sandbox>, url: String) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            sandbox,
            authority: Authority::new()?,
            url,
            kubectl: tools::fetch(Program::Kubectl).await?,
            helm: tools::fetch(Program::Helm).await?,
            resources: Mutex::default(),
        }))
    }

    pub async fn user(self: &Arc<Self>, name: &str, group: Option<&str>) -> Result<User> {
        self.user_at(&self.url, name, group).await
    }

    /// A user of another API server of the same cluster.
    pub async fn user_at(self: &Arc<Self>, url: &str, name: &str, group: Option<&str>) -> Result<User> {
        self.user_with(url, self.certificate_credentials(name, group)?).await
    }

    pub fn certificate_credentials(&self, name: &str, group: Option<&str>) -> Result<Value> {
        let identity = self.authority.issue(name, group, &[])?;
        Ok(json!({
            "client-certificate-data": BASE64_STANDARD.encode(identity.certificate),
            "client-key-data": BASE64_STANDARD.encode(identity.key),
        }))
    }

    pub fn write_kubeconfig(&self, url: &str, credentials: &Value) -> Result<PathBuf> {
        let authority = BASE64_STANDARD.encode(self.authority.pem());
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority-data": authority}}],
            "users": [{"name": "test", "user": credentials}],
        });
        let name = format!("kubeconfig-{:016x}", fastrand::u64(..));
        let path = self.sandbox.write(&name, config.to_string())?;
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        Ok(path)
    }

    async fn user_with(self: &Arc<Self>, url: &str, credentials: Value) -> Result<User> {
        let kubeconfig = self.write_kubeconfig(url, &credentials)?;
        let file = Kubeconfig::read_from(&kubeconfig)?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        // A test must see each refusal.
        config.default_retry = false;
        Ok(User {
            endpoint: Arc::clone(self),
            url: url.to_owned(),
            kubeconfig,
            client: config.try_into()?,
            helm: self.helm.clone(),
        })
    }
}

/// Reads and writes objects, and runs kubectl and Helm, under one identity. Cheap to clone.
///
/// A `kind` is written as in a manifest, and a `name` as `NAME` or `NAMESPACE/NAME`. The namespace
/// is `default` unless given.
#[derive(Clone)]
pub struct User {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) url: String,
    kubeconfig: PathBuf,
    client: kube::Client,
    helm: PathBuf,
}

impl User {
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A folder for scratch files, removed with the cluster.
    pub fn dir(&self) -> &Path {
        self.endpoint.sandbox.dir()
    }

    /// Another user, with no rights until a role is bound to the name or the group.
    pub async fn as_user(&self, name: &str, group: Option<&str>) -> Result<User> {
        self.endpoint.user_at(&self.url, name, group).await
    }

    /// The identity of a node's kubelet.
    pub async fn as_node(&self, name: &str) -> Result<User> {
        self.as_user(&format!("system:node:{name}"), Some("system:nodes")).await
    }

    /// An existing ServiceAccount, by a token of its own.
    pub async fn as_service_account(&self, namespace: &str, name: &str) -> Result<User> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        let reply = self.request("POST", &path, Some(&request)).await?;
        self.endpoint.user_with(&self.url, json!({"token": reply.object["status"]["token"]})).await
    }

    /// The same identity, with another version of Helm.
    pub async fn with_helm(&self, version: &str) -> Result<User> {
        Ok(Self { helm: tools::fetch_version(Program::Helm, version).await?, ..self.clone() })
    }

    /// Real kubectl, with our build of the plugin first on its PATH.
    pub fn kubectl(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
        let args: Vec<_> = args.into_iter().collect();
        let uses_plugin = args.iter().any(|arg| arg.as_ref() == "ipam");
        let obstacle = uses_plugin.then(|| workspace::program("kubectl-ipam").err()).flatten();
        self.run(&self.endpoint.kubectl).args(args).unless(obstacle)
    }

    /// Real Helm.
    pub fn helm(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
        self.run(&self.helm).args(args)
    }

    /// Any program, with `KUBECONFIG` set, and our programs, kubectl and Helm on its PATH.
    pub fn run(&self, program: impl AsRef<OsStr>) -> Run {
        let mut command = Command::new(program);
        self.endpoint.sandbox.confine(&mut command);
        Run::from(command).env("KUBECONFIG", &self.kubeconfig).env("PATH", self.search_path())
    }

    fn search_path(&self) -> std::ffi::OsString {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let folder = |program: &Path| program.parent().map(Path::to_owned);
        let ours = [workspace::build_dir().ok(), folder(&self.helm), folder(&self.endpoint.kubectl)];
        std::env::join_paths(ours.into_iter().flatten().chain(std::env::split_paths(&inherited))).unwrap_or(inherited)
    }

    pub async fn create(&self, object: &Value) -> Result<Value, Refusal> {
        Ok(self.create_with(object, "").await?.object)
    }

    pub async fn dry_run(&self, object: &Value) -> Result<Value, Refusal> {
        Ok(self.create_with(object, "dryRun=All").await?.object)
    }

    /// Creates with a query string, and returns the warnings too.
    pub async fn create_with(&self, object: &Value, query: &str) -> Result<Reply, Refusal> {
        let path = self.collection_of(object).await?;
        self.request("POST", &format!("{path}?{query}"), Some(object)).await
    }

    /// Replaces an object with PUT.
    pub async fn replace(&self, object: &Value) -> Result<Value, Refusal> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let path = format!("{}/{name}", self.collection_of(object).await?);
        Ok(self.request("PUT", &path, Some(object)).await?.object)
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<Value, Refusal> {
        Ok(self.request("GET", &self.path(kind, name).await?, None).await?.object)
    }

    /// Lists across all namespaces. `query` may be empty, or such as `labelSelector=a%3Db`.
    pub async fn list(&self, kind: &str, query: &str) -> Result<Vec<Value>, Refusal> {
        let Resource { prefix, plural, .. } = self.resource(kind).await?;
        let mut list = self.request("GET", &format!("{prefix}/{plural}?{query}"), None).await?.object;
        serde_json::from_value(list["items"].take()).map_err(no_answer)
    }

    /// Applies a merge patch, or a JSON patch if `patch` is an array.
    pub async fn patch(&self, kind: &str, name: &str, patch: &Value) -> Result<Value, Refusal> {
        Ok(self.request("PATCH", &self.path(kind, name).await?, Some(patch)).await?.object)
    }

    /// [`Self::patch`] through the `status` subresource.
    pub async fn patch_status(&self, kind: &str, name: &str, patch: &Value) -> Result<Value, Refusal> {
        let status = format!("{}/status", self.path(kind, name).await?);
        Ok(self.request("PATCH", &status, Some(patch)).await?.object)
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<Value, Refusal> {
        Ok(self.request("DELETE", &self.path(kind, name).await?, None).await?.object)
    }

    /// Deletes with no grace period.
    pub async fn force_delete(&self, kind: &str, name: &str) -> Result<Value, Refusal> {
        let path = format!("{}?gracePeriodSeconds=0", self.path(kind, name).await?);
        Ok(self.request("DELETE", &path, None).await?.object)
    }

    /// The API server's own metrics.
    pub async fn api_server_metrics(&self) -> Result<Metrics> {
        let request = http::Request::get("/metrics").body(Vec::new())?;
        Ok(Metrics { text: self.client.request_text(request).await? })
    }

    /// The URL path of an object.
    pub async fn path(&self, kind: &str, name: &str) -> Result<String, Refusal> {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        Ok(format!("{}/{name}", self.collection(kind, namespace).await?))
    }

    /// Any request. An answer that is not JSON comes back as a JSON string.
    pub async fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Reply, Refusal> {
        let content_type = match (method, body) {
            ("PATCH", Some(Value::Array(_))) => "application/json-patch+json",
            ("PATCH", _) => "application/merge-patch+json",
            _ => "application/json",
        };
        self.send(method, path, content_type, body).await
    }

    pub(crate) async fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Reply, Refusal> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(http::header::CONTENT_TYPE, content_type)
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes().into())
            .map_err(no_answer)?;
        let (head, body) = self.client.send(request).await.map_err(no_answer)?.into_parts();
        let bytes = body.collect_bytes().await.map_err(no_answer)?;
        let text = || String::from_utf8_lossy(&bytes);
        if !head.status.is_success() {
            return Err(serde_json::from_slice(&bytes)
                .unwrap_or_else(|_| Status::failure(&text(), "").with_code(head.status.as_u16()).boxed()));
        }
        let warnings = head.headers.get_all(http::header::WARNING).iter();
        Ok(Reply {
            object: serde_json::from_slice(&bytes).unwrap_or_else(|_| text().into()),
            warnings: warnings.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).collect(),
        })
    }

    async fn collection_of(&self, object: &Value) -> Result<String, Refusal> {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        self.collection(object["kind"].as_str().unwrap_or_default(), namespace).await
    }

    async fn collection(&self, kind: &str, namespace: &str) -> Result<String, Refusal> {
        let Resource { prefix, plural, namespaced } = self.resource(kind).await?;
        Ok(if namespaced { format!("{prefix}/namespaces/{namespace}/{plural}") } else { format!("{prefix}/{plural}") })
    }

    async fn resource(&self, kind: &str) -> Result<Resource, Refusal> {
        let mut known = self.endpoint.resources.lock().await;
        if !known.contains_key(kind) {
            self.discover(&mut known).await.map_err(no_answer)?;
        }
        known.get(kind).cloned().ok_or_else(|| no_answer(format!("the cluster has no kind {kind:?}")))
    }

    /// The core group goes first, so that `Event` means its kind.
    async fn discover(&self, known: &mut HashMap<String, Resource>) -> kube::Result<()> {
        let mut lists = vec![("/api/v1".to_owned(), self.client.list_core_api_resources("v1").await?)];
        for group in self.client.list_api_groups().await?.groups {
            let Some(version) = group.preferred_version else {
                continue;
            };
            // A group may vanish between the two requests.
            if let Ok(list) = self.client.list_api_group_resources(&version.group_version).await {
                lists.push((format!("/apis/{}", version.group_version), list));
            }
        }
        for (prefix, list) in lists {
            for found in list.resources.into_iter().filter(|found| !found.name.contains('/')) {
                let resource = Resource { prefix: prefix.clone(), plural: found.name, namespaced: found.namespaced };
                known.entry(found.kind).or_insert(resource);
            }
        }
        Ok(())
    }
}

fn no_answer(cause: impl Display) -> Refusal {
    Status::failure(&cause.to_string(), "NoAnswer").boxed()
}
