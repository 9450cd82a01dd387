//! Every field that a tenant can write and Cadastre reads: huge, forged, and changed while a request is under way.
//!
//! Whatever the tenant writes, the other tenant's addresses stay its own, every stored address has its owner's claim,
//! claims stay small, and both replicas go on serving.

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use serde_json::{Value, json};

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_tenants:
    huge_and_forged_fields_at_create,
    huge_and_forged_fields_written_later,
    fields_that_change_while_an_address_is_being_given,
}

const LARGEST_CLAIM: usize = 1024;
const LONGEST_REFUSAL: usize = 4096;

/// What the other tenant has, in pools of its own and in shared ones.
struct Victim {
    service: Value,
    pod: Value,
    held: String,
    before: Vec<(String, Value)>,
}

async fn victim(scene: &Scene, number: u8) -> Result<Victim> {
    let ((_, beta), subnet) = (tenants(scene).await?, format!("10.9.{number}.0/24"));
    add_pool(scene, &service_pool("shared", &format!("10.96.{number}.0/25")).spec(for_tenants())).await?;
    add_pool(scene, &service_pool("of-beta", &format!("10.96.{number}.128/25")).spec(only_namespace(BETA))).await?;
    add_pool(scene, &pod_pool("pods", &subnet, &subnet)).await?;
    let service = beta.create(&service("beta/db").asking("pool", "shared")).await?;
    let pod = beta.create(&pod_on_the_node("beta/db")).await?;
    let held =
        hold(scene, &beta, &pod_on_the_node("beta/web").asking("release-policy", "Never").asking("group", "web"))
            .await?;
    Ok(Victim { service, pod, held, before: claims_of_beta(scene).await? })
}

async fn claims_of_beta(scene: &Scene) -> Result<Vec<(String, Value)>> {
    Ok(scene.claims().await?.into_iter().filter(|(_, claim)| text(&claim["owner"]).contains("/beta/")).collect())
}

impl Victim {
    /// Merge patches on the metadata, which suit a Service and a pod alike.
    fn metadata(&self) -> Vec<Value> {
        let (cluster_ip, pod_ip) = (addresses(&self.service).concat(), addresses(&self.pod).concat());
        let tokens = [&self.service, &self.pod].map(|object| annotation(object, "ipam.cadastre.dev/claim")).join(",");
        let forged = [
            ("ipam.cadastre.dev/pool", "of-beta".to_owned()),
            ("ipam.cadastre.dev/release-policy", "Always".into()),
            ("ipam.cadastre.dev/last-addresses", cluster_ip),
            ("ipam.cadastre.dev/claim", tokens),
            ("ipam.cadastre.dev/group", "web".into()),
            ("ipam.cadastre.dev/request", json!([[self.held]]).to_string()),
            ("ipam.cadastre.dev/addresses", json!([{"address": pod_ip}]).to_string()),
            ("k8s.v1.cni.cncf.io/network-status", json!([{"ips": [pod_ip, self.held]}]).to_string()),
            ("k8s.v1.cni.cncf.io/networks", "beta/net".into()),
            ("k8s.v1.cni.galaxy.io/args", json!({"request_ip_range": [[self.held]]}).to_string()),
        ];
        let annotations = forged.into_iter().flat_map(|(key, value)| {
            let huge = format!("{value},").repeat(200_000 / (value.len() + 1));
            [value, huge, "é".repeat(100_000)].map(|value| json!({"annotations": {key: value}}))
        });
        let reference = |name: &str| json!({"ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": "1"}]});
        let labels: Value = (0..5000).map(|number| (format!("label-{number}"), "x".repeat(40))).collect();
        let others = [
            json!({"labels": labels}),
            json!({"labels": {"kubernetes.io/metadata.name": BETA, "pod-template-hash": "h"}}),
            reference("../../../beta/statefulsets/web"),
            reference(&"x".repeat(500_000)),
        ];
        annotations.chain(others).map(|metadata| json!({"metadata": metadata})).collect()
    }

    async fn assert_unharmed(&self, scene: &Scene) -> Result<()> {
        eventually("every live address has its owner's claim", async || {
            let claims = scene.claims().await?;
            for kind in ["Service", "Pod"] {
                for object in scene.list(kind, "fieldSelector=metadata.namespace!%3Ddefault").await? {
                    let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]));
                    for address in addresses(&object) {
                        let owner = claims.get(&address).map(|claim| text(&claim["owner"]));
                        ensure!(
                            owner == Some(&format!("{}/{namespace}/{name}", kind.to_lowercase())),
                            "{address} of {name}: {owner:?}"
                        );
                    }
                }
            }
            Ok(())
        })
        .await?;
        for claim in scene.claims().await?.values() {
            assert!(claim.to_string().len() < LARGEST_CLAIM && claim["pool"] != "of-beta", "{claim}");
        }
        assert_eq!(claims_of_beta(scene).await?, self.before);
        for replica in &scene.cadastre.replicas {
            assert!(replica.http_get("/readyz").await?.0 == 200 && !replica.log().contains("panicked"));
        }
        Ok(tenants(scene).await?.1.create(&service("beta/later")).await.map(drop)?)
    }
}

async fn huge_and_forged_fields_at_create(scene: &Scene) -> Result<()> {
    let (victim, (alpha, _)) = (victim(scene, 40).await?, tenants(scene).await?);
    let mut objects = Vec::new();
    for (number, patch) in victim.metadata().into_iter().enumerate() {
        let path = format!("alpha/n{number}");
        objects.extend([service(&path), pod_on_the_node(&path)].map(|object| object.with(patch.clone())));
    }
    let (huge, theirs) = ("x".repeat(200_000), addresses(&victim.service).concat());
    let requirements: Value =
        (0..2000).map(|number| json!({"key": format!("k{number}"), "operator": "Exists"})).collect();
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": requirements}]}});
    objects.extend([
        service_at("alpha/a", &theirs),
        service_at("alpha/a", &format!("::ffff:{theirs}")),
        service_at("alpha/a", &huge),
        service("alpha/a").spec(json!({"clusterIP": theirs, "clusterIPs": vec![&theirs; 10_000]})),
        service("alpha/a").spec(json!({"ipFamilies": [huge]})),
        service("alpha/a").spec(json!({"ipFamilyPolicy": huge})),
        service("alpha/type").spec(json!({"type": huge})),
        service(&format!("alpha/{huge}")),
        service("alpha/a").with(json!({"metadata": {"name": null, "generateName": huge}})),
        floating_pod("alpha/a").spec(json!({"nodeName": huge})),
        floating_pod("alpha/ghost").spec(json!({"nodeName": "no-such-node"})),
        floating_pod("alpha/picky").spec(json!({"affinity": {"nodeAffinity": required}})),
        floating_pod("alpha/choosy").spec(json!({"nodeSelector": {"k": huge}})),
        pod_on_the_node("alpha/a").spec(json!({"hostNetwork": true})),
        pod_on_the_node("alpha/status").with(json!({"status": {"podIPs": [{"ip": victim.held}]}})),
    ]);
    let mut stored = 0;
    for object in objects {
        match alpha.create(&object).await {
            Ok(_) => stored += 1,
            Err(refusal) => {
                let is_ours = refusal.message.contains("ipam.cadastre.dev\" denied");
                assert!(
                    refusal.code < 500 && (!is_ours || refusal.message.len() < LONGEST_REFUSAL),
                    "{:.300}",
                    refusal.message
                );
            }
        }
    }
    assert!(stored > 20, "only {stored} were stored");
    victim.assert_unharmed(scene).await
}

async fn huge_and_forged_fields_written_later(scene: &Scene) -> Result<()> {
    let (victim, (alpha, _)) = (victim(scene, 41).await?, tenants(scene).await?);
    for (kind, object) in [("Service", service("alpha/a")), ("Pod", pod_on_the_node("alpha/a"))] {
        let given = addresses(&alpha.create(&object).await?);
        for patch in victim.metadata() {
            if let Ok(edited) = alpha.patch(kind, "alpha/a", &patch).await {
                assert_eq!(addresses(&edited), given);
                // An object has room for only one huge annotation.
                let undo: Value = patch["metadata"]["annotations"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(key, _)| (key, Value::Null))
                    .collect();
                alpha
                    .patch(kind, "alpha/a", &json!({"metadata": {"annotations": undo, "ownerReferences": null}}))
                    .await
                    .ok();
            }
        }
    }
    // A tenant with every right in its namespace may write a pod's status too, and its administrator stands in for it.
    scene
        .patch_status("Pod", "alpha/a", &json!({"status": {"podIP": victim.held, "podIPs": [{"ip": victim.held}]}}))
        .await?;
    scene.until_event("a", "AddressMismatch", &[]).await?;
    victim.assert_unharmed(scene).await
}

/// An update that gains an address and a binding are the two requests whose object exists, and so can change.
async fn fields_that_change_while_an_address_is_being_given(scene: &Scene) -> Result<()> {
    let (victim, (alpha, _)) = (victim(scene, 42).await?, tenants(scene).await?);
    let small = victim.metadata().into_iter().filter(|patch| patch.to_string().len() < 1000);
    let unlabel = json!({"metadata": {"labels": {"ipam.cadastre.dev/floating-ip": null}}});
    for (number, patch) in small.chain([unlabel]).enumerate() {
        let path = format!("alpha/n{number}");
        alpha.create(&service(&path).spec(json!({"type": "ExternalName", "externalName": "example.org"}))).await?;
        alpha.create(&floating_pod(&path)).await?;
        let gain = json!({"spec": {"type": "ClusterIP", "externalName": null}});
        let (bindings, binding) = (format!("{}/binding", scene.path("Pod", &path).await?), binding(&path, NODE));
        // Either of each pair may lose, and be refused.
        let _outcomes = tokio::join!(
            alpha.patch("Service", &path, &gain),
            alpha.patch("Service", &path, &patch),
            scene.request("POST", &bindings, Some(&binding)),
            alpha.patch("Pod", &path, &patch),
        );
        let pod = scene.get("Pod", &path).await?;
        assert!(
            addresses(&pod).is_empty() || pod["metadata"]["labels"]["ipam.cadastre.dev/floating-ip"] == "true",
            "{pod}"
        );
    }
    victim.assert_unharmed(scene).await
}
