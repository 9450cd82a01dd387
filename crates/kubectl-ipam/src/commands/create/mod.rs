//! `kubectl ipam create`

mod kinds;

use anyhow::{Result, ensure};
use cadastre_api::PoolRecord;
use cadastre_core::{PoolId, PoolKind};
use cadastre_uses::Index;
use cadastre_uses::review;

pub use self::kinds::delivery;
use self::kinds::{BalancerPool, NodePool, PodPool, ServicePool};
use super::Outcome;
use crate::{
    api::pools_path,
    connection::Connection,
    manifest, output,
    session::{ADDRESS_SPACE, Session},
};

/// Create a pool
///
/// With --dry-run=client it only writes the manifest, and needs no cluster unless --size is given.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam create node-pool nodes --cidr 10.244.0.0/16
  kubectl ipam create service-pool team-a --range 10.96.1.0/24 --dry-run=client -o yaml")]
pub struct Args {
    #[command(subcommand)]
    pool: NewPool,
}

#[derive(clap::Subcommand)]
enum NewPool {
    #[command(name = "node-pool", alias = "nodecidrpool")]
    Node(NodePool),
    #[command(name = "service-pool", alias = "serviceippool")]
    Service(ServicePool),
    #[command(name = "pod-pool", alias = "podippool")]
    Pod(Box<PodPool>),
    #[command(name = "lb-pool", aliases = ["loadbalancerippool", "load-balancer-pool"])]
    Balancer(Box<BalancerPool>),
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let (kind, mut spec, common, size) = match &self.pool {
            NewPool::Node(pool) => (PoolKind::Node, pool.spec()?, &pool.common, None),
            NewPool::Service(ServicePool { serving }) => {
                (PoolKind::Service, serving.spec(), &serving.common, Some(serving.size))
            }
            NewPool::Pod(pool) => (PoolKind::Pod, pool.spec(), &pool.common, None),
            NewPool::Balancer(pool) => {
                (PoolKind::LoadBalancer, pool.spec(), &pool.serving.common, Some(pool.serving.size))
            }
        };
        let size = size.filter(|size| size.is_given());
        let needs_cluster = common.flags.sends() || size.is_some();
        let session = if needs_cluster { Some(Session::open(connection, &ADDRESS_SPACE).await?) } else { None };
        session.as_ref().map_or(Ok(()), |session| session.require_pools_of(kind))?;
        let picked =
            size.zip(session.as_ref()).map_or(Ok(None), |(size, session)| size.pick(&session.index(), kind, None))?;
        if let Some((range, ranges)) = picked.zip(spec["ranges"].as_array_mut()) {
            ranges.push(range.to_string().into());
        }
        let (id, flags) = (PoolId { kind, name: common.name.clone() }, common.flags);
        let object = manifest::pool(&id, common.added_to(spec));
        let pool = PoolRecord::read(kind, &object).pool;
        if let Some(session) = session.filter(|_| flags.sends()) {
            ensure!(
                !session.pool_objects.contains_key(&id),
                "{id} already exists; choose another name, or widen it with `kubectl ipam add-range`"
            );
            let warnings = review::review_pool(&session.index(), &pool, None)?;
            session.api.create(&pools_path(kind), &object, flags.is_dry_run()).await?;
            warnings.into_iter().for_each(output::warn_once);
        } else {
            review::review_pool(&Index::default(), &pool, None)?;
        }
        flags.report_pool(&id, &object, picked.map_or("created".into(), |range| format!("created with {range}")))?;
        Ok(Outcome::Done)
    }
}
