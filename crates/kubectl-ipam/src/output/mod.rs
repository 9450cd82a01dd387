//! All that the plugin prints. Text goes through [`Line`] and objects through [`print_object`],
//! so nothing from the cluster or a file reaches the terminal as a control sequence.

mod line;
mod objects;
mod progress;
mod streams;
mod table;
mod warnings;
mod words;

pub use line::{Line, Tone};
pub use objects::{Encoding, list_object, print_documents, print_object};
pub use progress::{with_counter, with_spinner};
pub use streams::{error, note, print, reader_has_left, warn};
pub use table::{Fields, Table, section};
pub use warnings::{count_unshown_warnings, warn_once};
pub use words::{age, count, glyph, now, percent, since, time_left, timestamp, usage_bar};

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Wide,
    Json,
    Yaml,
    Name,
}

/// The flags of a command that prints a table.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Listing {
    /// Output format
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
    /// Leave out the table's header
    #[arg(long)]
    pub no_headers: bool,
}

impl Listing {
    pub fn encoding(self) -> Option<Encoding> {
        self.output.and_then(Format::encoding)
    }

    pub fn is_wide(self) -> bool {
        self.output == Some(Format::Wide)
    }
}

impl Format {
    pub fn encoding(self) -> Option<Encoding> {
        match self {
            Self::Json => Some(Encoding::Json),
            Self::Yaml => Some(Encoding::Yaml),
            Self::Wide | Self::Name => None,
        }
    }
}
