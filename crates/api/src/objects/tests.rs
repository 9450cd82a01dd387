use cadastre_core::{Scale, list};
use serde_json::{Value, from_value, json};

use super::*;

fn service(spec: &Value) -> ServiceObject {
    from_value(json!({"metadata": {"name": "s", "namespace": "a", "labels": null}, "spec": spec})).unwrap()
}

#[test]
fn only_updates_that_gain_an_address_make_a_request() {
    let single = json!({"clusterIP": "10.0.0.5", "clusterIPs": ["10.0.0.5"], "ipFamilyPolicy": "SingleStack"});
    let prefers = json!({"clusterIP": "10.0.0.5", "clusterIPs": ["10.0.0.5"], "ipFamilyPolicy": "PreferDualStack"});
    let external = json!({"type": "ExternalName"});
    for (stored, new, asks) in [
        (&single, &single, false),
        (&single, &json!({}), false),
        (&single, &external, false),
        (&single, &prefers, true),
        (&prefers, &prefers, false),
        (&prefers, &json!({"type": "NodePort"}), true),
        (&single, &json!({"type": "NodePort"}), false),
        (&prefers, &json!({"ipFamilies": ["IPv4", "IPv6"]}), true),
        (&external, &json!({"type": "ClusterIP"}), true),
        (&external, &json!({"clusterIP": "None"}), false),
        (&json!({"clusterIP": "None"}), &json!({"ipFamilyPolicy": "RequireDualStack"}), false),
    ] {
        assert_eq!(service(new).request(Some(&service(stored))).unwrap().is_some(), asks, "{stored} to {new}");
    }
}

#[test]
fn a_nodes_singular_field_wins_as_it_does_in_the_api_server() {
    let node = json!({"metadata": {"name": "n"}, "spec": {"podCIDR": "10.1.0.0/24", "podCIDRs": ["10.2.0.0/24"]}});
    assert_eq!(list(from_value::<NodeObject>(node).unwrap().live().addresses), "10.1.0.0/24");
}

#[test]
fn a_pods_workload_is_found_without_reading_it() {
    for (name, prefix, kind, owner, expected) in [
        ("web-5d8f-x2x4z", "web-5d8f-", "ReplicaSet", "web-5d8f", ("Deployment a/web", false)),
        ("db-0", "db-", "StatefulSet", "db", ("StatefulSet a/db", true)),
        ("pg-1", "", "Cluster", "pg", ("Cluster a/pg", true)),
        ("app-x2x4z", "app-", "CloneSet", "app", ("CloneSet a/app", false)),
    ] {
        let references = json!([{"apiVersion": "x/v1", "kind": kind, "name": owner, "controller": true}]);
        let labels = json!({"pod-template-hash": "5d8f"});
        let metadata = json!({"name": name, "generateName": prefix, "namespace": "a", "labels": labels, "ownerReferences": references});
        let workload = workload::workload_of(&from_value(metadata).unwrap()).unwrap();
        assert_eq!((workload.to_string().as_str(), workload.stable_names), expected);
    }
}

#[test]
fn surge_rounds_up_as_the_deployment_controller_does() {
    let deployment = json!({"spec": {"replicas": 2, "strategy": {"rollingUpdate": {"maxSurge": "25%"}}}});
    assert_eq!(read_scale(&deployment), Scale { replicas: Some(2), surge: 1, first_ordinal: 0 });
}

#[test]
fn a_bad_request_annotation_is_refused_with_its_cause() {
    for (text, cause) in [
        (r#"["10.0.0.1"]"#.to_owned(), "list of lists"),
        ("[[]]".into(), "a list has 0 ranges"),
        (r#"[["10.0.0.9-10.0.0.1"]]"#.into(), "backwards"),
        (json!(vec![["10.0.0.1"]; 9]).to_string(), "the limit is 8"),
        (" ".repeat(MOST_REQUEST_BYTES + 1), "the limit is 16384"),
    ] {
        assert!(parse_request(&text).unwrap_err().contains(cause), "{cause}");
    }
}
