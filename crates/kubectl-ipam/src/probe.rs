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

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::mutated;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn fuzzed_causes_are_passed_on_whole(cause in mutated(Just("dial tcp 10.96.0.9:443: i/o timeout".to_owned()))) {
            let denied = format!(
                "admission webhook \"{}\" denied the request: {}{cause}",
                keys::PROBE_HOOK,
                keys::PROBE_UNREADY
            );
            let failed = format!("failed calling webhook \"{}\": failed to call webhook: {cause}", keys::PROBE_HOOK);
            let (unready, unreached) = (read(&denied), read(&failed));
            prop_assert!(matches!(unready, Answer::Unready(why) if why == cause));
            prop_assert!(matches!(unreached, Answer::Failed(why) if why == cause));
            for message in [denied, failed] {
                prop_assert!(matches!(read(&message.replace(keys::PROBE_HOOK, "other.example.com")), Answer::Unknown));
            }
        }
    }
}
