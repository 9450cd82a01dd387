//! Two API servers on one etcd, each with its own caches of ServiceCIDRs, hooks and policies.

use std::collections::HashSet;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use cadastre_testkit::{Cadastre, Cluster, NAMESPACE, User, eventually};
use futures::future::try_join_all;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    two_api_servers_give_no_duplicate_and_both_obey_the_pools_and_the_guard,
}

const CREATES_THROUGH_EACH: usize = 20;
const INSIDE: &str = "10.96.7.0/26";
/// Cadastre has to make a ServiceCIDR for this range, and each API server has to learn of it.
const OUTSIDE: &str = "10.200.7.0/26";
/// Forty nodes fill most of it, so that the replicas compete for blocks.
const NODES: &str = "10.244.0.0/18";

async fn two_api_servers_give_no_duplicate_and_both_obey_the_pools_and_the_guard() -> Result<()> {
    let mut cluster = Cluster::start().await?;
    let servers = [User::clone(&cluster), cluster.add_api_server().await?];
    for name in ["inside", "outside"] {
        cluster.create(&namespace(name)).await?;
    }
    let pools = json!({
        "node": {"nodes": {"ipv4": {"cidrs": [NODES], "blockSize": 24}}},
        "service": {"inside": only_namespace("inside").with(json!({"ranges": [INSIDE]}))},
    });
    let mut cadastre = Cadastre::options().values(json!({"pools": pools})).replicas(2).install(&cluster).await?;
    // Each replica watches and writes through an API server of its own.
    servers[1]
        .as_service_account(NAMESPACE, "cadastre")
        .await?
        .kubeconfig()
        .clone_into(&mut cadastre.replicas[1].kubeconfig);
    cadastre.restart().await?;
    servers[1].create(&service_pool("outside", OUTSIDE).spec(only_namespace("outside"))).await?;

    create_through_both_at_once(&servers, node, NODES.parse()?).await?;
    for (namespace, range) in [("inside", INSIDE), ("outside", OUTSIDE)] {
        create_through_both_at_once(&servers, |name| service(&format!("{namespace}/{name}")), range.parse()?).await?;
    }
    cluster.kubectl(["ipam", "check"]).ok().await?;

    cadastre.kill();
    for (number, server) in servers.iter().enumerate() {
        obeys_the_guard(server, &format!("late-{number}")).await?;
    }
    Ok(())
}

async fn create_through_both_at_once(
    servers: &[User; 2],
    manifest: impl Fn(&str) -> Value,
    range: IpNet,
) -> Result<()> {
    let from_the_range = |object: &Value| {
        let address: IpAddr = addresses(object).concat().split('/').next().unwrap_or_default().parse()?;
        ensure!(range.contains(&address), "{address} is outside {range}");
        Ok(address)
    };
    // A dry run would not do, since it shows no address in a cluster with several ServiceCIDRs.
    for server in servers {
        let probe = || manifest(&format!("probe-{:08x}", fastrand::u32(..)));
        eventually("the pool serves", async || from_the_range(&server.create(&probe()).await?)).await?;
    }
    let creates = (0..2 * CREATES_THROUGH_EACH)
        .map(async |number| from_the_range(&servers[number % 2].create(&manifest(&format!("n{number}"))).await?));
    let given = try_join_all(creates).await?;
    assert_eq!(given.iter().collect::<HashSet<_>>().len(), 2 * CREATES_THROUGH_EACH, "{given:?}");
    Ok(())
}

async fn obeys_the_guard(server: &User, name: &str) -> Result<()> {
    let taken: Vec<String> = server.list("Service", "").await?.iter().flat_map(addresses).collect();
    for (pool, range) in [("inside", INSIDE), ("outside", OUTSIDE)] {
        // An API server reads the guard's rules from a cache, which may be a moment behind.
        eventually("the guard knows the pool", async || {
            let refusal = server.dry_run(&service(&format!("{pool}/{name}"))).await.err();
            ensure!(
                refusal.as_ref().is_some_and(|why| why.message.contains(&format!("ServiceIPPool {pool}"))),
                "{refusal:?}"
            );
            Ok(())
        })
        .await?;
        let mut in_pool = range.parse::<IpNet>()?.hosts().map(|address| address.to_string());
        let free = in_pool.find(|address| !taken.contains(address)).unwrap();
        let trespass = server.create(&service_at(name, &free)).await.unwrap_err();
        assert_says(&trespass.message, &["Cadastre did not answer", &free]);
    }
    // The API server's pick may fall in a pool, and is then refused.
    let unpooled =
        eventually("an unpooled Service is created", async || Ok(server.create(&service(name)).await?)).await?;
    let address: IpAddr = addresses(&unpooled)[0].parse()?;
    for range in [INSIDE, OUTSIDE] {
        assert!(!range.parse::<IpNet>()?.contains(&address), "{address} is in {range}");
    }
    Ok(())
}
