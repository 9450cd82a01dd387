//! From a dual-stack cluster with no pod network to an upgrade under load and an outage.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use cadastre_testkit::real_nodes::{API_SERVER, POD_NETWORK, POD_NETWORK_V6, RealCluster, bridge_network};
use cadastre_testkit::{NAMESPACE, User, eventually};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    callers, explain, helm, is_ready, load, load_balancer, parse, replicas, tutorial, wait_for_answer, wait_ready,
    web_pod,
};
use crate::fixtures::{Manifest, Manual, addresses, namespace, node, only_namespace, service};
use crate::harness::stand_alone;

stand_alone! {
    #[ignore] a_new_cluster_boots_on_cadastre_and_outlives_a_crash_an_upgrade_and_an_outage,
}

const SERVICE_POOL: &str = "10.96.16.0/20";
const SERVICE_POOL_V6: &str = "fd00:96::1000/116";
/// How the guard begins its refusals.
const NO_ANSWER: &str = "Cadastre did not answer";

/// A node's IPv4 and IPv6 blocks.
type Blocks = [IpNet; 2];

async fn a_new_cluster_boots_on_cadastre_and_outlives_a_crash_an_upgrade_and_an_outage() -> Result<()> {
    let mut cluster = RealCluster::start(&bridge_network()).await?;
    let result = async {
        let manual = Manual::open("docs/guides/install.md", &cluster)?
            .replacing("registry.example.com", "localhost")
            .replacing("192.0.2.10", API_SERVER);
        let values = values(&manual)?;
        manual.write("values.yaml", &values.to_string())?;
        let first = the_first_node_gets_its_blocks(&mut cluster, &manual).await?;
        let second = a_second_node_is_born_with_its_blocks(&mut cluster).await?;
        for (first, second) in first.iter().zip(&second) {
            ensure!(!first.contains(second) && !second.contains(first), "{first} overlaps {second}");
        }
        a_service_answers_across_nodes_in_both_families(&cluster, second).await?;
        load_balancer::addresses_answer_from_outside(&cluster).await?;

        let values = values.with(json!({"replicaCount": null}));
        manual.write("values.yaml", &values.to_string())?;
        Manual::open("docs/guides/upgrade.md", &cluster)?.run("Upgrade").await?;
        a_crash_delays_creates_only(&cluster).await?;
        callers::start_pods(&cluster).await?;
        an_upgrade_loses_no_create(&cluster, "host-network", values.clone()).await?;
        callers::tenants_are_refused(&cluster).await?;
        an_upgrade_loses_no_create(&cluster, "pod-network", default_network(values.clone())).await?;
        callers::tenants_are_refused(&cluster).await?;
        callers::the_api_server_gets_through_a_tunnel(&cluster).await?;
        each_service_has_its_own_address_and_claim(&cluster).await?;
        the_program_for_netbox_runs(&cluster, default_network(values)).await?;
        the_cluster_works_without_cadastre(&mut cluster, second).await?;

        Manual::open("docs/guides/uninstall.md", &cluster)?.run("Uninstall").await?;
        tutorial::follow(&cluster).await
    }
    .await;
    explain(&cluster, result).await
}

/// The manual's values for a new cluster, with IPv6 and a pool for the Services of `default`.
fn values(manual: &Manual) -> Result<Value> {
    let values: Value = serde_saphyr::from_str(&manual.block("A new cluster", "yaml", 1)?)?;
    Ok(values.with(json!({"pools": {
        "node": {"default": {"ipv6": {"cidrs": [POD_NETWORK_V6], "blockSize": 64}}},
        "service": {"services": only_namespace("default").with(json!({"ranges": [SERVICE_POOL, SERVICE_POOL_V6]}))},
    }})))
}

fn blocks(node: &Value) -> Result<Blocks> {
    let blocks = &node["spec"]["podCIDRs"];
    let blocks: Blocks = [parse(&blocks[0])?, parse(&blocks[1])?];
    for (block, network) in blocks.iter().zip([POD_NETWORK, POD_NETWORK_V6]) {
        ensure!(network.parse::<IpNet>()?.contains(block), "{block} is outside {network}");
    }
    Ok(blocks)
}

/// The chart's defaults, under which replicas have pod IPs and reach the API server through its Service.
fn default_network(mut values: Value) -> Value {
    values.as_object_mut().unwrap().retain(|key, _| key != "hostNetwork" && key != "apiServer");
    values
}

/// kube-proxy is not running, so the API server cannot even call the webhook.
async fn the_first_node_gets_its_blocks(cluster: &mut RealCluster, manual: &Manual) -> Result<Blocks> {
    cluster.nodes[0].start_kubelet().await?;
    let node = cluster.get("Node", "n1").await?;
    ensure!(node["spec"]["podCIDR"].is_null() && !is_ready(&node), "{node}");

    manual.run("A new cluster").await?;
    blocks(&wait_ready(cluster, "Node", "n1").await?)
}

async fn a_second_node_is_born_with_its_blocks(cluster: &mut RealCluster) -> Result<Blocks> {
    cluster.nodes[0].start_kube_proxy().await?;
    let probe = node("probe");
    eventually("the API server calls the webhook", async || {
        parse::<IpNet>(&cluster.dry_run(&probe).await?["spec"]["podCIDR"])
    })
    .await?;

    let before = cluster.request("GET", "/api/v1/nodes", None).await?.object["metadata"]["resourceVersion"].take();
    cluster.nodes[1].start_kubelet().await?;
    let before = before.as_str().context("no version")?;
    let born = eventually("the watch shows n2", async || first_version_of_n2(cluster, before).await).await?;
    let born_with = blocks(&born).context("n2 was born without its blocks")?;
    wait_ready(cluster, "Node", "n2").await?;

    let before = repeated_node_creates(cluster).await?;
    cluster.nodes[1].start_kubelet().await?;
    eventually("the restarted kubelet has registered again", async || {
        ensure!(repeated_node_creates(cluster).await? > before);
        Ok(())
    })
    .await?;
    let claims = cluster.list("IPAllocation", "").await?;
    ensure!(claims.iter().filter(|claim| claim["spec"]["owner"] == "node/n2").count() == 2, "{claims:?}");
    let node = wait_ready(cluster, "Node", "n2").await?;
    ensure!(node["metadata"]["uid"] == born["metadata"]["uid"] && blocks(&node)? == born_with);
    cluster.nodes[1].start_kube_proxy().await?;
    Ok(born_with)
}

async fn repeated_node_creates(admin: &User) -> Result<f64> {
    let labels = [("resource", "nodes"), ("verb", "POST"), ("code", "409")];
    Ok(admin.api_server_metrics().await?.get("apiserver_request_total", &labels).unwrap_or(0.0))
}

/// A later read could not tell admission from the controller's patch.
async fn first_version_of_n2(admin: &User, since: &str) -> Result<Value> {
    let watch =
        format!("/api/v1/nodes?watch=1&timeoutSeconds=1&fieldSelector=metadata.name%3Dn2&resourceVersion={since}");
    let events = admin.kubectl(["get", "--raw", &watch]).ok().await?;
    let mut event: Value = serde_json::from_str(events.lines().next().context("no event")?)?;
    ensure!(event["type"] == "ADDED", "{event}");
    Ok(event["object"].take())
}

async fn a_service_answers_across_nodes_in_both_families(cluster: &RealCluster, blocks_of_n2: Blocks) -> Result<()> {
    cluster.route_pod_networks().await?;
    cluster.create(&web_pod("default", "web", "n2")).await?;
    let pod = wait_ready(cluster, "Pod", "web").await?;
    let web = service("web").spec(json!({
        "selector": {"app": "web"},
        "ports": [{"port": 80, "targetPort": 8080}],
        "ipFamilyPolicy": "RequireDualStack",
    }));
    let web = cluster.create(&web).await?;
    for (family, (block, pool)) in blocks_of_n2.iter().zip([SERVICE_POOL, SERVICE_POOL_V6]).enumerate() {
        let pod_ip: IpAddr = parse(&pod["status"]["podIPs"][family]["ip"])?;
        ensure!(block.contains(&pod_ip), "{pod_ip} is outside {block}");
        let cluster_ip: IpAddr = parse(&web["spec"]["clusterIPs"][family])?;
        ensure!(pool.parse::<IpNet>()?.contains(&cluster_ip), "{cluster_ip} is outside {pool}");
        let url = format!("http://{}/", SocketAddr::new(cluster_ip, 80));
        wait_for_answer(|| cluster.nodes[0].run("busybox"), &url, "n2").await?;
    }
    Ok(())
}

/// Kills each replica in turn, since the API server calls only one of them.
async fn a_crash_delays_creates_only(cluster: &RealCluster) -> Result<()> {
    let pods = replicas(cluster).await?;
    ensure!(pods.len() == 2, "{pods:?}");
    let crash = async {
        for pod in pods {
            let node = cluster.nodes.iter().find(|node| pod["spec"]["nodeName"] == node.name()).context("no node")?;
            let status = &pod["status"]["containerStatuses"][0];
            let id = status["containerID"].as_str().unwrap().trim_start_matches("containerd://");
            node.ctr().args(["tasks", "kill", "--signal=SIGKILL", id]).ok().await?;
            eventually("the replica is back", async || {
                let name = format!("{NAMESPACE}/{}", pod["metadata"]["name"].as_str().unwrap());
                let now = cluster.get("Pod", &name).await?;
                let restarted = now["status"]["containerStatuses"][0]["restartCount"] != status["restartCount"];
                ensure!(restarted && is_ready(&now), "{}", now["status"]);
                Ok(())
            })
            .await?;
        }
        Ok(())
    };
    for failure in load::during(cluster, "crash", crash).await? {
        ensure!(failure.contains(NO_ANSWER), "a create was refused: {failure}");
    }
    Ok(())
}

async fn an_upgrade_loses_no_create(cluster: &RealCluster, release: &str, mut values: Value) -> Result<()> {
    values["podAnnotations"] = json!({"release": release});
    let upgrade = async {
        helm(cluster, "upgrade", &values).await?;
        eventually("both replicas are new", async || {
            let pods = replicas(cluster).await?;
            let new = pods.iter().filter(|pod| pod["metadata"]["annotations"]["release"] == release && is_ready(pod));
            ensure!(new.count() == 2 && pods.len() == 2, "{pods:?}");
            Ok(())
        })
        .await
    };
    let earlier_calls = cluster.failed_webhook_calls().len();
    let failures = load::during(cluster, release, upgrade).await?;
    let calls = cluster.failed_webhook_calls().split_off(earlier_calls);
    ensure!(failures.is_empty(), "creates failed during the upgrade: {failures:#?}\n{calls:#?}");
    let log = cluster.helm(["test", "cadastre", "-n", NAMESPACE, "--logs", "--timeout=2m"]).ok().await?;
    ensure!(log.contains("the API server reaches the webhook"), "{log}");
    Ok(())
}

/// The nodes can reach no NetBox. To say so on a pool, the program needs its image, its mounts and its rights.
async fn the_program_for_netbox_runs(cluster: &RealCluster, values: Value) -> Result<()> {
    let manual = Manual::open("docs/guides/netbox.md", cluster)?.replacing("netbox.example.com", "127.0.0.1:9");
    let guide: Value = serde_saphyr::from_str(&manual.block("Set it up", "yaml", 0)?)?;
    let authority = cluster.get("ConfigMap", "default/kube-root-ca.crt").await?["data"]["ca.crt"].take();
    let ours = json!({"netbox": {"caBundle": authority}, "podAnnotations": {"release": "pod-network"}});
    manual.write("values.yaml", &values.with(guide).with(ours).to_string())?;
    manual.write("token.txt", "nbt_key.secret\n")?;
    manual.run("Set it up").await?;
    eventually("the pool says that NetBox cannot be reached", async || {
        let status = cluster.get("NodeCIDRPool", "default").await?["status"].take();
        ensure!(status["conditions"][1]["reason"] == "Unreachable", "{status}");
        Ok(())
    })
    .await
}

async fn each_service_has_its_own_address_and_claim(admin: &User) -> Result<()> {
    let claims = admin.list("IPAllocation", "").await?;
    let owners: HashMap<_, _> =
        claims.iter().map(|claim| (&claim["spec"]["address"], &claim["spec"]["owner"])).collect();
    let pool: IpNet = SERVICE_POOL.parse()?;
    let mut seen = HashSet::new();
    for service in
        admin.list("Service", "fieldSelector=metadata.namespace%3Ddefault,metadata.name!%3Dkubernetes").await?
    {
        let (name, address) = (service["metadata"]["name"].as_str().unwrap(), &service["spec"]["clusterIP"]);
        ensure!(pool.contains(&parse::<IpAddr>(address)?), "{name} has {address}, outside the pool");
        ensure!(seen.insert(address.clone()), "{address} was given twice");
        let owner = owners.get(address).and_then(|owner| owner.as_str());
        ensure!(owner == Some(&format!("service/default/{name}")), "{name} has {address}, claimed by {owner:?}");
    }
    ensure!(seen.len() > 30, "only {} Services were made", seen.len());
    Ok(())
}

async fn the_cluster_works_without_cadastre(cluster: &mut RealCluster, blocks_of_n2: Blocks) -> Result<()> {
    let scale = |count: &str| format!("scale deployment cadastre -n {NAMESPACE} --replicas={count}");
    cluster.kubectl(scale("0").split(' ')).ok().await?;
    eventually("no replica is left", async || {
        ensure!(replicas(cluster).await?.is_empty());
        Ok(())
    })
    .await?;
    let late = service("late");
    let refusal = cluster.create(&late).await.err().context("a pooled Service was admitted during the outage")?;
    ensure!(refusal.message.contains(NO_ANSWER) && refusal.message.contains("ServiceIPPool services"), "{refusal}");
    cluster.create(&namespace("unpooled")).await?;
    let unpooled = service("unpooled/web").spec(json!({"ipFamilyPolicy": "RequireDualStack"}));
    // The guard refuses the API server's pick if that falls in the pool.
    let unpooled = eventually("an unpooled Service is created", async || Ok(cluster.create(&unpooled).await?)).await?;
    for (address, pool) in addresses(&unpooled).iter().zip([SERVICE_POOL, SERVICE_POOL_V6]) {
        ensure!(!pool.parse::<IpNet>()?.contains(&address.parse::<IpAddr>()?), "{address} is in the pool");
    }

    cluster.nodes[1].start_kubelet().await?;
    ensure!(blocks(&wait_ready(cluster, "Node", "n2").await?)? == blocks_of_n2);
    cluster.create(&service("kube-system/dns")).await?;
    for namespace in ["kube-system", "default"] {
        cluster.create(&web_pod(namespace, "meanwhile", "n2")).await?;
        wait_ready(cluster, "Pod", &format!("{namespace}/meanwhile")).await?;
    }

    cluster.kubectl(scale("2").split(' ')).ok().await?;
    eventually("Cadastre is back", async || Ok(cluster.create(&late).await.map(drop)?)).await
}
