//! Which pool serves a Service, and which addresses it may ask for.

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use futures::future::try_join_all;
use serde_json::json;

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_two_tenants:
    tenants_stay_in_their_own_pools,
    labels_annotation_and_priority_choose_the_pool,
    each_refusal_of_a_number_has_its_own_reason,
    a_pool_outside_every_service_cidr_brings_its_own,
    made_service_cidrs_stay_small_and_follow_their_pool,
    observing_assigns_nothing,
}

async fn tenants_stay_in_their_own_pools(scene: &mut Scene) -> Result<()> {
    // The default range is common to all scenarios.
    scene.start_afresh().await?;
    scene.add_pool(&service_pool("of-a", "10.96.1.0/28").spec(only_namespace("a"))).await?;
    scene.add_pool(&service_pool("of-b", "10.96.2.0/28").spec(only_namespace("b"))).await?;
    let of_a: Vec<_> = (0..16).map(|number| service(&format!("a/s{number}"))).collect();
    let mut given = try_join_all(of_a.iter().map(|manifest| scene.born(manifest))).await?.concat();
    given.sort_by_key(|address| address.parse::<std::net::IpAddr>().unwrap());
    assert_eq!(given, (0..16).map(|last| format!("10.96.1.{last}")).collect::<Vec<_>>());
    assert_eq!(scene.born(&service("b/s")).await?, ["10.96.2.0"]);

    assert_refused(scene.create(&service("a/more")).await, "Exhausted", &["of-a", "16 of 16 used", "add-range"]);
    assert_refused(scene.create(&service_at("a/thief", "10.96.2.5")).await, "OtherTenant", &["10.96.2.5", "of-b"]);
    assert_refused(scene.create(&service("a/thief").asking("pool", "of-b")).await, "PoolMismatch", &["of-b"]);
    assert_refused(scene.create(&service_at("outsider", "10.96.2.5")).await, "OtherTenant", &["of-b"]);
    scene.until_counted("cadastre_refusals_total", &[("kind", "service"), ("reason", "OtherTenant")], 2.0).await?;

    // The default range begins where the pools lie, and must step over them.
    assert_eq!(scene.born(&service("outsider")).await?, ["10.96.1.16"]);
    scene.until_metric("cadastre_pool_capacity", &[("pool", "(default)"), ("family", "IPv4")], 65533.0 - 32.0).await
}

async fn labels_annotation_and_priority_choose_the_pool(scene: &Scene) -> Result<()> {
    let for_databases = json!({"serviceSelector": {"matchLabels": {"tier": "db"}}, "priority": 9});
    scene.add_pool(&service_pool("databases", "10.96.10.1").spec(for_databases)).await?;
    scene.add_pool(&service_pool("n-second", "10.96.11.0/24")).await?;
    scene.add_pool(&service_pool("m-first", "10.96.12.0/24")).await?;
    scene.add_pool(&service_pool("a-last", "10.96.13.0/24").spec(json!({"priority": -1}))).await?;

    assert_eq!(scene.born(&service("plain")).await?, ["10.96.12.0"]);
    assert_eq!(scene.born(&service("db1").labelled("tier", "db")).await?, ["10.96.10.1"]);
    assert_eq!(scene.born(&service("db2").labelled("tier", "db")).await?, ["10.96.12.1"]);
    assert_eq!(scene.born(&service("named").asking("pool", "a-last")).await?, ["10.96.13.0"]);
    let before = scene.claim_writes().await?;
    assert_refused(scene.create(&service("lost").asking("pool", "nowhere")).await, "UnknownPool", &["nowhere"]);
    assert_eq!(scene.claim_writes().await?, before);

    scene.edit_pool(SERVICE_POOL, "m-first", json!({"disabled": true})).await?;
    assert_eq!(scene.born(&service("after")).await?, ["10.96.11.0"]);
    assert_refused(scene.create(&service("shut").asking("pool", "m-first")).await, "PoolClosed", &["disabled"]);
    let of_no_pool = service("six").spec(json!({"ipFamilies": ["IPv6"]}));
    assert_refused(scene.create(&of_no_pool).await, "NoPool", &["no IPv6 range"]);
    scene.until_usage(SERVICE_POOL, "m-first", "ipv4", 2, 256).await
}

async fn each_refusal_of_a_number_has_its_own_reason(scene: &Scene) -> Result<()> {
    let of_a = service_pool("of-a", "10.96.14.0/28").spec(only_namespace("a")).spec(json!({"exclude": ["10.96.14.9"]}));
    scene.create(&reservation("10.96.14.8", Some("service/a/later"))).await?;
    scene.create(&reservation("10.96.14.6", None)).await?;
    scene.add_pool(&of_a).await?;
    scene.add_pool(&service_pool("of-b", "10.96.15.0/28").spec(only_namespace("b"))).await?;
    scene.until_usage(SERVICE_POOL, "of-a", "ipv4", 2, 15).await?;
    assert_eq!(scene.born(&service_at("a/first", "10.96.14.7")).await?, ["10.96.14.7"]);

    let refusals = [
        ("192.0.2.1", "OutOfRange", "ServiceCIDRs"),
        ("10.96.16.9", "OutOfRange", "of-a"),
        ("10.96.14.7", "Taken", "service/a/first"),
        ("10.96.14.8", "Reserved", "service/a/later"),
        ("10.96.14.6", "Reserved", "no one"),
        ("10.96.14.9", "Excluded", "of-a"),
        ("10.96.15.1", "OtherTenant", "of-b"),
    ];
    for (address, reason, named) in refusals {
        assert_refused(scene.create(&service_at("a/second", address)).await, reason, &[address, named]);
    }
    assert_eq!(scene.born(&service("a/later")).await?, ["10.96.14.8"]);
    scene.until_claimed(&["10.96.14.6", "10.96.14.7", "10.96.14.8"]).await
}

async fn a_pool_outside_every_service_cidr_brings_its_own(scene: &Scene) -> Result<()> {
    let probe = service_cidr("probe", "10.9.0.0/24");
    scene.forbid("servicecidrs", "object.metadata.name != 'kubernetes'", &probe).await?;
    scene.add_pool(&service_pool("far", "10.200.0.0/29").spec(only_namespace("a"))).await?;
    scene.until_reason(SERVICE_POOL, "far", "NoServiceCIDR", &["10.200.0.0/29", "not in this cluster"]).await?;
    assert_refused(scene.create(&service("a/early")).await, "Exhausted", &["far"]);

    scene.permit("servicecidrs", &probe).await?;
    scene.until_reason(SERVICE_POOL, "far", "Ready", &[]).await?;
    let made = scene.list("ServiceCIDR", "labelSelector=ipam.cadastre.dev/service-pool%3Dfar").await?;
    assert_eq!(made[0]["spec"]["cidrs"], json!(["10.200.0.0/29"]));
    scene.until_usage(SERVICE_POOL, "far", "ipv4", 0, 6).await?;
    assert_eq!(scene.born(&service("a/s")).await?, ["10.200.0.1"]);

    let made = text(&made[0]["metadata"]["name"]);
    scene.delete(SERVICE_POOL, "far").await?;
    scene.until_reason(SERVICE_POOL, "far", "Draining", &["service/a/s"]).await?;
    scene.get("ServiceCIDR", made).await?;
    scene.delete("Service", "a/s").await?;
    scene.until_gone("ServiceCIDR", made).await
}

async fn made_service_cidrs_stay_small_and_follow_their_pool(scene: &Scene) -> Result<()> {
    let until_made = async |wanted: &[&str]| {
        eventually("the pool has its ServiceCIDRs", async || {
            let mut made = scene.list("ServiceCIDR", "labelSelector=ipam.cadastre.dev/service-pool").await?;
            made.retain(|cidr| cidr["metadata"]["deletionTimestamp"].is_null());
            ensure!(made.iter().map(|cidr| text(&cidr["spec"]["cidrs"][0])).eq(wanted.iter().copied()), "{made:?}");
            Ok(made)
        })
        .await
    };
    scene.add_pool(&service_pool("far", "10.60.127.250-10.60.128.5")).await?;
    until_made(&["10.60.127.248/29", "10.60.128.0/29"]).await?;
    scene.edit_pool(SERVICE_POOL, "far", json!({"ranges": ["10.60.128.0/28"]})).await?;
    let made = until_made(&["10.60.128.0/28"]).await?;

    let name = text(&made[0]["metadata"]["name"]);
    scene.patch("ServiceCIDR", name, &json!({}).lingering()).await?;
    scene.delete("ServiceCIDR", name).await?;
    until_made(&["10.60.128.0/28"]).await?;

    scene.create(&service_cidr("theirs", "10.61.0.0/24").lingering()).await?;
    scene.until_metric("cadastre_pool_capacity", &[("pool", "(default)"), ("family", "IPv4")], 65533.0 + 254.0).await?;
    scene.add_pool(&service_pool("inside", "10.61.0.16/28")).await?;
    scene.delete("ServiceCIDR", "theirs").await?;
    scene.until_reason(SERVICE_POOL, "inside", "NoServiceCIDR", &["theirs", "being deleted"]).await?;
    assert_refused(scene.create(&service("s").asking("pool", "inside")).await, "Exhausted", &["ServiceCIDR theirs"]);
    Ok(())
}

async fn observing_assigns_nothing(scene: &mut Scene) -> Result<()> {
    scene.restart_with("--service-mode=observe").await?;
    scene.add_pool(&service_pool("of-a", "10.96.17.0/28").spec(only_namespace("a"))).await?;
    scene.add_pool(&node_pool("nodes", "10.10.0.0/24", 24)).await?;
    let untouched = scene.create(&service_at("b/s", "10.96.17.5")).await?;
    assert!(untouched["metadata"]["annotations"].is_null());
    assert_eq!(scene.born(&node("enforced")).await?, ["10.10.0.0/24"]);
    scene.until_claimed(&["10.10.0.0/24", "10.96.17.5"]).await?;
    scene.until_usage(SERVICE_POOL, "of-a", "ipv4", 1, 16).await
}
