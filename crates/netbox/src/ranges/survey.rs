//! One look at all that NetBox has which bears on the pools.

use std::collections::{BTreeMap, BTreeSet};

use cadastre_api::PoolRecord;
use cadastre_core::{Range, RangeSet};

use crate::{
    client::{Failure, NetBox},
    mark::{ClusterName, Drawn, OPENING, Subject},
    options::Options,
    record::{Key, Record, Reference, Table, Vrf, cidr},
    runs::covering_cidrs,
    trouble::{Reason, Trouble},
};

/// NetBox looks inside one prefix at a time, so many ranges are asked for through a few that cover them.
const MOST_COVERS: usize = 8;
/// More would not fit in a request's first line.
const PARENTS_PER_REQUEST: usize = 40;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// Where an address belongs that lies in no drawn range and no parent.
    pub own_vrf: Vrf,
    /// The prefixes that pools draw from.
    pub parents: BTreeMap<Range, Result<Record, Trouble>>,
    /// This cluster's drawn ranges, oldest first.
    pub drawn: Vec<(Record, Drawn)>,
    /// The records of this cluster's other ranges.
    pub written: Vec<Record>,
    /// What is not this cluster's and may lie in a pool, and the ranges of all other clusters.
    pub others: Vec<Record>,
    occupied: BTreeSet<Key>,
}

impl Survey {
    /// `in_use` is all that the cluster's pools and ServiceCIDRs have.
    pub async fn read(
        netbox: &NetBox,
        options: &Options,
        pools: &[&PoolRecord],
        mut in_use: RangeSet,
    ) -> Result<Self, Failure> {
        let cluster = &options.cluster_name;
        let own_vrf = read_vrf(netbox, options.vrf.as_deref()).await?;
        let wanted: BTreeSet<Range> =
            pools.iter().flat_map(|record| &record.pool.growth).map(|growth| growth.parent).collect();
        let mut parents = BTreeMap::new();
        for some in Vec::from_iter(wanted).chunks(PARENTS_PER_REQUEST) {
            let found =
                netbox.list(Table::Prefixes, some.iter().map(|parent| ("prefix", cidr(*parent))).collect()).await?;
            parents.extend(some.iter().map(|parent| (*parent, choose_parent(*parent, &found, own_vrf))));
        }

        let marked = vec![
            ("description__isw", OPENING.into()),
            ("description__ic", "] drawn ".into()),
            ("description__ic", "] range ".into()),
        ];
        let mut records = netbox.list(Table::Prefixes, marked).await?;
        // A range must not reach its pool before what others have recorded in it.
        in_use.extend(records.iter().filter(|record| record.drawn(cluster).is_some()).map(|record| record.key.range));
        let (covers, not_ours) = (covering_cidrs(&in_use, MOST_COVERS), ("description__nisw", cluster.mark()));
        for cover in &covers {
            records
                .extend(netbox.list(Table::Prefixes, vec![("within_include", cidr(*cover)), not_ours.clone()]).await?);
        }
        if !covers.is_empty() {
            let inside = covers.iter().map(|cover| ("parent", cidr(*cover)));
            records.extend(netbox.list(Table::Addresses, inside.chain([not_ours]).collect()).await?);
        }
        // No filter finds an IP range that lies only partly in a prefix.
        records.extend(netbox.list(Table::Ranges, Vec::new()).await?);
        Ok(Self::new(cluster, own_vrf, parents, records))
    }

    pub fn new(
        cluster: &ClusterName,
        own_vrf: Vrf,
        parents: BTreeMap<Range, Result<Record, Trouble>>,
        mut records: Vec<Record>,
    ) -> Self {
        records.sort_by_key(|record| (record.key.table, record.id));
        records.dedup_by_key(|record| (record.key.table, record.id));
        let mut survey = Self { own_vrf, parents, ..Self::default() };
        for record in records {
            match (record.drawn(cluster), record.subject(cluster)) {
                (Some(drawn), _) => survey.drawn.push((record, drawn)),
                (None, Some(Subject::Range)) => survey.written.push(record),
                (None, Some(Subject::Claim)) => {}
                (None, Some(Subject::Drawn(_)) | None) => survey.others.push(record),
            }
        }
        let occupants = survey.others.iter().chain(survey.drawn.iter().map(|(record, _)| record));
        survey.occupied = occupants.map(|record| record.key).collect();
        survey
    }

    /// The VRF that these addresses of the cluster belong in.
    pub fn vrf_of(&self, range: Range) -> Vrf {
        let mut around = self.drawn.iter().map(|(record, _)| record).chain(self.parents.values().flatten());
        around.find(|record| record.key.range.contains(range)).map_or(self.own_vrf, |record| record.key.vrf)
    }

    /// Whether a record that is not to be published over stands in the way of this one.
    pub fn is_occupied(&self, key: Key) -> bool {
        let ip_ranges = self.others.iter().rev().take_while(|record| record.key.table == Table::Ranges);
        let mut around = ip_ranges.filter(|record| record.key.vrf == key.vrf && record.key.range.overlaps(key.range));
        self.occupied.contains(&key)
            || match key.table {
                Table::Prefixes => false,
                Table::Addresses => around.any(|record| record.is_populated),
                Table::Ranges => around.next().is_some(),
            }
    }
}

async fn read_vrf(netbox: &NetBox, name: Option<&str>) -> Result<Vrf, Failure> {
    let Some(name) = name else { return Ok(None) };
    match netbox.list_as::<Reference>("ipam/vrfs/", vec![("name", name.into())]).await?[..] {
        [Reference { id }] => Ok(Some(id)),
        ref found => Err(Failure::before_sending(
            Reason::Failing
                .because(format!("NetBox has {} VRFs named {name:?}; netbox.vrf must name exactly one", found.len())),
        )),
    }
}

/// The one in the cluster's own VRF. Where none is named, the only one in any VRF will do.
fn choose_parent(parent: Range, found: &[Record], own_vrf: Vrf) -> Result<Record, Trouble> {
    let anywhere: Vec<&Record> = found.iter().filter(|record| record.key.range == parent).collect();
    let own = anywhere.iter().find(|record| record.key.vrf == own_vrf);
    match (own, &anywhere[..]) {
        (Some(record), _) => Ok(Record::clone(record)),
        (None, [only]) if own_vrf.is_none() => Ok(Record::clone(only)),
        (None, []) => {
            Err(Reason::ParentMissing.because(format!("NetBox has no prefix {parent}; create it, or correct growFrom")))
        }
        (None, _) => Err(Reason::ParentMissing
            .because(format!("NetBox has the prefix {parent} only in other VRFs; name the cluster's in netbox.vrf"))),
    }
}
