//! Every form that a Service can take, at create and by update.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_two_tenants:
    every_type_and_family_policy_is_served,
    a_second_create_is_a_conflict_and_a_generated_name_is_the_owner,
    updates_gain_and_lose_addresses,
    an_update_does_without_a_last_address_that_its_earlier_try_has_used_up,
    conflicting_updates_all_succeed,
}

/// A pool of 256 addresses in each family, known by how those addresses begin.
struct DualStackPool {
    ipv4: &'static str,
    ipv6: &'static str,
}

impl DualStackPool {
    async fn add(scene: &Scene, ipv4: &'static str, ipv6: &'static str) -> Result<Self> {
        let ranges = [format!("{ipv4}0/24"), format!("{ipv6}00/120")];
        scene.add_pool(&pool(SERVICE_POOL, "dual", json!({"ranges": ranges}))).await?;
        Ok(Self { ipv4, ipv6 })
    }

    /// `4` or `6` for each address that is inside the pool.
    fn families(&self, addresses: &[String]) -> String {
        let family = |address: &String| match address {
            _ if address.starts_with(self.ipv4) => "4".to_owned(),
            _ if address.starts_with(self.ipv6) => "6".to_owned(),
            outside => outside.clone(),
        };
        addresses.iter().map(family).collect()
    }
}

fn external_name() -> Value {
    json!({"type": "ExternalName", "externalName": "example.org"})
}

async fn every_type_and_family_policy_is_served(scene: &Scene) -> Result<()> {
    let pool = DualStackPool::add(scene, "10.96.50.", "fd00:96::50").await?;
    let stacks = [
        (json!({}), "4"),
        (json!({"ipFamilyPolicy": "SingleStack", "ipFamilies": ["IPv6"]}), "6"),
        (json!({"ipFamilyPolicy": "PreferDualStack"}), "46"),
        (json!({"ipFamilyPolicy": "PreferDualStack", "ipFamilies": ["IPv6"]}), "64"),
        (json!({"ipFamilyPolicy": "RequireDualStack"}), "46"),
        (json!({"ipFamilyPolicy": "RequireDualStack", "ipFamilies": ["IPv6", "IPv4"]}), "64"),
    ];
    let mut given = Vec::new();
    for kind in ["ClusterIP", "NodePort", "LoadBalancer"] {
        for (stack, expected) in &stacks {
            let manifest = service(&format!("s{}", given.len())).spec(json!({"type": kind})).spec(stack.clone());
            let born = scene.born(&manifest).await?;
            assert_eq!(pool.families(&born), *expected, "{manifest}");
            given.extend(born);
        }
    }
    let half_by_number = service_at("half", "fd00:96::50ff").spec(json!({"ipFamilyPolicy": "RequireDualStack"}));
    let born = scene.born(&half_by_number).await?;
    assert_eq!((pool.families(&born).as_str(), born[0].as_str()), ("64", "fd00:96::50ff"));
    given.extend(born);

    assert_eq!(scene.born(&service_at("headless", "None")).await?, ["None"]);
    assert!(scene.born(&service("alias").spec(external_name())).await?.is_empty());
    let two_in_a_single_stack = service("confused").spec(json!({"ipFamilies": ["IPv4", "IPv6"]}));
    assert_refused(scene.create(&two_in_a_single_stack).await, "Invalid", &["ipFamilyPolicy"]);
    scene.until_claimed(&given).await
}

async fn a_second_create_is_a_conflict_and_a_generated_name_is_the_owner(scene: &Scene) -> Result<()> {
    scene.add_pool(&service_pool("two", "10.96.51.1-10.96.51.2")).await?;
    scene.create(&service("web")).await?;
    let generated = scene.create(&service("").with(json!({"metadata": {"generateName": "job-"}}))).await?;
    let owner = format!("service/default/{}", text(&generated["metadata"]["name"]));
    assert_eq!(scene.claims().await?["10.96.51.2"]["owner"], owner);

    // The pool is full by now, and still the name is what a client must hear about.
    let before = scene.claim_writes().await?;
    for again in [service("web"), service_at("web", "10.96.51.3")] {
        let refusal = scene.create(&again).await.unwrap_err();
        assert_eq!((refusal.code, refusal.reason.as_str()), (409, "AlreadyExists"), "{refusal:?}");
    }
    // The API server allocates before it looks at the name.
    for taken in ["10.96.51.1", "10.96.51.2"] {
        assert_invalid(
            scene.create(&service_at("web", taken)).await,
            "spec.clusterIPs",
            "Taken",
            &["already allocated"],
        );
    }
    assert_eq!(scene.claim_writes().await?, before);
    Ok(())
}

async fn updates_gain_and_lose_addresses(scene: &Scene) -> Result<()> {
    let pool = DualStackPool::add(scene, "10.96.52.", "fd00:96::52").await?;
    scene.create(&service("s").spec(external_name())).await?;
    let steps = [
        (json!({"type": "ClusterIP", "externalName": null}), "4"),
        (json!({"ipFamilyPolicy": "PreferDualStack"}), "46"),
        (json!({"ports": [{"port": 81}]}), "46"),
        (json!({"ipFamilyPolicy": "SingleStack"}), "4"),
        (json!({"ipFamilyPolicy": "RequireDualStack"}), "46"),
        (external_name(), ""),
        (json!({"type": "NodePort", "externalName": null, "ipFamilyPolicy": "RequireDualStack"}), "46"),
    ];
    let mut had: Vec<String> = Vec::new();
    for (spec, expected) in steps {
        let has = addresses(&scene.patch("Service", "s", &json!({"spec": spec})).await?);
        assert_eq!(pool.families(&has), expected, "after {spec}");
        assert!(had.iter().zip(&has).all(|(old, new)| old == new), "{had:?} became {has:?}");
        scene.until_claimed(&has).await?;
        had = has;
    }

    let version = scene.get("Service", "s").await?["metadata"]["resourceVersion"].take();
    let without_addresses = service("s").with(json!({"metadata": {"resourceVersion": version}}));
    assert_eq!(addresses(&scene.replace(&without_addresses).await?), had);
    Ok(())
}

/// A try that conflicts leaves a pending claim and an `IPAddress`. No client can time that, so this makes each by itself.
async fn an_update_does_without_a_last_address_that_its_earlier_try_has_used_up(scene: &Scene) -> Result<()> {
    let (pool, last) = (DualStackPool::add(scene, "10.96.54.", "fd00:96::54").await?, "fd00:96::5442");
    scene.create(&service("s")).await?;
    let widen = json!({
        "metadata": {"annotations": {"ipam.cadastre.dev/last-addresses": last}},
        "spec": {"ipFamilyPolicy": "RequireDualStack"},
    });
    let rejected = widen.clone().spec(json!({"ports": [{"port": 0}]}));
    assert_eq!(scene.patch("Service", "s", &rejected).await.unwrap_err().code, 422);
    assert_eq!(scene.claims().await?[last]["owner"], "service/default/s");
    let parent = json!({"parentRef": {"resource": "services", "namespace": "default", "name": "s"}});
    scene.create(&object("networking.k8s.io/v1", "IPAddress", last).spec(parent)).await?;

    let given = addresses(&scene.patch("Service", "s", &widen).await?);
    assert!(pool.families(&given) == "46" && given[1] != last, "{given:?}");
    scene.delete("IPAddress", last).await?;
    scene.until_claimed(&given).await
}

/// The API server retries a patch that conflicts, and calls the webhook afresh each time.
async fn conflicting_updates_all_succeed(scene: &Scene) -> Result<()> {
    let pool = DualStackPool::add(scene, "10.96.53.", "fd00:96::53").await?;
    let mut given = Vec::new();
    for name in ["s0", "s1", "s2", "s3"] {
        scene.create(&service(name).spec(external_name())).await?;
        let gain = json!({"spec": {"type": "ClusterIP", "externalName": null}});
        let labels = (0..6).map(|number| json!({}).labelled(&format!("l{number}"), ""));
        let patches: Vec<Value> = [gain].into_iter().chain(labels).collect();
        try_join_all(patches.iter().map(|patch| scene.patch("Service", name, patch))).await?;
        given.extend(scene.served("Service", name).await?);
    }
    assert_eq!(pool.families(&given), "4444");
    scene.until_claimed(&given).await
}
