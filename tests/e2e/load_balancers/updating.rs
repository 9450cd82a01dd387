//! What an update does to a Service's addresses.

use anyhow::Result;
use serde_json::{Value, json};

use super::{at, dual};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_two_replicas:
    no_way_of_applying_a_manifest_again_changes_the_service,
    a_helm_upgrade_keeps_the_address,
    the_addresses_follow_the_type_and_the_families,
    a_new_address_is_taken_before_the_old_one_is_freed,
    another_address_in_the_status_is_reported_and_left,
}

const PIN: &str = "metallb.io/loadBalancerIPs";

fn by_metallb(name: &str, ranges: &[&str]) -> Value {
    balancer_pool(name, ranges).spec(json!({"delivery": "MetalLB"}))
}

/// Its annotations, without those that belong to the ClusterIP or to kubectl.
fn lasting_marks(service: &Value) -> Value {
    json!({"annotations": service["metadata"]["annotations"]}).with(json!({"annotations": {
        "ipam.cadastre.dev/claim": null,
        "ipam.cadastre.dev/last-addresses": null,
        "kubectl.kubernetes.io/last-applied-configuration": null,
    }}))
}

async fn no_way_of_applying_a_manifest_again_changes_the_service(scene: &Scene) -> Result<()> {
    scene.add_pool(&by_metallb("edge", &["198.18.10.0/28", "2001:db8:10::/124"])).await?;
    let ways = ["apply --server-side", "apply", "replace"];
    let manifests = [
        balancer("a/any").asking("sharing-key", "k"),
        at(dual(balancer("a/half")), "198.18.10.9"),
        dual(balancer("a/theirs")).annotated(PIN, "2001:db8:10::a, 198.18.10.10"),
        balancer("a/field").spec(json!({"loadBalancerIP": "198.18.10.11"})),
    ];
    for manifest in &manifests {
        let path = format!("a/{}", text(&manifest["metadata"]["name"]));
        let kubectl = |line: &str| scene.kubectl(line.split(' ').chain(["-f", "-"])).stdin(manifest.to_string());
        kubectl("apply --server-side").ok().await?;
        let born = scene.get("Service", &path).await?;
        for way in ["diff --server-side", "diff"] {
            assert_eq!(kubectl(way).output().await?.stdout, "", "{path}");
        }
        for way in ways {
            kubectl(way).ok().await?;
            let once = scene.get("Service", &path).await?;
            assert_eq!(lasting_marks(&once), lasting_marks(&born), "{path} after {way}");
            kubectl(way).ok().await?;
            let twice = scene.get("Service", &path).await?;
            assert_eq!(lasting_marks(&twice), lasting_marks(&once), "{path} after a second {way}");
            // The API server notes the time at which a list of one was written, before we complete it.
            assert!(twice == once || path == "a/half", "{path} after a second {way}: {twice}");
        }
        let stripped = scene.patch("Service", &path, &json!({"metadata": {"annotations": null}})).await?;
        assert_eq!(given(&stripped).len(), given(&born).len());
        assert!(given(&born).iter().all(|address| given(&stripped).contains(address)), "{stripped}");
    }
    Ok(())
}

async fn a_helm_upgrade_keeps_the_address(scene: &Scene) -> Result<()> {
    scene.add_pool(&by_metallb("edge", &["198.18.11.0/28"])).await?;
    let chart = scene.dir().join("web");
    std::fs::create_dir_all(chart.join("templates"))?;
    std::fs::write(chart.join("Chart.yaml"), "apiVersion: v2\nname: web\nversion: 1.0.0\n")?;
    let mut seen = Vec::new();
    for manifest in [balancer("a/web"), balancer_on("a/web", 443).annotated("team", "shop"), balancer("a/web")] {
        std::fs::write(chart.join("templates/service.yaml"), manifest.to_string())?;
        scene.helm(["upgrade", "--install", "-n", "a", "web"]).arg(&chart).ok().await?;
        let service = scene.get("Service", "a/web").await?;
        assert_eq!(given(&service), [annotation(&service, PIN)]);
        seen.extend(given(&service));
    }
    assert!(seen.iter().all(|address| *address == seen[0]), "{seen:?}");
    scene.until_claimed_outside(&seen[..1]).await?;
    scene.helm(["uninstall", "-n", "a", "web"]).ok().await.map(drop)
}

async fn the_addresses_follow_the_type_and_the_families(scene: &Scene) -> Result<()> {
    let (four, six) = ("198.18.12.1", "2001:db8:12::1");
    scene.add_pool(&balancer_pool("edge", &[four, six])).await?;
    scene.create(&service("a/web").spec(json!({"type": "ExternalName", "externalName": "example.org"}))).await?;
    let balanced = json!({"type": "LoadBalancer", "externalName": null, "allocateLoadBalancerNodePorts": false});
    for (spec, wanted) in [
        (balanced.clone(), vec![four]),
        (json!({"ipFamilyPolicy": "PreferDualStack"}), vec![four, six]),
        (json!({"ipFamilyPolicy": "SingleStack"}), vec![four]),
        (json!({"type": "ClusterIP"}), vec![]),
        (balanced.with(json!({"ipFamilyPolicy": "RequireDualStack"})), vec![four, six]),
        (json!({"type": "NodePort"}), vec![]),
    ] {
        let service = scene.patch("Service", "a/web", &json!({"spec": spec})).await?;
        assert_eq!(given(&service), wanted, "{spec}");
        assert_eq!(service["metadata"]["annotations"].to_string().contains("load-balancer"), !wanted.is_empty());
        scene.until_ingress("a/web", &wanted).await?;
        scene.until_claimed_outside(&wanted).await?;
    }
    scene.create(&balancer("b/web")).await?;
    let refused = scene.patch("Service", "a/web", &json!({"spec": {"type": "LoadBalancer"}})).await;
    assert_refused(refused, "Exhausted", &["1 of 1 used"]);
    Ok(())
}

async fn a_new_address_is_taken_before_the_old_one_is_freed(scene: &Scene) -> Result<()> {
    let (old, new, far) = ("198.18.13.1", "198.18.13.2", "198.18.13.9");
    scene.add_pool(&by_metallb("edge", &["198.18.13.0/29"]).spec(json!({"releasePolicy": "Never"}))).await?;
    scene.add_pool(&balancer_pool("far", &[far]).spec(json!({"onRequest": true}))).await?;
    scene.create(&at(balancer("a/web"), old)).await?;
    scene.patch_status("Service", "a/web", &showing(&[old])).await?;
    scene.create(&reservation("198.18.13.3", None)).await?;
    assert_refused(scene.patch("Service", "a/web", &at(json!({}), "198.18.13.3")).await, "Reserved", &[]);

    assert_eq!(annotation(&scene.patch("Service", "a/web", &at(json!({}), new)).await?, PIN), new);
    assert_refused(scene.create(&at(balancer("b/web"), old)).await, "Taken", &["in use by service/a/web"]);
    scene.patch_status("Service", "a/web", &showing(&[new])).await?;
    scene.until_claimed_outside(&[new]).await?;

    let elsewhere = json!({}).asking("load-balancer-pool", "far");
    assert_refused(
        scene.patch("Service", "a/web", &elsewhere).await,
        "Invalid",
        &[new, "load-balancer-ips still asks"],
    );
    let unpinned = json!({"metadata": {"annotations": {"ipam.cadastre.dev/load-balancer-ips": null}}}).with(elsewhere);
    assert_eq!(annotation(&scene.patch("Service", "a/web", &unpinned).await?, PIN), "");
    scene.until_ingress("a/web", &[far]).await?;
    scene.until_claimed_outside(&[far]).await
}

async fn another_address_in_the_status_is_reported_and_left(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.14.1"])).await?;
    scene.create(&balancer("a/web")).await?;
    scene.until_ingress("a/web", &["198.18.14.1"]).await?;
    let written = scene.patch_status("Service", "a/web", &showing(&["203.0.113.14"])).await?;
    scene.until_event("web", "LoadBalancerIPMismatch", &["was given 198.18.14.1", "shows 203.0.113.14"]).await?;
    let faults =
        |count| scene.until_metric("cadastre_external_address_faults", &[("reason", "LoadBalancerIPMismatch")], count);
    faults(1.0).await?;
    assert_eq!(scene.get("Service", "a/web").await?, written);

    scene.patch_status("Service", "a/web", &showing(&[])).await?;
    scene.until_ingress("a/web", &["198.18.14.1"]).await?;
    faults(0.0).await
}
