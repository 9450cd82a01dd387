//! KubeVirt's virtual machines, under the stand-in for its controllers.

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Kubelet, User, eventually};
use serde_json::{Value, json};

use super::kubevirt::{
    MIGRATION_ANNOTATION, MIGRATION_LABEL, Running, begin_migration, define, end_migration, instantiate, launcher,
    target,
};
use super::{
    address, bound_for, discard, edit, end, lose_the_ledger, name, owned_by, reference, until_of, until_running,
    until_waiting, with_another_uid,
};
use crate::fixtures::*;
use crate::harness::scenarios;
use crate::pods::{east_pool, flat_pool, west_pool};

scenarios! {
    on super::with_stand_ins:
    a_machine_keeps_its_address_through_stop_and_start,
    a_machine_keeps_its_address_through_migrations_that_succeed_and_fail,
    a_machines_next_pod_is_steered_to_the_subnet_of_its_address,
    a_forged_target_does_not_join,
    the_ledger_is_rebuilt_in_mid_migration,
    an_export_in_mid_migration_keeps_the_address_for_the_machine,
}

fn anywhere() -> Value {
    json!({})
}

fn plugin(scene: &Scene) -> Ipam {
    Ipam(User::clone(scene))
}

fn owner(pod: &Value) -> String {
    format!("pod/default/{}", name(pod))
}

fn is_marked_as_shared(pod: &Value) -> Result<bool> {
    Ok(serde_json::from_str::<Value>(annotation(pod, "ipam.cadastre.dev/addresses"))?[0]["shared"] == true)
}

/// Waits until the claim lists exactly these pods, with no request under way, and names one of them.
async fn until_shared_by(scene: &Scene, address: &str, pods: &[&Value]) -> Result<Value> {
    eventually(&format!("{address} is shared by {} pods", pods.len()), async || {
        let claim = scene.claims().await?.remove(address).context("it has no claim")?;
        let sharers = claim["sharers"].as_array().context("it has no sharers")?;
        let is_listed = |pod: &&Value| sharers.iter().any(|it| it["owner"] == owner(pod) && it["token"].is_null());
        ensure!(sharers.len() == pods.len() && pods.iter().all(is_listed), "{claim}");
        ensure!(pods.iter().any(|pod| claim["owner"] == owner(pod)), "{claim}");
        Ok(claim)
    })
    .await
}

async fn assert_nothing_is_reported(scene: &Scene) -> Result<()> {
    let report = plugin(scene).json("check", 0).await?.to_string();
    assert!(!report.contains("Duplicate"), "{report}");
    assert_eq!(scene.cadastre.metrics().await?.get("cadastre_duplicates", &[]), Some(0.0));
    assert_eq!(scene.list("Event", "fieldSelector=reason%3DDuplicateAddress").await?, Vec::<Value>::new());
    Ok(())
}

async fn a_machine_keeps_its_address_through_stop_and_start(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.70.0.10-10.70.0.19", "WithWorkload")).await?;
    let machine = define(scene, "mail").await?;
    let running = Running::start(scene, &machine, bound_for("east")).await?;
    let its = address(&running.pod);
    running.stop(scene).await?;
    assert_eq!(reference(&scene.until_held(&its).await?["workload"]), "VirtualMachine/mail");

    let mut running = Running::start(scene, &machine, bound_for("west")).await?;
    assert_eq!(address(&running.pod), its);
    // These starts race with the tidying of the last pod's claim.
    for _ in 0..3 {
        running.stop(scene).await?;
        running = Running::start(scene, &machine, anywhere()).await?;
        assert_eq!(address(&running.pod), its);
        assert!(!is_marked_as_shared(&running.pod)?);
    }

    discard(scene, &machine).await?;
    running.stop(scene).await?;
    scene.until_nothing_is_claimed().await
}

async fn a_machine_keeps_its_address_through_migrations_that_succeed_and_fail(scene: &Scene) -> Result<()> {
    // No policy is needed for a migration, since the address is never without a pod.
    scene.add_pool(&flat_pool("10.71.0.10-10.71.0.19", "OnDelete")).await?;
    let mut running = Running::start(scene, &define(scene, "files").await?, bound_for("east")).await?;
    let its = address(&running.pod);
    assert!(!is_marked_as_shared(&running.pod)?);

    for (node, phase) in [("west", "Succeeded"), ("east", "Failed"), ("east", "Succeeded")] {
        let (migration, target) = running.begin_migrating(scene, bound_for(node)).await?;
        assert_eq!(address(&target), its, "to {node}, {phase}");
        assert!(is_marked_as_shared(&target)?);
        until_shared_by(scene, &its, &[&running.pod, &target]).await?;
        if node == "west" {
            assert_nothing_is_reported(scene).await?;
            assert_the_plugin_shows_both(scene, &running.pod, &target).await?;
        }
        let loser = if phase == "Succeeded" { std::mem::replace(&mut running.pod, target) } else { target };
        end_migration(scene, &migration, phase, &loser).await?;
    }
    until_shared_by(scene, &its, &[&running.pod]).await?;
    assert_nothing_is_reported(scene).await?;
    running.stop(scene).await?;
    scene.until_nothing_is_claimed().await
}

async fn assert_the_plugin_shows_both(scene: &Scene, source: &Value, target: &Value) -> Result<()> {
    let (ipam, its) = (plugin(scene), address(source));
    let answer = ipam.json(&format!("whois {its}"), 0).await?;
    assert_says(text(&answer["message"]), &["is in use by", &owner(source), &owner(target)]);
    assert_eq!(answer["notes"], json!([]));
    ipam.done(&format!("whois {its}"), &["Workload: VirtualMachine default/files", "Node: east", "Node: west"]).await?;
    for (node, pod) in [("east", source), ("west", target)] {
        let rows = ipam.done(&format!("list --no-headers --node {node}"), &[&its, "in-use", &owner(pod)]).await?;
        assert_eq!(rows.stdout.lines().count(), 1, "{}", rows.stdout);
    }
    Ok(())
}

async fn a_machines_next_pod_is_steered_to_the_subnet_of_its_address(scene: &Scene) -> Result<()> {
    for pool in [east_pool("10.72.1.10-10.72.1.19"), west_pool("10.72.2.10-10.72.2.19")] {
        scene.add_pool(&pool.spec(json!({"releasePolicy": "WithWorkload"}))).await?;
    }
    let machine = define(scene, "desk").await?;
    let running = Running::start(scene, &machine, bound_for("east")).await?;
    let its = address(&running.pod);
    let _kubelet = Kubelet::new(scene, "east-2").await?.address("10.8.1.6").ready_without_block().start().await?;
    let term =
        |operator, node| json!({"matchFields": [{"key": "metadata.name", "operator": operator, "values": [node]}]});
    let affinity = |rules: Value| json!({"spec": {"affinity": {"nodeAffinity": rules}}});
    let preferred = json!([{"weight": 100, "preference": term("In", "west")}]);
    let to_the_west = affinity(json!({"preferredDuringSchedulingIgnoredDuringExecution": preferred}));
    let required = json!({"nodeSelectorTerms": [term("NotIn", "east")]});
    let elsewhere = affinity(json!({"requiredDuringSchedulingIgnoredDuringExecution": required}));

    let migration = begin_migration(scene, &running.instance).await?;
    let astray = target(&running.instance, &migration).spec(json!({"nodeName": "west"}));
    assert_refused(scene.create(&astray).await, "Unreachable", &[&its, "nodeSubnets"]);
    let (migration, target) = running.begin_migrating(scene, to_the_west.clone().with(elsewhere)).await?;
    assert_eq!([text(&target["spec"]["nodeName"]), &address(&target)], ["east-2", &its]);
    end_migration(scene, &migration, "Succeeded", &running.pod).await?;

    // It is started again while its last pod still terminates.
    edit(scene, &target, json!({}).lingering()).await?;
    discard(scene, &running.instance).await?;
    discard(scene, &target).await?;
    let next = scene.create(&launcher(&instantiate(scene, &machine).await?).with(to_the_west)).await?;
    until_waiting(scene, &next, &its).await?;
    edit(scene, &target, finalized()).await?;
    assert_eq!(address(&until_running(scene, &next).await?), its);
    scene.until_claimed(&[its]).await
}

async fn a_forged_target_does_not_join(scene: &Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.73.0.10-10.73.0.19", "WithWorkload")).await?;
    scene.create(&opted_in(namespace("abroad"))).await?;
    let running = Running::start(scene, &define(scene, "bank").await?, bound_for("east")).await?;
    let (instance, its) = (&running.instance, address(&running.pod));
    let migration = begin_migration(scene, instance).await?;
    let real = target(instance, &migration);

    let neighbour = instantiate(scene, &define(scene, "neighbour").await?).await?;
    let neighbours = begin_migration(scene, &neighbour).await?;
    let namesake = instantiate(scene, &define(scene, "abroad/bank").await?).await?;
    let namesakes = begin_migration(scene, &namesake).await?;
    let ended =
        async |phase| edit(scene, &begin_migration(scene, instance).await?, json!({"status": {"phase": phase}})).await;
    let on_a_node = |pod: Value| pod.spec(json!({"nodeName": "west"}));
    eventually("the other namespace can have floating IPs", async || {
        ensure!(!addresses(&scene.dry_run(&on_a_node(launcher(&namesake))).await?).is_empty());
        Ok(())
    })
    .await?;

    for (label, forged) in [
        ("no label", real.clone().with(json!({"metadata": {"labels": {MIGRATION_LABEL: null}}}))),
        ("no owner", real.clone().with(json!({"metadata": {"ownerReferences": null}}))),
        ("a wrong UID for the instance", target(&with_another_uid(instance), &migration)),
        ("a wrong UID for the migration", target(instance, &with_another_uid(&migration))),
        ("another machine's migration", target(instance, &neighbours)),
        ("another machine's pod", target(&neighbour, &migration)),
        ("a migration that succeeded", target(instance, &ended("Succeeded").await?)),
        ("a migration that failed", target(instance, &ended("Failed").await?)),
        ("another namespace", real.clone().with(json!({"metadata": {"namespace": "abroad"}}))),
        ("a namesake's migration in another namespace", target(&namesake, &namesakes).with(owned_by(instance))),
    ] {
        let forged = on_a_node(forged);
        let by_number = forged.clone().asking("request", &json!([[its]]).to_string());
        assert_refused(scene.create(&by_number).await, "Taken", &[&its]);
        let answer = scene.dry_run(&forged).await?;
        assert!(address(&answer) != its && !is_marked_as_shared(&answer)?, "{label}");
    }

    // The label alone is enough to find the migration by.
    let real = real.with(json!({"metadata": {"annotations": {MIGRATION_ANNOTATION: null}}}));
    let second = until_running(scene, &scene.create(&real).await?).await?;
    assert_eq!(address(&second), its);
    let third = scene.create(&on_a_node(real)).await;
    assert_refused(third, "CannotShare", &[&owner(&running.pod), &owner(&second), "one node at a time"]);
    until_shared_by(scene, &its, &[&running.pod, &second]).await?;
    scene.until_claimed(&[its]).await
}

async fn the_ledger_is_rebuilt_in_mid_migration(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.74.0.10-10.74.0.19", "WithWorkload")).await?;
    let machine = define(scene, "wiki").await?;
    let mut running = Running::start(scene, &machine, bound_for("east")).await?;
    let its = address(&running.pod);
    let (migration, target) = running.begin_migrating(scene, bound_for("west")).await?;

    lose_the_ledger(scene).await?;
    until_shared_by(scene, &its, &[&running.pod, &target]).await?;
    until_of(scene, &its, "VirtualMachine/wiki").await?;
    assert_nothing_is_reported(scene).await?;

    let source = std::mem::replace(&mut running.pod, target);
    end_migration(scene, &migration, "Succeeded", &source).await?;
    end(scene, &source).await?;
    running.stop(scene).await?;
    scene.until_held(&its).await?;
    assert_eq!(address(&Running::start(scene, &machine, anywhere()).await?.pod), its);
    Ok(())
}

async fn an_export_in_mid_migration_keeps_the_address_for_the_machine(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&flat_pool("10.75.0.10-10.75.0.19", "WithWorkload")).await?;
    let (ipam, machine) = (plugin(scene), define(scene, "vault").await?);
    // It does not take the lowest address, which it would get again by luck.
    let running = Running::start(scene, &machine, anywhere().asking("request", r#"[["10.75.0.15"]]"#)).await?;
    let (_, target) = running.begin_migrating(scene, anywhere().asking("request", r#"[["10.75.0.15"]]"#)).await?;
    until_shared_by(scene, "10.75.0.15", &[&running.pod, &target]).await?;
    let export = ipam.done("export", &["kind: VirtualMachine"]).await?.stdout;
    assert!(!export.contains(text(&running.instance["metadata"]["uid"])), "{export}");
    ipam.fed(export.clone(), "import -f -", 0, &["claims unchanged"]).await?;

    // As if the export were taken to a new cluster, where every object has another UID.
    discard(scene, &running.instance).await?;
    discard(scene, &machine).await?;
    scene.clear_with_a_restart().await?;
    ipam.fed(export, "import -f -", 0, &["1 claim created"]).await?;
    scene.ready_condition(POD_POOL, "flat").await?;
    let running = Running::start(scene, &define(scene, "vault").await?, anywhere()).await?;
    assert_eq!(address(&running.pod), "10.75.0.15");
    assert_eq!(address(&running.begin_migrating(scene, anywhere()).await?.1), "10.75.0.15");
    Ok(())
}
