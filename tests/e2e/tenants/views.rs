//! What a tenant sees, and what it does not.

use anyhow::{Result, ensure};
use cadastre_testkit::{User, eventually};
use serde_json::json;

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_tenants:
    a_viewer_of_one_namespace_sees_its_pools_its_holds_and_its_room,
    a_refusal_names_no_other_tenant,
    a_create_rewrites_no_summary_of_a_namespace,
}

/// Each tenant has a pool, and they share another. Returns an address of alpha's that is held, and one of beta's in use.
async fn populate(scene: &Scene, number: u8) -> Result<(String, String)> {
    let (alpha, beta) = tenants(scene).await?;
    for (name, last) in [(ALPHA, 0), (BETA, 64)] {
        let spec = only_namespace(name).with(json!({"priority": 1}));
        add_pool(scene, &service_pool(&format!("of-{name}"), &format!("10.96.{number}.{last}/26")).spec(spec)).await?;
    }
    let shared = json!({
        "namespaceSelector": {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": [ALPHA, BETA]}]},
        "quota": {"perNamespace": 3, "namespaces": {BETA: 4}},
        "description": "alpha and beta",
    });
    add_pool(scene, &service_pool("shared", &format!("10.96.{number}.128/29")).spec(shared)).await?;
    let in_shared = |path| service(path).asking("pool", "shared");
    alpha.create(&service("alpha/web")).await?;
    let held = hold(scene, &alpha, &in_shared("alpha/db").asking("release-policy", "Never")).await?;
    Ok((held, addresses(&beta.create(&in_shared("beta/secret-project")).await?).concat()))
}

#[track_caller]
fn assert_discreet(text: &str) {
    assert!(!text.contains(BETA) && !text.contains("secret-project"), "{text}");
}

async fn a_viewer_of_one_namespace_sees_its_pools_its_holds_and_its_room(scene: &Scene) -> Result<()> {
    add_pool(scene, &pod_pool("pods", "10.9.30.0/24", "10.9.30.16/28").spec(json!({"nodeSubnets": ["10.8.1.0/24"]})))
        .await?;
    let (held, theirs) = populate(scene, 30).await?;
    scene.create(&pod_on_the_node("alpha/db-0")).await?;
    for (name, role) in [("looker", "view"), ("viewer", "cadastre-viewer")] {
        let ipam = Ipam(grant(scene, name, role, ALPHA).await?);
        eventually("the summaries are current", async || {
            let pools = ipam.run("pools shared pods -n alpha -o json").json().await?;
            let [shared, pods] = [0, 1].map(|place| &pools["items"][place]["status"]["ipv4"]);
            let own = json!({"used": 1, "held": 1, "pending": 0, "quota": 3, "room": "2"});
            ensure!(
                *shared == json!({"capacity": "8", "used": "2", "free": "6", "namespace": own}) && pods["free"] == "15",
                "{pools}"
            );
            Ok(())
        })
        .await?;
        let default_range = ipam.json("pools -n alpha", 0).await?["defaultServiceRange"]["ipv4"].take();
        assert_eq!(default_range["namespace"]["room"], "0", "its pools take all its Services");
        let (db, number) = (service("db").to_string(), service_at("new", &theirs).to_string());
        for (line, input, code, words) in [
            ("pools", "", 0, &["of-alpha", "shared", "pods", "<default>", "YOURS QUOTA ROOM", "Ready 1 3 2"][..]),
            ("pools -o yaml", "", 0, &["perNamespace: 3"]),
            (
                "list -o wide",
                "",
                0,
                &[
                    &format!("{held} shared held service/alpha/db"),
                    "of-alpha in-use service/alpha/web",
                    "pod/alpha/db-0",
                ],
            ),
            (&format!("whois {held}"), "", 0, &["held for service/alpha/db"]),
            (&format!("whois {theirs}"), "", 0, &["neither an address of namespace alpha nor known to be free"]),
            ("whois 10.96.30.63", "", 0, &["free, in ServiceIPPool of-alpha"]),
            ("whois 10.96.30.127", "", 0, &["neither an address"]),
            ("explain service/web", "", 0, &["has 10.96.30.", "of-alpha"]),
            ("explain pod/db-0", "", 0, &["from PodIPPool pods", "its node must be in 10.8.1.0/24"]),
            ("explain -f -", &db, 0, &[&format!("would get {held}")]),
            ("explain -f -", &number, 1, &["is taken"]),
            ("explain node/worker", "", 1, &["permission denied"]),
        ] {
            let output = ipam.fed(input, &format!("{line} -n alpha"), code, words).await?;
            assert_discreet(&format!("{output:?}"));
        }
        ipam.refused("list -n beta", &["permission denied"]).await?;
        ipam.refused("list", &["name your namespace with -n"]).await?;
        for kind in ["IPPoolSummary", "IPNamespaceSummary", "IPAllocation", SERVICE_POOL] {
            assert_eq!(ipam.0.list(kind, "").await.unwrap_err().code, 403, "{kind}");
        }
    }
    assert_discreet(&Ipam(User::clone(scene)).done("pools -n alpha -o json", &["of-alpha"]).await?.stdout);
    Ipam(User::clone(scene)).done("pools of-beta -n alpha", &["of-beta"]).await?;
    let (alpha, _) = tenants(scene).await?;
    assert_eq!(alpha.delete("IPNamespaceSummary", "alpha/cadastre").await.unwrap_err().code, 403);
    Ok(())
}

async fn a_refusal_names_no_other_tenant(scene: &Scene) -> Result<()> {
    let (_, theirs) = populate(scene, 31).await?;
    scene.edit_pool(SERVICE_POOL, "of-beta", json!({"exclude": ["10.96.31.63"]})).await?;
    until_all_replicas(scene, "cadastre_pool_capacity", "of-alpha", 63.0).await?;
    scene.create(&reservation("10.96.31.135", Some("service/beta/dns"))).await?;
    add_pool(scene, &pod_pool("pods-of-beta", "10.9.31.0/24", "10.9.31.0/28").spec(only_namespace(BETA))).await?;
    let (alpha, _) = tenants(scene).await?;
    for (object, reason) in [
        (service_at("alpha/a", &theirs), "Taken"),
        (service_at("alpha/a", "10.96.31.135"), "Reserved"),
        (service_at("alpha/a", "10.96.31.100"), "OtherTenant"),
        (service_at("alpha/a", "10.96.31.63"), "Excluded"),
        (service("alpha/a").asking("pool", "of-beta"), "PoolMismatch"),
        (floating_pod("alpha/a").asking("request", r#"[["10.9.31.5"]]"#), "OtherTenant"),
    ] {
        let refusal = alpha.create(&object).await.unwrap_err();
        assert_says(&refusal.message, &[&format!("denied the request: {reason}: ")]);
        assert_discreet(&refusal.message);
        assert_says(&scene.create(&object).await.unwrap_err().message, &[BETA]);
    }
    Ok(())
}

async fn a_create_rewrites_no_summary_of_a_namespace(scene: &Scene) -> Result<()> {
    let summaries = async || {
        let summaries = scene.list("IPNamespaceSummary", "").await?;
        anyhow::Ok(summaries.iter().map(|summary| summary["metadata"].clone()).collect::<Vec<_>>())
    };
    let until_concerned = async |wanted: &[&str]| {
        eventually(&format!("{wanted:?} have summaries"), async || {
            let found = summaries().await?;
            ensure!(found.iter().map(|metadata| &metadata["namespace"]).eq(wanted), "{found:?}");
            Ok(found)
        })
        .await
    };
    until_concerned(&[]).await?;
    add_pool(scene, &service_pool("for-all", "10.96.32.0/24")).await?;
    add_pool(scene, &service_pool("shared", "10.96.33.0/24").spec(for_tenants().with(json!({"priority": 1})))).await?;
    let before = until_concerned(&[ALPHA, BETA]).await?;

    let (alpha, _) = tenants(scene).await?;
    alpha.create(&service("alpha/web")).await?;
    scene.create(&service("default/web")).await?;
    eventually("the tenant sees both creates", async || {
        let pools = Ipam(alpha.clone()).run("pools for-all shared -n alpha -o json").json().await?;
        ensure!([0, 1].iter().all(|place| pools["items"][place]["status"]["ipv4"]["free"] == "255"), "{pools}");
        Ok(())
    })
    .await?;
    assert_eq!(summaries().await?, before);

    scene.delete("IPNamespaceSummary", "beta/cadastre").await?;
    until_concerned(&[ALPHA, BETA]).await?;
    alpha.delete("Service", "alpha/web").await?;
    scene.delete(SERVICE_POOL, "shared").await?;
    until_concerned(&[]).await?;
    eventually("the deleted pool's summary is gone", async || {
        ensure!(scene.list("IPPoolSummary", "").await?.len() == 2);
        Ok(())
    })
    .await
}
