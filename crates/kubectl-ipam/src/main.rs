//! `kubectl ipam`: reads and edits Cadastre's ledger with nothing but a kubeconfig.
//!
//! Each command lists what it needs into a [`session::Session`], whose index and claim protocol are
//! the webhook's own, and prints through [`output`], which disarms text from the cluster.

mod api;
mod cli;
mod commands;
mod connection;
mod entry;
mod names;
mod output;
mod selector;
mod session;

use std::process::ExitCode;

use clap::Parser;

use crate::{cli::Cli, commands::Outcome};

fn main() -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(Cli::parse().run())) {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Faulty) => ExitCode::FAILURE,
        Err(error) => {
            output::error(format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
