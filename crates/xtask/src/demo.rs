//! A tour of Cadastre on a throwaway control plane.

use anyhow::{Result, bail, ensure};
use cadastre_testkit::tools::{self, Program};
use cadastre_testkit::{Cadastre, Cluster, Kubelet, eventually, workspace};
use tokio::signal::unix::{SignalKind, signal};

const POOLS: &str = "\
apiVersion: ipam.cadastre.dev/v1
kind: NodeCIDRPool
metadata: {name: general}
spec:
  ipv4: {cidrs: [10.244.0.0/20], blockSize: 24}
  ipv6: {cidrs: ['fd00:244::/56'], blockSize: 64}
---
apiVersion: ipam.cadastre.dev/v1
kind: NodeCIDRPool
metadata: {name: edge}
spec:
  ipv4: {cidrs: [10.245.0.0/24], blockSize: 26}
  nodeSelector:
    nodeSelectorTerms:
      - matchExpressions: [{key: site, operator: In, values: [edge]}]
---
apiVersion: ipam.cadastre.dev/v1
kind: ServiceIPPool
metadata: {name: shop}
spec:
  ranges: [10.96.1.10-10.96.1.11]
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: shop}
---
apiVersion: ipam.cadastre.dev/v1
kind: PodIPPool
metadata: {name: databases}
spec:
  subnet: 10.9.0.0/24
  ranges: [10.9.0.10-10.9.0.19]
  gateway: 10.9.0.1
  releasePolicy: WithWorkload
---
apiVersion: ipam.cadastre.dev/v1
kind: LoadBalancerIPPool
metadata: {name: public}
spec:
  ranges: [192.0.2.10-192.0.2.19]
  delivery: Status
";

const BALANCERS: &str = "\
apiVersion: v1
kind: Service
metadata: {name: ingress}
spec:
  type: LoadBalancer
  ports: [{port: 443}]
---
apiVersion: v1
kind: Service
metadata:
  name: smtp
  annotations: {ipam.cadastre.dev/sharing-key: mail}
spec:
  type: LoadBalancer
  ports: [{port: 25}]
---
apiVersion: v1
kind: Service
metadata:
  name: imap
  annotations: {ipam.cadastre.dev/sharing-key: mail}
spec:
  type: LoadBalancer
  ports: [{port: 993}]
";

const DATABASE: &str = "\
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db, ipam.cadastre.dev/floating-ip: 'true'}
    spec:
      containers: [{name: db, image: postgres}]
";

const PLAIN_NODE: &str = "\
apiVersion: v1
kind: Node
metadata: {name: worker-3}
";

#[derive(clap::Args)]
pub struct Args {
    /// Stay up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    crate::cargo::build_programs()?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Dropping the demo ends its processes and removes its folder.
    tokio::select! {
        result = demo(args.keep) => result?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    println!("\nStopped the control plane and removed its files.");
    Ok(())
}

async fn demo(keep: bool) -> Result<()> {
    say("Starting etcd and a Kubernetes control plane on loopback.");
    let cluster = Cluster::options().scheduler().controller_manager().quiet().start().await?;
    say("Installing the chart with Helm, and starting ipam-webhook.");
    let cadastre = Cadastre::start(&cluster).await?;

    say("Creating five pools.");
    println!("{POOLS}");
    kubectl(&cluster, "apply -f -", POOLS).await?;
    eventually("the pools are ready", async || {
        let wait = "wait --for=condition=Ready --all nodecidrpools,serviceippools,podippools,loadbalancerippools";
        cluster.kubectl(wait.split(' ')).ok().await
    })
    .await?;

    kubectl(&cluster, "create namespace shop", "").await?;
    kubectl(&cluster, "label namespace shop ipam.cadastre.dev/pod-ips=enabled", "").await?;

    say("Three simulated kubelets register, and kubectl creates a fourth Node. Each is born with its blocks.");
    let mut kubelets = Vec::new();
    for (host, (name, site)) in (1..).zip([("worker-1", "main"), ("worker-2", "main"), ("edge-1", "edge")]) {
        let kubelet = Kubelet::new(&cluster, name).await?.label("site", site).address(&format!("10.8.0.{host}"));
        kubelets.push(kubelet.start().await?);
    }
    kubectl(&cluster, "create -f -", PLAIN_NODE).await?;
    kubectl(&cluster, "get nodes -o custom-columns=NAME:.metadata.name,BLOCKS:.spec.podCIDRs", "").await?;

    say("Services in the namespace shop draw from its pool of two.");
    kubectl(&cluster, "create service clusterip web --tcp=80 -n shop", "").await?;
    kubectl(&cluster, "create service clusterip db --tcp=5432 -n shop", "").await?;
    kubectl(&cluster, "get services -n shop", "").await?;

    say("A third is refused.");
    refused(&cluster, "create service clusterip cache --tcp=6379 -n shop").await?;

    share_a_public_address(&cluster).await?;
    move_a_database(&cluster).await?;

    say("The plugin reads the ledger.");
    for line in ["ipam pools", "ipam list -A", "ipam whois 10.96.1.10"] {
        kubectl(&cluster, line, "").await?;
    }
    let edge = cluster.get("Node", "edge-1").await?;
    let Some((network, _)) = edge["spec"]["podCIDR"].as_str().and_then(|block| block.split_once('/')) else {
        bail!("edge-1 has no block:\n{}", cadastre.log());
    };
    let pod = std::net::Ipv4Addr::from_bits(network.parse::<std::net::Ipv4Addr>()?.to_bits() + 7);
    kubectl(&cluster, &format!("ipam whois {pod}"), "").await?;

    say("It also remembers who had an address before.");
    kubectl(&cluster, "ipam history 10.9.0.10 -o wide", "").await?;

    if keep {
        say("The cluster stays up until Ctrl-C. To use it from another terminal:");
        let tools = tools::fetch(Program::Kubectl).await?.with_file_name("");
        println!("export KUBECONFIG='{}'", cluster.kubeconfig().display());
        println!("export PATH='{}:{}':\"$PATH\"", workspace::build_dir()?.display(), tools.display());
        std::future::pending::<()>().await;
    }
    Ok(())
}

async fn share_a_public_address(cluster: &Cluster) -> Result<()> {
    say("Services of type LoadBalancer get public addresses. Two with one sharing key and different ports share one.");
    println!("{BALANCERS}");
    kubectl(cluster, "create namespace front", "").await?;
    kubectl(cluster, "apply -n front -f -", BALANCERS).await?;
    eventually("each status shows its address", async || {
        for service in cluster.list("Service", "fieldSelector=metadata.namespace%3Dfront").await? {
            ensure!(service["status"]["loadBalancer"]["ingress"].is_array(), "{service}");
        }
        Ok(())
    })
    .await?;
    kubectl(cluster, "get services -n front", "").await
}

async fn move_a_database(cluster: &Cluster) -> Result<()> {
    let node_once_running = async |other_than: &str| {
        let pod = eventually("the pod runs", async || {
            let pod = cluster.get("Pod", "shop/db-0").await?;
            ensure!(pod["status"]["phase"] == "Running" && pod["spec"]["nodeName"] != other_than, "{pod}");
            Ok(pod)
        })
        .await?;
        kubectl(
            cluster,
            "get pods -n shop -o custom-columns=NAME:.metadata.name,NODE:.spec.nodeName,IP:.status.podIP",
            "",
        )
        .await?;
        anyhow::Ok(pod["spec"]["nodeName"].as_str().unwrap_or_default().to_owned())
    };
    say("A StatefulSet asks for a floating IP.");
    println!("{DATABASE}");
    kubectl(cluster, "apply -n shop -f -", DATABASE).await?;
    let node = node_once_running("").await?;

    say("Its pod keeps that IP on another node.");
    kubectl(cluster, &format!("cordon {node}"), "").await?;
    // kubectl can mistake a prompt replacement for the old pod, and would wait for ever.
    kubectl(cluster, "delete pod db-0 -n shop --wait=false", "").await?;
    node_once_running(&node).await.map(drop)
}

fn say(text: &str) {
    println!("\n# {text}");
}

async fn kubectl(cluster: &Cluster, line: &str, stdin: &str) -> Result<()> {
    println!("$ kubectl {line}");
    print!("{}", cluster.kubectl(line.split(' ')).stdin(stdin).ok().await?);
    Ok(())
}

async fn refused(cluster: &Cluster, line: &str) -> Result<()> {
    println!("$ kubectl {line}");
    let output = cluster.kubectl(line.split(' ')).output().await?;
    print!("{}", output.stderr);
    ensure!(output.code != 0, "that should have been refused");
    Ok(())
}
