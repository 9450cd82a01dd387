//! `kubectl ipam set-policy`

use anyhow::Result;
use cadastre_core::{Address, Policy};
use cadastre_ledger::edit::set_policy;

use super::Outcome;
use crate::{
    connection::Connection,
    editing::EditFlags,
    entry::{claim_json, claim_reference},
    names, output,
    session::{ADDRESS_SPACE, Session},
};

/// Change the release policy of a held address
///
/// The webhook then frees the address if the new policy does not keep it. The policy of an address
/// in use is set by its owner's release-policy annotation.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam set-policy 10.9.0.10 Never
  kubectl ipam set-policy 10.96.1.10 OnDelete --dry-run")]
pub struct Args {
    /// An address, or a block such as 10.244.3.0/24
    #[arg(value_parser = names::address)]
    address: Address,
    /// `OnDelete`, `WithWorkload` or `Never`
    policy: Policy,
    #[command(flatten)]
    flags: EditFlags,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        session.require_right("patch", self.flags).await?;
        let claim = set_policy(&session.ledger, self.address, self.policy, self.flags.mode()).await?;
        let (address, holder) = (claim.address, claim.holder());
        if claim.tenure.is_imported() {
            output::warn(format!("{address} waits for {holder} under any policy; `kubectl ipam release` frees it"));
        } else if claim.policy != Policy::Never {
            output::warn(format!(
                "the webhook frees {address} once this policy does not keep it, and {holder} is then renumbered if it comes back"
            ));
        }
        let sentence = format!("{address}, held for {holder}, now has the policy {}", claim.policy);
        self.flags.report(&claim_reference(address), &claim_json(&claim), sentence)?;
        Ok(Outcome::Done)
    }
}
