//! A floating IP on the wire, through `cadastre-cni`.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use cadastre_testkit::real_nodes::{Machine, RealCluster};
use ipnet::IpNet;
use serde_json::json;

use super::floating::{
    failed_starts, floating, install, move_to_the_other_node, node_of, stateful_set, until_start_fails,
};
use super::{explain, parse, wait_for_answer, wait_ready, web_pod};
use crate::fixtures::{Manifest, Manual};
use crate::harness::stand_alone;

stand_alone! {
    #[ignore] a_floating_ip_follows_its_pod_unless_another_machine_has_it,
}

/// A part of the nodes' own network.
const FLOATING: &str = "10.200.0.128/28";
/// The address in it that a stranger has at first.
const CONTESTED: &str = "10.200.0.140";

async fn a_floating_ip_follows_its_pod_unless_another_machine_has_it() -> Result<()> {
    let network = json!({
        "type": "macvlan",
        "master": "eth0",
        "capabilities": {"io.kubernetes.cri.pod-annotations": true},
        "ipam": {"type": "cadastre-cni", "probe": true, "delegate": {"type": "host-local", "subnet": "{{.PodCIDR}}"}},
    });
    let pools = json!({"pod": {"databases": {
        "subnet": "10.200.0.0/24",
        "ranges": [FLOATING],
        "gateway": "10.200.0.254",
        "nodeSubnets": ["10.200.0.0/24"],
        "releasePolicy": "WithWorkload",
    }}});
    let mut cluster = RealCluster::start(&network).await?;
    let result = async {
        install(&mut cluster, pools).await?;
        let stranger = cluster.switch.add_machine("stranger").await?;
        a_stranger_keeps_a_pod_from_starting(&cluster, &stranger).await?;
        // The kubelet pauses before it tries that pod again, and the next step uses the time.
        let address = the_address_follows_the_pod(&cluster).await?;
        it_starts_once_the_stranger_has_gone(&cluster).await?;
        the_manual_leaves_the_address_to_a_stranger(&cluster, &stranger, &address).await?;
        other_pods_draw_from_the_node_block(&cluster).await
    }
    .await;
    explain(&cluster, result).await
}

async fn a_stranger_keeps_a_pod_from_starting(cluster: &RealCluster, stranger: &Machine) -> Result<()> {
    stranger.ip(&format!("address add {CONTESTED}/24 dev eth0")).await?;
    cluster
        .create(&floating(web_pod("default", "late", "n1")).asking("request", &json!([[CONTESTED]]).to_string()))
        .await?;
    until_refused(cluster, "late", CONTESTED, stranger).await?;
    stranger.ip(&format!("address delete {CONTESTED}/24 dev eth0")).await
}

async fn it_starts_once_the_stranger_has_gone(cluster: &RealCluster) -> Result<()> {
    let pod = wait_ready(cluster, "Pod", "late").await?;
    ensure!(pod["status"]["podIP"] == CONTESTED, "{pod}");
    wait_for_answer(|| cluster.run_outside("busybox"), &format!("http://{CONTESTED}:8080/"), "n1").await
}

async fn until_refused(cluster: &RealCluster, pod: &str, address: &str, stranger: &Machine) -> Result<()> {
    let said = format!("{address} is in use by another machine, whose MAC is {}", stranger.mac().await?);
    until_start_fails(cluster, pod, &said).await
}

/// Returns the address.
async fn the_address_follows_the_pod(cluster: &RealCluster) -> Result<String> {
    cluster.create(&stateful_set(1)).await?;
    let pod = wait_ready(cluster, "Pod", "db-0").await?;
    let address: IpAddr = parse(&pod["status"]["podIP"])?;
    ensure!(FLOATING.parse::<IpNet>()?.contains(&address), "{address} is not a floating IP");
    let url = format!("http://{address}:8080/");
    wait_for_answer(|| cluster.run_outside("busybox"), &url, node_of(&pod)).await?;

    let moved = move_to_the_other_node(cluster, &pod).await?;
    ensure!(moved["status"]["podIP"] == pod["status"]["podIP"], "{moved}");
    wait_for_answer(|| cluster.run_outside("busybox"), &url, node_of(&moved)).await?;
    let failures = failed_starts(cluster, "db-0").await?;
    ensure!(!failures.contains("cadastre-cni"), "the probe refused a pod that had only moved: {failures}");
    Ok(address.to_string())
}

async fn the_manual_leaves_the_address_to_a_stranger(
    cluster: &RealCluster,
    stranger: &Machine,
    address: &str,
) -> Result<()> {
    stranger.ip(&format!("address add {address}/24 dev eth0")).await?;
    cluster.delete("Pod", "db-0").await?;
    until_refused(cluster, "db-0", address, stranger).await?;

    let manual = Manual::open("docs/troubleshooting/stuck-pods.md", cluster)?
        .replacing("10.9.0.10", address)
        .replacing("-n shop", "-n default");
    manual.run("When another machine has the address").await?;
    let pod = wait_ready(cluster, "Pod", "db-0").await?;
    ensure!(pod["status"]["podIP"] != address, "{pod}");
    Ok(())
}

async fn other_pods_draw_from_the_node_block(cluster: &RealCluster) -> Result<()> {
    cluster.create(&web_pod("default", "plain", "n1")).await?;
    let address: IpAddr = parse(&wait_ready(cluster, "Pod", "plain").await?["status"]["podIP"])?;
    let block: IpNet = parse(&cluster.get("Node", "n1").await?["spec"]["podCIDR"])?;
    ensure!(block.contains(&address), "{address} is outside {block}");
    Ok(())
}
