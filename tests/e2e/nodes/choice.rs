//! Which pool serves a node, and which of its blocks.

use anyhow::Result;
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on Scene::start:
    pools_rank_by_the_five_steps_and_a_full_one_yields_to_the_next,
    terms_are_alternatives_and_may_match_the_name,
    reordered_selectors_rank_alike_and_both_pools_can_be_deleted,
    a_node_gets_both_families_or_neither,
    a_smaller_block_spoils_the_one_around_it,
    a_brought_block_is_occupied_as_it_stands,
    blocks_skip_service_cidrs,
    blocks_skip_exclusions_other_pools_and_node_addresses,
    an_annotation_names_the_pool,
}

/// A selector with one term for each list of label keys.
fn needing(terms: &[&[&str]]) -> Value {
    let term = |keys: &&[&str]| json!({"matchExpressions": keys.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect::<Value>()});
    json!({"nodeSelector": {"nodeSelectorTerms": terms.iter().map(term).collect::<Value>()}})
}

fn node_of_every_label(name: &str) -> Value {
    node(name).labelled("a", "").labelled("b", "").labelled("c", "")
}

async fn pools_rank_by_the_five_steps_and_a_full_one_yields_to_the_next(scene: &Scene) -> Result<()> {
    // Names and addresses run against the rank, so that neither can explain the order.
    let best_first = [
        node_pool("z", "10.15.0.0/23", 24).spec(needing(&[&["a"], &["b", "c"]])),
        node_pool("y", "10.14.0.0/24", 24).spec(needing(&[&["c"]])),
        node_pool("x", "10.13.0.0/24", 25).spec(needing(&[&["c"]])),
        node_pool("w", "10.12.0.0/23", 24).spec(needing(&[&["a"]])),
        node_pool("v", "10.10.0.0/23", 24).spec(needing(&[&["b"]])),
        node_pool("u", "10.11.0.0/23", 24).spec(needing(&[&["b"]])),
    ];
    for pool in &best_first {
        scene.add_pool(pool).await?;
    }
    let mut born = Vec::new();
    for number in 0..10 {
        born.extend(scene.born(&node_of_every_label(&format!("n{number}"))).await?);
    }
    let expected = "10.15.0.0/24 10.15.1.0/24 10.14.0.0/24 10.13.0.0/25 10.13.0.128/25 \
                    10.12.0.0/24 10.12.1.0/24 10.10.0.0/24 10.10.1.0/24 10.11.0.0/24";
    assert_eq!(born.join(" "), expected);
    Ok(())
}

async fn terms_are_alternatives_and_may_match_the_name(scene: &Scene) -> Result<()> {
    let terms = json!([
        {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["east"]}]},
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["named"]}]},
    ]);
    let spec = json!({
        "ipv4": {"cidrs": ["10.16.0.0/24", "10.17.0.0-10.17.1.255"], "blockSize": 24},
        "nodeSelector": {"nodeSelectorTerms": terms},
    });
    scene.add_pool(&pool(NODE_POOL, "either", spec)).await?;
    assert_eq!(scene.born(&node("labelled").labelled("zone", "east")).await?, ["10.16.0.0/24"]);
    assert_eq!(scene.born(&node("named")).await?, ["10.17.0.0/24"]);
    assert!(scene.born(&node("neither").labelled("zone", "west")).await?.is_empty());
    scene.until_event("neither", "CIDRNotAvailable", &["no NodeCIDRPool selects node/neither"]).await
}

async fn reordered_selectors_rank_alike_and_both_pools_can_be_deleted(scene: &Scene) -> Result<()> {
    scene.add_pool(&node_pool("sorted", "10.19.0.0/24", 24).spec(needing(&[&["a", "b"]]))).await?;
    scene.add_pool(&node_pool("unsorted", "10.18.0.0/24", 24).spec(needing(&[&["b", "a"]]))).await?;
    assert_eq!(scene.born(&node_of_every_label("a")).await?, ["10.18.0.0/24"], "the lower address decides");
    scene.delete("Node", "a").await?;
    for name in ["sorted", "unsorted"] {
        scene.delete(NODE_POOL, name).await?;
        scene.until_gone(NODE_POOL, name).await?;
    }
    Ok(())
}

async fn a_node_gets_both_families_or_neither(scene: &Scene) -> Result<()> {
    let one_ipv6_block = json!({"ipv6": {"cidrs": ["fd00:1::/64"], "blockSize": 64}, "primaryFamily": "IPv6"});
    scene.add_pool(&node_pool("dual", "10.20.0.0/22", 24).spec(one_ipv6_block)).await?;
    let first = scene.create(&node("a")).await?;
    assert_eq!(first["spec"]["podCIDR"], "fd00:1::/64");
    assert_eq!(addresses(&first), ["fd00:1::/64", "10.20.0.0/24"]);
    assert!(scene.born(&node("b")).await?.is_empty());
    scene.until_event("b", "CIDRNotAvailable", &["dual", "IPv6", "1 of 1 used"]).await?;
    assert_eq!(scene.claims().await?.len(), 2);
    Ok(())
}

async fn a_smaller_block_spoils_the_one_around_it(scene: &Scene) -> Result<()> {
    scene.create(&node_with_blocks("a", &["10.21.0.32/27"])).await?;
    scene.add_pool(&node_pool("p", "10.21.0.0/23", 24)).await?;
    assert_eq!(scene.born(&node("b")).await?, ["10.21.1.0/24"]);
    assert!(scene.born(&node("c")).await?.is_empty());
    scene.until_usage(NODE_POOL, "p", "ipv4", 2, 2).await
}

async fn a_brought_block_is_occupied_as_it_stands(scene: &Scene) -> Result<()> {
    scene.add_pool(&node_pool("p", "10.22.0.0/21", 24)).await?;
    let large = node_with_blocks("large", &["10.22.0.0/22"]);
    assert_eq!(scene.born(&large).await?, ["10.22.0.0/22"]);
    assert!(scene.create(&large).await.unwrap_err().is_already_exists());
    scene.until_usage(NODE_POOL, "p", "ipv4", 4, 8).await?;
    for block in ["10.22.0.0/22", "10.22.1.128/25", "10.22.0.0/16", "10.22.3.7/24"] {
        assert_refused(scene.create(&node_with_blocks("late", &[block])).await, "Taken", &["node/large"]);
    }
    let among_services = scene.create(&node_with_blocks("late", &["10.96.10.0/24"])).await;
    assert_refused(among_services, "OutOfRange", &["ServiceCIDR kubernetes"]);
    assert_eq!(scene.born(&node("next")).await?, ["10.22.4.0/24"]);
    scene.until_claimed(&["10.22.0.0/22", "10.22.4.0/24"]).await
}

async fn blocks_skip_service_cidrs(scene: &Scene) -> Result<()> {
    scene.create(&reservation("10.23.0.0/24", Some("node/a"))).await?;
    scene.create(&service_cidr("more", "10.23.0.0/23")).await?;
    scene.until_metric("cadastre_pool_capacity", &[("pool", "(default)"), ("family", "IPv4")], 65533.0 + 510.0).await?;
    let accepted = scene.create_with(&node_pool("p", "10.23.0.0/22", 24), "").await?;
    assert_says(&accepted.warnings.concat(), &["10.23.0.0/23", "ServiceCIDR more"]);
    scene.until_usage(NODE_POOL, "p", "ipv4", 0, 2).await?;
    assert_eq!(scene.born(&node("a")).await?, ["10.23.2.0/24"]);
    assert_eq!(scene.born(&node("b")).await?, ["10.23.3.0/24"]);
    assert!(scene.born(&node("c")).await?.is_empty());
    Ok(())
}

async fn blocks_skip_exclusions_other_pools_and_node_addresses(scene: &Scene) -> Result<()> {
    scene.add_pool(&pod_pool("pods", "10.24.1.0/24", "10.24.1.10")).await?;
    scene.add_pool(&node_pool("p", "10.24.0.0/21", 24).spec(json!({"exclude": ["10.24.0.77"]}))).await?;
    assert_eq!(scene.born(&node_at("a", "10.24.2.5")).await?, ["10.24.3.0/24"]);
    scene.until_usage(NODE_POOL, "p", "ipv4", 1, 5).await?;

    // The address comes too late to be skipped, and a block cannot move.
    assert_eq!(scene.born(&node_at("b", "10.24.3.9")).await?, ["10.24.4.0/24"]);
    scene.until_event("b", "NodeAddressInBlock", &["10.24.3.9", "10.24.3.0/24", "node/a"]).await?;

    scene.create(&reservation("10.24.2.0/24", Some("node/c"))).await?;
    scene.until_metric("cadastre_claims", &[("state", "reserved")], 1.0).await?;
    assert_eq!(scene.born(&node("c")).await?, ["10.24.5.0/24"], "not even a reservation overrides a node's address");
    Ok(())
}

async fn an_annotation_names_the_pool(scene: &Scene) -> Result<()> {
    scene.add_pool(&node_pool("first", "10.25.0.0/23", 24)).await?;
    scene.add_pool(&node_pool("second", "10.26.0.0/16", 24)).await?;
    scene.add_pool(&node_pool("picky", "10.27.0.0/16", 24).spec(needing(&[&["gpu"]]))).await?;
    assert_eq!(scene.born(&node("a").asking("pool", "second")).await?, ["10.26.0.0/24"]);
    assert_refused(scene.create(&node("b").asking("pool", "nowhere")).await, "UnknownPool", &["nowhere"]);
    assert_refused(scene.create(&node("b").asking("pool", "picky")).await, "PoolMismatch", &["picky", "gpu"]);

    scene.edit_pool(NODE_POOL, "first", json!({"disabled": true})).await?;
    assert_eq!(scene.born(&node("b")).await?, ["10.26.1.0/24"]);
    scene.until_claimed(&["10.26.0.0/24", "10.26.1.0/24"]).await
}
