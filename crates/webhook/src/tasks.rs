//! The tasks that must run for as long as the replica does.

use std::sync::Arc;

use anyhow::anyhow;
use tokio::sync::watch;

use crate::context::Context;

pub struct Tasks {
    pub context: Arc<Context>,
    first_death: watch::Sender<Option<String>>,
}

impl Tasks {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, first_death: watch::Sender::default() }
    }

    pub fn spawn<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: &'static str,
        task: impl FnOnce(Arc<Context>) -> F,
    ) {
        self.supervise(name, tokio::spawn(task(self.context.clone())));
    }

    pub fn supervise<T: Send + 'static>(&self, name: &'static str, task: tokio::task::JoinHandle<T>) {
        let first_death = self.first_death.clone();
        tokio::spawn(async move {
            let how = task.await.map_or_else(|error| error.to_string(), |_| "it returned".into());
            first_death
                .send_modify(|first| *first = first.take().or(Some(format!("the task for {name} ended: {how}"))));
        });
    }

    /// Waits until a task has ended. The replica must then exit, since it would serve from a ledger that no one keeps.
    pub async fn until_one_dies(&self) -> anyhow::Error {
        let death = self.first_death.subscribe().wait_for(Option::is_some).await.map(|death| death.clone());
        anyhow!(death.ok().flatten().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::options::Options;

    #[tokio::test]
    async fn a_task_that_panics_or_returns_is_reported_by_name() {
        for (panics, expected) in [(true, "out of order"), (false, "it returned")] {
            let client = kube::Client::new(axum::Router::new(), "default");
            let tasks = Tasks::new(Context::new(client, Options::parse_from(["ipam-webhook"]), None).into());
            tasks.spawn("patience", |_| std::future::pending());
            tasks.spawn("upkeep", |_| async move { assert!(!panics, "out of order") });
            let death = tasks.until_one_dies().await.to_string();
            assert!(death.starts_with("the task for upkeep ended") && death.contains(expected), "{death}");
        }
    }
}
