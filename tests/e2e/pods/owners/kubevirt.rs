//! A stand-in for KubeVirt's controllers. It makes the objects that they would, with their owners and labels.

use anyhow::Result;
use serde_json::{Value, json};

use super::{KUBEVIRT, discard, edit, end, finish, generated_pod, launch, make, name, owned_by};
use crate::fixtures::*;

pub const MIGRATION_LABEL: &str = "kubevirt.io/migrationJobUID";
pub const MIGRATION_ANNOTATION: &str = "kubevirt.io/migrationJobName";

pub async fn define(scene: &Scene, path: &str) -> Result<Value> {
    make(scene, &object(KUBEVIRT, "VirtualMachine", path)).await
}

/// One start of a machine. It has the machine's name, and a new UID each time.
pub async fn instantiate(scene: &Scene, machine: &Value) -> Result<Value> {
    let path = format!("{}/{}", text(&machine["metadata"]["namespace"]), name(machine));
    make(scene, &object(KUBEVIRT, "VirtualMachineInstance", &path).with(owned_by(machine))).await
}

pub fn launcher(instance: &Value) -> Value {
    let (namespace, prefix) = (&instance["metadata"]["namespace"], format!("virt-launcher-{}-", name(instance)));
    generated_pod(instance).with(json!({"metadata": {"namespace": namespace, "generateName": prefix}}))
}

pub async fn begin_migration(scene: &Scene, instance: &Value) -> Result<Value> {
    let metadata = json!({"name": null, "generateName": "move-", "namespace": instance["metadata"]["namespace"]});
    let fields = json!({"metadata": metadata, "spec": {"vmiName": name(instance)}, "status": {"phase": "Pending"}});
    make(scene, &object(KUBEVIRT, "VirtualMachineInstanceMigration", "").with(fields)).await
}

pub fn target(instance: &Value, migration: &Value) -> Value {
    launcher(instance)
        .labelled(MIGRATION_LABEL, text(&migration["metadata"]["uid"]))
        .annotated(MIGRATION_ANNOTATION, name(migration))
}

/// The pod that lost stays, as a finished one.
pub async fn end_migration(scene: &Scene, migration: &Value, phase: &str, loser: &Value) -> Result<()> {
    edit(scene, migration, json!({"status": {"phase": phase}})).await?;
    finish(scene, loser, phase).await
}

/// A machine that runs.
pub struct Running {
    pub instance: Value,
    pub pod: Value,
}

impl Running {
    /// `patch` goes on its pod.
    pub async fn start(scene: &Scene, machine: &Value, patch: Value) -> Result<Self> {
        let instance = instantiate(scene, machine).await?;
        Ok(Self { pod: launch(scene, &launcher(&instance).with(patch)).await?, instance })
    }

    /// Returns a new migration and its target, once that runs.
    pub async fn begin_migrating(&self, scene: &Scene, patch: Value) -> Result<(Value, Value)> {
        let migration = begin_migration(scene, &self.instance).await?;
        let target = launch(scene, &target(&self.instance, &migration).with(patch)).await?;
        Ok((migration, target))
    }

    pub async fn stop(self, scene: &Scene) -> Result<()> {
        discard(scene, &self.instance).await?;
        end(scene, &self.pod).await
    }
}
