//! Controllers that Cadastre has no code for.

use anyhow::{Context, Result, ensure};
use cadastre_testkit::eventually;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{
    ARGO, EXAMPLE, FLEET, KRUISE, address, discard, edit, end, generated_pod, launch, make, name, owned_by, reference,
    until_running, until_waiting,
};
use crate::fixtures::*;
use crate::harness::scenarios;
use crate::pods::flat_pool;
use crate::pods::workloads::{remove, run, sorted, workload};

scenarios! {
    on super::with_stand_ins:
    a_set_with_gaps_in_its_ordinals_keeps_every_address,
    a_rollout_passes_addresses_from_one_replica_set_to_the_next,
    every_run_of_a_cron_workflow_gets_the_same_address,
    an_operator_that_owns_pods_keeps_their_addresses_while_it_exists,
    an_operator_keeps_the_addresses_of_the_workloads_that_it_makes,
}

async fn a_set_with_gaps_in_its_ordinals_keeps_every_address(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.66.0.10-10.66.0.19", "WithWorkload")).await?;
    let stated = object(KRUISE, "StatefulSet", "db").spec(json!({"replicas": 2, "reserveOrdinals": [1]}));
    let unstated = object(EXAMPLE, "App", "cache").spec(json!({"replicas": 2}));
    let mut kept = Vec::new();
    for set in [stated, unstated] {
        let set = make(scene, &set).await?;
        let members = [0, 2].map(|ordinal| floating_pod(&format!("{}-{ordinal}", name(&set))).with(owned_by(&set)));
        let first = try_join_all(members.iter().map(|pod| launch(scene, pod))).await?;
        try_join_all(first.iter().map(|pod| end(scene, pod))).await?;
        for pod in &first {
            scene.until_held(&address(pod)).await?;
        }
        for (member, before) in members.iter().zip(&first) {
            assert_eq!(address(&launch(scene, member).await?), address(before), "{}", name(member));
        }

        edit(scene, &set, json!({"spec": {"replicas": 1}})).await?;
        end(scene, &first[1]).await?;
        kept.push(address(&first[0]));
        scene.until_claimed(&kept).await?;
    }
    Ok(())
}

/// Sizes a ReplicaSet, and returns the addresses of its pods once they run.
async fn resize(scene: &Scene, set: &Value, replicas: usize) -> Result<Vec<String>> {
    edit(scene, set, json!({"spec": {"replicas": replicas}})).await?;
    eventually(&format!("{} has {replicas} pods", name(set)), async || {
        let pods = scene.list("Pod", &format!("labelSelector=app%3D{}", name(set))).await?;
        ensure!(pods.len() == replicas && pods.iter().all(|pod| pod["status"]["phase"] == "Running"));
        Ok(sorted(pods.iter().map(address).collect()))
    })
    .await
}

async fn a_rollout_passes_addresses_from_one_replica_set_to_the_next(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.67.0.10-10.67.0.19", "WithWorkload")).await?;
    let spec = json!({"replicas": 2, "strategy": {"canary": {"maxSurge": 1}}});
    let rollout = make(scene, &object(ARGO, "Rollout", "web").spec(spec)).await?;
    let revision = |number: u32| workload("ReplicaSet", &format!("web-{number}"), 0).with(owned_by(&rollout));
    let three = ["10.67.0.10", "10.67.0.11", "10.67.0.12"];

    let mut old = scene.create(&revision(0)).await?;
    let mut running = resize(scene, &old, 2).await?;
    for number in 1..=2 {
        let new = scene.create(&revision(number)).await?;
        for replicas in 1..=2 {
            running = resize(scene, &new, replicas).await?;
            assert!(running.iter().all(|address| three.contains(&address.as_str())), "{running:?}");
            resize(scene, &old, 2 - replicas).await?;
        }
        discard(scene, &std::mem::replace(&mut old, new)).await?;
    }
    let spare = three.into_iter().find(|address| !running.iter().any(|used| used == address)).context("none")?;
    assert_eq!(reference(&scene.until_held(spare).await?["workload"]), "Rollout/web");
    scene.until_claimed(&three).await
}

async fn every_run_of_a_cron_workflow_gets_the_same_address(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.84.0.10-10.84.0.12", "WithWorkload")).await?;
    let nightly = make(scene, &object(ARGO, "CronWorkflow", "night")).await?;
    for run in 1..=4 {
        let workflow = make(scene, &object(ARGO, "Workflow", &format!("night-{run}")).with(owned_by(&nightly))).await?;
        let pod = launch(scene, &floating_pod(&format!("night-{run}-step-123")).with(owned_by(&workflow))).await?;
        assert_eq!(address(&pod), "10.84.0.10", "run {run}");
        end(scene, &pod).await?;
        discard(scene, &workflow).await?;
    }
    discard(scene, &nightly).await?;
    scene.until_nothing_is_claimed().await
}

async fn an_operator_that_owns_pods_keeps_their_addresses_while_it_exists(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.68.0.10-10.68.0.19", "WithWorkload")).await?;
    let owners = [object(EXAMPLE, "App", "broker"), object(EXAMPLE, FLEET, "edge")];
    let scenario = async |owner: &Value| {
        let owner = make(scene, owner).await?;
        let named = |role: &str| floating_pod(&format!("{}-{role}", name(&owner))).with(owned_by(&owner));
        let (primary, standby) = (launch(scene, &named("primary")).await?, launch(scene, &named("standby")).await?);
        let worker = launch(scene, &generated_pod(&owner).lingering()).await?;
        for pod in [&primary, &standby] {
            end(scene, pod).await?;
            scene.until_held(&address(pod)).await?;
        }

        // A pod with a made-up name waits for its like, and leaves alone what is held for a name.
        discard(scene, &worker).await?;
        let next_worker = scene.create(&generated_pod(&owner)).await?;
        until_waiting(scene, &next_worker, &address(&worker)).await?;
        edit(scene, &worker, finalized()).await?;
        assert_eq!(address(&until_running(scene, &next_worker).await?), address(&worker));
        assert_eq!(address(&launch(scene, &named("standby")).await?), address(&standby));
        assert_eq!(address(&launch(scene, &named("primary")).await?), address(&primary));

        discard(scene, &owner).await?;
        try_join_all([&primary, &standby, &next_worker].map(|pod| end(scene, pod))).await
    };
    try_join_all(owners.iter().map(scenario)).await?;
    scene.until_nothing_is_claimed().await
}

async fn an_operator_keeps_the_addresses_of_the_workloads_that_it_makes(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.69.0.10-10.69.0.19", "WithWorkload")).await?;
    // Its own size is not that of any of its workloads.
    let operator = make(scene, &object(EXAMPLE, "App", "shop").spec(json!({"replicas": 1}))).await?;
    let part = |kind, name, replicas| workload(kind, name, replicas).with(owned_by(&operator));
    let (db, web, api) = (part("StatefulSet", "db", 2), part("Deployment", "web", 2), part("Deployment", "api", 1));
    let (of_db, of_web, of_api) = tokio::try_join!(run(scene, &db), run(scene, &web), run(scene, &api))?;

    // Operators delete and create a workload to change what cannot be edited.
    tokio::try_join!(
        remove(scene, "StatefulSet", "db"),
        remove(scene, "Deployment", "web"),
        remove(scene, "Deployment", "api")
    )?;
    for (addresses, workload) in [(&of_db, "StatefulSet/db"), (&of_web, "Deployment/web"), (&of_api, "Deployment/api")]
    {
        for address in addresses {
            let claim = scene.until_held(address).await?;
            assert_eq!([&claim["workload"], &claim["topOwner"]].map(reference), [workload, "App/shop"]);
        }
    }
    assert_eq!(run(scene, &api).await?, of_api, "its own go first");
    assert_eq!(sorted(run(scene, &part("Deployment", "web-v2", 2)).await?), sorted(of_web), "under another name");
    assert_eq!(run(scene, &db).await?, of_db);

    discard(scene, &operator).await?;
    for part in [db, api, part("Deployment", "web-v2", 2)] {
        discard(scene, &part).await?;
    }
    scene.until_nothing_is_claimed().await
}
