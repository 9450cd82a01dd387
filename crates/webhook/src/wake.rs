//! A watch that only wakes a loop, which then reads for itself.

use std::fmt::Debug;
use std::future::ready;

use futures::stream::{BoxStream, StreamExt};
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use serde::de::DeserializeOwned;

/// Yields whenever the named object may have changed.
pub fn changes<K>(api: Api<K>, name: &str) -> BoxStream<'static, ()>
where
    K: kube::Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    // The default is to list and then watch, which also works where etcd is too old to stream lists.
    let events = watcher(api, watcher::Config::default().fields(&format!("metadata.name={name}"))).default_backoff();
    let events =
        events.filter_map(|event| ready(event.inspect_err(|error| tracing::debug!(%error, "a watch failed")).ok()));
    events.filter(|event| ready(!matches!(event, watcher::Event::Init))).map(drop).boxed()
}
