//! Keeps NetBox's records of node blocks and addresses equal to the ledger.

pub mod mirror;
pub mod wanted;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use backon::BackoffBuilder;
use cadastre_core::PoolId;
use mirror::Mirror;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    client::Failure,
    context::Context,
    mark::{Author, Subject},
    record::Table,
    trouble::Trouble,
    twins::Inheritance,
};

/// Changes in the cluster are gathered for this long, so that a burst travels in few requests.
const GATHERING: Duration = Duration::from_secs(1);
/// Reading all our records is dear, and only finds what people have changed by hand.
const INTERVALS_BETWEEN_READS: u32 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub failure: Option<Trouble>,
    /// For each pool, the first record that NetBox would not take.
    pub rejections: BTreeMap<Option<PoolId>, Trouble>,
}

pub async fn run(context: &Context) {
    let (mut updates, mut surveys) = (context.ledger.updates(), context.ranges.subscribe());
    let mut publisher = Publisher {
        context,
        mirror: Mirror::default(),
        inheritance: Inheritance::default(),
        next_read: Instant::now(),
    };
    let mut retries = context.back_off().build();
    loop {
        // It takes a survey to know each address's VRF, and what others have recorded.
        surveys.wait_for(|report| report.as_ref().is_some_and(|report| report.survey.is_some())).await.ok();
        context.until_current().await;
        updates.mark_unchanged();
        let outcome = publisher.take_a_step().await;
        let report = match &outcome {
            Ok(Step::More) => continue,
            Ok(Step::Done(rejections)) => Report { failure: None, rejections: rejections.clone() },
            Err(failure) => Report { failure: Some(failure.trouble.clone()), ..Report::default() },
        };
        context.publishing.send_if_modified(|old| std::mem::replace(old, report.clone()) != report);
        if let Err(failure) = outcome {
            tracing::warn!(error = failure.trouble.message, "cannot publish");
            // The write may have landed, or another copy may have been faster.
            publisher.next_read = Instant::now();
            sleep(retries.next().unwrap_or_default()).await;
            continue;
        }
        retries = context.back_off().build();
        tokio::select! {
            _ = updates.changed() => sleep(GATHERING.min(context.options.interval)).await,
            _ = surveys.changed() => {}
            () = sleep_until(publisher.next_read) => {}
        }
    }
}

enum Step {
    More,
    Done(BTreeMap<Option<PoolId>, Trouble>),
}

struct Publisher<'a> {
    context: &'a Context,
    mirror: Mirror,
    inheritance: Inheritance,
    next_read: Instant,
}

impl Publisher<'_> {
    /// One bulk request at most, so that the next is planned from the ledger as it is by then.
    async fn take_a_step(&mut self) -> Result<Step, Failure> {
        let (context, us) = (self.context, self.context.author());
        if Instant::now() >= self.next_read || self.mirror.is_in_doubt() {
            self.read_records(&us).await?;
        }
        let Some(survey) = context.ranges.borrow().as_ref().and_then(|report| report.survey.clone()) else {
            return Ok(Step::More);
        };
        let wanted = if context.options.publish {
            context.ledger.read(|index| wanted::of_claims(index, &us, &survey))
        } else {
            wanted::Wanted::default()
        };
        match self.mirror.next_batch(&wanted, |key| survey.is_occupied(key)) {
            Some(batch) => self.mirror.send(&context.netbox, batch).await.map(|()| Step::More),
            None => Ok(Step::Done(self.mirror.rejections(&wanted))),
        }
    }

    async fn read_records(&mut self, us: &Author) -> Result<(), Failure> {
        let mut records = Vec::new();
        for table in [Table::Prefixes, Table::Addresses] {
            records.extend(self.context.netbox.list(table, vec![("description__isw", us.opening())]).await?);
        }
        records.retain(|record| record.mark_of(us).is_some_and(|mark| mark.subject == Subject::Claim));
        self.inheritance.check(us, &records).map_err(Failure::before_sending)?;
        self.mirror.reset(records);
        self.next_read = Instant::now() + self.context.options.interval * INTERVALS_BETWEEN_READS;
        Ok(())
    }
}
