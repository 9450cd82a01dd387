//! `kubectl ipam`, through real kubectl. It runs as a user who has only the role `cadastre-editor`,
//! or `cadastre-viewer` where that should do.

mod assigning;
mod checking;
mod claims;
mod clusters;
mod cnis;
mod declared;
mod feel;
mod firewalls;
mod habits;
mod load_balancers;
mod looking;
mod moving;
mod moving_balancers;
mod older_installations;
mod pools;
mod service_cidrs;
mod turns;
mod validating;
mod warnings;

use anyhow::Result;
use cadastre_testkit::{Cadastre, Cluster, User, eventually, workspace};
use serde_json::{Value, json};

use crate::fixtures::*;

/// The chart's values in [`with_roles`].
fn values() -> Value {
    json!({"pods": {"galaxyCompat": true}})
}

async fn with_roles() -> Result<Scene> {
    let cadastre = Cadastre::options().short_grace().flags(["--galaxy-compat"]);
    let scene = Scene::start_with(Cluster::options(), cadastre.values(values())).await?;
    for role in ["viewer", "editor"] {
        let binding = object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", role).with(json!({
            "roleRef": {"kind": "ClusterRole", "name": format!("cadastre-{role}")},
            "subjects": [{"kind": "User", "name": role}],
        }));
        scene.create(&binding).await?;
        let user = scene.as_user(role, None).await?;
        eventually("the role is bound", async || Ok(user.list("IPAllocation", "").await?)).await?;
    }
    scene.create(&opted_in(namespace("shop")).labelled("team", "a")).await?;
    eventually("the API server knows that the namespace opted in", async || {
        anyhow::ensure!(scene.dry_run(&floating_pod("shop/probe")).await.is_err());
        Ok(())
    })
    .await?;
    Ok(scene)
}

/// Errors and warnings, as `SEVERITY REASON OWNER`. Each must say what to do.
fn faults(report: &Value) -> Vec<String> {
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] != "note");
    let line = |finding: &Value| {
        assert_ne!(text(&finding["advice"]), "", "{finding}");
        ["severity", "reason", "owner"].map(|field| text(&finding[field])).join(" ").trim_end().to_owned()
    };
    findings.map(line).collect()
}

fn on_node(name: &str) -> Value {
    json!({"nodeName": name})
}

/// Does the kubelet's part.
async fn run_on(user: &User, pod: &str, address: &str) -> Result<()> {
    let status = json!({"status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}});
    Ok(user.patch_status("Pod", pod, &status).await.map(drop)?)
}

/// What a neglected kubeadm cluster holds, beside a node `a` with the block 10.244.0.0/24.
async fn add_kubeadm_cluster_with_faults(cluster: &User) -> Result<()> {
    let config_map = |path, key: &str, text: &str| object("v1", "ConfigMap", path).with(json!({"data": {key: text}}));
    let manager = json!({"name": "main", "image": "none", "command": ["kcm", "--allocate-node-cidrs=true"]});
    for object in [
        node_with_blocks("b", &["10.244.0.128/25"]),
        node_with_blocks("c", &["10.96.5.0/24"]),
        node_with_blocks("d", &["10.244.200.0/24"]),
        node("e"),
        plain_pod("one").spec(on_node("a")),
        plain_pod("two").spec(on_node("a")),
        config_map("kube-system/kubeadm-config", "ClusterConfiguration", "networking:\n  podSubnet: 10.244.0.0/16\n"),
        config_map("kube-system/kube-flannel-cfg", "net-conf.json", r#"{"Network": "10.244.0.0/17"}"#),
        plain_pod("kube-system/kcm")
            .labelled("component", "kube-controller-manager")
            .spec(json!({"containers": [manager]})),
    ] {
        cluster.create(&object).await?;
    }
    for pod in ["one", "two"] {
        run_on(cluster, pod, "10.244.0.9").await?;
    }
    Ok(())
}

fn sample(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(workspace::root().join("crates/kubectl-ipam/samples").join(name))?)
}
