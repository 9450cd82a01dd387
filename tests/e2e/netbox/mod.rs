//! `cadastre-netbox` against a real NetBox. Each scenario has a cluster name and a parent prefix of its own.

mod clusters;
mod failures;
mod growing;
mod publishing;

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::netbox::{Call, NetBox, Program, Proxy};
use cadastre_testkit::{Cadastre, CadastreOptions, Cluster, User, eventually};
use serde_json::{Value, json};

use crate::fixtures::*;

const PREFIXES: &str = "ipam/prefixes";
const ADDRESSES: &str = "ipam/ip-addresses";
const RANGES: &str = "ipam/ip-ranges";
/// It is small, so that a few hundred records make many pages.
const PAGE_SIZE: usize = 100;

/// No kubelet runs the chart's Deployment. Its ServiceAccount is what the tests use.
fn values() -> Value {
    json!({"netbox": {"url": "https://netbox.example.com", "tokenSecret": "netbox", "clusterName": "unused"}})
}

fn cadastre() -> CadastreOptions {
    Cadastre::options().short_grace().values(values())
}

async fn with_netbox() -> Result<Scene> {
    let (mut scene, netbox) =
        tokio::try_join!(Scene::start_with(Cluster::options(), cadastre()), NetBox::start(PAGE_SIZE))?;
    scene.create(&opted_in(namespace("shop"))).await?;
    scene.netbox = Some(netbox.into());
    Ok(scene)
}

/// NetBox keeps one core busy, so half of the scenarios have another.
async fn with_another_netbox() -> Result<Scene> {
    with_netbox().await
}

/// NetBox as one scenario sees it.
struct Hub {
    netbox: Rc<NetBox>,
    proxy: Proxy,
}

impl Hub {
    async fn of(scene: &Scene) -> Result<Self> {
        let netbox = scene.netbox.clone().context("the scene has no NetBox")?;
        Ok(Self { proxy: Proxy::start(&netbox).await?, netbox })
    }

    async fn program(&self, admin: &User, cluster_name: &str) -> Result<Program> {
        Program::new(admin, &self.proxy, &self.netbox.token, cluster_name).await
    }

    async fn add_parent(&self, prefix: &str) -> Result<Value> {
        self.netbox.create(PREFIXES, json!({"prefix": prefix, "status": "container"})).await
    }

    async fn delete(&self, table: &str, record: &Value) -> Result<()> {
        self.netbox.request("DELETE", &format!("{table}/{}/", record["id"]), None).await.map(drop)
    }

    async fn describe(&self, table: &str, record: &Value, description: &str) -> Result<Value> {
        self.netbox
            .request("PATCH", &format!("{table}/{}/", record["id"]), Some(json!({"description": description})))
            .await
    }

    /// The prefixes that any cluster has drawn from `parent`, oldest first.
    async fn drawn_from(&self, parent: &str) -> Result<Vec<Value>> {
        self.netbox.list(PREFIXES, &format!("within={parent}&description__ic=%5D+drawn")).await
    }

    async fn until_drawn_from(&self, parent: &str, wanted: &[&str]) -> Result<Vec<Value>> {
        eventually(&format!("NetBox has {wanted:?} drawn from {parent}"), async || {
            let drawn = self.drawn_from(parent).await?;
            let prefixes: Vec<_> = drawn.iter().map(|record| text(&record["prefix"])).collect();
            ensure!(prefixes == wanted, "it has {prefixes:?}");
            Ok(drawn)
        })
        .await
    }

    /// Waits until the cluster's records, but for its drawn ranges, are these: each with its status and description.
    async fn until_published(&self, cluster_name: &str, wanted: &[impl AsRef<str>]) -> Result<()> {
        let mut wanted: Vec<&str> = wanted.iter().map(AsRef::as_ref).collect();
        wanted.sort_unstable();
        eventually("NetBox has the cluster's records", async || {
            let mut found = Vec::new();
            for (table, field) in [(PREFIXES, "prefix"), (ADDRESSES, "address"), (RANGES, "start_address")] {
                let query =
                    format!("description__isw=%5Bcadastre+{cluster_name}%5D&fields=id,{field},status,description");
                for record in self.netbox.list(table, &query).await? {
                    let marked =
                        text(&record["description"]).split_once("] ").and_then(|(_, rest)| rest.rsplit_once(" ["));
                    let Some((about, _)) = marked else { continue };
                    let line = format!("{} {}: {about}", text(&record[field]), text(&record["status"]["value"]));
                    found.extend((!about.starts_with("drawn")).then_some(line));
                }
            }
            found.sort();
            ensure!(found == wanted, "it has {found:#?}");
            Ok(())
        })
        .await
    }

    fn count(&self, is_counted: impl Fn(&Call) -> bool) -> usize {
        self.proxy.calls().iter().filter(|call| is_counted(call)).count()
    }

    /// Waits until both loops have read NetBox again, and the faster one several times.
    async fn let_passes_go_by(&self) -> Result<()> {
        let reads = || self.count(|call| call.path.ends_with("/ip-ranges/") && !call.is_write());
        let before = reads();
        eventually("the program has looked at NetBox", async || {
            ensure!(reads() >= before + 6, "not often enough");
            Ok(())
        })
        .await
    }
}

fn growing(kind: &str, name: &str, parent: &str, prefix_length: u8) -> Value {
    pool(
        kind,
        name,
        json!({"growFrom": [{"netboxPrefix": parent, "prefixLength": prefix_length, "whenUsedOver": 0.5}]}),
    )
}

fn drawn_by(pool: &Value) -> Vec<&str> {
    pool["status"]["netbox"]["ranges"].as_array().into_iter().flatten().map(|range| text(&range["prefix"])).collect()
}

/// Waits until the pool has these drawn ranges, and a replica has counted them.
async fn until_has(admin: &User, kind: &str, name: &str, wanted: &[&str], capacity: u128) -> Result<Value> {
    eventually(&format!("{name} has drawn {wanted:?}"), async || {
        let pool = admin.get(kind, name).await?;
        ensure!(
            drawn_by(&pool) == wanted && pool["status"]["ipv4"]["capacity"] == capacity.to_string(),
            "{}",
            pool["status"]
        );
        Ok(pool)
    })
    .await
}

/// Waits until the pool's condition NetBox has this reason and these words, and returns its message.
async fn until_condition(admin: &User, kind: &str, name: &str, reason: &str, words: &[&str]) -> Result<String> {
    eventually(&format!("{name} has the NetBox condition {reason} with {words:?}"), async || {
        let pool = admin.get(kind, name).await?;
        let mut conditions = pool["status"]["conditions"].as_array().into_iter().flatten();
        let condition = conditions.find(|condition| condition["type"] == "NetBox").context("it has none")?;
        let message = text(&condition["message"]);
        ensure!(condition["reason"] == reason && words.iter().all(|word| message.contains(word)), "{condition}");
        assert_eq!(condition["status"] == "True", reason == "Synced");
        Ok(message.to_owned())
    })
    .await
}

/// The description that a message tells the operator to set.
fn advised_in(message: &str) -> &str {
    message.split('`').nth(1).unwrap()
}
