//! What `explain` says of pods that wait for a node, and of workloads.

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use serde_json::{Value, json};

use super::until_running;
use crate::fixtures::*;
use crate::harness::scenarios;
use crate::pods::{east_pool, pod_on, west_pool, workloads::workload};

scenarios! {
    on crate::pods::without_controllers:
    a_pending_pod_is_explained_with_the_affinity_that_it_has,
    any_kind_with_a_pod_template_is_explained,
}

scenarios! {
    on crate::pods::with_controllers:
    a_workload_is_explained_with_what_it_holds_and_with_its_pending_pod,
}

fn ipam(scene: &Scene) -> Ipam {
    Ipam((**scene).clone())
}

async fn until_nodes_are(scene: &Scene, line: &str, code: i32, nodes: &[&str]) -> Result<Value> {
    eventually(&format!("{line} names {nodes:?}"), async || {
        let output = ipam(scene).run(&format!("explain {line} -o json")).output().await?;
        let answer = serde_json::from_str::<Value>(&output.stdout)?["items"][0].take();
        ensure!(output.code == code && answer["nodes"] == json!(nodes), "{answer}");
        Ok(answer)
    })
    .await
}

async fn a_pending_pod_is_explained_with_the_affinity_that_it_has(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.70.1.10")).await?;
    scene.create(&floating_pod("early")).await?;
    scene.add_pool(&west_pool("10.70.2.10").spec(json!({"priority": 1}))).await?;
    scene.create(&floating_pod("late")).await?;
    let answer = until_nodes_are(scene, "pod/early", 0, &["east"]).await?;
    assert_eq!(answer["addresses"][0]["address"], "10.70.1.10");
    until_nodes_are(scene, "pod/late", 0, &["east", "west"]).await?;
    ipam(scene).done("explain pod/early --node west", &["would not choose node west"]).await?;

    let tainted = node_at("tainted", "10.8.2.6").spec(json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]}));
    scene.create(&tainted).await?;
    scene.create(&node_at("cordoned", "10.8.2.7").spec(json!({"unschedulable": true}))).await?;
    scene
        .create(&floating_pod("tolerant").spec(json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]})))
        .await?;
    scene.create(&floating_pod("picky").spec(json!({"nodeSelector": {"disk": "ssd"}}))).await?;
    scene.create(&pod_on("east", "rival")).await?;
    until_nodes_are(scene, "pod/late", 0, &["west"]).await?;
    until_nodes_are(scene, "pod/tolerant", 0, &["tainted", "west"]).await?;
    assert_says(text(&until_nodes_are(scene, "pod/picky", 1, &[]).await?["message"]), &["disk=ssd"]);
    let stuck = until_nodes_are(scene, "pod/early", 1, &[]).await?;
    assert_says(&stuck.to_string(), &["(Exhausted)", "delete the pod"]);

    scene.kubectl(["create", "rolebinding", "explaining", "--clusterrole=cadastre-viewer", "--user=dev"]).ok().await?;
    let tenant = Ipam(scene.as_user("dev", None).await?);
    eventually("a tenant, who sees no nodes, is told the same", async || {
        let output = tenant.run("explain pod/early -n default").output().await?;
        ensure!(output.code == 1 && output.stdout.contains("delete the pod"), "{output:?}");
        Ok(())
    })
    .await?;
    tenant.done("explain pod/late -n default", &["would get 10.70.2.10"]).await?;
    scene.delete("RoleBinding", "explaining").await?;

    scene.create(&plain_pod("plain")).await?;
    scene.create(&plain_pod("kube-public/plain")).await?;
    scene.cadastre.kill();
    let words = ["(Unavailable)", "no replica", "its binding would fail"];
    ipam(scene)
        .refused("explain pod/late", &[&words[..], &["once a replica is up, it would get 10.70.2.10"]].concat())
        .await?;
    ipam(scene).refused("explain pod/plain", &words).await?;
    ipam(scene).done("explain pod/kube-public/plain", &["needs no address"]).await?;
    ipam(scene)
        .fed(floating_pod("new").to_string(), "explain -f -", 0, &["its create would be refused"])
        .await
        .map(drop)
}

async fn any_kind_with_a_pod_template_is_explained(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.71.1.10")).await?;
    let names = json!({"kind": "Fleet", "plural": "fleets", "shortNames": ["fl"]});
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "fleets.explained.example.com")
        .spec(json!({"group": "explained.example.com", "scope": "Namespaced", "names": names, "versions": versions}));
    scene.create(&crd).await?;
    let spec = workload("Deployment", "web", 1)["spec"].take();
    let job = json!({"template": spec["template"].clone().spec(json!({"restartPolicy": "Never"}))});
    let daemons = json!({"selector": spec["selector"], "template": spec["template"]});
    let workloads = [
        (workload("Deployment", "web", 1), "deploy/web"),
        (workload("StatefulSet", "web", 1), "sts/default/web"),
        (workload("ReplicaSet", "web", 1), "replicasets.apps/web"),
        (object("apps/v1", "DaemonSet", "web").spec(daemons), "ds/web"),
        (object("batch/v1", "Job", "web").spec(job.clone()), "Job/web"),
        (
            object("batch/v1", "CronJob", "web").spec(json!({"schedule": "@daily", "jobTemplate": {"spec": job}})),
            "cj/web",
        ),
        (object("explained.example.com/v1", "Fleet", "web").spec(spec), "fl/web"),
    ];
    for (manifest, name) in workloads {
        ipam(scene).fed(manifest.to_string(), "explain -f -", 0, &["would get 10.71.1.10"]).await?;
        eventually("its kind is served", async || Ok(scene.create(&manifest).await?)).await?;
        until_nodes_are(scene, name, 0, &["east"]).await?;
        scene.kubectl(["delete", "-f", "-"]).stdin(manifest.to_string()).ok().await?;
    }
    scene.create(&object("explained.example.com/v1", "Fleet", "empty")).await?;
    ipam(scene).refused("explain fleet/empty", &["has no pod template"]).await?;
    ipam(scene).refused("explain deploy/absent", &["there is no deploy/absent in namespace default"]).await?;
    ipam(scene).refused("explain armada/web", &["no namespaced resource \"armada\""]).await?;
    Ok(scene.delete("CustomResourceDefinition", "fleets.explained.example.com").await.map(drop)?)
}

async fn a_workload_is_explained_with_what_it_holds_and_with_its_pending_pod(scene: &Scene) -> Result<()> {
    scene.add_pool(&east_pool("10.72.1.10-10.72.1.19").spec(json!({"releasePolicy": "Never"}))).await?;
    let web = workload("Deployment", "web", 1);
    scene.create(&web).await?;
    let pod = eventually("it has a pod", async || {
        anyhow::Context::context(scene.list("Pod", "labelSelector=app%3Dweb").await?.pop(), "none")
    });
    until_running(scene, text(&pod.await?["metadata"]["name"])).await?;
    scene.patch("Deployment", "web", &json!({"spec": {"replicas": 0}})).await?;
    scene.until_held("10.72.1.10").await?;
    let words = ["would get 10.72.1.10", "for this owner already"];
    ipam(scene).done("explain deploy/web", &words).await?;
    ipam(scene).fed(web.to_string(), "explain -f -", 0, &words).await?;

    let huge = json!([{"name": "main", "image": "none", "resources": {"requests": {"cpu": "9999"}}}]);
    let patch = json!({"spec": {"replicas": 1, "template": {"spec": {"containers": huge}}}});
    scene.patch("Deployment", "web", &patch).await?;
    eventually("its pod cannot be scheduled", async || {
        let output = ipam(scene).run("explain deploy/web -o json").output().await?;
        let pending = serde_json::from_str::<Value>(&output.stdout)?["items"][1].take();
        ensure!(output.code == 1 && pending["nodes"] == json!([]), "{pending}");
        ensure!(text(&pending["message"]).contains("Insufficient cpu"), "{pending}");
        Ok(())
    })
    .await
}
