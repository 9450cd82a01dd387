//! Services that were there before their pool.

use anyhow::Result;
use serde_json::json;

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_two_replicas:
    an_address_that_a_service_has_is_adopted_and_never_renumbered,
    sharers_are_adopted_together_within_one_namespace,
    waiting_services_fill_a_new_pool_exactly,
    those_that_ask_by_number_are_served_first,
    a_service_that_made_do_with_one_family_is_adopted_with_it,
    an_address_asked_for_before_its_pool_is_only_a_wish,
}

async fn an_address_that_a_service_has_is_adopted_and_never_renumbered(scene: &Scene) -> Result<()> {
    let mut before = Vec::new();
    for (path, address) in [("a/inside", "198.18.20.2"), ("a/outside", "203.0.113.9"), ("b/bystander", "198.18.20.1")] {
        scene.create(&balancer(path)).await?;
        before.push(scene.patch_status("Service", path, &showing(&[address])).await?);
    }
    scene.create(&balancer("a/cloud")).await?;
    let hostname = json!({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.org"}]}}});
    before.push(scene.patch_status("Service", "a/cloud", &hostname).await?);

    scene.add_pool(&balancer_pool("edge", &["198.18.20.1-198.18.20.3"]).spec(only_namespace("a"))).await?;
    assert_eq!(given(&scene.until_given("a/inside").await?), ["198.18.20.2"]);
    assert_eq!(scene.born_outside(&balancer("a/new")).await?, ["198.18.20.3"]);
    scene.until_claimed_outside(&["198.18.20.1", "198.18.20.2", "198.18.20.3"]).await?;
    for (path, before) in ["a/outside", "b/bystander", "a/cloud"].into_iter().zip(&before[1..]) {
        assert_eq!(&scene.get("Service", path).await?, before);
        let edited = scene.patch("Service", path, &json!({}).labelled("edited", "yes")).await?;
        assert_eq!(edited["metadata"]["annotations"], before["metadata"]["annotations"], "{path}");
    }

    // It moves only when its author asks.
    scene.delete("Service", "a/new").await?;
    scene.until_claimed_outside(&["198.18.20.1", "198.18.20.2"]).await?;
    scene.patch("Service", "a/outside", &json!({}).asking("load-balancer-pool", "edge")).await?;
    scene.until_ingress("a/outside", &["198.18.20.3"]).await.map(drop)
}

async fn waiting_services_fill_a_new_pool_exactly(scene: &Scene) -> Result<()> {
    let paths: Vec<String> = (0..9).map(|number| format!("a/early{number}")).collect();
    for path in &paths[..8] {
        assert!(scene.born_outside(&balancer(path)).await?.is_empty());
    }
    scene.create(&balancer(&paths[8]).labelled("late", "yes")).await?;
    let not_late = json!({"serviceSelector": {"matchExpressions": [{"key": "late", "operator": "DoesNotExist"}]}});
    scene.add_pool(&balancer_pool("edge", &["198.18.21.0/29"]).spec(not_late)).await?;
    let mut all = Vec::new();
    for path in &paths[..8] {
        let service = scene.until_given(path).await?;
        scene.until_ingress(path, &given(&service)).await?;
        assert!(!service["metadata"]["managedFields"].to_string().contains("load-balancer-ips"), "{service}");
        all.extend(given(&service));
    }
    scene.until_claimed_outside(&all).await?;

    // An edit that asks for nothing passes, though the pool that now selects the Service is full.
    scene.patch("Service", &paths[8], &json!({"metadata": {"labels": null}})).await?;
    scene.until_event("early8", "LoadBalancerIPNotAvailable", &["LoadBalancerIPPool edge", "8 of 8 used"]).await?;
    scene.delete("Service", &paths[3]).await?;
    scene.until_ingress(&paths[8], &all[3..4]).await.map(drop)
}

async fn an_address_asked_for_before_its_pool_is_only_a_wish(scene: &Scene) -> Result<()> {
    let copy = |path| {
        balancer(path).asking("load-balancer-ips", "198.18.22.5").asking("load-balancer-claim", "0123456789abcdef")
    };
    for path in ["a/restored", "b/squatter"] {
        assert!(scene.born_outside(&copy(path)).await?.is_empty(), "{path}");
    }
    scene.add_pool(&balancer_pool("edge", &["198.18.22.0/29"]).spec(only_namespace("a"))).await?;
    scene.until_ingress("a/restored", &["198.18.22.5"]).await?;
    assert!(ingress(&scene.get("Service", "b/squatter").await?).is_empty());
    assert_eq!(scene.claims().await?["198.18.22.5"]["owner"], "service/a/restored");
    Ok(())
}

async fn sharers_are_adopted_together_within_one_namespace(scene: &Scene) -> Result<()> {
    let (near, far) = ("198.18.23.1", "198.18.23.2");
    for (path, port, address) in [("a/one", 80, near), ("a/two", 81, near), ("a/here", 80, far), ("b/there", 81, far)] {
        scene.create(&balancer_on(path, port).annotated("metallb.io/allow-shared-ip", address)).await?;
        scene.patch_status("Service", path, &showing(&[address])).await?;
    }
    scene.add_pool(&balancer_pool("edge", &["198.18.23.0/29"]).spec(json!({"delivery": "MetalLB"}))).await?;
    for path in ["a/one", "a/two"] {
        assert_eq!(given(&scene.until_given(path).await?), [near]);
    }
    for name in ["here", "there"] {
        scene.until_event(name, "LoadBalancerIPNotAvailable", &["together with an owner in another namespace"]).await?;
    }
    scene.delete("Service", "a/here").await?;
    assert_eq!(given(&scene.until_given("b/there").await?), [far]);
    Ok(())
}

async fn those_that_ask_by_number_are_served_first(scene: &Scene) -> Result<()> {
    for number in 0..4 {
        scene.create(&balancer(&format!("a/any{number}"))).await?;
        scene.create(&super::at(balancer(&format!("a/pinned{number}")), &format!("198.18.24.{number}"))).await?;
    }
    scene.add_pool(&balancer_pool("edge", &["198.18.24.0/29"])).await?;
    for number in 0..4 {
        scene.until_ingress(&format!("a/pinned{number}"), &[format!("198.18.24.{number}")]).await?;
        scene.until_given(&format!("a/any{number}")).await?;
    }
    Ok(())
}

async fn a_service_that_made_do_with_one_family_is_adopted_with_it(scene: &Scene) -> Result<()> {
    scene.create(&balancer("a/web").spec(json!({"ipFamilyPolicy": "PreferDualStack"}))).await?;
    scene.patch_status("Service", "a/web", &showing(&["198.18.25.1"])).await?;
    scene.add_pool(&balancer_pool("edge", &["198.18.25.0/29"]).spec(json!({"delivery": "MetalLB"}))).await?;
    assert_eq!(given(&scene.until_given("a/web").await?), ["198.18.25.1"]);
    let url = scene.path("Service", "a/web").await?;
    assert_eq!(scene.request("PATCH", &url, Some(&json!({}).labelled("edited", "yes"))).await?.warnings, [""; 0]);
    Ok(())
}
