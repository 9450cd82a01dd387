//! Filling a node pool to its last block.

use anyhow::{Result, ensure};
use ipnet::Ipv4Subnets;
use serde_json::json;

use super::Args;
use super::load::{self, CLIENTS};
use super::objects::Kind;
use super::plane::Plane;
use super::report::{Report, Series, Target};

const BLOCKS: usize = 5000;

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let part = args.scaled(BLOCKS / 100);
    let blocks = part * 100;
    println!("\nFilling a pool of {blocks} blocks");
    let (mut first, mut last) = (Series::default(), Series::default());
    for _ in 0..args.rounds {
        let mut plane = Plane::with_cadastre(1, json!({"pools": {"node": {"warm": pool(11, 2 * CLIENTS)?}}})).await?;
        // This fills its own pool, so all later blocks come from the next.
        load::warm_up(&plane.cluster, Kind::Node).await?;
        let metadata = json!({"name": "measured"});
        let measured = json!({"apiVersion": "ipam.cadastre.dev/v1", "kind": "NodeCIDRPool", "metadata": metadata, "spec": pool(12, blocks)?});
        plane.cluster.create(&measured).await?;

        first.0.push(one_by_one(&mut plane, "first", part).await?);
        load::create(&plane.cluster, Kind::Node, "middle", blocks - 2 * part, CLIENTS).await?;
        last.0.push(one_by_one(&mut plane, "last", part).await?);
        let surplus = plane.cluster.create(&Kind::Node.object("surplus")).await?;
        ensure!(Kind::Node.address(&surplus).is_none(), "the pool was not full: {surplus}");
    }
    println!("ms per block: {first} in the first 1%, {last} in the last");
    report.judge("Node pool: time for the last 1% over the first", &last.over(&first), Target::AtMost(1.2));
    Ok(())
}

/// A pool of exactly `blocks` blocks, from `OCTET.0.0.0`.
fn pool(octet: u8, blocks: usize) -> Result<serde_json::Value> {
    let first = u32::from(octet) << 24;
    let last = first + (u32::try_from(blocks)? << 8) - 1;
    let cidrs: Vec<_> = Ipv4Subnets::new(first.into(), last.into(), 0).map(|cidr| cidr.to_string()).collect();
    Ok(json!({"ipv4": {"cidrs": cidrs, "blockSize": 24}}))
}

/// Milliseconds per block, from one client: so few would be over before 32 had got going.
async fn one_by_one(plane: &mut Plane, prefix: &str, count: usize) -> Result<f64> {
    plane.settle().await?;
    Ok(1000.0 / load::create(&plane.cluster, Kind::Node, prefix, count, 1).await?.rate())
}
