//! Standard output and standard error.

use std::{
    io::{self, IsTerminal, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result};
use console::Term;

use super::line::{Line, Tone};

static STDOUT_IS_CLOSED: AtomicBool = AtomicBool::new(false);

fn wants_colour(stream: &impl IsTerminal) -> bool {
    let is_forbidden = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    // A console on Windows shows colours only once it has been asked to, which this does.
    let can_show = || !cfg!(windows) || Term::stdout().features().colors_supported();
    stream.is_terminal() && !is_forbidden && std::env::var_os("TERM").is_none_or(|term| term != "dumb") && can_show()
}

/// `None` unless standard output is a terminal, so that a script always gets every column and one line for each row.
pub(super) fn terminal_width() -> Option<usize> {
    let stated = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok()).filter(|columns| *columns > 0);
    let measured = || Term::stdout().size_checked().map(|(_, columns)| columns.into());
    stated.or_else(measured).filter(|_| io::stdout().is_terminal())
}

pub fn print(lines: impl IntoIterator<Item = impl Into<Line>>) -> Result<()> {
    let colour = wants_colour(&io::stdout());
    write(&lines.into_iter().map(|line| line.into().render(colour)).collect::<String>())
}

/// A reader that has left is no error, and must not stop an edit half-way.
pub fn write(text: &str) -> Result<()> {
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
