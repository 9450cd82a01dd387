//! Why a request is turned down.

use std::fmt;

use crate::SourceId;

/// Stable: these are metric labels, and start the messages that users see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    /// The request itself is malformed.
    Invalid,
    AlreadyExists,
    UnknownPool,
    /// The pool that was named does not select the owner.
    PoolMismatch,
    NoPool,
    /// Every pool that could serve is disabled, draining or faulty.
    PoolClosed,
    Exhausted,
    OutOfRange,
    Taken,
    Reserved,
    Excluded,
    OtherTenant,
    /// The owner cannot share the address with those who have it, as when both want one port.
    CannotShare,
    /// The address cannot work on the chosen node.
    Unreachable,
    /// The workload has all the addresses it is entitled to, and one is about to come back.
    WaitingForPredecessor,
    WaitingForLabels,
    /// The namespace holds its share of a range that others use too.
    TooManyHeld,
    QuotaExceeded,
    TooManyPending,
    /// A pool edit that would overlap another pool.
    Overlap,
    /// An edit that would take an address from its holder.
    InUse,
    /// The API server did not answer, or not in time.
    Unavailable,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The message names the pool, the numbers or the holder, and what to do next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub reason: Reason,
    pub message: String,
    /// The source that could not serve, if that is the cause.
    pub source_id: Option<SourceId>,
    /// The field at fault, if Kubernetes would refuse the object for it even without us.
    pub field: Option<&'static str>,
}

impl Refusal {
    pub fn from_source(self, id: SourceId) -> Self {
        Self { source_id: Some(id), ..self }
    }

    pub fn of_field(self, field: &'static str) -> Self {
        Self { field: Some(field), ..self }
    }
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { reason: self, message: message.into(), source_id: None, field: None }
    }
}
