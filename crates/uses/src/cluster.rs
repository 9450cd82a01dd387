//! What the uses need from the API server, beyond what the ledger does.

use std::time::Duration;

use async_trait::async_trait;
use cadastre_api::PoolRecord;
use cadastre_core::{Address, Live, Owner, Refusal, Workload};
use cadastre_ledger::{Store, StoreError};
use serde_json::Value;

/// Events expire after an hour, so one that still holds is written again this often.
pub const EVENT_REPEAT: Duration = Duration::from_mins(30);

#[derive(Clone, Debug)]
pub enum Lookup {
    NoSuchKind,
    Missing,
    Found(Value),
}

#[async_trait]
pub trait Cluster: Store {
    /// The owner's object as JSON, freshly read.
    async fn read_json(&self, owner: &Owner) -> Result<Option<String>, StoreError>;

    /// The object of that kind and namespace that has this UID. Its name narrows the search, unless that is empty.
    async fn look_up(&self, wanted: &Workload, uid: &str) -> Result<Lookup, StoreError>;

    /// Applies a merge patch. A resourceVersion in it is a precondition.
    async fn patch(&self, owner: &Owner, patch: &Value) -> Result<Option<Live>, StoreError>;

    /// The same for the object's status.
    async fn patch_status(&self, owner: &Owner, patch: &Value) -> Result<(), StoreError>;

    /// Whether the API server's own allocator still has an IPAddress object for this ClusterIP.
    async fn has_ip_address(&self, address: Address) -> Result<bool, StoreError>;

    /// Puts a warning event on the object, unless the same one is there. If it returns false, try again later.
    async fn warn(&self, about: &Live, reason: &'static str, note: &str) -> bool;

    /// Tries to put an event on the pool that could not serve `owner`, or with `None` on the cluster's ServiceCIDR.
    async fn report_refusal(&self, pool: Option<&PoolRecord>, owner: &Owner, refusal: &Refusal);
}

impl dyn Cluster {
    pub async fn read_object<T: serde::de::DeserializeOwned>(&self, owner: &Owner) -> Result<Option<T>, StoreError> {
        let object = self.read_json(owner).await?.map(|json| serde_json::from_str(&json)).transpose();
        object.map_err(|error| StoreError::Uncertain(format!("{owner} cannot be read: {error}")))
    }
}
