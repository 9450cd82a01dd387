//! The test kit itself, without Cadastre.

use crate::harness::stand_alone;
use anyhow::{Result, ensure};
use cadastre_testkit::{Cluster, Kubelet, eventually};
use serde_json::json;

stand_alone! {
    a_simulated_kubelet_runs_pods_on_a_real_control_plane,
}

async fn a_simulated_kubelet_runs_pods_on_a_real_control_plane() -> Result<()> {
    let mut cluster = Cluster::options().controller_manager().scheduler().start().await?;
    let kubelet = Kubelet::new(&cluster, "a").await?.address("10.8.0.1");
    let uid = kubelet.register().await?["metadata"]["uid"].take();
    assert_eq!(kubelet.heartbeat().await?["status"]["conditions"][0]["status"], "False");
    cluster.patch("Node", "a", &json!({"spec": {"podCIDR": "10.244.0.0/24"}})).await?;
    let _running = kubelet.start().await?;

    let refusal = cluster.as_node("b").await?.delete("Node", "a").await.unwrap_err();
    assert_eq!(refusal.reason, "Forbidden");

    cluster.kubectl(["run", "web", "--image=web"]).ok().await?;
    eventually("the pod runs", async || {
        let pod = cluster.get("Pod", "default/web").await?;
        ensure!(pod["status"]["phase"] == "Running", "{pod}");
        Ok(())
    })
    .await?;
    cluster.kubectl(["delete", "pod", "web"]).ok().await?;

    cluster.restart_api_server().await?;
    assert_eq!(kubelet.register().await?["metadata"]["uid"], uid);
    Ok(())
}
