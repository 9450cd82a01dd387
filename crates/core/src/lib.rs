//! Cadastre's decisions, with no Kubernetes, I/O or clock. Internal to this workspace.
//!
//! A [`Layout`] turns the pools and the cluster's own ranges into [`Source`]s of addresses. A [`Space`] knows what is
//! taken, and a [`Search`] finds what is not. A [`Claim`] records who has an address, a [`Transition`] changes it, and
//! [`retention`] says what becomes of it once its [`Live`] owner is gone.
//!
//! Time and memory follow the number of allocations, never the size of a range.

mod address;
mod balancer;
mod claim;
mod growth;
mod layout;
mod limits;
mod lineage;
mod live;
mod owner;
mod policy;
mod pool;
mod ports;
mod range;
mod range_set;
mod refusal;
mod request;
pub mod retention;
mod scale;
mod search;
mod selector;
mod sharing;
mod source;
mod space;
mod special;
mod text;
mod transition;
mod workload;

#[cfg(test)]
mod model_tests;
#[cfg(test)]
mod parser_tests;
#[cfg(test)]
mod range_set_tests;
#[cfg(test)]
mod transition_tests;

pub use address::Address;
pub use balancer::{Balancer, BalancerFacts, BalancerRules};
pub use claim::{Claim, ClaimState, Handout, Origin, Tenure};
pub use growth::{Growth, Threshold};
pub use layout::{Layout, Territory};
pub use limits::{DefaultRange, Limits, Quota};
pub use lineage::{ChainEnd, Lineage};
pub use live::{Asks, Evidence, Live, LiveDetail, NodeFacts, PodFacts};
pub use owner::{Kind, Owner, OwnerError};
pub use policy::Policy;
pub use pool::{
    Delivery, NetworkReference, NodeRules, PodRules, Pool, PoolId, PoolKind, Rules, Seniority, ServiceRules,
};
pub use ports::Ports;
pub use range::{Family, Range, RangeError};
pub use range_set::RangeSet;
pub use refusal::{Reason, Refusal};
pub use request::Request;
pub use scale::Scale;
pub use search::Search;
pub use selector::{Labels, NodeSelector, NodeTerm, Operator, Requirement, Selector};
pub use sharing::{MOST_SHARERS, Share, Sharing, Terms};
pub use source::{Source, SourceId, Usage};
pub use space::Space;
pub use special::SPECIAL_RANGES;
pub use text::{Shared, Text};
pub use transition::Transition;
pub use workload::{Controller, Link, Placement, Workload};

/// Wall-clock seconds since the Unix epoch. Policies use it; uniqueness never does.
pub type UnixTime = i64;

/// Writes `items` with commas between them, for messages.
pub fn list<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let texts: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    texts.join(", ")
}
