//! What each load balancer is told. None of them runs here.

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use serde_json::json;

use super::{at, dual, keyed};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_two_replicas:
    each_delivery_is_written_and_its_own_annotation_asks,
    what_a_load_balancer_would_leave_pending_is_refused,
    a_change_of_delivery_reaches_the_services,
}

async fn each_delivery_is_written_and_its_own_annotation_asks(scene: &Scene) -> Result<()> {
    for (number, (delivery, key, as_json)) in [
        ("MetalLB", "metallb.io/loadBalancerIPs", false),
        ("KubeVIP", "kube-vip.io/loadbalancerIPs", false),
        ("Cilium", "lbipam.cilium.io/ips", false),
        ("Calico", "projectcalico.org/loadBalancerIPs", true),
    ]
    .into_iter()
    .enumerate()
    {
        let (name, four, six) = (delivery.to_lowercase(), format!("198.18.3{number}"), format!("2001:db8:3{number}::"));
        let spec = json!({"delivery": delivery, "serviceSelector": {"matchLabels": {"by": name}}});
        scene.add_pool(&balancer_pool(&name, &[&format!("{four}.0/29"), &format!("{six}/125")]).spec(spec)).await?;
        let manifest = |role| balancer(&format!("a/{name}-{role}")).labelled("by", &name);
        let written = |addresses: &[String]| if as_json { json!(addresses).to_string() } else { addresses.join(",") };

        let asked = [format!("{four}.7")];
        let asking = scene.create(&manifest("asking").annotated(key, &written(&asked))).await?;
        assert_eq!(given(&asking), asked);
        assert_refused(scene.create(&manifest("late").annotated(key, &written(&asked))).await, "Taken", &[&asked[0]]);
        let any = scene.create(&dual(manifest("any"))).await?;
        assert_eq!((given(&any).len(), annotation(&any, key)), (2, written(&given(&any)).as_str()));
        let label = &any["metadata"]["labels"]["ipam.cadastre.dev/load-balancer-delivery"];
        assert_eq!(label == "Cilium", delivery == "Cilium");
    }
    // The status is the load balancer's to write. One that is ours shows that the controller has come this far.
    scene.add_pool(&balancer_pool("status", &["198.18.34.1"]).spec(only_namespace("b"))).await?;
    scene.create(&balancer("b/last")).await?;
    scene.until_ingress("b/last", &["198.18.34.1"]).await?;
    let services = scene.list("Service", "labelSelector=by").await?;
    assert_eq!((services.len(), services.iter().flat_map(ingress).count()), (8, 0));
    Ok(())
}

async fn what_a_load_balancer_would_leave_pending_is_refused(scene: &Scene) -> Result<()> {
    let by = |delivery: &str, namespace| only_namespace(namespace).with(json!({"delivery": delivery}));
    scene.add_pool(&balancer_pool("four", &["198.18.35.0/29"]).spec(by("MetalLB", "a"))).await?;
    scene.add_pool(&balancer_pool("six", &["2001:db8:35::/125"]).spec(by("MetalLB", "a"))).await?;
    scene.add_pool(&balancer_pool("calico", &["198.18.35.8/29"]).spec(by("Calico", "b"))).await?;
    assert_refused(scene.create(&dual(balancer("a/web"))).await, "NoPool", &["no IPv6 range in"]);
    scene
        .add_pool(&balancer_pool("whole", &["198.18.35.16/29", "2001:db8:35::10/125"]).spec(by("MetalLB", "a")))
        .await?;
    let by_field = |path| balancer(path).spec(json!({"loadBalancerIP": "198.18.35.17"}));
    assert_refused(scene.create(&dual(by_field("a/web"))).await, "Invalid", &["spec.loadBalancerIP on a dual-stack"]);
    assert_eq!(annotation(&scene.create(&by_field("a/web")).await?, "metallb.io/loadBalancerIPs"), "");
    let without_it = scene.patch("Service", "a/web", &json!({"spec": {"loadBalancerIP": null}})).await?;
    assert_eq!(annotation(&without_it, "metallb.io/loadBalancerIPs"), "198.18.35.17");

    let naming = |path, pool| balancer(path).annotated("metallb.io/address-pool", pool);
    assert_refused(scene.create(&naming("a/named", "theirs")).await, "PoolMismatch", &["MetalLB's pool \"theirs\""]);
    assert_refused(scene.create(&naming("default/named", "whole")).await, "PoolMismatch", &["namespaceSelector"]);
    let named = scene.born_outside(&naming("a/named", "whole")).await?;
    assert_eq!(scene.claims().await?[&named[0]]["pool"], "whole");

    let renamed = |pool| json!({}).annotated("metallb.io/address-pool", pool);
    assert_refused(scene.patch("Service", "a/named", &renamed("theirs")).await, "PoolMismatch", &["\"theirs\""]);
    scene
        .add_pool(&balancer_pool("best", &["198.18.35.24"]).spec(by("Status", "a")).spec(json!({"priority": 9})))
        .await?;
    let moved = given(&scene.patch("Service", "a/named", &renamed("four")).await?);
    assert_eq!(scene.claims().await?[&moved[0]]["pool"], "four");
    scene.delete(BALANCER_POOL, "best").await?;
    scene.until_gone(BALANCER_POOL, "best").await?;

    let first = scene.create(&keyed(balancer("a/one"))).await?;
    assert_eq!(annotation(&first, "metallb.io/allow-shared-ip"), "door");
    let local = keyed(balancer_on("a/two", 81)).spec(json!({"externalTrafficPolicy": "Local"}));
    assert_refused(scene.create(&local).await, "CannotShare", &["service/a/one", "externalTrafficPolicy"]);
    let to_calico = balancer("default/named").annotated("projectcalico.org/ipv4pools", r#"["calico-198-18-35-8-29"]"#);
    assert_refused(scene.create(&to_calico).await, "PoolMismatch", &["Calico's pool for LoadBalancerIPPool calico"]);
    let to_cilium = balancer("default/labelled").labelled("ipam.cadastre.dev/load-balancer-delivery", "Cilium");
    assert!(!scene.create(&to_cilium).await?["metadata"]["labels"].to_string().contains("Cilium"));
    scene.create(&keyed(balancer("b/one"))).await?;
    assert_refused(scene.create(&keyed(balancer_on("b/two", 81))).await, "CannotShare", &["Calico"]);
    Ok(())
}

async fn a_change_of_delivery_reaches_the_services(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.36.0/29"]).spec(json!({"delivery": "MetalLB"}))).await?;
    scene.create(&keyed(at(balancer("a/web"), "198.18.36.1"))).await?;
    scene.edit_pool(BALANCER_POOL, "edge", json!({"delivery": "Cilium"})).await?;
    eventually("the Service is marked for Cilium alone", async || {
        let service = scene.get("Service", "a/web").await?;
        let marks = ["lbipam.cilium.io/ips", "lbipam.cilium.io/sharing-key"].map(|key| annotation(&service, key));
        ensure!(
            marks == ["198.18.36.1", "door"] && !service["metadata"]["annotations"].to_string().contains("metallb")
        );
        Ok(())
    })
    .await
}
