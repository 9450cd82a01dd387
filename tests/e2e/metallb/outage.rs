//! MetalLB goes on working while Cadastre is down, and gives nothing away.

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::harness::scenarios;

scenarios! {
    #[ignore] on beside_metallb:
    a_service_from_an_outage_waits_and_is_served_afterwards,
}

async fn a_service_from_an_outage_waits_and_is_served_afterwards(scene: &mut Scene) -> Result<()> {
    add_pools(scene, &["198.18.40.8/29"]).await?;
    let old = create_at(scene, &balancer("old"), &["198.18.40.8"]).await?;
    scene.metallb.as_mut().unwrap().process().pause()?;
    assert_eq!(scene.born_outside(&balancer("last")).await?, ["198.18.40.9"]);
    begin_the_outage(scene, "198.18.40.8/29").await?;

    // The guard lets MetalLB write the status of a Service that we served in time.
    scene.metallb.as_mut().unwrap().process().resume()?;
    until_shown(scene, "last", &["198.18.40.9"]).await?;
    scene.replace(&balancer_on("old", 8080)).await?;
    assert!(scene.born_outside(&balancer("waiting")).await?.is_empty());
    scene.until_event("waiting", "AllocationFailed", &["no available IPs"]).await?;

    scene.cadastre.restart().await?;
    let served = given(&scene.until_given("waiting").await?);
    until_shown(scene, "waiting", &served).await?;
    scene.until_claimed_outside(&["198.18.40.8", "198.18.40.9", &served[0]]).await?;
    assert_eq!(annotation(&scene.until_given("old").await?, ITS_IPS), "198.18.40.8");
    assert_never_moved(scene, &old).await
}

/// Kills Cadastre, and waits until the guard refuses each request that MetalLB would answer from its manual pool.
async fn begin_the_outage(scene: &mut Scene, range: &str) -> Result<()> {
    eventually("the guard's rules have the pool", async || {
        let rules = scene.get("ServiceAccount", "ipam-system/cadastre-guard").await?["metadata"].to_string();
        ensure!(rules.contains(range), "{rules}");
        Ok(())
    })
    .await?;
    scene.cadastre.kill();
    for (rival, words) in [
        (balancer("rival").annotated(ITS_IPS, "198.18.40.9"), "has not given it to this Service"),
        (balancer("rival").spec(json!({"loadBalancerIP": "198.18.40.12"})), "has not given it to this Service"),
        (balancer("rival").annotated("metallb.io/address-pool", POOL), "Cadastre did not answer"),
    ] {
        eventually("the guard refuses it", async || {
            let answer = scene.dry_run(&rival).await;
            ensure!(answer.as_ref().is_err_and(|refusal| refusal.message.contains(words)), "{answer:?}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
