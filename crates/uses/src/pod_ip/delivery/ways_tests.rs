//! Which pools serve a pod, given what their CNIs can deliver.

use cadastre_api::keys;
use cadastre_core::{Claim, Origin, Policy, PoolKind, Reason, list};
use cadastre_ledger::plan::{consider, plan};
use serde_json::{from_value, json};

use crate::{
    fixture::{Object, World, claim, object, world},
    pod_ip::PodObject,
    review::readiness,
};

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";
const OVN_SUBNET: &str = "ovn.kubernetes.io/logical_switch";

/// Each pool is written as `FAMILY DELIVERY [NETWORK]`. The first is `p1`, with 10.9.1.0/24 or `fd00:1::/64`, and so on.
fn with_pools(pools: &str) -> World {
    pools.split(", ").zip(1..).fold(world().namespace("a", &[]), |world, (pool, number)| {
        let words: Vec<&str> = pool.split(' ').collect();
        let subnet = if words[0] == "4" { format!("10.9.{number}.0/24") } else { format!("fd00:{number}::/64") };
        let spec = json!({"subnet": subnet, "delivery": words[1], "network": words.get(2)});
        world.pool(PoolKind::Pod, &format!("p{number}"), &spec)
    })
}

fn pod() -> Object {
    object("pod/a/p")
}

fn asking_for(count: usize) -> Object {
    pod().annotated(keys::REQUEST, json!(vec![["10.9.0.0/16"]; count]).to_string())
}

/// The pools that serve the pod and any warnings, or the refusal. The pod's create must foresee either.
fn outcome(world: &World, pod: Object) -> Result<String, String> {
    let (request, demand) = from_value::<PodObject>(pod.json).unwrap().request(None).unwrap();
    let planned = consider(&world.ledger, &request, |situation| plan(situation, &demand));
    assert_eq!(demand.needs(&world.layout(), &request).err().as_ref(), planned.as_ref().err());
    let plan = planned.inspect_err(|it| assert_eq!(it.reason, Reason::Invalid, "{it}")).map_err(|it| it.message)?;
    Ok(list(plan.picks.iter().map(|pick| pick.pool_id().unwrap().name.clone()).chain(plan.warnings)))
}

/// `Err` has words of the refusal.
fn expect(pools: &str, pod: Object, expected: Result<&str, &str>) {
    match (outcome(&with_pools(pools), pod), expected) {
        (Ok(found), Ok(expected)) => assert_eq!(found, expected, "{pools}"),
        (Err(found), Err(words)) => assert!(found.contains(words), "{pools}: {found}"),
        (found, _) => panic!("{pools}: {found:?}"),
    }
}

#[test]
fn calico_and_kube_ovn_take_one_address_of_each_family() {
    for cni in ["Calico", "KubeOVN"] {
        expect(&format!("4 {cni}, 6 {cni}"), pod(), Ok("p1, p2"));
        expect(&format!("4 {cni}, 4 {cni}"), asking_for(2), Err("2 addresses from PodIPPool p1, PodIPPool p2"));
        expect(&format!("4 {cni}, 4 Multus"), asking_for(3), Ok("p1, p2, p2"));
        expect(&format!("4 {cni}, 4 Native"), asking_for(2), Ok("p2, p2"));
        let either_then_ipv4 = pod().annotated(keys::REQUEST, r#"[["10.9.0.0/16", "fd00::/16"], ["10.9.0.0/16"]]"#);
        expect(&format!("4 {cni}, 6 {cni}"), either_then_ipv4, Ok("p2, p1"));
    }
    for cni in ["Native", "Multus", "Galaxy"] {
        expect(&format!("4 {cni}"), asking_for(2), Ok("p1, p1"));
    }
}

#[test]
fn the_main_interface_has_one_delivery_and_one_network() {
    let from_each = || pod().annotated(keys::REQUEST, r#"[["10.9.1.0/24"], ["10.9.2.0/24"]]"#);
    expect("4 Calico, 6 Native", pod(), Err("from PodIPPool p1 (Calico) and from PodIPPool p2 (Native)"));
    expect("4 Calico, 6 Native, 6 Calico", pod(), Ok("p1, p3"));
    expect("4 Calico, 4 Native, 6 Native", pod(), Ok("p2, p3"));
    expect("4 Multus, 6 KubeOVN", pod(), Ok("p1, p2"));
    expect("4 Multus a, 6 Multus b", pod(), Ok("p1, p2"));
    expect("4 KubeOVN a, 6 KubeOVN b", pod(), Err("p1 (KubeOVN on a) and from PodIPPool p2 (KubeOVN on b)"));
    expect("4 KubeOVN a, 6 KubeOVN b, 6 KubeOVN a", pod(), Ok("p1, p3"));
    expect("4 KubeOVN, 6 KubeOVN b", pod(), Ok("p1, p2"));
    expect("4 Galaxy, 4 Multus", from_each(), Err("p1 (Galaxy on galaxy-k8s-vlan) and from PodIPPool p2 (Multus)"));
    expect("4 Galaxy, 4 Multus, 6 Multus", pod(), Ok("p2, p3"));
    expect("4 Galaxy, 4 Galaxy galaxy-k8s-vlan", from_each(), Ok("p1, p2"));
    expect("4 Galaxy a, 4 Galaxy b", from_each(), Err("p2 (Galaxy on b)"));
}

#[test]
fn a_pods_own_annotation_rules_out_the_pools_that_it_contradicts() {
    let bypassing = || pod().annotated("cni.projectcalico.org/ipAddrsNoIpam", r#"["10.0.0.1"]"#);
    expect("4 Calico", bypassing(), Err("ipAddrsNoIpam; remove that annotation"));
    expect("4 Calico, 4 Multus", bypassing(), Ok("p2"));
    expect("4 Calico, 6 Multus", bypassing(), Err("PodIPPool p1 cannot serve the pod"));
    expect("4 KubeOVN a", pod().annotated(OVN_SUBNET, "b"), Err("Subnet a, and the pod's"));
    expect("4 KubeOVN a, 4 KubeOVN b", pod().annotated(OVN_SUBNET, "b"), Ok("p2"));
    expect("4 KubeOVN", pod().annotated(OVN_SUBNET, "b"), Ok("p1"));
    expect("4 KubeOVN", pod().annotated("ovn.kubernetes.io/vip", "v"), Err("ovn.kubernetes.io/vip"));
    expect("4 Galaxy a", pod().annotated(NETWORKS, "b"), Err("Galaxy's network a"));
    expect("4 Galaxy a, 4 Galaxy b", pod().annotated(NETWORKS, "c,x/b@eth1"), Ok("p2"));
    expect("4 Galaxy", pod().annotated(NETWORKS, "b"), Ok("p1"));
    expect("4 Galaxy", pod().annotated(NETWORKS, r#"[{"name": "b", "ips": []}]"#), Err("list of ips"));
}

#[test]
fn a_pool_that_cannot_work_is_remarked_on_and_passed_over() {
    expect("6 Galaxy", pod(), Err("it is IPv6"));
    expect("4 Multus a/b/c", pod(), Err("cannot name a NetworkAttachmentDefinition"));
    expect("4 Multus a/b/c, 4 Native", pod(), Ok("p2"));
    let served = outcome(&with_pools("4 Galaxy, 6 Galaxy"), pod()).unwrap();
    assert!(served.starts_with("p1, PodIPPool p2 cannot serve the pod: it is IPv6"), "{served}");

    let remarks =
        |pool| with_pools(pool).ledger.read(|index| readiness(index, &index.layout().pools()[0], None).message);
    for (pool, words) in [
        ("6 Galaxy", "IPv6"),
        ("4 Multus a/b/c", "write NAME or NAMESPACE/NAME"),
        ("4 Calico a", "does not use its network"),
        ("4 KubeOVN a/b", "not a plain name"),
    ] {
        assert!(remarks(pool).contains(words), "{pool}: {}", remarks(pool));
    }
    for pool in ["4 Galaxy", "4 Galaxy a", "6 KubeOVN a", "4 Multus a/b@eth1", "6 Calico"] {
        assert_eq!(remarks(pool), "", "{pool}");
    }
}

#[test]
fn a_pod_stays_with_the_network_on_which_it_holds_an_address() {
    let world = || with_pools("4 KubeOVN a, 6 KubeOVN a, 4 KubeOVN b, 6 KubeOVN b");
    assert_eq!(outcome(&world(), pod()).unwrap(), "p1, p2");
    let held = Claim { policy: Policy::Never, ..claim("10.9.3.7", "pod/a/p", Origin::Reserved) };
    assert_eq!(outcome(&world().claim(held), pod()).unwrap(), "p3, p4");
}

#[test]
fn calico_can_give_a_migrations_target_one_address_at_best() {
    let target = || pod().labelled("kubevirt.io/migrationJobUID", "1");
    expect("4 Calico, 6 Calico", target(), Err("target of a live migration"));
    expect("4 Calico, 6 Native, 6 Calico", target(), Err("from PodIPPool p1 and PodIPPool p3"));
    expect("4 KubeOVN, 6 KubeOVN", target(), Ok("p1, p2"));
    for pools in ["4 Calico", "4 Calico, 6 Multus"] {
        let served = outcome(&with_pools(pools), target()).unwrap();
        assert!(served.contains("PodIPPool p1 delivers to Calico") && served.contains("3.32"), "{served}");
    }
}
