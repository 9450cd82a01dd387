//! The commands of docs/guides/migrate.md, there and back, against the real built-in allocator.

use std::collections::HashSet;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::tools::{self, Program};
use cadastre_testkit::{NAMESPACE, Port, User, eventually};
use serde_json::{Value, json};
use tokio::process::Child;

use super::installed::{cluster_with_rollouts, run_deployment};
use crate::fixtures::*;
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
    let (cluster, listen) = (cluster_with_rollouts().await?, Port::reserve()?);
    // There are no nodes to run replicas on, so the test runs the Deployment's command after each rollout.
    let outside = format!("--set replicaCount=0 --set webhook.url=https://{}", listen.address());
    let manual = Manual::open("docs/guides/migrate.md", &cluster)?
        .replacing("--set image.repository=registry.example.com/cadastre", &outside);
    let roll_out = async |mut old: Child| {
        old.kill().await?;
        run_deployment(&cluster, NAMESPACE, &listen).await
    };

    let mut allocator = built_in_allocator(&cluster).await?;
    cluster.create(&kubeadm_config("")).await?;
    cluster.create(&node("old")).await?;
    let web = cluster.create(&service_at("web", "10.96.200.7")).await?;
    let old = block_of(&cluster, "old").await?;
    manual.run("1. Audit").await?;

    manual.step("2. Observe", 0)?.ok().await?;
    let webhook = run_deployment(&cluster, NAMESPACE, &listen).await?;
    assert_says(&manual.step("2. Observe", 1)?.ok().await?, &["10.244.0.0/16"]);
    import_a_cluster_cidr(&cluster, &manual).await?;
    assert_eq!(cluster.create(&node("observed")).await?["spec"]["podCIDR"], Value::Null);
    block_of(&cluster, "observed").await?;
    assert_says(&cluster.kubectl(["ipam", "whois", &addresses(&web)[0]]).ok().await?, &["service/default/web"]);

    allocator.kill().await?;
    let off = "controllerManager: {extraArgs: [{name: allocate-node-cidrs, value: 'false'}]}";
    cluster.replace(&kubeadm_config(off)).await?;
    manual.step("4. Enforce", 0)?.ok().await?;
    cluster.create(&node("between")).await?;
    manual.step("4. Enforce", 1)?.ok().await?;
    let webhook = roll_out(webhook).await?;
    eventually("nodes are born with blocks", async || {
        ensure!(cluster.dry_run(&node("probe")).await?["spec"]["podCIDR"].is_string());
        Ok(())
    })
    .await?;
    assert!(cluster.create(&node("enforced")).await?["spec"]["podCIDR"].is_string());
    block_of(&cluster, "between").await?;
    give_a_tenant_its_pool(&cluster, &manual).await?;

    manual.run("Going back").await?;
    let mut webhook = roll_out(webhook).await?;
    webhook.kill().await?;
    let outside_its_pool = service_at("shop/free", "10.96.201.1");
    eventually("Services are not enforced", async || Ok(cluster.create(&outside_its_pool).await?)).await?;
    let _allocator = built_in_allocator(&cluster).await?;
    cluster.create(&node("back")).await?;
    let mut blocks = HashSet::new();
    for name in ["old", "observed", "between", "enforced", "back"] {
        assert!(blocks.insert(block_of(&cluster, name).await?), "{name} shares its block");
    }
    assert_eq!(block_of(&cluster, "old").await?, old);

    Manual::open("docs/guides/uninstall.md", &cluster)?.run("Uninstall").await?;
    for kind in ["CustomResourceDefinition", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] {
        assert_eq!(cluster.list(kind, "").await?, [] as [Value; 0], "{kind}");
    }
    install_again_outside_the_cluster(&cluster, &listen).await
}

async fn import_a_cluster_cidr(admin: &User, manual: &Manual) -> Result<()> {
    let name = "clustercidrs.networking.x-k8s.io";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name).spec(json!({
        "group": "networking.x-k8s.io",
        "scope": "Cluster",
        "names": {"kind": "ClusterCIDR", "plural": "clustercidrs"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }));
    admin.create(&crd).await?;
    let on_the_edge = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "edge", "operator": "Exists"}]}]});
    let spec = json!({"ipv4": "10.250.0.0/20", "perNodeHostBits": 8, "nodeSelector": on_the_edge});
    let cidr = object("networking.x-k8s.io/v1", "ClusterCIDR", "edge").spec(spec);
    eventually("ClusterCIDRs are served", async || Ok(admin.create(&cidr).await?)).await?;
    manual.step("2. Observe", 2)?.ok().await?;
    assert_eq!(admin.get(NODE_POOL, "edge").await?["spec"]["ipv4"]["cidrs"], json!(["10.250.0.0/20"]));
    admin.kubectl(["delete", "crd", name]).ok().await.map(drop)
}

async fn give_a_tenant_its_pool(admin: &User, manual: &Manual) -> Result<()> {
    admin.create(&namespace("shop").labelled("team", "shop")).await?;
    let earlier = service_at("shop/earlier", "10.96.200.8");
    eventually("Services are served", async || Ok(admin.create(&earlier).await?)).await?;
    assert_says(&manual.run("5. Give tenants pools").await?, &["OutsideItsPools", "10.96.200.8"]);
    let range: ipnet::IpNet = text(&admin.get(SERVICE_POOL, "shop").await?["spec"]["ranges"][0]).parse()?;
    eventually("the pool serves its tenant", async || {
        let address: std::net::IpAddr = addresses(&admin.dry_run(&service("shop/new")).await?)[0].parse()?;
        ensure!(range.contains(&address), "{address} is outside {range}");
        Ok(())
    })
    .await
}

/// Nothing that the uninstall leaves may stand in the way.
async fn install_again_outside_the_cluster(admin: &User, listen: &Port) -> Result<()> {
    let manual = Manual::open("docs/guides/install.md", admin)?
        .replacing("127.0.0.1:8443", &listen.address().to_string())
        .replacing("127.0.0.1:9090", "127.0.0.1:0");
    manual.step("Outside the cluster", 0)?.ok().await?;
    let account = admin.as_service_account(NAMESPACE, "cadastre").await?;
    let manual = manual.replacing("FILE", &account.kubeconfig().to_string_lossy());
    let _webhook = manual.step("Outside the cluster", 1)?.into_command()?.stderr(Stdio::null()).spawn()?;
    let pool = node_pool("again", "10.251.0.0/24", 24);
    eventually("pools are served", async || Ok(admin.create(&pool).await?)).await?;
    eventually("the webhook serves", async || {
        ensure!(admin.dry_run(&node("probe")).await?["spec"]["podCIDR"] == "10.251.0.0/24");
        Ok(())
    })
    .await
}
