//! A throwaway control plane's etcd, through its JSON gateway.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_testkit::Cluster;
use futures::{AsyncBufReadExt, Stream, StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

/// etcd's default limit on the operations of one transaction.
const MOST_OPERATIONS: usize = 128;

#[derive(Clone)]
pub struct Etcd(kube::Client);

pub struct Entry {
    pub key: String,
    /// Empty after a deletion.
    pub value: Vec<u8>,
}

impl Entry {
    fn read(stored: &Value) -> Result<Self> {
        let bytes = |field: &str| BASE64_STANDARD.decode(stored[field].as_str().unwrap_or_default());
        Ok(Self { key: String::from_utf8(bytes("key")?)?, value: bytes("value")? })
    }
}

/// The gateway writes 64-bit numbers as strings.
fn number(field: &Value) -> Result<u64> {
    Ok(field.as_str().context("etcd's answer lacks a revision")?.parse()?)
}

fn post(path: &str, body: &Value) -> Result<http::Request<Vec<u8>>> {
    Ok(http::Request::post(format!("/v3/{path}")).body(body.to_string().into_bytes())?)
}

/// Every key that the API server writes. `0` is the character after `/`.
fn registry() -> Value {
    json!({"key": BASE64_STANDARD.encode("/registry/"), "range_end": BASE64_STANDARD.encode("/registry0")})
}

fn changes(line: &str) -> Result<Vec<(u64, Entry)>> {
    let message: Value = serde_json::from_str(line)?;
    let result = &message["result"];
    if result.is_null() || result["canceled"] == true {
        bail!("etcd ended the watch: {line}");
    }
    let change = |event: &Value| Ok((number(&event["kv"]["mod_revision"])?, Entry::read(&event["kv"])?));
    result["events"].as_array().into_iter().flatten().map(change).collect()
}

impl Etcd {
    pub fn of(cluster: &Cluster) -> Result<Self> {
        let mut config = kube::Config::new(cluster.etcd_url().parse()?);
        config.root_cert = Some(Vec::new());
        config.read_timeout = None;
        Ok(Self(config.try_into()?))
    }

    async fn call(&self, path: &str, body: &Value) -> Result<Value> {
        self.0.request(post(path, body)?).await.with_context(|| format!("etcd refused {path}"))
    }

    pub async fn revision(&self) -> Result<u64> {
        let reply = self.call("kv/range", &json!({"key": BASE64_STANDARD.encode("/")})).await?;
        number(&reply["header"]["revision"])
    }

    pub async fn created_after(&self, revision: u64) -> Result<Vec<Entry>> {
        let mut request = registry();
        request["min_create_revision"] = json!(revision + 1);
        self.call("kv/range", &request).await?["kvs"].as_array().into_iter().flatten().map(Entry::read).collect()
    }

    pub async fn put(&self, entries: impl Iterator<Item = Entry>) -> Result<()> {
        let puts = entries.map(|Entry { key, value }| {
            json!({"request_put": {"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)}})
        });
        let mut batches = stream::iter(puts).chunks(MOST_OPERATIONS);
        while let Some(batch) = batches.next().await {
            let reply = self.call("kv/txn", &json!({"success": batch})).await?;
            ensure!(reply["succeeded"] == true, "etcd did not store a batch: {reply}");
        }
        Ok(())
    }

    pub async fn compact(&self, revision: u64) -> Result<()> {
        self.call("kv/compaction", &json!({"revision": revision, "physical": true})).await.map(drop)
    }

    /// Every write since the cluster began, in order, with its revision. A gap ends it with an error.
    pub async fn history(&self) -> Result<impl Stream<Item = Result<(u64, Entry)>> + use<>> {
        let mut request = registry();
        request["start_revision"] = json!(1);
        let lines = self.0.request_stream(post("watch", &json!({"create_request": request}))?).await?.lines();
        Ok(lines.map(|line| anyhow::Ok(stream::iter(changes(&line?)?).map(Ok))).try_flatten())
    }
}
