//! Edits of claims.

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    a_reservation_passes_between_owners_and_is_never_taken_from_one,
    a_claim_in_flight_is_left_to_the_webhook,
}

async fn a_reservation_passes_between_owners_and_is_never_taken_from_one(scene: &mut Scene) -> Result<()> {
    let (ipam, viewer) = (Ipam::editor(scene).await?, Ipam::viewer(scene).await?);
    let keeping =
        service_pool("a", "10.96.21.0/28").spec(only_namespace("shop")).spec(json!({"releasePolicy": "Never"}));
    scene.add_pool(&keeping).await?;
    scene.add_pool(&node_pool("nodes", "10.241.0.0/16", 24)).await?;

    ipam.done("reserve fd00:96::a --dry-run -o yaml", &["name: fd00-0096-0000-0000-0000-0000-0000-000a"]).await?;
    for line in ["reserve 10.96.21.9", "release 10.96.21.9", "set-policy 10.96.21.9 Never"] {
        assert_eq!(viewer.refused(line, &["permission denied", "cadastre-editor"]).await?.stderr.lines().count(), 1);
    }
    scene.until_nothing_is_claimed().await?;
    ipam.done("reserve 10.96.21.9 --for service/shop/db", &["10.96.21.9 reserved for service/shop/db"]).await?;
    ipam.done("reserve 10.96.21.9 --for svc/db -n shop", &["unchanged"]).await?;
    ipam.refused("reserve 10.96.21.9", &["reserved for service/shop/db"]).await?;
    ipam.refused("reserve 10.96.0.0/28 --for node/a", &["in use by service/default/kubernetes"]).await?;
    ipam.refused("reserve 10.96.5.0/24 --for node/a", &["overlaps ServiceCIDR kubernetes"]).await?;
    ipam.done("reserve 192.0.2.1", &["Warning: 192.0.2.1 is outside every pool"]).await?;
    ipam.done("reserve 10.241.10.5 --for service/shop/x --dry-run", &["no Service gets it"]).await?;
    ipam.done("reserve 10.241.9.0/25 --for node/x --dry-run", &["not of the size", "/24"]).await?;
    scene.create(&node_at("inside", "10.241.13.5").spec(json!({"podCIDR": "10.250.0.0/24"}))).await?;
    ipam.refused("reserve 10.241.13.0/24 --for node/x", &["10.241.13.5, the address of node/inside"]).await?;
    scene.delete("Node", "inside").await?;
    scene.create(&plain_pod("shop/ordinary")).await?;
    run_on(scene, "shop/ordinary", "10.241.20.7").await?;
    ipam.refused("reserve 10.241.20.7 --for pod/shop/x", &["in use by pod/shop/ordinary"]).await?;
    ipam.done("reserve 10.241.7.0/24 --for node/gpu", &[]).await?;
    ipam.refused("reserve 10.241.6.0/23", &["overlaps 10.241.7.0/24"]).await?;
    scene.until_usage(NODE_POOL, "nodes", "ipv4", 1, 256).await?;
    assert_eq!(scene.born(&node("gpu")).await?, ["10.241.7.0/24"]);
    assert_eq!(scene.born(&service("shop/db")).await?, ["10.96.21.9"]);

    let transfer = "transfer 10.96.21.9 --from service/shop/db --to service/shop/db2";
    ipam.refused(transfer, &["in use by service/shop/db"]).await?;
    for name in ["old", "older"] {
        scene.create(&service_at(&format!("shop/{name}"), &format!("10.96.21.{}", name.len()))).await?;
        scene.delete("Service", &format!("shop/{name}")).await?;
        scene.until_held(&format!("10.96.21.{}", name.len())).await?;
    }
    let release = "release 10.96.21.9 10.96.21.3=service/shop/old 10.96.21.5=service/shop/old 10.96.21.7 10.241.7.1";
    ipam.refused(&format!("{release} --dry-run"), &["10.96.21.3 released", "10.96.21.9 not released"]).await?;
    let report = ipam.json(release, 1).await?;
    let rows = |list: &str| -> Value {
        report[list]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| json!([row["address"], row["result"], row["holder"]]))
            .collect()
    };
    assert_eq!(
        rows("released"),
        json!([["10.96.21.3", "released", "service/shop/old"], ["10.96.21.7", "already-free", null]])
    );
    let kept = [
        ["10.96.21.9", "refused", "service/shop/db"],
        ["10.96.21.5", "refused", "service/shop/older"],
        ["10.241.7.1", "refused", "node/gpu"],
    ];
    assert_eq!(rows("notReleased"), json!(kept));

    ipam.refused("set-policy 10.96.21.5 WithWorkload", &["has no workload"]).await?;
    ipam.done("set-policy 10.96.21.5 OnDelete", &["now has the policy OnDelete"]).await?;
    scene.until_claimed(&["10.96.21.9", "10.241.7.0/24", "192.0.2.1"]).await?;

    scene.delete("Service", "shop/db").await?;
    eventually("the reservation is at rest", async || ipam.run(&format!("{transfer} --dry-run")).ok().await).await?;
    ipam.refused("transfer 10.96.21.9 --from svc/x --to svc/y", &["not for service/default/x"]).await?;
    ipam.done(transfer, &["transferred from service/shop/db to service/shop/db2"]).await?;
    eventually("the new owner would get it", async || {
        anyhow::ensure!(addresses(&scene.dry_run(&service("shop/db2")).await?) == ["10.96.21.9"]);
        Ok(())
    })
    .await
}

async fn a_claim_in_flight_is_left_to_the_webhook(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::editor(scene).await?;
    scene.cadastre.kill();
    let in_flight = json!({"origin": "Assigned", "token": "0123", "ownerSeen": true, "releasePolicy": "Never"});
    scene.create(&reservation("10.96.1.5", Some("service/shop/late")).spec(in_flight)).await?;
    ipam.refused("transfer 10.96.1.5 --from service/shop/late --to svc/x", &["may still be stored"]).await?;
    ipam.refused("release 10.96.1.5 --timeout 100ms", &["Waiting up to", "not released yet"]).await?;
    assert_eq!(scene.claims().await?["10.96.1.5"]["releaseRequested"], true);

    tokio::try_join!(
        ipam.done("release 10.96.1.5", &["Waiting up to", "10.96.1.5 released"]),
        scene.cadastre.restart()
    )?;
    assert!(scene.claims().await?.is_empty());
    Ok(())
}
