//! Reading the history, for the commands that show it.

mod time;
mod words;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cadastre_cluster::HistoryPages;
use cadastre_core::{RangeSet, Source, UnixTime};
use cadastre_history::{
    Period,
    answer::Trend,
    store::{self, Error, Found, Head, Question, Subject},
};
use cadastre_ledger::StoreError;
use tokio::time::{sleep, timeout};

pub use self::{
    time::{end_time, time},
    words::{coverage_json, forecast, in_words, reach, span_cells, tenure_json},
};
use crate::{
    api::Api,
    output::{self, with_spinner},
    probe,
};

/// A replica writes within a second of being asked, or within three if it has to take over from another.
const TIME_TO_CATCH_UP: Duration = Duration::from_secs(6);
const POLL: Duration = Duration::from_millis(150);
/// A running replica writes the head more often than this.
const ABANDONED_AFTER: UnixTime = 120;
/// The clock of the machine that wrote a log may be ahead of ours.
const CLOCK_SKEW: UnixTime = 5;
const NONE_RECORDED: &str = "this cluster has no history; it is recorded once a replica of Cadastre runs with the \
    chart's history.enabled, and `kubectl ipam check` shows whether one does";

pub fn pages(api: &Api) -> HistoryPages {
    HistoryPages::new(api.client().clone())
}

pub fn failure(error: Error) -> anyhow::Error {
    match error {
        Error::Store(StoreError::Refused(why)) if why.contains("is forbidden: User ") => anyhow!(
            "permission denied: the history names every tenant's objects; ask for the ClusterRole cadastre-viewer, or \
             cadastre-editor to import one"
        ),
        error => error.into(),
    }
}

/// Has a replica write what it has seen, if the question reaches into that. An answer says how far the history came.
async fn catch_up(api: &Api, until: UnixTime) -> Result<(), Error> {
    let (pages, now) = (pages(api), output::now());
    let through = async || Ok::<_, Error>(Head::read(&pages).await?.map(|head| head.contents.coverage.through));
    let before = through().await?;
    let is_ahead = before.is_some_and(|through| through > now + ABANDONED_AFTER);
    if is_ahead {
        output::warn("the history is dated in the future, so this machine's clock or a replica's is wrong");
    }
    if before.is_some_and(|through| through > until && !is_ahead) || !probe::send(api).await.is_from_a_replica() {
        return Ok(());
    }
    // History may be switched off, so only a replica that has just started is worth a short wait then.
    let is_abandoned = before.is_none_or(|through| now.saturating_sub(through) > ABANDONED_AFTER);
    let caught_up = async {
        while through().await?.is_none_or(|through| through <= until.min(now)) {
            sleep(POLL).await;
        }
        Ok(())
    };
    timeout(if is_abandoned { TIME_TO_CATCH_UP / 2 } else { TIME_TO_CATCH_UP }, caught_up).await.unwrap_or(Ok(()))
}

pub fn require_past(time: UnixTime) -> Result<()> {
    let written = output::timestamp(time);
    ensure!(
        time <= output::now() + CLOCK_SKEW,
        "{written} is in the future; if the time is from another zone, add its offset"
    );
    Ok(())
}

/// `None` if the cluster has no history.
pub async fn read_if_any(api: &Api, question: &Question) -> Result<Option<Found>> {
    let read = async {
        catch_up(api, question.period.until).await?;
        store::look_up(&pages(api), question).await
    };
    with_spinner("Reading the history", read).await.map_err(failure)
}

pub async fn read(api: &Api, question: &Question) -> Result<Found> {
    read_if_any(api, question).await?.context(NONE_RECORDED)
}

/// The trend of each source, or why there is none. A few seconds more or less make no difference to it.
pub async fn trends(api: &Api, sources: &[&Source]) -> Result<Vec<Option<Trend>>> {
    let ranges: RangeSet = sources.iter().flat_map(|source| source.usable.iter()).collect();
    let period = Period { from: output::now() - Trend::BASIS, ..Period::ALWAYS };
    let found = store::look_up(&pages(api), &Question { subject: Subject::Addresses(ranges), period }).await;
    let found = found.map_err(failure)?.context("this cluster has no history")?;
    Ok(sources.iter().map(|source| Trend::of(&found, source)).collect())
}
