//! However a Service asks, MetalLB shows the address that we gave it.

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::harness::scenarios;

scenarios! {
    #[ignore] on beside_metallb:
    metallb_shows_the_address_that_a_service_is_born_with,
    a_dual_stack_service_shows_both_addresses_whichever_family_is_first,
    each_way_of_asking_by_number_gets_that_address_and_no_one_elses,
    naming_metallbs_pool_names_ours,
    what_metallb_would_leave_pending_is_refused,
    a_held_address_waits_for_its_service,
}

async fn metallb_shows_the_address_that_a_service_is_born_with(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.0.1-198.18.0.2"]).await?;
    // By itself, MetalLB would begin with the first address.
    scene.edit_pool(BALANCER_POOL, POOL, json!({"exclude": ["198.18.0.1"]})).await?;
    let web = create_at(scene, &balancer("web"), &["198.18.0.2"]).await?;
    assert_eq!(annotation(&web, ITS_IPS), "198.18.0.2");
    assert_eq!(scene.claims().await?["198.18.0.2"]["owner"], "service/default/web");
    assert_eq!(scene.requests(&[("resource", "services"), ("subresource", "status"), ("verb", "PATCH")]).await?, 0.0);
    assert_refused(scene.create(&balancer("next")).await, "Exhausted", &["LoadBalancerIPPool edge"]);

    scene.delete("Service", "web").await?;
    scene.until_nothing_is_claimed().await?;
    create_at(scene, &balancer("next"), &["198.18.0.2"]).await.map(drop)
}

async fn a_dual_stack_service_shows_both_addresses_whichever_family_is_first(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.1.1-198.18.1.9", "2001:db8:1::1-2001:db8:1::9"]).await?;
    create_at(scene, &dual_stack(balancer("required")), &["198.18.1.1", "2001:db8:1::1"]).await?;
    let preferred = json!({"ipFamilyPolicy": "PreferDualStack", "ipFamilies": ["IPv6", "IPv4"]});
    create_at(scene, &balancer("preferred").spec(preferred), &["2001:db8:1::2", "198.18.1.2"]).await?;
    create_at(scene, &balancer("six").spec(json!({"ipFamilies": ["IPv6"]})), &["2001:db8:1::3"]).await?;
    // It names one family only, which MetalLB alone would not serve.
    let half = dual_stack(balancer("half")).annotated(ITS_IPS, "198.18.1.7");
    create_at(scene, &half, &["198.18.1.7", "2001:db8:1::4"]).await.map(drop)
}

async fn each_way_of_asking_by_number_gets_that_address_and_no_one_elses(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.2.0/24"]).await?;
    let ways: [fn(Value, &str) -> Value; 4] = [
        |service, address| service.asking("load-balancer-ips", address),
        |service, address| service.annotated(ITS_IPS, address),
        |service, address| service.annotated("metallb.universe.tf/loadBalancerIPs", address),
        |service, address| service.spec(json!({"loadBalancerIP": address})),
    ];
    for (host, ask) in (101..).zip(ways) {
        let (name, address) = (format!("web-{host}"), format!("198.18.2.{host}"));
        create_at(scene, &ask(balancer(&name), &address), &[&address]).await?;
        assert_eq!(scene.claims().await?[&address]["owner"], format!("service/default/{name}"));
        // MetalLB alone would accept this one, and leave it pending.
        let refusal = scene.create(&ask(balancer("rival"), &address)).await.unwrap_err();
        assert_says(&refusal.message, &["denied the request", &address, &name]);
    }
    Ok(())
}

async fn naming_metallbs_pool_names_ours(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.3.1-198.18.3.9"]).await?;
    let preferred = json!({"priority": 10});
    scene.add_pool(&balancer_pool("preferred", &["198.18.3.128/29"]).spec(preferred)).await?;
    for (host, prefix) in (1..).zip(["metallb.io", "metallb.universe.tf"]) {
        let service = balancer(&format!("web-{host}")).annotated(&format!("{prefix}/address-pool"), POOL);
        create_at(scene, &service, &[&format!("198.18.3.{host}")]).await?;
    }
    Ok(())
}

async fn what_metallb_would_leave_pending_is_refused(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.4.0/24", "2001:db8:4::/120"]).await?;
    let by_field = || balancer("web").spec(json!({"loadBalancerIP": "198.18.4.7"}));
    assert_refused(scene.create(&dual_stack(by_field())).await, "Invalid", &["spec.loadBalancerIP", "dual-stack"]);
    assert_refused(scene.create(&by_field().annotated(ITS_IPS, "198.18.4.8")).await, "Invalid", &["make them agree"]);
    assert_refused(scene.create(&balancer("web").annotated(ITS_IPS, "2001:db8:4::7")).await, "Invalid", &["only IPv4"]);
    // It fails on the field beside its annotation even if they agree, so we take the annotation away.
    let web = create_at(scene, &by_field().annotated(ITS_IPS, "198.18.4.7"), &["198.18.4.7"]).await?;
    assert_eq!(annotation(&web, ITS_IPS), "");
    Ok(())
}

async fn a_held_address_waits_for_its_service(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.5.1-198.18.5.2"]).await?;
    scene.edit_pool(BALANCER_POOL, POOL, json!({"releasePolicy": "Never"})).await?;
    create_at(scene, &balancer("web"), &["198.18.5.1"]).await?;
    scene.delete("Service", "web").await?;
    scene.until_held("198.18.5.1").await?;

    // To MetalLB the address is free, and it would give it to either of these.
    create_at(scene, &balancer("next"), &["198.18.5.2"]).await?;
    let refusal = scene.create(&balancer("rival").annotated(ITS_IPS, "198.18.5.1")).await.unwrap_err();
    assert_says(&refusal.message, &["denied the request", "198.18.5.1", "service/default/web"]);
    create_at(scene, &balancer("web"), &["198.18.5.1"]).await.map(drop)
}
