//! Quotas, `maxHold`, and clearing a tenant out.

use anyhow::{Result, ensure};
use cadastre_testkit::{User, eventually};
use serde_json::json;

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_tenants:
    a_quota_is_exact_through_two_replicas_and_lowering_it_takes_nothing_away,
    a_pod_pool_has_a_quota_too,
    max_hold_frees_what_any_policy_holds_and_list_says_when,
    holds_of_a_deleted_namespace_are_reported_and_cleared_out,
    the_default_range_has_a_quota_a_max_hold_and_a_locked_policy,
}

async fn a_quota_is_exact_through_two_replicas_and_lowering_it_takes_nothing_away(scene: &Scene) -> Result<()> {
    let quota = json!({"quota": {"perNamespace": 5, "namespaces": {BETA: 7}}});
    add_pool(scene, &service_pool("capped", "10.96.20.0/24").spec(for_tenants().with(quota))).await?;
    scene.create(&reservation("10.96.20.200", Some("service/alpha/dns"))).await?;
    let ((alpha, beta), admin) = (tenants(scene).await?, Ipam(User::clone(scene)));
    let ((of_alpha, refusals), (of_beta, _)) =
        tokio::join!(burst(&alpha, services(ALPHA, 32)), burst(&beta, services(BETA, 12)));
    assert_eq!((of_alpha.len(), of_beta.len()), (5, 7));
    for refusal in refusals {
        assert_eq!(refusal.reason, "QuotaExceeded", "{refusal}");
        assert_says(&refusal.message, &["namespace alpha", "ServiceIPPool capped", "its quota is 5"]);
    }
    assert_eq!(addresses(&alpha.create(&service("alpha/dns")).await?), ["10.96.20.200"]);
    assert_eq!(scene.claims().await?.len(), 13);

    admin.done("describe capped", &["5 for each namespace", "alpha 5 of 5 in IPv4 full", "QuotaExceeded"]).await?;
    admin.done("check", &["NearQuota", "namespace beta has 7 of its quota of 7"]).await?;
    scene.until_metric("cadastre_quota_used", &[("tenant", BETA)], 7.0).await?;
    scene.until_metric("cadastre_namespaces_near_quota", &[("pool", "capped")], 2.0).await?;

    let name = text(&of_alpha[0]["metadata"]["name"]);
    let kept = service(&format!("alpha/{name}")).asking("release-policy", "Never");
    alpha.patch("Service", &format!("alpha/{name}"), &json!({"metadata": kept["metadata"]})).await?;
    scene.edit_pool(SERVICE_POOL, "capped", json!({"quota": {"perNamespace": 1}})).await?;
    until_all_replicas(scene, "cadastre_quota_limit", "capped", 8.0).await?;
    alpha.delete("Service", &format!("alpha/{name}")).await?;
    scene.until_held(&addresses(&of_alpha[0])[0]).await?;
    assert_eq!(addresses(&alpha.create(&kept).await?), addresses(&of_alpha[0]));
    assert_eq!(scene.claims().await?.len(), 13);
    Ok(())
}

async fn a_pod_pool_has_a_quota_too(scene: &Scene) -> Result<()> {
    add_pool(scene, &pod_pool("pods", "10.9.21.0/24", "10.9.21.0/25").spec(json!({"quota": {"perNamespace": 3}})))
        .await?;
    let (alpha, beta) = tenants(scene).await?;
    let (stored, refusals) = burst(&alpha, (0..12).map(|number| pod_on_the_node(&format!("alpha/p{number}")))).await;
    assert!(stored.len() == 3 && refusals.iter().all(|refusal| refusal.reason == "QuotaExceeded"), "{refusals:?}");
    let four_at_once = json!(vec![["10.9.21.0/25"]; 4]).to_string();
    assert_refused(
        beta.create(&pod_on_the_node("beta/p").asking("request", &four_at_once)).await,
        "QuotaExceeded",
        &[],
    );
    Ok(beta.create(&pod_on_the_node("beta/p")).await.map(drop)?)
}

async fn max_hold_frees_what_any_policy_holds_and_list_says_when(scene: &Scene) -> Result<()> {
    let spec = json!({"releasePolicy": "Never", "maxHold": "30d"});
    add_pool(scene, &service_pool("kept", "10.96.22.0/24").spec(for_tenants().with(spec))).await?;
    scene.create(&reservation("10.96.22.200", Some("service/alpha/dns"))).await?;
    let ((alpha, _), admin) = (tenants(scene).await?, Ipam(User::clone(scene)));
    let address = hold(scene, &alpha, &service("alpha/db")).await?;
    let live = addresses(&alpha.create(&service("alpha/web")).await?).concat();

    let listed = admin.done("list --state held", &["EXPIRES", &address]).await?.stdout;
    assert!(listed.contains("in 29d") || listed.contains("in 30d"), "{listed}");
    let held = admin.json("list --state held", 0).await?["items"][0].take();
    let [since, until] =
        [&held["spec"]["heldSince"], &held["status"]["expiresAt"]].map(|time| text(time).parse::<jiff::Timestamp>());
    assert_eq!(until?.as_second() - since?.as_second(), 30 * 86_400 + 1);

    scene.edit_pool(SERVICE_POOL, "kept", json!({"maxHold": "1s"})).await?;
    scene.until_claimed(&[&live, "10.96.22.200"]).await
}

async fn holds_of_a_deleted_namespace_are_reported_and_cleared_out(scene: &Scene) -> Result<()> {
    add_pool(scene, &service_pool("kept", "10.96.23.0/24").spec(for_tenants().with(json!({"releasePolicy": "Never"}))))
        .await?;
    add_namespace(scene, "former").await?;
    let admin = Ipam(User::clone(scene));
    let gone = [hold(scene, scene, &service("former/a")).await?, hold(scene, scene, &service("former/b")).await?];
    let other = hold(scene, scene, &service("alpha/a")).await?;
    scene.create(&reservation("10.96.23.200", Some("service/former/dns"))).await?;
    assert!(!admin.done("check", &[]).await?.stdout.contains("NamespaceGone"));
    scene.delete("Namespace", "former").await?;
    scene.until_gone("Namespace", "former").await?;

    admin.done("check", &["NamespaceGone", &gone[0], &gone[1], "release --held -n former"]).await?;
    admin.refused("release --held", &["name it with -n"]).await?;
    admin.done("release --held -n former --dry-run", &[&gone[0], "dry run"]).await?;
    assert_eq!(scene.claims().await?.len(), 4);
    admin.done("release --held -n former", &[&gone[0], &gone[1], "Left 1 reservation"]).await?;
    scene.until_claimed(&[&other, "10.96.23.200"]).await
}

async fn the_default_range_has_a_quota_a_max_hold_and_a_locked_policy(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    add_pool(scene, &service_pool("other", "10.96.24.0/24").spec(only_namespace("nobody"))).await?;
    let ((alpha, _), admin) = (tenants(scene).await?, Ipam(User::clone(scene)));
    let keeping = |name: &str| service(&format!("alpha/{name}")).asking("release-policy", "Never");
    hold(scene, &alpha, &keeping("old")).await?;

    let settings = json!({"quota": {"namespaces": {ALPHA: 3}}, "maxHold": "1s", "lockReleasePolicy": true});
    scene.cadastre.upgrade(&json!({"services": {"defaultRange": settings}})).ok().await?;
    scene.until_nothing_is_claimed().await?;
    until_all_replicas(scene, "cadastre_namespaces_near_quota", "(default)", 0.0).await?;
    let (stored, refusals) = burst(&alpha, (0..8).map(|number| keeping(&format!("s{number}")))).await;
    assert!(stored.len() == 3 && refusals.iter().all(|refusal| refusal.reason == "QuotaExceeded"), "{refusals:?}");
    assert!(scene.claims().await?.values().all(|claim| claim["releasePolicy"] == "OnDelete"));

    for name in ["service/default", "<default>"] {
        let words = ["OnDelete (locked)", "Max hold: 1s", "pools have taken 256 more", "alpha 3 of 3"];
        admin.done(&format!("describe {name}"), &words).await?;
        assert_eq!(admin.listed(&format!("--pool {name}")).await?.len(), 4, "with the API server's own");
    }
    assert_eq!(admin.json("pools", 0).await?["defaultServiceRange"]["ipv4"]["takenByPools"], "256");
    admin.done("pools", &["IN-POOLS", "Ready 256"]).await?;
    admin.refused("disable service/default", &["services.defaultRange"]).await?;
    eventually("the tenant sees its quota", async || {
        let seen =
            Ipam(alpha.clone()).json("pools -n alpha", 0).await?["defaultServiceRange"]["ipv4"]["namespace"].take();
        ensure!(seen == json!({"used": 3, "held": 0, "pending": 0, "quota": 3, "room": "0"}), "{seen}");
        Ok(())
    })
    .await?;

    add_pool(scene, &service_pool("default", "10.96.25.0/24").spec(only_namespace("nobody"))).await?;
    admin.done("describe service/default", &["Kind: ServiceIPPool"]).await?;
    scene.cadastre.upgrade(&json!({})).ok().await?;
    eventually("the quota is gone", async || Ok(alpha.create(&service("alpha/more")).await?)).await.map(drop)
}
