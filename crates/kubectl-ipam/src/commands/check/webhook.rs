//! Whether the API server reaches the webhook and trusts it, as far as the user's rights can show.

use cadastre_api::hooks::{POOLS, missing_mutating};
use cadastre_core::{Layout, PoolId, PoolKind, UnixTime};
use k8s_openapi::ByteString;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::{Value, json};
use x509_parser::pem::Pem;

use super::{
    finding::{
        Finding,
        Severity::{Error, Warning},
        not_checked,
    },
    guard,
};
use crate::{
    api::{Api, pools_path},
    hooks::Hooks,
    manifest, output,
    probe::{self, Answer},
};

pub const UNREACHABLE: &str = "WebhookUnreachable";
const NO_ANSWER: &str = "the API server gets no answer from the webhook";
const LOOK_AT_PODS: &str =
    "look at the webhook's pods and their logs, and at the network path from the API server to them";
/// A certificate is renewed long before only this share of its life is left.
const LAST_PART_OF_LIFE: i64 = 10;

pub async fn findings(api: &Api, hooks: &Hooks, layout: &Layout) -> Vec<Finding> {
    if hooks.mutating.is_null() {
        let advice = "install or upgrade the Helm chart; until then nothing is assigned from the pools";
        return vec![Error.finding(
            UNREACHABLE,
            "the CRDs are installed, but the MutatingWebhookConfiguration named cadastre is not",
            advice,
        )];
    }
    let mut bundles: Vec<_> = hooks.all().map(|hook| &hook["clientConfig"]["caBundle"]).collect();
    bundles.dedup();
    let mut found: Vec<_> = bundles.into_iter().filter_map(|bundle| trust(&decoded(bundle), output::now())).collect();
    found.dedup_by(|a, b| a.message == b.message);
    let (serving, endpoints, call) = tokio::join!(serving_certificate(api, hooks), endpoints(api, hooks), call(api));
    found.extend([serving, endpoints, call].into_iter().flatten());
    found.extend(missing_hooks(&hooks.names(), layout));
    found
}

fn missing_hooks(present: &[&str], layout: &Layout) -> impl Iterator<Item = Finding> + use<> {
    let mutating = missing_mutating(present, layout).into_iter().map(|name| {
        format!("the MutatingWebhookConfiguration lacks the hook {name}, so no replica sees the requests for it")
    });
    let validating = (!present.contains(&POOLS)).then(|| {
        format!(
            "the ValidatingWebhookConfiguration or its hook {POOLS} is missing, so a faulty edit of a pool is admitted"
        )
    });
    let advice = "run `helm upgrade` with your usual values";
    mutating.chain(validating).map(move |message| Error.finding("HookMissing", message, advice))
}

fn decoded(base64: &Value) -> Vec<u8> {
    ByteString::deserialize(base64).map(|bytes| bytes.0).unwrap_or_default()
}

/// From when and until when each certificate is valid.
fn lives(pem: &[u8]) -> impl Iterator<Item = (UnixTime, UnixTime)> {
    Pem::iter_from_buffer(pem).map_while(Result::ok).filter_map(|pem| {
        let certificate = pem.parse_x509().ok()?;
        Some((certificate.validity.not_before.timestamp(), certificate.validity.not_after.timestamp()))
    })
}

fn expiry(what: &str, (from, until): (UnixTime, UnixTime), now: UnixTime) -> Option<Finding> {
    let advice = "renew it; a running webhook does so by itself in tls.mode=self-managed";
    let when = output::timestamp(until);
    if until < now {
        return Some(Error.finding("Certificate", format!("{what} expired at {when}"), advice));
    }
    ((until - now) * LAST_PART_OF_LIFE < until - from)
        .then(|| Warning.finding("Certificate", format!("{what} expires at {when}"), advice))
}

/// During a rotation the bundle has an old CA beside the new, so the one that lasts longest counts.
fn trust(bundle: &[u8], now: UnixTime) -> Option<Finding> {
    let Some(life) = lives(bundle).max_by_key(|(_, until)| *until) else {
        let advice = "start the webhook, which publishes its CA; or see that cert-manager or tls.caBundle does";
        return Some(Error.finding("Certificate", "a webhook has no CA certificate in its caBundle", advice));
    };
    expiry("the CA in the webhooks' caBundle", life, now)
}

/// The roles that come with the chart give no access to the Secret, so its absence is no finding.
async fn serving_certificate(api: &Api, hooks: &Hooks) -> Option<Finding> {
    let secret =
        api.get(&format!("/api/v1/namespaces/{}/secrets", hooks.namespace()?), "cadastre-tls").await.ok()??;
    expiry("the serving certificate", lives(&decoded(&secret["data"]["tls.crt"])).next()?, output::now())
}

async fn endpoints(api: &Api, hooks: &Hooks) -> Option<Finding> {
    let service = hooks.all().find_map(|hook| hook["clientConfig"].get("service"))?;
    let (namespace, name) = (service["namespace"].as_str()?, service["name"].as_str()?);
    let of_service = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
    let slices =
        api.list(&format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"), of_service).await.ok()?;
    let mut endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
    let message = format!("no ready replica is behind the Service {namespace}/{name}");
    (!endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false))
        .then(|| Error.finding(UNREACHABLE, message, LOOK_AT_PODS))
}

async fn call(api: &Api) -> Option<Finding> {
    let cause = match probe::send(api).await {
        Answer::Ready => return None,
        Answer::GuardIsStale => return Some(guard::stale()),
        Answer::Unknown => return call_with_a_pool(api).await,
        Answer::Unready(why) => {
            return Some(Error.finding(
                UNREACHABLE,
                format!("the replica that answers is not ready: {why}"),
                LOOK_AT_PODS,
            ));
        }
        Answer::Failed(cause) => cause,
    };
    let advice = if cause.contains("x509") {
        "see that the caBundle has the CA of the serving certificate, and that this names the webhook's host"
    } else {
        LOOK_AT_PODS
    };
    Some(Error.finding(UNREACHABLE, format!("{NO_ANSWER}: {cause}"), advice))
}

/// For the chart of version 0.1.0. It dry-runs a pool that only the webhook refuses.
async fn call_with_a_pool(api: &Api) -> Option<Finding> {
    let id = PoolId { kind: PoolKind::Service, name: "kubectl-ipam-check".into() };
    let backwards = manifest::pool(&id, json!({"ranges": ["192.0.2.9-192.0.2.1"]}));
    match api.create(&pools_path(id.kind), &backwards, true).await {
        Err(error) if error.to_string().contains(&format!(r#""{POOLS}" denied"#)) => None,
        Err(error) => Some(not_checked(&format!("whether the API server reaches the webhook: {error}"))),
        Ok(_) => Some(Error.finding(UNREACHABLE, NO_ANSWER, LOOK_AT_PODS)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certificate(from: i32, until: i32) -> String {
        let mut params = rcgen::CertificateParams::default();
        (params.not_before, params.not_after) = (rcgen::date_time_ymd(from, 1, 1), rcgen::date_time_ymd(until, 1, 1));
        params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem()
    }

    #[test]
    fn a_bundle_is_as_good_as_its_longest_lasting_ca() {
        let now = "2030-06-01T00:00:00Z".parse::<jiff::Timestamp>().unwrap().as_second();
        let judged = |bundle: &str| trust(bundle.as_bytes(), now).map(|finding| finding.severity);
        let [expired, ending, fresh] =
            [(2020, 2030), (2021, 2031), (2030, 2040)].map(|(from, until)| certificate(from, until));
        assert_eq!([judged(""), judged("junk"), judged(&expired)], [Some(Error); 3]);
        assert_eq!(judged(&ending), Some(Warning));
        assert_eq!(judged(&(expired + &fresh)), None);
    }
}
