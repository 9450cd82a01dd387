//! Nodes that are stored without a block.

use anyhow::Result;
use serde_json::json;

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on Scene::start:
    a_full_pool_is_named_and_a_new_one_serves,
    a_reservation_serves_a_node_that_no_pool_selects,
    nodes_from_an_outage_are_served,
    a_node_waits_for_its_labels,
    a_node_is_tainted_for_as_long_as_it_has_no_block,
    a_refused_patch_is_reported_and_tried_again,
    observing_assigns_nothing,
    another_allocator_is_noticed,
}

async fn a_full_pool_is_named_and_a_new_one_serves(scene: &Scene) -> Result<()> {
    scene.add_pool(&node_pool("tiny", "10.40.0.0/24", 24)).await?;
    scene.create(&node("a")).await?;
    let second = scene.create_with(&node("b"), "").await?;
    assert!(addresses(&second.object).is_empty());
    assert_says(&second.warnings.concat(), &["without a podCIDR", "tiny", "1 of 1 used"]);
    scene.until_event("b", "CIDRNotAvailable", &["tiny", "1 of 1 used"]).await?;
    scene.until_metric("cadastre_nodes_waiting", &[], 1.0).await?;
    scene.until_counted("cadastre_refusals_total", &[("kind", "node"), ("reason", "Exhausted")], 1.0).await?;

    scene.add_pool(&node_pool("more", "10.41.0.0/24", 24)).await?;
    assert_eq!(scene.served("Node", "b").await?, ["10.41.0.0/24"]);
    scene.until_metric("cadastre_nodes_waiting", &[], 0.0).await?;

    assert!(scene.born(&node("c")).await?.is_empty());
    scene.until_event("c", "CIDRNotAvailable", &["tiny", "more"]).await?;
    scene.delete("Node", "a").await?;
    assert_eq!(scene.served("Node", "c").await?, ["10.40.0.0/24"]);
    Ok(())
}

async fn a_node_is_tainted_for_as_long_as_it_has_no_block(scene: &mut Scene) -> Result<()> {
    const TAINT: &str = "ipam.cadastre.dev/no-block";
    let keys = |node: &serde_json::Value| {
        let taints = node["spec"]["taints"].as_array().into_iter().flatten();
        taints
            .map(|taint| text(&taint["key"]).to_owned())
            .filter(|key| !key.contains("kubernetes.io"))
            .collect::<Vec<_>>()
    };
    let with = |name: &str, key: &str| node(name).spec(json!({"taints": [{"key": key, "effect": "NoSchedule"}]}));
    assert_eq!(keys(&scene.create(&with("before", "own")).await?), ["own"]);
    scene.restart_with("--taint-nodes-without-block").await?;
    let until_taints = async |name: &str, wanted: &[&str]| {
        cadastre_testkit::eventually(&format!("{name} has the taints {wanted:?}"), async || {
            let found = keys(&scene.get("Node", name).await?);
            anyhow::ensure!(found == wanted, "{found:?}");
            Ok(())
        })
        .await
    };
    assert_eq!(keys(&scene.create(&with("after", "own")).await?), ["own", TAINT]);
    until_taints("before", &["own", TAINT]).await?;

    scene.add_pool(&node_pool("late", "10.39.0.0/22", 24)).await?;
    for name in ["before", "after"] {
        until_taints(name, &["own"]).await?;
        assert_eq!(addresses(&scene.get("Node", name).await?).len(), 1);
    }
    // A kubelet may register with the taint, so that it has it during an outage too.
    assert_eq!(keys(&scene.create(&with("careful", TAINT)).await?), [""; 0]);
    Ok(())
}

async fn a_reservation_serves_a_node_that_no_pool_selects(scene: &Scene) -> Result<()> {
    scene.create(&node("a")).await?;
    scene.until_event("a", "CIDRNotAvailable", &["no NodeCIDRPool selects"]).await?;
    scene.create(&reservation("10.42.0.0/24", Some("node/a"))).await?;
    assert_eq!(scene.served("Node", "a").await?, ["10.42.0.0/24"]);
    Ok(())
}

async fn nodes_from_an_outage_are_served(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&node_pool("p", "10.43.0.0/20", 24)).await?;
    scene.cadastre.kill();
    let mut stored = Vec::new();
    for number in 0..16 {
        stored.push(scene.create(&node(&format!("n{number}")).labelled("rack", "7").annotated("note", "mine")).await?);
    }
    scene.cadastre.restart().await?;

    let mut blocks = Vec::new();
    for before in stored {
        assert!(addresses(&before).is_empty());
        let name = text(&before["metadata"]["name"]);
        blocks.extend(scene.served("Node", name).await?);
        let ours = json!({
            "metadata": {"resourceVersion": null, "managedFields": null, "annotations": {"ipam.cadastre.dev/claim": null}},
            "spec": {"podCIDR": null, "podCIDRs": null},
        });
        assert_eq!(scene.get("Node", name).await?.with(ours.clone()), before.with(ours));
    }
    scene.until_claimed(&blocks).await?;
    scene.until_metric("cadastre_foreign_blocks_total", &[], 0.0).await
}

async fn a_node_waits_for_its_labels(scene: &mut Scene) -> Result<()> {
    scene.restart_with("--wait-for-node-labels=zone").await?;
    let in_east = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": ["east"]}]});
    scene.add_pool(&node_pool("anywhere", "10.44.0.0/16", 24)).await?;
    let east = node_pool("east", "10.45.0.0/16", 24).spec(json!({"nodeSelector": {"nodeSelectorTerms": [in_east]}}));
    scene.add_pool(&east).await?;

    assert!(scene.born(&node("a")).await?.is_empty());
    scene.until_event("a", "CIDRNotAvailable", &["labels zone"]).await?;
    scene.patch("Node", "a", &json!({}).labelled("zone", "east")).await?;
    assert_eq!(scene.served("Node", "a").await?, ["10.45.0.0/24"]);
    assert_eq!(scene.born(&node("b").labelled("zone", "west")).await?, ["10.44.0.0/24"]);
    Ok(())
}

async fn a_refused_patch_is_reported_and_tried_again(scene: &Scene) -> Result<()> {
    scene.create(&node("a")).await?;
    let probe = node_with_blocks("probe", &["10.47.0.0/24"]);
    scene.forbid("nodes", "object.?spec.?podCIDR.hasValue()", &probe).await?;
    scene.add_pool(&node_pool("p", "10.46.0.0/22", 24)).await?;
    scene.until_event("a", "CIDRAssignmentFailed", &["node/a", "not in this cluster"]).await?;
    scene.permit("nodes", &probe).await?;
    let block = scene.served("Node", "a").await?;
    scene.until_claimed(&block).await
}

async fn observing_assigns_nothing(scene: &mut Scene) -> Result<()> {
    scene.restart_with("--node-mode=observe").await?;
    scene.add_pool(&node_pool("p", "10.48.0.0/22", 24)).await?;
    scene.add_pool(&service_pool("s", "10.96.40.7")).await?;
    assert!(scene.born(&node("a")).await?.is_empty());
    assert!(scene.born(&node("b")).await?.is_empty());
    assert_eq!(scene.born(&service("enforced")).await?, ["10.96.40.7"]);

    scene.patch("Node", "a", &json!({"spec": {"podCIDR": "10.48.2.0/24"}})).await?;
    scene.until_claimed(&["10.48.2.0/24", "10.96.40.7"]).await?;
    scene.until_usage(NODE_POOL, "p", "ipv4", 1, 4).await?;
    assert_eq!(scene.claims().await?["10.48.2.0/24"]["origin"], "Adopted");
    assert!(addresses(&scene.get("Node", "b").await?).is_empty());
    scene.until_metric("cadastre_nodes_waiting", &[], 0.0).await
}

async fn another_allocator_is_noticed(scene: &Scene) -> Result<()> {
    scene.create(&node("a")).await?;
    scene.patch("Node", "a", &json!({"spec": {"podCIDR": "10.49.2.0/24"}})).await?;
    scene.until_event("a", "OtherAllocator", &["10.49.2.0/24", "--allocate-node-cidrs=false"]).await?;
    scene.until_counted("cadastre_foreign_blocks_total", &[], 1.0).await
}
