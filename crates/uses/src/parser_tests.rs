//! What holds for any annotation or object that is read.

use cadastre_core::{Address, Kind, Live, Policy, Range, RangeSet, Reason, Refusal, Request};
use cadastre_fuzzing::{Written, damaged, ip, mutated, name, range, spelled_ip};
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, from_value, json};

use cadastre_api::keys;

use crate::{
    cluster_ip::{ServiceDemand, ServiceObject},
    node_block::NodeObject,
    pod_ip::{PodObject, parse_request, read_scale},
};

fn metadata(key: &str, annotation: &str) -> Value {
    json!({"name": "x", "namespace": "a", "annotations": {key: annotation}})
}

fn pod(key: &str, annotation: &str) -> PodObject {
    from_value(json!({"metadata": metadata(key, annotation)})).unwrap()
}

fn service_request(key: &str, annotation: &str) -> Result<(Request, ServiceDemand), Refusal> {
    let service: ServiceObject = from_value(json!({"metadata": metadata(key, annotation)})).unwrap();
    service.request(None).map(Option::unwrap)
}

fn last_addresses(annotation: &str) -> Vec<Address> {
    service_request(keys::LAST_ADDRESSES, annotation).unwrap().1.last
}

fn lists() -> impl Strategy<Value = Vec<Vec<Written>>> {
    vec(vec(range(), 1..4), 0..4)
}

fn as_json(lists: &[Vec<Written>]) -> Value {
    lists.iter().map(|list| list.iter().map(|range| range.text.as_str()).collect::<Value>()).collect()
}

/// Harm to the text, or to the JSON that it holds.
fn harmed(sample: impl Strategy<Value = Value> + 'static) -> impl Strategy<Value = String> {
    let sample = sample.boxed();
    let text = |json: Value| json.to_string();
    prop_oneof![mutated(sample.clone().prop_map(text)), damaged(sample).prop_map(text)]
}

fn assert_names(refusal: &Refusal, culprit: &str) {
    assert!(refusal.reason == Reason::Invalid && refusal.message.contains(culprit), "{culprit}: {refusal:?}");
}

/// An object's addresses are adopted whatever else is wrong with it, so each claim must read back.
fn assert_can_be_adopted(live: &Live) {
    for address in &live.addresses {
        assert_eq!(address.to_string().parse(), Ok(*address));
    }
}

/// Valid as a Node, as a Service and as a pod.
fn stored_object() -> Value {
    let annotations = json!({
        keys::POOL: "one,two", keys::RELEASE_POLICY: "Never", keys::POD_GROUP: "blue", keys::CLAIM_TOKENS: "0123",
        keys::REQUEST: r#"[["10.9.0.0/28"]]"#, keys::ADDRESSES: r#"[{"address":"10.9.0.10/24","vlan":3}]"#,
        keys::MULTUS_NETWORK_STATUS: r#"[{"ips":["10.9.0.10"]}]"#,
    });
    json!({
        "metadata": {
            "name": "web-5d8f-x2x4z", "generateName": "web-5d8f-", "namespace": "a", "uid": "1",
            "deletionTimestamp": "2026-01-01T00:00:00Z", "labels": {"pod-template-hash": "5d8f"},
            "annotations": annotations,
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d8f", "controller": true}],
        },
        "spec": {
            "podCIDR": "10.1.0.0/24", "podCIDRs": ["10.1.0.0/24", "fd00:1::/64"],
            "clusterIP": "10.96.0.5", "clusterIPs": ["10.96.0.5", "fd00:96::5"],
            "ipFamilies": ["IPv4", "IPv6"], "ipFamilyPolicy": "RequireDualStack",
            "nodeName": "n", "replicas": 3, "strategy": {"rollingUpdate": {"maxSurge": "25%"}},
        },
        "status": {
            "addresses": [{"type": "InternalIP", "address": "10.8.0.1"}], "podIPs": [{"ip": "10.9.0.10"}],
            "conditions": [{"type": "Ready", "status": "True"}], "phase": "Running",
        },
    })
}

#[test]
fn the_sample_object_is_served_until_it_is_damaged() {
    assert!(from_value::<NodeObject>(stored_object()).unwrap().request().is_ok());
    assert!(from_value::<ServiceObject>(stored_object()).unwrap().request(None).unwrap().is_some());
    assert!(from_value::<PodObject>(stored_object()).unwrap().request(None).is_ok());
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn a_request_means_the_same_in_our_words_and_in_galaxys(lists in lists()) {
        let set = |list: &Vec<Written>| list.iter().map(|range| Range::between(range.first, range.last).unwrap()).collect();
        let meant: Vec<RangeSet> = lists.iter().map(set).collect();
        let ours = pod(keys::REQUEST, &as_json(&lists).to_string());
        let mut galaxys = pod(keys::GALAXY_ARGS, &json!({"request_ip_range": as_json(&lists)}).to_string());
        galaxys.translate_galaxy()?;
        for pod in [ours, galaxys] {
            prop_assert_eq!(&pod.request(None)?.1.lists, &meant);
        }
    }

    #[test]
    fn no_list_of_a_request_is_dropped_or_empty(text in harmed(lists().prop_map(|lists| as_json(&lists)))) {
        match pod(keys::REQUEST, &text).request(None) {
            Ok(request) => {
                let lists = &request.1.lists;
                let written = serde_json::from_str::<Vec<Value>>(text.trim()).map_or(0, |lists| lists.len());
                prop_assert!(lists.len() == written && (written > 0 || text.contains('[') || text.trim().is_empty()));
                prop_assert!(lists.iter().all(|list| !list.is_empty()));
            }
            Err(refusal) => assert_names(&refusal, keys::REQUEST),
        }
    }

    #[test]
    fn galaxys_args_are_refused_by_name_or_give_a_sound_request(
        text in harmed(lists().prop_map(|lists| json!({"request_ip_range": as_json(&lists), "common": {}}))),
    ) {
        let mut pod = pod(keys::GALAXY_ARGS, &text);
        match pod.translate_galaxy() {
            Ok(()) => {
                prop_assert!(pod.is_floating() && pod.request(None).is_ok());
                prop_assert!(pod.metadata.annotation(keys::REQUEST).is_none_or(|text| parse_request(text).is_ok()));
            }
            Err(refusal) => assert_names(&refusal, keys::GALAXY_ARGS),
        }
    }

    #[test]
    fn a_pod_owns_the_addresses_of_its_annotation(ips in vec(spelled_ip(), 0..4), prefix_len in 0..=32) {
        let entries: Value = ips.iter().map(|(_, text)| json!({"address": format!("{text}/{prefix_len}")})).collect();
        let meant: Vec<Address> = ips.iter().map(|(ip, _)| (*ip).into()).collect();
        prop_assert_eq!(pod(keys::ADDRESSES, &entries.to_string()).live().addresses.to_vec(), meant);
    }

    #[test]
    fn a_harmed_addresses_annotation_never_gives_a_pod_a_block(
        text in harmed(ip().prop_map(|ip| json!([{"address": format!("{ip}/24"), "gateway": ip, "vlan": 3}]))),
    ) {
        let live = pod(keys::ADDRESSES, &text).live();
        assert_can_be_adopted(&live);
        prop_assert!(live.addresses.iter().all(|address| !address.is_block()));
    }

    #[test]
    fn last_addresses_are_read_back_and_never_refuse_a_service(
        ips in vec(spelled_ip(), 0..=2), harmed in mutated(Just("10.96.0.5,fd00:96::5".to_owned())),
    ) {
        let (meant, texts): (Vec<Address>, Vec<String>) = ips.into_iter().map(|(ip, text)| (Address::from(ip), text)).unzip();
        for text in [texts.join(","), texts.join(", "), json!(texts).to_string()] {
            prop_assert_eq!(&last_addresses(&text), &meant);
        }
        prop_assert!(last_addresses(&harmed).iter().all(|address| !address.is_block()));
    }

    /// A name that was passed over would let the object draw from any pool.
    #[test]
    fn no_named_pool_is_dropped(text in mutated(vec(name(), 1..4).prop_map(|names| names.join(", ")))) {
        let letters = |text: &str| text.replace(|c: char| c == ',' || c.is_whitespace(), "");
        let pools = service_request(keys::POOL, &text)?.0.pools;
        let named = |name: &str| letters(name).is_empty() || pools.iter().any(|pool| pool == name.trim());
        prop_assert!(text.split(',').all(named));
        prop_assert!(pools.iter().all(|pool| !pool.is_empty() && pool == pool.trim()));
    }

    #[test]
    fn a_release_policy_is_obeyed_or_refused_by_name(text in mutated("OnDelete|WithWorkload|Never")) {
        let pod = pod(keys::RELEASE_POLICY, &text);
        let meant = text.parse::<Policy>().ok();
        prop_assert_eq!(pod.live().policy, meant);
        for request in [pod.request(None).map(|read| read.0), service_request(keys::RELEASE_POLICY, &text).map(|read| read.0)] {
            match request {
                Ok(request) => prop_assert!(request.policy == meant && (meant.is_some() || text.trim().is_empty())),
                Err(refusal) => assert_names(&refusal, keys::RELEASE_POLICY),
            }
        }
    }

    #[test]
    fn a_damaged_object_is_refused_by_field_or_asks_for_what_it_will_own(
        json in damaged(Just(stored_object())), kind in select(&Kind::ALL[..]),
    ) {
        read_scale(&json).entitlement();
        let read = match kind {
            Kind::Node => from_value(json).map(|node: NodeObject| (node.live(), node.request().map(|(request, demand)| Some((request, Some(demand.brought)))))),
            Kind::Service => from_value(json).map(|service: ServiceObject| (service.live(), service.request(None).map(|read| read.map(|(request, demand)| (request, Some(demand.numbers)))))),
            Kind::Pod => from_value(json).map(|pod: PodObject| (pod.live(), pod.request(None).map(|(request, _)| Some((request, None))))),
        };
        let Ok((live, request)) = read else { return Ok(()) };
        assert_can_be_adopted(&live);
        match request {
            Ok(Some((request, brought))) => {
                prop_assert_eq!(request.owner.to_string().parse(), Ok(live.owner));
                prop_assert!(brought.is_none_or(|brought| *brought == *live.addresses));
            }
            Ok(None) => {}
            Err(refusal) => {
                let places = ["spec.", "metadata.", "annotation ipam."];
                assert_names(&refusal, places.into_iter().find(|place| refusal.message.starts_with(place)).unwrap());
            }
        }
    }
}
