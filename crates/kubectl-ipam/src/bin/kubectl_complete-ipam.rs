//! kubectl looks on the PATH for a program of this name to complete `kubectl ipam`.

use std::{
    env,
    process::{Command, ExitCode},
};

fn main() -> ExitCode {
    let beside = env::current_exe().map(|own| own.with_file_name(format!("kubectl-ipam{}", env::consts::EXE_SUFFIX)));
    let plugin = beside.ok().filter(|plugin| plugin.exists()).unwrap_or("kubectl-ipam".into());
    match Command::new(plugin).arg("__complete").args(env::args_os().skip(1)).status() {
        Ok(status) if status.success() => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
