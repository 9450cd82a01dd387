//! What one run knows of the cluster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail};
use cadastre_api::PoolRecord;
use cadastre_cluster::{self as cluster, ApiServer, Health, Onlooker, Position};
use cadastre_core::{Address, Kind, Owner, Pool, PoolId, PoolKind, list};
use cadastre_ledger::Settings;
use cadastre_uses::{
    Feed, Index, Ledger,
    feed::{Change, Record},
    summary::view::View,
};
use futures::future::{OptionFuture, join, join_all, join3};
use kube::api::ListParams;
use serde_json::Value;

pub use crate::installed::{Installed, RESTORE_CRDS};
use crate::{
    api::{Api, ApiError, NO_LIMIT, pools_path},
    connection::Connection,
    edit_flags::EditFlags,
    hooks::Hooks,
    installed::{BALANCER_POOLS, Unread},
    names::{self, PoolName},
    output::{self, with_spinner},
    tenant,
};

pub const POOLS: [Feed; 4] = [
    Feed::Pools(PoolKind::Node),
    Feed::Pools(PoolKind::Service),
    Feed::Pools(PoolKind::Pod),
    Feed::Pools(PoolKind::LoadBalancer),
];
pub const OWNERS: [Feed; 3] = [Feed::Owners(Kind::Node), Feed::Owners(Kind::Service), Feed::Owners(Kind::Pod)];
/// All that decides what is used and what is free.
pub const ADDRESS_SPACE: [Feed; 9] =
    [POOLS[0], POOLS[1], POOLS[2], POOLS[3], Feed::Claims, OWNERS[0], OWNERS[1], OWNERS[2], Feed::ServiceCidrs];

/// How long a watch may be broken before the user is told that what they see is stale.
const STALE_AFTER: Duration = Duration::from_secs(3);

/// A tenant cannot watch its pools' summaries, so it reads them again this often.
const TENANT_POLL: Duration = Duration::from_secs(2);

/// How much of the cluster the index has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    Whole,
    /// Only what a tenant of the session's namespace may know.
    OneNamespace,
}

pub struct Session {
    pub api: Api,
    pub ledger: Ledger,
    /// The namespace of whatever names none.
    pub namespace: String,
    /// The pools as stored. The index keeps only their meaning.
    pub pool_objects: BTreeMap<PoolId, Value>,
    pub sight: Sight,
    /// The namespace holds more addresses than a tenant is shown.
    pub lacks_claims: bool,
    positions: BTreeMap<Feed, Position>,
    unread_balancer_pools: Option<Unread>,
}

enum Listed {
    Pools(Vec<(PoolId, Value)>),
    UpTo(Position),
}

impl Session {
    pub async fn open(connection: &Connection, feeds: &[Feed]) -> Result<Self> {
        let mut session = Self::connect(connection).await?;
        session.load(feeds).await?;
        Ok(session)
    }

    pub async fn connect(connection: &Connection) -> Result<Self> {
        let api = connection.open().await?;
        Ok(Self {
            ledger: Ledger::new(Arc::new(ApiServer::new(api.client().clone())), Settings::default(), Vec::new()),
            namespace: connection.namespace.clone().unwrap_or_else(|| api.client().default_namespace().into()),
            api,
            pool_objects: BTreeMap::new(),
            sight: Sight::Whole,
            lacks_claims: false,
            positions: BTreeMap::new(),
            unread_balancer_pools: None,
        })
    }

    /// As [`Self::open`], but a user without rights in the whole cluster gets a tenant's view.
    pub async fn open_for_anyone(connection: &Connection, feeds: &[Feed]) -> Result<Self> {
        let mut session = Self::connect(connection).await?;
        session.load_for_anyone(connection, feeds).await?.require_whole()?;
        Ok(session)
    }

    pub async fn load(&mut self, feeds: &[Feed]) -> Result<()> {
        self.load_what_exists(feeds).await?.require_whole()
    }

    pub async fn load_for_anyone(&mut self, connection: &Connection, feeds: &[Feed]) -> Result<Installed> {
        let is_denied = |error: &anyhow::Error| error.downcast_ref().is_some_and(ApiError::is_denied);
        let denial = match self.load_what_exists(feeds).await {
            Err(error) if is_denied(&error) && !connection.all_namespaces => error,
            loaded => return loaded,
        };
        match with_spinner("Reading the namespace", tenant::read(&self.api, &self.namespace)).await {
            Ok(view) => self.look_through(&view),
            Err(error) if is_denied(&error) && connection.namespace.is_none() => {
                bail!("{denial}; or name your namespace with -n")
            }
            Err(error) => return Err(error),
        }
        Ok(Installed::Whole)
    }

    /// Forgets all that a tenant of the session's namespace could not know. The namespaces must have been listed.
    pub fn keep_to_namespace(&mut self) {
        if self.sight == Sight::Whole {
            self.look_through(&View::from_whole(&self.index(), &self.namespace, output::now()));
        }
    }

    fn look_through(&mut self, view: &View) {
        (self.sight, self.unread_balancer_pools) = (Sight::OneNamespace, None);
        self.ledger.update(|index| *index = view.to_index());
        self.pool_objects = pool_objects_in(view, &self.index());
        self.lacks_claims = view.summary.has_more_claims;
        if view.summary.has_more_claims {
            output::warn(format!(
                "namespace {} holds more addresses than its summary lists, so some are neither shown nor counted here",
                view.namespace
            ));
        }
    }

    /// Lists the feeds, and returns whether Cadastre's own were there.
    pub async fn load_what_exists(&mut self, feeds: &[Feed]) -> Result<Installed> {
        self.load_and_show_pods(feeds, None).await
    }

    /// The same, with every pod shown to `onlooker` on the way.
    pub async fn load_and_show_pods(&mut self, feeds: &[Feed], onlooker: Option<Onlooker<'_>>) -> Result<Installed> {
        // Whose a pool's holders are depends on their namespaces' labels, so those come with the claims.
        let lacks_namespaces = feeds.contains(&Feed::Claims) && !feeds.contains(&Feed::Namespaces);
        let namespaces = OptionFuture::from(lacks_namespaces.then(|| self.list(Feed::Namespaces)));
        // Which pods matter depends on the pod pools, so they are listed last.
        let (pods, others): (Vec<Feed>, Vec<Feed>) = feeds.iter().partition(|feed| **feed == Feed::Owners(Kind::Pod));
        let in_turn = async {
            let mut listed = join_all(others.iter().map(|feed| self.list(*feed))).await;
            if let Some(feed) = pods.first() {
                listed.push(Box::pin(self.list_and_show(*feed, onlooker)).await);
            }
            listed
        };
        let lists = join3(in_turn, namespaces, Hooks::read(&self.api));
        let (listed, namespaces, hooks) = with_spinner("Reading the cluster", lists).await;
        // A role of the operator's own may lack the right, and `check` reports settings that cannot be read.
        if let Some(settings) = hooks.as_ref().ok().and_then(|hooks| hooks.default_range().ok()) {
            self.ledger.update(|index| Change::Put(Record::DefaultRange(settings.into())).apply_to(index));
        }
        let (mut missing, mut has_a_crd) = (Vec::new(), false);
        for (feed, listed) in others.iter().chain(&pods).zip(listed) {
            has_a_crd |= listed.is_ok() && cluster::crd_of(*feed).is_some();
            match (listed, cluster::crd_of(*feed)) {
                (Ok(Listed::UpTo(position)), _) => drop(self.positions.insert(*feed, position)),
                (Ok(Listed::Pools(objects)), _) => {
                    self.pool_objects.retain(|id, _| Feed::Pools(id.kind) != *feed);
                    self.pool_objects.extend(objects);
                }
                (Err(error), _) if *feed == BALANCER_POOLS && error.is_denied() => {
                    self.unread_balancer_pools = Some(Unread::Denied);
                }
                (Err(error), _) if !error.is_not_found() => return Err(error.into()),
                (Err(_), Some(_)) => missing.push(*feed),
                (Err(_), None) => bail!("the server has no ServiceCIDR API; Cadastre needs Kubernetes 1.33 or later"),
            }
        }
        match namespaces {
            // Here too, a role of the operator's own may lack the right.
            Some(Err(error)) if error.is_denied() => {
                output::warn("you cannot list namespaces, so each pool is taken to select all of them");
            }
            Some(Err(error)) => return Err(error.into()),
            Some(Ok(_)) | None => {}
        }
        let hooks = hooks.ok();
        let is_older_chart = hooks.as_ref().is_some_and(|hooks| !hooks.serves_load_balancers());
        if missing.contains(&BALANCER_POOLS) {
            self.unread_balancer_pools = Some(Unread::NoCrd);
        } else if self.is_denied_balancer_pools() && has_a_crd && !is_older_chart {
            output::warn_once(Unread::Denied.as_str());
        }
        Ok(Installed::judge(&missing, has_a_crd, hooks.as_ref()))
    }

    pub fn is_denied_balancer_pools(&self) -> bool {
        self.unread_balancer_pools == Some(Unread::Denied)
    }

    /// Fails with the cause if the pools of this kind could not be listed.
    pub fn require_pools_of(&self, kind: PoolKind) -> Result<()> {
        match self.unread_balancer_pools {
            Some(unread) if kind == PoolKind::LoadBalancer => bail!(unread.as_str()),
            _ => Ok(()),
        }
    }

    /// What has been read so far. It does not change, so take another after waiting.
    pub fn index(&self) -> Arc<Index> {
        self.ledger.snapshot()
    }

    async fn list_and_show(&self, feed: Feed, onlooker: Option<Onlooker<'_>>) -> Result<Listed, ApiError> {
        let position = cluster::list_and_show(self.api.client(), &self.ledger, feed, NO_LIMIT, onlooker).await;
        position.map(Listed::UpTo).map_err(|error| self.api.failure(error))
    }

    async fn list(&self, feed: Feed) -> Result<Listed, ApiError> {
        let Feed::Pools(kind) = feed else { return self.list_and_show(feed, None).await };
        let objects = self.api.list(&pools_path(kind), ListParams::default()).await?;
        let records: Vec<_> = objects.iter().map(|object| Arc::new(PoolRecord::read(kind, object))).collect();
        let named = records.iter().map(|record| record.pool.id.clone()).zip(objects).collect();
        let records = records.into_iter().map(Record::Pool).collect();
        self.ledger.update(|index| Change::Replace { feed, records, revision: 0 }.apply_to(index));
        Ok(Listed::Pools(named))
    }

    /// Runs `work` while watches keep these feeds current.
    pub async fn following<T>(&self, feeds: &[Feed], work: impl Future<Output = T>) -> T {
        let health = Health::default();
        let follow = |feed: &Feed| {
            cluster::follow(self.api.client(), &self.ledger, *feed, self.positions.get(feed).cloned(), &health)
        };
        if self.sight == Sight::OneNamespace {
            return tokio::select! {
                result = work => result,
                never = self.poll_as_a_tenant() => match never {},
            };
        }
        let feeds = feeds.iter().filter(|feed| **feed != BALANCER_POOLS || self.unread_balancer_pools.is_none());
        tokio::select! {
            result = work => result,
            (_, never) = join(join_all(feeds.map(follow)), report_outages(&health)) => match never {},
        }
    }

    async fn poll_as_a_tenant(&self) -> std::convert::Infallible {
        let mut was_failing = false;
        loop {
            tokio::time::sleep(TENANT_POLL).await;
            let view = tenant::read(&self.api, &self.namespace).await;
            match &view {
                Ok(view) => self.ledger.update(|index| *index = view.to_index()),
                Err(error) if !was_failing => output::warn(format!("{error:#}; trying again")),
                Err(_) => {}
            }
            was_failing = view.is_err();
        }
    }

    /// A pool, or with `None` the default Service range.
    pub fn pool_or_default(&self, name: &PoolName) -> Result<Option<Arc<Pool>>> {
        let is_a_pool = self.index().layout().pools().iter().any(|pool| name.matches(&pool.id));
        if name.may_be_default_range() && !is_a_pool { Ok(None) } else { self.pool(name).map(Some) }
    }

    pub fn pool(&self, name: &PoolName) -> Result<Arc<Pool>> {
        name.kind().map_or(Ok(()), |kind| self.require_pools_of(kind))?;
        let layout = self.index().layout().clone();
        let named: Vec<_> = layout.pools().iter().filter(|pool| name.matches(&pool.id)).collect();
        match named[..] {
            [pool] => Ok(pool.clone()),
            [] if name.may_be_default_range() => Err(anyhow!(
                "the default Service range is not a pool that this command takes; change it through the chart's services.defaultRange"
            )),
            [] => Err(anyhow!("there is no pool {name}; `kubectl ipam pools` lists them")),
            _ => Err(anyhow!(
                "several pools are named {name}; write one of {}",
                list(named.iter().map(|pool| PoolName::from(&pool.id)))
            )),
        }
    }

    /// Fails in one sentence, and before any write, if the user may not do this to claims.
    pub async fn require_right(&self, verb: &str, flags: EditFlags) -> Result<(), ApiError> {
        if flags.sends() { self.api.require_right(verb, "ipallocations").await } else { Ok(()) }
    }

    /// The pods that report this as their first address. The index has only those inside a pod pool.
    pub async fn pods_on(&self, address: Address) -> Result<Vec<Owner>, ApiError> {
        if address.range().size() > 1 {
            return Ok(Vec::new());
        }
        let running = format!(
            "status.podIP={},spec.hostNetwork=false,status.phase!=Succeeded,status.phase!=Failed",
            address.ip()
        );
        let path = match self.sight {
            Sight::Whole => cluster::collection(Feed::Owners(Kind::Pod)),
            Sight::OneNamespace => cluster::collection_of(&Owner::new(Kind::Pod, &self.namespace, "")),
        };
        let pods = self.api.list(&path, ListParams::default().fields(&running)).await?;
        Ok(pods.iter().filter_map(|pod| names::owner_of(Kind::Pod, pod)).collect())
    }

    /// What [`Self::pool_objects`] would be by now. Watches keep only the index current.
    pub async fn read_pool_objects(&self) -> Result<BTreeMap<PoolId, Value>> {
        if self.sight == Sight::OneNamespace {
            return Ok(pool_objects_in(&tenant::read(&self.api, &self.namespace).await?, &self.index()));
        }
        let mut objects = BTreeMap::new();
        for kind in PoolKind::ALL.into_iter().filter(|kind| self.require_pools_of(*kind).is_ok()) {
            let listed = self.api.list(&pools_path(kind), ListParams::default()).await?;
            objects.extend(listed.into_iter().map(|object| (PoolRecord::read(kind, &object).pool.id, object)));
        }
        Ok(objects)
    }

    pub fn pool_object(&self, id: &PoolId) -> &Value {
        self.pool_objects.get(id).unwrap_or(&Value::Null)
    }
}

fn pool_objects_in(view: &View, index: &Index) -> BTreeMap<PoolId, Value> {
    let is_it =
        |object: &&Value, id: &PoolId| object["kind"] == id.kind.crd_kind() && object["metadata"]["name"] == id.name;
    let object_of =
        |id: &PoolId| view.pools.values().filter_map(|summary| summary.pool.as_ref()).find(|object| is_it(object, id));
    index.uses.pools.keys().filter_map(|id| Some((id.clone(), object_of(id)?.clone()))).collect()
}

async fn report_outages(health: &Health) -> std::convert::Infallible {
    let mut was_stale = false;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let is_stale = health.trouble(STALE_AFTER).is_some();
        match (std::mem::replace(&mut was_stale, is_stale), is_stale) {
            (false, true) => output::warn("lost touch with the API server; trying again"),
            (true, false) => output::note("In touch with the API server again."),
            _ => {}
        }
    }
}
