//! Keeps the pools and NetBox in agreement about ranges.
//!
//! A pass reads the pools, then takes a [`survey`] of NetBox, records the ranges that were written by hand, gives each
//! [`pool`] its turn, and [`returns`] what is no longer needed. No pass relies on what an earlier one did.

mod draw;
mod holdings;
mod need;
mod others;
mod pool;
mod prefix;
pub mod returns;
mod status;
pub mod survey;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use backon::BackoffBuilder;
use cadastre_api::{NetBoxStatus, PoolRecord};
use cadastre_core::{Growth, PoolId, RangeSet};
use cadastre_uses::Index;
use tokio::time::{Instant, sleep, sleep_until};

use self::{
    draw::Setback,
    holdings::{Holder, Holdings},
    pool::Turn,
    returns::Returns,
    survey::Survey,
};
use crate::{
    client::Failure,
    context::Context,
    mark::{Author, Subject, short_name},
    publish::{
        mirror::Mirror,
        wanted::{self, is_ignored},
    },
    record::Record,
    trouble::{Reason, Trouble},
    twins::Inheritance,
};

/// However busy the cluster, the pools' counts are compared with their thresholds at most this often.
const SPACING: Duration = Duration::from_millis(200);

/// What the last pass found.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// `None` while nothing may be written to NetBox.
    pub survey: Option<Arc<Survey>>,
    /// What keeps us from using NetBox at all.
    pub failure: Option<Trouble>,
    pub troubles: BTreeMap<PoolId, Vec<Trouble>>,
}

/// The pools as of one moment, each with the thresholds that it has passed.
struct Pools {
    all: Vec<(Arc<PoolRecord>, Vec<Growth>)>,
    service_cidrs: RangeSet,
}

impl Pools {
    fn of(index: &Index) -> Self {
        let all = index.uses.pools.values().map(|record| (record.clone(), need::passed_thresholds(index, record)));
        Self { all: all.collect(), service_cidrs: index.uses.services.unmanaged().collect() }
    }

    /// Counts and conditions do not matter, or two copies that disagree would wake each other for ever.
    fn differ_from(&self, other: &Self) -> bool {
        fn what_matters((record, passed): &(Arc<PoolRecord>, Vec<Growth>)) -> impl PartialEq + use<'_> {
            (&record.metadata.uid, record.metadata.generation, &record.status.netbox, is_ignored(record), passed)
        }
        self.service_cidrs != other.service_cidrs
            || !self.all.iter().map(what_matters).eq(other.all.iter().map(what_matters))
    }

    fn records(&self) -> Vec<&PoolRecord> {
        self.all.iter().map(|(record, _)| record.as_ref()).collect()
    }

    /// Whether an earlier cluster of this name recorded the range, for a pool that may be about to be applied.
    fn is_awaited(&self, us: &Author, record: &Record) -> bool {
        let is_here = |of: &String| self.all.iter().any(|(record, _)| short_name(&record.pool.id) == *of);
        record
            .mark()
            .is_some_and(|mark| mark.author != *us && matches!(&mark.subject, Subject::Range(of) if !is_here(of)))
    }

    /// All that others may have recorded something in. Of the ServiceCIDRs, only one that could be drawn matters.
    fn addresses(&self) -> RangeSet {
        let records = self.records();
        let parents: RangeSet =
            records.iter().flat_map(|record| &record.pool.growth).map(|growth| growth.parent).collect();
        let of_pool = |record: &&PoolRecord| {
            if is_ignored(record) { record.pool.ranges.intersection(&parents) } else { record.pool.ranges.clone() }
        };
        let sets: Vec<RangeSet> =
            records.iter().map(of_pool).chain([self.service_cidrs.intersection(&parents)]).collect();
        sets.iter().flat_map(RangeSet::iter).collect()
    }
}

struct Keeper<'a> {
    context: &'a Context,
    written: Mirror,
    inheritance: Inheritance,
    returns: Returns,
    setbacks: BTreeMap<PoolId, Setback>,
    /// Something in this pass has failed, so the next waits a little longer than the last.
    has_failed: bool,
}

pub async fn run(context: &Context) {
    let (written, inheritance, returns, setbacks, has_failed) = Default::default();
    let mut keeper = Keeper { context, written, inheritance, returns, setbacks, has_failed };
    let (mut retries, mut publishing) = (context.back_off().build(), context.publishing.subscribe());
    loop {
        context.until_current().await;
        publishing.mark_unchanged();
        let (pools, mut updates) = (context.ledger.read(Pools::of), context.ledger.updates());
        let report = Arc::new(keeper.pass(&pools).await);
        log_changes(context.ranges.borrow().as_deref(), &report);
        context.ranges.send_if_modified(|old| old.replace(report.clone()) != Some(report));
        if std::mem::take(&mut keeper.has_failed) {
            sleep(retries.next().unwrap_or_default()).await;
            continue;
        }
        retries = context.back_off().build();
        let until_changed = async {
            while !context.ledger.read(Pools::of).differ_from(&pools) && updates.changed().await.is_ok() {
                sleep(SPACING).await;
            }
        };
        let next_look = Instant::now() + context.options.interval;
        tokio::select! {
            () = until_changed => {}
            _ = publishing.changed() => {}
            () = sleep_until(keeper.returns.next_due(context).map_or(next_look, |due| due.min(next_look))) => {}
        }
    }
}

fn log_changes(old: Option<&Report>, new: &Report) {
    match (old.and_then(|old| old.failure.as_ref()), &new.failure) {
        (old, Some(failure)) if old != Some(failure) => tracing::warn!(reason = %failure.reason, "{}", failure.message),
        (Some(_), None) => tracing::info!("NetBox can be used again"),
        _ => {}
    }
    for (pool, troubles) in &new.troubles {
        let is_known =
            |trouble| old.and_then(|old| old.troubles.get(pool)).is_some_and(|known| known.contains(trouble));
        for trouble in troubles.iter().filter(|trouble| !is_known(trouble) && new.failure.as_ref() != Some(trouble)) {
            tracing::warn!(%pool, reason = %trouble.reason, "{}", trouble.message);
        }
    }
}

impl Keeper<'_> {
    async fn pass(&mut self, pools: &Pools) -> Report {
        let (context, author) = (self.context, &self.context.author());
        let survey = match Survey::read(context, &pools.records(), pools.addresses()).await {
            Ok(survey) => survey,
            Err(failure) => return self.report_standstill(pools, failure.trouble).await,
        };
        let holdings: Vec<Holdings> =
            pools.records().into_iter().map(|pool| Holder { author, pool }.holdings(&survey)).collect();
        let taken_over = holdings.iter().flat_map(|it| &it.troubles).find(|it| it.reason == Reason::NameInUse).cloned();
        let ours = survey.written.iter().chain(survey.drawn.iter().map(|prefix| &prefix.record));
        let publishing = context.publishing.borrow().clone();
        let among_claims = publishing.failure.clone().filter(|failure| failure.reason == Reason::NameInUse);
        if let Some(twin) = taken_over.or(self.inheritance.check(author, ours).err()).or(among_claims) {
            return self.report_standstill(pools, twin).await;
        }

        let wanted = context.ledger.read(|index| wanted::of_ranges(index, author, &survey, context.options.publish));
        let awaits = |record: &&Record| !wanted.contains_key(&record.key) && pools.is_awaited(author, record);
        self.written.reset(survey.written.iter().filter(|record| !awaits(record)).cloned());
        let recorded = self.record_written_ranges(&survey, &wanted).await;
        let returned = self.returns.give_back(context, &survey).await;
        let failure = recorded.and(returned).err().map(|failure| failure.trouble);
        self.has_failed |= failure.is_some();
        let unrecorded = wanted.keys().filter(|key| !self.written.has(**key) && !survey.is_occupied(**key));
        let unrecorded: RangeSet = unrecorded.map(|key| key.range).collect();
        let rejections = self.written.rejections(&wanted);
        let failure = failure.or(publishing.failure);

        let (mut troubles, mut earlier) = (BTreeMap::new(), std::mem::take(&mut self.setbacks));
        for ((record, passed), holdings) in pools.all.iter().zip(holdings) {
            let id = Some(record.pool.id.clone());
            let rejected =
                [&rejections, &publishing.rejections].into_iter().filter_map(|rejections| rejections.get(&id));
            // A ServiceCIDR has no pool to show this on, and without its record a pool may not draw.
            let rejected = rejected.chain(rejections.get(&None).filter(|_| !passed.is_empty()));
            let mut turn = Turn {
                context,
                survey: &survey,
                record: PoolRecord::clone(record),
                author,
                setback: earlier.remove(&record.pool.id),
                passed,
                unrecorded: &unrecorded,
                troubles: failure.iter().chain(rejected).cloned().collect(),
                has_failed: false,
            };
            let taken = turn.take(holdings).await;
            self.note_write(record, taken);
            self.has_failed |= turn.has_failed;
            troubles.extend((!is_ignored(record)).then(|| (record.pool.id.clone(), turn.all_troubles())));
            self.setbacks.extend(turn.setback.map(|setback| (record.pool.id.clone(), setback)));
        }
        Report { survey: Some(survey.into()), failure, troubles }
    }

    async fn record_written_ranges(&mut self, survey: &Survey, wanted: &wanted::Wanted) -> Result<(), Failure> {
        while let Some(batch) = self.written.next_batch(wanted, |key| survey.is_occupied(key)) {
            self.written.send(&self.context.netbox, batch).await?;
            if self.written.is_in_doubt() {
                self.has_failed = true;
                break;
            }
        }
        Ok(())
    }

    /// Every pool keeps its ranges, and goes on avoiding what others had recorded.
    async fn report_standstill(&mut self, pools: &Pools, failure: Trouble) -> Report {
        self.has_failed = true;
        let mut troubles = BTreeMap::new();
        for record in pools.records().into_iter().filter(|record| !is_ignored(record)) {
            let (unchanged, its_troubles): (NetBoxStatus, _) = (status::netbox_part(record), vec![failure.clone()]);
            let written = status::swap(&self.context.client, record, &unchanged, Some(&its_troubles)).await;
            self.note_write(record, written.map(drop));
            troubles.insert(record.pool.id.clone(), its_troubles);
        }
        Report { survey: None, failure: Some(failure), troubles }
    }

    fn note_write(&mut self, record: &PoolRecord, written: kube::Result<()>) {
        if let Err(error) = written {
            tracing::warn!(pool = %record.pool.id, %error, "cannot update a pool's status");
            self.has_failed = true;
        }
    }
}
