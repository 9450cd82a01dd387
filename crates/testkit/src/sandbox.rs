//! A temporary folder and a process group that end with their owner, however it ends.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::wait::{Hopeless, eventually};

/// Leads the process group. Its input closes when our process dies, even by SIGKILL; it then
/// leaves the group in order to kill it and remove the folder.
const WATCHDOG: &str = r#"trap '' HUP; read -r _
setsid sh -c 'kill -9 "-$1"; sleep 1; rm -rf -- "$0"' "$0" $$; kill -9 0"#;

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
/// The API server logs this all the time, harmlessly, on our release of etcd.
const NOISE: &str = "Too large resource version";
const SHOWN_LINES: usize = 25;
const SHOWN_COLUMNS: usize = 400;

#[derive(Debug)]
pub(crate) struct Sandbox {
    dir: PathBuf,
    watchdog: Child,
    show_logs: bool,
}

impl Sandbox {
    pub fn new(show_logs: bool) -> Result<Arc<Self>> {
        let dir = tempfile::Builder::new().prefix("cadastre-").tempdir()?;
        fs::create_dir(dir.path().join("logs"))?;
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG])
            .arg(dir.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot run sh")?;
        Ok(Arc::new(Self { dir: dir.keep(), watchdog, show_logs }))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.dir))?;
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// Makes `command` end with the sandbox, and keeps it away from the user's own settings.
    pub fn confine(&self, command: &mut Command) {
        command.process_group(Pid::from_child(&self.watchdog).as_raw_nonzero().get());
        command.env("HOME", &self.dir);
        for name in PROXY_VARIABLES {
            command.env_remove(name);
        }
    }

    /// Starts a server. Its log is appended to that of earlier runs under the same name.
    pub fn spawn(self: &Arc<Self>, name: &str, command: &mut Command) -> Result<Daemon> {
        self.spawn_with(name, command, |_| ())
    }

    /// [`Self::spawn`], where `adjust` has the last word on the command.
    pub fn spawn_with(
        self: &Arc<Self>,
        name: &str,
        command: &mut Command,
        adjust: impl FnOnce(&mut Command),
    ) -> Result<Daemon> {
        let log = self.log_path(name);
        let file = File::options().create(true).append(true).open(&log)?;
        self.confine(command);
        adjust(command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file));
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Daemon { name: name.to_owned(), child, log, _sandbox: Arc::clone(self) })
    }

    pub fn log_path(&self, name: &str) -> PathBuf {
        self.dir.join(format!("logs/{name}.log"))
    }

    /// The test harness captures this, and shows it only for a test that failed.
    fn print_logs(&self) {
        for entry in fs::read_dir(self.dir.join("logs")).into_iter().flatten().flatten() {
            eprintln!("---- end of {} ----\n{}", entry.file_name().display(), tail(&entry.path()));
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.watchdog), Signal::KILL);
        let _ = self.watchdog.wait();
        if std::env::var_os("CADASTRE_KEEP_LOGS").is_some() {
            let kept = self.dir.with_extension("logs");
            if fs::rename(self.dir.join("logs"), &kept).is_ok() {
                eprintln!("The logs are kept in {}", kept.display());
            }
        } else if self.show_logs {
            self.print_logs();
        }
        // Killed processes that are not our children may write for a moment longer.
        for _ in 0..20 {
            if fs::remove_dir_all(&self.dir).is_ok() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
}

fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn tail(path: &Path) -> String {
    let log = read_log(path);
    let lines = log.lines().filter(|line| !line.contains(NOISE));
    let skipped = lines.clone().count().saturating_sub(SHOWN_LINES);
    lines.skip(skipped).flat_map(|line| line.chars().take(SHOWN_COLUMNS).chain(['\n'])).collect()
}

/// A server process, killed on drop.
#[derive(Debug)]
pub struct Daemon {
    name: String,
    child: Child,
    log: PathBuf,
    _sandbox: Arc<Sandbox>,
}

impl Daemon {
    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Everything written to standard output and error, by earlier runs too.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    /// Fails, with the end of the log, if the process has exited. This ends an [`eventually`].
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            None => Ok(()),
            Some(status) => Err(Hopeless(format!("{} ended with {status}:\n{}", self.name, tail(&self.log))).into()),
        }
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends SIGQUIT and waits for the end.
    pub(crate) fn quit(&mut self) {
        if self.signal(Signal::QUIT).is_ok() {
            let _ = self.child.wait();
        }
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.exit_status().await
    }

    /// Waits until the process ends by itself.
    pub async fn exit_status(&mut self) -> Result<ExitStatus> {
        let what = format!("{} has ended", self.name);
        eventually(&what, async || self.child.try_wait()?.context("it is running")).await
    }

    /// Freezes the process with SIGSTOP.
    pub fn pause(&mut self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Undoes [`Self::pause`].
    pub fn resume(&mut self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once reaped, the id may belong to a stranger.
        self.ensure_running()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use anyhow::ensure;

    use super::*;

    #[tokio::test]
    async fn the_watchdog_cleans_up_once_its_input_closes() -> Result<()> {
        let mut sandbox = Sandbox::new(false)?;
        // Closing this pipe is all that the watchdog sees of our death.
        let lifeline = Arc::get_mut(&mut sandbox).unwrap().watchdog.stdin.take();
        let mut daemon = sandbox.spawn("sleeper", Command::new("sleep").arg("1000"))?;
        daemon.pause()?;
        drop(lifeline);
        assert_eq!(daemon.exit_status().await?.signal(), Some(9));
        eventually("the folder is gone", async || {
            ensure!(!sandbox.dir().exists());
            Ok(())
        })
        .await
    }
}
