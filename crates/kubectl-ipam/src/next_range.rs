//! `--size`: the next free range.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use cadastre_core::{Address, Family, PoolKind, Range, RangeSet, Search, Space};
use cadastre_uses::{Index, cluster_ip::static_band};

use crate::{names, output};

#[derive(clap::Args, Clone, Copy)]
pub struct Size {
    /// Take the next free range with this prefix length, such as /24. One with no address in use goes first
    #[arg(long, value_name = "LENGTH", value_parser = names::prefix_len)]
    size: Option<u8>,
    /// Where to look for it. For a Service pool, the cluster's ServiceCIDRs by default. A load-balancer pool has no default
    #[arg(long, value_name = "RANGE", requires = "size")]
    within: Option<Range>,
}

impl Size {
    pub fn is_given(self) -> bool {
        self.size.is_some()
    }

    /// The range for a pool of this kind, if a size was given. `subnet` is a pod pool's.
    pub fn pick(self, index: &Index, kind: PoolKind, subnet: Option<Range>) -> Result<Option<Range>> {
        let Some(length) = self.size else { return Ok(None) };
        let territory: RangeSet = match (self.within.or(subnet), kind) {
            (Some(range), _) => [range].into_iter().collect(),
            (None, PoolKind::Service) => index.uses.services.ready_unmanaged(),
            (None, PoolKind::Node | PoolKind::Pod | PoolKind::LoadBalancer) => RangeSet::default(),
        };
        ensure!(!territory.is_empty(), "--size needs a range to choose from; name one with --within");
        // No IPv6 territory is as wide as a /32, so the length tells the family on a dual-stack cluster.
        let family = Family::BOTH.into_iter().find(|family| territory.has_family(*family) && length <= family.bits());
        let family = family
            .with_context(|| format!("/{length} is not a prefix length in {territory}; give one of at most 32"))?;

        let open = open_part(index, kind, &territory);
        // What another load balancer has given is in use too, though it is not in the ledger.
        let sighted = index.uses.sightings.all().filter(|_| kind == PoolKind::LoadBalancer);
        let mut used: BTreeSet<Address> =
            sighted.map(|(address, _)| *address).filter(|it| open.contains(*it)).collect();
        used.extend(index.slots_in(&open).map(|(address, _)| address));
        let (nothing, mut taken) = (Space::<()>::default(), index.space().taken().clone());
        taken.extend(used.iter().copied());
        let search = Search { space: &nothing, family, block_size: Some(length), avoid: &[&taken], after: None };
        if let Some(empty) = search.next_free(&open) {
            return Ok(Some(empty.range()));
        }
        let mut counts = BTreeMap::<Range, usize>::new();
        for address in used.iter().filter(|address| address.family() == family) {
            *counts.entry(address.range().widened_to(length)).or_default() += 1;
        }
        let emptiest = counts.into_iter().filter(|(range, _)| open.contains(*range)).min_by_key(|(_, count)| *count);
        let (range, count) = emptiest.with_context(|| {
            format!("no /{length} is left in {territory} beside the pools and the lowest addresses; ask for a smaller size, or name another range with --within")
        })?;
        output::note(format!("Every free /{length} has addresses in use. {range} has the fewest: {count}."));
        Ok(Some(range))
    }
}

/// What a new range may take: nothing of a pool, a node or another use, and not the addresses that add-ons ask for.
fn open_part(index: &Index, kind: PoolKind, territory: &RangeSet) -> RangeSet {
    let layout = index.layout();
    let mut closed = layout.off_limits_for(kind);
    closed.extend(layout.pools().iter().flat_map(|pool| pool.ranges.iter()));
    closed.extend(index.slots_in(territory).map(|(address, _)| address).filter(|address| address.is_block()));
    closed.extend(index.uses.nodes.ips().iter());
    // A band ends on the first address of the next round range, which is not worth that whole range.
    let bands = index.uses.services.unmanaged().filter_map(static_band);
    closed.extend(
        bands.filter_map(|band| {
            Range::from_numbers(band.family(), band.numbers().0, band.numbers().1.saturating_sub(1))
        }),
    );
    territory.without(&closed)
}

#[cfg(test)]
mod tests {
    use cadastre_api::PoolRecord;
    use cadastre_core::{Kind, Live, Owner};
    use cadastre_uses::{
        ServiceCidr,
        feed::{Change, Record},
    };
    use serde_json::json;

    use super::*;

    /// Its ServiceCIDR has the four /24 of 10.96.0.0/22.
    fn cluster(pools: &[&str], services: &[&str]) -> Index {
        let cidrs = ["10.96.0.0/22", "fd00:96::/112"].map(|cidr| cidr.parse().unwrap()).into();
        let mut records = vec![Record::ServiceCidr(
            ServiceCidr { name: "kubernetes".into(), cidrs, ready: true, made_for: None }.into(),
        )];
        for range in pools {
            let object = json!({"metadata": {"name": range}, "spec": {"ranges": [range]}});
            records.push(Record::Pool(PoolRecord::read(PoolKind::Service, &object).into()));
        }
        for address in services {
            records.push(Record::Object(vec![
                Live::new(Owner::new(Kind::Service, "a", address), "", vec![address.parse().unwrap()]).into(),
            ]));
        }
        let mut index = Index::default();
        for record in records {
            Change::Put(record).apply_to(&mut index);
        }
        index
    }

    #[test]
    fn a_load_balancer_pool_keeps_clear_of_addresses_that_no_pool_gave() {
        let index = crate::fixture::index_of([crate::fixture::exposed("old", &["192.0.2.3"], 80)]);
        let size = Size { size: Some(28), within: "192.0.2.0/24".parse().ok() };
        assert_eq!(size.pick(&index, PoolKind::LoadBalancer, None).unwrap(), "192.0.2.16/28".parse().ok());
    }

    #[test]
    fn the_next_range_is_clear_of_pools_and_has_the_fewest_addresses_in_use() {
        let scattered = ["10.96.1.5", "10.96.1.6", "10.96.2.5", "10.96.3.5", "10.96.3.6"];
        for (index, size, within, expected) in [
            (cluster(&[], &[]), 24, None, "10.96.1.0/24"),
            (cluster(&["10.96.1.7"], &[]), 24, None, "10.96.2.0/24"),
            (cluster(&[], &["10.96.1.5", "10.96.2.5"]), 24, None, "10.96.3.0/24"),
            (cluster(&[], &scattered), 24, None, "10.96.2.0/24"),
            (cluster(&[], &[]), 120, None, "fd00:96::100/120"),
            (cluster(&["10.200.0.0/24"], &[]), 24, Some("10.200.0.0/16"), "10.200.1.0/24"),
            (cluster(&["10.96.2.0/23"], &[]), 23, None, "no /23 is left in 10.96.0.0/22"),
            (cluster(&[], &[]), 64, Some("10.200.0.0/16"), "/64 is not a prefix length in 10.200.0.0/16"),
        ] {
            let size = Size { size: Some(size), within: within.map(|range| range.parse().unwrap()) };
            let outcome = size
                .pick(&index, PoolKind::Service, None)
                .map_or_else(|error| error.to_string(), |range| range.unwrap().to_string());
            assert!(outcome.starts_with(expected), "{outcome}, not {expected}");
        }
    }
}
