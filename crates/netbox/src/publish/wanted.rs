//! The records that NetBox should have.

use std::collections::BTreeMap;

use cadastre_api::{PoolRecord, keys};
use cadastre_core::{Claim, ClaimState, Origin, Pool, PoolId, PoolKind, Range, list};
use cadastre_uses::Index;
use serde_json::{Value, json};

use crate::{
    mark::{Author, short_name},
    ranges::survey::Survey,
    record::{Key, Table, cidr},
};

pub type Wanted = BTreeMap<Key, Entry>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub status: &'static str,
    pub description: String,
    /// The length of the subnet that an address is on, if that is known.
    pub mask: Option<u8>,
    pub pool: Option<PoolId>,
}

impl Entry {
    /// The body that creates it.
    pub fn to_json(&self, Key { table, range, vrf }: Key) -> Value {
        let mask = self.mask.unwrap_or(range.family().bits());
        let mut json = match table {
            Table::Prefixes => json!({"prefix": cidr(range)}),
            Table::Addresses => json!({"address": format!("{}/{mask}", range.first_ip())}),
            Table::Ranges => json!({
                "start_address": format!("{}/{mask}", range.first_ip()),
                "end_address": format!("{}/{mask}", range.last_ip()),
            }),
        };
        (json["vrf"], json["status"], json["description"]) = (json!(vrf), json!(self.status), json!(self.description));
        json
    }
}

/// A pool whose addresses mean nothing outside its cluster can opt out, unless it has some from NetBox.
pub fn is_ignored(record: &PoolRecord) -> bool {
    let asked = record.metadata.annotations.as_ref().and_then(|annotations| annotations.get(keys::NETBOX));
    asked.is_some_and(|value| value == "ignore")
        && record.pool.growth.is_empty()
        && record.status.drawn().next().is_none()
}

/// NetBox counts a container's use by its prefixes, and any other prefix's by its addresses.
pub fn status_of_range(kind: PoolKind) -> &'static str {
    if kind.takes_blocks() { "container" } else { "active" }
}

/// The ranges in a pool's spec, each as it is written.
pub fn written_ranges(record: &PoolRecord) -> Vec<Range> {
    let spec = &record.spec;
    let lists = [&spec["ranges"], &spec["ipv4"]["cidrs"], &spec["ipv6"]["cidrs"]];
    let mut texts: Vec<&Value> = lists.into_iter().filter_map(Value::as_array).flatten().collect();
    if texts.is_empty() {
        texts.push(&spec["subnet"]);
    }
    texts.into_iter().filter_map(|text| text.as_str()?.parse().ok()).collect()
}

fn mask_in(pool: &Pool) -> Option<u8> {
    pool.pod_rules()?.subnet?.prefix_len()
}

/// The ranges that the cluster has not drawn. Those inside a prefix that a pool draws from are wanted even if nothing
/// is published, and as prefixes, or NetBox would hand them out.
pub fn of_ranges(index: &Index, us: &Author, survey: &Survey, publishes: bool) -> Wanted {
    let parents: Vec<Range> =
        index.layout().pools().iter().flat_map(|pool| &pool.growth).map(|growth| growth.parent).collect();
    let is_in_a_parent = |range: Range| parents.iter().any(|parent| parent.overlaps(range) && !range.contains(*parent));
    let mut wanted = Wanted::new();
    let mut add = |range: Range, of: &str, pool: Option<&Pool>| {
        let is_prefix = range.prefix_len().is_some() || is_in_a_parent(range);
        let prefixes = range.cidrs().into_iter().filter_map(|cidr| cidr.to_string().parse().ok());
        let (table, parts) =
            if is_prefix { (Table::Prefixes, prefixes.collect()) } else { (Table::Ranges, vec![range]) };
        let status = pool.filter(|_| is_prefix).map_or("active", |pool| status_of_range(pool.id.kind));
        for key in parts.into_iter().map(|range| Key { table, range, vrf: survey.vrf_of(range) }) {
            let (description, mask) = (us.describe_range(of, key), pool.and_then(mask_in));
            wanted.entry(key).or_insert(Entry { status, description, mask, pool: pool.map(|pool| pool.id.clone()) });
        }
    };
    for record in index.uses.pools.values() {
        let is_published = publishes && !is_ignored(record);
        for range in written_ranges(record).into_iter().filter(|range| is_published || is_in_a_parent(*range)) {
            add(range, &short_name(&record.pool.id), Some(&record.pool));
        }
    }
    // Most clusters have the same Service range, so it is no one else's business unless it could be drawn.
    for service_cidr in index.uses.services.cidrs().filter(|cidr| cidr.made_for.is_none()) {
        for range in service_cidr.cidrs.iter().filter(|range| is_in_a_parent(**range)) {
            add(*range, &format!("servicecidr/{}", service_cidr.name), None);
        }
    }
    wanted
}

/// ClusterIPs come and go too fast, and are not reached from outside.
fn is_published(claim: &Claim, state: ClaimState) -> bool {
    state != ClaimState::Pending && (claim.origin == Origin::Reserved || claim.kind() != Some(PoolKind::Service))
}

pub fn of_claims(index: &Index, us: &Author, survey: &Survey) -> Wanted {
    let entries = index.space().iter().filter_map(|(address, slot)| {
        let (state, pool) = (slot.state(), index.pool_of(address));
        let claim = slot.claim().filter(|claim| is_published(claim, state))?;
        // A block that is a whole range has that range's record.
        let is_a_range =
            pool.and_then(|pool| pool.node_rules()).is_some_and(|rules| rules.cidrs.contains(&address.range()));
        if is_a_range || pool.and_then(|pool| index.uses.pools.get(&pool.id)).is_some_and(|record| is_ignored(record)) {
            return None;
        }
        let holder = match claim.owners().nth(1) {
            Some(_) => list(claim.owners()),
            None => claim.holder_in_one_word().unwrap_or("for no one".into()),
        };
        let table = if address.is_block() { Table::Prefixes } else { Table::Addresses };
        let key = Key { table, range: address.range(), vrf: survey.vrf_of(address.range()) };
        let entry = Entry {
            status: if state == ClaimState::InUse { "active" } else { "reserved" },
            description: us.describe_claim(state, &holder, pool.map(|pool| &pool.id), key),
            mask: pool.and_then(|pool| mask_in(pool)),
            pool: pool.map(|pool| pool.id.clone()),
        };
        Some((key, entry))
    });
    entries.collect()
}
