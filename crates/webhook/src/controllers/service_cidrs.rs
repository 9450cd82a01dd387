//! Makes ServiceCIDRs for Service pools that lie outside the cluster's, and removes them after.

use std::collections::BTreeMap;

use cadastre_api::{PoolObject, ServiceIPPool, keys};
use cadastre_core::{Address, Kind, Layout, Pool, Range, ServiceCidr};
use k8s_openapi::{
    api::networking::v1::{ServiceCIDR, ServiceCIDRSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::api::{Api, DeleteParams, PostParams};

use super::bounded;
use crate::{context::Context, options::Mode};

pub struct Report {
    /// By pool: why a ServiceCIDR that it needs could not be made.
    pub troubles: BTreeMap<String, String>,
    /// Nothing needs another try.
    pub is_settled: bool,
}

/// One that was made earlier may be wider than is needed now. It stays, since a narrower one
/// would turn an address that someone holds into its unusable first or last.
fn serves(cidr: &ServiceCidr, pool: &Pool, needed: Range) -> bool {
    cidr.ready && cidr.made_for.as_ref() == Some(&pool.id.name) && cidr.cidrs.iter().any(|range| range.contains(needed))
}

/// Whether the pool has no use for `cidr`, and has whatever is to take its place.
fn is_surplus(layout: &Layout, cidr: &ServiceCidr, pool: Option<&Pool>) -> bool {
    let is_served_by_another =
        |pool, needed| layout.service_cidrs().iter().any(|other| other != cidr && serves(other, pool, needed));
    pool.is_none_or(|pool| {
        layout
            .service_cidrs_needed(pool)
            .into_iter()
            .all(|needed| !serves(cidr, pool, needed) && is_served_by_another(pool, needed))
    })
}

pub async fn reconcile(context: &Context) -> Report {
    let layout = context.ledger.index().layout().clone();
    let mut report = Report { troubles: BTreeMap::new(), is_settled: true };
    for pool in layout.pools_of(Kind::Service).filter(|pool| pool.fault.is_none() && !pool.draining) {
        for needed in layout.service_cidrs_needed(pool) {
            if layout.service_cidrs().iter().any(|cidr| serves(cidr, pool, needed)) {
                continue;
            }
            if let Err(trouble) = create(context, &layout, pool, needed).await {
                report.troubles.insert(pool.id.name.clone(), trouble);
                report.is_settled = false;
            }
        }
    }
    for cidr in layout.service_cidrs().iter().filter(|cidr| cidr.ready) {
        let Some(pool) = &cidr.made_for else { continue };
        if is_surplus(&layout, cidr, layout.pool(Kind::Service, pool).map(AsRef::as_ref))
            && let Err(error) = remove(context, &layout, cidr, pool).await
        {
            tracing::warn!(service_cidr = cidr.name, %error, "cannot remove a ServiceCIDR");
            report.is_settled = false;
        }
    }
    report
}

async fn create(context: &Context, layout: &Layout, pool: &Pool, cidr: Range) -> Result<(), String> {
    // The API server would at once begin to give its addresses to any Service.
    if context.options.service_mode == Mode::Observe {
        return Err("Services are only being observed".into());
    }
    if let Some(objection) = context.ledger.index().objection_to_service_cidr(cidr) {
        return Err(objection);
    }
    let spelled = cidr.to_string().parse::<Address>().map_err(|error| error.to_string())?.object_name();
    // One that someone has deleted stays for as long as its Services do, so its successor needs another name.
    let first = format!("cadastre-{}-{spelled}", pool.id.name);
    let mut names = std::iter::once(first.clone()).chain((2..).map(|number| format!("{first}.{number}")));
    let name = names.find(|name| layout.service_cidrs().iter().all(|cidr| cidr.name != *name));
    let labels = [(keys::MADE_FOR_POOL.into(), pool.id.name.clone())];
    let object = ServiceCIDR {
        metadata: ObjectMeta { name, labels: Some(labels.into()), ..ObjectMeta::default() },
        spec: Some(ServiceCIDRSpec { cidrs: Some(vec![cidr.to_string()]) }),
        status: None,
    };
    match bounded(Api::all(context.client()).create(&PostParams::default(), &object)).await {
        Ok(_) => tracing::info!(pool = %pool.id, %cidr, "made a ServiceCIDR"),
        Err(kube::Error::Api(status)) if status.is_already_exists() => {}
        Err(kube::Error::Api(status)) => return Err(status.message),
        Err(error) => return Err(error.to_string()),
    }
    Ok(())
}

async fn remove(context: &Context, layout: &Layout, cidr: &ServiceCidr, pool: &str) -> kube::Result<()> {
    // Another replica may have made it for a pool, or an edit, that our watch has yet to deliver.
    let current = bounded(Api::<ServiceIPPool>::all(context.client()).get_opt(pool)).await?;
    let current = current.map(|pool| PoolObject::Service(pool).to_record().pool);
    if current.as_ref().is_some_and(|pool| pool.fault.is_some()) || !is_surplus(layout, cidr, current.as_ref()) {
        return Ok(());
    }
    match bounded(Api::<ServiceCIDR>::all(context.client()).delete(&cidr.name, &DeleteParams::default())).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        deleted => deleted.map(|_| tracing::info!(service_cidr = cidr.name, "removed a ServiceCIDR")),
    }
}
