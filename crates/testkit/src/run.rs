//! Running a command to its end.

use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

/// Above Helm's own five minutes, whose message says more than ours.
const TIME_LIMIT: Duration = Duration::from_secs(330);

/// A command that is yet to run.
#[derive(Debug)]
#[must_use]
pub struct Run {
    command: Command,
    stdin: Vec<u8>,
    /// Why the command could not be prepared; reported when it is run.
    obstacle: Option<anyhow::Error>,
}

/// What a command left behind.
#[derive(Debug, Clone)]
pub struct Output {
    /// The exit status, or -1 after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::from(Command::new(program))
    }

    pub(crate) fn unless(mut self, obstacle: Option<anyhow::Error>) -> Self {
        self.obstacle = obstacle;
        self
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = bytes.into();
        self
    }

    /// The bare command, for a caller that streams its output. It is killed on drop.
    pub fn into_command(self) -> Result<tokio::process::Command> {
        if let Some(obstacle) = self.obstacle {
            return Err(obstacle);
        }
        let mut command = tokio::process::Command::from(self.command);
        command.kill_on_drop(true);
        Ok(command)
    }

    /// Runs the command, whatever its exit status.
    pub async fn output(mut self) -> Result<Output> {
        let line = self.line();
        let input = std::mem::take(&mut self.stdin);
        let mut child = self
            .into_command()?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run `{line}`"))?;
        let mut stdin = child.stdin.take().context("no standard input")?;
        // A command may end without reading its input.
        let feed = async move { drop(stdin.write_all(&input).await) };
        let finish = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output =
            tokio::time::timeout(TIME_LIMIT, finish).await.with_context(|| format!("`{line}` did not end"))??;
        Ok(Output {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    /// Runs the command, which must succeed, and returns its standard output.
    pub async fn ok(self) -> Result<String> {
        let line = self.line();
        let Output { code, stdout, stderr } = self.output().await?;
        ensure!(code == 0, "`{line}` exited with {code}:\n{stdout}{stderr}");
        Ok(stdout)
    }

    /// [`Self::ok`], parsed.
    pub async fn json(self) -> Result<Value> {
        let stdout = self.ok().await?;
        serde_json::from_str(&stdout).with_context(|| format!("not JSON: {stdout}"))
    }

    fn line(&self) -> String {
        let words = std::iter::once(self.command.get_program()).chain(self.command.get_args());
        words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
    }
}

impl From<Command> for Run {
    fn from(command: Command) -> Self {
        Self { command, stdin: Vec::new(), obstacle: None }
    }
}
