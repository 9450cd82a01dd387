//! Creating, editing and deleting pools.

use anyhow::Result;
use serde_json::json;

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on Scene::start:
    the_schema_says_what_is_wrong_even_in_an_outage,
    a_claim_is_stored_only_under_the_name_that_guards_its_address,
    what_the_schema_cannot_see_is_refused_by_the_webhook,
    a_broken_pool_from_an_outage_closes_only_itself,
    ranges_can_be_cut_around_holders_but_not_through_them,
    a_deleted_pool_drains_across_a_restart,
    a_deleted_pool_waits_for_no_bystander_and_blocks_no_service,
    a_range_can_be_taken_from_under_a_bystander,
    a_node_pools_exclusion_binds_only_blocks,
    a_rejected_create_neither_reorders_pools_nor_opens_a_closed_one,
}

async fn the_schema_says_what_is_wrong_even_in_an_outage(scene: &mut Scene) -> Result<()> {
    scene.cadastre.kill();
    let mistakes = [
        (pool(NODE_POOL, "p", json!({})), "set ipv4, ipv6 or both"),
        (node_pool("p", "10.0.0.0/24", 16), "blockSize is a prefix length"),
        (node_pool("p", "fd00::/64", 24), "move it to spec.ipv6"),
        (node_pool("p", "10.0.0.0/16", 24).spec(json!({"primaryFamily": "IPv6"})), "primaryFamily names a family"),
        (service_pool("p", "10.96.1.7/24"), "10.96.1.7/24 has host bits set"),
        (service_pool("p", "010.96.1.7"), "without leading zeros"),
        (service_pool("p", "10.96.1.1-fd00::1"), "in one family"),
        (service_pool("p", "10.96.1.1").spec(json!({"holdFor": "soon"})), "soon is not a duration"),
        (pod_pool("p", "10.9.0.0/24", "10.8.0.1"), "outside subnet"),
        (pod_pool("p", "10.9.0.0/24", "10.9.0.9").spec(json!({"gateway": "10.8.0.1"})), "gateway is outside subnet"),
    ];
    for (manifest, advice) in mistakes {
        assert_says(&scene.create(&manifest).await.expect_err(advice).message, &[advice]);
    }
    Ok(())
}

async fn a_claim_is_stored_only_under_the_name_that_guards_its_address(scene: &Scene) -> Result<()> {
    const V6: &str = "fd00-0096-0000-0000-0000-0000-0000-0000";
    let (misnamed, misfit) = (Some("must spell spec.address"), Some("a node holds a block"));
    let v6_block = &format!("{V6}-64");
    for (name, address, owner, advice) in [
        ("10.96.1.5", "10.96.1.5", None, None),
        ("10.96.1.5", "10.96.1.5", Some("service/a/web"), None),
        ("10.244.3.0-24", "10.244.3.0/24", None, None),
        ("10.244.3.0-24", "10.244.3.0/24", Some("node/a"), None),
        (V6, "fd00:96::", Some("pod/a/db"), None),
        (v6_block, "fd00:96::/64", Some("node/a"), None),
        ("10.96.1.5", "10.96.1.6", None, misnamed),
        ("10.244.3.0", "10.244.3.0/24", None, misnamed),
        (V6, "10.96.1.5", None, misnamed),
        (V6, "fd00:96::1", None, misnamed),
        (V6, "fd00:96::/64", None, misnamed),
        (v6_block, "fd00:96::/65", None, misnamed),
        ("fd00:96::1", "fd00:96::1", None, Some("metadata.name: Invalid value")),
        ("fd00-96--0", "fd00:96::0", None, misnamed),
        ("10.244.3.0-24", "10.244.3.0-24", None, Some("10.244.3.0-24 is not an address or block")),
        ("10.244.3.0-33", "10.244.3.0/33", None, Some("10.244.3.0/33 is not an address or block")),
        ("010.96.1.5", "010.96.1.5", None, Some("010.96.1.5 is not an address or block")),
        ("10.244.3.7-24", "10.244.3.7/24", None, Some("10.244.3.7/24 has host bits set")),
        ("10.96.1.5", "10.96.1.5", Some("service/web"), Some("service/NAMESPACE/NAME")),
        ("10.96.1.5", "10.96.1.5", Some("node/a"), misfit),
        ("10.244.3.0-24", "10.244.3.0/24", Some("pod/a/db"), misfit),
    ] {
        let claim = reservation(name, owner).spec(json!({"address": address}));
        match (scene.dry_run(&claim).await, advice) {
            (Err(refusal), Some(advice)) => assert_says(&refusal.message, &[advice]),
            (answer, _) => assert!(answer.is_ok() && advice.is_none(), "{claim}: {answer:?}"),
        }
    }
    Ok(())
}

async fn what_the_schema_cannot_see_is_refused_by_the_webhook(scene: &Scene) -> Result<()> {
    scene.add_pool(&service_pool("first", "10.96.60.0/24")).await?;
    scene.add_pool(&service_pool("second", "10.96.61.0/24")).await?;
    scene.add_pool(&pod_pool("pods", "10.61.0.0/24", "10.61.0.10-10.61.0.19")).await?;
    scene.add_pool(&node_pool("nodes", "10.60.0.0/23", 24)).await?;
    scene.create(&node("a")).await?;
    scene.add_pool(&node_pool("overlapping", "10.60.0.0/16", 26)).await?;

    let bad_selector = json!({"serviceSelector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}});
    let refusals = [
        (service_pool("p", "10.96.62.9-10.96.62.1"), "Invalid", "10.96.62.9-10.96.62.1"),
        (service_pool("p", "10.96.62.1").spec(bad_selector), "Invalid", "Near"),
        (service_pool("p", "10.96.60.128/25"), "Overlap", "first"),
        (service_pool("p", "10.61.0.19"), "Overlap", "pods"),
        (pod_pool("p", "10.61.0.0/24", "10.61.0.19-10.61.0.29"), "Overlap", "pods"),
        (pod_pool("p", "10.96.63.0/24", "10.96.63.9"), "Overlap", "ServiceCIDR kubernetes"),
        (pod_pool("p", "10.60.0.0/24", "10.60.0.9"), "Overlap", "node/a"),
    ];
    for (manifest, reason, named) in refusals {
        assert_refused(scene.create(&manifest).await, reason, &[named]);
    }
    let widened = json!({"spec": {"ranges": ["10.96.60.255-10.96.61.255"]}});
    assert_refused(scene.patch(SERVICE_POOL, "second", &widened).await, "Overlap", &["10.96.60.255", "first"]);
    Ok(())
}

async fn a_broken_pool_from_an_outage_closes_only_itself(scene: &mut Scene) -> Result<()> {
    let labelled = |value| json!({"serviceSelector": {"matchLabels": {"pool": value}}});
    scene.add_pool(&service_pool("older", "10.96.4.0/24").spec(labelled("older"))).await?;
    scene.add_pool(&service_pool("z-good", "10.96.1.0/24").spec(labelled("good"))).await?;
    scene.add_pool(&node_pool("nodes", "10.1.0.0/16", 24)).await?;
    scene.cadastre.kill();
    let backwards = pool(SERVICE_POOL, "backwards", json!({"ranges": ["10.96.3.9-10.96.3.1", "10.96.2.0/30"]}));
    scene.create(&backwards.spec(labelled("backwards"))).await?;
    scene.create(&service_pool("overlapping", "10.96.1.0/25").spec(labelled("overlapping"))).await?;
    scene.patch(SERVICE_POOL, "older", &json!({"spec": {"ranges": ["10.96.1.200"]}})).await?;
    scene.create(&service_pool("typo", "10.0.0.0/8").spec(labelled("typo"))).await?;
    let nonsense = json!({"matchExpressions": [{"key": "a", "operator": "Near"}]});
    scene
        .create(&node_pool("odd", "10.0.0.0/24", 24).spec(json!({"nodeSelector": {"nodeSelectorTerms": [nonsense]}})))
        .await?;
    scene.cadastre.restart().await?;

    scene.until_reason(SERVICE_POOL, "backwards", "Invalid", &["10.96.3.9-10.96.3.1"]).await?;
    scene.until_reason(SERVICE_POOL, "overlapping", "Overlap", &["z-good"]).await?;
    scene.until_reason(SERVICE_POOL, "older", "Overlap", &["z-good"]).await?;
    scene.edit_pool(SERVICE_POOL, "z-good", json!({"priority": 1})).await?;
    scene.until_reason(NODE_POOL, "odd", "Invalid", &["Near"]).await?;
    scene.until_reason(SERVICE_POOL, "z-good", "Ready", &[]).await?;
    assert_eq!(scene.born(&service("s").labelled("pool", "good")).await?, ["10.96.1.1"]);
    assert_eq!(scene.born(&node("a")).await?, ["10.1.0.0/24"]);
    assert_eq!(scene.born(&service("unpooled")).await?, ["10.96.2.4"]);
    scene.delete("Service", "unpooled").await?;
    let astray = service("t").labelled("pool", "overlapping");
    assert_refused(scene.create(&astray).await, "PoolClosed", &["overlapping"]);

    scene.edit_pool(SERVICE_POOL, "overlapping", json!({"ranges": ["10.96.8.0/25"]})).await?;
    assert_eq!(scene.born(&astray).await?, ["10.96.8.0"]);
    scene.delete(SERVICE_POOL, "backwards").await?;
    scene.until_gone(SERVICE_POOL, "backwards").await
}

async fn ranges_can_be_cut_around_holders_but_not_through_them(scene: &Scene) -> Result<()> {
    scene.add_pool(&service_pool("p", "10.96.64.120-10.96.64.127")).await?;
    let mut holders = Vec::new();
    for name in ["s0", "s1", "s2"] {
        holders.push(scene.create(&service(name).asking("release-policy", "Never")).await?);
    }
    scene.edit_pool(SERVICE_POOL, "p", json!({"ranges": ["10.96.64.100-10.96.64.139"]})).await?;
    scene.until_usage(SERVICE_POOL, "p", "ipv4", 3, 40).await?;
    scene.edit_pool(SERVICE_POOL, "p", json!({"ranges": ["10.96.64.120-10.96.64.122", "10.96.64.130"]})).await?;
    scene.until_usage(SERVICE_POOL, "p", "ipv4", 3, 4).await?;
    for holder in &holders {
        assert_eq!(scene.get("Service", text(&holder["metadata"]["name"])).await?, *holder);
    }

    scene.delete("Service", "s2").await?;
    scene.until_held("10.96.64.122").await?;
    let cuts = [
        (json!({"ranges": ["10.96.64.121-10.96.64.122"]}), "10.96.64.120 (in use by service/default/s0)"),
        (json!({"exclude": ["10.96.64.121"]}), "10.96.64.121 (in use by service/default/s1)"),
        (json!({"ranges": ["10.96.64.120-10.96.64.121"]}), "10.96.64.122 (held for service/default/s2)"),
    ];
    for (spec, holder) in cuts {
        assert_refused(scene.patch(SERVICE_POOL, "p", &json!({"spec": spec})).await, "InUse", &[holder]);
    }

    scene.add_pool(&node_pool("nodes", "10.62.0.0/22", 24)).await?;
    scene.create(&node("a")).await?;
    let moved = json!({"spec": {"ipv4": {"cidrs": ["10.62.2.0/23"]}}});
    assert_refused(scene.patch(NODE_POOL, "nodes", &moved).await, "InUse", &["node/a"]);
    scene.edit_pool(NODE_POOL, "nodes", json!({"ipv4": {"blockSize": 26}})).await?;
    assert_eq!(scene.born(&node("b")).await?, ["10.62.1.0/26"]);
    assert_eq!(scene.served("Node", "a").await?, ["10.62.0.0/24"]);
    Ok(())
}

async fn a_deleted_pool_drains_across_a_restart(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&node_pool("old", "10.63.0.0/22", 24)).await?;
    scene.add_pool(&node_pool("new", "10.64.0.0/16", 24)).await?;
    scene.create(&node("a")).await?;
    scene.create(&node("b")).await?;
    scene.delete(NODE_POOL, "old").await?;
    scene.until_reason(NODE_POOL, "old", "Draining", &["2 holders", "node/a"]).await?;
    assert_eq!(scene.born(&node("c")).await?, ["10.64.0.0/24"]);

    scene.delete("Node", "a").await?;
    scene.until_reason(NODE_POOL, "old", "Draining", &["node/b"]).await?;
    assert_eq!(scene.served("Node", "b").await?, ["10.63.1.0/24"]);
    scene.cadastre.kill();
    scene.delete("Node", "b").await?;
    scene.cadastre.restart().await?;
    scene.until_gone(NODE_POOL, "old").await?;
    scene.until_claimed(&["10.64.0.0/24"]).await
}

async fn a_deleted_pool_waits_for_no_bystander_and_blocks_no_service(scene: &mut Scene) -> Result<()> {
    // The default range is common to all scenarios.
    scene.start_afresh().await?;
    scene.create(&service_at("kube-public/bystander", "10.96.0.7")).await?;
    scene.create(&service_at("kube-public/brief", "10.96.0.8")).await?;
    scene.until_metric("cadastre_claims", &[("state", "in-use")], 3.0).await?;
    let keeping =
        service_pool("low", "10.96.0.0/24").spec(only_namespace("default")).spec(json!({"releasePolicy": "Never"}));
    let warnings = scene.create_with(&keeping, "").await?.warnings.concat();
    assert_says(&warnings, &["does not select service/kube-public/bystander", "1 more"]);
    scene.until_usage(SERVICE_POOL, "low", "ipv4", 2, 254).await?;
    assert_eq!(scene.born(&service("holder").asking("release-policy", "OnDelete")).await?, ["10.96.0.2"]);
    scene.delete("Service", "kube-public/brief").await?;
    scene.until_claimed(&["10.96.0.2", "10.96.0.7"]).await?;

    scene.delete(SERVICE_POOL, "low").await?;
    scene.until_reason(SERVICE_POOL, "low", "Draining", &["1 holders", "service/default/holder"]).await?;
    assert_eq!(scene.born(&service("meanwhile")).await?, ["10.96.1.1"]);
    scene.delete("Service", "holder").await?;
    scene.until_gone(SERVICE_POOL, "low").await
}

async fn a_range_can_be_taken_from_under_a_bystander(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    let bystander = scene.create(&service_at("kube-public/bystander", "10.96.0.70")).await?;
    // The API server rejects the port after admission, which leaves a pending claim.
    let rejected = service_at("kube-public/rejected", "10.96.0.71").spec(json!({"ports": [{"port": 0}]}));
    scene.create(&rejected).await.unwrap_err();
    scene.until_claimed(&["10.96.0.70", "10.96.0.71"]).await?;
    scene.add_pool(&service_pool("p", "10.96.0.64/27").spec(only_namespace("default"))).await?;
    scene.create(&service_at("holder", "10.96.0.80")).await?;

    let without_the_holder = json!({"spec": {"ranges": ["10.96.0.64/28"]}});
    assert_refused(scene.patch(SERVICE_POOL, "p", &without_the_holder).await, "InUse", &["service/default/holder"]);
    scene.edit_pool(SERVICE_POOL, "p", json!({"ranges": ["10.96.0.80/28"]})).await?;
    assert_eq!(scene.get("Service", "kube-public/bystander").await?, bystander);
    assert!(scene.create(&service_at("kube-public/thief", "10.96.0.70")).await.is_err());
    Ok(())
}

async fn a_node_pools_exclusion_binds_only_blocks(scene: &mut Scene) -> Result<()> {
    // The default range is common to all scenarios.
    scene.start_afresh().await?;
    let exclusions = json!({"exclude": ["10.96.0.0/16", "10.64.0.0/23"]});
    scene.add_pool(&node_pool("wide", "10.64.0.0/10", 24).spec(exclusions)).await?;
    assert_eq!(scene.born(&service("s")).await?, ["10.96.1.1"]);
    assert_eq!(scene.born(&service_at("t", "10.96.5.5")).await?, ["10.96.5.5"]);

    scene.add_pool(&node_pool("inner", "10.64.0.0/24", 24)).await?;
    scene.until_reason(NODE_POOL, "inner", "NoCapacity", &["excluded by NodeCIDRPool wide"]).await?;
    let brought = scene.create_with(&node_with_blocks("old", &["10.64.1.0/24"]), "").await?;
    assert_says(&brought.warnings.concat(), &["10.64.1.0/24 is excluded by NodeCIDRPool wide"]);

    scene.add_pool(&service_pool("greedy", "10.96.0.0/16").spec(only_namespace("elsewhere"))).await?;
    assert_refused(scene.create(&service("u")).await, "Exhausted", &["all of it is in", "greedy"]);
    Ok(())
}

async fn a_rejected_create_neither_reorders_pools_nor_opens_a_closed_one(scene: &mut Scene) -> Result<()> {
    scene.restart_with_the_usual_grace().await?;
    let on_the_edge = json!({"matchExpressions": [{"key": "edge", "operator": "Exists"}]});
    scene.add_pool(&node_pool("general", "10.65.0.0/22", 24)).await?;
    let edge =
        node_pool("edge", "10.66.0.0/22", 24).spec(json!({"nodeSelector": {"nodeSelectorTerms": [on_the_edge]}}));
    scene.add_pool(&edge).await?;
    scene.create(&node("a").spec(json!({"taints": [{"key": "a", "effect": "Nonsense"}]}))).await.unwrap_err();
    assert_eq!(scene.born(&node("a").labelled("edge", "")).await?, ["10.66.0.0/24"]);

    let for_databases = json!({"serviceSelector": {"matchLabels": {"tier": "db"}}, "priority": 9});
    scene.add_pool(&service_pool("general", "10.96.65.0/24")).await?;
    scene.add_pool(&service_pool("databases", "10.96.66.0/24").spec(for_databases)).await?;
    for name in ["x", "y"] {
        scene.create(&bad_service(name)).await.unwrap_err();
    }
    assert_eq!(scene.born(&service("x").labelled("tier", "db")).await?, ["10.96.66.0"]);
    scene.edit_pool(SERVICE_POOL, "general", json!({"disabled": true})).await?;
    for again in [service("y"), service_at("y", "10.96.65.1")] {
        assert_refused(scene.create(&again).await, "PoolClosed", &["general", "disabled"]);
    }
    Ok(())
}
