//! All that the plugin prints. Text goes through [`Line`] and objects through [`print_object`],
//! so nothing from the cluster or a file reaches the terminal as a control sequence.

mod line;
mod objects;
mod progress;
mod table;
mod words;

use std::{
    io::{self, IsTerminal, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result};
pub use line::{Line, Tone};
pub use objects::{Encoding, list_object, print_documents, print_object};
pub use progress::{with_counter, with_spinner};
pub use table::{Fields, Table, section};
pub use words::{age, count, glyph, now, percent, since, timestamp, usage_bar};

static STDOUT_IS_CLOSED: AtomicBool = AtomicBool::new(false);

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

fn wants_colour(stream: &impl IsTerminal) -> bool {
    let is_forbidden = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    stream.is_terminal() && !is_forbidden && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn print(lines: impl IntoIterator<Item = impl Into<Line>>) -> Result<()> {
    let colour = wants_colour(&io::stdout());
    write(&lines.into_iter().map(|line| line.into().render(colour)).collect::<String>())
}

/// A reader that has left is no error, and must not stop an edit half-way.
fn write(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            STDOUT_IS_CLOSED.store(true, Ordering::Relaxed);
            Ok(())
        }
        result => result.context("cannot write the output"),
    }
}

pub fn reader_has_left() -> bool {
    STDOUT_IS_CLOSED.load(Ordering::Relaxed)
}

/// Writes to standard error, which leaves standard output to what a script would read.
pub fn note(line: impl Into<Line>) {
    let text = line.into().render(wants_colour(&io::stderr()));
    // There is nowhere left to report a failure.
    drop(io::stderr().write_all(text.as_bytes()));
}

pub fn warn(message: impl Into<Line>) {
    note(Line::styled(Tone::Warning, "Warning: ").then(message));
}

pub fn error(message: impl Into<Line>) {
    note(Line::styled(Tone::Bad, "error: ").then(message));
}
