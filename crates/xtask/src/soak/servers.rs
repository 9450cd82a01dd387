//! The API servers, which share one etcd. Clients take them in turn, and each replica prefers one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use cadastre_testkit::{Cluster, User};
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::wide::{Policy, Pool};
use super::{Kind, Soak};

pub const POOL: Pool = Pool { kind: Kind::Service, name: "survivor", range: "10.96.7.0/28", policy: Policy::OnDelete };
/// By API server.
pub const CREATES: [&str; 2] = ["creates through the first API server", "creates through the second API server"];

/// One identity at each API server, as behind a load balancer that leaves out a dead one.
#[derive(Clone)]
pub struct Servers {
    users: Vec<User>,
    down: Arc<Mutex<Option<usize>>>,
    turn: Arc<AtomicUsize>,
}

impl Servers {
    pub fn new(users: Vec<User>) -> Self {
        Self { users, down: Arc::default(), turn: Arc::default() }
    }

    pub async fn as_service_account(&self, namespace: &str, name: &str) -> Result<Self> {
        let users = try_join_all(self.users.iter().map(|user| user.as_service_account(namespace, name))).await?;
        Ok(Self { users, ..self.clone() })
    }

    pub fn all(&self) -> &[User] {
        &self.users
    }

    /// That server and its number, or the next if it is down.
    pub fn prefer(&self, number: usize) -> (usize, &User) {
        let is_down = *self.down.lock() == Some(number % self.users.len());
        let number = (number + usize::from(is_down)) % self.users.len();
        (number, &self.users[number])
    }

    /// The server whose turn it is, and its number.
    pub fn next(&self) -> (usize, &User) {
        self.prefer(self.turn.fetch_add(1, Ordering::Relaxed))
    }

    pub fn any(&self) -> &User {
        self.next().1
    }
}

pub async fn kill_first(soak: &Soak, cluster: &mut Cluster, outage: Duration) -> Result<()> {
    cluster.api_server().kill();
    go_without(soak, 0, outage, async || cluster.restart_api_server().await).await
}

pub async fn kill_second(soak: &Soak, cluster: &mut Cluster, outage: Duration) -> Result<()> {
    let server = cluster.added_api_servers().first_mut().context("there is no second API server")?;
    server.kill();
    go_without(soak, 1, outage, async || server.restart().await).await
}

/// The dead server stays down until Cadastre has served a request through the other.
async fn go_without(
    soak: &Soak,
    dead: usize,
    outage: Duration,
    mut restart: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    *soak.servers.down.lock() = Some(dead);
    sleep(outage).await;
    // A pool serves it, so the guard would not let it in without a replica.
    let service = POOL.object("probe");
    service.create(soak).await.context("with one API server down")?;
    service.delete(soak).await?;
    while let Err(error) = restart().await {
        // Kubernetes repairs its IPAddresses once as it starts. If that races with the other server's writes, it exits.
        if !format!("{error:#}").contains("unable to perform initial IP and Port allocation check") {
            return Err(error);
        }
        soak.faults.add("starts of an API server that failed in its own repair of IPAddresses");
        if *soak.stopping.borrow() {
            restart().await?;
            break;
        }
    }
    *soak.servers.down.lock() = None;
    Ok(())
}
