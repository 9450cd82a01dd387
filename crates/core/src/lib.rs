//! Cadastre's decisions, with no Kubernetes, I/O or clock. Internal to this workspace.
//!
//! A [`Layout`] turns the pools and the cluster's own ranges into [`Source`]s of addresses.
//! [`choice`] turns a [`Request`] into the [`Need`]s that those sources may fill. A [`Space`]
//! knows what is taken, and a [`Search`] finds what is not. [`retention`] says what becomes of
//! a [`Claim`] once its [`Live`] owner is gone.
//!
//! Time and memory follow the number of allocations, never the size of a range.

mod address;
pub mod choice;
mod claim;
mod layout;
mod live;
mod owner;
mod pool;
mod range;
mod range_set;
mod refusal;
mod request;
pub mod retention;
mod search;
mod selector;
mod space;

#[cfg(test)]
mod model_tests;
#[cfg(test)]
mod parser_tests;

pub use address::Address;
pub use choice::Need;
pub use claim::{Claim, ClaimState, Origin, Policy};
pub use layout::{Layout, ServiceCidr, Source};
pub use live::{Live, LiveDetail, NodeFacts, PodFacts};
pub use owner::{Kind, Owner, OwnerError, Scale, Workload};
pub use pool::{Delivery, NodeRules, PodRules, Pool, PoolId, Rules, ServiceRules, Standing};
pub use range::{Family, Range, RangeError};
pub use range_set::RangeSet;
pub use refusal::{Reason, Refusal};
pub use request::{Demand, FamilyPolicy, Host, NodeDemand, PodDemand, Request, ServiceDemand};
pub use search::{Search, Usage};
pub use selector::{Labels, NodeSelector, NodeTerm, Operator, Requirement, Selector};
pub use space::Space;

/// Wall-clock seconds since the Unix epoch. Policies use it; uniqueness never does.
pub type UnixTime = i64;

/// Writes `items` with commas between them, for messages.
pub fn list<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let texts: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    texts.join(", ")
}
