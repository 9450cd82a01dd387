//! All that the plugin prints. Text goes through [`Line`] and objects through [`print_object`],
//! so nothing from the cluster or a file reaches the terminal as a control sequence.

mod columns;
mod fit;
mod format;
mod jsonpath;
mod line;
mod objects;
mod progress;
mod sorting;
mod spreadsheet;
mod streams;
mod table;
mod warnings;
mod words;

pub use format::{Encoding, Format, FormatParser, Listing};
pub use line::{Line, Tone, disarmed_json};
pub use objects::{Documents, list_object, print_documents, print_object};
pub use progress::{with_counter, with_spinner};
pub use sorting::Sorting;
pub use spreadsheet::print_csv;
pub use streams::{error, note, print, reader_has_left, warn, write};
pub use table::{Fields, Table, section};
pub use warnings::{count_unshown_warnings, warn_once};
pub use words::{abridged, age, count, glyph, now, percent, since, time_left, timestamp, usage_bar};
