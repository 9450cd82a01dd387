//! Each pool's finalizer and status.

use std::{sync::Arc, time::Duration};

use cadastre_api::{PoolRecord, PoolStatus, keys, pool_resource};
use cadastre_core::{Family, Pool, PoolId};
use cadastre_ledger::Index;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::{Api, DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{RETRY, bounded, service_cidrs, until_changed};
use crate::context::Context;

/// However fast addresses come and go, a pool's counts are written at most this often.
const COALESCING: Duration = Duration::from_secs(1);
/// Lets the watch deliver our own writes before we look again.
const SPACING: Duration = Duration::from_millis(50);

enum Write {
    Finalizers(Vec<String>),
    Status(PoolStatus),
}

pub async fn run(context: Arc<Context>) {
    loop {
        let seen = context.ledger.index().generations();
        let cidrs = service_cidrs::reconcile(&context).await;
        let writes: Vec<_> = {
            let index = context.ledger.index();
            let write = |record: &Arc<PoolRecord>| {
                let pool = index.layout().pool(record.pool.id.kind, &record.pool.id.name)?;
                Some((
                    record.clone(),
                    next_write(&index, record, pool, cidrs.troubles.get(&pool.id.name).map(String::as_str))?,
                ))
            };
            index.pool_records().filter_map(write).collect()
        };
        let mut is_settled = cidrs.is_settled;
        let mut is_new_pool = false;
        for (record, write) in writes {
            is_new_pool |= matches!(write, Write::Finalizers(_));
            is_settled &= send(&context, &record, write).await;
        }
        sleep(SPACING).await;
        // An edit to a pool is answered at once, and a change in its counts after the interval.
        if !is_new_pool || !is_settled {
            timeout(COALESCING, context.ledger.until(|index| index.generations().layout != seen.layout)).await.ok();
        }
        until_changed(&context, seen, |now| now.anything, if is_settled { Duration::from_hours(1) } else { RETRY })
            .await;
    }
}

fn next_write(index: &Index, record: &PoolRecord, pool: &Pool, trouble: Option<&str>) -> Option<Write> {
    let finalizers = record.metadata.finalizers.iter().flatten().cloned();
    let (ours, others): (Vec<String>, Vec<String>) =
        finalizers.partition(|finalizer| finalizer == keys::DRAIN_FINALIZER);
    if !pool.draining && ours.is_empty() {
        return Some(Write::Finalizers([others, vec![keys::DRAIN_FINALIZER.into()]].concat()));
    }
    if pool.draining && !ours.is_empty() && index.holders_of(pool).next().is_none() {
        return Some(Write::Finalizers(others));
    }
    let status = status(index, record, pool, trouble);
    (status != record.status).then_some(Write::Status(status))
}

fn status(index: &Index, record: &PoolRecord, pool: &Pool, trouble: Option<&str>) -> PoolStatus {
    let readiness = index.readiness(pool, (pool.id.kind == cadastre_core::Kind::Service).then_some(trouble).flatten());
    let status = if readiness.ready { "True" } else { "False" };
    let (old, mut conditions): (Vec<_>, Vec<_>) =
        record.status.conditions.iter().cloned().partition(|condition| condition.type_ == "Ready");
    let since = old.into_iter().find(|old| old.status == status).map(|old| old.last_transition_time);
    let ready = Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: readiness.reason.into(),
        message: readiness.message,
        observed_generation: record.metadata.generation,
        last_transition_time: since.unwrap_or_else(|| Time(jiff::Timestamp::now())),
    };
    conditions.insert(0, ready);
    let usage = |family| {
        index
            .layout()
            .sources_of(Some(&pool.id))
            .find(|source| source.family == family)
            .map(|source| source.usage(index.space()).into())
    };
    PoolStatus { conditions, ipv4: usage(Family::V4), ipv6: usage(Family::V6) }
}

/// Under the version that the decision was made from, so that no other writer's change is lost.
async fn send(context: &Context, record: &PoolRecord, write: Write) -> bool {
    let PoolId { kind, name } = &record.pool.id;
    let api = Api::<DynamicObject>::all_with(context.client(), &pool_resource(*kind));
    let params = PatchParams { field_manager: Some("cadastre".into()), ..PatchParams::default() };
    let version = &record.metadata.resource_version;
    let written = match write {
        Write::Finalizers(finalizers) => {
            let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
            bounded(api.patch(name, &params, &Patch::<Value>::Merge(patch))).await
        }
        Write::Status(PoolStatus { conditions, ipv4, ipv6 }) => {
            let patch = json!({"metadata": {"resourceVersion": version}, "status": {"conditions": conditions, "ipv4": ipv4, "ipv6": ipv6}});
            bounded(api.patch_status(name, &params, &Patch::<Value>::Merge(patch))).await
        }
    };
    match written {
        // The watch is about to bring the newer version.
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => true,
        written => {
            written.inspect_err(|error| tracing::warn!(pool = %record.pool.id, %error, "cannot update a pool")).is_ok()
        }
    }
}
