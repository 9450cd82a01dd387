//! Makes ServiceCIDRs for Service pools that lie outside the cluster's, and removes them after.

use std::collections::BTreeMap;

use cadastre_api::{PoolObject, ServiceIPPool, keys};
use cadastre_core::{Address, Pool, PoolId, PoolKind, Range};
use cadastre_uses::{
    ServiceCidr, ServiceRanges,
    cluster_ip::service_cidrs::{self, is_surplus, serves},
};
use k8s_openapi::{
    api::networking::v1::{ServiceCIDR, ServiceCIDRSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::api::{Api, DeleteParams, PostParams};

use crate::{context::Context, options::Mode};
use cadastre_cluster::{TIMEOUT, bounded};

pub struct Report {
    /// By pool: why a ServiceCIDR that it needs could not be made.
    pub troubles: BTreeMap<PoolId, String>,
    /// Nothing needs another try.
    pub is_settled: bool,
}

pub async fn reconcile(context: &Context) -> Report {
    let (layout, services) = context.ledger.read(|index| (index.layout().clone(), index.uses.services.clone()));
    let mut report = Report { troubles: BTreeMap::new(), is_settled: true };
    for pool in layout.pools_of(PoolKind::Service).filter(|pool| pool.fault.is_none() && !pool.draining) {
        for needed in service_cidrs::needed(&services, pool) {
            if services.cidrs().any(|cidr| serves(cidr, pool, needed)) {
                continue;
            }
            if let Err(trouble) = create(context, &services, pool, needed).await {
                report.troubles.insert(pool.id.clone(), trouble);
                report.is_settled = false;
            }
        }
    }
    for cidr in services.cidrs().filter(|cidr| cidr.ready) {
        let Some(pool) = &cidr.made_for else { continue };
        if is_surplus(&services, cidr, layout.pool(PoolKind::Service, pool).map(AsRef::as_ref))
            && let Err(error) = remove(context, &services, cidr, pool).await
        {
            tracing::warn!(service_cidr = cidr.name, %error, "cannot remove a ServiceCIDR");
            report.is_settled = false;
        }
    }
    report
}

async fn create(context: &Context, services: &ServiceRanges, pool: &Pool, cidr: Range) -> Result<(), String> {
    // The API server would at once begin to give its addresses to any Service.
    if context.options.service_mode == Mode::Observe {
        return Err("Services are only being observed".into());
    }
    if let Some(objection) = context.ledger.read(|index| service_cidrs::objection(index, cidr)) {
        return Err(objection);
    }
    let spelled = cidr.to_string().parse::<Address>().map_err(|error| error.to_string())?.object_name();
    // One that someone has deleted stays for as long as its Services do, so its successor needs another name.
    let first = format!("cadastre-{}-{spelled}", pool.id.name);
    let mut names = std::iter::once(first.clone()).chain((2..).map(|number| format!("{first}.{number}")));
    let name = names.find(|name| services.cidrs().all(|cidr| cidr.name != *name));
    let labels = [(keys::MADE_FOR_POOL.into(), pool.id.name.clone())];
    let object = ServiceCIDR {
        metadata: ObjectMeta { name, labels: Some(labels.into()), ..ObjectMeta::default() },
        spec: Some(ServiceCIDRSpec { cidrs: Some(vec![cidr.to_string()]) }),
        status: None,
    };
    match bounded(TIMEOUT, Api::all(context.client.clone()).create(&PostParams::default(), &object)).await {
        Ok(_) => tracing::info!(pool = %pool.id, %cidr, "made a ServiceCIDR"),
        Err(kube::Error::Api(status)) if status.is_already_exists() => {}
        Err(kube::Error::Api(status)) => return Err(status.message),
        Err(error) => return Err(error.to_string()),
    }
    Ok(())
}

async fn remove(context: &Context, services: &ServiceRanges, cidr: &ServiceCidr, pool: &str) -> kube::Result<()> {
    // Another replica may have made it for a pool, or an edit, that our watch has yet to deliver.
    let current = bounded(TIMEOUT, Api::<ServiceIPPool>::all(context.client.clone()).get_opt(pool)).await?;
    let current = current.map(|pool| PoolObject::Service(pool).to_record().pool);
    if current.as_ref().is_some_and(|pool| pool.fault.is_some()) || !is_surplus(services, cidr, current.as_ref()) {
        return Ok(());
    }
    match bounded(TIMEOUT, Api::<ServiceCIDR>::all(context.client.clone()).delete(&cidr.name, &DeleteParams::default()))
        .await
    {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        deleted => deleted.map(|_| tracing::info!(service_cidr = cidr.name, "removed a ServiceCIDR")),
    }
}
