//! A CNI IPAM plugin that gives a pod the floating IPs it was assigned.
//!
//! The webhook writes them in an annotation, and the container runtime passes a pod's annotations in the network
//! configuration. So the plugin keeps no state and needs no API access. Other pods go to a delegate such as host-local.

mod config;
mod decide;
mod delegate;
mod error;
mod install;
#[cfg(test)]
mod mutations;
mod probe;
#[cfg(test)]
mod properties;
mod protocol;

use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::Path;
use std::process::ExitCode;

use decide::{Action, decide};
use error::Error;

/// Far above a pod's 256 KiB of annotations, or a full node's list of attachments.
const MAX_INPUT_BYTES: usize = 8 << 20;

const USAGE: &str = concat!(
    "cadastre-cni ",
    env!("CARGO_PKG_VERSION"),
    ": a CNI IPAM plugin, run by a container runtime with CNI_COMMAND set

Usage: cadastre-cni install DIR [--stay]

  install DIR  Copy this program into a node's CNI folder, such as /opt/cni/bin
  --stay       Then sleep until killed, as a DaemonSet's container must"
);

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    match (args.as_slice(), std::env::var_os("CNI_COMMAND")) {
        ([], Some(command)) => serve(&command.to_string_lossy()),
        ([verb, dir], _) if verb == "install" => install(dir.as_ref(), false),
        ([verb, dir, stay], _) if verb == "install" && stay == "--stay" => install(dir.as_ref(), true),
        ([flag], _) if flag == "--help" || flag == "-h" || flag == "--version" => print(&USAGE),
        _ => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
    }
}

fn serve(command: &str) -> ExitCode {
    let mut input = Vec::new();
    let outcome = read_input(&mut input).and_then(|()| {
        match decide(command, |name| std::env::var_os(name).is_some_and(|value| !value.is_empty()), &input)? {
            Action::Succeed => Ok(ExitCode::SUCCESS),
            Action::Answer(result) => Ok(print(&result)),
            Action::AnswerUnlessTaken { probe, result } => probe.run().map(|()| print(&result)),
            Action::Delegate { plugin, config } => delegate::run(&plugin, &config),
        }
    });
    outcome.unwrap_or_else(|error| {
        print(&error.to_result(command, &input));
        ExitCode::FAILURE
    })
}

fn read_input(input: &mut Vec<u8>) -> Result<(), Error> {
    std::io::stdin().take(MAX_INPUT_BYTES as u64 + 1).read_to_end(input).map_err(Error::Input)?;
    if input.len() > MAX_INPUT_BYTES {
        return Err(Error::Config(format!("it is larger than {} MiB", MAX_INPUT_BYTES >> 20)));
    }
    Ok(())
}

fn install(dir: &Path, stay: bool) -> ExitCode {
    match install::copy_self_into(dir) {
        Ok(path) => print(&format!("installed {}", path.display())),
        Err(error) => {
            eprintln!("cannot install into {}: {error}", dir.display());
            return ExitCode::FAILURE;
        }
    };
    if stay {
        loop {
            std::thread::park();
        }
    }
    ExitCode::SUCCESS
}

fn print(line: &impl std::fmt::Display) -> ExitCode {
    writeln!(std::io::stdout(), "{line}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
