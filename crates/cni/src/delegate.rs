//! Handing a call on to another IPAM plugin.

use std::io::Write;
use std::process::{Command, ExitCode, Stdio};

use serde_json::Value;

use crate::error::Error;

/// Runs `plugin` from `CNI_PATH` with our environment, and passes on its result or its error.
pub fn run(plugin: &str, config: &Value) -> Result<ExitCode, Error> {
    let folders = std::env::var_os("CNI_PATH").ok_or(Error::Environment("CNI_PATH"))?;
    let program = std::env::split_paths(&folders)
        .filter(|folder| !folder.as_os_str().is_empty())
        .map(|folder| folder.join(plugin))
        .find(|path| path.is_file())
        .ok_or_else(|| Error::DelegateMissing(plugin.to_owned()))?;
    let failed = |cause: &dyn ToString| Error::DelegateFailed { plugin: plugin.to_owned(), cause: cause.to_string() };

    let spawned = Command::new(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|error| failed(&error))?;
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        // From a thread, since both pipes can fill. A delegate that stops reading shows in its exit status.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(config.to_string().as_bytes())));
        child.wait_with_output()
    });
    let output = output.map_err(|error| failed(&error))?;
    if !output.status.success() && output.stdout.is_empty() {
        return Err(failed(&output.status));
    }
    let mut stdout = std::io::stdout();
    let passed_on = stdout.write_all(&output.stdout).and_then(|()| stdout.flush()).is_ok();
    Ok(if passed_on && output.status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
