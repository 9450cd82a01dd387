//! Watches that break, and an API server whose history is lost or has gone back.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use cadastre_testkit::proxy::{Call, Fault, Proxy, Verb};

use super::until_readiness;
use crate::fixtures::*;
use crate::harness::{scenarios, stand_alone};

scenarios! {
    on Scene::start:
    a_replica_that_starts_lists_the_pods_once,
    a_broken_watch_resumes_without_a_list,
    a_watch_whose_history_is_gone_lists_again,
    a_replica_is_unready_while_its_watch_on_the_claims_is_broken,
    a_single_address_is_confirmed_without_the_watch,
    a_replica_is_ready_while_it_lists_the_claims_again,
}

stand_alone! {
    a_replica_follows_etcd_back_to_a_backup,
}

/// What the ledger is built from.
const WATCHED: [&str; 11] = [
    "ipallocations",
    "nodecidrpools",
    "serviceippools",
    "podippools",
    "loadbalancerippools",
    "nodes",
    "services",
    "pods",
    "namespaces",
    "servicecidrs",
    "ipaddresses",
];

fn is_watch_on_claims(call: &Call) -> bool {
    call.is(Verb::Watch, "ipallocations")
}

/// Waits until each resource has been watched since the proxy last forgot its calls.
async fn until_all_are_watched(proxy: &Proxy) -> Result<()> {
    for resource in WATCHED {
        proxy.until_called(Verb::Watch, resource).await?;
    }
    Ok(())
}

/// The resources that were listed. A list of one object only asks where the API server stands, and does not count.
fn listed(proxy: &Proxy) -> Vec<&'static str> {
    let calls = proxy.calls();
    let was_listed = |resource: &&str| calls.iter().any(|call| call.is(Verb::List, resource) && call.limit != Some(1));
    WATCHED.into_iter().filter(was_listed).collect()
}

async fn until_reservations(scene: &Scene, count: f64) -> Result<()> {
    scene.until_metric("cadastre_claims", &[("state", "reserved")], count).await
}

async fn a_replica_that_starts_lists_the_pods_once(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&pod_pool("p", "10.217.0.0/24", "10.217.0.10-10.217.0.19")).await?;
    let proxy = scene.restart_behind_a_proxy().await?;
    until_all_are_watched(&proxy).await?;
    let calls = proxy.calls();
    let lists: Vec<_> = calls.iter().filter(|call| call.is(Verb::List, "pods") && call.limit != Some(1)).collect();
    assert_eq!(lists.len(), 1, "{lists:?}");
    Ok(())
}

async fn a_broken_watch_resumes_without_a_list(scene: &mut Scene) -> Result<()> {
    let proxy = scene.restart_behind_a_proxy().await?;
    until_all_are_watched(&proxy).await?;
    let delivered = scene.create(&reservation("10.212.9.9", None)).await?;
    until_reservations(scene, 1.0).await?;
    proxy.forget_calls();
    proxy.inject(Fault::Cut, |call| call.verb == Verb::Watch);
    until_all_are_watched(&proxy).await?;
    scene.create(&reservation("10.212.0.0/24", None)).await?;
    scene.create(&node_pool("p", "10.212.0.0/23", 24)).await?;

    proxy.heal();
    scene.until_usage(NODE_POOL, "p", "ipv4", 1, 2).await?;
    assert_eq!(scene.born(&node("a")).await?, ["10.212.1.0/24"]);
    assert_eq!(listed(&proxy), [""; 0]);

    // From any earlier version, the API server would repeat changes that the replica has applied already.
    let delivered: u64 = text(&delivered["metadata"]["resourceVersion"]).parse()?;
    for watch in proxy.calls().into_iter().filter(is_watch_on_claims) {
        assert!(watch.version >= Some(delivered), "{watch:?} goes back before {delivered}");
    }
    Ok(())
}

async fn a_watch_whose_history_is_gone_lists_again(scene: &mut Scene) -> Result<()> {
    let proxy = scene.restart_behind_a_proxy().await?;
    scene.create(&reservation("10.213.0.1", None)).await?;
    until_reservations(scene, 1.0).await?;
    until_all_are_watched(&proxy).await?;
    proxy.forget_calls();
    proxy.inject(Fault::Cut, is_watch_on_claims);
    proxy.until_called(Verb::Watch, "ipallocations").await?;
    scene.delete("IPAllocation", "10.213.0.1").await?;

    // No watch delivers the deletion, so only a list can show it.
    proxy.inject(Fault::Expire, is_watch_on_claims);
    until_reservations(scene, 0.0).await?;
    assert_eq!(listed(&proxy), ["ipallocations"]);

    proxy.heal();
    scene.create(&reservation("10.213.0.2", None)).await?;
    until_reservations(scene, 1.0).await
}

async fn a_replica_is_unready_while_its_watch_on_the_claims_is_broken(scene: &mut Scene) -> Result<()> {
    let proxy = scene.restart_behind_a_proxy().await?;
    scene.add_pool(&node_pool("p", "10.214.0.0/24", 24)).await?;
    proxy.inject(Fault::Cut, is_watch_on_claims);
    until_readiness(scene, 503, &["IPAllocations"]).await?;

    // No claim changes meanwhile, so the replica cannot wait for an event to learn that the watch works again.
    proxy.heal();
    until_readiness(scene, 200, &[]).await?;
    assert_eq!(scene.born(&node("a")).await?, ["10.214.0.0/24"]);
    Ok(())
}

async fn a_single_address_is_confirmed_without_the_watch(scene: &mut Scene) -> Result<()> {
    let proxy = scene.restart_behind_a_proxy().await?;
    scene.add_pool(&balancer_pool("p", &["10.216.0.0/16"])).await?;
    proxy.inject(Fault::Cut, is_watch_on_claims);
    proxy.forget_calls();
    proxy.until_called(Verb::Watch, "ipallocations").await?;

    // The search begins in this block, as the audit lines show, and only a read can find it.
    scene.create(&reservation("10.216.0.0/24", None)).await?;
    let given = scene.born_outside(&balancer("web")).await?;
    assert!(given.len() == 1 && !given[0].starts_with("10.216.0."), "{given:?}");
    assert_says(&scene.cadastre.log(), &[r#""address":"10.216.0."#]);
    proxy.heal();
    until_readiness(scene, 200, &[]).await
}

async fn a_replica_is_ready_while_it_lists_the_claims_again(scene: &mut Scene) -> Result<()> {
    let proxy = scene.restart_behind_a_proxy().await?;
    until_all_are_watched(&proxy).await?;
    let is_on_claims = |call: &Call| matches!(call.verb, Verb::List | Verb::Watch) && call.resource == "ipallocations";
    proxy.inject(Fault::Cut, is_on_claims);
    until_readiness(scene, 503, &["IPAllocations"]).await?;
    // This failure makes it forget where the watch was, as a restart of the API server does.
    proxy.inject(Fault::Fail(404), is_on_claims);
    until_readiness(scene, 503, &["not installed"]).await?;

    proxy.inject(Fault::Hold, |call| call.is(Verb::List, "ipallocations") && call.limit != Some(1));
    until_readiness(scene, 200, &[]).await?;
    proxy.heal();
    Ok(())
}

async fn a_replica_follows_etcd_back_to_a_backup() -> Result<()> {
    let mut scene = Scene::start().await?;
    scene.add_pool(&node_pool("p", "10.215.0.0/22", 24)).await?;
    let mut blocks = [scene.born(&node("kept")).await?, scene.born(&node("revived")).await?].concat();
    let backup = scene.cluster.back_up_etcd().await?;

    // These put the resource versions that the replica has seen far ahead of any that the restored etcd will reach.
    for number in 0..300 {
        scene.create(&object("v1", "ConfigMap", &format!("filler-{number}"))).await?;
    }
    scene.delete("Node", "revived").await?;
    scene.until_claimed(&blocks[..1]).await?;
    for name in ["lost-1", "lost-2", "lost-3"] {
        assert_eq!(scene.born(&node(name)).await?.len(), 1);
    }
    scene.create(&service_at("lost", "10.96.7.7")).await?;
    scene.add_pool(&service_pool("lost", "10.96.8.0/24")).await?;
    scene.until_metric("cadastre_claims", &[("state", "in-use")], 6.0).await?;

    scene.cluster.restore_etcd(&backup).await?;
    eventually("the replica sees only what the backup has", async || {
        let metrics = scene.cadastre.metrics().await?;
        // The API server's own Service has the third claim.
        let claims = [&[][..], &[("state", "in-use")]].map(|labels| metrics.get("cadastre_claims", labels));
        ensure!(claims == [Some(3.0); 2], "{claims:?} claims, in all and in use");
        ensure!(metrics.get("cadastre_pool_ready", &[("pool", "lost")]).is_none(), "it still has the later pool");
        Ok(())
    })
    .await?;
    until_readiness(&scene, 200, &[]).await?;
    scene.cadastre.wait_until_called().await?;

    for name in ["new-1", "new-2"] {
        scene.create(&node(name)).await?;
        blocks.extend(scene.served("Node", name).await?);
    }
    assert_eq!(BTreeSet::from_iter(&blocks).len(), 4, "{blocks:?}");
    assert_eq!(scene.born(&node("one-too-many")).await?, [""; 0]);
    // Each watch lists again on its own, and the one on the API server's IPAddresses shows in no metric.
    eventually("the lost Service's address is free", async || {
        Ok(scene.create(&service_at("new", "10.96.7.7")).await?)
    })
    .await?;
    scene.until_claimed(&[blocks, vec!["10.96.7.7".to_owned()]].concat()).await
}
