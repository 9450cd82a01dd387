//! A backup that one version wrote restores a cluster under the other.

use anyhow::Result;

use crate::holds::Holds;
use crate::installation::Installation;
use crate::output::ensure_contained;
use crate::version::Version;

/// Exports a full cluster that runs `from`, and imports it into an empty one that runs `to`.
pub async fn move_cluster(from: &Version, to: &Version) -> Result<()> {
    let source = Installation::with_pools(from, 1).await?;
    let holds = Holds::make(&source.admin(), from, "moved").await?;
    let export = from.ipam(&source.admin(), "export").ok().await?;
    let exported = from.ipam(&source.admin(), "export -o json").json().await?;
    drop(source);

    let destination = Installation::empty(to).await?;
    let cluster = destination.admin();
    to.ipam(&cluster, "import -f -").stdin(export).ok().await?;
    ensure_contained(&exported, &from.ipam(&cluster, "export -o json").json().await?, "")?;
    to.ipam(&cluster, "import -f -").stdin(exported.to_string()).ok().await?;

    destination.add_host().await?;
    holds.give_back_elsewhere(&cluster).await
}
