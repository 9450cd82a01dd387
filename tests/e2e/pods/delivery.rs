//! How an address reaches the CNI.

use anyhow::{Result, ensure};
use cadastre_testkit::{User, eventually};
use serde_json::{Value, json};

use super::{bind, east_pool, flat_pool, pod_on, west_pool};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::without_controllers:
    each_cni_gets_its_annotation,
    kube_ovn_is_served_at_create,
    kube_ovn_is_told_the_subnet_that_has_both_families,
    what_a_cni_would_fail_on_is_refused_before_any_claim,
    galaxys_pods_work_unchanged,
    a_pod_on_the_wrong_address_is_reported,
}

const MULTUS: &str = "k8s.v1.cni.cncf.io/networks";
const GALAXY: &str = "k8s.v1.cni.galaxy.io/args";
const OVN_SUBNET: &str = "ovn.kubernetes.io/logical_switch";

fn parsed(object: &Value, key: &str) -> Value {
    serde_json::from_str(annotation(object, key)).unwrap()
}

async fn each_cni_gets_its_annotation(scene: &Scene) -> Result<()> {
    let settings = json!({"gateway": "10.20.0.1", "vlan": 3, "network": "storage"});
    scene.add_pool(&flat_pool("10.20.0.10-10.20.0.99", "OnDelete").spec(settings)).await?;
    let storage = |ip: &str| json!({"name": "storage", "ips": [ip]});
    let own_storage = r#"[{"name": "storage", "mac": "02:00:00:00:00:01"}, {"name": "b"}]"#;
    let deliveries = [
        ("Calico", "cni.projectcalico.org/ipAddrs", r#"["10.20.0.99"]"#, json!(["10.20.0.10"])),
        ("Multus", MULTUS, "", json!([storage("10.20.0.11/24")])),
        (
            "Multus",
            MULTUS,
            "a, other/b@eth7",
            json!([{"name": "a"}, {"namespace": "other", "name": "b", "interface": "eth7"}, storage("10.20.0.12/24")]),
        ),
        (
            "Multus",
            MULTUS,
            own_storage,
            json!([storage("10.20.0.13/24").with(json!({"mac": "02:00:00:00:00:01"})), {"name": "b"}]),
        ),
        (
            "Galaxy",
            GALAXY,
            r#"{"mine": 1}"#,
            json!({"mine": 1, "common": {"ipinfos": [{"ip": "10.20.0.14/24", "vlan": 3, "gateway": "10.20.0.1"}]}}),
        ),
    ];
    for (number, (delivery, key, own, expected)) in deliveries.into_iter().enumerate() {
        scene.edit_pool(POD_POOL, "flat", json!({"delivery": delivery})).await?;
        let name = format!("p{number}");
        scene.create(&floating_pod(&name).annotated(key, own)).await?;
        assert_eq!(parsed(&bind(scene, &name, "east").await?, key), expected, "{delivery}");
    }
    Ok(())
}

async fn kube_ovn_is_served_at_create(scene: &Scene) -> Result<()> {
    let by_ovn = json!({"delivery": "KubeOVN"});
    scene.add_pool(&east_pool("10.21.1.10").spec(by_ovn.clone())).await?;
    scene.add_pool(&pod_pool("six", "fd00:9::/64", "fd00:9::a").spec(by_ovn)).await?;
    let created = scene.create(&floating_pod("p")).await?;
    assert_eq!(annotation(&created, "ovn.kubernetes.io/ip_address"), "10.21.1.10,fd00:9::a");
    assert!(created["metadata"]["annotations"][OVN_SUBNET].is_null());
    assert_refused(bind(scene, "p", "west").await, "Unreachable", &["10.21.1.10", "west"]);
    assert_eq!(addresses(&bind(scene, "p", "east").await?), ["10.21.1.10", "fd00:9::a"]);
    scene.force_delete("Pod", "p").await?;
    scene.until_nothing_is_claimed().await?;

    scene.add_pool(&west_pool("10.21.2.10").spec(json!({"delivery": "KubeOVN"}))).await?;
    let in_the_west = floating_pod("q").spec(json!({"nodeSelector": {"pod-pool.ipam.cadastre.dev/west": "true"}}));
    eventually("the pod's own selector decides its pool", async || {
        ensure!(addresses(&scene.dry_run(&in_the_west).await?) == ["10.21.2.10", "fd00:9::a"]);
        Ok(())
    })
    .await
}

async fn kube_ovn_is_told_the_subnet_that_has_both_families(scene: &Scene) -> Result<()> {
    let on = |subnet| json!({"delivery": "KubeOVN", "network": subnet});
    scene.add_pool(&pod_pool("a-four", "10.121.1.0/24", "10.121.1.10").spec(on("single"))).await?;
    scene.add_pool(&pod_pool("b-four", "10.121.2.0/24", "10.121.2.10").spec(on("dual"))).await?;
    scene.add_pool(&pod_pool("b-six", "fd00:121::/64", "fd00:121::a").spec(on("dual"))).await?;
    let apart = floating_pod("apart").asking("pool", "a-four,b-six");
    assert_refused(scene.create(&apart).await, "Invalid", &["a-four (KubeOVN on single)", "b-six (KubeOVN on dual)"]);
    let elsewhere = floating_pod("elsewhere").annotated(OVN_SUBNET, "other");
    assert_refused(scene.create(&elsewhere).await, "Invalid", &["a-four", "Subnet single", "names other"]);
    assert!(scene.claims().await?.is_empty());

    let created = scene.create(&floating_pod("p")).await?;
    assert_eq!(annotation(&created, "ovn.kubernetes.io/ip_address"), "10.121.2.10,fd00:121::a");
    assert_eq!(annotation(&created, OVN_SUBNET), "dual");
    Ok(())
}

async fn what_a_cni_would_fail_on_is_refused_before_any_claim(scene: &Scene) -> Result<()> {
    let by = |delivery| json!({"delivery": delivery});
    scene.add_pool(&pod_pool("calico", "10.122.1.0/24", "10.122.1.10-10.122.1.19").spec(by("Calico"))).await?;
    let two = |pod: Value| pod.asking("request", r#"[["10.122.0.0/16"], ["10.122.0.0/16"]]"#);
    let bypassing = |pod: Value| pod.annotated("cni.projectcalico.org/ipAddrsNoIpam", r#"["10.0.0.1"]"#);
    let ipam = Ipam(User::clone(scene));
    for pod in [floating_pod("p"), pod_on("east", "p")] {
        for (pod, words) in [
            (two(pod.clone()), ["2 addresses from PodIPPool calico", "one of each family"]),
            (bypassing(pod), ["PodIPPool calico cannot serve the pod", "ipAddrsNoIpam"]),
        ] {
            assert_refused(scene.create(&pod).await, "Invalid", &words);
            ipam.fed(pod.to_string(), "explain -f -", 1, &words).await?;
        }
    }
    assert!(scene.claims().await?.is_empty());

    scene.add_pool(&pod_pool("second", "10.122.2.0/24", "10.122.2.10-10.122.2.19").spec(by("Multus"))).await?;
    scene.create(&two(floating_pod("two"))).await?;
    let bound = bind(scene, "two", "east").await?;
    assert_eq!(parsed(&bound, "cni.projectcalico.org/ipAddrs"), json!(["10.122.1.10"]));
    assert_eq!(parsed(&bound, MULTUS), json!([{"name": "second", "ips": ["10.122.2.10/24"]}]));
    assert_eq!(scene.born(&bypassing(pod_on("east", "bypassing"))).await?, ["10.122.2.11"]);
    Ok(())
}

async fn galaxys_pods_work_unchanged(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.22.0.10-10.22.0.99", "OnDelete").spec(json!({"delivery": "Galaxy"}))).await?;
    let asked = json!({"tke.cloud.tencent.com/eni-ip": "1", "cpu": "1"});
    let container = json!({"name": "main", "image": "none", "resources": {"requests": asked, "limits": asked}});
    let galaxy_pod = |name| plain_pod(name).spec(json!({"containers": [container]}));
    let ranged = galaxy_pod("db")
        .annotated("k8s.v1.cni.galaxy.io/release-policy", "never")
        .annotated(GALAXY, r#"{"request_ip_range": [["10.22.0.50~10.22.0.59"], ["10.22.0.70"]]}"#);
    let created = scene.create(&ranged).await?;
    assert_eq!(
        created["spec"]["containers"][0]["resources"],
        json!({"requests": {"cpu": "1"}, "limits": {"cpu": "1"}})
    );
    let bound = bind(scene, "db", "east").await?;
    assert_eq!(annotation(&bound, MULTUS), "galaxy-k8s-vlan");
    let infos = &parsed(&bound, GALAXY)["common"]["ipinfos"];
    assert_eq!([&infos[0]["ip"], &infos[1]["ip"]], ["10.22.0.50/24", "10.22.0.70/24"]);
    scene.force_delete("Pod", "db").await?;
    assert_eq!(scene.until_held("10.22.0.50").await?["releasePolicy"], "Never");

    let pooled = |name| galaxy_pod(name).annotated("tke.cloud.tencent.com/eni-ip-pool", "front");
    let address = scene.born(&pooled("first").spec(json!({"nodeName": "east"}))).await?;
    scene.force_delete("Pod", "first").await?;
    scene.until_held(&address[0]).await?;
    assert_eq!(scene.born(&pooled("second").spec(json!({"nodeName": "west"}))).await?, address);
    let odd = galaxy_pod("odd").annotated("k8s.v1.cni.galaxy.io/release-policy", "seldom");
    assert_refused(scene.create(&odd).await, "Invalid", &["seldom", "immutable or never"]);
    Ok(())
}

async fn a_pod_on_the_wrong_address_is_reported(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.23.0.10-10.23.0.11", "OnDelete")).await?;
    for (name, real) in [("right", "10.23.0.10"), ("wrong", "10.244.0.7")] {
        scene.create(&pod_on("east", name)).await?;
        let running = json!({"status": {"phase": "Running", "podIP": real, "podIPs": [{"ip": real}]}});
        scene.patch_status("Pod", name, &running).await?;
    }
    scene.until_event("wrong", "AddressMismatch", &["10.23.0.11", "10.244.0.7"]).await?;
    scene.until_metric("cadastre_pod_address_mismatches", &[], 1.0).await?;

    assert!(scene.born(&pod_on("east", "kube-public/unheard")).await?.is_empty());
    scene.until_event("unheard", "NoFloatingIP", &["ipam.cadastre.dev/pod-ips=enabled"]).await?;
    scene.until_metric("cadastre_pod_address_mismatches", &[], 2.0).await
}
