//! `kubectl ipam`: reads and edits Cadastre's ledger with nothing but a kubeconfig.
//!
//! Each command lists what it needs into a [`session::Session`], whose index and claim protocol are
//! the webhook's own, and prints through [`output`], which disarms text from the cluster.

mod api;
mod balancers;
mod cli;
mod commands;
mod completion;
mod connection;
mod declared;
mod edit_flags;
mod editing;
mod entry;
mod events;
mod exposure;
mod files;
#[cfg(test)]
mod fixture;
mod guard;
mod history;
mod hooks;
mod installed;
mod managed_fields;
mod manifest;
mod names;
mod next_range;
mod output;
mod policy;
mod probe;
mod replica_flags;
mod schema;
mod selector;
mod server_warnings;
mod session;
mod surroundings;
mod tenant;

use std::{env, path::Path, process::ExitCode};

use clap::Parser;

use crate::{cli::Cli, commands::Outcome};

async fn run() -> anyhow::Result<Outcome> {
    let mut words = env::args_os().map(|word| word.to_string_lossy().into_owned()).peekable();
    // Completion comes through a link under kubectl's name for it, or from the program of that name.
    let is_link =
        words.next().is_some_and(|own| Path::new(&own).file_stem().is_some_and(|name| name == "kubectl_complete-ipam"));
    if is_link || words.next_if_eq("__complete").is_some() {
        return completion::run(words.collect()).await;
    }
    Cli::parse().run().await
}

fn main() -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run()));
    output::count_unshown_warnings();
    match outcome {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Faulty) => ExitCode::FAILURE,
        Err(error) => {
            output::error(format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
