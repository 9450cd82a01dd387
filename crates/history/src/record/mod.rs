//! How the watches' events become rows.

mod inbox;
mod observation;
mod recorder;
mod tracker;

#[cfg(test)]
mod tests;

use async_trait::async_trait;
use cadastre_core::Kind;
use cadastre_ledger::{Revision, StoreError};
use cadastre_uses::{Feed, feed::Record};
pub use inbox::Inbox;
pub use observation::Grant;
pub use recorder::{Progress, Recorder};

/// The feeds that history follows, and the names of their cursors.
const FEEDS: [(Feed, &str); 4] = [
    (Feed::Claims, "claims"),
    (Feed::Owners(Kind::Node), "nodes"),
    (Feed::Owners(Kind::Service), "services"),
    (Feed::Owners(Kind::Pod), "pods"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Added,
    Modified,
    Deleted,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub revision: Revision,
    pub verb: Verb,
    pub record: Record,
}

/// What the API server still knows of the time for which a replica's own watch did not run.
#[async_trait]
pub trait Past: Send + Sync {
    /// The events after one revision and up to another, or `None` if they have been forgotten.
    async fn replay(&self, feed: Feed, after: Revision, up_to: Revision) -> Result<Option<Vec<Event>>, StoreError>;

    /// Every object as of `revision`, or as of now if that has been forgotten. Returns which revision it was.
    async fn list(
        &self,
        feed: Feed,
        revision: Revision,
        each: &mut (dyn FnMut(Record) + Send),
    ) -> Result<Revision, StoreError>;
}
