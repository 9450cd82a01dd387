//! Whether the chart's admission policies are there. Nothing fails without them, so no one would notice otherwise.

use cadastre_api::keys;

use super::finding::{Finding, Severity::Error, not_checked};
use crate::{api::Api, hooks::Hooks, policy};

pub async fn findings(api: &Api, hooks: &Hooks) -> Vec<Finding> {
    // The chart of version 0.1.0 has neither that hook nor all of these policies.
    if hooks.all().all(|hook| hook["name"] != keys::PROBE_HOOK) {
        return Vec::new();
    }
    let mut found = Vec::new();
    for (name, purpose) in keys::POLICIES {
        match policy::binding(api, name).await {
            Ok(Some(_)) => {}
            Ok(None) => found.push(Error.finding(
                "PolicyMissing",
                format!("the ValidatingAdmissionPolicy {name} or its binding is missing, so nothing {purpose}"),
                "run `helm upgrade` with your usual values",
            )),
            Err(error) => return vec![not_checked(&format!("the admission policies: {error}"))],
        }
    }
    found
}
