//! One look at all that NetBox has which bears on the pools.

use std::collections::{BTreeMap, BTreeSet};

use cadastre_api::PoolRecord;
use cadastre_core::{Range, RangeSet};

use crate::{
    client::{Failure, NetBox},
    context::Context,
    mark::{Author, Drawn, Mark, OPENING, Subject},
    record::{Key, Record, Reference, Table, Vrf, cidr},
    runs::covering_cidrs,
    trouble::{Reason, Trouble},
};

/// NetBox looks inside one prefix at a time, so many ranges are asked for through a few that cover them.
const MOST_COVERS: usize = 8;
/// More would not fit in a request's first line.
const PARENTS_PER_REQUEST: usize = 40;

/// A prefix that a cluster of this name has drawn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DrawnPrefix {
    pub record: Record,
    pub author: Author,
    pub drawn: Drawn,
    pub is_sealed: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// Where an address belongs that lies in no drawn range and no parent.
    pub own_vrf: Vrf,
    /// The prefixes that pools draw from.
    pub parents: BTreeMap<Range, Result<Record, Trouble>>,
    /// This cluster's drawn ranges, oldest first.
    pub drawn: Vec<DrawnPrefix>,
    /// The records of this cluster's other ranges.
    pub written: Vec<Record>,
    /// What is not this cluster's and may lie in a pool, and the ranges of all other clusters.
    pub others: Vec<Record>,
    /// The keys of `drawn` and `others`.
    occupied: BTreeSet<Key>,
    /// The IP ranges among `others`.
    ip_ranges: Vec<Record>,
}

impl Survey {
    /// `in_use` is all that the cluster's pools and ServiceCIDRs have.
    pub async fn read(context: &Context, pools: &[&PoolRecord], mut in_use: RangeSet) -> Result<Self, Failure> {
        let (netbox, us) = (&context.netbox, context.author());
        let own_vrf = read_vrf(netbox, context.options.vrf.as_deref()).await?;
        let marked = vec![
            ("description__isw", OPENING.into()),
            ("description__ic", "] drawn ".into()),
            ("description__ic", "] range ".into()),
        ];
        let mut records = netbox.list(Table::Prefixes, marked).await?;
        let is_drawn =
            |record: &&Record| record.mark_of(&us).is_some_and(|mark| matches!(mark.subject, Subject::Drawn(_)));
        let drawn: Vec<Key> = records.iter().filter(is_drawn).map(|record| record.key).collect();
        let wanted: BTreeSet<Range> =
            pools.iter().flat_map(|record| &record.pool.growth).map(|growth| growth.parent).collect();
        let mut parents = BTreeMap::new();
        for some in Vec::from_iter(wanted).chunks(PARENTS_PER_REQUEST) {
            let found =
                netbox.list(Table::Prefixes, some.iter().map(|parent| ("prefix", cidr(*parent))).collect()).await?;
            parents.extend(some.iter().map(|parent| (*parent, choose_parent(*parent, &found, own_vrf, &drawn))));
        }

        // A range must not reach its pool before what others have recorded in it.
        in_use.extend(records.iter().filter(|record| record.mark_of(&us).is_some()).map(|record| record.key.range));
        let (covers, not_ours) = (covering_cidrs(&in_use, MOST_COVERS), ("description__niew", us.closing()));
        for cover in &covers {
            records
                .extend(netbox.list(Table::Prefixes, vec![("within_include", cidr(*cover)), not_ours.clone()]).await?);
        }
        if !covers.is_empty() {
            let inside = covers.iter().map(|cover| ("parent", cidr(*cover)));
            records.extend(netbox.list(Table::Addresses, inside.chain([not_ours]).collect()).await?);
            // Someone may have taken a record by removing only the first word of its mark.
            for table in [Table::Prefixes, Table::Addresses] {
                let taken = vec![("description__iew", us.closing()), ("description__nisw", us.opening())];
                records.extend(netbox.list(table, taken).await?);
            }
        }
        // No filter finds an IP range that lies only partly in a prefix.
        records.extend(netbox.list(Table::Ranges, Vec::new()).await?);
        Ok(Self::new(&us, own_vrf, parents, records))
    }

    pub fn new(
        us: &Author,
        own_vrf: Vrf,
        parents: BTreeMap<Range, Result<Record, Trouble>>,
        mut records: Vec<Record>,
    ) -> Self {
        records.sort_by_key(|record| (record.key.table, record.id));
        records.dedup_by_key(|record| (record.key.table, record.id));
        let mut survey = Self { own_vrf, parents, ..Self::default() };
        for record in records {
            match record.mark_of(us) {
                Some(Mark { author, subject: Subject::Drawn(drawn), is_sealed })
                    if record.key.table == Table::Prefixes =>
                {
                    survey.drawn.push(DrawnPrefix { record, author, drawn, is_sealed });
                }
                Some(Mark { subject: Subject::Range(_), .. }) => survey.written.push(record),
                Some(Mark { subject: Subject::Claim, .. }) => {}
                _ => survey.others.push(record),
            }
        }
        survey.ip_ranges = survey.others.iter().filter(|record| record.key.table == Table::Ranges).cloned().collect();
        let occupants = survey.others.iter().chain(survey.drawn.iter().map(|prefix| &prefix.record));
        survey.occupied = occupants.map(|record| record.key).collect();
        survey
    }

    /// The VRF that these addresses of the cluster belong in.
    pub fn vrf_of(&self, range: Range) -> Vrf {
        let mut around = self.drawn.iter().map(|prefix| &prefix.record).chain(self.parents.values().flatten());
        around.find(|record| record.key.range.contains(range)).map_or(self.own_vrf, |record| record.key.vrf)
    }

    /// Whether a record that is not to be published over stands in the way of this one.
    pub fn is_occupied(&self, key: Key) -> bool {
        let mut around =
            self.ip_ranges.iter().filter(|record| record.key.vrf == key.vrf && record.key.range.overlaps(key.range));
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

/// The one in the cluster's own VRF. Where none is named, the one that it has drawn from goes first, and the only one in
/// any VRF will do.
fn choose_parent(parent: Range, found: &[Record], own_vrf: Vrf, drawn: &[Key]) -> Result<Record, Trouble> {
    let anywhere: Vec<&Record> = found.iter().filter(|record| record.key.range == parent).collect();
    let in_vrf = |vrf: Vrf| anywhere.iter().find(|record| record.key.vrf == vrf);
    let earlier = drawn.iter().find(|key| own_vrf.is_none() && parent.contains(key.range));
    let own = earlier.and_then(|key| in_vrf(key.vrf)).or(in_vrf(own_vrf));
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
