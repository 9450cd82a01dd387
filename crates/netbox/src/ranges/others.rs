//! What others have recorded inside a pool. It does no I/O.

use cadastre_core::{Range, RangeSet};
use cadastre_uses::Index;

use super::survey::Survey;
use crate::{
    mark::Subject,
    record::{Record, Table},
    runs::coalesced,
    trouble::{Reason, Trouble},
};

/// For each family. This keeps a pool far below the size that etcd allows.
const MOST_RUNS: usize = 4096;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Others {
    /// No new owner gets these.
    pub recorded: RangeSet,
    pub troubles: Vec<Trouble>,
}

impl Others {
    /// `ranges` are the pool's, each as it was written or drawn. `missing` are the drawn ones that NetBox lacks.
    pub fn in_ranges(ranges: &[Range], missing: &[Range], survey: &Survey) -> Self {
        let mut others = Self::default();
        for &own in ranges {
            let vrf = survey.vrf_of(own);
            for record in survey.others.iter().filter(|record| record.key.vrf == vrf && record.key.range.overlaps(own))
            {
                let rival = record.mark().filter(|mark| mark.subject != Subject::Claim).map(|mark| mark.cluster);
                let has_replaced_it = missing.contains(&own) && (rival.is_some() || record.key.range == own);
                if has_replaced_it || takes_from(own, record, rival.is_some()) {
                    others.recorded.extend(RangeSet::from_iter([own]).within(record.key.range));
                }
                others.troubles.extend(rival.map(|cluster| Reason::Conflict.because(format!(
                    "{own} overlaps {} of the cluster {cluster}; move one of them, or if neither is routed outside its cluster, annotate both pools with ipam.cadastre.dev/netbox=ignore",
                    record.key.range
                ))));
            }
        }
        let exact = std::mem::take(&mut others.recorded);
        others.recorded = coalesced(&exact, MOST_RUNS);
        if others.recorded != exact {
            others.troubles.push(Reason::Conflict.because(format!(
                "others have recorded more than {MOST_RUNS} separate runs in it, so some free addresses between those are not given either; split the pool"
            )));
        }
        others
    }

    /// Says so, if an owner has an address that someone else has recorded.
    pub fn clash(&self, index: &Index, is_in_pool: impl Fn(cadastre_core::Address) -> bool) -> Option<Trouble> {
        let mut clashes = index
            .slots_in(&self.recorded)
            .filter(|(address, slot)| is_in_pool(*address) && slot.claim().is_none_or(|claim| claim.kind().is_some()));
        let (address, slot) = clashes.next()?;
        let more = if clashes.any(|(other, _)| other != address) { ", as with others" } else { "" };
        Some(Reason::Conflict.because(format!(
            "{address} is {} and stays so, but someone else has a record on it in NetBox{more}; delete that record if it means the same, or else move one of the two",
            slot.describe()
        )))
    }
}

/// A record around the whole range is the team's own note of the pool, and a container only groups prefixes.
fn takes_from(own: Range, record: &Record, is_a_clusters: bool) -> bool {
    let theirs = record.key.range;
    match record.key.table {
        Table::Addresses => true,
        Table::Ranges => !theirs.contains(own.hosts().filter(|_| own.prefix_len().is_some()).unwrap_or(own)),
        Table::Prefixes => own.contains(theirs) && own != theirs && (is_a_clusters || record.status != "container"),
    }
}
