//! The floating network: its wires, its definitions for Multus and its pools.

use anyhow::Result;
use cadastre_testkit::real_nodes::{POD_NETWORK_V6, RealCluster, Switch};
use serde_json::{Value, json};

use crate::fixtures::{Manifest, object, pod_pool};

// Each pair is IPv4, then IPv6.
const SUBNETS: [&str; 2] = ["10.201.0.0/24", "fd00:201::/64"];
pub const RANGES: [&str; 2] = ["10.201.0.128/27", "fd00:201::80/123"];
pub const GATEWAYS: [&str; 2] = ["10.201.0.254", "fd00:201::254"];
/// A range behind the gateway, and a machine in it.
pub const FAR_AWAY: [(&str, &str); 2] = [("198.51.100.0/24", "198.51.100.1"), ("2001:db8::/64", "2001:db8::1")];
/// The subnet of a network that Cadastre has no part in.
pub const STORAGE: &str = "10.202.0.0/24";

/// Returns the switch, whose own machine is the gateway and all that lies behind it.
pub async fn connect(cluster: &RealCluster, node_set_up: &[&str]) -> Result<Switch> {
    let switch = cluster.add_switch("eth1").await?;
    for (gateway, length) in GATEWAYS.into_iter().zip([24, 64]) {
        switch.ip(&format!("address add {gateway}/{length} dev br0 nodad")).await?;
    }
    for (_, machine) in FAR_AWAY {
        switch.ip(&format!("address add {machine} dev lo")).await?;
    }
    for node in &cluster.nodes {
        for line in node_set_up {
            node.run("ip").args(line.split(' ')).ok().await?;
        }
    }
    Ok(switch)
}

/// `floating` is the pools' network, and `storage` is a pod's own. `native` wrongly has our plugin behind Multus.
pub fn definitions(plugin: &Value) -> [Value; 3] {
    let routes = [0, 1].map(|family| json!({"dst": FAR_AWAY[family].0, "gw": GATEWAYS[family]}));
    let floating = json!({"capabilities": {"ips": true}, "ipam": {"type": "static", "routes": routes}});
    let storage = json!({"ipam": {"type": "host-local", "subnet": STORAGE}});
    let native = json!({"capabilities": {"io.kubernetes.cri.pod-annotations": true}, "ipam": {"type": "cadastre-cni"}});
    [("floating", floating), ("storage", storage), ("native", native)].map(|(name, addressing)| {
        let config = plugin.clone().with(json!({"cniVersion": "1.0.0", "name": name})).with(addressing);
        object("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", name).spec(json!({"config": config.to_string()}))
    })
}

/// The chart's `pools`. The default network is dual stack, so the nodes need IPv6 blocks too.
pub fn pools() -> Value {
    let [ipv4, ipv6] = [0, 1].map(|family| {
        json!({
            "subnet": SUBNETS[family],
            "ranges": [RANGES[family]],
            "gateway": GATEWAYS[family],
            "releasePolicy": "WithWorkload",
            "delivery": "Multus",
            "network": "default/floating",
        })
    });
    json!({
        "node": {"nodes": {"ipv6": {"cidrs": [POD_NETWORK_V6], "blockSize": 64}}},
        "pod": {"floating-v4": ipv4, "floating-v6": ipv6},
    })
}

pub fn native_pool() -> Value {
    pod_pool("native", "10.203.0.0/24", "10.203.0.16/28").spec(json!({"priority": -1}))
}
