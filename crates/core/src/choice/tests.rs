use super::*;
use crate::{
    FamilyPolicy, Labels, NodeDemand, NodeRules, NodeSelector, NodeTerm, Owner, Range, Requirement, Selector,
    ServiceCidr, ServiceDemand, ServiceRules, Space,
};

fn ranges(text: &str) -> RangeSet {
    text.split(' ').map(|range| range.parse::<Range>().unwrap()).collect()
}

fn requiring(keys: &[&str]) -> Selector {
    Selector::new(keys.iter().map(|key| Requirement::new(key, "Exists", &[]).unwrap()).collect())
}

fn node_pool(name: &str, cidrs: &str, size: u8, keys: &[&str]) -> Pool {
    let selector = (!keys.is_empty())
        .then(|| NodeSelector::new(vec![NodeTerm { labels: requiring(keys), ..NodeTerm::default() }]));
    Pool::new(
        name,
        ranges(cidrs),
        Rules::Node(NodeRules { block_sizes: vec![(Family::V4, size)], selector, cidrs: Vec::new() }),
    )
}

fn service_pool(name: &str, text: &str, namespace_keys: &[&str]) -> Pool {
    Pool::new(
        name,
        ranges(text),
        Rules::Service(ServiceRules { namespaces: requiring(namespace_keys), ..ServiceRules::default() }),
    )
}

fn cidr(name: &str, text: &str) -> ServiceCidr {
    ServiceCidr { name: name.into(), cidrs: ranges(text).iter().collect(), ready: true, made_for: None }
}

fn layout(pools: Vec<Pool>) -> Layout {
    Layout::new(pools, vec![cidr("kubernetes", "10.96.0.0/23 fd00:96::/112")], &RangeSet::default())
}

fn labels(keys: &[&str]) -> Labels {
    keys.iter().map(|key| ((*key).into(), String::new())).collect()
}

#[test]
fn node_pools_rank_by_the_five_steps_in_order() {
    let layout = layout(vec![
        node_pool("a-no-selector", "10.0.0.0/24", 24, &[]),
        node_pool("b-higher-address", "10.2.0.0/22", 24, &["y"]),
        node_pool("c-later-selector", "10.1.0.0/22", 24, &["y"]),
        node_pool("d-bigger-blocks", "10.3.0.0/22", 24, &["x"]),
        node_pool("e-more-blocks", "10.4.0.0/23", 25, &["y"]),
        node_pool("f-fewer-requirements", "10.5.0.0/23", 24, &["y"]),
        node_pool("g-best", "10.6.0.0/16", 24, &["y", "x"]),
        node_pool("h-unmatched", "10.7.0.0/24", 24, &["x", "y", "z"]),
    ]);
    let request =
        Request { labels: labels(&["x", "y"]), ..Request::new(Owner::node("n"), Demand::Node(NodeDemand::default())) };
    let ranked = candidates(&layout, &request).unwrap();
    assert_eq!(ranked.iter().map(|pool| &pool.id.name[..1]).collect::<String>(), "gfedcba");
    let reasons: Vec<_> = ranked.windows(2).take(5).map(|pair| outranked(pair[0], pair[1], &request)).collect();
    let expected = [
        "it matches more selector requirements",
        "it has fewer blocks in total",
        "its blocks are smaller",
        "its selector sorts first",
        "its first address is lower",
    ];
    assert_eq!(reasons, expected);
}

#[test]
fn the_order_of_requirements_does_not_change_a_selector() {
    assert_eq!(node_pool("p", "10.0.0.0/16", 24, &["x", "y"]), node_pool("p", "10.0.0.0/16", 24, &["y", "x"]));
}

#[test]
fn blocks_skip_service_ranges_other_pools_exclusions_and_node_addresses() {
    let nodes = Pool { exclude: ranges("10.96.3.9"), ..node_pool("nodes", "10.96.0.0/21", 24, &[]) };
    let layout = Layout::new(
        vec![nodes, service_pool("svc", "10.96.4.0/28", &[])],
        vec![cidr("kubernetes", "10.96.0.0/23")],
        &ranges("10.96.5.1"),
    );
    let (source, mut space) = (&layout.sources()[0], Space::<()>::default());
    let blocks =
        std::iter::from_fn(|| source.next_free(&space, None, None, &[]).inspect(|block| *space.occupy(*block)));
    assert_eq!(crate::list(blocks), "10.96.2.0/24, 10.96.6.0/24, 10.96.7.0/24");
}

#[test]
fn the_default_range_counts_overlaps_once_and_gives_the_static_band_last() {
    let terminating = ServiceCidr { ready: false, ..cidr("old", "10.44.0.0/24") };
    let cidrs = vec![cidr("kubernetes", "10.43.0.0/27"), cidr("same", "10.43.0.0/27"), terminating];
    let layout = Layout::new(vec![service_pool("svc", "10.43.0.19-10.43.0.30", &[])], cidrs, &RangeSet::default());
    let (source, mut space) = (layout.sources_of(None).next().unwrap(), Space::<()>::default());
    assert_eq!(source.capacity, 17);
    let first =
        std::iter::from_fn(|| source.next_free(&space, None, None, &[]).inspect(|address| *space.occupy(*address)));
    assert_eq!(crate::list(first.take(3)), "10.43.0.17, 10.43.0.18, 10.43.0.2");
}

#[test]
fn of_two_overlapping_service_pools_only_the_younger_is_closed() {
    let younger = Pool { created: 2, ..service_pool("a", "10.96.1.0/25", &[]) };
    let layout = layout(vec![younger, Pool { created: 1, ..service_pool("b", "10.96.1.0/28", &[]) }]);
    assert!(layout.pools()[0].fault.as_ref().unwrap().starts_with("10.96.1.0/28 overlaps ServiceIPPool b"));
    assert_eq!(layout.pools()[1].fault, None);
}

#[test]
fn a_pool_outside_the_service_cidrs_needs_ones_in_which_it_is_usable() {
    let pool = service_pool("svc", "10.96.1.0/28 10.97.0.0/24 10.98.0.4 10.99.0.10-10.99.0.20", &[]);
    assert_eq!(crate::list(layout(Vec::new()).service_cidrs_needed(&pool)), "10.97.0.0/24, 10.98.0.0/29, 10.99.0.0/27");
}

fn service(namespace: &str, demand: ServiceDemand) -> Request {
    Request {
        namespace_labels: labels(&[namespace]),
        ..Request::new(Owner::new(Kind::Service, namespace, "s"), Demand::Service(demand))
    }
}

#[test]
fn each_way_of_asking_for_a_wrong_number_has_its_own_reason() {
    let a = Pool { exclude: ranges("10.96.1.3"), ..service_pool("a", "10.96.1.0/28", &["a"]) };
    let layout = layout(vec![
        a,
        service_pool("b", "10.96.1.16/28", &["b"]),
        service_pool("sys", "10.96.1.32/28", &["kube-system"]),
    ]);
    for (namespace, number, expected) in [
        ("a", "10.96.1.2", None),
        ("a", "10.96.1.3", Some(Reason::Excluded)),
        ("a", "10.96.1.17", Some(Reason::OtherTenant)),
        ("a", "10.96.0.10", Some(Reason::OutOfRange)),
        ("c", "10.96.1.2", Some(Reason::OtherTenant)),
        ("c", "10.96.0.0", Some(Reason::OutOfRange)),
        ("c", "10.96.0.1", Some(Reason::Taken)),
        ("kube-system", "10.96.0.10", None),
    ] {
        let request =
            service(namespace, ServiceDemand { numbers: vec![number.parse().unwrap()], ..ServiceDemand::default() });
        assert_eq!(
            choose(&layout, &request, &[]).err().map(|refusal| refusal.reason),
            expected,
            "{namespace} asks for {number}"
        );
    }
}

#[test]
fn a_one_family_pool_serves_prefer_dual_stack_but_not_require() {
    let layout = layout(vec![service_pool("six", "fd00:96::100/120", &[])]);
    let sources = |family_policy| {
        let request = service("a", ServiceDemand { family_policy, ..ServiceDemand::default() });
        let choice = choose(&layout, &request, &[]).map_err(|refusal| refusal.reason)?;
        Ok(crate::list(choice.alternatives[0].iter().flat_map(|need| &need.sources)))
    };
    assert_eq!(sources(FamilyPolicy::SingleStack), Ok("ServiceIPPool six".into()));
    assert_eq!(sources(FamilyPolicy::PreferDualStack), Ok("ServiceIPPool six, the default Service range".into()));
    assert_eq!(sources(FamilyPolicy::RequireDualStack), Err(Reason::NoPool));
}
