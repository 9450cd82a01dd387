//! What is read from a pod and from its workload.

use cadastre_core::Scale;
use serde_json::{from_value, json};

use super::{parse_request, read_scale, workload};

#[test]
fn a_pods_workload_is_suggested_by_its_metadata() {
    for (name, prefix, kind, owner, expected) in [
        ("web-5d8f-x2x4z", "web-5d8f-", "ReplicaSet", "web-5d8f", ("Deployment a/web", false)),
        ("db-0", "db-", "StatefulSet", "db", ("StatefulSet a/db", true)),
        ("pg-1", "", "Cluster", "pg", ("Cluster a/pg", true)),
        ("app-x2x4z", "app-", "CloneSet", "app", ("CloneSet a/app", false)),
    ] {
        let references = json!([{"apiVersion": "x/v1", "kind": kind, "name": owner, "controller": true}]);
        let labels = json!({"pod-template-hash": "5d8f"});
        let metadata = json!({"name": name, "generateName": prefix, "namespace": "a", "labels": labels, "ownerReferences": references});
        let pod = from_value(metadata).unwrap();
        let workload = workload::suggested_workload(&pod, &workload::controller_of(&pod).unwrap().unwrap());
        assert_eq!((workload.to_string().as_str(), workload.stable_names), expected);
    }
}

#[test]
fn surge_rounds_up_as_the_deployment_controller_does() {
    let deployment = json!({"spec": {"replicas": 2, "strategy": {"rollingUpdate": {"maxSurge": "25%"}}}});
    assert_eq!(read_scale(&deployment), Scale { replicas: Some(2), surge: 1, ..Scale::default() });
}

#[test]
fn gaps_count_as_stated_only_if_each_can_be_read() {
    for (listed, expected) in [
        (json!([7, "1-3", 2, "3 - 4"]), Some(vec![1..=4, 7..=7])),
        (json!([]), Some(vec![])),
        (json!([1, "many"]), None),
        (json!(["5-3"]), None),
        (json!([-1]), None),
        (json!(null), None),
    ] {
        assert_eq!(read_scale(&json!({"spec": {"reserveOrdinals": listed}})).gaps, expected, "{listed}");
    }
    assert_eq!(read_scale(&json!({"apiVersion": "apps/v1"})).gaps, Some(vec![]));
}

#[test]
fn a_bad_request_annotation_is_refused_with_its_cause() {
    for (text, cause) in [
        (r#"["10.0.0.1"]"#.to_owned(), "list of lists"),
        ("[[]]".into(), "a list has 0 ranges"),
        (r#"[["10.0.0.9-10.0.0.1"]]"#.into(), "backwards"),
        (json!(vec![["10.0.0.1"]; 9]).to_string(), "the limit is 8"),
        (" ".repeat(16 * 1024 + 1), "the limit is 16384"),
    ] {
        assert!(parse_request(&text).unwrap_err().contains(cause), "{cause}");
    }
}

#[test]
fn a_reference_to_a_built_in_workload_is_followed_only_if_that_is_the_controller() {
    for (api_version, controller, expected) in
        [("apps/v1", true, true), ("apps/v1", false, false), ("x/v1", false, true)]
    {
        let reference =
            json!({"apiVersion": api_version, "kind": "Any", "name": "it", "uid": "1", "controller": controller});
        let owner = serde_json::from_value(json!({"ownerReferences": [reference]})).unwrap();
        assert_eq!(super::workload::read_link(&owner, "a").controller.is_some(), expected, "{reference}");
    }
}
