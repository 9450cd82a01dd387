//! What holds for any admission request, and for any annotation that a delivery adds to.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::Request,
    http::StatusCode,
    routing::{get, post},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_api::{
    PoolRecord, keys,
    objects::{Meta, NodeObject, PodObject, ServiceObject},
};
use cadastre_core::{Address, Kind, Labels, Pool, ServiceCidr};
use cadastre_fuzzing::{damaged, mutated, name};
use cadastre_ledger::{Assigned, Change, Feed, Ledger, Record, Settings, cluster::ApiServer};
use clap::Parser;
use parking_lot::Mutex;
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, from_value, json};

use super::{Hook, answer, delivery};
use crate::{context::Context, options::Options};

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";
/// All that an answer may change, beside Galaxy's resource.
const OUR_PLACES: &str = "/metadata/name /metadata/namespace /metadata/uid /metadata/annotations /metadata/labels \
    /spec/podCIDR /spec/clusterIP /spec/affinity";

fn pool(kind: Kind, spec: &Value) -> PoolRecord {
    PoolRecord::read(kind, &json!({"metadata": {"name": "net"}, "spec": spec}))
}

fn pod_pool(delivery: &str) -> PoolRecord {
    let spec = json!({"subnet": "10.9.0.0/24", "ranges": ["10.9.0.0/25"], "nodeSubnets": ["10.8.0.0/16"], "delivery": delivery});
    pool(Kind::Pod, &spec)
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
    let mut context = Context::new(client.clone(), Options::parse_from(["ipam-webhook", "--galaxy-compat"]));
    // One without a journal, whose audit lines would drown the tests' output.
    context.ledger = Ledger::new(ApiServer::new(client), Settings::default());
    let cidrs = vec!["10.96.0.0/16".parse().unwrap()];
    for record in [
        Record::ServiceCidr(ServiceCidr { name: "kubernetes".into(), cidrs, ready: true, made_for: None }),
        Record::Namespace("a".into(), Labels::new()),
        Record::Pool(pool(Kind::Node, &json!({"ipv4": {"cidrs": ["10.1.0.0/16"], "blockSize": 24}})).into()),
        Record::Pool(pool(Kind::Service, &json!({"ranges": ["10.96.1.0/24"]})).into()),
        Record::Pool(pod_pool("Multus").into()),
    ] {
        context.ledger.apply(Change::Put(record));
    }
    // A watch that is ahead of every write, so that nothing waits for it.
    context.ledger.apply(Change::Replace { feed: Feed::Claims, records: Vec::new(), revision: 2 });

    let (_, hook) = Hook::ROUTES.into_iter().find(|(route, _)| *route == path).unwrap();
    let (reply, body) = answer(hook, context.into(), Request::new(Body::from(body))).await.into_parts();
    let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    (reply.status, body, claimed.lock().clone())
}

fn addresses_on(path: &str, object: Value) -> Vec<Address> {
    let live = match path {
        "/mutate/nodes" => from_value(object).map(|node: NodeObject| node.live()),
        "/mutate/services" => from_value(object).map(|service: ServiceObject| service.live()),
        _ => from_value(object).map(|pod: PodObject| pod.live()),
    };
    live.map(|live| live.addresses).unwrap_or_default()
}

/// Checks the answer, and returns how many addresses the object has if it is admitted.
fn check_answer(route: &str, body: &str) -> Option<usize> {
    let (status, reply, claimed) = send(route, body.into());
    if status != StatusCode::OK {
        assert!(status == StatusCode::BAD_REQUEST && reply.contains("not an AdmissionReview"), "{status}: {reply}");
        return None;
    }
    let (sent, reply): (Value, Value) = (serde_json::from_str(body).ok()?, serde_json::from_str(&reply).unwrap());
    let (request, response) = (sent.get("request").filter(|request| request.is_object())?, &reply["response"]);
    assert_eq!(response["uid"], request["uid"]);
    if response["allowed"] == false {
        let message = response["status"]["message"].as_str().unwrap();
        assert!([400, 403, 409].map(Value::from).contains(&response["status"]["code"]) && message.contains(' '));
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
    let addresses = addresses_on(route, object);
    assert!(addresses.iter().all(|address| claimed.contains(address)), "{addresses:?} got in with {claimed:?} claimed");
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

/// What `delivery` makes of the pod's own annotation `key`. A create must foresee any refusal.
fn delivered(delivery: &str, key: &str, text: &str) -> Option<Value> {
    let pod: Meta = from_value(json!({"namespace": "a", "annotations": {key: text}})).unwrap();
    let pool: Arc<Pool> = pod_pool(delivery).pool.into();
    let given = [Assigned { address: "10.9.0.10".parse().unwrap(), pool: Some(pool), reused: false }];
    let written = delivery::annotations(&pod, &given);
    assert_eq!(delivery::check_annotations(&pod).err(), written.clone().err());
    let written = written.inspect_err(|refusal| assert!(refusal.message.contains(key), "{refusal}")).ok()?;
    Some(serde_json::from_str(&written.into_iter().find(|(written, _)| *written == key).unwrap().1).unwrap())
}

/// Networks other than ours, in Multus's short form and as the JSON that means the same.
fn networks() -> impl Strategy<Value = (String, Value)> {
    let network = (option::of(name()), name(), option::of(name())).prop_map(|(namespace, name, interface)| {
        let (mut text, mut json) = (format!("x{name}"), json!({"name": format!("x{name}")}));
        if let Some(namespace) = namespace {
            (text, json["namespace"]) = (format!("{namespace}/{text}"), json!(namespace));
        }
        if let Some(interface) = interface {
            (text, json["interface"]) = (format!("{text}@{interface}"), json!(interface));
        }
        (text, json)
    });
    (vec(network, 0..4), select(&[",", ", "][..])).prop_map(|(networks, comma)| {
        let (texts, list): (Vec<String>, Vec<Value>) = networks.into_iter().unzip();
        (texts.join(comma), list.into())
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn an_answer_changes_only_our_fields_and_lets_in_no_unclaimed_address((path, body) in harmed_request()) {
        check_answer(path, &body);
    }

    #[test]
    fn both_forms_of_multus_networks_are_kept_and_ours_is_added((short, list) in networks()) {
        let mut meant = list.as_array().unwrap().clone();
        meant.push(json!({"name": "net", "ips": ["10.9.0.10/24"]}));
        for text in [short, list.to_string()] {
            prop_assert_eq!(delivered("Multus", NETWORKS, &text), Some(json!(meant)));
        }
    }

    #[test]
    fn harmed_multus_networks_are_refused_by_name_or_get_the_address_once(
        text in prop_oneof![
            mutated(networks().prop_map(|(short, _)| short + ",a/net@eth1")),
            damaged(networks().prop_map(|(_, list)| list)).prop_map(|list| list.to_string()),
        ],
    ) {
        if let Some(networks) = delivered("Multus", NETWORKS, &text) {
            let with_address = networks.as_array().unwrap().iter().filter(|network| network["ips"][0] == "10.9.0.10/24");
            prop_assert_eq!(with_address.map(|network| &network["name"]).collect::<Vec<_>>(), ["net"]);
            let again = delivered("Multus", NETWORKS, &networks.to_string()).unwrap();
            prop_assert_eq!(again.as_array().map(Vec::len), networks.as_array().map(Vec::len));
        }
    }

    #[test]
    fn galaxys_args_get_the_address_and_keep_the_rest(
        args in damaged(Just(json!({"request_ip_range": [["10.9.0.1~10.9.0.9"]], "common": {"ipinfos": [{}], "mtu": "9000"}}))),
    ) {
        let written = delivered("Galaxy", keys::GALAXY_ARGS, &args.to_string());
        prop_assert_eq!(written.is_some(), args.is_object());
        if let Some(written) = written {
            let args: Value = serde_json::from_str(&args.to_string())?;
            prop_assert_eq!(&written["common"]["ipinfos"], &json!([{"ip": "10.9.0.10/24", "vlan": 0, "gateway": ""}]));
            prop_assert_eq!(&written["common"]["mtu"], &args["common"]["mtu"]);
            prop_assert_eq!(&written["request_ip_range"], &args["request_ip_range"]);
        }
    }
}
