//! `kubectl ipam whois`

mod answer;
mod details;
mod external;
mod standing;

use anyhow::Result;
use cadastre_core::Address;

use self::answer::Answer;
use super::Outcome;
use crate::{
    connection::Connection,
    entry::claim_references,
    names,
    output::{self, Format},
    session::{ADDRESS_SPACE, Installed, Session, Sight},
};

/// Say who has an address or block, or why no one does
///
/// An address inside a node's block is traced to that node, and to the pod that runs on it. A
/// load-balancer address or external IP is traced to every Service that has it. Works without Cadastre
/// too, from what the live objects say.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam whois 10.96.1.10
  kubectl ipam whois 10.244.3.17
  kubectl ipam whois fd00:244::/64 -o json")]
pub struct Args {
    /// An address, or a block such as 10.244.3.0/24
    #[arg(value_parser = names::address)]
    address: Address,
    /// Output format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let mut session = Session::connect(connection).await?;
        match session.load_for_anyone(connection, &ADDRESS_SPACE).await? {
            Installed::Whole => {}
            Installed::Partly(problem) => output::warn(format!("{problem}, so this is from what is left")),
            Installed::Not => {
                output::warn("Cadastre is not installed in this cluster, so this is from the live objects alone");
            }
        }
        let pods = session.pods_on(self.address).await?;
        let index = session.index();
        let mut answer = Answer::new(&index, self.address, pods);
        if session.sight == Sight::OneNamespace {
            answer.keep_to(&index, &session.namespace);
        }
        match self.output.and_then(Format::encoding) {
            Some(encoding) => output::print_object(encoding, &answer.to_json(&index))?,
            None if self.output == Some(Format::Name) => output::print(claim_references(&answer.entries))?,
            None => output::print(answer.lines(&index))?,
        }
        Ok(Outcome::Done)
    }
}
