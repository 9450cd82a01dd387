//! Reading one of the chart's admission policies.

use serde_json::Value;

use crate::api::{Api, ApiError};

/// The binding of the policy, which has the same name. It is `None` unless both exist.
pub async fn binding(api: &Api, name: &str) -> Result<Option<Value>, ApiError> {
    let read = async |resource: &str| api.get(&format!("/apis/admissionregistration.k8s.io/v1/{resource}"), name).await;
    let (policy, binding) =
        tokio::try_join!(read("validatingadmissionpolicies"), read("validatingadmissionpolicybindings"))?;
    Ok(policy.and(binding))
}
