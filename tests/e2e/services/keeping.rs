//! What becomes of a ClusterIP whose Service is gone, or never was.

use anyhow::Result;
use serde_json::json;

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_two_tenants:
    dry_runs_and_rejected_creates_leave_nothing,
    bad_manifests_cannot_drain_a_shared_pool,
    never_keeps_an_address_for_its_name,
    an_annotation_overrides_the_policy_unless_it_is_locked,
    a_timed_hold_ends,
    a_restored_service_gets_its_last_addresses,
    a_freed_address_can_be_asked_for_at_once,
    a_live_address_can_be_reserved_and_a_trespasser_is_reported,
}

async fn dry_runs_and_rejected_creates_leave_nothing(scene: &mut Scene) -> Result<()> {
    let never = json!({"releasePolicy": "Never", "holdFor": "1h"});
    scene.add_pool(&service_pool("two", "10.96.30.1-10.96.30.2").spec(never).spec(only_namespace("default"))).await?;
    let before = scene.claim_writes().await?;
    for number in 0..50 {
        assert_eq!(addresses(&scene.dry_run(&service(&format!("dry{number}"))).await?), ["10.96.30.1"]);
    }
    assert_eq!(scene.claim_writes().await?, before);

    scene.restart_with_the_usual_grace().await?;
    for number in 0..10 {
        let refusal = scene.create(&bad_service(&format!("bad{number}"))).await.unwrap_err();
        assert_says(&refusal.message, &[if number < 2 { "99999" } else { "2 of 2 used" }]);
    }
    scene.until_usage(SERVICE_POOL, "two", "ipv4", 2, 2).await?;
    scene.cadastre.restart().await?;
    scene.until_usage(SERVICE_POOL, "two", "ipv4", 0, 2).await?;
    scene.until_nothing_is_claimed().await
}

async fn bad_manifests_cannot_drain_a_shared_pool(scene: &mut Scene) -> Result<()> {
    let usual = std::mem::replace(&mut scene.cadastre.flags, vec!["--max-pending-per-requester=3".to_owned()]);
    scene.cadastre.restart().await?;
    scene.cadastre.flags = usual;
    scene.add_pool(&service_pool("shared", "10.96.31.0/29")).await?;
    let tenant = scene.as_user("tenant", Some("system:masters")).await?;
    for number in 0..3 {
        assert_eq!(tenant.create(&bad_service(&format!("a/bad{number}"))).await.unwrap_err().code, 422);
    }
    assert_refused(tenant.create(&bad_service("a/bad3")).await, "TooManyPending", &["tenant has 3 addresses"]);
    assert_eq!(addresses(&tenant.create(&service("a/bad0")).await?), ["10.96.31.0"], "a mended manifest needs no more");
    for number in 0..5 {
        scene.create(&service(&format!("b/good{number}"))).await?;
    }
    Ok(())
}

async fn never_keeps_an_address_for_its_name(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&service_pool("kept", "10.96.32.1-10.96.32.2").spec(json!({"releasePolicy": "Never"}))).await?;
    scene.create(&service("other")).await?;
    for _ in 0..10 {
        assert_eq!(scene.born(&service("db")).await?, ["10.96.32.2"]);
        scene.delete("Service", "db").await?;
    }
    scene.until_held("10.96.32.2").await?;
    assert_refused(scene.create(&service("stranger")).await, "Exhausted", &["2 of 2 used"]);
    assert_refused(
        scene.create(&service_at("stranger", "10.96.32.2")).await,
        "Taken",
        &["held for service/default/db"],
    );

    // A rejected create of the name must not lose the hold.
    scene.create(&bad_service("db").asking("release-policy", "OnDelete")).await.unwrap_err();
    scene.until_held("10.96.32.2").await?;
    // Nor may a deletion that no replica saw.
    scene.cadastre.kill();
    scene.delete("Service", "other").await?;
    scene.cadastre.restart().await?;
    scene.until_held("10.96.32.1").await?;
    assert_eq!(scene.born(&service("db")).await?, ["10.96.32.2"]);
    assert_eq!(scene.born(&service("other")).await?, ["10.96.32.1"]);
    Ok(())
}

async fn an_annotation_overrides_the_policy_unless_it_is_locked(scene: &Scene) -> Result<()> {
    scene.add_pool(&service_pool("open", "10.96.33.0/28").spec(only_namespace("a"))).await?;
    let locked = service_pool("locked", "10.96.34.0/28").spec(json!({"lockReleasePolicy": true}));
    scene.add_pool(&locked.spec(only_namespace("b"))).await?;
    let mut kept = Vec::new();
    for path in ["a/s", "default/s", "b/s"] {
        kept.extend(scene.born(&service(path).asking("release-policy", "Never")).await?);
        scene.delete("Service", path).await?;
    }
    kept.pop();
    scene.until_claimed(&kept).await?;
    for address in &kept {
        assert_eq!(scene.until_held(address).await?["releasePolicy"], "Never");
    }
    for (policy, advice) in [("Sometimes", "Sometimes"), ("WithWorkload", "is for pods")] {
        assert_refused(scene.create(&service("a/odd").asking("release-policy", policy)).await, "Invalid", &[advice]);
    }
    Ok(())
}

async fn a_timed_hold_ends(scene: &Scene) -> Result<()> {
    scene.add_pool(&service_pool("one", "10.96.35.1").spec(json!({"holdFor": "1h"}))).await?;
    for _ in 0..2 {
        assert_eq!(scene.born(&service("web")).await?, ["10.96.35.1"]);
        scene.delete("Service", "web").await?;
        scene.until_held("10.96.35.1").await?;
        assert_refused(scene.create(&service("stranger")).await, "Exhausted", &["1 of 1 used"]);
    }
    scene.edit_pool(SERVICE_POOL, "one", json!({"holdFor": "2s"})).await?;
    scene.until_nothing_is_claimed().await?;
    assert_eq!(scene.born(&service("stranger")).await?, ["10.96.35.1"]);
    Ok(())
}

async fn a_restored_service_gets_its_last_addresses(scene: &Scene) -> Result<()> {
    scene.add_pool(&service_pool("of-b", "10.96.36.0/28").spec(only_namespace("b"))).await?;
    let dual = json!({"ipFamilyPolicy": "RequireDualStack"});
    let by_number = json!({"clusterIP": "10.96.37.7", "clusterIPs": ["10.96.37.7", "fd00:96::777"]});
    let original = scene.create(&service("a/web").spec(dual.clone()).spec(by_number)).await?;
    let backup = |path| {
        service(path).spec(dual.clone()).with(json!({"metadata": {"annotations": original["metadata"]["annotations"]}}))
    };

    let copy = scene.create_with(&backup("a/copy"), "").await?;
    assert!(addresses(&copy.object).iter().all(|address| !addresses(&original).contains(address)));
    assert_says(&copy.warnings.concat(), &["10.96.37.7", "gets a new one"]);
    scene.delete("Service", "a/web").await?;
    scene.until_claimed(&addresses(&copy.object)).await?;

    let in_a_pool = service("b/web").asking("last-addresses", "10.96.37.7");
    assert_eq!(scene.born(&in_a_pool).await?, ["10.96.36.0"]);
    assert_eq!(scene.born(&backup("a/web")).await?, ["10.96.37.7", "fd00:96::777"]);
    Ok(())
}

/// The API server lets go of an address only a moment after it reports the Service deleted.
async fn a_freed_address_can_be_asked_for_at_once(scene: &Scene) -> Result<()> {
    scene.add_pool(&service_pool("one", "10.96.38.1")).await?;
    for number in 0..10 {
        let name = format!("s{}", number / 2);
        let manifest = if number % 4 < 2 { service(&name) } else { service_at(&name, "10.96.38.1") };
        assert_eq!(scene.born(&manifest).await?, ["10.96.38.1"]);
        scene.delete("Service", &name).await?;
        if number % 2 == 1 {
            scene.until_nothing_is_claimed().await?;
        }
    }
    Ok(())
}

async fn a_live_address_can_be_reserved_and_a_trespasser_is_reported(scene: &mut Scene) -> Result<()> {
    scene.create(&service_at("kube-system/kube-dns", "10.96.0.10")).await?;
    let documented =
        reservation("10.96.0.10", Some("service/kube-system/kube-dns")).spec(json!({"origin": "Reserved"}));
    scene.kubectl(["apply", "-f", "-"]).stdin(documented.to_string()).ok().await?;
    scene.cadastre.kill();
    scene.delete("Service", "kube-system/kube-dns").await?;
    scene.create(&service_at("kube-system/intruder", "10.96.0.10")).await?;
    scene.cadastre.restart().await?;
    scene.until_event("intruder", "ReservedAddressInUse", &["10.96.0.10", "service/kube-system/kube-dns"]).await?;
    scene.delete("Service", "kube-system/intruder").await?;
    scene.until_metric("cadastre_claims", &[("state", "in-use")], 1.0).await?;
    assert_eq!(scene.born(&service("kube-system/kube-dns")).await?, ["10.96.0.10"]);
    Ok(())
}
