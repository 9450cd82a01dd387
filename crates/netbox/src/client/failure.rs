//! A request that did not succeed, in words for a pool's condition.

use std::{io::ErrorKind, time::Duration};

use http::StatusCode;
use serde_json::Value;
use ureq::Error;

use crate::trouble::{Reason, Trouble};

const LONGEST_DETAIL: usize = 300;

#[derive(Clone, Debug)]
pub struct Failure {
    pub trouble: Trouble,
    /// The request may have taken effect, or may yet.
    pub may_land: bool,
    pub status: Option<StatusCode>,
    /// NetBox's account of what was wrong, if it gave one.
    pub body: Value,
}

impl Failure {
    pub fn before_sending(trouble: Trouble) -> Self {
        Self { trouble, may_land: false, status: None, body: Value::Null }
    }

    fn unanswered(trouble: Trouble) -> Self {
        Self { may_land: true, ..Self::before_sending(trouble) }
    }

    pub fn not_the_api() -> Self {
        Self::unanswered(
            Reason::Failing.because(
                "the answer is not from NetBox's API; check netbox.url, and that no login page stands before it",
            ),
        )
    }

    pub fn is(&self, status: StatusCode) -> bool {
        self.status == Some(status)
    }

    pub(super) fn of_transport(error: &Error, timeout: Duration) -> Self {
        let unreachable = Reason::Unreachable
            .because(format!("cannot reach NetBox ({error}); see that it is up, and that netbox.url leads to it"));
        let is_tls = |error: &std::io::Error| {
            error.get_ref().is_some_and(<dyn std::error::Error + Send + Sync>::is::<rustls::Error>)
        };
        let untrusted = || {
            Self::before_sending(Reason::Untrusted.because(format!(
            "cannot set up TLS with NetBox ({error}); if its certificate is from a private authority, put that in netbox.caBundle"
        )))
        };
        match error {
            Error::Timeout(_) => Self::unanswered(Reason::Slow.because(format!(
                "NetBox did not answer within {}; see to its load, or raise --timeout",
                humantime::format_duration(timeout)
            ))),
            Error::Tls(_) | Error::Rustls(_) => untrusted(),
            // TLS can also fail after the request has gone.
            Error::Io(error) if is_tls(error) => Self { may_land: true, ..untrusted() },
            Error::Io(error) if error.kind() == ErrorKind::UnexpectedEof => Self::unanswered(
                Reason::Unreachable
                    .because("cannot reach NetBox (the connection was closed before the answer); see that it is up"),
            ),
            Error::HostNotFound => Self::before_sending(unreachable),
            Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => Self::before_sending(unreachable),
            _ => Self::unanswered(unreachable),
        }
    }

    /// `text` must not have the token in it.
    pub(super) fn of_status(request: &str, status: StatusCode, text: &str) -> Self {
        let body: Value = serde_json::from_str(text).unwrap_or_default();
        // A page of HTML would say little, and may differ each time.
        let detail = if body.is_null() {
            String::new()
        } else {
            format!(" ({})", in_words(body.get("detail").unwrap_or(&body)))
        };
        let answer = format!("NetBox answered {request} with {status}{detail}");
        let trouble = match status.as_u16() {
            401 | 403 => Reason::TokenRefused.because(format!(
                "{answer}; give netbox.tokenSecret a valid token that may view, add, change and delete prefixes, IP ranges and IP addresses"
            )),
            408 | 429 | 504 => Reason::Slow.because(format!("{answer}; see to its load")),
            502 | 503 => Reason::Unreachable.because(format!("{answer}; see that it is up")),
            300..=399 | 404 | 405 => Reason::Failing.because(format!("{answer}; check netbox.url, since no redirect is followed")),
            _ => Reason::Failing.because(format!("{answer}; see its log")),
        };
        // A proxy that gives up does not stop NetBox.
        Self {
            trouble,
            may_land: status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT,
            status: Some(status),
            body,
        }
    }

    pub fn in_words(&self) -> String {
        in_words(&self.body)
    }

    /// The entries that NetBox objects to in a bulk request, each by its `index` or its `id`, and why.
    pub fn objections(&self, by: &str) -> Vec<(i64, String)> {
        let errors = self.body["errors"].as_array().into_iter().flatten();
        errors.filter_map(|error| Some((error[by].as_i64()?, in_words(&error["errors"])))).collect()
    }
}

/// NetBox nests its messages by field.
fn in_words(errors: &Value) -> String {
    let words = match errors {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(in_words).collect::<Vec<_>>().join(" "),
        Value::Object(fields) => {
            fields.iter().map(|(field, why)| format!("{field}: {}", in_words(why))).collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    };
    words.chars().filter(|c| !c.is_control()).take(LONGEST_DETAIL).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_gives_a_reason_and_says_whether_the_request_may_still_land() {
        for (status, text, reason, may_land, words) in [
            (403, r#"{"detail": "Invalid v2 token"}"#, Reason::TokenRefused, false, "403 Forbidden (Invalid v2 token)"),
            (400, r#"{"tenant": ["Required."]}"#, Reason::Failing, false, "(tenant: Required.)"),
            (302, "", Reason::Failing, false, "no redirect is followed"),
            (429, "", Reason::Slow, false, "its load"),
            (504, "<html>id 17</html>", Reason::Slow, true, "504 Gateway Timeout;"),
            (502, "[", Reason::Unreachable, true, "that it is up"),
            (500, "7", Reason::Failing, true, "its log"),
        ] {
            let failure = Failure::of_status("GET /api/x/", StatusCode::from_u16(status).unwrap(), text);
            assert_eq!((failure.trouble.reason, failure.may_land), (reason, may_land), "{status}");
            assert!(failure.trouble.message.contains(words), "{}", failure.trouble.message);
            assert_eq!(failure.objections("index"), []);
        }
    }
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::{damaged, mutated};
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn body() -> impl Strategy<Value = String> {
        let objection = json!({"index": i64::MAX, "errors": {"address": ["Duplicate IP address"]}});
        let sound = json!({"detail": "1 of 2 failed", "errors": [objection]});
        prop_oneof![mutated(Just(sound.to_string())), damaged(Just(sound)).prop_map(|json| json.to_string())]
    }

    proptest! {
        #[test]
        fn fuzzed_bodies_give_one_short_line_and_never_change_the_verdict(text in body(), status in 300..600_u16) {
            let status = StatusCode::from_u16(status)?;
            let [failure, bare] = [text.as_str(), ""].map(|text| Failure::of_status("GET /api/x/", status, text));
            prop_assert_eq!((failure.trouble.reason, failure.may_land), (bare.trouble.reason, bare.may_land));
            let message = &failure.trouble.message;
            prop_assert!(message.contains(status.as_str()) && !message.contains(char::is_control));
            prop_assert!(message.chars().count() <= bare.trouble.message.len() + LONGEST_DETAIL + " ()".len());
            for (index, why) in failure.objections("index") {
                prop_assert!(text.contains(&index.to_string()) && why.chars().count() <= LONGEST_DETAIL);
            }
        }
    }
}
