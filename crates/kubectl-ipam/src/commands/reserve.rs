//! `kubectl ipam reserve`

use anyhow::{Result, bail};
use cadastre_core::{Address, Claim, Origin};
use cadastre_ledger::edit::Placed;
use cadastre_ledger::edit::place;
use cadastre_uses::Feed;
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

/// Set an address or block aside, for one owner or for no one
///
/// The owner gets it whenever it is created, and no one else does. The reservation outlives the
/// owner, until it is released. An owner's present address can be reserved for it too.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam reserve 10.96.0.10 --for service/kube-system/kube-dns
  kubectl ipam reserve 10.244.7.0/24 --for node/gpu-1
  kubectl ipam reserve 10.9.0.20 --note 'the old load balancer'")]
pub struct Args {
    /// An address, or a block such as 10.244.3.0/24
    #[arg(value_parser = names::address)]
    address: Address,
    /// node/NAME, service/NAMESPACE/NAME or pod/NAMESPACE/NAME
    #[arg(long = "for", value_name = "OWNER")]
    owner: Option<OwnerName>,
    /// Why it is reserved
    #[arg(long, value_name = "TEXT", value_parser = note)]
    note: Option<String>,
    #[command(flatten)]
    flags: EditFlags,
}

fn note(text: &str) -> Result<String, String> {
    if text.chars().count() > 1024 {
        Err("a note may have 1024 characters; shorten it".into())
    } else {
        Ok(text.into())
    }
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        session.require_right("create", self.flags).await?;
        let owner = self.owner.map(|owner| owner.in_namespace(&session.namespace));
        let running = session.pods_on(self.address).await?;
        if let Some((pod, owner)) = running.iter().find(|pod| Some(*pod) != owner.as_ref()).zip(owner.as_ref()) {
            bail!("{} cannot be for {owner}: it is in use by {pod}; choose another address", self.address);
        }
        let wanted = Claim { note: self.note, ..Claim::new(self.address, owner, Origin::Reserved) };
        let placing = place(&session.ledger, &wanted, self.flags.mode());
        let (claim, how) = match session.following(&[Feed::Claims], placing).await? {
            Placed::Created(claim) | Placed::Changed(claim) => (claim, "reserved"),
            Placed::Unchanged(claim) => (claim, "unchanged: it is reserved already"),
        };
        review::remarks_on(&session.index(), &claim).into_iter().for_each(output::warn);
        let sentence = format!("{} {how} for {}", claim.address, claim.holder());
        self.flags.report(&claim_reference(claim.address), &claim_json(&claim), sentence)?;
        Ok(Outcome::Done)
    }
}
