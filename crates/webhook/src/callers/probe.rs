//! A request that we send to the API server, in order to see from which address it comes back as a call.

use std::time::Duration;

use cadastre_api::keys;
use cadastre_cluster::bounded;
use k8s_openapi::api::{admissionregistration::v1::MutatingWebhookConfiguration, events::v1::Event};
use kube::{
    api::{Api, ObjectMeta, PostParams},
    core::Status,
};

use crate::{context::Context, tls};

const OPEN_FOR: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(1);

/// It is a dry run, and the hook refuses it, so nothing is stored.
pub(super) async fn send(context: &Context) {
    let mut random = [0; 16];
    if tls::crypto_provider().secure_random.fill(&mut random).is_err() {
        return;
    }
    let secret = format!("{:032x}", u128::from_be_bytes(random));
    *context.callers.secret.lock() = Some(secret.clone());
    let labels = Some([(keys::PROBE.into(), secret)].into());
    let event = Event {
        metadata: ObjectMeta { name: Some("cadastre-probe".into()), labels, ..ObjectMeta::default() },
        ..Event::default()
    };
    let events = Api::namespaced(context.client.clone(), &context.options.namespace);
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let ending = bounded(TIMEOUT, events.create(&dry_run, &event)).await;
    *context.callers.secret.lock() = None;
    if let Err(kube::Error::Api(status)) = ending
        && is_from_the_first_version(context, &status).await
    {
        tracing::warn!(
            "answering every caller, since a replica or the chart of version 0.1.0 stands in the way of probes"
        );
        context.callers.open(OPEN_FOR);
    }
}

/// Its replicas lack the route, and keep the connection, so that every later probe goes to them too. Its chart lacks the
/// hook, and the event then reaches validation, which it fails. No tenant can bring either about.
async fn is_from_the_first_version(context: &Context, status: &Status) -> bool {
    if status.reason != "Invalid" {
        return status.message.contains("failed to call webhook: the server could not find the requested resource");
    }
    let configurations = Api::<MutatingWebhookConfiguration>::all(context.client.clone());
    let configuration = bounded(TIMEOUT, configurations.get(keys::OWN_NAME)).await;
    configuration.is_ok_and(|it| it.webhooks.iter().flatten().all(|hook| hook.name != keys::PROBE_HOOK))
}
