//! Edits the churn's own pools while its clients draw on them.
//!
//! The checker notices a renumbering or a duplicate, and [`super::claims`] a claim that is taken from a live object.

use std::time::Duration;

use anyhow::{Result, ensure};
use cadastre_testkit::{User, eventually_within};
use ipnet::IpNet;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::ending::SLACK;
use super::faults::dealt;
use super::wide::{self, READING_TIME};
use super::{Kind, Soak, checker, objects};

/// The longest that an edit stands before it is undone, and that the next one waits.
const LONGEST_PAUSE: Duration = Duration::from_secs(6);

const ADDED: &str = "ranges added";
const USED: &str = "added ranges that were seen in use";
const REMOVED: &str = "ranges removed";
const EXCLUDED: &str = "addresses excluded";
const REFUSED: &str = "edits refused for cutting off a holder";
const DISABLED: &str = "pools disabled and enabled";
const RECREATED: &str = "pools deleted and created again";
pub const EVENTS: [&str; 7] = [ADDED, USED, REMOVED, EXCLUDED, REFUSED, DISABLED, RECREATED];

#[derive(Clone, Copy)]
struct Pool {
    kind: Kind,
    api_kind: &'static str,
    name: &'static str,
    /// Two ranges to add. They are small, so that the pool stays nearly full.
    spares: [&'static str; 2],
}

const POOLS: [Pool; 4] = [
    Pool { kind: Kind::Node, api_kind: "NodeCIDRPool", name: "large", spares: ["10.244.16.0/24", "10.244.17.0/24"] },
    Pool {
        kind: Kind::Service,
        api_kind: "ServiceIPPool",
        name: "services",
        spares: ["10.96.1.16/31", "10.96.1.18/31"],
    },
    Pool { kind: Kind::Pod, api_kind: "PodIPPool", name: "pods-v4", spares: ["10.9.0.48/31", "10.9.0.50/31"] },
    Pool {
        kind: Kind::Balancer,
        api_kind: "LoadBalancerIPPool",
        name: "balancers",
        spares: ["192.0.2.32/31", "192.0.2.34/31"],
    },
];

#[derive(Clone, Copy)]
enum Edit {
    Grow,
    GrowAndShrink,
    Exclude,
    Disable,
}

pub async fn run(soak: &Soak, mut random: fastrand::Rng) -> Result<()> {
    let edits = [Edit::Grow, Edit::GrowAndShrink, Edit::Exclude, Edit::Disable];
    let (for_edits, for_deletions) = (random.fork(), random.fork());
    let edit = async {
        let mut random = for_edits;
        for edit in dealt(&edits, random.fork()) {
            wide::rest(soak, LONGEST_PAUSE.mul_f64(random.f64())).await;
            POOLS[random.usize(..POOLS.len())].edit(soak, edit, &mut random).await?;
        }
        anyhow::Ok(())
    };
    // Apart from the others, since a pool takes up to the grace to drain. Its kind is not served meanwhile.
    let delete = async {
        for pool in dealt(&POOLS, for_deletions) {
            wide::rest(soak, soak.calm * 2).await;
            pool.recreate(soak).await?;
        }
        Ok(())
    };
    tokio::try_join!(edit, delete).map(drop)
}

/// A Service may still join a shared address of a deleted pool. If that went on, the pool would never drain.
pub fn lets_services_join(soak: &Soak) -> bool {
    soak.draining_since.lock().is_none_or(|since| since.elapsed() < LONGEST_PAUSE)
}

impl Pool {
    fn collection(self) -> String {
        format!("/apis/ipam.cadastre.dev/v1/{}s", self.api_kind.to_lowercase())
    }

    fn path(self) -> String {
        format!("{}/{}", self.collection(), self.name)
    }

    /// As it was installed.
    fn manifest(self) -> Value {
        let spec = objects::pools()["pools"][self.kind.values_key()][self.name].take();
        json!({"apiVersion": "ipam.cadastre.dev/v1", "kind": self.api_kind, "metadata": {"name": self.name}, "spec": spec})
    }

    /// Where a manifest lists its ranges, or those of IPv4.
    fn ranges_pointer(self) -> &'static str {
        if self.kind == Kind::Node { "/spec/ipv4/cidrs" } else { "/spec/ranges" }
    }

    async fn edit(self, soak: &Soak, edit: Edit, random: &mut fastrand::Rng) -> Result<()> {
        let pause = LONGEST_PAUSE.mul_f64(random.f64());
        match edit {
            Edit::Grow => {
                self.set_range(soak, self.spares[0], true).await;
                sleep(pause).await;
                let spare = checker::parse(self.spares[0])?;
                if soak.checker.lock().in_use().iter().any(|address| spare.contains(address)) {
                    soak.events.add(USED);
                }
                self.set_range(soak, self.spares[0], false).await;
            }
            // The removal races with the requests that the new range has just let through.
            Edit::GrowAndShrink => {
                self.set_range(soak, self.spares[1], true).await;
                self.set_range(soak, self.spares[1], false).await;
            }
            Edit::Exclude => {
                let mut candidates = self.first_addresses()?;
                random.shuffle(&mut candidates);
                // Most are in use, and so refused.
                for candidate in candidates {
                    if self.patch(soak, &json!({"spec": {"exclude": [wide::text(candidate)]}})).await {
                        soak.events.add(EXCLUDED);
                        sleep(pause).await;
                        break;
                    }
                }
                self.unset(soak, "exclude").await?;
            }
            Edit::Disable => {
                let was_disabled = self.patch(soak, &json!({"spec": {"disabled": true}})).await;
                sleep(pause).await;
                self.unset(soak, "disabled").await?;
                if was_disabled {
                    soak.events.add(DISABLED);
                }
            }
        }
        Ok(())
    }

    /// The addresses, or blocks, of its first range.
    fn first_addresses(self) -> Result<Vec<IpNet>> {
        let manifest = self.manifest();
        let first = manifest.pointer(self.ranges_pointer()).and_then(|ranges| ranges[0].as_str());
        Ok(checker::parse(first.unwrap_or_default())?.subnets(if self.kind == Kind::Node { 24 } else { 32 })?.collect())
    }

    /// One try at adding or removing a range. One that cannot be removed stays for a later try.
    async fn set_range(self, soak: &Soak, range: &str, is_wanted: bool) {
        let Ok(pool) = wide::send(soak, "GET", &self.path(), None).await else { return };
        let pointer = self.ranges_pointer();
        let ranges = pool.pointer(pointer).and_then(Value::as_array);
        let (change, event) = match ranges.into_iter().flatten().position(|it| it == range) {
            None if is_wanted => (json!({"op": "add", "path": format!("{pointer}/-"), "value": range}), ADDED),
            Some(place) if !is_wanted => (json!({"op": "remove", "path": format!("{pointer}/{place}")}), REMOVED),
            _ => return,
        };
        if self.patch(soak, &json!([{"op": "test", "path": pointer, "value": ranges}, change])).await {
            soak.events.add(event);
        }
    }

    /// One try. Says whether it was admitted.
    async fn patch(self, soak: &Soak, patch: &Value) -> bool {
        let reply = wide::send(soak, "PATCH", &self.path(), Some(patch)).await;
        if reply.as_ref().is_err_and(|refusal| refusal.message.contains("InUse")) {
            soak.events.add(REFUSED);
        }
        reply.is_ok()
    }

    async fn unset(self, soak: &Soak, field: &str) -> Result<()> {
        let patch = json!({"spec": {field: null}});
        wide::retry(&format!("{} has no {field}", self.name), async || {
            match wide::send(soak, "PATCH", &self.path(), Some(&patch)).await {
                Err(refusal) if !refusal.is_not_found() => Err(refusal.into()),
                _ => Ok(()),
            }
        })
        .await
    }

    async fn recreate(self, soak: &Soak) -> Result<()> {
        *soak.draining_since.lock() = (self.kind == Kind::Balancer).then(Instant::now);
        wide::retry(&format!("the deleted pool {} is gone", self.name), async || {
            match wide::send(soak, "DELETE", &self.path(), None).await {
                Err(refusal) if refusal.is_not_found() => Ok(()),
                reply => anyhow::bail!("it is still there: {reply:?}"),
            }
        })
        .await?;
        wide::create(soak, &self.collection(), &self.manifest()).await?;
        *soak.draining_since.lock() = None;
        soak.events.add(RECREATED);
        Ok(())
    }
}

/// Puts the pools back as they were installed. They must be empty.
pub async fn undo_all(soak: &Soak, admin: &User) -> Result<()> {
    for pool in POOLS {
        eventually_within(soak.grace + SLACK, &format!("{} is as it was", pool.name), async || {
            let mut stored = match admin.get(pool.api_kind, pool.name).await {
                Err(refusal) if refusal.is_not_found() => admin.create(&pool.manifest()).await?,
                stored => stored?,
            };
            ensure!(stored["metadata"]["deletionTimestamp"].is_null(), "it is still being deleted");
            stored["spec"] = pool.manifest()["spec"].take();
            Ok(admin.replace(&stored).await?)
        })
        .await?;
    }
    // A replica that had not read the edits would fill the wrong ranges.
    sleep(READING_TIME).await;
    Ok(())
}
