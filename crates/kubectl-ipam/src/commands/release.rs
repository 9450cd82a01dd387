//! `kubectl ipam release`

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use cadastre_core::{Address, Owner, Reason};
use cadastre_ledger::assign::Mode;
use cadastre_ledger::edit::Released;
use cadastre_uses::Feed;
use cadastre_uses::Index;
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    connection::Connection,
    editing::EditFlags,
    entry::{Entry, claim_reference},
    names::{self, OwnerName},
    output::{self, Line, Tone},
    session::{ADDRESS_SPACE, Session},
};

/// Free held and reserved addresses
///
/// Each address is released or not on its own, and never while a live object has it. If a request
/// that was given the address may still be stored, the claim is marked for the webhook to free, and
/// the command waits for that. An owner that comes back after its address was released is renumbered.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam release 10.96.1.10 --owner service/shop/db
  kubectl ipam release 10.9.0.10=pod/shop/db-0 10.9.0.11=pod/shop/db-1
  kubectl ipam release --held -n shop --dry-run
  kubectl ipam list --state held --pool shared -o name | xargs kubectl ipam release")]
pub struct Args {
    /// Addresses or blocks. ADDRESS=OWNER releases one only if it is that owner's
    #[arg(value_name = "ADDRESS[=OWNER]", required_unless_present = "held", value_delimiter = ',', value_parser = target)]
    targets: Vec<(Address, Option<OwnerName>)>,
    /// The expected owner of each address that names none
    #[arg(long)]
    owner: Option<OwnerName>,
    /// Release all that the namespace given by -n holds without a live owner. Its reservations stay
    #[arg(long, conflicts_with_all = ["targets", "owner"])]
    held: bool,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    flags: EditFlags,
}

#[derive(clap::Args, Clone, Copy)]
pub struct Patience {
    /// How long to wait for the webhook to free marked claims; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "2m30s", value_parser = names::duration)]
    timeout: Duration,
}

impl Patience {
    /// Returns once none of these claims is marked, or the time is up. The index then tells which.
    pub async fn wait_until_freed(self, session: &Session, marked: &[Address]) {
        if marked.is_empty() || self.timeout.is_zero() {
            return;
        }
        output::note(format!(
            "Marked {} that a request may still be using. Waiting up to {} for the webhook, which frees each after the claim grace.",
            output::count(marked.len(), "claim"),
            humantime::format_duration(self.timeout)
        ));
        let wait = async {
            for address in marked {
                session.ledger.until(|index| !is_marked(index, *address)).await;
            }
        };
        let wait = session.following(&[Feed::Claims], tokio::time::timeout(self.timeout, wait));
        output::with_spinner("Waiting for the webhook", wait).await.ok();
    }
}

pub fn is_marked(index: &Index, address: Address) -> bool {
    index.claim(address).is_some_and(|claim| claim.release_requested)
}

fn target(text: &str) -> Result<(Address, Option<OwnerName>), String> {
    let (address, owner) = text.split_once('=').map_or((text, None), |(address, owner)| (address, Some(owner)));
    Ok((names::address(address)?, owner.map(str::parse).transpose()?))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Released,
    AlreadyFree,
    Marked,
    InUse,
    Kept,
}

struct Report {
    address: Address,
    fate: Fate,
    /// Who has it now or, if it was released, who had it.
    holder: Option<String>,
    /// Why it was kept.
    why: String,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        // The context's namespace is too easy to forget for an act like this.
        let needs_namespace = "--held clears out one namespace; name it with -n";
        let cleared = self.held.then(|| connection.only_namespace().context(needs_namespace)).transpose()?;
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        session.require_right("delete", self.flags).await?;
        let mut seen = BTreeSet::new();
        let targets = self.targets.iter().map(|(address, owner)| {
            (*address, owner.as_ref().or(self.owner.as_ref()).map(|owner| owner.in_namespace(&session.namespace)))
        });
        let held = cleared.map(|namespace| held_by(&session.index(), namespace)).unwrap_or_default();
        let targets: Vec<_> = targets.chain(held).filter(|target| seen.insert(target.clone())).collect();
        let is_dry_run = self.flags.is_dry_run();
        let releases = targets.iter().map(|(address, owner)| release(&session, *address, owner.as_ref(), is_dry_run));
        let mut reports = output::with_counter("Releasing", releases).await;

        if !is_dry_run {
            let marked: Vec<_> = reports.iter().filter(|r| r.fate == Fate::Marked).map(|r| r.address).collect();
            self.patience.wait_until_freed(&session, &marked).await;
            let index = session.index();
            for report in reports.iter_mut().filter(|r| r.fate == Fate::Marked && !is_marked(&index, r.address)) {
                report.conclude(&index);
            }
        }
        self.print(&reports)?;
        let is_done = |report: &Report| report.is_free() || (is_dry_run && report.fate == Fate::Marked);
        Ok(Outcome::done_if(reports.iter().all(is_done)))
    }

    fn print(&self, reports: &[Report]) -> Result<()> {
        let (free, kept): (Vec<_>, Vec<_>) = reports.iter().partition(|report| report.is_free());
        if let Some(encoding) = self.flags.encoding() {
            let listed = |reports: &[&Report]| reports.iter().map(|report| report.to_json()).collect::<Vec<_>>();
            return output::print_object(encoding, &json!({"released": listed(&free), "notReleased": listed(&kept)}));
        }
        if self.flags.wants_names() {
            output::print(free.iter().map(|report| claim_reference(report.address)))?;
        } else {
            output::print(free.iter().map(|report| self.flags.marked(report.sentence())))?;
        }
        if kept.iter().any(|report| report.fate == Fate::InUse) {
            output::note(
                "An address in use is best left as it is. An object that is deleted to free it comes back renumbered.",
            );
        }
        for report in kept {
            output::note(Line::styled(Tone::Bad, self.flags.marked(report.sentence())));
        }
        Ok(())
    }
}

/// Each held address with its owner, so that one which has passed to another meanwhile is left alone.
fn held_by(index: &Index, namespace: &str) -> Vec<(Address, Option<Owner>)> {
    let tallies = || index.tallies().of_namespace(namespace).map(|(_, tally)| tally);
    let reserved: usize = tallies().map(|tally| tally.reserved.len()).sum();
    if reserved > 0 {
        output::note(format!(
            "Left {}, which `kubectl ipam list -n {namespace} --state reserved` shows.",
            output::count(reserved, "reservation")
        ));
    }
    let held = tallies().flat_map(|tally| &tally.held).filter_map(|address| index.claim(*address));
    let held: Vec<_> = held.map(|claim| (claim.address, claim.owner.clone())).collect();
    if held.is_empty() {
        output::note(format!("Namespace {namespace} holds nothing without a live owner."));
    }
    held
}

async fn release(session: &Session, address: Address, expected: Option<&Owner>, is_dry_run: bool) -> Report {
    let result = cadastre_ledger::edit::release(&session.ledger, address, expected, Mode::dry_run_if(is_dry_run)).await;
    let (fate, holder, why) = match result {
        Ok(Released::Freed(claim)) => (Fate::Released, claim.kind().map(|_| claim.holder()), String::new()),
        Ok(Released::Requested(claim)) => (Fate::Marked, Some(claim.holder()), String::new()),
        Ok(Released::NotClaimed) => (Fate::AlreadyFree, None, String::new()),
        Err(refusal) => {
            let fate = if refusal.reason == Reason::InUse { Fate::InUse } else { Fate::Kept };
            (fate, holder(&session.index(), address), refusal.message)
        }
    };
    Report { address, fate, holder, why }
}

fn holder(index: &Index, address: Address) -> Option<String> {
    let (at, slot) = index.space().overlapping(address).last()?;
    let live = slot.holders().first().map(|live| live.owner.to_string());
    live.or_else(|| Entry::at(index, at, slot).next()?.holder())
}

impl Report {
    fn is_free(&self) -> bool {
        matches!(self.fate, Fate::Released | Fate::AlreadyFree)
    }

    /// For a claim whose mark is gone: either it went too, or its request was stored after all.
    fn conclude(&mut self, index: &Index) {
        let claim = index.claim(self.address);
        match claim.map(cadastre_core::Claim::holder).filter(|holder| Some(holder) == self.holder.as_ref()) {
            Some(holder) => (self.fate, self.why) = (Fate::Kept, format!("{holder} has come for it meanwhile")),
            None => self.fate = Fate::Released,
        }
    }

    fn sentence(&self) -> String {
        let Self { address, holder, why, .. } = self;
        let holder = holder.as_deref().unwrap_or("no one");
        match self.fate {
            Fate::Released => format!("{address} released; it was kept for {holder}"),
            Fate::AlreadyFree => format!("{address} has no claim, so there is nothing to release"),
            Fate::Marked => format!(
                "{address} not released yet: a request for {holder} may still be stored, so it is marked for the webhook to free after the claim grace"
            ),
            Fate::InUse | Fate::Kept => format!("{address} not released: {why}"),
        }
    }

    fn to_json(&self) -> Value {
        let result = match self.fate {
            Fate::Released => "released",
            Fate::AlreadyFree => "already-free",
            Fate::Marked => "marked",
            Fate::InUse | Fate::Kept => "refused",
        };
        json!({"address": self.address.to_string(), "result": result, "holder": self.holder, "message": self.sentence()})
    }
}
