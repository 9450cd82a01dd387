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

/// How a range came to be the pool's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    Written,
    Drawn,
    /// It was drawn, and NetBox no longer has it.
    Missing,
}

impl Others {
    pub fn in_ranges(ranges: &[(Range, Provenance)], survey: &Survey) -> Self {
        let mut others = Self::default();
        for &(own, provenance) in ranges {
            let vrf = survey.vrf_of(own);
            for record in survey.others.iter().filter(|record| record.key.vrf == vrf && record.key.range.overlaps(own))
            {
                let rival = record.mark().filter(|mark| mark.subject != Subject::Claim).map(|mark| mark.author.name);
                if takes_from(own, provenance, record, rival.is_some()) {
                    others.recorded.extend(RangeSet::from_iter([own]).within(record.key.range));
                }
                let advice = match provenance {
                    Provenance::Written => {
                        "move one of them, or if neither is routed outside its cluster, annotate both pools with ipam.cadastre.dev/netbox=ignore"
                    }
                    Provenance::Drawn | Provenance::Missing => {
                        "exclude those addresses in one of the two pools, and let their holders move"
                    }
                };
                others.troubles.extend(rival.map(|cluster| {
                    Reason::Conflict
                        .because(format!("{own} overlaps {} of the cluster {cluster}; {advice}", record.key.range))
                }));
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

/// A record around all of a range that the team wrote is taken for its own note of the pool. NetBox passes over
/// prefixes when it draws, but not over IP ranges, so one of those around a drawn range is someone else's.
fn takes_from(own: Range, provenance: Provenance, record: &Record, is_a_clusters: bool) -> bool {
    let theirs = record.key.range;
    match (record.key.table, provenance) {
        (Table::Ranges, Provenance::Written) => {
            !theirs.contains(own.hosts().filter(|_| own.prefix_len().is_some()).unwrap_or(own))
        }
        (Table::Addresses | Table::Ranges, _) => true,
        (Table::Prefixes, Provenance::Missing) if is_a_clusters || theirs == own => true,
        // A container only groups prefixes.
        (Table::Prefixes, _) => {
            own.contains(theirs) && own != theirs && (is_a_clusters || record.status != "container")
        }
    }
}
