//! What the index keeps of an object is bounded, whatever the object holds.

use cadastre_api::keys;
use cadastre_core::list;
use serde_json::{Value, json};

use crate::fixture::{Object, object};

/// The API server allows about this much in an object's annotations.
const HUGE: usize = 260_000;
/// The most that is kept because of any one field, as the length of its debug form. The labels' 16 KiB are the largest.
const BOUND: usize = 20_000;
/// A node keeps 1,024 labels, and the API server allows each a key of 317 bytes and a value of 63.
const BOUND_OF_A_NODES_LABELS: usize = 400_000;

fn kept(object: &Object) -> usize {
    format!("{:?}", object.live()).len()
}

fn many<T>(count: usize, each: impl Fn(usize) -> T) -> Vec<T> {
    (0..count).map(each).collect()
}

/// Labels that are each as long as the API server allows.
fn labels(count: usize) -> Value {
    (0..count).map(|number| (format!("{}/{number:063}", "x".repeat(253)), "x".repeat(63))).collect()
}

/// Addresses that are long when written, and of which no two are neighbours.
fn ips(count: usize) -> Vec<String> {
    many(count, |number| format!("fd00:1111:2222:3333:4444:5555:{number:x}:7777"))
}

#[test]
fn a_huge_annotation_is_not_kept() {
    for (label, key, text) in [
        ("one pool, over and over", keys::POOL, "a,".repeat(HUGE / 2)),
        ("distinct pools", keys::POOL, list(many(HUGE / 8, |number| format!("p{number}")))),
        ("one long pool", keys::POOL, "a".repeat(HUGE)),
        ("tokens", keys::CLAIM_TOKENS, "0123456789abcdef,".repeat(HUGE / 17)),
        ("tokens that are cut inside a character", keys::CLAIM_TOKENS, "\u{20ac}".repeat(HUGE / 3)),
        ("a request", keys::REQUEST, json!([ips(6000)]).to_string()),
        ("a request within its limit", keys::REQUEST, json!(ips(384).chunks(128).collect::<Vec<_>>()).to_string()),
        ("network status", keys::MULTUS_NETWORK_STATUS, json!([{"ips": ips(6000)}]).to_string()),
        (
            "addresses",
            keys::ADDRESSES,
            ips(5000).iter().map(|ip| json!({"address": ip})).collect::<Value>().to_string(),
        ),
        ("a group", keys::POD_GROUP, "a".repeat(HUGE)),
        ("a release policy", keys::RELEASE_POLICY, "a".repeat(HUGE)),
    ] {
        for owner in ["node/n", "service/a/s", "pod/a/p"] {
            let bytes = kept(&object(owner).annotated(key, text.as_str()));
            assert!(bytes < BOUND, "{owner} with {label} keeps {bytes} bytes");
        }
    }
}

#[test]
fn huge_labels_are_not_kept() {
    for (owner, bound) in [("node/n", BOUND_OF_A_NODES_LABELS), ("service/a/s", BOUND), ("pod/a/p", BOUND)] {
        for count in [42, 100, 3000] {
            let bytes = kept(&object(owner).with("metadata.labels", labels(count)));
            assert!(bytes < bound, "{owner} with {count} labels keeps {bytes} bytes");
        }
    }
}

#[test]
fn a_huge_owner_reference_is_not_kept() {
    for field in ["apiVersion", "kind", "name"] {
        for is_controlling in [true, false] {
            let mut reference =
                json!({"apiVersion": "apps/v1", "kind": "Job", "name": "j", "controller": is_controlling});
            reference[field] = "a".repeat(HUGE).into();
            let bytes = kept(&object("pod/a/p").with("metadata.ownerReferences", json!([reference])));
            assert!(bytes < BOUND, "a huge {field} keeps {bytes} bytes, if controlling is {is_controlling}");
        }
    }
}

#[test]
fn what_is_cut_from_a_pod_is_unknown_and_our_own_token_survives() {
    let pod = object("pod/a/p")
        .having("10.9.0.1")
        .with("metadata.labels", labels(100))
        .annotated(keys::POOL, list(many(100, |number| format!("p{number}"))))
        .annotated(keys::CLAIM_TOKENS, "a".repeat(HUGE) + ",0123456789abcdef")
        .live();
    assert_eq!((list(&pod.addresses).as_str(), pod.labels()), ("10.9.0.1", None));
    assert!(pod.carries("0123456789abcdef") && !pod.names_other_pools(&"p99".into()));
}

#[test]
fn a_node_with_too_many_labels_keeps_ours() {
    let ours = format!("{}net", keys::POD_POOL_PREFIX);
    let earlier: Value = (0..2000).map(|number| (format!("a{number}"), "")).collect();
    let node = object("node/n").with("metadata.labels", earlier).labelled(&ours, "true").live();
    assert!(node.labels().unwrap().contains_key(&ours));
}
