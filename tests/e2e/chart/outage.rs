//! Which requests need the webhook. With it down and `onOutage: refuse`, those are exactly the ones that fail.

use anyhow::{Result, ensure};
use cadastre_testkit::{Cadastre, Cluster, NAMESPACE, Refusal, User, eventually};
use serde_json::{Value, json};

use super::pools;
use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    only_updates_that_gain_an_address_need_us,
    only_tenants_creates_need_us,
    what_needs_us_follows_the_values_and_the_webhook_configuration,
}

/// Whether the request failed for want of the webhook. It must not fail for any other reason.
#[track_caller]
fn needed_us<T>(outcome: Result<T, Refusal>) -> bool {
    let Err(refusal) = outcome else { return false };
    assert!(refusal.message.contains("failed calling webhook"), "{}", refusal.message);
    true
}

async fn until_need_is(admin: &User, object: Value, expected: bool) -> Result<()> {
    eventually("the API server has the new rules", async || {
        ensure!(needed_us(admin.dry_run(&object).await) == expected, "{object}");
        Ok(())
    })
    .await
}

/// A cluster with some Services and the chart, whose webhook never starts.
async fn start_in_an_outage() -> Result<(Cluster, Cadastre)> {
    let cluster = Cluster::start().await?;
    for (name, spec) in [
        ("single", json!({})),
        ("dual", json!({"ipFamilyPolicy": "RequireDualStack"})),
        ("headless", json!({"clusterIP": "None"})),
        ("external", json!({"type": "ExternalName", "externalName": "a.example"})),
    ] {
        cluster.create(&service(name).spec(spec)).await?;
    }
    cluster.create(&opted_in(namespace("tenant"))).await?;
    cluster.create(&namespace("ingress")).await?;
    let values = json!({"pools": pools(), "services": {"onOutage": "refuse", "exemptNamespaces": ["ingress"]}});
    let cadastre = Cadastre::options().values(values).install(&cluster).await?;
    for name in ["kube-system", NAMESPACE] {
        cluster.patch("Namespace", name, &opted_in(json!({}))).await?;
    }
    until_need_is(&cluster, service("web"), true).await?;
    Ok((cluster, cadastre))
}

fn galaxy_pod() -> Value {
    let mut pod = plain_pod("tenant/galaxy");
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {"tke.cloud.tencent.com/eni-ip": "1"}});
    pod
}

async fn only_updates_that_gain_an_address_need_us() -> Result<()> {
    let (admin, _cadastre) = start_in_an_outage().await?;
    let external = json!({"type": "ExternalName", "externalName": "a.example"});
    let to_cluster_ip = json!({"type": "ClusterIP", "externalName": null});
    let patches = [
        ("single", json!({"ports": [{"port": 81}]}), false),
        ("single", json!({"type": "NodePort"}), false),
        ("single", external.clone(), false),
        ("single", json!({"ipFamilyPolicy": "PreferDualStack"}), true),
        ("single", json!({"ipFamilyPolicy": "RequireDualStack", "ipFamilies": ["IPv4", "IPv6"]}), true),
        ("dual", json!({"ports": [{"port": 81}]}), false),
        ("dual", json!({"ipFamilyPolicy": "PreferDualStack"}), false),
        ("dual", json!({"ipFamilyPolicy": "SingleStack"}), false),
        ("headless", json!({"ipFamilyPolicy": "PreferDualStack"}), false),
        ("external", json!({"externalName": "b.example"}), false),
        ("external", to_cluster_ip.clone().with(json!({"clusterIP": "None"})), false),
        ("external", to_cluster_ip, true),
    ];
    for (name, spec, expected) in patches {
        let path = format!("{}?dryRun=All", admin.path("Service", name).await?);
        let outcome = admin.request("PATCH", &path, Some(&json!({"spec": spec}))).await;
        assert_eq!(needed_us(outcome), expected, "{name}: {spec}");
    }
    // A PUT may leave out the addresses and the policy, and keeps the stored ones.
    for name in ["single", "dual", "headless"] {
        assert!(!needed_us(admin.replace(&service(name)).await), "{name}");
    }
    Ok(())
}

async fn only_tenants_creates_need_us() -> Result<()> {
    let (admin, _cadastre) = start_in_an_outage().await?;
    let creates = [
        (node("a"), false),
        (service("tenant/web"), true),
        (service("tenant/kubernetes"), true),
        (service("").with(json!({"metadata": {"generateName": "web-"}})), true),
        (service("kube-system/dns"), false),
        (service("ipam-system/own"), false),
        (service("ingress/listed"), false),
        (service("new").spec(json!({"clusterIP": "None"})), false),
        (service("new").spec(json!({"type": "ExternalName", "externalName": "a.example"})), false),
        (plain_pod("tenant/plain"), false),
        (galaxy_pod(), false),
        (floating_pod("tenant/db"), true),
        (floating_pod("db"), false),
        (floating_pod("kube-system/db"), false),
        (floating_pod("ipam-system/db"), false),
    ];
    for (object, expected) in creates {
        assert_eq!(needed_us(admin.dry_run(&object).await), expected, "{object}");
    }
    for (namespace, expected) in [("tenant", true), ("default", false), ("kube-system", false), (NAMESPACE, false)] {
        admin.create(&plain_pod(&format!("{namespace}/bound"))).await?;
        for path in ["pods/bound/binding", "bindings"] {
            let path = format!("/api/v1/namespaces/{namespace}/{path}?dryRun=All");
            let outcome = admin.request("POST", &path, Some(&binding(&format!("{namespace}/bound"), "a"))).await;
            assert_eq!(needed_us(outcome), expected, "{path}");
        }
    }
    admin.delete("Service", "kubernetes").await?;
    eventually("the API server has its Service again", async || {
        let own = service_at("kubernetes", "10.96.0.1");
        ensure!(admin.get("Service", "kubernetes").await.is_ok() || admin.create(&own).await.is_ok());
        Ok(())
    })
    .await
}

async fn what_needs_us_follows_the_values_and_the_webhook_configuration() -> Result<()> {
    let (cluster, cadastre) = start_in_an_outage().await?;
    let observe = json!({"mode": "observe"});
    cadastre.upgrade(&json!({"nodes": observe, "services": observe, "pods": {"galaxyCompat": true}})).ok().await?;
    until_need_is(&cluster, service("web"), false).await?;
    assert!(needed_us(cluster.dry_run(&galaxy_pod()).await));
    assert!(needed_us(cluster.dry_run(&floating_pod("tenant/db")).await));
    assert!(!needed_us(cluster.dry_run(&plain_pod("tenant/plain")).await));
    let hooks = cluster.get("MutatingWebhookConfiguration", "cadastre").await?;
    assert_eq!(hooks["webhooks"][0]["name"], "nodes.ipam.cadastre.dev");
    assert!(hooks["webhooks"][0]["rules"].is_null());

    cluster.kubectl(["delete", "mutatingwebhookconfiguration", "cadastre"]).ok().await?;
    until_need_is(&cluster, floating_pod("tenant/db"), false).await?;
    cadastre.upgrade(&json!({"services": {"onOutage": "refuse"}})).ok().await?;
    until_need_is(&cluster, service("web"), true).await
}
