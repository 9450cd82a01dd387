//! Whether the API server reaches a replica. Any user may ask, since an access review needs no rights.

use cadastre_api::keys;
use serde_json::json;

use crate::api::Api;

pub enum Answer {
    Ready,
    /// A replica is ready, but cannot write the rules of the outage guard.
    GuardIsStale,
    /// A replica answered that it is not ready, for this reason.
    Unready(String),
    /// The API server's call failed, for this reason.
    Failed(String),
    /// The hook was not called, as with a chart that does not have it.
    Unknown,
}

impl Answer {
    pub fn is_from_a_replica(&self) -> bool {
        matches!(self, Self::Ready | Self::GuardIsStale | Self::Unready(_))
    }
}

pub async fn send(api: &Api) -> Answer {
    let review = json!({
        "metadata": {"labels": {keys::PROBE: ""}},
        "spec": {"nonResourceAttributes": {"path": "/", "verb": "get"}},
    });
    match api.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review, true).await {
        Err(error) => read(&error.to_string()),
        Ok(_) => Answer::Unknown,
    }
}

fn read(message: &str) -> Answer {
    let after = |words: &str| message.split_once(words).map(|(_, rest)| rest.to_owned());
    match (after(keys::PROBE_UNREADY), after("failed to call webhook: ")) {
        _ if !message.contains(keys::PROBE_HOOK) => Answer::Unknown,
        (Some(why), _) => Answer::Unready(why),
        // A replica of version 0.1.0 does not have the route.
        (_, Some(cause)) if !cause.contains("could not find the requested resource") => Answer::Failed(cause),
        _ if message.contains(keys::PROBE_GUARD_STALE) => Answer::GuardIsStale,
        _ => Answer::Ready,
    }
}
