//! What `list` and `whois` show: an entry for each owner of each address, whether the ledger knows of it or not.

use cadastre_core::{Address, Claim, ClaimState, Handout, Origin, Owner, Placement, Tenure};
use cadastre_ledger::Slot;
use cadastre_uses::Index;

use super::Entry;
use crate::exposure::Exposure;

impl Entry {
    /// The ledger's come first.
    pub fn rows(index: &Index) -> impl Iterator<Item = Self> {
        rows(index, index.space().iter(), index.uses.sightings.all())
    }

    /// The same for what overlaps one address or block.
    pub fn rows_at(index: &Index, address: Address) -> impl Iterator<Item = Self> {
        rows(index, index.space().overlapping(address), index.uses.sightings.at(address))
    }
}

fn rows<'a>(
    index: &'a Index,
    slots: impl Iterator<Item = (Address, &'a Slot)>,
    sightings: impl Iterator<Item = &'a (Address, Owner)>,
) -> impl Iterator<Item = Entry> {
    let of_slot = |(address, slot)| Entry::at(index, address, slot).flat_map(move |entry| for_each_sharer(entry, slot));
    slots.flat_map(of_slot).chain(sightings.filter_map(|(address, owner)| unmanaged(index, *address, owner)))
}

/// A claim that no one uses stays one entry, since it is kept for the key and not for each of those who had it.
fn for_each_sharer(entry: Entry, slot: &Slot) -> Vec<Entry> {
    let claim = &entry.claim;
    if entry.claimed.is_none() || claim.shares().is_empty() || entry.state != ClaimState::InUse {
        return vec![entry];
    }
    let is_awaited =
        |owner: &Owner| claim.shares().iter().any(|it| it.owner == *owner && it.handout != Handout::AtRest);
    let owners = claim.owners().filter(|owner| slot.holder(owner).is_some() || is_awaited(owner));
    let row = |owner: &Owner| {
        let holder = slot.holder(owner);
        let owner_uid = claim.owner_uid.clone().filter(|_| claim.owner.as_ref() == Some(owner));
        // The pods of a migrating machine are on two nodes.
        let host = holder.and_then(|holder| holder.placement.host.clone());
        let placement = Placement { host, ..claim.placement.clone() };
        Entry {
            claim: Claim { owner: Some(owner.clone()), owner_uid, placement, ..claim.clone() },
            state: if holder.is_some() { ClaimState::InUse } else { ClaimState::Pending },
            claimed: holder.zip(slot.stored()).map(|(it, stored)| it.created.max(stored.created)).or(entry.claimed),
            exposure: holder.and_then(|holder| Exposure::of(holder, claim.address)),
            ..entry.clone()
        }
    };
    owners.map(row).collect()
}

fn unmanaged(index: &Index, address: Address, owner: &Owner) -> Option<Entry> {
    let service = index.live(owner).filter(|_| !index.counts(owner, address))?;
    Some(Entry {
        claim: Claim { tenure: Tenure::Confirmed, ..Claim::new(address, Some(owner.clone()), Origin::Adopted) },
        state: ClaimState::InUse,
        // The pool of another use may lie around it, and has no part in this.
        pool: index.layout().pool_around(address, Some(service)).map(|pool| pool.id.clone()),
        claimed: None,
        expires: None,
        exposure: Exposure::of(service, address),
        is_unmanaged: true,
    })
}

#[cfg(test)]
mod tests {
    use cadastre_core::{Kind, PoolKind, Ports, Share, Sharing};
    use serde_json::json;

    use super::*;
    use crate::{entry::claim_references, fixture::*};

    fn shown(entries: impl Iterator<Item = Entry>) -> Vec<String> {
        let row = |entry: Entry| {
            let how = entry.exposure.as_ref().map(|it| format!(" {} {}", it.ways(), it.ports)).unwrap_or_default();
            let claim = if entry.claimed.is_some() { " claimed" } else { "" };
            format!("{} {}{claim}{how}", entry.claim.holder(), entry.state)
        };
        entries.map(row).collect()
    }

    #[test]
    fn an_external_address_is_shown_beside_its_other_uses_and_stays_out_of_the_ledger() {
        let index = index_of([
            node("n", "10.244.0.0/24", "10.8.0.1"),
            service("db", &json!({"clusterIP": "10.96.0.9"})),
            exposed("thief", &["10.96.0.9", "10.244.0.7"], 80),
        ]);
        let at = |address: &str| shown(Entry::rows_at(&index, address.parse().unwrap()));
        assert_eq!(at("10.96.0.9"), ["service/a/db in-use", "service/a/thief in-use externalIPs TCP/80"]);
        assert_eq!(at("10.244.0.7"), ["node/n in-use", "service/a/thief in-use externalIPs TCP/80"]);
        assert_eq!((Entry::rows(&index).count(), Entry::all(&index).count()), (4, 2));
    }

    #[test]
    fn a_shared_claim_has_a_row_for_each_service_that_has_it_or_is_about_to() {
        let share = |name: &str, handout| Share {
            owner: Owner::new(Kind::Service, "a", name).in_use(PoolKind::LoadBalancer),
            ports: Ports::default(),
            handout,
        };
        let shares = vec![
            share("gone", Handout::AtRest),
            share("dns", Handout::AtRest),
            share("web", Handout::Once("1".into())),
            share("coming", Handout::Once("2".into())),
        ];
        let first = Claim::new("192.0.2.1".parse().unwrap(), Some(shares[0].owner.clone()), Origin::Assigned);
        let index = index_of([
            balancer_pool("192.0.2.0/28"),
            claimed(Claim { sharing: Some(Sharing { key: "k".into(), shares }.into()), ..first }),
            exposed("dns", &["192.0.2.1"], 53),
            exposed("web", &["192.0.2.1"], 80),
            exposed("intruder", &["192.0.2.1"], 81),
        ]);
        let expected = [
            "service/a/dns in-use claimed externalIPs TCP/53",
            "service/a/web in-use claimed externalIPs TCP/80",
            "service/a/coming pending claimed",
            "service/a/intruder in-use externalIPs TCP/81",
        ];
        assert_eq!(shown(Entry::rows(&index)), expected);
        assert_eq!(claim_references(&Entry::rows(&index).collect::<Vec<_>>()).len(), 1);
    }
}
