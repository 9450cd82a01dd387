//! Scripts that were written for the released plugin go on working: the same exit statuses and the same JSON.

use anyhow::{Context, Result, bail, ensure};
use cadastre_testkit::{User, eventually};
use serde_json::Value;

use crate::holds::{Holder, Holds};
use crate::objects::{HOST, Kind, Owner};
use crate::version::Version;

/// Command lines that change nothing, with their exit statuses.
const COMMANDS: [(&str, i32); 20] = [
    ("pools", 0),
    ("pools --kind pod", 0),
    ("describe node/nodes", 0),
    ("describe service/holding-services", 0),
    ("describe pod/pods", 0),
    ("describe missing", 1),
    ("list", 0),
    ("list --state held,reserved -n shop", 0),
    ("list --state no-such-state", 2),
    ("whois 10.96.1.100", 0),
    ("whois 10.9.0.1", 0),
    ("whois 10.8.0.5", 0),
    ("whois 10.244.0.7", 0),
    ("whois 192.0.2.1", 0),
    ("check", 0),
    ("export", 0),
    ("export services --pools-only", 0),
    ("reserve 10.96.1.100 --for service/shop/later --dry-run", 0),
    ("add-range services 10.96.3.0/24 --dry-run=client", 0),
    ("create node-pool edge --cidr 10.250.0.0/20 --block-size 26 --dry-run=client", 0),
];

/// Runs both plugins on the same cluster.
pub async fn compare(cluster: &User, old: &Version, new: &Version, holds: &Holds) -> Result<()> {
    let agree = async |line: &str, input: &str, status: i32| {
        let line = format!("{line} -o json");
        ensure_agreement(cluster, old, new, &line, input, status).await.with_context(|| format!("kubectl ipam {line}"))
    };
    for (line, status) in COMMANDS {
        agree(line, "", status).await?;
    }
    let explain = format!("explain -f - --node {HOST}");
    for hold in &holds.list {
        let address = &hold.addresses[0];
        agree(&format!("whois {address}"), "", 0).await?;
        match &hold.holder {
            Holder::Live(owner) => {
                agree(&format!("explain {owner}"), "", 0).await?;
                agree(&format!("release {address} --dry-run"), "", 1).await?;
            }
            Holder::Absent(owner) => agree(&explain, &owner.manifest().to_string(), 0).await?,
            Holder::NoOne => agree(&format!("release {address} --dry-run"), "", 0).await?,
        }
    }
    let refused = Owner::new(Kind::Service, "refused").annotated("pool", "missing");
    agree(&explain, &refused.manifest().to_string(), 1).await
}

async fn ensure_agreement(
    cluster: &User,
    old: &Version,
    new: &Version,
    line: &str,
    input: &str,
    status: i32,
) -> Result<()> {
    let run = async |version: &Version| version.ipam(cluster, line).stdin(input).output().await;
    // The webhook may still be tidying up. If the released plugin says the same before and after, it was not.
    let (released, ours) = eventually("the cluster is at rest", async || {
        let (before, ours, after) = (run(old).await?, run(new).await?, run(old).await?);
        ensure!(before.stdout == after.stdout, "{before:?} became {after:?}");
        Ok((before, ours))
    })
    .await?;
    ensure!(released.code == status, "the released plugin should exit with {status}: {released:?}");
    ensure!(ours.code == status, "the new plugin should exit with {status}: {ours:?}");
    if status != 0 && released.stdout.is_empty() {
        ensure!(ours.stdout.is_empty(), "the released plugin printed nothing, and the new one {}", ours.stdout);
        return Ok(());
    }
    let mut expected = serde_json::from_str(&released.stdout)?;
    drop_what_was_wrong(&mut expected);
    ensure_contained(&expected, &serde_json::from_str(&ours.stdout)?, "")
}

/// The released plugin dated a claim to its last write, and not to when its owner got the address.
fn drop_what_was_wrong(value: &mut Value) {
    if value["kind"] == "IPAllocation"
        && let Some(metadata) = value["metadata"].as_object_mut()
    {
        metadata.remove("creationTimestamp");
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(drop_what_was_wrong),
        Value::Array(items) => items.iter_mut().for_each(drop_what_was_wrong),
        _ => {}
    }
}

/// Fails unless `found` has every field of `expected`, with the same value. It may have further fields.
pub fn ensure_contained(expected: &Value, found: &Value, path: &str) -> Result<()> {
    match (expected, found) {
        (Value::Object(expected), Value::Object(found)) => expected.iter().try_for_each(|(key, expected)| {
            let path = format!("{path}.{key}");
            ensure_contained(expected, found.get(key).with_context(|| format!("{path} is missing"))?, &path)
        }),
        (Value::Array(expected), Value::Array(found)) if expected.len() == found.len() => {
            let mut pairs = expected.iter().zip(found).enumerate();
            pairs.try_for_each(|(index, (expected, found))| {
                ensure_contained(expected, found, &format!("{path}[{index}]"))
            })
        }
        _ if expected == found => Ok(()),
        _ => bail!("{path} should be {expected}, but is {found}"),
    }
}

#[test]
fn only_added_fields_are_tolerated() {
    use serde_json::json;
    let released = json!({"items": [{"used": "1", "pool": null}]});
    let judge = |found| ensure_contained(&released, &found, "").map_err(|error| error.to_string());
    assert_eq!(judge(json!({"items": [{"used": "1", "pool": null, "new": 1}]})), Ok(()));
    assert_eq!(judge(json!({"items": [{"used": "1"}]})).unwrap_err(), ".items[0].pool is missing");
    assert!(judge(json!({"items": [{"used": 1, "pool": null}]})).unwrap_err().starts_with(".items[0].used should"));
    assert!(judge(json!({"items": []})).unwrap_err().starts_with(".items should"));
}
