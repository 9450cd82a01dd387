use std::collections::BTreeMap;

use cadastre_core::{Kind, PoolKind};
use cadastre_uses::{
    Index,
    feed::{Change, Record, read_uses},
};
use serde_json::{Value, json};

use super::{
    bundle::Bundle,
    plan::{Conflicts, Plan},
    tests::{problems, read},
};

pub(super) const METALLB: &str = include_str!("../../../samples/metallb.yaml");
pub(super) const CILIUM: &str = include_str!("../../../samples/cilium.yaml");

/// The specs and the warnings, in a cluster with these Services.
fn imported(text: &str, services: &[Value]) -> (Vec<Value>, String) {
    let Bundle { pools, offers, mut problems, .. } = read(text);
    let (mut plan, mut index, stored) = (Plan::default(), Index::default(), BTreeMap::new());
    for service in services {
        Change::Put(Record::Object(read_uses(Kind::Service, &service.to_string()).unwrap())).apply_to(&mut index);
    }
    plan.add_pools(&mut index, &stored, pools, Conflicts::default(), &mut problems);
    plan.add_offers(&mut index, &stored, &offers, Conflicts::default(), &mut problems);
    assert_eq!(problems.into_sorted(), []);
    assert!(
        plan.pools.iter().all(|(new, _)| new.pool.id.kind == PoolKind::LoadBalancer && new.pool.id.name.len() < 64)
    );
    (plan.pools.into_iter().map(|(mut new, _)| new.object["spec"].take()).collect(), plan.warnings.join("\n"))
}

fn metallb(name: &str, spec: &Value) -> String {
    let metadata = json!({"name": name});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "metallb.io/v1beta1", "kind": "IPAddressPool", "metadata": metadata, "spec": spec})
    )
}

fn service(namespace: &str, name: &str, class: Option<&str>, address: &str) -> Value {
    json!({
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"type": "LoadBalancer", "loadBalancerClass": class},
        "status": {"loadBalancer": {"ingress": [{"ip": address}]}},
    })
}

#[test]
fn the_samples_keep_their_meaning() {
    let any_of =
        |key, values: [&str; 2]| json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]});
    let expected = json!([
        {
            "delivery": "MetalLB",
            "ranges": ["198.51.100.0/24", "203.0.113.10-203.0.113.19", "2001:db8:1::/120"],
            "exclude": ["198.51.100.0", "198.51.100.255"],
        },
        {
            "delivery": "MetalLB",
            "ranges": ["203.0.113.32/29"],
            "priority": 999_990,
            "namespaceSelector": any_of("kubernetes.io/metadata.name", ["outlet", "shop"]),
            "serviceSelector": any_of("tier", ["api", "web"]),
        },
        {"delivery": "MetalLB", "ranges": ["192.0.2.1"], "onRequest": true},
        {
            "delivery": "Cilium",
            "ranges": ["198.19.0.0/28", "198.19.0.32/31", "198.19.1.0/29", "198.19.2.1"],
            "exclude": ["198.19.0.0", "198.19.0.15"],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}},
            "serviceSelector": {"matchLabels": {"color": "blue"}},
        },
        {"delivery": "Cilium", "ranges": ["198.19.3.0/24"], "exclude": ["198.19.3.0", "198.19.3.255"], "disabled": true},
    ]);
    let (specs, warnings) = imported(&format!("{METALLB}---\n{CILIUM}"), &[]);
    assert_eq!((json!(specs), warnings.as_str()), (expected, ""));
}

#[test]
fn the_ends_of_a_cidr_are_given_unless_cilium_reserves_them() {
    for (version, setting, is_reserved, is_in_doubt) in [
        ("v2", "allowFirstLastIPs: No", true, false),
        ("v2", "allowFirstLastIPs: Yes", false, false),
        ("v2", "allowFirstLastIPs: \"Yes\"", false, false),
        ("v2", "", false, false),
        ("v2alpha1", "", false, true),
    ] {
        let text = CILIUM.replace("allowFirstLastIPs: \"No\"", setting).replace("/v2\n", &format!("/{version}\n"));
        let (specs, warnings) = imported(&text, &[]);
        assert_eq!(
            (specs[0]["exclude"].is_array(), warnings.contains("1.15")),
            (is_reserved, is_in_doubt),
            "{setting}"
        );
    }
}

#[test]
fn pools_are_tried_in_metallbs_order() {
    let best_first =
        [json!({"priority": 1}), json!({"priority": 50}), json!({"priority": i32::MAX}), json!({}), json!(null)];
    let priorities = best_first.map(|allocation| {
        let (specs, _) =
            imported(&metallb("a", &json!({"addresses": ["192.0.2.0/28"], "serviceAllocation": allocation})), &[]);
        specs[0]["priority"].as_i64().unwrap_or_default()
    });
    assert!(priorities.is_sorted_by(|a, b| a > b), "{priorities:?}");
}

#[test]
fn a_range_with_too_many_buggy_addresses_is_cut_short() {
    for (range, kept, exclusions) in
        [("10.0.0.0/16", "10.0.0.0/16", 257), ("10.0.0.0/8", "10.0.0.0-10.7.255.254", 2048)]
    {
        let (specs, warnings) = imported(&metallb("a", &json!({"addresses": [range], "avoidBuggyIPs": true})), &[]);
        assert_eq!((&specs[0]["ranges"], specs[0]["exclude"].as_array().unwrap().len()), (&json!([kept]), exclusions));
        assert_eq!(warnings.contains("from 10.7.255.255 on are left out"), range != kept, "{warnings}");
    }
}

#[test]
fn long_names_are_shortened_and_stay_apart() {
    let pool = |end: u8| {
        metallb(
            &format!("{}.{}{end}", "a".repeat(53), "b".repeat(20)),
            &json!({"addresses": [format!("192.0.2.{end}/32")]}),
        )
    };
    let (specs, warnings) = imported(&(pool(1) + &pool(2)), &[]);
    assert!(specs.len() == 2 && warnings.contains("its name is too long"), "{warnings}");
}

#[test]
fn the_live_services_tell_the_class_and_what_does_not_carry_over() {
    let (first, second, edge) = ("198.51.100.1", "198.51.100.2", Some("example.com/edge"));
    for (services, class, words) in [
        (vec![service("a", "x", edge, "10.1.1.1")], None, ""),
        (vec![service("a", "x", edge, first)], edge, ""),
        (
            vec![service("a", "x", edge, first), service("a", "y", edge, first), service("a", "z", None, second)],
            edge,
            "differ in loadBalancerClass",
        ),
        (
            vec![service("a", "x", None, first), service("b", "y", None, first)],
            None,
            "service/a/x and service/b/y on 198.51.100.1",
        ),
    ] {
        let (specs, warnings) = imported(METALLB, &services);
        assert!(specs.iter().all(|spec| spec["loadBalancerClass"].as_str() == class), "{specs:?}");
        assert!(warnings.contains(words) && warnings.is_empty() == words.is_empty(), "{warnings}");
    }
}

#[test]
fn a_manual_pool_yields_to_ours_wherever_that_is_in_the_input() {
    let spec = json!({"ranges": ["192.0.2.0/29"], "delivery": "MetalLB", "priority": 7});
    let ours = json!({"apiVersion": "ipam.cadastre.dev/v1", "kind": "LoadBalancerIPPool", "metadata": {"name": "edge"}, "spec": spec});
    let theirs = metallb("other", &json!({"addresses": ["192.0.2.0/28"], "autoAssign": false}));
    let (specs, warnings) = imported(&format!("{theirs}---\n{ours}\n"), &[]);
    assert_eq!(specs, [spec]);
    assert!(warnings.contains("stays as it is, without 192.0.2.8/29"), "{warnings}");
}

#[test]
fn each_mistake_and_each_thing_that_cannot_be_kept_is_named_at_its_line() {
    for (sample, from, to, line, words) in [
        (METALLB, "203.0.113.19", "203.0.113.9", 10, "runs backwards"),
        (METALLB, "avoidBuggyIPs", "avoidBuggyIps", 12, "there is no such field"),
        (METALLB, "[192.0.2.1/32]", "[]", 34, "it is empty"),
        (METALLB, "autoAssign: false", "autoAssign: \"false\"", 35, "true or false"),
        (METALLB, "priority: 10", "priority: -1", 22, "from 0 to"),
        (METALLB, "{tier: api}", "{zone: dmz}", 14, "Services that match any of [tier in (web)], [zone in (dmz)]"),
        (
            METALLB,
            "outlet]\n",
            "outlet]\n    namespaceSelectors: [{matchLabels: {a: b}}]\n",
            14,
            "give those namespaces one label",
        ),
        (METALLB, "203.0.113.32/29", "203.0.113.16/29", 14, "overlaps LoadBalancerIPPool general"),
        (METALLB, "name: costly", "name: Costly", 31, "is not a name"),
        (
            METALLB,
            "IPAddressPool\nmetadata:\n  name: shop",
            "AddressPool\nmetadata:\n  name: shop",
            15,
            "\"AddressPool\" cannot be imported",
        ),
        (CILIUM, "/v2\n", "/v3\n", 2, "it must be cilium.io/v2, cilium.io/v2alpha1"),
        (CILIUM, "\"No\"", "never", 7, "\"Yes\" or \"No\""),
        (CILIUM, "      stop", "    - stop", 12, "under one dash"),
        (CILIUM, "    - start: 198.19.1.0", "      start: 198.19.1.0", 10, "a block of their own"),
        (CILIUM, "198.19.2.1", "198.19.2.0/24", 13, "one address"),
        (CILIUM, "service.namespace", "service.name", 2, "selects by labels"),
    ] {
        let found = problems(sample.replace(from, to));
        assert!(
            matches!(&found[..], [(place, message)] if place.line == Some(line) && message.contains(words)),
            "{to}: {found:?}"
        );
    }
}
