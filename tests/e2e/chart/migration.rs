//! The steps of docs/migrate.md, there and back, against the real built-in allocator.

use std::collections::HashSet;
use std::process::Stdio;

use anyhow::{Context, Result};
use cadastre_testkit::tools::{self, Program};
use cadastre_testkit::{Cadastre, Cluster, NAMESPACE, User, eventually};
use serde_json::{Value, json};
use tokio::process::Child;

use crate::fixtures::{Manifest, node, object, service};
use crate::harness::stand_alone;

stand_alone! {
    a_live_cluster_moves_over_and_back_with_no_node_renumbered,
}

async fn built_in_allocator(admin: &User) -> Result<Child> {
    let mut command = admin
        .run(tools::fetch(Program::KubeControllerManager).await?)
        .args(["--controllers=node-ipam-controller", "--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16"])
        .args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"])
        .arg(admin.kubeconfig())
        .into_command()?;
    Ok(command.stderr(Stdio::null()).spawn()?)
}

/// Where kubeadm records the pod network, which the proposed pools are made to fit.
fn kubeadm_config(overrides: &str) -> Value {
    let settings = format!("networking: {{podSubnet: 10.244.0.0/16}}\n{overrides}");
    object("v1", "ConfigMap", "kube-system/kubeadm-config").with(json!({"data": {"ClusterConfiguration": settings}}))
}

async fn block_of(admin: &User, name: &str) -> Result<String> {
    eventually("the node has a block", async || {
        Ok(admin.get("Node", name).await?["spec"]["podCIDR"].as_str().context("none yet")?.to_owned())
    })
    .await
}

async fn a_live_cluster_moves_over_and_back_with_no_node_renumbered() -> Result<()> {
    let cluster = Cluster::start().await?;
    let mut allocator = built_in_allocator(&cluster).await?;
    cluster.create(&kubeadm_config("")).await?;
    cluster.create(&node("old")).await?;
    let web = cluster.create(&service("web")).await?;
    let old = block_of(&cluster, "old").await?;
    cluster.kubectl(["ipam", "check"]).ok().await?;

    let observe = json!({"mode": "observe"});
    let options = Cadastre::options().flags(["--node-mode=observe", "--service-mode=observe"]);
    let mut cadastre = options.values(json!({"nodes": observe, "services": observe})).install(&cluster).await?;
    cadastre.spawn()?;
    cadastre.wait_ready().await?;
    let proposal = cluster.kubectl(["ipam", "import", "--from-cluster", "--dry-run", "-o", "yaml"]).ok().await?;
    cluster.kubectl(["apply", "-f", "-"]).stdin(proposal).ok().await?;
    assert_eq!(cluster.create(&node("observed")).await?["spec"]["podCIDR"], Value::Null);
    block_of(&cluster, "observed").await?;
    let holder = cluster.kubectl(["ipam", "whois", web["spec"]["clusterIP"].as_str().unwrap()]).ok().await?;
    assert!(holder.contains("service/default/web"), "{holder}");

    allocator.kill().await?;
    let off = "controllerManager: {extraArgs: [{name: allocate-node-cidrs, value: 'false'}]}";
    cluster.replace(&kubeadm_config(off)).await?;
    cluster.create(&node("between")).await?;
    cadastre.upgrade(&json!({})).ok().await?;
    cadastre.flags.clear();
    cadastre.restart().await?;
    assert!(cluster.create(&node("enforced")).await?["spec"]["podCIDR"].is_string());
    block_of(&cluster, "between").await?;
    cluster.kubectl(["ipam", "check"]).ok().await?;

    cluster.helm(["uninstall", "cadastre", "-n", NAMESPACE]).ok().await?;
    cadastre.kill();
    let _allocator = built_in_allocator(&cluster).await?;
    cluster.create(&node("back")).await?;
    let mut blocks = HashSet::new();
    for name in ["old", "observed", "between", "enforced", "back"] {
        assert!(blocks.insert(block_of(&cluster, name).await?), "{name} shares its block");
    }
    assert_eq!(block_of(&cluster, "old").await?, old);

    let manual = std::fs::read_to_string(cadastre_testkit::workspace::root().join("docs/operations.md"))?;
    let purge = manual.split("```").find(|block| block.contains("kubectl delete crd")).context("no purge steps")?;
    cluster.run("sh").args(["-ec", purge.trim_start_matches("sh")]).ok().await?;
    assert_eq!(cluster.list("CustomResourceDefinition", "").await?, [] as [Value; 0]);
    Ok(())
}
