//! How rows are kept in the cluster.
//!
//! The page `head` has the table of contents and the newest rows. Every other page is written once, under a fresh name,
//! and counts only once the head names it. So one conditional write of the head makes any change whole or not at all.

mod chores;
mod codec;
mod contents;
mod housekeeping;
mod index;
mod look_up;
mod runs;
mod shelf;
mod transfer;

#[cfg(test)]
mod tests;

pub(crate) use chores::Sizes;
pub use contents::{Contents, Coverage};
pub(crate) use housekeeping::{Draft, is_anything_due, sweep};
pub(crate) use look_up::{Fold, for_each_unsealed};
pub use look_up::{Found, Question, Subject, look_up};
pub use shelf::{Error, HEAD, Head, Shelf, StoredPage};
pub use transfer::{Export, import};
