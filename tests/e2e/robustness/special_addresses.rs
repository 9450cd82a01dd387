//! Pools that cover addresses which no node, Service or pod can use, such as the loopback range.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::placed_pod;
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on Scene::start:
    a_node_pool_of_special_addresses_has_no_capacity,
    a_node_pool_gives_only_the_blocks_beside_a_special_range,
    a_service_pool_of_special_addresses_has_no_capacity_and_no_service_cidr,
    a_service_pool_gives_only_the_addresses_beside_a_special_range,
}

scenarios! {
    on super::with_a_node_for_pods:
    a_pod_pool_of_special_addresses_has_no_capacity,
    a_pod_pool_gives_only_the_addresses_beside_a_special_range,
}

/// A part of each special range, and what a warning calls it. The IPv4-mapped range is missing, since the CRDs take no
/// range that begins in it.
const SPECIAL: [(&str, &str); 10] = [
    ("0.0.0.0/24", "unspecified"),
    ("0.255.255.0/24", "unspecified"),
    ("127.0.0.0/24", "loopback"),
    ("169.254.7.0/24", "link-local"),
    ("239.255.255.0/24", "multicast"),
    ("255.255.255.255/32", "broadcast"),
    ("::/128", "unspecified"),
    ("::1/128", "loopback"),
    ("febf::/120", "link-local"),
    ("ff02::/120", "multicast"),
];

/// A node pool of either family.
fn blocks_of(name: &str, cidr: &str, block_size: u8) -> Value {
    let family = if cidr.contains(':') { "ipv6" } else { "ipv4" };
    pool(NODE_POOL, name, json!({family: {"cidrs": [cidr], "blockSize": block_size}}))
}

/// Creates one pool for each of [`SPECIAL`], and fails unless each has nothing to give and says why.
async fn assert_no_capacity(scene: &Scene, pool_of: impl Fn(&str, &str) -> Value) -> Result<()> {
    for (number, (cidr, word)) in SPECIAL.into_iter().enumerate() {
        let pool = pool_of(&format!("p{number}"), cidr);
        let warnings = scene.create_with(&pool, "").await?.warnings;
        let ready = scene.ready_condition(text(&pool["kind"]), text(&pool["metadata"]["name"])).await?;
        assert_eq!([&ready["status"], &ready["reason"]], ["False", "NoCapacity"], "{cidr}");
        assert_says(text(&ready["message"]), &["is never given", word]);
        assert_says(&warnings.join("\n"), &["is never given", word]);
    }
    Ok(())
}

async fn a_node_pool_of_special_addresses_has_no_capacity(scene: &Scene) -> Result<()> {
    assert_no_capacity(scene, |name, cidr| blocks_of(name, cidr, cidr.parse::<IpNet>().unwrap().prefix_len())).await?;
    assert_eq!(scene.born(&node("a")).await?, [""; 0]);
    Ok(())
}

async fn a_service_pool_of_special_addresses_has_no_capacity_and_no_service_cidr(scene: &Scene) -> Result<()> {
    assert_no_capacity(scene, service_pool).await?;
    assert_eq!(added_service_cidrs(scene).await?, []);
    Ok(())
}

async fn a_pod_pool_of_special_addresses_has_no_capacity(scene: &Scene) -> Result<()> {
    assert_no_capacity(scene, |name, cidr| pod_pool(name, cidr, cidr)).await?;
    assert!(scene.create(&placed_pod("db")).await.is_err());
    assert!(scene.claims().await?.is_empty());
    Ok(())
}

/// The ranges of every ServiceCIDR but the cluster's own.
async fn added_service_cidrs(scene: &Scene) -> Result<Vec<IpNet>> {
    let added = scene.list("ServiceCIDR", "fieldSelector=metadata.name!%3Dkubernetes").await?;
    let cidrs = added.iter().filter_map(|object| object["spec"]["cidrs"].as_array()).flatten();
    Ok(cidrs.map(|cidr| text(cidr).parse()).collect::<Result<_, _>>()?)
}

/// Creates a pool, and then owners that ask for it until one gets nothing. Fails unless they got exactly `rest`, and
/// the pool warned of a range that it calls `word`.
async fn assert_gives_only(
    scene: &Scene,
    pool: &Value,
    owner: impl Fn(&str) -> Value,
    word: &str,
    rest: &[&str],
) -> Result<()> {
    let (kind, name) = (text(&pool["kind"]), text(&pool["metadata"]["name"]));
    let warnings = scene.create_with(pool, "").await?.warnings;
    scene.until_reason(kind, name, "Ready", &[]).await?;
    let mut given = BTreeSet::new();
    for number in 0..=rest.len() {
        // A node is admitted without a block where the others are refused.
        match scene.create(&owner(&format!("{name}-{number}")).asking("pool", name)).await {
            Ok(created) => given.extend(addresses(&created)),
            Err(refusal) => ensure!(refusal.message.contains("Exhausted"), refusal),
        }
    }
    assert_eq!(given, rest.iter().map(ToString::to_string).collect());
    assert_says(&warnings.join("\n"), &["is never given", word]);
    scene.until_reason(kind, name, "Ready", &["is never given", word]).await
}

async fn a_node_pool_gives_only_the_blocks_beside_a_special_range(scene: &Scene) -> Result<()> {
    for (name, cidr, block_size, word, rest) in [
        ("loopback", "126.0.0.0/7", 8, "loopback", &["126.0.0.0/8"][..]),
        // A block is skipped as a whole, however little of it is special.
        ("link-local", "169.248.0.0/13", 14, "link-local", &["169.248.0.0/14"]),
        ("lowest", "::/126", 128, "loopback", &["::2/128", "::3/128"]),
        ("mapped", "::fffe:0:0/95", 96, "IPv4-mapped", &["::fffe:0:0/96"]),
    ] {
        assert_gives_only(scene, &blocks_of(name, cidr, block_size), node, word, rest).await?;
    }
    Ok(())
}

async fn a_service_pool_gives_only_the_addresses_beside_a_special_range(scene: &Scene) -> Result<()> {
    // What is left is 169.255.0.0/30, and the API server gives neither end of a ServiceCIDR.
    let pool = service_pool("p", "169.254.255.252-169.255.0.3");
    assert_gives_only(scene, &pool, service, "link-local", &["169.255.0.1", "169.255.0.2"]).await?;
    assert_eq!(added_service_cidrs(scene).await?, ["169.255.0.0/30".parse()?]);
    Ok(())
}

async fn a_pod_pool_gives_only_the_addresses_beside_a_special_range(scene: &Scene) -> Result<()> {
    for (name, subnet, range, word, rest) in [
        ("loopback", "126.0.0.0/7", "126.255.255.255-127.0.0.1", "loopback", &["126.255.255.255"][..]),
        ("multicast", "192.0.0.0/2", "223.255.255.255-224.0.0.1", "multicast", &["223.255.255.255"]),
        ("broadcast", "255.255.255.254/31", "255.255.255.254/31", "broadcast", &["255.255.255.254"]),
        ("mapped", "::/64", "::fffe:ffff:ffff-::1:0:0:0", "IPv4-mapped", &["::fffe:ffff:ffff", "::1:0:0:0"]),
    ] {
        assert_gives_only(scene, &pod_pool(name, subnet, range), placed_pod, word, rest).await?;
    }
    Ok(())
}
