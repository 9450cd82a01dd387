//! Creating many objects, and timing each until it has an address.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cadastre_testkit::User;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::objects::Kind;
use super::report::{Series, float};
use super::watch::{Sighting, Watch};

pub const CLIENTS: usize = 32;
const PATIENCE: Duration = Duration::from_mins(10);

pub struct Timing {
    /// From the first request until the last object has its address.
    pub total: Duration,
    pub milliseconds: Series,
}

impl Timing {
    pub fn rate(&self) -> f64 {
        float(self.milliseconds.0.len()) / self.total.as_secs_f64()
    }
}

/// Creates `PREFIX-0` and so on. Fails if any is refused, or if two get the same address.
pub async fn create(user: &User, kind: Kind, prefix: &str, count: usize, clients: usize) -> Result<Timing> {
    create_each(user, kind, count, clients, |number| kind.object(&format!("{prefix}-{number}"))).await
}

/// The same, for objects that the caller makes from their numbers.
pub async fn create_each(
    user: &User,
    kind: Kind,
    count: usize,
    clients: usize,
    make: impl Fn(usize) -> Value,
) -> Result<Timing> {
    // The built-in allocator's blocks come later, by watch. Every allocator bears the same watch.
    let awaited = if kind == Kind::Node { count } else { 0 };
    let watch = Watch::from_now(user, "/api/v1/nodes").await?.until(awaited, |node| Kind::Node.address(node));
    Burst::send(user, (0..count).map(make), clients, |reply| kind.address(reply), watch).await?.until_known()
}

/// When each object was sent, and when its address was seen.
pub struct Burst {
    began: Instant,
    creates: Vec<Create>,
    watched: HashMap<String, Sighting>,
}

struct Create {
    name: String,
    sent: Instant,
    answered: Option<Sighting>,
}

impl Burst {
    /// Creates the objects, and waits for the end of `watch`. `address` reads a reply.
    pub async fn send(
        user: &User,
        objects: impl Iterator<Item = Value>,
        clients: usize,
        address: impl Fn(&Value) -> Option<&str>,
        watch: impl Future<Output = Result<HashMap<String, Sighting>>>,
    ) -> Result<Self> {
        let (began, address) = (Instant::now(), &address);
        let create = |object: Value| async move {
            let (name, sent) = (object["metadata"]["name"].as_str().unwrap_or_default().to_owned(), Instant::now());
            let reply = user.create(&object).await.with_context(|| format!("cannot create {name}"))?;
            let answered = address(&reply).map(|address| (address.to_owned(), Instant::now()));
            anyhow::Ok(Create { name, sent, answered })
        };
        let sending = stream::iter(objects).map(create).buffer_unordered(clients).try_collect();
        let both = tokio::time::timeout(PATIENCE, async { tokio::try_join!(sending, watch) });
        let (creates, watched) = both.await.context("not every object got an address")??;
        Ok(Self { began, creates, watched })
    }

    /// Until a client has the address, from the reply or by watch.
    pub fn until_known(&self) -> Result<Timing> {
        self.timing(|create| create.answered.iter().chain(self.watched.get(&create.name)).min_by_key(|(_, seen)| *seen))
    }

    /// Until the watch has shown the address.
    pub fn until_watched(&self) -> Result<Timing> {
        self.timing(|create| self.watched.get(&create.name))
    }

    /// Fails if two objects have one address, or if the reply and the watch disagree.
    fn timing<'a>(&'a self, sighting: impl Fn(&'a Create) -> Option<&'a Sighting>) -> Result<Timing> {
        let mut timing = Timing { total: Duration::ZERO, milliseconds: Series::default() };
        let mut given = HashSet::new();
        for create in &self.creates {
            let Create { name, sent, answered } = create;
            let (address, seen) = sighting(create).with_context(|| format!("{name} got no address"))?;
            ensure!(given.insert(address), "{address} was given twice");
            if let Some((promised, _)) = answered {
                ensure!(promised == address, "{name} was born with {promised}, and shows {address}");
            }
            timing.total = timing.total.max(*seen - self.began);
            timing.milliseconds.0.push((*seen - *sent).as_secs_f64() * 1000.0);
        }
        Ok(timing)
    }
}

/// Opens the clients' connections, and shows that the allocator is at work.
pub async fn warm_up(user: &User, kind: Kind) -> Result<()> {
    create(user, kind, "warm", 2 * CLIENTS, CLIENTS).await.map(drop)
}
