//! Taking programs out of packages, without installing those anywhere.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use super::Program;

/// Keeps only the programs, which need nothing else from the environment.
pub(super) fn install_from_conda(
    conda: &Path,
    package: &str,
    version: &str,
    staging: &Path,
    home: &Path,
) -> Result<()> {
    eprintln!("Fetching {package} {version} from conda-forge into {}", home.display());
    let prefix = staging.join("env");
    create_environment(conda, &prefix, &[&format!("{package}={version}")])?;
    for program in Program::ALL {
        let file = prefix.join("bin").join(program.name());
        if file.is_file() {
            fs::rename(file, home.join(program.name()))?;
        }
    }
    Ok(())
}

pub(super) fn create_environment(conda: &Path, prefix: &Path, packages: &[&str]) -> Result<()> {
    run(Command::new(conda)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages))
}

/// The package that holds promtool on this release of Debian or Ubuntu, if apt knows one.
pub(super) fn debian_promtool() -> Option<&'static str> {
    ["promtool", "prometheus"].into_iter().find(|package| {
        let shown = Command::new("apt-cache").args(["show", package]).output();
        shown.is_ok_and(|output| output.stdout.starts_with(b"Package:"))
    })
}

pub(super) fn install_from_debian(package: &str, name: &str, staging: &Path, home: &Path) -> Result<()> {
    eprintln!("Fetching {name} from the Debian package {package} into {}", home.display());
    run(Command::new("apt-get").args(["download", package]).current_dir(staging))?;
    let archive = fs::read_dir(staging)?.next().context("apt-get downloaded nothing")??.path();
    run(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(staging))?;
    fs::rename(staging.join("usr/bin").join(name), home.join(name)).with_context(|| format!("{package} has no {name}"))
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let spinner = ProgressBar::new_spinner().with_message(program.clone());
    spinner.enable_steady_tick(Duration::from_millis(100));
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    spinner.finish_and_clear();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{program} failed:\n{stdout}{stderr}");
    Ok(())
}
