//! One pool's turn: it takes in what was drawn for it, notes what others have in it, and draws if it must.

use std::collections::BTreeSet;

use cadastre_api::{DrawnRange, NetBoxStatus, PoolRecord};
use cadastre_core::{Growth, Range, RangeSet};
use cadastre_uses::growth::why_not_added;

use super::{
    draw::Setback,
    holdings::{Holder, Holdings},
    others::{Others, Provenance},
    prefix, status,
    survey::Survey,
};
use crate::{
    client::Failure,
    context::Context,
    mark::Author,
    publish::wanted::{is_ignored, written_ranges},
    trouble::{Reason, Trouble},
};

pub struct Turn<'a> {
    pub context: &'a Context,
    pub author: &'a Author,
    pub survey: &'a Survey,
    /// As it was before the survey, or as this turn has written it.
    pub record: PoolRecord,
    /// The entries of its `growFrom` whose threshold it has passed.
    pub passed: &'a [Growth],
    /// The cluster's own ranges that NetBox should have, and lacks.
    pub unrecorded: &'a RangeSet,
    pub setback: Option<Setback>,
    pub troubles: Vec<Trouble>,
    pub has_failed: bool,
}

impl Turn<'_> {
    pub async fn take(&mut self, mut holdings: Holdings) -> kube::Result<()> {
        if is_ignored(&self.record) {
            return self.store(&NetBoxStatus::default()).await.map(drop);
        }
        self.troubles.append(&mut holdings.troubles);
        self.setback.take_if(|setback| setback.number <= holdings.last_number || self.passed.is_empty());
        let parents = self.record.pool.growth.iter().filter_map(|growth| self.survey.parents.get(&growth.parent));
        self.troubles.extend(parents.filter_map(|parent| parent.clone().err()));
        self.mend_prefixes(&mut holdings).await;

        let old = status::netbox_part(&self.record);
        let mut new = NetBoxStatus { ranges: self.accept(&holdings, old.ranges.clone()), ..old.clone() };
        let accepted: Vec<Range> = new.ranges.iter().filter_map(|entry| entry.prefix.parse().ok()).collect();
        new.recorded_by_others = self.recorded_by_others(&accepted, &holdings.missing);
        new.drawing = new.drawing.filter(|drawing| drawing.number > holdings.last_number && self.is_awaiting(drawing));
        // After any change the counts are out of date, and the next turn comes at once.
        if new == old && new.drawing.is_none() && !self.has_failed && holdings.to_mark.is_empty() {
            let unaccepted =
                holdings.confirmed.iter().map(|(record, _)| record.key.range).filter(|range| !accepted.contains(range));
            let held: Vec<Range> = unaccepted.chain(accepted.iter().copied()).collect();
            match self.choose_parent(&held).await {
                Ok(Some((growth, parent))) => {
                    return self.draw(&growth, parent, holdings.last_number.saturating_add(1)).await;
                }
                Ok(None) => {}
                Err(failure) => self.fail(failure),
            }
        }
        self.store(&new).await.map(drop)
    }

    pub(super) fn holder(&self) -> Holder<'_> {
        Holder { author: self.author, pool: &self.record }
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        self.troubles.push(failure.trouble);
        self.has_failed = true;
    }

    /// The worst comes first.
    pub fn all_troubles(&self) -> Vec<Trouble> {
        let all: BTreeSet<&Trouble> = self.troubles.iter().chain(self.setback.iter().map(|it| &it.trouble)).collect();
        all.into_iter().cloned().collect()
    }

    /// Returns whether it was stored. If not, the pool has changed, and so will get another turn.
    pub(super) async fn store(&mut self, new: &NetBoxStatus) -> kube::Result<bool> {
        let troubles = self.all_troubles();
        let troubles = (!is_ignored(&self.record)).then_some(&troubles[..]);
        let stored = status::swap(&self.context.client, &self.record, new, troubles).await?;
        Ok(stored.map(|stored| self.record = stored).is_some())
    }

    /// A prefix is marked before the pool gets it, which stops another copy from returning it at that moment.
    async fn mend_prefixes(&mut self, holdings: &mut Holdings) {
        let netbox = &self.context.netbox;
        for (record, number) in std::mem::take(&mut holdings.to_mark) {
            match prefix::mark(netbox, &record, &self.holder().describe(number, Some(record.key))).await {
                Ok(true) => {
                    tracing::info!(pool = %self.record.pool.id, range = %record.key.range, number, "marked a range");
                    holdings.confirmed.push((record, number));
                }
                Ok(false) => holdings.to_mark.push((record, number)),
                Err(failure) => self.fail(failure),
            }
        }
        for record in &holdings.surplus {
            match prefix::delete_if(netbox, record, async || true).await {
                Ok(true) => tracing::info!(range = %record.key.range, "gave back a second answer to one draw"),
                Ok(false) => {}
                Err(failure) => self.fail(failure),
            }
        }
    }

    /// The pool's ranges, with those added that pass the same review as an edit. None is ever taken out.
    fn accept(&mut self, holdings: &Holdings, mut entries: Vec<DrawnRange>) -> Vec<DrawnRange> {
        for (record, number) in &holdings.confirmed {
            let (range, stamp) = (record.key.range, Some(self.holder().signature()));
            let entry = DrawnRange { prefix: range.to_string(), id: Some(record.id), number: Some(*number), stamp };
            if let Some(known) = entries.iter_mut().find(|known| known.prefix.parse() == Ok(range)) {
                *known = entry;
            } else if let Some(why) = self.context.ledger.read(|index| why_not_added(index, &self.record.pool, range)) {
                self.troubles.push(Reason::Overlap.because(format!(
                    "it has drawn {range} and cannot use it ({why}); move what is there, or leave the prefix to it by changing its description in NetBox"
                )));
            } else {
                entries.push(entry);
            }
        }
        entries
    }

    fn recorded_by_others(&mut self, drawn: &[Range], missing: &[Range]) -> Vec<String> {
        let written = written_ranges(&self.record).into_iter().map(|range| (range, Provenance::Written));
        let drawn = drawn
            .iter()
            .map(|range| (*range, if missing.contains(range) { Provenance::Missing } else { Provenance::Drawn }));
        let mut others = Others::in_ranges(&written.chain(drawn).collect::<Vec<_>>(), self.survey);
        self.troubles.append(&mut others.troubles);
        self.troubles.extend(self.context.ledger.read(|index| {
            others.clash(index, |address| index.pool_of(address).is_some_and(|pool| pool.id == self.record.pool.id))
        }));
        others.recorded.iter().map(|run| run.to_string()).collect()
    }
}
