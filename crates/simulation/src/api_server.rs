//! The simulated API server. Like the real one, it lets two objects have the same address.

use std::{collections::BTreeMap, sync::Arc};

use cadastre_api::{IPAllocationSpec, PoolRecord};
use cadastre_core::{Address, Claim, Kind, Labels, Live, Origin, Owner, Pool, PoolId};
use cadastre_ledger::{Revision, StoreError, Stored, Uid};
use cadastre_uses::{
    Feed, ServiceCidr,
    feed::{Change, Record, read_uses},
};
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use crate::{
    checker::Checker,
    history::{History, describe, describe_object},
    state::{Object, State},
};

pub const NAMESPACE: &str = "a";
const SERVICE_CIDRS: [&str; 2] = ["10.96.0.0/29", "fd00:96::/126"];
const WIDE_SERVICE_CIDRS: [&str; 2] = ["10.96.0.0/16", "fd00:96::/112"];
/// It comes and goes, in the space of the node pools.
const ADDED_SERVICE_CIDR: &str = "10.1.0.0/30";

#[derive(Default)]
pub struct Log {
    pub changes: Vec<Change>,
    pub grew: Arc<Notify>,
}

#[derive(Default)]
pub struct ApiServer {
    pub state: State,
    pub history: History,
    pub checker: Checker,
    /// What the last object of each name carried, for a user to copy.
    pub old_tokens: BTreeMap<Owner, String>,
    /// When an object was last stored, or an address last handed out.
    pub last_stirred: Option<Instant>,
    /// With one, every Service pool is shared.
    pub second_namespace: Option<&'static str>,
    /// For runs in which ClusterIPs are not what is scarce.
    pub has_wide_service_cidrs: bool,
    has_added_service_cidr: bool,
    logs: BTreeMap<Feed, Log>,
    revision: Revision,
}

fn service_cidr(name: &str, cidrs: &[&str]) -> Record {
    let cidrs = cidrs.iter().map(|cidr| cidr.parse().unwrap()).collect();
    Record::ServiceCidr(ServiceCidr { name: name.into(), cidrs, ready: true, made_for: None }.into())
}

impl ApiServer {
    pub fn new(keeps_history: bool) -> Self {
        Self { history: History::new(keeps_history), ..Self::default() }
    }

    pub fn log(&mut self, feed: Feed) -> &mut Log {
        self.logs.entry(feed).or_default()
    }

    /// Every write ends here, so the promises are checked after each one.
    fn publish(&mut self, feed: Feed, change: Change) {
        let log = self.log(feed);
        log.changes.push(change);
        log.grew.notify_waiters();
        self.checker.after_a_write(&self.state);
    }

    pub fn next_revision(&mut self) -> Revision {
        self.revision += 1;
        self.revision
    }

    /// A list, and the place in the log from which a watch goes on.
    pub fn list(&mut self, feed: Feed) -> (Change, usize) {
        let records = match feed {
            Feed::Claims => self.state.claims.values().cloned().map(Record::Claim).collect(),
            Feed::Pools(kind) => self
                .state
                .pools
                .values()
                .filter(|record| record.pool.id.kind == kind)
                .cloned()
                .map(Record::Pool)
                .collect(),
            Feed::Owners(kind) => {
                let watched = self
                    .state
                    .objects
                    .values()
                    .filter(|object| object.live.owner.kind() == kind && object.is_watched());
                watched.map(|object| Record::Object(object.uses.clone())).collect()
            }
            Feed::Namespaces => {
                let names = [NAMESPACE].into_iter().chain(self.second_namespace);
                names.map(|name| Record::Namespace(name.into(), Some(Labels::new()))).collect()
            }
            Feed::DefaultRange => Vec::new(),
            Feed::ServiceCidrs => {
                let added = self.has_added_service_cidr.then(|| service_cidr("added", &[ADDED_SERVICE_CIDR]));
                let own = if self.has_wide_service_cidrs { WIDE_SERVICE_CIDRS } else { SERVICE_CIDRS };
                added.into_iter().chain([service_cidr("kubernetes", &own)]).collect()
            }
            Feed::IpAddresses => self.state.ip_addresses.iter().copied().map(Record::IpAddress).collect(),
        };
        (Change::Replace { feed, records, revision: self.revision }, self.log(feed).changes.len())
    }

    /// Creates the claim, or replaces the version `old`.
    pub fn write_claim(&mut self, by: &str, old: Option<Revision>, claim: &Claim) -> Result<Stored, StoreError> {
        // Only what the stored form can say survives.
        let claim = Claim::try_from(IPAllocationSpec::from(claim)).unwrap();
        let current = self.state.claims.get(&claim.address).cloned();
        if current.as_ref().map(|stored| stored.revision) != old {
            self.history.note("write conflict", || format!("{} by {by}", claim.address));
            return Err(StoreError::Changed);
        }
        self.checker.holds.written(by.starts_with("plugin"), current.as_deref(), &claim);
        if by.starts_with("plugin") {
            self.checker.kept.excuse_all();
        }
        if claim
            .handout
            .token()
            .is_some_and(|new| current.as_ref().and_then(|it| it.claim.handout.token()) != Some(new))
        {
            self.last_stirred = Some(Instant::now());
        }
        let what = match &current {
            None => "claim created",
            Some(current) if current.claim.owner != claim.owner => "claim passed on",
            Some(_) => "claim updated",
        };
        self.history.note(what, || format!("{}, by {by}", describe(&claim)));
        let revision = self.next_revision();
        let is_late_adoption = current.is_none() && claim.origin == Origin::Adopted && !self.state.is_in_use(&claim);
        let uid: Uid = current.map_or_else(|| revision.to_string().as_str().into(), |stored| stored.uid.clone());
        self.checker.adopted_late.extend(is_late_adoption.then(|| uid.clone()));
        let stored = Arc::new(Stored { claim, uid, revision, created: 0 });
        self.state.claims.insert(stored.claim.address, stored.clone());
        self.publish(Feed::Claims, Change::Put(Record::Claim(stored.clone())));
        Ok(Stored::clone(&stored))
    }

    pub fn delete_claim(&mut self, by: &str, address: Address, only: Option<Revision>) -> Result<(), StoreError> {
        let current = self.state.claims.get(&address).filter(|stored| only.is_none_or(|only| only == stored.revision));
        let last = Stored::clone(current.ok_or(StoreError::Changed)?);
        self.history.note("claim deleted", || format!("{}, by {by}", describe(&last.claim)));
        self.state.claims.remove(&address);
        let last = Stored { revision: self.next_revision(), ..last };
        self.publish(Feed::Claims, Change::Remove(Record::Claim(last.into())));
        Ok(())
    }

    /// Creates or replaces an object. The product's own reader says what it means.
    pub fn store(&mut self, what: &'static str, kind: Kind, mut json: Value) -> Object {
        json["metadata"]["resourceVersion"] = json!(self.next_revision().to_string());
        let uses = read_uses(kind, &json.to_string()).unwrap();
        let object = Object { live: uses[0].clone(), uses, json: json.into() };
        let live = object.live.clone();
        self.history.note(what, || describe_object(&object));
        self.last_stirred = Some(Instant::now());
        let old = self.state.objects.insert(live.owner.clone(), object.clone());
        for address in live.addresses.iter().filter(|_| kind == Kind::Service) {
            if !self.state.ip_addresses.contains(address) {
                self.state.ip_addresses.push(*address);
                self.publish(Feed::IpAddresses, Change::Put(Record::IpAddress(*address)));
            }
        }
        match old.filter(Object::is_watched) {
            _ if object.is_watched() => {
                self.publish(Feed::Owners(kind), Change::Put(Record::Object(object.uses.clone())));
            }
            Some(old) => self.publish(Feed::Owners(kind), Change::Remove(Record::Object(old.uses))),
            None => self.checker.after_a_write(&self.state),
        }
        object
    }

    /// Applies a merge patch to the object, if there is one. A resourceVersion in the patch is a precondition.
    pub fn patch(&mut self, what: &'static str, owner: &Owner, patch: &Value) -> Result<Option<Live>, StoreError> {
        let Some(old) = self.state.object(owner) else { return Ok(None) };
        if patch["metadata"].get("resourceVersion").is_some_and(|version| version != old.version()) {
            return Err(StoreError::Changed);
        }
        let mut json = Value::clone(&old.json);
        json_patch::merge(&mut json, patch);
        Ok(Some(self.store(what, owner.kind(), json).read_as(owner)))
    }

    pub fn delete(&mut self, owner: &Owner) {
        if let Some(Object { live, uses, .. }) = self.state.objects.remove(owner) {
            self.history.note("object deleted", || format!("{owner} {:?} uid={}", live.addresses, live.uid));
            self.old_tokens.insert(owner.clone(), live.tokens.clone().into());
            self.publish(Feed::Owners(owner.kind()), Change::Remove(Record::Object(uses)));
        }
    }

    /// Drops the `IPAddress` of each ClusterIP that no Service has any more.
    pub fn collect_ip_addresses(&mut self) {
        for address in self.state.ip_addresses.clone() {
            if !self.state.live_of(Kind::Service).any(|service| service.holds(address)) {
                self.state.ip_addresses.retain(|other| *other != address);
                self.publish(Feed::IpAddresses, Change::Remove(Record::IpAddress(address)));
            }
        }
    }

    #[expect(clippy::default_trait_access, reason = "the ledger reads neither field, and does not name their types")]
    pub fn put_pool(&mut self, pool: Pool) {
        self.history.note("pool stored", || {
            let closed = pool.closed_because().unwrap_or_default();
            let delivery = pool.balancer_rules().map(|rules| format!(" {}", rules.delivery)).unwrap_or_default();
            format!("{} {} {} holdFor={:?} {closed}{delivery}", pool.id, pool.ranges, pool.policy, pool.hold_for)
        });
        let record =
            Arc::new(PoolRecord { pool, metadata: Default::default(), spec: Value::Null, status: Default::default() });
        self.state.pools.insert(record.pool.id.clone(), record.clone());
        self.publish(Feed::Pools(record.pool.id.kind), Change::Put(Record::Pool(record)));
    }

    pub fn toggle_added_service_cidr(&mut self) {
        self.has_added_service_cidr ^= true;
        let (exists, record) = (self.has_added_service_cidr, service_cidr("added", &[ADDED_SERVICE_CIDR]));
        self.history
            .note(if exists { "ServiceCIDR added" } else { "ServiceCIDR deleted" }, || ADDED_SERVICE_CIDR.into());
        self.publish(Feed::ServiceCidrs, if exists { Change::Put(record) } else { Change::Remove(record) });
    }

    /// As `kubectl delete ipallocations --all` would.
    pub fn lose_every_claim(&mut self) {
        self.history.note("ledger lost", String::new);
        let live = self.state.objects.values().flat_map(|object| &object.uses);
        self.checker.unadopted =
            live.flat_map(|live| live.addresses.iter().map(|address| (live.owner.clone(), *address))).collect();
        for (_, last) in std::mem::take(&mut self.state.claims) {
            let last = Stored { revision: self.next_revision(), ..Stored::clone(&last) };
            self.publish(Feed::Claims, Change::Remove(Record::Claim(last.into())));
        }
    }

    pub fn delete_pool(&mut self, id: &PoolId) {
        if let Some(record) = self.state.pools.remove(id) {
            self.history.note("pool deleted", || id.to_string());
            self.publish(Feed::Pools(id.kind), Change::Remove(Record::Pool(record)));
        }
    }
}
