use cadastre_core::{Labels, Requirement};
use proptest::prelude::*;

use super::*;

fn set(text: &str) -> RangeSet {
    text.split_whitespace().map(|range| range.parse::<Range>().unwrap()).collect()
}

fn read(keeper: Keeper, object: Value) -> TheirPool {
    let mut problems = Problems::default();
    let pool = keeper.read(&Document::named("it", object).objects()[0], &mut problems);
    assert_eq!(problems.into_sorted(), []);
    pool
}

#[test]
fn buggy_addresses_are_those_that_end_in_0_or_255() {
    for (ranges, expected) in [
        ("10.0.0.0/24", "10.0.0.0 10.0.0.255"),
        ("10.0.0.0/23", "10.0.0.0 10.0.0.255-10.0.1.0 10.0.1.255"),
        ("10.0.0.1-10.0.0.254 fd00::/112", ""),
        ("10.0.0.255", "10.0.0.255"),
        ("10.0.0.200-10.0.1.0", "10.0.0.255-10.0.1.0"),
        ("0.0.0.0/25 255.255.255.128/25", "0.0.0.0 255.255.255.255"),
    ] {
        assert_eq!(metallb::buggy_ips(&set(ranges)).collect::<RangeSet>(), set(expected), "{ranges}");
    }
}

#[test]
fn each_format_is_written_as_its_load_balancer_reads_it() {
    let addresses = set("192.0.2.1 192.0.2.8-192.0.2.10 2001:db8::/64");
    let specs = |keeper: Keeper| -> Vec<Value> {
        keeper.manifests("edge", "lb", &addresses).into_iter().map(|mut object| object["spec"].take()).collect()
    };
    assert_eq!(
        specs(Keeper::MetalLb)[0]["addresses"],
        json!(["192.0.2.1/32", "192.0.2.8-192.0.2.10", "2001:db8::/64"])
    );
    assert_eq!(
        specs(Keeper::Cilium)[0]["blocks"],
        json!([{"cidr": "192.0.2.1/32"}, {"start": "192.0.2.8", "stop": "192.0.2.10"}, {"cidr": "2001:db8::/64"}])
    );
    let calico: Vec<_> = specs(Keeper::Calico).iter().map(|spec| json!([spec["cidr"], spec["blockSize"]])).collect();
    assert_eq!(
        json!(calico),
        json!([["192.0.2.1/32", 32], ["192.0.2.8/31", 31], ["192.0.2.10/32", 32], ["2001:db8::/64", 122]])
    );
    for object in Keeper::Calico.manifests("edge", "lb", &addresses) {
        crate::names::object_name(object["metadata"]["name"].as_str().unwrap()).unwrap();
    }
}

fn selector() -> impl Strategy<Value = Selector> {
    let values = prop::sample::subsequence(vec!["1".to_owned(), "2".into()], 0..=2);
    let operator = prop::sample::select(&["In", "In", "In", "NotIn", "Exists", "DoesNotExist"][..]);
    prop::collection::vec(("[ab]", operator, values), 1..4).prop_map(|parts| {
        Selector::new(
            parts.iter().filter_map(|(key, operator, values)| Requirement::new(key, operator, values).ok()).collect(),
        )
    })
}

fn every_labelling() -> impl Iterator<Item = Labels> {
    (0..16).map(|number| {
        let labels = [("a", number % 4), ("b", number / 4)].into_iter().filter(|(_, value)| *value > 0);
        labels.map(|(key, value)| (key.into(), value.to_string())).collect()
    })
}

proptest! {
    #[test]
    fn what_is_exported_is_manual_and_has_exactly_the_addresses(runs in prop::collection::vec((0..600_u32, 0..300_u32), 1..5)) {
        let ip = |number: u32| std::net::IpAddr::from((0x0a00_0000 + number).to_be_bytes());
        let addresses: RangeSet = runs.iter().map(|(first, more)| Range::between(ip(*first), ip(first + more)).unwrap()).collect();
        for keeper in Keeper::ALL {
            let pools: Vec<_> = keeper.manifests("edge", "lb", &addresses).into_iter().map(|it| read(keeper, it)).collect();
            prop_assert!(pools.iter().all(|pool| pool.is_manual && pool.is_exported && pool.closed_because.is_none()));
            let given: RangeSet = pools.iter().flat_map(|pool| pool.among(&set("10.0.0.0/8")).iter().collect::<Vec<_>>()).collect();
            prop_assert_eq!(&given, &addresses);
        }
    }

    #[test]
    fn merged_selectors_match_what_the_alternatives_did(alternatives in prop::collection::vec(selector(), 1..4), ours in selector()) {
        let written = selectors::merged(&alternatives).into_iter().map(|it| json!({"it": selectors::to_json(&it)}));
        let merged: Vec<_> = written
            .map(|it| selectors::read(&Document::named("it", it).objects()[0].get("it"), &mut Problems::default()))
            .collect();
        for labels in every_labelling() {
            let matches = |any: &[Selector]| any.iter().any(|selector| selector.matches(&labels));
            prop_assert_eq!(matches(&merged), matches(&alternatives));
            prop_assert!(!selectors::cover(&alternatives, &ours) || !ours.matches(&labels) || matches(&alternatives));
        }
    }
}

proptest! {
    #[test]
    fn fuzzed_calico_pools_give_their_cidr_or_a_problem_and_are_open_only_to_services(
        spec in cadastre_fuzzing::damaged(cadastre_fuzzing::range().prop_map(|range| {
            json!({"cidr": range.text, "allowedUses": ["LoadBalancer"], "assignmentMode": "Manual", "disabled": false})
        })),
    ) {
        let mut problems = Problems::default();
        let document = Document::named("it", json!({"kind": "IPPool", "metadata": {"name": "p"}, "spec": spec}));
        let pool = Keeper::Calico.read(&document.objects()[0], &mut problems);
        if let Some(cidr) = spec["cidr"].as_str() {
            prop_assert_eq!(pool.ranges.len() + problems.into_sorted().len(), 1);
            prop_assert!(cidr.parse::<Range>().ok().is_none_or(|range| pool.ranges == [range]));
        }
        let is_for_services = spec["allowedUses"].as_array().is_some_and(|uses| uses.contains(&json!("LoadBalancer")));
        prop_assert_eq!(pool.closed_because.is_none(), is_for_services && spec["disabled"] != true);
    }
}
