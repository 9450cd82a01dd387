//! Addresses that pods have from someone else.

use anyhow::Result;
use cadastre_testkit::{User, eventually};
use serde_json::{Value, json};

use super::{flat_pool, pod_on};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::without_controllers:
    a_galaxy_pod_without_a_floating_ip_object_is_adopted,
    an_ordinary_pods_address_is_taken_for_as_long_as_it_has_it,
    a_found_pod_blocks_a_hold_and_does_not_take_it,
    the_pods_of_other_ipams_are_found_before_a_replica_serves,
}

const NETWORK_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";

fn ordinary(path: &str) -> Value {
    plain_pod(path).spec(json!({"nodeName": "east"}))
}

async fn report(scene: &Scene, path: &str, ip: &str) -> Result<()> {
    let status = json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}]});
    scene.patch_status("Pod", path, &json!({"status": status})).await?;
    Ok(())
}

async fn a_galaxy_pod_without_a_floating_ip_object_is_adopted(scene: &Scene) -> Result<()> {
    // This namespace has not opted in, so Cadastre sees the pod as it would one that was there before it.
    scene.create(&namespace("old")).await?;
    let resources = json!({"limits": {"tke.cloud.tencent.com/eni-ip": "1"}});
    let from_galaxy = |path, ip: &str| {
        let args = json!({"common": {"ipinfos": [{"ip": format!("{ip}/24"), "vlan": 0, "gateway": "10.70.0.1"}]}});
        ordinary(path)
            .annotated("k8s.v1.cni.galaxy.io/args", &args.to_string())
            .spec(json!({"containers": [{"name": "main", "image": "none", "resources": resources}]}))
    };
    scene.create(&from_galaxy("old/forgotten", "10.70.0.10")).await?;
    scene.create(&from_galaxy("old/db-0", "10.70.0.11")).await?;
    let pools = json!([{"nodeSubnets": ["10.8.0.0/16"], "ips": ["10.70.0.10~10.70.0.12"], "subnet": "10.70.0.0/24", "gateway": "10.70.0.1"}]);
    let ipam = Ipam(User::clone(scene));
    ipam.fed(pools.to_string(), "import -f -", 0, &["created"]).await?;
    scene.ready_condition(POD_POOL, "galaxy-10-70-0-10").await?;
    assert_eq!(scene.born(&pod_on("west", "new")).await?, ["10.70.0.12"]);
    scene.until_claimed(&["10.70.0.10", "10.70.0.11", "10.70.0.12"]).await?;
    ipam.done("whois 10.70.0.10", &["in-use", "old/forgotten"]).await?;

    // An import that comes after the adoption still has its say.
    let floating_ip = object("galaxy.k8s.io/v1alpha1", "FloatingIP", "10.70.0.11");
    ipam.fed(floating_ip.spec(json!({"key": "sts_old_db_db-0", "policy": 2})).to_string(), "import -f -", 0, &[])
        .await?;
    for pod in ["old/forgotten", "old/db-0"] {
        scene.force_delete("Pod", pod).await?;
    }
    scene.until_claimed(&["10.70.0.11", "10.70.0.12"]).await?;
    assert_eq!(scene.until_held("10.70.0.11").await?["releasePolicy"], "Never");
    Ok(())
}

async fn an_ordinary_pods_address_is_taken_for_as_long_as_it_has_it(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.71.0.10-10.71.0.11", "Never")).await?;
    scene.create(&ordinary("plain")).await?;
    report(scene, "plain", "10.71.0.10").await?;
    scene.until_claimed(&["10.71.0.10"]).await?;
    let asking = pod_on("west", "new").asking("request", r#"[["10.71.0.10"]]"#);
    assert_refused(scene.create(&asking).await, "Taken", &["pod/default/plain"]);
    let ipam = Ipam(User::clone(scene));
    ipam.refused("release 10.71.0.10", &["in use by pod/default/plain"]).await?;
    ipam.refused("check", &[])
        .await
        .map(|output| assert!(output.stdout.contains("Trespasser"), "{}", output.stdout))?;
    let exported = ipam.done("export", &[]).await?.stdout;
    assert!(!exported.contains("pod/default/plain"), "it would wait for ever in another cluster: {exported}");

    // Its sandbox is made again, with another address. The pool's policy keeps neither, since it asked for none.
    report(scene, "plain", "10.71.0.11").await?;
    scene.until_claimed(&["10.71.0.11"]).await?;
    scene.patch_status("Pod", "plain", &json!({"status": {"phase": "Succeeded"}})).await?;
    scene.until_nothing_is_claimed().await
}

async fn a_found_pod_blocks_a_hold_and_does_not_take_it(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.72.0.10-10.72.0.19", "Never")).await?;
    let db = pod_on("east", "db-0");
    assert_eq!(scene.born(&db).await?, ["10.72.0.10"]);
    scene.force_delete("Pod", "db-0").await?;
    scene.until_held("10.72.0.10").await?;

    scene.create(&namespace("liars")).await?;
    let forged = json!([{"ips": ["10.72.0.10", "10.72.0.19"]}]).to_string();
    scene.create(&ordinary("liars/liar").annotated(NETWORK_STATUS, &forged)).await?;
    scene.until_claimed(&["10.72.0.10", "10.72.0.19"]).await?;
    assert_eq!(addresses(&scene.dry_run(&db).await?), ["10.72.0.10"], "an annotation is not enough");

    report(scene, "liars/liar", "10.72.0.10").await?;
    let refusal =
        eventually("db-0 is refused", async || scene.dry_run(&db).await.err().ok_or(anyhow::anyhow!("served"))).await?;
    assert!(refusal.message.contains("pod/liars/liar runs on it"), "{refusal:?}");
    scene.force_delete("Pod", "liars/liar").await?;
    assert_eq!(eventually("db-0 is served", async || scene.born(&db).await).await?, ["10.72.0.10"]);
    Ok(())
}

async fn the_pods_of_other_ipams_are_found_before_a_replica_serves(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.73.0.10-10.73.0.11", "OnDelete")).await?;
    scene.cadastre.kill();
    scene.create(&ordinary("plain")).await?;
    report(scene, "plain", "10.73.0.10").await?;
    scene.cadastre.restart().await?;
    assert_eq!(scene.claims().await?["10.73.0.10"]["owner"], "pod/default/plain");
    assert_eq!(scene.born(&pod_on("west", "new")).await?, ["10.73.0.11"]);
    Ok(())
}
