//! Keeps the summaries that tenants read.
//!
//! Nothing that admission does depends on them, so trouble here never makes a replica unready.

mod backlog;
mod shelf;

use std::{sync::Arc, time::Duration};

use backlog::{Backlog, Subject};
use cadastre_api::{IPNamespaceSummary, IPPoolSummary, keys};
use cadastre_uses::summary::publish;
use futures::{StreamExt, stream};
use kube::{core::ApiResource, discovery::Scope};
use serde_json::{Value, json};
use shelf::Shelf;
use tokio::time::sleep;
use tracing::Instrument;

use crate::context::Context;

/// However fast addresses come and go, a summary is written at most this often.
const ROUND: Duration = Duration::from_secs(1);
/// A new pool may concern ten thousand namespaces, and their summaries must not crowd out admission.
const MOST_WRITES_IN_A_ROUND: usize = 50;
const CONCURRENT_WRITES: usize = 4;
const AFTER_A_FAILURE: Duration = Duration::from_secs(5);

pub async fn run(context: Arc<Context>) {
    let of_namespaces =
        Shelf::new(context.client.clone(), ApiResource::erase::<IPNamespaceSummary>(&()), Scope::Namespaced);
    let of_pools = Shelf::new(context.client.clone(), ApiResource::erase::<IPPoolSummary>(&()), Scope::Cluster);
    let publisher = Publisher { context: &context, of_namespaces: &of_namespaces, of_pools: &of_pools };
    tokio::join!(of_namespaces.follow(), of_pools.follow(), publisher.run());
}

struct Publisher<'a> {
    context: &'a Context,
    of_namespaces: &'a Shelf,
    of_pools: &'a Shelf,
}

impl Publisher<'_> {
    async fn run(&self) {
        let ledger = &self.context.ledger;
        let (mut changes, mut backlog) = (ledger.changes(), Backlog::default());
        loop {
            // Each replica has a rhythm of its own, so that the second usually finds the work done.
            sleep(ROUND.mul_f64(1.0 + ledger.random().f64() / 4.0)).await;
            backlog.take_in(ledger, std::iter::from_fn(|| changes.try_recv().ok()));
            backlog.extend(self.of_namespaces.take_touched().into_iter().map(Subject::Namespace));
            backlog.extend(self.of_pools.take_touched().into_iter().map(Subject::Pool));
            // With a broken watch, this replica would keep undoing what the others write.
            let is_current = self.context.health.trouble(Duration::ZERO).is_none();
            if is_current && self.of_namespaces.is_listed() && self.of_pools.is_listed() {
                self.round(&mut backlog).instrument(tracing::info_span!("summaries")).await;
            }
        }
    }

    async fn round(&self, backlog: &mut Backlog) {
        let (mut writes, mut again) = (Vec::new(), Vec::new());
        while writes.len() < MOST_WRITES_IN_A_ROUND
            && let Some(subject) = backlog.pop()
        {
            let (wanted, is_provisional) = self.wanted(&subject);
            again.extend(is_provisional.then(|| subject.clone()));
            let (stored, key) = self.place_of(&subject);
            if !stored.has(key, wanted.as_ref()) {
                writes.push((subject, wanted));
            }
            tokio::task::coop::consume_budget().await;
        }
        let results = stream::iter(writes).map(|(subject, wanted)| async move {
            let (stored, key) = self.place_of(&subject);
            let error = stored.put(key, wanted).await.err()?;
            Some((subject, error))
        });
        let failed: Vec<_> = results.buffer_unordered(CONCURRENT_WRITES).filter_map(std::future::ready).collect().await;
        if let Some((subject, error)) = failed.first() {
            tracing::warn!(?subject, %error, failures = failed.len(), "cannot write a summary for tenants");
            sleep(AFTER_A_FAILURE).await;
        }
        backlog.extend(again.into_iter().chain(failed.into_iter().map(|(subject, _)| subject)));
    }

    fn place_of<'s>(&self, subject: &'s Subject) -> (&Shelf, &'s str) {
        match subject {
            Subject::Namespace(name) => (self.of_namespaces, name),
            Subject::Pool(name) => (self.of_pools, name),
        }
    }

    /// The spec that the summary should have, if it should exist, and whether to look again without a change.
    fn wanted(&self, subject: &Subject) -> (Option<Value>, bool) {
        let now = jiff::Timestamp::now().as_second();
        self.context.ledger.read(|index| match subject {
            Subject::Namespace(name) => {
                let wanted = publish::of_namespace(index, name, now);
                (wanted.spec.map(|spec| json!(spec)), wanted.is_provisional)
            }
            Subject::Pool(name) if name == keys::DEFAULT_RANGE_SUMMARY => {
                (Some(json!(publish::of_default_range(index))), false)
            }
            Subject::Pool(name) => {
                let record = index.uses.pools.values().find(|record| publish::name_of(record) == Some(name));
                (record.map(|record| json!(publish::of_pool(index, record))), false)
            }
        })
    }
}
