//! Many nodes at once, through two replicas.

use std::time::Instant;

use anyhow::{Result, ensure};
use cadastre_testkit::{Cadastre, Cluster};
use futures::{StreamExt, TryStreamExt, stream};
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    nodes_created_at_once_are_born_with_disjoint_blocks,
}

async fn create_from_32_clients(scene: &Scene, nodes: impl Iterator<Item = Value>) -> Result<Vec<Vec<String>>> {
    let born = async |node| {
        let reply = scene.create_with(&node, "").await?;
        ensure!(reply.warnings.is_empty(), "{:?}", reply.warnings);
        Ok(addresses(&reply.object))
    };
    stream::iter(nodes).map(born).buffer_unordered(32).try_collect().await
}

#[track_caller]
fn assert_disjoint(blocks: &[String]) {
    let mut blocks: Vec<IpNet> = blocks.iter().map(|block| block.parse().unwrap()).collect();
    blocks.sort();
    for pair in blocks.windows(2) {
        assert!(!pair[0].contains(&pair[1]), "{} overlaps {}", pair[0], pair[1]);
    }
}

async fn nodes_created_at_once_are_born_with_disjoint_blocks() -> Result<()> {
    // A node that waits out the timeout is admitted without a block, and this is no test of speed.
    let patient = Cadastre::options().replicas(2).values(json!({"webhook": {"timeoutSeconds": 30}}));
    let mut scene = Scene::start_with(Cluster::options(), patient).await?;
    let wide = node_pool("wide", "10.0.0.0/16", 24).spec(json!({"ipv6": {"cidrs": ["fd00::/32"], "blockSize": 64}}));
    scene.add_pool(&wide).await?;
    scene.cadastre.restart().await?;

    let status_writes = [("resource", "nodecidrpools"), ("subresource", "status"), ("code", "200")];
    let (began, writes_before) = (Instant::now(), scene.requests(&status_writes).await?);
    let born = create_from_32_clients(&scene, (0..200).map(|number| node(&format!("n{number}")))).await?;
    for blocks in &born {
        assert!(blocks.len() == 2 && blocks[0].ends_with("/24") && blocks[1].ends_with("/64"), "{blocks:?}");
    }
    let mut all = born.concat();
    assert_disjoint(&all);
    scene.until_claimed(&all).await?;
    scene.until_usage(NODE_POOL, "wide", "ipv4", 200, 256).await?;
    scene.until_usage(NODE_POOL, "wide", "ipv6", 200, 4_294_967_296).await?;
    // Each replica writes the counts once a second at most, however long the burst took.
    let writes = scene.requests(&status_writes).await? - writes_before;
    assert!(writes <= 2.0 * (began.elapsed().as_secs_f64() + 2.0), "{writes} status writes");

    // With the ledger lost, the very first node after a restart must still be distinct.
    scene.cadastre.kill();
    scene.request("DELETE", "/apis/ipam.cadastre.dev/v1/ipallocations", None).await?;
    assert!(scene.claims().await?.is_empty());
    scene.cadastre.restart().await?;
    let adopted = scene.claims().await?;
    assert!(all.iter().all(|block| adopted[block]["origin"] == "Adopted"));
    all.extend(scene.born(&node("first-after")).await?);
    assert_eq!(all.len(), 402);
    assert_disjoint(&all);

    // Blocks of different sizes have different names, so the API server cannot keep them apart.
    let sizes = [24, 25, 27];
    for size in sizes {
        let term = json!({"matchExpressions": [{"key": "size", "operator": "In", "values": [size.to_string()]}]});
        let selector = json!({"nodeSelector": {"nodeSelectorTerms": [term]}});
        scene.add_pool(&node_pool(&format!("size-{size}"), "10.1.0.0/17", size).spec(selector)).await?;
    }
    scene.cadastre.restart().await?;
    let mixed = (0..90).map(|number| node(&format!("m{number}")).labelled("size", &sizes[number % 3].to_string()));
    let mixed = create_from_32_clients(&scene, mixed).await?.concat();
    for size in sizes {
        assert_eq!(mixed.iter().filter(|block| block.ends_with(&format!("/{size}"))).count(), 30);
    }
    let mut conflicts = 0.0;
    for replica in &scene.cadastre.replicas {
        conflicts += replica.metrics().await?.get("cadastre_claim_conflicts_total", &[]).unwrap();
    }
    assert!(conflicts > 0.0, "both replicas began at the same address, so they must have raced");
    all.extend(mixed);
    assert_disjoint(&all);
    scene.until_claimed(&all).await
}
