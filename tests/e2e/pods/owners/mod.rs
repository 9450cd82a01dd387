//! Workloads of any kind, found through the chain of owners.
//!
//! The scheduler and Kubernetes' own controllers are real. For every other kind there is a CRD that takes any fields,
//! and the scenario does what its controller would, so it decides the order of events. The claim grace is the usual
//! one, so that no address is right only because a claim has lapsed.

mod built_in;
mod custom;
mod kubevirt;
mod machines;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Cadastre, Refusal, eventually};
use serde_json::{Value, json};

use crate::fixtures::*;

const KRUISE: &str = "apps.kruise.io/v1";
const ARGO: &str = "argoproj.io/v1";
const KUBEVIRT: &str = "kubevirt.io/v1";
/// The chart gives no rights in this group unless it is told to.
const EXAMPLE: &str = "example.org/v1";
/// The one stand-in that has no namespace.
const FLEET: &str = "Fleet";

const STAND_INS: [(&str, &str); 9] = [
    (KRUISE, "StatefulSet"),
    (ARGO, "Rollout"),
    (ARGO, "Workflow"),
    (ARGO, "CronWorkflow"),
    (KUBEVIRT, "VirtualMachine"),
    (KUBEVIRT, "VirtualMachineInstance"),
    (KUBEVIRT, "VirtualMachineInstanceMigration"),
    (EXAMPLE, "App"),
    (EXAMPLE, FLEET),
];

async fn with_stand_ins() -> Result<Scene> {
    let extra = ["apps", "fleets"].map(|resource| json!({"apiGroup": "example.org", "resource": resource}));
    let scene =
        super::start_with_controllers(Cadastre::options().values(json!({"pods": {"extraOwners": extra}}))).await?;
    for (api_version, kind) in STAND_INS {
        scene.create(&definition(api_version, kind)).await?;
    }
    for (api_version, kind) in STAND_INS {
        let path = collection(&object(api_version, kind, "any"));
        eventually(&format!("{path} is served"), async || Ok(scene.request("GET", &path, None).await?)).await?;
    }
    Ok(scene)
}

fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

fn definition(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{}.{group}", plural(kind))).spec(json!({
        "group": group,
        "scope": if kind == FLEET { "Cluster" } else { "Namespaced" },
        "names": {"kind": kind, "plural": plural(kind)},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    }))
}

/// The kit finds a resource by its kind alone, and two groups have a StatefulSet.
fn collection(object: &Value) -> String {
    let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    let root = if api_version == "v1" { "api" } else { "apis" };
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
    let scope = if kind == FLEET { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{api_version}{scope}/{}", plural(kind))
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

async fn make(scene: &Scene, object: &Value) -> Result<Value> {
    Ok(scene.request("POST", &collection(object), Some(object)).await?.object)
}

async fn send(scene: &Scene, method: &str, object: &Value, body: Option<&Value>) -> Result<Value, Refusal> {
    Ok(scene.request(method, &format!("{}/{}", collection(object), name(object)), body).await?.object)
}

async fn edit(scene: &Scene, object: &Value, patch: Value) -> Result<Value> {
    Ok(send(scene, "PATCH", object, Some(&patch)).await?)
}

/// The garbage collector is slow to learn of a new kind, so it may or may not have deleted the object already.
async fn discard(scene: &Scene, object: &Value) -> Result<()> {
    match send(scene, "DELETE", object, None).await {
        Err(refusal) if !refusal.is_not_found() => Err(refusal.into()),
        _ => Ok(()),
    }
}

/// A patch that makes `owner` an object's controller.
fn owned_by(owner: &Value) -> Value {
    let (kind, uid) = (&owner["kind"], &owner["metadata"]["uid"]);
    let reference =
        json!({"apiVersion": owner["apiVersion"], "kind": kind, "name": name(owner), "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [reference]}})
}

/// The same object as a forger would name it, who does not have its UID.
fn with_another_uid(owner: &Value) -> Value {
    owner.clone().with(json!({"metadata": {"uid": "00000000-0000-4000-8000-000000000000"}}))
}

/// A pod of `owner` whose name the API server makes up.
fn generated_pod(owner: &Value) -> Value {
    let metadata = json!({"name": null, "generateName": format!("{}-", name(owner))});
    floating_pod("").with(json!({"metadata": metadata})).with(owned_by(owner))
}

/// A patch that has the scheduler put a pod on this node.
fn bound_for(node: &str) -> Value {
    json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}})
}

async fn until_running(scene: &Scene, pod: &Value) -> Result<Value> {
    eventually(&format!("{} runs", name(pod)), async || {
        let pod = send(scene, "GET", pod, None).await?;
        ensure!(pod["status"]["phase"] == "Running", "{}", pod["status"]);
        Ok(pod)
    })
    .await
}

/// Creates a pod, and returns it once it runs.
async fn launch(scene: &Scene, pod: &Value) -> Result<Value> {
    until_running(scene, &scene.create(pod).await?).await
}

/// Deletes a pod, and waits until it is gone.
async fn end(scene: &Scene, pod: &Value) -> Result<()> {
    discard(scene, pod).await?;
    scene.until_gone("Pod", name(pod)).await
}

async fn finish(scene: &Scene, pod: &Value, phase: &str) -> Result<()> {
    scene.patch_status("Pod", name(pod), &json!({"status": {"phase": phase}})).await?;
    Ok(())
}

/// A pod's only address.
#[track_caller]
fn address(pod: &Value) -> String {
    let [address] = &addresses(pod)[..] else { panic!("it does not have one address: {pod}") };
    address.clone()
}

/// Waits until a claim names this workload, as `KIND/NAME`, or with an empty text none.
async fn until_of(scene: &Scene, address: &str, workload: &str) -> Result<Value> {
    eventually(&format!("{address} is of {workload:?}"), async || {
        let claim = scene.claims().await?.remove(address).context("it has no claim")?;
        ensure!(reference(&claim["workload"]) == workload, "{claim}");
        Ok(claim)
    })
    .await
}

fn reference(workload: &Value) -> String {
    if workload.is_null() { String::new() } else { format!("{}/{}", text(&workload["kind"]), text(&workload["name"])) }
}

/// Waits until the scheduler reports that a pod was refused, since an address is on its way back to it.
async fn until_waiting(scene: &Scene, pod: &Value, address: &str) -> Result<()> {
    scene.until_event(name(pod), "FailedScheduling", &["WaitingForPredecessor", address]).await
}

/// Deletes every claim while no replica runs.
async fn lose_the_ledger(scene: &mut Scene) -> Result<()> {
    scene.cadastre.kill();
    for address in scene.claims().await?.keys() {
        scene.delete("IPAllocation", address).await?;
    }
    scene.cadastre.restart().await
}
