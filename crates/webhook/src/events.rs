//! Warning events on Nodes, Services and pods.

use std::hash::{DefaultHasher, Hash, Hasher};

use cadastre_core::{Kind, Live};
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::api::{Api, PostParams};

/// Events expire after an hour, so one that still holds is written again this often.
pub const REPEAT_SECONDS: i64 = 30 * 60;
const LONGEST_NOTE: usize = 1024;

/// Returns whether the event is there now. Its name follows from its content, so replicas that
/// notice the same thing write it once.
pub async fn warn(client: kube::Client, about: &Live, reason: &str, note: &str) -> bool {
    let (owner, now) = (&about.owner, jiff::Timestamp::now());
    let mut identity = DefaultHasher::new();
    (&about.uid, reason, note, now.as_second() / REPEAT_SECONDS).hash(&mut identity);
    let kind = match owner.kind() {
        Kind::Node => "Node",
        Kind::Service => "Service",
        Kind::Pod => "Pod",
    };
    let event = Event {
        metadata: ObjectMeta { name: Some(format!("cadastre.{:016x}", identity.finish())), ..ObjectMeta::default() },
        regarding: Some(ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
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
    let events = Api::namespaced(client, owner.namespace().unwrap_or("default"));
    match crate::controllers::bounded(events.create(&PostParams::default(), &event)).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => true,
        written => written.inspect_err(|error| tracing::warn!(%owner, %error, "cannot write an event")).is_ok(),
    }
}
