//! `cargo xtask demo`, as its user meets it.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Run, eventually, workspace};
use rustix::process::{Pid, Signal, kill_process};

use crate::fixtures::assert_says;
use crate::harness::stand_alone;

stand_alone! {
    the_demo_stays_up_for_its_user_and_leaves_nothing_after_ctrl_c,
}

/// The command lines of the processes that were given a file in `dir`.
fn processes_using(dir: &Path) -> Result<Vec<String>> {
    let lines = std::fs::read_dir("/proc")?.flatten().flat_map(|entry| std::fs::read(entry.path().join("cmdline")));
    let lines = lines.map(|line| String::from_utf8_lossy(&line).into_owned());
    Ok(lines.filter(|line| line.contains(&*dir.to_string_lossy())).collect())
}

async fn the_demo_stays_up_for_its_user_and_leaves_nothing_after_ctrl_c() -> Result<()> {
    let (temporary, output) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
    let programs = workspace::program("ipam-webhook")?.with_file_name("");
    let demo = Run::new(workspace::program("xtask")?).args(["demo", "--keep"]);
    let mut command =
        demo.env("TMPDIR", temporary.path()).env(workspace::BUILD_DIR_VARIABLE, programs).into_command()?;
    command.stdin(Stdio::null()).stdout(output.as_file().try_clone()?).stderr(output.as_file().try_clone()?);
    let mut demo = command.spawn()?;
    let shown = eventually("the demo has finished its tour", async || {
        let shown = std::fs::read_to_string(&output)?;
        assert!(demo.try_wait()?.is_none(), "{shown}");
        ensure!(shown.contains("export PATH=") && shown.ends_with('\n'), "{shown}");
        Ok(shown)
    })
    .await?;
    assert_says(&shown, &["10.245.0.0/26", "2 of 2", "service/shop/web", "node/edge-1"]);
    let rows = shown.lines().filter(|line| line.starts_with("db-0 "));
    let rows: Vec<Vec<_>> = rows.map(|row| row.split_whitespace().collect()).collect();
    assert!(rows[0][1] != rows[1][1] && rows[0][2] == "10.9.0.10" && rows[1][2] == "10.9.0.10", "{rows:?}");
    let external_ip = |name: &str| {
        let mut rows = shown.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
        rows.find(|row| row.starts_with(&[name, "LoadBalancer"])).map(|row| row[3])
    };
    assert_eq!(["ingress", "smtp", "imap"].map(external_ip), ["192.0.2.10", "192.0.2.11", "192.0.2.11"].map(Some));

    let exports = &shown[shown.find("export KUBECONFIG=").context("no exports")?..];
    let answer = Run::new("sh").args(["-ec", &format!("{exports}kubectl ipam whois 10.9.0.10")]).ok().await?;
    assert_says(&answer, &["pod/shop/db-0"]);

    assert!(!processes_using(temporary.path())?.is_empty());
    kill_process(Pid::from_raw(demo.id().unwrap().cast_signed()).unwrap(), Signal::INT)?;
    assert!(demo.wait().await?.success());
    assert_eq!(processes_using(temporary.path())?, [""; 0]);
    assert_eq!(std::fs::read_dir(&temporary)?.count(), 0);
    Ok(())
}
