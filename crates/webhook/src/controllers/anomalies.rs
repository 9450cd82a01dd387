//! Reports, by event and metric, what is wrong but is not ours to repair.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cadastre_ledger::Anomaly;
use tokio::time::{Instant, sleep};

use super::until_changed;
use crate::{context::Context, events};

/// A survey reads the whole index, so it is not made at every change.
const SPACING: Duration = Duration::from_secs(2);
/// A cluster that is wrong throughout must not flood the API server with events.
const MOST_EVENTS_A_SURVEY: usize = 20;

pub async fn run(context: Arc<Context>) {
    let repeat = Duration::from_secs(events::REPEAT_SECONDS.unsigned_abs());
    let mut told = BTreeMap::<Anomaly, Instant>::new();
    loop {
        let (seen, mut found) = {
            let index = context.ledger.index();
            (index.generations(), index.anomalies())
        };
        found.sort();
        let count = |wanted: fn(&Anomaly) -> bool| {
            found.iter().filter(|anomaly| wanted(anomaly)).count().try_into().unwrap_or(i64::MAX)
        };
        context.metrics.duplicates.set(count(|anomaly| matches!(anomaly, Anomaly::Duplicate { .. })));
        context
            .metrics
            .mismatches
            .set(count(|anomaly| matches!(anomaly, Anomaly::WrongAddress { .. } | Anomaly::NoFloatingIp { .. })));

        told.retain(|anomaly, at| at.elapsed() < repeat && found.binary_search(anomaly).is_ok());
        found.retain(|anomaly| !told.contains_key(anomaly));
        let is_settled = found.is_empty();
        for anomaly in found.into_iter().take(MOST_EVENTS_A_SURVEY) {
            let Some(subject) = context.ledger.index().live(anomaly.subject()).cloned() else { continue };
            if events::warn(context.client(), &subject, anomaly.reason(), &format!("{anomaly}; {}", anomaly.advice()))
                .await
            {
                told.insert(anomaly, Instant::now());
            }
        }
        sleep(SPACING).await;
        if is_settled {
            until_changed(&context, seen, |now| now.anything, repeat).await;
        }
    }
}
