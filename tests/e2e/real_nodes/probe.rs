//! The probe of `cadastre-cni` behind the real macvlan and bridge plugins. No cluster runs, so these are quick.

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use cadastre_testkit::real_nodes::{Machine, Switch};
use serde_json::{Value, json};

use crate::fixtures::{Manifest, assert_says, text};
use crate::harness::stand_alone;

stand_alone! {
    #[ignore] behind_macvlan_an_address_is_refused_while_another_machine_has_it,
    #[ignore] behind_a_bridge_an_address_is_refused_while_another_machine_has_it,
    #[ignore] a_probe_teaches_no_neighbour_and_leaves_the_interface_as_it_was,
    #[ignore] a_probe_that_cannot_reach_the_network_says_why,
}

/// A pod asks for all of these at once.
const ADDRESSES: [&str; 4] = ["10.9.0.10/24", "fd00:9::a/64", "10.9.0.11/24", "fd00:9::12:345b/64"];
const TAKEN: u32 = 103;
const CANNOT_PROBE: u32 = 104;

/// A node and a stranger on one switch, and a pod that has no interface yet.
struct Site {
    switch: Switch,
    node: Machine,
    stranger: Machine,
    pod: Machine,
}

impl Site {
    async fn start() -> Result<Self> {
        let switch = Switch::start().await?;
        let (node, stranger) = (switch.add_machine("node").await?, switch.add_machine("stranger").await?);
        let pod = switch.unconnected_machine("pod").await?;
        stranger.ip("address add 10.9.0.99/24 dev eth0").await?;
        stranger.ip("address add fd00:9::99/64 dev eth0 nodad").await?;
        let site = Self { switch, node, stranger, pod };
        site.until_forwarding().await?;
        Ok(site)
    }

    /// The kernel may take a second to notice that a new port has a link.
    async fn until_forwarding(&self) -> Result<()> {
        eventually("every port of the switch forwards", async || {
            let ports = self.switch.show("-details link show master br0").await?;
            let forwards = |port: &Value| port["linkinfo"]["info_slave_data"]["state"] == "forwarding";
            ensure!(ports.as_array().unwrap().iter().all(forwards), "{ports}");
            Ok(())
        })
        .await
    }

    /// Returns the result or the error.
    async fn add(&self, config: &Value) -> Result<Value> {
        let output = self.node.call_cni("ADD", &self.pod, config).await?;
        let printed: Value = serde_json::from_str(&output.stdout)?;
        ensure!((output.code == 0) == printed["code"].is_null(), "{output:?}");
        Ok(printed)
    }

    async fn delete(&self, config: &Value) -> Result<()> {
        let output = self.node.call_cni("DEL", &self.pod, config).await?;
        ensure!(output.code == 0, "{output:?}");
        Ok(())
    }

    async fn assert_starts(&self, config: &Value) -> Result<()> {
        let result = self.add(config).await?;
        let given: Vec<_> = result["ips"].as_array().into_iter().flatten().map(|ip| text(&ip["address"])).collect();
        assert_eq!(given, ADDRESSES, "{result}");
        Ok(())
    }

    async fn assert_fails(&self, config: &Value, code: u32, words: &[&str]) -> Result<()> {
        let error = self.add(config).await?;
        assert_eq!(error["code"], code, "{error}");
        assert_says(text(&error["msg"]), words);
        Ok(())
    }
}

/// `plugin` with the probe on, for a pod with all of `ADDRESSES`.
fn network(plugin: Value, shared: &[&str]) -> Value {
    let entries = ADDRESSES.map(|address| json!({"address": address, "shared": shared.contains(&address)}));
    let annotations = json!({"ipam.cadastre.dev/addresses": json!(entries).to_string()});
    plugin.with(json!({
        "cniVersion": "1.0.0",
        "name": "pods",
        "ipam": {"type": "cadastre-cni", "probe": true},
        "runtimeConfig": {"io.kubernetes.cri.pod-annotations": annotations},
    }))
}

fn macvlan() -> Value {
    json!({"type": "macvlan", "master": "eth0"})
}

/// Our plugin with no other around it, for an interface that the test has made.
fn alone() -> Value {
    network(json!({"type": "cadastre-cni"}), &[])
}

/// An answer ends the probe, so a test that expects one loses nothing by allowing for a busy machine.
fn patient(config: Value) -> Value {
    config.with(json!({"ipam": {"probe": {"waitMs": 6000, "linkWaitMs": 30_000}}}))
}

fn without_prefix(address: &str) -> &str {
    address.split('/').next().unwrap()
}

async fn behind_macvlan_an_address_is_refused_while_another_machine_has_it() -> Result<()> {
    refused_while_taken(&Site::start().await?, macvlan()).await
}

async fn behind_a_bridge_an_address_is_refused_while_another_machine_has_it() -> Result<()> {
    let site = Site::start().await?;
    site.node.ip("link add floating up type bridge").await?;
    site.node.ip("link set eth0 master floating").await?;
    // In hairpin mode the pod hears its own questions.
    refused_while_taken(&site, json!({"type": "bridge", "bridge": "floating", "hairpinMode": true})).await
}

async fn refused_while_taken(site: &Site, plugin: Value) -> Result<()> {
    let (config, mac) = (network(plugin.clone(), &[]), site.stranger.mac().await?);
    for address in ADDRESSES {
        site.stranger.ip(&format!("address add {address} dev eth0 nodad")).await?;
        let said = format!("{} is in use by another machine, whose MAC is {mac}", without_prefix(address));
        site.assert_fails(&patient(config.clone()), TAKEN, &[&said, "kubectl ipam reserve"]).await?;
        site.delete(&config).await?;
        site.stranger.ip(&format!("address delete {address} dev eth0")).await?;
    }

    // Some runtimes turn IPv6 off in a new pod, and leave it to the CNI plugin to turn it on.
    site.pod.run("busybox").args(["sysctl", "-w", "net.ipv6.conf.default.disable_ipv6=1"]).ok().await?;
    let [ipv4, ipv6, ..] = ADDRESSES;
    for address in [ipv4, ipv6] {
        site.stranger.ip(&format!("address add {address} dev eth0 nodad")).await?;
    }
    site.assert_fails(&patient(network(plugin.clone(), &[ipv4])), TAKEN, &[without_prefix(ipv6)]).await?;
    site.delete(&config).await?;
    site.assert_starts(&network(plugin, &[ipv4, ipv6])).await?;
    site.delete(&config).await?;

    for address in [ipv4, ipv6] {
        site.stranger.ip(&format!("address delete {address} dev eth0")).await?;
    }
    site.assert_starts(&config).await?;
    for address in ADDRESSES.map(without_prefix) {
        eventually(&format!("the pod answers on {address}"), async || {
            site.stranger.run("busybox").args(["ping", "-c1", "-W1", address]).ok().await
        })
        .await?;
    }
    Ok(())
}

async fn a_probe_teaches_no_neighbour_and_leaves_the_interface_as_it_was() -> Result<()> {
    const EARLIER: &str = "02:00:00:00:00:01";
    let mut site = Site::start().await?;
    site.pod = site.switch.add_machine("prober").await?;
    // Linux would overwrite a stale entry with the MAC of any frame that claims the address.
    for address in ADDRESSES.map(without_prefix) {
        site.stranger.ip(&format!("neighbour add {address} lladdr {EARLIER} dev eth0 nud stale")).await?;
    }
    for (state, is_up) in [("down", false), ("up", true)] {
        site.pod.ip(&format!("link set eth0 {state}")).await?;
        site.assert_starts(&alone()).await?;
        let link = site.pod.show("link show eth0").await?;
        assert_eq!(link[0]["flags"].as_array().unwrap().contains(&json!("UP")), is_up, "{link}");
    }
    for address in ADDRESSES.map(without_prefix) {
        assert_eq!(site.stranger.show(&format!("neighbour show {address}")).await?[0]["lladdr"], EARLIER);
    }
    Ok(())
}

async fn a_probe_that_cannot_reach_the_network_says_why() -> Result<()> {
    let site = Site::start().await?;
    site.assert_fails(&alone(), CANNOT_PROBE, &["the pod has no interface eth0"]).await?;
    site.assert_fails(&network(json!({"type": "ptp"}), &[]), 7, &["cannot work behind ptp"]).await?;

    let impatient = network(macvlan(), &[]).with(json!({"ipam": {"probe": {"linkWaitMs": 100}}}));
    // First the cable is out, and then the node's interface is down as well.
    for (machine, interface) in [(&*site.switch, "node"), (&site.node, "eth0")] {
        machine.ip(&format!("link set {interface} down")).await?;
        eventually("the node has lost its link", async || {
            let link = site.node.show("link show eth0").await?;
            ensure!(link[0]["operstate"] != "UP", "{link}");
            Ok(())
        })
        .await?;
        site.assert_fails(&impatient, CANNOT_PROBE, &["eth0 has no link", "or turn ipam.probe off"]).await?;
        site.delete(&impatient).await?;
    }

    site.pod.ip("link add eth0 arp off type veth peer name other").await?;
    site.assert_fails(&alone(), CANNOT_PROBE, &["eth0 is not an Ethernet interface with ARP"]).await
}
