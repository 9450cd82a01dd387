//! The plugin as its users get it, with the checkout hidden from it. Each way needs a build of its own, so these
//! are ignored unless `cargo xtask test installs` runs them.

use std::path::Path;

use anyhow::{Context, Result};
use cadastre_testkit::tools::{self, Program};
use cadastre_testkit::{Run, workspace};
use serde_json::Value;

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    #[ignore] on Scene::start:
    the_plugin_installs_from_a_git_url,
    the_plugin_installs_from_the_release_archive,
}

/// It installs the last commit, and not the working tree.
async fn the_plugin_installs_from_a_git_url(scene: &Scene) -> Result<()> {
    let home = tempfile::tempdir()?;
    let mut install = tokio::process::Command::new(workspace::cargo().get_program());
    install.args(["install", "--locked", "--debug", "kubectl-ipam", "--git"]);
    install.arg(format!("file://{}", workspace::root().display())).arg("--root").arg(home.path());
    // Only so that a second run need not compile the dependencies again.
    install.arg("--target-dir").arg(workspace::profile_dir()?.with_file_name("installs"));
    assert!(install.current_dir(home.path()).kill_on_drop(true).status().await?.success());
    assert_it_works(scene, &home.path().join("bin"), "10.217.0.0/24").await
}

/// It follows the krew manifest to the archive, as krew does.
async fn the_plugin_installs_from_the_release_archive(scene: &Scene) -> Result<()> {
    let (home, dist) = (tempfile::tempdir()?, workspace::root().join("dist"));
    let manifest: Value = serde_saphyr::from_str(&std::fs::read_to_string(dist.join("ipam.yaml"))?)?;
    let wanted = serde_json::json!({"os": "linux", "arch": workspace::architecture()?});
    let mut platforms = manifest["spec"]["platforms"].as_array().into_iter().flatten();
    let platform =
        platforms.find(|it| it["selector"]["matchLabels"] == wanted).context("no archive for this machine")?;
    let archive = dist.join(text(&platform["uri"]));
    assert_says(&Run::new("sha256sum").arg(&archive).ok().await?, &[text(&platform["sha256"])]);
    Run::new("tar").arg("-xzf").arg(archive).arg("-C").arg(home.path()).ok().await?;
    assert_it_works(scene, home.path(), "10.218.0.0/24").await
}

/// `validate` needs the CRDs and `report` its page, so they show that those are inside the program. An empty folder is
/// mounted over the checkout, in a mount namespace of the command's own.
async fn assert_it_works(scene: &Scene, programs: &Path, range: &str) -> Result<()> {
    let (kubectl, files) = (tools::fetch(Program::Kubectl).await?, tempfile::tempdir()?);
    let command = |line: &str| {
        let script = r#"mount -t tmpfs none "$1" && cd "$2" && export PATH="$3" && shift 3 && exec "$@""#;
        let hidden = scene.run("unshare").args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
        hidden.args([&workspace::root(), files.path(), programs, &kubectl]).args(line.split(' '))
    };
    let run = |line: &str| command(line).ok();
    assert_says(&run("ipam version").await?, &[env!("CARGO_PKG_VERSION")]);
    let pool = node_pool("installed", range, 26);
    std::fs::write(files.path().join("pool.yaml"), pool.to_string())?;
    run("ipam validate -f pool.yaml").await?;
    std::fs::write(files.path().join("bad.yaml"), node_pool("bad", "10.0.0.1/24", 26).to_string())?;
    let refusal = command("ipam validate -f bad.yaml").output().await?;
    assert_eq!(refusal.code, 1, "{refusal:?}");
    assert_says(&(refusal.stdout + &refusal.stderr), &["10.0.0.1/24"]);

    scene.add_pool(&pool).await?;
    let block = scene.born(&node("a")).await?.remove(0);
    assert_says(&run(&format!("ipam whois {block}")).await?, &["node/a", "installed"]);
    run("ipam report -f plan.html").await?;
    assert_says(&std::fs::read_to_string(files.path().join("plan.html"))?, &["<script", "node/a"]);
    assert_says(&run("__complete ipam who").await?, &["whois"]);
    Ok(())
}
