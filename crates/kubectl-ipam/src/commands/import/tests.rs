use cadastre_core::{Origin, Policy};
use cadastre_uses::Index;
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use super::{
    bundle::Bundle,
    formats,
    plan::Plan,
    service_cidrs,
    their_pools_tests::{CILIUM, METALLB},
};
use crate::{entry::claim_json, files};

const OWN: &str = include_str!("../../../samples/cadastre.yaml");
const CLUSTER_CIDRS: &str = include_str!("../../../samples/clustercidrs.yaml");
const SERVICE_CIDRS: &str = include_str!("../../../samples/servicecidrs.yaml");
const GALAXY: &str = include_str!("../../../samples/galaxy.yaml");

pub(super) fn read(bytes: impl AsRef<[u8]>) -> Bundle {
    let mut bundle = Bundle { galaxy_delivery: "Galaxy", ..Bundle::default() };
    let documents = files::parse(&"f".into(), bytes.as_ref(), &mut bundle.problems);
    formats::read(&mut bundle, &documents);
    bundle
}

fn specs(text: &str) -> Vec<Value> {
    let bundle = read(text);
    assert_eq!(bundle.problems.into_sorted(), []);
    bundle.pools.into_iter().map(|mut new| new.object["spec"].take()).collect()
}

/// As on an empty cluster.
pub(super) fn problems(bytes: impl AsRef<[u8]>) -> Vec<(files::Place, String)> {
    let Bundle { service_cidrs, pools, offers, claims, mut problems, .. } = read(bytes);
    let (mut plan, mut index) = (Plan::default(), Index::default());
    let (stored, conflicts) = Default::default();
    service_cidrs::add_to_plan(&mut plan, &mut index, service_cidrs, &mut problems);
    plan.add_pools(&mut index, &stored, pools, conflicts, &mut problems);
    plan.add_offers(&mut index, &stored, &offers, conflicts, &mut problems);
    plan.add_claims(&index, claims, conflicts, &mut problems);
    plan.review_claims(&index, true);
    problems.into_sorted()
}

#[test]
fn ranges_are_respelled_as_the_crds_take_them() {
    let specs = specs(OWN);
    assert_eq!(specs[0]["ipv6"]["cidrs"], json!(["fd00:244::/48"]));
    assert_eq!(specs[1]["ranges"], json!(["10.96.1.10-10.96.1.99", "10.96.2.0/24"]));
    assert_eq!(read(OWN).claims[0].1.origin, Origin::Reserved);
}

#[test]
fn host_bits_become_a_prefix_length_in_each_family() {
    let specs = specs(CLUSTER_CIDRS);
    assert_eq!([&specs[0]["ipv4"]["blockSize"], &specs[0]["ipv6"]["blockSize"]], [26, 122]);
    assert_eq!(specs[0]["nodeSelector"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"], json!(["edge"]));
    assert_eq!(specs[1], json!({"ipv4": {"cidrs": ["10.251.0.0/16"], "blockSize": 24}}));
}

#[test]
fn galaxys_keys_and_policies_keep_their_meaning() {
    assert_eq!(specs(GALAXY)[1]["nodeSubnets"], json!(["10.8.1.0/24"]));
    let others = ["pool__blue_sts_a_b_b-1", "NULL_a_NULL_bare", "tapp_a_t_t-0"].map(|key| {
        format!("---\n{}\n", json!({"kind": "FloatingIP", "metadata": {"name": "10.9.0.30"}, "spec": {"key": key}}))
    });
    let claims = read(format!("{GALAXY}{}", others.concat())).claims;
    let read = claims.iter().map(|(_, claim)| {
        (
            claim.holder(),
            claim.placement.workload.as_deref().map_or("", |workload| &workload.kind),
            claim.policy,
            claim.tenure.is_imported(),
        )
    });
    let expected = [
        ("pod/shop/db-0", "StatefulSet", Policy::WithWorkload, true),
        ("pod/shop/web-5d-abcde", "Deployment", Policy::OnDelete, true),
        ("Deployment shop/api", "Deployment", Policy::Never, true),
        ("group blue", "", Policy::Never, true),
        ("no one", "", Policy::OnDelete, false),
        ("pod/a/b-1", "StatefulSet", Policy::Never, true),
        ("pod/a/bare", "", Policy::OnDelete, true),
        ("pod/a/t-0", "TApp", Policy::OnDelete, true),
    ];
    assert_eq!(
        read.collect::<Vec<_>>(),
        expected.map(|(holder, kind, policy, waits)| (holder.into(), kind, policy, waits))
    );
}

/// The one pool's spec, and the warnings.
fn mended(object: &Value) -> (Value, String) {
    let mut bundle = read(object.to_string());
    assert_eq!(bundle.problems.into_sorted(), [], "{object}");
    (bundle.pools.pop().map(|mut new| new.object["spec"].take()).unwrap_or_default(), bundle.warnings.join("\n"))
}

#[test]
fn a_cluster_cidr_selects_the_nodes_that_its_controller_selected() {
    let [a, b] = ["example.com/a", "metadata.name"].map(|key| json!({"key": key, "operator": "In", "values": ["x"]}));
    let of = |requirements: Value| json!({"nodeSelectorTerms": [{"matchExpressions": requirements}]});
    for (terms, expected, warning) in [
        (json!([{"matchExpressions": [a, b]}, {}]), of(json!([a, b])), ""),
        (json!([{"matchExpressions": [a]}, {"matchExpressions": [b]}]), of(json!([a, b])), "demands all 2 terms"),
        (json!([{"matchFields": [b]}]), of(json!([b])), "against labels"),
        (json!([]), Value::Null, "matches every node"),
        (json!([{}]), Value::Null, "matches every node"),
    ] {
        let spec = json!({"perNodeHostBits": 8, "ipv4": "10.1.0.0/16", "nodeSelector": {"nodeSelectorTerms": terms}});
        let (spec, warnings) = mended(&json!({"kind": "ClusterCIDR", "metadata": {"name": "a"}, "spec": spec}));
        assert_eq!(spec["nodeSelector"], expected);
        assert!(warnings.contains(warning) && warnings.is_empty() == warning.is_empty(), "{warnings}");
    }
    let spec = json!({"perNodeHostBits": 8, "ipv4": "10.1.2.3/16"});
    let (spec, warnings) = mended(&json!({"kind": "ClusterCIDR", "metadata": {"name": "a"}, "spec": spec}));
    assert!(spec["ipv4"]["cidrs"] == json!(["10.1.0.0/16"]) && warnings.contains("host bits"), "{spec} {warnings}");
}

#[test]
fn what_galaxy_loads_becomes_the_pool_that_it_meant() {
    let pool =
        json!({"nodeSubnets": ["10.0.1.0/24"], "ips": ["10.9.0.5"], "subnet": "10.9.0.0/24", "gateway": "10.9.0.1"});
    let edited = |from: &str, to: &str| serde_json::from_str::<Value>(&pool.to_string().replace(from, to)).unwrap();
    let in_map =
        |key: &str, pools: Value| json!({"kind": "ConfigMap", "data": {key: pools.to_string(), "other": "a: ["}});
    for (input, warning) in [
        (
            edited("10.0.1.0", "10.0.1.2"),
            "nodeSubnets[0]: \"10.0.1.2/24\" has host bits set, and is read as 10.0.1.0/24",
        ),
        (edited("10.9.0.0", "10.9.0.1"), "host bits"),
        (edited("10.9.0.0", "10.7.0.0"), "around the gateway"),
        (edited("[\"10.0.1.0/24\"]", "[\"10.5.0.0/24\"],\"routableSubnet\":\"10.0.1.9/24\""), "Galaxy ignores it"),
        (edited("\"ips\"", "\"comment\":1,\"IPs\""), "comment: Galaxy has no such field"),
        (json!({"floatingips": [pool]}), "from this list"),
        (json!({"schedule_plugin": {"floatingips": [pool]}}), "from this list"),
        (in_map("floatingips", json!({"floatingips": [pool]})), "from this list"),
        (in_map("pools.json", json!([pool])), "read from this one"),
        (json!([pool, edited("\"10.9.0.5\"", "")]), "is left out"),
    ] {
        let (spec, warnings) = mended(&input);
        assert_eq!(spec, mended(&pool).0, "{input}");
        assert!(warnings.contains(warning), "{input}: {warnings}");
    }
    let twice = json!({"kind": "ConfigMap", "data": {"a": pool.to_string(), "b": pool.to_string()}});
    assert!(problems(twice.to_string())[0].1.contains("the keys a, b all hold pools"));
}

#[test]
fn a_galaxy_key_that_names_no_pod_still_keeps_its_address() {
    for (key, holder, warns) in [
        ("tapp_a_t_", "TApp a/t", true),
        ("sts_a_db_", "StatefulSet a/db", true),
        ("job_a_b_", "no one", true),
        ("", "no one", true),
        ("pool__my_pool_", "group my_pool", false),
        ("pool__my_pool_dp_a_b_b-1", "pod/a/b-1", false),
    ] {
        let bundle =
            read(json!({"kind": "FloatingIP", "metadata": {"name": "10.9.0.30"}, "spec": {"key": key}}).to_string());
        let holders: Vec<_> = bundle.claims.iter().map(|(_, claim)| claim.holder()).collect();
        assert_eq!((holders, bundle.warnings.len()), (vec![holder.to_owned()], usize::from(warns)), "{key}");
    }
}

#[test]
fn each_mistake_is_named_at_its_line() {
    for (sample, from, to, line, words) in [
        (OWN, "10.96.2.0/24", "10.96.2.7/24", 18, "spec.ranges[1]: \"10.96.2.7/24\" has host bits"),
        (OWN, "10.96.1.10 ~", "10.96.1.100 ~", 17, "runs backwards"),
        (OWN, "10.7.0.1\n", "010.7.0.1\n", 29, "leading zero"),
        (OWN, "10.7.0.1\n", "10.6.0.1\n", 29, "not an address in subnet"),
        (OWN, "  holdFor", "  holdfor", 21, "spec.holdfor: there is no such field"),
        (OWN, "  holdFor", "holdFor", 21, "indent it under spec"),
        (OWN, "10m", "soon", 21, "spec.holdFor"),
        (OWN, "vlan: 3", "vlan: 010", 30, "leading zero"),
        (OWN, "vlan: 3", "vlan: 5000", 30, "from 0 to 4094"),
        (OWN, "matchLabels: {team: a}", "matchLabels: {team: 1}", 20, "quote it"),
        (OWN, "matchLabels: {team: a}", "matchLabels: {team: }", 20, "has no value"),
        (OWN, ", blockSize: 24", "", 7, "spec.ipv4.blockSize: it is missing"),
        (OWN, "name: db", "name: DB", 26, "is not a name"),
        (OWN, "10.96.2.0/24", "10.7.0.0/25", 23, "overlaps ServiceIPPool team-a"),
        (OWN, "service/kube-system/", "service/", 37, "is not an owner"),
        (OWN, "10.96.0.10", "10.96.0.0/28", 33, "holds one address"),
        (OWN, "kind: PodIPPool", "kind: Pod", 24, "\"Pod\" cannot be imported"),
        (OWN, "  address: 10.96.0.10", "  sharingKey: k\n  address: 10.96.0.10", 33, "can be shared"),
        (CLUSTER_CIDRS, "Bits: 8", "Bits: 17", 23, "no room for 17 host bits"),
        (CLUSTER_CIDRS, "ipv4: 10.251", "ipv6: 10.251", 23, "is not IPv6"),
        (GALAXY, "sts_shop_db_db-0", "sts_shop", 12, "is not a Galaxy key"),
        (GALAXY, "policy: 1", "policy: 3", 12, "0 (on delete)"),
        (GALAXY, "10.9.0.21", "10.9.0.20", 14, "collides with 10.9.0.20, for pod/shop/db-0, at f, line 9"),
        (GALAXY, "\"ips\": [\"10.9.0.10~10.9.0.99\"]", "\"ip\": []", 1, "ips: it is missing"),
        (CLUSTER_CIDRS, "key: zone", "key: 'my zone'", 16, "is not a label key"),
        (CLUSTER_CIDRS, "key: zone", "key: a/b/c", 16, "is not a label key"),
        (CLUSTER_CIDRS, "key: zone", "key: Example.com/zone", 16, "is not a label key"),
        (CLUSTER_CIDRS, "[edge]", "[-edge]", 16, "is not a label value"),
    ] {
        let found = problems(sample.replace(from, to));
        assert!(
            matches!(&found[..], [(place, message)] if place.line == Some(line) && message.contains(words)),
            "{to}: {found:?}"
        );
    }
}

/// The sample with some of its words replaced.
fn mutated() -> impl Strategy<Value = String> {
    let words = select(
        &[
            "",
            "~",
            "[]",
            "{}",
            "0",
            "-1",
            "255",
            "1e99",
            "true",
            "::/0",
            "0.0.0.0/0",
            "é",
            "\n",
            "\n---\n",
            "*a",
            "&a",
            "\"",
            "[",
            "\u{1b}",
            "List",
            "18446744073709551616",
            "10.9.0.20",
            "pool__",
        ][..],
    );
    let edits = prop::collection::vec((any::<prop::sample::Index>(), words), 1..4);
    (select(&[OWN, CLUSTER_CIDRS, SERVICE_CIDRS, GALAXY, METALLB, CILIUM][..]), edits).prop_map(|(sample, edits)| {
        let is_gap = |c: char| " \n,[]{}\"".contains(c);
        let mut parts: Vec<String> = sample.split_inclusive(is_gap).map(Into::into).collect();
        let filled: Vec<usize> = (0..parts.len()).filter(|at| parts[*at].len() > 1).collect();
        for (at, word) in edits {
            let part = &mut parts[*at.get(&filled)];
            *part = format!("{word}{}", part.trim_start_matches(|c| !is_gap(c)));
        }
        parts.concat()
    })
}

/// Any JSON, under the field names that the readers look for.
fn shaped() -> impl Strategy<Value = Value> {
    let kinds = select(
        &[
            "NodeCIDRPool",
            "ServiceIPPool",
            "PodIPPool",
            "IPAllocation",
            "ClusterCIDR",
            "ConfigMap",
            "FloatingIP",
            "List",
        ][..],
    );
    let keys = select(
        &[
            "name",
            "labels",
            "ipv4",
            "ipv6",
            "cidrs",
            "blockSize",
            "ranges",
            "subnet",
            "ips",
            "address",
            "owner",
            "workload",
            "key",
            "policy",
            "floatingips",
            "perNodeHostBits",
            "nodeSelector",
            "nodeSelectorTerms",
            "heldSince",
        ][..],
    );
    let texts = select(&["a", "10.0.0.0/8", "::/0", "10.0.0.1", "[{}]", "node/a", "dp_a_b_"][..]);
    let leaf = prop_oneof![Just(Value::Null), (-1..300).prop_map(Value::from), texts.prop_map(Value::from)];
    let part = leaf.prop_recursive(3, 24, 4, move |inner| {
        let fields = prop::collection::vec((keys.clone(), inner.clone()), 0..5).prop_map(Value::from_iter);
        prop_oneof![1 => prop::collection::vec(inner, 0..3).prop_map(Value::from), 3 => fields]
    });
    (kinds, part.clone(), part).prop_map(|(kind, metadata, spec)| {
        json!({"apiVersion": "ipam.cadastre.dev/v1", "kind": kind, "metadata": metadata, "spec": spec, (if kind == "List" { "items" } else if kind == "ConfigMap" { "data" } else { "status" }): spec})
    })
}

/// No panic, each error is at a line of the file, and what was read survives an export.
fn assert_sound(bytes: &[u8]) {
    let lines = bytes.split(|byte| b"\r\n".contains(byte)).count() as u64;
    for (place, message) in problems(bytes) {
        assert!(
            place.source.starts_with('f') && place.line.is_some_and(|line| (1..=lines + 1).contains(&line)),
            "{place}: {message}"
        );
    }
    let objects = |bundle: Bundle| -> Vec<Value> {
        bundle
            .pools
            .into_iter()
            .map(|new| new.object)
            .chain(bundle.claims.iter().map(|(_, claim)| claim_json(claim)))
            .collect()
    };
    let first = objects(read(bytes));
    assert_eq!(objects(read(serde_saphyr::to_string(&first).unwrap())), first);
}

proptest! {
    #[test]
    fn any_bytes_are_read_or_refused_with_a_place(start in select(vec![&b""[..], b"\xff\xfe", b"\xfe\xff", b"{", b"kind: "]), rest: Vec<u8>) {
        assert_sound(&[start, &rest].concat());
    }

    #[test]
    fn any_yaml_punctuation_is_read_or_refused_with_a_place(text in "([-:,\\[\\]{}&*!|>%#?\"' \t\r\na1]|---|<<|kind){0,40}") {
        assert_sound(text.as_bytes());
    }

    #[test]
    fn a_damaged_sample_is_read_or_refused_with_a_place(text in mutated()) {
        assert_sound(text.as_bytes());
    }

    #[test]
    fn an_object_of_any_shape_is_read_or_refused_with_a_place(object in shaped()) {
        assert_sound(format!("{object:#}").as_bytes());
    }
}
