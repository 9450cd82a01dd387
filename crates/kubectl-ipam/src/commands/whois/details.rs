//! The fields of one entry.

use cadastre_core::{
    ClaimState, Origin, Policy, Pool, Tenure, list,
    retention::{Circumstances, Retention, retention},
};
use cadastre_uses::Index;

use crate::{
    entry::Entry,
    output::{self, Fields, Line, Tone},
};

pub fn details(index: &Index, entry: &Entry) -> Fields {
    let claim = &entry.claim;
    let live = claim.owner.as_ref().and_then(|owner| index.live(owner)).filter(|live| live.holds(claim.address));
    let pool = entry.pool.as_ref().and_then(|id| index.layout().pool(id.kind, &id.name));
    let mut fields = Fields::default();
    fields.add(if claim.address.is_block() { "Block" } else { "Address" }, Line::plain(claim.address));
    let terminating = if live.is_some_and(|live| live.deleted.is_some()) { " (terminating)" } else { "" };
    fields.add("Owner", Line::or_none(entry.holder()).then(terminating));
    fields.add("State", entry.styled_state());
    let is_default = index.layout().sources_of(None).any(|source| source.usable.contains(claim.address))
        || index.layout().api_server_address == Some(claim.address);
    let unpooled =
        if is_default && !entry.is_unmanaged { "none: the default Service range" } else { "none: outside any pool" };
    fields.add("Pool", pool.map_or(unpooled.into(), |pool| pool.id.to_string()));
    fields.add_each("Sharing key", claim.sharing.as_ref().map(|sharing| sharing.key.clone()));
    let Some(claimed) = entry.claimed else {
        let unmanaged = entry.is_unmanaged.then(|| "none: no load-balancer pool gives this address".into());
        fields.add("Claim", unmanaged.unwrap_or_else(|| Line::styled(Tone::Warning, "none")));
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
    fields.add_each("Requester", claim.requester.as_deref());
    fields.add_each("Node", claim.placement.host.as_deref());
    fields.add_each("Workload", claim.placement.workload.as_deref().map(ToString::to_string));
    fields.add_each("Top owner", claim.placement.top.as_ref().map(ToString::to_string));
    fields.add_each("Group", claim.placement.group.as_deref());
    let real_ips = live.map(|live| &live.real_ips).filter(|ips| !ips.is_empty());
    fields.add_each("Runs on", real_ips.map(list));
    fields.add_each("Note", claim.note.as_deref());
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
