//! `check` beside a CNI. Its CRDs are stand-ins, and each scenario starts from the manifest in
//! `docs/reference/deliveries.md`.

use super::*;
use crate::harness::{scenarios, stand_alone};

scenarios! {
    on with_their_crds:
    calicos_ip_pool_must_take_our_addresses_and_give_none,
    calicos_ipam_must_let_an_address_move,
    kube_ovns_subnet_must_take_our_addresses_and_give_none,
    a_multus_network_must_be_there_and_take_our_addresses,
    a_pool_that_galaxy_cannot_deliver_is_reported,
}

stand_alone! {
    check_says_when_it_cannot_see_a_cnis_objects,
}

const NETWORK: &str = "NetworkAttachmentDefinition";
const CRDS: [(&str, &str, &str); 6] = [
    ("projectcalico.org/v3", "IPPool", "ippools"),
    ("crd.projectcalico.org/v1", "IPReservation", "ipreservations"),
    ("crd.projectcalico.org/v1", "IPAMConfig", "ipamconfigs"),
    ("operator.tigera.io/v1", "Installation", "installations"),
    ("kubeovn.io/v1", "Subnet", "subnets"),
    ("k8s.cni.cncf.io/v1", NETWORK, "network-attachment-definitions"),
];

async fn with_their_crds() -> Result<Scene> {
    let scene = with_roles().await?;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    for (api_version, kind, plural) in CRDS {
        let (group, version) = api_version.split_once('/').unwrap();
        let spec = json!({
            "group": group,
            "names": {"kind": kind, "plural": plural},
            "scope": if kind == NETWORK { "Namespaced" } else { "Cluster" },
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        });
        let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"));
        scene.create(&crd.spec(spec)).await?;
        eventually("the CRD is served", async || Ok(scene.list(kind, "").await?)).await?;
    }
    Ok(scene)
}

/// Applies the manifest under this heading, about which `check` must have nothing to say.
async fn as_documented(scene: &mut Scene, heading: &str) -> Result<Ipam> {
    scene.start_afresh().await?;
    // The harness does not know their kinds.
    scene.kubectl(["delete", &CRDS.map(|(.., plural)| plural).join(","), "--all", "-A"]).ok().await?;
    let manifest = Manual::open("docs/reference/deliveries.md", scene)?.block(heading, "yaml", 0)?;
    scene.kubectl(["apply", "-f", "-"]).stdin(manifest).ok().await?;
    let ipam = Ipam::viewer(scene).await?;
    finds(&ipam, &[]).await?;
    Ok(ipam)
}

/// Fails unless each finding has the words of one entry, in order, as `SEVERITY REASON: MESSAGE; ADVICE`.
async fn finds(ipam: &Ipam, expected: &[&[&str]]) -> Result<()> {
    let report: Value = serde_json::from_str(&ipam.run("check -o json").output().await?.stdout)?;
    let worded = |finding: &Value| {
        let [severity, reason, message, advice] =
            ["severity", "reason", "message", "advice"].map(|it| text(&finding[it]));
        format!("{severity} {reason}: {message}; {advice}")
    };
    let all = report["findings"].as_array().unwrap().iter().map(worded);
    let found: Vec<_> = all.filter(|finding| finding.contains("PodIPPool") || finding.contains("Calico")).collect();
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    found.iter().zip(expected).for_each(|(finding, words)| assert_says(finding, words));
    Ok(())
}

async fn edit(scene: &Scene, kind: &str, path: &str, spec: Value) -> Result<()> {
    Ok(scene.patch(kind, path, &json!({"spec": spec})).await.map(drop)?)
}

async fn calicos_ip_pool_must_take_our_addresses_and_give_none(scene: &mut Scene) -> Result<()> {
    let ipam = as_documented(scene, "Calico").await?;
    let theirs = async |spec| edit(scene, "IPPool", "floating", spec).await;
    theirs(json!({"nodeSelector": "all()"})).await?;
    finds(&ipam, &[&["error CniAssigns", "IPPool floating still assigns 10.9.0.10-10.9.0.99"]]).await?;
    ipam.refused("check", &["CniAssigns"]).await?;
    let reserved = json!({"reservedCIDRs": ["10.9.0.0/26", "10.9.0.64"]});
    scene.create(&object("crd.projectcalico.org/v1", "IPReservation", "ours").spec(reserved)).await?;
    finds(&ipam, &[&["error CniAssigns", "assigns 10.9.0.65-10.9.0.99"]]).await?;
    theirs(json!({"assignmentMode": "Manual", "allowedUses": ["Workload"]})).await?;
    finds(&ipam, &[]).await?;

    theirs(json!({"allowedUses": ["LoadBalancer"]})).await?;
    finds(&ipam, &[&["warning CniSettings", "lacks Workload in allowedUses"]]).await?;
    theirs(json!({"allowedUses": null, "disabled": true})).await?;
    finds(&ipam, &[&["error CniNetworkIncomplete", "IPPool floating is disabled"]]).await?;
    theirs(json!({"disabled": false, "cidr": "10.9.0.0/26"})).await?;
    finds(&ipam, &[&["error CniNetworkIncomplete", "has 10.9.0.64-10.9.0.99 of PodIPPool calico"]]).await?;
    theirs(json!({"cidr": "not a CIDR"})).await?;
    finds(&ipam, &[&["error CniNetworkMissing", "create an IPPool"]]).await?;
    edit(scene, POD_POOL, "calico", json!({"disabled": true})).await?;
    finds(&ipam, &[&["note PoolDisabled"]]).await
}

async fn calicos_ipam_must_let_an_address_move(scene: &mut Scene) -> Result<()> {
    let ipam = as_documented(scene, "Calico").await?;
    let settings = object("crd.projectcalico.org/v1", "IPAMConfig", "default");
    scene.create(&settings.spec(json!({"strictAffinity": true}))).await?;
    finds(&ipam, &[&["error CniSettings", "strictAffinity", "PodIPPool calico"]]).await?;
    edit(scene, "IPAMConfig", "default", json!({"strictAffinity": false})).await?;

    let template = r#"{"mtu": __CNI_MTU__, "ipam": {"type": "host-local", "subnet": "usePodCidr"}}"#;
    let canal = object("v1", "ConfigMap", "kube-system/canal-config");
    scene.create(&canal.with(json!({"data": {"cni_network_config": template}}))).await?;
    finds(&ipam, &[&["error CniSettings", "ConfigMap kube-system/canal-config", "host-local"]]).await?;
    let with_ipam = |name| json!({"cni": {"ipam": {"type": name}}});
    scene.create(&object("operator.tigera.io/v1", "Installation", "default").spec(with_ipam("Calico"))).await?;
    finds(&ipam, &[]).await?;
    scene.kubectl(["delete", "configmap", "canal-config", "-n", "kube-system"]).ok().await?;
    edit(scene, "Installation", "default", with_ipam("HostLocal")).await?;
    finds(&ipam, &[&["error CniSettings", "Installation default", "host-local"]]).await
}

async fn kube_ovns_subnet_must_take_our_addresses_and_give_none(scene: &mut Scene) -> Result<()> {
    let ipam = as_documented(scene, "Kube-OVN").await?;
    let theirs = async |spec| edit(scene, "Subnet", "floating", spec).await;
    let ours = async |spec| edit(scene, POD_POOL, "kube-ovn", spec).await;
    theirs(json!({"excludeIps": ["10.9.1.10..10.9.1.49", "10.9.1.50"]})).await?;
    finds(&ipam, &[&["error CniAssigns", "add 10.9.1.51..10.9.1.99 to that Subnet's excludeIps"]]).await?;
    theirs(json!({"excludeIps": ["10.9.1.1..10.9.1.254"], "cidrBlock": "10.9.1.0/26,fd00::/64"})).await?;
    finds(&ipam, &[&["error CniNetworkIncomplete", "leaves out 10.9.1.64-10.9.1.99"]]).await?;
    theirs(json!({"cidrBlock": "10.9.1.0/24,fd00::/64", "gateway": "10.9.1.20,fd00::1"})).await?;
    finds(&ipam, &[&["error CniGateway", "can give a pod 10.9.1.20"]]).await?;
    theirs(json!({"gateway": "10.9.1.254,fd00::1", "provider": "storage.default"})).await?;
    finds(&ipam, &[&["error CniSettings", "provider storage.default"], &["warning CniGateway", "get 10.9.1.254"]])
        .await?;
    theirs(json!({"gateway": "10.9.1.1,fd00::1", "provider": "ovn"})).await?;

    ours(json!({"network": "mistyped"})).await?;
    finds(&ipam, &[&["error CniNetworkMissing", "no Subnet mistyped", "set the pool's network to floating"]]).await?;
    ours(json!({"network": null})).await?;
    finds(&ipam, &[&["warning CniSettings", "not bound to the namespace shop,"]]).await?;
    let bound = |subnets| json!({"metadata": {"annotations": {"ovn.kubernetes.io/logical_switch": subnets}}});
    scene.patch("Namespace", "shop", &bound(json!("other,floating"))).await?;
    finds(&ipam, &[]).await?;
    Ok(scene.patch("Namespace", "shop", &bound(json!(null))).await.map(drop)?)
}

async fn a_multus_network_must_be_there_and_take_our_addresses(scene: &mut Scene) -> Result<()> {
    let ipam = as_documented(scene, "Multus").await?;
    let theirs = async |config: &str| edit(scene, NETWORK, "default/storage", json!({"config": config})).await;
    let plugin = |ipam: Value| json!({"type": "bridge", "capabilities": {"ips": true}, "ipam": ipam});
    let routed = || plugin(json!({"type": "static", "routes": [{"dst": "0.0.0.0/0", "gw": "10.9.2.1"}]}));
    let tuning = json!({"type": "tuning", "capabilities": {"ips": true}});
    for (config, words) in [
        (
            json!({"plugins": [routed().with(json!({"capabilities": null})), tuning]}),
            ["error CniSettings", "ips capability"],
        ),
        (plugin(json!({"type": "cadastre-cni"})), ["error CniSettings", "uses cadastre-cni"]),
        (plugin(json!({"type": "whereabouts"})), ["warning CniSettings", "IPAM whereabouts"]),
        (plugin(json!({})), ["warning CniSettings", "has no IPAM"]),
        (
            plugin(json!({"type": "static", "routes": [{"dst": "0.0.0.0/0"}]})),
            ["warning CniGateway", "through 10.9.2.1"],
        ),
    ] {
        theirs(&config.to_string()).await?;
        finds(&ipam, &[&words]).await?;
    }
    theirs("{").await?;
    finds(&ipam, &[&["error CniSettings", "default/storage is not JSON"]]).await?;
    theirs("").await?;
    finds(&ipam, &[&["note NotChecked", "a file on each node"]]).await?;
    theirs(&json!({"plugins": [routed(), {"type": "tuning"}]}).to_string()).await?;
    finds(&ipam, &[]).await?;

    edit(scene, POD_POOL, "multus", json!({"network": "storage"})).await?;
    finds(&ipam, &[&["error CniNetworkMissing", "storage in the namespace shop,"]]).await?;
    scene.patch("Namespace", "default", &opted_in(json!({}))).await?;
    finds(&ipam, &[&["warning CniNetworkMissing", "storage in the namespace shop,"]]).await?;
    edit(scene, POD_POOL, "multus", json!({"namespaceSelector": only_namespace("default")["namespaceSelector"]}))
        .await?;
    finds(&ipam, &[]).await?;
    let opted_out = json!({"metadata": {"labels": {"ipam.cadastre.dev/pod-ips": null}}});
    Ok(scene.patch("Namespace", "default", &opted_out).await.map(drop)?)
}

async fn a_pool_that_galaxy_cannot_deliver_is_reported(scene: &mut Scene) -> Result<()> {
    let ipam = as_documented(scene, "Galaxy").await?;
    let line = "create pod-pool six --subnet fd00:9::/64 --delivery galaxy --network floating";
    Ipam::editor(scene).await?.done(line, &["it is IPv6"]).await?;
    assert_eq!(scene.get(POD_POOL, "six").await?["spec"]["network"], "floating");
    finds(&ipam, &[&["error Undeliverable", "PodIPPool six: it is IPv6", "another delivery"]]).await?;
    edit(scene, POD_POOL, "six", json!({"delivery": "Native"})).await?;
    finds(&ipam, &[&["note NetworkIgnored", "network floating"]]).await
}

async fn check_says_when_it_cannot_see_a_cnis_objects() -> Result<()> {
    let pool = |subnet, delivery| json!({"subnet": subnet, "delivery": delivery});
    let pools = json!({
        "a": pool("10.9.0.0/24", "Calico"),
        "b": pool("10.9.1.0/24", "KubeOVN").with(json!({"network": "floating"})),
        "c": pool("10.9.2.0/24", "Multus"),
    });
    let scene = with_roles().await?;
    scene.cadastre.upgrade(&values().with(json!({"pools": {"pod": pools}}))).ok().await?;
    assert_eq!(scene.get(POD_POOL, "b").await?["spec"]["network"], "floating");
    let ipam = Ipam::viewer(&scene).await?;
    let missing =
        ["no CRD for Calico's IPPool", "no CRD for Kube-OVN's Subnet", "no CRD for Multus's NetworkAttachment"];
    ipam.refused("check", &missing).await?;

    let mut role = scene.get("ClusterRole", "cadastre-viewer").await?;
    let is_a_cnis =
        |rule: &Value| CRDS.iter().any(|(version, ..)| version.split('/').next() == rule["apiGroups"][0].as_str());
    role["rules"].as_array_mut().unwrap().retain(|rule| !is_a_cnis(rule));
    scene.replace(&role).await?;
    let said = eventually("the rights are gone", async || ipam.run("check").ok().await).await?;
    for what in ["Calico's IPPools", "Calico's strictAffinity", "Kube-OVN's Subnets", "NetworkAttachmentDefinitions"] {
        assert_says(&said, &["NotChecked", &format!("{what}: permission denied")]);
    }
    Ok(())
}
