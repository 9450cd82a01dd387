//! The delivery `MetalLB` against MetalLB's real controller. These need root and the user's own copy of it, so they are
//! ignored unless `cargo xtask test metallb` runs them.

mod asking;
mod changing;
mod keeping;
mod migrating;
mod outage;
mod sharing;

use anyhow::{Result, ensure};
use cadastre_testkit::metallb::{self, Assignment, MetalLb};
use cadastre_testkit::{User, eventually};
use serde_json::{Value, json};

use crate::fixtures::*;

/// The name of our pool, and of MetalLB's.
const POOL: &str = "edge";
const ITS_IPS: &str = "metallb.io/loadBalancerIPs";
/// MetalLB writes this together with the status, and we never do.
const ITS_RECEIPT: &str = "metallb.io/ip-allocated-from-pool";

/// A dual-stack cluster with Cadastre and MetalLB, and no pool of either.
async fn beside_metallb() -> Result<Scene> {
    let mut scene = Scene::start().await?;
    scene.metallb = Some(MetalLb::start(&scene).await?);
    scene.keep("Pod", &format!("{}/{}", metallb::NAMESPACE, metallb::NAME));
    Ok(scene)
}

/// Gives these ranges to our pool, and to a pool of MetalLB's that assigns nothing by itself.
async fn add_pools(scene: &Scene, ranges: &[&str]) -> Result<()> {
    scene.metallb.as_ref().unwrap().set_pool(POOL, ranges, Assignment::Manual).await?;
    scene.add_pool(&balancer_pool(POOL, ranges).spec(json!({"delivery": "MetalLB"}))).await.map(drop)
}

fn dual_stack(service: Value) -> Value {
    service.spec(json!({"ipFamilyPolicy": "RequireDualStack"}))
}

/// MetalLB may reorder the addresses in a status.
fn sorted(addresses: &[impl AsRef<str>]) -> Vec<String> {
    let mut addresses: Vec<String> = addresses.iter().map(|address| address.as_ref().to_owned()).collect();
    addresses.sort_unstable();
    addresses
}

/// Waits until MetalLB has written exactly these addresses into the status, and returns the Service.
async fn until_shown(admin: &User, name: &str, wanted: &[impl AsRef<str>]) -> Result<Value> {
    let wanted = sorted(wanted);
    eventually(&format!("MetalLB shows {wanted:?} on {name}"), async || {
        let service = admin.get("Service", name).await?;
        ensure!(sorted(&ingress(&service)) == wanted && annotation(&service, ITS_RECEIPT) == POOL, "{service}");
        Ok(service)
    })
    .await
}

/// Creates a Service, which must be born with these addresses, and waits until MetalLB shows them.
async fn create_at(scene: &Scene, service: &Value, wanted: &[&str]) -> Result<Value> {
    assert_eq!(scene.born_outside(service).await?, wanted, "{service}");
    until_shown(scene, text(&service["metadata"]["name"]), wanted).await
}

/// Every version of a Service after `since`, up to the present one.
async fn versions_after(admin: &User, since: &Value) -> Result<Vec<Value>> {
    let [name, version] = ["name", "resourceVersion"].map(|field| text(&since["metadata"][field]));
    let query = format!("watch=1&timeoutSeconds=1&fieldSelector=metadata.name%3D{name}&resourceVersion={version}");
    eventually("the watch reaches the present version", async || {
        let present = admin.get("Service", name).await?;
        let events = admin.kubectl(["get", "--raw", &format!("/api/v1/services?{query}")]).ok().await?;
        let versions = events.lines().map(|line| Ok(serde_json::from_str::<Value>(line)?["object"].take()));
        let versions = versions.collect::<Result<Vec<_>>>()?;
        ensure!(versions.last().unwrap_or(since)["metadata"] == present["metadata"], "{events}");
        Ok(versions)
    })
    .await
}

/// Fails if the status has shown anything else since `before`, even for a moment.
async fn assert_never_moved(admin: &User, before: &Value) -> Result<()> {
    for version in versions_after(admin, before).await? {
        assert_eq!(sorted(&ingress(&version)), sorted(&ingress(before)), "{version}");
    }
    Ok(())
}
