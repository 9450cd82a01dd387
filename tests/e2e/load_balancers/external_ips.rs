//! `spec.externalIPs`, through which a Service captures the traffic of any address.

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use serde_json::{Value, json};

use super::{after_many, at};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_two_replicas:
    a_pools_address_is_refused_unless_it_is_the_services_own,
    other_external_ips_take_nothing_and_their_faults_are_reported,
    the_stricter_setting_refuses_every_other_one,
}

fn capturing(service: Value, address: &str) -> Value {
    service.spec(json!({"externalIPs": [address]}))
}

async fn a_pools_address_is_refused_unless_it_is_the_services_own(scene: &Scene) -> Result<()> {
    scene.create(&capturing(service("b/early"), "198.18.50.3")).await?;
    scene.add_pool(&balancer_pool("edge", &["198.18.50.0/29"])).await?;
    scene.create(&capturing(at(balancer("a/web"), "198.18.50.1"), "198.18.50.1")).await?;
    scene.create(&service("b/plain")).await?;
    for address in ["198.18.50.1", "198.18.50.2"] {
        for thief in [service("b/thief"), balancer("a/thief")] {
            assert_refused(scene.create(&capturing(thief, address)).await, "OtherTenant", &["externalIPs", address]);
        }
        assert_refused(
            scene.patch("Service", "b/plain", &capturing(json!({}), address)).await,
            "OtherTenant",
            &[address],
        );
        let headless = capturing(service_at("b/headless", "None"), address);
        assert_says(&scene.create(&headless).await.unwrap_err().message, &[address, "LoadBalancerIPPool"]);
    }

    assert_refused(scene.patch("Service", "a/web", &after_many("198.18.50.1")).await, "Invalid", &["more than 256"]);
    scene.patch("Service", "b/plain", &after_many("203.0.113.50")).await?;
    scene.until_event("plain", "TooManyExternalAddresses", &["more than 256"]).await?;

    scene.create(&reservation("198.18.50.4", Some("service/b/gateway"))).await?;
    assert!(given(&scene.create(&capturing(service("b/gateway"), "198.18.50.4")).await?).is_empty());
    // What was there before the pool stays, and is given to no one else.
    scene.patch("Service", "b/early", &json!({"spec": {"externalIPs": ["198.18.50.3", "203.0.113.50"]}})).await?;
    scene.until_claimed_outside(&["198.18.50.1", "198.18.50.3", "198.18.50.4"]).await
}

async fn other_external_ips_take_nothing_and_their_faults_are_reported(scene: &Scene) -> Result<()> {
    scene.add_pool(&service_pool("inner", "10.96.51.1").spec(only_namespace("a"))).await?;
    scene.create(&capturing(service("b/thief"), "10.96.51.1")).await?;
    assert_eq!(scene.born(&service("a/victim")).await?, ["10.96.51.1"]);
    scene.until_event("thief", "ExternalAddressOverlap", &["the ClusterIP of an owner in another namespace"]).await?;

    let on_port = |path, port: u32| capturing(service(path), "203.0.113.51").spec(json!({"ports": [{"port": port}]}));
    for (path, port) in [("b/one", 80), ("b/two", 81), ("default/three", 80)] {
        scene.create(&on_port(path, port)).await?;
    }
    scene.until_event("three", "ExternalPortClash", &["port TCP/80 on 203.0.113.51"]).await?;
    let clashes =
        |count| scene.until_metric("cadastre_external_address_faults", &[("reason", "ExternalPortClash")], count);
    clashes(2.0).await?;
    scene.delete("Service", "b/one").await?;
    clashes(0.0).await?;
    scene.until_claimed_outside(&[""; 0]).await
}

async fn the_stricter_setting_refuses_every_other_one(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.52.0/29"])).await?;
    let other = |path| capturing(service(path), "203.0.113.52");
    scene.create(&other("a/early")).await?;
    let until_admitted_is = async |scene: &Scene, wanted| {
        eventually("the setting is in force", async || {
            let outcome = scene.dry_run(&other("a/late")).await;
            ensure!(outcome.is_ok() == wanted, "{outcome:?}");
            Ok(outcome)
        })
        .await
    };
    scene.cadastre.upgrade(&json!({"loadBalancers": {"externalIPs": "refuse"}})).ok().await?;
    assert_says(
        &until_admitted_is(scene, false).await?.unwrap_err().message,
        &["externalIPs may list only", "203.0.113.52"],
    );
    let forged = at(balancer("a/forged"), "203.0.113.52").asking("load-balancer-claim", "1");
    scene
        .create(&capturing(forged.spec(json!({"loadBalancerClass": "example.com/x"})), "203.0.113.52"))
        .await
        .unwrap_err();
    scene.create(&capturing(at(balancer("a/own"), "198.18.52.1"), "198.18.52.1")).await?;
    scene.patch("Service", "a/early", &json!({}).labelled("still", "editable")).await?;
    scene.dry_run(&other("kube-system/exempt")).await?;
    scene.cadastre.kill();
    scene.create(&at(balancer("a/forged"), "203.0.113.52").asking("load-balancer-claim", "1")).await?;
    let refusal = scene.patch("Service", "a/forged", &capturing(json!({}), "203.0.113.52")).await.unwrap_err();
    assert_says(&refusal.message, &["externalIPs may list only"]);
    scene.cadastre.upgrade(&json!({})).ok().await?;
    until_admitted_is(scene, true).await.map(drop)
}
