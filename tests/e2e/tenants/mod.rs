//! A cluster that tenants share. Each has the stock role `admin` in its own namespace, and no other right.
//!
//! There are two replicas, with the usual claim grace.

mod fields;
mod onboarding;
mod quotas;
mod shares;
mod views;

use anyhow::{Result, ensure};
use cadastre_testkit::{Cadastre, Cluster, Refusal, User, eventually};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::fixtures::*;

const ALPHA: &str = "alpha";
const BETA: &str = "beta";
const NODE: &str = "worker";

async fn with_tenants() -> Result<Scene> {
    let controllers = "--controllers=clusterrole-aggregation,namespace,resourcequota,serviceaccount";
    let flags = [controllers, "--kube-api-qps=500", "--kube-api-burst=500", "--use-service-account-credentials=false"];
    let mut scene =
        Scene::start_with(Cluster::options().controller_manager_flags(flags), Cadastre::options().replicas(2)).await?;
    for name in [ALPHA, BETA] {
        add_namespace(&scene, name).await?;
        grant(&scene, name, "admin", name).await?;
    }
    scene.create(&node_at(NODE, "10.8.1.5")).await?;
    scene.keep("Node", NODE);
    Ok(scene)
}

/// It is labelled as a tenant's, and may have floating IPs.
async fn add_namespace(scene: &Scene, name: &str) -> Result<()> {
    scene.create(&opted_in(namespace(name)).labelled("tenant", "yes")).await?;
    eventually("the API server knows that the namespace opted in", async || {
        scene.get("ServiceAccount", &format!("{name}/default")).await?;
        let answer = scene.dry_run(&floating_pod(&format!("{name}/probe")).asking("pool", "absent")).await;
        ensure!(answer.as_ref().is_err_and(|refusal| refusal.message.contains("UnknownPool")), "{answer:?}");
        Ok(())
    })
    .await
}

/// Gives the user a cluster role in one namespace alone.
async fn grant(scene: &Scene, user: &str, role: &str, namespace: &str) -> Result<User> {
    let binding = object("rbac.authorization.k8s.io/v1", "RoleBinding", &format!("{namespace}/{user}"));
    let binding = binding
        .with(json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": user}]}));
    scene.create(&binding).await?;
    let user = scene.as_user(user, None).await?;
    let summaries = format!("/apis/ipam.cadastre.dev/v1/namespaces/{namespace}/ipnamespacesummaries");
    eventually("the role is in force", async || {
        user.get("Namespace", namespace).await?;
        Ok(user.request("GET", &summaries, None).await?)
    })
    .await?;
    Ok(user)
}

/// The users who have the names of their namespaces.
async fn tenants(scene: &Scene) -> Result<(User, User)> {
    Ok((scene.as_user(ALPHA, None).await?, scene.as_user(BETA, None).await?))
}

fn for_tenants() -> Value {
    json!({"namespaceSelector": {"matchLabels": {"tenant": "yes"}}})
}

/// Waits until every replica has seen an edit, and not only the one that wrote the pool's status.
async fn until_all_replicas(scene: &Scene, metric: &str, pool: &str, wanted: f64) -> Result<()> {
    eventually(&format!("{metric} of {pool} is {wanted} on every replica"), async || {
        for replica in &scene.cadastre.replicas {
            let found = replica.metrics().await?.get(metric, &[("pool", pool), ("family", "IPv4")]);
            ensure!(found == Some(wanted), "{found:?}");
        }
        Ok(())
    })
    .await
}

async fn add_pool(scene: &Scene, pool: &Value) -> Result<()> {
    scene.add_pool(pool).await?;
    eventually("every replica has the pool ready", async || {
        for replica in &scene.cadastre.replicas {
            let ready =
                replica.metrics().await?.get("cadastre_pool_ready", &[("pool", text(&pool["metadata"]["name"]))]);
            ensure!(ready == Some(1.0), "{ready:?}");
        }
        Ok(())
    })
    .await
}

/// Sends all the creates at once, and returns the objects that were stored and the refusals.
async fn burst(user: &User, objects: impl Iterator<Item = Value>) -> (Vec<Value>, Vec<Refusal>) {
    let (mut stored, mut refusals) = (Vec::new(), Vec::new());
    for result in join_all(objects.map(async |object| user.create(&object).await)).await {
        match result {
            Ok(object) => stored.push(object),
            Err(refusal) => refusals.push(refusal),
        }
    }
    (stored, refusals)
}

fn services(namespace: &str, count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(move |number| service(&format!("{namespace}/s{number}")))
}

/// Creates and deletes the object, and returns its address once that is held.
async fn hold(scene: &Scene, user: &User, object: &Value) -> Result<String> {
    let address = addresses(&user.create(object).await?).concat();
    let path = format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
    user.force_delete(text(&object["kind"]), &path).await?;
    scene.until_held(&address).await?;
    Ok(address)
}

fn pod_on_the_node(path: &str) -> Value {
    floating_pod(path).spec(json!({"nodeName": NODE}))
}
