//! The released version of Cadastre, built from the git history into the cache of outside programs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{tools, workspace};

/// The commit that was released as version 0.1.0.
pub const COMMIT: &str = "ec309dbb73ad6f4273394c2e96f5c3f27c4d1382";

const PROGRAMS: [&str; 2] = ["ipam-webhook", "kubectl-ipam"];

/// The released webhook, plugin and chart.
#[derive(Debug, Clone)]
pub struct Released {
    dir: PathBuf,
}

/// The error of a source tree from which git cannot produce the released commit.
#[derive(Debug)]
pub struct NoHistory(String);

impl std::fmt::Display for NoHistory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the released commit {} must come from the git history, but {}", &COMMIT[..7], self.0)
    }
}

impl std::error::Error for NoHistory {}

impl Released {
    /// Takes it from the cache, and builds it first if it is not there. May fail with [`NoHistory`].
    pub async fn fetch() -> Result<Self> {
        let dir = tools::cache_dir()?.join(format!("cadastre-{COMMIT}"));
        tokio::task::spawn_blocking(move || {
            if !dir.exists() {
                find_commit(&workspace::root())?;
                fill_once(&dir, build).context("cannot build the released version")?;
            }
            Ok(Self { dir })
        })
        .await?
    }

    pub fn webhook(&self) -> PathBuf {
        self.dir.join("ipam-webhook")
    }

    pub fn plugin(&self) -> PathBuf {
        self.dir.join("kubectl-ipam")
    }

    pub fn chart(&self) -> PathBuf {
        self.dir.join("chart")
    }
}

fn git(repository: &Path) -> Command {
    let mut command = Command::new("git");
    command.arg("-C").arg(repository);
    command
}

fn find_commit(repository: &Path) -> Result<(), NoHistory> {
    if !repository.join(".git").exists() {
        return Err(NoHistory("this source tree has no .git".to_owned()));
    }
    let output = git(repository).args(["cat-file", "-e", COMMIT]).output();
    let output = output.map_err(|error| NoHistory(format!("git cannot be run: {error}")))?;
    if output.status.success() {
        return Ok(());
    }
    // git is silent if all is well but for the missing commit.
    Err(NoHistory(match String::from_utf8_lossy(&output.stderr).lines().next() {
        None => "this clone does not have it; if the clone is shallow, run `git fetch --unshallow`".to_owned(),
        Some(complaint) => format!("git says: {complaint}"),
    }))
}

/// Makes the folder `dir` unless it exists. `fill` gets a scratch folder, and the folder that will become `dir`.
///
/// `dir` appears by one rename, so whoever sees it sees all of it. Concurrent callers wait for the first.
fn fill_once(dir: &Path, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<()> {
    fs::create_dir_all(dir.parent().unwrap_or(dir))?;
    let lock = File::create(dir.with_extension("lock"))?;
    lock.lock()?;
    if dir.exists() {
        return Ok(());
    }
    // An interrupted run leaves its files, and its compiler may still be writing, so each run has a folder of its own.
    let attempts = dir.with_extension("staging");
    let _ = fs::remove_dir_all(&attempts);
    fs::create_dir_all(&attempts)?;
    let scratch = tempfile::tempdir_in(&attempts)?;
    let result = scratch.path().join("result");
    fs::create_dir(&result)?;
    fill(scratch.path(), &result)?;
    fs::rename(result, dir)?;
    let _ = fs::remove_dir_all(attempts);
    Ok(())
}

/// Builds in a target folder of its own. Cargo names the files of both versions' crates alike, so in a shared
/// folder one version would overwrite the other, or pass for it.
fn build(scratch: &Path, result: &Path) -> Result<()> {
    eprintln!("Building the released commit {COMMIT}, once");
    let (archive, source, target) = (scratch.join("source.tar"), scratch.join("source"), scratch.join("target"));
    run(git(&workspace::root()).args(["archive", "--output"]).arg(&archive).arg(COMMIT))?;
    if let Err(error) = copy_compiled_crates(&target.join("debug")) {
        eprintln!("Compiling every dependency again, since {error:#}");
        fs::remove_dir_all(&target)?;
    }
    let mut archive = tar::Archive::new(File::open(archive)?);
    // Sources that are newer than the copies make Cargo compile our own crates again.
    archive.set_preserve_mtime(false);
    archive.unpack(&source)?;

    let cargo = |verb: &str| {
        let mut command = workspace::cargo();
        command.current_dir(&source).args([verb, "--locked", "--workspace"]).env("CARGO_INCREMENTAL", "0");
        command.env("CARGO_TARGET_DIR", &target).env("CARGO_BUILD_BUILD_DIR", &target);
        command
    };
    // Which version gets built must not rest on clocks alone.
    run(&mut cargo("clean"))?;
    // There are no examples. Asking for them gives the dependencies the features of a test build, as the copies have.
    run(cargo("build").arg("--examples").args(PROGRAMS.map(|program| format!("--bin={program}"))))?;
    for program in PROGRAMS {
        fs::rename(target.join("debug").join(program), result.join(program))?;
    }
    Ok(fs::rename(source.join("charts/cadastre"), result.join("chart"))?)
}

/// Copies what the working tree has compiled, which spares Cargo each dependency that the two versions share.
fn copy_compiled_crates(to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    // Cargo writes a fingerprint last, so in this order a concurrent build leaves no fingerprint without its files.
    let folders = [".fingerprint", "build", "deps"];
    run(Command::new("cp").current_dir(workspace::profile_dir()?).arg("-a").args(folders).arg(to))
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn a_tree_without_history_says_so() -> Result<()> {
        let tree = tempfile::tempdir()?;
        assert!(find_commit(tree.path()).unwrap_err().to_string().contains("has no .git"));
        let has_git = git(tree.path()).args(["init", "--quiet"]).status().is_ok();
        let reason = if has_git { "git fetch --unshallow" } else { "git cannot be run" };
        let error = find_commit(tree.path()).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
        Ok(())
    }

    #[test]
    fn a_failed_build_is_not_kept_and_concurrent_callers_build_once() -> Result<()> {
        let cache = tempfile::tempdir()?;
        let dir = cache.path().join("released");
        let failed = fill_once(&dir, |_, result| {
            fs::write(result.join("half"), "")?;
            anyhow::bail!("the compiler failed")
        });
        assert!(failed.is_err() && !dir.exists());

        let builds = AtomicUsize::new(0);
        let build = |_: &Path, result: &Path| {
            builds.fetch_add(1, Ordering::Relaxed);
            Ok(fs::write(result.join("whole"), "")?)
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    fill_once(&dir, build).unwrap();
                    assert!(dir.join("whole").exists() && !dir.join("half").exists());
                });
            }
        });
        assert_eq!(builds.into_inner(), 1);
        Ok(())
    }
}
