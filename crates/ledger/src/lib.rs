//! The claim protocol, which the webhook and the plugin share. It knows no Kubernetes client and no kind of owner.
//! It is internal to this workspace. `docs/concepts/architecture.md` gives the argument for why it is safe.
//!
//! The [`Index`] is a cache, and may be arbitrarily stale: it only suggests what to try. The [`Store`] decides,
//! through the names of claims and preconditions on them. A [`Ledger`] joins the two, and three parties work on it:
//!
//! ```text
//! a request ──► assign ──► plan (pure) ───┐
//! a change ───► upkeep ──► decide (pure) ─┼──► Ledger::commit ──► Store
//! an operator ► edit ─────────────────────┘          └──► Subscribers
//! ```
//!
//! What sets one use of addresses apart comes in through two traits: a [`Use`] for its stored claims, and a
//! [`plan::Demand`] for each of its requests.

pub mod assign;
mod barrier;
pub mod edit;
mod index;
mod ledger;
pub mod lineage;
mod local;
pub mod plan;
pub mod queue;
mod settings;
mod store;
mod subscriber;
pub mod tenancy;
pub mod upkeep;
mod uses;

#[cfg(test)]
mod fixture;
#[cfg(test)]
mod queue_tests;
#[cfg(test)]
mod tenancy_tests;

pub use barrier::{BARRIER_TIMEOUT, ClaimsWatch};
pub use index::{Changed, Circle, Index, Slot, Standing, Tallies, Tally};
pub use ledger::Ledger;
pub use settings::{Safeguard, Settings};
pub use store::{Revision, Store, StoreError, Stored, Uid};
pub use subscriber::{Action, Subscriber};
pub use uses::{Landing, Use, Uses};
