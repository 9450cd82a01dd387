//! The stored summaries of one kind. Only their digests are kept in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use cadastre_api::keys;
use cadastre_cluster::{TIMEOUT, bounded};
use futures::StreamExt;
use kube::{
    ResourceExt,
    api::{Api, ApiResource, DeleteParams, DynamicObject, PostParams, Preconditions},
    core::PartialObjectMeta,
    discovery::Scope,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use parking_lot::Mutex;
use serde_json::{Value, json};

#[derive(Clone)]
struct Version {
    revision: Option<String>,
    digest: Option<String>,
}

/// A summary's key is its namespace if it has one, and otherwise its name.
#[derive(Default)]
struct Known {
    versions: BTreeMap<String, Version>,
    /// Changed by anyone since they were last taken.
    touched: BTreeSet<String>,
    is_listed: bool,
}

pub struct Shelf {
    client: kube::Client,
    resource: ApiResource,
    scope: Scope,
    known: Mutex<Known>,
}

fn digest(spec: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    spec.to_string().hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

impl Shelf {
    pub fn new(client: kube::Client, resource: ApiResource, scope: Scope) -> Self {
        Self { client, resource, scope, known: Mutex::default() }
    }

    /// Never returns.
    pub async fn follow(&self) {
        let api = Api::<PartialObjectMeta<DynamicObject>>::all_with(self.client.clone(), &self.resource);
        let mut events = std::pin::pin!(watcher::watcher(api, watcher::Config::default()).default_backoff());
        let mut was_broken = false;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    was_broken &= matches!(event, Event::Init);
                    self.take_in(event);
                }
                Err(error) if !std::mem::replace(&mut was_broken, true) => {
                    tracing::warn!(kind = self.resource.kind, %error, "cannot watch the summaries for tenants");
                }
                Err(_) => {}
            }
        }
    }

    fn take_in(&self, event: Event<PartialObjectMeta<DynamicObject>>) {
        // An object under another name is not ours, whoever made it.
        let key_of = |object: &PartialObjectMeta<DynamicObject>| match object.namespace() {
            Some(namespace) => (object.name_any() == keys::OWN_NAME).then_some(namespace),
            None => Some(object.name_any()),
        };
        let known = &mut *self.known.lock();
        match event {
            Event::Init => {
                known.is_listed = false;
                known.touched.extend(std::mem::take(&mut known.versions).into_keys());
            }
            Event::InitDone => known.is_listed = true,
            Event::InitApply(object) | Event::Apply(object) => {
                let Some(key) = key_of(&object) else { return };
                let version = Version {
                    revision: object.resource_version(),
                    digest: object.annotations().get(keys::DIGEST).cloned(),
                };
                known.versions.insert(key.clone(), version);
                known.touched.insert(key);
            }
            Event::Delete(object) => {
                let Some(key) = key_of(&object) else { return };
                known.versions.remove(&key);
                known.touched.insert(key);
            }
        }
    }

    pub fn is_listed(&self) -> bool {
        self.known.lock().is_listed
    }

    pub fn take_touched(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.known.lock().touched)
    }

    /// Whether the summary has this spec, or with `None` does not exist.
    pub fn has(&self, key: &str, spec: Option<&Value>) -> bool {
        let wanted = spec.map(|spec| Some(digest(spec)));
        self.known.lock().versions.get(key).map(|version| &version.digest) == wanted.as_ref()
    }

    /// Writes the summary, or with `None` deletes it, under the version that the watch has shown.
    pub async fn put(&self, key: &str, spec: Option<Value>) -> kube::Result<()> {
        let (api, name) = if self.scope == Scope::Namespaced {
            (Api::namespaced_with(self.client.clone(), key, &self.resource), keys::OWN_NAME)
        } else {
            (Api::all_with(self.client.clone(), &self.resource), key)
        };
        let revision = self.known.lock().versions.get(key).and_then(|version| version.revision.clone());
        let written = if let Some(spec) = spec {
            let mut object = DynamicObject::new(name, &self.resource).data(json!({"spec": spec}));
            object.annotations_mut().insert(keys::DIGEST.into(), digest(&spec));
            object.metadata.resource_version.clone_from(&revision);
            let params = PostParams { field_manager: Some(keys::OWN_NAME.into()), ..PostParams::default() };
            match revision {
                Some(_) => bounded(TIMEOUT, api.replace(name, &params, &object)).await.map(drop),
                None => bounded(TIMEOUT, api.create(&params, &object)).await.map(drop),
            }
        } else {
            let preconditions = Some(Preconditions { uid: None, resource_version: revision });
            bounded(TIMEOUT, api.delete(name, &DeleteParams { preconditions, ..DeleteParams::default() }))
                .await
                .map(drop)
        };
        match written {
            // The watch is about to show another writer's work.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            // The namespace is going, or its tenant's ResourceQuota forbids the object. Neither may hold up the others.
            Err(kube::Error::Api(status))
                if ["being terminated", "quota"]
                    .iter()
                    .any(|words| status.code == 403 && status.message.contains(words)) =>
            {
                Ok(())
            }
            written => written,
        }
    }
}
