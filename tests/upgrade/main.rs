//! The upgrade from the released version to the working tree's, and the way back.
//!
//! Both versions are black boxes here: the tests know only their programs, their charts and JSON.

mod exports;
mod flags;
mod holds;
mod installation;
mod load;
mod metrics;
mod objects;
mod output;
mod version;

use anyhow::Result;

use crate::holds::Holds;
use crate::installation::Installation;
use crate::load::under_load;
use crate::version::Version;

#[tokio::test]
#[ignore = "builds the released version; run `cargo xtask test upgrade`"]
async fn an_upgrade_and_a_rollback_under_load_keep_every_address() -> Result<()> {
    let (old, new) = (Version::released().await?, Version::working_tree()?);
    let mut installation = Installation::with_pools(&old, 2).await?;
    let cluster = installation.admin();

    println!("filling the cluster under the released version");
    let for_upgrade = Holds::make(&cluster, &old, "upgrade").await?;
    let for_round_trip = Holds::make(&cluster, &old, "round-trip").await?;

    let all = [&for_upgrade, &for_round_trip];
    under_load(&cluster, async {
        go_on_serving(&installation, &all, "two released replicas").await?;
        installation.helm_upgrade().await?;
        go_on_serving(&installation, &all, "two released replicas under the new chart").await?;
        installation.replace_replica(0, &new).await?;
        go_on_serving(&installation, &all, "a new and a released replica").await?;
        installation.replace_replica(1, &new).await?;
        go_on_serving(&installation, &all, "two new replicas").await
    })
    .await?;
    for_upgrade.give_back(&cluster).await?;

    println!("filling the cluster under the new version, with each plugin");
    let by_old_plugin = Holds::make(&cluster, &old, "old-plugin").await?;
    let by_new_plugin = Holds::make(&cluster, &new, "new-plugin").await?;

    let all = [&for_round_trip, &by_old_plugin, &by_new_plugin];
    under_load(&cluster, async {
        installation.helm_rollback().await?;
        go_on_serving(&installation, &all, "two new replicas under the released chart").await?;
        installation.replace_replica(0, &old).await?;
        go_on_serving(&installation, &all, "a released and a new replica").await?;
        installation.replace_replica(1, &old).await?;
        go_on_serving(&installation, &all, "two released replicas again").await
    })
    .await?;
    for holds in all {
        holds.give_back(&cluster).await?;
    }
    old.ipam(&cluster, "check").ok().await.map(drop)
}

/// One step of a rolling update lasts until each replica has done its share of the load.
async fn go_on_serving(installation: &Installation, all: &[&Holds], step: &str) -> Result<()> {
    println!("{step}");
    installation.wait_until_each_replica_has_served().await?;
    for holds in all {
        holds.ensure_intact(&installation.admin()).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "builds the released version; run `cargo xtask test upgrade`"]
async fn released_metrics_and_json_output_survive_an_upgrade() -> Result<()> {
    let (old, new) = (Version::released().await?, Version::working_tree()?);
    let mut installation = Installation::with_pools(&old, 1).await?;
    let cluster = installation.admin();
    let holds = Holds::make(&cluster, &old, "before").await?;
    let released_metrics = metrics::names(&installation).await?;

    installation.helm_upgrade().await?;
    installation.replace_replica(0, &new).await?;
    installation.wait_until_called().await?;
    // Some counters appear only once they have counted something.
    Holds::make(&cluster, &new, "after").await?;
    // Helm installs no CRD from crds/ in an upgrade, so those that are new must come by another way.
    cadastre_testkit::eventually("the summaries for tenants are published", async || {
        cluster.get("IPPoolSummary", "default").await?;
        Ok(cluster.get("IPNamespaceSummary", &format!("{}/cadastre", objects::SHOP)).await?)
    })
    .await?;
    metrics::ensure_served(&installation, &released_metrics).await?;
    output::compare(&cluster, &old, &new, &holds).await
}

#[tokio::test]
#[ignore = "builds the released version; run `cargo xtask test upgrade`"]
async fn a_released_export_imports_into_the_new_version() -> Result<()> {
    exports::move_cluster(&Version::released().await?, &Version::working_tree()?).await
}

#[tokio::test]
#[ignore = "builds the released version; run `cargo xtask test upgrade`"]
async fn a_new_export_imports_into_the_released_version() -> Result<()> {
    exports::move_cluster(&Version::working_tree()?, &Version::released().await?).await
}

#[tokio::test]
#[ignore = "builds the released version; run `cargo xtask test upgrade`"]
async fn every_released_webhook_flag_is_accepted() -> Result<()> {
    flags::compare(&Version::released().await?, &Version::working_tree()?).await
}
