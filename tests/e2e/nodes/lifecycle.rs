//! From a node's registration to its deletion.

use anyhow::{Result, ensure};
use cadastre_testkit::{Kubelet, eventually};
use serde_json::json;

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on Scene::start:
    a_kubelet_restarts_and_beats_at_no_cost_to_the_ledger,
    dry_runs_generated_names_and_rejected_creates_leave_nothing,
    a_terminating_node_keeps_its_block,
    a_freed_block_goes_last_or_is_held_for_its_name,
    a_block_outside_every_pool_is_adopted_and_reported,
    duplicates_are_reported_and_never_repaired,
    metrics_and_audit_lines_follow_a_block,
}

async fn a_kubelet_restarts_and_beats_at_no_cost_to_the_ledger(scene: &Scene) -> Result<()> {
    scene.add_pool(&node_pool("p", "10.30.0.0/22", 24)).await?;
    let kubelet = Kubelet::new(scene, "a").await?.label("rack", "7").taint("gpu", "yes").address("192.0.2.7");
    let kubelet = kubelet.resource("example.org/fpga", "2");
    let before = scene.claim_writes().await?;
    let born = kubelet.register().await?;
    assert_eq!(addresses(&born), ["10.30.0.0/24"]);
    assert_eq!(born["metadata"]["labels"]["rack"], "7");
    assert_eq!(born["spec"]["taints"][0], json!({"key": "gpu", "value": "yes", "effect": "NoSchedule"}));
    assert_eq!(annotation(&born, "volumes.kubernetes.io/controller-managed-attach-detach"), "true");
    assert_eq!(born["status"]["capacity"]["hugepages-2Mi"], "64Mi");
    assert_eq!(born["status"]["capacity"]["example.org/fpga"], "2");
    scene.until_usage(NODE_POOL, "p", "ipv4", 1, 4).await?;
    let pool_version = scene.get(NODE_POOL, "p").await?["metadata"]["resourceVersion"].take();

    assert_eq!(kubelet.register().await?["metadata"]["uid"], born["metadata"]["uid"]);
    let calls = async || {
        anyhow::Ok(
            scene.cadastre.metrics().await?.get("cadastre_admission_duration_seconds_count", &[("kind", "node")]),
        )
    };
    let (calls_before, mut last) = (calls().await?, born);
    for _ in 0..20 {
        last = kubelet.heartbeat().await?;
    }
    assert_eq!(last["status"]["conditions"][0]["status"], "True");
    assert_eq!(calls().await?, calls_before);
    assert_eq!(scene.get("Node", "a").await?, last);
    assert_eq!(scene.get(NODE_POOL, "p").await?["metadata"]["resourceVersion"], pool_version);
    assert_eq!(scene.claim_writes().await? - before, 1.0);
    Ok(())
}

async fn dry_runs_generated_names_and_rejected_creates_leave_nothing(scene: &Scene) -> Result<()> {
    scene.add_pool(&node_pool("p", "10.31.0.0/22", 24)).await?;
    let before = scene.claim_writes().await?;
    assert_eq!(addresses(&scene.dry_run(&node("dry")).await?), ["10.31.0.0/24"]);
    assert_eq!(scene.claim_writes().await?, before);

    let generated = scene.create(&node("").with(json!({"metadata": {"generateName": "worker-"}}))).await?;
    let name = text(&generated["metadata"]["name"]);
    assert!(name.starts_with("worker-") && name.len() == 12, "{name}");
    assert_eq!(scene.claims().await?["10.31.0.0/24"]["owner"], format!("node/{name}"));
    let again = scene.create(&node(name)).await.unwrap_err();
    assert_eq!((again.code, again.reason.as_str()), (409, "AlreadyExists"));

    let bad_taint = node("rejected").spec(json!({"taints": [{"key": "a", "effect": "Nonsense"}]}));
    for _ in 0..5 {
        assert_eq!(scene.create(&bad_taint).await.unwrap_err().code, 422);
    }
    assert!(scene.claims().await?.len() <= 2, "tries at one name share a block");
    scene.until_claimed(&["10.31.0.0/24"]).await
}

async fn a_terminating_node_keeps_its_block(scene: &Scene) -> Result<()> {
    scene.add_pool(&node_pool("p", "10.32.0.0/23", 24)).await?;
    let of_a = scene.born(&node("a").lingering()).await?;
    scene.create(&node("b")).await?;
    scene.delete("Node", "a").await?;
    assert!(scene.born(&node("c")).await?.is_empty());
    scene.until_event("c", "CIDRNotAvailable", &["2 of 2 used"]).await?;
    // A claim that lapses after the grace shows that upkeep has been past a's too.
    scene.create(&bad_service("marker")).await.unwrap_err();
    scene.until_claimed(&["10.32.0.0/24", "10.32.1.0/24"]).await?;
    assert!(addresses(&scene.get("Node", "c").await?).is_empty());

    scene.patch("Node", "a", &finalized()).await?;
    assert_eq!(scene.served("Node", "c").await?, of_a);
    Ok(())
}

async fn a_freed_block_goes_last_or_is_held_for_its_name(scene: &Scene) -> Result<()> {
    scene.add_pool(&node_pool("p", "10.33.0.0/23", 24)).await?;
    scene.create(&node("a")).await?;
    scene.delete("Node", "a").await?;
    scene.until_usage(NODE_POOL, "p", "ipv4", 0, 2).await?;
    scene.until_nothing_is_claimed().await?;
    assert_eq!(scene.born(&node("b")).await?, ["10.33.1.0/24"]);
    assert_eq!(scene.born(&node("c")).await?, ["10.33.0.0/24"]);

    scene.edit_pool(NODE_POOL, "p", json!({"holdFor": "1h"})).await?;
    scene.delete("Node", "b").await?;
    scene.until_held("10.33.1.0/24").await?;
    assert!(scene.born(&node("stranger")).await?.is_empty());
    assert_eq!(scene.born(&node("b")).await?, ["10.33.1.0/24"]);

    scene.edit_pool(NODE_POOL, "p", json!({"holdFor": "1s"})).await?;
    scene.delete("Node", "b").await?;
    assert_eq!(scene.served("Node", "stranger").await?, ["10.33.1.0/24"]);
    Ok(())
}

async fn a_block_outside_every_pool_is_adopted_and_reported(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&node_pool("p", "10.34.0.0/22", 24)).await?;
    scene.cadastre.kill();
    scene.create(&node_with_blocks("old", &["10.34.2.0/24", "fd00:2::/64"])).await?;
    scene.cadastre.restart().await?;
    let claims = scene.claims().await?;
    assert_eq!(claims["10.34.2.0/24"]["pool"], "p");
    assert_eq!(claims["fd00:2::/64"]["owner"], "node/old");
    assert!(claims["fd00:2::/64"]["pool"].is_null());
    assert_eq!(scene.born(&node("new")).await?, ["10.34.0.0/24"]);
    scene.until_event("old", "BlockOutsidePools", &["fd00:2::/64", "outside every pool"]).await
}

async fn duplicates_are_reported_and_never_repaired(scene: &mut Scene) -> Result<()> {
    scene.cadastre.kill();
    for name in ["a", "b"] {
        scene.create(&node_with_blocks(name, &["10.35.0.0/24"])).await?;
    }
    scene.cadastre.restart().await?;
    scene.until_event("b", "DuplicateAddress", &["node/a and node/b both have 10.35.0.0/24"]).await?;
    scene.until_metric("cadastre_duplicates", &[], 1.0).await?;

    // Whichever had the claim, the block must not become free while the other has it.
    scene.add_pool(&node_pool("p", "10.35.0.0/24", 24)).await?;
    scene.delete("Node", "a").await?;
    scene.until_metric("cadastre_duplicates", &[], 0.0).await?;
    assert!(scene.born(&node("c")).await?.is_empty());
    eventually("b has the claim", async || {
        let claims = scene.claims().await?;
        ensure!(claims.get("10.35.0.0/24").is_some_and(|claim| claim["owner"] == "node/b"), "{claims:?}");
        Ok(())
    })
    .await
}

async fn metrics_and_audit_lines_follow_a_block(scene: &Scene) -> Result<()> {
    scene
        .add_pool(
            &node_pool("p", "10.36.0.0/22", 24)
                .spec(json!({"holdFor": "1s", "ipv4": {"cidrs": ["10.36.0.0/22", "10.36.4.0/24"]}})),
        )
        .await?;
    Kubelet::new(scene, "a").await?.register().await?;
    scene.create(&node("b")).await?;
    scene.delete("Node", "a").await?;

    let (range, of_pool) = ([("clusterCIDR", "10.36.0.0/22")], [("kind", "node"), ("pool", "p"), ("family", "IPv4")]);
    scene.until_metric("node_ipam_controller_cidrset_cidrs_releases_total", &range, 1.0).await?;
    scene.until_metric("node_ipam_controller_cidrset_cidrs_allocations_total", &range, 2.0).await?;
    scene.until_metric("node_ipam_controller_cidrset_usage_cidrs", &range, 0.25).await?;
    scene.until_metric("node_ipam_controller_cidrset_allocation_tries_per_request_count", &range, 2.0).await?;
    for (name, count) in [("capacity", 5.0), ("used", 1.0), ("free", 4.0)] {
        scene.until_metric(&format!("cadastre_pool_{name}"), &of_pool, count).await?;
    }
    scene.until_counted("cadastre_claim_conflicts_total", &[], 0.0).await?;

    let lines = eventually("the release is audited", async || {
        let lines = scene.audit("10.36.0.0/24");
        ensure!(lines.len() == 3, "{lines:?}");
        Ok(lines)
    });
    let expected = [("claim", "system:node:a"), ("hold", "system:node:a"), ("release", "system:node:a")];
    for (mut line, (action, requester)) in lines.await?.into_iter().zip(expected) {
        text(&line["time"].take()).parse::<k8s_openapi::jiff::Timestamp>()?;
        let rest = json!({
            "audit": action, "time": null, "address": "10.36.0.0/24", "pool": "p", "owner": "node/a", "requester": requester,
        });
        assert_eq!(line, rest);
    }
    Ok(())
}
