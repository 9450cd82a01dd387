//! NetBox from its makers' package, and a database that is migrated already. Both stay in the cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::servers::{Backends, unprivileged};
use super::{ADMIN, PASSWORD};
use crate::sandbox::Sandbox;
use crate::tools;

const VERSION: &str = "4.7.3";
const FROM_CONDA: [&str; 4] = ["python=3.12", "pip", "postgresql=18", "redis-server"];
/// NetBox's own command. Its migrations make so many objects that Python would spend much of its time collecting them.
const MANAGE: &str =
    "import gc, sys; gc.set_threshold(1000000, 20, 100); from netbox.cli import main; sys.exit(main())";

#[derive(Clone)]
pub struct Installation(PathBuf);

impl Installation {
    fn environment(&self) -> PathBuf {
        self.0.join("env")
    }

    pub(super) fn program(&self, name: &str) -> PathBuf {
        self.environment().join("bin").join(name)
    }

    pub(super) fn database(&self) -> PathBuf {
        self.0.join("database")
    }

    /// Tests may be running meanwhile, and go first.
    fn patient_python(&self) -> Command {
        let mut command = Command::new("nice");
        command.arg("-n19").arg(self.program("python"));
        command
    }

    fn install_programs(&self) -> Result<()> {
        // An environment cannot be moved, so it is built in place and then marked as whole.
        let (environment, mark) = (self.environment(), self.0.join("env-is-whole"));
        if mark.exists() {
            return Ok(());
        }
        eprintln!("Installing NetBox {VERSION}, PostgreSQL and Redis into {}", environment.display());
        let _ = fs::remove_dir_all(&environment);
        tools::create_conda_environment(&environment, &FROM_CONDA)?;
        // NetBox's database driver is built here, against the environment's own PostgreSQL.
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths([environment.join("bin")].into_iter().chain(std::env::split_paths(&path)))?;
        let mut pip = self.patient_python();
        pip.args(["-m", "pip", "install", "--no-compile"]).arg(format!("netbox=={VERSION}"));
        tools::run(pip.env("PATH", path).env("CFLAGS", "-O0"))?;
        Ok(fs::write(mark, "")?)
    }

    async fn migrate(&self) -> Result<()> {
        eprintln!("Migrating NetBox's database, which takes some minutes, into {}", self.database().display());
        let (sandbox, staging) = (Sandbox::new(false)?, self.0.join("staging"));
        let _ = fs::remove_dir_all(&staging);
        let mut create = unprivileged(&self.program("initdb"));
        tools::run(
            create
                .args(["--username=netbox", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"])
                .arg(&staging),
        )?;
        let backends = Backends::start(self, &sandbox, &staging, 1000).await?;
        let user = format!("--username={ADMIN}");
        for task in [&["migrate"][..], &["createsuperuser", &user, "--email=admin@example.com"]] {
            let mut manage = self.patient_python();
            manage.args(["-c", MANAGE]).args(task).args(["--no-input", "--skip-checks"]);
            sandbox.confine(manage.env("NETBOX_ROOT", sandbox.dir()).env("DJANGO_SUPERUSER_PASSWORD", PASSWORD));
            tokio::task::spawn_blocking(move || tools::run(&mut manage)).await??;
        }
        backends.shut_down().await?;
        Ok(fs::rename(staging, self.database())?)
    }
}

fn home() -> Result<PathBuf> {
    Ok(tools::cache_dir()?.join(format!("netbox-{VERSION}")))
}

/// Why NetBox cannot be installed here, if it cannot.
pub fn obstacle() -> Option<String> {
    let is_installed = home().is_ok_and(|home| Installation(home).database().exists());
    let has_tools = tools::conda().is_some() && tools::on_path("gcc").is_some();
    (!is_installed && !has_tools).then(|| "installing NetBox needs gcc, and micromamba, mamba or conda".to_owned())
}

/// Installs what is not in the cache yet.
pub async fn install() -> Result<Installation> {
    let installation = Installation(home()?);
    if installation.database().exists() {
        return Ok(installation);
    }
    let copy = installation.clone();
    let _lock = tokio::task::spawn_blocking(move || {
        let lock = lock(&copy.0)?;
        copy.install_programs().context("cannot install NetBox").map(|()| lock)
    })
    .await??;
    if !installation.database().exists() {
        installation.migrate().await.context("cannot migrate NetBox's database")?;
    }
    Ok(installation)
}

fn lock(home: &Path) -> Result<File> {
    fs::create_dir_all(home).with_context(|| format!("cannot create {}", home.display()))?;
    let lock = File::create(home.join("lock"))?;
    lock.lock()?;
    Ok(lock)
}
