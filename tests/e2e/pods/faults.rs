//! Crashes and late events, under the real controllers and scheduler. The claim grace is the
//! default, so nothing here is mended by merely waiting it out.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Replica, eventually};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchParams};
use serde_json::{Value, json};

use super::{flat_pool, workloads::workload};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_controllers_and_two_replicas:
    a_deletion_during_an_outage_frees_the_address,
    a_name_keeps_its_address_through_100_deletions,
    a_crash_between_claim_and_answer_wastes_nothing,
}

async fn a_deletion_during_an_outage_frees_the_address(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.50.0.10", "OnDelete")).await?;
    scene.create(&floating_pod("old")).await?;
    assert_eq!(scene.served("Pod", "old").await?, ["10.50.0.10"]);
    scene.cadastre.kill();
    scene.force_delete("Pod", "old").await?;
    scene.cadastre.restart().await?;
    scene.create(&floating_pod("new")).await?;
    assert_eq!(scene.served("Pod", "new").await?, ["10.50.0.10"]);
    Ok(())
}

/// How many claims each replica has released.
async fn releases(scene: &Scene) -> Result<Vec<Option<f64>>> {
    let scrapes = try_join_all(scene.cadastre.replicas.iter().map(Replica::metrics)).await?;
    Ok(scrapes.iter().map(|metrics| metrics.get("cadastre_ledger_changes_total", &[("action", "release")])).collect())
}

async fn a_name_keeps_its_address_through_100_deletions(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.51.0.10", "WithWorkload")).await?;
    scene.create(&workload("StatefulSet", "db", 1)).await?;
    scene.served("Pod", "db-0").await?;
    scene.create(&floating_pod("rival")).await?;
    // This replica takes no calls. It only sweeps, on events that reach it several pods late.
    scene.cadastre.replicas[1].spawn()?;
    eventually("the sweeper is ready", async || {
        ensure!(scene.cadastre.replicas[1].http_get("/readyz").await?.0 == 200);
        Ok(())
    })
    .await?;

    let releases_before = releases(scene).await?;
    let mut uid = Value::Null;
    for round in 0..=100 {
        let db = eventually("db-0 is back", async || {
            let db = scene.get("Pod", "db-0").await?;
            ensure!(db["metadata"]["uid"] != uid && db["spec"]["nodeName"].is_string(), "{}", db["status"]);
            Ok(db)
        });
        let db = db.await?;
        assert_eq!(addresses(&db), ["10.51.0.10"], "in round {round}");
        uid = db["metadata"]["uid"].clone();
        let sweeper = scene.cadastre.replicas[1].process()?;
        if round % 5 == 0 {
            sweeper.resume()?;
        } else {
            sweeper.pause()?;
        }
        if round < 100 {
            scene.force_delete("Pod", "db-0").await?;
        }
    }
    assert!(addresses(&scene.get("Pod", "rival").await?).is_empty());
    scene.until_event("rival", "FailedScheduling", &["flat", "1 of 1 used"]).await?;
    assert_eq!(releases(scene).await?, releases_before);
    Ok(())
}

/// The pods that have a claim and no node.
async fn claimed_but_unbound(scene: &Scene) -> Result<Vec<Value>> {
    let owners: BTreeSet<String> =
        scene.claims().await?.values().map(|claim| text(&claim["owner"]).to_owned()).collect();
    let mut unbound = scene.list("Pod", "fieldSelector=spec.nodeName%3D").await?;
    unbound.retain(|pod| owners.contains(&format!("pod/default/{}", text(&pod["metadata"]["name"]))));
    Ok(unbound)
}

/// Creates pods, and kills the webhook as soon as it has stored a claim for one of them. Returns
/// how many answers died with it.
async fn crash_amid(scene: &mut Scene, numbers: std::ops::Range<usize>) -> Result<usize> {
    let gated =
        |number| floating_pod(&format!("p{number}")).spec(json!({"schedulingGates": [{"name": "example.org/wait"}]}));
    let creates = stream::iter(numbers.clone()).map(async |number| scene.create(&gated(number)).await);
    creates.buffer_unordered(16).try_collect::<Vec<_>>().await?;

    // The bindings pile up in front of paused replicas, so that many are half done at the crash.
    scene.cadastre.replicas.iter_mut().try_for_each(|replica| replica.process()?.pause())?;
    let ungated = json!({"spec": {"schedulingGates": null}});
    let opens = stream::iter(numbers).map(async |number| scene.patch("Pod", &format!("p{number}"), &ungated).await);
    opens.buffer_unordered(16).try_collect::<Vec<_>>().await?;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("ipam.cadastre.dev", "v1", "IPAllocation"));
    let claims = Api::<DynamicObject>::all_with(scene.client(), &resource);
    let now = claims.list(&ListParams::default().limit(1)).await?.metadata.resource_version.unwrap_or_default();
    let mut stored = claims.watch(&WatchParams::default().disable_bookmarks(), &now).await?.boxed();
    scene.cadastre.replicas.iter_mut().try_for_each(|replica| replica.process()?.resume())?;
    stored.try_next().await?;
    scene.cadastre.kill();

    let lost = eventually("each binding has landed or failed", async || {
        let unbound = claimed_but_unbound(scene).await?;
        ensure!(unbound.iter().all(|pod| pod["status"]["conditions"][0]["reason"] == "SchedulerError"));
        Ok(unbound.len())
    });
    let lost = lost.await?;
    scene.cadastre.restart().await?;
    Ok(lost)
}

async fn a_crash_between_claim_and_answer_wastes_nothing(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&pod_pool("exact", "10.52.0.0/22", "10.52.0.1-10.52.3.232")).await?;
    let mut made = 0;
    while crash_amid(scene, made..made + 50).await? == 0 {
        made += 50;
        ensure!(made < 1000, "no crash fell between a claim and its answer");
    }
    let rest =
        stream::iter(made + 50..1000).map(async |number| scene.create(&floating_pod(&format!("p{number}"))).await);
    rest.buffer_unordered(8).try_collect::<Vec<_>>().await?;

    eventually("every pod is bound", async || {
        let unbound = scene.list("Pod", "fieldSelector=spec.nodeName%3D&limit=1").await?;
        ensure!(unbound.is_empty(), "{}", unbound[0]["status"]);
        Ok(())
    })
    .await?;
    let mut claims = scene.claims().await?;
    assert_eq!(claims.len(), 1000);
    for pod in scene.list("Pod", "").await? {
        let claim = claims.remove(&addresses(&pod).concat()).with_context(|| format!("not its own claim: {pod}"))?;
        assert_eq!(claim["ownerUID"], pod["metadata"]["uid"]);
    }
    assert!(claims.is_empty());
    Ok(())
}
