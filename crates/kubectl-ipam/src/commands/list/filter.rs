//! Which entries `list` shows.

use anyhow::Result;
use cadastre_core::{ClaimState, PoolKind, Range, RangeSet};
use cadastre_uses::Index;

use super::{namespaces::Namespaces, whole_pools::Choice};
use crate::{
    entry::Entry,
    names::{self, OwnerName, PoolName},
    session::Session,
};

#[derive(clap::Args)]
pub struct Filter {
    /// Only addresses in these pools; service/default is the default Service range
    #[arg(long, value_name = "POOL", value_delimiter = ',')]
    pool: Vec<PoolName>,
    /// Only addresses of this kind: node, service (ClusterIPs), pod, or lb (load-balancer addresses and external IPs)
    #[arg(long, value_parser = names::kind)]
    kind: Option<PoolKind>,
    /// Only these states: pending, in-use, held or reserved
    #[arg(long, value_name = "STATE", value_delimiter = ',', value_parser = state)]
    state: Vec<ClaimState>,
    /// Only this node's blocks, and the addresses of pods on it
    #[arg(long, value_name = "NODE")]
    node: Option<String>,
    /// Only this owner's addresses
    #[arg(long)]
    owner: Option<OwnerName>,
    /// Only owners that start with this, such as pod/db/
    #[arg(long, value_name = "TEXT")]
    owner_prefix: Option<String>,
    /// Only rows with this in their address, pool, owner, node, workload, group, sharing key or note, in any case
    #[arg(long, value_name = "TEXT")]
    keyword: Option<String>,
    /// Only addresses and blocks that overlap these ranges
    #[arg(long, value_name = "RANGE", value_delimiter = ',')]
    range: Vec<Range>,
}

fn state(text: &str) -> Result<ClaimState, String> {
    let letters = |text: &str| text.to_lowercase().replace(['-', '_', ' '], "");
    let named = ClaimState::ALL.into_iter().find(|state| letters(state.as_str()) == letters(text));
    named.ok_or_else(|| "use pending, in-use, held or reserved".into())
}

impl Filter {
    pub fn predicate<'a>(
        &'a self,
        session: &Session,
        namespaces: &'a Namespaces,
    ) -> Result<impl Fn(&Index, &Entry) -> bool + use<'a>> {
        let pools = self.pool.iter().map(|name| session.pool_or_default(name)).collect::<Result<Vec<_>>>()?;
        let owner = self.owner.as_ref().map(|owner| owner.in_namespace(&session.namespace));
        let keyword = self.keyword.as_ref().map(|keyword| keyword.to_lowercase());
        Ok(move |index: &Index, entry: &Entry| {
            let claim = &entry.claim;
            let kind = claim.kind().or(entry.pool.as_ref().map(|pool| pool.kind));
            let has_prefix = |prefix: &String| entry.holder().is_some_and(|holder| holder.starts_with(prefix));
            (pools.is_empty() || pools.iter().any(|pool| entry.is_in(index, pool.as_ref().map(|pool| &pool.id))))
                && (self.kind.is_none() || self.kind == kind)
                && (self.state.is_empty() || self.state.contains(&entry.state))
                && namespaces.include(index, claim.namespace())
                && (self.node.is_none() || self.node.as_deref() == entry.node())
                && owner.as_ref().is_none_or(|owner| claim.owner.as_ref().is_some_and(|its| its.is_same_object(owner)))
                && self.owner_prefix.as_ref().is_none_or(has_prefix)
                && (self.range.is_empty() || self.range.iter().any(|range| range.overlaps(claim.address)))
                && keyword.as_ref().is_none_or(|keyword| mentions(entry, keyword))
        })
    }

    /// Fails if it could mean a pool that the user cannot list.
    pub fn choice_of_pools<'a>(&self, session: &Session, namespaces: &'a Namespaces) -> Result<Choice<'a>> {
        if self.pool.is_empty() && session.is_denied_balancer_pools() {
            session.require_pools_of(self.kind.unwrap_or(PoolKind::LoadBalancer))?;
        }
        let named = self.pool.iter().map(|name| Ok(session.pool_or_default(name)?.map(|pool| pool.id.clone())));
        Ok(Choice { named: named.collect::<Result<_>>()?, kind: self.kind, namespaces })
    }

    /// The part that lies within `--range`.
    pub fn clipped(&self, ranges: RangeSet) -> RangeSet {
        if self.range.is_empty() { ranges } else { ranges.intersection(&self.range.iter().copied().collect()) }
    }
}

fn mentions(entry: &Entry, keyword: &str) -> bool {
    let claim = &entry.claim;
    let texts = [
        Some(claim.address.to_string()),
        entry.pool.as_ref().map(|pool| pool.name.clone()),
        entry.holder(),
        claim.placement.host.clone().map(Into::into),
        claim.placement.workload.as_deref().map(ToString::to_string),
        claim.placement.top.as_ref().map(ToString::to_string),
        claim.placement.group.clone().map(Into::into),
        claim.sharing.as_ref().map(|sharing| sharing.key.clone()),
        entry.exposure.as_ref().and_then(|exposure| exposure.sharing_key.clone()),
        claim.note.clone().map(Into::into),
    ];
    texts.into_iter().flatten().any(|text| text.to_lowercase().contains(keyword))
}
