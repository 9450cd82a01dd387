//! The owners that a word such as `service/shop/` can become.

use std::{collections::BTreeSet, time::Duration};

use cadastre_cluster::{collection, collection_of};
use cadastre_core::{Kind, Owner};
use cadastre_uses::Feed;
use kube::api::ListParams;
use serde::Deserialize;

use crate::{
    api::{Api, CLAIMS},
    names,
};

/// Less than the time for the whole completion, so that one long list does not lose the other.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Claim {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    owner: Option<String>,
}

/// The live objects of the typed kind, and the owners of claims, which may be gone. `namespace` is that of `-n`.
pub async fn look_up(api: &Api, namespace: Option<&str>, typed: &str) -> Option<Vec<String>> {
    let (prefix, path) = typed.split_once('/')?;
    let kind = names::kind(prefix).ok()?.owner_kind();
    let typed_namespace = path.split_once('/').map(|(namespace, _)| names::object_name(namespace)).transpose().ok()?;
    let within = typed_namespace.as_deref().or(namespace).filter(|_| kind != Kind::Node);
    let (live, claims) = tokio::join!(
        tokio::time::timeout(TIMEOUT, live(api, kind, within)),
        tokio::time::timeout(TIMEOUT, api.list_as::<Claim>(CLAIMS, ListParams::default())),
    );
    let claimed = claims.into_iter().flatten().flatten().filter_map(|claim| claim.spec.owner?.parse::<Owner>().ok());
    let owners = live.into_iter().flatten().chain(claimed);
    let owners = owners.filter(|owner| owner.kind() == kind && (within.is_none() || owner.namespace() == within));
    let word = |owner: Owner| match owner.namespace() {
        Some(its) if typed_namespace.is_some() || namespace.is_none() => format!("{prefix}/{its}/{}", owner.name()),
        _ => format!("{prefix}/{}", owner.name()),
    };
    Some(owners.map(word).collect::<BTreeSet<_>>().into_iter().collect())
}

async fn live(api: &Api, kind: Kind, namespace: Option<&str>) -> Vec<Owner> {
    let of = |namespace: &str| collection_of(&Owner::new(kind, namespace, ""));
    let mut objects = api.list_metadata(&namespace.map_or_else(|| collection(Feed::Owners(kind)), of)).await;
    // A tenant can list only its own.
    if objects.is_err() && namespace.is_none() {
        objects = api.list_metadata(&of(api.client().default_namespace())).await;
    }
    let owner = |object: serde_json::Value| {
        let [namespace, name] =
            ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default());
        Owner::new(kind, namespace, name)
    };
    objects.into_iter().flatten().map(owner).collect()
}
