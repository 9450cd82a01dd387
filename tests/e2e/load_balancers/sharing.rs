//! Several Services on one address.

use std::time::Duration;

use anyhow::{Result, ensure};
use cadastre_testkit::{Cadastre, eventually, eventually_within};
use futures::future::join_all;
use serde_json::{Value, json};

use super::{at, dual, keyed, on_ports};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on with_the_usual_grace:
    one_key_and_disjoint_ports_share_until_the_last_is_gone,
    an_update_can_neither_take_a_port_nor_drop_the_key,
    a_key_that_is_added_later_lets_others_join,
    an_address_is_held_for_its_key,
    a_service_is_told_that_others_have_its_reserved_address,
    services_that_come_at_once_share_one_address,
    of_two_that_race_for_a_port_exactly_one_gets_it,
}

/// So nothing here passes only because a claim has lapsed.
async fn with_the_usual_grace() -> Result<Scene> {
    super::with_two_tenants(Cadastre::options().replicas(2)).await
}

async fn until_shared(scene: &Scene, address: &str, sharers: &[(&str, &str)]) -> Result<Value> {
    eventually(&format!("{sharers:?} share {address}"), async || {
        let claim = scene.claims().await?.remove(address).unwrap_or_default();
        let wanted: Value =
            sharers.iter().map(|(name, ports)| json!({"owner": format!("service/a/{name}"), "ports": ports})).collect();
        ensure!(claim["sharers"] == wanted, "{claim}");
        Ok(claim)
    })
    .await
}

async fn one_key_and_disjoint_ports_share_until_the_last_is_gone(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.40.0/29"]).spec(json!({"quota": {"perNamespace": 1}}))).await?;
    let address = scene.born_outside(&keyed(balancer_on("a/tcp", 53))).await?;
    let udp = balancer("a/udp").spec(json!({"ports": [{"port": 53, "protocol": "UDP"}]}));
    assert_eq!(scene.born_outside(&udp.annotated("metallb.io/allow-shared-ip", "door")).await?, address);
    scene.until_ingress("a/udp", &address).await?;
    until_shared(scene, &address[0], &[("tcp", "TCP/53"), ("udp", "UDP/53")]).await?;

    assert_refused(
        scene.create(&keyed(balancer_on("a/clash", 53))).await,
        "CannotShare",
        &["service/a/tcp has port TCP/53"],
    );
    for stranger in [balancer("a/keyless"), balancer("a/other").asking("sharing-key", "gate"), keyed(balancer("b/far"))]
    {
        assert_refused(scene.create(&at(stranger, &address[0])).await, "Taken", &["in use by service/a/"]);
    }
    let elsewhere = scene.born_outside(&keyed(balancer("b/far"))).await?;
    assert_ne!(elsewhere, address);

    scene.delete("Service", "a/tcp").await?;
    assert_eq!(until_shared(scene, &address[0], &[("udp", "UDP/53")]).await?["owner"], "service/a/udp");
    assert_eq!(scene.born_outside(&keyed(balancer_on("a/clash", 53))).await?, address);
    scene.until_metric("cadastre_duplicates", &[], 0.0).await?;
    for path in ["a/udp", "a/clash"] {
        scene.delete("Service", path).await?;
    }
    scene.until_claimed_outside(&elsewhere).await
}

async fn an_update_can_neither_take_a_port_nor_drop_the_key(scene: &Scene) -> Result<()> {
    let shared = "198.18.41.1";
    scene.add_pool(&balancer_pool("edge", &["198.18.41.0/29"])).await?;
    scene.create(&keyed(at(balancer("a/one"), shared))).await?;
    scene.create(&keyed(balancer_on("a/two", 81))).await?;
    assert_refused(scene.patch("Service", "a/two", &on_ports(&[80, 81])).await, "CannotShare", &["TCP/80"]);
    assert_refused(scene.replace(&balancer_on("a/two", 81)).await, "CannotShare", &["keep that key"]);

    scene.patch("Service", "a/one", &on_ports(&[443])).await?;
    until_shared(scene, shared, &[("one", "TCP/443"), ("two", "TCP/81")]).await?;
    scene.patch("Service", "a/two", &on_ports(&[80, 81])).await?;
    until_shared(scene, shared, &[("one", "TCP/443"), ("two", "TCP/80-81")]).await?;

    scene.replace(&at(balancer_on("a/two", 81), "198.18.41.2")).await?;
    until_shared(scene, shared, &[("one", "TCP/443")]).await?;
    assert_eq!(given(&scene.replace(&balancer("a/one")).await?), [shared]);
    assert_refused(scene.create(&keyed(at(balancer_on("a/three", 82), shared))).await, "Taken", &[]);
    Ok(())
}

async fn a_key_that_is_added_later_lets_others_join(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.42.0/29"])).await?;
    let address = scene.born_outside(&balancer("a/one")).await?;
    let apart = scene.born_outside(&balancer_on("a/apart", 82)).await?;
    scene.patch("Service", "a/one", &keyed(json!({}))).await?;
    // A dry run leaves nothing behind. This is far less than the grace, which no one need wait for here.
    let newcomer = keyed(balancer_on("a/two", 81));
    eventually_within(Duration::from_secs(45), "the address can be joined", async || {
        ensure!(given(&scene.dry_run(&newcomer).await?) == address);
        Ok(())
    })
    .await?;
    assert_eq!(scene.born_outside(&keyed(balancer_on("a/two", 81))).await?, address);
    assert_eq!(given(&scene.patch("Service", "a/apart", &keyed(json!({}))).await?), apart, "a key renumbers nothing");
    scene.patch("Service", "a/apart", &at(json!({}), &address[0])).await?;
    scene.until_ingress("a/apart", &address).await?;
    scene.until_claimed_outside(&address).await
}

async fn an_address_is_held_for_its_key(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.43.0/29"]).spec(json!({"holdFor": "1h"}))).await?;
    let address = scene.born_outside(&keyed(balancer("a/one"))).await?;
    scene.create(&keyed(balancer_on("a/two", 81))).await?;
    for path in ["a/one", "a/two"] {
        scene.delete("Service", path).await?;
    }
    scene.until_held(&address[0]).await?;
    assert_eq!(scene.born_outside(&keyed(balancer("a/three"))).await?, address);
    assert_eq!(until_shared(scene, &address[0], &[("three", "TCP/80")]).await?["owner"], "service/a/three");
    Ok(())
}

async fn services_that_come_at_once_share_one_address(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.44.0/24", "2001:db8:44::/120"])).await?;
    let mut all = Vec::new();
    for key in ["p", "q", "r", "s", "t", "u", "v", "w", "x", "y", "z"] {
        let manifest = |port| dual(balancer_on(&format!("a/{key}{port}"), port)).asking("sharing-key", key);
        let services: Vec<_> = (1..=6).map(manifest).collect();
        let born: Vec<_> =
            join_all(services.iter().map(|it| scene.born_outside(it))).await.into_iter().collect::<Result<_>>()?;
        assert!(born.iter().all(|addresses| addresses.len() == 2 && *addresses == born[0]), "{born:?}");
        all.extend(born[0].clone());
    }
    scene.until_claimed_outside(&all).await
}

async fn of_two_that_race_for_a_port_exactly_one_gets_it(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.45.0/24"])).await?;
    let rounds = (0..4).map(async |round| {
        let manifest =
            |name, port| balancer_on(&format!("a/{name}{round}"), port).asking("sharing-key", &format!("k{round}"));
        // First for a key that has no address yet, then for one that has, and then by two updates.
        let (one, two) = (manifest("one", 80), manifest("two", 80));
        let (first, second) = tokio::join!(scene.create(&one), scene.create(&two));
        let (three, four) = (manifest("three", 81), manifest("four", 81));
        let (third, fourth) = tokio::join!(scene.create(&three), scene.create(&four));
        let stored: Vec<_> = [&first, &second, &third, &fourth].into_iter().flatten().cloned().collect();
        let gain = async |service: &Value| {
            let ports = on_ports(&[u32::try_from(service["spec"]["ports"][0]["port"].as_u64().unwrap()).unwrap(), 443]);
            scene.patch("Service", &format!("a/{}", text(&service["metadata"]["name"])), &ports).await
        };
        let updates = tokio::join!(gain(&stored[0]), gain(&stored[1]));
        for (this, that) in [(first, second), (third, fourth), updates] {
            assert!(this.is_ok() != that.is_ok(), "{this:?} {that:?}");
            assert_refused(this.and(that), "CannotShare", &["port TCP/"]);
        }
    });
    join_all(rounds).await;
    Ok(())
}

async fn a_service_is_told_that_others_have_its_reserved_address(scene: &Scene) -> Result<()> {
    scene.create(&reservation("198.18.46.5", Some("service/a/one"))).await?;
    scene.add_pool(&balancer_pool("edge", &["198.18.46.0/29"])).await?;
    assert_eq!(scene.born_outside(&keyed(balancer("a/one"))).await?, ["198.18.46.5"]);
    until_shared(scene, "198.18.46.5", &[("one", "TCP/80")]).await?;
    scene.create(&keyed(balancer_on("a/two", 81))).await?;
    scene.delete("Service", "a/one").await?;
    until_shared(scene, "198.18.46.5", &[("two", "TCP/81")]).await?;
    let again = scene.create_with(&balancer("a/one"), "").await?;
    assert_ne!(given(&again.object), ["198.18.46.5"]);
    assert_says(&again.warnings.concat(), &["its reserved address, 198.18.46.5", "service/a/two"]);
    Ok(())
}
