//! Floating pod IPs. Unless a path says otherwise, pods are in the namespace `default`, which has opted in.

mod allocation;
mod delivery;
mod faults;
mod tenure;
mod workloads;

use anyhow::Result;
use cadastre_testkit::{
    Cadastre, CadastreOptions, Cluster, ClusterOptions, Kubelet, Refusal, RunningKubelet, eventually,
};
use serde_json::{Value, json};

use crate::fixtures::*;

/// Two nodes, each in a subnet of its own.
const NODES: [(&str, &str); 2] = [("east", "10.8.1.5"), ("west", "10.8.2.5")];

fn pod_on(node: &str, path: &str) -> Value {
    floating_pod(path).spec(json!({"nodeName": node}))
}

fn east_pool(range: &str) -> Value {
    pod_pool("east", "10.9.1.0/24", range).spec(json!({"nodeSubnets": ["10.8.1.0/24"]}))
}

fn west_pool(range: &str) -> Value {
    pod_pool("west", "10.9.2.0/24", range).spec(json!({"nodeSubnets": ["10.8.2.0/24"]}))
}

/// One that works on every node.
fn flat_pool(range: &str, policy: &str) -> Value {
    pod_pool("flat", "10.9.0.0/24", range).spec(json!({"releasePolicy": policy}))
}

/// Does the scheduler's part, and returns the pod as it is then.
async fn bind(scene: &Scene, name: &str, node: &str) -> Result<Value, Refusal> {
    scene.request("POST", &format!("{}/binding", scene.path("Pod", name).await?), Some(&binding(name, node))).await?;
    scene.get("Pod", name).await
}

async fn start(cluster: ClusterOptions, cadastre: CadastreOptions) -> Result<Scene> {
    let mut scene = Scene::start_with(cluster, cadastre).await?;
    scene.patch("Namespace", "default", &opted_in(json!({}))).await?;
    eventually("the API server knows that the namespace opted in", async || {
        let answer = scene.dry_run(&floating_pod("probe")).await;
        anyhow::ensure!(answer.as_ref().is_err_and(|refusal| refusal.message.contains("NoPool")), "{answer:?}");
        Ok(())
    })
    .await?;
    for (name, _) in NODES {
        scene.keep("Node", name);
    }
    Ok(scene)
}

/// The test itself binds and ends pods, so it decides the order of events.
async fn start_by_hand() -> Result<Scene> {
    let cadastre = Cadastre::options().short_grace().flags(["--galaxy-compat"]);
    let scene = start(Cluster::options(), cadastre.values(json!({"pods": {"galaxyCompat": true}}))).await?;
    for (name, address) in NODES {
        scene.create(&node_at(name, address)).await?;
    }
    Ok(scene)
}

async fn start_with_controllers(cadastre: CadastreOptions) -> Result<(Scene, Vec<RunningKubelet>)> {
    let controllers = "--controllers=deployment,replicaset,statefulset,garbagecollector,serviceaccount,nodelifecycle";
    let flags = [controllers, "--kube-api-qps=500", "--kube-api-burst=500", "--use-service-account-credentials=false"];
    let scene = start(Cluster::options().scheduler().controller_manager_flags(flags), cadastre).await?;
    let mut kubelets = Vec::new();
    for (name, address) in NODES {
        kubelets.push(Kubelet::new(&scene, name).await?.address(address).ready_without_block().start().await?);
    }
    Ok((scene, kubelets))
}

#[tokio::test]
async fn a_pod_gets_addresses_that_work_on_its_node() -> Result<()> {
    play!(
        &mut start_by_hand().await?,
        allocation::the_claim_is_made_at_binding_and_says_whose_it_is,
        allocation::node_labels_follow_pools_and_addresses,
        allocation::affinity_leads_to_the_held_address_or_else_a_free_one,
        allocation::a_spare_address_draws_one_pod_and_only_one_that_can_run_there,
        allocation::requested_addresses_come_all_or_none,
        allocation::exclusions_and_disabled_pools_give_nothing,
        allocation::bad_requests_are_refused_at_create,
        delivery::each_cni_gets_its_annotation,
        delivery::kube_ovn_is_served_at_create,
        delivery::galaxys_pods_work_unchanged,
        delivery::a_pod_on_the_wrong_address_is_reported,
        tenure::a_finished_pod_lets_go,
        tenure::a_binding_cannot_land_on_a_replacement,
        tenure::a_lost_nodes_address_is_quarantined,
        tenure::a_groups_quarantine_ends,
        tenure::asking_for_another_range_frees_the_old_address,
        tenure::a_group_stays_in_its_namespace_unless_shared,
    )
}

#[tokio::test]
async fn workloads_keep_their_addresses_as_the_policy_says() -> Result<()> {
    let (mut scene, _kubelets) = start_with_controllers(Cadastre::options().short_grace()).await?;
    play!(
        &mut scene,
        workloads::on_delete_keeps_nothing,
        workloads::a_stateful_set_keeps_what_is_inside_its_ordinals,
        workloads::never_outlives_the_workload,
        workloads::a_held_address_draws_its_pod_to_the_right_subnet,
        workloads::pending_pods_turn_away_from_a_pool_that_has_filled_up,
        workloads::five_rolling_updates_use_three_addresses,
        workloads::green_takes_over_from_blue,
        workloads::moving_to_another_pool_frees_the_old_addresses,
    )
}

#[tokio::test]
async fn pod_addresses_survive_crashes_and_late_events() -> Result<()> {
    let (mut scene, _kubelets) = start_with_controllers(Cadastre::options().replicas(2)).await?;
    play!(
        &mut scene,
        faults::a_deletion_during_an_outage_frees_the_address,
        faults::a_name_keeps_its_address_through_100_deletions,
        faults::a_crash_between_claim_and_answer_wastes_nothing,
    )
}
