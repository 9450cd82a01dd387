//! The history across killed replicas and outages.

use anyhow::Result;
use cadastre_testkit::eventually;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{a_quiet_second, ipam, start, tenures};
use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    every_owner_is_found_once_though_replicas_are_killed,
    an_outage_is_replayed_or_else_reported_as_a_gap,
}

async fn every_owner_is_found_once_though_replicas_are_killed() -> Result<()> {
    // Small, so that the records pass through every kind of page.
    let mut scene = start(2, json!({"maxSize": "128Ki"})).await?;
    scene.add_pool(&service_pool("few", "10.96.1.0/28")).await?;
    let mut record: Vec<(Value, Timestamp)> = Vec::new();
    for round in 0..6 {
        for batch in 0..4 {
            // The last two rounds leave no replica that saw the latest deletions.
            let victims = if round < 4 { round % 2..=round % 2 } else { 0..=1 };
            if batch == 2 {
                for victim in victims.clone() {
                    scene.cadastre.replicas[victim].kill();
                }
            }
            if batch == 3 || (batch == 2 && round >= 4) {
                scene.cadastre.restart().await?;
            }
            for number in 0..8 {
                let name = format!("s-{round}-{batch}-{number}");
                // A call may still be sent to the dead replica, and is then refused.
                let service = eventually("it is served", async || Ok(scene.create(&service(&name)).await?)).await?;
                record.push((service, Timestamp::now()));
                scene.delete("Service", &name).await?;
            }
        }
    }

    let ipam = ipam(&scene);
    let all = eventually("all is recorded", async || {
        let all = ipam.json("history 10.96.1.0/28", 0).await?;
        anyhow::ensure!(!all["notes"].to_string().contains("gap"), "{}", all["notes"]);
        Ok(all)
    })
    .await?;
    let items = all["items"].as_array().unwrap();
    assert_eq!(items.len(), record.len());
    for owners in record.chunk_by(|(_, one), (_, other)| one.as_second() == other.as_second()) {
        let asked: String = owners.iter().map(|(service, _)| addresses(service).concat() + "\n").collect();
        let output = ipam.fed(asked, &format!("whois --at {} -o json", owners[0].1), 0, &[]).await?;
        let answers: Value = serde_json::from_str(&output.stdout)?;
        for ((service, _), answer) in owners.iter().zip(answers["items"].as_array().unwrap()) {
            let is_it = |tenure: &&Value| tenure["uid"] == service["metadata"]["uid"];
            assert_eq!(answer["tenures"].as_array().unwrap().iter().filter(is_it).count(), 1, "{service} {answer}");
            let is_named = text(&answer["owner"]).ends_with(text(&service["metadata"]["name"]));
            assert!(is_named || answer["exact"] == false, "{service} {answer}");
            assert!(items.iter().find(is_it).is_some_and(|tenure| tenure["until"].is_string()), "{service}");
        }
    }
    Ok(())
}

async fn an_outage_is_replayed_or_else_reported_as_a_gap() -> Result<()> {
    let mut scene = start(1, json!({})).await?;
    let ipam = ipam(&scene);
    for (name, address) in [("stays", "10.96.1.1"), ("goes", "10.96.1.2")] {
        scene.create(&service_at(name, address)).await?;
    }
    let come_and_go = async |scene: &Scene, name: &str, block: &str| {
        scene.create(&node_with_blocks(name, &[block])).await?;
        let time = a_quiet_second().await?;
        scene.delete("Node", name).await?;
        anyhow::Ok(time)
    };
    scene.cadastre.kill();
    let time = come_and_go(&scene, "remembered", "10.244.1.0/24").await?;
    ipam.done(&format!("whois 10.244.1.5 --at {time}"), &["not known", "nothing has been recorded since"]).await?;
    scene.cadastre.restart().await?;
    assert_eq!(ipam.json(&format!("whois 10.244.1.5 --at {time}"), 0).await?["owner"], "node/remembered");
    assert_eq!(ipam.json("history 10.244.0.0/16", 0).await?["history"]["gaps"], json!([]));

    // An API server that starts has forgotten all earlier events.
    scene.cadastre.kill();
    let time = come_and_go(&scene, "forgotten", "10.244.2.0/24").await?;
    scene.delete("Service", "goes").await?;
    scene.cluster.restart_api_server().await?;
    scene.cadastre.restart().await?;
    assert_eq!(tenures(&ipam, "10.244.0.0/16").await?, ["in-use node/remembered"]);
    for (address, expected, is_exact) in [
        ("10.244.2.5", "", false),
        ("10.96.1.1", "service/default/stays", true),
        ("10.96.1.2", "service/default/goes", false),
    ] {
        let answer = ipam.json(&format!("whois {address} --at {time}"), 0).await?;
        assert_eq!((text(&answer["owner"]), &answer["exact"]), (expected, &json!(is_exact)), "{answer}");
        assert!(is_exact || answer["notes"].to_string().contains("there is a gap"), "{answer}");
    }
    Ok(())
}
