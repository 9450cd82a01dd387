//! MetalLB follows when a Service's addresses change.

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::harness::scenarios;

scenarios! {
    #[ignore] on beside_metallb:
    a_service_moves_by_each_way_of_asking,
    the_old_address_is_not_free_while_metallb_shows_it,
    the_address_follows_the_type,
    the_addresses_follow_the_families,
}

async fn a_service_moves_by_each_way_of_asking(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.30.1-198.18.30.9"]).await?;
    create_at(scene, &balancer("web"), &["198.18.30.1"]).await?;
    // Each manifest replaces the last, so that no earlier way of asking disagrees with it.
    for (manifest, address) in [
        (balancer("web").asking("load-balancer-ips", "198.18.30.2"), "198.18.30.2"),
        (balancer("web").annotated(ITS_IPS, "198.18.30.3"), "198.18.30.3"),
        (balancer("web").spec(json!({"loadBalancerIP": "198.18.30.4"})), "198.18.30.4"),
        (balancer("web").annotated("metallb.universe.tf/loadBalancerIPs", "198.18.30.5"), "198.18.30.5"),
    ] {
        let moved = scene.replace(&manifest).await?;
        assert_eq!(given(&moved), [address]);
        until_shown(scene, "web", &[address]).await?;
        scene.until_claimed_outside(&[address]).await?;
        for version in versions_after(scene, &moved).await? {
            assert_eq!(ingress(&version), [address], "{version}");
        }
    }
    Ok(())
}

async fn the_old_address_is_not_free_while_metallb_shows_it(scene: &mut Scene) -> Result<()> {
    add_pools(scene, &["198.18.31.1-198.18.31.2"]).await?;
    create_at(scene, &balancer("web"), &["198.18.31.1"]).await?;
    scene.metallb.as_mut().unwrap().process().pause()?;
    scene.patch("Service", "web", &json!({}).asking("load-balancer-ips", "198.18.31.2")).await?;
    scene.until_claimed_outside(&["198.18.31.1", "198.18.31.2"]).await?;
    assert_refused(scene.create(&balancer("next")).await, "Exhausted", &["2 of 2 used"]);

    scene.metallb.as_mut().unwrap().process().resume()?;
    until_shown(scene, "web", &["198.18.31.2"]).await?;
    scene.until_claimed_outside(&["198.18.31.2"]).await?;
    create_at(scene, &balancer("next"), &["198.18.31.1"]).await.map(drop)
}

async fn the_address_follows_the_type(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.32.1/32"]).await?;
    let (inside, outside) = (json!({"spec": {"type": "ClusterIP"}}), json!({"spec": {"type": "LoadBalancer"}}));
    create_at(scene, &balancer("first"), &["198.18.32.1"]).await?;
    scene.create(&service("second")).await?;
    for (from, to) in [("first", "second"), ("second", "first")] {
        let left = scene.patch("Service", from, &inside).await?;
        assert!(
            given(&left).is_empty() && ingress(&left).is_empty() && annotation(&left, ITS_IPS).is_empty(),
            "{left}"
        );
        scene.until_claimed_outside(&[""; 0]).await?;
        assert_eq!(given(&scene.patch("Service", to, &outside).await?), ["198.18.32.1"]);
        until_shown(scene, to, &["198.18.32.1"]).await?;
    }
    Ok(())
}

async fn the_addresses_follow_the_families(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.33.1-198.18.33.9", "2001:db8:33::1-2001:db8:33::9"]).await?;
    let before = create_at(scene, &balancer("web"), &["198.18.33.1"]).await?;
    for (policy, wanted) in [
        ("RequireDualStack", &["198.18.33.1", "2001:db8:33::1"][..]),
        ("SingleStack", &["198.18.33.1"]),
        ("PreferDualStack", &["198.18.33.1", "2001:db8:33::2"]),
        ("SingleStack", &["198.18.33.1"]),
    ] {
        assert_eq!(given(&scene.patch("Service", "web", &json!({"spec": {"ipFamilyPolicy": policy}})).await?), wanted);
        until_shown(scene, "web", wanted).await?;
        scene.until_claimed_outside(wanted).await?;
    }
    for version in versions_after(scene, &before).await? {
        assert!(ingress(&version).iter().any(|address| address == "198.18.33.1"), "{version}");
    }
    Ok(())
}
