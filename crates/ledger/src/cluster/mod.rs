//! The real API server, as a [`crate::Store`] and as the feeds of an index.

mod decode;
mod feeds;
mod store;

pub use feeds::{Health, follow, list};
pub use store::ApiServer;

use cadastre_api::{IPAllocation, pool_resource};
use cadastre_core::{Kind, Owner};
use kube::{Resource, core::DynamicObject};

use crate::Feed;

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
