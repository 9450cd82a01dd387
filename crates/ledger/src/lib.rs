//! The watch-fed index and the claim protocol, shared by the webhook and the plugin. Internal to
//! this workspace. `docs/architecture.md` gives the argument for why it is safe.
//!
//! The [`Index`] is a cache, and may be arbitrarily stale: it only suggests what to try. The API
//! server decides, through the names of claims and preconditions on them. A [`Ledger`] joins an
//! index to a [`Store`] and has three faces: `assign` for admission, `upkeep` for adoption and
//! release, and `edit` for operators. Each has its decisions apart from its I/O.

mod assign;
pub mod cluster;
mod edit;
mod explain;
mod index;
mod ledger;
mod plan;
mod review;
mod settings;
#[cfg(test)]
mod simulation;
mod store;
mod survey;
mod upkeep;

pub use assign::{Assigned, Grant};
pub use edit::{Placed, Released};
pub use explain::{Explanation, Verdict};
pub use index::{Change, Feed, Generations, Index, Record, Slot};
pub use ledger::{Action, Ledger};
pub use review::Readiness;
pub use settings::Settings;
pub use store::{Revision, Store, StoreError, Stored};
pub use survey::Anomaly;
