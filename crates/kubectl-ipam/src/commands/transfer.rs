//! `kubectl ipam transfer`

use anyhow::Result;
use cadastre_core::Address;
use cadastre_ledger::edit::transfer;
use cadastre_uses::review;

use super::Outcome;
use crate::{
    connection::Connection,
    editing::EditFlags,
    entry::{claim_json, claim_reference},
    names::{self, OwnerName},
    output,
    session::{ADDRESS_SPACE, Session},
};

/// Pass a held or reserved address to another owner
///
/// It then waits for the new owner, which gets it when it is next created. To move the address of a
/// live object, reserve it for that object, delete the object, and transfer it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam transfer 10.96.1.10 --from service/shop/db --to service/shop/db-v2
  kubectl ipam transfer 10.9.0.10 -n shop --from pod/db-0 --to pod/pg-0")]
pub struct Args {
    /// An address, or a block such as 10.244.3.0/24
    #[arg(value_parser = names::address)]
    address: Address,
    /// Whom it is held or reserved for now
    #[arg(long, value_name = "OWNER")]
    from: OwnerName,
    /// The new owner, of the same kind
    #[arg(long, value_name = "OWNER")]
    to: OwnerName,
    #[command(flatten)]
    flags: EditFlags,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        session.require_right("patch", self.flags).await?;
        let [from, to] = [self.from, self.to].map(|owner| owner.in_namespace(&session.namespace));
        let requester = self.flags.requester(&session.api).await;
        let claim =
            transfer(&session.ledger, self.address, &from, &to, requester.as_deref(), self.flags.mode()).await?;
        review::remarks_on(&session.index(), &claim).into_iter().for_each(output::warn);
        let sentence = format!("{} transferred from {from} to {to}", claim.address);
        self.flags.report(&claim_reference(claim.address), &claim_json(&claim), sentence)?;
        Ok(Outcome::Done)
    }
}
