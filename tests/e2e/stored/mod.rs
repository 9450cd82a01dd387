//! A sample of everything that a release stores. Later versions must read these files as they are:
//! add a folder for a new format, and never edit a file.

use anyhow::Result;
use cadastre_testkit::{Cadastre, Cluster};
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    what_version_1_stored_opens_whole_and_means_the_same,
}

fn sample(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

async fn what_version_1_stored_opens_whole_and_means_the_same() -> Result<()> {
    let cluster = Cluster::start().await?;
    // The owners come first, since only the webhook may write a pod's addresses once the chart is there.
    for owner in sample(include_str!("v1/owners.yaml")) {
        cluster.create(&owner).await?;
    }
    cluster.patch("Namespace", "default", &opted_in(json!({}))).await?;
    let cadastre = Cadastre::options().short_grace().install(&cluster).await?;
    let files = [
        include_str!("v1/pools.yaml"),
        include_str!("v1/claims.yaml"),
        include_str!("v1/bookkeeping.yaml"),
        include_str!("v1/tenants.yaml"),
        include_str!("v1/load-balancers.yaml"),
        include_str!("v1/workloads.yaml"),
        include_str!("v1/netbox.yaml"),
    ];
    for object in files.into_iter().flat_map(sample) {
        let stored = cluster.create_with(&object, "fieldValidation=Strict").await?.object;
        assert_eq!(stored["spec"], object["spec"]);
        if let Some(status) = object.get("status") {
            let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
            assert_eq!(cluster.patch_status(kind, name, &json!({"status": status})).await?["status"], *status);
        }
    }
    let mut scene = Scene::of(cluster, cadastre);
    scene.cadastre.restart().await?;

    let in_use = ["10.244.1.0/24", "fd00:244:0:1::/64", "10.96.7.1", "10.9.0.10"];
    let kept = ["10.244.2.0/24", "10.9.0.11", "fd00:96::702", "10.96.7.20", "192.0.2.5", "10.19.0.5"];
    scene.until_claimed(&[&in_use[..], &kept].concat()).await?;
    let adopted = &scene.claims().await?["10.9.0.10"];
    assert_eq!(
        ["owner", "releasePolicy", "group"].map(|field| text(&adopted[field])),
        ["pod/default/db-0", "Never", "storage"]
    );
    scene.until_usage(NODE_POOL, "nodes", "ipv4", 2, 3).await?;
    scene.until_usage(SERVICE_POOL, "services", "ipv4", 2, 11).await?;
    scene.until_usage(POD_POOL, "pods", "ipv4", 2, 9).await?;
    scene.until_reason(POD_POOL, "pods", "Disabled", &[]).await?;

    assert_eq!(scene.born(&node("absent").labelled("zone", "east")).await?, ["fd00:244::/64", "10.244.2.0/24"]);
    assert_eq!(scene.born(&service("reserved")).await?, ["10.96.7.20"]);
    assert_eq!(scene.born(&service("imported").spec(json!({"ipFamilies": ["IPv6"]}))).await?, ["fd00:96::702"]);
    let db = floating_pod("db-1").spec(json!({"nodeName": "worker"}));
    assert_eq!(scene.born(&db).await?, ["10.9.0.11"]);

    let held = scene.until_held("10.19.0.5").await?;
    let chain = ["controller", "workload", "topOwner"].map(|field| text(&held[field]["kind"]));
    assert_eq!(chain, ["VirtualMachineInstance", "VirtualMachine", "Office"]);
    assert!(held["sharers"].is_null(), "{held}");

    scene.until_held("192.0.2.5").await?;
    let dns = balancer_on("dns", 53).asking("load-balancer-pool", "edge").asking("sharing-key", "dns");
    assert_eq!(scene.born_outside(&dns.spec(json!({"loadBalancerClass": "example.com/edge"}))).await?, ["192.0.2.5"]);

    let on_drawn = balancer("drawn").spec(json!({"loadBalancerClass": "example.com/drawn"}));
    assert_eq!(scene.born_outside(&on_drawn).await?, ["198.51.100.7"]);

    let asking = |name, pool| service(name).asking("pool", pool).labelled("pool", pool);
    assert_eq!(scene.born(&asking("far", "outside")).await?, ["10.97.0.1"]);
    assert_refused(scene.create(&asking("closed", "intruder")).await, "PoolClosed", &["outside"]);
    assert_refused(scene.create(&asking("none", "capped")).await, "QuotaExceeded", &["its quota is 0"]);
    scene.delete("Service", "far").await?;
    for pool in ["intruder", "outside"] {
        scene.delete(SERVICE_POOL, pool).await?;
    }
    scene.until_gone("ServiceCIDR", "cadastre-outside-10.97.0.0-29").await
}
