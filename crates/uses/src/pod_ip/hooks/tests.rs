use cadastre_api::keys;
use cadastre_core::{PoolKind, Refusal};
use serde_json::{Value, json};

use super::{
    as_written::AsWritten, check_placement, cni_annotations::addresses_in, take_off_ours, update::put_back_ours,
};
use crate::{
    admission::read,
    fixture::{Object, World, object, world},
    pod_ip::PodObject,
};

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";
const OVN_ADDRESS: &str = "ovn.kubernetes.io/ip_address";

fn served() -> Object {
    object("pod/a/p").having("10.9.0.5/24").annotated(keys::CLAIM_TOKENS, "1")
}

fn annotations_of_a_copy(mut pod: Value) -> Value {
    take_off_ours(&mut pod).unwrap();
    pod["metadata"]["annotations"].take()
}

#[test]
fn an_address_is_found_in_every_spelling_that_go_reads() {
    for (key, value) in [
        ("cni.projectcalico.org/ipAddrsNoIpam", r#"["\ud800", "\u00310.9.0.5"]"#),
        ("cni.projectcalico.org/floatingIPs", r#"["::ffff:10.9.0.5"]"#),
        ("net.a.ovn.kubernetes.io/ip_pool", "name; 10.9.0.5"),
        (NETWORKS, r#"[{"name": "a\"\\", "IPſ" : ["10.9.0.5\/24"], "ips": null, "default-route": ["10.9.0.1"]}]"#),
        ("v1.multus-cni.io/default-network", r#"[{"cni-args": {"ips": ["10.9.0.5"]}}]"#),
        (keys::GALAXY_ARGS, r#"{"common": {"ipinfos": [{"gateway": "10.9.0.1", "ip": "10.9.0.5/24"}]}} ""#),
    ] {
        assert_eq!(addresses_in(key, value), ["10.9.0.5".parse().unwrap()], "{value}");
    }
    assert!(addresses_in("example.com/ips", r#"["10.9.0.5"]"#).is_empty());
}

#[test]
fn an_edit_of_a_copy_survives_without_the_originals_address() {
    let mut as_written = AsWritten::default();
    as_written.note(NETWORKS, Some(&"a".into()), r#"[{"name":"a"},{"ips":["10.9.0.5/24"],"name":"net"}]"#);
    let mut edited = served().annotated(NETWORKS, r#"[{"name":"b"},{"ips":["10.9.0.5/24"],"name":"net"}]"#).json;
    as_written.put_on(&mut edited);
    assert_eq!(annotations_of_a_copy(edited), json!({NETWORKS: r#"[{"name":"b"}]"#}));
}

#[test]
fn a_forged_note_restores_no_address_and_nothing_but_a_cnis_annotation() {
    let mut as_written = AsWritten::default();
    as_written.note(OVN_ADDRESS, Some(&"10.9.0.5".into()), "x");
    let note = as_written.text().unwrap();
    let forged = |note: String| {
        let pod = served().annotated(OVN_ADDRESS, "x").annotated("example.com/audit", "x");
        annotations_of_a_copy(pod.annotated(keys::AS_WRITTEN, note).json)
    };
    assert_eq!(forged(note.clone()), json!({"example.com/audit": "x"}));
    assert_eq!(forged(note.replace(OVN_ADDRESS, "example.com/audit"))["example.com/audit"], "x");
}

#[test]
fn a_cni_may_add_to_what_we_wrote() {
    let stored = served().annotated(OVN_ADDRESS, "10.9.0.5");
    for (written, kept) in [("10.9.0.5,fd00::5", "10.9.0.5,fd00::5"), ("10.9.0.6", "10.9.0.5")] {
        let mut updated = stored.clone().annotated(OVN_ADDRESS, written).json;
        let warnings = put_back_ours(&mut updated, &stored.json, &[]).unwrap();
        assert_eq!(
            (&updated["metadata"]["annotations"][OVN_ADDRESS], warnings.is_empty()),
            (&json!(kept), written == kept)
        );
    }
}

#[test]
fn a_pod_of_the_first_version_can_be_applied_again() {
    let path = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    let on = |pool| json!({"key": format!("{}{pool}", keys::POD_POOL_PREFIX), "operator": "In", "values": ["true"]});
    let requiring = |pod: Object, expressions: Value| pod.with(path, json!([{"matchExpressions": expressions}]));
    let ours = r#"[{"name":"mine"},{"ips":["10.9.0.5/24"],"name":"net"}]"#;
    let stored = requiring(served().annotated(NETWORKS, ours), json!([on("a"), on("net")])).json;
    let mut applied = requiring(served().annotated(NETWORKS, "mine"), json!([on("a")])).json;
    assert_eq!((put_back_ours(&mut applied, &stored, &[]), &applied), (Ok(Vec::new()), &stored));
}

fn pools() -> World {
    let subnets = [("east", "10.8.1.0/24"), ("west", "10.8.2.0/24"), ("wide", "10.8.0.0/16"), ("six", "fd00:8::/64")];
    subnets.into_iter().enumerate().fold(world(), |world, (number, (name, nodes))| {
        world.pool(PoolKind::Pod, name, &json!({"subnet": format!("10.9.{number}.0/24"), "nodeSubnets": [nodes]}))
    })
}

/// Whether it is warned about.
fn placed(world: &World, pod: &Object, needs: &[&[&str]]) -> Result<bool, Refusal> {
    let (_, demand) = read::<PodObject>(&pod.json)?.request(None)?;
    world.ledger.read(|index| {
        let pool = |name: &&str| index.layout().pool(PoolKind::Pod, name).unwrap().clone();
        let steering: Vec<_> = needs.iter().map(|names| names.iter().map(pool).collect()).collect();
        check_placement(index, &pod.json, &demand, &steering).map(|warning| warning.is_some())
    })
}

#[test]
fn only_subnets_that_no_node_could_meet_are_refused() {
    let pod = object("pod/a/p");
    for needs in [&[&["east"][..], &["wide"]][..], &[&["east"], &["six"]], &[&["east", "six"], &["west"]]] {
        assert_eq!(placed(&pools(), &pod, needs), Ok(true), "{needs:?}");
    }
    assert!(placed(&pools(), &pod, &[&["east"], &["six"], &["west"]]).is_err());

    let both = ["10.8.1.5", "10.8.2.5"].map(|ip| json!({"type": "InternalIP", "address": ip}));
    let with_two_cards = pools().object(&object("node/n").with("status.addresses", json!(both)));
    assert_eq!(placed(&with_two_cards, &pod, &[&["east"], &["west"]]), Ok(false));
}

#[test]
fn one_term_that_a_node_could_meet_is_enough() {
    let world = pools().object(&object("node/w").at("10.8.2.5")).object(&object("node/new"));
    let named = |name| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
    let label = |pool, operator| json!({"matchExpressions": [{"key": format!("{}{pool}", keys::POD_POOL_PREFIX), "operator": operator}]});
    let is_admitted = |terms: Value| {
        let path = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
        placed(&world, &object("pod/a/p").with(path, terms), &[&["east"]]).is_ok()
    };
    let never = [named("w"), label("west", "Exists"), label("wide", "DoesNotExist")];
    assert!(!is_admitted(json!(never)));
    for later in [named("new"), named("absent"), label("six", "Exists"), label("unmade", "Exists")] {
        assert!(is_admitted(json!([never[0], later])), "{later}");
    }
}
