//! Warning events on Nodes, Services and pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

use cadastre_core::Live;
use cadastre_uses::EVENT_REPEAT;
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

#[derive(Default)]
pub struct Events {
    /// The period and the identity of each event that is known to be there.
    written: Mutex<BTreeSet<(u64, u64)>>,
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

    /// Returns whether the event is there now. Its name follows from its content, so replicas that notice the same
    /// thing write it once.
    pub async fn warn(&self, client: &kube::Client, about: &Live, reason: &'static str, note: &str) -> bool {
        let (owner, now) = (&about.owner, jiff::Timestamp::now());
        let (mut identity, period) = (DefaultHasher::new(), now.as_second().unsigned_abs() / EVENT_REPEAT.as_secs());
        (&about.uid, reason, note, period).hash(&mut identity);
        let key = (period, identity.finish());
        if self.written.lock().contains(&key) {
            return true;
        }
        if !self.may_write(reason) {
            return false;
        }
        let event = Event {
            metadata: ObjectMeta { name: Some(format!("cadastre.{:016x}", key.1)), ..ObjectMeta::default() },
            regarding: Some(ObjectReference {
                api_version: Some("v1".into()),
                kind: Some(format!("{:?}", owner.kind())),
                namespace: owner.namespace().map(Into::into),
                name: Some(owner.name().into()),
                uid: Some(about.uid.clone()),
                ..ObjectReference::default()
            }),
            type_: Some("Warning".into()),
            action: Some("Assign".into()),
            reason: Some(reason.into()),
            note: Some(note[..note.floor_char_boundary(LONGEST_NOTE)].into()),
            event_time: Some(MicroTime(now)),
            reporting_controller: Some("ipam.cadastre.dev/webhook".into()),
            reporting_instance: Some("cadastre".into()),
            ..Event::default()
        };
        tracing::warn!(%owner, reason, note, "event");
        let events = Api::namespaced(client.clone(), owner.namespace().unwrap_or("default"));

        let is_there = match bounded(TIMEOUT, events.create(&PostParams::default(), &event)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => true,
            written => written.inspect_err(|error| tracing::warn!(%owner, %error, "cannot write an event")).is_ok(),
        };
        let mut written = self.written.lock();
        *written = written.split_off(&(period, 0));
        written.extend(is_there.then_some(key));
        is_there
    }
}
