//! The real API server, as a [`crate::Store`] and as the feeds of an index.

mod decode;
mod feeds;
mod pages;
mod store;

pub use feeds::{Health, follow, list};
pub use pages::for_each_listed;
pub use store::ApiServer;

use std::{io, time::Duration};

use cadastre_api::{IPAllocation, pool_resource};
use cadastre_core::{Kind, Owner};
use kube::{Resource, core::DynamicObject};
use serde::Deserialize;

use crate::Feed;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

async fn within<T>(patience: Duration, reply: impl Future<Output = T>) -> Result<T, kube::Error> {
    let silent = |_| io::Error::new(io::ErrorKind::TimedOut, "the API server stopped answering");
    tokio::time::timeout(patience, reply).await.map_err(silent).map_err(kube::Error::ReadEvents)
}

fn collection(feed: Feed) -> String {
    match feed {
        Feed::Claims => IPAllocation::url_path(&(), None),
        Feed::Pools(kind) => DynamicObject::url_path(&pool_resource(kind), None),
        Feed::Owners(kind) => format!("/api/v1/{kind}s"),
        Feed::Namespaces => "/api/v1/namespaces".into(),
        Feed::ServiceCidrs => "/apis/networking.k8s.io/v1/servicecidrs".into(),
        Feed::IpAddresses => "/apis/networking.k8s.io/v1/ipaddresses".into(),
    }
}

fn collection_of(owner: &Owner) -> String {
    match owner.namespace() {
        Some(namespace) => format!("/api/v1/namespaces/{namespace}/{}s", owner.kind()),
        None => collection(Feed::Owners(Kind::Node)),
    }
}
