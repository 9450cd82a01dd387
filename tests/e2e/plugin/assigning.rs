//! `assign`.

use futures::future::try_join_all;

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    a_node_gets_both_its_blocks_with_no_replica_up,
    assign_obeys_the_charts_settings_for_nodes,
}

async fn a_node_gets_both_its_blocks_with_no_replica_up(scene: &mut Scene) -> Result<()> {
    let (admin, editor) = (Ipam(scene.cluster.clone()), Ipam::editor(scene).await?);
    scene.cadastre.kill();
    for name in ["a", "b", "c", "d", "late"] {
        assert!(scene.born(&node(name)).await?.is_empty());
    }
    admin.refused("assign node/a", &["no NodeCIDRPool selects node/a"]).await?;
    admin.refused("assign node/typo", &["there is no node/typo"]).await?;
    admin.fed("", "assign service/web", 2, &["only a node"]).await?;

    let ipv6 = json!({"ipv6": {"cidrs": ["fd00:161::/48"], "blockSize": 64}});
    scene.create(&node_pool("nodes", "10.161.0.0/22", 24).spec(ipv6)).await?;
    editor.refused("assign node/a", &["permission denied: you cannot patch node/a"]).await?;
    editor.done("assign a --dry-run=client", &["node/a assigned 10.161.0.0/24, fd00:161::/64 (dry run)"]).await?;
    let blocks = ["10.161.0.0/24", "fd00:161::/64"];
    assert_eq!(addresses(&admin.json("assign node/a --dry-run", 0).await?), blocks);
    assert!(scene.claims().await?.is_empty() && addresses(&scene.get("Node", "a").await?).is_empty());

    admin.done("assign node/a", &["node/a assigned 10.161.0.0/24, fd00:161::/64"]).await?;
    assert_eq!(addresses(&scene.get("Node", "a").await?), blocks);
    admin.done("assign node/a", &["unchanged: it has 10.161.0.0/24, fd00:161::/64 already"]).await?;
    try_join_all(["assign b", "assign c", "assign d"].map(|line| admin.done(line, &["assigned"]))).await?;
    admin.refused("assign late", &["no free IPv4 block (4 of 4 used)"]).await?;
    let claims = scene.claims().await?;
    assert_eq!(claims.len(), 8);
    for name in ["a", "b", "c", "d"] {
        for block in addresses(&scene.get("Node", name).await?) {
            assert_eq!([&claims[&block]["owner"], &claims[&block]["origin"]], [&format!("node/{name}"), "Assigned"]);
        }
    }

    scene.cadastre.restart().await?;
    scene.until_usage(NODE_POOL, "nodes", "ipv4", 4, 4).await?;
    // The replica frees a block that the plugin gave, and gives it again.
    scene.delete("Node", "a").await?;
    assert_eq!(scene.served("Node", "late").await?[0], blocks[0]);
    assert!(!admin.json("check", 0).await?.to_string().contains("OtherAllocator"));
    assert_eq!(scene.list("Event", "fieldSelector=reason=OtherAllocator").await?, [Value::Null; 0]);
    Ok(())
}

async fn assign_obeys_the_charts_settings_for_nodes(scene: &mut Scene) -> Result<()> {
    let admin = Ipam(scene.cluster.clone());
    scene.add_pool(&node_pool("nodes", "10.162.0.0/22", 24)).await?;
    scene.cadastre.kill();
    scene.create(&node("a")).await?;

    scene.cadastre.upgrade(&values().with(json!({"nodes": {"mode": "observe"}}))).ok().await?;
    admin.refused("assign node/a", &["only observes nodes", "nodes.mode=enforce"]).await?;
    scene.cadastre.upgrade(&values().with(json!({"nodes": {"waitForLabels": ["zone"]}}))).ok().await?;
    admin.refused("assign node/a", &["gets no block until it has the labels zone"]).await?;

    // The emergency way out is not observe mode.
    scene.delete("MutatingWebhookConfiguration", "cadastre").await?;
    admin.refused("assign node/a", &["gets no block until it has the labels zone"]).await?;
    assert!(scene.claims().await?.is_empty());
    scene.patch("Node", "a", &json!({"metadata": {"labels": {"zone": "x"}}})).await?;
    assert_eq!(admin.done("assign node/a -o name", &[]).await?.stdout, "node/a\n");
    assert_eq!(addresses(&scene.get("Node", "a").await?), ["10.162.0.0/24"]);

    scene.cadastre.upgrade(&values()).ok().await?;
    scene.cadastre.restart().await
}
