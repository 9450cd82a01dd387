//! What holds for any admission request.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::Request,
    http::StatusCode,
    routing::{get, post},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_api::{PoolRecord, keys};
use cadastre_core::{Address, Kind, Labels, PoolKind};
use cadastre_fuzzing::{damaged, mutated};
use cadastre_uses::{
    ServiceCidr,
    feed::{Change, Record, read_live},
};
use clap::Parser;
use parking_lot::Mutex;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::answer;
use crate::{context::Context, options::Options};

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";
/// All that an answer may change, beside Galaxy's resource.
const OUR_PLACES: &str = "/metadata/name /metadata/namespace /metadata/uid /metadata/resourceVersion /metadata/annotations /metadata/labels \
    /metadata/selfLink /spec/taints /spec/podCIDR /spec/clusterIP /spec/affinity /spec/nodeName";
/// These give no addresses. What passes them by, or is brought through them, is left to the chart's policy.
const UNTRUSTED_ROUTES: [&str; 3] = ["/mutate/pod-copies", "/mutate/pod-updates", "/validate/pods"];

fn pool(kind: PoolKind, spec: &Value) -> PoolRecord {
    PoolRecord::read(kind, &json!({"metadata": {"name": "net"}, "spec": spec}))
}

fn pod_pool(delivery: &str) -> PoolRecord {
    let spec = json!({"subnet": "10.9.0.0/24", "ranges": ["10.9.0.0/25"], "nodeSubnets": ["10.8.0.0/16"], "delivery": delivery});
    pool(PoolKind::Pod, &spec)
}

fn node() -> Value {
    let status = json!({"addresses": [{"type": "InternalIP", "address": "10.8.0.1"}]});
    json!({"metadata": {"name": "n", "labels": {"zone": "a"}}, "spec": {"unschedulable": true}, "status": status})
}

fn pod() -> Value {
    let annotations = json!({keys::REQUEST: r#"[["10.9.0.10-10.9.0.20"]]"#, NETWORKS: "other", keys::POOL: "net"});
    let term = json!({"matchExpressions": [{"key": "zone", "operator": "Exists"}]});
    json!({
        "metadata": {"name": "p", "namespace": "a", "uid": "1", "labels": {keys::FLOATING_IP: "true"}, "annotations": annotations},
        "spec": {
            "containers": [{"name": "c", "resources": {"limits": {keys::GALAXY_RESOURCE: "1"}}}],
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        },
    })
}

/// As the released version left it.
fn served_pod() -> Value {
    let mut pod = pod();
    let annotations = &mut pod["metadata"]["annotations"];
    annotations[keys::ADDRESSES] = json!(r#"[{"address":"10.9.0.10/24"}]"#);
    annotations[keys::CLAIM_TOKENS] = json!("1");
    annotations[NETWORKS] = json!(r#"[{"name":"other"},{"ips":["10.9.0.10/24"],"name":"net"}]"#);
    pod
}

/// Requests that are admitted, with the path of their hook and how many addresses each is given.
fn samples() -> Vec<(&'static str, Value, usize)> {
    let review = |kind: &str, object: Value, old_object: Value| {
        let operation = if old_object.is_null() { "CREATE" } else { "UPDATE" };
        json!({"request": {
            "uid": "u", "kind": {"kind": kind}, "operation": operation, "namespace": "a", "userInfo": {"username": "me"},
            "object": object, "oldObject": old_object,
        }})
    };
    let create = |kind, object| review(kind, object, Value::Null);
    let with = |mut object: Value, field: &str, value: &str| {
        object["spec"][field] = json!(value);
        object
    };
    let service =
        json!({"metadata": {"generateName": "s-"}, "spec": {"ports": [{"port": 80}], "ipFamilies": ["IPv4"]}});
    let stored = json!({"metadata": {"name": "s", "uid": "1"}, "spec": {"type": "ExternalName"}});
    let binding = json!({"metadata": {"name": "p", "uid": "1"}, "target": {"name": "n"}});
    let new_pool = json!({"metadata": {"name": "new"}, "spec": {"ranges": ["10.96.2.0/24"], "holdFor": "1m"}});
    vec![
        ("/mutate/nodes", create("Node", node()), 1),
        ("/mutate/nodes", create("Node", with(node(), "podCIDR", "10.1.7.0/24")), 1),
        ("/mutate/services", create("Service", service.clone()), 1),
        ("/mutate/services", create("Service", with(service, "clusterIP", "10.96.1.7")), 1),
        ("/mutate/services", review("Service", with(stored.clone(), "type", "ClusterIP"), stored), 1),
        ("/mutate/pods", create("Pod", pod()), 0),
        ("/mutate/pods", create("Pod", with(pod(), "nodeName", "n")), 1),
        ("/mutate/pod-copies", create("Pod", served_pod()), 0),
        ("/mutate/pods", create("Pod", served_pod()), 0),
        ("/mutate/pod-updates", review("Pod", served_pod(), pod()), 0),
        ("/validate/pods", create("Pod", pod()), 0),
        ("/mutate/bindings", create("Binding", binding), 1),
        ("/validate/pools", create("ServiceIPPool", new_pool), 0),
    ]
}

/// An API server in this process, which has one waiting pod and stores every claim in `claimed`.
fn api_server(claimed: Arc<Mutex<Vec<Address>>>) -> Router {
    let create = async move |Json(mut claim): Json<Value>| {
        claimed.lock().push(claim["spec"]["address"].as_str().unwrap().parse().unwrap());
        claim["metadata"]["resourceVersion"] = json!("1");
        Json(claim)
    };
    let missing = json!({"kind": "Status", "status": "Failure", "code": 404, "details": {"name": "it"}});
    Router::new()
        .route("/apis/ipam.cadastre.dev/v1/ipallocations", post(create))
        .route("/api/v1/namespaces/a/pods/p", get(Json(pod())))
        .route("/api/v1/nodes/n", get(Json(node())))
        .fallback((StatusCode::NOT_FOUND, Json(missing)))
}

/// The reply of a fresh replica, and the addresses that it claimed.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn send(path: &str, body: String) -> (StatusCode, String, Vec<Address>) {
    let claimed = Arc::<Mutex<Vec<Address>>>::default();
    let client = kube::Client::new(api_server(claimed.clone()), "default");
    let options = Options::parse_from(["ipam-webhook", "--galaxy-compat"]);
    let context = Context::new(client, options, None);
    let cidrs = vec!["10.96.0.0/16".parse().unwrap()];
    for record in [
        Record::ServiceCidr(ServiceCidr { name: "kubernetes".into(), cidrs, ready: true, made_for: None }.into()),
        Record::Namespace("a".into(), Some(Labels::new())),
        Record::Pool(pool(PoolKind::Node, &json!({"ipv4": {"cidrs": ["10.1.0.0/16"], "blockSize": 24}})).into()),
        Record::Pool(pool(PoolKind::Service, &json!({"ranges": ["10.96.1.0/24"]})).into()),
        Record::Pool(pod_pool("Multus").into()),
    ] {
        context.ledger.update(|index| Change::Put(record).apply_to(index));
    }
    // The watch is past every write as soon as the request waits for it.
    let watch = async {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        context.ledger.update(|index| index.list_claims(&[], 2));
    };
    let hook =
        cadastre_uses::hooks(&context.options.for_uses()).into_iter().find(|hook| hook.route().path == path).unwrap();
    let request = Request::new(Body::from(body));
    let allowed = super::time_allowed(request.uri());
    let (reply, ()) =
        tokio::join!(answer(hook.as_ref(), &context, request, tokio::time::Instant::now(), allowed), watch);
    let (reply, body) = reply.into_parts();
    let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    (reply.status, body, claimed.lock().clone())
}

fn addresses_on(path: &str, object: &Value) -> Vec<Address> {
    let kind = Kind::ALL.into_iter().find(|kind| path.contains(kind.as_str())).unwrap_or(Kind::Pod);
    let live = read_live(kind.main_use(), &object.to_string());
    live.map(|live| live.addresses.to_vec()).unwrap_or_default()
}

/// Checks the answer, and returns how many addresses the object has if it is admitted.
fn check_answer(route: &str, body: &str) -> Option<usize> {
    let (status, reply, claimed) = send(route, body.into());
    let is_untrusted = UNTRUSTED_ROUTES.contains(&route);
    if status == StatusCode::INTERNAL_SERVER_ERROR && is_untrusted {
        return None;
    }
    if status != StatusCode::OK {
        assert!(status == StatusCode::BAD_REQUEST && reply.contains("not an AdmissionReview"), "{status}: {reply}");
        return None;
    }
    let (sent, reply): (Value, Value) = (serde_json::from_str(body).ok()?, serde_json::from_str(&reply).unwrap());
    let (request, response) = (sent.get("request").filter(|request| request.is_object())?, &reply["response"]);
    assert_eq!(response["uid"], request["uid"]);
    if response["allowed"] == false {
        let message = response["status"]["message"].as_str().unwrap();
        assert!([400, 403, 409, 422].map(Value::from).contains(&response["status"]["code"]) && message.contains(' '));
        return None;
    }

    let patch = response["patch"].as_str().map_or(b"[]".into(), |patch| BASE64_STANDARD.decode(patch).unwrap());
    let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
    let mut object = request["object"].clone();
    for place in patch.iter().map(|operation| operation.path().as_str()) {
        let is_ours = OUR_PLACES.split(' ').any(|ours| place.starts_with(ours)) || place.ends_with("eni-ip");
        // A missing parent is made, and so is one that no API server would have sent.
        let is_on_the_way = OUR_PLACES.contains(place) && !object.pointer(place).is_some_and(Value::is_object);
        assert!(is_ours || is_on_the_way, "the answer changes {place}");
    }
    json_patch::patch(&mut object, &patch).unwrap();
    let addresses = addresses_on(route, &object);
    let brought = [&request["object"], &request["oldObject"]].map(|pod| addresses_on(route, pod)).concat();
    let may_have = |address| claimed.contains(address) || (is_untrusted && brought.contains(address));
    assert!(addresses.iter().all(may_have), "{addresses:?} got in with {claimed:?} claimed");
    Some(addresses.len())
}

#[test]
fn the_samples_are_admitted_until_they_are_harmed() {
    for (path, review, addresses) in samples() {
        assert_eq!(check_answer(path, &review.to_string()), Some(addresses), "{review}");
    }
}

fn harmed_request() -> impl Strategy<Value = (&'static str, String)> {
    let harmed = samples().into_iter().map(|(path, review, _)| {
        let whole = damaged(Just(review.clone())).prop_map(|review| review.to_string());
        (Just(path), prop_oneof![4 => whole, 1 => mutated(Just(review.to_string()))])
    });
    proptest::strategy::Union::new(harmed)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn an_answer_changes_only_our_fields_and_lets_in_no_unclaimed_address((path, body) in harmed_request()) {
        check_answer(path, &body);
    }
}
