//! What holds for any annotation that a delivery adds to.

use cadastre_api::{PoolRecord, keys};
use cadastre_core::PoolKind;
use cadastre_fuzzing::{damaged, mutated, name};
use cadastre_ledger::plan::{Pick, PickSource};
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, from_value, json};

use super::super::delivery;
use crate::object::Meta;

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";

/// What `delivery` makes of the pod's own annotation `key`. A create must foresee any refusal.
fn delivered(delivery: &str, key: &str, text: &str) -> Option<Value> {
    let pod: Meta = from_value(json!({"namespace": "a", "annotations": {key: text}})).unwrap();
    let pool = json!({"metadata": {"name": "net"}, "spec": {"subnet": "10.9.0.0/24", "delivery": delivery}});
    let pool = PoolRecord::read(PoolKind::Pod, &pool).pool.into();
    let given =
        [Pick { address: "10.9.0.10".parse().unwrap(), pool: Some(pool), source: PickSource::Named, position: 0 }];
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

/// What is written beside `addresses` on a pod with its own annotations, for these addresses from pools of one spec.
fn written(spec: &Value, own: &Value, addresses: &[&str]) -> Value {
    let pod: Meta = from_value(json!({"namespace": "a", "annotations": own})).unwrap();
    let pick = |address: &&str| {
        let mut pool = json!({"metadata": {"name": "net"}, "spec": spec});
        pool["spec"]["subnet"] = json!(if address.contains(':') { "fd00::/64" } else { "10.9.0.0/24" });
        let pool = Some(PoolRecord::read(PoolKind::Pod, &pool).pool.into());
        Pick { address: address.parse().unwrap(), pool, source: PickSource::Named, position: 0 }
    };
    let picks: Vec<Pick> = addresses.iter().map(pick).collect();
    delivery::annotations(&pod, &picks).unwrap().into_iter().filter(|(key, _)| *key != keys::ADDRESSES).collect()
}

#[test]
fn kube_ovn_gets_ipv4_first_and_the_subnet_if_the_pool_names_one() {
    for (network, subnet) in [(json!(null), json!(null)), (json!("db"), json!("db")), (json!("a/b"), json!(null))] {
        let found = written(&json!({"delivery": "KubeOVN", "network": network}), &json!({}), &["fd00::a", "10.9.0.10"]);
        assert_eq!(found["ovn.kubernetes.io/ip_address"], "10.9.0.10,fd00::a");
        assert_eq!(found["ovn.kubernetes.io/logical_switch"], subnet);
    }
}

#[test]
fn galaxy_is_told_the_network_unless_the_pod_names_its_own() {
    for (network, own, expected) in [
        (None, "", Some("galaxy-k8s-vlan")),
        (Some("floating"), " ", Some("floating")),
        (Some("floating"), "floating", Some("floating")),
        (Some("Vlan_3"), "", Some(r#"[{"name":"Vlan_3"}]"#)),
        (None, "galaxy-flannel,galaxy-k8s-sriov", None),
    ] {
        let found =
            written(&json!({"delivery": "Galaxy", "network": network}), &json!({NETWORKS: own}), &["10.9.0.10"]);
        assert_eq!(found[NETWORKS].as_str(), expected, "{network:?} beside {own:?}");
    }
}

#[test]
fn networks_are_read_as_multus_reads_them() {
    for text in ["a/b/c", "a@b@c", "a/", r#""net""#, "net,[{}]"] {
        assert_eq!(delivered("Multus", NETWORKS, text), None, "{text}");
    }
    let in_its_own_namespace = delivered("Multus", NETWORKS, r#"[{"name": "net", "namespace": ""}]"#);
    assert_eq!(in_its_own_namespace, Some(json!([{"name": "net", "namespace": "", "ips": ["10.9.0.10/24"]}])));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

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
