//! A short run of `cargo xtask soak`, in its narrow form. The wide one needs minutes.

use crate::harness::stand_alone;
use anyhow::Result;
use cadastre_testkit::{Run, workspace};

stand_alone! {
    churn_under_faults_gives_no_address_twice_and_leaks_none,
}

async fn churn_under_faults_gives_no_address_twice_and_leaks_none() -> Result<()> {
    // The soak takes the programs as they are, so their age is checked here.
    workspace::program("ipam-webhook")?;
    let soak = Run::new(workspace::program("xtask")?).args(["soak", "--narrow", "--duration=15s", "--claim-grace=6s"]);
    let report = soak.env(workspace::BUILD_DIR_VARIABLE, workspace::build_dir()?).ok().await?;
    assert!(report.contains("each caught a duplicate that was planted last."), "{report}");
    Ok(())
}
