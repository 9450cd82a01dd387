//! One process's way to the API server, over a bad network.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cadastre_api::{PoolRecord, keys};
use cadastre_core::{Address, Claim, Kind, Labels, Link, Live, Owner, Refusal, Scale, UnixTime, Workload};
use cadastre_ledger::{Store, StoreError, Stored};
use cadastre_uses::{Cluster, Lookup, pod_ip::read_link};
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use crate::{
    api_server::ApiServer,
    balancers,
    profile::{REQUEST_LIFETIME, Weakness},
    world::World,
};

/// No read of an object in it is ever answered, not even in the calm.
pub const UNREADABLE_NAMESPACE: &str = "unreadable";
/// As long as the real store waits.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Connection {
    pub world: Arc<World>,
    pub name: Arc<str>,
    /// How far this process's wall clock is ahead.
    pub skew: Duration,
    /// Its node controller is slow to begin, which leaves Nodes without a block long enough to meet other requests.
    pub is_sluggish: bool,
}

impl Connection {
    /// Once sent, a request may land at any time, whatever has become of its sender.
    pub async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut ApiServer, &str) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (world, name) = (self.world.clone(), self.name.clone());
        world.server().history.count("request sent");
        let (reply, replied) = oneshot::channel();
        self.world.scheduler.spawn(async move {
            world.lag().await;
            if world.has_mishap() {
                return world.note("request lost", || format!("from {name}"));
            }
            if reply.is_closed() {
                world.note("request is late", || format!("from {name}"));
            }
            let result = request(&mut world.server(), &name);
            world.lag().await;
            if world.has_mishap() {
                return world.note("reply lost", || format!("to {name}"));
            }
            reply.send(result).ok();
        });
        let wait = if self.world.has_mishap() { self.world.up_to(Duration::from_millis(3)) } else { TIMEOUT };
        let reply = timeout(wait, replied).await.ok().and_then(Result::ok);
        reply.unwrap_or_else(|| Err(StoreError::Uncertain("no reply".into())))
    }
}

#[async_trait]
impl Store for Connection {
    async fn create(&self, claim: &Claim) -> Result<Stored, StoreError> {
        let claim = claim.clone();
        self.call(move |server, by| server.write_claim(by, None, &claim)).await
    }

    async fn update(&self, old: &Stored, new: &Claim) -> Result<Stored, StoreError> {
        let (old, new) = (old.revision, new.clone());
        self.call(move |server, by| server.write_claim(by, Some(old), &new)).await
    }

    async fn delete(&self, old: &Stored) -> Result<(), StoreError> {
        let only = (self.world.weakness != Some(Weakness::NoDeletePreconditions)).then_some(old.revision);
        let address = old.claim.address;
        if self.name.starts_with("replica") {
            let ApiServer { checker, state, .. } = &mut *self.world.server();
            checker.check_freeing(state, &self.name, old);
        }
        self.call(move |server, by| server.delete_claim(by, address, only)).await
    }

    async fn read_claim(&self, address: Address) -> Result<Option<Stored>, StoreError> {
        self.call(move |server, _| Ok(server.state.claims.get(&address).map(|stored| Stored::clone(stored)))).await
    }

    async fn read_owner(&self, owner: &Owner) -> Result<Option<Live>, StoreError> {
        if owner.namespace() == Some(UNREADABLE_NAMESPACE) {
            sleep(TIMEOUT).await;
            return Err(StoreError::Uncertain("no reply".into()));
        }
        let owner = owner.clone();
        self.call(move |server, _| Ok(server.state.object(&owner).map(|object| object.read_as(&owner)))).await
    }

    async fn fence(&self, owner: &Owner, token: &str) -> Result<Option<Live>, StoreError> {
        let (owner, patch) = (owner.clone(), json!({"metadata": {"annotations": {keys::FENCE: token}}}));
        self.call(move |server, _| server.patch("node fenced", &owner, &patch)).await
    }

    async fn read_scale(&self, workload: &Workload) -> Result<Option<Scale>, StoreError> {
        let workload = workload.clone();
        self.call(move |server, _| Ok(server.state.scale(&workload))).await
    }

    async fn read_link(&self, workload: &Workload) -> Result<Option<Link>, StoreError> {
        let Workload { kind, name, namespace, .. } = workload.clone();
        let found = self.call(move |server, _| Ok(server.state.workload(&kind, &name).cloned())).await?;
        let mut link = found.map(|it| read_link(&serde_json::from_value(it["metadata"].clone()).unwrap(), &namespace));
        if let Some(link) = link.as_mut().filter(|_| self.world.weakness == Some(Weakness::NoChainOfOwners)) {
            link.controller = None;
        }
        Ok(link)
    }

    async fn read_namespace(&self, _: &str) -> Result<Option<Labels>, StoreError> {
        self.call(|_, _| Ok(Some(Labels::new()))).await
    }

    #[expect(clippy::cast_possible_truncation, reason = "whole seconds are wanted")]
    fn now(&self) -> UnixTime {
        (self.world.server().history.seconds() + self.skew.as_secs_f64()) as UnixTime
    }
}

#[async_trait]
impl Cluster for Connection {
    async fn read_json(&self, owner: &Owner) -> Result<Option<String>, StoreError> {
        if self.is_sluggish && owner.kind() == Kind::Node {
            sleep(self.world.up_to(TIMEOUT)).await;
        }
        let owner = owner.clone();
        self.call(move |server, _| Ok(server.state.object(&owner).map(|object| object.json.to_string()))).await
    }

    async fn look_up(&self, wanted: &Workload, uid: &str) -> Result<Lookup, StoreError> {
        if self.world.weakness == Some(Weakness::NoMigrationRead) {
            return Ok(Lookup::NoSuchKind);
        }
        let (kind, uid) = (wanted.kind.clone(), uid.to_owned());
        self.call(move |server, _| {
            let found = server.state.workloads.values().find(|it| it["kind"] == kind && it["metadata"]["uid"] == uid);
            Ok(found.cloned().map_or(Lookup::Missing, Lookup::Found))
        })
        .await
    }

    /// Nothing bounds the time between a controller's claim and its patch. A stalled patch outlives the controller,
    /// which stops with the calm: until then a node is seldom left alone for as long as the grace.
    async fn patch(&self, owner: &Owner, patch: &Value) -> Result<Option<Live>, StoreError> {
        if owner.kind() == Kind::Service {
            return balancers::patch_through_admission(&self.world, owner, patch).await;
        }
        let (this, owner, patch, gives_blocks) =
            (self.clone(), owner.clone(), patch.clone(), patch.get("spec").is_some());
        let (reply, replied) = oneshot::channel();
        self.world.scheduler.spawn(async move {
            if gives_blocks && this.world.chance(30) {
                this.world.note("patch stalled", || owner.to_string());
                this.world.stall(REQUEST_LIFETIME * 3).await;
            }
            let what = if gives_blocks { "node patched" } else { "node labelled" };
            reply.send(this.call(move |server, _| server.patch(what, &owner, &patch)).await).ok();
        });
        replied.await.unwrap_or_else(|_| Err(StoreError::Uncertain("no reply".into())))
    }

    async fn patch_status(&self, owner: &Owner, patch: &Value) -> Result<(), StoreError> {
        let (owner, patch) = (owner.clone(), patch.clone());
        self.call(move |server, _| server.patch("status written", &owner, &patch).map(drop)).await
    }

    async fn has_ip_address(&self, address: Address) -> Result<bool, StoreError> {
        self.call(move |server, _| Ok(server.state.ip_addresses.contains(&address))).await
    }

    async fn warn(&self, about: &Live, reason: &'static str, _: &str) -> bool {
        self.world.note("event", || format!("{reason} on {}", about.owner));
        true
    }

    async fn report_refusal(&self, _: Option<&PoolRecord>, _: &Owner, _: &Refusal) {}
}
