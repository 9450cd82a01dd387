//! Whether the chart's admission policies are in force. Nothing fails without them, so no one would notice otherwise.

use cadastre_api::{hooks::are_of_a_later_chart, keys};

use super::finding::{Finding, Severity::Error, not_checked};
use crate::{api::Api, hooks::Hooks, policy};

pub async fn findings(api: &Api, hooks: &Hooks) -> Vec<Finding> {
    // The chart of version 0.1.0 does not have all of these policies.
    if !are_of_a_later_chart(&hooks.names()) {
        return Vec::new();
    }
    let mut found = Vec::new();
    for (name, purpose) in keys::POLICIES {
        match policy::binding(api, name).await {
            Ok(Some(_)) => {}
            Ok(None) => found.push(Error.finding(
                "PolicyMissing",
                format!("the ValidatingAdmissionPolicy {name} is missing or has no binding that denies, so nothing {purpose}"),
                policy::advice(name),
            )),
            Err(error) => return vec![not_checked(&format!("the admission policies: {error}"))],
        }
    }
    found
}
