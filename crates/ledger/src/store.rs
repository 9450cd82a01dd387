//! What the protocol needs from the API server.

use cadastre_core::{Address, Claim, Labels, Live, Owner, Reason, Refusal, Scale, UnixTime, Workload};

/// A resourceVersion. Those of one resource are ordered.
pub type Revision = u64;

/// One version of a claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub claim: Claim,
    pub uid: String,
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
        Reason::Unavailable.because(format!("{error}; try again, and run `kubectl ipam check` if it goes on"))
    }
}

/// Every read must see all earlier writes: none may come from a cache.
pub trait Store: Send + Sync + 'static {
    fn create(&self, claim: &Claim) -> impl Future<Output = Result<Stored, StoreError>> + Send;

    /// Only if `old` is still the current version.
    fn update(&self, old: &Stored, new: &Claim) -> impl Future<Output = Result<Stored, StoreError>> + Send;

    /// Only if `old` is still the current version.
    fn delete(&self, old: &Stored) -> impl Future<Output = Result<(), StoreError>> + Send;

    fn read_claim(&self, address: Address) -> impl Future<Output = Result<Option<Stored>, StoreError>> + Send;

    fn read_owner(&self, owner: &Owner) -> impl Future<Output = Result<Option<Live>, StoreError>> + Send;

    /// Gives the Node a new resourceVersion, and returns it as it then is.
    fn fence_node(&self, node: &Owner, token: &str) -> impl Future<Output = Result<Option<Live>, StoreError>> + Send;

    /// `None` if the workload is gone.
    fn read_scale(&self, workload: &Workload) -> impl Future<Output = Result<Option<Scale>, StoreError>> + Send;

    fn read_namespace(&self, name: &str) -> impl Future<Output = Result<Option<Labels>, StoreError>> + Send;

    /// Whether the API server's own allocator still has this ClusterIP on its books.
    fn has_ip_address(&self, address: Address) -> impl Future<Output = Result<bool, StoreError>> + Send;

    fn now(&self) -> UnixTime;
}
