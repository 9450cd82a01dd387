//! What the protocol needs from the API server.

use std::fmt;

use async_trait::async_trait;
use cadastre_core::{Address, Claim, Labels, Link, Live, Owner, Reason, Refusal, Scale, Text, UnixTime, Workload};
use uuid::Uuid;

/// A resourceVersion. Those of one resource are ordered.
pub type Revision = u64;

/// A claim's own UID. The API server makes UUIDs, which take a third of the room of their text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Uid {
    /// The claim was never stored.
    #[default]
    None,
    Uuid(Uuid),
    Other(Text),
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        // It goes back to the API server as a precondition, so it must come out exactly as it went in.
        let uuid = Uuid::try_parse(text).ok().filter(|uuid| uuid.to_string() == text);
        uuid.map_or_else(|| Self::Other(text.into()), Self::Uuid)
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::Uuid(uuid) => uuid.fmt(f),
            Self::Other(text) => text.fmt(f),
        }
    }
}

/// One version of a claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub claim: Claim,
    pub uid: Uid,
    pub revision: Revision,
    pub created: UnixTime,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The claim exists already, has a newer version or is gone. Nothing was written.
    #[error("someone else changed the claim first")]
    Changed,
    /// Trying again will not help. Nothing was written.
    #[error("the API server refused: {0}")]
    Refused(String),
    /// A write may have landed, or may yet.
    #[error("the API server did not answer: {0}")]
    Uncertain(String),
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let advice = match error {
            StoreError::Refused(_) => "`kubectl ipam check` looks for the cause",
            StoreError::Changed | StoreError::Uncertain(_) => "try again, and run `kubectl ipam check` if it goes on",
        };
        Reason::Unavailable.because(format!("{error}; {advice}"))
    }
}

/// Every read must see all earlier writes: none may come from a cache.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    async fn create(&self, claim: &Claim) -> Result<Stored, StoreError>;

    /// Only if `old` is still the current version.
    async fn update(&self, old: &Stored, new: &Claim) -> Result<Stored, StoreError>;

    /// Only if `old` is still the current version.
    async fn delete(&self, old: &Stored) -> Result<(), StoreError>;

    async fn read_claim(&self, address: Address) -> Result<Option<Stored>, StoreError>;

    async fn read_owner(&self, owner: &Owner) -> Result<Option<Live>, StoreError>;

    /// Gives the owner a new resourceVersion, and returns it as it then is.
    async fn fence(&self, owner: &Owner, token: &str) -> Result<Option<Live>, StoreError>;

    /// `None` if the workload is gone.
    async fn read_scale(&self, workload: &Workload) -> Result<Option<Scale>, StoreError>;

    /// The workload's UID and its own owner, or `None` if it is gone.
    async fn read_link(&self, workload: &Workload) -> Result<Option<Link>, StoreError>;

    async fn read_namespace(&self, name: &str) -> Result<Option<Labels>, StoreError>;

    /// The wall clock. Holds depend on it, and uniqueness never does.
    fn now(&self) -> UnixTime;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uid_comes_out_as_it_went_in() {
        let uuid = "0a0b0c0d-0000-4000-8000-00000000000f";
        assert!(matches!(Uid::from(uuid), Uid::Uuid(_)));
        for text in [uuid, &uuid.to_uppercase(), &uuid.replace('-', ""), "first", ""] {
            assert_eq!(Uid::from(text).to_string(), text);
        }
    }
}
