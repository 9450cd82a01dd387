//! Who had which address when. Internal to this workspace; `docs/concepts/history-design.md` has the reasoning and
//! the format.
//!
//! ```text
//! the watches ─► Inbox ─► Tracker ─► rows ─► pages on a Shelf ─► look_up ─► tenures ─► an answer, or a trend
//!               └────── record ─────┘        └────────── store ─────────┘   └─────────── answer ───────────┘
//! ```
//!
//! Every replica fills an inbox. Whichever of them replaces the page `head` first has recorded those events, since that
//! page holds both the newest rows and how far each watch has been recorded.

pub mod answer;
pub mod record;
mod row;
mod settings;
pub mod store;

#[cfg(test)]
mod fixture;

pub use row::{Details, Moment, Period, Role, Row, State};
pub use settings::Settings;
