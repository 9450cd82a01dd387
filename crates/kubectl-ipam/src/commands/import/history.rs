//! The pages of `export --history`.

use anyhow::{Result, anyhow};
use cadastre_api::IPHistoryPageSpec;
use cadastre_history::store::{self, Export, Found};
use serde::Deserialize;

use super::bundle::Bundle;
use crate::{
    edit_flags::EditFlags,
    files::{Cursor, Place, Problems},
    history, output,
    session::Session,
};

/// The pages so far, and where the first was.
#[derive(Debug, Default)]
pub struct Pages(Option<(Place, Export)>);

pub fn read(bundle: &mut Bundle, at: &Cursor) {
    let (spec, (_, export)) = (at.get("spec"), bundle.history.0.get_or_insert_with(|| (at.place(), Export::default())));
    let added = IPHistoryPageSpec::deserialize(spec.value).map_err(|error| error.to_string());
    spec.checked(&mut bundle.problems, added.and_then(|page| export.add(&page).map_err(|error| error.to_string())));
}

impl Pages {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn finish(self, problems: &mut Problems) -> Option<Found> {
        let (place, export) = self.0?;
        export.finish().map_err(|problem| problems.add(place, problem)).ok().flatten()
    }
}

/// Returns how many records are new. It does no harm to do this again.
pub async fn write(session: &Session, theirs: Found, flags: EditFlags) -> Result<usize> {
    let pages = history::pages(&session.api);
    let import = store::import(&pages, theirs, output::now(), flags.is_dry_run());
    let added = output::with_spinner("Importing the history", import).await.map_err(history::failure);
    added.map_err(|error| anyhow!("all else was imported, but not the history: {error}"))
}
