//! Reading one of the chart's admission policies.

use serde_json::Value;

use crate::api::{Api, ApiError};

/// What to do about a policy that is not in force. An upgrade alone may not undo an edit of the binding, and
/// makes no binding for a policy that a release of another name has left behind.
pub fn advice(name: &str) -> String {
    format!(
        "have your usual values at hand; then run `kubectl delete --ignore-not-found validatingadmissionpolicybinding,validatingadmissionpolicy {name}`, and at once `helm upgrade`, which puts both back and changes no address"
    )
}

/// The binding of the policy, which has the same name. It is `None` unless both exist and the binding denies.
pub async fn binding(api: &Api, name: &str) -> Result<Option<Value>, ApiError> {
    let read = async |resource: &str| api.get(&format!("/apis/admissionregistration.k8s.io/v1/{resource}"), name).await;
    let (policy, binding) =
        tokio::try_join!(read("validatingadmissionpolicies"), read("validatingadmissionpolicybindings"))?;
    let denies = |binding: &Value| {
        binding["spec"]["validationActions"].as_array().is_some_and(|actions| actions.contains(&"Deny".into()))
    };
    Ok(policy.and(binding).filter(denies))
}
