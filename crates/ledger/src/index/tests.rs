use cadastre_core::{LiveDetail, NodeFacts, PodFacts};

use super::*;
use crate::Stored;

fn live(owner: &str, addresses: &[&str], detail: LiveDetail) -> Record {
    let (owner, addresses) = (owner.parse().unwrap(), addresses.iter().map(|text| text.parse().unwrap()).collect());
    let (uid, tokens) = Default::default();
    Record::Live(Arc::new(Live { owner, uid, addresses, tokens, policy: None, deleted: None, detail }))
}

fn deployment() -> Workload {
    let [api_version, kind, namespace, name] = ["apps/v1", "Deployment", "a", "web"].map(String::from);
    Workload { api_version, kind, namespace, name, stable_names: false }
}

#[test]
fn a_claim_is_surplus_once_its_workloads_entitlement_ranks_before_it() {
    let mut index = Index::default();
    let claims = ["10.9.0.1", "10.9.0.2", "10.9.0.3", "10.9.0.4", "fd00::1"].map(|address| {
        let claim = Claim::new(address.parse().unwrap(), None, Origin::Assigned);
        let claim = Claim { workload: Some(deployment()), owner_seen: true, ..claim };
        let stored = Stored { claim: claim.clone(), uid: String::new(), revision: 1, created: 0 };
        index.apply(Change::Put(Record::Claim(Arc::new(stored))));
        claim
    });
    let surplus = |index: &Index, most| claims.each_ref().map(|claim| index.is_surplus(claim, most));
    assert_eq!(surplus(&index, 4), [false; 5]);
    assert_eq!(surplus(&index, 3), [false, false, false, true, false]);
    assert_eq!(surplus(&index, 0), [true; 5]);
    index.apply(Change::Put(live("pod/a/web-x", &["10.9.0.4"], LiveDetail::Pod(PodFacts::default()))));
    assert_eq!(surplus(&index, 3)[..3], [false, false, true]);
}

#[test]
fn what_runs_in_a_workload_or_group_follows_pods_and_claims_in_either_order() {
    let workload = deployment();
    let claim = |group: &str, revision| {
        let claim = Claim::new("10.9.0.1".parse().unwrap(), "pod/a/web-x".parse().ok(), Origin::Assigned);
        let claim = Claim { workload: Some(workload.clone()), group: Some(group.into()), ..claim };
        Record::Claim(Arc::new(Stored { claim, uid: String::new(), revision, created: 0 }))
    };
    let pod = || live("pod/a/web-x", &["10.9.0.1"], LiveDetail::Pod(PodFacts::default()));
    let mut index = Index::default();
    for (step, (change, expected)) in [
        (Change::Put(claim("blue", 1)), [0, 0, 0]),
        (Change::Put(pod()), [1, 1, 0]),
        (Change::Put(claim("green", 2)), [1, 0, 1]),
        (Change::Remove(claim("green", 3)), [0, 0, 0]),
        (Change::Put(claim("blue", 4)), [1, 1, 0]),
        (Change::Remove(pod()), [0, 0, 0]),
    ]
    .into_iter()
    .enumerate()
    {
        index.apply(change);
        let [blue, green] = ["blue", "green"].map(|group| index.occupied_in_group(group).count());
        assert_eq!([index.running_in_workload(&workload).count(), blue, green], expected, "step {step}");
    }
    assert!(index.occupied.is_empty());
}

#[test]
fn a_node_is_found_at_either_end_of_a_block_and_not_beside_it() {
    let mut index = Index::default();
    for (name, ip) in [("node/a", "10.0.1.0"), ("node/b", "10.0.3.255"), ("node/c", "fd00::1")] {
        let facts = NodeFacts { own_ips: vec![ip.parse().unwrap()], ..NodeFacts::default() };
        index.apply(Change::Put(live(name, &[], LiveDetail::Node(facts))));
    }
    for (block, names) in [
        ("10.0.0.0/24", ""),
        ("10.0.1.0/24", "a"),
        ("10.0.1.0/32", "a"),
        ("10.0.2.0/24", ""),
        ("10.0.3.0/24", "b"),
        ("10.0.0.0/16", "ab"),
        ("10.0.4.0/24", ""),
        ("fd00::/64", "c"),
    ] {
        let found: String =
            index.nodes_at(block.parse::<Address>().unwrap()).map(|(node, _)| node.owner.name()).collect();
        assert_eq!(found, names, "{block}");
    }
}
