//! What the parts that `--narrow` leaves out have in common: a namespace, small pools, and patient requests.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Refusal, User, eventually_within};
use ipnet::IpNet;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::ending::SLACK;
use super::objects::PART;
use super::{Kind, Soak, checker, commands, edits, holds, outage, servers, workloads};

pub const NAMESPACE: &str = "soak-wide";
/// A step that takes longer, faults and all, is stuck. A killed API server can block a ClusterIP for four minutes.
const PATIENCE: Duration = Duration::from_mins(6);
const RETRY: Duration = Duration::from_secs(1);
/// How long a running replica may take to read what was sent to it.
pub const READING_TIME: Duration = Duration::from_secs(2);

/// A pool of one family, which serves only the objects that have its name in the label [`PART`].
#[derive(Clone, Copy)]
pub struct Pool {
    pub kind: Kind,
    pub name: &'static str,
    pub range: &'static str,
    pub policy: Policy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    OnDelete,
    WithWorkload,
    Never,
    /// `OnDelete`, after [`holds::HOLD_FOR`].
    HoldFor,
}

impl Pool {
    /// Adds it to the chart's values.
    pub fn add_to(self, values: &mut Value) {
        let mut spec = json!({
            "ranges": [self.range],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}},
        });
        let selector = json!({"matchLabels": {PART: self.name}});
        match self.kind {
            Kind::Node => {
                let term = json!({"matchExpressions": [{"key": PART, "operator": "In", "values": [self.name]}]});
                spec = json!({"ipv4": {"cidrs": [self.range], "blockSize": 24}, "nodeSelector": {"nodeSelectorTerms": [term]}});
            }
            Kind::Service | Kind::Balancer => spec["serviceSelector"] = selector,
            Kind::Pod => {
                spec["subnet"] = json!(format!("{}.0/24", self.range.rsplit_once('.').unwrap_or_default().0));
                spec["podSelector"] = selector;
            }
        }
        match self.policy {
            Policy::OnDelete => {}
            Policy::WithWorkload => spec["releasePolicy"] = json!("WithWorkload"),
            Policy::Never => spec["releasePolicy"] = json!("Never"),
            Policy::HoldFor => spec["holdFor"] = json!(format!("{}s", holds::HOLD_FOR.as_secs())),
        }
        values["pools"][self.kind.values_key()][self.name] = spec;
    }

    /// An object that draws one address from this pool.
    pub fn object(self, name: &str) -> Object {
        let name = format!("{}-{name}", self.name);
        let mut manifest = self.kind.object(&name);
        manifest["metadata"]["labels"][PART] = json!(self.name);
        match self.kind {
            // The churn's pools match these too.
            Kind::Node | Kind::Pod => {
                manifest["metadata"]["annotations"] = json!({"ipam.cadastre.dev/pool": self.name});
            }
            Kind::Service | Kind::Balancer => manifest["spec"]["ipFamilyPolicy"] = json!("SingleStack"),
        }
        Object { kind: self.kind, name, manifest }
    }
}

pub struct Object {
    pub kind: Kind,
    pub name: String,
    pub manifest: Value,
}

fn collection(kind: Kind) -> String {
    match kind {
        Kind::Node => kind.collection(),
        Kind::Service | Kind::Balancer => format!("/api/v1/namespaces/{NAMESPACE}/services"),
        Kind::Pod => format!("/api/v1/namespaces/{NAMESPACE}/pods"),
    }
}

impl Object {
    pub fn owner(&self) -> String {
        self.kind.owner(&if self.kind == Kind::Node { self.name.clone() } else { format!("{NAMESPACE}/{}", self.name) })
    }

    /// The same object, asking for this address by number. A Node cannot ask: it would simply have the block.
    pub fn asking_for(mut self, address: IpNet) -> Self {
        let (address, manifest) = (address.addr().to_string(), &mut self.manifest);
        match self.kind {
            Kind::Node => {}
            Kind::Service => manifest["spec"]["clusterIP"] = json!(address),
            Kind::Balancer => manifest["spec"]["loadBalancerIP"] = json!(address),
            Kind::Pod => {
                manifest["metadata"]["annotations"]["ipam.cadastre.dev/request"] =
                    json!(json!([[address]]).to_string());
            }
        }
        self
    }

    /// One try, through one API server.
    pub async fn post(&self, soak: &Soak, server: &User) -> Result<Value, Refusal> {
        send_through(soak, server, "POST", &collection(self.kind), Some(&self.manifest)).await
    }

    /// Tries until it is stored.
    pub async fn store(&self, soak: &Soak) -> Result<()> {
        create(soak, &collection(self.kind), &self.manifest).await
    }

    /// Tries until it is stored and has its address.
    pub async fn create(&self, soak: &Soak) -> Result<IpNet> {
        self.store(soak).await?;
        wait(&format!("{} has an address", self.owner()), || self.address(soak)).await
    }

    /// As etcd has it.
    pub fn address(&self, soak: &Soak) -> Option<IpNet> {
        soak.checker.lock().addresses_of(self.kind, &self.owner()).first().copied()
    }

    /// Tries until it is gone, also for the checker.
    pub async fn delete(&self, soak: &Soak) -> Result<()> {
        let (what, path) = (format!("{} is gone", self.owner()), format!("{}/{}", collection(self.kind), self.name));
        retry(&what, async || match send(soak, "DELETE", &path, Some(&json!({"gracePeriodSeconds": 0}))).await {
            Err(refusal) if !refusal.is_not_found() => Err(refusal.into()),
            _ => Ok(()),
        })
        .await?;
        wait(&what, || self.address(soak).is_none().then_some(())).await
    }
}

/// As the plugin takes it: a block with its length, and an address without.
pub fn text(address: IpNet) -> String {
    if address.prefix_len() == address.max_prefix_len() { address.addr().to_string() } else { address.to_string() }
}

async fn send_through(
    soak: &Soak,
    server: &User,
    method: &str,
    path: &str,
    body: Option<&Value>,
) -> Result<Value, Refusal> {
    let path = format!("{path}?timeout={}ms", soak.request_timeout.as_millis());
    Ok(server.request(method, &path, body).await?.object)
}

/// One request, with the time limit that keeps the grace safe.
pub async fn send(soak: &Soak, method: &str, path: &str, body: Option<&Value>) -> Result<Value, Refusal> {
    send_through(soak, soak.servers.any(), method, path, body).await
}

/// Tries until the object is stored.
pub async fn create(soak: &Soak, collection: &str, manifest: &Value) -> Result<()> {
    let what = format!("{} is stored in {collection}", manifest["metadata"]["name"]);
    retry(&what, async || match send(soak, "POST", collection, Some(manifest)).await {
        Err(refusal) if !refusal.is_already_exists() => Err(refusal.into()),
        _ => Ok(()),
    })
    .await
}

/// Repeats a step that a fault may spoil, slowly enough to add little load.
pub async fn retry<T>(what: &str, mut step: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(PATIENCE, what, async || {
        let result = step().await;
        if result.is_err() {
            sleep(RETRY).await;
        }
        result
    })
    .await
}

/// Waits for something that needs no request, such as a write to reach the checker.
pub async fn wait<T>(what: &str, look: impl Fn() -> Option<T>) -> Result<T> {
    eventually_within(PATIENCE, what, async || look().context("it is not so")).await
}

/// Pauses between two rounds of a part. Once all that must happen has, the parts leave more of the machine to the churn.
pub async fn rest(soak: &Soak, pause: Duration) {
    let is_all_seen = events().all(|event| soak.events.get(event) > 0);
    sleep(if is_all_seen { pause * 4 } else { pause }).await;
}

/// Waits until every replica knows of all the claims that there are now.
///
/// A replica looks for an owner's hold in its index. One that has not heard of the claim yet gives a free address.
pub async fn until_replicas_know_the_claims(soak: &Soak) -> Result<()> {
    let revision = soak.claims.lock().revision();
    let was_sent = || soak.watches.iter().all(|watch| watch.claims_revision.load(Ordering::Relaxed) >= revision);
    wait("every replica has been sent the claims", || was_sent().then_some(())).await?;
    let mut paused = soak.paused.subscribe();
    loop {
        paused.wait_for(|paused| !paused).await?;
        if timeout(READING_TIME, paused.changed()).await.is_err() {
            return Ok(());
        }
    }
}

pub fn namespace() -> Value {
    let labels = json!({"ipam.cadastre.dev/pod-ips": "enabled"});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
}

pub fn pools() -> impl Iterator<Item = Pool> {
    holds::POOLS.into_iter().chain([commands::POOL, servers::POOL]).chain(outage::POOLS).chain(workloads::POOLS)
}

/// Each must have happened, or the run does not count.
pub fn events() -> impl Iterator<Item = &'static str> {
    let lists: [&[&str]; 6] =
        [&holds::RETURNS, &holds::EVENTS, &edits::EVENTS, &commands::EVENTS, &servers::CREATES, &workloads::EVENTS];
    lists.into_iter().flatten().copied()
}

/// Runs the parts that go on beside the churn. They are cut off wherever they are when it stops.
pub async fn run(soak: &Soak, mut random: fastrand::Rng) -> Result<()> {
    if !soak.is_wide {
        return Ok(());
    }
    let mut stopping = soak.stopping.subscribe();
    tokio::select! {
        result = holds::run(soak, random.fork()) => result.context("in the part on holding policies"),
        result = edits::run(soak, random.fork()) => result.context("in the part on pool edits"),
        result = commands::run(soak, random.fork()) => result.context("in the part on plugin commands"),
        result = workloads::run(soak, random.fork()) => result.context("in the part on workloads"),
        _ = stopping.wait_for(|stopping| *stopping) => Ok(()),
    }
}

/// Deletes the parts' objects, and releases what only an operator can. All their other claims must go by themselves.
pub async fn clear(soak: &Soak, admin: &User) -> Result<()> {
    soak.claims.lock().withdraw_all();
    workloads::delete(admin).await?;
    let ranges = pools().map(|pool| checker::parse(pool.range)).collect::<Result<Vec<_>>>()?;
    let began = Instant::now();
    eventually_within(holds::HOLD_FOR + soak.grace + SLACK, "the holds have ended", async || {
        // Again each time, since a request that was cut off may still land.
        for kind in [Kind::Node, Kind::Service, Kind::Pod] {
            admin
                .request("DELETE", &format!("{}?labelSelector={PART}&gracePeriodSeconds=0", collection(kind)), None)
                .await?;
        }
        let mut left = soak.claims.lock().all();
        left.retain(|(address, _)| ranges.iter().any(|range| range.contains(address)));
        for (address, _) in left.iter().filter(|(_, claim)| claim.needs_releasing()) {
            commands::plugin(soak, &format!("release {} --timeout=0", text(*address))).await?;
        }
        if !left.is_empty() {
            sleep(RETRY).await;
        }
        ensure!(left.is_empty(), "leaked: {left:?}");
        Ok(())
    })
    .await?;
    println!("The holds and reservations were gone {:.1?} after their owners and workloads.", began.elapsed());
    Ok(())
}
