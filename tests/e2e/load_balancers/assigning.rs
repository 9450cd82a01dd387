//! Which address a Service is born with, and why it is refused one.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::join_all;
use serde_json::json;

use super::{at, dual};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_two_replicas:
    a_service_is_born_with_its_address_and_gives_it_back,
    selectors_class_and_priority_choose_the_pool,
    a_service_that_no_pool_matches_is_never_changed,
    each_family_gets_an_address_or_the_service_is_refused,
    an_address_by_number_must_be_free_and_from_its_own_pools,
    a_burst_fills_a_pool_and_no_more,
    reservations_holds_and_quotas_work_as_in_other_pools,
    a_pool_drains_and_keeps_its_holders,
}

async fn a_service_is_born_with_its_address_and_gives_it_back(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.0.1"])).await?;
    assert_eq!(scene.born_outside(&balancer("a/web")).await?, ["198.18.0.1"]);
    scene.until_ingress("a/web", &["198.18.0.1"]).await?;
    let claim = scene.claims().await?.remove("198.18.0.1").unwrap();
    assert_eq!([&claim["owner"], &claim["pool"]], ["service/a/web", "edge"]);
    scene.until_usage(BALANCER_POOL, "edge", "ipv4", 1, 1).await?;
    scene.until_metric("cadastre_pool_free", &[("kind", "lb"), ("pool", "edge")], 0.0).await?;

    assert_refused(scene.create(&balancer("b/late")).await, "Exhausted", &["LoadBalancerIPPool edge", "1 of 1 used"]);
    assert_eq!(scene.create(&balancer("a/web")).await.unwrap_err().code, 409);
    scene.delete("Service", "a/web").await?;
    scene.until_nothing_is_claimed().await
}

async fn selectors_class_and_priority_choose_the_pool(scene: &Scene) -> Result<()> {
    for (name, range, spec) in [
        ("any", "198.18.1.1-198.18.1.9", json!({})),
        ("first", "198.18.1.10", only_namespace("a").with(json!({"priority": 1}))),
        ("classy", "198.18.1.20", json!({"loadBalancerClass": "example.com/edge"})),
        ("public", "198.18.1.30-198.18.1.31", json!({"onRequest": true, "priority": 9})),
    ] {
        scene.add_pool(&balancer_pool(name, &[range]).spec(spec)).await?;
    }
    let of_class = |path, class: &str| balancer(path).spec(json!({"loadBalancerClass": class}));
    assert_eq!(scene.born_outside(&balancer("a/one")).await?, ["198.18.1.10"]);
    let overflow = scene.born_outside(&balancer("a/two")).await?;
    assert_eq!(scene.claims().await?[&overflow[0]]["pool"], "any");
    assert_eq!(scene.born_outside(&of_class("a/edge", "example.com/edge")).await?, ["198.18.1.20"]);
    assert!(scene.born_outside(&of_class("a/other", "example.com/other")).await?.is_empty());
    assert_eq!(scene.born_outside(&at(balancer("b/number"), "198.18.1.31")).await?, ["198.18.1.31"]);
    let naming = |pool| balancer("b/named").asking("load-balancer-pool", pool);
    assert_refused(scene.create(&naming("typo")).await, "UnknownPool", &["LoadBalancerIPPool \"typo\""]);
    assert_refused(scene.create(&naming("first")).await, "PoolMismatch", &["namespaceSelector"]);
    assert_refused(scene.create(&naming("classy")).await, "PoolMismatch", &["example.com/edge"]);
    assert_eq!(scene.born_outside(&naming("public")).await?, ["198.18.1.30"]);
    Ok(())
}

async fn a_service_that_no_pool_matches_is_never_changed(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.2.0/29"]).spec(only_namespace("a"))).await?;
    let foreign = balancer("b/web").annotated("metallb.io/loadBalancerIPs", "203.0.113.7, nonsense");
    let dhcp = balancer("a/dhcp").annotated("kube-vip.io/loadbalancerIPs", "0.0.0.0");
    for service in [foreign, dhcp, service("a/plain")] {
        let annotations = scene.create(&service).await?["metadata"]["annotations"].to_string();
        assert!(!annotations.contains("load-balancer"), "{annotations}");
    }
    scene.patch_status("Service", "b/web", &showing(&["203.0.113.7"])).await?;
    scene.born_outside(&at(balancer("a/later"), "198.18.2.1")).await?;
    scene.until_ingress("a/later", &["198.18.2.1"]).await?;
    scene.until_claimed_outside(&["198.18.2.1"]).await
}

async fn each_family_gets_an_address_or_the_service_is_refused(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("four", &["198.18.3.1"])).await?;
    assert_refused(
        scene.create(&dual(balancer("a/web"))).await,
        "NoPool",
        &["LoadBalancerIPPool four", "no IPv6 range in"],
    );
    scene.add_pool(&balancer_pool("six", &["2001:db8:3::1-2001:db8:3::2"])).await?;
    let reversed = dual(balancer("a/web")).spec(json!({"ipFamilies": ["IPv6", "IPv4"]}));
    let addresses = scene.born_outside(&at(reversed, "2001:DB8:3:0::2")).await?;
    assert_eq!(addresses, ["2001:db8:3::2", "198.18.3.1"]);
    scene.until_ingress("a/web", &addresses).await?;

    // It gets both or neither.
    assert_refused(scene.create(&dual(balancer("a/late"))).await, "Exhausted", &["no free IPv4 address"]);
    assert_eq!(scene.born_outside(&balancer("a/six").spec(json!({"ipFamilies": ["IPv6"]}))).await?, ["2001:db8:3::1"]);
    Ok(())
}

async fn an_address_by_number_must_be_free_and_from_its_own_pools(scene: &Scene) -> Result<()> {
    let excluding = json!({"exclude": ["198.18.4.0"]});
    scene.add_pool(&balancer_pool("of-a", &["198.18.4.0/29"]).spec(only_namespace("a")).spec(excluding)).await?;
    scene.add_pool(&balancer_pool("of-b", &["198.18.4.8/29"]).spec(only_namespace("b"))).await?;
    scene.create(&reservation("198.18.4.2", None)).await?;
    scene.create(&balancer("a/first").spec(json!({"loadBalancerIP": "198.18.4.1"}))).await?;
    for (asked, reason, words) in [
        ("198.18.4.1", "Taken", "in use by service/a/first"),
        ("198.18.4.2", "Reserved", "reserved for no one"),
        ("198.18.4.0", "Excluded", "excluded by LoadBalancerIPPool of-a"),
        ("198.18.4.9", "OtherTenant", "belongs to LoadBalancerIPPool of-b"),
        ("203.0.113.1", "OutOfRange", "choose an address from LoadBalancerIPPool of-a"),
        ("198.18.4.300", "Invalid", "is not an IP address"),
        ("198.18.4.3,198.18.4.4", "Invalid", "one address for each family"),
        ("2001:db8::1", "Invalid", "has only IPv4"),
    ] {
        assert_refused(scene.create(&at(balancer("a/second"), asked)).await, reason, &[words]);
    }
    let torn = at(balancer("a/second"), "198.18.4.3").spec(json!({"loadBalancerIP": "198.18.4.4"}));
    assert_refused(scene.create(&torn).await, "Invalid", &["spec.loadBalancerIP", "make them agree"]);
    // The load balancer would serve it, although no pool of ours does.
    for spelling in ["198.18.4.3", "::ffff:198.18.4.3"] {
        let unserved = balancer("default/thief").annotated("metallb.universe.tf/loadBalancerIPs", spelling);
        assert_refused(scene.create(&unserved).await, "OtherTenant", &["198.18.4.3"]);
    }
    assert_eq!(given(&scene.dry_run(&at(balancer("a/second"), "198.18.4.3")).await?), ["198.18.4.3"]);
    scene.until_claimed_outside(&["198.18.4.1"]).await
}

async fn a_burst_fills_a_pool_and_no_more(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.5.0/28"]).spec(only_namespace("a"))).await?;
    let services: Vec<_> = (0..24).map(|number| balancer(&format!("a/s{number}"))).collect();
    let outcomes = join_all(services.iter().map(|service| scene.create(service))).await;
    let addresses: Vec<String> = outcomes.iter().flatten().flat_map(given).collect();
    assert_eq!((addresses.len(), addresses.iter().collect::<BTreeSet<_>>().len()), (16, 16), "{outcomes:?}");
    assert_eq!(outcomes.iter().flatten().count(), 16);
    scene.until_claimed_outside(&addresses).await
}

async fn reservations_holds_and_quotas_work_as_in_other_pools(scene: &Scene) -> Result<()> {
    // It names only the Service, and is older than the pool.
    scene.create(&reservation("198.18.6.5", Some("service/a/dns"))).await?;
    let limits = json!({"releasePolicy": "Never", "quota": {"perNamespace": 1}});
    scene.add_pool(&balancer_pool("edge", &["198.18.6.0/29"]).spec(limits)).await?;
    let dns = scene.create_with(&balancer("a/dns"), "").await?;
    assert_eq!((given(&dns.object), dns.warnings), (vec!["198.18.6.5".to_owned()], Vec::new()));

    let held = scene.born_outside(&balancer("a/web")).await?;
    assert_refused(
        scene.create(&balancer("a/more")).await,
        "QuotaExceeded",
        &["LoadBalancerIPPool edge", "its quota is 1"],
    );
    scene.delete("Service", "a/web").await?;
    scene.until_held(&held[0]).await?;
    assert_refused(scene.create(&at(balancer("b/web"), &held[0])).await, "Taken", &["held for service/a/web"]);
    assert_eq!(scene.born_outside(&balancer("a/web")).await?, held);

    scene.edit_pool(BALANCER_POOL, "edge", json!({"maxHold": "1s"})).await?;
    for path in ["a/web", "a/dns"] {
        scene.delete("Service", path).await?;
    }
    scene.until_claimed(&["198.18.6.5"]).await
}

async fn a_pool_drains_and_keeps_its_holders(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.7.0/29"])).await?;
    scene.create(&at(balancer("a/web"), "198.18.7.1")).await?;
    let shrunk = json!({"spec": {"ranges": ["198.18.7.4/30"]}});
    assert_refused(
        scene.patch(BALANCER_POOL, "edge", &shrunk).await,
        "InUse",
        &["198.18.7.1 (in use by service/a/web)"],
    );
    for overlapping in [service_pool("other", "198.18.7.4/30"), balancer_pool("other", &["10.96.7.0/29"])] {
        assert_refused(scene.create(&overlapping).await, "Overlap", &["overlaps"]);
    }

    scene.delete(BALANCER_POOL, "edge").await?;
    scene.until_reason(BALANCER_POOL, "edge", "Draining", &["198.18.7.1"]).await?;
    assert_refused(scene.create(&balancer("a/late")).await, "PoolClosed", &["is being deleted"]);
    assert_eq!(given(&scene.replace(&balancer("a/web")).await?), ["198.18.7.1"]);
    scene.delete("Service", "a/web").await?;
    scene.until_gone(BALANCER_POOL, "edge").await
}
