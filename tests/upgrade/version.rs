//! The two versions of the product.

use std::path::PathBuf;

use anyhow::Result;
use cadastre_testkit::released::Released;
use cadastre_testkit::{Run, User, workspace};

pub struct Version {
    pub webhook: PathBuf,
    pub chart: PathBuf,
    plugin: PathBuf,
}

impl Version {
    pub async fn released() -> Result<Self> {
        let released = Released::fetch().await?;
        Ok(Self { webhook: released.webhook(), chart: released.chart(), plugin: released.plugin() })
    }

    pub fn working_tree() -> Result<Self> {
        let (webhook, plugin) = (workspace::program("ipam-webhook")?, workspace::program("kubectl-ipam")?);
        Ok(Self { webhook, chart: workspace::chart(), plugin })
    }

    /// This version's `kubectl ipam`. The line is split at its spaces.
    pub fn ipam(&self, user: &User, line: &str) -> Run {
        user.run(&self.plugin).args(line.split_whitespace())
    }
}
