//! The pinned outside programs, fetched into a cache on first use.
//!
//! A program comes from the folder named by `CADASTRE_TOOLS_DIR`, else from conda-forge if
//! micromamba, mamba or conda is on PATH, else from its makers' release downloads.

mod catalog;
mod download;
mod packages;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use catalog::{HELM_3, HELM_VARIABLE, KUBERNETES_VARIABLE, OLDEST_KUBERNETES, Program};

pub(crate) use packages::run;

const STAGING: &str = "staging";

/// The program's path, at the version that the environment selects or else the pinned one.
pub async fn fetch(program: Program) -> Result<PathBuf> {
    fetch_version(program, &program.version()).await
}

/// The path of a given version, such as [`HELM_3`].
pub async fn fetch_version(program: Program, version: &str) -> Result<PathBuf> {
    let (sources, version) = (Sources::from_environment()?, version.to_owned());
    tokio::task::spawn_blocking(move || sources.fetch(program, &version)).await?
}

/// Finds a program on PATH.
pub fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

pub(crate) fn conda() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)
}

/// Installs packages of conda-forge, with all that they need, into a new folder.
pub(crate) fn create_conda_environment(prefix: &Path, packages: &[&str]) -> Result<()> {
    let conda = conda().context("none of micromamba, mamba and conda is on PATH")?;
    let _lock = lock(&cache_dir()?)?;
    packages::create_environment(&conda, prefix, packages)
}

/// One lock for the whole cache, since conda's own package cache is shared too.
fn lock(cache: &Path) -> Result<File> {
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    Ok(lock)
}

/// The folder that outside programs are kept in.
pub(crate) fn cache_dir() -> Result<PathBuf> {
    path_in("CADASTRE_CACHE_DIR")
        .or_else(|| Some(path_in("XDG_CACHE_HOME")?.join("cadastre")))
        .or_else(|| Some(std::env::home_dir()?.join(".cache/cadastre")))
        .context("there is no home folder: set CADASTRE_CACHE_DIR")
}

/// A relative path starts at the top of the source tree, since tests run in another folder than their caller.
fn path_in(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).filter(|value| !value.is_empty())?;
    Some(crate::workspace::root().join(path))
}

struct Sources {
    cache: PathBuf,
    folder: Option<PathBuf>,
    conda: Option<PathBuf>,
    /// Stands in for `https:/`, so that a download is at `MIRROR/HOST/PATH`.
    mirror: Option<String>,
}

impl Sources {
    fn from_environment() -> Result<Self> {
        Ok(Self {
            cache: cache_dir()?,
            folder: path_in("CADASTRE_TOOLS_DIR"),
            conda: conda(),
            mirror: std::env::var("CADASTRE_DOWNLOAD_MIRROR").ok(),
        })
    }

    fn fetch(&self, program: Program, version: &str) -> Result<PathBuf> {
        ensure!(
            !version.is_empty() && version.chars().all(|c| c.is_ascii_digit() || c == '.'),
            "{version:?} is not a version such as {}",
            program.pinned_version()
        );
        let name = program.name();
        if let Some(path) = self.in_named_folder(program, version)? {
            return Ok(path);
        }
        let home = self.cache.join(format!("{}-{version}", program.release(version)?.product));
        let path = home.join(name);
        if path.exists() {
            return Ok(path);
        }
        fs::create_dir_all(&home).with_context(|| format!("cannot create {}", home.display()))?;
        let _lock = lock(&self.cache)?;
        if !path.exists() {
            // Programs appear by rename, so whoever sees one without the lock sees all of it.
            // The fixed name lets us clear what an interrupted fetch left behind.
            let _ = fs::remove_dir_all(self.cache.join(STAGING));
            let staging = tempfile::Builder::new().prefix(STAGING).rand_bytes(0).tempdir_in(&self.cache)?;
            self.install(program, version, staging.path(), &home).with_context(|| {
                format!("cannot fetch {name} {version}; if you have it, name its folder in CADASTRE_TOOLS_DIR")
            })?;
            ensure!(path.exists(), "the package that should hold {name} {version} does not");
        }
        Ok(path)
    }

    fn install(&self, program: Program, version: &str, staging: &Path, home: &Path) -> Result<()> {
        let release = program.release(version)?;
        if let Some((conda, package)) = self.conda.as_deref().zip(release.conda_package) {
            packages::install_from_conda(conda, package, version, staging, home)
        } else if program == Program::Promtool
            && let Some(package) = packages::debian_promtool()
        {
            // conda-forge's Prometheus comes without it, and any version can test our alerts.
            packages::install_from_debian(package, program.name(), staging, home)
        } else {
            download::install(&release, program.name(), self.mirror.as_deref(), staging, home)
        }
    }

    /// `NAME-VERSION`, or a plain `NAME` in place of the pinned version.
    fn in_named_folder(&self, program: Program, version: &str) -> Result<Option<PathBuf>> {
        let Some(folder) = &self.folder else {
            return Ok(None);
        };
        ensure!(folder.is_dir(), "CADASTRE_TOOLS_DIR names {}, which is not a folder", folder.display());
        let versioned = folder.join(format!("{}-{version}", program.name()));
        let plain = (version == program.pinned_version()).then(|| folder.join(program.name()));
        Ok([versioned].into_iter().chain(plain).find(|path| path.is_file()))
    }
}
