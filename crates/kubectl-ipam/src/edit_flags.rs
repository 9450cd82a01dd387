//! The flags that every edit takes, and the report that they ask for.

use std::fmt::Display;

use anyhow::Result;
use cadastre_core::PoolId;
use cadastre_ledger::assign::Mode;
use serde_json::Value;

use crate::{
    api::{Api, pool_reference},
    manifest,
    output::{self, Encoding, Format, FormatParser},
};

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum DryRun {
    None,
    Client,
    Server,
}

const FORMATS: FormatParser<Format> = FormatParser {
    named: &[("json", Format::Json), ("yaml", Format::Yaml), ("name", Format::Name)],
    template: Format::Template,
};

#[derive(clap::Args, Clone, Copy, Debug)]
#[command(next_display_order = 50)]
pub struct EditFlags {
    /// Check and report, but change nothing. Alone it means `server`; `client` needs no right to edit
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    dry_run: Option<DryRun>,
    /// Print the result in this format
    #[arg(short, long, value_name = "FORMAT", value_parser = FORMATS)]
    output: Option<Format>,
    /// The same write follows for real.
    #[arg(skip)]
    is_rehearsal: bool,
}

impl EditFlags {
    pub fn is_dry_run(self) -> bool {
        matches!(self.dry_run, Some(DryRun::Client | DryRun::Server))
    }

    pub fn mode(self) -> Mode {
        Mode::dry_run_if(self.is_dry_run())
    }

    /// Whether the API server is asked to write, or to judge the write.
    pub fn sends(self) -> bool {
        self.dry_run != Some(DryRun::Client)
    }

    /// The same edit, for the API server to judge only.
    pub fn rehearsal(self) -> Self {
        Self { dry_run: Some(DryRun::Server), is_rehearsal: !self.is_dry_run(), ..self }
    }

    /// What to write through. The warnings of a rehearsal are not shown, since the real write brings its own.
    pub fn api(self, api: &Api) -> Api {
        if self.is_rehearsal { api.without_warnings() } else { api.clone() }
    }

    /// Whom a claim records as having asked for the edit.
    pub async fn requester(self, api: &Api) -> Option<String> {
        if self.sends() { api.user_name().await } else { None }
    }

    pub fn encoding(self) -> Option<Encoding> {
        self.output?.encoding()
    }

    pub fn wants_names(self) -> bool {
        self.output == Some(Format::Name)
    }

    pub fn marked(self, sentence: impl Display) -> String {
        format!("{sentence}{}", if self.is_dry_run() { " (dry run)" } else { "" })
    }

    /// Prints the object, its name or the sentence, as the flags ask.
    pub fn report(self, reference: &str, object: &Value, sentence: impl Display) -> Result<()> {
        match self.encoding() {
            Some(encoding) => output::print_object(encoding, object),
            None if self.wants_names() => output::print([reference]),
            None => output::print([self.marked(sentence)]),
        }
    }

    pub fn report_pool(self, id: &PoolId, object: &Value, what: impl Display) -> Result<()> {
        let reference = pool_reference(id);
        self.report(&reference, &manifest::without_history(object), format!("{reference} {what}"))
    }
}
