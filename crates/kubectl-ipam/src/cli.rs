//! The command line.

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::{
    commands::{Outcome, list, pools, reference, whois},
    connection::Connection,
};

/// Inspect and edit Cadastre's address pools and claims
#[derive(Parser)]
#[command(name = "kubectl-ipam", bin_name = "kubectl ipam", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    Pools(pools::Args),
    List(list::Args),
    Whois(whois::Args),
    #[command(hide = true)]
    Reference,
}

impl Cli {
    pub async fn run(self) -> Result<Outcome> {
        let connection = &self.connection;
        match self.command {
            Command::Pools(args) => args.run(connection).await,
            Command::List(args) => args.run(connection).await,
            Command::Whois(args) => args.run(connection).await,
            Command::Reference => reference::run(),
        }
    }
}
