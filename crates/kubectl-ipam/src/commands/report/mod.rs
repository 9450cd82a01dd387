//! `kubectl ipam report`. This side gathers the data, and the files in `page` draw it.

mod data;
mod html;
mod plan;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cadastre_core::UnixTime;
use cadastre_history::{
    Period,
    answer::Trend,
    store::{Question, Subject},
};

use super::{Outcome, check};
use crate::{connection::Connection, history, output};

/// Write the address plan as one HTML file that works offline
///
/// It has the plan as nested ranges, each pool as a grid, the free space, usage by namespace, the
/// date on which each pool will be full, the findings of `check`, and a search with the history. It names
/// every tenant's objects, and the users who asked for addresses.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam report -f plan.html
  kubectl ipam report -f plan.html --title production --since 7d")]
pub struct Args {
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    filename: PathBuf,
    /// What the page calls the cluster [default: the address of its API server]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Leave out the history that ended before this time
    #[arg(long, value_name = "TIME", value_parser = history::time)]
    since: Option<UnixTime>,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let (session, findings) = check::audit(connection).await?;
        let from = self.since.map_or(UnixTime::MIN, |since| since.min(output::now() - Trend::BASIS));
        let question = Question { subject: Subject::Everything, period: Period { from, ..Period::ALWAYS } };
        let found = history::read_if_any(&session.api, &question).await.unwrap_or_else(|error| {
            output::warn(format!("the report has no history and no trend: {error:#}"));
            None
        });
        let title = self.title.as_deref().unwrap_or(session.api.server());
        let present = data::present(&session, title, found.as_ref(), &findings);
        let page = html::page(&present, &data::past(found, self.since));
        if self.filename == Path::new("-") {
            output::write(&page)?;
        } else {
            let name = self.filename.display();
            std::fs::write(&self.filename, page).with_context(|| format!("cannot write {name}"))?;
            output::note(format!("Wrote {name}."));
        }
        Ok(Outcome::Done)
    }
}
