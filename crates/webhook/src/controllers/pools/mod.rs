//! Each pool's finalizer and status.

mod current;

use std::{sync::Arc, time::Duration};

use cadastre_api::{PoolRecord, PoolStatus, keys, pool_resource};
use cadastre_cluster::{TIMEOUT, bounded};
use cadastre_core::{Family, Pool, PoolId};
use cadastre_uses::{Index, review};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::{Api, DynamicObject, Patch, PatchParams};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use tracing::Instrument;

use self::current::Current;
use super::service_cidrs;
use crate::{context::Context, guard::pause_after};

/// However fast addresses come and go, a pool's counts are written at most this often.
const COALESCING: Duration = Duration::from_secs(1);
/// Lets the watch deliver our own writes before we look again.
const SPACING: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(2);

enum Write {
    Finalizers(Vec<String>),
    Status(Box<PoolStatus>),
}

pub async fn run(context: Arc<Context>) {
    let (ledger, mut updates) = (&context.ledger, context.ledger.updates());
    let mut current = Current::new(ledger);
    loop {
        updates.mark_unchanged();
        let layout = ledger.read(|index| index.layout().clone());
        let cidrs = service_cidrs::reconcile(&context).instrument(tracing::info_span!("service_cidrs")).await;
        let (mut is_settled, mut is_new_pool) = (cidrs.is_settled, false);
        // So whoever sees a pool's status catch up with its spec can rely on the guard too.
        let guard_bytes = context.guard.bring_up_to_date(ledger).await;
        for id in current.in_doubt(ledger, &layout, &cidrs.troubles) {
            let trouble = cidrs.troubles.get(&id).map(String::as_str);
            let look = ledger.read(|index| {
                let (record, pool) = (index.uses.pools.get(&id)?, index.layout().pool(id.kind, &id.name)?);
                Some((record.clone(), pool.clone(), next_write(index, record, pool, trouble)))
            });
            match look {
                Some((record, _, Some(write))) => {
                    is_new_pool |= matches!(write, Write::Finalizers(_));
                    is_settled &=
                        send(&context, &record, write).instrument(tracing::info_span!("pool", pool = %id)).await;
                }
                Some((record, pool, None)) if trouble.is_none() => current.note(record, pool),
                _ => {}
            }
        }
        sleep(SPACING.max(pause_after(guard_bytes))).await;
        // An edit to a pool is answered at once, and a change in its counts after the interval.
        if !is_new_pool || !is_settled {
            timeout(COALESCING, ledger.until(|index| !Arc::ptr_eq(index.layout(), &layout))).await.ok();
        }
        timeout(if is_settled { Duration::from_hours(1) } else { RETRY }, updates.changed()).await.ok();
    }
}

fn next_write(index: &Index, record: &PoolRecord, pool: &Pool, trouble: Option<&str>) -> Option<Write> {
    let finalizers = record.metadata.finalizers.iter().flatten().cloned();
    let (ours, others): (Vec<String>, Vec<String>) =
        finalizers.partition(|finalizer| finalizer == keys::DRAIN_FINALIZER);
    if !pool.draining && ours.is_empty() {
        return Some(Write::Finalizers([others, vec![keys::DRAIN_FINALIZER.into()]].concat()));
    }
    if pool.draining && !ours.is_empty() && review::holders_of(index, pool).next().is_none() {
        return Some(Write::Finalizers(others));
    }
    let status = status(index, record, pool, trouble);
    (status != record.status).then(|| Write::Status(status.into()))
}

fn status(index: &Index, record: &PoolRecord, pool: &Pool, trouble: Option<&str>) -> PoolStatus {
    let readiness = review::readiness(index, pool, trouble);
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
    PoolStatus { conditions, ipv4: usage(Family::V4), ipv6: usage(Family::V6), netbox: record.status.netbox.clone() }
}

/// Under the version that the decision was made from, so that no other writer's change is lost.
async fn send(context: &Context, record: &PoolRecord, write: Write) -> bool {
    let PoolId { kind, name } = &record.pool.id;
    let api = Api::<DynamicObject>::all_with(context.client.clone(), &pool_resource(*kind));
    let params = PatchParams { field_manager: Some("cadastre".into()), ..PatchParams::default() };
    let version = &record.metadata.resource_version;
    let written = match write {
        Write::Finalizers(finalizers) => {
            let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
            bounded(TIMEOUT, api.patch(name, &params, &Patch::<Value>::Merge(patch))).await
        }
        Write::Status(status) => {
            // The rest is for `cadastre-netbox` to write.
            let PoolStatus { conditions, ipv4, ipv6, .. } = *status;
            let patch = json!({"metadata": {"resourceVersion": version}, "status": {"conditions": conditions, "ipv4": ipv4, "ipv6": ipv6}});
            bounded(TIMEOUT, api.patch_status(name, &params, &Patch::<Value>::Merge(patch))).await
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
