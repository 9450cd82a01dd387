//! Ingress addresses and external IPs that capture another's traffic. This needs no pool.

use std::collections::{BTreeMap, BTreeSet};

use cadastre_core::{Address, Owner, PoolKind};
use cadastre_uses::{Anomaly, Index, load_balancer::sightings};

use super::{addresses::of_anomaly, finding::Finding};

/// `plain_pods` are the addresses of the pods that the index leaves out.
pub fn findings(index: &Index, plain_pods: impl Iterator<Item = (Address, Owner)>) -> Vec<Finding> {
    let is_sighted = |(address, _): &(Address, Owner)| index.uses.sightings.at(*address).next().is_some();
    let pods: BTreeMap<Address, Owner> =
        plain_pods.chain(reported_by_floating_pods(index)).filter(is_sighted).collect();
    let (mut found, mut pairs) = (Vec::new(), BTreeSet::new());
    for (address, owner) in index.uses.sightings.all() {
        let Some(service) = index.live(owner) else { continue };
        let clash = sightings::port_clash(index, service, &[*address]);
        if let Some(Anomaly::PortClash { other, .. }) = &clash
            && pairs.insert((*address, owner.min(other).clone(), owner.max(other).clone()))
        {
            found.extend(clash);
        }
        // The pod says more than the node's block that it lies in.
        let on_a_pod = pods.get(address).map(|pod| Anomaly::ExternalOverlap {
            service: owner.clone(),
            address: *address,
            holder: (pod.clone(), *address),
        });
        found.extend(on_a_pod.or_else(|| sightings::overlap(index, service, &[*address])));
    }
    found.iter().map(of_anomaly).collect()
}

/// A floating IP on a second network leaves the pod its ordinary address too.
fn reported_by_floating_pods(index: &Index) -> impl Iterator<Item = (Address, Owner)> {
    index.live_of(PoolKind::Pod).flat_map(|pod| {
        let reported = pod.pod().into_iter().filter(|facts| !facts.finished).flat_map(|_| &pod.real_ips);
        reported.filter(|ip| !index.uses.nodes.ips().contains(**ip)).map(|ip| (*ip, pod.owner.clone()))
    })
}

#[cfg(test)]
mod tests {
    use cadastre_core::Kind;
    use cadastre_uses::feed::Record;
    use serde_json::json;

    use super::*;
    use crate::fixture::*;

    fn messages(services: Vec<Record>) -> Vec<String> {
        let cluster = [node("n", "10.244.0.0/24", "10.8.0.1"), service("db", &json!({"clusterIP": "10.96.0.9"}))];
        let pod = ("10.244.0.5".parse().unwrap(), Owner::new(Kind::Pod, "a", "p"));
        let found = findings(&index_of(cluster.into_iter().chain(services)), [pod].into_iter());
        found.into_iter().map(|finding| finding.message).collect()
    }

    #[test]
    fn a_pair_is_reported_once_and_other_ports_not_at_all() {
        let on_the_node = |name, port| exposed(name, &["10.8.0.1"], port);
        let own = service("own", &json!({"clusterIP": "10.96.0.8", "externalIPs": ["10.96.0.8"]}));
        assert_eq!(messages(vec![on_the_node("dns", 53), on_the_node("web", 80), own]), [""; 0]);
        assert_eq!(
            messages(vec![on_the_node("dns", 53), on_the_node("one", 80), on_the_node("two", 80)]),
            ["service/a/one and service/a/two both take port TCP/80 on 10.8.0.1"]
        );
    }

    #[test]
    fn each_captured_address_of_one_service_is_reported_once() {
        let expected = [
            "10.96.0.9, an external address of service/a/x, is the ClusterIP of service/a/db",
            "10.244.0.5, an external address of service/a/x, is the address of pod/a/p",
            "10.244.0.6, an external address of service/a/x, is inside 10.244.0.0/24, the block of node/n",
        ];
        assert_eq!(messages(vec![exposed("x", &["10.244.0.5", "10.244.0.6", "10.96.0.9", "192.0.2.1"], 80)]), expected);
    }
}
