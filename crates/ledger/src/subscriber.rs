//! How audit lines and metrics learn of what this process did to the ledger.

use cadastre_core::{Address, Claim, Layout, Pool, Transition};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Claim,
    /// An existing claim was given out again.
    Renew,
    Adopt,
    Hold,
    Release,
    /// Any other transition: the address stays with whoever had it, or an operator decided.
    Update,
}

impl Action {
    pub(crate) const fn of(transition: &Transition, had_claim: bool) -> Self {
        match transition {
            Transition::Give { .. } if had_claim => Self::Renew,
            Transition::Give { .. } => Self::Claim,
            Transition::Adopt(_) => Self::Adopt,
            Transition::Hold { .. } => Self::Hold,
            Transition::Release => Self::Release,
            Transition::Place(_)
            | Transition::Confirm
            | Transition::Use { .. }
            | Transition::Reshare { .. }
            | Transition::Transfer { .. }
            | Transition::SetPolicy(_)
            | Transition::RequestRelease => Self::Update,
        }
    }

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Claim => "claim",
            Self::Renew => "renew",
            Self::Adopt => "adopt",
            Self::Hold => "hold",
            Self::Release => "release",
            Self::Update => "update",
        }
    }
}

/// Its methods are called on the writer's own task, so they must not block.
pub trait Subscriber: Send + Sync {
    /// A transition was stored. `claim` is its result or, after a release, what was deleted.
    fn committed(&self, action: Action, claim: &Claim, layout: &Layout);

    /// Another writer got to an address first.
    fn lost_race(&self) {}

    /// A request has all its addresses, this one among them, after planning this many times.
    fn granted(&self, _address: Address, _pool: Option<&Pool>, _tries: u32) {}
}
