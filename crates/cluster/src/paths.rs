//! Where the API server keeps each resource.

use cadastre_api::{IPAllocation, keys, pool_resource};
use cadastre_core::Owner;
use cadastre_uses::Feed;
use kube::{CustomResourceExt, Resource, core::DynamicObject};

pub fn collection(feed: Feed) -> String {
    match feed {
        Feed::Claims => IPAllocation::url_path(&(), None),
        Feed::Pools(kind) => DynamicObject::url_path(&pool_resource(kind), None),
        Feed::Owners(kind) => format!("/api/v1/{kind}s"),
        Feed::Namespaces => "/api/v1/namespaces".into(),
        Feed::ServiceCidrs => "/apis/networking.k8s.io/v1/servicecidrs".into(),
        Feed::IpAddresses => "/apis/networking.k8s.io/v1/ipaddresses".into(),
        Feed::DefaultRange => "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations".into(),
    }
}

pub fn collection_of(owner: &Owner) -> String {
    match owner.namespace() {
        Some(namespace) => format!("/api/v1/namespaces/{namespace}/{}s", owner.kind()),
        None => collection(Feed::Owners(owner.kind())),
    }
}

/// The name of the feed's CRD, if it is one of ours.
pub fn crd_of(feed: Feed) -> Option<String> {
    match feed {
        Feed::Claims => Some(IPAllocation::crd_name().into()),
        Feed::Pools(kind) => Some(format!("{}.{}", pool_resource(kind).plural, keys::GROUP)),
        Feed::Owners(_) | Feed::Namespaces | Feed::ServiceCidrs | Feed::IpAddresses | Feed::DefaultRange => None,
    }
}
