//! Background work. Every replica runs all of it: each write is idempotent or has a precondition.

mod anomalies;
mod node_blocks;
pub mod node_labels;
mod pools;
mod service_cidrs;

use std::{sync::Arc, time::Duration};

use cadastre_ledger::Generations;
use tokio::{task::JoinSet, time::timeout};

use crate::{context::Context, options::Mode};

/// Writes that one controller has under way at once.
const CONCURRENCY: usize = 16;
const RETRY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(20);

pub fn spawn(tasks: &mut JoinSet<()>, context: &Arc<Context>) {
    let upkeep = context.clone();
    tasks.spawn(async move { upkeep.ledger.keep_up().await });
    tasks.spawn(pools::run(context.clone()));
    tasks.spawn(node_labels::run(context.clone()));
    tasks.spawn(anomalies::run(context.clone()));
    if context.options.node_mode == Mode::Enforce {
        tasks.spawn(node_blocks::run(context.clone()));
    }
}

/// A request that gives up, so that a hung connection cannot stop a controller.
pub async fn bounded<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    timeout(PATIENCE, request).await.map_err(|elapsed| kube::Error::Service(elapsed.into()))?
}

/// Waits until `watched` differs from what it was in `seen`, or `limit` has passed.
async fn until_changed<T: PartialEq>(
    context: &Context,
    seen: Generations,
    watched: impl Fn(Generations) -> T,
    limit: Duration,
) {
    timeout(limit, context.ledger.until(|index| watched(index.generations()) != watched(seen))).await.ok();
}
