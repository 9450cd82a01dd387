//! What `whois --at` and `history` say.

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;
use serde_json::{Value, json};

use super::{a_quiet_second, ipam, start, tenures};
use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    every_kind_of_tenure_is_found_at_its_time,
    ordinary_pods_are_recorded_on_request,
    the_oldest_records_of_the_noisiest_namespace_go_first,
}

async fn every_kind_of_tenure_is_found_at_its_time() -> Result<()> {
    let scene = start(1, json!({})).await?;
    let ipam = ipam(&scene);
    let older = scene.create(&service_at("older", "10.96.1.10")).await?;
    scene.add_pool(&node_pool("nodes", "10.244.0.0/24", 24)).await?;
    let empty = a_quiet_second().await?;

    scene.add_pool(&service_pool("kept", "10.96.1.10-10.96.1.11").spec(json!({"releasePolicy": "Never"}))).await?;
    scene.create(&node_at("first", "172.20.0.5")).await?;
    let web = scene.create(&service("web")).await?;
    ipam.done("reserve 10.96.2.1 --for service/default/later", &[]).await?;
    scene.create(&reservation("10.96.2.2", None)).await?;
    scene
        .create(&service("edge").spec(json!({"clusterIP": "None", "externalIPs": ["192.0.2.9", "172.20.0.5"]})))
        .await?;
    let early = a_quiet_second().await?;

    for (kind, name) in [("Node", "first"), ("Service", "web"), ("Service", "edge"), ("IPAllocation", "10.96.2.2")] {
        scene.delete(kind, name).await?;
    }
    scene.create(&node("second")).await?;
    scene.served("Node", "second").await?;
    scene.create(&service("later")).await?;
    let late = a_quiet_second().await?;

    for (address, time, expected) in [
        ("10.96.1.11", empty, "free "),
        ("10.96.1.11", early, "in-use service/default/web"),
        ("10.96.1.11", late, "held service/default/web"),
        ("10.244.0.77", early, "in-use node/first"),
        ("10.244.0.77", late, "in-use node/second"),
        ("10.96.2.1", early, "reserved service/default/later"),
        ("10.96.2.1", late, "in-use service/default/later"),
        ("10.96.2.2", early, "reserved "),
        ("10.96.2.2", late, "free "),
        ("172.20.0.5", early, "node-address node/first"),
        ("192.0.2.9", early, "in-use service/default/edge"),
    ] {
        let answer = ipam.json(&format!("whois {address} --at {time}"), 0).await?;
        assert_eq!(format!("{} {}", text(&answer["state"]), text(&answer["owner"])), expected, "{answer}");
        assert_eq!(answer["exact"], true, "{answer}");
    }
    assert_eq!(tenures(&ipam, "svc/web").await?, ["in-use service/default/web", "held service/default/web"]);
    assert_eq!(tenures(&ipam, &format!("10.244.0.0/16 --since {late}")).await?, ["in-use node/second"]);
    let used = ipam.json("history 10.96.1.11", 0).await?["items"][0].take();
    assert_eq!([&used["uid"], &used["from"]], [&web["metadata"]["uid"], &web["metadata"]["creationTimestamp"]]);
    assert_eq!([text(&used["pool"]), text(&used["by"])], ["kept", "admin"]);
    assert_eq!(ipam.json("history 10.96.2.1", 0).await?["items"][0]["by"], "admin");

    // The pool that was made around it has changed nothing about when it got its address.
    let since = &older["metadata"]["creationTimestamp"];
    assert_eq!(&ipam.json("list --owner svc/older", 0).await?["items"][0]["metadata"]["creationTimestamp"], since);
    assert_eq!(tenures(&ipam, "10.96.1.10").await?, ["in-use service/default/older"]);

    let local = early.to_zoned(jiff::tz::Offset::constant(9).to_time_zone()).datetime();
    let in_tokyo = ipam.run(&format!("whois 10.96.1.11 --at {local}")).env("TZ", "JST-9").ok().await?;
    assert_says(&in_tokyo, &["was in use by service/default/web", "goes back to"]);
    ipam.done(&format!("whois 192.168.7.7 --at {early}"), &["not known", "history.pods"]).await?;
    ipam.done("history pod/plain", &["No records", "history.pods"]).await?;
    ipam.refused("history 10.96.1.11 --since 2999-01-01", &["in the future"]).await?;
    ipam.done("whois 10.96.1.11 --at 2h", &["not known", "goes back only to"]).await?;
    ipam.refused("whois 10.96.1.11 --at 2999-01-01T00:00:00Z", &["in the future"]).await?;
    let input = "10.244.0.5:443\r\nnonsense\r\n192.0.2.9\r\n";
    ipam.fed(input, &format!("whois --at {early}"), 1, &["node/first", "service/default/edge", "line 2"]).await?;
    assert_eq!(ipam.json("whois 10.244.0.5 10.96.2.1", 0).await?["items"][1]["owner"], "service/default/later");
    let tenant = Ipam(scene.as_user("tenant", None).await?);
    tenant.refused("history 10.96.1.11", &["permission denied", "cadastre-viewer"]).await.map(drop)
}

async fn run_a_pod(scene: &Scene, name: &str, address: &str) -> Result<()> {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d", "uid": "1", "controller": true});
    let pod = plain_pod(name).labelled("pod-template-hash", "5d").spec(json!({"nodeName": "n"}));
    scene.create(&pod.with(json!({"metadata": {"ownerReferences": [owner]}}))).await?;
    let status = json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]});
    Ok(scene.patch_status("Pod", name, &json!({"status": status})).await.map(drop)?)
}

async fn ordinary_pods_are_recorded_on_request() -> Result<()> {
    let scene = start(1, json!({})).await?;
    let ipam = ipam(&scene);
    scene.create(&node_with_blocks("n", &["10.244.0.0/24"])).await?;
    run_a_pod(&scene, "before", "10.244.0.7").await?;
    assert_eq!(tenures(&ipam, "10.244.0.7").await?, ["in-use node/n"]);

    scene.cadastre.upgrade(&json!({"history": {"pods": true}})).ok().await?;
    eventually("the running pod is recorded", async || {
        ensure!(tenures(&ipam, "pod/before").await?.len() == 1);
        Ok(())
    })
    .await?;
    scene.force_delete("Pod", "before").await?;
    run_a_pod(&scene, "brief", "10.244.0.7").await?;
    let time = a_quiet_second().await?;
    scene.patch_status("Pod", "brief", &json!({"status": {"phase": "Succeeded"}})).await?;

    let answer = ipam.json(&format!("whois 10.244.0.7 --at {time}"), 0).await?;
    assert_eq!([&answer["owner"], &answer["pods"]], [&json!("node/n"), &json!(["pod/default/brief"])]);
    let brief = ipam.json("history pod/brief", 0).await?["items"][0].take();
    assert_eq!(["namespace", "workload", "node"].map(|field| text(&brief[field])), ["default", "Deployment/web", "n"]);
    assert!(brief["until"].is_string() && brief["exact"] == true, "{brief}");

    scene.cadastre.upgrade(&json!({"history": {"enabled": false}})).ok().await?;
    scene.create(&service_at("unseen", "10.96.1.1")).await?;
    let answer = ipam.json(&format!("whois 10.96.1.1 --at {}", a_quiet_second().await?), 0).await?;
    assert_eq!([&answer["state"], &answer["exact"]], [&json!("unknown"), &json!(false)]);
    Ok(())
}

async fn the_oldest_records_of_the_noisiest_namespace_go_first() -> Result<()> {
    const MAX_SIZE: usize = 32 << 10;
    let scene = start(1, json!({"maxSize": "32Ki"})).await?;
    let ipam = ipam(&scene);
    scene.create(&namespace("noisy")).await?;
    scene.create(&service_at("quiet", "10.96.1.1")).await?;
    scene.delete("Service", "quiet").await?;
    // Each of these ends 200 tenures.
    for round in 0..60 {
        let addresses: Vec<String> =
            (0..200).map(|_| format!("198.18.{}.{}", fastrand::u8(..), fastrand::u8(..))).collect();
        let name = format!("noisy/s{round}");
        scene.create(&service(&name).spec(json!({"clusterIP": "None", "externalIPs": addresses}))).await?;
        scene.delete("Service", &name).await?;
    }
    assert_eq!(tenures(&ipam, "svc/quiet").await?, ["in-use service/default/quiet"]);
    eventually("the history is within its size", async || {
        let pages = scene.list("IPHistoryPage", "").await?;
        let size: usize = pages.iter().map(|page: &Value| page.to_string().len()).sum();
        ensure!(size <= MAX_SIZE, "it has {size} bytes");
        Ok(())
    })
    .await?;
    assert_eq!(ipam.json("history svc/quiet", 0).await?["items"].as_array().map(Vec::len), Some(1));
    assert!(!ipam.done("history svc/quiet", &[]).await?.stderr.contains("dropped"));
    ipam.done("history svc/noisy/s0", &["namespace noisy", "history.maxSize"]).await.map(drop)
}
