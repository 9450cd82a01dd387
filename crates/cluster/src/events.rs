//! Warning events on Nodes, Services and pods, and on the pools that refuse them.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

use cadastre_api::{PoolRecord, keys};
use cadastre_core::{Live, Owner, Refusal};
use cadastre_uses::{DEFAULT_SERVICE_CIDR, EVENT_REPEAT};
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::api::{Api, PostParams};
use parking_lot::Mutex;

use crate::pages::{TIMEOUT, bounded};

const LONGEST_NOTE: usize = 1024;
/// A cluster that is wrong throughout must not flood the API server, so each reason gets this many events in a window.
const MOST_IN_A_WINDOW: usize = 20;
const WINDOW: Duration = Duration::from_secs(2);

/// The period of an event, and a hash of what it says.
type Key = (u64, u64);

#[derive(Default)]
pub struct Events {
    /// The events that are known to be there.
    written: Mutex<BTreeSet<Key>>,
    windows: Mutex<BTreeMap<&'static str, (Instant, usize)>>,
}

impl Events {
    fn may_write(&self, reason: &'static str) -> bool {
        let mut windows = self.windows.lock();
        windows.retain(|_, (began, _)| began.elapsed() < WINDOW);
        let (_, count) = windows.entry(reason).or_insert((Instant::now(), 0));
        *count += 1;
        *count <= MOST_IN_A_WINDOW
    }

    /// Returns whether the event is there now.
    pub async fn warn(&self, client: &kube::Client, about: &Live, reason: &'static str, note: &str) -> bool {
        let (owner, key) = (&about.owner, key_of((&about.uid, reason, note)));
        if self.written.lock().contains(&key) {
            return true;
        }
        if !self.may_write(reason) {
            return false;
        }
        let regarding = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(format!("{:?}", owner.kind())),
            namespace: owner.namespace().map(Into::into),
            name: Some(owner.name().into()),
            uid: Some(about.uid.clone().into()),
            ..ObjectReference::default()
        };
        tracing::warn!(%owner, reason, note, "event");
        let is_there = write(client, key, regarding, reason, note).await;
        if is_there {
            self.remember(key);
        }
        is_there
    }

    /// A tenant can be refused without end, so each namespace gets one event a minute for each pool and reason.
    pub async fn report_refusal(
        &self,
        client: &kube::Client,
        pool: Option<&PoolRecord>,
        owner: &Owner,
        refusal: &Refusal,
    ) {
        let (api_version, kind, name) = pool
            .map_or(("networking.k8s.io/v1", "ServiceCIDR", DEFAULT_SERVICE_CIDR), |record| {
                (keys::API_VERSION, record.pool.id.kind.crd_kind(), &record.pool.id.name)
            });
        let uid = pool.and_then(|record| record.metadata.uid.clone());
        let key = key_of((&uid, owner.namespace(), refusal.reason, jiff::Timestamp::now().as_second() / 60));
        if self.written.lock().contains(&key) || !self.may_write("a refusal") {
            return;
        }
        // Before the write, since refusals come in bursts.
        self.remember(key);
        let [api_version, kind, name] = [api_version, kind, name].map(|text| Some(text.into()));
        let regarding = ObjectReference { api_version, kind, name, uid, ..ObjectReference::default() };
        write(client, key, regarding, &refusal.reason.to_string(), &format!("{owner} was refused: {refusal}")).await;
    }

    fn remember(&self, key: Key) {
        let mut written = self.written.lock();
        *written = written.split_off(&(key.0, 0));
        written.insert(key);
    }
}

fn key_of(content: impl Hash) -> Key {
    let (mut identity, period) =
        (DefaultHasher::new(), jiff::Timestamp::now().as_second().unsigned_abs() / EVENT_REPEAT.as_secs());
    (content, period).hash(&mut identity);
    (period, identity.finish())
}

/// An event's name follows from its content, so replicas that notice the same thing write it once.
async fn write(client: &kube::Client, key: Key, regarding: ObjectReference, reason: &str, note: &str) -> bool {
    let events = Api::namespaced(client.clone(), regarding.namespace.as_deref().unwrap_or("default"));
    let about = regarding.name.clone();
    let event = Event {
        metadata: ObjectMeta { name: Some(format!("cadastre.{:016x}", key.1)), ..ObjectMeta::default() },
        regarding: Some(regarding),
        type_: Some("Warning".into()),
        action: Some("Assign".into()),
        reason: Some(reason.into()),
        note: Some(note[..note.floor_char_boundary(LONGEST_NOTE)].into()),
        event_time: Some(MicroTime(jiff::Timestamp::now())),
        reporting_controller: Some("ipam.cadastre.dev/webhook".into()),
        reporting_instance: Some("cadastre".into()),
        ..Event::default()
    };
    match bounded(TIMEOUT, events.create(&PostParams::default(), &event)).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => true,
        written => written.inspect_err(|error| tracing::warn!(about, %error, "cannot write an event")).is_ok(),
    }
}
