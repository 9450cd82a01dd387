//! Runs the recorder of the history, with the settings that the chart puts on the webhook configuration.

use std::{sync::Arc, time::Duration};

use cadastre_api::keys;
use cadastre_cluster::{HistoryPages, WatchCache};
use cadastre_history::{
    Settings,
    record::{Grant, Inbox, Progress, Recorder},
};
use futures::StreamExt;
use k8s_openapi::{api::admissionregistration::v1::MutatingWebhookConfiguration, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::context::Context;

/// A replica that is stopping waits no longer than this for its last records to be stored.
const TIME_TO_FINISH: Duration = Duration::from_secs(3);

pub struct History {
    pub inbox: Inbox,
    pub progress: Mutex<Option<Progress>>,
}

impl Default for History {
    fn default() -> Self {
        Self { inbox: Inbox::new(|| Timestamp::now().as_millisecond()), progress: Mutex::default() }
    }
}

impl History {
    /// Stores what is left. The next replica could replay it, but would not know when it happened.
    pub async fn finish(&self) {
        let is_behind = || self.progress.lock().is_some() && self.inbox.has_news();
        self.inbox.ask();
        let caught_up = async {
            while is_behind() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(TIME_TO_FINISH, caught_up).await.ok();
    }
}

pub async fn record(context: Arc<Context>) {
    let Context { client, ledger, history, .. } = &*context;
    let (shelf, past) = (HistoryPages::new(client.clone()), WatchCache { client, inbox: &history.inbox });
    let claims = |address| ledger.read(|index| index.claim(address).map(Grant::of));
    Recorder::new(&history.inbox, &shelf, &past, &claims, &history.progress).run().await;
}

/// A chart that is too old to have the settings has no place for the history either.
pub async fn follow_settings(context: Arc<Context>) {
    let ours = watcher::Config::default().fields(&format!("metadata.name={}", keys::OWN_NAME));
    let api = Api::<MutatingWebhookConfiguration>::all(context.client.clone());
    let mut versions = std::pin::pin!(watcher(api, ours).default_backoff().applied_objects());
    while let Some(version) = versions.next().await {
        // The feed of the same object reports a broken watch.
        let Ok(configuration) = version else { continue };
        match configuration.annotations().get(keys::HISTORY).map_or(Ok(None), |text| Settings::read(text)) {
            Ok(settings) => {
                context.history.inbox.configure(settings);
                let has_pods = settings.is_some_and(|settings| settings.pods);
                context.ledger.update(|index| index.uses.coverage.watch_every_pod(has_pods));
            }
            Err(problem) => {
                tracing::warn!(annotation = keys::HISTORY, problem, "passing over settings that cannot be read");
            }
        }
    }
}
