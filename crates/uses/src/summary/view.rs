//! An index of what one namespace may know.

use std::{collections::BTreeMap, sync::Arc};

use cadastre_api::{IPNamespaceSummarySpec, IPPoolSummarySpec, PoolRecord, keys};
use cadastre_core::{Address, Claim, Family, Labels, Live, Origin, PoolKind, Range, RangeSet, SourceId, UnixTime};
use cadastre_ledger::{Stored, Uid, upkeep::adoption};

use super::publish;
use crate::{
    feed::{Change, Record, lay_out, set_live},
    watched::{DEFAULT_SERVICE_CIDR, Index, ServiceCidr},
};

/// All that a tenant has read.
#[derive(Debug, Default)]
pub struct View {
    pub namespace: String,
    pub labels: Labels,
    pub summary: IPNamespaceSummarySpec,
    /// By name. The default range's is among them.
    pub pools: BTreeMap<String, IPPoolSummarySpec>,
    /// Its objects, once for each of their uses.
    pub owners: Vec<Arc<Live>>,
}

impl View {
    /// What a tenant of the namespace would read, from an index that has everything.
    pub fn from_whole(index: &Index, namespace: &str, now: UnixTime) -> Self {
        let mut view = Self {
            namespace: namespace.into(),
            labels: index.namespaces.get(namespace).cloned().flatten().unwrap_or_default(),
            summary: publish::of_namespace(index, namespace, now).spec.unwrap_or_default(),
            pools: [(keys::DEFAULT_RANGE_SUMMARY.into(), publish::of_default_range(index))].into(),
            owners: PoolKind::ALL.into_iter().flat_map(|kind| index.live_in(kind, namespace)).cloned().collect(),
        };
        let wanted = view.unread_pools();
        for record in index.uses.pools.values() {
            let name = publish::name_of(record).filter(|name| wanted.contains(name));
            view.pools.extend(name.map(|name| (name.clone(), publish::of_pool(index, record))));
        }
        view
    }

    /// The names of the summaries that those read so far refer to.
    pub fn unread_pools(&self) -> Vec<String> {
        let own = self.summary.pools.iter().map(|reference| &reference.summary);
        let named = own.chain(self.pools.values().flat_map(|summary| &summary.pools_for_all));
        named.filter(|name| !self.pools.contains_key(*name)).cloned().collect()
    }

    /// Whatever others have is taken in it, and has no holder.
    pub fn to_index(&self) -> Index {
        let mut index = Index::default();
        Change::Put(Record::Namespace(self.namespace.clone(), Some(self.labels.clone()))).apply_to(&mut index);
        for (name, summary) in &self.pools {
            self.add_pool(&mut index, name, summary);
        }
        lay_out(&mut index);

        let free = self.pools.values().flat_map(|summary| &summary.free_ranges);
        let free: RangeSet = free.filter_map(|range| range.parse::<Range>().ok()).collect();
        let usable: RangeSet = index.layout().all_sources().flat_map(|source| source.usable.iter()).collect();
        for claim in self.summary.claims.iter().filter_map(|spec| Claim::try_from(spec.clone()).ok()) {
            add_claim(&mut index, claim);
        }
        for live in &self.owners {
            set_live(&mut index, &live.owner, Some(live));
            let Some(live) = index.live(&live.owner).cloned() else { continue };
            for address in &live.addresses {
                if let Some(claim) = claim_for(&index, &live, *address) {
                    add_claim(&mut index, claim);
                }
            }
        }
        index.occupy_anonymously(&usable.without(&free));
        index
    }

    fn add_pool(&self, index: &mut Index, name: &str, summary: &IPPoolSummarySpec) {
        let own_quota = self.summary.pools.iter().find(|reference| reference.summary == name).and_then(|own| own.quota);
        let record = summary.pool.as_ref().and_then(|object| {
            let kind = PoolKind::ALL.into_iter().find(|kind| object["kind"] == kind.crd_kind())?;
            Some(PoolRecord::read(kind, object))
        });
        let id = record.as_ref().map(|record| record.pool.id.clone());
        match (record, &summary.default_range) {
            (Some(mut record), _) => {
                record.pool.limits.quota.namespaces.extend(own_quota.map(|quota| (self.namespace.clone(), quota)));
                record.pool.fault = summary.faulty.then(|| "it has a fault; ask an operator to mend it".into());
                index.uses.audiences.set(&record.pool.id, 1 + usize::from(summary.shared));
                index.uses.pools.insert(record.pool.id.clone(), record.into());
            }
            (None, Some(settings)) => {
                index.uses.default_range = settings.clone();
                if let Some(own) = own_quota {
                    let quota = index.uses.default_range.limits.quota.get_or_insert_default();
                    quota.namespaces.insert(self.namespace.clone(), own);
                }
            }
            // It is a kind of pool from a later version.
            (None, None) => return,
        }
        let made_for = id.as_ref().map(|id| id.name.clone());
        for (place, ranges) in summary.service_cidrs.iter().enumerate() {
            let cidrs = ranges.iter().filter_map(|range| range.parse().ok()).collect();
            let name = if made_for.is_none() && place == 0 { DEFAULT_SERVICE_CIDR.into() } else { ranges.join(",") };
            index
                .uses
                .services
                .by_name
                .insert(name.clone(), ServiceCidr { name, cidrs, ready: true, made_for: made_for.clone() });
        }
        for (family, usage) in Family::BOTH.into_iter().zip([&summary.ipv4, &summary.ipv6]) {
            let id =
                SourceId { kind: id.as_ref().map_or(PoolKind::Service, |id| id.kind), pool: made_for.clone(), family };
            index.uses.published_usage.extend(usage.as_ref().and_then(|usage| Some((id, usage.read()?))));
        }
    }
}

fn add_claim(index: &mut Index, claim: Claim) {
    let stored = Stored { created: claim.updated.unwrap_or_default(), claim, uid: Uid::None, revision: 0 };
    Change::Put(Record::Claim(stored.into())).apply_to(index);
}

/// The claim that an address in use must have, where the summary does not list one that covers this holder.
fn claim_for(index: &Index, live: &Live, address: Address) -> Option<Claim> {
    let known = index.claim(address);
    if !index.counts(&live.owner, address) || known.is_some_and(|claim| claim.is_for(&live.owner)) {
        return None;
    }
    let adopted = adoption(index, address, live);
    let origin = if adopted.is_found() { adopted.origin } else { Origin::Assigned };
    let mut own = Claim { origin, updated: Some(live.created), ..adopted };
    let Some(mut shared) = known
        .filter(|claim| {
            live.sharing_key().is_some() && claim.sharing.as_ref().map(|it| it.key.as_str()) == live.sharing_key()
        })
        .cloned()
    else {
        return Some(own);
    };
    shared.sharing.as_mut()?.shares.append(&mut own.sharing.as_mut()?.shares);
    Some(shared)
}
