//! `kubectl ipam reserve`

use anyhow::{Result, bail};
use cadastre_core::{Address, Claim, Origin, Owner};
use cadastre_ledger::edit::Placed;
use cadastre_ledger::edit::place;
use cadastre_uses::Feed;
use cadastre_uses::cluster_ip::strays::{self, Stray};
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
/// owner, until it is released. An owner's present address can be reserved for it too. For a Service,
/// an address in a load-balancer pool is reserved as its load-balancer address.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam reserve 10.96.0.10 --for service/kube-system/kube-dns
  kubectl ipam reserve 192.0.2.7 --for service/shop/web
  kubectl ipam reserve 10.244.7.0/24 --for node/gpu-1
  kubectl ipam reserve 10.9.0.20 --note 'the old load balancer'
  kubectl ipam reserve --bystanders --dry-run")]
pub struct Args {
    /// An address, or a block such as 10.244.3.0/24
    #[arg(value_parser = names::address, required_unless_present = "bystanders")]
    address: Option<Address>,
    /// Reserve, each for its owner, the addresses of the Services that would not be given them today:
    /// those in a pool that does not select them, and those outside their own pools. With -n, only that namespace's
    #[arg(long, conflicts_with_all = ["address", "owner"])]
    bystanders: bool,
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
        let Some(address) = self.address else { return self.reserve_for_bystanders(connection).await };
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        session.require_right("create", self.flags).await?;
        let owner = self.owner.map(|owner| owner.in_namespace(&session.namespace));
        let running = session.pods_on(address).await?;
        if let Some((pod, owner)) = running.iter().find(|pod| Some(*pod) != owner.as_ref()).zip(owner.as_ref()) {
            bail!("{address} cannot be for {owner}: it is in use by {pod}; choose another address");
        }
        let requester = self.flags.requester(&session.api).await;
        let wanted = Claim {
            note: self.note.map(Into::into),
            requester: requester.map(Into::into),
            ..Claim::new(address, owner, Origin::Reserved)
        };
        let placing = place(&session.ledger, &wanted, self.flags.mode());
        let (claim, how) = match session.following(&[Feed::Claims], placing).await? {
            Placed::Created(claim) | Placed::Changed(claim) => (claim, "reserved"),
            Placed::Unchanged(claim) => (claim, "unchanged: it is reserved already"),
        };
        review::remarks_on(&session.index(), &claim).into_iter().for_each(output::warn);
        let is_another = |service: &Owner| !claim.owners().any(|owner| owner.is_same_object(service));
        if let Some((ip, other)) = session.index().uses.sightings.at(address).find(|(_, service)| is_another(service)) {
            output::warn(format!(
                "{other} has {ip} as an external address, and keeps it; see `kubectl ipam whois {ip}`"
            ));
        }
        let sentence = format!("{} {how} for {}", claim.address, claim.holder());
        self.flags.report(&claim_reference(claim.address), &claim_json(&claim), sentence)?;
        Ok(Outcome::Done)
    }

    async fn reserve_for_bystanders(self, connection: &Connection) -> Result<Outcome> {
        let session = Session::open(connection, &[&ADDRESS_SPACE[..], &[Feed::Namespaces]].concat()).await?;
        session.require_right("patch", self.flags).await?;
        let (index, requester) = (session.index(), self.flags.requester(&session.api).await);
        let is_wanted = |stray: &Stray| {
            connection.only_namespace().is_none_or(|only| stray.service.owner.namespace() == Some(only))
        };
        let wanted = strays::all(&index).filter(is_wanted).map(|stray| Claim {
            note: self.note.clone().map(Into::into),
            requester: requester.clone().map(Into::into),
            ..Claim::new(stray.address, Some(stray.service.owner.clone()), Origin::Reserved)
        });
        let wanted: Vec<Claim> = wanted.collect();
        let placings = wanted.iter().map(|claim| place(&session.ledger, claim, self.flags.mode()));
        let results = session.following(&[Feed::Claims], output::with_counter("Reserving", placings)).await;

        let mut reserved = Vec::new();
        for (claim, result) in wanted.iter().zip(results) {
            match result {
                Ok(Placed::Created(claim) | Placed::Changed(claim) | Placed::Unchanged(claim)) => reserved.push(claim),
                Err(refusal) => {
                    output::error(format!("{} not reserved for {}: {refusal}", claim.address, claim.holder()));
                }
            }
        }
        match self.flags.encoding() {
            Some(encoding) => output::print_object(encoding, &output::list_object(reserved.iter().map(claim_json)))?,
            None if wanted.is_empty() => output::note("Every Service has an address that it could be given again."),
            None if self.flags.wants_names() => {
                output::print(reserved.iter().map(|claim| claim_reference(claim.address)))?;
            }
            None => {
                let sentence =
                    |claim: &Claim| self.flags.marked(format!("{} reserved for {}", claim.address, claim.holder()));
                output::print(reserved.iter().map(sentence))?;
            }
        }
        Ok(Outcome::done_if(reserved.len() == wanted.len()))
    }
}
