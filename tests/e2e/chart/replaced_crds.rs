//! Helm must not delete CRDs that another tool has replaced, as Flux does. These are steps of the lifecycle tests.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cadastre_testkit::{Run, User, eventually, workspace};
use serde_json::{Value, json};

use super::installed::chart_with_crds;
use crate::fixtures::*;

const CLAIMS: &str = "ipallocations.ipam.cadastre.dev";

/// Begins at a release's second revision, which has the CRDs in its manifest, and with no webhook running.
///
/// `helm` begins a command on the release with the given verb. `mark` runs the webhook until it has marked the CRDs.
pub async fn no_replacement_loses_the_ledger(
    admin: &User,
    manual: &Manual,
    helm: impl Fn(&str) -> Run,
    mark: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    let (current, first) = (workspace::chart(), first_version(admin.dir()).await?);
    let upgrade = |chart: &Path| helm("upgrade").arg(chart).arg("--reuse-values");
    let replace = |chart: &Path| admin.kubectl(["replace", "-f"]).arg(chart.join("crds")).ok();
    let remove_policy = || {
        admin.kubectl(["delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", "cadastre-crds"]).ok()
    };
    let before = ledger(admin).await?;
    let assert_kept = async |after: &str| {
        assert_eq!(ledger(admin).await.context(after.to_owned())?, before, "after {after}");
        anyhow::Ok(())
    };

    // The CRDs leave the manifest in this third revision.
    replace(&current).await?;
    assert_says(&upgrade(&current).ok().await?, &["the CRDs were not updated"]);
    assert_kept("an upgrade over our own files").await?;

    // There is no policy yet in an upgrade from the first version.
    mark().await?;
    upgrade(&current).ok().await?;
    remove_policy().await?;
    replace(&first).await?;
    upgrade(&current).ok().await?;
    assert_kept("an upgrade over the first version's files").await?;
    assert_eq!(annotation(&admin.get("CustomResourceDefinition", CLAIMS).await?, "helm.sh/resource-policy"), "keep");

    // Helm 3 passes over a deletion that is refused and Helm 4 fails, so only what is left counts.
    replace(&first).await?;
    until_deletion_is_refused(admin).await?;
    helm("rollback").arg("3").output().await?;
    assert_kept("a rollback").await?;

    mark().await?;
    upgrade(&current).ok().await?;
    replace(&first).await?;
    upgrade(&first).output().await?;
    until_deletion_is_refused(admin).await?;
    upgrade(&first).output().await?;
    assert_kept("a downgrade and its retry").await?;

    // With neither the policy nor a sign of what the last manifest had, the chart takes no chance.
    remove_policy().await?;
    assert_says(&upgrade(&current).output().await?.stderr, &["this upgrade could delete CRDs", CLAIMS]);
    manual.run("The CRDs").await?;
    upgrade(&current).ok().await?;
    assert_kept("the manual's remedy").await
}

/// The chart as it was released first: its files lack `keep`, it has no policy, and it renders only marked CRDs.
async fn first_version(dir: &Path) -> Result<PathBuf> {
    let chart = chart_with_crds(&dir.join("first-chart"), |crd| crd["metadata"]["annotations"] = json!({})).await?;
    fs::remove_file(chart.join("templates/crd-policy.yaml"))?;
    let helpers = chart.join("templates/_helpers.tpl");
    fs::write(&helpers, fs::read_to_string(&helpers)?.replace("(has $name $inLastManifest)", "false"))?;
    Ok(chart)
}

/// The UIDs of the CRDs, the pools and the claims, with a mark on any that is being deleted.
async fn ledger(admin: &User) -> Result<Vec<[Value; 2]>> {
    let mut objects = Vec::new();
    for kind in ["CustomResourceDefinition", NODE_POOL, SERVICE_POOL, POD_POOL, "IPAllocation"] {
        objects.extend(admin.list(kind, "").await?);
    }
    Ok(objects.iter().map(|object| ["uid", "deletionTimestamp"].map(|key| object["metadata"][key].clone())).collect())
}

async fn until_deletion_is_refused(admin: &User) -> Result<()> {
    let path = format!("{}?dryRun=All", admin.path("CustomResourceDefinition", CLAIMS).await?);
    let refusal = eventually("the policy is in force", async || {
        admin.request("DELETE", &path, None).await.err().context("the CRD could be deleted")
    })
    .await?;
    assert_says(
        &refusal.message,
        &[&format!("kubectl annotate --overwrite crd {CLAIMS} helm.sh/resource-policy=keep")],
    );
    Ok(())
}
