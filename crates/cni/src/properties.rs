//! What holds for any input.

use std::collections::BTreeSet;
use std::net::IpAddr;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::decide::{Action, decide};
use crate::error::Error;
use crate::protocol::{ADDRESSES, CAPABILITY, VERSIONS};

const COMMANDS: &[&str] = &["ADD", "DEL", "CHECK", "GC", "STATUS", "VERSION", ""];
const PLACES: &[&str] = &[
    "",
    "/cniVersion",
    "/ipam",
    "/ipam/routes",
    "/ipam/routes/0",
    "/ipam/routes/0/dst",
    "/ipam/dns",
    "/ipam/delegate",
    "/ipam/delegate/type",
    "/prevResult",
    "/prevResult/ips",
    "/prevResult/ips/0",
    "/runtimeConfig",
    "/runtimeConfig/io.kubernetes.cri.pod-annotations",
    "/runtimeConfig/io.kubernetes.cri.pod-annotations/ipam.cadastre.dev~1addresses",
];

fn any_json() -> impl Strategy<Value = Value> {
    let text = prop_oneof![".{0,12}", "[0-9a-f:./]{0,20}", Just("10.9.0.10/24".to_owned())];
    let leaf = prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), text.prop_map(Value::from)];
    leaf.prop_recursive(3, 16, 3, |inner| {
        let key = select(&["address", "gateway", "type", "dst", "other"][..]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn config(annotation: &str) -> Value {
    json!({
        "cniVersion": "1.1.0",
        "ipam": {"routes": [{"dst": "0.0.0.0/0"}], "dns": {}, "delegate": {"type": "host-local"}},
        "prevResult": {"ips": [{"address": "10.9.0.10/24"}]},
        "runtimeConfig": {CAPABILITY: {ADDRESSES: annotation}},
    })
}

fn run(command: &str, config: &Value) -> Result<Action, Error> {
    decide(command, |_| true, config.to_string().as_bytes())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn arbitrary_bytes_get_an_error_result(input: Vec<u8>, command in select(&COMMANDS[..5])) {
        let result = decide(command, |_| true, &input).unwrap_err().to_result(command, &input);
        prop_assert!(result["code"] == 6 || result["code"] == 1, "{result}");
        prop_assert!(result["cniVersion"].is_string());
    }

    #[test]
    fn damage_anywhere_yields_no_other_address_and_no_path_as_delegate(
        place in select(PLACES), damage in any_json(), command in select(COMMANDS),
    ) {
        let mut config = config(r#"[{"address": "10.9.0.10/24"}]"#);
        *config.pointer_mut(place).unwrap() = damage;
        match run(command, &config) {
            Ok(Action::Answer(result)) if command == "ADD" => {
                prop_assert_eq!(&result["ips"], &json!([{"address": "10.9.0.10/24"}]));
            }
            Ok(Action::Delegate { plugin, .. }) => prop_assert!(!plugin.contains('/')),
            _ => {}
        }
    }

    #[test]
    fn a_pod_with_any_annotation_is_never_added_by_the_delegate_and_can_always_be_deleted(
        annotation in prop_oneof![".*", any_json().prop_map(|json| json.to_string())],
    ) {
        let config = config(&annotation);
        prop_assert!(matches!(run("ADD", &config), Ok(Action::Answer(_)) | Err(Error::Annotation(_))));
        prop_assert!(matches!(run("DEL", &config), Ok(Action::Delegate { .. })), "DEL was not delegated");
    }

    #[test]
    fn add_returns_the_assigned_addresses_in_order_and_check_accepts_them(
        addresses in any::<BTreeSet<IpAddr>>(), length in 0..=32, version in select(&VERSIONS[2..]),
    ) {
        prop_assume!(!addresses.is_empty());
        let assigned: Vec<_> = addresses.iter().rev().map(|address| format!("{address}/{length}")).collect();
        let annotation: Value = assigned.iter().map(|address| json!({"address": address, "vlan": 3})).collect();
        let mut config = config(&annotation.to_string());
        config["cniVersion"] = json!(version);
        let Ok(Action::Answer(result)) = run("ADD", &config) else { panic!("ADD gave no result") };
        let given = result["ips"].as_array().unwrap().iter().map(|ip| ip["address"].as_str().unwrap());
        prop_assert_eq!(given.collect::<Vec<_>>(), assigned);
        config["prevResult"] = result;
        prop_assert_eq!(run("CHECK", &config).unwrap(), Action::Succeed);
    }
}
