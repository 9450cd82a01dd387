//! The PostgreSQL and the Redis that NetBox needs, and the configuration that leads it to them.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::json;

use super::install::Installation;
use crate::sandbox::{Daemon, Sandbox};
use crate::{Port, Run, eventually};

pub(super) struct Backends {
    postgres: Daemon,
    _redis: Daemon,
    _ports: [Port; 2],
}

/// PostgreSQL refuses to run as root. In a user namespace it sees another user, and can still read root's cache.
pub(super) fn unprivileged(program: &Path) -> Command {
    if !rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("unshare");
    command.args(["--map-user=1000", "--map-group=1000"]).arg(program);
    command
}

impl Backends {
    /// The sandbox's folder then serves as `NETBOX_ROOT`.
    pub async fn start(
        installation: &Installation,
        sandbox: &Arc<Sandbox>,
        database: &Path,
        page_size: usize,
    ) -> Result<Self> {
        let ports = [Port::reserve()?, Port::reserve()?];
        let [postgres_port, redis_port] = [&ports[0], &ports[1]].map(|port| port.address().port());
        let mut postgres = unprivileged(&installation.program("postgres"));
        postgres.arg("-D").arg(database).arg(format!("--port={postgres_port}"));
        postgres.args([
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--fsync=off",
            "--dynamic_shared_memory_type=mmap",
        ]);
        let mut postgres = sandbox.spawn("postgres", &mut postgres)?;
        let mut redis = Command::new(installation.program("redis-server"));
        redis.args(["--bind", "127.0.0.1", "--save", "", "--port", &redis_port.to_string()]).current_dir(sandbox.dir());
        let mut redis = sandbox.spawn("redis", &mut redis)?;

        let in_redis = |database| json!({"HOST": "127.0.0.1", "PORT": redis_port, "DATABASE": database});
        let database = json!({"NAME": "postgres", "USER": "netbox", "HOST": "127.0.0.1", "PORT": postgres_port, "CONN_MAX_AGE": 300});
        let secret = json!("for tests on loopback only ".repeat(2));
        let settings = [
            ("ALLOWED_HOSTS", json!(["127.0.0.1"]).to_string()),
            ("DATABASES", json!({"default": database}).to_string()),
            ("REDIS", json!({"tasks": in_redis(0), "caching": in_redis(1)}).to_string()),
            ("SECRET_KEY", secret.to_string()),
            ("API_TOKEN_PEPPERS", format!("{{1: {secret}}}")),
            ("MAX_PAGE_SIZE", page_size.to_string()),
            // Or it would call its makers.
            ("ISOLATED_DEPLOYMENT", "True".to_owned()),
            ("CENSUS_REPORTING_ENABLED", "False".to_owned()),
        ];
        sandbox.write("conf/configuration.py", settings.map(|(name, value)| format!("{name} = {value}\n")).concat())?;

        eventually("PostgreSQL and Redis are ready", async || {
            postgres.ensure_running().and(redis.ensure_running())?;
            Run::new(installation.program("pg_isready"))
                .args(["--host=127.0.0.1", "--username=netbox", "--dbname=postgres"])
                .arg(format!("--port={postgres_port}"))
                .ok()
                .await?;
            ensure!(redis.log().contains("Ready to accept connections"), "Redis is not");
            Ok(())
        })
        .await?;
        Ok(Self { postgres, _redis: redis, _ports: ports })
    }

    /// Leaves the database whole on disk.
    pub async fn shut_down(mut self) -> Result<()> {
        let status = self.postgres.terminate().await?;
        ensure!(status.success(), "PostgreSQL ended with {status}");
        Ok(())
    }
}

impl Drop for Backends {
    /// If it were killed, it would leave its shared memory behind.
    fn drop(&mut self) {
        self.postgres.quit();
    }
}
