//! From a cluster with no pod network to an upgrade under load and an outage.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::real_nodes::{POD_NETWORK, RealCluster, bridge_network};
use cadastre_testkit::{NAMESPACE, User, eventually};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{bootstrap_values, explain, helm, is_ready, load, parse, wait_for_answer, wait_ready, web_pod};
use crate::fixtures::{Manifest, node, service};
use crate::harness::stand_alone;

stand_alone! {
    #[ignore] a_new_cluster_boots_on_cadastre_and_outlives_a_crash_an_upgrade_and_an_outage,
}

const SERVICE_POOL: &str = "10.96.16.0/20";

async fn a_new_cluster_boots_on_cadastre_and_outlives_a_crash_an_upgrade_and_an_outage() -> Result<()> {
    let mut cluster = RealCluster::start(&bridge_network()).await?;
    let result = async {
        let first = the_first_node_gets_its_block(&mut cluster).await?;
        let second = a_second_node_is_born_with_its_block(&mut cluster).await?;
        ensure!(!first.contains(&second) && !second.contains(&first), "{first} overlaps {second}");
        a_service_answers_across_nodes(&cluster, second).await?;
        helm(&cluster, "upgrade", &values(2)).await?;
        a_crash_delays_creates_only(&cluster).await?;
        an_upgrade_loses_no_create(&cluster, "host-network", values(2)).await?;
        an_upgrade_loses_no_create(&cluster, "pod-network", default_network(values(2))).await?;
        each_service_has_its_own_address_and_claim(&cluster).await?;
        the_cluster_works_without_cadastre(&mut cluster, second).await
    }
    .await;
    explain(&cluster, result).await
}

fn values(replicas: u32) -> Value {
    let mut values = bootstrap_values();
    values["replicaCount"] = replicas.into();
    values["pools"]["service"] = json!({"services": {"ranges": [SERVICE_POOL]}});
    values
}

/// The chart's defaults, under which replicas have pod IPs and reach the API server through its Service.
fn default_network(mut values: Value) -> Value {
    values.as_object_mut().unwrap().retain(|key, _| key != "hostNetwork" && key != "apiServer");
    values
}

/// kube-proxy is not running, so the API server cannot even call the webhook.
async fn the_first_node_gets_its_block(cluster: &mut RealCluster) -> Result<IpNet> {
    cluster.nodes[0].start_kubelet().await?;
    let node = cluster.get("Node", "n1").await?;
    ensure!(node["spec"]["podCIDR"].is_null() && !is_ready(&node), "{node}");

    helm(cluster, "install", &values(1)).await?;
    let block = parse(&wait_ready(cluster, "Node", "n1").await?["spec"]["podCIDR"])?;
    ensure!(POD_NETWORK.parse::<IpNet>()?.contains(&block), "{block}");
    Ok(block)
}

async fn a_second_node_is_born_with_its_block(cluster: &mut RealCluster) -> Result<IpNet> {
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
    let block = parse(&born["spec"]["podCIDR"]).context("n2 was born without a block")?;
    wait_ready(cluster, "Node", "n2").await?;

    let before = repeated_node_creates(cluster).await?;
    cluster.nodes[1].start_kubelet().await?;
    eventually("the restarted kubelet has registered again", async || {
        ensure!(repeated_node_creates(cluster).await? > before);
        Ok(())
    })
    .await?;
    let claims = cluster.list("IPAllocation", "").await?;
    ensure!(claims.iter().filter(|claim| claim["spec"]["owner"] == "node/n2").count() == 1, "{claims:?}");
    let node = wait_ready(cluster, "Node", "n2").await?;
    ensure!(node["metadata"]["uid"] == born["metadata"]["uid"] && node["spec"]["podCIDR"] == born["spec"]["podCIDR"]);
    cluster.nodes[1].start_kube_proxy().await?;
    Ok(block)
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

async fn a_service_answers_across_nodes(cluster: &RealCluster, block_of_n2: IpNet) -> Result<()> {
    cluster.route_pod_networks().await?;
    cluster.create(&web_pod("default", "web", "n2")).await?;
    let pod_ip: IpAddr = parse(&wait_ready(cluster, "Pod", "web").await?["status"]["podIP"])?;
    ensure!(block_of_n2.contains(&pod_ip), "{pod_ip} is outside {block_of_n2}");

    let web = service("web").spec(json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}));
    let cluster_ip: IpAddr = parse(&cluster.create(&web).await?["spec"]["clusterIP"])?;
    ensure!(SERVICE_POOL.parse::<IpNet>()?.contains(&cluster_ip), "{cluster_ip} is outside the pool");
    wait_for_answer(|| cluster.nodes[0].run("busybox"), &format!("http://{cluster_ip}/"), "n2").await
}

async fn replicas(admin: &User) -> Result<Vec<Value>> {
    let mut pods = admin.list("Pod", "labelSelector=pod-template-hash").await?;
    pods.retain(|pod| pod["metadata"]["namespace"] == NAMESPACE);
    Ok(pods)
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
        ensure!(failure.contains("failed calling webhook"), "a create was refused: {failure}");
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
    let failures = load::during(cluster, release, upgrade).await?;
    ensure!(failures.is_empty(), "creates failed during the upgrade: {failures:#?}");
    let log = cluster.helm(["test", "cadastre", "-n", NAMESPACE, "--logs", "--timeout=2m"]).ok().await?;
    ensure!(log.contains("the API server reaches the webhook"), "{log}");
    Ok(())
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

async fn the_cluster_works_without_cadastre(cluster: &mut RealCluster, block_of_n2: IpNet) -> Result<()> {
    let scale = |count: &str| format!("scale deployment cadastre -n {NAMESPACE} --replicas={count}");
    cluster.kubectl(scale("0").split(' ')).ok().await?;
    eventually("no replica is left", async || {
        ensure!(replicas(cluster).await?.is_empty());
        Ok(())
    })
    .await?;
    let late = service("late");
    let refusal = cluster.create(&late).await.err().context("a Service was admitted during the outage")?;
    ensure!(refusal.message.contains("failed calling webhook"), "{refusal}");

    cluster.nodes[1].start_kubelet().await?;
    ensure!(parse::<IpNet>(&wait_ready(cluster, "Node", "n2").await?["spec"]["podCIDR"])? == block_of_n2);
    cluster.create(&service("kube-system/dns")).await?;
    for namespace in ["kube-system", "default"] {
        cluster.create(&web_pod(namespace, "meanwhile", "n2")).await?;
        wait_ready(cluster, "Pod", &format!("{namespace}/meanwhile")).await?;
    }

    cluster.kubectl(scale("2").split(' ')).ok().await?;
    eventually("Cadastre is back", async || Ok(cluster.create(&late).await.map(drop)?)).await
}
