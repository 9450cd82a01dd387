//! What the rows mean to someone who asks. All of this is pure.

mod doubts;
mod tenures;
mod trend;

pub use doubts::{Doubt, Verdict, doubts_about};
pub use tenures::tenures;
pub use trend::Trend;
