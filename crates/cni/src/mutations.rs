//! What holds for a valid configuration or annotation that has been harmed a little.

use std::net::IpAddr;

use cadastre_fuzzing::{damaged, mutated};
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use crate::decide::{Action, decide};
use crate::protocol::{ADDRESSES, CAPABILITY};

fn assigned() -> Value {
    json!([{"address": "10.9.0.10/24", "gateway": "10.9.0.1", "vlan": 3}, {"address": "fd00:9::a/64", "shared": true}])
}

fn dual_stack(annotation: String) -> Value {
    json!({
        "cniVersion": "1.0.0",
        "name": "net",
        "ipam": {
            "type": "cadastre-cni",
            "probe": {"waitMs": 200},
            "routes": [{"dst": "10.0.0.0/8", "gw": "10.9.0.1"}, {"dst": "::/0"}],
            "delegate": {"type": "host-local", "ranges": [[{"subnet": "10.1.0.0/24"}]]},
        },
        "runtimeConfig": {CAPABILITY: {ADDRESSES: Value::String(annotation)}},
    })
}

fn input() -> impl Strategy<Value = String> {
    let text = |json: Value| json.to_string();
    let annotation = prop_oneof![mutated(Just(text(assigned()))), damaged(Just(assigned())).prop_map(text)];
    let whole = dual_stack(text(assigned()));
    prop_oneof![
        annotation.prop_map(dual_stack).prop_map(text),
        mutated(Just(text(whole.clone()))),
        damaged(Just(whole)).prop_map(text),
    ]
}

/// The address and prefix length of each entry, as the standard library reads them.
fn addresses(entries: &Value) -> Vec<(IpAddr, u8)> {
    let read = |entry: &Value| {
        // Serde also takes a struct from a list of its fields.
        let (ip, length) = entry["address"].as_str().or(entry[0].as_str()).unwrap().split_once('/').unwrap();
        (ip.parse().unwrap(), length.parse().unwrap())
    };
    entries.as_array().unwrap().iter().map(read).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_pod_gets_all_of_its_annotation_or_an_error_that_says_where_to_look(
        input in input(), command in select(&["ADD", "ADD", "DEL"][..]),
    ) {
        let sent: Value = serde_json::from_str(&input).unwrap_or_default();
        let annotation = &sent["runtimeConfig"][CAPABILITY][ADDRESSES];
        match decide(command, |_| true, input.as_bytes()) {
            Ok(Action::Answer(result) | Action::AnswerUnlessTaken { result, .. }) => {
                prop_assert_eq!(addresses(&result["ips"]), addresses(&serde_json::from_str(annotation.as_str().unwrap())?));
                prop_assert_eq!(&result["cniVersion"], &sent["cniVersion"]);
            }
            Ok(Action::Delegate { config, .. }) => {
                prop_assert!(command == "DEL" || annotation.is_null());
                prop_assert_eq!(&config["ipam"], &sent["ipam"]["delegate"]);
            }
            Ok(Action::Succeed) => prop_assert!(command == "DEL" && sent["ipam"]["delegate"].is_null()),
            Err(error) => {
                let message = error.to_string();
                let places = [ADDRESSES, CAPABILITY, "cniVersion", "ipam:", "ipam.routes", "ipam.probe", "ipam.delegate", "JSON object"];
                prop_assert!(places.iter().any(|place| message.contains(place)), "{message}");
            }
        }
    }
}
