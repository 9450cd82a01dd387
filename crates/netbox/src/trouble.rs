//! Why a pool and NetBox do not agree.

pub const MEND_A_REJECTION: &str = "mend that in NetBox, where a custom field must be optional or have a default";

/// The reason of a pool's condition. Of several, the first in this order is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Unreachable,
    Slow,
    Untrusted,
    TokenRefused,
    /// NetBox answers, but with an error or with something that is not its API.
    Failing,
    NameInUse,
    RangeMissing,
    ParentMissing,
    ParentFull,
    MaxRanges,
    Overlap,
    Conflict,
    Rejected,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Trouble {
        Trouble { reason: self, message: message.into() }
    }
}

/// Scripts match on these names.
impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

/// Its message must stay the same while its cause does, since a new message is a write to the pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trouble {
    pub reason: Reason,
    pub message: String,
}
