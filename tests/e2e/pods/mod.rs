//! Floating pod IPs. Unless a path says otherwise, pods are in the namespace `default`, which has opted in.

mod allocation;
mod copies;
mod delivery;
mod faults;
mod found;
mod guide;
mod owners;
mod tenure;
mod workloads;

use anyhow::Result;
use cadastre_testkit::{Cadastre, CadastreOptions, Cluster, ClusterOptions, Kubelet, Refusal, eventually};
use serde_json::{Value, json};

use crate::fixtures::*;

/// Two nodes, each in a subnet of its own.
const NODES: [(&str, &str); 2] = [("east", "10.8.1.5"), ("west", "10.8.2.5")];

fn pod_on(node: &str, path: &str) -> Value {
    floating_pod(path).spec(json!({"nodeName": node}))
}

/// The /24 that an IPv4 range begins in.
fn subnet_of(range: &str) -> String {
    format!("{}.0/24", range.split('.').take(3).collect::<Vec<_>>().join("."))
}

fn east_pool(range: &str) -> Value {
    pod_pool("east", &subnet_of(range), range).spec(json!({"nodeSubnets": ["10.8.1.0/24"]}))
}

fn west_pool(range: &str) -> Value {
    pod_pool("west", &subnet_of(range), range).spec(json!({"nodeSubnets": ["10.8.2.0/24"]}))
}

/// One that works on every node.
fn flat_pool(range: &str, policy: &str) -> Value {
    pod_pool("flat", &subnet_of(range), range).spec(json!({"releasePolicy": policy}))
}

/// Does the scheduler's part, and returns the pod as it is then.
async fn bind(scene: &Scene, name: &str, node: &str) -> Result<Value, Refusal> {
    scene.request("POST", &format!("{}/binding", scene.path("Pod", name).await?), Some(&binding(name, node))).await?;
    scene.get("Pod", name).await
}

async fn start(cluster: ClusterOptions, cadastre: CadastreOptions) -> Result<Scene> {
    let mut scene = Scene::start_with(cluster, cadastre).await?;
    scene.patch("Namespace", "default", &opted_in(json!({}))).await?;
    eventually("the API server knows that the namespace opted in", async || {
        let answer = scene.dry_run(&floating_pod("probe")).await;
        anyhow::ensure!(answer.as_ref().is_err_and(|refusal| refusal.message.contains("NoPool")), "{answer:?}");
        Ok(())
    })
    .await?;
    for (name, _) in NODES {
        scene.keep("Node", name);
    }
    Ok(scene)
}

/// The test itself binds and ends pods, so it decides the order of events.
async fn without_controllers() -> Result<Scene> {
    let cadastre = Cadastre::options().short_grace().flags(["--galaxy-compat"]);
    let scene = start(Cluster::options(), cadastre.values(json!({"pods": {"galaxyCompat": true}}))).await?;
    for (name, address) in NODES {
        scene.create(&node_at(name, address)).await?;
    }
    Ok(scene)
}

async fn start_with_controllers(cadastre: CadastreOptions) -> Result<Scene> {
    let controllers = "--controllers=deployment,replicaset,statefulset,daemonset,job,cronjob,garbagecollector,serviceaccount,nodelifecycle";
    let flags = [controllers, "--kube-api-qps=500", "--kube-api-burst=500", "--use-service-account-credentials=false"];
    let mut scene = start(Cluster::options().scheduler().controller_manager_flags(flags), cadastre).await?;
    for (name, address) in NODES {
        let kubelet = Kubelet::new(&scene, name).await?.address(address).ready_without_block().start().await?;
        scene.kubelets.push(kubelet);
    }
    Ok(scene)
}

async fn with_controllers() -> Result<Scene> {
    start_with_controllers(Cadastre::options().short_grace()).await
}

async fn with_controllers_and_two_replicas() -> Result<Scene> {
    start_with_controllers(Cadastre::options().replicas(2)).await
}
