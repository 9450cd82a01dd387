//! Traffic from outside the cluster to addresses that are delivered by `Status`. These are steps of the bootstrap test.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use cadastre_testkit::real_nodes::RealCluster;
use serde_json::{Value, json};

use super::{wait_for_answer, wait_ready, web_pod};
use crate::fixtures::{BALANCER_POOL, Manifest, balancer, balancer_pool, given, namespace};

const RANGES: [&str; 2] = ["198.18.0.16/29", "2001:db8::10/125"];
/// The addresses of `n1`. The pod on `n2` is thus reached through another node.
const GATEWAYS: [&str; 2] = ["10.200.0.1", "fd00:200::1"];

/// Both nodes must run kube-proxy, and have routes to each other's pods.
pub async fn addresses_answer_from_outside(cluster: &RealCluster) -> Result<()> {
    route_the_ranges(cluster).await?;
    cluster.create(&namespace("front")).await?;
    cluster.create(&balancer_pool("public", &RANGES)).await?;
    for node in ["n1", "n2"] {
        let pod = web_pod("front", node, node).spec(json!({"terminationGracePeriodSeconds": 1}));
        eventually("the namespace has its ServiceAccount", async || Ok(cluster.create(&pod).await?)).await?;
    }
    wait_ready(cluster, BALANCER_POOL, "public").await?;

    let keyed = |name, port, node| leading_to(name, port, node).asking("sharing-key", "both");
    let alone = given(&cluster.create(&leading_to("alone", 80, "n2")).await?);
    let shared = given(&cluster.create(&keyed("first", 80, "n1")).await?);
    ensure!(given(&cluster.create(&keyed("second", 81, "n2")).await?) == shared);
    ensure!(alone.len() == 2 && shared.len() == 2 && alone != shared, "{alone:?} and {shared:?}");
    wait_for_answers(cluster, &alone, 80, "n2").await?;
    wait_for_answers(cluster, &shared, 80, "n1").await?;
    wait_for_answers(cluster, &shared, 81, "n2").await?;

    // The address outlives the Service that got it first, whose port is then free for another.
    cluster.delete("Service", "front/first").await?;
    let third = eventually("port 80 is free", async || Ok(cluster.create(&keyed("third", 80, "n2")).await?)).await?;
    ensure!(given(&third) == shared, "{third}");
    wait_for_answers(cluster, &shared, 80, "n2").await?;
    wait_for_answers(cluster, &shared, 81, "n2").await?;

    // The later steps last long enough for both to be gone.
    cluster.delete("Namespace", "front").await?;
    Ok(cluster.delete(BALANCER_POOL, "public").await.map(drop)?)
}

/// This is all that the delivery `Status` asks of the network.
async fn route_the_ranges(cluster: &RealCluster) -> Result<()> {
    cluster.run_outside("ip").args("address add fd00:200::254/64 dev br0 nodad".split(' ')).ok().await?;
    for (range, gateway) in RANGES.into_iter().zip(GATEWAYS) {
        cluster.run_outside("ip").args(["route", "add", range, "via", gateway]).ok().await?;
    }
    Ok(())
}

/// A dual-stack Service for the pod on `node`.
fn leading_to(name: &str, port: u16, node: &str) -> Value {
    balancer(&format!("front/{name}")).spec(json!({
        "selector": {"app": node},
        "ports": [{"port": port, "targetPort": 8080}],
        "ipFamilyPolicy": "RequireDualStack",
    }))
}

async fn wait_for_answers(cluster: &RealCluster, addresses: &[String], port: u16, node: &str) -> Result<()> {
    for address in addresses {
        let url = format!("http://{}/", SocketAddr::new(address.parse()?, port));
        wait_for_answer(|| cluster.run_outside("busybox"), &url, node).await?;
    }
    Ok(())
}
