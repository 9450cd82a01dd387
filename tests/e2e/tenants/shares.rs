//! With no quota set, no tenant can use up a shared range without live objects.

use anyhow::{Result, ensure};
use cadastre_testkit::{Refusal, User, eventually};
use serde_json::{Value, json};

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_tenants:
    holds_by_annotation_take_half_of_the_default_range_and_spare_its_lowest_addresses,
    timed_holds_take_half_of_a_shared_pool,
    rejected_creates_count_by_namespace_whoever_sends_them,
    an_honest_burst_fills_a_shared_pool_exactly,
    live_objects_cannot_ask_to_keep_a_whole_shared_pool,
    a_made_up_workload_or_a_deleted_namespace_holds_nothing,
    a_refusal_says_what_fills_the_range_and_leaves_an_event,
}

/// Creates and deletes Services until one is refused, and returns their addresses and that refusal.
async fn hoard(user: &User, shape: impl Fn(Value) -> Value) -> Result<(Vec<String>, Refusal)> {
    let mut hoard = Vec::new();
    loop {
        let path = format!("{ALPHA}/s{}", hoard.len());
        match user.create(&shape(service(&path))).await {
            Ok(stored) => hoard.push(addresses(&stored).concat()),
            Err(refusal) => return Ok((hoard, refusal)),
        }
        user.delete("Service", &path).await?;
    }
}

/// A pool for no one leaves the default range 10.96.0.2 to .31 and the 34 highest addresses.
async fn shrink_the_default_range(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    add_pool(scene, &service_pool("fence", "10.96.0.32-10.96.255.220").spec(only_namespace("nobody"))).await
}

async fn holds_by_annotation_take_half_of_the_default_range_and_spare_its_lowest_addresses(
    scene: &mut Scene,
) -> Result<()> {
    shrink_the_default_range(scene).await?;
    let (alpha, beta) = tenants(scene).await?;
    let (held, refusal) = hoard(&alpha, |service| service.asking("release-policy", "Never")).await?;
    assert_eq!(held.len(), 32);
    assert_refused(
        Err::<(), _>(refusal),
        "TooManyHeld",
        &["32 held", "default Service range", "release --held -n alpha"],
    );
    assert!(held.iter().all(|address| address.starts_with("10.96.255.")), "{held:?}");
    scene.until_claimed(&held).await?;

    assert_refused(alpha.create(&service("alpha/plain")).await, "TooManyHeld", &[]);
    assert_eq!(addresses(&alpha.create(&service("alpha/s7")).await?), held[7..8]);
    beta.create(&service("beta/web")).await?;
    hold(scene, &beta, &service_at("beta/squatter", "10.96.0.10").asking("release-policy", "Never")).await?;
    scene.create(&service_at("kube-system/kube-dns", "10.96.0.10")).await?;
    assert_refused(scene.create(&service_at("kube-system/other", &held[0])).await, "Taken", &[]);
    Ok(())
}

async fn timed_holds_take_half_of_a_shared_pool(scene: &Scene) -> Result<()> {
    let spec = for_tenants().with(json!({"holdFor": "7d", "lockReleasePolicy": true}));
    add_pool(scene, &service_pool("shared", "10.96.10.0/28").spec(spec)).await?;
    let (alpha, beta) = tenants(scene).await?;
    let (held, refusal) = hoard(&alpha, |service| service).await?;
    // The second replica may not yet have seen the last Service go, and then it counts as live.
    assert!((8..=9).contains(&held.len()), "{held:?}");
    assert_refused(Err::<(), _>(refusal), "TooManyHeld", &["ServiceIPPool shared", "holdFor"]);
    let (stored, refusals) = burst(&beta, services(BETA, 16 - held.len())).await;
    assert!(refusals.is_empty() && stored.len() == 16 - held.len(), "{refusals:?}");
    Ok(())
}

async fn rejected_creates_count_by_namespace_whoever_sends_them(scene: &Scene) -> Result<()> {
    add_pool(scene, &service_pool("shared", "10.96.11.0/29").spec(for_tenants())).await?;
    let quota = object("v1", "ResourceQuota", "alpha/services").spec(json!({"hard": {"services": "2"}}));
    scene.create(&quota).await?;
    eventually("the ResourceQuota has its status", async || {
        ensure!(scene.get("ResourceQuota", "alpha/services").await?["status"]["used"]["services"] == "0");
        Ok(())
    })
    .await?;
    grant(scene, "gitops", "edit", BETA).await?;
    let (gitops, (alpha, _)) = (grant(scene, "gitops", "edit", ALPHA).await?, tenants(scene).await?);
    for service in services(ALPHA, 2) {
        gitops.create(&service).await?;
    }

    let rejected = |prefix: &'static str| (0..6).map(move |number| service(&format!("alpha/{prefix}{number}")));
    let ((_, first), (_, second)) = tokio::join!(burst(&gitops, rejected("a")), burst(&alpha, rejected("b")));
    let ours = first.iter().chain(&second).filter(|refusal| {
        refusal.message.contains("TooManyPending: of the addresses in ServiceIPPool shared, namespace alpha has")
    });
    assert_eq!((ours.count(), scene.claims().await?.len()), (9, 5), "{first:?} {second:?}");
    let (stored, refusals) = burst(&gitops, services(BETA, 3)).await;
    assert_eq!(stored.len(), 3, "{refusals:?}");
    Ok(scene.delete("ResourceQuota", "alpha/services").await.map(drop)?)
}

async fn an_honest_burst_fills_a_shared_pool_exactly(scene: &Scene) -> Result<()> {
    add_pool(scene, &service_pool("shared", "10.96.12.0/27").spec(for_tenants().with(json!({"holdFor": "7d"}))))
        .await?;
    add_pool(scene, &service_pool("worse", "10.96.16.0/24").spec(for_tenants())).await?;
    let (stored, refusals) = burst(&tenants(scene).await?.0, services(ALPHA, 32)).await;
    assert_eq!(stored.len(), 32, "{refusals:?}");
    assert!(stored.iter().all(|service| addresses(service)[0].starts_with("10.96.12.")), "some went to the worse pool");
    Ok(())
}

async fn live_objects_cannot_ask_to_keep_a_whole_shared_pool(scene: &Scene) -> Result<()> {
    add_pool(scene, &service_pool("shared", "10.96.13.0/29").spec(for_tenants())).await?;
    let (alpha, beta) = tenants(scene).await?;
    let (stored, refusals) =
        burst(&alpha, services(ALPHA, 8).map(|service| service.asking("release-policy", "Never"))).await;
    assert_eq!(stored.len(), 4, "{refusals:?}");

    // No webhook sees an annotation that is added later.
    let (plain, _) = burst(&alpha, (0..4).map(|number| service(&format!("alpha/late{number}")))).await;
    assert_eq!(plain.len(), 4);
    alpha
        .kubectl([
            "annotate",
            "-n",
            ALPHA,
            "services",
            "--all",
            "--overwrite",
            "ipam.cadastre.dev/release-policy=Never",
        ])
        .ok()
        .await?;
    scene.until_event("late0", "HoldNotGranted", &["will not be kept"]).await?;
    alpha.kubectl(["delete", "-n", ALPHA, "services", "--all"]).ok().await?;
    scene.until_claimed(&stored.iter().flat_map(addresses).collect::<Vec<_>>()).await?;
    Ok(beta.create(&service("beta/web")).await.map(drop)?)
}

async fn a_made_up_workload_or_a_deleted_namespace_holds_nothing(scene: &Scene) -> Result<()> {
    let locked = json!({"releasePolicy": "WithWorkload", "lockReleasePolicy": true});
    add_pool(scene, &pod_pool("pods", "10.9.14.0/24", "10.9.14.0/28").spec(locked)).await?;
    add_namespace(scene, "leaving").await?;
    let user = grant(scene, "leaver", "admin", "leaving").await?;
    let owned_by = |name: &str, api_version: &str, kind: &str| {
        let reference = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": "1", "controller": true});
        pod_on_the_node(&format!("leaving/{name}")).with(json!({"metadata": {"ownerReferences": [reference]}}))
    };
    let real = object("apps/v1", "StatefulSet", "leaving/old").spec(json!({
        "selector": {"matchLabels": {"a": "b"}},
        "template": {"metadata": {"labels": {"a": "b"}}, "spec": plain_pod("x")["spec"]},
    }));
    let mut of_a_retired_version =
        owned_by("old", "apps/v1beta1", "StatefulSet").with(json!({"metadata": {"name": "old-0"}}));
    of_a_retired_version["metadata"]["ownerReferences"][0]["uid"] = user.create(&real).await?["metadata"]["uid"].take();
    // The webhook may not read a ConfigMap, so in doubt that one exists.
    let kept = [
        hold(scene, &user, &owned_by("d", "v1", "ConfigMap")).await?,
        hold(scene, &user, &of_a_retired_version).await?,
    ];

    for (name, api_version, kind) in [("a", "example.org/v1", "Fleet"), ("b", "apps/v1", "Fleet"), ("c", "v9", "Fleet")]
    {
        user.create(&owned_by(name, api_version, kind)).await?;
        user.force_delete("Pod", &format!("leaving/{name}")).await?;
    }
    scene.until_claimed(&kept).await?;
    scene.delete("Namespace", "leaving").await?;
    scene.until_nothing_is_claimed().await
}

async fn a_refusal_says_what_fills_the_range_and_leaves_an_event(scene: &mut Scene) -> Result<()> {
    shrink_the_default_range(scene).await?;
    let (alpha, beta) = tenants(scene).await?;
    for block in ["10.96.0.0/27", "10.96.255.0/24"] {
        scene.create(&reservation(block, None)).await?;
    }
    until_all_replicas(scene, "cadastre_pool_free", "(default)", 0.0).await?;
    let refusal = beta.create(&service("beta/web")).await.unwrap_err();
    assert_says(&refusal.message, &["64 reserved", "pools have taken 65469 more", "release 10.96.255.0/24"]);
    assert!(!refusal.message.contains("held") && !refusal.message.contains("delete"), "{refusal}");

    add_pool(scene, &pod_pool("pods", "10.9.15.0/24", "10.9.15.1")).await?;
    alpha.create(&pod_on_the_node("alpha/stuck")).await?;
    alpha.delete("Pod", "alpha/stuck").await?;
    eventually("the refusal names the terminating pod", async || {
        let refusal = alpha.create(&pod_on_the_node("alpha/next")).await.unwrap_err();
        ensure!(refusal.message.contains("1 in use, and pod/alpha/stuck is terminating"), "{refusal}");
        Ok(())
    })
    .await?;

    add_pool(scene, &service_pool("tiny", "10.97.0.1").spec(only_namespace(ALPHA))).await?;
    alpha.create(&service("alpha/first")).await?;
    assert_refused(alpha.create(&service("alpha/second")).await, "Exhausted", &["1 in use; delete a service"]);
    scene.until_event("tiny", "Exhausted", &["service/alpha/second was refused"]).await?;
    Ipam(User::clone(scene)).done("describe service/default", &["service/beta/web was refused"]).await.map(drop)
}
