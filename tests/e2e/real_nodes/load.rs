//! Clients that keep creating Services while something else happens.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, ensure};
use cadastre_testkit::{User, eventually};

use crate::fixtures::service;

const CLIENTS: usize = 4;
/// Leaves most of two cores to the kubelets.
const PACE: Duration = Duration::from_millis(400);

/// Creates Services from before `event` until after it, trying each again until it is stored.
///
/// Returns the messages of the tries that failed.
pub async fn during(admin: &User, prefix: &str, event: impl Future<Output = Result<()>>) -> Result<Vec<String>> {
    let (created, done, failures) = (Cell::new(0), Cell::new(false), RefCell::new(Vec::new()));
    let client = async |client: usize| {
        for number in (0..).take_while(|_| !done.get()) {
            let service = service(&format!("{prefix}-{client}-{number}"));
            eventually("a Service is created", async || {
                Ok(admin.create(&service).await.inspect_err(|why| failures.borrow_mut().push(why.message.clone()))?)
            })
            .await?;
            created.set(created.get() + 1);
            tokio::time::sleep(PACE).await;
        }
        anyhow::Ok(())
    };
    let progress = async || {
        let goal = created.get() + 2 * CLIENTS;
        eventually("the clients make progress", async || {
            ensure!(created.get() >= goal, "{:?}", failures.borrow().last());
            Ok(())
        })
        .await
    };
    let script = async {
        progress().await?;
        event.await?;
        progress().await?;
        done.set(true);
        Ok(())
    };
    tokio::try_join!(script, futures::future::try_join_all((0..CLIENTS).map(client)))?;
    Ok(failures.take())
}
