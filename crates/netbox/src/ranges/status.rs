//! Writing our part of a pool's status.

use cadastre_api::{NetBoxStatus, PoolRecord, keys, pool_resource};
use cadastre_cluster::{TIMEOUT, bounded};
use cadastre_core::PoolId;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::json;

use crate::trouble::Trouble;

/// Each replica writes a busy pool's counts once a second.
const MOST_TRIES: usize = 10;
const MOST_TROUBLES_NAMED: usize = 5;

fn api(client: &Client, id: &PoolId) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &pool_resource(id.kind))
}

/// The pool as it is now, and not as a watch has shown it.
pub async fn read(client: &Client, id: &PoolId) -> kube::Result<Option<PoolRecord>> {
    let object = bounded(TIMEOUT, api(client, id).get_opt(&id.name)).await?;
    Ok(object.map(|object| PoolRecord::read(id.kind, &json!(object))))
}

pub fn netbox_part(record: &PoolRecord) -> NetBoxStatus {
    record.status.netbox.clone().unwrap_or_default()
}

/// The pool's conditions with ours for these troubles, which are sorted. With `None` they lack ours.
fn conditions(record: &PoolRecord, troubles: Option<&[Trouble]>) -> Vec<Condition> {
    let others = record.status.conditions.iter().filter(|condition| condition.type_ != keys::NETBOX_CONDITION);
    let ours = troubles.map(|troubles| {
        let (status, reason) =
            troubles.first().map_or(("True", "Synced".into()), |first| ("False", first.reason.to_string()));
        let messages: Vec<&str> =
            troubles.iter().take(MOST_TROUBLES_NAMED).map(|trouble| trouble.message.as_str()).collect();
        let unchanged = record.status.condition(keys::NETBOX_CONDITION).filter(|old| old.status == status);
        Condition {
            type_: keys::NETBOX_CONDITION.into(),
            status: status.into(),
            reason,
            message: messages.join(keys::BETWEEN_TROUBLES),
            observed_generation: record.metadata.generation,
            last_transition_time: unchanged
                .map_or_else(|| Time(jiff::Timestamp::now()), |old| old.last_transition_time.clone()),
        }
    });
    others.cloned().chain(ours).collect()
}

/// Stores `new` if the pool's spec and our part of its status are still as in `seen`, and returns the pool as it then
/// is. So of two copies that decided from the same pool, only one goes on. It writes nothing if nothing differs.
pub async fn swap(
    client: &Client,
    seen: &PoolRecord,
    new: &NetBoxStatus,
    troubles: Option<&[Trouble]>,
) -> kube::Result<Option<PoolRecord>> {
    let (id, params) =
        (&seen.pool.id, PatchParams { field_manager: Some("cadastre-netbox".into()), ..PatchParams::default() });
    let basis = |record: &PoolRecord| (record.metadata.uid.clone(), record.metadata.generation, netbox_part(record));
    let mut current = seen.clone();
    for _ in 0..MOST_TRIES {
        let conditions = conditions(&current, troubles);
        if *new == netbox_part(&current) && conditions == current.status.conditions {
            return Ok(Some(current));
        }
        // A merge patch keeps each field that it does not name.
        let fields =
            ["ranges", "drawing", "recordedByOthers"].map(|field| (field.to_owned(), json!(new)[field].clone()));
        let netbox = (*new != NetBoxStatus::default()).then(|| serde_json::Map::from_iter(fields));
        let patch = json!({"metadata": {"resourceVersion": current.metadata.resource_version}, "status": {"conditions": conditions, "netbox": netbox}});
        match bounded(TIMEOUT, api(client, id).patch_status(&id.name, &params, &Patch::Merge(patch))).await {
            Ok(object) => return Ok(Some(PoolRecord::read(id.kind, &json!(object)))),
            Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
            Err(error) => return Err(error),
        }
        match read(client, id).await? {
            Some(newer) if basis(&newer) == basis(seen) => current = newer,
            _ => break,
        }
    }
    Ok(None)
}
