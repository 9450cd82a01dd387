//! The policy against pinning an address of a pool with a CNI's own annotation.

use anyhow::{Result, ensure};
use cadastre_testkit::{Cadastre, Cluster, eventually};
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::harness::{scenarios, stand_alone};

scenarios! {
    on refusing_pins:
    a_pools_address_is_refused_in_every_cnis_annotation,
    what_cadastre_and_the_cni_write_passes,
    an_outage_affects_only_the_pods_that_name_an_address,
}

stand_alone! {
    pinning_is_allowed_until_the_chart_refuses_it_and_older_pods_stay_editable,
}

const CALICO: &str = "cni.projectcalico.org/ipAddrs";
const MULTUS: &str = "k8s.v1.cni.cncf.io/networks";
const STATUS: &str = "k8s.v1.cni.cncf.io/network-status";
const OVN: &str = "ovn.kubernetes.io/ip_address";

async fn refusing_pins() -> Result<Scene> {
    let pinning = json!({"refuse": true, "exemptNamespaces": ["kube-public"], "cniGroups": ["the-cni"]});
    let cadastre = Cadastre::options().short_grace().values(json!({"pods": {"pinning": pinning}}));
    let mut scene = Scene::start_with(Cluster::options(), cadastre).await?;
    scene.create(&opted_in(namespace("shop"))).await?;
    scene.create(&node("a")).await?;
    scene.keep("Node", "a");
    scene.kubectl(["create", "clusterrole", "pods", "--verb=*", "--resource=pods,pods/status"]).ok().await?;
    let groups = ["--group=the-cni", "--group=tenants", "--group=system:serviceaccounts:kube-system"];
    scene
        .kubectl(["create", "clusterrolebinding", "pods", "--clusterrole=pods"].into_iter().chain(groups))
        .ok()
        .await?;
    let tenant = scene.as_user("tenant", Some("tenants")).await?;
    eventually("the namespace has opted in, and the role is in force", async || {
        let answer = tenant.dry_run(&floating_pod("shop/probe")).await;
        ensure!(answer.as_ref().is_err_and(|refusal| refusal.message.contains("NoPool")), "{answer:?}");
        Ok(())
    })
    .await?;
    Ok(scene)
}

/// Each way to name the address, as a patch.
fn pins(ip: &str) -> Vec<Value> {
    let escaped = format!("\\u{:04x}{}", u32::from(ip.chars().next().unwrap()), &ip[1..]);
    let networks = format!(r#"[{{"name": "net", "ips": ["{ip}/24"]}}]"#);
    let pins = [
        (CALICO, format!(r#"["{ip}"]"#)),
        (CALICO, format!(r#"["{escaped}"]"#)),
        ("cni.projectcalico.org/ipAddrsNoIpam", format!(r#"["{ip}"]"#)),
        ("cni.projectcalico.org/floatingIPs", format!(r#"["192.0.2.1", "{ip}"]"#)),
        (OVN, format!("192.0.2.1,{ip}")),
        ("net.shop.ovn.kubernetes.io/ip_address", ip.into()),
        ("net.shop.kubernetes.io/ip_pool", format!("192.0.2.1;{ip}")),
        (MULTUS, networks.replace("ips", "IPſ")),
        (MULTUS, networks.replace("ips", r"\u0069ps")),
        (MULTUS, networks.clone()),
        ("v1.multus-cni.io/default-network", networks.clone()),
        (STATUS, networks),
        ("k8s.v1.cni.galaxy.io/args", format!(r#"{{"common": {{"ipinfos": [{{"ip": "{ip}/24"}}]}}}}"#)),
    ];
    pins.iter().map(|(key, value)| json!({}).annotated(key, value)).collect()
}

async fn a_pools_address_is_refused_in_every_cnis_annotation(scene: &Scene) -> Result<()> {
    scene.add_pool(&pod_pool("four", "10.73.0.0/24", "10.73.0.0/25").spec(json!({"exclude": ["10.73.0.9"]}))).await?;
    scene.add_pool(&pod_pool("six", "fd00:73::/64", "fd00:73::/120")).await?;
    scene.create(&plain_pod("stored")).await?;
    for (ip, pool) in [("10.73.0.5", "four"), ("fd00:73::5", "six")] {
        for pin in pins(ip) {
            let bound = binding("stored", "a").with(pin.clone());
            for outcome in [
                scene.create(&plain_pod("new").with(pin.clone())).await,
                scene.patch("Pod", "stored", &pin).await,
                scene.patch_status("Pod", "stored", &pin).await,
                scene.create(&bound).await,
                scene
                    .request("POST", "/api/v1/namespaces/default/pods/stored/binding", Some(&bound))
                    .await
                    .map(|reply| reply.object),
            ] {
                assert_refused(outcome, "Reserved", &[ip, pool]);
            }
        }
    }
    for (path, ip) in
        [("p", "10.73.0.200"), ("p", "10.73.0.9"), ("kube-system/p", "10.73.0.5"), ("kube-public/p", "10.73.0.5")]
    {
        for pin in pins(ip) {
            scene.dry_run(&plain_pod(path).with(pin)).await?;
        }
    }
    Ok(())
}

async fn what_cadastre_and_the_cni_write_passes(scene: &Scene) -> Result<()> {
    let settings = json!({"gateway": "10.74.0.1", "network": "net"});
    scene.add_pool(&pod_pool("flat", "10.74.0.0/24", "10.74.0.0/25").spec(settings)).await?;
    let tenant = scene.as_user("tenant", Some("tenants")).await?;
    let calls = async || {
        let (name, hook) = ("apiserver_admission_webhook_request_total", [("name", "pinning.ipam.cadastre.dev")]);
        anyhow::Ok(scene.api_server_metrics().await?.get(name, &hook))
    };
    let before = calls().await?;
    for delivery in ["Calico", "KubeOVN", "Multus", "Galaxy"] {
        scene.edit_pool(POD_POOL, "flat", json!({"delivery": delivery})).await?;
        let path = format!("shop/{}", delivery.to_lowercase());
        tenant.create(&floating_pod(&format!("{path}-placed")).spec(json!({"nodeName": "a"}))).await?;
        tenant.create(&floating_pod(&path)).await?;
        scene.create(&binding(&path, "a")).await?;
    }
    let reporting = |ip: &str| json!({}).annotated(STATUS, &format!(r#"[{{"name": "net", "ips": ["{ip}"]}}]"#));
    let own = addresses(&scene.get("Pod", "shop/multus").await?).concat();
    tenant.patch_status("Pod", "shop/multus", &reporting(&own)).await?;
    assert_eq!(calls().await?, before, "a replica of an earlier version could not have answered");

    assert_refused(tenant.patch("Pod", "shop/multus", &reporting("10.74.0.99")).await, "Reserved", &["cniGroups"]);
    scene.as_node("a").await?.patch_status("Pod", "shop/multus", &reporting("10.74.0.97")).await?;
    scene.as_user("multus", Some("the-cni")).await?.patch("Pod", "shop/multus", &reporting("10.74.0.98")).await?;
    let controller = scene.as_user("controller", Some("system:serviceaccounts:kube-system")).await?;
    assert_refused(controller.create(&plain_pod("p").annotated(OVN, "10.74.0.99")).await, "Reserved", &["request"]);
    Ok(())
}

async fn an_outage_affects_only_the_pods_that_name_an_address(scene: &mut Scene) -> Result<()> {
    scene.create(&plain_pod("pinned").annotated(OVN, "192.0.2.1")).await?;
    scene.cadastre.kill();
    let attached = plain_pod("attached")
        .annotated(MULTUS, r#"[{"name": "vips", "mac": "02:00:00:00:00:01", "default-route": ["192.0.2.1"]}]"#)
        .annotated("ovn.kubernetes.io/ip_pool", "by-name")
        .annotated("example.com/address", "192.0.2.1");
    for pod in [plain_pod("plain"), attached] {
        scene.create(&pod).await?;
        scene.create(&binding(text(&pod["metadata"]["name"]), "a")).await?;
    }
    scene.patch("Pod", "pinned", &json!({}).labelled("tier", "db")).await?;
    let cni = scene.as_user("ovn", Some("system:serviceaccounts:kube-system")).await?;
    cni.patch("Pod", "plain", &json!({}).annotated(OVN, "10.16.0.5")).await?;
    let refusal = scene.create(&plain_pod("new").annotated(OVN, "192.0.2.2")).await.unwrap_err();
    assert_says(&refusal.message, &["failed calling webhook", "pinning"]);
    Ok(())
}

async fn pinning_is_allowed_until_the_chart_refuses_it_and_older_pods_stay_editable() -> Result<()> {
    let scene = Scene::start().await?;
    scene.add_pool(&pod_pool("flat", "10.75.0.0/24", "10.75.0.0/25")).await?;
    let pinned = |name| plain_pod(name).annotated(OVN, "10.75.0.5");
    scene.create(&pinned("older")).await?;
    scene.cadastre.upgrade(&json!({"pods": {"pinning": {"refuse": true}}})).ok().await?;
    eventually("the policy is in force", async || {
        let answer = scene.dry_run(&pinned("newer")).await;
        ensure!(answer.as_ref().is_err_and(|refusal| refusal.message.contains("Reserved")), "{answer:?}");
        Ok(())
    })
    .await?;
    scene.patch("Pod", "older", &json!({}).annotated(OVN, "10.75.0.5,fd00::5")).await?;
    Ok(())
}
