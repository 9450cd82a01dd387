//! A floating IP on the wire, through `cadastre-cni`.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use cadastre_testkit::real_nodes::{CNI_BIN_DIR, RealCluster};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{bootstrap_values, explain, helm, parse, wait_for_answer, wait_ready, web_container, web_pod};
use crate::harness::stand_alone;

stand_alone! {
    #[ignore] a_stateful_pod_answers_on_the_same_ip_after_moving_to_the_other_node,
}

/// A part of the nodes' own network.
const FLOATING: &str = "10.200.0.128/28";

async fn a_stateful_pod_answers_on_the_same_ip_after_moving_to_the_other_node() -> Result<()> {
    let network = json!({
        "type": "macvlan",
        "master": "eth0",
        "capabilities": {"io.kubernetes.cri.pod-annotations": true},
        "ipam": {"type": "cadastre-cni", "delegate": {"type": "host-local", "subnet": "{{.PodCIDR}}"}},
    });
    let mut cluster = RealCluster::start(&network).await?;
    let result = async {
        install(&mut cluster).await?;
        the_address_follows_the_pod(&cluster).await?;
        other_pods_draw_from_the_node_block(&cluster).await
    }
    .await;
    explain(&cluster, result).await
}

async fn install(cluster: &mut RealCluster) -> Result<()> {
    for node in &mut cluster.nodes {
        node.start_kubelet().await?;
        node.start_kube_proxy().await?;
    }
    let mut values = bootstrap_values();
    values["cni"] = json!({"enabled": true, "binDir": CNI_BIN_DIR});
    values["pools"]["pod"] = json!({"databases": {
        "subnet": "10.200.0.0/24",
        "ranges": [FLOATING],
        "gateway": "10.200.0.254",
        "nodeSubnets": ["10.200.0.0/24"],
        "releasePolicy": "WithWorkload",
    }});
    helm(cluster, "install", &values).await?;
    for node in ["n1", "n2"] {
        wait_ready(cluster, "Node", node).await?;
    }
    let labels = json!({"ipam.cadastre.dev/pod-ips": "enabled"});
    cluster.patch("Namespace", "default", &json!({"metadata": {"labels": labels}})).await?;
    // Until the API server has seen the label, it would let a pod by without calling us.
    let mut probe = web_pod("default", "probe", "n1");
    probe["metadata"]["labels"] = json!({"ipam.cadastre.dev/floating-ip": "true"});
    eventually("the API server calls the webhook for pods", async || {
        ensure!(cluster.dry_run(&probe).await?["spec"]["affinity"].is_object());
        Ok(())
    })
    .await
}

async fn the_address_follows_the_pod(cluster: &RealCluster) -> Result<()> {
    cluster.create(&stateful_set()).await?;
    let pod = wait_ready(cluster, "Pod", "db-0").await?;
    let address: IpAddr = parse(&pod["status"]["podIP"])?;
    ensure!(FLOATING.parse::<IpNet>()?.contains(&address), "{address} is not a floating IP");
    let (from, to) = if pod["spec"]["nodeName"] == "n1" { ("n1", "n2") } else { ("n2", "n1") };
    let url = format!("http://{address}:8080/");
    wait_for_answer(|| cluster.run_outside("busybox"), &url, from).await?;

    cluster.kubectl(["cordon", from]).ok().await?;
    cluster.delete("Pod", "db-0").await?;
    let moved = wait_ready(cluster, "Pod", "db-0").await?;
    ensure!(moved["spec"]["nodeName"] == to && moved["status"]["podIP"] == pod["status"]["podIP"], "{moved}");
    wait_for_answer(|| cluster.run_outside("busybox"), &url, to).await?;
    cluster.kubectl(["uncordon", from]).ok().await.map(drop)
}

async fn other_pods_draw_from_the_node_block(cluster: &RealCluster) -> Result<()> {
    cluster.create(&web_pod("default", "plain", "n1")).await?;
    let address: IpAddr = parse(&wait_ready(cluster, "Pod", "plain").await?["status"]["podIP"])?;
    let block: IpNet = parse(&cluster.get("Node", "n1").await?["spec"]["podCIDR"])?;
    ensure!(block.contains(&address), "{address} is outside {block}");
    Ok(())
}

fn stateful_set() -> Value {
    let labels = json!({"app": "db", "ipam.cadastre.dev/floating-ip": "true"});
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "db"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"terminationGracePeriodSeconds": 1, "containers": [web_container()]},
            },
        },
    })
}
