//! Kube-OVN takes a named address from the Subnet that the pod names, or else from one of its namespace's.

use cadastre_core::{Address, Range, RangeSet, list as listed};
use serde_json::Value;

use super::{ASSIGNS, GATEWAY, INCOMPLETE, MISSING, Ours, SETTINGS, items, list, name, range, text};
use crate::{
    api::Api,
    balancers::some_of,
    commands::check::finding::{
        Finding,
        Severity::{Error, Warning},
        not_checked,
    },
};

/// Kube-OVN writes a namespace's Subnets there, with commas between them.
const SUBNETS_OF_A_NAMESPACE: &str = "ovn.kubernetes.io/logical_switch";

pub(super) async fn findings(api: &Api, ours: &[&Ours<'_>], namespaces: &[Value]) -> Vec<Finding> {
    match list(api, &["/apis/kubeovn.io/v1/subnets"]).await {
        Ok(Some(subnets)) => ours.iter().flat_map(|ours| compare(ours, &subnets, namespaces)).collect(),
        Ok(None) => ours.iter().map(|ours| ours.without_crd("Kube-OVN", "Subnet")).collect(),
        Err(error) => vec![not_checked(&format!("Kube-OVN's Subnets: {error}"))],
    }
}

fn compare(ours: &Ours, subnets: &[Value], namespaces: &[Value]) -> Vec<Finding> {
    let (id, named) = (&ours.pool.id, ours.rules.main_network());
    let has_some = |subnet: &&Value| !span(subnet).intersection(&ours.needed).is_empty();
    let mut theirs: Vec<&Value> =
        subnets.iter().filter(|subnet| named.map_or_else(|| has_some(subnet), |it| it == name(subnet))).collect();
    if theirs.is_empty() {
        let lack = named.map_or("no Subnet has its addresses".into(), |it| format!("there is no Subnet {it}"));
        let advice = subnets.iter().find(has_some).map_or(
            "create a Subnet around the range, with the range in its excludeIps, and name it in the pool's network"
                .into(),
            |subnet| format!("set the pool's network to {}, which has its addresses", name(subnet)),
        );
        return vec![Error.finding(
            MISSING,
            format!("{id} delivers to Kube-OVN, but {lack}, so its pods do not start"),
            advice,
        )];
    }
    let mut found = Vec::new();
    if named.is_none() {
        let served = ours.served(namespaces);
        found.extend(unbound(ours, &theirs, &served));
        // Subnets of other VPCs may have the same addresses.
        let is_used = |subnet: &&Value| served.iter().any(|namespace| is_bound(subnet, namespace));
        if theirs.iter().any(is_used) {
            theirs.retain(is_used);
        }
    }
    found.extend(uncovered(ours, &theirs));
    found.extend(theirs.iter().flat_map(|it| [assigning(ours, it), gateway(ours, it), provider(ours, it)]).flatten());
    found
}

/// A dual-stack Subnet has a CIDR of each family.
fn span(subnet: &Value) -> RangeSet {
    text(&subnet["spec"]["cidrBlock"]).split(',').filter_map(range).collect()
}

fn gateways(subnet: &Value) -> impl Iterator<Item = Address> {
    text(&subnet["spec"]["gateway"]).split(',').filter_map(|it| Address::as_stored(it.trim()))
}

fn is_bound(subnet: &Value, namespace: &Value) -> bool {
    let bound = text(&namespace["metadata"]["annotations"][SUBNETS_OF_A_NAMESPACE]);
    bound.split(',').any(|it| it == name(subnet))
        || items(&subnet["spec"]["namespaces"]).any(|it| it == name(namespace))
        || (bound.is_empty() && subnet["spec"]["default"] == true)
}

/// This is only a warning, since each pod may name the Subnet itself.
fn unbound(ours: &Ours, theirs: &[&Value], served: &[&Value]) -> Option<Finding> {
    let lacking: Vec<_> = served.iter().filter(|it| !theirs.iter().any(|subnet| is_bound(subnet, it))).collect();
    let subnet = name(theirs.first().filter(|_| !lacking.is_empty())?);
    let message = format!(
        "{} has no network, and Kube-OVN's Subnet {subnet} is not bound to the namespace {}, so pods there start only if they name it",
        ours.pool.id,
        some_of(lacking.iter().map(|namespace| name(namespace)))
    );
    Some(Warning.finding(SETTINGS, message, format!("set the pool's network to {subnet}")))
}

fn uncovered(ours: &Ours, theirs: &[&Value]) -> Option<Finding> {
    let lacking = theirs.iter().fold(ours.needed.clone(), |left, subnet| left.without(&span(subnet)));
    (!lacking.is_empty()).then(|| {
        let message = format!(
            "Kube-OVN's Subnet {} leaves out {} of {}, so a pod that is given such an address does not start",
            some_of(theirs.iter().map(|subnet| name(subnet))),
            some_of(lacking.iter()),
            ours.pool.id
        );
        let advice = format!(
            "name the right Subnet in the pool's network, or run `kubectl ipam remove-range pod/{} RANGE`",
            ours.pool.id.name
        );
        Error.finding(INCOMPLETE, message, advice)
    })
}

fn assigning(ours: &Ours, subnet: &Value) -> Option<Finding> {
    // An entry is an address or FIRST..LAST, and never a CIDR.
    let read = |entry: &Value| {
        let (first, last) = text(entry).split_once("..").unwrap_or((text(entry), text(entry)));
        Range::between(first.parse().ok()?, last.parse().ok()?).ok()
    };
    let excluded = items(&subnet["spec"]["excludeIps"]).filter_map(read).chain(gateways(subnet).map(Address::range));
    let common = ours.usable.intersection(&span(subnet)).without(&excluded.collect());
    (!common.is_empty()).then(|| {
        let message = format!(
            "Kube-OVN's Subnet {} still assigns {} of {} by itself, so one address can be given twice",
            name(subnet),
            some_of(common.iter()),
            ours.pool.id
        );
        let entry = |range: Range| format!("{}..{}", range.first_ip(), range.last_ip());
        Error.finding(ASSIGNS, message, format!("add {} to that Subnet's excludeIps", listed(common.iter().map(entry))))
    })
}

fn gateway(ours: &Ours, subnet: &Value) -> Option<Finding> {
    let theirs = gateways(subnet).find(|gateway| ours.usable.has_family(gateway.family()))?;
    let (id, name, advice) = (&ours.pool.id, name(subnet), format!("set the pool's gateway to {theirs}"));
    if ours.usable.contains(theirs) {
        let message = format!("{id} can give a pod {theirs}, which is the gateway of Kube-OVN's Subnet {name}");
        return Some(Error.finding(GATEWAY, message, advice));
    }
    let own = ours.rules.gateway.filter(|own| *own != theirs)?;
    let message = format!("{id} has the gateway {own}, but its pods get {theirs} from Kube-OVN's Subnet {name}");
    Some(Warning.finding(GATEWAY, message, advice))
}

/// A Subnet with any other provider only lends addresses to a network of Multus's.
fn provider(ours: &Ours, subnet: &Value) -> Option<Finding> {
    let provider = text(&subnet["spec"]["provider"]);
    (!matches!(provider.split('.').collect::<Vec<_>>()[..], ["" | "ovn"] | [_, _, "ovn"])).then(|| {
        let message = format!(
            "Kube-OVN's Subnet {} has the provider {provider}, so it cannot carry the main interface of the pods of {}",
            name(subnet),
            ours.pool.id
        );
        Error.finding(SETTINGS, message, "use a Subnet with the provider ovn, or the delivery Multus")
    })
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::damaged;
    use proptest::{collection::vec, prelude::*};
    use serde_json::json;

    use super::*;

    use super::super::for_a_sample_pool;

    proptest! {
        #[test]
        fn fuzzed_exclusions_pass_exactly_if_they_cover_the_pool(runs in vec((0..60_u8, 0..120_u8), 0..5)) {
            let entry = |&(first, more): &(u8, u8)| match more {
                0 => format!("10.9.0.{first}"),
                _ => format!("10.9.0.{first}..10.9.0.{}", first + more),
            };
            let subnet =
                json!({"spec": {"cidrBlock": "10.9.0.0/24", "excludeIps": runs.iter().map(entry).collect::<Value>()}});
            let is_covered =
                (10..=99).all(|host| runs.iter().any(|&(first, more)| (first..=first + more).contains(&host)));
            prop_assert_eq!(for_a_sample_pool(|ours| assigning(ours, &subnet)).is_none(), is_covered);
        }

        #[test]
        fn fuzzed_subnets_are_mended_by_the_advice(
            spec in damaged(Just(json!({
                "cidrBlock": "10.9.0.0/24,fd00::/64", "gateway": "10.9.0.1,fd00::1", "provider": "ovn",
                "excludeIps": ["10.9.0.10..10.9.0.50", "10.9.0.60", "::..ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"],
            }))),
        ) {
            let mut subnet = json!({"metadata": {"name": "s"}, "spec": spec});
            let found = for_a_sample_pool(|ours| compare(ours, std::slice::from_ref(&subnet), &[]));
            let Some(finding) = found.iter().find(|finding| finding.reason == ASSIGNS) else { return Ok(()) };
            let advised = finding.advice.split([' ', ',']).filter(|word| word.contains("..")).map(Value::from);
            let entries: Value = items(&subnet["spec"]["excludeIps"]).cloned().chain(advised).collect();
            subnet["spec"]["excludeIps"] = entries;
            prop_assert!(for_a_sample_pool(|ours| assigning(ours, &subnet)).is_none());
        }
    }
}
