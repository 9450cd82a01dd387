//! Running Cargo and other programs in the foreground.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::workspace;

/// Runs a command from the top of the source tree. It must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.current_dir(workspace::root()).status().with_context(|| format!("cannot run {program}"))?;
    let args: Vec<_> = command.get_args().map(|arg| arg.to_string_lossy()).collect();
    ensure!(status.success(), "`{program} {}` ended with {status}", args.join(" "));
    Ok(())
}

/// Builds every program, unless the user has named a folder of built ones.
pub fn build_programs() -> Result<()> {
    if std::env::var_os(workspace::BUILD_DIR_VARIABLE).is_some() {
        return Ok(());
    }
    run(workspace::cargo().args(["build", "--workspace"]))
}

/// Builds programs and tests together, so that their dependencies get one set of features.
pub fn build_with_tests() -> Result<()> {
    run(workspace::cargo().args(["build", "--workspace", "--bins", "--tests"]))
}

/// Links the programs of these packages statically, and returns the folder that they are in.
pub fn build_static(packages: &[&str], dev: bool) -> Result<PathBuf> {
    let mut cargo = workspace::cargo();
    cargo.env("RUSTC_WORKSPACE_WRAPPER", workspace::root().join("crates/xtask/link-statically.sh"));
    cargo.args(["build", "--locked"]).args(packages.iter().map(|package| format!("--bin={package}")));
    if dev {
        // There are no examples. Asking for them gives the dependencies the features that the tests have built.
        cargo.args(["--workspace", "--examples"]);
    } else {
        cargo.arg("--release").args(packages.iter().map(|package| format!("--package={package}")));
    }
    run(&mut cargo)?;
    Ok(workspace::profile_dir()?.with_file_name(if dev { "debug" } else { "release" }))
}
