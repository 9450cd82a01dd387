use cadastre_fuzzing::{damaged, pool_spec};
use proptest::{prelude::*, sample::select};
use serde_json::json;

use super::*;

/// The errors, and then the pools that were judged.
fn judged(files: &[&str]) -> (Vec<String>, Vec<String>) {
    let mut problems = Problems::default();
    let parse = |(name, text): (&str, &&str)| files::parse(&name.into(), text.as_bytes(), &mut problems);
    let documents: Vec<Document> = ["a", "b"].into_iter().zip(files).flat_map(parse).collect();
    let judge = Judge::of(&documents, &["10.96.0.0/16".parse().unwrap()], problems);
    let errors = judge.problems.into_sorted().into_iter().map(|(place, message)| format!("{place}: {message}"));
    (errors.collect(), judge.pools.keys().map(ToString::to_string).collect())
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let head = "apiVersion: ipam.cadastre.dev/v1\nkind: LoadBalancerIPPool\nmetadata: {name: a}\n";
    for (text, words) in [
        (
            format!("{head}spec:\n  ranges:\n  - 10.0.0.0/24\n  - 10.0.1.5/24"),
            "a, line 7: spec.ranges[1]: 10.0.1.5/24 has host bits set",
        ),
        (
            format!("{head}spec:\n  ranges: [10.96.0.0/24]"),
            "a, line 4: LoadBalancerIPPool a: 10.96.0.0/24 overlaps ServiceCIDR kubernetes",
        ),
        (format!("{head}spec:\nranges: [10.0.0.0/24]"), "indent it under spec"),
        (head.replace("name: a", "name: a, labelz: {}"), "a, line 3: metadata.labelz: there is no such field"),
        (head.replace("IPPool", "Pool"), "a, line 2: kind: \"LoadBalancerPool\" is not a kind of pool"),
        ("pool:\n  node: {}".into(), "a, line 1: pool: the chart has no such value"),
        ("pools:\n  lb:\n    a: {ranges: [10.0.0.0/24]}".into(), "a, line 2: pools.lb: the chart has no such value"),
        ("pools:\n  node: [a]".into(), "a, line 2: pools.node: it must be a set of fields"),
        ("pools:\n  pod:\n    A_b: {subnet: 10.0.0.0/24}".into(), "a, line 3: pools.pod.A_b: \"A_b\" is not a name"),
        ("services:\n  defaultRange: {maxHold: soon}".into(), "a, line 2: services.defaultRange: spec.maxHold"),
        ("just words".into(), "a, line 1: it must be a set of fields"),
    ] {
        let (errors, _) = judged(&[&text]);
        assert!(errors.iter().any(|error| error.contains(words)), "{words:?} is not in {errors:?}");
    }
}

#[test]
fn later_values_override_earlier_ones_as_in_helm() {
    let base = "pools:\n  pod:\n    a: {subnet: 10.0.0.0/24}\n    b: {subnet: 10.0.0.0/25}\n    c: {}";
    assert!(judged(&[base]).0[0].contains("a, line 4: PodIPPool b: 10.0.0.0/25 overlaps PodIPPool a"));
    assert_eq!(judged(&[base, "pools: {pod: {b: null}}"]), (vec![], vec!["PodIPPool a".into()]));
    let (errors, _) = judged(&[base, "pools: {pod: {b: null, a: {gateway: 10.1.0.1}}}"]);
    assert_eq!(errors, ["a, line 3, b, line 1: gateway is outside subnet; correct one of them"]);
}

#[test]
fn the_charts_own_values_and_other_objects_pass() {
    let values = include_str!("../../../../../charts/cadastre/values.yaml");
    assert_eq!(judged(&[values, "{apiVersion: v1, kind: Namespace, metadata: {name: a}}"]), (vec![], vec![]));
}

#[test]
fn a_pool_that_will_never_draw_is_warned_of() {
    let text = "pools: {loadBalancer: {a: {growFrom: [{netboxPrefix: 10.96.0.0/20, prefixLength: 28}]}}}";
    let documents = files::parse(&"a".into(), text.as_bytes(), &mut Problems::default());
    let judge = Judge::of(&documents, &["10.96.0.0/16".parse().unwrap()], Problems::default());
    let expected = [
        "a, line 1: a has growFrom, and draws nothing without netbox.url",
        "a, line 1: the NetBox prefix 10.96.0.0/20 lies in ServiceCIDR kubernetes, so LoadBalancerIPPool a draws nothing from it",
    ];
    assert_eq!(judge.warnings, expected);
}

/// A sound pool of each kind, as a manifest and as the chart's values, and a pool that grows.
fn sound_files() -> Vec<Value> {
    let both_forms = |(kind, key): (&str, &str)| {
        let spec = pool_spec(kind);
        let manifest =
            json!({"apiVersion": "ipam.cadastre.dev/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        [manifest, json!({"pools": {key: {"a": spec}}})]
    };
    let kinds = [
        ("NodeCIDRPool", "node"),
        ("ServiceIPPool", "service"),
        ("PodIPPool", "pod"),
        ("LoadBalancerIPPool", "loadBalancer"),
    ];
    let growth = json!({"netboxPrefix": "10.8.0.0/16", "prefixLength": 28, "whenUsedOver": 0.5, "maxRanges": 4});
    let growing = json!({"pools": {"loadBalancer": {"a": {"growFrom": [growth]}}}});
    kinds.into_iter().flat_map(both_forms).chain([growing]).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(500))]

    #[test]
    fn a_damaged_file_passes_or_is_refused_with_a_line(file in damaged(select(sound_files()))) {
        let (errors, _) = judged(&[&format!("{file:#}")]);
        prop_assert!(errors.iter().all(|error| error.starts_with("a, line ")), "{errors:?}");
    }
}
