//! `kubectl ipam whois`

use anyhow::Result;
use cadastre_core::{
    Address, ClaimState, Origin, Owner, Policy, Pool, PoolKind, Tenure, list,
    retention::{Circumstances, Retention, retention},
};
use cadastre_uses::Index;
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    connection::Connection,
    entry::{Entry, claim_reference},
    names,
    output::{self, Fields, Format, Line, Tone},
    session::{ADDRESS_SPACE, Installed, Session, Sight},
};

/// Beyond this many uses, `list --range` is the better tool.
const MOST_DETAILED: usize = 5;

/// Say who has an address or block, or why no one does
///
/// An address inside a node's block is traced to that node, and to the pod that runs on it. Works
/// without Cadastre too, from what the live objects say.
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
            Some(encoding) => output::print_object(encoding, &answer.to_json())?,
            None if self.output == Some(Format::Name) => {
                let claimed = answer.entries.iter().filter(|entry| entry.claimed.is_some());
                output::print(claimed.map(|entry| claim_reference(entry.claim.address)))?;
            }
            None => output::print(answer.lines(&index))?,
        }
        Ok(Outcome::Done)
    }
}

struct Answer<'a> {
    address: Address,
    entries: Vec<Entry>,
    pool: Option<&'a Pool>,
    /// The nodes whose own address it is or includes.
    nodes: Vec<(Owner, Address)>,
    pods: Vec<Owner>,
    /// What it would be with no entry: a state, and words that follow "is".
    standing: (&'static str, String),
}

impl<'a> Answer<'a> {
    fn new(index: &'a Index, asked: Address, pods: Vec<Owner>) -> Self {
        // People write one address as a /32 too.
        let is_one_address = asked.range().size() == 1 && index.space().get(asked).is_none();
        let address = if is_one_address { asked.ip().into() } else { asked };
        let slots = index.space().overlapping(address);
        let entries: Vec<Entry> = slots.flat_map(|(at, slot)| Entry::at(index, at, slot)).collect();
        let nodes: Vec<_> = index.uses.nodes.at(address).map(|(ip, node)| (node.clone(), *ip)).collect();
        let around = index.layout().pools().iter().filter(|pool| pool.ranges.contains(address));
        let filed = entries.first().and_then(|entry| index.pool_of(entry.claim.address));
        let pool = filed.or_else(|| around.max_by_key(|pool| pool.id.kind)).map(AsRef::as_ref);
        let standing = match (standing(index, address, pool, &nodes), pods.first()) {
            (("free", _), Some(pod)) => ("in-use", format!("in use by {pod}, which did not get it from Cadastre")),
            (standing, _) => standing,
        };
        Self { address, entries, pool, nodes, pods, standing }
    }

    /// A tenant's view cannot tell what anything is that is neither its own nor free.
    fn keep_to(&mut self, index: &Index, namespace: &str) {
        let is_known = self.standing.0 == "free" && !index.space().taken().overlaps(self.address);
        if let Some(pod) = self.pods.first() {
            self.standing = ("in-use", format!("in use by {pod}"));
        } else if !is_known && !matches!(self.standing.0, "excluded" | "gateway") {
            let words = format!(
                "neither an address of namespace {namespace} nor known to be free for it; an operator can say more"
            );
            self.standing = ("unknown", words);
        }
    }

    /// The narrowest entries that cover the whole address.
    fn covering(&self) -> Option<&Entry> {
        let covering = self.entries.iter().filter(|entry| entry.claim.address.range().contains(self.address));
        covering.min_by_key(|entry| (entry.state != ClaimState::InUse, entry.claim.address.range().size()))
    }

    fn state(&self) -> &'static str {
        match self.covering() {
            Some(entry) => entry.state.as_str(),
            None if self.entries.is_empty() => self.standing.0,
            None => "partly-used",
        }
    }

    fn headline(&self) -> String {
        let address = self.address;
        let Some(entry) = self.covering() else {
            return match self.entries.len() {
                0 => format!("{address} is {}", self.standing.1),
                uses => format!("{address} is partly used: it contains {}", output::count(uses, "claim")),
            };
        };
        let (claim, holder) = (&entry.claim, entry.claim.holder());
        let how = match entry.state {
            ClaimState::InUse => format!("in use by {holder}"),
            state => format!("{state} for {holder}"),
        };
        if claim.address == address {
            format!("{address} is {how}")
        } else {
            format!("{address} is inside {}, which is {how}", claim.address)
        }
    }

    fn remarks(&self) -> Vec<String> {
        let is_said = self.entries.is_empty() && self.standing.0 == "node-address";
        let own = self.nodes.iter().skip(is_said.into()).take(MOST_DETAILED);
        let mut remarks: Vec<_> = own.map(|(node, ip)| format!("{ip} is the own address of {node}")).collect();
        if !self.entries.is_empty() && self.standing.0 == "excluded" {
            remarks.push(format!("{} is {}", self.address, self.standing.1));
        }
        let is_unsaid = |pod: &&Owner| {
            self.entries.iter().all(|entry| entry.claim.owner.as_ref() != Some(pod) || entry.state != ClaimState::InUse)
        };
        remarks.extend(self.pods.iter().filter(is_unsaid).take(MOST_DETAILED).map(|pod| format!("{pod} runs on it")));
        let users = self
            .entries
            .iter()
            .filter(|entry| entry.state == ClaimState::InUse && entry.claim.address.range().contains(self.address));
        let users: Vec<String> = users.map(|entry| entry.claim.holder()).collect();
        if users.len() > 1 {
            remarks.push(format!("it is a duplicate: {} all have it; see `kubectl ipam check`", list(users)));
        }
        remarks
    }

    fn lines(&self, index: &Index) -> Vec<Line> {
        let mut lines = vec![Line::styled(Tone::Strong, self.headline())];
        lines.extend(self.remarks().into_iter().map(|remark| Line::styled(Tone::Warning, "Note: ").then(remark)));
        if self.entries.len() > MOST_DETAILED {
            lines.push(format!("See them with `kubectl ipam list --range {}`.", self.address).into());
            return lines;
        }
        for entry in &self.entries {
            lines.push(Line::default());
            lines.extend(details(index, entry).into_lines());
        }
        lines
    }

    fn to_json(&self) -> Value {
        json!({
            "address": self.address.to_string(),
            "state": self.state(),
            "owner": self.covering().and_then(Entry::holder),
            "pool": self.pool.map(|pool| &pool.id.name),
            "message": self.headline(),
            "notes": self.remarks(),
            "nodes": self.nodes.iter().map(|(node, _)| node.name()).collect::<Vec<_>>(),
            "pods": self.pods.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "claims": self.entries.iter().map(Entry::to_json).collect::<Vec<_>>(),
        })
    }
}

fn standing(
    index: &Index,
    address: Address,
    pool: Option<&Pool>,
    nodes: &[(Owner, Address)],
) -> (&'static str, String) {
    let layout = index.layout();
    if let Some((node, ip)) = nodes.first() {
        let part = if *ip == address { String::new() } else { format!("never given out: {ip} is ") };
        return ("node-address", format!("{part}the own address of {node}"));
    }
    if let Some(by) = layout.excluded_by(address) {
        return (
            "excluded",
            format!("{}excluded by {}", if by.exclude.contains(address) { "" } else { "partly " }, by.id),
        );
    }
    let givers: Vec<_> = layout.sources.iter().filter(|source| source.usable.contains(address)).collect();
    if !givers.is_empty() {
        let places = givers.iter().map(|source| match source.closed_because() {
            Some(why) => format!("{source} (which {why})"),
            None => source.to_string(),
        });
        return ("free", format!("free, in {}", list(places)));
    }
    let gateway_of = layout
        .pools_of(PoolKind::Pod)
        .find(|pool| pool.pod_rules().is_some_and(|rules| rules.gateway == Some(address)));
    let cidr = index.uses.services.cidrs().find(|cidr| cidr.cidrs.iter().any(|range| range.overlaps(address)));
    let touched = layout.pools().iter().filter(|pool| pool.ranges.overlaps(address)).map(|pool| &pool.id);
    match (gateway_of, pool, cidr, list(touched)) {
        (Some(pool), ..) => ("gateway", format!("the gateway of {}", pool.id)),
        (_, _, Some(cidr), _) if address.is_block() => {
            ("unusable", format!("unclaimed, and overlaps ServiceCIDR {}", cidr.name))
        }
        (_, _, Some(cidr), _) if !cidr.ready => {
            ("unusable", format!("in ServiceCIDR {}, which is not ready", cidr.name))
        }
        (_, _, Some(cidr), _) => ("unusable", format!("in ServiceCIDR {}, but is never given out", cidr.name)),
        (_, Some(pool), ..) => ("unusable", format!("in {}, but is not among what that can give", pool.id)),
        (.., touched) if touched.is_empty() => ("outside", "outside every pool and ServiceCIDR".into()),
        (.., touched) => ("outside", format!("unclaimed, and only partly in {touched}")),
    }
}

fn details(index: &Index, entry: &Entry) -> Fields {
    let claim = &entry.claim;
    let live = claim.owner.as_ref().and_then(|owner| index.live(owner)).filter(|live| live.holds(claim.address));
    let pool = index.pool_of(claim.address);
    let mut fields = Fields::default();
    fields.add(if claim.address.is_block() { "Block" } else { "Address" }, Line::plain(claim.address));
    let terminating = if live.is_some_and(|live| live.deleted.is_some()) { " (terminating)" } else { "" };
    fields.add("Owner", Line::or_none(entry.holder()).then(terminating));
    fields.add("State", entry.styled_state());
    let is_default = index.layout().sources_of(None).any(|source| source.usable.contains(claim.address))
        || index.layout().api_server_address == Some(claim.address);
    let unpooled = if is_default { "none: the default Service range" } else { "none: outside any pool" };
    fields.add("Pool", pool.map_or(unpooled.into(), |pool| pool.id.to_string()));
    let Some(claimed) = entry.claimed else {
        fields.add("Claim", Line::styled(Tone::Warning, "none"));
        return fields;
    };
    fields.add_each("Policy", entry.policy());
    fields.add("Since", output::since(claimed));
    fields.add_each(
        "Owner gone",
        claim.tenure.held_since().filter(|_| entry.state == ClaimState::Held).map(output::since),
    );
    fields.add_each("Kept", kept(entry, pool.map(AsRef::as_ref)));
    fields.add_each("Expires", entry.expires.map(output::timestamp));
    let origin = match claim.origin {
        Origin::Reserved => "reserved by an operator",
        Origin::Assigned => "assigned by Cadastre",
        Origin::Adopted => "adopted from the live object",
        Origin::OtherAllocator => "assigned by another allocator",
        Origin::Imported => "imported",
    };
    fields.add("Origin", origin);
    fields.add_each("Requester", claim.requester.clone());
    fields.add_each("Node", claim.placement.host.clone());
    fields.add_each("Workload", claim.placement.workload.as_ref().map(ToString::to_string));
    fields.add_each("Group", claim.placement.group.clone());
    let real_ips = live.and_then(|live| live.pod()).map(|pod| &pod.real_ips).filter(|ips| !ips.is_empty());
    fields.add_each("Runs on", real_ips.map(list));
    fields.add_each("Note", claim.note.clone());
    fields
}

/// How long an address without a live owner stays claimed.
fn kept(entry: &Entry, pool: Option<&Pool>) -> Option<String> {
    let claim = &entry.claim;
    let circumstances =
        Circumstances { now: output::now(), hold_for: pool.and_then(|pool| pool.hold_for), ..Circumstances::default() };
    Some(match (entry.state, retention(claim, &circumstances)) {
        (ClaimState::InUse, _) => return None,
        _ if claim.release_requested => "until the webhook frees it, as an operator asked".into(),
        (ClaimState::Pending, _) => "for the claim grace, in which its owner may still be stored".into(),
        _ if claim.tenure == Tenure::Foreign => "while its pod runs under another IPAM, and then by its policy".into(),
        _ if claim.tenure.is_imported() => "until its owner comes, or an operator releases it".into(),
        (_, Retention::Indefinitely) if entry.expires.is_some() => "until maxHold has passed".into(),
        (_, Retention::Indefinitely) => "until an operator releases it".into(),
        _ if claim.policy == Policy::WithWorkload => "while its workload has a use for it".into(),
        _ if claim.tenure.is_quarantined() => "in quarantine: its pod vanished from a node that is not ready".into(),
        (_, Retention::Until(end)) => format!("until {}, by the pool's holdFor", output::timestamp(end)),
        _ => "no longer: the webhook is due to free it".into(),
    })
}
