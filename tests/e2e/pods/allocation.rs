//! Which addresses a pod gets, and where it may run.

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{bind, east_pool, flat_pool, pod_on, west_pool};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::without_controllers:
    the_claim_is_made_at_binding_and_says_whose_it_is,
    node_labels_follow_pools_and_addresses,
    affinity_leads_to_the_held_address_or_else_a_free_one,
    a_spare_address_draws_one_pod_and_only_one_that_can_run_there,
    requested_addresses_come_all_or_none,
    exclusions_and_disabled_pools_give_nothing,
    bad_requests_are_refused_at_create,
    a_pod_that_no_node_could_ever_take_is_refused_at_create,
}

const POOL_LABEL: &str = "pod-pool.ipam.cadastre.dev/";

/// Each term of the required node affinity, as its keys joined by `+`.
pub fn affinity(pod: &Value) -> Vec<String> {
    let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let keys = |term: &Value| {
        let expressions = term["matchExpressions"].as_array().into_iter().flatten();
        expressions.map(|each| text(&each["key"]).trim_start_matches(POOL_LABEL)).collect::<Vec<_>>().join("+")
    };
    required["nodeSelectorTerms"].as_array().into_iter().flatten().map(keys).collect()
}

async fn the_claim_is_made_at_binding_and_says_whose_it_is(scene: &Scene) -> Result<()> {
    let routed = json!({"gateway": "10.10.0.1", "vlan": 3});
    scene.add_pool(&flat_pool("10.10.0.0/29", "WithWorkload").spec(routed)).await?;
    scene.add_pool(&pod_pool("six", "fd00:9::/64", "fd00:9::10-fd00:9::1f")).await?;
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": true});
    let pending = scene.create(&floating_pod("db-0").with(json!({"metadata": {"ownerReferences": [owner]}}))).await?;
    assert!(addresses(&pending).is_empty() && affinity(&pending).is_empty());
    assert!(scene.claims().await?.is_empty());

    let bound = bind(scene, "db-0", "east").await?;
    assert_eq!(
        serde_json::from_str::<Value>(annotation(&bound, "ipam.cadastre.dev/addresses"))?,
        json!([{"address": "10.10.0.2/24", "gateway": "10.10.0.1", "vlan": 3}, {"address": "fd00:9::10/64"}])
    );
    let claim = &scene.claims().await?["10.10.0.2"];
    let recorded = ["owner", "ownerUID", "node", "releasePolicy"].map(|field| text(&claim[field]));
    assert_eq!(recorded, ["pod/default/db-0", text(&bound["metadata"]["uid"]), "east", "WithWorkload"]);
    assert_eq!((text(&claim["workload"]["kind"]), text(&claim["workload"]["name"])), ("StatefulSet", "db"));
    assert!(claim["updatedAt"].is_string());

    assert_eq!(scene.born(&pod_on("west", "placed")).await?, ["10.10.0.3", "fd00:9::11"]);
    scene.create(&floating_pod("old-style")).await?;
    scene.create(&object("v1", "Binding", "old-style").with(json!({"target": {"name": "west"}}))).await?;
    assert_eq!(scene.served("Pod", "old-style").await?, ["10.10.0.4", "fd00:9::12"]);
    scene.create(&plain_pod("bystander")).await?;
    assert!(bind(scene, "bystander", "east").await?["metadata"]["annotations"].is_null());
    Ok(())
}

async fn node_labels_follow_pools_and_addresses(scene: &Scene) -> Result<()> {
    let until_labels = async |wanted: &[&str]| {
        eventually("the node has its pools' labels", async || {
            let node = scene.get("Node", "mover").await?;
            let keys = node["metadata"]["labels"].as_object().into_iter().flat_map(|labels| labels.keys());
            let pools: Vec<&str> = keys.filter_map(|key| key.strip_prefix(POOL_LABEL)).collect();
            ensure!(pools == wanted, "{pools:?}");
            Ok(())
        })
        .await
    };
    scene.create(&node_at("mover", "10.8.1.6")).await?;
    scene.add_pool(&east_pool("10.11.1.10")).await?;
    scene.add_pool(&west_pool("10.11.2.10")).await?;
    until_labels(&["east"]).await?;
    let born = scene.create(&node_at("newcomer", "10.8.2.7")).await?;
    assert_eq!(born["metadata"]["labels"], json!({"pod-pool.ipam.cadastre.dev/west": "true"}));
    scene.patch_status("Node", "mover", &node_at("mover", "10.8.2.6")).await?;
    until_labels(&["west"]).await?;
    scene.edit_pool(POD_POOL, "east", json!({"nodeSubnets": ["10.8.0.0/16"]})).await?;
    until_labels(&["east", "west"]).await?;
    scene.delete(POD_POOL, "west").await?;
    until_labels(&["east"]).await
}

async fn affinity_leads_to_the_held_address_or_else_a_free_one(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.12.1.10").spec(json!({"releasePolicy": "Never"}))).await?;
    scene.add_pool(&west_pool("10.12.2.10")).await?;
    let terms = ["ssd", "gpu"].map(|key| json!({"matchExpressions": [{"key": key, "operator": "Exists"}]}));
    let own = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
    let choosy = scene.dry_run(&floating_pod("choosy").spec(json!({"affinity": own}))).await?;
    assert_eq!(affinity(&choosy), ["ssd+east", "ssd+west", "gpu+east", "gpu+west"]);

    assert_eq!(scene.born(&pod_on("east", "db")).await?, ["10.12.1.10"]);
    scene.force_delete("Pod", "db").await?;
    scene.until_held("10.12.1.10").await?;
    assert_eq!(affinity(&scene.create(&floating_pod("other")).await?), ["west"]);
    assert_eq!(affinity(&scene.create(&floating_pod("db")).await?), ["east"]);

    assert_refused(bind(scene, "other", "east").await, "Exhausted", &["east", "1 of 1 used"]);
    assert_refused(bind(scene, "db", "west").await, "Unreachable", &["10.12.1.10", "kubectl ipam release"]);
    assert_eq!(addresses(&bind(scene, "db", "east").await?), ["10.12.1.10"]);
    scene.until_claimed(&["10.12.1.10"]).await
}

async fn a_spare_address_draws_one_pod_and_only_one_that_can_run_there(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.13.1.10").spec(json!({"releasePolicy": "Never"}))).await?;
    scene.add_pool(&west_pool("10.13.2.10-10.13.2.19")).await?;
    let member = |name: &str| floating_pod(name).asking("group", "spares");
    scene.create(&member("first").spec(json!({"nodeName": "east"}))).await?;
    eventually("a running sibling's address is not counted on", async || {
        ensure!(affinity(&scene.dry_run(&member("p")).await?) == ["west"]);
        Ok(())
    })
    .await?;
    scene.force_delete("Pod", "first").await?;
    scene.until_held("10.13.1.10").await?;

    let not_east = json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["east"]}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [not_east]}});
    let averse = member("p").spec(json!({"affinity": {"nodeAffinity": required}}));
    assert_eq!(affinity(&scene.dry_run(&averse).await?), ["east", "west"]);

    let burst = ["p0", "p1", "p2", "p3"].map(member);
    let created = try_join_all(burst.iter().map(|manifest| scene.create(manifest))).await?;
    assert_eq!(created.iter().filter(|pod| affinity(pod) == ["east"]).count(), 1);
    Ok(())
}

async fn requested_addresses_come_all_or_none(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.14.0.10-10.14.0.99", "OnDelete")).await?;
    scene.add_pool(&east_pool("10.14.1.10-10.14.1.99")).await?;
    scene.add_pool(&west_pool("10.14.2.10-10.14.2.99")).await?;
    let asking = |name, request| floating_pod(name).asking("request", request);

    scene.create(&asking("exact", r#"[["10.14.0.42"]]"#)).await?;
    assert_eq!(addresses(&bind(scene, "exact", "west").await?), ["10.14.0.42"]);
    let lists = r#"[["10.14.0.42-10.14.0.44"], ["10.14.0.43"], ["10.14.1.50", "10.14.2.50"]]"#;
    assert_eq!(affinity(&scene.create(&asking("three", lists)).await?), ["east", "west"]);
    assert_eq!(addresses(&bind(scene, "three", "west").await?), ["10.14.0.44", "10.14.0.43", "10.14.2.50"]);

    scene.create(&asking("greedy", r#"[["10.14.0.60"], ["10.14.0.42"]]"#)).await?;
    assert_refused(bind(scene, "greedy", "east").await, "Taken", &["10.14.0.42", "pod/default/exact"]);
    scene.create(&asking("western", r#"[["10.14.0.60"], ["10.14.2.60"]]"#)).await?;
    assert_refused(bind(scene, "western", "east").await, "Unreachable", &["10.8.1.5", "west"]);
    assert!(scene.claims().await?.keys().eq(["10.14.0.42", "10.14.0.43", "10.14.0.44", "10.14.2.50"]));

    let tangled = r#"[["10.14.0.71-10.14.0.72"], ["10.14.0.72-10.14.0.73"], ["10.14.0.71-10.14.0.72"]]"#;
    assert_eq!(scene.born(&pod_on("east", "tangled").asking("request", tangled)).await?[1], "10.14.0.73");
    Ok(())
}

async fn exclusions_and_disabled_pools_give_nothing(scene: &Scene) -> Result<()> {
    let settings = json!({"exclude": ["10.15.0.10"], "holdFor": "1h"});
    scene.add_pool(&flat_pool("10.15.0.10-10.15.0.12", "OnDelete").spec(settings)).await?;
    assert_eq!(scene.born(&pod_on("east", "a")).await?, ["10.15.0.11"]);
    scene.force_delete("Pod", "a").await?;
    scene.until_held("10.15.0.11").await?;

    scene.edit_pool(POD_POOL, "flat", json!({"disabled": true})).await?;
    assert_refused(scene.create(&pod_on("east", "b")).await, "PoolClosed", &["flat", "disabled"]);
    assert_eq!(scene.born(&pod_on("west", "a")).await?, ["10.15.0.11"], "its holders stay");
    Ok(())
}

async fn bad_requests_are_refused_at_create(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.16.0.10-10.16.0.99", "OnDelete").spec(json!({"exclude": ["10.16.0.13"]}))).await?;
    scene.add_pool(&east_pool("10.16.1.10").spec(only_namespace("elsewhere"))).await?;
    let asking = |request: &str| floating_pod("p").asking("request", request);
    let refusals = [
        (floating_pod("p").asking("release-policy", "Sometimes"), "Invalid", "Sometimes"),
        (floating_pod("p").asking("pool", "nowhere"), "UnknownPool", "nowhere"),
        (floating_pod("p").asking("group", "a b"), "Invalid", "ipam.cadastre.dev/group"),
        (floating_pod("p").spec(json!({"hostNetwork": true})), "Invalid", "hostNetwork"),
        (floating_pod("p").annotated("k8s.v1.cni.cncf.io/networks", "[{"), "Invalid", "k8s.v1.cni.cncf.io/networks"),
        (asking("[[10.16.0.10"), "Invalid", "JSON list of lists"),
        (asking(r#"["10.16.0.10"]"#), "Invalid", "JSON list of lists"),
        (asking("[[]]"), "Invalid", "0 ranges"),
        (asking(r#"[["10.16.0.20-10.16.0.10"]]"#), "Invalid", "10.16.0.20-10.16.0.10"),
        (asking(&json!(vec![["10.16.0.0/24"]; 9]).to_string()), "Invalid", "the limit is 8"),
        (asking(&json!([vec!["10.16.0.10"; 2000]]).to_string()), "Invalid", "the limit is 16384"),
        (asking(r#"[["192.0.2.0/24"]]"#), "OutOfRange", "192.0.2.0/24"),
        (asking(r#"[["10.16.0.13"]]"#), "Excluded", "10.16.0.13"),
        (asking(r#"[["10.16.1.10"]]"#), "OtherTenant", "east"),
    ];
    let before = scene.claim_writes().await?;
    for (manifest, reason, named) in refusals {
        assert_refused(scene.create(&manifest).await, reason, &[named]);
    }
    assert_eq!(scene.claim_writes().await?, before);
    Ok(())
}

async fn a_pod_that_no_node_could_ever_take_is_refused_at_create(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.17.1.10-10.17.1.19")).await?;
    scene.add_pool(&west_pool("10.17.2.10-10.17.2.19")).await?;
    let north = pod_pool("north", "10.17.3.0/24", "10.17.3.10").spec(json!({"nodeSubnets": ["10.8.3.0/24"]}));
    scene.add_pool(&north).await?;
    let eastern = floating_pod("p").asking("pool", "east");
    let tied_to = |node: &str| {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
        eastern.clone().spec(json!({"affinity": {"nodeAffinity": required}}))
    };
    let selecting = |key: &str| eastern.clone().spec(json!({"nodeSelector": {key: "true"}}));

    let torn = floating_pod("p").asking("request", r#"[["10.17.1.10"], ["10.17.2.10"]]"#);
    for (never, words) in [
        (torn, ["PodIPPool east (10.8.1.0/24)", "PodIPPool west (10.8.2.0/24)"]),
        (tied_to("west"), ["node west (InternalIP 10.8.2.5)", "pod-pool.ipam.cadastre.dev/east=true"]),
        (eastern.clone().spec(json!({"nodeName": "west"})), ["node west", "east"]),
        (selecting("pod-pool.ipam.cadastre.dev/west"), ["its own nodeSelector", "pod-pool.ipam.cadastre.dev/west"]),
    ] {
        assert_refused(scene.create(&never).await, "Unreachable", &words);
    }
    for later in [tied_to("unborn"), selecting("gpu"), floating_pod("p").asking("pool", "north")] {
        assert_says(&scene.create_with(&later, "dryRun=All").await?.warnings.concat(), &["stays Pending until"]);
    }
    assert_eq!(scene.create_with(&tied_to("east"), "dryRun=All").await?.warnings, [""; 0]);
    Ok(())
}
