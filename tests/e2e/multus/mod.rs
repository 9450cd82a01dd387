//! The delivery `Multus` with real Multus on the real nodes. These need root, the image and the user's own copy of
//! Multus, so they are ignored unless `cargo xtask test multus` runs them.
//!
//! The floating network is a second switch, which each node reaches through its `eth1`.

mod networks;

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use cadastre_testkit::real_nodes::{RealCluster, Switch};
use cadastre_testkit::{User, eventually, multus};
use ipnet::IpNet;
use networks::{FAR_AWAY, GATEWAYS, RANGES};
use serde_json::{Value, json};

use crate::fixtures::{Ipam, Manifest, annotation, assert_says, text};
use crate::harness::stand_alone;
use crate::real_nodes::floating::{
    floating, install, move_to_the_other_node, node_of, stateful_set, until_start_fails,
};
use crate::real_nodes::{explain, wait_for_answer, wait_ready, web_pod};

stand_alone! {
    #[ignore] floating_ips_work_on_a_bridge_network,
    #[ignore] floating_ips_work_on_a_macvlan_network,
}

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";
const NETWORK_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";

async fn floating_ips_work_on_a_bridge_network() -> Result<()> {
    let node_set_up = ["link add br-floating up type bridge", "link set eth1 master br-floating"];
    floating_ips_work(json!({"type": "bridge", "bridge": "br-floating"}), &node_set_up).await
}

async fn floating_ips_work_on_a_macvlan_network() -> Result<()> {
    floating_ips_work(json!({"type": "macvlan", "master": "eth1"}), &[]).await
}

/// `node_set_up` holds the `ip` commands that `plugin` needs on each node.
async fn floating_ips_work(plugin: Value, node_set_up: &[&str]) -> Result<()> {
    let mut cluster = multus::start_cluster().await?;
    let result = async {
        let outside = networks::connect(&cluster, node_set_up).await?;
        for network in networks::definitions(&plugin) {
            cluster.create(&network).await?;
        }
        install(&mut cluster, networks::pools()).await?;

        let pod = two_pods_answer_on_their_own_addresses(&cluster, &outside).await?;
        let moved = the_addresses_follow_the_pod(&cluster, &outside, &pod).await?;
        routes_come_from_the_network(&cluster, &outside, &moved).await?;
        a_pod_keeps_its_other_networks(&cluster, &outside).await?;
        check_compares_the_network_status(&cluster, &moved).await?;
        our_own_plugin_says_what_to_use_instead(&cluster).await
    }
    .await;
    explain(&cluster, result).await
}

/// The IPv4 and IPv6 address that Cadastre gave a pod.
fn assigned(pod: &Value) -> Result<Vec<IpAddr>> {
    let entries: Vec<Value> = serde_json::from_str(annotation(pod, "ipam.cadastre.dev/addresses"))?;
    let addresses = entries.iter().map(|entry| Ok(text(&entry["address"]).parse::<IpNet>()?.addr()));
    let mut addresses = addresses.collect::<Result<Vec<_>>>()?;
    addresses.sort_unstable();
    ensure!(addresses.len() == RANGES.len(), "{addresses:?}");
    for (address, range) in addresses.iter().zip(RANGES) {
        ensure!(range.parse::<IpNet>()?.contains(address), "{address} is outside {range}");
    }
    Ok(addresses)
}

/// What Multus says that it has attached to a pod from one network.
fn attachment(pod: &Value, network: &str) -> Result<Value> {
    let status: Vec<Value> = serde_json::from_str(annotation(pod, NETWORK_STATUS))?;
    status.into_iter().find(|entry| entry["name"] == network).with_context(|| format!("{network} is not on {pod}"))
}

/// Multus must report the pod's addresses, and the pod must answer on each. Returns them.
async fn assert_delivered(outside: &Switch, pod: &Value) -> Result<Vec<IpAddr>> {
    let addresses = assigned(pod)?;
    let mut reported: Vec<IpAddr> = serde_json::from_value(attachment(pod, "default/floating")?["ips"].take())?;
    reported.sort_unstable();
    assert_eq!(reported, addresses);
    for &address in &addresses {
        let url = format!("http://{}/", SocketAddr::new(address, 8080));
        wait_for_answer(|| outside.run("busybox"), &url, node_of(pod)).await?;
    }
    Ok(addresses)
}

/// Returns the first pod.
async fn two_pods_answer_on_their_own_addresses(admin: &User, outside: &Switch) -> Result<Value> {
    admin.create(&stateful_set(2)).await?;
    let (first, second) = (wait_ready(admin, "Pod", "db-0").await?, wait_ready(admin, "Pod", "db-1").await?);
    let (its, others) = (assert_delivered(outside, &first).await?, assert_delivered(outside, &second).await?);
    ensure!(its.iter().all(|address| !others.contains(address)), "{its:?} and {others:?}");
    Ok(first)
}

async fn the_addresses_follow_the_pod(admin: &User, outside: &Switch, pod: &Value) -> Result<Value> {
    let moved = move_to_the_other_node(admin, pod).await?;
    assert_eq!(assert_delivered(outside, &moved).await?, assigned(pod)?);
    Ok(moved)
}

/// The pools name a gateway too, but that gives the pod no route.
async fn routes_come_from_the_network(admin: &User, outside: &Switch, pod: &Value) -> Result<()> {
    let name = text(&pod["metadata"]["name"]);
    for (family, address) in assigned(pod)?.into_iter().enumerate() {
        let ip_route = ["/busybox", "ip", ["-4", "-6"][family], "route"];
        let routes = admin.kubectl(["exec", name, "--"]).args(ip_route).ok().await?;
        let (far_range, far_machine) = FAR_AWAY[family];
        assert_says(&routes, &[&format!("{far_range} via {} dev net1", GATEWAYS[family])]);
        let defaults: Vec<_> = routes.lines().filter(|route| route.starts_with("default")).collect();
        ensure!(defaults.len() == 1 && defaults[0].contains("dev eth0"), "{routes}");
        outside.run("busybox").args(["ping", "-c1", "-w60", "-I", far_machine, &address.to_string()]).ok().await?;
    }
    Ok(())
}

/// One pod names only another network, in the short form. The other names ours too, with an interface of its choice.
async fn a_pod_keeps_its_other_networks(admin: &User, outside: &Switch) -> Result<()> {
    let long = json!([{"name": "floating", "interface": "front"}, {"name": "storage", "interface": "disks"}]);
    let pods = [("short", "storage@disks".to_owned(), "net2"), ("long", long.to_string(), "front")];
    for (name, networks, _) in &pods {
        admin.create(&floating(web_pod("default", name, "n1")).annotated(NETWORKS, networks)).await?;
    }
    for (name, _, interface) in pods {
        let pod = wait_ready(admin, "Pod", name).await?;
        assert_delivered(outside, &pod).await?;
        assert_eq!(attachment(&pod, "default/floating")?["interface"], interface);
        assert_eq!(attachment(&pod, "pods")?["ips"][0], pod["status"]["podIP"]);
        let storage = attachment(&pod, "default/storage")?;
        let address: IpAddr = text(&storage["ips"][0]).parse()?;
        ensure!(storage["interface"] == "disks" && networks::STORAGE.parse::<IpNet>()?.contains(&address), "{storage}");
    }
    Ok(())
}

async fn check_compares_the_network_status(admin: &User, pod: &Value) -> Result<()> {
    let ipam = Ipam(admin.clone());
    ipam.done("check --strict", &["0 errors, 0 warnings"]).await?;

    // This shows that the check above has read what Multus wrote.
    let (name, status) = (text(&pod["metadata"]["name"]), annotation(pod, NETWORK_STATUS));
    let wrong = status.replace(&format!("\"{}\"", assigned(pod)?[0]), "\"10.201.0.9\"");
    admin.patch_status("Pod", name, &json!({}).annotated(NETWORK_STATUS, &wrong)).await?;
    ipam.refused("check --strict", &[name]).await?;
    Ok(admin.patch_status("Pod", name, &json!({}).annotated(NETWORK_STATUS, status)).await.map(drop)?)
}

async fn our_own_plugin_says_what_to_use_instead(cluster: &RealCluster) -> Result<()> {
    cluster.create(&networks::native_pool()).await?;
    let pod = floating(web_pod("default", "native", "n2")).asking("pool", "native").annotated(NETWORKS, "native");
    eventually("the pool is known", async || Ok(cluster.create(&pod).await?)).await?;
    until_start_fails(cluster, "native", "set `delivery: Multus` on the pool").await
}
