//! Giving back the ranges of pools that are gone.

use std::collections::BTreeMap;

use cadastre_cluster::TIMEOUT;
use cadastre_core::Range;
use cadastre_uses::Index;
use tokio::time::Instant;

use super::{
    holdings::Holder,
    prefix,
    survey::{DrawnPrefix, Survey},
};
use crate::{
    client::Failure,
    context::{Context, FEEDS, empty_ledger},
    mark::Author,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    WithItsPool,
    /// An earlier cluster of this name drew it, and its pool may be about to be applied.
    AwaitingItsPool,
    /// Its pool is gone, and something in the cluster still has addresses in it.
    Occupied,
    Returnable,
}

pub fn standing(index: &Index, us: &Author, prefix: &DrawnPrefix) -> Standing {
    if index.uses.pools.get(&prefix.drawn.pool).is_some_and(|pool| Holder { author: us, pool }.wants(prefix)) {
        Standing::WithItsPool
    } else if prefix.author != *us {
        Standing::AwaitingItsPool
    } else if is_empty(index, prefix.record.key.range) {
        Standing::Returnable
    } else {
        Standing::Occupied
    }
}

fn is_empty(index: &Index, range: Range) -> bool {
    // A ServiceCIDR around the range was there before it, and stays.
    let is_in_it = |cidr: &Range| range.contains(*cidr);
    index.space().overlapping(range).next().is_none()
        && index.uses.sightings.at(range).next().is_none()
        && !index.uses.pools.values().any(|record| record.pool.ranges.overlaps(range))
        && !index.uses.services.cidrs().any(|cidr| cidr.cidrs.iter().any(is_in_it))
}

/// When each prefix was first seen to be returnable, by its id.
#[derive(Default)]
pub struct Returns(BTreeMap<i64, Instant>);

impl Returns {
    pub fn next_due(&self, context: &Context) -> Option<Instant> {
        self.0.values().map(|since| *since + context.options.return_after).filter(|due| *due > Instant::now()).min()
    }

    /// The wait lets every replica learn that the pool is gone, so that none gives an address from it afterwards.
    pub async fn give_back(&mut self, context: &Context, survey: &Survey) -> Result<(), Failure> {
        let us = context.author();
        let is_returnable = |index: &Index, prefix: &DrawnPrefix| standing(index, &us, prefix) == Standing::Returnable;
        let returnable: Vec<_> =
            context.ledger.read(|index| survey.drawn.iter().filter(|it| is_returnable(index, it)).collect());
        let since = |id| self.0.get(&id).copied().unwrap_or_else(Instant::now);
        self.0 = returnable.iter().map(|prefix| (prefix.record.id, since(prefix.record.id))).collect();
        let is_due = |prefix: &&DrawnPrefix| {
            self.0.get(&prefix.record.id).is_some_and(|since| since.elapsed() >= context.options.return_after)
        };
        for prefix @ DrawnPrefix { record, drawn, .. } in returnable.into_iter().filter(is_due) {
            let is_safe = async || {
                let confirmed = ask_afresh(context, |index| is_returnable(index, prefix)).await;
                confirmed
                    .inspect_err(|error| tracing::warn!(%error, "cannot confirm that a range is empty"))
                    .unwrap_or(false)
            };
            if prefix::delete_if(&context.netbox, record, is_safe).await? {
                tracing::info!(pool = %drawn.pool, range = %record.key.range, "returned a range");
            }
        }
        Ok(())
    }
}

/// A watch can be behind without being broken, so this lists the cluster anew.
async fn ask_afresh(context: &Context, question: impl FnOnce(&Index) -> bool) -> kube::Result<bool> {
    let ledger = empty_ledger(&context.client);
    for feed in FEEDS {
        cadastre_cluster::list(&context.client, &ledger, feed, TIMEOUT).await?;
    }
    Ok(ledger.read(question))
}
